//! A change or a run was asked for, and the reply only talks of it, or makes one of another kind.

use anyhow::Result;
use serde_json::{Value, json};

use super::Review;
use super::claims::{BELIEVED, SURE, gist, is_excused, is_open, needs, offered};
use crate::agent::turn::briefing::{self, Named};
use crate::agent::turn::preamble::Local;
use crate::base::protocol::{Outcome, Sink, Step, Tool, ToolCall};
use crate::base::text::tokens::has_word;

const RUNNING: [&str; 2] = ["terminal", "python"];
/// How many of a request's files are looked through, and for how many words.
const MOST_FILES: usize = 8;
const MOST_WORDS: usize = 20;
/// The share that a kind of change needs. With less, the model may have taken a line to be deleted for a file.
const CLEAR: f32 = 0.8;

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
    if !has_changed && !drawing.is_empty() && needs(review, &["picture"], sink)? {
        let owed = json!({ "is_picture": true, "named": drawing[..1], "tools": drawing });
        return Ok((!is_excused(review, answer, sink)?).then_some(owed));
    }
    let listing = agent.cx.workspace.list(agent.cx.workspace.root()).files;
    let Named { mut files, mut missing } = briefing::named(&agent.cx, &listing, &ask.text);
    let is_untouched = |name: &String| turn.changed.iter().all(|(own, _)| !own.ends_with(name));
    files.retain(is_untouched);
    missing.retain(is_untouched);
    if let Some(name) = first_to_change(review, files, sink)? {
        let owed = json!({ "file": name, "named": ["edit_file"], "tools": ["edit_file"] });
        return Ok((!is_excused(review, answer, sink)?).then_some(owed));
    }
    let has_crashed = !has_changed && last.is_some_and(|last| runs(last) && last.outcome == Outcome::Error);
    let wanted: &[_] = match last {
        _ if !missing.is_empty() => &["change", "both", "run", "count"],
        Some(last) if has_changed && runs(last) => return Ok(None),
        _ if has_changed && turn.steps.iter().any(|step| runs(step) && step.outcome == Outcome::Error) => {
            &["both", "run"]
        }
        _ if has_changed => &["both"],
        _ if has_crashed => &["change", "both"],
        Some(last) if runs(last) => &["change"],
        _ => &["change", "both", "run"],
    };
    let is_owed = needs(review, wanted, sink)?
        || has_crashed && wants_repair(review, sink)?
        || missing.iter().any(|name| answer.contains(name))
            && review.asker().judge("saved.j2", json!({ "answer": gist(answer) }), ["saved", "explained"], sink)?
                >= BELIEVED;
    if !is_owed || is_excused(review, answer, sink)? {
        return Ok(None);
    }
    let is_run = missing.is_empty() && !has_crashed && (has_changed || needs(review, &["run"], sink)?);
    let mut named = match () {
        () if is_run => offered(review, vec![RUNNING[0].into()]),
        () if has_crashed => offered(review, vec!["edit_file".into(), "write_file".into()]),
        // A request of several steps is of no one kind.
        () if has_changed || missing.len() > 1 => offered(review, Local::of(agent)?.acting),
        () => acting(review, sink)?,
    };
    if !missing.is_empty() {
        // An edit makes no file, and a schedule that is named to the model gets used.
        named.retain(|name| !has_changed || name != "schedule");
        named.retain(|name| !["edit_file", "add_line", "write_file"].contains(&name.as_str()));
        let at = named.iter().take_while(|name| *name == RUNNING[0]).count();
        named.splice(at..at, offered(review, vec!["write_file".into()]));
    }
    if turn.helps.contains(&"skills") && turn.followed.is_none() && turn.skill.is_none() {
        // One has been offered, which the model has judged to suit.
        named = [offered(review, vec!["skill".into()]), named].concat();
    }
    named.extend(agent.occasional(ask).map(|tool| tool.spec().name.clone()));
    let reading = (!is_run && !review.has_sources()).then(|| "read_file".to_owned());
    let remote = turn.remote.iter().map(|tool| tool.spec().name.clone());
    let tools: Vec<_> = named.iter().cloned().chain(reading).chain(remote).collect();
    Ok((!named.is_empty())
        .then(|| json!({ "is_run": is_run, "unmade": has_changed.then_some(missing), "named": named, "tools": tools })))
}

fn wants_repair(review: Review, sink: Sink) -> Result<bool> {
    let request = json!({ "request": gist(&review.ask.text) });
    Ok(review.asker().judge("mends.j2", request, ["repair", "report"], sink)? >= CLEAR)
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

/// The kind of change that the model judges is wanted, with its tools, if that is clear.
pub(super) fn kind(review: Review, sink: Sink) -> Result<Option<(String, Vec<String>)>> {
    let Local { changes, .. } = Local::of(review.agent)?;
    if changes.is_empty() || !review.agent.has_help("change_kinds") {
        return Ok(None);
    }
    let kinds: Vec<_> = changes.keys().map(String::as_str).collect();
    let shares = review.asker().weigh("changes.j2", json!({ "request": gist(&review.ask.text) }), &kinds, sink)?;
    Ok(changes.into_iter().zip(shares).find(|(_, share)| *share >= CLEAR).map(|(kind, _)| kind))
}

/// The tools for the request's kind of change, or else those for any.
fn acting(review: Review, sink: Sink) -> Result<Vec<String>> {
    let own = kind(review, sink)?.map(|(_, tools)| offered(review, tools)).filter(|tools| !tools.is_empty());
    Ok(own.unwrap_or(Local::of(review.agent)?.acting))
}

/// The turn's first edit takes words out, where the model judges that something was only to be added.
pub fn overwrites(review: Review, calls: &[ToolCall], sink: Sink) -> Result<Option<Value>> {
    let Review { turn, .. } = review;
    let is_first = turn.steps.iter().all(|step| step.call.name != "edit_file")
        && turn.helps.iter().all(|name| !["undone", "overwrites"].contains(name));
    let gone: Vec<_> = calls.iter().flat_map(taken_out).take(MOST_WORDS).collect();
    let is_wrong =
        is_first && is_open(review) && !gone.is_empty() && kind(review, sink)?.is_some_and(|(own, _)| own == "add");
    Ok(is_wrong
        .then(|| json!({ "words": gone, "tools": offered(review, vec!["add_line".into(), "edit_file".into()]) })))
}

/// A command that had to be urged is to be left running, which needs approval, where the model judges it to be quick.
pub fn is_needlessly_left(review: Review, call: &ToolCall, sink: Sink) -> Result<bool> {
    let (is_left, request) = (call.name == RUNNING[0] && call.arguments["background"] == true, gist(&review.ask.text));
    Ok(is_left
        && is_open(review)
        && review.asker().judge("lasts.j2", json!({ "request": request }), ["foreground", "background"], sink)?
            >= CLEAR)
}

/// The words that a call takes out of a file, if it is an edit.
fn taken_out(call: &ToolCall) -> impl Iterator<Item = &str> {
    let text = |key: &str| call.arguments[key].as_str().filter(|_| call.name == "edit_file").unwrap_or_default();
    let (old, new) = (text("old"), text("new"));
    old.split(|c: char| !c.is_alphanumeric() && c != '_').filter(move |word| word.len() > 2 && !has_word(new, word))
}
