//! Tool calls, scored as the Berkeley Function Calling Leaderboard scores them.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::stats::Share;
use crate::base::prompt::Prompts;
use crate::base::protocol::{Message, Model, Request, ToolCall, ToolSpec};
use crate::inference::picker::pick;

/// A function's name, and for each argument the values that are right. An empty string means that it may be left out.
type Expected = HashMap<String, Map<String, Value>>;

#[derive(Clone, Deserialize)]
struct Function {
    name: String,
    #[serde(default)]
    description: String,
    parameters: Map<String, Value>,
}

#[derive(Deserialize)]
pub struct Case {
    pub id: String,
    question: Vec<Vec<Message>>,
    function: Vec<Function>,
    ground_truth: Option<Vec<Expected>>,
}

#[derive(Serialize)]
pub struct Outcome {
    pub id: String,
    pub category: String,
    pub right: bool,
    pub calls: Vec<Value>,
    pub fit: Option<f32>,
    pub error: Option<String>,
}

fn lines<T: DeserializeOwned>(path: &Path, text: &str) -> Result<Vec<T>> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    values
        .by_ref()
        .collect::<Result<_, _>>()
        .map_err(|error| anyhow!("{} is not a BFCL file, which has one JSON object a line: {error}", path.display()))
}

/// A file's cases. Their answers are in the cases themselves, in `answers`, or in `possible_answer/` beside the file.
pub fn read(path: &Path, answers: Option<&Path>, read_text: impl Fn(&Path) -> Result<String>) -> Result<Vec<Case>> {
    #[derive(Deserialize)]
    struct Answer {
        id: String,
        ground_truth: Vec<Expected>,
    }
    let mut cases: Vec<Case> = lines(path, &read_text(path)?)?;
    ensure!(!cases.is_empty(), "{} has no cases.", path.display());
    let beside = path.with_file_name("possible_answer").join(path.file_name().unwrap_or_default());
    let answers = answers.or(Some(&*beside).filter(|beside| beside.exists()));
    let answers = answers.map(|path| lines::<Answer>(path, &read_text(path)?)).transpose()?;
    let mut answers: HashMap<_, _> =
        answers.into_iter().flatten().map(|answer| (answer.id, answer.ground_truth)).collect();
    for case in &mut cases {
        ensure!(
            case.question.len() == 1,
            "{} has {} turns, and only single turns are scored.",
            case.id,
            case.question.len()
        );
        let none = case.id.contains("irrelevance").then(Vec::new);
        let truth = case.ground_truth.take().or(answers.remove(&case.id)).or(none);
        let missing =
            || format!("{} has no answer. Put the answers in {}, or give --answers", case.id, beside.display());
        case.ground_truth = Some(truth.with_context(missing)?);
    }
    Ok(cases)
}

/// BFCL names its types as Python does.
pub fn json_schema(schema: &Value) -> Value {
    let mut schema = schema.as_object().cloned().unwrap_or_default();
    match schema.get("type").and_then(Value::as_str) {
        Some("dict") => schema["type"] = "object".into(),
        Some("float") => schema["type"] = "number".into(),
        Some("tuple") => schema["type"] = "array".into(),
        Some("any") => schema["type"] = "string".into(),
        _ => {}
    }
    if let Some(items) = schema.get_mut("items") {
        *items = json_schema(items);
    }
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
    properties.into_iter().flatten().for_each(|(_, property)| *property = json_schema(property));
    schema.into()
}

fn same(given: &Value, wanted: &Value) -> bool {
    let plain =
        |text: &str| text.replace([' ', ',', '.', '/', '-', '_', '*', '^'], "").replace('\'', "\"").to_lowercase();
    match (given, wanted) {
        (Value::String(given), Value::String(wanted)) => plain(given) == plain(wanted),
        (Value::Number(given), Value::Number(wanted)) => given.as_f64() == wanted.as_f64(),
        (Value::Array(given), Value::Array(wanted)) => {
            given.len() == wanted.len() && given.iter().zip(wanted).all(|(given, wanted)| same(given, wanted))
        }
        (Value::Array(given), Value::String(wanted)) => given.is_empty() && wanted.is_empty(),
        (Value::Object(given), Value::Object(wanted)) => fits(given, wanted),
        _ => given == wanted,
    }
}

