//! Splitting a reply, whole or still arriving, into thinking, text and calls.

use super::{Call, Dialect, json_calls};
use crate::protocol::ToolSpec;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Text,
    Thinking,
    /// A call began at this byte and is not whole.
    Call(usize),
}

#[derive(Debug, Default)]
pub struct Scanned {
    pub thinking: String,
    pub text: String,
    pub calls: Vec<Call>,
    pub phase: Phase,
}

pub struct Scanner {
    dialect: &'static Dialect,
    tools: Vec<ToolSpec>,
    openers: Vec<String>,
    starts_thinking: bool,
}

impl Scanner {
    /// `prompt` matters because some templates open the thinking block themselves.
    pub fn new(dialect: &'static Dialect, tools: &[ToolSpec], prompt: &str) -> Self {
        let starts_thinking = dialect.thinking.as_ref().is_some_and(|tags| prompt.trim_end().ends_with(tags.open));
        let openers = if tools.is_empty() { Vec::new() } else { (dialect.openers)(tools) };
        Self { dialect, tools: tools.to_vec(), openers, starts_thinking }
    }

    /// Until `finished`, text that may yet become a marker is held back, so results only grow.
    pub fn scan(&self, raw: &str, finished: bool) -> Scanned {
        let mut out = Scanned::default();
        let mut rest = raw;
        if self.starts_thinking {
            rest = self.think(rest, finished, &mut out);
        }
        let mut line_start = true;
        while let Some(next) = rest.chars().next() {
            let may_think = out.text.is_empty() || self.dialect.opens_anywhere;
            let think = self.dialect.thinking.as_ref().filter(|_| may_think).map(|tags| tags.open);
            let may_call = line_start || self.dialect.opens_anywhere;
            let openers = || self.openers.iter().map(String::as_str).filter(|_| may_call);
            let framing = || self.dialect.framing.iter().copied();
            if let Some(inside) = think.and_then(|open| rest.strip_prefix(open)) {
                rest = self.think(inside, finished, &mut out);
            } else if openers().any(|opener| rest.starts_with(opener)) {
                let Some((calls, length)) = (self.dialect.read)(rest, &self.tools) else {
                    out.phase = Phase::Call(raw.len() - rest.len());
                    break;
                };
                out.calls.extend(calls);
                rest = &rest[length..];
                // What follows a call may be its closing tag, half written.
                if !finished && ("</tool_call>".starts_with(rest.trim_start()) || "<tool_call|>".starts_with(rest)) {
                    break;
                }
            } else if let Some(after) = framing().find_map(|marker| rest.strip_prefix(marker)) {
                rest = after;
            } else if !finished && openers().chain(framing()).chain(think).any(|marker| marker.starts_with(rest)) {
                break;
            } else {
                if !(out.text.is_empty() && next.is_whitespace()) {
                    out.text.push(next);
                }
                line_start = next == '\n' || line_start && next.is_whitespace();
                rest = &rest[next.len_utf8()..];
            }
        }
        out.text.truncate(out.text.trim_end().len());
        if self.dialect.bare_json && !self.tools.is_empty() {
            self.take_bare_json(finished, &mut out);
        }
        out
    }

    /// Reads a thinking block, and returns what follows it.
    fn think<'t>(&self, text: &'t str, finished: bool, out: &mut Scanned) -> &'t str {
        let close = self.dialect.thinking.as_ref().map_or("", |tags| tags.close);
        if let Some((inside, after)) = text.split_once(close) {
            out.thinking += inside.trim();
            return after;
        }
        out.phase = Phase::Thinking;
        let mut end = text.len();
        if !finished {
            end -= (1..close.len()).rfind(|n| text.ends_with(&close[..*n])).unwrap_or(0);
        } else if let Some(start) = self.openers.iter().filter_map(|opener| text.rfind(opener)).max()
            && let Some((calls, length)) = (self.dialect.read)(&text[start..], &self.tools)
            && text[start + length..].trim().is_empty()
        {
            out.calls.extend(calls);
            end = start;
        }
        out.thinking += text[..end].trim();
        ""
    }

    fn take_bare_json(&self, finished: bool, out: &mut Scanned) {
        if finished {
            let known = |(name, _): &Call| self.tools.iter().any(|tool| tool.name == *name);
            if let Some(calls) =
                json_calls::bare(&out.text).filter(|calls| !calls.is_empty() && calls.iter().all(known))
            {
                out.calls.extend(calls);
                out.text.clear();
            }
        } else {
            let mut starts = json_calls::WRAPPERS.iter().map(|(open, _)| if open.is_empty() { "{" } else { open });
            if starts.any(|start| out.text.starts_with(start) || start.starts_with(&out.text)) {
                out.text.clear();
            }
        }
    }
}
