//! Families whose call is one JSON object: Hermes and Qwen 2.5 and 3, and Llama 3.

use serde_json::{Value, json};

use super::grammar::literal;
use super::{Call, Dialect, PLAIN, THINK_TAGS, leading_json};

pub const HERMES: Dialect = Dialect {
    openers: |_| vec!["<tool_call>".into()],
    bare_json: true,
    markers: &["<tool_call>", "</tool_call>"],
    thinking: THINK_TAGS,
    grammar: |tool, rules| {
        let start = literal(&format!("<tool_call>\n{{\"name\": {}, \"arguments\": ", json!(tool.name)));
        format!("{start} {} \"}}\\n</tool_call>\"", rules.json(&tool.schema, &tool.schema))
    },
    read: |text, _| {
        let (value, rest) = leading_json(text.strip_prefix("<tool_call>")?)?;
        let rest = rest.trim_start().strip_prefix("</tool_call>").unwrap_or(rest);
        Some((calls(&value)?, text.len() - rest.len()))
    },
    ..PLAIN
};

pub const LLAMA3: Dialect = Dialect {
    // The name is part of the opener, so that a user can still ask for other JSON.
    openers: |tools| tools.iter().map(|tool| format!("{{\"name\": {}", json!(tool.name))).collect(),
    bare_json: true,
    framing: &["<|python_tag|>"],
    grammar: |tool, rules| {
        let start = literal(&format!("{{\"name\": {}, \"parameters\": ", json!(tool.name)));
        format!("{start} {} \"}}\"", rules.json(&tool.schema, &tool.schema))
    },
    read: |text, _| {
        let (value, rest) = leading_json(text)?;
        Some((calls(&value)?, text.len() - rest.len()))
    },
    ..PLAIN
};

/// The calls in one object or an array of them.
pub fn calls(value: &Value) -> Option<Vec<Call>> {
    let one = |call: &Value| {
        let arguments = call.get("arguments").or(call.get("parameters")).filter(|value| value.is_object())?;
        Some((call["name"].as_str()?.to_owned(), arguments.clone()))
    };
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(one).collect()
}

/// The ways in which models that ignore their own tags wrap a call.
pub const WRAPPERS: &[(&str, &str)] = &[("```json", "```"), ("<tools>", "</tools>"), ("", "")];

/// The calls in a reply that holds nothing else.
pub fn bare(reply: &str) -> Option<Vec<Call>> {
    let inner = WRAPPERS.iter().find_map(|(open, close)| reply.trim().strip_prefix(open)?.strip_suffix(close))?;
    calls(&serde_json::from_str(inner).ok()?)
}
