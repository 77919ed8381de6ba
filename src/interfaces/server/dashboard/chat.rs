//! The chat page: the sessions, and one of them.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::media::{self, Upload};
use super::{Visit, commands, turn};
use crate::agent::turn::Ask;
use crate::app::App;
use crate::base::protocol::{Message, Role, ToolCall};
use crate::base::text::{head, one_line, random_id};
use crate::knowledge::extract::Format;
use crate::knowledge::search::history::{self, Search};
use crate::knowledge::search::{excerpt, terms};
use crate::safety::undo::Undo;

const SESSIONS: u32 = 40;
const MESSAGES: u32 = 80;
const RESULT_BYTES: usize = 20_000;

/// Each call with its result. Hestia's own prompts to the model are left out.
fn shown(messages: &[Message]) -> Vec<Value> {
    let one = |(at, message): (usize, &Message)| {
        let call = |call: &ToolCall| {
            let mut results = messages[at + 1..].iter().take_while(|next| next.role == Role::Tool);
            let result = results.find(|result| result.call_id == call.id);
            let text = result.map_or("", |result| &result.content);
            json!({
                "name": call.name, "line": call.summary(), "arguments": format!("{:#}", call.arguments),
                "outcome": result.and_then(|result| result.outcome), "result": head(text, RESULT_BYTES),
                "id": result.map(|result| result.id), "pictures": result.map(|result| &result.pictures),
            })
        };
        json!({
            "id": message.id, "is_user": message.role == Role::User, "opens_turn": message.opens_turn(), "name": message.name, "text": message.content,
            "thinking": message.thinking, "files": message.files.iter().filter(|name| message.enclosed.is_empty() || !name.starts_with("saved:")).chain(&message.enclosed).collect::<Vec<_>>(), "calls": message.calls.iter().map(call).collect::<Vec<_>>(),
            "images": message.images.iter().map(|own| json!({ "name": own.name, "thumbnail": own.thumbnail })).collect::<Vec<_>>(),
            "citations": message.citations.iter().map(|citation| json!({ "place": citation.place(), "quote": citation.quote })).collect::<Vec<_>>(),
        })
    };
    messages
        .iter()
        .enumerate()
        .filter(|(_, message)| message.is_request() || message.role == Role::Assistant)
        .map(one)
        .collect()
}

/// Only the messages that have some of the words.
fn search(visit: &Visit, query: &str) -> Result<Vec<Value>> {
    let (found, terms) = (history::find(visit.store(), None, &Search::new(query, 90), &mut drop)?, terms(query));
    let hit = |history::Found { entry, .. }| {
        let (content, passage) = (&entry.message.content, excerpt(&entry.message.content, &terms, 140));
        let text = Some(&passage).filter(|text| !text.is_empty()).or(Some(content).filter(|text| visit.wants(text)))?;
        Some(
            json!({ "session": entry.session, "title": entry.title, "id": entry.message.id, "time": entry.time, "text": one_line(text, 140) }),
        )
    };
    Ok(found.into_iter().filter_map(hit).take(30).collect())
}

/// The owner's, in the folder of the page's session.
fn at_work(visit: &Visit) -> Result<App> {
    let mut app = visit.server.host.app()?;
    visit.store().summary(visit.text("session"))?.iter().for_each(|session| app.go_to(&session.workspace));
    Ok(app)
}

/// What a sheet shows: a call's whole result, a background command's output, or else the session's changes to files.
pub fn detail(visit: &Visit) -> Result<Value> {
    if let Ok(id) = visit.number("message") {
        let result = visit.store().entries(&[id])?.pop().context("There is no such message")?.message;
        return Ok(json!({ "output": crate::agent::tools::whole_result(&visit.app.paths.results(), &result.content) }));
    }
    if let Ok(number) = visit.number("process") {
        return Ok(json!({ "output": visit.app.mask().sure(&visit.server.host.first.processes.output(number)?) }));
    }
    Ok(json!({ "changes": at_work(visit)?.changes(visit.text("session"))? }))
}

/// Goes on in a new session: from after a message's turn or, with a new `text` for that message, from before it.
fn branch(visit: &Visit, text: Option<String>) -> Result<Value> {
    let (from, id) = (visit.store().session(visit.text("session"))?, visit.number::<i64>("message")?);
    let old = from.messages.iter().find(|message| message.id == id).context("There is no such message")?;
    let mut turns = from.turns();
    turns.retain(|at| from.messages[*at].id < id);
    let (app, with_files) = (at_work(visit)?, !visit.text("files").is_empty());
    let edited = |text: String| {
        ensure!(!text.is_empty(), "Write something first");
        Ok(Ask { text, is_at_hand: true, ..Ask::of_stored(old, &app.paths.results())? })
    };
    let ask = text.map(edited).transpose()?;
    let session = app.branch(&from, turns.len(), with_files, &mut drop)?.id;
    match ask {
        Some(ask) => turn::begin(&visit.server, &session, Some(ask), Vec::new()),
        None => Ok(json!({ "go": format!("/?session={session}") })),
    }
}

