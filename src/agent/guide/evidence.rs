//! Telling whether files hold what a question asks. Shown a nearby value, a small model gives that instead.

use anyhow::{Context, Result};
use serde_json::json;

use super::attach::Shown;
use crate::agent::{Agent, Ask};
use crate::protocol::{Question, Sink};
use crate::search::{self, Term, words};
use crate::text::one_line;

/// The share that "no line answers it" needs for the files to be withheld.
const DOUBT: f32 = 0.5;
const MAX_LINES: usize = 24;

/// The words of a question that the files lack, if those are what it turns on.
pub fn lacking(
    agent: &Agent,
    ask: &Ask,
    files: &[(String, String)],
    shown: &[Shown],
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
        .flat_map(|file| file.text.lines())
        .filter(|line| line.contains(char::is_alphanumeric))
        .map(|line| one_line(line, 200))
        .collect();
    if absent.is_empty() || lines.is_empty() {
        return Ok(absent);
    }
    if lines.len() > MAX_LINES {
        return Ok(Vec::new());
    }
    let text = agent
        .prompts
        .render("evidence.j2", json!({ "text": lines.join("\n"), "question": one_line(question, 200) }))?;
    let (examples, case) = text.split_once("---").context("prompts/evidence.j2 needs a line of three dashes")?;
    // A line's first word stands for it, so that the choice takes one step.
    let openings = lines.iter().filter_map(|line| line.split(' ').next()).map(|word| format!(" {word}\n"));
    let options = super::look::distinct([" none\n".to_owned()].into_iter().chain(openings));
    let shares = agent.model.choose(
        Question { examples: examples.to_owned(), case: case.to_owned(), options, cancel: ask.cancel.clone() },
        sink,
    )?;
    #[rustfmt::skip] if std::env::var_os("HDEBUG").is_some() { eprintln!("EVIDENCE {absent:?} none={:.2}", shares[0]); } // TEMP
    Ok(if shares[0] > DOUBT { absent } else { Vec::new() })
}
