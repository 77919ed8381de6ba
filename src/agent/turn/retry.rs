//! Answering the last request again. The old turn stays in the database until there is a new answer.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Agent, Ask, Turn, last_request};
use crate::agent::tools::piped_input;
use crate::base::protocol::{Channel, Event, Message};
use crate::base::store::Session;
use crate::knowledge::memory::FORGOTTEN;

fn has_acted(turn: &[Message]) -> bool {
    turn.iter().any(|message| !message.calls.is_empty())
}

impl Ask {
    /// A stored request, with all that came with it. Long texts are kept in the folder `saved`.
    pub fn of_stored(request: &Message, saved: &Path) -> Result<Self> {
        let Message { content, images, enclosed, plans, files, .. } = request.clone();
        let piped =
            piped_input(saved, &files).context("The input that came with that message is gone. Send it again")?;
        Ok(Self { text: content, piped, images, enclosed, plans: Some(plans), ..Self::default() })
    }
}

impl Agent {
    pub(super) fn retry(&self, session: &mut Session, ask: &Ask, channel: &mut dyn Channel) -> Result<Turn> {
        let at = last_request(&session.messages).context("There is nothing to retry yet")?;
        let Ask { text, piped, images, enclosed, plans, .. } = Ask::of_stored(&session.messages[at], &self.cx.saved)?;
        ensure!(text != FORGOTTEN, "The last message has been forgotten. Write a new one.");
        if has_acted(&session.messages[at..]) {
            channel.show(Event::Notice("Whatever the last answer changed stays changed, until you undo it.".into()));
        }
        self.history().mend(session)?;
        // The model sees the session without the old turn, and the new one is stored after that.
        let mut trial = session.before(at);
        let turn = self.turn(
            &mut trial,
            &Ask { text, piped, images, enclosed, retries: false, plans, ..ask.clone() },
            channel,
        );
        let (old, last) = (&session.messages[at..], session.messages.last().map_or(0, |last| last.id));
        let new: Vec<_> = trial.messages.iter().filter(|message| message.id > last).cloned().collect();
        match new.first().filter(|_| turn.has_answer) {
            Some(request) => self.store.replace_turn(&trial, old, request.id)?,
            // What has been done stays on record, after the old turn.
            None => {
                self.store.drop_messages(session, if has_acted(&new) { &[] } else { &new })?;
                channel.show(Event::Notice("The retry gave no new answer, so the old one stays.".into()));
            }
        }
        *session = Session { model: trial.model, ..self.store.session(&session.id)? };
        Ok(turn)
    }
}
