//! Putting values into a step. They are rendered once, and stay data in a command or in code.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, anyhow, bail, ensure};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior};
use parking_lot::Mutex;
use regex::Regex;
use serde_json::Value;

use crate::base::os::{powershell, quote};
use crate::base::text::python_json;

/// Stands for a value until it is known where in a command or in code that is.
const MARK: &str = "hestiavalue";

pub type Scope = minijinja::Value;

static TAG: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?s)\{\{.*?\}\}|\{%.*?%\}").expect("a fixed pattern"));

/// The figure that a result such as "a.log has 3 lines with 404." gives.
pub fn figure(text: &str) -> Option<&str> {
    static NUMBER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?:^|\s)(is |has )?(-?[0-9]+(?:\.[0-9]+)?)\b").expect("a fixed pattern"));
    let all: Vec<_> = NUMBER.captures_iter(text).collect();
    Some(all.iter().find(|found| found.get(1).is_some()).or(all.last())?.get(2)?.as_str())
}

/// Each column's name and value, of a result that is a table of one row.
pub fn cells(text: &str) -> Vec<(String, String)> {
    let rows = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes()).into_records();
    match rows.take(3).collect::<Result<Vec<_>, _>>().as_deref() {
        Ok([names, values]) => names.iter().map(String::from).zip(values.iter().map(String::from)).collect(),
        _ => Vec::new(),
    }
}

/// A value as text: a string as it is, nothing for null, and anything else as JSON.
pub fn shown(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => python_json(other),
    }
}

fn plain(value: &minijinja::Value) -> Value {
    serde_json::to_value(value).unwrap_or_default()
}

fn environment() -> Environment<'static> {
    let invalid = |cause: String| minijinja::Error::new(minijinja::ErrorKind::InvalidOperation, cause);
    let mut jinja = Environment::new();
    jinja.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).trim_blocks(true).build().unwrap_or_default());
    jinja.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    jinja.set_auto_escape_callback(|_| AutoEscape::None);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.set_formatter(|out, _, value| Ok(out.write_str(&shown(&plain(value)))?));
    jinja.add_filter("json", |value: minijinja::Value| python_json(&plain(&value)));
    jinja.add_filter("from_json", move |text: &str| {
        serde_json::from_str::<Value>(text)
            .map(|value| minijinja::Value::from(Serde(value)))
            .map_err(|error| invalid(error.to_string()))
    });
    jinja.add_filter("number", move |text: &str| {
        figure(text).map(String::from).ok_or_else(|| invalid("there is no number in it".into()))
    });
    jinja.add_filter("cell", move |text: &str, column: &str| {
        let found = cells(text).into_iter().find(|(name, _)| name == column).map(|(_, value)| value);
        found.ok_or_else(|| invalid(format!("it is not one row with a column {column}")))
    });
    jinja.add_filter("urlencode", |text: &str| {
        url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>()
    });
    jinja.add_function("now", move |format: Option<&str>| {
        jiff::fmt::strtime::format(format.unwrap_or("%Y-%m-%d %H:%M"), &jiff::ZonedDateTime::now())
            .map_err(|error| invalid(error.to_string()))
    });
    jinja
}

static JINJA: LazyLock<Environment<'static>> = LazyLock::new(environment);

fn fault(source: &str, error: &minijinja::Error) -> anyhow::Error {
    let part = error.range().and_then(|range| TAG.find_iter(source).find(|tag| tag.end() > range.start));
    let part = crate::base::text::one_line(part.map_or(source, |tag| tag.as_str()), 100);
    anyhow!(
        "{part} does not work: {}{}",
        error.kind(),
        error.detail().map(|detail| format!(" ({detail})")).unwrap_or_default()
    )
}

pub fn check(source: &str) -> Result<()> {
    JINJA.template_from_str(source).map(drop).map_err(|error| fault(source, &error))
}

pub fn tags(source: &str) -> impl Iterator<Item = &str> {
    TAG.find_iter(source).map(|tag| tag.as_str())
}

pub fn uses(source: &str, variable: &str) -> bool {
    JINJA.template_from_str(source).is_ok_and(|template| template.undeclared_variables(false).contains(variable))
}

/// A condition or a list may be written with or without its braces.
pub fn braced(source: &str) -> String {
    if TAG.is_match(source) { source.to_owned() } else { format!("{{{{ {source} }}}}") }
}

