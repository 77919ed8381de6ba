//! What a model is asked, and what it gives.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Cancel, Message, Sink, ToolSpec};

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
