//! The folder's listing, and the files that a request hands over or names.

use anyhow::Result;
use serde_json::json;

use super::Briefing;
use crate::agent::tools::{ToolContext, tables};
use crate::agent::turn::Agent;
use crate::base::protocol::{Event, Model, Sink};
use crate::base::text::{self, tokens};
use crate::knowledge::extract::Format;
use crate::knowledge::search::{self, lexicon};

const LISTED_FILES: usize = 40;
const MAX_NAMED: usize = 40;
/// Named files get this share of the window, and never less than the least. More would take a processor longer
/// to read than a call that finds the right part.
const NAMED_SHARE: usize = 24;
const LEAST_TOKENS: usize = 500;
/// A larger table is read only once it is queried.
const OUTLINED_BYTES: usize = 20_000_000;

/// Whether code shows such things unasked. A provider gets only what it asks for, and a model that cannot read files none.
pub fn are_shown(agent: &Agent) -> bool {
    agent.model.provider().is_none() && agent.tool("read_file").is_some()
}

/// The files that a text names, in its order: those that exist, and those that do not.
#[derive(Debug, Default)]
pub struct Named {
    pub files: Vec<String>,
    pub missing: Vec<String>,
}

pub fn named(cx: &ToolContext, listing: &[String], text: &str) -> Named {
    let text = text::head(text, 4000);
    let (lower, mut found) = (text.to_ascii_lowercase(), Vec::new());
    let in_name = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    let is_file = |name: &str| cx.workspace.resolve(name).is_ok_and(|path| path.is_file());
    let words = || {
        let words = text.split(|c: char| c.is_whitespace() || "，。、：；？！".contains(c));
        let words = words.map(|word| tokens::bare(word).trim_end_matches("'s"));
        words.map(|word| (word.as_ptr().addr() - text.as_ptr().addr(), word))
    };
    for (at, word) in words().filter(|(_, word)| !lexicon::is_stop_word(word) && is_file(word)) {
        found.push((at, at + word.len(), word.trim_start_matches("./").to_owned()));
    }
    // A name may hold spaces, stand in text without any, lie in a subfolder or differ in case.
    let bases = listing.iter().map(|name| (name, name.rsplit('/').next().unwrap_or(name)));
    for (name, spelling) in listing.iter().map(|name| (name, name.as_str())).chain(bases) {
        let spelling = spelling.to_ascii_lowercase();
        let ends = |at: usize| !lower[at + spelling.len()..].trim_start_matches('.').starts_with(in_name);
        let mut places = lower.match_indices(&spelling).map(|(at, _)| at).filter(|_| spelling.contains('.'));
        if let Some(at) = places.find(|at| !lower[..*at].ends_with(in_name) && ends(*at)) {
            let end = at + spelling.len();
            if !found.iter().any(|(start, stop, _)| *start <= at && *stop >= end) {
                found.retain(|(start, stop, _)| *start < at || *stop > end);
                found.push((at, end, name.clone()));
            }
        }
    }
    found.sort();
    let is_taken = |at: usize, word: &str| found.iter().any(|(start, stop, _)| *start < at + word.len() && at < *stop);
    let absent = words().filter(|(at, word)| tokens::is_path(word) && word.is_ascii() && !is_taken(*at, word));
    Named {
        missing: distinct(absent.map(|(_, word)| word.to_owned())),
        files: distinct(found.iter().map(|(.., name)| name.clone())),
    }
}

/// The same, for the workspace as it is now.
pub fn named_now(cx: &ToolContext, text: &str) -> Named {
    named(cx, &cx.workspace.list(cx.workspace.root()).files, text)
}

pub fn distinct(names: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    names.filter(|name| seen.insert(name.clone())).take(MAX_NAMED).collect()
}

/// The listing, unless the model has seen it as it is.
pub fn listing(briefing: &mut Briefing, _: Sink) -> Result<String> {
    let (files, more) = briefing.listing.split_at(briefing.listing.len().min(LISTED_FILES));
    let text = briefing.phrase("listing", json!({ "files": files, "more": more.len() }))?;
    Ok(if are_shown(briefing.agent) && !briefing.has_shown(&text) { text } else { String::new() })
}

/// Piped input, and the files that are marked with `@`. They get half of the window.
pub fn handed_over(briefing: &mut Briefing, sink: Sink) -> Result<String> {
    let Briefing { agent, ask, listing, .. } = &*briefing;
    let Named { files, missing } = named(&agent.cx, listing, &ask.text);
    let marked = files.into_iter().chain(missing).filter(|name| ask.text.contains(&format!("@{name}")));
    let marked = marked.filter(|name| !agent.cx.is_image(name) || agent.cx.locate(name).is_err());
    let piped = ask.piped.as_deref().map(|text| agent.cx.save(text)).transpose()?;
    let (names, room) = (distinct(marked.chain(ask.files.clone()).chain(piped)), agent.model.window() / 2);
    show_all(briefing, names, room, sink)
}

