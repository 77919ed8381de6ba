//! The one loop: ask the model, run its calls, and go round until it answers.

mod briefing;
mod calls;
mod checks;
mod delegation;
mod evolution;
mod gate;
mod held;
mod history;
mod learning;
mod opening;
mod preamble;
mod remote;
mod replay;
mod research;
mod retry;
mod standing;
mod steps;
mod tape;
#[cfg(test)]
mod tests;
mod variants;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use crate::config;
use crate::mcp::{Remote, Servers};
use crate::memory::Sweeper;
use crate::prompt::Prompts;
use crate::protocol::{
    Cancel, Channel, Citation, Event, Finish, Message, Offer, Outcome, Request, Risk, Role, Spending, Step, Tool,
    ToolCall, Usage,
};
use crate::router::{Loader, Router};
use crate::secrets::Mask;
use crate::skills::{Skill, Skills};
use crate::store::{Held, Session, Store};
use crate::tools::{Desk, SaveSkill};
use crate::undo::Checkpoints;
use checks::Review;
use steps::SkillRun;
use tape::Tape;

pub use gate::{HABIT, Origin};
pub use held::needs_model;
pub use history::last_request;
pub use research::Finding;
pub use standing::Standing;
pub use watch::describe;

/// After a repeated call, the likeliest tokens would make it once more.
const UNSTUCK_TEMPERATURE: f32 = 0.7;

pub struct Agent {
    pub model: Box<Router>,
    pub tools: Vec<Box<dyn Tool>>,
    pub desk: Arc<Desk>,
    pub prompts: Prompts,
    pub store: Arc<Store>,
    pub compression: config::Compression,
    /// The model that writes summaries, if it is another.
    pub summariser: Option<Loader>,
    pub budget: config::Agent,
    /// Whether the user has set one, which then holds for every answer.
    pub has_temperature: bool,
    /// For a command.
    pub timeout: Duration,
    pub checkpoints: Checkpoints,
    pub mask: Mask,
    /// What `tools` was made from.
    pub tool_settings: config::Tools,
    pub skills: Skills,
    pub mcp: Arc<Servers>,
    pub standing: Standing,
    pub paths: config::Paths,
    /// It is the last field, so that it is dropped after the model. Only the user's own agent has one.
    pub sweeper: Option<Sweeper>,
}

#[derive(Clone, Default)]
pub struct Ask {
    pub text: String,
    pub piped: Option<String>,
    /// The files that are handed over with it.
    pub files: Vec<String>,
    pub temperature: Option<f32>,
    pub cancel: Cancel,
    /// The provider that the user wants for this turn.
    pub provider: Option<String>,
    /// An action that the user has allowed from the queue. The turn goes on from it.
    pub allowed: Option<Held>,
    /// The skill that the user has named. `text` is then its input.
    pub skill: Option<String>,
    /// The instructions that are to be followed.
    pub following: Option<Box<Skill>>,
    /// Whether the session's last request is to be answered again. `text` is then unused.
    pub retries: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stop {
    #[default]
    Done,
    Held,
    Budget,
    Error,
}

#[derive(Debug, Default)]
pub struct Turn {
    pub answer: String,
    pub citations: Vec<Citation>,
    pub stop: Stop,
    pub error: Option<anyhow::Error>,
    pub steps: Vec<Step>,
    /// Whether the answer reports a call that did not succeed.
    pub has_failures: bool,
    /// Of each request on the conversation.
    pub usage: Vec<Usage>,
    /// The call that has to be held, with its risk and details.
    pub waiting: Option<(ToolCall, Risk, Vec<String>)>,
    /// Its id in the queue.
    pub held: Option<String>,
    /// Of each request to a provider.
    pub spent: Vec<Spending>,
    /// The latest run of a skill.
    pub skill: Option<SkillRun>,
    /// The skill whose instructions it has followed.
    pub followed: Option<String>,
    /// The files that its calls have changed, each with whether that broke it.
    changed: Vec<(String, bool)>,
    /// The servers' tools that it may call.
    remote: Vec<Arc<Remote>>,
    tape: Tape,
    /// The local model's shares for what the request takes, once a check has asked.
    needs: std::cell::OnceCell<Vec<f32>>,
    /// That a skill is to be saved, and whether that has been seen to.
    wish: Option<(SaveSkill, bool)>,
    /// Whether the request finds fault with the turn before.
    corrects: bool,
    /// Whether a part of the request was not carried out.
    is_partial: bool,
    /// Whether it has ended on an answer, if only one that was cut short.
    has_answer: bool,
    /// Whether its last message is stored.
    pub has_ended: bool,
}

impl Turn {
    pub fn failed(error: anyhow::Error) -> Self {
        Self { stop: Stop::Error, error: Some(error), ..Self::default() }
    }
}

/// How a turn ended: the model's last words, and what the user has to be told beside them.
struct Ending {
    message: Message,
    stop: Stop,
    notes: Vec<String>,
}

impl Ending {
    fn by_code(stop: Stop, notes: Vec<String>) -> Self {
        Self { message: Message::new(Role::Assistant, ""), stop, notes }
    }
}

/// The names that `agent.without` takes.
pub fn helps() -> Vec<&'static str> {
    briefing::names().chain(["examples"]).chain(checks::names()).collect()
}

