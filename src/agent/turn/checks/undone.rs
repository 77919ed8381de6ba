//! A change or a run was asked for, and the reply only talks of it, or makes one of another kind.

use anyhow::Result;
use serde_json::{Value, json};

use super::Review;
use super::changes::{MOST_WORDS, taken_out};
use super::claims::{is_open, offered};
use super::judgement::{BELIEVED, CLEAR, SURE, gist};
use crate::agent::tools::tables;
use crate::agent::turn::briefing::{self, Named};
use crate::agent::turn::preamble::Local;
use crate::base::protocol::{Outcome, Sink, Step, Tool};
use crate::base::text::tokens::has_word;

const RUNNING: [&str; 2] = ["terminal", "python"];
/// These make no file.
const EDITING: [&str; 2] = ["edit_file", "add_line"];
/// How many of a request's files are looked through.
const MOST_FILES: usize = 8;

pub fn undone(review: Review, answer: &str, sink: Sink) -> Result<Option<Value>> {
    let Review { agent, ask, turn, .. } = review;
    if !is_open(review) || agent.offered().all(|tool| tool.read_only()) {
        return Ok(None);
    }
    let acts = |step: &&Step| agent.tool(&step.call.name).is_none_or(|tool| !tool.read_only());
    let runs = |step: &Step| RUNNING.contains(&&*step.call.name);
    let last = turn.steps.iter().rfind(acts);
    let has_changed = turn.steps.iter().filter(acts).any(|step| !runs(step) && step.outcome == Outcome::Ok)
        || !turn.changed.is_empty();
    // The first is advised, since a small model's own program often draws the wrong thing.
    let drawing = offered(review, vec!["plot".into(), RUNNING[1].into()]);
    if !has_changed && !drawing.is_empty() && review.needs(&["picture"], sink)? {
        let owed = json!({ "is_picture": true, "named": drawing[..1], "tools": drawing });
        return Ok((!review.is_excused(answer, sink)?).then_some(owed));
    }
    let Named { mut files, mut missing } = briefing::named_now(&agent.cx, &ask.text);
    let is_untouched = |name: &String| turn.changed.iter().all(|(own, _)| !own.ends_with(name));
    files.retain(is_untouched);
    missing.retain(is_untouched);
    if let Some(name) = first_to_change(review, files, sink)? {
        let owed = json!({ "file": name, "named": ["edit_file"], "tools": ["edit_file"] });
        return Ok((!review.is_excused(answer, sink)?).then_some(owed));
    }
    let has_crashed = !has_changed && last.is_some_and(|last| runs(last) && last.outcome == Outcome::Error);
    let wanted: &[_] = match last {
        _ if !missing.is_empty() => &["change", "both", "run", "count"],
        Some(last) if has_changed && runs(last) || super::unfinished::is_under_way(review) => return Ok(None),
        _ if has_changed && turn.steps.iter().any(|step| runs(step) && step.outcome == Outcome::Error) => {
            &["both", "run"]
        }
        _ if has_changed => &["both"],
        _ if has_crashed => &["change", "both"],
        Some(last) if runs(last) => &["change"],
        _ => &["change", "both", "run"],
    };
    let is_owed = if has_changed { review.needs(wanted, sink)? } else { review.orders(wanted, sink)? }
        || has_crashed && review.judge("mends.j2", ["repair", "report"], sink)? >= CLEAR
        || missing.iter().any(|name| answer.contains(name))
            && review.asker().judge("saved.j2", json!({ "answer": gist(answer) }), ["action", "information"], sink)?
                >= BELIEVED;
    if !is_owed || !review.is_sound(sink)? || review.is_excused(answer, sink)? {
        return Ok(None);
    }
    let is_run = missing.is_empty() && !has_crashed && (has_changed || review.needs(&["run"], sink)?);
    let named = match () {
        () if is_run => offered(review, vec![RUNNING[0].into()]),
        () if has_crashed => offered(review, vec!["edit_file".into(), "write_file".into()]),
        // A request of several steps is of no one kind.
        () if has_changed || missing.len() > 1 => offered(review, Local::of(agent)?.acting),
        () => acting(review, !missing.is_empty(), sink)?,
    };
    let mut named = if missing.is_empty() { named } else { making(review, named, &missing, has_changed) };
    named.extend(agent.occasional(ask).map(|tool| tool.spec().name.clone()));
    let reading = (!is_run && !review.has_sources()).then(|| "read_file".to_owned());
    let remote = turn.remote.iter().map(|tool| tool.spec().name.clone());
    let tools: Vec<_> = named.iter().cloned().chain(reading).chain(remote).collect();
    Ok((!named.is_empty())
        .then(|| json!({ "is_run": is_run, "unmade": has_changed.then_some(missing), "named": named, "tools": tools })))
}

/// Those of some tools that can make files which are missing, with the likeliest first. A command is always among
/// them: held to writing, a model makes up what a program would have printed.
fn making(review: Review, mut tools: Vec<String>, missing: &[String], has_changed: bool) -> Vec<String> {
    // Rows that have been queried are better written by code than copied out.
    let has_rows = review.turn.steps.iter().any(|step| step.call.name == "sql" && step.outcome == Outcome::Ok);
    let export = (has_rows && missing.iter().all(|name| tables::is_table(name))).then_some("export_table");
    // A schedule that is named to the model gets used.
    tools.retain(|name| !EDITING.contains(&name.as_str()) && (!has_changed || name != "schedule"));
    let all = export.map(String::from).into_iter().chain(tools).chain(["write_file".into(), RUNNING[0].into()]);
    offered(review, briefing::distinct(all))
}

/// The first of some files that has a word which the turn's edits took out of another, and that the model judges is
/// to be changed too. Its judgement alone would have a test changed along with the program.
fn first_to_change(review: Review, files: Vec<String>, sink: Sink) -> Result<Option<String>> {
    let gone =
        review.turn.steps.iter().filter(|step| step.outcome == Outcome::Ok).flat_map(|step| taken_out(&step.call));
    let (gone, cx): (Vec<_>, _) = (gone.take(MOST_WORDS).collect(), &review.agent.cx);
    let has_one = |name: &String| {
        !gone.is_empty()
            && !cx.is_guarded(name)
            && cx.open(name).is_ok_and(|file| gone.iter().any(|word| has_word(&file.text, word)))
    };
    for name in files.into_iter().take(MOST_FILES).filter(has_one) {
        let values = json!({ "request": gist(&review.ask.text), "name": name });
        if review.asker().judge("fates.j2", values, ["changed", "read"], sink)? >= SURE {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

/// The tools for the request's kind of change, or else those for any. If a file is to be made, it is no mere edit.
fn acting(review: Review, makes: bool, sink: Sink) -> Result<Vec<String>> {
    let can = |tools: &Vec<String>| tools.iter().any(|name| !makes || !EDITING.contains(&name.as_str()));
    let own = review.kind(sink)?.map(|(_, tools)| offered(review, tools.clone())).filter(can);
    Ok(own.unwrap_or(Local::of(review.agent)?.acting))
}
