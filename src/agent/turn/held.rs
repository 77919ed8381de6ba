//! Putting an action into the queue, and going on from one that the user has allowed.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::skill_steps::SkillRun;
use super::{Ask, Ending, Executor, Turn, remote};
use crate::base::protocol::{Channel, Message, Role, Tool, ToolCall};
use crate::base::store::{Held, Session};
use crate::base::text::{random_id, stamp};

/// The run of a skill that a held action is a step of.
fn skill_run(held: &Held) -> Option<SkillRun> {
    serde_json::from_value(held.plan.get("skill")?.clone()).ok()
}

/// Whether going on from a held action is sure to take the model.
pub fn needs_model(held: &Held) -> bool {
    skill_run(held).is_none_or(|run| !run.is_direct)
}

impl<'a> Executor<'a> {
    /// Queues the call that is waiting, if one is, and gives what the user is to be told of it.
    pub(super) fn hold(self, session: &Session, ask: &Ask, turn: &mut Turn) -> Result<Option<Value>> {
        // A sub-agent leaves it to its parent.
        let waiting = if self.agent.is_own() { turn.waiting.take() } else { turn.waiting.clone() };
        let Some((call, risk, details)) = waiting else { return Ok(None) };
        if !self.agent.is_own() {
            return Ok(Some(json!({ "call": call.summary(), "details": details })));
        }
        let (id, settings) = (random_id(6), self.agent.cx.gate.settings());
        let told = json!({ "call": call.summary(), "details": details, "id": id });
        self.agent.store.hold(&Held {
            id: id.clone(),
            time: stamp(jiff::Timestamp::now()),
            session: session.id.clone(),
            workspace: settings.workspace.display().to_string(),
            request: ask.text.clone(),
            call,
            risk,
            details,
            mode: settings.mode,
            toolsets: self.agent.settings.tools.toolsets.clone(),
            provider: ask.provider.clone().or(self.agent.model.named.clone()),
            plan: turn
                .skill
                .as_ref()
                .filter(|run| run.output.is_none())
                .map_or(Value::Null, |run| json!({ "skill": run })),
        })?;
        turn.held = Some(id);
        Ok(Some(told))
    }

    /// Makes a held call. It is judged anew, so if it would now touch other files it is held again.
    pub(super) fn carry_on(
        self,
        session: &mut Session,
        held: &Held,
        ask: &Ask,
        turn: &mut Turn,
        channel: &mut dyn Channel,
    ) -> Result<Option<Ending>> {
        let call = skill_run(held).map_or(ToolCall { id: random_id(9), ..held.call.clone() }, |run| run.call());
        if call.name.starts_with("mcp_") {
            turn.remote = remote::all(self.agent, &ask.cancel, &mut |event| channel.show(event));
            turn.remote.retain(|tool| tool.spec().name == call.name);
        }
        ensure!(
            skill_run(held).is_some() || self.agent.tool(&call.name).is_some() || !turn.remote.is_empty(),
            "The tool {} is off or out of reach, so the action stays held. Turn it on, and allow it again",
            call.name
        );
        self.agent.store.release(&held.id)?;
        self.agent.memory_work().attend(session);
        self.agent
            .store
            .append(session, Message::own(self.agent.prompts.phrase("allowed", json!({ "request": held.request }))?))?;
        match skill_run(held) {
            Some(run) if run.is_direct => {
                return self.agent.run_direct(session, run, Some(&held.details), ask, turn, channel).map(Some);
            }
            run => turn.skill = run,
        }
        self.agent.store.append(session, Message { calls: vec![call.clone()], ..Message::new(Role::Assistant, "") })?;
        self.run_calls(session, &[call], Some(&held.details), ask, turn, channel)?;
        Ok(None)
    }
}
