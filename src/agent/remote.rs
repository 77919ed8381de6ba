//! Offering a request the few tools of the MCP servers that bear on it.

use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Agent, Ask, Turn, guide};
use crate::config::expand_home;
use crate::mcp::Remote;
use crate::picker;
use crate::protocol::{Cancel, Channel, Event, Message, Model, Request, Role, Tool, ToolCall, ToolSpec};
use crate::search::{speech, words};
use crate::store::Session;
use crate::text::{self, one_line, python_json};

/// How many of the servers' tools a request gets: with a model that has a tool format, and with any other.
const REMOTE_TOOLS: [usize; 2] = [6, 3];
/// The likeness from which a small model is shown a tool that the request does not name.
const REMOTE_LIKENESS: f32 = 0.3;

impl Agent {
    /// The servers' tools that the settings allow.
    pub(super) fn remote_tools(&self, cancel: &Cancel, channel: &mut dyn Channel) -> Vec<Arc<Remote>> {
        let has = |list: &Option<Vec<String>>, name: &str| {
            list.as_ref().is_none_or(|list| list.iter().any(|item| item == name))
        };
        if !has(&self.tool_settings.toolsets, "mcp") || self.is_rehearsal() {
            return Vec::new();
        }
        let mut tools = self.mcp.tools(cancel, &mut |event| channel.show(event));
        tools.retain(|tool| has(&self.tool_settings.allow, &tool.spec().name));
        tools
    }

    /// Each with its likeness to the request, which is over one if the request names it or its server. The best first.
    fn ranked_remote(&self, ask: &Ask, channel: &mut dyn Channel) -> Result<Vec<(f32, Arc<Remote>)>> {
        let (tools, text) = (self.remote_tools(&ask.cancel, channel), text::head(&ask.text, 2000));
        let heading = |tool: &Arc<Remote>| {
            format!("{}: {}", tool.name.replace(['_', '-'], " "), one_line(&tool.spec().description, 200))
        };
        let likeness = self.skills.likeness(text, &tools.iter().map(heading).collect::<Vec<_>>())?;
        let outside: Vec<_> =
            paths(text).filter(|path| self.desk.workspace.resolve(path).is_err()).map(expand_home).collect();
        let boost = |tool: &Remote| {
            let (server, cued) =
                (&tool.server.name, ["mcp", "server", "tool"].iter().any(|word| words::has_word(text, word)));
            let is_named = words::has_word(text, &tool.name) && (cued || tool.name.contains(['_', '-']))
                || text.contains(&tool.spec().name);
            let is_meant = cued && words::has_word(text, server)
                || words::has_word(text, "mcp")
                || outside.iter().any(|path| tool.server.holds(path));
            let is_outdated = tool.spec().description.contains("DEPRECATED");
            f32::from(4 * u8::from(is_named) + 2 * u8::from(is_meant)) - if is_outdated { 0.2 } else { 0.0 }
        };
        let mut ranked: Vec<_> =
            likeness.into_iter().zip(tools).map(|(likeness, tool)| (likeness + boost(&tool), tool)).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        Ok(ranked)
    }

    /// Chooses the servers' tools for this turn, and describes those that the conversation has not.
    pub(super) fn offer_remote(
        &self,
        session: &Session,
        ask: &Ask,
        turn: &mut Turn,
        channel: &mut dyn Channel,
    ) -> Result<Option<String>> {
        let context = session.context();
        let is_used =
            |tool: &Remote| context.iter().flat_map(|message| &message.calls).any(|call| call.name == tool.spec().name);
        let ranked = self.ranked_remote(ask, channel)?.into_iter().map(|(_, tool)| tool).enumerate();
        turn.remote =
            ranked.filter(|(at, tool)| *at < REMOTE_TOOLS[0] || is_used(tool)).map(|(_, tool)| tool).collect();
        let describe = |spec: &ToolSpec| {
            python_json(&json!({ "name": spec.name, "description": spec.description, "parameters": spec.schema }))
        };
        let lines = turn
            .remote
            .iter()
            .map(|tool| describe(tool.spec()))
            .filter(|line| !context.iter().any(|message| message.attached.contains(line)));
        // No one schema may take over an eighth of the window.
        let lines: Vec<_> = lines.map(|line| one_line(&line, self.model.window() / 2)).collect();
        (!lines.is_empty() && self.model.provider().is_none())
            .then(|| self.prompts.phrase("more_tools", json!({ "tools": lines })))
            .transpose()
    }

