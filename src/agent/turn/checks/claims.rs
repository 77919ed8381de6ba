//! An answer that stands in for an action. Code knows what has not happened, and the local model says whether it was meant to.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Review, sources};
use crate::agent::tools::tables;
use crate::agent::turn::preamble::Local;
use crate::agent::turn::{briefing, failures};
use crate::base::protocol::{Outcome, Sink, Step, ToolCall};
use crate::base::text::{head, one_line, tail};
use crate::inference::side_query::SideQuery;
use crate::knowledge::extract::Format;

/// The model's share from which it is believed.
pub(super) const BELIEVED: f32 = 0.6;
/// The same, where that goes against a call which it has chosen to make.
pub(super) const SURE: f32 = 0.9;
/// How much of the request and of the answer it reads.
const READ_CHARS: usize = 300;
/// The options of `prompts/needs.j2`.
const NEEDS: [&str; 7] = ["change", "both", "run", "count", "picture", "page", "words"];
/// The options of `prompts/admits.j2`.
const REPORTS: [&str; 4] = ["missing", "fault", "promise", "result"];
/// How often a model is urged on through a form.
const MOST_FIELDS: usize = 8;
const OPEN: &str = "browser_open";

/// Whether the answer is the local model's, and nobody has refused it a call.
pub(super) fn is_open(Review { agent, turn, .. }: Review) -> bool {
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
            && !sources::all(review).contains(&format!("{name}("))
            && !session.messages.iter().any(|own| own.is_request() && own.content.contains(name))
    };
    let name = agent.offered().map(|tool| tool.spec().name.as_str()).find(is_written);
    Ok(name.filter(|_| is_open(review)).map(|name| json!({ "name": name, "tools": [name] })))
}

/// The start and the end of a text, which is where it says what it wants or what has come of it.
pub(super) fn gist(text: &str) -> String {
    let half = if text.is_ascii() { READ_CHARS / 2 } else { READ_CHARS };
    let ends =
        if text.len() > 2 * half { format!("{} … {}", head(text, half), tail(text, half)) } else { text.into() };
    one_line(&ends, 2 * READ_CHARS)
}

/// The share with which an answer reports one of some of `REPORTS`.
fn reports(asker: SideQuery, answer: &str, wanted: &[&str], sink: Sink) -> Result<f32> {
    let shares = asker.weigh("admits.j2", json!({ "answer": gist(answer) }), &REPORTS, sink)?;
    Ok(REPORTS.iter().zip(shares).filter(|(own, _)| wanted.contains(own)).map(|(_, share)| share).sum())
}

/// Whether an answer plainly says that its job could not be done, for want of something.
pub fn gives_up(asker: SideQuery, answer: &str) -> bool {
    reports(asker, answer, &["missing"], &mut drop).is_ok_and(|share| share >= BELIEVED)
}

/// Whether the answer says that what the job needs is not there.
pub(super) fn is_excused(review: Review, answer: &str, sink: Sink) -> Result<bool> {
    Ok(reports(review.asker(), answer, &["missing"], sink)? > 1.0 - BELIEVED)
}

/// The share with which the model judges that the request takes one of some of `NEEDS`. It is asked once in a turn.
fn share(Review { agent, ask, turn, .. }: Review, wanted: &[&str], sink: Sink) -> Result<f32> {
    if turn.needs.get().is_none() {
        let values = json!({ "request": gist(&ask.text) });
        drop(turn.needs.set(agent.side_query(&ask.cancel).weigh("needs.j2", values, &NEEDS, sink)?));
    }
    let shares = NEEDS.iter().zip(turn.needs.get().into_iter().flatten()).filter(|(own, _)| wanted.contains(own));
    Ok(shares.map(|(_, share)| share).sum())
}

pub(super) fn needs(review: Review, wanted: &[&str], sink: Sink) -> Result<bool> {
    Ok(share(review, wanted, sink)? >= BELIEVED)
}

/// Those of some tools that the agent has.
pub(super) fn offered(Review { agent, .. }: Review, mut names: Vec<String>) -> Vec<String> {
    names.retain(|name| agent.tool(name).is_some());
    names
}

/// The last call has failed, and the answer does not say so. A query, or a change to a file that is there, fails only
/// by being miswritten, so it is worth another try. So is a change that failed in a tool which the model knows only by name.
pub fn false_success(review: Review, answer: &str, sink: Sink) -> Result<Option<Value>> {
    let Some(last) = review.turn.steps.last().filter(|last| last.outcome == Outcome::Error && is_open(review)) else {
        return Ok(None);
    };
    let path = last.call.arguments["path"].as_str().and_then(|path| review.agent.cx.workspace.resolve(path).ok());
    let (Local { shown, described, .. }, name) = (Local::of(review.agent)?, &last.call.name);
    let is_unseen = review.agent.tool(name).is_some() && !shown.contains(name) && !described.contains(name);
    let is_miswritten = name == "sql"
        || path.is_some_and(|path| path.is_file()) && review.agent.tool(name).is_some_and(|tool| !tool.read_only());
    let has_slipped = is_unseen && needs(review, &["change", "both"], sink)?;
    if !is_miswritten && !has_slipped && reports(review.asker(), answer, &["missing", "fault"], sink)? > 1.0 - BELIEVED
    {
        return Ok(None);
    }
    let mut tools: Vec<_> = shown.iter().chain((!is_unseen).then_some(name)).collect();
    if super::ends_on_repeat(&review.turn.steps) {
        // The tool that it is stuck on may be the wrong one. An edit is mended by being written out.
        tools.retain(|own| *own != name || name == "edit_file");
    }
    if failures::is_missed_edit(last) && !briefing::unmade(&review.agent.cx, &review.ask.text).is_empty() {
        tools.retain(|own| *own != name);
    }
    if is_unseen
        && is_miswritten
        && let Some((_, suited)) = super::undone::kind(review, sink)?
    {
        tools.retain(|own| suited.contains(own));
    }
    // No file puts a page right.
    if name.starts_with("browser_") {
        tools =
            review.agent.offered().map(|tool| &tool.spec().name).filter(|own| own.starts_with("browser_")).collect();
    }
    Ok(Some(json!({ "call": last.call.summary(), "cause": failures::cause(last), "tools": tools })))
}

