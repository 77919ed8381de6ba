//! The reviewers of a step. None knows anything of the subject, and each gives nothing or one sentence for the model.

mod claims;
pub mod sources;
mod steps;

use anyhow::Result;
use serde_json::Value;

use super::{Agent, Ask, Turn};
use crate::base::protocol::{Event, Sink, Step, ToolCall};
use crate::base::store::Session;

pub use steps::{Changes, is_repeat};

/// How often in a turn an answer is handed back.
pub const HANDED_BACK: usize = 2;

/// A turn so far.
#[derive(Clone, Copy)]
pub struct Review<'a> {
    pub agent: &'a Agent,
    pub session: &'a Session,
    pub ask: &'a Ask,
    pub turn: &'a Turn,
}

/// What is wrong with an answer.
pub struct Objection {
    pub check: &'static str,
    pub for_model: String,
    /// For when it is not put right. It may be empty.
    pub for_user: String,
    pub remedy: Remedy,
}

/// What the model's next reply is held to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Remedy {
    /// Nothing. It sees its answer, and the objection.
    Words,
    Call,
    /// To begin in another script than Latin. Told so in words, a small model only repeats itself.
    Script,
}

/// A reply that begins with a letter of another script than Latin.
pub const OTHER_SCRIPT: &str = "[\u{370}-\u{1dff}\u{3040}-\u{d7a3}](?s:.*)";

// Each gives the values for its phrases, if it objects.
type CallCheck = fn(Review, &Step) -> Option<Value>;
type AnswerCheck = fn(Review, &str, Sink) -> Result<Option<Value>>;

/// The phrase `NAME` is added to the call's result.
const OF_CALLS: [(&str, CallCheck); 3] =
    [("repeated", steps::repeated), ("broken_file", steps::broken_file), ("unsourced_file", sources::in_file)];

/// The phrase `NAME` goes to the model, and `NAME_left` to the user.
const OF_ANSWERS: [(&str, AnswerCheck, Remedy); 8] = [
    ("borrowed", sources::borrowed, Remedy::Words),
    ("call_as_prose", claims::call_as_prose, Remedy::Call),
    ("still_broken", steps::still_broken, Remedy::Call),
    ("false_success", claims::false_success, Remedy::Call),
    ("undone", claims::undone, Remedy::Call),
    ("in_its_head", claims::in_its_head, Remedy::Call),
    ("unsourced", sources::in_answer, Remedy::Words),
    ("other_script", sources::other_script, Remedy::Script),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    OF_CALLS.iter().map(|check| check.0).chain(OF_ANSWERS.iter().map(|check| check.0))
}

impl Review<'_> {
    /// Why calls are not to be made, if they have data from the examples.
    pub fn before_calls(self, calls: &[ToolCall]) -> Result<Option<String>> {
        let is_checked = self.agent.has_help("borrowed") && self.agent.model.provider().is_none();
        let arguments: String = calls.iter().map(|call| format!("{} ", call.arguments)).collect();
        let values = is_checked.then(|| sources::borrowed(self, &arguments, &mut drop)).transpose()?.flatten();
        values.map(|values| self.agent.prompts.phrase("borrowed", values)).transpose()
    }

    /// Each check that objects, and what the model is told beside the result of a call that is not yet among the turn's.
    pub fn of_call(self, step: &Step) -> Result<Vec<(&'static str, String)>> {
        let on = OF_CALLS.iter().filter(|(name, _)| self.agent.has_help(name));
        on.filter_map(|(name, check)| {
            Some(self.agent.prompts.phrase(name, check(self, step)?).map(|text| (*name, text)))
        })
        .collect()
    }

    /// The first objection to an answer.
    pub fn of_answer(self, answer: &str, sink: Sink) -> Result<Option<Objection>> {
        for (check, review, remedy) in OF_ANSWERS.into_iter().filter(|(name, ..)| self.agent.has_help(name)) {
            let values = match review(self, answer, sink) {
                Err(_) if self.ask.cancel.is_set() => break,
                // The answer is worth more than its review.
                values => values.unwrap_or_else(|error| {
                    sink(Event::Notice(format!("The answer could not be checked: {error:#}")));
                    None
                }),
            };
            if let Some(values) = values {
                let for_model = self.agent.prompts.phrase(check, values.clone())?;
                let for_user = self.agent.prompts.phrase(&format!("{check}_left"), values)?;
                return Ok(Some(Objection { check, for_model, for_user, remedy }));
            }
        }
        Ok(None)
    }
}