fn fits(given: &Map<String, Value>, wanted: &Map<String, Value>) -> bool {
    let is_right = |(key, options): (&String, &Value)| {
        let options = options.as_array().map_or(std::slice::from_ref(options), Vec::as_slice);
        options.iter().any(|option| given.get(key).map_or(option == "", |value| same(value, option)))
    };
    given.keys().all(|key| wanted.contains_key(key)) && wanted.iter().all(is_right)
}

/// Whether the calls are those expected, in any order.
pub fn are_right(calls: &[ToolCall], expected: &[Expected]) -> bool {
    let mut left: Vec<_> = calls.iter().collect();
    let mut take = |wanted: &Expected| {
        let is_it =
            |call: &&ToolCall| call.arguments.as_object().zip(wanted.get(&call.name)).is_some_and(|(a, b)| fits(a, b));
        left.iter().position(is_it).map(|at| left.remove(at)).is_some()
    };
    calls.len() == expected.len() && expected.iter().all(&mut take)
}

impl Case {
    pub fn category(&self) -> &str {
        self.id.trim_end_matches(|c: char| c.is_ascii_digit() || "_-".contains(c))
    }

    pub fn run(&self, model: &dyn Model, prompts: &Prompts) -> Outcome {
        let spec = |function: &Function| ToolSpec {
            name: function.name.clone(),
            description: function.description.clone(),
            schema: json_schema(&function.parameters.clone().into()),
        };
        let (messages, tools) = (self.question[0].clone(), self.function.iter().map(spec).collect());
        let picked = pick(model, prompts, Request { messages, tools, max_tokens: 768, ..Request::default() });
        let error = picked.as_ref().err().map(|error| format!("{error:#}"));
        let picked = picked.unwrap_or_default();
        Outcome {
            id: self.id.clone(),
            category: self.category().to_owned(),
            right: error.is_none()
                && !picked.broken
                && are_right(&picked.calls, self.ground_truth.as_deref().unwrap_or_default()),
            calls: picked.calls.iter().map(|call| json!({ "name": call.name, "arguments": call.arguments })).collect(),
            fit: picked.fit,
            error,
        }
    }
}

/// Our own cases, from `calls.toml`.
pub fn built_in() -> Result<Vec<Case>> {
    #[derive(Deserialize)]
    struct Suite {
        tool: Vec<Function>,
        cases: Vec<(Vec<String>, String, Vec<Expected>)>,
    }
    let Suite { tool, cases } = toml::from_str(include_str!("calls.toml"))?;
    let case = |(index, (offered, ask, calls)): (usize, (Vec<String>, String, Vec<Expected>))| {
        let category = match (calls.len(), offered.len()) {
            (0, _) => "irrelevance",
            (1, 1) => "simple",
            (1, _) => "multiple",
            _ => "parallel",
        };
        Case {
            id: format!("{category}_{index}"),
            question: vec![vec![Message { content: ask, ..Message::default() }]],
            function: tool.iter().filter(|tool| offered.contains(&tool.name)).cloned().collect(),
            ground_truth: Some(calls),
        }
    };
    Ok(cases.into_iter().enumerate().map(case).collect())
}

pub fn built_in_score(model: &dyn Model, prompts: &Prompts, count: usize) -> Result<Share> {
    let outcomes: Vec<_> = built_in()?.iter().take(count).map(|case| case.run(model, prompts)).collect();
    outcomes.iter().find_map(|outcome| outcome.error.clone()).map_or(Ok(()), |error| Err(anyhow!(error)))?;
    Ok(Share::of(outcomes.iter().map(|outcome| outcome.right)))
}
