//! The dashboard. Each page is rendered here from its template in `web/pages`, and the browser only puts it in place.

mod auth;
mod background_tasks;
mod charts;
mod chat;
mod commands;
mod events;
mod growth;
mod inbox;
mod library;
mod markdown;
mod media;
mod memory;
mod models;
mod operations;
mod render;
mod skills;
mod turn;
mod usage;
mod wording;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Server;
use super::guard::{Fault, apart, bytes, parsed};
use crate::agent::skills::SkillSet;
use crate::agent::turn::Ask;
use crate::app::App;
use crate::base::store::Store;
use crate::knowledge::memory::Memory;
use render::Look;

pub use auth::invite;

/// Of a list.
const PAGE: usize = 30;
const MAX_UPLOAD: usize = 256_000_000;

type View = fn(&Visit) -> Result<Value>;
/// It may give the address to `go` to, and a `notice`.
type Act = fn(&Visit, &str) -> Result<Value>;

const VIEWS: [(&str, View); 12] = [
    ("inbox", inbox::view),
    ("detail", chat::detail),
    ("chat", chat::view),
    ("memory", memory::view),
    ("skills", skills::view),
    ("growth", growth::view),
    ("library", library::view),
    ("models", models::view),
    ("usage", usage::view),
    ("operations", operations::view),
    ("passage", library::passage),
    ("find", find),
];

const ACTS: [(&str, Act); 8] = [
    ("inbox", inbox::act),
    ("chat", chat::act),
    ("memory", memory::act),
    ("skills", skills::act),
    ("library", library::act),
    ("models", models::act),
    ("operations", operations::act),
    ("chore", background_tasks::act),
];

/// What the pages share beyond the database.
#[derive(Default)]
pub struct Board {
    /// The turns in hand, and the last to have ended, by session.
    turns: Mutex<HashMap<String, Arc<turn::Live>>>,
    chores: Mutex<Vec<background_tasks::Chore>>,
    /// The skills as last read, with their stamp.
    shelf: Mutex<Option<(u64, Arc<SkillSet>)>>,
    changes: AtomicU64,
}

impl Board {
    /// Lets go of the turns that have ended and may show what has been forgotten since, and stops their background work.
    pub fn drop_forgotten(&self, store: &Store) -> Result<()> {
        let count = store.forgettings()?;
        let mut turns = self.turns.lock();
        turns
            .extract_if(|_, live| live.forgettings != count && live.is_done())
            .for_each(|(_, live)| live.cancel.set(true));
        Ok(())
    }

    /// Has the open pages bring themselves up to date.
    fn touch(&self) {
        self.changes.fetch_add(1, Ordering::Relaxed);
    }
}

/// Has the end of each background command reach the conversation that started it, once that is between turns.
pub fn tell_of_processes(server: &Arc<Server>) -> Result<()> {
    let busy: Vec<_> =
        server.board.turns.lock().iter().filter(|(_, live)| !live.is_done()).map(|(id, _)| id.clone()).collect();
    let mut woken = Vec::new();
    for process in server.host.first.processes.take_news(|process| !busy.contains(&process.session)) {
        server.host.store.notify(&server.host.first.mask().sure(&process.to_string()))?;
        if !woken.contains(&process.session) {
            turn::begin(server, &process.session, Some(Ask { wakes: true, ..Ask::default() }), Vec::new())?;
            woken.push(process.session);
        }
    }
    Ok(())
}

/// One request of a page's.
struct Visit {
    server: Arc<Server>,
    app: App,
    memory: Memory,
    /// Its query, or its form.
    given: HashMap<String, String>,
}

impl Visit {
    fn new(server: Arc<Server>, given: HashMap<String, String>) -> Result<Self> {
        let app = server.host.app()?;
        Ok(Self { memory: app.records(&mut drop)?, server, app, given })
    }

    fn store(&self) -> &Store {
        &self.memory.store
    }

    fn text(&self, key: &str) -> &str {
        self.given.get(key).map_or("", |text| text.trim())
    }

    fn number<T: std::str::FromStr>(&self, key: &str) -> Result<T> {
        self.text(key).parse().ok().with_context(|| format!("{key} has to be a number"))
    }

    fn query(&self) -> Result<&str> {
        Some(self.text("q")).filter(|text| text.len() <= 10_000).context("The query is over 10 kB. Shorten it")
    }

    /// Whether a text has every word of the query.
    fn wants(&self, text: &str) -> bool {
        self.text("q").split_whitespace().all(|word| text.to_lowercase().contains(&word.to_lowercase()))
    }

    /// The part of a list that is asked for.
    fn paged<T>(&self, all: Vec<T>, show: impl FnMut(T) -> Result<Value>) -> Result<Value> {
        let (total, pages) = (all.len(), all.len().div_ceil(PAGE).max(1));
        let page = self.number("page").unwrap_or(1).clamp(1, pages);
        let rows = all.into_iter().skip((page - 1) * PAGE).take(PAGE).map(show).collect::<Result<Vec<_>>>()?;
        Ok(json!({ "rows": rows, "page": page, "pages": pages, "total": total }))
    }
}

