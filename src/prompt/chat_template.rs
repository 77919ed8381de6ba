//! A model's Jinja chat template, rendered as Hugging Face's Python renders it.

use anyhow::{Context, Result};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, Error, ErrorKind};
use serde_json::ser::PrettyFormatter;
use serde_json::{Value, json};

use crate::text::{format_json, python_json};

pub struct ChatTemplate {
    jinja: Environment<'static>,
}

impl ChatTemplate {
    pub fn new(source: &str, bos: &str, eos: &str) -> Result<Self> {
        let mut jinja = environment()?;
        jinja.add_global("bos_token", bos.to_owned());
        jinja.add_global("eos_token", eos.to_owned());
        // `generation` blocks only mark the text to train on.
        let source =
            regex::Regex::new(r"(\{%-?\s*)(end)?generation(\s*-?%\})")?.replace_all(source, "${1}${2}with${3}");
        jinja
            .add_template_owned("chat", source.into_owned())
            .context("The model's chat template is not valid Jinja")?;
        Ok(Self { jinja })
    }

    /// The prompt for the assistant's next message. `messages` and `tools` are in OpenAI's shape.
    pub fn render(&self, messages: &[Value], tools: &[Value], thinking: bool) -> Result<String> {
        let mut values = json!({ "messages": messages, "add_generation_prompt": true, "enable_thinking": thinking });
        if !tools.is_empty() {
            values["tools"] = json!(tools);
        }
        let text = self.jinja.get_template("chat")?.render(Serde(values));
        text.context(
            "The model's chat template refused the conversation. Try `hestia config set engine.dialect guided`",
        )
    }
}

pub(super) fn environment() -> Result<Environment<'static>> {
    let mut jinja = Environment::new();
    jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_function("raise_exception", |message: String| -> Result<String, Error> { Err(failure(message)) });
    jinja.add_function("strftime_now", |format: String| {
        jiff::fmt::strtime::format(&format, &jiff::ZonedDateTime::now()).map_err(failure)
    });
    jinja.add_filter("tojson", |value: minijinja::Value, options: Kwargs| -> Result<String, Error> {
        let value = serde_json::to_value(&value).map_err(failure)?;
        Ok(match options.get::<Option<usize>>("indent")? {
            Some(width) => format_json(&value, PrettyFormatter::with_indent(&b" ".repeat(width.min(16)))),
            None => python_json(&value),
        })
    });
    Ok(jinja)
}

fn failure(cause: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.to_string())
}