    /// The calls to the servers' tools that a small model makes, if any of them suits.
    pub(super) fn picked_calls(&self, ask: &Ask, turn: &mut Turn, channel: &mut dyn Channel) -> Result<Vec<ToolCall>> {
        let mut ranked = self.ranked_remote(ask, channel)?;
        let (best, only_asks) =
            (ranked.first().map_or(0.0, |best| best.0), !ranked.is_empty() && guide::reading(self, &ask.text)?.1);
        let is_asked_for = best > 1.0;
        let is_local = || {
            let (files, new) = guide::named_files(&self.desk, &ask.text);
            !files.is_empty() || !new.is_empty() || ask.piped.is_some() || speech::told(&ask.text).only
        };
        if best < REMOTE_LIKENESS || !is_asked_for && is_local() {
            return Ok(Vec::new());
        }
        ranked.retain(|(score, tool)| {
            *score >= REMOTE_LIKENESS && best - score < 1.0 && !(only_asks && tool.is_drastic())
        });
        turn.remote = ranked.into_iter().take(REMOTE_TOOLS[1]).map(|(_, tool)| tool).collect();
        let named: Vec<_> = paths(&ask.text).collect();
        let narrowed = |tool: &Arc<Remote>| {
            let mut spec = ToolSpec {
                name: tool.name.clone(),
                description: one_line(&tool.spec().description, 200),
                ..tool.spec().clone()
            };
            for (name, field) in spec.schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten()
            {
                if field["type"] == "string"
                    && !named.is_empty()
                    && ["path", "source", "destination"].contains(&name.as_str())
                {
                    field["enum"] = json!(named);
                }
            }
            spec
        };
        let (mut tools, cancel): (Vec<_>, _) = (turn.remote.iter().map(narrowed).collect(), ask.cancel.clone());
        while !tools.is_empty() {
            let messages = vec![Message::new(Role::User, &ask.text)];
            let request = Request {
                messages,
                tools: tools.clone(),
                aside: true,
                max_tokens: 1000,
                cancel: cancel.clone(),
                ..Request::default()
            };
            match picker::pick_with(
                self.model.as_ref(),
                &self.prompts,
                Request { temperature: Some(0.0), ..request },
                is_asked_for,
            ) {
                Ok(picked) => {
                    turn.usage.push(crate::protocol::Usage { prompt_tokens: 0, ..picked.usage });
                    let full = |call: ToolCall| {
                        Some(ToolCall {
                            name: turn.remote.iter().find(|tool| tool.name == call.name)?.spec().name.clone(),
                            ..call
                        })
                    };
                    return Ok(picked.calls.into_iter().filter(|_| !picked.broken).filter_map(full).collect());
                }
                // A schema that is too long, or beyond the grammar, is first loosened and then left out.
                Err(_) if tools.iter().any(|tool| loosened(tool).schema != tool.schema) => {
                    tools = tools.iter().map(loosened).collect()
                }
                Err(error) => {
                    let name = tools.pop().map(|tool| tool.name).unwrap_or_default();
                    channel.show(Event::Notice(format!("The MCP tool {name} is left out: {error:#}")));
                }
            }
        }
        Ok(Vec::new())
    }
}

/// A tool with nothing but the types of its arguments. They are checked against all of its schema afterwards.
fn loosened(tool: &ToolSpec) -> ToolSpec {
    let plain = |(name, field, _): (&str, &Value, bool)| {
        (name.to_owned(), field["type"].as_str().map_or(json!({}), |kind| json!({ "type": kind })))
    };
    let required: Vec<_> = tool.parameters().filter(|(.., required)| *required).map(|(name, ..)| name).collect();
    let properties: serde_json::Map<_, _> = tool.parameters().map(plain).collect();
    ToolSpec { schema: json!({ "type": "object", "properties": properties, "required": required }), ..tool.clone() }
}

fn paths(text: &str) -> impl Iterator<Item = &str> {
    text.split_whitespace()
        .map(words::bare)
        .filter(|token| words::is_path(token) || token.starts_with(['/', '~']) && token.len() > 1)
}
