//! The reviewers of a step. None knows anything of the subject, and each gives nothing or one sentence for the model.

mod changes;
mod claims;
mod judgement;
pub mod sources;
mod steps;
mod undone;
mod unfinished;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Agent, Ask, Turn};
use crate::base::prompt::Prompts;
use crate::base::protocol::{Event, Finish, Message, Reply, Sink, Step, ToolCall};
use crate::base::store::Session;
use crate::inference::side_query::SideQuery;

pub use judgement::{Judged, gist, gives_up};
pub use steps::{Changes, ends_on_repeat};

/// How often in a turn an answer is handed back.
pub const HANDED_BACK: usize = 2;
/// These ask for a call for each field or step, and so have bounds of their own.
pub const STEPWISE: [&str; 2] = ["unsubmitted", unfinished::NAME];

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
    /// For when it is not put right. Either may be empty.
    pub for_user: String,
    pub remedy: Remedy,
    /// Those that would do for a call.
    pub tools: Vec<String>,
}

/// What the model's next reply is held to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Remedy {
    /// Nothing. It sees its answer, and the objection.
    Words,
    Call,
    /// Nothing, and its reply is dropped.
    Again,
    /// To begin in another script than Latin. Told so in words, a small model only repeats itself.
    Script,
}

/// A reply that begins with a letter of another script than Latin.
pub const OTHER_SCRIPT: &str = "[\u{370}-\u{1dff}\u{3040}-\u{d7a3}](?s:.*)";

// Each gives the values for its phrases, if it objects.
type CallCheck = fn(Review, &Step) -> Option<Value>;
type ChangeCheck = fn(Review, &[ToolCall], Sink) -> Result<Option<Value>>;
type AnswerCheck = fn(Review, &str, Sink) -> Result<Option<Value>>;

/// The phrase `NAME` is added to the call's result.
const OF_CALLS: [(&str, CallCheck); 3] =
    [("repeated", steps::repeated), ("broken_file", steps::broken_file), ("unsourced_file", sources::in_file)];

/// The calls are not made, and the phrase `NAME` goes to the model.
const OF_CHANGES: [(&str, ChangeCheck, Remedy); 3] = [
    ("unasked", changes::unasked, Remedy::Again),
    ("overwrites", changes::overwrites, Remedy::Call),
    ("misplaced", changes::misplaced, Remedy::Again),
];

/// The phrase `NAME` goes to the model, and `NAME_left` to the user, where there are such.
/// Those that want a call come first: an answer that stands in for one is dropped, so its wording does not matter.
const OF_ANSWERS: [(&str, AnswerCheck, Remedy); 15] = [
    ("call_as_prose", claims::call_as_prose, Remedy::Call),
    ("still_broken", steps::still_broken, Remedy::Call),
    ("unsubmitted", claims::unsubmitted, Remedy::Call),
    ("false_success", claims::false_success, Remedy::Call),
    ("unsaved", claims::unsaved, Remedy::Call),
    ("unused_skill", claims::unused_skill, Remedy::Call),
    (unfinished::NAME, unfinished::unfinished, Remedy::Call),
    ("undone", undone::undone, Remedy::Call),
    ("unopened", claims::unopened, Remedy::Call),
    ("in_its_head", claims::in_its_head, Remedy::Call),
    ("promised", claims::promised, Remedy::Call),
    ("borrowed", sources::borrowed, Remedy::Words),
    ("other_script", sources::other_script, Remedy::Script),
    ("unsourced", sources::in_answer, Remedy::Words),
    ("uncited", sources::uncited, Remedy::Words),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    let listed = [
        OF_CALLS.map(|own| own.0).to_vec(),
        OF_CHANGES.map(|own| own.0).to_vec(),
        OF_ANSWERS.map(|own| own.0).to_vec(),
    ];
    listed.into_iter().flatten().chain(["waiting", "rambling", "change_kinds"])
}

