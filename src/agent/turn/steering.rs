//! What reaches a turn between its steps: the user's words, and the ends of background commands.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::{Agent, Ask, Ending, Stop, Turn};
use crate::base::protocol::{Access, Channel, Event, Message, Permit, Role};
use crate::base::store::Session;
use crate::safety::sandbox;

impl Agent {
    /// Adds what the user has typed meanwhile to the conversation and to the request. Says whether there was any.
    pub(super) fn steer(
        &self,
        session: &mut Session,
        ask: &mut Ask,
        turn: &mut Turn,
        channel: &mut dyn Channel,
    ) -> Result<bool> {
        let texts = if ask.cancel.is_set() { Vec::new() } else { ask.pending.take_steering() };
        for text in &texts {
            let (attached, plans) = (self.prompts.phrase("steered", json!({}))?, self.cx.gate.is_planning());
            self.store.append(session, Message { attached, plans, steers: true, ..Message::new(Role::User, text) })?;
            self.memory_work().attend(session);
            ask.text = format!("{}\n{text}", ask.text);
            turn.judged = Default::default();
            channel.show(Event::Steered(text.clone()));
        }
        Ok(!texts.is_empty())
    }

    /// Tells the model of the session's background commands that have ended.
    pub(super) fn tell_of_processes(&self, session: &mut Session, ask: &Ask) -> Result<()> {
        for (line, output) in self.cx.processes.take_untold(&session.id) {
            // As something attached, its output is not taken for the user's word.
            let attached = self.cx.shorten(self.mask.sure(&format!("{line}\n{output}")), &ask.text);
            let text = self.prompts.phrase("process_ended", json!({}))?;
            self.store.append(session, Message { attached, ..Message::own(text) })?;
        }
        Ok(())
    }

    /// Runs a command that the user has typed, as their own shell would, and keeps its output for the model.
    pub(super) fn run_typed(&self, session: &mut Session, ask: &Ask, channel: &mut dyn Channel) -> Result<Ending> {
        let (command, attached) =
            (ask.text.trim_start_matches('!').trim(), self.prompts.phrase("ran_myself", json!({}))?);
        anyhow::ensure!(!command.is_empty(), "Write a command after the !");
        let plans = self.cx.gate.is_planning();
        self.store.append(session, Message { attached, plans, ..Message::new(Role::User, &ask.text) })?;
        channel.show(Event::Progress { label: "Running", done: 0, total: 1 });
        let access = Access { unconfined: true, network: true, credentials: true, ..Access::default() };
        let permit = Permit { access, time: Duration::MAX, cancel: ask.cancel.clone(), whole: false };
        let (output, ending) = sandbox::run(command, self.cx.workspace.root(), &permit)?;
        let output = self.cx.shorten(self.mask.sure(&console::strip_ansi_codes(output.trim_end())), command);
        let notes = [
            Some(crate::base::text::fenced(&output)).filter(|_| !output.is_empty()),
            Some(ending.cause(&permit)).filter(|_| output.is_empty() || ending != sandbox::Ending::Exited(Some(0))),
        ];
        Ok(Ending::by_code(Stop::Done, notes.into_iter().flatten().collect()))
    }
}
