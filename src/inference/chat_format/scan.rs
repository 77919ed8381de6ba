//! Splitting a reply, whole or still arriving, into thinking, text and calls.

use super::atoms::is_blank;
use super::read::{self, Found, Place, Read, Start};
use super::{Call, ChatFormat, guided};
use crate::base::protocol::ToolSpec;

const FENCE: &str = "```";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Text,
    Thinking,
    /// Calls have begun and are not whole.
    Call(Begun),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Begun {
    /// The byte of the reply at which they start.
    pub at: usize,
    /// Which of the format's forms they are in.
    pub form: usize,
    /// Their text so far, as the form's grammar has it. `None` if they cannot be finished.
    pub text: Option<String>,
}

#[derive(Debug, Default)]
pub struct Scanned {
    pub thinking: String,
    pub text: String,
    pub calls: Vec<Call>,
    pub phase: Phase,
}

/// A place at which a text may enter a form.
struct Entry {
    form: usize,
    start: Start,
    /// The text's first character. With none, it starts with a tool's name.
    first: Option<char>,
}

pub struct Scanner<'a> {
    format: &'a ChatFormat,
    tools: Vec<ToolSpec>,
    entries: Vec<Entry>,
    starts_thinking: bool,
    /// What closes a wrapper that the prompt has opened.
    unclosed: Option<&'a str>,
}

impl<'a> Scanner<'a> {
    /// `prompt` matters because it may have opened the thinking or the answer.
    pub fn new(format: &'a ChatFormat, tools: &[ToolSpec], prompt: &str) -> Self {
        let mut entries = Vec::new();
        for (index, form) in format.forms().iter().enumerate() {
            let (open, tags) = (&form.open, form.open.tags());
            let entry = |start, skipped| {
                let first = open.texts().skip(skipped).find_map(|atom| atom.trim().chars().next());
                Entry { form: index, start, first }
            };
            entries.push(entry(if format.is_tagged(index) { Start::Tagged } else { Start::Untagged(0) }, 0));
            // The prompt may have written the opening, and the model may forget its markers.
            let is_opened = prompt.ends_with(&open.texts().collect::<String>());
            let skipped = if is_opened { open.0.len() } else { tags };
            entries.extend((skipped > 0).then(|| entry(Start::Untagged(skipped), skipped)));
        }
        let unclosed = format.wrappers.iter().find(|[open, _]| prompt.ends_with(open)).map(|[_, close]| close.as_str());
        Self { format, tools: tools.to_vec(), entries, starts_thinking: format.is_left_thinking(prompt), unclosed }
    }

