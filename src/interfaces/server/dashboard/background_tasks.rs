//! Long work that a page has started, and shows the progress of.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Board, Visit};
use crate::app::App;
use crate::base::protocol::{Cancel, Event, Sink};

const MOST: usize = 100;
const SHOWN_EVERY: Duration = Duration::from_millis(500);

#[derive(Default, Serialize)]
pub struct Chore {
    id: String,
    #[serde(skip)]
    page: &'static str,
    /// A phrase with a place for the subject.
    title: &'static str,
    subject: String,
    /// `running`, `ok` or `failed`.
    state: &'static str,
    status: String,
    progress: Option<f64>,
}

/// `work` gives what to say once it is done. Those of one page take turns.
pub fn start(
    visit: &Visit,
    (page, title, subject): (&'static str, &'static str, &str),
    work: impl FnOnce(App, &Cancel, Sink) -> Result<String> + Send + 'static,
) -> Result<Value> {
    let (server, id, mut chores) =
        (visit.server.clone(), crate::base::text::random_id(8), visit.server.board.chores.lock());
    let running: Vec<_> = chores.iter().filter(|chore| chore.state == "running").collect();
    ensure!(
        running.iter().all(|chore| (chore.title, &*chore.subject) != (title, subject)),
        "That is under way already"
    );
    ensure!(running.len() < MOST, "{MOST} things are under way. Wait for them");
    chores.retain(|chore| chore.state != "ok" || chore.page != page);
    let chore = Chore { id: id.clone(), page, title, subject: subject.into(), state: "running", ..Chore::default() };
    std::thread::Builder::new().stack_size(crate::app::STACK).spawn(move || {
        let change = |change: &dyn Fn(&mut Chore)| {
            server.board.chores.lock().iter_mut().filter(|chore| chore.id == id).for_each(change)
        };
        let is_next = || {
            server
                .board
                .chores
                .lock()
                .iter()
                .find(|chore| chore.page == page && chore.state == "running")
                .is_none_or(|first| first.id == id)
        };
        while !is_next() {
            std::thread::sleep(SHOWN_EVERY / 5);
        }
        let mut shown = Instant::now();
        let sink = &mut |event| {
            let (status, progress) = match event {
                Event::Transfer { label, done, total } => (label, Some(done as f64 / total.max(1) as f64)),
                Event::Progress { label, done, total } => (label.into(), Some(done as f64 / total.max(1) as f64)),
                Event::Notice(text) => (text, None),
                _ => return,
            };
            change(&|chore| (chore.status, chore.progress) = (status.clone(), progress));
            if shown.elapsed() > SHOWN_EVERY {
                shown = Instant::now();
                server.board.touch();
            }
        };
        let run = std::panic::AssertUnwindSafe(|| {
            let ticket = server.host.model_host.enter()?;
            ticket.give_way();
            let (app, cancel) = (server.host.lend(&ticket)?, ticket.cancel.clone());
            // The model may sleep through a download or a bench.
            let app = if page == "models" { server.host.app().inspect(|_| drop((app, ticket)))? } else { app };
            work(app, &cancel, sink)
        });
        let ended =
            std::panic::catch_unwind(run).unwrap_or_else(|_| Err(anyhow!("Hestia broke down. Its log says where")));
        let (state, status) = ended.map_or_else(|error| ("failed", format!("{error:#}")), |said| ("ok", said));
        change(&|chore| (chore.state, chore.status) = (state, status.clone()));
        server.board.touch();
        server.gateway.ring();
    })?;
    chores.push(chore);
    Ok(json!({}))
}

/// A chat shows the library's, since files are dropped there.
pub fn shown(board: &Board, page: &str) -> Value {
    let chores = board.chores.lock();
    chores
        .iter()
        .filter(|chore| chore.page == page || (page, chore.page) == ("chat", "library"))
        .map(|chore| json!(chore))
        .collect()
}

pub fn act(visit: &Visit, action: &str) -> Result<Value> {
    if action != "dismiss" {
        return super::unknown(action);
    }
    visit.server.board.chores.lock().retain(|chore| chore.id != visit.text("id") || chore.state == "running");
    Ok(json!({}))
}
