//! Telling whether files hold what a question asks. Shown a nearby value, a small model gives that instead.

use anyhow::Result;
use serde_json::json;

use crate::agent::{Agent, Ask};
use crate::protocol::Sink;
use crate::search::{self, Term, words};
use crate::text::one_line;
use crate::tools::Table;

// The share that "no line answers it" needs for the files to be withheld.
const DOUBT: f32 = 0.5;
/// Where the question asks for one kind of a thing and the files have another, or for a column that a table lacks.
const DOUBT_OF_KIND: f32 = 0.04;
/// Where "who", "when" or "where" says what is wanted, and the files have most of the rest.
const DOUBT_OF_WORDING: f32 = 0.85;
const MAX_LINES: usize = 24;

/// Whether the question has "policy number", say, and the lines only "account number".
fn is_other_kind(question: &str, absent: &[String], lines: &[String]) -> bool {
    let (question, lines) = (
        words::plain(question),
        lines.iter().map(|line| words::plain(&line.replace(['_', '-'], " "))).collect::<Vec<_>>(),
    );
    let asked: Vec<_> = question.split(' ').map(|word| word.trim_end_matches("'s")).collect();
    let is_qualified = |head: &str| {
        let kinds = lines.iter().filter_map(|line| {
            let tokens: Vec<_> = line.split(' ').map(|word| word.trim_end_matches("'s")).collect();
            let at = tokens.iter().position(|token| *token == head)?;
            Some(at > 0 && !words::listed("common", tokens[at - 1]) && !asked.contains(&tokens[at - 1]))
        });
        kinds.reduce(|a, b| a && b).unwrap_or(false)
    };
    asked.windows(2).any(|pair| {
        absent.iter().any(|word| word.eq_ignore_ascii_case(pair[0]))
            && !words::listed("common", pair[1])
            && is_qualified(pair[1])
    })
}

/// Whether the question is about "my gym membership", say, and the files have neither word.
fn is_unowned(question: &str, absent: &[String]) -> bool {
    let is_absent = |word: &str| absent.iter().any(|other| other.eq_ignore_ascii_case(word));
    let question = words::plain(question);
    let asked: Vec<_> = question.split(' ').collect();
    absent.len() > 1
        && asked.windows(3).any(|run| ["my", "our"].contains(&run[0]) && is_absent(run[1]) && is_absent(run[2]))
}

/// The words of a question that the files lack, if those are what it turns on.
pub fn lacking(
    agent: &Agent,
    ask: &Ask,
    files: &[(String, String)],
    shown: &[&str],
    sink: Sink,
) -> Result<Vec<String>> {
    let question = words::instruction_and_payload(&ask.text).0;
    let is_there = |term: &Term| files.iter().any(|(name, text)| term.is_in(name) || term.is_nearly_in(text));
    let (present, absent): (Vec<_>, Vec<_>) = search::terms(question).into_iter().partition(is_there);
    let names: Vec<_> = absent.iter().filter(|term| term.exact).map(|term| term.word.clone()).collect();
    // No other word can stand for a name or a code.
    if !names.is_empty() && !present.iter().any(|term| term.exact) {
        return Ok(names);
    }
    let absent: Vec<_> = absent.into_iter().map(|term| term.word).collect();
    let lines: Vec<_> = shown
        .iter()
        .flat_map(|text| text.lines())
        .filter(|line| line.contains(char::is_alphanumeric))
        .map(|line| one_line(line, 200))
        .collect();
    if absent.is_empty() || lines.is_empty() {
        return Ok(absent);
    }
    if lines.len() > MAX_LINES {
        return Ok(Vec::new());
    }
    let values = json!({ "text": lines.join("\n"), "question": one_line(question, 200) });
    // A line's first word stands for it, so that the choice takes one step.
    let openings = lines.iter().filter_map(|line| line.split(' ').next()).map(|word| format!(" {word}\n"));
    let options = super::look::distinct([" none\n".to_owned()].into_iter().chain(openings));
    let none = agent.aside(&ask.cancel).choose("evidence.j2", values, options, sink)?;
    let is_open = words::after_opening(question, words::list("open_question")).is_some();
    let are_tables = files.iter().all(|(name, _)| Table::is_named_as_one(name));
    let doubt = match () {
        () if is_other_kind(question, &absent, &lines) || is_unowned(question, &absent) => DOUBT_OF_KIND,
        () if are_tables && !is_open && absent.len() == 1 && present.iter().all(|term| term.exact) => DOUBT_OF_KIND,
        () if is_open && present.len() > absent.len() => DOUBT_OF_WORDING,
        () => DOUBT,
    };
    Ok(if none > doubt { absent } else { Vec::new() })
}
