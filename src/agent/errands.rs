//! Requests that code carries out alone: to schedule a job, and to send a message that is spelled out.

use anyhow::Result;

use super::{Agent, Ask, Ending, Stop, Turn};
use crate::protocol::{Channel, Message, Outcome, Role, ToolCall};
use crate::schedule;
use crate::store::Session;

/// Whether a call's result is all that there is to say.
pub(super) fn is_errand(call: &ToolCall) -> bool {
    ["schedule", "send_message"].contains(&call.name.as_str())
}

impl Agent {
    /// The call that a request plainly asks for, if any.
    pub(super) fn errand(&self, session: &Session, ask: &Ask) -> Option<ToolCall> {
        let last = session.messages.last().map(|last| last.content.as_str());
        let text = Some(&ask.text).filter(|_| self.is_own() && ask.skill.is_none() && ask.piped.is_none())?;
        let job = schedule::wish(text, &jiff::ZonedDateTime::now()).map(|arguments| ("schedule", arguments));
        let (name, arguments) = job.or_else(|| Some(("send_message", schedule::message(text, last)?)))?;
        self.tool(name).map(|_| ToolCall { id: crate::text::random_id(9), name: name.into(), arguments })
    }

    pub(super) fn run_errand(
        &self,
        session: &mut Session,
        call: ToolCall,
        allowed: Option<&[String]>,
        ask: &Ask,
        turn: &mut Turn,
        channel: &mut dyn Channel,
    ) -> Result<Ending> {
        self.store.append(session, Message { calls: vec![call.clone()], ..Message::new(Role::Assistant, "") })?;
        self.run_calls(session, &[call], allowed, ask, turn, channel)?;
        if let Some(values) = self.hold(session, ask, serde_json::Value::Null, turn)? {
            return Ok(Ending::by_code(Stop::Held, vec![self.prompts.phrase("stopped_held", values)?]));
        }
        let done = turn.steps.iter().filter(|step| step.outcome == Outcome::Ok);
        Ok(Ending::by_code(Stop::Done, done.map(|step| step.result.clone()).collect()))
    }
}
