//! Sub-agents: each has a fresh context and a thread, and they share the loaded model and the parent's gate.

use std::sync::mpsc::{Sender, channel};

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::calls::Scope;
use super::gate::Failure;
use super::{Agent, AgentRole, Ask, Executor, Stop, Turn};
use crate::agent::tools::Delegate;
use crate::base::config;
use crate::base::protocol::{Channel, Consent, Effect, Event, Message, Offer, Outcome, Proposal, Request, Risk, Usage};
use crate::base::store::Session;
use crate::base::text::one_line;

const AT_ONCE: usize = 3;
/// What no sub-agent has: it cannot delegate, ask the user or touch memory.
const WITHHELD: [&str; 11] = [
    "delegate_task",
    "clarify",
    "skill",
    "save_skill",
    "list_skills",
    "write_skill",
    "patch_skill",
    "memory",
    "recall",
    "todo",
    "process",
];

/// What a sub-agent sends to the thread that has the user.
enum Relayed {
    Notice(String),
    Changed(crate::base::protocol::Shown),
    Question(Vec<Effect>, Risk, [Vec<String>; 2], Sender<Option<Consent>>),
}

struct Relay(usize, Sender<Relayed>);

impl Channel for Relay {
    fn show(&mut self, event: Event) {
        let line = match event {
            Event::CallEnded(step) => {
                format!("{} ({})", step.call.summary(), json!(step.outcome).as_str().unwrap_or_default())
            }
            Event::Notice(text) => text,
            Event::Changed(shown) => return drop(self.1.send(Relayed::Changed(shown))),
            _ => return,
        };
        drop(self.1.send(Relayed::Notice(format!("Sub-agent {}: {line}", self.0))));
    }

    fn approve(&mut self, Proposal { effects, risk, details, rules }: &Proposal) -> Option<Consent> {
        let (sender, answer) = channel();
        self.1.send(Relayed::Question(effects.to_vec(), *risk, [details.clone(), rules.clone()], sender)).ok()?;
        answer.recv().ok().flatten()
    }
}

impl<'a> Executor<'a> {
    fn helper(self, task: &Delegate, scope: &Scope) -> Result<Agent> {
        let remote = scope.turn.remote.iter().map(|tool| crate::base::protocol::Tool::spec(tool.as_ref()));
        let own = self.agent.offered().map(|tool| tool.spec()).chain(remote).map(|spec| spec.name.clone());
        let own: Vec<_> = own.filter(|name| !WITHHELD.contains(&name.as_str())).collect();
        if let Some(name) = task.tools.iter().flatten().find(|name| !own.contains(name)) {
            anyhow::bail!("a sub-agent cannot have {name}; choose from {}", own.join(", "));
        }
        task.files.iter().try_for_each(|name| self.agent.cx.locate(name).map(drop))?;
        let settings =
            config::Tools { allow: Some(task.tools.clone().unwrap_or(own)), ..self.agent.settings.tools.clone() };
        let mut helper = self.agent.another(
            self.agent.cx.clone(),
            settings,
            AgentRole::Helper(super::Origin { is_skill: false, ..scope.origin.clone() }),
        )?;
        (helper.settings.budget.max_steps, helper.settings.budget.max_tokens) =
            (self.agent.settings.budget.max_steps.div_ceil(2), self.agent.settings.budget.max_tokens.div_ceil(2));
        Ok(helper)
    }

    /// As a sub-agent: does a task, and gives the report.
    fn report(self, ask: &Ask, schema: Option<Value>, notes: &str, relay: &mut Relay) -> (Result<Value>, Turn) {
        let mut session = Session::begin(String::new(), String::new(), notes.to_owned());
        let mut turn = self.agent.turn(&mut session, ask, relay);
        let mut report = || {
            turn.error.take().map_or(Ok(()), Err)?;
            ensure!(turn.stop == Stop::Done, "{}", turn.answer);
            let Some(schema) = schema.clone() else { return Ok(turn.answer.clone().into()) };
            self.agent.model.begin(None, &mut drop)?;
            self.agent.store.append(
                &mut session,
                Message::own(self.agent.prompts.phrase("report", json!({ "schema": schema.to_string() }))?),
            )?;
            let offer = Offer { schema: Some(schema.clone()), ..Offer::default() };
            let request = Request {
                offer,
                max_tokens: self.agent.settings.budget.max_tokens,
                cancel: ask.cancel.clone(),
                ..Request::default()
            };
            let reply = self.agent.history().reply(&mut session, request, &mut turn.spent, &mut drop)?;
            turn.usage.push(reply.usage);
            let text = reply.message.content.trim().trim_start_matches("```json").trim_matches('`');
            let value = serde_json::from_str(text).context("its report is not JSON")?;
            jsonschema::validate(&schema, &value)
                .map_err(|error| anyhow!("its report does not fit the schema: {error}"))?;
            Ok(value)
        };
        (report(), turn)
    }

