//! Running the calls of one reply, and storing their results.

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::checks::{Changes, Review};
use super::gate::{Failure, MAX_PARALLEL, Origin};
use super::{Ask, Executor, Turn, remote};
use crate::agent::tools::{Clarify, FindTools, SaveSkill};
use crate::base::protocol::{Channel, Event, Image, Message, Model, Outcome, Step, Tool, ToolCall};
use crate::base::store::Session;

/// What sets a check's remark off from the result before it.
pub const REMARK: &str = "\n[Check] ";

/// Of one call.
const MAX_PICTURES: usize = 4;

/// The turn in hand, as a call sees it.
pub(super) struct Scope<'a> {
    pub origin: Origin,
    pub ask: &'a Ask,
    pub turn: &'a mut Turn,
    pub channel: &'a mut dyn Channel,
    /// What the user has agreed to beforehand.
    pub allowed: Option<&'a [String]>,
}

impl<'a> Executor<'a> {
    /// Neighbouring calls that only read run side by side, as do sub-agents. Results are stored in the order of the calls.
    pub(super) fn run_calls(
        self,
        session: &mut Session,
        calls: &[ToolCall],
        allowed: Option<&[String]>,
        ask: &Ask,
        turn: &mut Turn,
        channel: &mut dyn Channel,
    ) -> Result<()> {
        let remote = turn.remote.clone();
        let tools: Vec<_> = self.agent.offered().chain(remote.iter().map(|tool| tool.as_ref() as &dyn Tool)).collect();
        let reads = |call: &ToolCall| tools.iter().any(|tool| tool.spec().name == call.name && tool.read_only());
        let together =
            |a: &ToolCall, b: &ToolCall| reads(a) && reads(b) || [a, b].iter().all(|call| call.name == "delegate_task");
        self.agent.cx.sight.is_own.store(self.agent.model.sees(), std::sync::atomic::Ordering::Relaxed);
        for group in calls.chunk_by(together).flat_map(|group| group.chunks(MAX_PARALLEL)) {
            let changes = (!reads(&group[0])).then(|| Changes::watch(&self.agent.cx, group));
            let objection = Review { agent: self.agent, session, ask, turn }.before_calls(group)?;
            turn.helps.extend(objection.as_ref().map(|_| "borrowed"));
            let mut scope = Scope { origin: self.origin(session), ask, turn, channel, allowed };
            let mut results = match objection {
                Some(why) => vec![Err((Outcome::Error, format!("it did not run.{REMARK}{why}"))); group.len()],
                None => self.perform(group, &tools, &mut scope)?,
            };
            if let (Ok(text), "save_skill") = (&mut results[0], &*group[0].name) {
                *text = self.agent.learner().wish(session, SaveSkill::deserialize(&group[0].arguments)?, &mut scope)?;
            }
            let changed: Vec<_> = changes.into_iter().flat_map(|changes| changes.since(&self.agent.cx)).collect();
            let mut pictures = self.pictures(group, &changed, ask);
            turn.changed.extend(changed);
            for (call, result) in group.iter().zip(results) {
                let step = self.step(call, result, ask, turn);
                let remarks = Review { agent: self.agent, session, ask, turn }.of_call(&step)?;
                let mut text = remarks.iter().fold(step.result.clone(), |text, (_, remark)| text + REMARK + remark);
                turn.helps.extend(remarks.iter().map(|(name, _)| name));
                if !pictures.is_empty() {
                    let names: Vec<_> = pictures.iter().map(|picture| &picture.name).collect();
                    text = text + REMARK + &self.agent.prompts.phrase("pictures_made", json!({ "names": names }))?;
                }
                let message = Message { pictures: pictures.clone(), ..Message::result(call, step.outcome, text) };
                self.agent.store.append(session, message)?;
                turn.steps.push(step.clone());
                channel.show(Event::CallEnded(step));
                pictures.drain(..).for_each(|picture| channel.show(Event::Picture(picture)));
            }
        }
        // Not every protocol takes an image in a result.
        let images = std::mem::take(&mut *self.agent.cx.sight.waiting.lock());
        if !images.is_empty() {
            let names: Vec<_> = images.iter().map(|image| &image.name).collect();
            let text = self.agent.prompts.phrase("images_shown", json!({ "names": names }))?;
            self.agent.store.append(session, Message { images, ..Message::own(text) })?;
        }
        Ok(())
    }

