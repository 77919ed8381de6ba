//! Mistral's three call formats. None has a closing marker.

use serde_json::json;

use super::grammar::literal;
use super::{Call, Dialect, PLAIN, Thinking, json_calls, leading_json};
use crate::protocol::ToolSpec;

const ID: &str = "/[a-zA-Z0-9]{9}/";

const FAMILY: Dialect = Dialect {
    openers: |_| vec!["[TOOL_CALLS]".into()],
    opens_anywhere: true,
    markers: &["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"],
    thinking: Some(Thinking { open: "[THINK]", close: "[/THINK]", cut_off: "[/THINK]" }),
    read,
    ..PLAIN
};

pub const NEMO: Dialect = Dialect {
    grammar: |tool, rules| {
        let start = literal(&format!("[TOOL_CALLS][{{\"name\": {}, \"arguments\": ", json!(tool.name)));
        let arguments = rules.json(&tool.schema, &tool.schema);
        format!("{start} {arguments} ({} {ID} {})? \"}}]\"", literal(", \"id\": \""), literal("\""))
    },
    ..FAMILY
};

pub const SMALL: Dialect = Dialect {
    grammar: |tool, rules| {
        let start = literal(&format!("[TOOL_CALLS]{}[CALL_ID]", tool.name));
        format!("{start} {ID} \"[ARGS]\" {}", rules.json(&tool.schema, &tool.schema))
    },
    ..FAMILY
};

pub const MINISTRAL: Dialect = Dialect {
    grammar: |tool, rules| {
        format!("{} {}", literal(&format!("[TOOL_CALLS]{}[ARGS]", tool.name)), rules.json(&tool.schema, &tool.schema))
    },
    ..FAMILY
};

fn read(text: &str, _: &[ToolSpec]) -> Option<(Vec<Call>, usize)> {
    let body = text.strip_prefix("[TOOL_CALLS]")?.trim_start();
    if body.starts_with('[') {
        let (list, rest) = leading_json(body)?;
        return Some((json_calls::calls(&list)?, text.len() - rest.len()));
    }
    let (head, arguments) = body.split_once("[ARGS]")?;
    let (arguments, rest) = leading_json(arguments)?;
    let name = head.split_once("[CALL_ID]").map_or(head, |(name, _)| name);
    Some((vec![(name.to_owned(), arguments)], text.len() - rest.len()))
}
