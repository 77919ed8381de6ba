//! A chat completion as it is asked for. What cannot be honoured is refused, and what means nothing here is passed over.

use serde::Deserialize;
use serde_json::{Value, json};

use super::super::guard::Fault;
use crate::base::protocol::{Message, Role, ToolCall, ToolSpec, Tuning};

const MOST_TOOLS: usize = 128;
const MOST_STOPS: usize = 16;

#[derive(Deserialize)]
pub struct Body {
    model: String,
    messages: Vec<Said>,
    stream: Option<bool>,
    stream_options: Option<Value>,
    tools: Option<Vec<Value>>,
    tool_choice: Option<Value>,
    parallel_tool_calls: Option<bool>,
    response_format: Option<Value>,
    stop: Option<Value>,
    seed: Option<i64>,
    temperature: Option<f32>,
    top_p: Option<f64>,
    frequency_penalty: Option<f32>,
    presence_penalty: Option<f64>,
    max_tokens: Option<i64>,
    max_completion_tokens: Option<i64>,
    n: Option<u32>,
    logprobs: Option<bool>,
    logit_bias: Option<serde_json::Map<String, Value>>,
    functions: Option<Value>,
}

#[derive(Deserialize)]
struct Said {
    role: String,
    content: Option<Value>,
    tool_calls: Option<Vec<Value>>,
    tool_call_id: Option<String>,
}

pub struct Asked {
    pub model: String,
    pub messages: Vec<Message>,
    /// If it is to be streamed, whether with its usage.
    pub stream: Option<bool>,
    pub tools: Vec<ToolSpec>,
    pub must_call: bool,
    pub one_call: bool,
    pub schema: Option<Value>,
    pub stops: Vec<String>,
    pub temperature: Option<f32>,
    pub tuning: Tuning,
    pub max_tokens: Option<usize>,
}

fn require(holds: bool, param: &'static str, message: &str) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(Fault::invalid(param, message)) }
}

fn content(value: Option<Value>) -> Result<String, Fault> {
    let text = |part: &Value| part.as_str().or(part["text"].as_str()).or(part["refusal"].as_str()).map(String::from);
    let parts = match value {
        None => Some(Vec::new()),
        Some(Value::Array(parts)) => parts.iter().map(text).collect(),
        Some(one) => text(&one).map(|text| vec![text]),
    };
    parts
        .map(|parts| parts.join("\n"))
        .ok_or_else(|| Fault::invalid("messages", "The model reads only text. Leave out images, audio and files."))
}

fn messages(all: Vec<Said>) -> Result<Vec<Message>, Fault> {
    let (mut messages, mut names) = (Vec::new(), std::collections::HashMap::new());
    for Said { role, content: text, tool_calls, tool_call_id } in all {
        let role = serde_json::from_value(role.replace("developer", "system").into());
        let role = role
            .map_err(|_| Fault::invalid("messages", "A role has to be system, developer, user, assistant or tool."))?;
        let mut message = Message::new(role, content(text)?);
        for call in tool_calls.iter().flatten() {
            let written = call["function"]["arguments"].as_str().map(|text| if text.is_empty() { "{}" } else { text });
            let arguments = written.and_then(|text| serde_json::from_str(text).ok()).filter(Value::is_object);
            let (Some(id), Some(name), Some(arguments)) =
                (call["id"].as_str(), call["function"]["name"].as_str(), arguments)
            else {
                return Err(Fault::invalid(
                    "messages",
                    "A tool call needs an id, a function's name, and arguments that are a JSON object in a string.",
                ));
            };
            names.insert(id.to_owned(), name.to_owned());
            message.calls.push(ToolCall { id: id.into(), name: name.into(), arguments });
        }
        if role == Role::Tool {
            let answered = tool_call_id.and_then(|id| Some((names.get(&id)?.clone(), id)));
            (message.name, message.call_id) = answered.ok_or_else(|| {
                Fault::invalid("messages", "A tool message needs the tool_call_id of an earlier call.")
            })?;
        }
        messages.push(message);
    }
    require(!messages.is_empty(), "messages", "Give at least one message.").map(|()| messages)
}

/// Whether references and choices go round without ever reaching a value. One through a property or an item is fine.
fn is_circular(schema: &Value, root: &Value, budget: &mut usize, depth: usize) -> bool {
    const DEEPEST: usize = 64;
    let Some(left) = budget.checked_sub(1) else { return false };
    *budget = left;
    let target = schema["$ref"].as_str().and_then(|path| root.pointer(path.strip_prefix('#')?));
    let choices = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
    let named = ["$defs", "definitions"].into_iter().filter(|_| depth == 0).filter_map(|key| schema[key].as_object());
    let mut next = target.into_iter().chain(choices).chain(named.flat_map(|all| all.values()));
    depth > DEEPEST || next.any(|own| is_circular(own, root, budget, depth + 1))
}

