//! Making a skill's steps out of a recorded task. What came from the request becomes an input,
//! and what came from an earlier result a reference to that.

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::file::{Step, texts};
use super::template::{cells, figure, literal};
use crate::base::protocol::ToolCall;
use crate::base::store::{Episode, KeptFiles};
use crate::base::text::{is_cjk, tokens};
use crate::knowledge::search::lexicon;
use crate::knowledge::search::terms;

/// Calls that belong to the conversation, and not to the job.
const ASIDES: [&str; 11] = [
    "memory",
    "recall",
    "todo",
    "clarify",
    "skill",
    "process",
    "save_skill",
    "list_skills",
    "write_skill",
    "patch_skill",
    "find_tools",
];
/// Calls whose result is only there to be read.
const LOOKS: [&str; 7] =
    ["read_file", "list_files", "search_files", "web_fetch", "http_get", "web_search", "library_search"];
/// Calls whose result only says what was done.
const CHANGES: [&str; 11] = [
    "export_table",
    "write_file",
    "edit_file",
    "add_line",
    "remove_lines",
    "copy_lines",
    "move_lines",
    "sort_lines",
    "move_file",
    "copy_file",
    "delete_file",
];
/// Arguments that are a choice of the tool's, not a value.
const CHOICES: [&str; 5] = ["operation", "risk", "format", "action", "xpath"];
const WITH_SUBCOMMANDS: [&str; 7] = ["git", "cargo", "npm", "docker", "pip", "go", "make"];

#[derive(Debug)]
pub struct Draft {
    /// In the short form.
    pub schema: Map<String, Value>,
    /// What the inputs were in this task.
    pub input: Map<String, Value>,
    pub steps: Vec<Step>,
    reply: Option<String>,
    /// What the last step gave in this task.
    pub last: String,
    /// The request, with a place for each input.
    pub form: String,
}

/// A value that the request has.
#[derive(Clone)]
struct Given {
    text: String,
    kind: &'static str,
    /// What an input for it would be called, and is once it is one.
    name: String,
    is_used: bool,
}

fn worked(episode: &Episode) -> impl DoubleEndedIterator<Item = (&ToolCall, &str)> {
    let calls = episode.calls.iter().filter(|recorded| !ASIDES.contains(&recorded.call.name.as_str()));
    calls.filter_map(|recorded| Some((&recorded.call, recorded.result.as_deref().ok()?)))
}

/// What tasks of one kind have in common: their tools, choices and programs.
pub fn shape(episode: &Episode) -> Vec<String> {
    let last = worked(episode).count().saturating_sub(1);
    let part = |(_, (call, _)): (usize, (&ToolCall, &str))| {
        let command = call.arguments["command"].as_str().unwrap_or_default();
        let stable =
            |word: &&str| word.starts_with('-') && !word.ends_with(char::is_numeric) || is_program(command, word);
        let choices =
            CHOICES.iter().chain(&["reverse"]).filter_map(|key| call.arguments.get(*key).filter(|_| *key != "risk"));
        format!(
            "{} {}{}",
            call.name,
            command.split_whitespace().filter(stable).collect::<Vec<_>>().join(" "),
            json!(choices.collect::<Vec<_>>())
        )
    };
    worked(episode)
        .enumerate()
        .filter(|(at, (call, _))| *at == last || !LOOKS.contains(&call.name.as_str()))
        .map(part)
        .collect()
}

/// Whether a word of a command names a program, or one's subcommand.
fn is_program(command: &str, word: &str) -> bool {
    command.split(['|', ';', '&', '\n']).any(|part| {
        let words: Vec<_> = part.split_whitespace().take(2).collect();
        words.first() == Some(&word) || words.get(1) == Some(&word) && WITH_SUBCOMMANDS.contains(&words[0])
    })
}