    /// The images among the files that a call has written, and not just moved or copied.
    fn pictures(self, calls: &[ToolCall], changed: &[(String, bool)], ask: &Ask) -> Vec<Image> {
        let cx = &self.agent.cx;
        let is_made = |name: &str| {
            calls.iter().all(|call| call.arguments["from"].is_null()) && cx.is_image(name) && !cx.is_guarded(name)
        };
        let read = |name: &String| crate::knowledge::extract::image(&cx.locate(name).ok()?, name, &ask.cancel).ok();
        changed
            .iter()
            .filter(|(name, is_broken)| !is_broken && is_made(name))
            .take(MAX_PICTURES)
            .filter_map(|(name, _)| read(name))
            .collect()
    }

    /// Records a call, and gives it as the model is to see it.
    pub(super) fn step(self, call: &ToolCall, result: Result<String, Failure>, ask: &Ask, turn: &mut Turn) -> Step {
        turn.recording.add(call, &result);
        let (outcome, text) =
            result.map_or_else(|(outcome, cause)| (outcome, format!("Error: {cause}")), |text| (Outcome::Ok, text));
        Step { call: call.clone(), outcome, result: self.agent.cx.shorten(text, &ask.text) }
    }

    /// Runs calls side by side, and then does the part of each that needs the model or the user.
    pub(super) fn perform(
        self,
        calls: &[ToolCall],
        tools: &[&dyn Tool],
        scope: &mut Scope,
    ) -> Result<Vec<Result<String, Failure>>> {
        let mut results = self.execute(calls, tools, scope)?;
        if self.agent.is_rehearsal() && calls.iter().all(|call| call.name != "summarize") {
            return Ok(results);
        }
        let failed = |error: anyhow::Error| (Outcome::Error, format!("{error:#}"));
        let mut delegated = Vec::new();
        for (call, result) in calls.iter().zip(&mut results) {
            let Ok(text) = result else { continue };
            match call.name.as_str() {
                // With no local model, the one that is answering gets the text itself.
                "summarize" if self.agent.model.has_local() || scope.origin.is_skill => {
                    *result = self
                        .summarize(std::mem::take(text), call.arguments["format"] == "bullet_points", scope)
                        .map_err(failed);
                    scope.turn.spent.extend(self.agent.count_spending()?);
                }
                "clarify" => *result = self.clarify(&call.arguments, scope).map_err(failed),
                "find_tools" => *result = self.find_tools(&call.arguments, scope).map_err(failed),
                "skill" => *result = self.use_skill(serde_json::from_value(call.arguments.clone())?, scope)?,
                "delegate_task" => delegated.push((serde_json::from_value(call.arguments.clone())?, result)),
                _ => {}
            }
        }
        let (tasks, places): (Vec<_>, Vec<_>) = delegated.into_iter().unzip();
        if !tasks.is_empty() {
            places.into_iter().zip(self.delegate(&tasks, scope)?).for_each(|(place, report)| *place = report);
        }
        Ok(results)
    }

    fn find_tools(self, arguments: &Value, scope: &mut Scope) -> Result<String> {
        let all = remote::all(self.agent, &scope.ask.cancel, &mut |event| scope.channel.show(event));
        let mut found = remote::nearest(self.agent, all, &FindTools::deserialize(arguments)?.query)?;
        let lines: Vec<_> = found.iter().map(|tool| remote::line(self.agent, tool)).collect();
        found.retain(|tool| scope.turn.remote.iter().all(|own| own.spec().name != tool.spec().name));
        scope.turn.remote.extend(found);
        Ok(if lines.is_empty() { "There are no more tools.".into() } else { lines.join("\n") })
    }

    fn clarify(self, arguments: &Value, scope: &mut Scope) -> Result<String> {
        let Clarify { question, choices } = serde_json::from_value(arguments.clone())?;
        match scope.channel.ask(&question, &choices) {
            Some(answer) => Ok(answer),
            None if scope.origin.is_skill => anyhow::bail!("it has to ask “{question}”, and nobody is there to answer"),
            None => self.agent.prompts.phrase("no_answer", json!({})),
        }
    }
}
