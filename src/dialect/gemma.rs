//! Gemma 4: bare keys, and unescaped strings between quote tokens.

use serde_json::{Map, Value};

use super::grammar::{Rules, literal};
use super::{Call, Dialect, PLAIN, Thinking, is_string};
use crate::protocol::{ToolSpec, parameters};

const QUOTE: &str = "<|\"|>";
const MAX_DEPTH: usize = 32;

pub const DIALECT: Dialect = Dialect {
    openers: |_| vec!["<|tool_call>".into()],
    opens_anywhere: true,
    framing: &["<|tool_response>"],
    markers: &["<|tool_call>", "<tool_call|>", QUOTE],
    thinking: Some(Thinking { open: "<|channel>thought", close: "<channel|>", cut_off: "<channel|>" }),
    grammar: |tool, rules| {
        let start = literal(&format!("<|tool_call>call:{}", tool.name));
        format!("{start} {} \"<tool_call|>\"", object(&tool.schema, &tool.schema, rules))
    },
    read,
    ..PLAIN
};

fn object(schema: &Value, root: &Value, rules: &mut Rules) -> String {
    // The template sorts arguments, so that is the order which the model has learned.
    let mut all: Vec<_> = parameters(schema).collect();
    all.sort_by_key(|(name, _, _)| *name);
    let field = |(name, schema, required)| {
        (format!("{} {}", literal(&format!("{name}:")), value(schema, root, rules)), required)
    };
    let fields: Vec<_> = all.into_iter().map(field).collect();
    format!("\"{{\" {} \"}}\"", rules.fields(&fields, ","))
}

fn value(schema: &Value, root: &Value, rules: &mut Rules) -> String {
    if is_string(schema) {
        format!("{} {}", literal(QUOTE), rules.raw_string(schema, QUOTE))
    } else if schema["properties"].is_object() {
        object(schema, root, rules)
    } else if schema["type"] == "array" && schema["maxItems"] != 0 {
        let item = value(&schema["items"], root, rules);
        let least = schema["minItems"].as_u64().unwrap_or(0);
        let more = match schema["maxItems"].as_u64() {
            Some(1) => String::new(),
            most => {
                let most = most.map(|n| (n - 1).to_string()).unwrap_or_default();
                format!("(\",\" {item}){{{},{most}}}", least.saturating_sub(1))
            }
        };
        format!("\"[\" ({item} {more}){} \"]\"", if least == 0 { "?" } else { "" })
    } else {
        rules.json(schema, root)
    }
}

fn read(text: &str, _: &[ToolSpec]) -> Option<(Vec<Call>, usize)> {
    let body = text.strip_prefix("<|tool_call>call:")?;
    let (name, arguments) = body.split_at(body.find('{')?);
    let (arguments, rest) = read_value(arguments, 0)?;
    let rest = rest.strip_prefix("<tool_call|>").unwrap_or(rest);
    Some((vec![(name.to_owned(), arguments)], text.len() - rest.len()))
}

fn read_value(text: &str, depth: usize) -> Option<(Value, &str)> {
    let text = text.trim_start();
    if depth > MAX_DEPTH {
        None
    } else if let Some(rest) = text.strip_prefix(QUOTE) {
        rest.split_once(QUOTE).map(|(string, rest)| (string.into(), rest))
    } else if let Some(mut rest) = text.strip_prefix('{') {
        let mut fields = Map::new();
        while !rest.starts_with('}') {
            let (key, after) = rest.split_once(':')?;
            let (value, after) = read_value(after, depth + 1)?;
            fields.insert(key.trim().trim_matches('"').to_owned(), value);
            rest = after.trim_start_matches([',', ' ']);
        }
        Some((fields.into(), &rest[1..]))
    } else if let Some(mut rest) = text.strip_prefix('[') {
        let mut items = Vec::new();
        while !rest.starts_with(']') {
            let (item, after) = read_value(rest, depth + 1)?;
            items.push(item);
            rest = after.trim_start_matches([',', ' ']);
        }
        Some((items.into(), &rest[1..]))
    } else {
        super::leading_json(text)
    }
}
