//! A model's Jinja chat template, rendered as Hugging Face's Python renders it.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Enumerator, Kwargs, Object, ObjectRepr, Serde};
use minijinja::{Environment, Error, ErrorKind, State};
use parking_lot::Mutex;
use regex::Regex;
use serde_json::ser::PrettyFormatter;
use serde_json::{Value, json};

use crate::base::text::{format_json, python_json};

const CHANGEABLE_MESSAGES: &str = "{% set given, messages = messages, growing_list() %}\
    {% for message in given %}{% set _ = messages.append(namespace(message)) %}{% endfor %}";

pub struct ChatTemplate {
    jinja: Environment<'static>,
}

#[derive(Clone, Copy, Default)]
pub struct Rendering {
    pub thinking: bool,
    /// What a template takes for today. Its clock stands still, so that a conversation's start never changes.
    pub day: jiff::civil::Date,
    /// Whether the text ends with the last message, and does not open a reply.
    pub is_finished: bool,
}

impl ChatTemplate {
    pub fn new(source: &str, bos: &str, eos: &str) -> Result<Self> {
        let mut jinja = environment();
        jinja.add_global("bos_token", bos.to_owned());
        jinja.add_global("eos_token", eos.to_owned());
        // `generation` blocks only mark the text to train on.
        let mut source =
            Regex::new(r"(\{%-?\s*)(end)?generation(\s*-?%\})")?.replace_all(source, "${1}${2}with${3}").into_owned();
        // MiniJinja's own lists and maps cannot be changed, and some templates change them.
        jinja.add_function("growing_list", || minijinja::Value::from_object(GrowingList::default()));
        if source.contains(".append(") {
            source = Regex::new(r"=\s*\[\]")?.replace_all(&source, "=growing_list()").into_owned();
        }
        if source.contains("set message.") {
            source.insert_str(0, CHANGEABLE_MESSAGES);
        }
        jinja.add_template_owned("chat", source).context("The model's chat template is not valid Jinja")?;
        Ok(Self { jinja })
    }

    /// `messages` and `tools` are in OpenAI's shape. Templates have several names for the same thing, and get them all.
    pub fn render(&self, messages: &[Value], tools: &[Value], how: Rendering) -> Result<String> {
        let Rendering { thinking, day, is_finished } = how;
        let functions: Value = tools.iter().map(|tool| tool["function"].clone()).collect();
        let mut values = json!({
            "messages": messages, "add_generation_prompt": !is_finished, "enable_thinking": thinking, "thinking": thinking,
            "functions": python_json(&functions),
            "date_string": day.strftime("%d %b %Y").to_string(), "datetime": day.strftime("%b %d %Y").to_string(),
        });
        if !tools.is_empty() {
            values["tools"] = json!(tools);
        }
        if !thinking {
            (values["reasoning_effort"], values["thinking_budget"]) = ("low".into(), 0.into());
        }
        let mut jinja = self.jinja.clone();
        jinja.add_function("strftime_now", move |format: String| {
            jiff::fmt::strtime::format(&format, day.at(0, 0, 0, 0)).map_err(failure)
        });
        let text = jinja.get_template("chat")?.render(Serde(values));
        text.context(
            "The model's chat template refused the conversation. Try `hestia config set engine.dialect guided`",
        )
    }
}

#[derive(Debug, Default)]
struct GrowingList(Mutex<Vec<minijinja::Value>>);

impl Object for GrowingList {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &minijinja::Value) -> Option<minijinja::Value> {
        self.0.lock().get(key.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.0.lock().len())
    }

    fn call_method(
        self: &Arc<Self>,
        _: &mut State<'_, '_>,
        method: &str,
        arguments: &[minijinja::Value],
    ) -> Result<minijinja::Value, Error> {
        let mut items = self.0.lock();
        match (method, arguments) {
            ("append", [item]) => {
                items.push(item.clone());
                Ok(().into())
            }
            ("pop", _) => {
                let at = arguments.first().and_then(minijinja::Value::as_usize).or(items.len().checked_sub(1));
                at.filter(|at| *at < items.len()).map(|at| items.remove(at)).ok_or(failure("nothing to pop"))
            }
            _ => Err(ErrorKind::UnknownMethod.into()),
        }
    }
}

pub(super) fn environment() -> Environment<'static> {
    static BASE: LazyLock<Environment> = LazyLock::new(|| {
        let mut jinja = Environment::new();
        jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().unwrap_or_default());
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |message: String| -> Result<String, Error> { Err(failure(message)) });
        jinja.add_filter("tojson", |value: minijinja::Value, options: Kwargs| -> Result<String, Error> {
            let value = serde_json::to_value(&value).map_err(failure)?;
            Ok(match options.get::<Option<usize>>("indent")? {
                Some(width) => format_json(&value, PrettyFormatter::with_indent(&b" ".repeat(width.min(16)))),
                None => python_json(&value),
            })
        });
        jinja.add_filter("from_json", |text: String| {
            serde_json::from_str::<Value>(&text).map(|value| minijinja::Value::from(Serde(value))).map_err(failure)
        });
        jinja
    });
    BASE.clone()
}

/// Renders a piece of Jinja that is compiled in.
pub fn fill(source: &str, values: Value) -> Result<String> {
    Ok(environment().render_str(source, Serde(values))?)
}

fn failure(cause: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.to_string())
}