fn unknown(action: &str) -> Result<Value> {
    anyhow::bail!("There is no action {action}. Load the page again")
}

/// What the palette offers beyond its own entries.
fn find(visit: &Visit) -> Result<Value> {
    let (shelf, mut sessions) = (skills::shelf(visit)?.1, visit.store().latest_sessions(500)?);
    sessions.retain(|session| visit.wants(&session.title));
    let skills =
        shelf.skills.iter().map(|skill| &skill.name).filter(|name| !visit.text("q").is_empty() && visit.wants(name));
    Ok(json!({ "sessions": sessions[..sessions.len().min(5)], "skills": skills.take(5).collect::<Vec<_>>() }))
}

async fn page(
    server: Arc<Server>,
    (name, view): (&'static str, View),
    given: HashMap<String, String>,
    look: Look,
) -> Result<Response, Fault> {
    apart(move || {
        let mut facts = json!({ "name": name, "given": given, "server": server.status(), "chores": background_tasks::shown(&server.board, name, given.get("name").map_or("", String::as_str)) });
        let found = Visit::new(server, given).and_then(|visit| Ok((inbox::news(&visit)?, view(&visit)?)));
        let (status, template) = if found.is_ok() { (StatusCode::OK, name) } else { (StatusCode::BAD_REQUEST, "error") };
        match found {
            Ok((news, it)) => (facts["news"], facts["it"]) = (news, it),
            Err(error) => facts["error"] = look.told(&format!("{error:#}")).into(),
        }
        Ok((status, Html(look.render(template, facts)?)).into_response())
    })
    .await
}

/// What goes wrong here is the user's to hear of, and no fault of the server's.
async fn done(
    server: Arc<Server>,
    given: HashMap<String, String>,
    look: Look,
    work: impl FnOnce(&Visit) -> Result<Value> + Send + 'static,
) -> Result<Json<Value>, Fault> {
    let refused =
        |error: anyhow::Error| Fault::new(StatusCode::BAD_REQUEST, "not_done", look.told(&format!("{error:#}")));
    let done = apart(move || {
        Ok(Visit::new(server.clone(), given).and_then(|visit| work(&visit)).inspect(|_| server.board.touch()))
    });
    let mut done = done.await?.map_err(refused)?;
    if let Some(Value::String(notice)) = done.get_mut("notice") {
        *notice = look.told(notice);
    }
    Ok(Json(done))
}

async fn act(
    State(server): State<Arc<Server>>,
    Path((page, action)): Path<(String, String)>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Value>, Fault> {
    let act = ACTS.iter().find(|(name, _)| *name == page).map(|(_, act)| *act);
    done(server, parsed(body).await?, Look::of(&headers), move |visit| {
        act.map_or_else(|| unknown(&page), |act| act(visit, &action))
    })
    .await
}

async fn upload(
    State(server): State<Arc<Server>>,
    Query(given): Query<HashMap<String, String>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Value>, Fault> {
    let bytes = bytes(body, MAX_UPLOAD).await?;
    let take = move |visit: &Visit| match visit.text("for") {
        "message" => media::attach(visit, &bytes),
        "dictation" => media::dictate(visit, &bytes),
        _ => library::upload(visit, &bytes),
    };
    done(server, given, Look::of(&headers), take).await
}

macro_rules! web {
    ($($path:literal),*) => { concat!($(include_str!(concat!("../../../../web/", $path))),*) };
}

async fn asset(Path(name): Path<String>) -> Response {
    let (kind, text) = match name.as_str() {
        "app.js" => ("text/javascript", web!("app.js")),
        "enter.js" => ("text/javascript", web!("enter.js")),
        "live.js" => ("text/javascript", web!("live.js")),
        "composer.js" => ("text/javascript", web!("composer.js")),
        "news.js" => ("text/javascript", web!("news.js")),
        "speech.js" => ("text/javascript", web!("speech.js")),
        "palette.js" => ("text/javascript", web!("palette.js")),
        "style.css" => (
            "text/css",
            web!("style/elements.css", "style/parts.css", "style/frame.css", "style/chat.css", "style/narrow.css"),
        ),
        "icon.svg" => ("image/svg+xml", web!("icon.svg")),
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    ([(header::CONTENT_TYPE, kind)], text).into_response()
}

pub(super) fn routes(server: Arc<Server>) -> Router<Arc<Server>> {
    let pages = VIEWS.into_iter().fold(Router::new(), |routes, view| {
        let path = if view.0 == "chat" { "/".into() } else { format!("/{}", view.0) };
        let show = move |State(server): State<Arc<Server>>,
                         Query(given): Query<HashMap<String, String>>,
                         headers: HeaderMap| page(server, view, given, Look::of(&headers));
        routes.route(&path, get(show))
    });
    pages
        .route("/do/{page}/{action}", post(act))
        .route("/upload", post(upload))
        .route("/events", get(events::follow))
        .route_layer(from_fn_with_state(server, auth::admitted))
        .route("/enter", get(auth::enter))
        .route("/assets/{name}", get(asset))
        .route_layer(map_response(auth::confine))
}
