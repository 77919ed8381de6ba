//! A conversation as the prompt for its next reply.

use anyhow::Result;
use serde_json::{Value, json};

use super::atoms::{markers, shared_start};
use super::probe::Results;
use super::{ChatFormat, Native, guided, schema, wording};
use crate::base::prompt::{Rendering, fill};
use crate::base::protocol::{Message, Role, ToolCall, ToolSpec};
use crate::base::text::{python_json, random_id, tail};

/// How a template wants an assistant's message.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    /// Whether it writes `tool_calls`. If not, calls go into the content.
    pub has_calls: bool,
    /// Whether it takes arguments as JSON text.
    pub quotes_arguments: bool,
    /// Whether it writes calls only beside a content of null.
    pub wants_null: bool,
    /// Whether thinking is a block of the content, and not a field.
    pub thinks_in_blocks: bool,
}

impl Shape {
    pub fn assistant(self, text: &str, thought: &str, calls: &[ToolCall]) -> Value {
        let mut turn = json!({ "role": "assistant", "content": text });
        if self.thinks_in_blocks && !thought.is_empty() {
            turn["content"] = json!([{ "type": "thinking", "thinking": thought }, { "type": "text", "text": text }]);
        } else if !thought.is_empty() {
            ["reasoning_content", "thinking", "tool_plan"].into_iter().for_each(|key| turn[key] = thought.into());
        }
        if !calls.is_empty() {
            let describe = |call: &ToolCall| {
                let arguments =
                    if self.quotes_arguments { python_json(&call.arguments).into() } else { call.arguments.clone() };
                json!({ "id": short(&call.id), "type": "function", "function": { "name": call.name, "arguments": arguments } })
            };
            turn["tool_calls"] = calls.iter().map(describe).collect();
            if self.wants_null && text.is_empty() {
                turn["content"] = Value::Null;
            }
        }
        turn
    }
}

/// A tool as OpenAI's API and chat templates take it.
pub fn tool_json(tool: &ToolSpec) -> Value {
    json!({ "type": "function", "function": { "name": tool.name, "description": tool.description, "parameters": tool.schema } })
}

pub fn result(message: &Message, text: &str) -> Value {
    json!({ "role": "tool", "name": message.name, "tool_call_id": short(&message.call_id), "content": text })
}

/// Some templates take only ids of nine characters, and a provider's are longer.
fn short(id: &str) -> String {
    if id.len() == 9 { id.to_owned() } else { format!("{:09x}", xxhash_rust::xxh3::xxh3_64(id.as_bytes()) >> 28) }
}

fn joined<'a>(texts: impl IntoIterator<Item = &'a str>, separator: &str) -> String {
    texts.into_iter().filter(|text| !text.is_empty()).collect::<Vec<_>>().join(separator)
}

/// What a prompt is made from. No text in it may hold a marker that is to stay text.
#[derive(Clone, Copy, Default)]
pub struct Conversation<'a> {
    pub messages: &'a [Message],
    pub tools: &'a [ToolSpec],
    /// How many of the last tools the messages describe themselves.
    pub unlisted: usize,
    /// Whether the model thinks in this conversation.
    pub thinking: bool,
    pub day: jiff::civil::Date,
}

/// What the next reply has to be from its first token.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Anything,
    Call,
    Answer,
}

/// The messages as a template takes them.
#[derive(Default)]
struct Turns {
    all: Vec<Value>,
    /// Texts that the template would drop, each with the mark on the name of the call that it goes before.
    dropped: Vec<(String, String)>,
}

impl Turns {
    /// Adds text, to the last message if that has the same role: many templates want roles to alternate.
    fn say(&mut self, role: Role, text: &str) {
        let is_plain = |last: &&mut Value| last["content"].is_string() && last.get("tool_calls").is_none();
        match self.all.last_mut().filter(|last| last["role"] == json!(role)).filter(is_plain) {
            Some(last) => last["content"] = joined([last["content"].as_str().unwrap_or(""), text], "\n\n").into(),
            None => self.all.push(json!({ "role": role, "content": text })),
        }
    }

    /// The same, as the strictest templates want it: a user first, an answer between any two users, and no message empty.
    fn filled(&self, filler: &str) -> Vec<Value> {
        let (mut all, mut is_users_turn) = (Vec::new(), true);
        for mut turn in self.all.iter().cloned() {
            let (is_user, is_assistant) = (turn["role"] == "user", turn["role"] == "assistant");
            if is_user && !is_users_turn || is_assistant && is_users_turn {
                all.push(json!({ "role": if is_user { "assistant" } else { "user" }, "content": filler }));
            }
            let has_calls = turn.get("tool_calls").is_some();
            if is_user || is_assistant {
                is_users_turn = is_assistant && !has_calls;
            }
            if turn["content"] == "" && !has_calls {
                turn["content"] = filler.into();
            }
            all.push(turn);
        }
        all
    }
}

