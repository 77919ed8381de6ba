//! The grammar of calls in one form.

use serde_json::{Value, json};

use super::call_form::{Around, CallForm, Pattern, Piece};
use super::grammar::{Rules, literal};
use super::schema;
use crate::base::protocol::{ToolSpec, parameters};

/// Arguments come in any order, so there is a rule for each set of them. Past this many, the rest may be
/// repeated or left out, which the check against the schema then finds.
const TRACKED: usize = 8;
/// Below this depth a value is JSON in any form, since a schema may refer to itself.
const MAX_DEPTH: usize = 4;

/// One call or more to any of `tools`.
pub fn calls(form: &CallForm, tools: &[ToolSpec], only_one: bool) -> String {
    let mut builder = Builder { form, rules: Rules::default() };
    let each: Vec<_> = tools.iter().map(|tool| builder.call(tool)).collect();
    let (call, open) = (builder.rules.rule(&each.join(" | ")), builder.lexeme("", &[&form.open], ""));
    let rest = match form.between.as_ref().filter(|_| !only_one) {
        None => builder.lexeme("", &[&form.end, &form.close], ""),
        Some(between) => {
            // The model may end its line before it ends its turn.
            let close = builder.lexeme("", &[&form.end, &form.close], "/[ \\n]{0,2}/");
            format!("({} {call})* {close}", builder.lexeme("", &[&form.end, between], ""))
        }
    };
    builder.rules.finish(&[format!("{open} {call} {rest}")])
}

struct Builder<'a> {
    form: &'a CallForm,
    rules: Rules,
}

