//! A turn that a page has started. It runs here, so it goes on when the page is closed or loaded again.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use parking_lot::{Condvar, Mutex};
use serde::Serialize;
use serde_json::{Value, json};

use super::super::Server;
use super::media::Upload;
use crate::agent::compression::tokens;
use crate::agent::turn::{Agent, Ask, Turn};
use crate::base::protocol::{
    Activity, Cancel, Channel, Consent, Event, Message, Model, Pending, Proposal, Role, Shown, Usage,
};
use crate::base::store::{Session, Store};
use crate::inference::model_host::Ticket;

/// An action that nobody has decided on by then is held.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Default, Serialize)]
struct State {
    /// What was asked, which is shown until it is stored.
    asked: String,
    thinking: String,
    text: String,
    #[serde(skip)]
    is_text_over: bool,
    #[serde(skip)]
    activity: Activity,
    changes: Vec<Shown>,
    notices: Vec<String>,
    /// An action to approve or a question to answer, with an `id`.
    question: Option<Value>,
    #[serde(skip)]
    answer: Option<String>,
    error: Option<String>,
    is_done: bool,
}

pub struct Live {
    session: String,
    /// The id of the session's last message before it.
    after: i64,
    /// How often anything had been forgotten when it began.
    pub forgettings: i64,
    pub cancel: Cancel,
    pub pending: Pending,
    state: Mutex<State>,
    answered: Condvar,
}

impl Live {
    pub fn is_done(&self) -> bool {
        self.state.lock().is_done
    }

    pub fn is_asking(&self) -> bool {
        self.state.lock().question.is_some()
    }

    /// Without what the database has by now.
    pub fn shown(&self, store: &Store) -> Result<Value> {
        let last = store.stretch(&self.session, i64::MAX, 1)?.pop().filter(|last| last.id > self.after);
        let state = self.state.lock();
        let mut shown = json!(*state);
        (shown["session"], shown["pending"]) = (json!(self.session), json!(self.pending.list()));
        shown["doing"] = json!((!state.is_done && state.question.is_none()).then(|| state.activity.doing()));
        if let Some(last) = last {
            shown["asked"].take();
            if last.role == Role::Assistant {
                (shown["text"], shown["thinking"]) = (json!(""), json!(""));
            }
        }
        Ok(shown)
    }

    pub fn answer(&self, id: &str, answer: &str) -> Result<()> {
        let mut state = self.state.lock();
        ensure!(state.question.take_if(|question| question["id"] == id).is_some(), "That has been decided already");
        state.answer = Some(answer.to_owned());
        self.answered.notify_all();
        Ok(())
    }
}

struct Page<'a> {
    server: &'a Server,
    live: &'a Live,
    workspace: PathBuf,
}

impl Page<'_> {
    fn put(&self, mut question: Value) -> Option<String> {
        let (began, mut state) = (Instant::now(), self.live.state.lock());
        question["id"] = crate::base::text::random_id(8).into();
        state.question = Some(question);
        self.server.board.touch();
        while state.question.is_some() && !self.live.cancel.is_set() && began.elapsed() < PATIENCE {
            self.live.answered.wait_for(&mut state, Duration::from_millis(100));
        }
        state.question = None;
        state.answer.take()
    }
}

impl Channel for Page<'_> {
    fn show(&mut self, event: Event) {
        let mut state = self.live.state.lock();
        state.activity.follow(&event);
        match event {
            Event::Changed(shown) => state.changes.push(shown),
            // After a notice the model, or another, begins anew.
            Event::Text(text) if std::mem::take(&mut state.is_text_over) => state.text = text,
            Event::Text(text) => state.text += &text,
            Event::Thinking(text) => state.thinking += &text,
            Event::CallStarted(_) | Event::Steered(_) => (state.text, state.thinking) = Default::default(),
            Event::Notice(text) => {
                state.notices.push(self.server.host.first.mask().sure(&text));
                state.is_text_over = true;
            }
            _ => {}
        }
    }

    fn approve(&mut self, proposal: &Proposal) -> Option<Consent> {
        let Proposal { risk, details, rules, .. } = proposal;
        let answer = self.put(
            json!({ "effects": proposal.shown(&self.workspace), "risk": risk, "details": details, "rules": rules }),
        );
        Some(match answer.as_deref() {
            // Nobody has said no to what was stopped, or cut off by a restart.
            None => return None,
            Some("once") => Consent::Once,
            Some("always") if !rules.is_empty() => Consent::Always,
            _ => Consent::No,
        })
    }

    fn ask(&mut self, question: &str, choices: &[String]) -> Option<String> {
        self.put(json!({ "text": question, "choices": choices })).filter(|answer| !answer.is_empty())
    }
}