impl Agent {
    /// Whether a context provider or a check is on.
    fn has_help(&self, name: &str) -> bool {
        !self.budget.without.iter().any(|off| off == name)
    }

    /// Every message is committed before the next thing happens, and the turn always ends on an answer.
    pub fn turn(&self, session: &mut Session, ask: &Ask, channel: &mut dyn Channel) -> Turn {
        if ask.retries {
            return self.retry(session, ask, channel).unwrap_or_else(Turn::failed);
        }
        let mut turn = Turn::default();
        let ask = &self.understood(ask);
        let ending = self.work(session, ask, &mut turn, channel);
        if let Err(error) = ending.and_then(|ending| self.close(session, ask, ending, &mut turn, channel)) {
            // The first error is the one to report, and the next turn mends what this cannot.
            drop(self.mend(session));
            (turn.stop, turn.error) = (Stop::Error, Some(error));
        }
        self.model.end();
        if let Err(error) = self.forget_notes(session, &mut |event| channel.show(event)) {
            let error =
                error.context("The note is no longer believed, but is not erased. `hestia memory forget` does that");
            (turn.stop, turn.error) = (Stop::Error, turn.error.take().or(Some(error)));
        }
        turn
    }

    fn work(&self, session: &mut Session, ask: &Ask, turn: &mut Turn, channel: &mut dyn Channel) -> Result<Ending> {
        self.mend(session)?;
        if let Some(ending) = self.begin(session, ask, turn, channel)? {
            return Ok(ending);
        }
        let mut tokens_left = self.budget.max_tokens;
        let stopped = |message: Message, stop, phrase: &str, values: Value| {
            Ok(Ending {
                message: Message { calls: Vec::new(), ..message },
                stop,
                notes: vec![self.prompts.phrase(phrase, values)?],
            })
        };
        let silence = || Message::new(Role::Assistant, "");
        let (mut handed_back, mut owes_a_call) = (Vec::new(), false);
        for step in 0..=self.budget.max_steps {
            if let Some(values) = self.hold(session, ask, turn)? {
                return stopped(silence(), Stop::Held, "stopped_held", values);
            }
            if step == self.budget.max_steps {
                break;
            }
            let is_stuck = turn.steps.split_last().is_some_and(|(last, earlier)| checks::is_repeat(earlier, last));
            let has_read = !turn.steps.is_empty() || Review { agent: self, session, ask, turn }.has_sources();
            let copies = has_read && !self.has_temperature;
            let request = Request {
                // A model that writes several calls at once makes up what the later ones need from the earlier.
                offer: Offer {
                    one_call: true,
                    copies,
                    must_call: std::mem::take(&mut owes_a_call),
                    ..Offer::default()
                },
                tools: turn.remote.iter().map(|tool| tool.spec().clone()).collect(),
                max_tokens: tokens_left,
                temperature: ask
                    .temperature
                    .or((is_stuck && self.model.provider().is_none()).then_some(UNSTUCK_TEMPERATURE)),
                cancel: ask.cancel.clone(),
                ..Request::default()
            };
            let reply = self.reply(session, request, &mut turn.spent, &mut |event| channel.show(event))?;
            tokens_left = tokens_left.saturating_sub(reply.usage.generated_tokens);
            turn.usage.push(reply.usage);
            match reply.finish {
                Finish::Cancelled => return stopped(reply.message, Stop::Error, "stopped_cancelled", json!({})),
                Finish::Repeating if !reply.broken_call => {
                    return stopped(reply.message, Stop::Budget, "stopped_repeating", json!({}));
                }
                Finish::Length => {
                    return stopped(
                        reply.message,
                        Stop::Budget,
                        "stopped_tokens",
                        json!({ "in_call": reply.broken_call }),
                    );
                }
                _ if reply.message.calls.is_empty() && !reply.broken_call => {
                    let sink = &mut |event| channel.show(event);
                    let objection =
                        Review { agent: self, session, ask, turn }.of_answer(&reply.message.content, sink)?;
                    let may_retry = |own: &&checks::Objection| {
                        handed_back.len() < checks::HANDED_BACK && (own.wants_call || !handed_back.contains(&own.check))
                    };
                    if let Some(objection) = objection.as_ref().filter(may_retry) {
                        handed_back.push(objection.check);
                        owes_a_call = objection.wants_call;
                        sink(Event::Notice(format!("{} The model is asked again.", objection.for_user).trim().into()));
                        // With its false claim in view, a model defends it.
                        (!owes_a_call).then(|| self.store.append(session, reply.message)).transpose()?;
                        self.store.append(session, Message::own(&objection.for_model))?;
                        continue;
                    }
                    turn.is_partial = objection.as_ref().is_some_and(|objection| objection.wants_call);
                    let (citations, names) =
                        crate::library::cite(&ask.text, &reply.message.content, &self.desk.quoted());
                    let stray =
                        (!names.is_empty()).then(|| self.prompts.phrase("unsourced_left", json!({ "words": names })));
                    let notes = objection
                        .map(|own| own.for_user)
                        .filter(|text| !text.is_empty())
                        .into_iter()
                        .chain(stray.transpose()?)
                        .collect();
                    return Ok(Ending { message: Message { citations, ..reply.message }, stop: Stop::Done, notes });
                }
                _ => {}
            }
            let calls = reply.message.calls.clone();
            self.store.append(session, reply.message)?;
            self.run_calls(session, &calls, None, ask, turn, channel)?;
            if watch::is_looping(&turn.steps) {
                return stopped(silence(), Stop::Budget, "stopped_looping", json!({}));
            }
            if reply.broken_call {
                let why = self.prompts.phrase("broken_call", json!({}))?;
                channel.show(Event::Notice("The model's call was cut off or unreadable, so it did not run.".into()));
                self.store.append(session, Message::own(why))?;
            }
        }
        stopped(silence(), Stop::Budget, "stopped_steps", json!({ "steps": self.budget.max_steps }))
    }

