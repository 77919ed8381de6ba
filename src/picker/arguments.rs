//! Holding a small model's arguments to the request. It leaves out what is optional, fills in choices that nobody made,
//! and miscounts zeros.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use crate::protocol::ToolSpec;
use crate::search::{Term, terms, words};

/// A description that asks for a place in two parts, and the shape of such a place.
static PLACE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)\bcity(?:,| and) (?:the )?(?:state|country)\b").expect("a fixed pattern"));
const PLACE_SHAPE: &str = r#"^[^",\\]+(, [^",\\]+)+$"#;

fn terms_of(phrase: &str) -> Vec<Term> {
    terms(&heck::ToTitleCase::to_title_case(phrase).to_lowercase())
}

/// How many of the words of a name or a phrase are in `text`.
pub fn share_in(phrase: &str, text: &str) -> f32 {
    let wanted = terms_of(phrase);
    wanted.iter().filter(|term| term.is_nearly_in(text)).count() as f32 / wanted.len().max(1) as f32
}

/// Whether `text` has every word of an option. A near miss is no reason to overrule the model: "class" is not "glass".
fn is_named_in(option: &str, text: &str) -> bool {
    let wanted = terms_of(option);
    !wanted.is_empty() && wanted.iter().all(|term| term.is_in(text))
}

/// Whether a value can have come from what was said. A number may have been converted, so any digit will do for one.
pub fn is_grounded(value: &Value, said: &str) -> bool {
    let has_digit = |text: &str| text.contains(|c: char| c.is_ascii_digit());
    match value {
        Value::Number(_) => has_digit(said),
        Value::String(text) => {
            said.to_lowercase().contains(&text.to_lowercase())
                || share_in(text, said) > 0.0
                || has_digit(text) && has_digit(said)
        }
        Value::Array(items) => !items.is_empty() && items.iter().all(|item| is_grounded(item, said)),
        _ => true,
    }
}

fn about(schema: &Value) -> &str {
    schema["description"].as_str().unwrap_or_default()
}

fn options(schema: &Value) -> Vec<&str> {
    let listed = schema["enum"].as_array().or(schema["items"]["enum"].as_array());
    listed.into_iter().flatten().filter_map(Value::as_str).collect()
}

/// What is optional has to be given if the request names it, one of its options, or an example that its description quotes.
pub fn call_schema(tool: &ToolSpec, asked: &str) -> Value {
    let is_named = |name: &str, schema: &Value| {
        // A word of the tool's own name says which tool is meant, and nothing about an argument.
        (schema["type"] == "boolean" || share_in(name, &tool.name) < 1.0) && share_in(name, asked) == 1.0
            || options(schema).into_iter().chain(words::quoted(about(schema))).any(|one| is_named_in(one, asked))
    };
    let needed = tool.parameters().filter(|(name, schema, required)| *required || is_named(name, schema));
    let mut arguments = tool.schema.clone();
    (arguments["required"], arguments["additionalProperties"]) =
        (needed.map(|(name, ..)| name).collect(), false.into());
    for (name, schema, _) in tool.parameters() {
        let is_free =
            schema["type"] == "string" && ["enum", "pattern", "format"].iter().all(|key| schema[key].is_null());
        if is_free && PLACE.is_match(about(schema)) && !words::has_word(about(schema), "or") {
            arguments["properties"][name]["pattern"] = PLACE_SHAPE.into();
        }
    }
    json!({
        "type": "object",
        "properties": { "name": { "const": tool.name }, "arguments": arguments },
        "required": ["name", "arguments"],
        "additionalProperties": false,
    })
}

/// Corrects the arguments of a call that answers all of `asked`, which is the end of what has been `said`.
pub fn mend(tool: &ToolSpec, arguments: &mut Value, asked: &str, said: &str) {
    let Some(arguments) = arguments.as_object_mut() else { return };
    // Words settle nothing in another language than the tool's, or where an option may be named only to be refused.
    let is_plain =
        share_in(&format!("{} {}", tool.name, tool.description), asked) > 0.0 && !words::says(asked, "negating");
    for (name, schema, required) in tool.parameters() {
        let Some(value) = arguments.get_mut(name) else { continue };
        if let Some(meant) = value.as_f64().and_then(|number| with_right_zeros(number, said)) {
            *value = meant.into();
        }
        let options = options(schema);
        if !is_plain || options.is_empty() {
            continue;
        }
        // An option has to be told from the others: "section" is no sign of one kind of section.
        let is_said = |option: &str| {
            let own = terms_of(option);
            words::has_word(said, option)
                || is_named_in(option, said)
                || own.len() == 1 && own[0].is_nearly_in(said)
                || own.iter().any(|term| term.is_in(said) && !term.is_in(about(schema)))
        };
        let is_shared = |option: &str| {
            tool.parameters().any(|(other, schema, _)| other != name && self::options(schema).contains(&option))
        };
        let named: Vec<_> = options.iter().filter(|option| is_named_in(option, asked) && !is_shared(option)).collect();
        let has_default = !schema["default"].is_null() || about(schema).to_lowercase().contains("default");
        match value {
            Value::Array(items)
                if !named.is_empty() && schema["minItems"].is_null() && schema["maxItems"].is_null() =>
            {
                items.retain(|item| item.as_str().is_none_or(is_said));
                let is_covered = |option: &str| items.iter().any(|item| is_named_in(option, &item.to_string()));
                let lacking: Vec<_> = named.iter().filter(|option| !is_covered(option)).map(|one| json!(one)).collect();
                items.extend(lacking);
            }
            Value::String(chosen) if !required && !is_said(chosen) => match named[..] {
                [only] => *value = json!(only),
                [] if has_default => drop(arguments.shift_remove(name)),
                _ => {}
            },
            _ => {}
        }
    }
}

