//! One way of writing calls, worked out by having made-up calls written and seeing what stands around their parts.

use serde_json::{Value, json};

use super::atoms::{atoms, cut, is_blank, is_marker, shared_end, shared_start};
use super::{Call, read};
use crate::base::protocol::ToolSpec;

/// Words that no template has of its own. Keys are in alphabetical order, since some templates sort them.
pub const NAMES: [&str; 2] = ["zqnamea", "zqnameb"];
pub const IDS: [&str; 2] = ["zqidaaaaa", "zqidbbbbb"];
const KEYS: [&str; 2] = ["zqkeya", "zqkeyb"];
const WORDS: [&str; 2] = ["zqworda", "zqwordb"];
const NUMBERS: [&str; 2] = ["7777", "8888"];

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    /// The call's id, which the model makes up.
    Id,
    /// The call's place among those of its message.
    Index,
}

/// Fixed text, an atom to a piece, with a gap wherever it differs from call to call.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pattern(pub Vec<Piece>);

impl Pattern {
    pub fn new(text: &str) -> Self {
        let piece = |atom: &str| match atom {
            "0" | "1" => Piece::Index,
            _ if IDS.contains(&atom) => Piece::Id,
            _ => Piece::Text(atom.to_owned()),
        };
        Self(atoms(text).into_iter().map(piece).collect())
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| if let Piece::Text(text) = piece { Some(text.as_str()) } else { None })
    }

    /// The atoms that are not white space.
    pub fn solid(&self) -> impl Iterator<Item = &str> {
        self.texts().filter(|atom| !is_blank(atom))
    }

    /// How many pieces the markers at its start take up.
    pub fn tags(&self) -> usize {
        self.0
            .iter()
            .take_while(|piece| matches!(piece, Piece::Text(atom) if is_marker(atom) || is_blank(atom)))
            .count()
    }
}

/// What stands between a key and its value, and what follows the value.
#[derive(Clone, Debug, PartialEq)]
pub struct Around {
    pub open: Pattern,
    pub close: String,
}

/// `open name head first key value next key value … end between name head … end close`
#[derive(Clone, Debug, PartialEq)]
pub struct CallForm {
    pub open: Pattern,
    pub head: Pattern,
    pub first: Pattern,
    pub next: Pattern,
    /// Around a value that is written as JSON.
    pub value: Around,
    /// Around a string, if strings are written as they are and not as JSON.
    pub string: Option<Around>,
    /// Whether objects within a value are written as the arguments are, and not as JSON.
    pub nests: bool,
    /// Without this, the arguments are cut off.
    pub end: Pattern,
    /// `None` if a message holds one call.
    pub between: Option<Pattern>,
    pub close: Pattern,
}

/// A tool that the made-up calls fit.
pub fn sample_tool(name: &str) -> ToolSpec {
    let properties = json!({
        KEYS[0]: { "type": "string", "description": "One." },
        KEYS[1]: { "type": "array", "items": { "type": "string" }, "description": "Another." },
    });
    let schema = json!({ "type": "object", "properties": properties, "required": [KEYS[0]] });
    ToolSpec { name: name.to_owned(), description: "A tool.".into(), schema }
}

pub fn sample_call() -> Call {
    (NAMES[0].to_owned(), json!({ KEYS[0]: WORDS[0] }))
}

impl CallForm {
    /// The form in which `write` writes calls, if what it writes can be read back.
    pub fn derive(write: &dyn Fn(&[Call]) -> Option<String>) -> Option<Self> {
        let call = |at: usize, a: Value, b: Value| (NAMES[at].to_owned(), json!({ KEYS[0]: a, KEYS[1]: b }));
        let numbers = |at| call(at, json!(7777), json!(8888));
        let one = write(&[numbers(0)])?;
        let ([open, to_key, value_open, to_next, _], tail) =
            cut(&one, [NAMES[0], KEYS[0], NUMBERS[0], KEYS[1], NUMBERS[1]])?;
        let value_close = to_next[..shared_start(to_next, tail)].trim_end();
        let next = &to_next[value_close.len()..];
        let (head, first) = to_key.split_at(to_key.len() - shared_end(to_key, next));

        let two = write(&[numbers(0), numbers(1)]);
        let two = two.as_ref().and_then(|two| cut(two, [NUMBERS[1], NAMES[1], NUMBERS[1]]));
        let close = two.map_or(tail, |(_, tail)| tail).strip_prefix(value_close)?.trim_end();
        let blank = close.len() - close.trim_start().len();
        let (end, close) = close.split_at(blank + atoms(close.trim_start()).first()?.len());
        let between = two.and_then(|([_, between, _], _)| between.strip_prefix(value_close)?.strip_prefix(end));

        let awkward = format!("{}\"\n{}", WORDS[0], WORDS[1]);
        let trial = [call(0, json!(awkward), json!([WORDS[0]]))];
        let written = write(&trial)?;
        let string = cut(&written, [KEYS[0], &awkward, KEYS[1]]).and_then(|([_, open, to_next], list)| {
            let close = to_next.strip_suffix(next).filter(|close| !is_blank(close))?;
            let nests = list.contains(&format!("{close}{}{close}", WORDS[0]));
            Some((Around { open: Pattern::new(open), close: close.to_owned() }, nests))
        });
        let [open, head, first, next, value_open, end, close] =
            [open, head, first, next, value_open, end, close].map(Pattern::new);
        let form = Self {
            value: Around { open: value_open, close: value_close.to_owned() },
            nests: string.as_ref().is_some_and(|(_, nests)| *nests),
            string: string.map(|(around, _)| around),
            between: between.map(Pattern::new),
            open,
            head,
            first,
            next,
            end,
            close,
        };
        let tools = [sample_tool(NAMES[0])];
        let place = read::Place { text: written.trim_start(), tools: &tools, is_line_start: true, is_finished: true };
        (read::calls(&form, read::Start::Untagged(0), place).calls == trial).then_some(form)
    }

    /// Every fixed text of it.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        let values = || std::iter::once(&self.value).chain(&self.string);
        let patterns = [&self.open, &self.head, &self.first, &self.next, &self.end, &self.close];
        let patterns = patterns.into_iter().chain(&self.between).chain(values().map(|around| &around.open));
        patterns.flat_map(Pattern::texts).chain(values().map(|around| around.close.as_str()))
    }
}
