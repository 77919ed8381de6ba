//! How a turn begins: with a held action, a skill that is named or recognised, or the user's message.

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::calls::Scope;
use super::skill_steps::SkillRun;
use super::{Agent, AgentRole, Ask, Ending, Executor, Stop, Turn, briefing, last_request, needs_model};
use crate::agent::skills::{self, Skill};
use crate::base::protocol::{Channel, Event, Message, Model, Outcome, PromptTooLong, Role, parameters};
use crate::base::store::Session;

impl Agent {
    /// `/plan` and `/accept` begin and end plan mode, and any other `/name` may name a skill.
    pub(super) fn understood(&self, session: &Session, ask: &Ask) -> Result<Ask> {
        let is_open = self.is_own() && ask.skill.is_none() && ask.allowed.is_none();
        let plans = Some(ask.allowed.is_none() && ask.plans.unwrap_or(session.is_planning()));
        let (first, rest) = ask.text.split_once(char::is_whitespace).unwrap_or((&ask.text, ""));
        let (rest, ask) = (rest.trim().to_owned(), Ask { plans, ..ask.clone() });
        Ok(match first.strip_prefix('/').filter(|_| is_open) {
            _ if ask.wakes => Ask {
                text: last_request(&session.messages)
                    .map(|at| session.messages[at].content.clone())
                    .unwrap_or_default(),
                ..ask
            },
            Some("plan") if rest.is_empty() => bail!("Say what to plan, after /plan"),
            Some("plan") => Ask { plans: Some(true), text: rest, ..ask },
            Some("accept") if !session.is_planning() => bail!("There is no plan to accept. /plan asks for one"),
            Some("accept") => {
                Ask { plans: Some(false), text: self.prompts.phrase("plan_accepted", json!({ "more": rest }))?, ..ask }
            }
            Some(name) if self.skills.has(name) => Ask { skill: Some(name.to_owned()), text: rest, ..ask },
            _ => ask,
        })
    }

    /// Gives the turn's end, if that takes no reply from the model.
    pub(super) fn begin(
        &self,
        session: &mut Session,
        ask: &Ask,
        turn: &mut Turn,
        channel: &mut dyn Channel,
    ) -> Result<Option<Ending>> {
        if !matches!(self.role, AgentRole::Helper(_)) {
            self.cx.gate.begin_turn(ask.plans == Some(true))?;
            self.tell_of_untrusted_hooks(&mut |event| channel.show(event))?;
            self.cx.quoted().clear();
            self.cx.browser.take_up(&session.id);
        }
        if ask.is_at_hand && ask.text.starts_with('!') && !ask.wakes {
            return self.run_typed(session, ask, channel).map(Some);
        }
        let is_spelled_out = ask.skill.is_some() && ask.text.starts_with('{');
        if !is_spelled_out && ask.allowed.as_ref().is_none_or(needs_model) {
            self.model.begin(ask.provider.as_deref(), &mut |event| channel.show(event))?;
        }
        if let Some(held) = &ask.allowed {
            return self.executor().carry_on(session, held, ask, turn, channel);
        }
        if ask.wakes {
            self.memory_work().attend(session);
            return Ok(None);
        }
        let Some(name) = &ask.skill else {
            self.open(session, ask, turn, channel)?;
            return turn.routine.take().map(|run| self.run_direct(session, run, None, ask, turn, channel)).transpose();
        };
        let skill = self.skills.load()?.runnable(name)?.clone();
        let typed = Ask { text: format!("/{} {}", skill.name, ask.text).trim_end().to_owned(), ..ask.clone() };
        if skill.program().is_err() {
            let text = if ask.text.is_empty() { typed.text } else { ask.text.clone() };
            return self
                .open(session, &Ask { following: Some(Box::new(skill)), text, ..typed }, turn, channel)
                .map(|()| None);
        }
        let run = SkillRun::direct(&skill.name, self.input_for(&skill, ask, channel)?);
        self.store
            .append(session, Message { plans: self.cx.gate.is_planning(), ..Message::new(Role::User, &typed.text) })?;
        self.memory_work().attend(session);
        self.run_direct(session, run, None, &typed, turn, channel).map(Some)
    }