/// Something was to be sent on a web page, and nothing there has been clicked.
pub fn unsubmitted(review: Review, answer: &str, sink: Sink) -> Result<Option<Value>> {
    let Review { agent, ask, turn, .. } = review;
    let last = turn.steps.iter().rfind(|step| step.call.name.starts_with("browser_"));
    let next: &[_] = match last.map(|step| (step.call.name.as_str(), step.outcome)) {
        None if agent.occasional(ask).any(|tool| tool.spec().name == OPEN) => &[OPEN],
        Some((OPEN, Outcome::Ok) | ("browser_type", _)) => &["browser_type", "browser_click"],
        _ => return Ok(None),
    };
    let may_urge = is_open(review) && turn.helps.iter().filter(|name| **name == "unsubmitted").count() < MOST_FIELDS;
    let is_owed = may_urge
        && needs(review, &["page"], sink)?
        && (last.is_none_or(|last| last.outcome != Outcome::Ok) || !is_excused(review, answer, sink)?);
    Ok(is_owed.then(|| json!({ "tools": next })))
}

/// The request names an image or a recording, and has been answered with no call at all.
pub fn unopened(review: Review, _: &str, _: Sink) -> Result<Option<Value>> {
    let Review { agent, ask, turn, .. } = review;
    if !is_open(review) || !turn.steps.is_empty() || agent.tool("read_file").is_none() {
        return Ok(None);
    }
    let mut files =
        briefing::named(&agent.cx, &agent.cx.workspace.list(agent.cx.workspace.root()).files, &ask.text).files;
    files.retain(|name| Format::of(name.as_ref()).is_media() && !ask.text.contains(&format!("@{name}")));
    Ok((!files.is_empty()).then(|| json!({ "files": files, "tools": ["read_file"] })))
}

/// The last file that the conversation has looked at.
fn file_in_hand<'a>(Review { session, turn, .. }: Review<'a>) -> Option<&'a str> {
    let read = turn.steps.iter().filter_map(|step| step.call.arguments["path"].as_str());
    session.messages.iter().flat_map(|own| &own.files).map(String::as_str).chain(read).last()
}

/// Rows or lines were to be counted, added up or ranked, and the model has done that in its head, or only shown a query.
pub fn in_its_head(review: Review, answer: &str, sink: Sink) -> Result<Option<Value>> {
    let is_exact = |step: &Step| step.call.name != "read_file" && step.call.name != "list_files";
    let Some(file) = file_in_hand(review).filter(|_| is_open(review) && !review.turn.steps.iter().any(is_exact)) else {
        return Ok(None);
    };
    let tool = if tables::is_table(file) { "sql" } else { "search_files" };
    let is_made_up = tool == "sql" && !sources::unsourced_figures(answer, &sources::all(review)).is_empty();
    let has_query = tool == "sql" && answer.split_once("SELECT ").is_some_and(|(_, rest)| rest.contains("FROM "));
    let is_counted = review.agent.tool(tool).is_some()
        && (is_made_up || needs(review, &["count"], sink)? || has_query && !sources::composes(review, sink)?)
        && !is_excused(review, answer, sink)?;
    Ok(is_counted.then(|| json!({ "tool": tool, "tools": [tool] })))
}

/// The answer only says how the files could be looked into. What it is then held to changes nothing.
pub fn promised(review: Review, answer: &str, sink: Sink) -> Result<Option<Value>> {
    let Review { agent, turn, .. } = review;
    let Some(file) = file_in_hand(review).filter(|_| is_open(review) && review.has_sources() && turn.steps.is_empty())
    else {
        return Ok(None);
    };
    let names: &[_] = if tables::is_table(file) { &["sql"] } else { &["read_file", "search_files"] };
    let tools: Vec<_> = names.iter().filter(|name| agent.tool(name).is_some()).collect();
    Ok((!tools.is_empty() && reports(review.asker(), answer, &["promise"], sink)? >= BELIEVED)
        .then(|| json!({ "tools": tools })))
}

/// The turn's first change to a file or a schedule, where the model itself judges that only an answer was asked for.
pub fn unasked(review: Review, calls: &[ToolCall], sink: Sink) -> Result<bool> {
    let Review { agent, ask, turn, .. } = review;
    let changes = |call: &ToolCall| {
        let is_aimed = ["path", "from", "to", "when"].iter().any(|key| call.arguments[key].is_string());
        is_aimed && agent.tool(&call.name).is_some_and(|tool| !tool.read_only())
    };
    // A new file under a name that the request gives loses nothing.
    let is_new = |call: &ToolCall| {
        call.name == "write_file"
            && briefing::unmade(&agent.cx, &ask.text).iter().any(|name| call.arguments["path"] == *name)
    };
    let is_first = turn.changed.is_empty() && !turn.helps.contains(&"unasked") && ask.allowed.is_none();
    let is_open = is_open(review) && is_first && ask.following.is_none() && turn.followed.is_none();
    Ok(is_open && calls.iter().any(|call| changes(call) && !is_new(call)) && share(review, &["words"], sink)? >= SURE)
}