    /// Until `finished`, text that may yet become a marker or a call is held back, so results only grow.
    pub fn scan(&self, raw: &str, finished: bool) -> Scanned {
        let (mut out, mut unclosed) = (Scanned::default(), self.unclosed);
        let mut rest = if self.starts_thinking { self.think(raw, finished, &mut out) } else { raw };
        let [think, thought] = self.format.thinking.each_ref().map(|mark| mark.trim());
        // Thinking and wrappers open only where a message does.
        let (mut is_fresh, mut is_line_start, mut is_in_word) = (true, true, false);
        let mut is_in_fence = false;
        while let Some(next) = rest.chars().next() {
            let wrappers = || self.format.wrappers.iter().filter(|_| is_fresh);
            let close = unclosed.filter(|close| !close.is_empty());
            let marks =
                wrappers().map(|[open, _]| open.as_str()).chain([think, thought].into_iter().filter(|_| is_fresh));
            if let Some(inside) = rest.strip_prefix(think).filter(|_| is_fresh) {
                rest = self.think(inside, finished, &mut out);
            } else if let Some(after) = rest.strip_prefix(thought).filter(|_| is_fresh) {
                rest = after;
            } else if let Some([open, close]) = wrappers().find(|[open, _]| rest.starts_with(open)) {
                (rest, unclosed) = (&rest[open.len()..], Some(close.as_str()));
            } else if let Some(after) = close.and_then(|close| rest.strip_prefix(close)) {
                (rest, unclosed, is_fresh, is_line_start) = (after, None, true, true);
            } else if !finished && marks.chain(close).any(|mark| mark.starts_with(rest)) {
                break;
            } else {
                let place = Place { text: rest, tools: &self.tools, is_line_start, is_finished: finished };
                // A block of code after prose shows how a call would look.
                let is_example =
                    (is_in_fence || rest.starts_with(FENCE)) && !out.text.is_empty() && !out.text.starts_with(FENCE);
                let (form, Read { calls, found }) = if is_example {
                    (0, Read { calls: Vec::new(), found: Found::Nothing })
                } else {
                    self.calls(place, is_in_word)
                };
                out.calls.extend(calls);
                let begun = |text| Phase::Call(Begun { at: raw.len() - rest.len(), form, text });
                match found {
                    Found::Whole(length) => (rest, is_line_start, is_in_word) = (&rest[length..], true, false),
                    Found::Nothing => {
                        if !(out.text.is_empty() && next.is_whitespace()) {
                            out.text.push(next);
                        }
                        is_in_fence ^=
                            next == '`' && out.text.strip_suffix(FENCE).is_some_and(|before| !before.ends_with('`'));
                        is_fresh &= next.is_whitespace();
                        is_line_start = next == '\n' || is_line_start && next.is_whitespace();
                        (rest, is_in_word) = (&rest[next.len_utf8()..], next.is_ascii_alphanumeric() || next == '_');
                    }
                    unfinished => {
                        out.phase = match unfinished {
                            Found::Begun(text) => begun(Some(text)),
                            Found::Astray => begun(None),
                            _ => Phase::Text,
                        };
                        break;
                    }
                }
            }
        }
        out.text.truncate(out.text.trim_end().len());
        out
    }

    /// The best reading of any calls at the place, and the form that gives it. Between equals, the earlier form wins.
    fn calls(&self, place: Place, is_in_word: bool) -> (usize, Read) {
        let mut best = (0, Read { calls: Vec::new(), found: Found::Nothing });
        if self.tools.is_empty() || place.text.starts_with(char::is_whitespace) {
            return best;
        }
        if self.format.native.is_none() {
            return (0, guided::read(place));
        }
        let rank = |found: &Found| match found {
            Found::Nothing => 0,
            Found::Astray => 1,
            Found::Perhaps => 2,
            // It may yet take in more than one that is whole.
            Found::Begun(_) if !place.is_finished => usize::MAX,
            Found::Begun(_) => 3,
            Found::Whole(length) => 4 + length,
        };
        let may_start = |entry: &&Entry| entry.first.map_or(!is_in_word, |first| place.text.starts_with(first));
        for entry in self.entries.iter().filter(may_start) {
            let read = read::calls(&self.format.forms()[entry.form], entry.start, place);
            if rank(&read.found) > rank(&best.1.found) {
                best = (entry.form, read);
            }
        }
        best
    }

    /// Reads a thinking block, and returns what follows it.
    fn think<'t>(&self, text: &'t str, finished: bool, out: &mut Scanned) -> &'t str {
        let close = self.format.thinking[1].trim();
        if let Some((inside, after)) = text.split_once(close) {
            out.thinking += inside.trim();
            return after;
        }
        out.phase = Phase::Thinking;
        let end = if finished {
            // A call that ends a block which was never closed is meant.
            let ending = text.char_indices().find_map(|(at, _)| {
                let place = Place { text: &text[at..], tools: &self.tools, is_line_start: true, is_finished: true };
                let Read { calls, found } = self.calls(place, false).1;
                matches!(found, Found::Whole(length) if is_blank(&text[at + length..])).then_some((at, calls))
            });
            let (end, calls) = ending.unwrap_or((text.len(), Vec::new()));
            out.calls.extend(calls);
            end
        } else {
            let begun = close.char_indices().map(|(at, _)| at).rfind(|at| text.ends_with(&close[..*at]));
            text.len() - begun.unwrap_or(0)
        };
        out.thinking += text[..end].trim();
        ""
    }
}
