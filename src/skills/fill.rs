//! Taking a skill's inputs from a request. Code finds what each can be, and where that leaves a choice,
//! the model makes it under a grammar.

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Skill, schema};
use crate::context::{Aside, Cancelled};
use crate::protocol::{Finish, Message, Offer, Request, Role, Usage, parameters};
use crate::search::{terms, words};
use crate::store::Use;
use crate::text::{head, one_line};

const LONGEST_PHRASE: usize = 10;
const MOST_PHRASES: usize = 200;
const SHOWN_USES: usize = 2;

#[derive(Deserialize)]
struct Wording {
    fill: String,
    shown: Vec<(String, String, String, String)>,
}

pub struct Filler<'a> {
    pub skill: &'a Skill,
    pub request: &'a str,
    /// The files that the request names: those that exist, and those that do not.
    pub files: Vec<String>,
    pub new_paths: Vec<String>,
    pub uses: &'a [Use],
    pub aside: Aside<'a>,
    pub usage: &'a mut Vec<Usage>,
}

/// The input that a text spells out, as JSON or as `key=value` words. For one required text, it is that text.
pub fn typed_input(schema: &Value, text: &str) -> Result<Option<Value>> {
    if text.starts_with('{') {
        return serde_json::from_str(text)
            .map_err(|error| schema::BadInput(format!("The input is not JSON: {error}")).into());
    }
    let pair = regex::Regex::new(r#"(?:^|\s+)(\w+)=("[^"]*"|'[^']*'|\S*)"#)?;
    let pairs = pair
        .captures_iter(text)
        .map(|found| (found[1].to_owned(), schema::read(&found[2], &schema["properties"][&found[1]])));
    let only = parameters(schema)
        .next()
        .filter(|(name, field, _)| parameters(schema).count() == 1 && kind(name, field) == "string");
    Ok(match only {
        _ if pair.replace_all(text, "").trim().is_empty() => Some(pairs.collect::<Map<_, _>>().into()),
        Some((name, field, _)) if field.get("enum").is_none() => Some(json!({ name: schema::read(text, field) })),
        _ => None,
    })
}

fn kind<'a>(name: &str, field: &'a Value) -> &'a str {
    let last = name.rsplit('_').next().unwrap_or_default();
    match field["format"].as_str().filter(|format| ["uri", "file", "path"].contains(format)).or(field["type"].as_str())
    {
        Some("string") if ["url", "link"].contains(&last) => "uri",
        Some("string") if ["path", "file", "filename"].contains(&last) => "path",
        kind => kind.unwrap_or("any"),
    }
}

fn is_goal(request: &str, value: &Value) -> bool {
    let places = words::around(request, "destination");
    places.iter().any(|(_, after)| after.split(' ').next().map(words::bare) == value.as_str())
}