/// What the user is told of a fault that has stayed.
pub fn doubt(prompts: &Prompts, fault: String) -> Result<String> {
    prompts.phrase("doubt", json!({ "fault": fault }))
}

impl<'a> Review<'a> {
    fn asker(self) -> SideQuery<'a> {
        self.agent.side_query(&self.ask.cancel)
    }

    /// Why calls are not to be made, if they have data from the examples.
    pub fn before_calls(self, calls: &[ToolCall]) -> Result<Option<String>> {
        let is_checked = self.agent.has_help("borrowed") && self.agent.model.provider().is_none();
        let arguments: String = calls.iter().map(|call| format!("{} ", call.arguments)).collect();
        let values = is_checked.then(|| sources::borrowed(self, &arguments, &mut drop)).transpose()?.flatten();
        values.map(|values| self.agent.prompts.phrase("borrowed", values)).transpose()
    }

    /// Has a call wait for its command, unless the model judges that to be a long one.
    pub fn settle_waiting(self, call: &mut ToolCall, sink: Sink) {
        if self.agent.has_help("waiting") && self.heard(changes::is_needlessly_left(self, call, sink), sink) {
            call.arguments["background"] = false.into();
        }
    }

    /// Each check that objects, and what the model is told beside the result of a call that is not yet among the turn's.
    pub fn of_call(self, step: &Step) -> Result<Vec<(&'static str, String)>> {
        let on = OF_CALLS.iter().filter(|(name, _)| self.agent.has_help(name));
        on.filter_map(|(name, check)| {
            Some(self.agent.prompts.phrase(name, check(self, step)?).map(|text| (*name, text)))
        })
        .collect()
    }

    /// The first objection to a reply that has ended. One with calls is objected to only before any of them is made.
    pub fn of_reply(self, reply: &Reply, sink: Sink) -> Result<Option<Objection>> {
        let (Message { content, calls, .. }, is_on) = (&reply.message, |name: &str| self.agent.has_help(name));
        if !calls.is_empty() {
            for (check, review, remedy) in OF_CHANGES.into_iter().filter(|(name, ..)| is_on(name)) {
                if let Some(values) = self.heard(review(self, calls, sink), sink) {
                    return self.objection(check, remedy, values).map(Some);
                }
            }
            return Ok(None);
        }
        let rambles = reply.finish == Finish::Repeating;
        // A plan, or a report on a command that has ended, is meant to be words.
        let is_words = self.ask.wakes || self.agent.cx.gate.is_planning();
        let suits = |(name, _, remedy): &(&str, _, Remedy)| {
            is_on(name) && if *remedy == Remedy::Call { !is_words } else { !rambles }
        };
        for (check, review, remedy) in OF_ANSWERS.into_iter().filter(suits) {
            if let Some(values) = self.heard(review(self, content, sink), sink) {
                return self.objection(check, remedy, values).map(Some);
            }
        }
        (rambles && is_on("rambling")).then(|| self.objection("rambling", Remedy::Again, json!({}))).transpose()
    }

    /// A check's verdict, or none if it has failed: the reply is worth more than its review.
    fn heard<T: Default>(self, verdict: Result<T>, sink: Sink) -> T {
        verdict.unwrap_or_else(|error| {
            if !self.ask.cancel.is_set() {
                sink(Event::Notice(format!("The reply could not be checked: {error:#}")));
            }
            T::default()
        })
    }

    fn objection(self, check: &'static str, remedy: Remedy, values: Value) -> Result<Objection> {
        let (prompts, left) = (&self.agent.prompts, format!("{check}_left"));
        let phrase =
            |key: &str| if prompts.has_phrase(key) { prompts.phrase(key, values.clone()) } else { Ok(String::new()) };
        let tools = Vec::deserialize(&values["tools"]).unwrap_or_default();
        Ok(Objection { check, for_model: phrase(check)?, for_user: phrase(&left)?, remedy, tools })
    }
}
