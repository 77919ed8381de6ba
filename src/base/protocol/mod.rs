//! The messages, events and traits through which the layers talk.

mod action;
mod activity;
mod image;
mod pending;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use action::{Access, Action, Consent, Effect, Loss, Permit, Proposal, Risk, Shown};
pub use activity::{Activity, Doing, WORKING};
pub use image::Image;
pub use pending::{Pending, command};

const OWN_NAME: &str = "hestia";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    System,
    #[default]
    User,
    Assistant,
    Tool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Ok,
    Error,
    Held,
    Blocked,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    pub arguments: Value,
}

impl ToolCall {
    /// What it works on: its path or its command.
    pub fn subject(&self) -> Option<&str> {
        ["path", "from", "command", "url", "goal", "name"].iter().find_map(|key| self.arguments[key].as_str())
    }

    /// In a few words.
    pub fn summary(&self) -> String {
        format!("{} {}", self.name, crate::base::text::one_line(self.subject().unwrap_or(""), 80)).trim_end().to_owned()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Citation {
    pub path: String,
    pub page: Option<u32>,
    pub heading: String,
    pub quote: String,
}

impl Citation {
    /// The file's name, and the page, the time or else the heading.
    pub fn place(&self) -> String {
        let name = self.path.rsplit(std::path::is_separator).next().unwrap_or_default();
        match self.page {
            Some(page) => format!("{name}, page {page}"),
            None if self.heading.is_empty() => name.to_owned(),
            None if self.heading.contains(':') && self.heading.chars().all(|c| c.is_ascii_digit() || c == ':') => {
                format!("{name}, at {}", self.heading)
            }
            None => format!("{name}, under “{}”", self.heading),
        }
    }

    /// As it stands under an answer.
    pub fn line(&self) -> String {
        format!("Source: {}: “{}”", self.place(), crate::base::text::one_line(&self.quote, usize::MAX - 1))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    /// The provider, its protocol and its model. No other gets it.
    pub issuer: String,
    pub parts: Value,
}

/// One message of a conversation. Its JSON form is stored, so fields may only be added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Message {
    /// Its number in the database, or zero if it is not there.
    pub id: i64,
    pub role: Role,
    pub content: String,
    /// What code attached ahead of a user's words. Only the model reads it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub attached: String,
    /// What memory attached. It stays on this machine unless a provider may have it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub recalled: String,
    /// Whether a provider wrote it without memory in view, so that it can repeat none.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub without_memory: bool,
    /// The workspace files that a user's message is about.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    /// The names of the documents that were sent with it, whose text is attached.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub enclosed: Vec<String>,
    /// Only a model that sees gets them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// Those that a call has made, for the user to see. The model does not get these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pictures: Vec<Image>,
    /// Whether the user wrote it during a turn, of which it is a part.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub steers: bool,
    /// Whether the user wrote it in plan mode.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub plans: bool,
    /// What an answer rests on. The model does not read these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub citations: Vec<Citation>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub thinking: String,
    /// What the provider that wrote it wants back with it, such as signed reasoning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receipt: Option<Receipt>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<ToolCall>,
    /// For a tool result: the call that it answers.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub call_id: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
}

impl Message {
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self { role, content: content.into(), ..Self::default() }
    }

    pub fn result(call: &ToolCall, outcome: Outcome, text: impl Into<String>) -> Self {
        Self {
            call_id: call.id.clone(),
            name: call.name.clone(),
            outcome: Some(outcome),
            ..Self::new(Role::Tool, text)
        }
    }

    /// A user-role message that Hestia writes itself.
    pub fn own(content: impl Into<String>) -> Self {
        Self { name: OWN_NAME.into(), ..Self::new(Role::User, content) }
    }

    /// Whether a person wrote it.
    pub fn is_request(&self) -> bool {
        self.role == Role::User && self.name != OWN_NAME
    }

    pub fn opens_turn(&self) -> bool {
        self.is_request() && !self.steers
    }

    /// Whether it ends a turn.
    pub fn is_answer(&self) -> bool {
        self.role == Role::Assistant && self.calls.is_empty()
    }

    /// The text as the model reads it.
    pub fn for_model(&self) -> String {
        let before = [&self.attached, &self.recalled].into_iter().filter(|text| !text.is_empty());
        before.chain([&self.content]).map(String::as_str).collect::<Vec<_>>().join("\n\n")
    }

    pub fn detach(&mut self) {
        self.attached.clear();
        self.recalled.clear();
        self.images.clear();
        self.pictures.clear();
    }
}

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

/// What the model may produce in one step.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Offer {
    /// Whether the reply has to be an answer, although the prompt lists tools.
    pub no_calls: bool,
    pub must_call: bool,
    /// The tools to which a local model's call has to go, if not to any.
    pub among: Vec<String>,
    /// Whether a local model's reply ends with its first call.
    pub one_call: bool,
    /// Whether it has to be exact, and so takes the likeliest tokens throughout, unless the model thinks.
    pub copies: bool,
    /// Words with which a prose answer has to begin. Such an answer is one line long.
    pub opening: String,
    /// A regular expression that a prose answer has to match as a whole.
    pub form: Option<String>,
    /// With this, the reply is the opening and then JSON that fits.
    pub schema: Option<Value>,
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

/// How one reply's sampling differs from the settings, apart from its temperature.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tuning {
    pub seed: Option<u32>,
    pub top_p: Option<f64>,
    pub top_k: Option<u16>,
    pub min_p: Option<f64>,
    pub repeat_penalty: Option<f64>,
    pub frequency_penalty: f32,
    pub presence_penalty: Option<f64>,
    pub thinking_tokens: Option<usize>,
    /// With this, each token of an answer comes as an event, with so many of the likeliest in its place.
    pub logprobs: Option<u8>,
}

