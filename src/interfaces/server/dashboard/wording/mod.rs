//! Hestia's own errors and notices, as a page words them: with no advice that takes a terminal, and in Chinese if wanted.
//!
//! Both go by the tables in `web/messages`, so a text that is not Hestia's stays as it is.

pub mod cron;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

/// A longer clause is somebody's text, and no message.
const LONGEST: usize = 2000;

static ADVICE: LazyLock<Vec<(Regex, String)>> = LazyLock::new(|| {
    let table: toml::Table =
        toml::from_str(include_str!("../../../../../web/messages/advice.toml")).expect("a fixed table");
    let entry = |(terminal, page): (String, toml::Value)| {
        let pattern = regex::escape(&terminal).replace(r"\{\}", r"([^\s`]+)").replace(r"\{\*\}", "(.+?)");
        let page = page.as_str().unwrap_or_default().replace('{', "${");
        // A sentence that goes takes its full stop with it.
        let pattern = if page.is_empty() { format!(r" ?{pattern}\.?") } else { pattern };
        (Regex::new(&pattern).expect("a fixed pattern"), page)
    };
    table.into_iter().map(entry).collect()
});

#[derive(Deserialize)]
struct Catalogue {
    written: BTreeMap<String, String>,
    composed: BTreeMap<String, String>,
}

static CHINESE: LazyLock<Catalogue> =
    LazyLock::new(|| toml::from_str(include_str!("../../../../../web/messages/zh.toml")).expect("a fixed table"));

static CLAUSE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(.*?)(: |\. |[.:]?\n|[.:]?$)").expect("a fixed pattern"));

pub fn for_page(text: &str) -> String {
    let reword = |text: String, (terminal, page): &(Regex, String)| {
        if terminal.is_match(&text) { terminal.replace_all(&text, page).into_owned() } else { text }
    };
    ADVICE.iter().fold(text.to_owned(), reword).trim_end().to_owned()
}

/// Each clause, and the mark that ends it.
fn clauses(text: &str) -> impl Iterator<Item = [&str; 2]> {
    CLAUSE.captures_iter(text).map(|found| found.extract().1)
}

/// What stands in a text for each `{}` of a pattern, if the rest is the same.
fn values<'a>(pattern: &str, text: &'a str) -> Option<Vec<&'a str>> {
    let Some((first, rest)) = pattern.split_once("{}") else { return (pattern == text).then(Vec::new) };
    let (between, last) = rest.rsplit_once("{}").map_or((None, rest), |(between, last)| (Some(between), last));
    let (mut left, mut found) = (text.strip_prefix(first)?.strip_suffix(last)?, Vec::new());
    for piece in between.into_iter().flat_map(|between| between.split("{}")) {
        let (value, after) = left.split_once(piece)?;
        found.push(value);
        left = after;
    }
    found.push(left);
    Some(found)
}

/// By the entry that has the most of its words. `inner` gives what each value is shown as.
fn clause_in_chinese(clause: &str, inner: fn(&str) -> String) -> Option<String> {
    let entries = CHINESE.written.iter().chain(&CHINESE.composed).filter(|_| clause.len() <= LONGEST);
    let fitting = entries.filter_map(|(english, chinese)| Some((values(english, clause)?, chinese)));
    let (values, chinese) = fitting.min_by_key(|(values, _)| values.concat().len())?;
    let mut parts = chinese.split('{');
    let start = parts.next()?.to_owned();
    parts.enumerate().try_fold(start, |text, (at, part)| {
        let (number, after) = part.split_once('}')?;
        Some(text + &inner(values.get(number.parse().map_or(at, |number: usize| number - 1))?) + after)
    })
}

/// One clause, whose values stay to the letter: somebody may be about to agree to them.
pub fn phrase_in_chinese(phrase: &str) -> String {
    clause_in_chinese(phrase, str::to_owned).unwrap_or_else(|| phrase.to_owned())
}

/// A value of several words may be a message in its turn.
fn value_in_chinese(value: &str) -> String {
    value
        .contains(' ')
        .then(|| clause_in_chinese(value, value_in_chinese))
        .flatten()
        .unwrap_or_else(|| value.to_owned())
}

/// A clause that the catalogue lacks stays in English.
pub fn message_in_chinese(text: &str) -> String {
    let one = |[clause, mark]: [&str; 2]| match clause_in_chinese(clause, value_in_chinese) {
        Some(chinese) => chinese + &mark.replace(' ', "").replace('.', "。").replace(':', "："),
        None => format!("{clause}{mark}"),
    };
    clauses(text).map(one).collect()
}
