//! What the model sees of a session: whole turns, as many of the latest as fit.

use anyhow::Result;
use serde_json::json;

use super::{Agent, OWN_NAME};
use crate::protocol::{Event, Message, Outcome, PromptTooLong, Reply, Request, Role, Sink};
use crate::store::Session;
use crate::text::count;

fn is_request(message: &Message) -> bool {
    message.role == Role::User && message.name != OWN_NAME
}

/// The index of the user's latest message.
pub fn last_request(messages: &[Message]) -> Option<usize> {
    messages.iter().rposition(is_request)
}

impl Agent {
    /// `request` with the preamble, the tools, and the session's messages from `first` on.
    pub(super) fn conversation(&self, session: &Session, first: usize, request: Request) -> Result<Request> {
        let (mut messages, fixed) = self.preamble(&session.notes)?;
        messages.extend_from_slice(&session.messages[first..]);
        let tools = self.tools.iter().map(|tool| tool.spec().clone()).collect();
        Ok(Request { messages, fixed, tools, session: Some(session.id.clone()), ..request })
    }

    /// The model's next message. If the window is full, the oldest turns go out of view.
    pub(super) fn reply(&self, session: &mut Session, request: Request, sink: Sink) -> Result<Reply> {
        let mut first = session.out_of_view;
        loop {
            let error = match self.model.reply(self.conversation(session, first, request.clone())?, sink) {
                Err(error) if error.is::<PromptTooLong>() => error,
                Ok(reply) if first > session.out_of_view => {
                    self.store.hide(session, first)?;
                    let hidden =
                        count(session.messages[..first].iter().filter(|message| is_request(message)).count(), "turn");
                    sink(Event::Notice(format!(
                        "The window is full, so the model no longer sees the first {hidden}. All is still saved."
                    )));
                    return Ok(reply);
                }
                result => return result,
            };
            let starts: Vec<_> =
                (first + 1..session.messages.len()).filter(|index| is_request(&session.messages[*index])).collect();
            // All that stays has to be read again, so half goes at once.
            match starts.get(starts.len() / 2) {
                Some(start) => first = *start,
                None => {
                    // A message that can never fit must not block the turns after it.
                    if last_request(&session.messages) == Some(session.messages.len() - 1) {
                        self.store.truncate(session, session.messages.len() - 1)?;
                    }
                    return Err(error);
                }
            }
        }
    }

    /// Ends a turn that a crash or an error left open. A call without a result is never run again.
    pub(super) fn mend(&self, session: &mut Session) -> Result<()> {
        if session.messages.last().is_none_or(|last| last.role == Role::Assistant && last.calls.is_empty()) {
            return Ok(());
        }
        let results = session.messages.iter().rev().take_while(|message| message.role == Role::Tool).count();
        let calls = session.messages.iter().rev().nth(results).map(|message| message.calls.clone()).unwrap_or_default();
        for call in calls.iter().skip(results) {
            let unknown = self.prompts.phrase("unknown_outcome", json!({}))?;
            self.store.append(session, Message::result(call, Outcome::Error, unknown))?;
        }
        self.store.append(session, Message::new(Role::Assistant, self.prompts.phrase("stopped_error", json!({}))?))
    }
}
