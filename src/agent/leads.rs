//! What a request leads to before the model takes it up: a skill, another program's tools, or sub-agents.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::calls::Scope;
use super::guide::{self, Guide};
use super::steps::SkillRun;
use super::tape::Tape;
use super::{Agent, Ask, Ending, Opening, Stop, Turn, delegation};
use crate::picker;
use crate::protocol::{CallShape, Channel, Event, Message, Model, Outcome, Role, Tool, ToolSpec, parameters};
use crate::sandbox::quote;
use crate::search::{self, speech, words};
use crate::skills::{self, Body, Filler, Match, Shelf, Skill};
use crate::store::Session;
use crate::text::{self, one_line};
use crate::tools::interpreter;

/// This far over its threshold, a skill is taken without the model's opinion.
const SURE: f32 = 0.19;
/// How many skills are tried for a request.
const TRIED: usize = 3;

/// What code adds to a request that the model is to answer.
#[derive(Default)]
pub(super) struct Lead {
    pub blocks: Vec<String>,
    /// With a skill's instructions: the calls that they may need.
    pub follows: Option<Vec<CallShape>>,
}

impl Agent {
    /// Either the turn's end or its guide, or else what the ordinary way gets.
    pub(super) fn lead<'a>(
        &'a self,
        session: &mut Session,
        ask: &Ask,
        turn: &mut Turn,
        channel: &mut dyn Channel,
    ) -> Result<Result<Opening<'a>, Lead>> {
        let mut lead = Lead::default();
        let delegated = delegation::asked_for(&ask.text);
        let routes = self.is_own()
            && self.skills.settings.enabled
            && self.tool("skill").is_some()
            && !speech::told(&ask.text).explicit
            && delegated.is_none();
        let shelf = if routes || ask.skill.is_some() { self.skills.shelf()? } else { Shelf::default() };
        for broken in shelf.broken.iter().filter(|_| session.messages.is_empty() && ask.skill.is_none()).take(TRIED) {
            channel.show(Event::Notice(format!("A skill is left out: {}", broken.error)));
        }
        let matches = match &ask.skill {
            _ if let Some(skill) = &ask.following => {
                vec![Match { skill, score: 1.0, threshold: 0.0, uses: Vec::new() }]
            }
            Some(name) => vec![Match { skill: shelf.runnable(name)?, score: 1.0, threshold: 0.0, uses: Vec::new() }],
            None if routes => self.skills.matches(&shelf, &ask.text)?,
            None => Vec::new(),
        };
        for found in matches.iter().take(TRIED) {
            let (skill, is_named) = (found.skill, ask.skill.is_some());
            if let Some(cause) = skill.needs.lacking() {
                channel.show(Event::Notice(format!("The skill {} may suit this, but {cause}.", skill.name)));
                continue;
            }
            let input = match &skill.body {
                Body::Guide(_) if is_named || self.suits(found, ask)? => {
                    channel.show(Event::Notice(format!("Following the skill {}.", skill.name)));
                    turn.followed = Some(skill.name.clone());
                    lead = Lead {
                        blocks: vec![self.instructions_of(skill, &ask.text, channel)?],
                        follows: Some(scripts(skill, &ask.text)),
                    };
                    break;
                }
                Body::Guide(_) => continue,
                Body::Steps(_) if is_named => self.named_input(skill, ask, turn, channel)?,
                Body::Steps(program) if !self.is_guided() => {
                    let (inputs, description) =
                        (skills::describe_inputs(&program.input), one_line(&skill.description, 300));
                    lead.blocks.push(self.prompts.phrase(
                        "skill_offer",
                        json!({ "name": skill.name, "inputs": inputs, "description": description }),
                    )?);
                    continue;
                }
                Body::Steps(_) if let Some(input) = self.routed_input(found, ask, turn)? => input,
                Body::Steps(_) => continue,
            };
            let (at, text) = (
                session.messages.len(),
                if is_named { format!("/{} {}", skill.name, ask.text) } else { ask.text.clone() },
            );
            let ask = &Ask { text: text.trim_end().to_owned(), ..ask.clone() };
            self.store.append(session, Message::new(Role::User, &ask.text))?;
            let ending = self.run_direct(session, SkillRun::direct(&skill.name, input), None, ask, turn, channel)?;
            let only_looked = |step: &crate::protocol::Step| {
                step.outcome == Outcome::Error && step.call.name != "terminal"
                    || ["llm", "http_get", "web_fetch"].contains(&step.call.name.as_str())
                    || self.tool(&step.call.name).is_some_and(Tool::read_only)
            };
            if is_named || ending.stop != Stop::Error || ask.cancel.is_set() || !turn.steps.iter().all(only_looked) {
                return Ok(Ok(Opening::Ended(ending)));
            }
            channel.show(Event::Notice(format!(
                "{} Going on without it.",
                ending.notes.concat().trim_end_matches('.').to_owned() + "."
            )));
            self.store.truncate(session, at)?;
            turn.set_aside = turn.skill.take().map(|run| (run, std::mem::take(&mut turn.tape)));
            (turn.steps, turn.error, turn.tape) = (Vec::new(), None, Tape::default());
            break;
        }
        let calls = match self.is_guided() {
            true if let Some(calls) = delegated.filter(|_| self.tool("delegate_task").is_some()) => calls,
            true if lead.follows.is_none() => self.picked_calls(ask, turn, channel)?,
            true => Vec::new(),
            false => {
                lead.blocks.extend(self.offer_remote(session, ask, turn, channel)?);
                Vec::new()
            }
        };
        if calls.is_empty() {
            return Ok(Err(lead));
        }
        self.store.append(session, Message::new(Role::User, &ask.text))?;
        self.store.append(session, Message { calls: calls.clone(), ..Message::new(Role::Assistant, "") })?;
        self.run_calls(session, &calls, None, ask, turn, channel)?;
        if calls[0].name != "delegate_task" || turn.waiting.is_some() {
            return Ok(Ok(Opening::Guide(Guide::resume(self, &Value::Null))));
        }
        let reports = turn.steps.iter().filter(|step| step.outcome == Outcome::Ok).map(|step| step.result.clone());
        Ok(Ok(Opening::Ended(Ending::by_code(
            if ask.cancel.is_set() { Stop::Error } else { Stop::Done },
            reports.collect(),
        ))))
    }

    /// Runs a skill as the whole of a turn.
    pub(super) fn run_direct(
        &self,
        session: &mut Session,
        run: SkillRun,
        allowed: Option<&[String]>,
        ask: &Ask,
        turn: &mut Turn,
        channel: &mut dyn Channel,
    ) -> Result<Ending> {
        let (shelf, call, name) = (self.skills.shelf()?, run.call(), run.name.clone());
        let skill = shelf.runnable(&name)?;
        self.store.append(session, Message { calls: vec![call.clone()], ..Message::new(Role::Assistant, "") })?;
        channel.show(Event::Notice(format!("Running the skill {name}.")));
        let mut scope = Scope { origin: self.origin(session), ask, turn, channel, allowed };
        let result = self.run_counted(skill, run, &shelf, &mut scope).map_err(Self::failure);
        let (outcome, text) = result
            .clone()
            .map_or_else(|(outcome, cause)| (outcome, format!("Error: {cause}")), |text| (Outcome::Ok, text));
        self.store.append(session, Message::result(&call, outcome, self.desk.shorten(text, &ask.text)))?;
        let said = |stop, phrase: &str, values| Ok(Ending::by_code(stop, vec![self.prompts.phrase(phrase, values)?]));
        match result {
            _ if let Some(values) = self.hold(session, ask, Value::Null, turn)? => {
                said(Stop::Held, "stopped_held", values)
            }
            Ok(reply) if reply.is_empty() => said(Stop::Done, "skill_done", json!({ "name": name })),
            Ok(reply) => Ok(Ending::by_code(Stop::Done, vec![reply])),
            Err((_, cause)) => said(Stop::Error, "skill_failed", json!({ "cause": cause })),
        }
    }

    /// Whether the model agrees that a skill does what is asked, where its score leaves a doubt.
    fn suits(&self, found: &Match, ask: &Ask) -> Result<bool> {
        let (skill, is_sure) = (found.skill, found.score >= found.threshold + SURE || !self.is_guided());
        let schema = skill.program().map_or(json!({}), |program| program.input.clone());
        let spec = ToolSpec { name: skill.name.clone(), description: skill.description.clone(), schema };
        Ok(is_sure || picker::suits(self.model.as_ref(), &self.prompts, &spec, &ask.text, &ask.cancel)?)
    }

    fn filler<'a>(
        &'a self,
        skill: &'a Skill,
        uses: &'a [crate::store::Use],
        ask: &'a Ask,
        turn: &'a mut Turn,
    ) -> Filler<'a> {
        let (files, new_paths) = guide::named_files(&self.desk, &ask.text);
        Filler {
            skill,
            request: &ask.text,
            files,
            new_paths,
            uses,
            aside: self.aside(&ask.cancel),
            usage: &mut turn.usage,
        }
    }

    /// The input for a skill that the request has not named, if it is all there and the skill does what is asked.
    fn routed_input(&self, found: &Match, ask: &Ask, turn: &mut Turn) -> Result<Option<Value>> {
        let (skill, program, is_named) = (found.skill, found.skill.program()?, found.skill.is_named_in(&ask.text));
        let (parts, only_asks) = guide::reading(self, &ask.text)?;
        let looks = |step: &skills::Step| {
            step.python_script.is_some()
                || ["llm", "llm_summarize", "http_get", "web_fetch", "web_search"].contains(&step.label())
                || self.tool(step.label()).is_some_and(Tool::read_only)
        };
        let is_idle = words::opens_with(&ask.text, words::list("forbidding"))
            || words::opens_with(&ask.text, words::list("pondering"));
        let mut filler = self.filler(skill, &found.uses, ask, turn);
        // In "… into new.txt and tell me how many", the question follows an order, whatever its verb.
        let makes = !speech::asks(&ask.text) && filler.has_goal();
        let is_alike = parts > 1 && skill.agrees_with(&ask.text);
        let is_unwanted = only_asks
            && !makes
            && !program.steps.iter().all(looks)
            && !skill.examples.iter().any(|example| speech::asks(example));
        if ask.piped.is_some()
            || is_idle
            || !is_named
                && (is_unwanted || skill.differs_from(&ask.text, parts > 1) || !is_alike && !self.suits(found, ask)?)
        {
            return Ok(None);
        }
        let input = filler.fill()?;
        let is_whole = parameters(&program.input).all(|(name, _, required)| !required || input.contains_key(name));
        let fits = is_named || filler.left_over(&input).is_none() && !filler.overwrites(&input);
        Ok((is_whole && fits).then(|| input.into()))
    }

    /// The input for `/name …`. The user is asked for what is missing.
    fn named_input(&self, skill: &Skill, ask: &Ask, turn: &mut Turn, channel: &mut dyn Channel) -> Result<Value> {
        let schema = &skill.program()?.input;
        if ask.piped.is_some() {
            bail!("A skill of steps takes no piped input. Put the text in a file, or give it as an input.");
        }
        let mut input = match skills::typed_input(schema, &ask.text)? {
            Some(input) => input,
            None => {
                let uses = self.records().uses()?.remove(&skill.name).unwrap_or_default();
                let uses: Vec<_> =
                    uses.into_iter().filter(|one| one.error.is_none() && !one.request.is_empty()).collect();
                self.filler(skill, &uses, ask, turn).fill()?.into()
            }
        };
        for (name, field, _) in
            parameters(schema).filter(|(_, field, required)| *required && field.get("default").is_none())
        {
            if input.get(name).is_none()
                && !ask.text.starts_with('{')
                && let Some(answer) = channel.ask(&format!("{} needs its {name}. What is it?", skill.name), &[])
            {
                input[name] = skills::typed_value(&answer, field);
            }
        }
        Ok(input)
    }

    /// A skill's instructions, with what bears on `request` of its references if the model cannot ask for them.
    pub(super) fn instructions_of(&self, skill: &Skill, request: &str, channel: &mut dyn Channel) -> Result<String> {
        let Body::Guide(body) = &skill.body else { bail!("{} has no instructions", skill.name) };
        // About a quarter of the window.
        let (room, terms) = (self.model.window(), search::terms(request));
        let mut text = body.clone();
        if body.len() > room {
            channel.show(Event::Notice(format!(
                "{} is long for this window, so only parts of it are followed. Raise --ctx for all.",
                skill.name
            )));
            let start = text::head(body, room / 2);
            text = format!("{start}\n[…]\n{}", search::excerpt(&body[start.len()..], &terms, room / 2));
        }
        for name in skill.part("references").iter().filter(|name| self.is_guided() && body.contains(*name)).take(TRIED)
        {
            let whole = skill.file(name).unwrap_or_default();
            let part = if whole.len() <= room / 8 { whole } else { search::excerpt(&whole, &terms, room / 8) };
            text +=
                &format!("\n\n{}", self.prompts.phrase("part_of_file", json!({ "name": name, "text": part.trim() }))?);
        }
        let files: Vec<_> =
            ["references", "scripts", "templates"].iter().flat_map(|part| skill.part(part)).take(40).collect();
        let folder = (!files.is_empty() && !self.is_guided()).then(|| skill.folder().display().to_string());
        self.prompts
            .phrase("skill_guide", json!({ "name": skill.name, "text": text, "folder": folder, "files": files }))
    }
}

/// A call for each of a skill's scripts that its instructions name, with the values of the request as its arguments.
fn scripts(skill: &Skill, request: &str) -> Vec<CallShape> {
    let tokens = request.split_whitespace().map(words::bare);
    let values =
        tokens.filter(|token| words::is_path(token) || token.parse::<f64>().is_ok()).chain(words::quoted(request));
    let arguments: String = values.take(8).map(|value| format!("( {})?", regex::escape(&quote(value)))).collect();
    // With nothing to give a script, a small model has no way to tell what it takes.
    let arguments = arguments.replacen(")?", ")", 1);
    let shape = |name: &String| {
        let start = format!("{} {}", interpreter(name)?, quote(skill.folder().join(name).to_str()?));
        let command = json!({ "type": "string", "pattern": format!("^{}{arguments}$", regex::escape(&start)) });
        Some(CallShape { tool: "terminal".into(), arguments: [("command".to_owned(), command)].into_iter().collect() })
    };
    skill
        .part("scripts")
        .iter()
        .filter(|name| !arguments.is_empty() && skill.text.contains(*name))
        .filter_map(shape)
        .collect()
}
