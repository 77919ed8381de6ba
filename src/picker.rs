//! Calls to tools that are known only by their descriptions, and so have no route or grounding of their own.
//!
//! A model with a tool format gets them in that. Any other is first asked whether a tool suits the request at all, since a
//! small model will call anything it is shown, and then writes a JSON list of calls under the tools' schemas.

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::prompt::Prompts;
use crate::protocol::{Message, Model, Offer, Question, Request, Role, ToolCall, ToolSpec, Usage};
use crate::text::{one_line, python_json, random_id};

const MOST_CALLS: usize = 8;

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
    /// How likely the model finds it that some tool suits, if it was asked.
    pub fit: Option<f32>,
    pub usage: Usage,
}

/// The calls, if any, with which to answer the last of `request`'s messages, out of its tools.
pub fn pick(model: &dyn Model, prompts: &Prompts, request: Request) -> Result<Picked> {
    if !model.guided() {
        let reply = model.reply(request, &mut drop)?;
        return Ok(Picked { calls: reply.message.calls, fit: None, usage: reply.usage });
    }
    let wording: Wording = prompts.data("picker.toml")?;
    let asked = one_line(request.messages.last().map_or("", |last| &last.content), 1000);
    let mut fit = 0f32;
    for tool in &request.tools {
        if fit >= wording.least_fit && fit > 0.0 {
            break;
        }
        let parameters: Vec<_> = tool.parameters().map(|(name, ..)| name).collect();
        let facts = json!({ "request": asked, "name": tool.name, "description": one_line(&tool.description, 500), "parameters": parameters });
        let question = Question {
            examples: wording.examples.clone(),
            case: prompts.fill("picker.toml", &wording.case, facts)?,
            options: vec![" yes\n".into(), " no\n".into()],
            cancel: request.cancel.clone(),
        };
        fit = fit.max(model.choose(question, &mut drop)?[0]);
    }
    if fit < wording.least_fit || request.tools.is_empty() {
        return Ok(Picked { fit: Some(fit), ..Picked::default() });
    }
    let describe =
        |tool: &ToolSpec| json!({ "name": tool.name, "description": tool.description, "parameters": tool.schema });
    let listed = python_json(&request.tools.iter().map(describe).collect());
    let system = Message::new(Role::System, prompts.fill("picker.toml", &wording.system, json!({ "tools": listed }))?);
    let offer =
        Offer { opening: wording.opening.clone(), schema: Some(list_of_calls(&request.tools)), ..Offer::default() };
    let messages = [vec![system], request.messages].concat();
    let reply = model.reply(Request { messages, offer, tools: Vec::new(), fixed: Vec::new(), ..request }, &mut drop)?;
    // A list that was cut off gives no calls.
    let written: Vec<Value> =
        serde_json::from_str(reply.message.content.trim_start_matches(&wording.opening)).unwrap_or_default();
    let call = |call: &Value| ToolCall {
        id: random_id(9),
        name: call["name"].as_str().unwrap_or_default().to_owned(),
        arguments: call["arguments"].clone(),
    };
    Ok(Picked { calls: written.iter().map(call).collect(), fit: Some(fit), usage: reply.usage })
}

fn list_of_calls(tools: &[ToolSpec]) -> Value {
    let call = |tool: &ToolSpec| {
        let mut arguments = tool.schema.clone();
        arguments["additionalProperties"] = false.into();
        json!({
            "type": "object",
            "properties": { "name": { "const": tool.name }, "arguments": arguments },
            "required": ["name", "arguments"],
            "additionalProperties": false,
        })
    };
    json!({ "type": "array", "items": { "anyOf": tools.iter().map(call).collect::<Vec<_>>() }, "maxItems": MOST_CALLS })
}
