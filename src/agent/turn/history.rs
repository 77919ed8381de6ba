//! What the model sees of a session, and keeping that within its window.

use anyhow::Result;
use serde_json::json;

use super::History;
use super::preamble::{self, Preamble};
use crate::agent::compression::{self, Compressor, Draft};
use crate::base::protocol::{
    Cancel, Event, Finish, Message, Model, Offer, Outcome, PromptTooLong, Reply, Request, Role, Sink, Spending,
};
use crate::base::store::Session;
use crate::inference::side_query::{Cancelled, SideQuery};

/// Room for a summary and the words that ask for it.
const SUMMARY_TOKENS: usize = 450;
/// The most of a conversation that is read for a summary when it is not in the cache.
const DIGEST_TOKENS: usize = 1200;

/// The index of the message that opens the latest turn.
pub fn last_request(messages: &[Message]) -> Option<usize> {
    messages.iter().rposition(Message::opens_turn)
}

impl<'a> History<'a> {
    /// `request` with the preamble, the tools, and the session's context.
    pub(super) fn conversation(self, session: &Session, request: Request) -> Result<Request> {
        let (mut context, is_shared) = (session.context(), self.agent.model.takes_memory());
        let notes = if is_shared {
            session.notes.clone()
        } else {
            self.agent.prompts.render("notes.j2", preamble::instructions(self.agent)?)?
        };
        let Preamble { mut messages, fixed, mut tools, listed } = Preamble::of(self.agent, &notes)?;
        if !is_shared {
            super::privacy::withhold(self.agent, session, &notes, &mut context)?;
        }
        messages.extend(context);
        tools.extend(request.tools);
        let (unlisted, id) = (tools.len() - listed, self.agent.is_own().then(|| session.id.clone()));
        let (think, began) = (self.agent.settings.budget.think.choice(), crate::base::text::day(&session.started_at));
        Ok(Request { messages, fixed, tools, unlisted, session: id, think, began, ..request })
    }

    /// What a session's prompt begins with.
    pub fn system_prompt(self, session: &Session) -> Result<String> {
        Ok(Preamble::of(self.agent, &session.notes)?.messages.into_iter().next().unwrap_or_default().content)
    }

    /// About how many tokens come before the conversation.
    pub fn fixed_tokens(self, session: &Session) -> Result<usize> {
        let Preamble { messages, tools, listed, .. } = Preamble::of(self.agent, &session.notes)?;
        let schemas = tools[..listed]
            .iter()
            .map(|spec| 20 + self.agent.model.count(&format!("{} {}", spec.description, spec.schema)));
        Ok(compression::tokens(self.agent.model.as_ref(), &messages) + schemas.sum::<usize>())
    }