/// `text` as a template that gives just that.
pub fn literal(text: &str) -> String {
    let has_tag = ["{{", "{%", "{#"].iter().any(|opening| text.contains(opening)) || text.ends_with('{');
    if has_tag { format!("{{% raw %}}{text}{{% endraw %}}") } else { text.to_owned() }
}

pub fn text(source: &str, scope: &Scope) -> Result<String> {
    JINJA.render_str(source, scope.clone()).map_err(|error| fault(source, &error))
}

/// `source` with every string in it rendered. One that is a single `{{ … }}` keeps its value's type.
pub fn value(source: &Value, scope: &Scope) -> Result<Value> {
    Ok(match source {
        Value::String(source) => match source.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}")) {
            Some(inner) if tags(source).count() == 1 && !inner.starts_with('-') && !inner.ends_with('-') => {
                let value = JINJA.compile_expression(inner).and_then(|compiled| compiled.eval(scope.clone()));
                let value = value.map_err(|error| fault(source, &error))?;
                ensure!(!value.is_undefined(), "{source} has no value");
                plain(&value)
            }
            _ => text(source, scope)?.into(),
        },
        Value::Array(items) => items.iter().map(|item| value(item, scope)).collect::<Result<_>>()?,
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| Ok((key.clone(), value(field, scope)?))).collect::<Result<_>>()?
        }
        other => other.clone(),
    })
}

/// Renders `source` with a mark for each value, and then has `write` spell each for its place in that.
fn spelled(source: &str, scope: &Scope, write: impl Fn(&str, usize, &Value) -> Result<String>) -> Result<String> {
    let (mut jinja, values) = (environment(), Arc::new(Mutex::new(Vec::new())));
    let kept = values.clone();
    jinja.set_formatter(move |out, _, value| {
        kept.lock().push(plain(value));
        Ok(write!(out, "{MARK}{}x", kept.lock().len() - 1)?)
    });
    let frame = jinja.render_str(source, scope.clone()).map_err(|error| fault(source, &error))?;
    let (mut whole, mut from) = (String::new(), 0);
    for found in Regex::new(&format!("{MARK}([0-9]+)x"))?.captures_iter(&frame) {
        let value = values.lock().get(found[1].parse::<usize>()?).cloned().context("a value has gone astray")?;
        whole += &frame[from..found.get_match().start()];
        whole += &write(&frame, found.get_match().start(), &value)?;
        from = found.get_match().end();
    }
    Ok(whole + &frame[from..])
}

/// A shell command in which each value is one argument, or part of one. A list gives an argument for each item.
pub fn command(source: &str, scope: &Scope) -> Result<String> {
    spelled(source, scope, |frame, at, value| {
        let mut parser = tree_sitter::Parser::new();
        parser.set_language(&tree_sitter_bash::LANGUAGE.into())?;
        let tree = parser.parse(frame, None).context("the command cannot be read")?;
        let node =
            tree.root_node().descendant_for_byte_range(at, at + MARK.len()).context("the command cannot be read")?;
        let is_code = std::iter::successors(Some(node), tree_sitter::Node::parent).any(|outer| {
            ["expansion", "arithmetic_expansion", "heredoc_body", "ERROR"].contains(&outer.kind())
                || outer.kind() == "command_substitution" && frame[outer.start_byte()..].starts_with('`')
        });
        let single = |text: String| text.replace('\'', r"'\''");
        ensure!(!shown(value).contains('\0'), "a value for a command has a NUL in it");
        Ok(match (node.kind(), value) {
            _ if is_code || frame[..at].ends_with('\\') => bail!(UNPLACEABLE),
            ("word", Value::Array(items)) => items.iter().map(|item| quote(&shown(item))).collect::<Vec<_>>().join(" "),
            ("word", Value::Null) => String::new(),
            ("word", _) => quote(&shown(value)),
            ("raw_string", _) => single(shown(value)),
            ("string_content", _) => {
                shown(value).chars().flat_map(|c| "\"$`\\".contains(c).then_some('\\').into_iter().chain([c])).collect()
            }
            ("comment", _) => String::new(),
            _ => bail!(UNPLACEABLE),
        })
    })
}