/// Whether `value` is in `text` at `at`, and not as a part of a longer word or number.
fn stands_at(text: &str, at: usize, value: &str) -> bool {
    let (before, after) = (&text[..at], text.get(at + value.len()..).unwrap_or_default());
    let joins = |c: char| c.is_alphanumeric() && !is_cjk(c) || c == '_';
    let is_number = value.parse::<f64>().is_ok();
    let in_number = before.ends_with(['.', '$', '&'])
        || after.starts_with('>')
        || after.strip_prefix('.').is_some_and(|rest| rest.starts_with(joins));
    let is_ending = before.ends_with('.') && before[..at - 1].ends_with(joins) && value.starts_with(joins);
    !value.is_empty()
        && text[at..].starts_with(value)
        && !(before.ends_with(joins) && value.starts_with(joins) || after.starts_with(joins) && value.ends_with(joins))
        && !(is_number && in_number || is_ending)
}

/// The values of a request, and those of the calls' arguments that the request has.
fn givens(episode: &Episode, files: &KeptFiles) -> Vec<Given> {
    let (request, mut all) = (episode.request.as_str(), Vec::<Given>::new());
    let mut add = |text: &str, kind, name: &str| {
        if !text.is_empty() && all.iter().all(|given| given.text != text) {
            all.push(Given { text: text.to_owned(), kind, name: name.to_owned(), is_used: false });
        }
    };
    let existed = |name: &str| files.get(name).is_some_and(|kept| kept.before.is_some());
    let place = |name: &str| if existed(name) { ("file", "source") } else { ("path", "target") };
    tokens::addresses(request).into_iter().for_each(|url| add(url, "url", "url"));
    let tokens = || request.split_whitespace().map(tokens::bare).map(|token| token.trim_start_matches("./"));
    let named = files.keys().map(String::as_str).filter(|name| name.contains('.') && tokens::has_word(request, name));
    for name in named.chain(tokens().filter(|token| tokens::is_path(token))) {
        add(name, place(name).0, place(name).1);
    }
    for number in
        tokens().filter(|token| token.parse::<f64>().is_ok() && token.starts_with(|c: char| c.is_ascii_digit()))
    {
        let kind =
            if number.parse::<u32>().is_ok_and(|whole| whole.to_string() == number) { "number" } else { "string" };
        add(number, kind, "number");
    }
    let (wanted, is_dictated) = (terms(request), request.contains('`'));
    for (key, value) in worked(episode).flat_map(|(call, _)| call.arguments.as_object().into_iter().flatten()) {
        for text in texts(value).into_iter().map(str::trim).filter(|_| !CHOICES.contains(&key.as_str())) {
            let is_said = |text: &str| tokens::has_word(request, text) && !lexicon::is_stop_word(text);
            match key.as_str() {
                "command" if !is_dictated => {
                    let arguments = text
                        .split_whitespace()
                        .filter(|word| !word.starts_with('-') && !is_program(text, word))
                        .map(tokens::bare);
                    arguments
                        .filter(|word| wanted.iter().any(|term| term.word == *word))
                        .for_each(|word| add(word, "string", "word"));
                }
                "command" | "code" => {}
                "path" | "from" | "to" if is_said(text.trim_end_matches('/')) => {
                    let (kind, name) =
                        if text.ends_with('/') || !text.contains('.') { ("string", "folder") } else { place(text) };
                    add(text.trim_end_matches('/'), kind, name);
                }
                "path" | "from" | "to" => {}
                "query" if text.contains('\'') => {
                    let values = text.split('\'').skip(1).step_by(2).map(|value| value.trim_matches('%'));
                    values.filter(|value| is_said(value)).for_each(|value| add(value, "string", "value"));
                }
                "with" | "without" | "pattern"
                    if is_said(text) || wanted.iter().any(|term| term.forms(text).next() == Some(text)) =>
                {
                    add(text, "string", "word")
                }
                _ if is_said(text) => add(text, "string", if key == "content" { "text" } else { key }),
                _ => {}
            }
        }
    }
    let quotations = tokens::quoted(request).into_iter().filter(|inner| !request.contains(&format!("`{inner}`")));
    quotations.for_each(|inner| add(inner, "string", "text"));
    let is_free = |word: &str| !is_dictated && !tokens::addresses(request).iter().any(|url| url.contains(word));
    wanted.iter().filter(|term| term.exact && is_free(&term.word)).for_each(|term| add(&term.word, "string", "name"));
    all
}

