//! The list of what forgetting takes, for a person to agree to.

use serde::Serialize;
use serde_json::{Value, json};

use crate::base::text::{first_few, one_line};

const LISTED: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Note,
    Profile,
    Message,
    Review,
    Pin,
    /// What Hestia has itself written down again, as in a session's notes, a log or a cache.
    Copy,
    Checkpoint,
    Backup,
}

const KINDS: [(Kind, &str, &str); 8] = [
    (Kind::Note, "note", "notes"),
    (Kind::Profile, "profile", "profiles"),
    (Kind::Message, "message", "messages"),
    (Kind::Review, "review", "reviews"),
    (Kind::Pin, "pin", "pins"),
    (Kind::Copy, "copy", "copies"),
    (Kind::Checkpoint, "checkpoint", "checkpoints"),
    (Kind::Backup, "backup", "backups"),
];

#[derive(Debug, Serialize)]
pub struct Item {
    pub kind: Kind,
    pub text: String,
}

#[derive(Debug, Default)]
pub struct Erased {
    pub items: Vec<Item>,
    /// How many other messages have a note's words, and stay.
    pub namesakes: usize,
}

impl Erased {
    pub(super) fn add(&mut self, kind: Kind, text: &str) {
        self.items.push(Item { kind, text: one_line(text, 200) });
    }

    fn of(&self, kind: Kind) -> Vec<String> {
        self.items.iter().filter(|item| item.kind == kind).map(|item| item.text.clone()).collect()
    }

    /// How many there are of each kind.
    pub fn counts(&self) -> Value {
        Value::Object(KINDS.iter().map(|(kind, _, many)| (many.to_string(), json!(self.of(*kind).len()))).collect())
    }

    /// Such as `1 note, 2 messages`.
    pub fn summary(&self) -> String {
        let part = |(kind, one, many): &(Kind, &str, &str)| match self.of(*kind).len() {
            0 => None,
            1 => Some(format!("1 {one}")),
            number => Some(format!("{number} {many}")),
        };
        KINDS.iter().filter_map(part).collect::<Vec<_>>().join(", ")
    }

    /// A line for each of the first few of each kind.
    pub fn listing(&self) -> String {
        let lines = |(kind, one, _): &(Kind, &str, &str)| -> Vec<_> {
            first_few(self.of(*kind).iter(), LISTED).into_iter().map(|text| format!("- {one}: {text}")).collect()
        };
        KINDS.iter().flat_map(lines).collect::<Vec<_>>().join("\n")
    }
}
