//! The templates, which escape every value, and their translation.

use std::collections::HashMap;
use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use axum::http::{HeaderMap, header};
use minijinja::value::{Serde, Value};
use minijinja::{Environment, State};

use super::super::guard::text;
use super::auth::cookie;
use super::wording;
use crate::base::text::size;

macro_rules! pages {
    ($($name:literal),*) => { &[$((concat!($name, ".html"), include_str!(concat!("../../../../web/pages/", $name, ".html")))),*] };
}

const PAGES: &[(&str, &str)] = pages!(
    "layout",
    "parts",
    "chat",
    "turn",
    "memory",
    "skills",
    "growth",
    "library",
    "models",
    "usage",
    "operations",
    "inbox",
    "detail",
    "passage",
    "find",
    "error",
    "locked"
);

/// By the English.
static CHINESE: LazyLock<HashMap<String, String>> =
    LazyLock::new(|| toml::from_str(include_str!("../../../../web/zh.toml")).expect("a fixed table"));

static TEMPLATES: LazyLock<Result<Environment<'static>, minijinja::Error>> =
    LazyLock::new(|| {
        let mut jinja = Environment::new();
        PAGES.iter().try_for_each(|(name, source)| jinja.add_template(name, source))?;
        jinja.add_function("t", |state: &State, english: &str, value: Option<Value>| {
            translated(state, english).replace("{}", &value.map(|value| value.to_string()).unwrap_or_default())
        });
        jinja.add_filter("told", |state: &State, message: &str| told(message, is_chinese(state)));
        jinja.add_filter("phrase", |state: &State, phrase: &str| {
            if is_chinese(state) { wording::phrase_in_chinese(phrase) } else { phrase.to_owned() }
        });
        jinja.add_filter("for_page", wording::for_page);
        jinja.add_function("link", link);
        jinja.add_filter("markdown", |state: &State, text: &str| {
            Value::from_safe_string(super::markdown::html(text, translated(state, "Copy")))
        });
        jinja.add_filter("size", size);
        jinja.add_filter("figure", |number: i64| indicatif::HumanCount(number.unsigned_abs()).to_string());
        jinja.add_filter("percent", |share: f64| format!("{:.0}%", 100.0 * share));
        jinja.add_filter("when", |stamp: &str| {
            let local = |time: jiff::Timestamp| {
                time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %R").to_string()
            };
            stamp.parse().map_or(stamp.to_owned(), local)
        });
        // A person who approves a text has to see the characters that would hide a part of it.
        jinja.add_filter("printable", |text: &str| crate::base::text::printable(text));
        Ok(jinja)
    });

fn is_chinese(state: &State) -> bool {
    state.lookup("lang").is_some_and(|language| language.as_str() == Some("zh"))
}

fn translated<'a>(state: &State, english: &'a str) -> &'a str {
    CHINESE.get(english).filter(|_| is_chinese(state)).map_or(english, String::as_str)
}

fn told(message: &str, is_chinese: bool) -> String {
    let english = wording::for_page(message);
    if is_chinese { wording::message_in_chinese(&english) } else { english }
}

/// A query with the entries of each map, of which a later one wins. Empty ones are left out.
fn link(first: Value, second: Option<Value>) -> Result<String, minijinja::Error> {
    let mut pairs = std::collections::BTreeMap::new();
    for map in [first].into_iter().chain(second) {
        for key in map.try_iter()? {
            pairs.insert(key.to_string(), map.get_item(&key)?.to_string());
        }
    }
    pairs.retain(|_, value| !value.is_empty());
    Ok(format!("?{}", url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()))
}

/// A browser's language and theme.
#[derive(Clone, Copy)]
pub struct Look {
    language: &'static str,
    theme: &'static str,
}

impl Look {
    pub fn of(headers: &HeaderMap) -> Self {
        let wanted = Some(cookie(headers, "hestia-lang"))
            .filter(|own| !own.is_empty())
            .unwrap_or(text(headers, header::ACCEPT_LANGUAGE));
        let theme = ["light", "dark"].into_iter().find(|theme| *theme == cookie(headers, "hestia-theme"));
        Self { language: if wanted.starts_with("zh") { "zh" } else { "en" }, theme: theme.unwrap_or("") }
    }

    /// One of Hestia's own messages.
    pub fn told(self, message: &str) -> String {
        told(message, self.language == "zh")
    }

    pub fn render(self, name: &str, mut facts: serde_json::Value) -> Result<String> {
        (facts["lang"], facts["theme"]) = (self.language.into(), self.theme.into());
        let jinja = TEMPLATES.as_ref().map_err(|error| anyhow!("{error}"))?;
        Ok(jinja.get_template(&format!("{name}.html"))?.render(Serde(&facts))?)
    }
}

#[test]
fn every_phrase_has_its_chinese() {
    let phrase = regex::Regex::new(r#"\bt\((?:"([^"]+)"|'([^']+)')"#).unwrap();
    let used: Vec<_> = PAGES
        .iter()
        .flat_map(|(_, source)| phrase.captures_iter(source))
        .map(|found| found.extract::<1>().1[0])
        .collect();
    let lacks = |english: &&&str| CHINESE.get(**english).is_none_or(|own| own.contains("{}") != english.contains("{}"));
    assert_eq!(used.iter().filter(lacks).collect::<Vec<_>>(), [&""; 0]);
    assert!(used.len() > 100 && TEMPLATES.is_ok());
}