/// The same for PowerShell. It is followed only as far as its quotation marks, so a value is refused wherever that is not enough.
pub fn powershell(source: &str, scope: &Scope) -> Result<String> {
    use powershell::{DOUBLE, SINGLE};
    const UNSURE: &str =
        "PowerShell cannot be trusted to keep a value as text there; give it as an argument of its own";
    spelled(source, scope, |frame, at, value| {
        let (before, after) = (&frame[..at], frame[at..].split_once('x').map_or("", |(_, rest)| rest));
        let open = before.chars().fold(None, |open: Option<&str>, c| match open {
            None => [SINGLE, DOUBLE].into_iter().find(|marks| marks.contains(c)),
            Some(marks) => (!marks.contains(c)).then_some(marks),
        });
        let opens_here_string =
            before.split('@').skip(1).any(|rest| rest.starts_with(|c| SINGLE.contains(c) || DOUBLE.contains(c)));
        let is_code = ["`", "#", "$(", "${", "--%"].iter().any(|mark| before.contains(mark)) || before.ends_with('$');
        ensure!(!is_code && !opens_here_string && !shown(value).contains('\0'), UNSURE);
        let is_whole = before.ends_with([' ', '(', ',']) && after.chars().next().is_none_or(|c| " ),;|\n".contains(c));
        let is_plain = |text: &str| text.starts_with(char::is_alphanumeric) && quote(text) == text;
        Ok(match (open, value) {
            (Some(SINGLE), _) => powershell::in_single(&shown(value)),
            (Some(_), _) => powershell::in_double(&shown(value)),
            (None, Value::Null) => String::new(),
            (None, Value::Array(items)) if is_whole => {
                items.iter().map(|item| powershell::quote(&shown(item))).collect::<Vec<_>>().join(" ")
            }
            (None, Value::Number(number)) => number.to_string(),
            (None, _) if is_whole => powershell::quote(&shown(value)),
            (None, _) if is_plain(&shown(value)) => shown(value),
            (None, _) => bail!(UNSURE),
        })
    })
}

/// SQL in which each value is a literal, or part of a text or of a name.
pub fn sql(source: &str, scope: &Scope) -> Result<String> {
    spelled(source, scope, |frame, at, value| {
        let open = frame[..at].chars().fold(None, |open, c| match open {
            None => "'\"`".contains(c).then_some(c),
            Some(quote) => (c != quote).then_some(quote),
        });
        let doubled = |quote: char| shown(value).replace(quote, &format!("{quote}{quote}"));
        Ok(match open {
            Some(quote) => doubled(quote),
            None if value.is_number() => format!("({value})"),
            None => format!("'{}'", doubled('\'')),
        })
    })
}

const UNPLACEABLE: &str =
    "a value cannot be kept as text in backticks, a here-document, ${…} or $((…)); pass it as an argument";

/// Python in which each value is a literal, or part of a string.
pub fn python(source: &str, scope: &Scope) -> Result<String> {
    static STRING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r#"#.*|(?s:"""(?:\\.|[^\\])*?"""|\x27{3}(?:\\.|[^\\])*?\x27{3})|"(?:\\.|[^\\"\n])*"|'(?:\\.|[^\\'\n])*'"#,
        )
        .expect("a fixed pattern")
    });
    spelled(source, scope, |frame, at, value| {
        let is_in_string = STRING.find_iter(frame).any(|string| string.range().contains(&at));
        Ok(if is_in_string { escaped(&shown(value)) } else { python_literal(value) })
    })
}

/// `text` as it can stand in any kind of Python string but a raw one.
fn escaped(text: &str) -> String {
    let spell =
        |c: char| if c.is_alphanumeric() || " ./-".contains(c) { c.into() } else { format!("\\U{:08x}", c as u32) };
    text.chars().map(spell).collect()
}

fn python_literal(value: &Value) -> String {
    let field = |(key, value): (&String, &Value)| format!("'{}': {}, ", escaped(key), python_literal(value));
    match value {
        Value::Null => "None".into(),
        Value::Bool(truth) => if *truth { "True" } else { "False" }.into(),
        Value::Number(number) => format!("({number})"),
        Value::String(text) => format!("'{}'", escaped(text)),
        Value::Array(items) => format!("[{}]", items.iter().map(python_literal).collect::<Vec<_>>().join(", ")),
        Value::Object(fields) => format!("{{{}}}", fields.iter().map(field).collect::<String>()),
    }
}
