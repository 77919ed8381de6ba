//! Carrying out a skill: each of its steps through the gate or the model, and taking note of how it went.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Executor;
use super::calls::Scope;
use super::gate::Failure;
use crate::agent::skills::{self, BadInput, Body, Skill, SkillSet, Stats, shown};
use crate::agent::tools::{self, UseSkill};
use crate::base::protocol::{Event, Finish, Message, Model, Offer, Outcome, Request, Tool, ToolCall};
use crate::base::store::{SkillState, Use};
use crate::base::text::{one_line, random_id};
use crate::inference::side_query::Cancelled;
use crate::knowledge::extract::{Document, Section};
use crate::knowledge::library;

/// What a model step reads at once. With its answer, it has to fit the side context.
const READ_TOKENS: usize = 2000;
const WRITTEN_TOKENS: usize = 700;
const BULLETS: &str = r"(- [^\n]{3,400}\n){0,19}- [^\n]{3,400}";

/// A skill's run. It is stored with a held action, so fields may only be added.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SkillRun {
    pub name: String,
    pub input: Value,
    version: u32,
    /// What its calls have given so far.
    results: Vec<String>,
    /// Whether it is the whole turn, so that its result is the answer.
    pub is_direct: bool,
    #[serde(skip)]
    pub output: Option<Value>,
    /// Whether this run has sent it back to being a draft.
    #[serde(skip)]
    pub is_demoted: bool,
    #[serde(skip)]
    pub used_model: bool,
}

impl SkillRun {
    pub fn direct(name: &str, input: Value) -> Self {
        Self { name: name.to_owned(), input, is_direct: true, ..Self::default() }
    }

    pub fn call(&self) -> ToolCall {
        ToolCall {
            id: random_id(9),
            name: "skill".into(),
            arguments: json!({ "name": self.name, "input": self.input }),
        }
    }

    pub fn last_result(&self) -> &str {
        self.results.last().map_or("", String::as_str)
    }
}

/// A call that the gate or the user has stopped, which is no fault of the skill.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
struct Stopped(Outcome, String);

impl<'a> Executor<'a> {
    /// The `skill` tool.
    pub(super) fn use_skill(
        self,
        UseSkill { name, input, file }: UseSkill,
        scope: &mut Scope,
    ) -> Result<Result<String, Failure>> {
        let shelf = self.agent.skills.load()?;
        let done = shelf.runnable(&name).and_then(|skill| match (&skill.body, file) {
            (_, Some(file)) => skill.file(&file),
            (Body::Guide(_), None) => {
                scope.turn.followed = Some(skill.name.clone());
                super::briefing::instructions(self.agent, skill, &scope.ask.text, &mut |event| {
                    scope.channel.show(event)
                })
            }
            (Body::Steps(_), None) => {
                let begun = scope
                    .turn
                    .skill
                    .take()
                    .filter(|run| run.name == skill.name && run.output.is_none() && scope.allowed.is_some());
                self.run_counted(
                    skill,
                    begun.unwrap_or(SkillRun { is_direct: false, ..SkillRun::direct(&skill.name, input.into()) }),
                    &shelf,
                    scope,
                )
            }
        });
        Ok(done.map_err(Self::failure))
    }

    pub(super) fn failure(error: anyhow::Error) -> Failure {
        (error.downcast_ref::<Stopped>().map_or(Outcome::Error, |stopped| stopped.0), format!("{error:#}"))
    }

    /// Runs a skill, and adds the run to its record. One that keeps failing becomes a draft.
    pub(super) fn run_counted(
        self,
        skill: &Skill,
        mut run: SkillRun,
        shelf: &SkillSet,
        scope: &mut Scope,
    ) -> Result<String> {
        let (began, version, store) = (Instant::now(), self.agent.skills.version(skill)?, self.agent.records());
        ensure!(
            run.results.is_empty() || run.version == version,
            BadInput(format!("{} has been changed since. Run it again", skill.name))
        );
        run.version = version;
        let reply = self.run_steps(skill, &mut run, shelf, scope);
        let is_own_fault =
            |error: &anyhow::Error| !error.is::<Stopped>() && !error.is::<BadInput>() && !scope.ask.cancel.is_set();
        if reply.as_ref().err().is_none_or(is_own_fault) {
            let one = Use {
                version,
                session: scope.origin.session.clone(),
                request: if scope.ask.text.starts_with('/') { String::new() } else { one_line(&scope.ask.text, 1000) },
                input: run.input.clone(),
                error: reply.as_ref().err().map(|error| one_line(&format!("{error:#}"), 1000)),
                milliseconds: began.elapsed().as_millis() as u32,
                ..Use::default()
            };
            store.add_use(&skill.name, &one)?;
            let is_failing =
                reply.is_err() && Stats::of(&store.uses()?.remove(&skill.name).unwrap_or_default()).is_failing;
            if is_failing && skill.state == SkillState::Active && !skill.is_built_in() {
                store.set_skill_state(&skill.name, SkillState::Draft)?;
                run.is_demoted = true;
            }
        }
        scope.turn.skill = Some(run);
        reply
    }

