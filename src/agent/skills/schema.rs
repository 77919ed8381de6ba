//! A skill's inputs and result: the short form of their schemas, and checking values against them.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value, json};

use super::file::yaml;
use crate::base::protocol::parameters;
use crate::base::text::one_line;

/// Such as `integer = 5`, or `url?` for one that may be left out. Gives its schema, and whether it is required.
fn short(text: &str) -> Result<(Value, bool)> {
    let (kind, default) = text.split_once('=').map_or((text, None), |(kind, default)| (kind, Some(default.trim())));
    let mut schema = match kind.trim().trim_end_matches('?') {
        "string" | "str" | "text" => json!({ "type": "string" }),
        "integer" | "int" => json!({ "type": "integer" }),
        "number" | "float" => json!({ "type": "number" }),
        "boolean" | "bool" => json!({ "type": "boolean" }),
        "array" | "list" => json!({ "type": "array" }),
        "object" | "dict" => json!({ "type": "object" }),
        "url" => json!({ "type": "string", "format": "uri" }),
        kind @ ("file" | "path") => json!({ "type": "string", "format": kind }),
        other => bail!("{other:?} is no type; use string, integer, number, boolean, array, object, url, file or path"),
    };
    if let Some(default) = default {
        schema["default"] = read(default, &schema);
        ensure!(
            jsonschema::is_valid(&json!({ "type": schema["type"] }), &schema["default"]),
            "{default} is no {}",
            kind.trim()
        );
    }
    Ok((schema, default.is_none() && !kind.trim().ends_with('?')))
}

/// A value as a person types it.
pub fn read(text: &str, schema: &Value) -> Value {
    let is_text = schema["type"] == "string";
    let parsed =
        yaml::<Value>(text).ok().filter(|value| !is_text || value.is_string() && text.starts_with(['"', '\'']));
    parsed.unwrap_or_else(|| text.into())
}

/// Whether an input names a file.
pub fn is_file(field: &Value) -> bool {
    field["format"] == "file" || field["format"] == "path"
}

fn is_full(given: &Value) -> bool {
    given["properties"].is_object() || given["type"] == "object"
}

fn checked(schema: Value) -> Result<Value> {
    jsonschema::validator_for(&schema).map_err(|error| anyhow!("that is no valid JSON Schema: {error}"))?;
    Ok(schema)
}

/// The JSON Schema of an object, from itself or from the short form.
pub fn expand(given: &Value) -> Result<Value> {
    if is_full(given) {
        return checked(given.clone());
    }
    ensure!(given.is_object() || given.is_null(), "a schema is a mapping, with lines such as `url: string`");
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for (name, field) in given.as_object().into_iter().flatten() {
        let (schema, is_required) = match field.clone() {
            Value::String(text) => short(&text).with_context(|| name.clone())?,
            Value::Object(mut schema) => {
                let said = schema.get("required").and_then(Value::as_bool);
                schema.retain(|key, value| key != "required" || !value.is_boolean());
                let is_required = said.unwrap_or(!schema.contains_key("default"));
                (schema.into(), is_required)
            }
            _ => bail!("{name} needs a type, such as string"),
        };
        required.extend(is_required.then_some(name));
        properties.insert(name.clone(), schema);
    }
    checked(json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false }))
}

/// A result need not be an object, and may have more than is named.
pub fn expand_output(given: &Value) -> Result<Value> {
    const KEYWORDS: [&str; 9] =
        ["anyOf", "oneOf", "enum", "const", "pattern", "items", "minimum", "minLength", "$schema"];
    match given {
        Value::String(text) => Ok(short(text)?.0),
        _ if is_full(given) || given["type"].is_string() || KEYWORDS.iter().any(|key| given.get(key).is_some()) => {
            checked(given.clone())
        }
        _ => expand(given).map(
            |schema| json!({ "type": "object", "properties": schema["properties"], "required": schema["required"] }),
        ),
    }
}

pub fn validate(schema: &Value, value: &Value) -> Result<()> {
    jsonschema::validate(schema, value).map_err(|error| {
        let place = error.instance_path().to_string();
        let place = place.strip_prefix('/').map(|place| format!("{place}: ")).unwrap_or_default();
        anyhow!("{place}{}", one_line(&error.to_string(), 300))
    })
}

/// Such as `url: string, limit: integer = 5`.
pub fn describe(schema: &Value) -> String {
    let field = |(name, field, required): (&str, &Value, bool)| {
        let kind = field["format"].as_str().or(field["type"].as_str()).unwrap_or("any").replace("uri", "url");
        let rest =
            field.get("default").map_or((if required { "" } else { "?" }).into(), |default| format!(" = {default}"));
        format!("{name}: {kind}{rest}")
    };
    parameters(schema).map(field).collect::<Vec<_>>().join(", ")
}

/// The input does not fit, which is no fault of the skill.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);

/// `input` with the defaults, if it fits. What may be left out and is becomes null.
pub fn complete(name: &str, schema: &Value, input: &Value) -> Result<Value> {
    let mut input = input.clone();
    let fields =
        input.as_object_mut().ok_or_else(|| BadInput(format!("The input of {name} has to be a JSON object")))?;
    for (key, default) in parameters(schema).filter_map(|(key, field, _)| Some((key, field.get("default")?))) {
        fields.entry(key).or_insert_with(|| default.clone());
    }
    fields.retain(|_, value| !value.is_null());
    let takes = Some(describe(schema)).filter(|text| !text.is_empty()).unwrap_or("no input".into());
    validate(schema, &input)
        .map_err(|cause| BadInput(format!("The input does not fit {name}: {cause}. It takes {takes}")))?;
    parameters(schema).for_each(|(key, ..)| input[key] = input[key].take());
    Ok(input)
}

/// The input that a text spells out, as JSON or as `key=value` words. For one required text, it is that text.
pub fn typed_input(schema: &Value, text: &str) -> Result<Option<Value>> {
    if text.starts_with('{') {
        return serde_json::from_str(text).map_err(|error| BadInput(format!("The input is not JSON: {error}")).into());
    }
    let pair = regex::Regex::new(r#"(?:^|\s+)(\w+)=("[^"]*"|'[^']*'|\S*)"#)?;
    if pair.replace_all(text, "").trim().is_empty() {
        let pairs = pair
            .captures_iter(text)
            .map(|found| (found[1].to_owned(), read(&found[2], &schema["properties"][&found[1]])));
        return Ok(Some(pairs.collect::<Map<_, _>>().into()));
    }
    let is_word = !text.contains(char::is_whitespace);
    let wanted: Vec<_> = parameters(schema).filter(|(.., required)| *required || !is_word).collect();
    Ok(match wanted[..] {
        [(name, field, _)]
            if is_word || field["type"] == "string" && field["format"].is_null() && field["enum"].is_null() =>
        {
            Some(json!({ name: read(text, field) }))
        }
        _ => None,
    })
}