type Turns = HashMap<String, Arc<Live>>;

/// Takes a turn in a session, which need not be stored yet. With no `ask`, its last one is taken again.
pub fn begin(server: &Arc<Server>, session: &str, ask: Option<Ask>, uploads: Vec<Upload>) -> Result<Value> {
    start(server, &mut server.board.turns.lock(), session, ask, uploads)
}

/// The same, but if a turn is under way, the message steers it or waits for its end.
pub fn send(server: &Arc<Server>, session: &str, ask: Ask, uploads: Vec<Upload>) -> Result<Value> {
    let mut turns = server.board.turns.lock();
    let Some(live) = turns.get(session).filter(|live| !live.is_done()) else {
        let text = ask.text.strip_prefix("/queue ").unwrap_or(&ask.text).to_owned();
        return start(server, &mut turns, session, Some(Ask { text, ..ask }), uploads);
    };
    ensure!(uploads.is_empty(), "A message with files can be sent once this answer has ended");
    live.pending.push(&ask.text).map(|()| json!({}))
}

fn start(
    server: &Arc<Server>,
    turns: &mut Turns,
    session: &str,
    ask: Option<Ask>,
    uploads: Vec<Upload>,
) -> Result<Value> {
    ensure!(turns.get(session).is_none_or(|live| live.is_done()), "It is still answering. Wait for that, or stop it");
    let (server, ticket) = (server.clone(), server.host.model_host.admit()?);
    turns.extract_if(|_, live| live.is_done()).for_each(|(_, live)| live.cancel.set(true));
    let asked = ask.iter().filter(|ask| ask.allowed.is_none()).map(|ask| ask.text.as_str()).collect();
    let live = Arc::new(Live {
        session: session.to_owned(),
        after: server.host.store.stretch(session, i64::MAX, 1)?.pop().map_or(0, |last| last.id),
        forgettings: server.host.store.forgettings()?,
        cancel: ticket.cancel.clone(),
        pending: ask.as_ref().map(|ask| ask.pending.clone()).unwrap_or_default(),
        state: Mutex::new(State { asked, ..State::default() }),
        answered: Condvar::new(),
    });
    let own = live.clone();
    std::thread::Builder::new().stack_size(crate::app::STACK).spawn(move || {
        let work = std::panic::AssertUnwindSafe(|| take(&server, &own, &ticket, ask, uploads));
        let taken =
            std::panic::catch_unwind(work).unwrap_or_else(|_| Err(anyhow!("Hestia broke down. Its log says where")));
        ticket.give_way();
        end(&server, &own, taken.as_ref().err());
        // What the terminal does between messages. The next message stops it.
        if let Some((agent, mut session)) =
            taken.ok().filter(|(agent, _)| agent.model.has_local() && !own.cancel.is_set())
            && let Err(error) = agent.memory_work().idle(&mut session, &own.cancel, &mut drop)
            && !own.cancel.is_set()
        {
            tracing::warn!("Background work failed: {error:#}");
        }
    })?;
    turns.insert(session.to_owned(), live);
    Ok(json!({ "go": format!("/?session={session}") }))
}

