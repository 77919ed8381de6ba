//! How each model family writes tool calls: a grammar and a parser per family.

mod gemma;
mod grammar;
mod guided;
mod harmony;
mod history;
mod json_calls;
mod mistral;
mod qwen_xml;
mod scan;
#[cfg(test)]
mod tests;

use serde_json::Value;

use crate::config::DialectName;
use crate::protocol::{Offer, ToolSpec};
use grammar::Rules;

pub use history::{for_template, tools_for_template};
pub use scan::{Phase, Scanned, Scanner};

/// A call's name and arguments.
type Call = (String, Value);
/// Reads the calls at the start of a text and says how many bytes they took. `None` if cut off.
type Reader = fn(&str, &[ToolSpec]) -> Option<(Vec<Call>, usize)>;

pub struct Thinking {
    open: &'static str,
    close: &'static str,
    /// What is written for the model when its thinking budget is spent.
    pub cut_off: &'static str,
}

const THINK_TAGS: Option<Thinking> = Some(Thinking { open: "<think>", close: "</think>", cut_off: "\n</think>\n\n" });

pub struct Dialect {
    /// The texts with which a call can begin.
    openers: fn(&[ToolSpec]) -> Vec<String>,
    /// Whether an opener also counts in the middle of a line.
    opens_anywhere: bool,
    /// Whether a reply that is nothing but a call's JSON, perhaps fenced, counts as that call.
    bare_json: bool,
    /// Framing that is not part of the answer.
    framing: &'static [&'static str],
    /// The special tokens that a call is spelled with.
    pub markers: &'static [&'static str],
    pub thinking: Option<Thinking>,
    /// The grammar of one call to one tool, from its opener on.
    grammar: fn(&ToolSpec, &mut Rules) -> String,
    read: Reader,
}

const PLAIN: Dialect = Dialect {
    openers: |_| Vec::new(),
    opens_anywhere: false,
    bare_json: false,
    framing: &[],
    markers: &[],
    thinking: None,
    grammar: |_, _| String::new(),
    read: |_, _| None,
};

/// The dialect that a chat template is written for.
pub fn detect(template: &str) -> DialectName {
    let has = |text: &str| template.contains(text);
    if has("<|channel|>") {
        DialectName::Harmony
    } else if has("<|tool_call>") {
        DialectName::Gemma4
    } else if has("[TOOL_CALLS]") {
        match (has("[CALL_ID]"), has("[ARGS]")) {
            (true, _) => DialectName::MistralSmall,
            (false, true) => DialectName::Ministral,
            (false, false) => DialectName::MistralNemo,
        }
    } else if has("<function=") && has("<parameter=") {
        DialectName::QwenXml
    } else if has("<tool_call>") && has("tools") {
        DialectName::Hermes
    } else if has("<|start_header_id|>") && has("tools") {
        DialectName::Llama3
    } else {
        DialectName::Guided
    }
}

pub fn get(name: DialectName) -> &'static Dialect {
    match name {
        DialectName::Guided => &guided::DIALECT,
        DialectName::Hermes => &json_calls::HERMES,
        DialectName::Llama3 => &json_calls::LLAMA3,
        DialectName::QwenXml => &qwen_xml::DIALECT,
        DialectName::Gemma4 => &gemma::DIALECT,
        DialectName::MistralNemo => &mistral::NEMO,
        DialectName::MistralSmall => &mistral::SMALL,
        DialectName::Ministral => &mistral::MINISTRAL,
        DialectName::Harmony => &harmony::DIALECT,
    }
}

/// The Lark grammar for a whole reply, where the reply is constrained from its first token.
pub fn reply_grammar(name: DialectName, tools: &[ToolSpec], offer: &Offer) -> Option<String> {
    if let Some(schema) = &offer.schema {
        let mut rules = Rules::default();
        let value = rules.json(schema, schema);
        return Some(rules.finish(&[format!("{} {value}", grammar::literal(&offer.opening))]));
    }
    match name {
        DialectName::Guided if !tools.is_empty() => Some(guided::grammar(tools, offer)),
        _ if offer.must_call && !tools.is_empty() => Some(call_grammar(name, tools)),
        _ => offer.form.as_deref().map(|form| Rules::default().finish(&[grammar::pattern(form)])),
    }
}

/// The Lark grammar for one call to any of `tools`.
pub fn call_grammar(name: DialectName, tools: &[ToolSpec]) -> String {
    let mut rules = Rules::default();
    let calls: Vec<_> = tools.iter().map(|tool| (get(name).grammar)(tool, &mut rules)).collect();
    rules.finish(&calls)
}

/// The JSON value at the start of `text`, and what follows it.
fn leading_json(text: &str) -> Option<(Value, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let value = values.next()?.ok()?;
    Some((value, &text[values.byte_offset()..]))
}

/// The schema of one parameter of the tool called `tool`.
fn parameter<'a>(tools: &'a [ToolSpec], tool: &str, name: &str) -> &'a Value {
    tools.iter().find(|spec| spec.name == tool).map_or(&Value::Null, |spec| &spec.schema["properties"][name])
}

fn is_string(schema: &Value) -> bool {
    let strings = |values: &Vec<Value>| values.iter().all(Value::is_string);
    schema["type"] == "string" || schema["const"].is_string() || schema["enum"].as_array().is_some_and(strings)
}
