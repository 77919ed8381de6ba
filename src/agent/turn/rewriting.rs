//! Working out an edit from the whole file as it is to be.
//!
//! A model that had to be urged to an edit seldom gets its old and new text right. It does far better at writing a short
//! file out anew, which drafts make quick. What differs then becomes the call's arguments, and passes the gate as any other.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Agent, Ask, Turn, briefing, last_request};
use crate::base::protocol::{Finish, Message, Model, Offer, Outcome, PromptTooLong, Request, Role, ToolCall};
use crate::base::store::Session;

pub const NAME: &str = "rewriting";
/// In a longer file, a model leaves parts out.
const MOST_TOKENS: usize = 600;
const EDIT: &str = "edit_file";
const FENCE: &str = "```";
const ONE_BLOCK: &str = r"```[a-z]*\n(?:[^`]|`[^`]|``[^`])*```";

impl Agent {
    /// Makes a change to a short file that the local model has seen into the edit that comes of its writing that file out.
    pub(super) fn rewrite(&self, session: &Session, call: &mut ToolCall, ask: &Ask, turn: &mut Turn) -> Result<()> {
        let is_open = [EDIT, "write_file"].contains(&&*call.name)
            && self.has_help(NAME)
            && self.model.provider().is_none()
            && self.tool(EDIT).is_some()
            // What is asked for would be written over the file that it is to be made from.
            && briefing::named_now(&self.cx, &ask.text).missing.is_empty();
        let path = call.arguments["path"].as_str().filter(|_| is_open);
        let Some((path, before)) = path.and_then(|path| Some((path, self.short_file(session, path)?))) else {
            return Ok(());
        };
        let asked = last_request(&session.messages).map_or(&ask.text, |at| &session.messages[at].content);
        let values = json!({ "name": path, "text": before.trim_end(), "request": crate::base::text::head(asked, 600) });
        let alone = Request {
            offer: Offer { no_calls: true, form: Some(ONE_BLOCK.into()), copies: true, ..Offer::default() },
            max_tokens: self.model.count(&before) + MOST_TOKENS,
            temperature: Some(0.0),
            cancel: ask.cancel.clone(),
            ..Request::default()
        };
        let mut live = self.history().conversation(session, alone.clone())?;
        while live.messages.pop_if(|own| is_urging(own)).is_some() {}
        // Among its tools and calls, a model may write a call as the file, or change nothing.
        for mut request in [live, Request { side_query: true, ..alone }] {
            request.messages.push(Message::own(self.prompts.phrase(NAME, values.clone())?));
            let reply = match self.model.reply(request, &mut drop) {
                Err(error) if error.is::<PromptTooLong>() => continue,
                reply => reply?,
            };
            turn.usage.push(reply.usage);
            let is_call = |after: &str| {
                let mut names = self.offered().map(|tool| format!("\"{}\"", tool.spec().name)).chain([EDIT.into()]);
                names.any(|name| after.contains(&name) && !before.contains(&name))
            };
            let after =
                block(&reply.message.content).filter(|after| reply.finish == Finish::Complete && !is_call(after));
            if let Some(arguments) = after.and_then(|after| edit(path, &before, after)) {
                (call.name, call.arguments) = (EDIT.into(), arguments);
                turn.helps.push(NAME);
                break;
            }
        }
        Ok(())
    }

    fn short_file(&self, session: &Session, path: &str) -> Option<String> {
        let (workspace, seen) = (&self.cx.workspace, self.executor().origin(session).seen);
        let place = workspace.resolve(path).ok().filter(|_| !self.cx.is_guarded(path))?;
        seen.iter().find(|name| workspace.resolve(name).is_ok_and(|own| own == place))?;
        let text = self.cx.open(path).ok()?.text;
        let is_short = text.len() < 8 * MOST_TOKENS && self.model.count(&text) <= MOST_TOKENS;
        (is_short && !text.contains(FENCE) && !text.contains('\r')).then_some(text)
    }
}

/// Whether a message at the conversation's end only demands a call, or is of an edit that has missed.
fn is_urging(message: &Message) -> bool {
    match message.role {
        Role::User => !message.is_request(),
        Role::Tool => message.name == EDIT && message.outcome == Some(Outcome::Error),
        _ => message.calls.len() == 1 && message.calls[0].name == EDIT,
    }
}

fn block(reply: &str) -> Option<&str> {
    reply.trim().strip_prefix(FENCE)?.split_once('\n')?.1.strip_suffix(FENCE)
}

/// The arguments that make `after` of `before`, in as few whole lines as are found only once.
/// There are none where most of the file would be lost, since the model may have given only the part that it changed.
fn edit(path: &str, before: &str, after: &str) -> Option<Value> {
    let [old, new] = [before, after].map(|text| text.trim_end().split('\n').collect::<Vec<_>>());
    if old == new || before.trim().is_empty() || 2 * after.trim_end().len() < before.trim_end().len() {
        return None;
    }
    let start = old.iter().zip(&new).take_while(|(a, b)| a == b).count();
    let end = old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(|(a, b)| a == b).count();
    let part = |lines: &[&str], more: usize| {
        lines[start.saturating_sub(more)..lines.len() - end.saturating_sub(more)].join("\n")
    };
    let is_once = |text: &str| !text.trim().is_empty() && before.find(text) == before.rfind(text);
    let mut widening = (0..=old.len()).map(|more| (part(&old, more), part(&new, more)));
    let (old, new) = widening.find(|(old, new)| is_once(old) && !new.is_empty())?;
    Some(json!({ "path": path, "old": old, "new": new }))
}

#[test]
fn the_edit_makes_the_one_text_of_the_other_however_alike_their_lines_are() {
    let (mut random, mut made) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..2000 {
        let [before, after] = [(); 2].map(|()| {
            let lines = (0..random.usize(..7)).map(|_| ["a\n", "b\n", "ab\n", "\n"][random.usize(..4)]);
            lines.collect::<String>() + "a\n"
        });
        match edit("f", &before, &after) {
            Some(edit) => {
                let [old, new] = ["old", "new"].map(|key| edit[key].as_str().unwrap());
                assert_eq!(before.replace(old, new), after);
                made += 1;
            }
            None => assert!(before == after || 2 * after.trim_end().len() < before.trim_end().len()),
        }
    }
    assert!(made > 1000);
    assert_eq!(edit("f", "a\nb\nc\n", "a\nx\nc"), Some(json!({ "path": "f", "old": "b", "new": "x" })));
}
