//! An answer that stands in for an action. Code knows what has not happened, and the local model says whether it was meant to.

use anyhow::Result;
use serde_json::{Value, json};

use super::Review;
use crate::agent::tools::tables;
use crate::agent::turn::preamble::Local;
use crate::agent::turn::{briefing, failures};
use crate::base::protocol::{Outcome, Sink, Step};
use crate::base::text::one_line;

/// The model's share from which it is believed.
const BELIEVED: f32 = 0.6;
/// How much of the request and of the answer it reads.
const READ_CHARS: usize = 300;
/// The options of `prompts/needs.j2`.
const NEEDS: [&str; 4] = ["change", "run", "count", "words"];
const RUNNING: [&str; 2] = ["terminal", "python"];

/// Whether the answer is the local model's, and nobody has refused it a call.
fn is_open(Review { agent, turn, .. }: Review) -> bool {
    let is_refused = |step: &Step| matches!(step.outcome, Outcome::Blocked | Outcome::Held);
    agent.model.provider().is_none() && !agent.tools.is_empty() && !turn.steps.iter().any(is_refused)
}

/// A tool that has not been called, and whose name is written with arguments after it.
pub fn call_as_prose(review: Review, answer: &str, _: Sink) -> Result<Option<Value>> {
    let Review { agent, session, turn, .. } = review;
    let is_written = |name: &&str| {
        let is_call = format!(r#"(?:^|[^\w.]){name}\s?\(\s*(?:["'{{]|\w+\s*=)|"name":\s*"{name}""#);
        answer.contains(name)
            && regex::Regex::new(&is_call).is_ok_and(|call| call.is_match(answer))
            && turn.steps.iter().all(|step| step.call.name != *name)
            // The user or a file may speak of a function that has the same name.
            && !super::sources::all(review).contains(&format!("{name}("))
            && !session.messages.iter().any(|own| own.is_request() && own.content.contains(name))
    };
    let name = agent.offered().map(|tool| tool.spec().name.as_str()).find(is_written);
    Ok(name.filter(|_| is_open(review)).map(|name| json!({ "name": name })))
}

/// Whether the answer says that something went wrong or was not found.
fn admits(review: Review, answer: &str, sink: Sink) -> Result<bool> {
    let values = json!({ "answer": one_line(answer, READ_CHARS) });
    Ok(review.agent.side_query(&review.ask.cancel).weigh(
        "admits.j2",
        values,
        &["problem", "result", "promise"],
        sink,
    )?[0]
        > 1.0 - BELIEVED)
}

/// Whether the model judges that the request takes one of some of `NEEDS`. It is asked once in a turn.
fn needs(Review { agent, ask, turn, .. }: Review, wanted: &[&str], sink: Sink) -> Result<bool> {
    if turn.needs.get().is_none() {
        let values = json!({ "request": one_line(&ask.text, READ_CHARS) });
        drop(turn.needs.set(agent.side_query(&ask.cancel).weigh("needs.j2", values, &NEEDS, sink)?));
    }
    let shares = NEEDS.iter().zip(turn.needs.get().into_iter().flatten()).filter(|(own, _)| wanted.contains(own));
    Ok(shares.map(|(_, share)| share).sum::<f32>() >= BELIEVED)
}

/// The tools for changes and runs that a local model has been shown in full. Left to itself, it makes a name up.
fn acting(Review { agent, .. }: Review) -> Result<Vec<String>> {
    let Local { mut shown, .. } = agent.prompts.data("local.toml")?;
    shown.retain(|name| agent.tool(name).is_some_and(|tool| !tool.read_only()));
    Ok(shown)
}

/// The last call has failed, and the answer does not say so. A query, or a change to a file that is there, fails only
/// by being miswritten, so it is worth another try.
pub fn false_success(review: Review, answer: &str, sink: Sink) -> Result<Option<Value>> {
    let Some(last) = review.turn.steps.last().filter(|last| last.outcome == Outcome::Error && is_open(review)) else {
        return Ok(None);
    };
    let path = last.call.arguments["path"].as_str().and_then(|path| review.agent.cx.workspace.resolve(path).ok());
    let is_miswritten = last.call.name == "sql"
        || path.is_some_and(|path| path.is_file())
            && review.agent.tool(&last.call.name).is_some_and(|tool| !tool.read_only());
    Ok((is_miswritten || !admits(review, answer, sink)?)
        .then(|| json!({ "call": failures::describe(&last.call), "cause": failures::cause(last) })))
}

/// A change or a run was asked for, and the answer only talks of it.
pub fn undone(review: Review, answer: &str, sink: Sink) -> Result<Option<Value>> {
    let Review { agent, ask, turn, .. } = review;
    let acts = |step: &&Step| agent.tool(&step.call.name).is_none_or(|tool| !tool.read_only());
    let (runs, others): (Vec<_>, Vec<_>) =
        turn.steps.iter().filter(acts).partition(|step| RUNNING.contains(&&*step.call.name));
    let has_acted = others.iter().any(|step| step.outcome == Outcome::Ok) || !turn.changed.is_empty();
    // A file that the request names may still not be there.
    let is_owed = || {
        let listing = agent.cx.workspace.list(agent.cx.workspace.root()).files;
        let missing = briefing::named(&agent.cx, &listing, &ask.text).missing;
        missing.iter().any(|name| turn.changed.iter().all(|(own, _)| !own.ends_with(name)))
    };
    if !is_open(review) || agent.offered().all(|tool| tool.read_only()) || has_acted && !is_owed() {
        return Ok(None);
    }
    let is_wanted = match () {
        () if is_owed() => needs(review, &["change", "run", "count"], sink)?,
        () if runs.is_empty() => needs(review, &["change", "run"], sink)?,
        () => needs(review, &["change"], sink)?,
    };
    let is_undone = is_wanted && !admits(review, answer, sink)?;
    is_undone.then(|| Ok(json!({ "tools": acting(review)? }))).transpose()
}

/// Rows or lines were to be counted, added up or ranked, and the model has done that in its head.
pub fn in_its_head(review: Review, answer: &str, sink: Sink) -> Result<Option<Value>> {
    let Review { agent, session, turn, .. } = review;
    let is_exact = |step: &Step| step.call.name != "read_file" && step.call.name != "list_files";
    let read = turn.steps.iter().filter_map(|step| step.call.arguments["path"].as_str());
    let files: Vec<_> = session.messages.iter().flat_map(|own| &own.files).map(String::as_str).chain(read).collect();
    let Some(file) = files.last().filter(|_| is_open(review) && !turn.steps.iter().any(is_exact)) else {
        return Ok(None);
    };
    let tool = if tables::is_table(file) { "sql" } else { "search_files" };
    let is_counted = agent.tool(tool).is_some() && needs(review, &["count"], sink)? && !admits(review, answer, sink)?;
    Ok(is_counted.then(|| json!({ "tool": tool })))
}