impl ChatFormat {
    /// The prompt, which leaves the model where it can write what is wanted.
    pub fn prompt(&self, conversation: Conversation, wanted: Wanted) -> Result<String> {
        let count = if self.is_guided() { 0 } else { conversation.tools.len().saturating_sub(conversation.unlisted) };
        let listed = &conversation.tools[..count];
        let turns = self.turns(&conversation, &listed.iter().map(tool_json).collect::<Vec<_>>())?;
        let tools = if self.native.as_ref().is_some_and(|native| native.lists_tools) { listed } else { &[] };
        let how = Rendering { thinking: conversation.thinking, day: conversation.day, is_finished: false };
        let mut prompt = self
            .render(&turns.all, tools, how)
            .or_else(|_| self.render(&turns.filled(&self.wording.filler), tools, how))?;
        turns.dropped.iter().for_each(|(mark, text)| self.put_back(&mut prompt, mark, text));

        // Only the prompt's end differs for a reply that is not to think, so the rest stays in the cache.
        let [on, off] = &self.openings;
        let shared = shared_start(on, off);
        if conversation.thinking && wanted != Wanted::Anything && prompt.ends_with(on) {
            prompt.replace_range(prompt.len() - on.len() + shared.., &off[shared..]);
        }
        if (!conversation.thinking || wanted != Wanted::Anything) && self.is_left_thinking(&prompt) {
            prompt += &self.thinking[1];
        }
        if let Some((header, block)) = self.empty_thinking().filter(|_| !conversation.thinking) {
            let mend = |turn: &str| {
                if turn.trim_start().starts_with(&self.thinking[0]) {
                    header.to_owned() + turn
                } else {
                    [header, &block, turn].concat()
                }
            };
            let mut turns = prompt.split(header);
            prompt = turns.next().unwrap_or_default().to_owned() + &turns.map(mend).collect::<String>();
        }
        if let Some(open) = self.answer_opening().filter(|open| wanted == Wanted::Answer && !prompt.ends_with(open)) {
            prompt += open;
        }
        Ok(prompt)
    }

    /// Some templates fail on a schema that is more than plain types.
    fn render(&self, messages: &[Value], tools: &[ToolSpec], how: Rendering) -> Result<String> {
        let plain = |tool: &ToolSpec| {
            tool_json(&ToolSpec { schema: schema::plain(&tool.schema, &tool.schema, 0), ..tool.clone() })
        };
        (self.template.render(messages, &tools.iter().map(tool_json).collect::<Vec<_>>(), how))
            .or_else(|_| self.template.render(messages, &tools.iter().map(plain).collect::<Vec<_>>(), how))
    }

    /// What heads an assistant's message, and the empty thinking that follows it in a new reply but not in a past one.
    /// The model wrote its past replies after that too. With it kept, they are not read again.
    fn empty_thinking(&self) -> Option<(&str, String)> {
        let opening = &self.openings[1];
        let (shared, past) = self.past_opening.split_at(shared_start(opening, &self.past_opening));
        let close = if self.is_left_thinking(opening) { &self.thinking[1] } else { "" };
        let block = [&opening[shared.len()..], close].concat();
        let is_dropped =
            block.trim_start().starts_with(&self.thinking[0]) && past == self.answer_opening().unwrap_or("");
        Some((&shared[markers(shared).last()?.start..], block)).filter(|_| is_dropped)
    }

    /// Puts `text` ahead of the call whose name starts with `mark`.
    fn put_back(&self, prompt: &mut String, mark: &str, text: &str) {
        let (Some(name), Some(native)) = (prompt.find(mark), &self.native) else { return };
        let open = &native.forms[0].open;
        // Ids may make the opening longer than its fixed text.
        let near = tail(&prompt[..name], open.texts().map(str::len).sum::<usize>() + 16);
        let start = name - near.len() + open.solid().find_map(|atom| near.rfind(atom)).unwrap_or(near.len());
        *prompt = format!("{}{text}\n{}", &prompt[..start], prompt[start..].replace(mark, ""));
    }

    /// The given system message, and what the model has to be told beside it.
    fn system(&self, conversation: &Conversation, given: Option<&str>, listed: &[Value]) -> Result<String> {
        let Some(native) = &self.native else { return Ok(given.unwrap_or_default().to_owned()) };
        let mut added = Vec::new();
        if !listed.is_empty() && !native.lists_tools {
            added.push(fill(&self.wording.tools, json!({ "tools": listed }))?);
        }
        added.extend(native.how_to_call.clone().filter(|_| !listed.is_empty()));
        let [for_tools, for_thinking] = &native.instructions;
        let for_thinking = if conversation.thinking { for_thinking.as_str() } else { "" };
        // Left without a system message, the template says these itself, though only one of them.
        let is_replaced = given.is_some() || !added.is_empty() || !listed.is_empty() && !for_thinking.is_empty();
        let kept = [if listed.is_empty() { "" } else { for_tools }, for_thinking].into_iter().filter(|_| is_replaced);
        Ok(joined(given.into_iter().chain(kept).chain(added.iter().map(|text| text.trim())), "\n\n"))
    }

