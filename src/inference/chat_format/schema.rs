//! What a JSON Schema says of a value's type, for forms in which a string does not look different from the rest.

use serde_json::{Value, json};

use super::values;
use crate::base::protocol::parameters;

/// How many references and choices are followed, since a schema may refer to itself.
const MAX_DEPTH: usize = 6;

/// What a schema that only stands for another refers to.
fn target<'a>(schema: &'a Value, root: &'a Value) -> Option<&'a Value> {
    let referred = schema["$ref"].as_str().and_then(|path| root.pointer(path.strip_prefix('#')?));
    referred.or(schema["allOf"].as_array().filter(|all| all.len() == 1).map(|all| &all[0]))
}

/// The schema that lists a tool's parameters.
pub fn object(root: &Value) -> &Value {
    target(root, root).filter(|_| root.get("properties").is_none()).unwrap_or(root)
}

/// The schemas of which a value has to fit one. Each is of a single type, or of any.
pub fn choices(schema: &Value, root: &Value) -> Vec<Value> {
    let mut all = Vec::new();
    gather(schema, root, 0, &mut all);
    all
}

fn gather(schema: &Value, root: &Value, depth: usize, all: &mut Vec<Value>) {
    let with = |key: &str, value: Value| {
        let mut narrowed = schema.clone();
        narrowed[key] = value;
        narrowed
    };
    if depth > MAX_DEPTH || !schema.is_object() {
        all.push(json!({}));
    } else if let Some(target) = target(schema, root) {
        gather(target, root, depth + 1, all);
    } else if let Some(options) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
        options.iter().for_each(|option| gather(option, root, depth + 1, all));
    } else if let Some(listed) =
        schema.get("const").map(std::slice::from_ref).or(schema["enum"].as_array().map(|v| &v[..]))
    {
        let (strings, others): (Vec<_>, Vec<_>) = listed.iter().partition(|value| value.is_string());
        all.extend((!strings.is_empty()).then(|| json!({ "type": "string", "enum": strings })));
        all.extend((!others.is_empty()).then(|| json!({ "enum": others })));
    } else if let Some(types) = schema["type"].as_array() {
        all.extend(types.iter().map(|kind| with("type", kind.clone())));
    } else {
        all.push(schema.clone());
    }
    if schema["nullable"] == true {
        all.push(json!({ "type": "null" }));
    }
}

/// The schema as the least capable templates can describe it: one type for each value, and a description.
pub fn plain(schema: &Value, root: &Value, depth: usize) -> Value {
    let first = choices(schema, root).into_iter().find(|choice| choice["type"] != "null");
    let mut plain = first.filter(|_| depth < MAX_DEPTH).unwrap_or(json!({}));
    plain["type"] = plain["type"].as_str().unwrap_or(if depth == 0 { "object" } else { "string" }).into();
    plain["description"] = schema["description"].as_str().or(plain["description"].as_str()).unwrap_or_default().into();
    if plain["type"] == "array" {
        plain["items"] = self::plain(&plain["items"], root, depth + 1);
    } else if plain["type"] == "object" {
        let each = parameters(&plain).map(|(key, schema, _)| (key.to_owned(), self::plain(schema, root, depth + 1)));
        plain["properties"] = Value::Object(each.collect());
        if depth > 0 && plain.get("additionalProperties").is_none() {
            plain["additionalProperties"] = json!({});
        }
    }
    plain
}

pub fn is_any(choice: &Value) -> bool {
    ["type", "enum", "properties", "items"].iter().all(|key| choice.get(key).is_none())
}

/// The value that unquoted `text` stands for. Where a string is allowed, only null, a list or an object is anything else.
pub fn typed(text: &str, schema: &Value, root: &Value) -> Value {
    let whole = format!("{text} ");
    let Some((value, _)) = values::leading(&whole, None).ok().filter(|(_, rest)| rest.trim().is_empty()) else {
        return text.into();
    };
    let choices = choices(schema, root);
    let is_listed = |choice: &Value| choice["enum"].as_array().is_some_and(|listed| listed.contains(&value));
    let kind = match &value {
        Value::Null => Some("null"),
        Value::Array(_) => Some("array"),
        Value::Object(_) => Some("object"),
        _ => None,
    };
    let is_named = |choice: &Value| kind.is_some_and(|kind| choice["type"] == kind) || is_listed(choice);
    let stays = choices.iter().any(|choice| choice["type"] == "string") && !choices.iter().any(is_named);
    if stays || value.is_string() { text.into() } else { value }
}
