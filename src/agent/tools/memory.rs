//! The notes, past conversations and the session's own list.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Arguments, ToolContext, reading};
use crate::base::protocol::{Action, Effect, Event};
use crate::base::store::{Pin, PinKind, Subject};
use crate::base::text::one_line;
use crate::knowledge::memory::{Memory, Target};

const MAX_PINS: usize = 50;

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Change {
    Add,
    Replace,
    Remove,
    Forget,
}

/// Change your notes on the user, or forget one when asked to.
#[derive(Deserialize, JsonSchema)]
pub struct Note {
    action: Change,
    /// In the user's own words. Never a password
    content: Option<String>,
    /// Part of the entry to replace, remove or forget
    old_text: Option<String>,
    /// "user" for facts about the user, "memory" for the rest
    target: Option<Target>,
}

fn beliefs(memory: &Memory) -> Result<Vec<String>> {
    memory.follow_notes()?;
    Ok(memory.current()?.into_iter().filter(|profile| profile.kind == Subject::Fact).map(|fact| fact.belief).collect())
}

/// The one item that is, or holds, `part`.
fn single(items: Vec<String>, part: &str) -> Result<String> {
    let mut holders: Vec<_> =
        items.into_iter().filter(|item| item.to_lowercase().contains(&part.trim().to_lowercase())).collect();
    match holders.iter().position(|item| item == part) {
        Some(at) => Ok(holders.swap_remove(at)),
        None if holders.len() > 1 => bail!("{} entries hold {part:?}; give more of the one you mean", holders.len()),
        None => holders.pop().with_context(|| format!("no entry holds {part:?}")),
    }
}

impl Arguments for Note {
    const NAME: &str = "memory";
    const STORES: bool = true;

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        let (cx, filled) = (cx.clone(), |text: Option<String>| text.filter(|text| !text.trim().is_empty()));
        let memory = &cx.memory;
        let new = matches!(self.action, Change::Add | Change::Replace)
            .then(|| filled(self.content).context("content is needed"))
            .transpose()?;
        let old = (self.action != Change::Add)
            .then(|| single(beliefs(memory)?, &filled(self.old_text).context("old_text is needed")?))
            .transpose()?;
        let target = self.target.unwrap_or(Target::User);
        ensure!(
            !new.as_deref().is_some_and(crate::base::secrets::is_told_in),
            "that is a secret, which memory never keeps"
        );
        let source = new.as_deref().and_then(|new| memory.support(new));
        ensure!(
            new.is_none() || source.is_some() || target == Target::Memory,
            "the user has not said that, so it was not saved"
        );
        // What the user has not said may have come from a file, and would be in every later prompt.
        let forgotten = old.clone().filter(|_| self.action == Change::Forget);
        let change = Effect::Note { before: old.clone(), after: new.clone().unwrap_or_default() };
        let write = forgotten.clone().map_or(change, Effect::Forget);
        let effects = if source.is_some() && old.is_none() { Vec::new() } else { vec![write] };
        let run = move |_: &_| {
            let mut report =
                vec![old.as_ref().map_or("Saved.".to_owned(), |old| format!("No longer remembered: {old}"))];
            let sink = &mut |event| {
                if let Event::Notice(text) = event {
                    report.push(text);
                }
            };
            cx.memory.amend(target, old.as_deref(), new.as_deref(), source, sink)?;
            cx.memory.present().forgetting.extend(forgotten);
            Ok(report.join(" "))
        };
        Ok(Action { effects, run: Box::new(run) })
    }
}

/// Search earlier conversations.
#[derive(Deserialize, JsonSchema)]
pub struct Recall {
    /// Words or a question, perhaps with a date such as "last Wednesday"
    #[schemars(length(min = 1, max = 2000))]
    query: String,
}

impl Arguments for Recall {
    const NAME: &str = "recall";
    const READ_ONLY: bool = true;

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        reading(cx, move |cx| cx.memory.recall(&self.query))
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Step {
    Add,
    Done,
    Remove,
    Pin,
    List,
}

/// Keep this session's list of things to do, or pin a decision.
#[derive(Deserialize, JsonSchema)]
pub struct Todo {
    action: Step,
    #[schemars(length(max = 300))]
    text: Option<String>,
}

impl Arguments for Todo {
    const NAME: &str = "todo";

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        reading(cx, move |cx| {
            let (store, session) = (&cx.memory.store, cx.memory.present().session.clone());
            let texts: Vec<_> = store.pins(&session)?.into_iter().map(|pin| pin.text).collect();
            let text =
                self.text.map(|text| one_line(&text, 300)).filter(|text| !text.is_empty()).context("text is needed");
            match self.action {
                Step::List => {}
                Step::Remove => store.unpin(&session, &single(texts, &text?)?)?,
                Step::Done => store.pin(&session, &Pin { kind: PinKind::Done, text: single(texts, &text?)? })?,
                _ if texts.len() >= MAX_PINS => bail!("the list has {MAX_PINS} items; remove some first"),
                Step::Add => store.pin(&session, &Pin { kind: PinKind::Todo, text: text? })?,
                Step::Pin => store.pin(&session, &Pin { kind: PinKind::Decision, text: text? })?,
            }
            let lines: Vec<_> = store.pins(&session)?.iter().map(Pin::to_string).collect();
            Ok(if lines.is_empty() { "The list is empty.".into() } else { lines.join("\n") })
        })
    }
}