    /// Stores the user's message with what code attaches to it.
    fn open(&self, session: &mut Session, ask: &Ask, turn: &mut Turn, channel: &mut dyn Channel) -> Result<()> {
        PromptTooLong::refuse_far_over(ask.text.len(), self.model.window())?;
        let mut attached = Vec::new();
        let sink = &mut |event| {
            if let Event::Attached(names) = &event {
                attached.clone_from(names);
            }
            channel.show(event);
        };
        let message = match briefing::brief(self, session, ask, turn, sink) {
            // A provider may have asked the local model aside, which is then the first to find that it does not work.
            Err(error)
                if self.model.provider().is_none() && !self.model.fallback.is_empty() && !ask.cancel.is_set() =>
            {
                self.model.fall_back(error, sink).and_then(|()| briefing::brief(self, session, ask, turn, sink))?
            }
            message => message?,
        };
        let paths =
            message.files.iter().filter(|_| self.learns()).filter_map(|name| self.cx.workspace.resolve(name).ok());
        paths.for_each(|path| turn.recording.keep(&self.cx, &path));
        self.store.append(session, message)?;
        self.memory_work().attend(session);
        (!attached.is_empty()).then(|| self.executor().record_attached(session, &attached)).transpose().map(drop)
    }

    /// The input for `/name …`. The model takes it from the words if it is not spelled out, and the user is asked for what is missing.
    fn input_for(&self, skill: &Skill, ask: &Ask, channel: &mut dyn Channel) -> Result<Value> {
        let schema = &skill.program()?.input;
        if ask.piped.is_some() {
            bail!("A skill of steps takes no piped input. Put the text in a file, or give it as an input.");
        }
        let mut input = match skills::typed_input(schema, &ask.text)? {
            Some(input) => input,
            None => {
                let values = json!({ "task": skill.description, "inputs": skills::describe_inputs(schema), "request": ask.text });
                let mut open = schema.clone();
                open["required"] = json!([]);
                self.on_documents(&ask.cancel).extract(vec![Message::own(self.about_skills("fill", values)?)], &open)?
            }
        };
        for (name, field, _) in
            parameters(schema).filter(|(_, field, required)| *required && field.get("default").is_none())
        {
            if input.is_object()
                && input.get(name).is_none()
                && !ask.text.starts_with('{')
                && let Some(answer) = channel.ask(&format!("{} needs its {name}. What is it?", skill.name), &[])
            {
                input[name] = skills::typed_value(&answer, field);
            }
        }
        Ok(input)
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
        let (shelf, call, name) = (self.skills.load()?, run.call(), run.name.clone());
        let skill = shelf.runnable(&name)?;
        self.store.append(session, Message { calls: vec![call.clone()], ..Message::new(Role::Assistant, "") })?;
        channel.show(Event::Notice(format!("Running the skill {name}.")));
        let mut scope = Scope { origin: self.executor().origin(session), ask, turn, channel, allowed };
        let result = self.executor().run_counted(skill, run, &shelf, &mut scope).map_err(Executor::failure);
        let (outcome, text) = result
            .clone()
            .map_or_else(|(outcome, cause)| (outcome, format!("Error: {cause}")), |text| (Outcome::Ok, text));
        self.store.append(session, Message::result(&call, outcome, self.cx.shorten(text, &ask.text)))?;
        let said = |stop, phrase: &str, values| Ok(Ending::by_code(stop, vec![self.prompts.phrase(phrase, values)?]));
        match result {
            _ if let Some(values) = self.executor().hold(session, ask, turn)? => {
                said(Stop::Held, "stopped_held", values)
            }
            Ok(reply) if reply.is_empty() => said(Stop::Done, "skill_done", json!({ "name": name })),
            Ok(reply) => Ok(Ending::by_code(Stop::Done, vec![reply])),
            Err((_, cause)) => said(Stop::Error, "skill_failed", json!({ "cause": cause })),
        }
    }
}