/// The figure such as "8.5 million" that `number` misses by a zero or two, unless it is itself in the text.
fn with_right_zeros(number: f64, said: &str) -> Option<u64> {
    static FIGURE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)([0-9][0-9,]*(?:\.[0-9]+)?)(?: ?(thousand|million|billion|trillion))?")
            .expect("a fixed pattern")
    });
    let read = |found: regex::Captures| {
        let word = found.get(2).map(|word| word.as_str().to_lowercase());
        let power = ["thousand", "million", "billion", "trillion"].iter().position(|own| word.as_deref() == Some(own));
        let figure = found[1].replace(',', "").parse::<f64>().ok()?;
        Some(((figure * 1000f64.powi(power.map_or(0, |at| at as i32 + 1))).round(), power.is_some()))
    };
    let figures: Vec<_> = FIGURE.captures_iter(said).filter_map(read).collect();
    let is_near = |figure: f64| [10.0, 100.0].iter().any(|by| figure * by == number || number * by == figure);
    let (meant, _) = figures.iter().find(|(figure, is_worded)| *is_worded && is_near(*figure))?;
    figures.iter().all(|(figure, _)| *figure != number).then_some(*meant as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printer() -> ToolSpec {
        let properties = json!({
            "file": { "type": "string" }, "double_sided": { "type": "boolean" }, "staple": { "type": "boolean" },
            "paper": { "enum": ["glossy", "plain", "recycled"], "default": "plain" },
            "margin": { "type": "number" },
            "size": { "type": "string", "description": "Such as 'letter' or 'legal'" },
            "finish": { "type": "array", "items": { "enum": ["fold", "hole_punch", "gold edge"] }, "description": "Edge work" },
            "copies": { "type": "integer" },
            "shop": { "type": "string", "description": "The city and country of the shop" },
        });
        let schema = json!({ "properties": properties, "required": ["file"] });
        ToolSpec { name: "print".into(), description: String::new(), schema }
    }

    #[test]
    fn an_option_that_the_request_names_is_required() {
        let required = |asked| call_schema(&printer(), asked)["properties"]["arguments"]["required"].clone();
        assert_eq!(required("Print it double-sided, glossy"), json!(["file", "double_sided", "paper"]));
        assert_eq!(required("Print the folder for the plaintiff"), json!(["file"]));
        assert_eq!(required("Print it on legal with a margin of 2"), json!(["file", "margin", "size"]));
    }

    #[test]
    fn a_place_has_the_two_parts_that_its_description_asks_for() {
        let schema = call_schema(&printer(), "Print it in Turku");
        let call = |shop| json!({ "name": "print", "arguments": { "file": "a", "shop": shop } });
        assert!(
            jsonschema::is_valid(&schema, &call("Turku, Finland")) && !jsonschema::is_valid(&schema, &call("Turku"))
        );
    }

    #[test]
    fn choices_and_zeros_are_held_to_the_request() {
        for (said, written, wanted) in [
            ("Print it", json!({ "paper": "glossy" }), json!({})),
            ("Print it recycled", json!({ "paper": "glossy" }), json!({ "paper": "recycled" })),
            ("Print it for the plaintiff", json!({ "paper": "glossy" }), json!({})),
            (
                "Print the folder, with holes punched",
                json!({ "finish": ["hole_punch"] }),
                json!({ "finish": ["hole_punch"] }),
            ),
            ("Print it, but not plain", json!({ "paper": "glossy" }), json!({ "paper": "glossy" })),
            ("用光面纸打印", json!({ "paper": "glossy" }), json!({ "paper": "glossy" })),
            (
                "Print it, fold it and punch holes at the edge",
                json!({ "finish": ["fold", "gold edge"] }),
                json!({ "finish": ["fold", "hole_punch"] }),
            ),
            ("Print 1.2 million", json!({ "copies": 12_000_000 }), json!({ "copies": 1_200_000 })),
            ("Print 1.2 million of 12 million", json!({ "copies": 12_000_000 }), json!({ "copies": 12_000_000 })),
            ("Print 3 million", json!({ "copies": 3 }), json!({ "copies": 3 })),
        ] {
            let mut arguments = written;
            mend(&printer(), &mut arguments, said, said);
            assert_eq!(arguments, wanted, "{said}");
        }
    }

    #[test]
    fn a_value_that_nothing_said_leads_to_is_an_invention() {
        let said = "Which trains leave Łódź for the coast?";
        assert!(is_grounded(&json!(["łódź", "Baltic coast"]), said));
        assert!(!is_grounded(&json!("Warsaw"), said) && !is_grounded(&json!(2024), said));
    }
}
