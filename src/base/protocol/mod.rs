//! The messages, events and traits through which the layers talk.

mod action;
mod activity;
mod image;
mod message;
mod model;
mod pending;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use action::{Access, Action, Consent, Effect, Loss, Permit, Proposal, Risk, Shown};
pub use activity::{Activity, Doing, WORKING};
pub use image::Image;
pub use message::{Citation, Message, Outcome, Receipt, Role, ToolCall};
pub use model::{
    Embedder, Finish, Logprob, Model, Offer, PromptTooLong, Question, Reply, Request, Spending, Tuning, Usage,
};
pub use pending::{Pending, command};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// JSON Schema of the argument object.
    pub schema: Value,
}

impl ToolSpec {
    /// Each parameter's name, schema and whether it is required, in declared order.
    pub fn parameters(&self) -> impl Iterator<Item = (&str, &Value, bool)> {
        parameters(&self.schema)
    }
}

/// The properties of an object schema: name, schema and whether it is required.
pub fn parameters(schema: &Value) -> impl Iterator<Item = (&str, &Value, bool)> + Clone {
    let properties = schema["properties"].as_object().into_iter().flatten();
    properties.map(|(name, property)| {
        let required = schema["required"].as_array().is_some_and(|all| all.iter().any(|n| n == name));
        (name.as_str(), property, required)
    })
}

/// A flag that stops the work in hand. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Cancel(pub Arc<AtomicBool>);

impl Cancel {
    pub fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    pub fn set(&self, value: bool) {
        self.0.store(value, Ordering::Relaxed);
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Notice(String),
    /// A long job, such as a download, has reached `done` of `total` bytes.
    Transfer {
        label: String,
        done: u64,
        total: u64,
    },
    /// The same, in things other than bytes.
    Progress {
        #[serde(skip_deserializing)]
        label: &'static str,
        done: usize,
        total: usize,
    },
    /// The model has read `done` of `total` new prompt tokens.
    Reading {
        done: usize,
        total: usize,
    },
    Thinking(String),
    Text(String),
    Token(Logprob),
    /// A conversation has been sent to a provider.
    Spent(Spending),
    /// Files that code put before the model.
    Attached(Vec<String>),
    Cited(Citation),
    CallStarted(ToolCall),
    CallEnded(Step),
    /// A file that a call has changed. It comes before the call's end.
    Changed(Shown),
    /// An image that a call has made.
    Picture(Image),
    /// The turn has taken in what the user typed meanwhile.
    Steered(String),
}

pub type Sink<'a> = &'a mut dyn FnMut(Event);

/// A call and what came of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub call: ToolCall,
    pub outcome: Outcome,
    pub result: String,
}

pub trait Tool: Send + Sync {
    fn spec(&self) -> &ToolSpec;
    /// Whether no call of this tool can have an effect.
    fn read_only(&self) -> bool;
    /// Whether a call may change Hestia's own records with no effect that the gate sees.
    fn stores(&self) -> bool {
        false
    }
    /// Checks a call and works out its effects, changing nothing.
    fn plan(&self, arguments: &Value) -> Result<Action>;
}

/// Where a conversation is shown, and where a person can be asked.
pub trait Channel {
    fn show(&mut self, event: Event);
    /// The person's decision, or `None` if nobody is there to ask.
    fn approve(&mut self, proposal: &Proposal) -> Option<Consent>;
    /// The person's answer to a question, or `None` if nobody is there to ask.
    fn ask(&mut self, _question: &str, _choices: &[String]) -> Option<String> {
        None
    }
}
