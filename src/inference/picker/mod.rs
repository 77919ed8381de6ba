//! Calls to a client's own tools, which come with no examples.
//!
//! A model with a tool format gets them in that. Any other writes a JSON list of calls under the tools' schemas. A small
//! model will call anything that it is shown, so the calls stand only if it also judges that a tool suits.

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::base::prompt::Prompts;
use crate::base::protocol::{Finish, Message, Model, Offer, Question, Request, Role, ToolCall, ToolSpec, Usage};
use crate::base::text::{one_line, python_json, random_id};

const MOST_CALLS: usize = 16;

/// `prompts/picker.toml`.
#[derive(Deserialize)]
struct Wording {
    system: String,
    opening: String,
    examples: String,
    case: String,
    least_fit: f32,
}

#[derive(Default)]
pub struct Picked {
    pub calls: Vec<ToolCall>,
    /// Set when calls were begun but are cut off. None of them may run.
    pub broken: bool,
    /// The evidence that a tool suits, if that was weighed.
    pub fit: Option<f32>,
    pub usage: Usage,
}

/// The calls, if any, with which to answer the last of `request`'s messages, out of its tools.
pub fn pick(model: &dyn Model, prompts: &Prompts, request: Request) -> Result<Picked> {
    pick_with(model, prompts, request, false)
}

/// With `is_asked_for`, the user has said that one of the tools is to be used, so no evidence is needed.
pub fn pick_with(model: &dyn Model, prompts: &Prompts, request: Request, is_asked_for: bool) -> Result<Picked> {
    if !model.guided() || request.tools.is_empty() {
        let reply = model.reply(request, &mut drop)?;
        return Ok(Picked { calls: reply.message.calls, broken: reply.broken_call, fit: None, usage: reply.usage });
    }
    let wording: Wording = prompts.data("picker.toml")?;
    let asked = &request.messages.last().map(|last| last.content.clone()).unwrap_or_default();
    let tools = request.tools.clone();
    let mut fit = if is_asked_for { f32::MAX } else { f32::MIN };
    for tool in &tools {
        if fit < wording.least_fit {
            fit = fit.max(weigh(model, prompts, &wording, tool, asked, &request)?);
        }
    }
    if fit < wording.least_fit {
        return Ok(Picked { fit: Some(fit), ..Picked::default() });
    }
    let describe =
        |tool: &ToolSpec| json!({ "name": tool.name, "description": tool.description, "parameters": tool.schema });
    let listed = python_json(&tools.iter().map(describe).collect());
    let system = Message::new(Role::System, prompts.fill("picker.toml", &wording.system, json!({ "tools": listed }))?);
    let shapes: Vec<_> = tools.iter().map(call_schema).collect();
    let mut schema = json!({ "type": "array", "items": { "anyOf": shapes }, "minItems": u8::from(is_asked_for), "maxItems": MOST_CALLS });
    // A reference in a tool's schema is from that schema's own root.
    for key in ["$defs", "definitions"] {
        for (name, definition) in tools.iter().filter_map(|tool| tool.schema[key].as_object()).flatten() {
            schema[key][name] = definition.clone();
        }
    }
    let offer = Offer { opening: wording.opening.clone(), schema: Some(schema), ..Offer::default() };
    let messages = [vec![system], request.messages].concat();
    let reply = model.reply(Request { messages, offer, tools: Vec::new(), fixed: Vec::new(), ..request }, &mut drop)?;
    let written = whole_calls(reply.message.content.trim_start_matches(&wording.opening));
    let call = |(_, call): (usize, &Value)| ToolCall {
        id: random_id(9),
        name: call["name"].as_str().unwrap_or_default().to_owned(),
        arguments: call["arguments"].clone(),
    };
    let calls: Vec<_> =
        written.iter().enumerate().filter(|(at, call)| !written[..*at].contains(call)).map(call).collect();
    // A model that makes its calls over and over has made them all.
    let broken =
        reply.finish != Finish::Complete && (reply.finish != Finish::Repeating || calls.len() == written.len());
    Ok(Picked { calls, broken, fit: Some(fit), usage: reply.usage })
}

fn call_schema(tool: &ToolSpec) -> Value {
    let mut arguments = tool.schema.clone();
    arguments["additionalProperties"] = false.into();
    json!({
        "type": "object",
        "properties": { "name": { "const": tool.name }, "arguments": arguments },
        "required": ["name", "arguments"],
        "additionalProperties": false,
    })
}

/// The finished items of a JSON list that may be cut off.
fn whole_calls(list: &str) -> Vec<Value> {
    list.rmatch_indices('}')
        .find_map(|(at, _)| serde_json::from_str(&format!("{}]", &list[..=at])).ok())
        .unwrap_or_default()
}

fn weigh(
    model: &dyn Model,
    prompts: &Prompts,
    wording: &Wording,
    tool: &ToolSpec,
    asked: &str,
    request: &Request,
) -> Result<f32> {
    let (parameters, description) =
        (tool.parameters().map(|(name, ..)| name).collect::<Vec<_>>(), one_line(&tool.description, 500));
    let facts = json!({ "request": one_line(asked, 1000), "name": tool.name, "description": description, "parameters": parameters });
    let question = Question {
        examples: wording.examples.clone(),
        case: prompts.fill("picker.toml", &wording.case, facts)?,
        options: vec![" yes\n".into(), " no\n".into()],
        cancel: request.cancel.clone(),
    };
    let yes = model.choose(question, &mut drop)?[0].clamp(1e-6, 1.0 - 1e-6);
    Ok((yes / (1.0 - yes)).ln())
}