fn schema(given: &Value, param: &'static str) -> Result<Value, Fault> {
    require(given.is_object(), param, "A schema has to be a JSON object.")?;
    require(
        !is_circular(given, given, &mut 10_000, 0),
        param,
        "The schema refers to itself without end, so no value fits it.",
    )?;
    let wrong = |error: jsonschema::ValidationError| {
        Fault::invalid(param, crate::base::text::one_line(&format!("The schema is not valid: {error}"), 300))
    };
    jsonschema::validator_for(given).map(|_| given.clone()).map_err(wrong)
}

fn tool(given: &Value) -> Result<ToolSpec, Fault> {
    let function = &given["function"];
    let is_plain = |name: &&str| {
        (1..=128).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
    };
    let name = function["name"].as_str().filter(is_plain);
    let name = name.ok_or_else(|| {
        Fault::invalid("tools", "Each tool has to be a function with a name of letters, digits, _, - and dots.")
    })?;
    let mut schema =
        if function["parameters"].is_null() { json!({}) } else { schema(&function["parameters"], "tools")? };
    require(
        schema.get("type").is_none_or(|kind| kind == "object"),
        "tools",
        "A function's parameters have to be of type object.",
    )?;
    (schema["type"], schema["properties"]) = ("object".into(), schema.get("properties").cloned().unwrap_or(json!({})));
    Ok(ToolSpec { name: name.into(), description: function["description"].as_str().unwrap_or_default().into(), schema })
}

impl Body {
    pub fn checked(self) -> Result<Asked, Fault> {
        require(
            self.n.is_none_or(|n| n == 1),
            "n",
            "Only one choice is given. Send several requests: they are batched.",
        )?;
        require(self.logprobs != Some(true), "logprobs", "Log probabilities are not given.")?;
        require(
            self.logit_bias.is_none_or(|bias| bias.is_empty()),
            "logit_bias",
            "Tokens cannot be biased. Use response_format.",
        )?;
        require(self.functions.is_none(), "functions", "Give functions as tools.")?;
        require(
            self.temperature.is_none_or(|value| (0.0..=2.0).contains(&value)),
            "temperature",
            "Give a temperature from 0 to 2.",
        )?;
        require(self.top_p.is_none_or(|value| (0.0..=1.0).contains(&value)), "top_p", "Give a top_p from 0 to 1.")?;
        let (frequency_penalty, presence_penalty) = (self.frequency_penalty.unwrap_or(0.0), self.presence_penalty);
        require(frequency_penalty.abs() <= 2.0, "frequency_penalty", "Give a penalty from -2 to 2.")?;
        require(presence_penalty.unwrap_or(0.0).abs() <= 2.0, "presence_penalty", "Give a penalty from -2 to 2.")?;
        let max_tokens = self.max_completion_tokens.or(self.max_tokens);
        require(max_tokens.is_none_or(|tokens| tokens > 0), "max_tokens", "Allow at least one token.")?;
        let stops = self
            .stop
            .map(|stop| serde_json::from_value::<Vec<String>>(if stop.is_string() { json!([stop]) } else { stop }));
        let stops = stops
            .unwrap_or(Ok(Vec::new()))
            .ok()
            .filter(|all| all.len() <= MOST_STOPS && all.iter().all(|stop| stop.len() <= 1000));
        let mut stops = stops.ok_or_else(|| {
            Fault::invalid("stop", format!("Give a text, or up to {MOST_STOPS} of them, of up to 1000 bytes."))
        })?;
        stops.retain(|stop| !stop.is_empty());
        let given = self.tools.unwrap_or_default();
        require(given.len() <= MOST_TOOLS, "tools", &format!("Give up to {MOST_TOOLS} tools."))?;
        let (mut tools, choice) =
            (given.iter().map(tool).collect::<Result<Vec<_>, _>>()?, self.tool_choice.unwrap_or("auto".into()));
        tools.retain(|tool| choice == "auto" || choice == "required" || choice["function"]["name"] == tool.name);
        let must_call = choice != "auto" && choice != "none";
        require(
            !must_call || !tools.is_empty(),
            "tool_choice",
            "Give none, auto, required or one of the functions in tools.",
        )?;
        let format = self.response_format.unwrap_or(json!({ "type": "text" }));
        let schema = match format["type"].as_str() {
            Some("text") => None,
            Some("json_object") => Some(json!({ "type": "object" })),
            Some("json_schema") => Some(schema(&format["json_schema"]["schema"], "response_format")?),
            _ => return Err(Fault::invalid("response_format", "Its type has to be text, json_object or json_schema.")),
        };
        // llama.cpp takes the largest seed to mean none.
        let seed = self.seed.map(|seed| seed.rem_euclid(u32::MAX.into()) as u32);
        Ok(Asked {
            model: self.model,
            messages: messages(self.messages)?,
            stream: (self.stream == Some(true))
                .then(|| self.stream_options.is_some_and(|options| options["include_usage"] == true)),
            one_call: self.parallel_tool_calls == Some(false),
            temperature: self.temperature,
            tuning: Tuning { seed, top_p: self.top_p, frequency_penalty, presence_penalty },
            max_tokens: max_tokens.map(|tokens| tokens as usize),
            tools,
            must_call,
            schema,
            stops,
        })
    }
}
