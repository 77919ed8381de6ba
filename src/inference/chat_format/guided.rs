//! The guided dialect, for models whose template knows nothing of tools: `name("first", other=2)`.
//! Required arguments go by position and the rest by name.

use serde_json::Map;

use super::Call;
use super::grammar::{Rules, literal, pattern};
use super::read::{Found, Place, Read};
use super::values;
use crate::base::protocol::{Offer, ToolCall, ToolSpec};
use crate::base::text::python_json;

fn openers(tools: &[ToolSpec]) -> impl Iterator<Item = String> {
    tools.iter().map(|tool| format!("{}(", tool.name))
}

fn call(tool: &ToolSpec, rules: &mut Rules) -> String {
    let mut parameters: Vec<_> = tool.parameters().collect();
    parameters.sort_by_key(|(_, _, required)| !required);
    let mut fields = Vec::new();
    for (name, schema, required) in parameters {
        let value = rules.json(schema, &tool.schema);
        let field = if required { value } else { format!("{} {value}", literal(&format!("{name}="))) };
        fields.push((field, required));
    }
    format!("{} {} \")\"", literal(&format!("{}(", tool.name)), rules.fields(&fields, ", "))
}

/// A call, or else prose in which no line passes for a call.
pub fn grammar(tools: &[ToolSpec], offer: &Offer) -> String {
    let mut rules = Rules::default();
    let mut options: Vec<_> = tools.iter().filter(|_| !offer.no_calls).map(|tool| call(tool, &mut rules)).collect();
    if !offer.must_call || options.is_empty() {
        let calls = openers(tools).map(|opener| literal(&opener)).collect::<Vec<_>>().join(" | ");
        let prose = match offer.opening.as_str() {
            "" => pattern(offer.form.as_deref().unwrap_or(r"\S(?s:.*)")),
            opening => format!("{} /.*/", literal(opening)),
        };
        // A model that wants a call which is not on offer would write a near miss of one.
        let verbs: Vec<_> =
            tools.iter().filter_map(|tool| tool.name.split('_').find(|word| !word.is_empty())).map(literal).collect();
        let verbs = verbs.join(" | ");
        options.push(
            rules.terminal(&format!("({prose}) & ~(/((?s:.*)\\n)?\\s*/ ({calls}) /(?s:.*)/) & ~(({verbs}) /(?s:.*)/)")),
        );
    }
    rules.finish(&options)
}

/// The call that starts a line here, if one does.
pub fn read(Place { text, tools, is_line_start, is_finished }: Place) -> Read {
    let none = |found| Read { calls: Vec::new(), found };
    if !is_line_start {
        none(Found::Nothing)
    } else if openers(tools).any(|opener| text.starts_with(&opener)) {
        whole(text, tools).map_or_else(
            || none(Found::Begun(text.to_owned())),
            |(call, length)| Read { calls: vec![call], found: Found::Whole(length) },
        )
    } else if !is_finished && openers(tools).any(|opener| opener.starts_with(text)) {
        none(Found::Perhaps)
    } else {
        none(Found::Nothing)
    }
}

fn whole(text: &str, tools: &[ToolSpec]) -> Option<(Call, usize)> {
    let (name, mut rest) = text.split_once('(')?;
    let tool = tools.iter().find(|tool| tool.name == name)?;
    let mut by_position = tool.parameters().filter(|(_, _, required)| *required);
    let mut arguments = Map::new();
    while !rest.starts_with(')') {
        let key = match by_position.next() {
            Some((key, _, _)) => key,
            None => {
                let (key, value) = rest.split_once('=')?;
                rest = value;
                key
            }
        };
        let (value, after) = values::leading(rest, None).ok()?;
        arguments.insert(key.to_owned(), value);
        rest = after.strip_prefix(", ").unwrap_or(after);
    }
    Some(((name.to_owned(), arguments.into()), text.len() - rest.len() + 1))
}

/// A call as this dialect writes it.
pub fn write(call: &ToolCall, tools: &[ToolSpec]) -> String {
    let tool = tools.iter().find(|tool| tool.name == call.name);
    let required: Vec<_> = tool.iter().flat_map(|tool| tool.parameters()).filter(|p| p.2).map(|p| p.0).collect();
    let by_position = required.iter().map(|name| python_json(&call.arguments[name]));
    let others =
        call.arguments.as_object().into_iter().flatten().filter(|(name, _)| !required.contains(&name.as_str()));
    let all: Vec<_> = by_position.chain(others.map(|(name, value)| format!("{name}={}", python_json(value)))).collect();
    format!("{}({})", call.name, all.join(", "))
}
