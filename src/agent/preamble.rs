//! The fixed start of every conversation.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Agent;
use crate::memory::Target;
use crate::protocol::{Event, Message, Model, Outcome, Role, Sink, ToolCall, ToolSpec};
use crate::text;

/// A window gets one demonstration for this many tokens, beyond those reserved.
const TOKENS_PER_DEMONSTRATION: usize = 200;
const TOKENS_RESERVED: usize = 1000;

#[derive(Deserialize)]
struct Demonstrations {
    turn: Vec<Demonstration>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Demonstration {
    file: Option<(String, String)>,
    #[serde(default)]
    passages: Vec<(String, String)>,
    #[serde(default)]
    recalled: Vec<String>,
    request: String,
    #[serde(default)]
    calls: Vec<Call>,
    answer: String,
}

#[derive(Deserialize)]
struct Call {
    name: String,
    arguments: Value,
    result: String,
}

impl Agent {
    /// SOUL.md and the workspace's AGENTS.md.
    pub(super) fn instructions(&self) -> Result<Value> {
        let soul = match self.profile.join("SOUL.md") {
            path if path.exists() => {
                text::decode(&std::fs::read(&path)?).with_context(|| format!("Cannot read {}", path.display()))?.0
            }
            _ => String::new(),
        };
        let agents = if self.desk.workspace.root().join("AGENTS.md").exists() {
            self.desk.read("AGENTS.md")?
        } else {
            String::new()
        };
        Ok(json!({ "soul": soul.trim().replace("\r\n", "\n"), "agents": agents.trim() }))
    }

    /// The instructions and the notes, as a session keeps them.
    pub fn notes(&self, sink: Sink) -> Result<String> {
        let mut values = self.instructions()?;
        let notes = self.prompts.render("notes.j2", values.clone())?;
        // At about four bytes a token, this leaves them up to half of the window.
        let (length, most) = (text::size(notes.len() as u64), 2 * self.model.window());
        ensure!(
            notes.len() <= most,
            "SOUL.md and AGENTS.md come to {length}, and this window takes {}. Shorten them, or raise --ctx.",
            text::size(most as u64)
        );
        // Each file may take about a tenth of the window.
        for target in Target::BOTH.into_iter().filter(|_| self.desk.memory.settings.enabled) {
            let (entries, mut used) = (self.desk.memory.notes(target)?, 0);
            let fits = |entry: &&String| {
                used += self.model.count(entry) + 2;
                used <= self.model.window() / 10
            };
            let left_out = entries.len() - entries.iter().rev().take_while(fits).count();
            if left_out > 0 {
                let (file, notes) = (target.file(), text::count(left_out, "oldest note"));
                sink(Event::Notice(format!(
                    "{file} is long for this window: its {notes} will be recalled only when needed."
                )));
            }
            values[json!(target).as_str().unwrap_or_default()] = json!(entries[left_out..]);
        }
        self.prompts.render("notes.j2", values)
    }

    /// The opening messages, and the counts of them that other conversations share.
    pub(super) fn preamble(&self, notes: &str) -> Result<(Vec<Message>, Vec<usize>)> {
        if !self.is_guided() {
            let system = self.prompts.render("system.j2", json!({ "acts": !self.tools.is_empty(), "notes": notes }))?;
            return Ok((vec![Message::new(Role::System, system)], vec![1]));
        }
        let line = |spec: &ToolSpec| {
            let parameters: Vec<_> =
                spec.parameters().filter(|(_, _, required)| *required).map(|(name, _, _)| name).collect();
            json!({ "name": spec.name, "parameters": parameters, "description": spec.description })
        };
        let tools: Vec<_> = self.tools.iter().map(|tool| line(tool.spec())).collect();
        let mut messages =
            vec![Message::new(Role::System, self.prompts.render("system.j2", json!({ "tools": tools }))?)];
        let usable = |shown: &Demonstration| shown.calls.iter().all(|call| self.tool(&call.name).is_some());
        let room = self.model.window().saturating_sub(TOKENS_RESERVED) / TOKENS_PER_DEMONSTRATION;
        for shown in
            self.prompts.data::<Demonstrations>("demonstrations.toml")?.turn.into_iter().filter(usable).take(room)
        {
            messages.extend(self.demonstrate(shown)?);
        }
        let mut fixed = vec![messages.len()];
        // After the demonstrations, so that those stay cached from one folder to the next.
        if !notes.is_empty() {
            messages.extend([
                Message::new(Role::User, notes),
                Message::new(Role::Assistant, self.prompts.phrase("agreed", json!({}))?),
            ]);
            fixed.push(messages.len());
        }
        Ok((messages, fixed))
    }

    pub(super) fn is_guided(&self) -> bool {
        self.model.guided() && !self.tools.is_empty()
    }

    fn demonstrate(&self, shown: Demonstration) -> Result<Vec<Message>> {
        let files = shown
            .file
            .iter()
            .map(|file| ("file", file))
            .chain(shown.passages.iter().map(|part| ("part_of_file", part)));
        let blocks =
            files.map(|(phrase, (name, text))| self.prompts.phrase(phrase, json!({ "name": name, "text": text })));
        let facts: Vec<_> = shown.recalled.iter().map(|text| json!({ "text": text, "day": "2024-03-09" })).collect();
        let attached = blocks.collect::<Result<Vec<_>>>()?.join("\n\n")
            + &self.prompts.render("recalled.j2", json!({ "facts": facts }))?;
        let mut messages = vec![Message { attached, ..Message::new(Role::User, shown.request) }];
        for Call { name, arguments, result } in shown.calls {
            let call = ToolCall { id: String::new(), name, arguments };
            let result = Message::result(&call, Outcome::Ok, result);
            messages.extend([Message { calls: vec![call], ..Message::new(Role::Assistant, "") }, result]);
        }
        messages.push(Message::new(Role::Assistant, shown.answer));
        Ok(messages)
    }
}
