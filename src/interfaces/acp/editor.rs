//! A conversation as an editor is shown it, and is asked about it.

use std::io::Write;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::wire::Wire;
use crate::agent::turn::{Agent, describe};
use crate::base::protocol::{Cancel, Channel, Consent, Effect, Event, Message, Outcome, Proposal, Role, ToolCall};

const OPTIONS: [(&str, &str, Consent); 3] = [
    ("allow_once", "Allow", Consent::Once),
    ("allow_always", "Always allow", Consent::Always),
    ("reject_once", "Reject", Consent::No),
];

/// Notices go to stderr, which editors keep as a log.
pub fn log(event: Event) {
    if let Event::Notice(text) = event {
        drop(writeln!(std::io::stderr(), "{}", crate::base::text::printable(&text)));
    }
}

pub struct Editor<'a> {
    wire: &'a Wire,
    session: &'a str,
    workspace: PathBuf,
    cancel: &'a Cancel,
    /// The id under which the next call has been asked about.
    asked: Option<String>,
    /// The calls that it has been told of, each with the id that it has for it. A model's own ids repeat.
    running: Vec<(String, String)>,
}

fn words(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

fn kind(tool: &str) -> &'static str {
    match tool {
        "read_file" | "list_files" | "query_csv" | "count_lines" => "read",
        "search_files" | "library_search" | "recall" | "web_search" => "search",
        "terminal" | "python" | "process" => "execute",
        "web_fetch" | "http_get" => "fetch",
        "move_file" => "move",
        "delete_file" => "delete",
        _ if ["_file", "_line", "_lines"].iter().any(|end| tool.ends_with(end)) => "edit",
        _ => "other",
    }
}

impl<'a> Editor<'a> {
    pub fn new(wire: &'a Wire, session: &'a str, agent: &Agent, cancel: &'a Cancel) -> Self {
        Self {
            wire,
            session,
            workspace: agent.cx.workspace.root().to_owned(),
            cancel,
            asked: None,
            running: Vec::new(),
        }
    }

    fn update(&self, kind: &str, mut update: Value) {
        update["sessionUpdate"] = kind.into();
        self.wire.notify("session/update", json!({ "sessionId": self.session, "update": update }));
    }

    fn chunk(&self, kind: &str, text: &str) {
        if !text.is_empty() {
            self.update(kind, json!({ "content": words(text) }));
        }
    }

    fn start(&mut self, call: &ToolCall) {
        let update = if self.asked.is_some() { "tool_call_update" } else { "tool_call" };
        let id = self.asked.take().unwrap_or_else(|| crate::base::text::random_id(12));
        let places = call.arguments["path"].as_str().map(|path| json!({ "path": self.workspace.join(path) }));
        self.update(
            update,
            json!({
                "toolCallId": id, "title": describe(call), "kind": kind(&call.name), "status": "in_progress",
                "rawInput": call.arguments, "locations": Vec::from_iter(places),
            }),
        );
        self.running.push((call.id.clone(), id));
    }

    fn end(&mut self, call: &str, outcome: Option<Outcome>, result: &str) {
        let Some((_, id)) = self.running.extract_if(.., |(own, _)| own == call).next() else { return };
        let status = if outcome.is_none_or(|outcome| outcome == Outcome::Ok) { "completed" } else { "failed" };
        self.update(
            "tool_call_update",
            json!({ "toolCallId": id, "status": status, "content": [{ "type": "content", "content": words(result) }] }),
        );
    }

    /// Shows a stored conversation again.
    pub fn replay(&mut self, messages: &[Message]) {
        for message in messages {
            match message.role {
                Role::Tool => self.end(&message.call_id, message.outcome, &message.content),
                Role::Assistant => {
                    self.chunk("agent_message_chunk", &message.content);
                    message.calls.iter().for_each(|call| self.start(call));
                }
                _ if message.is_request() => self.chunk("user_message_chunk", &message.content),
                _ => {}
            }
        }
    }
}

impl Channel for Editor<'_> {
    fn show(&mut self, event: Event) {
        match event {
            Event::Text(text) => self.chunk("agent_message_chunk", &text),
            Event::Thinking(text) => self.chunk("agent_thought_chunk", &text),
            Event::Cited(citation) => self.chunk("agent_message_chunk", &format!("\n\n{}", citation.line())),
            Event::CallStarted(call) => self.start(&call),
            Event::CallEnded(step) => {
                if self.running.iter().all(|(own, _)| *own != step.call.id) {
                    self.start(&step.call);
                }
                self.end(&step.call.id, Some(step.outcome), &step.result);
            }
            event => log(event),
        }
    }

    fn approve(&mut self, proposal: &Proposal) -> Option<Consent> {
        let (id, shown) = (crate::base::text::random_id(12), proposal.shown(&self.workspace));
        let diffs = proposal.effects.iter().filter_map(|effect| match effect {
            Effect::Write { path, before, after } => {
                Some(json!({ "type": "diff", "path": path, "oldText": before, "newText": after }))
            }
            Effect::Skill { after, .. } | Effect::Note { after, .. } | Effect::Forget(after) => {
                Some(json!({ "type": "content", "content": words(after) }))
            }
            _ => None,
        });
        let rules = proposal.rules.iter().map(|rule| format!("“Always” would {rule}."));
        let why: Vec<_> = proposal.details.iter().map(|detail| format!("It {detail}.")).chain(rules).collect();
        let content: Vec<_> = diffs.chain([json!({ "type": "content", "content": words(&why.join("\n")) })]).collect();
        let titles: Vec<_> = shown.iter().map(|one| format!("{} {}", one.title, one.text).trim().to_owned()).collect();
        let call = json!({ "toolCallId": id, "title": titles.join("; "), "status": "pending", "content": content });
        self.update("tool_call", call.clone());
        self.asked = Some(id);
        let offered =
            || OPTIONS.iter().filter(|(.., consent)| *consent != Consent::Always || !proposal.rules.is_empty());
        let options: Vec<_> =
            offered().map(|(kind, name, _)| json!({ "optionId": kind, "kind": kind, "name": name })).collect();
        let question = json!({ "sessionId": self.session, "toolCall": call, "options": options });
        let answer = self.wire.request("session/request_permission", question, self.cancel);
        Some(offered().find(|(kind, ..)| answer["outcome"]["optionId"] == *kind).map_or(Consent::No, |option| option.2))
    }
}
