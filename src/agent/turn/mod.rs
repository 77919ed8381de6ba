//! An agent, and what a turn takes and gives. The loop is in `run.rs`.

mod briefing;
mod calls;
mod checks;
mod delegation;
mod evolution;
mod failures;
mod gate;
mod held;
mod history;
mod hooking;
mod losses;
mod memory_work;
mod opening;
mod parts;
mod preamble;
mod privacy;
mod recording;
mod remote;
mod replay;
mod research;
mod retry;
mod rewriting;
mod role;
mod routine;
mod run;
mod skill_steps;
mod steering;
#[cfg(test)]
mod tests;
mod variants;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;

use crate::agent::mcp::{Remote, Servers};
use crate::agent::skills::{Skill, Skills};
use crate::agent::tools::{SaveSkill, ToolContext};
use crate::base::config;
use crate::base::prompt::Prompts;
use crate::base::protocol::{
    Cancel, Citation, Image, Message, Model, Outcome, Pending, Risk, Role, Spending, Step, Tool, ToolCall, Usage,
};
use crate::base::secrets::Mask;
use crate::base::store::{Held, Store};
use crate::inference::fallback::{Fallback, Loader};
use crate::inference::side_query::SideQuery;
use crate::knowledge::memory::Sweeper;
use crate::safety::undo::Checkpoints;
use parts::{Executor, History, Learner, MemoryWork, Researcher};
use recording::Recording;
use skill_steps::SkillRun;

pub use gate::{HABIT, Origin};
pub use held::needs_model;
pub use history::last_request;
pub use research::Finding;
pub use role::AgentRole;

#[derive(Clone, Default)]
pub struct Settings {
    pub budget: config::Agent,
    pub compression: config::Compression,
    pub tools: config::Tools,
    /// Whether the user has set one, which then holds for every answer.
    pub has_temperature: bool,
}

impl Settings {
    /// For a command.
    fn timeout(&self) -> Duration {
        Duration::from_secs(self.tools.timeout_seconds)
    }
}

pub struct Agent {
    pub model: Box<Fallback>,
    pub tools: Vec<Box<dyn Tool>>,
    pub cx: Arc<ToolContext>,
    pub prompts: Prompts,
    pub store: Arc<Store>,
    pub settings: Settings,
    /// The model that writes summaries, if it is another.
    pub summariser: Option<Loader>,
    pub checkpoints: Checkpoints,
    pub mask: Mask,
    pub skills: Skills,
    pub mcp: Arc<Servers>,
    pub role: AgentRole,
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
    /// The names of the documents whose text is in `piped`.
    pub enclosed: Vec<String>,
    pub images: Vec<Image>,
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
    /// What the user types while it is answered.
    pub pending: Pending,
    /// Whether it is in plan mode, if not as the session's last request was.
    pub plans: Option<bool>,
    /// Whether the user is at this machine, where `!command` runs as in their shell.
    pub is_at_hand: bool,
    /// Whether no message begins the turn, but the end of a background command.
    pub wakes: bool,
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
    /// The skill that the model has found the request to be for, and which has yet to run.
    routine: Option<SkillRun>,
    /// A skill of steps that the model has been told of, and could run.
    offered: Option<String>,
    /// The skill whose instructions it has followed.
    pub followed: Option<String>,
    /// The files that its calls have changed, each with whether that broke it.
    changed: Vec<(String, bool)>,
    /// The context providers and the checks that have had something to say.
    pub helps: Vec<&'static str>,
    /// The servers' tools that it may call.
    remote: Vec<Arc<Remote>>,
    recording: Recording,
    judged: checks::Judged,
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
    briefing::names().chain(["examples", "routines", rewriting::NAME]).chain(checks::names()).collect()
}

impl Agent {
    /// Whether a context provider or a check is on.
    fn has_help(&self, name: &str) -> bool {
        !self.settings.budget.without.iter().any(|off| off == name)
    }

    /// The tools of the model that is answering.
    fn offered(&self) -> impl Iterator<Item = &dyn Tool> {
        let tools = self.tools.iter().map(Box::as_ref);
        let tools = tools.filter(|tool| tool.spec().name != "find_tools" || !self.mcp.all.is_empty());
        tools.filter(|tool| self.model.takes_memory() || tool.spec().name != "recall")
    }

    /// Those of them that a request gives something to work on: a web address, or a chat.
    fn occasional(&self, ask: &Ask) -> impl Iterator<Item = &dyn Tool> {
        let has_address = ask.text.contains("http://") || ask.text.contains("https://");
        self.offered().filter(move |tool| match tool.spec().name.as_str() {
            "send_file" | "send_voice" => self.cx.post.here.is_some(),
            name => has_address && name == "browser_open",
        })
    }

    fn tool(&self, name: &str) -> Option<&dyn Tool> {
        self.offered().find(|tool| tool.spec().name == name)
    }

    pub fn side_query<'a>(&'a self, cancel: &'a Cancel) -> SideQuery<'a> {
        SideQuery { model: self.model.as_ref(), prompts: &self.prompts, cancel, shared: false }
    }

    /// For side jobs that hold nothing of memory.
    pub fn on_documents<'a>(&'a self, cancel: &'a Cancel) -> SideQuery<'a> {
        SideQuery { shared: self.model.provider().is_some(), ..self.side_query(cancel) }
    }

    /// Stores and gives what has gone to providers since the last call.
    pub fn count_spending(&self) -> Result<Vec<Spending>> {
        let spent = self.model.spent.take();
        spent.iter().try_for_each(|spending| self.records().spend(spending))?;
        Ok(spent)
    }

    /// One of the prompts of `skills.toml`.
    fn about_skills(&self, key: &str, values: Value) -> Result<String> {
        let all: Value = self.prompts.data("skills.toml")?;
        self.prompts.fill(
            "skills.toml",
            all[key].as_str().with_context(|| format!("prompts/skills.toml has no {key}"))?,
            values,
        )
    }

    /// Whether a turn that has ended on an answer has done what it was for.
    pub fn has_done(&self, turn: &Turn, cancel: &Cancel) -> bool {
        let has_only_failed = !turn.steps.is_empty() && turn.steps.iter().all(|step| step.outcome != Outcome::Ok);
        let can_judge = self.model.has_local() && !self.model.guided() && turn.skill.is_none();
        !(turn.has_failures
            || turn.is_partial
            || has_only_failed
            || can_judge && checks::gives_up(self.side_query(cancel), &turn.answer))
    }

    fn learns(&self) -> bool {
        self.is_own() && !self.cx.gate.is_planning() && self.skills.settings.learn && self.cx.memory.settings.enabled
    }
}