/// Goes on to the next message that waits. After a failure those stay on the page, unsent.
fn end(server: &Arc<Server>, live: &Live, error: Option<&anyhow::Error>) {
    let (mut turns, told) =
        (server.board.turns.lock(), |error: &anyhow::Error| server.host.first.mask().sure(&format!("{error:#}")));
    let mut state = live.state.lock();
    (state.is_done, state.error) = (true, error.map(told));
    drop(state);
    if let Some(text) = (error.is_none() && !live.cancel.is_set()).then(|| live.pending.take_next()).flatten() {
        let ask = Ask { text: text.clone(), pending: live.pending.clone(), is_at_hand: true, ..Ask::default() };
        if let Err(error) = start(server, &mut turns, &live.session, Some(ask), Vec::new()) {
            live.state.lock().error = Some(format!("{}\n{text}", told(&error)));
        }
    }
    server.board.touch();
    server.gateway.ring();
}

fn take(
    server: &Server,
    live: &Live,
    ticket: &Arc<Ticket>,
    ask: Option<Ask>,
    uploads: Vec<Upload>,
) -> Result<(Agent, Session)> {
    let (mut app, held) = (server.host.lend(ticket)?, ask.as_ref().and_then(|ask| ask.allowed.as_ref()));
    let stored =
        server.host.store.summary(&live.session)?.map(|_| app.store(&mut drop)?.session(&live.session)).transpose()?;
    stored.iter().for_each(|session| app.go_to(&session.workspace));
    app.processes = server.host.first.processes.clone();
    if let Some(held) = held {
        (app.folder, app.config.approvals.mode) = (Some(held.workspace.clone().into()), held.mode);
    }
    let mut page = Page { server, live, workspace: app.workspace()?.root().to_owned() };
    let provider = held.and_then(|held| held.provider.as_ref()).map(|name| format!("@{name}"));
    let (agent, model) = app.agent(provider.as_deref(), &mut drop)?;
    let session = stored.map_or_else(|| app.new_session(&agent, &model, &mut |event| page.show(event)), Ok)?;
    let mut session = Session { id: live.session.clone(), model, ..session };
    let _claim = app.claim(&agent.store, &mut session)?;
    let ask = ask.unwrap_or_else(|| app.retry());
    let (mut ask, mut noted) = (Ask { cancel: live.cancel.clone(), pending: live.pending.clone(), ..ask }, Ok(()));
    for Upload { name, path } in uploads {
        let enclosed = app.enclose(&mut ask, &name, &path, &mut |event| page.show(event));
        std::fs::remove_file(path)?;
        enclosed?;
    }
    let turn =
        crate::app::Conversation { agent: &agent, session: &mut session }.send(&ask, &mut page, |session, turn, _| {
            let fill = fill(&agent, session, turn);
            noted = fill.and_then(|fill| fill.iter().try_for_each(|fill| agent.store.note_fill(&session.id, fill)));
        });
    app.settle_allowed(&agent, &session.id, &ask, &turn)?;
    turn.error.map_or(noted, Err).map(|()| (agent, session))
}

/// What fills the window after a turn that has used the model.
fn fill(agent: &Agent, session: &Session, turn: &Turn) -> Result<Option<Value>> {
    let mut requests = turn.usage.iter().filter(|usage| usage.prompt_tokens > 0);
    let (Some(first), Some(last)) = (requests.clone().next(), requests.next_back()) else { return Ok(None) };
    let (model, used, context) = (agent.model.as_ref(), last.prompt_tokens + last.generated_tokens, session.context());
    let brought = |message: &Message| match message.role {
        Role::Tool => tokens(model, std::slice::from_ref(message)),
        _ => [&message.attached, &message.recalled]
            .iter()
            .filter(|text| !text.is_empty())
            .map(|text| model.count(text))
            .sum(),
    };
    let fixed = agent.history().fixed_tokens(session)?.min(used);
    let (notes, brought) =
        (model.count(&session.notes).min(fixed), context.iter().map(brought).sum::<usize>().min(used - fixed));
    Ok(Some(json!({
        "used": used, "window": model.window(), "parts": [fixed - notes, notes, brought, used - fixed - brought],
        "cached": first.cached_tokens as f64 / first.prompt_tokens as f64,
        "rate": Usage::rate(&turn.usage),
    })))
}