impl Filler<'_> {
    fn numbers(&self) -> Vec<Value> {
        let tokens = self.request.split_whitespace().map(|token| words::bare(token).replace(',', ""));
        let spelled = |word: &str| {
            words::list("numeral")[..12].iter().position(|own| own.eq_ignore_ascii_case(word)).map(|at| json!(at + 1))
        };
        tokens
            .filter_map(|token| {
                serde_json::from_str(&token).ok().filter(Value::is_number).or(spelled(&token).filter(|one| one != 1))
            })
            .collect()
    }

    /// The stretches of the request that may be a text's value. `earlier` is a past request with the value that it had.
    fn phrases(&self, taken: &[String], earlier: Option<(&str, &str)>) -> Vec<String> {
        let is_place = |text: &str| text.contains("://") || words::is_path(text);
        let is_taken = |text: &str| taken.iter().any(|value| value == text);
        let mut quotations = words::quoted(self.request);
        quotations
            .retain(|inner| !is_place(inner) && !is_taken(inner) && !self.request.contains(&format!("`{inner}`")));
        if let Some((before, value)) = earlier {
            // What was quoted then is likely to be quoted now, and the rest not.
            let quoted = words::quoted(before);
            quotations.retain(|_| quoted.contains(&value) || quoted.is_empty());
            let is_kept =
                !quoted.contains(&value) && !value.contains(char::is_uppercase) && words::has_word(self.request, value);
            if is_kept && quotations.is_empty() && !is_taken(value) {
                return vec![value.to_owned()];
            }
        }
        let payload =
            Some(words::instruction_and_payload(self.request).1).filter(|text| !text.is_empty() && !is_taken(text));
        let is_word = earlier.is_some_and(|(_, value)| !value.contains(' '));
        if let Some(payload) = payload.filter(|text| {
            quotations.is_empty() && !is_word && !text.split(' ').any(|word| is_place(words::bare(word)))
        }) {
            return vec![payload.to_owned()];
        }
        if !quotations.is_empty() {
            return quotations.into_iter().map(String::from).collect();
        }
        let request = head(self.request, 1000);
        let names: Vec<_> = terms(request).into_iter().filter(|term| term.exact).map(|term| term.word).collect();
        let wording = format!(
            "{} {}",
            self.skill.name,
            earlier.map_or(self.skill.description.clone(), |(request, value)| request.replace(value, ""))
        );
        let is_dull = |word: &str| {
            !names.iter().any(|name| name == word)
                && (terms(word).iter().all(|term| term.is_in(&wording)) || word.chars().count() < 2)
        };
        let tokens: Vec<_> = request
            .split_whitespace()
            .map(|token| words::bare(token).trim_end_matches("'s").trim_end_matches("’s"))
            .filter(|token| !token.is_empty())
            .collect();
        let mut phrases = Vec::new();
        for run in (1..=if is_word { 2 } else { LONGEST_PHRASE }).flat_map(|length| tokens.windows(length)) {
            let (first, last) = (run[0], run[run.len() - 1]);
            let is_foreign =
                |word: &&str| is_place(word) || taken.iter().any(|value| value.split(' ').any(|own| own == *word));
            let start = |token: &str| token.as_ptr().addr() - request.as_ptr().addr();
            if !is_dull(first) && !is_dull(last) && !run.iter().any(is_foreign) {
                phrases.push(request[start(first)..start(last) + last.len()].to_owned());
            }
        }
        let is_name = |phrase: &String| phrase.split([' ', '-']).all(|word| names.iter().any(|name| name == word));
        if earlier.is_some_and(|(_, value)| value.starts_with(char::is_uppercase)) && phrases.iter().any(is_name) {
            phrases.retain(is_name);
        }
        phrases.truncate(MOST_PHRASES);
        phrases
    }

    /// Has the model give a value that fits `allowed`.
    fn decide(&mut self, name: &str, field: &Value, allowed: Value) -> Result<Value> {
        let (Aside { model, prompts, cancel, .. }, skill) = (self.aside, self.skill);
        let wording: Wording = prompts.data("skills.toml")?;
        let ask = |task: &str, request: &str, name: &str, about: &Value| {
            let values = json!({ "task": one_line(task, 300), "request": one_line(request, 1000), "name": name, "about": about });
            prompts.fill("skills.toml", &wording.fill, values).map(|text| Message::new(Role::User, text))
        };
        let mut messages = Vec::new();
        for (task, request, name, value) in &wording.shown {
            messages.extend([ask(task, request, name, &Value::Null)?, Message::new(Role::Assistant, value)]);
        }
        let fixed = vec![messages.len()];
        for past in self.uses.iter().rev().filter(|past| !past.input[name].is_null()).take(SHOWN_USES) {
            messages.push(ask(&skill.description, &past.request, name, &field["description"])?);
            messages.push(Message::new(Role::Assistant, past.input[name].to_string()));
        }
        messages.push(ask(&skill.description, self.request, name, &field["description"])?);
        let offer = Offer { schema: Some(allowed), ..Offer::default() };
        let request = Request {
            messages,
            fixed,
            offer,
            aside: true,
            max_tokens: 400,
            temperature: Some(0.0),
            cancel: cancel.clone(),
            ..Request::default()
        };
        let reply = model.reply(request, &mut drop)?;
        ensure!(reply.finish != Finish::Cancelled, Cancelled);
        self.usage.push(Usage { prompt_tokens: 0, ..reply.usage });
        Ok(serde_json::from_str(&reply.message.content).unwrap_or_default())
    }

    /// The files of the very request that the skill was learned from, whose inputs are in that request's order.
    fn as_taught(&self) -> Option<Map<String, Value>> {
        let source = self.skill.taught_by()?;
        let fields = parameters(&self.skill.program().ok()?.input);
        let names: Vec<_> = fields
            .filter(|(name, field, _)| ["file", "path"].contains(&kind(name, field)))
            .map(|field| field.0)
            .collect();
        (source.eq_ignore_ascii_case(self.request) && names.len() == self.files.len())
            .then(|| names.iter().zip(&self.files).map(|(name, file)| ((*name).to_owned(), json!(file))).collect())
    }

    /// The files to read: not those that the skill has written, while there are others.
    fn sources(&self, schema: &Value) -> Vec<String> {
        let targets = || parameters(schema).filter(|(_, field, _)| field["format"] == "path");
        let is_output =
            |file: &String| targets().any(|(name, ..)| self.uses.iter().any(|past| past.input[name] == **file));
        let others: Vec<_> = self.files.iter().filter(|file| !is_output(file)).cloned().collect();
        if others.is_empty() { self.files.clone() } else { others }
    }

    /// The inputs that the request gives. It may lack required ones.
    pub fn fill(&mut self) -> Result<Map<String, Value>> {
        let (schema, mut input) = (&self.skill.program()?.input, self.as_taught().unwrap_or_default());
        let mut fields: Vec<_> = parameters(schema).filter(|(name, ..)| !input.contains_key(*name)).collect();
        let order = ["uri", "file", "path", "integer", "number"];
        fields.sort_by_key(|(name, field, required)| {
            (order.iter().position(|own| *own == kind(name, field)).unwrap_or(order.len()), !required)
        });
        for (at, (name, field, required)) in fields.iter().enumerate() {
            let (kind, taken) = (kind(name, field), input.values().map(super::shown).collect::<Vec<_>>());
            let free = |all: &[String]| {
                all.iter().filter(|one| !taken.contains(one)).map(|one| json!(one)).collect::<Vec<_>>()
            };
            let mut options = match kind {
                _ if let Some(listed) = field["enum"].as_array() => {
                    let said: Vec<_> = listed
                        .iter()
                        .filter(|one| words::has_word(self.request, &super::shown(one)))
                        .cloned()
                        .collect();
                    if said.is_empty() && *required { listed.clone() } else { said }
                }
                "uri" => free(&words::addresses(self.request).into_iter().map(String::from).collect::<Vec<_>>()),
                "file" => free(&self.sources(schema)),
                "path" if field["format"] == "path" && !free(&self.new_paths).is_empty() => free(&self.new_paths),
                "path" => free(&[&self.files[..], &self.new_paths].concat()),
                "integer" | "number" => {
                    self.numbers().into_iter().filter(|one| !taken.contains(&one.to_string())).collect()
                }
                "string" if field["default"].as_str().is_some_and(|default| words::has_word(self.request, default)) => {
                    vec![field["default"].clone()]
                }
                "string" => {
                    let earlier = self
                        .uses
                        .iter()
                        .rev()
                        .find_map(|past| Some((past.request.as_str(), past.input[name].as_str()?)));
                    free(&self.phrases(&taken, earlier))
                }
                _ if *required || terms(&name.replace('_', " ")).iter().any(|term| term.is_in(self.request)) => {
                    let mut allowed = (*field).clone();
                    allowed.as_object_mut().map(|keys| keys.shift_remove("default"));
                    input.insert((*name).to_owned(), self.decide(name, field, allowed)?);
                    continue;
                }
                _ => continue,
            };
            options.retain(|option| jsonschema::is_valid(field, option));
            options.dedup();
            let is_alike = |(other, field, _): &&(&str, &Value, bool)| self::kind(other, field) == kind;
            let is_in_order = order.contains(&kind) && fields[at..].iter().filter(is_alike).count() == options.len();
            let value = match &options[..] {
                [] => continue,
                // Of several of a kind, the one that is said first is taken to be the first, unless it is where things go.
                [first, rest @ ..] if is_in_order && (rest.is_empty() || self.keeps_place(name, first)) => {
                    first.clone()
                }
                [only] if *required || field["default"] == *only || field["enum"].is_array() => only.clone(),
                _ => {
                    options.extend((!required).then(|| field["default"].clone()));
                    self.decide(name, field, json!({ "enum": options }))?
                }
            };
            input.extend((!value.is_null()).then(|| ((*name).to_owned(), value)));
        }
        Ok(input)
    }

    /// Whether the request names a destination that is a new file, or has been the skill's destination before.
    pub fn has_goal(&self) -> bool {
        let earlier = || self.skill.examples.iter().chain(self.uses.iter().map(|past| &past.request));
        let was_goal = |file: &String| earlier().any(|request| is_goal(request, &json!(file)));
        let places = words::around(self.request, "destination");
        let is_named = |path: &String| places.iter().any(|(_, after)| after.starts_with(path.as_str()));
        self.new_paths.iter().any(is_named) || self.files.iter().any(|file| is_named(file) && was_goal(file))
    }

    /// Whether an input that was a new file when the skill was learned now has one that exists, and so would be
    /// overwritten, with no sign that this is meant.
    pub fn overwrites(&self, input: &Map<String, Value>) -> bool {
        let is_unmeant = |(name, value): (&String, &Value)| {
            self.skill.program().is_ok_and(|program| program.input["properties"][name]["format"] == "path")
                && self.files.iter().any(|file| value == file)
                && !is_goal(self.request, value)
                && self.uses.iter().all(|past| past.input[name] != *value)
        };
        self.skill.learned.is_some() && self.as_taught().is_none() && input.iter().any(is_unmeant)
    }

    /// Whether `value` is named as a destination just if the input's last value was.
    fn keeps_place(&self, name: &str, value: &Value) -> bool {
        let before = self.uses.iter().rev().find(|past| !past.input[name].is_null());
        is_goal(self.request, value) == before.is_some_and(|past| is_goal(&past.request, &past.input[name]))
    }

    /// A file, address, number or quotation of the request that neither the input nor the skill has a place for.
    pub fn left_over(&self, input: &Map<String, Value>) -> Option<String> {
        let steps = self.skill.program().map(|program| json!(program.steps).to_string()).unwrap_or_default();
        let known = format!(
            "{} {steps} {}",
            input.values().map(super::shown).collect::<Vec<_>>().join(" "),
            self.skill.description
        );
        let quoted = words::quoted(self.request)
            .into_iter()
            .flat_map(str::split_whitespace)
            .map(|word| word.trim_matches(['"', '\'']));
        let digits = self.request.split_whitespace().map(words::bare).filter(|token| token.parse::<u32>().is_ok());
        let mut values = self
            .files
            .iter()
            .chain(&self.new_paths)
            .map(String::as_str)
            .chain(words::addresses(self.request))
            .chain(quoted)
            .chain(digits);
        values
            .find(|value| {
                !value.is_empty()
                    && !words::has_word(&known, value)
                    && !steps.contains(json!(value).to_string().trim_matches('"'))
            })
            .map(String::from)
    }
}
