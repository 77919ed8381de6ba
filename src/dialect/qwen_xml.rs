//! Qwen3-Coder and Qwen3.5: a call is XML-like, with raw strings and JSON for other values.

use serde_json::{Map, Value};

use super::grammar::{Rules, literal};
use super::{Call, Dialect, PLAIN, THINK_TAGS, is_string, parameter};
use crate::protocol::ToolSpec;

const END: &str = "\n</parameter>\n";

pub const DIALECT: Dialect = Dialect {
    openers: |_| vec!["<tool_call>".into()],
    markers: &["<tool_call>", "</tool_call>"],
    thinking: THINK_TAGS,
    grammar,
    read,
    ..PLAIN
};

fn grammar(tool: &ToolSpec, rules: &mut Rules) -> String {
    let mut fields = Vec::new();
    for (name, schema, required) in tool.parameters() {
        let value = if is_string(schema) {
            rules.raw_string(schema, END.trim_end()) + " \"\\n\""
        } else {
            format!("{} {}", rules.json(schema, &tool.schema), literal(END))
        };
        fields.push((format!("{} {value}", literal(&format!("<parameter={name}>\n"))), required));
    }
    let start = literal(&format!("<tool_call>\n<function={}>\n", tool.name));
    format!("{start} {} \"</function>\\n</tool_call>\"", rules.fields(&fields, ""))
}

fn read(text: &str, tools: &[ToolSpec]) -> Option<(Vec<Call>, usize)> {
    let (name, mut rest) =
        text.strip_prefix("<tool_call>")?.trim_start().strip_prefix("<function=")?.split_once('>')?;
    let mut arguments = Map::new();
    while let Some(next) = rest.trim_start().strip_prefix("<parameter=") {
        let (key, body) = next.split_once('>')?;
        let (raw, after) = body.split_once(END.trim_end())?;
        let raw = raw.strip_prefix('\n').unwrap_or(raw);
        let typed = if is_string(parameter(tools, name, key)) { None } else { serde_json::from_str(raw).ok() };
        arguments.insert(key.to_owned(), typed.unwrap_or_else(|| raw.into()));
        rest = after;
    }
    rest = rest.trim_start().strip_prefix("</function>")?;
    rest = rest.trim_start().strip_prefix("</tool_call>").unwrap_or(rest);
    Some((vec![(name.to_owned(), Value::Object(arguments))], text.len() - rest.len()))
}