pub fn view(visit: &Visit) -> Result<Value> {
    let (store, id) = (visit.store(), visit.text("session"));
    visit.server.board.drop_forgotten(store)?;
    let (summary, live) = (store.summary(id)?, visit.server.board.turns.lock().get(id).cloned());
    ensure!(id.is_empty() || summary.is_some() || live.is_some(), "There is no such session. It may have been deleted");
    // `at` is a message to be shown, and `to` the last one.
    let last = visit.number("to").or(visit.number::<i64>("at").map(|at| at.saturating_add(i64::from(MESSAGES / 2))));
    let messages = store.stretch(id, last.unwrap_or(i64::MAX), MESSAGES)?;
    let earlier = messages
        .first()
        .map(|first| store.stretch(id, first.id - 1, 1))
        .transpose()?
        .and_then(|mut before| before.pop());
    let is_past = store.stretch(id, i64::MAX, 1)?.last().map(|last| last.id) != messages.last().map(|last| last.id);
    let most = visit.number("sessions").unwrap_or(SESSIONS).min(10_000);
    let (sessions, query) = (store.latest_sessions(most)?, visit.query()?);
    let held = store.held()?.into_iter().filter(|held| held.session == id);
    let mut processes = visit.server.host.first.processes.list();
    processes.retain(|process| process.session == id && process.ending.is_none());
    let is_planning = messages.iter().rfind(|message| message.is_request()).is_some_and(|request| request.plans);
    Ok(json!({
        "processes": processes, "is_planning": is_planning,
        "session": summary, "messages": shown(&messages), "earlier": earlier.map(|message| message.id), "is_past": is_past,
        "turn": live.map(|live| live.shown(store)).transpose()?, "fill": store.fill(id)?,
        "held": held.map(super::operations::held).collect::<Vec<_>>(),
        "more": (sessions.len() == most as usize).then_some(most * 3), "sessions": sessions,
        "found": (!query.is_empty()).then(|| search(visit, query)).transpose()?,
    }))
}

pub fn act(visit: &Visit, action: &str) -> Result<Value> {
    let (store, id) = (visit.store(), visit.text("session"));
    let live = || visit.server.board.turns.lock().get(id).filter(|live| !live.is_done()).cloned();
    match action {
        "send" => {
            let (uploads, text) = (media::uploads(visit)?, visit.text("text").replace("\r\n", "\n"));
            ensure!(!text.is_empty() || !uploads.is_empty(), "Write something first");
            if let Some(done) = commands::run(visit, &text)? {
                return Ok(done);
            }
            let is_image = |own: &Upload| Format::of(&own.path) == Format::Picture;
            let about = if uploads.iter().all(is_image) { "about_image" } else { "about_document" };
            let text = if text.is_empty() { visit.app.prompts()?.phrase(about, json!({}))? } else { text };
            let id = if store.summary(id)?.is_some() || live().is_some() { id.to_owned() } else { random_id(8) };
            let text = if visit.text("queues").is_empty() { text } else { format!("/queue {text}") };
            let ask = Ask { text, plans: Some(!visit.text("plans").is_empty()), is_at_hand: true, ..Ask::default() };
            return turn::send(&visit.server, &id, ask, uploads);
        }
        "edit" => return branch(visit, Some(visit.text("text").replace("\r\n", "\n"))),
        "branch" => return branch(visit, None),
        "rename" => store.rename(id, visit.text("title"))?,
        "stop-process" => visit.server.host.first.processes.stop(visit.number("process")?)?,
        "speak" => return media::speak(visit),
        "retry" => {
            return turn::begin(
                &visit.server,
                &store.summary(id)?.context("There is nothing to retry yet")?.id,
                None,
                Vec::new(),
            );
        }
        "stop" => {
            let unsent = live().inspect(|live| live.cancel.set(true)).map(|live| live.pending.take_all().join("\n"));
            return Ok(json!({ "draft": unsent }));
        }
        "answer" => live().context("That turn has ended")?.answer(visit.text("id"), visit.text("answer"))?,
        "undo" | "preview-undo" => {
            ensure!(live().is_none(), "It is still answering. Wait for that, or stop it");
            let (app, turn, dry_run) = (at_work(visit)?, visit.number("turn").ok(), action == "preview-undo");
            let undone = app.undo(&Undo { session: Some(id.to_owned()), turn, force: false, dry_run }, &mut drop)?;
            ensure!(!undone.refused, undone.told(false));
            return Ok(json!({ "notice": undone.told(false), "values": { "turn": undone.turn.to_string() } }));
        }
        "delete" => {
            let mut session = store.session(id)?;
            let _claim = visit.app.claim(store, &mut session)?;
            visit.server.board.turns.lock().remove(id).iter().for_each(|live| live.cancel.set(true));
            visit.server.host.first.processes.drop_where(|process| process.session == session.id);
            visit.app.delete_session(store, &session).and_then(|()| store.scrub())?;
            visit.app.records(&mut drop)?.erase_outside(&mut |event| {
                if let crate::base::protocol::Event::Notice(text) = event {
                    tracing::warn!("{text}");
                }
            })?;
            return Ok(json!({ "go": "/" }));
        }
        _ => return super::unknown(action),
    }
    Ok(json!({}))
}
