//! Reading calls of one form from a text that may still be arriving. White space between their parts is free.

use serde_json::{Map, Value};

use super::Call;
use super::atoms::{is_blank, is_marker};
use super::call_form::{CallForm, Pattern, Piece};
use super::schema;
use super::values::{self, Step, Stop};
use crate::base::protocol::ToolSpec;

/// With a known tool's name, this many bytes of a form's own text are no coincidence.
const TELLING: usize = 8;

/// Where in a form a text starts.
#[derive(Clone, Copy, Debug)]
pub enum Start {
    /// At a marker that begins nothing but calls.
    Tagged,
    /// After this many pieces, with nothing yet to say that a call is meant.
    Untagged(usize),
}

#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub text: &'a str,
    pub tools: &'a [ToolSpec],
    pub is_line_start: bool,
    pub is_finished: bool,
}

pub enum Found {
    Nothing,
    /// A call was begun, and went on as none can.
    Astray,
    /// The text ends too soon to tell.
    Perhaps,
    /// The text ends within a call. This is the call so far, spaced as its grammar has it.
    Begun(String),
    /// The calls took this many bytes.
    Whole(usize),
}

pub struct Read {
    /// Those that are whole.
    pub calls: Vec<Call>,
    pub found: Found,
}

struct Reader<'a> {
    form: &'a CallForm,
    place: Place<'a>,
    rest: &'a str,
    /// What has been read, with the form's own white space, and the white space that the form has next.
    spelled: String,
    space: String,
    /// Bytes of the form's own text so far.
    evidence: usize,
    is_tagged: bool,
    is_meant: bool,
}

pub fn calls(form: &CallForm, start: Start, place: Place) -> Read {
    let (is_tagged, skipped) = if let Start::Untagged(skipped) = start { (false, skipped) } else { (true, 0) };
    let (spelled, space) = Default::default();
    let mut reader = Reader { form, place, rest: place.text, spelled, space, evidence: 0, is_tagged, is_meant: false };
    let mut calls = Vec::new();
    let found = match reader.group(skipped, &mut calls) {
        Ok(()) => Found::Whole(place.text.len() - reader.rest.len()),
        Err(Stop::Ended) if reader.is_meant => {
            Found::Begun(form.open.texts().take(skipped).collect::<String>() + &reader.spelled)
        }
        Err(Stop::Ended) if !place.is_finished => Found::Perhaps,
        Err(Stop::Differs) if reader.is_meant => Found::Astray,
        Err(_) => Found::Nothing,
    };
    Read { calls, found }
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || "_-.".contains(c)
}

impl<'a> Reader<'a> {
    fn group(&mut self, skipped: usize, calls: &mut Vec<Call>) -> Step<()> {
        let form = self.form;
        for piece in &form.open.0[skipped..] {
            self.piece(piece)?;
            self.is_meant |= self.is_tagged && self.place.is_line_start && self.evidence > 0;
        }
        self.is_meant |= self.is_tagged && form.open.solid().count() > 1;
        loop {
            calls.push(self.call()?);
            self.is_meant = true;
            let after = self.rest;
            let more = form.between.as_ref().map_or(Err(Stop::Differs), |between| self.pattern(between));
            match more {
                Ok(()) => continue,
                Err(Stop::Ended) if !self.place.is_finished => return Err(Stop::Ended),
                Err(_) => self.rest = after,
            }
            self.closing()?;
            return if more == Err(Stop::Ended) && !is_blank(self.rest) { more } else { Ok(()) };
        }
    }

    /// Takes as much of the close as is there. Once a piece is missing, only markers still count.
    fn closing(&mut self) -> Step<()> {
        let mut is_whole = true;
        for piece in &self.form.close.0 {
            if is_whole || matches!(piece, Piece::Text(atom) if is_marker(atom)) {
                match self.piece(piece) {
                    Ok(()) => {}
                    Err(Stop::Differs) => is_whole = false,
                    Err(Stop::Ended) if self.place.is_finished => self.rest = "",
                    Err(Stop::Ended) => return Err(Stop::Ended),
                }
            }
        }
        Ok(())
    }