impl Builder<'_> {
    /// Patterns as one terminal, between two expressions. The lexer never backtracks, so what belongs together is joined.
    fn lexeme(&mut self, before: &str, patterns: &[&Pattern], after: &str) -> String {
        let mut parts = vec![before.to_owned()];
        let mut text = String::new();
        for piece in patterns.iter().flat_map(|pattern| &pattern.0) {
            let gap = match piece {
                Piece::Text(atom) => {
                    text += atom;
                    continue;
                }
                Piece::Id => "/[A-Za-z0-9]{9}/",
                Piece::Index => "/[0-9]{1,3}/",
            };
            parts.extend([literal(&std::mem::take(&mut text)), gap.to_owned()]);
        }
        parts.extend([literal(&text), after.to_owned()]);
        parts.retain(|part| !part.is_empty() && part != "\"\"");
        if parts.is_empty() { String::new() } else { self.rules.terminal(&parts.join(" ")) }
    }

    fn call(&mut self, tool: &ToolSpec) -> String {
        let name = self.lexeme(&literal(&tool.name), &[&self.form.head], "");
        format!("{name} {}", self.arguments(schema::object(&tool.schema), &tool.schema, 0))
    }

    /// The object's fields, each at most once and in any order, with all that are required.
    fn arguments(&mut self, object: &Value, root: &Value, depth: usize) -> String {
        let mut listed: Vec<_> = parameters(object).collect();
        listed.sort_by_key(|(_, _, required)| !required);
        let needed = (1 << listed.iter().take(TRACKED).filter(|(_, _, required)| *required).count()) - 1;
        let mut fields: Vec<_> =
            listed.iter().map(|(key, schema, _)| self.field(&literal(key), schema, root, depth)).collect();
        let mut untracked = fields.split_off(fields.len().min(TRACKED));
        let others = object.get("additionalProperties");
        if others.map_or(object.get("properties").is_none(), |others| others != false) {
            let known: Vec<_> = listed.iter().map(|(key, ..)| format!(" & ~{}", literal(key))).collect();
            let key = format!("(/[\\p{{L}}\\p{{N}}_.-]{{1,64}}/{})", known.concat());
            untracked.push(self.field(&key, others.unwrap_or(&json!({})), root, depth));
        }
        let (first, next) = (self.lexeme("", &[&self.form.first], ""), self.lexeme("", &[&self.form.next], ""));
        // `later[seen]` matches what may follow once the fields whose bits are set have been given.
        let mut later = vec![String::new(); 1 << fields.len()];
        let body = |seen: usize, before: &str, later: &[String]| {
            let unseen = fields.iter().enumerate().filter(|(at, _)| seen & 1 << at == 0);
            let options = unseen.map(|(at, field)| format!("{before} {field} {}", later[seen | 1 << at]));
            options.chain((seen & needed == needed).then(|| literal(""))).collect::<Vec<_>>().join(" | ")
        };
        let loose = (!untracked.is_empty()).then(|| self.rules.rule(&untracked.join(" | ")));
        let any_loose = loose.as_ref().map(|loose| format!("({next} {loose})*")).unwrap_or_default();
        for seen in (0..later.len()).rev() {
            later[seen] = self.rules.rule(&format!("{any_loose} ({})", body(seen, &next, &later)));
        }
        let loose_first = loose.map(|loose| format!(" | {first} {loose} {}", later[0])).unwrap_or_default();
        self.rules.rule(&(body(0, &first, &later) + &loose_first))
    }

    fn field(&mut self, key: &str, schema: &Value, root: &Value, depth: usize) -> String {
        let CallForm { value, string, .. } = self.form;
        let Some(string) = string else {
            let json = self.rules.json(schema, root);
            return self.keyed(key, value, &json);
        };
        let mut options = Vec::new();
        for choice in schema::choices(schema, root) {
            let is_any = schema::is_any(&choice);
            if choice["type"] == "string" || is_any {
                let (open, text) =
                    (self.lexeme(key, &[&string.open], ""), self.rules.raw_string(&choice, &string.close));
                let is_free = ["enum", "pattern", "maxLength"].iter().all(|key| choice.get(key).is_none());
                // Any other value is such a text too.
                if is_free && string.open == value.open {
                    return self.rules.rule(&format!("{open} {text}"));
                }
                options.push(format!("{open} {text}"));
            }
            if choice["type"] != "string" {
                let written = self.value(&choice, root, depth);
                options.push(self.keyed(key, value, &written));
            }
        }
        self.rules.rule(&options.join(" | "))
    }

    fn keyed(&mut self, key: &str, around: &Around, value: &str) -> String {
        let (open, close) = (self.lexeme(key, &[&around.open], ""), self.lexeme(&literal(&around.close), &[], ""));
        self.rules.rule(&format!("{open} {value} {close}"))
    }

    /// A value that fits one of `schema::choices`.
    fn value(&mut self, choice: &Value, root: &Value, depth: usize) -> String {
        let Some(Around { close: quote, .. }) =
            self.form.string.as_ref().filter(|_| self.form.nests && depth < MAX_DEPTH)
        else {
            return self.rules.json(choice, root);
        };
        if choice["type"] == "string" {
            format!("{} {}", literal(quote), self.rules.raw_string(choice, quote))
        } else if choice["properties"].is_object() {
            format!("\"{{\" {} \"}}\"", self.arguments(choice, root, depth + 1))
        } else if choice["type"] == "array" && choice["maxItems"] != 0 {
            let kinds = schema::choices(&choice["items"], root);
            let kinds: Vec<_> = kinds.iter().map(|kind| self.value(kind, root, depth + 1)).collect();
            let (item, least) = (self.rules.rule(&kinds.join(" | ")), choice["minItems"].as_u64().unwrap_or(0));
            let more = match choice["maxItems"].as_u64() {
                Some(1) => String::new(),
                most => {
                    let most = most.map(|n| (n - 1).to_string()).unwrap_or_default();
                    format!("(\",\" {item}){{{},{most}}}", least.saturating_sub(1))
                }
            };
            format!("\"[\" ({item} {more}){} \"]\"", if least == 0 { "?" } else { "" })
        } else {
            self.rules.json(choice, root)
        }
    }
}
