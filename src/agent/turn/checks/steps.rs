//! What a call has come to: the same as before, or a file that is broken.

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;
use serde_json::{Value, json};

use super::Review;
use crate::agent::tools::{ToolContext, integrity};
use crate::base::protocol::{Sink, Step, ToolCall};

/// How many of the files that one command has changed are looked at.
const MAX_CHANGED: usize = 20;

/// The workspace before some calls, as far as it takes to tell what they change.
pub struct Changes {
    /// Each file's name, and when it was written.
    before: Vec<(String, Option<SystemTime>)>,
    /// The files that the calls name, or `None` if they may change any.
    named: Option<Vec<String>>,
    /// Those of them that were not sound to begin with.
    unsound: Vec<String>,
}

impl Changes {
    fn stamps(cx: &ToolContext, named: Option<&Vec<String>>) -> Vec<(String, Option<SystemTime>)> {
        let mut names = named.cloned().unwrap_or_else(|| cx.workspace.list(cx.workspace.root()).files);
        names.sort();
        let stamp = |name: &str| cx.workspace.resolve(name).ok()?.metadata().ok()?.modified().ok();
        names.into_iter().map(|name| (stamp(&name), name)).map(|(stamp, name)| (name, stamp)).collect()
    }

    pub fn watch(cx: &ToolContext, calls: &[ToolCall]) -> Self {
        let given = calls.iter().flat_map(|call| ["path", "from", "to"].map(|key| call.arguments[key].as_str()));
        let named = Some(given.flatten().map(String::from).collect::<Vec<_>>()).filter(|names| !names.is_empty());
        let unsound = named.iter().flatten().filter(|name| fault(cx, name).is_some()).cloned().collect();
        Self { before: Self::stamps(cx, named.as_ref()), named, unsound }
    }

    /// The files that have been written, made or removed since, each with whether it has been broken by that.
    pub fn since(self, cx: &ToolContext) -> Vec<(String, bool)> {
        let after = Self::stamps(cx, self.named.as_ref());
        let written = after.iter().filter(|file| self.before.binary_search(file).is_err());
        let gone = self.before.iter().filter(|(name, _)| after.binary_search_by_key(&name, |own| &own.0).is_err());
        let judged =
            |(name, _): &(String, _)| (name.clone(), !self.unsound.contains(name) && fault(cx, name).is_some());
        written.chain(gone).take(MAX_CHANGED).map(judged).collect()
    }
}

fn fault(cx: &ToolContext, name: &str) -> Option<String> {
    // A parser's message may quote the file.
    let path: PathBuf = cx.workspace.resolve(name).ok().filter(|_| !cx.is_guarded(name))?;
    integrity::fault(&path)
}

/// Whether a call has been made before in this turn, with the same result.
fn is_repeat(earlier: &[Step], step: &Step) -> bool {
    earlier.iter().any(|own| {
        (&own.call.name, &own.call.arguments, &own.result) == (&step.call.name, &step.call.arguments, &step.result)
    })
}

pub fn ends_on_repeat(steps: &[Step]) -> bool {
    steps.split_last().is_some_and(|(last, earlier)| is_repeat(earlier, last))
}

pub fn repeated(review: Review, step: &Step) -> Option<Value> {
    is_repeat(&review.turn.steps, step).then(|| json!({}))
}

fn first_broken(Review { agent, turn, .. }: Review) -> Option<Value> {
    let mut broken = turn.changed.iter().rev().filter(|(_, is_broken)| *is_broken);
    broken.find_map(|(name, _)| Some(json!({ "name": name, "cause": fault(&agent.cx, name)? })))
}

pub fn broken_file(review: Review, step: &Step) -> Option<Value> {
    first_broken(review).filter(|_| review.agent.tool(&step.call.name).is_none_or(|tool| !tool.read_only()))
}

pub fn still_broken(review: Review, _: &str, _: Sink) -> Result<Option<Value>> {
    let Some(mut values) = first_broken(review) else { return Ok(None) };
    values["tools"] = json!(crate::agent::turn::preamble::Local::of(review.agent)?.shown);
    Ok(Some(values))
}