    /// Gives what to say of the result. The calls that `run` has made already are not made again.
    pub(super) fn run_steps(
        self,
        skill: &Skill,
        run: &mut SkillRun,
        shelf: &SkillSet,
        scope: &mut Scope,
    ) -> Result<String> {
        let (own, mut remote) = (tools::enabled(&self.agent.cx, &self.agent.settings.tools), None);
        let (outer, input, mut made) = (scope.origin.clone(), run.input.clone(), 0);
        let mut call = |name: &str, mut arguments: Value, hosts: &[String]| {
            made += 1;
            if let Some(result) = run.results.get(made - 1) {
                return Ok(result.clone());
            }
            (scope.origin.is_skill, scope.origin.hosts) = (true, hosts.to_vec());
            scope.origin.tainted |= made > 1;
            run.used_model |= ["llm", "summarize"].contains(&name);
            if name.starts_with("mcp_") && remote.is_none() {
                remote =
                    Some(super::remote::all(self.agent, &scope.ask.cancel, &mut |event| scope.channel.show(event)));
            }
            let tools: Vec<_> = own
                .iter()
                .map(Box::as_ref)
                .chain(remote.iter().flatten().map(|tool| tool.as_ref() as &dyn Tool))
                .collect();
            let spec = tools.iter().map(|tool| tool.spec()).find(|spec| spec.name == name);
            for (key, ..) in
                spec.iter().flat_map(|spec| spec.parameters()).filter(|(_, schema, _)| schema["type"] == "string")
            {
                arguments.get_mut(key).into_iter().for_each(|value| *value = shown(value).into());
            }
            let call = ToolCall { id: random_id(9), name: name.to_owned(), arguments };
            let result = match name {
                "llm" => self.write(&call.arguments, scope).map_err(Self::failure),
                _ => self.perform(std::slice::from_ref(&call), &tools, scope)?.remove(0),
            };
            scope.allowed = None;
            let step = self.step(&call, result.clone(), scope.ask, scope.turn);
            scope.turn.steps.push(step.clone());
            // A skill that is the whole turn gives its result as the answer.
            let result_shown = if run.is_direct && result.is_ok() { String::new() } else { step.result.clone() };
            scope.channel.show(Event::CallEnded(crate::base::protocol::Step { result: result_shown, ..step }));
            run.results.extend(result.iter().cloned());
            result.map_err(|(outcome, cause)| {
                if outcome == Outcome::Error { anyhow::anyhow!(cause) } else { Stopped(outcome, cause).into() }
            })
        };
        let ran = skills::run(skill, &input, shelf, self.agent.cx.gate.settings().terminal.is_powershell(), &mut call);
        scope.origin = outer;
        scope.turn.spent.extend(self.agent.count_spending()?);
        ran.map(|ran| {
            run.output = Some(ran.output);
            ran.reply
        })
    }

    /// The result of the `summarize` tool.
    pub(super) fn summarize(self, text: String, as_bullets: bool, scope: &mut Scope) -> Result<String> {
        ensure!(!text.trim().is_empty(), "there is no text to summarise");
        self.agent.model.wake(&mut |event| scope.channel.show(event))?;
        if as_bullets {
            let prompt = self.agent.prompts.data::<Value>("skills.toml")?["bullets"].clone();
            return self.write(&json!({ "text": text, "prompt": prompt, "pattern": BULLETS }), scope);
        }
        Ok(self.in_parts(text, scope)?.summary)
    }

    fn in_parts(self, text: String, scope: &mut Scope) -> Result<library::Summary> {
        let document = Document { sections: vec![Section { text, ..Section::default() }], ..Document::default() };
        library::summarize(
            &library::passages(&document, ""),
            self.agent.on_documents(&scope.ask.cancel),
            &mut |event| scope.channel.show(event),
        )
    }

    /// The `llm` step: the model answers a prompt about a text.
    fn write(self, arguments: &Value, scope: &mut Scope) -> Result<String> {
        self.agent.model.wake(&mut |event| scope.channel.show(event))?;
        ensure!(arguments.get("prompt").is_some(), "an llm step needs a prompt");
        let (mut text, is_local) = (shown(&arguments["text"]), self.agent.model.provider().is_none());
        while is_local && self.agent.model.count(&text) > READ_TOKENS {
            scope.channel.show(Event::Notice(
                "The text is too long to read at once, so a summary of each part stands for it.".into(),
            ));
            text =
                self.in_parts(text, scope)?.parts.into_iter().map(|part| part.summary).collect::<Vec<_>>().join("\n");
        }
        let prompt = self
            .agent
            .about_skills("step", json!({ "text": text, "prompt": arguments["prompt"], "file": arguments["file"] }))?;
        let limit = arguments["max_tokens"].as_u64().map(|tokens| tokens as usize);
        let request = Request {
            messages: vec![Message::own(prompt)],
            offer: Offer { form: arguments["pattern"].as_str().map(String::from), ..Offer::default() },
            side_query: is_local,
            max_tokens: limit.unwrap_or(WRITTEN_TOKENS).clamp(1, self.agent.settings.budget.max_tokens),
            temperature: Some(0.0),
            cancel: scope.ask.cancel.clone(),
            ..Request::default()
        };
        let reply = self.agent.model.reply(request, &mut |event| {
            if matches!(event, Event::Reading { .. }) {
                scope.channel.show(event);
            }
        })?;
        scope.turn.usage.push(crate::base::protocol::Usage { prompt_tokens: 0, ..reply.usage });
        ensure!(reply.finish != Finish::Cancelled, Cancelled);
        let mut lines: Vec<_> = reply.message.content.trim().lines().collect();
        // A small model that has run out of points makes them again.
        if reply.finish == Finish::Repeating || arguments["pattern"] == BULLETS {
            let mut seen = std::collections::HashSet::new();
            lines.retain(|line| seen.insert(*line));
        }
        Ok(lines.join("\n") + if reply.finish == Finish::Length { " […]" } else { "" })
    }
}
