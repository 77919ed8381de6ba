//! Putting an action into the queue, and going on from one that the user has allowed.

use anyhow::Result;
use serde_json::{Value, json};

use super::guide::Guide;
use super::watch::describe;
use super::{Agent, Ask, Turn};
use crate::protocol::{Channel, Message, Role, ToolCall};
use crate::store::{Held, Session};
use crate::text::{random_id, stamp};

impl Agent {
    /// Queues the call that is waiting, if one is, and gives what the user is to be told of it.
    pub(super) fn hold(&self, session: &Session, ask: &Ask, guide: &Guide, turn: &mut Turn) -> Result<Option<Value>> {
        let Some((call, risk, details)) = turn.waiting.take() else { return Ok(None) };
        let (id, settings) = (random_id(6), self.desk.gate.settings());
        let told = json!({ "call": describe(&call), "details": details, "id": id });
        self.store.hold(&Held {
            id: id.clone(),
            time: stamp(jiff::Timestamp::now()),
            session: session.id.clone(),
            workspace: settings.workspace.display().to_string(),
            request: ask.text.clone(),
            call,
            risk,
            details,
            mode: settings.mode,
            provider: ask.provider.clone().or(self.model.named.clone()),
            plan: guide.plan(),
        })?;
        turn.held = Some(id);
        Ok(Some(told))
    }

    /// Makes a held call. It is judged anew, so if it would now touch other files it is held again.
    pub(super) fn carry_on<'a>(
        &'a self,
        session: &mut Session,
        held: &Held,
        ask: &Ask,
        turn: &mut Turn,
        channel: &mut dyn Channel,
    ) -> Result<Guide<'a>> {
        self.store.release(&held.id)?;
        let call = ToolCall { id: random_id(9), ..held.call.clone() };
        self.store
            .append(session, Message::own(self.prompts.phrase("allowed", json!({ "request": held.request }))?))?;
        self.store.append(session, Message { calls: vec![call.clone()], ..Message::new(Role::Assistant, "") })?;
        self.run_calls(session, &[call], Some(&held.details), ask, turn, channel)?;
        Ok(Guide::resume(self, &held.plan))
    }
}
