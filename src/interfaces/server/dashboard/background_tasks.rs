//! Long work that a page has started, and shows the progress of.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Board, Visit};
use crate::app::App;
use crate::base::protocol::{Activity, Cancel, Doing, Event, Sink};

pub const PULLING: &str = "Pulling {}";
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
    /// `running`, `ok`, `failed` or `cancelled`.
    state: &'static str,
    status: String,
    doing: Option<Doing>,
    /// The first is set when the user cancels it, and the others with it.
    #[serde(skip)]
    cancels: Vec<Cancel>,
}

/// `work` gives what to say once it is done. Those of one page take turns, except for downloads.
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
    let (stop, name) = (Cancel::default(), title.replace("{}", subject));
    let cancels = vec![stop.clone()];
    let chore =
        Chore { id: id.clone(), page, title, subject: subject.into(), state: "running", cancels, ..Chore::default() };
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
                .find(|chore| chore.page == page && chore.state == "running" && chore.title != PULLING)
                .is_none_or(|first| first.id == id)
        };
        while title != PULLING && !stop.is_set() && !is_next() {
            std::thread::sleep(SHOWN_EVERY / 5);
        }
        let (mut shown, mut activity) = (Instant::now(), Activity::default());
        let sink = &mut |event| {
            match event {
                Event::Notice(text) => change(&|chore| (chore.status, chore.doing) = (text.clone(), None)),
                _ if activity.follow(&event) => change(&|chore| chore.doing = Some(activity.doing())),
                _ => return,
            }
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
            let mut app = if page == "models" { server.host.app().inspect(|_| drop((app, ticket)))? } else { app };
            change(&|chore| chore.cancels.push(cancel.clone()));
            ensure!(!stop.is_set());
            app.models.hub.cancel = stop.clone();
            work(app, &cancel, sink)
        });
        let ended =
            std::panic::catch_unwind(run).unwrap_or_else(|_| Err(anyhow!("Hestia broke down. Its log says where")));
        let (state, status) = match ended {
            Ok(said) => ("ok", said),
            Err(_) if stop.is_set() => ("cancelled", String::new()),
            Err(error) => {
                tracing::warn!("{name}: {error:#}");
                ("failed", format!("{error:#}"))
            }
        };
        change(&|chore| (chore.state, chore.status, chore.doing) = (state, status.clone(), None));
        // A job's own card says how its run stands, and goes on saying so.
        server.board.chores.lock().retain(|chore| (chore.page, chore.state) != ("operations", "ok"));
        server.board.touch();
        server.gateway.ring();
    })?;
    chores.push(chore);
    Ok(json!({}))
}

/// A chat shows the library's, since files are dropped there. A skill's page shows its own.
pub fn shown(board: &Board, page: &str, skill: &str) -> Value {
    let chores = board.chores.lock();
    chores
        .iter()
        .filter(|chore| chore.page == page || (page, chore.page) == ("chat", "library"))
        .filter(|chore| page != "skills" || chore.subject == skill)
        .map(|chore| json!(chore))
        .collect()
}

pub fn act(visit: &Visit, action: &str) -> Result<Value> {
    let (mut chores, id) = (visit.server.board.chores.lock(), visit.text("id"));
    match action {
        "dismiss" => chores.retain(|chore| chore.id != id || chore.state == "running"),
        "cancel" => {
            chores.iter().filter(|chore| chore.id == id).flat_map(|chore| &chore.cancels).for_each(|own| own.set(true))
        }
        _ => return super::unknown(action),
    }
    Ok(json!({}))
}
