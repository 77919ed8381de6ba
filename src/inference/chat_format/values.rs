//! Values as models write them: JSON, Python's literals, or with bare keys and a marker for quotes.

use serde_json::{Map, Value};

const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The text ends before what is being read does.
    Ended,
    Differs,
}

pub type Step<T> = Result<T, Stop>;

/// The value at the start of `text`, and what follows it. Between two of `quote` a string stands as it is.
pub fn leading<'a>(text: &'a str, quote: Option<&str>) -> Step<(Value, &'a str)> {
    value(text, quote, 0)
}

fn value<'a>(text: &'a str, quote: Option<&str>, depth: usize) -> Step<(Value, &'a str)> {
    let text = text.trim_start();
    if let Some((quote, inside)) = quote.and_then(|quote| Some((quote, text.strip_prefix(quote)?))) {
        return inside.split_once(quote).map(|(string, rest)| (string.into(), rest)).ok_or(Stop::Ended);
    }
    match text.chars().next().ok_or(Stop::Ended)? {
        _ if depth > MAX_DEPTH => Err(Stop::Differs),
        mark @ ('"' | '\'') => string(&text[1..], mark),
        '[' => {
            let mut list = Vec::new();
            let rest = items(&text[1..], ']', |text| {
                let (item, rest) = value(text, quote, depth + 1)?;
                list.push(item);
                Ok(rest)
            })?;
            Ok((list.into(), rest))
        }
        '{' => {
            let mut fields = Map::new();
            let rest = items(&text[1..], '}', |text| {
                let (key, rest) = key(text, quote, depth + 1)?;
                let (item, rest) = value(rest, quote, depth + 1)?;
                fields.insert(key, item);
                Ok(rest)
            })?;
            Ok((fields.into(), rest))
        }
        _ if quote.is_some_and(|quote| quote.starts_with(text)) => Err(Stop::Ended),
        _ => {
            let end = text.find(|c: char| !c.is_ascii_alphanumeric() && !"+-.".contains(c)).ok_or(Stop::Ended)?;
            let json = match &text[..end] {
                "True" => "true",
                "False" => "false",
                "None" => "null",
                word => word,
            };
            Ok((serde_json::from_str(json).map_err(|_| Stop::Differs)?, &text[end..]))
        }
    }
}

/// A key, and what follows its colon.
fn key<'a>(text: &'a str, quote: Option<&str>, depth: usize) -> Step<(String, &'a str)> {
    let (key, rest) = if text.starts_with(['"', '\'', '<']) {
        let (key, rest) = value(text, quote, depth)?;
        (key.as_str().ok_or(Stop::Differs)?.to_owned(), rest.trim_start())
    } else {
        let (key, rest) = text.split_at(text.find([':', '}', '\n']).ok_or(Stop::Ended)?);
        (key.trim_end().to_owned(), rest)
    };
    Ok((key, after(rest, ':')?))
}

fn after(text: &str, mark: char) -> Step<&str> {
    text.strip_prefix(mark).ok_or(if text.is_empty() { Stop::Ended } else { Stop::Differs })
}

/// Has each item up to `close` read, and gives what follows that.
fn items<'a>(mut text: &'a str, close: char, mut item: impl FnMut(&'a str) -> Step<&'a str>) -> Step<&'a str> {
    loop {
        if let Some(rest) = text.trim_start().strip_prefix(close) {
            return Ok(rest);
        }
        text = item(text.trim_start())?.trim_start();
        if !text.starts_with(close) {
            text = after(text, ',')?;
        }
    }
}

/// The string that ends at the next `mark` which is not escaped.
fn string(text: &str, mark: char) -> Step<(Value, &str)> {
    let (mut json, mut chars) = (String::from('"'), text.chars());
    loop {
        match chars.next().ok_or(Stop::Ended)? {
            c if c == mark => break,
            '\\' => match chars.next().ok_or(Stop::Ended)? {
                '\'' => json.push('\''),
                escaped => json.extend(['\\', escaped]),
            },
            c if c == '"' || c < ' ' => json += &format!("\\u{:04x}", c as u32),
            c => json.push(c),
        }
    }
    json.push('"');
    Ok((serde_json::from_str(&json).map_err(|_| Stop::Differs)?, chars.as_str()))
}
