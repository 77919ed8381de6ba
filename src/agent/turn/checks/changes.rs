//! A call that would do what was not asked for. It is looked at before it is made.

use anyhow::Result;
use serde_json::{Value, json};

use super::Review;
use super::claims::{is_open, offered};
use super::judgement::{CLEAR, SURE};
use crate::agent::turn::briefing::{self, Named};
use crate::base::protocol::{Sink, ToolCall};
use crate::base::text::tokens::has_word;

/// How many of the words that edits take out are looked at.
pub const MOST_WORDS: usize = 20;

/// Whether a call changes a file or a schedule that it names.
fn is_change(Review { agent, .. }: Review, call: &ToolCall) -> bool {
    let is_aimed = ["path", "from", "to", "when"].iter().any(|key| call.arguments[key].is_string());
    is_aimed && agent.tool(&call.name).is_some_and(|tool| !tool.read_only())
}

/// A new file under a name that the request gives loses nothing.
fn is_new(Review { agent, ask, .. }: Review, call: &ToolCall) -> bool {
    call.name == "write_file"
        && briefing::named_now(&agent.cx, &ask.text).missing.iter().any(|name| call.arguments["path"] == *name)
}

/// Whether the request alone says what is to be done, and no approval or skill does.
pub fn is_by_request(review: Review) -> bool {
    let Review { ask, turn, .. } = review;
    is_open(review) && ask.allowed.is_none() && ask.following.is_none() && turn.followed.is_none()
}

/// The turn's first change, where the model itself judges that only an answer was asked for.
pub fn unasked(review: Review, calls: &[ToolCall], sink: Sink) -> Result<Option<Value>> {
    let is_first = review.turn.changed.is_empty() && !review.turn.helps.contains(&"unasked");
    let is_unasked = is_first
        && is_by_request(review)
        && calls.iter().any(|call| is_change(review, call) && !is_new(review, call))
        && review.share(&["words"], sink)? >= SURE;
    Ok(is_unasked.then(|| json!({})))
}

/// The turn's first edit takes words out, where the model judges that something was only to be added.
pub fn overwrites(review: Review, calls: &[ToolCall], sink: Sink) -> Result<Option<Value>> {
    let Review { turn, .. } = review;
    let is_first = turn.steps.iter().all(|step| step.call.name != "edit_file")
        && turn.helps.iter().all(|name| !["undone", "overwrites"].contains(name));
    let gone: Vec<_> = calls.iter().flat_map(taken_out).take(MOST_WORDS).collect();
    let is_wrong =
        is_first && is_open(review) && !gone.is_empty() && review.kind(sink)?.is_some_and(|(own, _)| own == "add");
    Ok(is_wrong
        .then(|| json!({ "words": gone, "tools": offered(review, vec!["add_line".into(), "edit_file".into()]) })))
}

/// A file that the request names is to be written over, while another that it names has yet to be made.
pub fn misplaced(review: Review, calls: &[ToolCall], _: Sink) -> Result<Option<Value>> {
    let Review { agent, ask, turn, .. } = review;
    let written =
        calls.iter().filter(|call| call.name == "write_file").find_map(|call| call.arguments["path"].as_str());
    let Some(name) = written.filter(|_| is_by_request(review) && !turn.helps.contains(&"misplaced")) else {
        return Ok(None);
    };
    let Named { files, missing } = briefing::named_now(&agent.cx, &ask.text);
    let is_source = files.iter().any(|own| own == name) && turn.changed.iter().all(|(own, _)| own != name);
    Ok((is_source && !missing.is_empty()).then(|| json!({ "name": name, "unmade": missing })))
}

/// A command is to be left running, which needs approval, where the model judges it to be quick.
pub fn is_needlessly_left(review: Review, call: &ToolCall, sink: Sink) -> Result<bool> {
    let is_left = call.name == "terminal" && call.arguments["background"] == true;
    Ok(is_left && is_open(review) && review.judge("lasts.j2", ["foreground", "background"], sink)? >= CLEAR)
}

/// The words that a call takes out of a file, if it is an edit.
pub fn taken_out(call: &ToolCall) -> impl Iterator<Item = &str> {
    let text = |key: &str| call.arguments[key].as_str().filter(|_| call.name == "edit_file").unwrap_or_default();
    let (old, new) = (text("old"), text("new"));
    old.split(|c: char| !c.is_alphanumeric() && c != '_').filter(move |word| word.len() > 2 && !has_word(new, word))
}