/// A token, and the logarithm of its probability before any sampler or grammar.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Logprob {
    pub bytes: Vec<u8>,
    pub logprob: f32,
    pub top: Vec<Logprob>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Request {
    pub messages: Vec<Message>,
    /// A text that a local model is to go on from as it stands, in the place of any messages.
    pub raw: Option<String>,
    /// Counts of leading messages that other conversations share, in rising order.
    pub fixed: Vec<usize>,
    /// The session whose saved state may be taken up.
    pub session: Option<String>,
    /// Whether that state is worth saving only in a pause, and not each time that it loses its lane.
    pub fleeting: bool,
    /// Whether it runs in the side context, and so leaves the conversation's cache alone.
    pub side_query: bool,
    pub tools: Vec<ToolSpec>,
    /// How many of the last tools the conversation itself describes. They stay out of the cached prefix.
    pub unlisted: usize,
    pub offer: Offer,
    pub max_tokens: usize,
    pub temperature: Option<f32>,
    pub tuning: Tuning,
    /// Whether a local model thinks first, if that is not left to its card and the machine.
    pub think: Option<bool>,
    /// The day on which the conversation began, if not today.
    pub began: Option<jiff::civil::Date>,
    #[serde(skip)]
    pub cancel: Cancel,
}

/// A choice among a few continuations of plain text, made apart from the conversation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Question {
    /// The part that is the same every time, and so is cached.
    pub examples: String,
    pub case: String,
    pub options: Vec<String>,
    #[serde(skip)]
    pub cancel: Cancel,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Finish {
    #[default]
    Complete,
    /// The token budget or the window ran out.
    Length,
    Repeating,
    Cancelled,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub prompt_tokens: usize,
    pub cached_tokens: usize,
    pub generated_tokens: usize,
    /// How many of them were a local model's thinking.
    #[serde(default)]
    pub thinking_tokens: usize,
    /// How many runs of the model the generated tokens took.
    pub batches: usize,
    #[serde(skip)]
    pub first_token: Option<Instant>,
    pub prefill: Duration,
    pub decode: Duration,
}

impl Usage {
    /// Tokens written a second, unless too little was written to tell.
    pub fn rate(all: &[Self]) -> Option<f64> {
        let timed = || all.iter().filter(|one| one.generated_tokens > 1 && one.decode >= Duration::from_millis(20));
        let seconds: f64 = timed().map(|one| one.decode.as_secs_f64()).sum();
        (seconds > 0.0).then(|| timed().map(|one| one.generated_tokens).sum::<usize>() as f64 / seconds)
    }
}

/// What requests to one provider came to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spending {
    pub provider: String,
    pub model: String,
    pub requests: u32,
    pub failures: u32,
    pub prompt_tokens: i64,
    pub generated_tokens: i64,
    /// In dollars, if the price is known.
    pub cost: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reply {
    pub message: Message,
    /// Set when a call was begun but is cut off or unreadable. Nothing of it may run.
    pub broken_call: bool,
    pub finish: Finish,
    pub usage: Usage,
}

#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
#[error(
    "The prompt is {tokens} tokens long, and the window of {window} has room for {room}. \
     Shorten it, put the text in a file and name the file, or raise --ctx."
)]
pub struct PromptTooLong {
    pub tokens: usize,
    pub window: usize,
    pub room: usize,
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

pub trait Model {
    /// Whether its template knows no tools, so that it calls in the generic form.
    fn guided(&self) -> bool;
    /// Whether it takes images.
    fn sees(&self) -> bool {
        false
    }
    /// Whether it can be used without a wait for its weights.
    fn is_loaded(&self) -> bool {
        true
    }
    /// The context window in tokens.
    fn window(&self) -> usize;
    /// A text's length in the model's own tokens.
    fn count(&self, text: &str) -> usize;
    /// How many tokens a request's prompt has. By default it is an estimate.
    fn measure(&self, request: Request) -> Result<usize> {
        let tools = request.tools.iter().map(|tool| format!("{} {} {}", tool.name, tool.description, tool.schema));
        Ok(request.messages.iter().map(Message::for_model).chain(tools).map(|text| self.count(&text)).sum())
    }
    fn reply(&self, request: Request, sink: Sink) -> Result<Reply>;
    /// The probability of each option. They sum to one, or are all zero if cancelled.
    fn choose(&self, question: Question, sink: Sink) -> Result<Vec<f32>>;
    /// Reads, until it is cancelled, what any prompt that goes on from `request` starts with.
    fn warm(&self, _request: Request) -> Result<()> {
        Ok(())
    }
}

pub trait Embedder: Send + Sync {
    /// Vectors are comparable only under one name.
    fn name(&self) -> &str;
    /// A vector of length one for each text.
    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>>;
}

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

impl PromptTooLong {
    /// Refuses, by an estimate, a text that no tokenizer could fit into a window. Counting it would take long.
    pub fn refuse_far_over(bytes: usize, window: usize) -> Result<(), Self> {
        const MOST_BYTES_A_TOKEN: usize = 24;
        if bytes / MOST_BYTES_A_TOKEN > window.max(8192) {
            Err(Self { tokens: bytes / 4, window, room: window })
        } else {
            Ok(())
        }
    }
}