    /// Stores the answer, with whatever the user has to know beside what the model said.
    fn close(
        &self,
        session: &mut Session,
        ask: &Ask,
        ending: Ending,
        turn: &mut Turn,
        channel: &mut dyn Channel,
    ) -> Result<()> {
        let Ending { mut message, stop, notes } = ending;
        let has_words = !message.content.trim().is_empty();
        let has_answer = stop == Stop::Done && (has_words || !notes.is_empty()) || stop == Stop::Budget && has_words;
        let failed = |step: &Step| {
            self.prompts.phrase("failed", json!({ "call": describe(&step.call), "cause": watch::cause(step) }))
        };
        // A skill's own ending says which step failed.
        let steps = if turn.skill.as_ref().is_some_and(|run| run.is_direct) { &[] } else { &turn.steps[..] };
        let failures = watch::failures(steps, &self.tools).map(failed).collect::<Result<Vec<_>>>()?;
        turn.has_failures = !failures.is_empty();
        // When a job is due, and what became of a skill, is not left to the model's wording.
        let is_told = |step: &&Step| {
            step.outcome == Outcome::Ok
                && (step.call.name == "schedule" && step.call.arguments["when"].is_string()
                    || step.call.name == "save_skill")
        };
        let told =
            steps.iter().filter(is_told).map(|step| step.result.clone()).filter(|text| !message.content.contains(text));
        for note in told.collect::<Vec<_>>().into_iter().chain(failures).chain(notes) {
            let added = if message.content.is_empty() { note } else { format!("\n\n{note}") };
            message.content += &added;
            channel.show(Event::Text(added));
        }
        message.citations.iter().for_each(|citation| channel.show(Event::Cited(citation.clone())));
        (turn.answer, turn.citations, turn.stop) = (message.content.clone(), message.citations.clone(), stop);
        self.store.append(session, message)?;
        (turn.has_answer, turn.has_ended) = (has_answer, true);
        // The answer is safe by now, so this is no failure of the turn.
        if let Err(error) = self.look_back(session, &turn.steps).and_then(|()| self.keep_episode(session, ask, turn)) {
            channel.show(Event::Notice(format!("Memory could not take note of this turn: {error:#}")));
        }
        Ok(())
    }
}
