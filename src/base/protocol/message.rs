//! A conversation's messages.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Image;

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
