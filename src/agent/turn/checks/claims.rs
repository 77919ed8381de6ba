//! An answer that stands in for an action. Code knows what has not happened, and the local model says whether it was meant to.

use anyhow::Result;
use serde_json::{Value, json};

use super::judgement::{BELIEVED, reports};
use super::{Review, sources};
use crate::agent::tools::tables;
use crate::agent::turn::preamble::Local;
use crate::agent::turn::{briefing, failures};
use crate::base::protocol::{Outcome, Sink, Step};
use crate::knowledge::extract::Format;

/// How often a model is urged on through a form.
const MOST_FIELDS: usize = 8;
const SAVE: &str = "save_skill";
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
    let written = agent.offered().map(|tool| tool.spec().name.as_str()).filter(is_written);
    let name = written.min_by_key(|name| answer.find(name));
    Ok(name.filter(|_| is_open(review)).map(|name| json!({ "name": name, "tools": [name] })))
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
    let (local, name) = (Local::of(review.agent)?, &last.call.name);
    let is_unseen = review.agent.tool(name).is_some() && local.only_names(name);
    let is_miswritten = name == "sql" && tables::are_any(&review.agent.cx)
        || path.is_some_and(|path| path.is_file()) && review.agent.tool(name).is_some_and(|tool| !tool.read_only());
    // It may have made up a name that is taken. One that the user gave is theirs to change.
    let is_own_name = |to: &str| {
        !review.ask.text.contains(to) && review.agent.cx.workspace.resolve(to).is_ok_and(|path| path.is_file())
    };
    let is_misnamed = last.call.arguments["to"].as_str().is_some_and(is_own_name);
    let has_slipped = is_misnamed || is_unseen && review.needs(&["change", "both"], sink)?;
    if !is_miswritten && !has_slipped && reports(review.asker(), answer, &["missing", "fault"], sink)? > 1.0 - BELIEVED
    {
        return Ok(None);
    }
    let mut tools: Vec<_> = local.shown.iter().chain((!is_unseen).then_some(name)).collect();
    if super::ends_on_repeat(&review.turn.steps) {
        // The tool that it is stuck on may be the wrong one. An edit is mended by being written out.
        tools.retain(|own| *own != name || name == "edit_file");
    }
    if failures::is_missed_edit(last) && !briefing::named_now(&review.agent.cx, &review.ask.text).missing.is_empty() {
        tools.retain(|own| *own != name);
    }
    if is_misnamed {
        tools = vec![name];
    }
    if is_unseen
        && is_miswritten
        && let Some((_, suited)) = review.kind(sink)?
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
        && review.needs(&["page"], sink)?
        && (last.is_none_or(|last| last.outcome != Outcome::Ok) || !review.is_excused(answer, sink)?);
    Ok(is_owed.then(|| json!({ "tools": next })))
}

/// The request names an image or a recording, and has been answered with no call at all.
pub fn unopened(review: Review, _: &str, _: Sink) -> Result<Option<Value>> {
    let Review { agent, ask, turn, .. } = review;
    if !is_open(review) || !turn.steps.is_empty() || agent.tool("read_file").is_none() {
        return Ok(None);
    }
    let mut files = briefing::named_now(&agent.cx, &ask.text).files;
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
    let agent = review.agent;
    let is_exact = |step: &Step| step.call.name != "read_file" && step.call.name != "list_files";
    let Some(file) = file_in_hand(review).filter(|_| is_open(review) && !review.turn.steps.iter().any(is_exact)) else {
        return Ok(None);
    };
    let tool = if tables::has_rows(&agent.cx, file) { "sql" } else { "search_files" };
    let is_made_up = tool == "sql" && !sources::unsourced_figures(answer, &sources::all(review)).is_empty();
    let query = shown_query(answer).filter(|_| tool == "sql");
    let is_counted = agent.tool(tool).is_some()
        && (is_made_up || review.needs(&["count"], sink)? || query.is_some() && !sources::composes(review, sink)?)
        && !review.is_excused(answer, sink)?;
    Ok(is_counted.then(|| json!({ "tool": tool, "tools": [tool], "query": query })))
}

/// The first query in an answer. The answer is dropped, and without its query in view the model writes a worse one.
fn shown_query(answer: &str) -> Option<String> {
    let rest = &answer[answer.find("SELECT ")?..];
    let from = rest.find("FROM ")?;
    let end = [";", "`\n", "``", "\n\n"].iter().filter_map(|mark| rest[from..].find(mark)).min();
    Some(crate::base::text::one_line(end.map_or(rest, |end| &rest[..from + end]), 1000))
}

/// The answer only says how the files could be looked into. What it is then held to changes nothing.
pub fn promised(review: Review, answer: &str, sink: Sink) -> Result<Option<Value>> {
    let Review { agent, turn, .. } = review;
    let Some(file) = file_in_hand(review).filter(|_| is_open(review) && review.has_sources() && turn.steps.is_empty())
    else {
        return Ok(None);
    };
    let names: &[_] = if tables::has_rows(&agent.cx, file) { &["sql"] } else { &["read_file", "search_files"] };
    let tools: Vec<_> = names.iter().filter(|name| agent.tool(name).is_some()).collect();
    Ok((!tools.is_empty() && reports(review.asker(), answer, &["promise"], sink)? >= BELIEVED)
        .then(|| json!({ "tools": tools })))
}

/// What has been done was to be kept as a skill, and that has only been talked of.
pub fn unsaved(review: Review, _: &str, sink: Sink) -> Result<Option<Value>> {
    let Review { agent, session, turn, .. } = review;
    let is_owed = is_open(review)
        && agent.tool(SAVE).is_some()
        && turn.steps.is_empty()
        && session.messages.iter().any(|own| !own.calls.is_empty())
        && review.needs(&["skill"], sink)?;
    Ok(is_owed.then(|| json!({ "tools": [SAVE] })))
}

/// The model has judged a skill to be for this request, and has made no call. What is to be done later is scheduled instead.
pub fn unused_skill(review: Review, _: &str, sink: Sink) -> Result<Option<Value>> {
    let Some(name) = review.turn.offered.as_ref().filter(|_| is_open(review) && review.turn.steps.is_empty()) else {
        return Ok(None);
    };
    let is_for_later = review.judge("timing.j2", ["yes", "no"], sink)? >= BELIEVED;
    // A question about a table is easily taken for a skill about tables.
    let is_owed = !is_for_later && review.is_sound(sink)? && !review.needs(&["count"], sink)?;
    Ok(is_owed.then(|| json!({ "name": name, "tools": ["skill"] })))
}