struct Drafter<'a> {
    episode: &'a Episode,
    files: &'a KeptFiles,
    givens: Vec<Given>,
    steps: Vec<Step>,
    /// What each step gave.
    results: Vec<String>,
}

impl Drafter<'_> {
    fn expression(&self, at: usize) -> String {
        format!("steps[{at}].output{}", if self.steps[at].label() == "http_get" { ".body" } else { "" })
    }

    /// Makes a value an input, under a name that no other has.
    fn input(&mut self, at: usize) -> String {
        if !self.givens[at].is_used {
            let wish = Some(heck::ToSnakeCase::to_snake_case(self.givens[at].name.as_str()))
                .filter(|name| name.is_ascii() && name.starts_with(char::is_alphabetic))
                .unwrap_or("value".into());
            let mut names = (1..).map(|n| if n == 1 { wish.clone() } else { format!("{wish}_{n}") });
            let name = names.find(|name| !self.givens.iter().any(|other| other.is_used && other.name == *name));
            (self.givens[at].name, self.givens[at].is_used) = (name.unwrap_or(wish), true);
        }
        format!("input.{}", self.givens[at].name)
    }

    /// `text` as a template, and the parts of it that stay as they are.
    fn template(&mut self, text: &str, from_results: bool) -> (String, String) {
        let mut known: Vec<_> =
            self.givens.iter().enumerate().map(|(at, given)| (given.text.clone(), Err(at))).collect();
        for (at, result) in self
            .results
            .iter()
            .enumerate()
            .rev()
            .filter(|(at, _)| from_results && !CHANGES.contains(&self.steps[*at].label()))
        {
            let whole = if result.trim_end() == result && self.steps[at].label() != "read_file" {
                self.expression(at)
            } else {
                format!("{} | trim", self.expression(at))
            };
            // The next file may not end its last line.
            let as_it_is = (result.clone(), Ok(self.expression(at)));
            known.extend((self.steps[at].label() != "read_file" || text == result).then_some(as_it_is));
            known.push((result.trim().to_owned(), Ok(whole)));
            let figure = figure(result).filter(|_| result.lines().count() == 1);
            known.extend(
                figure.map(|figure| (figure.to_owned(), Ok(format!("{} | string | number", self.expression(at))))),
            );
            if self.steps[at].label() == "sql" {
                let reference = |column| format!("{} | cell({})", self.expression(at), json!(column));
                known.extend(cells(result).into_iter().map(|(column, cell)| (cell, Ok(reference(column)))));
            }
        }
        known.sort_by_key(|(value, _)| std::cmp::Reverse(value.len()));
        let (mut template, mut fixed, mut from, mut at) = (String::new(), String::new(), 0, 0);
        while at < text.len() {
            let Some((value, source)) = known.iter().find(|(value, _)| stands_at(text, at, value)) else {
                at = text.ceil_char_boundary(at + 1);
                continue;
            };
            let expression = source.clone().unwrap_or_else(|given| self.input(given));
            template += &format!("{}{{{{ {expression} }}}}", literal(&text[from..at]));
            fixed += &format!("{} ", &text[from..at]);
            at += value.len();
            from = at;
        }
        (template + &literal(&text[from..]), fixed + &text[from..])
    }

    /// Whether words that the request does not have are the model's own reading or writing, and not a fixed form.
    fn is_composed(&self, fixed: &str) -> bool {
        let own: Vec<_> = terms(fixed).into_iter().filter(|term| !term.is_in(&self.episode.request)).collect();
        let files = self.files.values().filter_map(|kept| std::str::from_utf8(kept.before.as_ref()?).ok());
        let read: Vec<_> = self.results.iter().map(String::as_str).chain(files).collect();
        own.len() > 8
            || own.iter().any(|term| term.word.contains(char::is_numeric) || read.iter().any(|text| term.is_in(text)))
    }

    /// A query with its file in the place of each table, so that it can become an input.
    fn with_files(&self, query: String) -> String {
        self.givens.iter().filter(|given| given.kind == "file").fold(query, |query, Given { text: file, .. }| {
            let stem = regex::escape(file.rsplit_once('.').map_or(file, |cut| cut.0));
            let table = regex::Regex::new(&format!(
                r#"(?i)\b(from|join)\s+["'`]?(?:{}|{stem})["'`]?([\s;),]|$)"#,
                regex::escape(file)
            ));
            table.map_or(query.clone(), |table| {
                table.replace_all(&query, format!("$1 \"{}\"$2", file.replace('$', "$$"))).into_owned()
            })
        })
    }

    fn push(&mut self, tool: &str, input: Value, result: &str) -> String {
        self.steps.push(Step::of(tool, input.as_object().cloned().unwrap_or_default()));
        self.results.push(result.to_owned());
        self.expression(self.steps.len() - 1)
    }

    /// Adds a step that reads each file which the model was shown, and has copied whole into `text`.
    fn read_copied(&mut self, text: &str) {
        for Given { text: name, .. } in self.givens.clone().into_iter().filter(|given| given.kind == "file") {
            let kept = self.files.get(&name).filter(|kept| kept.before == kept.after);
            let whole = kept.and_then(|kept| std::str::from_utf8(kept.before.as_ref()?).ok()).unwrap_or_default();
            let is_read = self.results.iter().any(|result| result.trim() == whole.trim());
            if !whole.trim().is_empty() && text.contains(whole.trim()) && !is_read {
                let path = self.template(&name, false).0;
                self.push("read_file", json!({ "path": path }), whole);
            }
        }
    }

    /// Adds a step in which the model writes what it wrote then, from what it had read.
    fn compose(&mut self, target: Option<&str>, result: &str) -> String {
        let sources = self.givens.iter().filter(|given| given.kind == "file" && Some(given.text.as_str()) != target);
        let sources: Vec<_> = sources.map(|given| given.text.clone()).collect();
        for name in if self.steps.iter().all(|step| CHANGES.contains(&step.label())) { sources } else { Vec::new() } {
            let path = self.template(&name, false).0;
            self.push("read_file", json!({ "path": path }), "");
        }
        let read = (0..self.steps.len()).filter(|at| !CHANGES.contains(&self.steps[*at].label()));
        let text = read.map(|at| format!("{{{{ {} }}}}", self.expression(at))).collect::<Vec<_>>().join("\n\n");
        let (prompt, target) =
            (self.template(&self.episode.request.clone(), false).0, target.map(|name| self.template(name, false).0));
        let mut input = json!({ "prompt": prompt, "text": text });
        target.into_iter().for_each(|name| input["file"] = name.into());
        self.push("llm", input, result)
    }

    fn value(&mut self, call: &ToolCall, key: &str, value: &Value) -> Result<Value> {
        Ok(match value {
            _ if CHOICES.contains(&key) => value.clone(),
            Value::String(text) => {
                let relative = text.replace(&format!("{}/", self.episode.workspace), "");
                let relative = if key == "query" { self.with_files(relative) } else { relative };
                if key == "content" {
                    self.read_copied(text);
                }
                let (saved, is_place) = (self.givens.clone(), ["path", "from", "to"].contains(&key));
                let (template, fixed) = self.template(&relative, !is_place);
                ensure!(!fixed.contains("saved:"), "a step reads a result that was put by, which a skill cannot");
                match key {
                    "content" | "text" if self.is_composed(&fixed) => {
                        self.givens = saved;
                        let end = if text.ends_with('\n') { "\n" } else { "" };
                        format!("{{{{ {} }}}}{end}", self.compose(call.arguments["path"].as_str(), text.trim())).into()
                    }
                    // The model chose that place itself. The replay shows whether it matters.
                    "after" | "before" if self.is_composed(&fixed) => Value::Null,
                    "old" | "new" | "with" | "expression" if self.is_composed(&fixed) => {
                        bail!(
                            "what {} was given depends on what the file held, so it cannot be repeated by rote",
                            call.name
                        )
                    }
                    _ => template.into(),
                }
            }
            Value::Number(number) => {
                let (template, fixed) = self.template(&number.to_string(), false);
                if fixed.trim().is_empty() { template.into() } else { value.clone() }
            }
            Value::Array(items) => items.iter().map(|item| self.value(call, key, item)).collect::<Result<_>>()?,
            Value::Object(fields) => {
                let mut values = Map::new();
                for (key, field) in fields {
                    let value = self.value(call, key, field)?;
                    values.extend((!value.is_null() || field.is_null()).then(|| (key.clone(), value)));
                }
                values.into()
            }
            other => other.clone(),
        })
    }
}

