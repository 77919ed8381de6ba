//! A conversation in the shape that a family's chat template takes.

use serde_json::{Value, json};

use super::guided;
use crate::config::DialectName;
use crate::protocol::{Message, Role, ToolCall, ToolSpec};

pub fn tools_for_template(dialect: DialectName, tools: &[ToolSpec]) -> Vec<Value> {
    let describe = |tool: &ToolSpec| json!({ "type": "function", "function": { "name": tool.name, "description": tool.description, "parameters": tool.schema } });
    tools.iter().filter(|_| dialect != DialectName::Guided).map(describe).collect()
}

pub fn for_template(dialect: DialectName, messages: &[Message], tools: &[ToolSpec]) -> Vec<Value> {
    let mut out = Vec::new();
    for (index, message) in messages.iter().enumerate() {
        let results = || messages[index + 1..].iter().take_while(|next| next.role == Role::Tool);
        match (message.role, dialect) {
            (Role::Tool, DialectName::Guided) => {
                say(&mut out, Role::User, format!("Result of {}: {}", message.name, message.content));
            }
            (Role::Assistant, DialectName::Guided) => {
                let calls = message.calls.iter().map(|call| guided::write(call, tools));
                let lines: Vec<_> =
                    [message.content.clone()].into_iter().chain(calls).filter(|l| !l.is_empty()).collect();
                say(&mut out, Role::Assistant, lines.join("\n"));
            }
            // An imported result may have no call, and a template takes one system message.
            (Role::Tool, _) if message.call_id.is_empty() => say(&mut out, Role::User, message.content.clone()),
            (Role::System, _) if index > 0 => say(&mut out, Role::User, message.content.clone()),
            // A result is written along with the message that called for it.
            (Role::Tool, _) => {}
            (Role::Assistant, _) if message.calls.is_empty() => out.push(assistant(message, &[])),
            (Role::Assistant, DialectName::Gemma4) => {
                let mut turn = assistant(message, &message.calls);
                turn["tool_responses"] = results().map(|r| json!({ "name": r.name, "response": r.content })).collect();
                out.push(turn);
            }
            // These take one call to a message, and Harmony no text beside its thinking.
            (Role::Assistant, DialectName::Llama3 | DialectName::Harmony) => {
                let quiet = Message { thinking: message.thinking.clone(), ..Message::default() };
                for call in &message.calls {
                    out.push(assistant(&quiet, std::slice::from_ref(call)));
                    out.extend(results().filter(|r| r.call_id == call.id).map(result));
                }
            }
            (Role::Assistant, _) => {
                out.push(assistant(message, &message.calls));
                out.extend(results().map(result));
            }
            (role, _) => say(&mut out, role, message.for_model()),
        }
    }
    out
}

/// Adds text, to the last message if that has the same role: many templates want roles to alternate.
fn say(out: &mut Vec<Value>, role: Role, text: String) {
    match out.last_mut().filter(|last| last["role"] == json!(role)) {
        Some(last) => last["content"] = format!("{}\n\n{text}", last["content"].as_str().unwrap_or("")).into(),
        None => out.push(json!({ "role": role, "content": text })),
    }
}

/// Mistral's templates take only ids of nine characters, and a provider's are longer.
fn short(id: &str) -> String {
    if id.len() == 9 { id.to_owned() } else { format!("{:09x}", xxhash_rust::xxh3::xxh3_64(id.as_bytes()) >> 28) }
}

fn assistant(message: &Message, calls: &[ToolCall]) -> Value {
    let mut turn = json!({ "role": "assistant", "content": message.content });
    if !message.thinking.is_empty() {
        for key in ["reasoning_content", "thinking"] {
            turn[key] = message.thinking.clone().into();
        }
    }
    if !calls.is_empty() {
        let describe = |c: &ToolCall| json!({ "id": short(&c.id), "type": "function", "function": { "name": c.name, "arguments": c.arguments } });
        turn["tool_calls"] = calls.iter().map(describe).collect();
    }
    turn
}

fn result(message: &Message) -> Value {
    json!({ "role": "tool", "name": message.name, "tool_call_id": short(&message.call_id), "content": message.content })
}
