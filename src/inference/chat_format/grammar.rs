//! Building llguidance's Lark grammars.

use serde_json::{Value, json};

/// The named rules of a grammar under construction.
#[derive(Default)]
pub struct Rules(Vec<String>);

/// A Lark literal.
pub fn literal(text: &str) -> String {
    json!(text).to_string()
}

/// A Lark regular expression.
pub fn pattern(regex: &str) -> String {
    format!("/{}/", regex.replace("\\/", "/").replace('/', "\\/"))
}

impl Rules {
    pub fn rule(&mut self, body: &str) -> String {
        self.define("r", body)
    }

    pub fn terminal(&mut self, body: &str) -> String {
        self.define("T", body)
    }

    fn define(&mut self, kind: &str, body: &str) -> String {
        let name = format!("{kind}{}", self.0.len());
        self.0.push(format!("{name}: {body}"));
        name
    }

    /// JSON that fits `schema`, spaced as models write it. `root` holds any definitions it refers to.
    pub fn json(&mut self, schema: &Value, root: &Value) -> String {
        let mut schema = if schema.is_object() { schema.clone() } else { json!({}) };
        for key in ["$defs", "definitions"] {
            if let Some(definitions) = root.get(key) {
                schema[key] = definitions.clone();
            }
        }
        schema["x-guidance"] = json!({
            "item_separator": ", ", "key_separator": ": ", "whitespace_flexible": false,
            "coerce_one_of": true, "lenient": true,
        });
        self.rule(&format!("%json {schema}"))
    }

    /// Unescaped text that fits a string schema, and then `closer`.
    pub fn raw_string(&mut self, schema: &Value, closer: &str) -> String {
        if let Some(values) = schema["enum"].as_array() {
            let options: Vec<_> =
                values.iter().filter_map(Value::as_str).map(|v| literal(&format!("{v}{closer}"))).collect();
            return self.rule(&options.join(" | "));
        }
        let least = schema["minLength"].as_u64().unwrap_or(0);
        let most = schema["maxLength"].as_u64().map(|n| n.to_string()).unwrap_or_default();
        let any = "/(?s:.*)/";
        let mut body = format!("/(?s:.{{{least},{most}}})/ & ~({any} {} {any})", literal(closer));
        if let Some(regex) = schema["pattern"].as_str() {
            let (before, rest) = regex.strip_prefix('^').map_or((any, regex), |rest| ("", rest));
            let (after, rest) = rest.strip_suffix('$').map_or((any, rest), |rest| ("", rest));
            body += &format!(" & ({before} {} {after})", pattern(rest));
        }
        self.terminal(&format!("({body}) {}", literal(closer)))
    }

    /// `fields` in order with `separator` between them, leaving out any that are not required.
    pub fn fields(&mut self, fields: &[(String, bool)], separator: &str) -> String {
        let separator = if separator.is_empty() { String::new() } else { literal(separator) };
        // `first` matches the fields from here on when none came before, and `later` when one did.
        let (mut first, mut later) = (literal(""), literal(""));
        for (field, required) in fields.iter().rev() {
            first =
                self.rule(&if *required { format!("{field} {later}") } else { format!("{field} {later} | {first}") });
            later = self.rule(&format!("({separator} {field}){} {later}", if *required { "" } else { "?" }));
        }
        first
    }

    pub fn finish(self, alternatives: &[String]) -> String {
        format!("start: {}\n{}\n", alternatives.join("\n  | "), self.0.join("\n"))
    }
}
