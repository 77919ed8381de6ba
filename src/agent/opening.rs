//! How a turn begins: with a skill, a held action, or the user's message and what code attaches to it.

use anyhow::Result;

use super::guide::{self, Guide};
use super::leads::Lead;
use super::{Agent, Ask, Ending, Opening, Standing, Stop, Turn, evolution, needs_model};
use crate::protocol::{Channel, Event, Message, Role};
use crate::store::Session;

impl Agent {
    /// A request that opens with `/name` names a skill, and one may end by asking to be saved as a skill.
    pub(super) fn understood(&self, ask: &Ask, turn: &mut Turn) -> Ask {
        let (first, rest) = ask.text.split_once(char::is_whitespace).unwrap_or((&ask.text, ""));
        let is_open = self.is_own() && ask.skill.is_none() && ask.allowed.is_none();
        match first.strip_prefix('/').filter(|name| self.skills.has(name)) {
            _ if !is_open => ask.clone(),
            Some(name) => Ask { skill: Some(name.to_owned()), text: rest.trim().to_owned(), ..ask.clone() },
            None => match evolution::wish(&ask.text) {
                Some((task, wish)) if !task.is_empty() => {
                    turn.wish = Some(wish);
                    Ask { text: task.to_owned(), ..ask.clone() }
                }
                _ => ask.clone(),
            },
        }
    }

    pub(super) fn begin<'a>(
        &'a self,
        session: &mut Session,
        ask: &'a Ask,
        turn: &mut Turn,
        channel: &mut dyn Channel,
    ) -> Result<Opening<'a>> {
        if !matches!(self.standing, Standing::Helper(_)) {
            self.desk.gate.begin_turn()?;
            self.desk.quoted().clear();
        }
        if let Some(call) = self.errand(session, ask).filter(|_| ask.allowed.is_none()) {
            self.store.append(session, Message::new(Role::User, &ask.text))?;
            return self.run_errand(session, call, None, ask, turn, channel).map(Opening::Ended);
        }
        let is_spelled_out = ask.skill.is_some() && ask.text.starts_with('{');
        if !is_spelled_out && ask.allowed.as_ref().is_none_or(needs_model) {
            self.model.begin(ask.provider.as_deref(), &mut |event| channel.show(event))?;
        }
        if let Some(held) = &ask.allowed {
            return self.carry_on(session, held, ask, turn, channel);
        }
        if let Some(("", wish)) = evolution::wish(&ask.text).filter(|_| self.is_own() && ask.skill.is_none()) {
            self.store.append(session, Message::new(Role::User, &ask.text))?;
            return Ok(Opening::Ended(Ending::by_code(
                Stop::Done,
                vec![self.grant(session, &wish, &ask.cancel, channel)?],
            )));
        }
        self.lead(session, ask, turn, channel)?
            .or_else(|lead| self.open(session, ask, lead, turn, channel).map(Opening::Guide))
    }

    /// Stores the user's message with what code attaches to it, and what it tells.
    fn open<'a>(
        &'a self,
        session: &mut Session,
        ask: &'a Ask,
        lead: Lead,
        turn: &mut Turn,
        channel: &mut dyn Channel,
    ) -> Result<Guide<'a>> {
        let mut attached = Vec::new();
        let sink = &mut |event| {
            if let Event::Attached(names) = &event {
                attached.clone_from(names);
            }
            channel.show(event);
        };
        let (mut guide, mut message) = match Guide::open(self, session, ask, sink) {
            // Routing is the first thing that the local model does in a turn.
            Err(error) if self.is_guided() && error.is::<guide::Unrouted>() => {
                self.model.fall_back(error, sink).and_then(|()| Guide::open(self, session, ask, sink))?
            }
            opened => opened?,
        };
        if let Some(calls) = lead.follows {
            guide.follow(calls, &mut message);
        }
        if let Some(name) = ask.skill.as_ref().filter(|_| ask.text.is_empty()) {
            message.content = format!("/{name}");
        }
        let blocks = lead.blocks.into_iter().chain([message.attached]).filter(|block| !block.is_empty());
        message.attached = blocks.collect::<Vec<_>>().join("\n\n");
        for path in
            message.files.iter().filter(|_| self.learns()).filter_map(|name| self.desk.workspace.resolve(name).ok())
        {
            turn.tape.keep(&self.desk, &path);
        }
        self.store.append(session, message)?;
        if self.is_own() {
            turn.unsaved = self.listen(session, &guide.told, &ask.cancel, sink)?;
        }
        (!attached.is_empty()).then(|| self.record_attached(session, &attached)).transpose()?;
        Ok(guide)
    }
}
