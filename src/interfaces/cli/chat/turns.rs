//! A chat's turns, each on a thread of its own, and the news that comes between them.

use std::sync::mpsc::channel;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::live::{Live, Relay, Watched};
use super::{Chat, NO_MODEL};
use crate::agent::turn::{Agent, Ask, Stop, Turn};
use crate::app::{App, Conversation, STACK};
use crate::base::protocol::{Cancel, Channel, Event, Usage};
use crate::base::store::Session;
use crate::base::text::one_line;
use crate::interfaces::cli::{gateway, provider};

const TICK: Duration = Duration::from_millis(500);

pub struct Running {
    cancel: Cancel,
    has_ended: Cancel,
    thread: JoinHandle<(Agent, Session, Turn)>,
}

impl Running {
    fn join(self) -> Result<(Agent, Session, Turn)> {
        self.thread.join().map_err(|_| anyhow!("Hestia broke down. The session is saved. {NO_MODEL}"))
    }
}

/// Delivers reminders, and sets `has_news` when there is something for the user. It goes on until `stop` is set.
pub fn keep_time(app: App, has_news: Cancel, stop: Cancel) -> Result<JoinHandle<()>> {
    let store = app.store(&mut drop)?;
    Ok(std::thread::spawn(move || {
        while !stop.is_set() {
            // What fails now is due again next time.
            if app.remind(&store).unwrap_or(false) {
                drop(crate::interfaces::gateway::flush(&app));
            }
            if app.processes.has_news() || store.unseen_notices().is_ok_and(|count| count > 0) {
                has_news.set(true);
            }
            std::thread::park_timeout(TICK);
        }
    }))
}

impl Chat {
    pub(super) fn say(&mut self, ask: Ask) -> Result<()> {
        let claim = self.app.claim(&self.agent.as_ref().context(NO_MODEL)?.store, &mut self.session)?;
        // Ctrl-C reaches a chat without a terminal as a signal.
        let cancel = if self.is_interactive { Cancel::default() } else { self.cancel.clone() };
        let (plans, pending) = (self.plans.take(), self.pending.clone());
        let ask = Ask { cancel, plans, pending, is_at_hand: self.is_interactive, ..ask };
        let (agent, mut session) = (self.agent.take().context(NO_MODEL)?, self.session.clone());
        let (model, store, (sender, events)) = (agent.model.loaded(), agent.store.clone(), channel());
        let (own, has_ended) = (ask.clone(), Cancel::default());
        let flags = [has_ended.clone(), self.has_news.clone()];
        let thread = std::thread::Builder::new().stack_size(STACK).spawn(move || {
            let turn =
                Conversation { agent: &agent, session: &mut session }.send(&own, &mut Relay(sender), |_, _, _| {});
            drop(claim);
            flags.iter().for_each(|flag| flag.set(true));
            (agent, session, turn)
        })?;
        let (running, has_news) = (Running { cancel: ask.cancel.clone(), has_ended, thread }, &self.has_news);
        let mut last = std::time::Instant::now();
        let inbox = || {
            let is_due = has_news.is_set() && last.elapsed() > TICK;
            last = if is_due { std::time::Instant::now() } else { last };
            let notices = is_due.then(|| store.take_notices(false).ok()).flatten().unwrap_or_default();
            notices.into_iter().map(|(_, text)| format!("From your inbox: {text}")).collect()
        };
        let watched = Live::new(&mut self.screen, &ask, &mut self.draft).watch(&events, inbox);
        drop(events);
        self.screen.settle();
        if watched.as_ref().is_ok_and(|watched| *watched == Watched::Left) {
            self.background.push(running);
            return self.go_on_beside(model);
        }
        ask.cancel.set(ask.cancel.is_set() || watched.is_err());
        let (agent, session, turn) = running.join()?;
        (self.agent, self.session) = (Some(agent), session);
        if ask.cancel.is_set() || turn.stop == Stop::Error {
            self.give_back_pending();
        }
        self.sum_up(&turn, ask.cancel.is_set())?;
        turn.error.map_or(watched.map(drop), Err)
    }

    /// What was to follow a turn that has not come to its end is the user's to think over.
    fn give_back_pending(&mut self) {
        let (mut all, draft) = (self.pending.take_all(), std::mem::take(&mut self.draft));
        all.extend(Some(draft).filter(|draft| !draft.is_empty()));
        self.draft = all.join("\n");
    }

    fn sum_up(&mut self, turn: &Turn, was_stopped: bool) -> Result<()> {
        gateway::deliver_turn(&self.app, turn, &mut self.screen);
        provider::totals(&turn.spent).iter().for_each(|spent| self.notice(provider::bill(spent)));
        if turn.spent.is_empty() && turn.usage.iter().any(|usage| usage.prompt_tokens > 0) {
            self.usage = turn.usage.iter().copied().filter(|usage| usage.prompt_tokens > 0).collect();
            self.notice(self.status(Usage::rate(&self.usage).filter(|_| !was_stopped))?);
        }
        if self.session.is_planning() && turn.stop == Stop::Done {
            self.notice("Nothing has changed. /accept carries the plan out; or say what is to be different.".into());
        }
        Ok(())
    }

    /// Starts a new session on the same model, while the last one's turn goes on.
    fn go_on_beside(&mut self, model: Option<crate::inference::fallback::Shared>) -> Result<()> {
        self.give_back_pending();
        self.pending = Default::default();
        let (agent, name) = self.app.sharing(model)?.agent(Some(&self.session.model), &mut drop)?;
        self.session = self.app.new_session(&agent, &name, &mut |event| self.screen.show(event))?;
        (self.agent, self.usage) = (Some(agent), Vec::new());
        self.notice("That goes on in the background, and will say when it is done. This is a new session.".into());
        Ok(())
    }

    /// Shows what has come. Says whether a command of this session has ended, which the model has yet to hear of.
    pub(super) fn show_news(&mut self) -> Result<bool> {
        self.has_news.set(false);
        for (_, text) in self.app.store(&mut drop)?.take_notices(false)? {
            self.screen.alert(&format!("From your inbox: {text}"));
        }
        for running in self.background.extract_if(.., |running| running.has_ended.is_set()).collect::<Vec<_>>() {
            let (_, Session { id, title, .. }, turn) = running.join()?;
            gateway::deliver_turn(&self.app, &turn, &mut self.screen);
            let said = turn.error.map_or(turn.answer, |error| format!("{error:#}"));
            self.screen.alert(&format!("Done in the background: “{title}”\n{}", one_line(&said, 600)));
            self.notice(format!("/resume {id} goes on with it."));
        }
        let ended = self.app.processes.take_news(|_| true);
        ended.iter().for_each(|process| self.screen.alert(&process.to_string()));
        Ok(ended.iter().any(|process| process.session == self.session.id))
    }

    pub(super) fn stop_background(&mut self) {
        self.background.iter().for_each(|running| running.cancel.set(true));
        for (_, session, _) in self.background.drain(..).flat_map(Running::join) {
            self.screen.show(Event::Notice(format!("Left the turn in the background, in session {}.", session.id)));
        }
    }
}