fn form(request: &str, inputs: &[Given]) -> String {
    let (mut form, mut at) = (String::new(), 0);
    while let Some(next) = request[at..].chars().next() {
        let here = inputs.iter().filter(|own| stands_at(request, at, &own.text)).max_by_key(|own| own.text.len());
        form += &here.map_or(next.to_string(), |own| format!("<{}>", own.name));
        at += here.map_or(next.len_utf8(), |own| own.text.len());
    }
    form
}

#[derive(Serialize)]
struct File<'a> {
    name: &'a str,
    description: &'a str,
    learned: Value,
    examples: [&'a str; 1],
    input_schema: &'a Map<String, Value>,
    execution: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    reply: Option<&'a str>,
}

impl Draft {
    /// The error says why the task cannot become a skill.
    pub fn of(episode: &Episode, files: &KeptFiles) -> Result<Self> {
        ensure!(episode.succeeded, "the task did not succeed");
        episode.unkept.iter().try_for_each(|cause| bail!("it cannot be replayed, because {cause}"))?;
        let calls: Vec<_> = worked(episode).collect();
        let Some((final_call, _)) = calls.last() else { bail!("the task made no call that a skill could repeat") };
        let mut drafter =
            Drafter { episode, files, givens: givens(episode, files), steps: Vec::new(), results: Vec::new() };
        let is_needed = |at: usize| {
            let (call, result) = calls[at];
            let later = calls[at + 1..].iter().map(|(call, _)| call);
            let mut used = later.clone().flat_map(|call| texts(&call.arguments));
            let feeds_model = !["list_files", "read_file"].contains(&call.name.as_str())
                && later.clone().any(|call| CHANGES.contains(&call.name.as_str()));
            at + 1 == calls.len()
                || !LOOKS.contains(&call.name.as_str())
                || feeds_model
                || used.any(|text| text.contains(result.trim()))
        };
        for (_, (call, result)) in calls.iter().enumerate().filter(|(at, _)| is_needed(*at)) {
            let input = drafter.value(call, "", &call.arguments)?;
            drafter.push(&call.name, input, if *result == "The command printed nothing." { "" } else { result });
        }
        // The answer was then the model's reading of what it had been given.
        if ["read_file", "web_fetch", "http_get", "web_search", "library_search"].contains(&final_call.name.as_str()) {
            drafter.compose(None, &episode.answer);
        }
        let told = (0..drafter.steps.len()).filter(|at| {
            let (label, result) = (drafter.steps[*at].label(), &drafter.results[*at]);
            *at + 1 == drafter.steps.len()
                || !LOOKS.contains(&label) && label != "llm" && (1..300).contains(&result.len())
        });
        let lines: Vec<_> = told.map(|at| format!("{{{{ {} }}}}", drafter.expression(at))).collect();
        let Drafter { mut givens, steps, mut results, .. } = drafter;
        givens.retain(|given| given.is_used);
        givens.sort_by_key(|given| episode.request.to_lowercase().find(&given.text.to_lowercase()));
        let field = |given: &Given| match given.kind {
            "number" => ("number".into(), given.text.parse::<u32>().unwrap_or(0).into()),
            kind => (kind.into(), given.text.clone().into()),
        };
        Ok(Self {
            schema: givens.iter().map(|given| (given.name.clone(), field(given).0)).collect(),
            input: givens.iter().map(|given| (given.name.clone(), field(given).1)).collect(),
            reply: (lines.len() > 1).then(|| lines.join("\n")),
            last: results.pop().unwrap_or_default(),
            form: form(&episode.request, &givens),
            steps,
        })
    }

    /// The skill's file.
    pub fn text(&self, name: &str, description: &str, request: &str, learned: Value) -> Result<String> {
        let execution = json!({ "steps": self.steps });
        let (input_schema, reply) = (&self.schema, self.reply.as_deref());
        Ok(serde_saphyr::to_string(&File {
            name,
            description,
            learned,
            examples: [request],
            input_schema,
            execution,
            reply,
        })?)
    }
}
