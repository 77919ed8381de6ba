//! Running the calls of one reply, each through the gate.

use anyhow::{Context, Result};
use serde_json::json;

use super::{Agent, Ask};
use crate::policy::{self, Verdict};
use crate::protocol::{Action, Channel, Event, Message, Outcome, Step, Tool, ToolCall};
use crate::store::Session;

const MAX_PARALLEL: usize = 8;

/// What became of a call that did not succeed, and why.
type Failure = (Outcome, String);

impl Agent {
    pub(super) fn tool(&self, name: &str) -> Option<&dyn Tool> {
        self.tools.iter().map(Box::as_ref).find(|tool| tool.spec().name == name)
    }

    /// Neighbouring calls that only read run side by side. Results are stored in the order of the calls.
    pub(super) fn run_calls(
        &self,
        session: &mut Session,
        calls: &[ToolCall],
        ask: &Ask,
        steps: &mut Vec<Step>,
        channel: &mut dyn Channel,
    ) -> Result<()> {
        let reads = |call: &ToolCall| self.tool(&call.name).is_some_and(Tool::read_only);
        let run = |action: Result<Action, Failure>| {
            (action?.run)(&ask.cancel).map_err(|error| (Outcome::Error, format!("{error:#}")))
        };
        for group in calls.chunk_by(|a, b| reads(a) && reads(b)).flat_map(|group| group.chunks(MAX_PARALLEL)) {
            let halted = ask.cancel.is_set() || steps.iter().any(|step| step.outcome == Outcome::Held);
            let admitted = group.iter().map(|call| self.admit(call, halted, channel)).collect::<Result<Vec<_>>>()?;
            let results: Vec<_> = std::thread::scope(|scope| {
                let threads: Vec<_> = admitted.into_iter().map(|action| scope.spawn(move || run(action))).collect();
                threads
                    .into_iter()
                    .map(|thread| thread.join().unwrap_or(Err((Outcome::Error, "the tool broke down".into()))))
                    .collect()
            });
            for (call, result) in group.iter().zip(results) {
                let (outcome, text) = result
                    .map_or_else(|(outcome, cause)| (outcome, format!("Error: {cause}")), |text| (Outcome::Ok, text));
                let step = Step { call: call.clone(), outcome, result: self.desk.shorten(text, &ask.text) };
                steps.push(step.clone());
                self.store.append(session, Message::result(call, outcome, &step.result))?;
                channel.show(Event::CallEnded(step));
            }
        }
        Ok(())
    }

    /// The action, if it may run.
    fn admit(&self, call: &ToolCall, halted: bool, channel: &mut dyn Channel) -> Result<Result<Action, Failure>> {
        let refusal = |outcome, phrase| Ok(Err((outcome, self.prompts.phrase(phrase, json!({}))?)));
        if halted {
            return refusal(Outcome::Blocked, "not_started");
        }
        let tool = self.tool(&call.name).with_context(|| format!("there is no tool {}", call.name));
        let action = match tool.and_then(|tool| tool.plan(&call.arguments)) {
            Ok(action) => action,
            Err(error) => return Ok(Err((Outcome::Error, format!("{error:#}")))),
        };
        match policy::judge(self.approvals, call, &action.effects, channel) {
            Verdict::Allow => {
                channel.show(Event::CallStarted(call.clone()));
                Ok(Ok(action))
            }
            Verdict::Refuse => refusal(Outcome::Blocked, "declined"),
            Verdict::Hold => refusal(Outcome::Held, "held"),
        }
    }
}