    /// Gives each task's result. That of one with `each` is a JSON list of reports.
    pub(super) fn delegate(self, tasks: &[Delegate], scope: &mut Scope) -> Result<Vec<Result<String, Failure>>> {
        self.agent.model.wake(&mut |event| scope.channel.show(event))?;
        let (mut waiting, mut results) = (Vec::new(), Vec::new());
        for (at, task) in tasks.iter().enumerate() {
            for item in task.each.iter().map(String::as_str).chain(task.each.is_empty().then_some("")) {
                let text = self
                    .agent
                    .prompts
                    .phrase("delegated", json!({ "goal": task.goal, "item": item, "context": task.context }))?;
                let schema = task.schema.clone().map(Value::Object);
                let checked = schema.iter().try_for_each(|schema| jsonschema::validator_for(schema).map(drop));
                let helper = checked
                    .map_err(|error| anyhow!("that is no valid JSON Schema: {error}"))
                    .and_then(|()| self.helper(task, scope));
                waiting.push((
                    waiting.len(),
                    at,
                    helper,
                    Ask { text, files: task.files.clone(), cancel: scope.ask.cancel.clone(), ..Ask::default() },
                    schema,
                ));
            }
        }
        let (queue, notes, (sender, relayed)) = (Mutex::new(waiting.into_iter()), &scope.origin.notes, channel());
        let work = |sender: Sender<Relayed>| {
            let next = || queue.lock().next();
            let done = std::iter::from_fn(next).map(|(place, at, helper, ask, schema)| {
                let mut relay = Relay(place + 1, sender.clone());
                relay.show(Event::Notice(one_line(&ask.text, 100)));
                let (report, turn) = helper.map_or_else(
                    |error| (Err(error), Turn::default()),
                    |helper| helper.executor().report(&ask, schema, notes, &mut relay),
                );
                (place, at, report, turn)
            });
            done.collect::<Vec<_>>()
        };
        std::thread::scope(|threads| {
            let workers: Vec<_> =
                vec![sender; AT_ONCE].into_iter().map(|sender| threads.spawn(|| work(sender))).collect();
            for message in relayed {
                match message {
                    Relayed::Changed(shown) => scope.channel.show(Event::Changed(shown)),
                    Relayed::Notice(text) => scope.channel.show(Event::Notice(text)),
                    Relayed::Question(effects, risk, [details, rules], answer) => {
                        answer
                            .send(scope.channel.approve(&Proposal { effects: &effects, risk, details, rules }))
                            .unwrap_or_default();
                    }
                }
            }
            results.extend(workers.into_iter().filter_map(|worker| worker.join().ok()).flatten());
        });
        results.sort_by_key(|(place, ..)| *place);
        let mut reports: Vec<Vec<Result<Value, Failure>>> = vec![Vec::new(); tasks.len()];
        for (_, at, report, turn) in results {
            let outcome = if turn.waiting.is_some() { Outcome::Held } else { Outcome::Error };
            reports[at].push(report.map_err(|error| (outcome, format!("{error:#}"))));
            scope.turn.usage.extend(turn.usage.into_iter().map(|usage| Usage { prompt_tokens: 0, ..usage }));
            scope.turn.spent.extend(turn.spent);
            scope.turn.waiting = scope.turn.waiting.take().or(turn.waiting);
        }
        let result = |(task, mut reports): (&Delegate, Vec<Result<Value, Failure>>)| match task.each.is_empty()
            || reports.iter().all(Result::is_err)
        {
            true => reports
                .pop()
                .unwrap_or(Err((Outcome::Error, "the sub-agent broke down".into())))
                .map(|report| crate::agent::skills::shown(&report)),
            false => Ok(Value::from_iter(
                reports.into_iter().map(|report| report.unwrap_or_else(|(_, cause)| json!({ "error": cause }))),
            )
            .to_string()),
        };
        Ok(tasks.iter().zip(reports).map(result).collect())
    }
}
