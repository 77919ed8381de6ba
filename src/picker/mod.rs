//! Calls to tools that are known only by their descriptions, and so have no route or grounding of their own.
//!
//! A model with a tool format gets them in that. Any other writes a JSON list of calls under the tools' schemas. A small
//! model will call anything that it is shown, so the calls stand only if there is enough evidence that a tool suits.

mod arguments;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use self::arguments::{call_schema, is_grounded, mend, share_in};
use crate::prompt::Prompts;
use crate::protocol::{Cancel, Finish, Message, Model, Offer, Question, Request, Role, ToolCall, ToolSpec, Usage};
use crate::text::{one_line, python_json, random_id};

const MOST_CALLS: usize = 16;

/// `prompts/picker.toml`, which explains the weights.
#[derive(Deserialize)]
struct Wording {
    system: String,
    opening: String,
    examples: String,
    case: String,
    name_weight: f32,
    description_weight: f32,
    invention_weight: f32,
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

/// Whether there is enough evidence that a tool does what is asked.
pub fn suits(model: &dyn Model, prompts: &Prompts, tool: &ToolSpec, asked: &str, cancel: &Cancel) -> Result<bool> {
    let (wording, request): (Wording, _) =
        (prompts.data("picker.toml")?, Request { cancel: cancel.clone(), ..Request::default() });
    Ok(weigh(model, prompts, &wording, tool, asked, &request)? >= wording.least_fit)
}

/// With `is_asked_for`, the user has said that one of the tools is to be used, so no evidence is needed.
pub fn pick_with(model: &dyn Model, prompts: &Prompts, request: Request, is_asked_for: bool) -> Result<Picked> {
    if !model.guided() || request.tools.is_empty() {
        let reply = model.reply(request, &mut drop)?;
        return Ok(Picked { calls: reply.message.calls, broken: reply.broken_call, fit: None, usage: reply.usage });
    }
    let wording: Wording = prompts.data("picker.toml")?;
    let said = request.messages.iter().map(|message| message.content.as_str()).collect::<Vec<_>>().join("\n");
    let asked = &request.messages.last().map(|last| last.content.clone()).unwrap_or_default();
    let tools = request.tools.clone();
    let mut fit = if is_asked_for { f32::MAX } else { f32::MIN };
    for tool in &tools {
        if fit - wording.invention_weight < wording.least_fit {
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
    let shapes: Vec<_> = tools.iter().map(|tool| call_schema(tool, asked)).collect();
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
    let mut calls: Vec<_> =
        written.iter().enumerate().filter(|(at, call)| !written[..*at].contains(call)).map(call).collect();
    // A model that makes its calls over and over has made them all.
    let broken =
        reply.finish != Finish::Complete && (reply.finish != Finish::Repeating || calls.len() == written.len());
    if let [call] = &mut calls[..]
        && let Some(tool) = tools.iter().find(|tool| tool.name == call.name)
    {
        mend(tool, &mut call.arguments, asked, &said);
    }
    let invents = |call: &ToolCall| {
        let mut parameters = tools.iter().filter(|tool| tool.name == call.name).flat_map(ToolSpec::parameters);
        parameters.any(|(name, schema, required)| {
            required && schema.get("enum").is_none() && !is_grounded(&call.arguments[name], &said)
        })
    };
    fit -= if calls.iter().all(invents) { wording.invention_weight } else { 0.0 };
    calls.retain(|_| fit >= wording.least_fit);
    Ok(Picked { calls, broken, fit: Some(fit), usage: reply.usage })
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
    let words =
        wording.name_weight * share_in(&tool.name, asked) + wording.description_weight * share_in(&description, asked);
    Ok((yes / (1.0 - yes)).ln() + words)
}