/// The other files that the request names, and a word on those that are not there.
pub fn mentioned(briefing: &mut Briefing, sink: Sink) -> Result<String> {
    let Briefing { agent, ask, listing, message, .. } = &*briefing;
    if !are_shown(agent) {
        return Ok(String::new());
    }
    let Named { mut files, mut missing } = named(&agent.cx, listing, &ask.text);
    // A secret is read only by a call, which passes the gate.
    files.retain(|name| !message.files.contains(name) && !agent.cx.is_guarded(name));
    // Looking and listening take long, and the request may only be to move the file.
    let mut media: Vec<_> = files.extract_if(.., |name| Format::of(name.as_ref()).is_media()).collect();
    media.retain(|name| !ask.text.contains(&format!("@{name}")));
    let unopened = (!media.is_empty()).then(|| briefing.phrase("unopened", json!({ "files": media }))).transpose()?;
    missing.retain(|name| {
        !ask.text.contains(&format!("@{name}")) && agent.cx.library.named(name).is_ok_and(|own| own.is_empty())
    });
    let absent = (!missing.is_empty()).then(|| briefing.phrase("absent", json!({ "files": missing }))).transpose()?;
    let room = (agent.model.window() / NAMED_SHARE).max(LEAST_TOKENS);
    let texts = [show_all(briefing, files, room, sink)?]
        .into_iter()
        .chain(unopened)
        .chain(absent)
        .filter(|text| !text.is_empty());
    Ok(texts.collect::<Vec<_>>().join("\n\n"))
}

/// How the tables that have been shown belong together. Left to find that out, a small model joins them wrongly.
pub fn joins(briefing: &mut Briefing, _: Sink) -> Result<String> {
    let Briefing { agent, message, .. } = &*briefing;
    let joins = if agent.tool("sql").is_some() { tables::joins(&agent.cx, &message.files) } else { Vec::new() };
    if joins.is_empty() { Ok(String::new()) } else { briefing.phrase("joins", json!({ "joins": joins })) }
}

fn show_all(briefing: &mut Briefing, names: Vec<String>, tokens: usize, sink: Sink) -> Result<String> {
    let (mut texts, room) = (Vec::new(), tokens / names.len().max(1));
    for name in names {
        // An edit needs a page's markup.
        let is_marked = briefing.ask.text.contains(&format!("@{name}"));
        let cx = &briefing.agent.cx;
        match if is_marked { cx.perceived(&name, &briefing.ask.cancel, sink) } else { cx.read(&name) } {
            Ok(whole) => {
                let (text, label) = show(briefing, &name, whole.trim_end(), room)?;
                sink(Event::Attached(vec![label]));
                texts.push(text);
                briefing.message.files.push(name);
            }
            Err(error) => {
                is_marked.then(|| sink(Event::Notice(format!("Not attached: {error:#}."))));
                texts.push(briefing.phrase("unreadable", json!({ "cause": format!("{error:#}") }))?);
            }
        }
    }
    Ok(texts.join("\n\n"))
}

/// One file in at most `room` tokens, and what the user is told has been read. A short one is whole. Of a long one
/// there are a table's first rows, or else the parts with the request's words, or else its start.
fn show(briefing: &Briefing, name: &str, whole: &str, room: usize) -> Result<(String, String)> {
    let (agent, is_piped) = (briefing.agent, name.starts_with("saved:"));
    let start = text::head(whole, 8 * room);
    let tokens = agent.model.count(start).max(1);
    let (bytes, is_short) = (start.len() * room / tokens, start.len() == whole.len() && tokens <= room);
    let is_table = tables::is_table(name) && agent.tool("sql").is_some() && whole.len() <= OUTLINED_BYTES;
    let outlines = if is_table { tables::outlines(&agent.cx, name, !is_short).unwrap_or_default() } else { Vec::new() };
    let (terms, own) = (search::terms(&briefing.ask.text), if is_piped { "the piped input" } else { name });
    let (start, lines) = (text::head(whole, bytes), whole.lines().count());
    let start = start.rsplit_once('\n').map_or(start, |cut| cut.0);
    let (phrase, text, label) = match () {
        () if whole.is_empty() => ("empty_file", String::new(), own.to_owned()),
        () if is_short => (if is_piped { "piped" } else { "file" }, whole.to_owned(), own.to_owned()),
        () if !outlines.is_empty() => ("long_table", String::new(), format!("the columns of {own}")),
        () if search::coverage(whole, &terms).is_some() => {
            ("part_of_file", search::excerpt(whole, &terms, bytes / 3), format!("part of {own}"))
        }
        () => (
            "start_of_file",
            start.to_owned(),
            format!("only the first {} of the {lines} lines of {own}", start.lines().count()),
        ),
    };
    let file = briefing.phrase(phrase, json!({ "name": name, "text": text, "lines": lines }))?;
    let table = |outline: &String| briefing.phrase("table", json!({ "outline": text::head(outline, 3 * room) }));
    Ok(([Ok(file)].into_iter().chain(outlines.iter().map(table)).collect::<Result<Vec<_>>>()?.join("\n"), label))
}