    pub fn compressor(self, session: &Session) -> Result<Compressor<'a>> {
        let window = self.agent.model.window();
        let room = (window - (window / 8).min(2048)).saturating_sub(self.fixed_tokens(session)?);
        Ok(Compressor {
            model: self.agent.model.as_ref(),
            prompts: &self.agent.prompts,
            settings: &self.agent.settings.compression,
            room,
        })
    }

    /// A summary of what leaves the context. If `cached`, the finished turns are in the engine's cache, and are used.
    fn summarise(
        self,
        session: &Session,
        leaving: &[Message],
        cached: bool,
        cancel: &Cancel,
        sink: Sink,
    ) -> Result<[String; 3]> {
        let other = self.agent.summariser.as_ref().map(|load| load(sink)).transpose()?;
        let side_query = SideQuery {
            model: other.as_deref().map_or(self.agent.model.as_ref() as &dyn Model, |other| other),
            ..self.agent.side_query(cancel)
        };
        let mut live = self.conversation(session, Request::default())?;
        let finished = live.messages.iter().rposition(Message::is_answer).map_or(0, |at| at + 1);
        live.messages.truncate(finished);
        let covers = leaving.last().is_some_and(|last| live.messages.iter().any(|message| message.id == last.id));
        let length = self.fixed_tokens(session)?
            + compression::tokens(
                side_query.model,
                live.messages.get(live.fixed.last().copied().unwrap_or(0)..).unwrap_or_default(),
            );
        if cached
            && other.is_none()
            && self.agent.model.provider().is_none()
            && covers
            && length + SUMMARY_TOKENS < self.agent.model.window()
        {
            return side_query.fill("summary.j2", json!({}), compression::SUMMARY, Some(live), sink);
        }
        let text = format!("{}\n{}", session.compression.summary, side_query.digest(leaving, DIGEST_TOKENS));
        side_query.fill("summary.j2", json!({ "text": text.trim() }), compression::SUMMARY, None, sink)
    }

    /// Carries out a draft. If the summary fails, the rules' result stands.
    fn apply(self, session: &mut Session, draft: Draft, cached: bool, cancel: &Cancel, sink: Sink) -> Result<()> {
        let leaving = draft.leaving();
        let summary =
            match (!leaving.is_empty()).then(|| self.summarise(session, &leaving, cached, cancel, sink)).transpose() {
                Err(error) if !error.is::<Cancelled>() => {
                    sink(Event::Notice(format!(
                        "No summary could be written ({error:#}), so only the rules were applied."
                    )));
                    None
                }
                summary => summary?,
            };
        let compression =
            self.compressor(session)?.finish(session, draft, summary, &self.agent.store.pins(&session.id)?, sink)?;
        let [before, _, after] = compression.tokens;
        self.agent.store.compress(session, compression)?;
        sink(Event::Notice(format!(
            "Compressed the conversation from {before} to {after} tokens. All of it is still saved."
        )));
        Ok(())
    }

    /// Compresses now, whatever the threshold. Gives the tokens before, after the rules, and in the end.
    pub fn compress(self, session: &mut Session, cached: bool, cancel: &Cancel, sink: Sink) -> Result<[usize; 3]> {
        let draft = self.compressor(session)?.draft(session)?;
        if !draft.is_worth(0) {
            return Ok([compression::tokens(self.agent.model.as_ref(), &session.context()); 3]);
        }
        self.apply(session, draft, cached, cancel, sink).map(|()| session.compression.tokens)
    }

    /// Compresses a conversation that is past its threshold, if that frees enough to pay for reading it again.
    pub fn make_room(self, session: &mut Session, cancel: &Cancel, sink: Sink) -> Result<()> {
        let (compressor, context) = (self.compressor(session)?, session.context());
        let used = compression::tokens(self.agent.model.as_ref(), &context);
        let request =
            last_request(&context).map_or(0, |at| compression::tokens(self.agent.model.as_ref(), &context[at..=at]));
        // A long text that the user has handed over was slow to read and is there to be asked about, so it stays while it fits.
        let requests = context.chunks(1).filter(|message| message[0].is_request());
        let longest =
            requests.map(|message| compression::tokens(self.agent.model.as_ref(), message)).max().unwrap_or(0);
        let spared = if 2 * longest > compressor.limit() && used <= compressor.room { longest } else { 0 };
        // A request that can never fit is no reason to lose the rest.
        if used - spared <= compressor.limit() || request + self.fixed_tokens(session)? > self.agent.model.window() {
            return Ok(());
        }
        let draft = compressor.draft(session)?;
        if draft.is_worth(if used > compressor.room { 0 } else { compressor.limit() / 8 }) {
            self.apply(session, draft, true, cancel, sink)?;
        }
        Ok(())
    }

    /// The next message, from the first model that gives one. Only the request is made again, so no action is repeated.
    fn first_reply(
        self,
        session: &mut Session,
        mut request: Request,
        spent: &mut Vec<Spending>,
        sink: Sink,
    ) -> Result<Reply> {
        loop {
            self.make_room(session, &request.cancel, sink)?;
            let reply = self.agent.model.reply(self.conversation(session, request.clone())?, sink);
            spent.extend(self.agent.count_spending()?);
            match reply {
                Err(error) if !error.is::<PromptTooLong>() => self.agent.model.fall_back(error, sink)?,
                Ok(mut reply) => {
                    reply.message.without_memory = !self.agent.model.takes_memory();
                    return Ok(reply);
                }
                failure => return failure,
            }
            request.offer = Offer::default();
        }
    }

    /// The model's next message.
    pub(super) fn reply(
        self,
        session: &mut Session,
        request: Request,
        spent: &mut Vec<Spending>,
        sink: Sink,
    ) -> Result<Reply> {
        match self.first_reply(session, request, spent, sink) {
            Err(error) if error.is::<Cancelled>() => {
                Ok(Reply { message: Message::new(Role::Assistant, ""), finish: Finish::Cancelled, ..Reply::default() })
            }
            // A message that can never fit must not block the turns after it.
            Err(error) if error.is::<PromptTooLong>() && session.messages.last().is_some_and(Message::opens_turn) => {
                self.agent.store.truncate(session, session.messages.len() - 1).and(Err(error))
            }
            reply => reply,
        }
    }

    /// Ends a turn that a crash or an error left open. A call without a result is never run again.
    pub fn mend(self, session: &mut Session) -> Result<()> {
        if session.messages.last().is_none_or(Message::is_answer) {
            return Ok(());
        }
        let results = session.messages.iter().rev().take_while(|message| message.role == Role::Tool).count();
        let calls = session.messages.iter().rev().nth(results).map(|message| message.calls.clone()).unwrap_or_default();
        for call in calls.iter().skip(results) {
            let unknown = self.agent.prompts.phrase("unknown_outcome", json!({}))?;
            self.agent.store.append(session, Message::result(call, Outcome::Error, unknown))?;
        }
        self.agent
            .store
            .append(session, Message::new(Role::Assistant, self.agent.prompts.phrase("stopped_error", json!({}))?))
    }
}