    fn call(&mut self) -> Step<Call> {
        let (form, tools) = (self.form, self.place.tools);
        let name = self.word(tools.iter().map(|tool| tool.name.as_str()), self.is_tagged || self.is_meant)?;
        let tool = tools.iter().find(|tool| tool.name == name);
        self.pattern(&form.head)?;
        self.is_meant |= tool.is_some() && self.evidence >= TELLING;
        let root = tool.map_or(&Value::Null, |tool| &tool.schema);
        let object = schema::object(root);
        let mut arguments = Map::new();
        while !self.attempt(&form.end)? {
            self.pattern(if arguments.is_empty() { &form.first } else { &form.next })?;
            let key = self.word(crate::base::protocol::parameters(object).map(|(key, ..)| key), true)?;
            arguments.insert(key.to_owned(), self.value(&object["properties"][key], root)?);
        }
        Ok((name.to_owned(), arguments.into()))
    }

    fn value(&mut self, schema: &Value, root: &Value) -> Step<Value> {
        let CallForm { value, string, nests, .. } = self.form;
        if let Some(string) = string
            && self.attempt(&string.open)?
        {
            self.is_meant = true;
            self.rest = self.rest.strip_prefix(self.space.as_str()).unwrap_or(self.rest);
            let Some((text, _)) = self.rest.split_once(&string.close) else { return Err(self.ended()) };
            self.take(text.len() + string.close.len());
            return Ok(if string.open == value.open { schema::typed(text, schema, root) } else { text.into() });
        }
        self.pattern(&value.open)?;
        self.is_meant = true;
        self.rest = self.rest.trim_start();
        let quote = string.as_ref().filter(|_| *nests).map(|string| string.close.as_str());
        let (found, after) = match values::leading(self.rest, quote) {
            Err(Stop::Ended) => return Err(self.ended()),
            read => read?,
        };
        self.take(self.rest.len() - after.len());
        self.pattern(&Pattern::new(&value.close)).map(|()| found)
    }

    /// The longest of the `known` names that is here, or, if `any`, whatever name is.
    fn word<'k>(&mut self, known: impl Iterator<Item = &'k str> + Clone, any: bool) -> Step<&'a str> {
        let rest = self.rest.trim_start();
        let run = rest.find(|c| !is_in_name(c));
        if known.clone().any(|name| name.starts_with(rest)) || any && run.is_none() {
            return Err(self.ended());
        }
        let is_here = |name: &&str| rest.strip_prefix(name).is_some_and(|after| !after.starts_with(is_in_name));
        let length = known.filter(is_here).map(str::len).max().or(run.filter(|run| any && *run > 0));
        let length = length.ok_or(Stop::Differs)?;
        self.rest = rest;
        Ok(self.take(length))
    }

    /// Takes a pattern if it is here, and otherwise nothing.
    fn attempt(&mut self, pattern: &Pattern) -> Step<bool> {
        let before = (self.rest, self.spelled.len(), self.space.clone());
        match self.pattern(pattern) {
            Err(Stop::Differs) => {
                self.spelled.truncate(before.1);
                (self.rest, self.space) = (before.0, before.2);
                Ok(false)
            }
            matched => matched.map(|()| true),
        }
    }

    fn pattern(&mut self, pattern: &Pattern) -> Step<()> {
        pattern.0.iter().try_for_each(|piece| self.piece(piece))
    }

    fn piece(&mut self, piece: &Piece) -> Step<()> {
        let rest = self.rest.trim_start();
        let length = match piece {
            Piece::Text(atom) if is_blank(atom) => {
                self.space += atom;
                return Ok(());
            }
            Piece::Text(atom) if rest.starts_with(atom) => Some(atom.len()),
            Piece::Text(atom) if atom.starts_with(rest) => None,
            Piece::Text(_) => Some(0),
            Piece::Id => rest.find(|c| !is_in_name(c)),
            Piece::Index => rest.find(|c: char| !c.is_ascii_digit()),
        };
        match length {
            None => Err(self.ended()),
            Some(0) => Err(Stop::Differs),
            Some(length) => {
                (self.rest, self.evidence) = (rest, self.evidence + length);
                self.take(length);
                Ok(())
            }
        }
    }

    fn take(&mut self, length: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        self.spelled.extend([std::mem::take(&mut self.space).as_str(), taken]);
        taken
    }

    /// Takes note of the unfinished part that the text ends in.
    fn ended(&mut self) -> Stop {
        if !self.rest.is_empty() {
            self.spelled.extend([&self.space, self.rest.trim_start()]);
        }
        Stop::Ended
    }
}
