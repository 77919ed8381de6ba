//! The templates, which escape every value, and their translation.

use std::collections::HashMap;
use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use axum::http::{HeaderMap, header};
use minijinja::value::{Serde, Value};
use minijinja::{Environment, State};

use super::super::guard::text;
use super::auth::cookie;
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

static TEMPLATES: LazyLock<Result<Environment<'static>, minijinja::Error>> = LazyLock::new(|| {
    let mut jinja = Environment::new();
    PAGES.iter().try_for_each(|(name, source)| jinja.add_template(name, source))?;
    jinja.add_function("t", |state: &State, english: &str, value: Option<Value>| {
        translated(state, english).replace("{}", &value.map(|value| value.to_string()).unwrap_or_default())
    });
    jinja.add_function("link", link);
    jinja.add_filter("markdown", |state: &State, text: &str| {
        Value::from_safe_string(super::markdown::html(text, translated(state, "Copy")))
    });
    jinja.add_filter("size", size);
    jinja.add_filter("figure", |number: i64| indicatif::HumanCount(number.unsigned_abs()).to_string());
    jinja.add_filter("percent", |share: f64| format!("{:.0}%", 100.0 * share));
    jinja.add_filter("when", |stamp: &str| {
        let local =
            |time: jiff::Timestamp| time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %R").to_string();
        stamp.parse().map_or(stamp.to_owned(), local)
    });
    // A person who approves a text has to see the characters that would hide a part of it.
    jinja.add_filter("printable", |text: &str| crate::base::text::printable(text));
    Ok(jinja)
});

fn translated<'a>(state: &State, english: &'a str) -> &'a str {
    let is_chinese = state.lookup("lang").is_some_and(|language| language.as_str() == Some("zh"));
    CHINESE.get(english).filter(|_| is_chinese).map_or(english, String::as_str)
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

fn without(text: &str, goes: impl Fn(&str) -> bool) -> String {
    let sentences = text.split_inclusive('\n').flat_map(|line| line.split_inclusive(". "));
    let kept: String = sentences.enumerate().filter(|(at, own)| *at == 0 || !goes(own)).map(|(_, own)| own).collect();
    kept.trim_end().to_owned()
}

/// A text without the advice that is for a terminal.
pub fn without_commands(text: &str) -> String {
    without(text, |sentence| sentence.contains("`hestia ") || sentence.contains("hestia approvals "))
}

/// The same for one of Hestia's own messages, in which a flag is such advice too.
pub fn for_page(text: &str) -> String {
    without(&without_commands(text), |sentence| {
        sentence.split([' ', '`']).any(|word| word.starts_with("--") && word.len() > 3)
    })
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

    /// An error, in Chinese if that is wanted and there.
    pub fn told(self, error: &str) -> String {
        let english = for_page(error);
        CHINESE.get(english.trim_end_matches('.')).filter(|_| self.language == "zh").cloned().unwrap_or(english)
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

#[test]
fn a_page_gets_the_cause_without_the_command() {
    assert_eq!(for_page("There is no run 4. `hestia cron history` shows them"), "There is no run 4.");
    assert_eq!(for_page("a.txt has changed.\nAdd --force to go on"), "a.txt has changed.");
    assert_eq!(without_commands("Done. Run it with --verbose."), "Done. Run it with --verbose.");
}
