//! What the local model judges of a request and of an answer. It is asked about a request once in a turn.

use std::cell::OnceCell;

use anyhow::Result;
use serde_json::json;

use super::Review;
use crate::agent::turn::preamble::Local;
use crate::base::protocol::Sink;
use crate::base::text::{head, one_line, tail};
use crate::inference::side_query::SideQuery;

/// The model's share from which it is believed.
pub const BELIEVED: f32 = 0.6;
/// The same, where a mistake would rule out the right tool.
pub const CLEAR: f32 = 0.8;
/// The same, where that goes against a call which it has chosen to make.
pub const SURE: f32 = 0.9;
/// How much of the request and of the answer it reads.
const READ_CHARS: usize = 300;
/// The options of `prompts/needs.j2`.
const NEEDS: [&str; 8] = ["change", "both", "run", "count", "picture", "page", "skill", "words"];
/// The options of `prompts/admits.j2`.
const REPORTS: [&str; 4] = ["missing", "fault", "promise", "result"];

/// What the model has judged in a turn.
#[derive(Debug, Default)]
pub struct Judged {
    needs: OnceCell<Vec<f32>>,
    kind: OnceCell<Option<(String, Vec<String>)>>,
    action: OnceCell<f32>,
    is_sound: OnceCell<bool>,
    pub(super) plan: OnceCell<Vec<super::unfinished::Planned>>,
}

pub fn once<T>(cell: &OnceCell<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

fn sum(options: &[&str], shares: &[f32], wanted: &[&str]) -> f32 {
    options.iter().zip(shares).filter(|(own, _)| wanted.contains(own)).map(|(_, share)| share).sum()
}

/// The start and the end of a text, which is where it says what it wants or what has come of it.
pub fn gist(text: &str) -> String {
    let half = if text.is_ascii() { READ_CHARS / 2 } else { READ_CHARS };
    let ends =
        if text.len() > 2 * half { format!("{} … {}", head(text, half), tail(text, half)) } else { text.into() };
    one_line(&ends, 2 * READ_CHARS)
}

/// The share with which an answer reports one of some of `REPORTS`.
pub fn reports(asker: SideQuery, answer: &str, wanted: &[&str], sink: Sink) -> Result<f32> {
    Ok(sum(&REPORTS, &asker.weigh("admits.j2", json!({ "answer": gist(answer) }), &REPORTS, sink)?, wanted))
}

/// Whether an answer plainly says that its job could not be done, for want of something.
pub fn gives_up(asker: SideQuery, answer: &str) -> bool {
    reports(asker, answer, &["missing"], &mut drop).is_ok_and(|share| share >= BELIEVED)
}

impl<'a> Review<'a> {
    /// Whether the answer says that what the job needs is not there.
    pub(super) fn is_excused(self, answer: &str, sink: Sink) -> Result<bool> {
        Ok(reports(self.asker(), answer, &["missing"], sink)? > 1.0 - BELIEVED)
    }

    /// The share of the first of two words, for a prompt about the request alone.
    pub(super) fn judge(self, prompt: &str, words: [&str; 2], sink: Sink) -> Result<f32> {
        self.asker().judge(prompt, json!({ "request": gist(&self.ask.text) }), words, sink)
    }

    fn weigh_needs(self, request: &str, sink: Sink) -> Result<Vec<f32>> {
        self.asker().weigh("needs.j2", json!({ "request": gist(request) }), &NEEDS, sink)
    }

    /// The share with which the request takes one of some of `NEEDS`.
    pub(super) fn share(self, wanted: &[&str], sink: Sink) -> Result<f32> {
        Ok(sum(&NEEDS, once(&self.turn.judged.needs, || self.weigh_needs(&self.ask.text, sink))?, wanted))
    }

    pub(super) fn needs(self, wanted: &[&str], sink: Sink) -> Result<bool> {
        Ok(self.share(wanted, sink)? >= BELIEVED && self.is_sound(sink)?)
    }

    /// As `needs`, for what would be the turn's first change. A second opinion can rule that out, or settle a doubt.
    pub(super) fn orders(self, wanted: &[&str], sink: Sink) -> Result<bool> {
        let share = self.share(wanted, sink)?;
        if share < 1.0 - BELIEVED {
            return Ok(false);
        }
        let action = *once(&self.turn.judged.action, || self.judge("intent.j2", ["action", "information"], sink))?;
        Ok(action >= if share >= BELIEVED { 1.0 - CLEAR } else { SURE } && self.is_sound(sink)?)
    }

    /// Whether the model can tell a question from an order. A tiny one would otherwise be made to change a file for "thanks".
    pub(super) fn is_sound(self, sink: Sink) -> Result<bool> {
        let trial = || {
            for request in Local::of(self.agent)?.harmless {
                if sum(&NEEDS, &self.weigh_needs(&request, sink)?, &["words"]) < BELIEVED {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        once(&self.turn.judged.is_sound, trial).copied()
    }

    /// The kind of change that is wanted, with its tools, if that is clear.
    pub(super) fn kind(self, sink: Sink) -> Result<Option<&'a (String, Vec<String>)>> {
        let weigh = || {
            let Local { changes, .. } = Local::of(self.agent)?;
            if changes.is_empty() || !self.agent.has_help("change_kinds") {
                return Ok(None);
            }
            let kinds: Vec<_> = changes.keys().map(String::as_str).collect();
            let shares = self.asker().weigh("changes.j2", json!({ "request": gist(&self.ask.text) }), &kinds, sink)?;
            Ok(changes.into_iter().zip(shares).find(|(_, share)| *share >= CLEAR).map(|(kind, _)| kind))
        };
        once(&self.turn.judged.kind, weigh).map(Option::as_ref)
    }
}