    fn turns(&self, conversation: &Conversation, listed: &[Value]) -> Result<Turns> {
        let (mut turns, mut messages) = (Turns::default(), conversation.messages);
        let given = messages.first().filter(|first| first.role == Role::System).map(Message::for_model);
        messages = &messages[usize::from(given.is_some())..];
        let system = self.system(conversation, given.as_deref(), listed)?;
        if !system.is_empty() {
            turns.say(if self.keeps_system { Role::System } else { Role::User }, &system);
        }
        let mut answered = 0;
        for (index, message) in messages.iter().enumerate() {
            match (message.role, &self.native) {
                (Role::Tool, None) => {
                    turns.say(Role::User, &format!("Result of {}: {}", message.name, message.content))
                }
                (Role::Assistant, None) => {
                    let calls: Vec<_> =
                        message.calls.iter().map(|call| guided::write(call, conversation.tools)).collect();
                    turns.say(
                        Role::Assistant,
                        &joined([&message.content].into_iter().chain(&calls).map(|l| &**l), "\n"),
                    );
                }
                // It has been written along with its call.
                (Role::Tool, _) if index <= answered && !message.call_id.is_empty() && index > 0 => {}
                // An imported result may have no call.
                (Role::Tool, _) => turns.say(Role::User, &self.wrapped(message)?),
                // Such a template writes a message's text after its results, as the answer to them.
                (Role::Assistant, Some(native))
                    if let Some(last) = turns.all.last_mut().filter(|last| last.get("tool_responses").is_some())
                        && message.calls.is_empty()
                        && !native.keeps_text
                        && last["content"] == "" =>
                {
                    last["content"] = message.content.as_str().into();
                }
                (Role::Assistant, Some(_)) if message.calls.is_empty() && message.thinking.is_empty() => {
                    turns.say(Role::Assistant, &message.content);
                }
                (Role::Assistant, Some(native)) => {
                    let after = &messages[index + 1..];
                    let count =
                        after.iter().take_while(|next| next.role == Role::Tool && !message.calls.is_empty()).count();
                    answered = index + count;
                    let results: Vec<_> = after[..count].iter().filter(|result| !result.call_id.is_empty()).collect();
                    self.exchange(native, message, &results, &mut turns)?;
                }
                // A template takes one system message.
                (Role::System | Role::User, _) => turns.say(Role::User, &message.for_model()),
            }
        }
        Ok(turns)
    }

    fn wrapped(&self, result: &Message) -> Result<String> {
        fill(&self.wording.result, json!({ "name": result.name, "text": result.content }))
    }

    /// Adds an assistant's message and the results of its calls, a call at a time where the template takes no more.
    fn exchange(&self, native: &Native, message: &Message, results: &[&Message], turns: &mut Turns) -> Result<()> {
        let (shape, mut text, mut thought) = (native.shape, message.content.as_str(), message.thinking.as_str());
        if message.calls.is_empty() {
            turns.all.push(shape.assistant(text, thought, &[]));
        }
        let size = if native.forms[0].between.is_some() { usize::MAX } else { 1 };
        for (index, calls) in message.calls.chunks(size).enumerate() {
            let mut calls = calls.to_vec();
            let is_own = |result: &&&Message| {
                let call = message.calls.iter().position(|call| call.id == result.call_id);
                call.unwrap_or(message.calls.len() - 1) / size == index
            };
            let mut turn = if !shape.has_calls {
                let written = calls.iter().map(|call| (&call.name, &call.arguments));
                shape.assistant(
                    &joined([text, &wording::write(&self.wording.form[0].calls, written)?], "\n"),
                    thought,
                    &[],
                )
            } else if native.keeps_text || text.is_empty() {
                shape.assistant(text, thought, &calls)
            } else {
                if self.answer_opening().is_some() {
                    turns.say(Role::Assistant, text);
                } else {
                    let mark = random_id(16);
                    calls[0].name.insert_str(0, &mark);
                    turns.dropped.push((mark, text.to_owned()));
                }
                shape.assistant("", thought, &calls)
            };
            let results = results.iter().filter(is_own);
            if native.results == Results::BesideCalls {
                let response = |result: &&Message| json!({ "name": result.name, "response": result.content });
                turn["tool_responses"] = results.clone().map(response).collect();
            }
            turns.all.push(turn);
            for message in results {
                match native.results {
                    Results::OwnRole => turns.all.push(result(message, &message.content)),
                    Results::AsUser => turns.say(Role::User, &self.wrapped(message)?),
                    Results::BesideCalls => {}
                }
            }
            (text, thought) = ("", "");
        }
        Ok(())
    }
}
