//! Telling an open page that it is out of date, and streaming the turn that it shows.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{Event, Sse};
use serde_json::json;
use tokio::sync::mpsc::{Sender, channel};

use super::super::Server;
use super::super::guard::Fault;
use super::render::Look;

const TICK: Duration = Duration::from_millis(120);
/// For what no counter covers, such as files and memory in use. A page that hears nothing for longer has lost its connection.
const BEAT: Duration = Duration::from_secs(5);

fn watch(server: &Server, session: &str, look: Look, sender: &Sender<Event>) -> Result<()> {
    let (store, mut seen, mut shown, mut told) = (server.host.first.store(&mut drop)?, None, None, Instant::now());
    while !sender.is_closed() && !server.host.model_host.is_stopping() {
        let now = Some((
            store.version()?,
            server.board.changes.load(Ordering::Relaxed),
            server.host.model_host.counts().awake,
        ));
        let live = server.board.turns.lock().get(session).cloned();
        let turn = live.map(|live| live.shown(&store)).transpose()?;
        if seen != now || told.elapsed() > BEAT {
            sender.blocking_send(Event::default().event("change").data("-"))?;
            (seen, told) = (now, Instant::now());
        } else if shown != turn {
            sender.blocking_send(
                Event::default().event("turn").json_data(look.render("turn", json!({ "it": { "turn": turn } }))?)?,
            )?;
        }
        shown = turn;
        std::thread::sleep(TICK);
    }
    Ok(())
}

pub async fn follow(
    State(server): State<Arc<Server>>,
    Query(mut given): Query<HashMap<String, String>>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Fault> {
    let ((sender, mut events), session, look) =
        (channel(1), given.remove("session").unwrap_or_default(), Look::of(&headers));
    // Whatever ends it, the page connects again.
    std::thread::Builder::new().spawn(move || watch(&server, &session, look, &sender)).map_err(anyhow::Error::from)?;
    Ok(Sse::new(futures_util::stream::poll_fn(move |context| {
        events.poll_recv(context).map(|event| event.map(Ok::<_, Infallible>))
    })))
}
