//! The server's clock: its heartbeat, the jobs that are due, and the model's sleep.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::Server;
use crate::base::store::{Schedule, Task};

const TICK: Duration = Duration::from_millis(250);
/// How often the heartbeat goes to disk, and runs whose process has died are looked for.
const BEAT: Duration = Duration::from_secs(60);
/// On a processor, and with a GPU, whose weights have to be copied back on waking.
const IDLE: [u64; 2] = [90, 600];

/// The jobs in hand, each with whether it uses the model.
type Running = Arc<Mutex<HashSet<(String, bool)>>>;

impl Server {
    /// How long a model stays loaded without work. With zero it stays for good.
    pub(super) fn idle_seconds(&self) -> u64 {
        self.host.first.config.server.idle_seconds.unwrap_or(IDLE[usize::from(self.host.model_host.is_on_gpu())])
    }
}

pub fn start(server: Arc<Server>) {
    std::thread::spawn(move || {
        let (running, mut beat) = (Running::default(), None::<Instant>);
        let (app, model_host) = (&server.host.first, &server.host.model_host);
        while !model_host.is_stopping() {
            let idle = server.idle_seconds();
            *server.heartbeat.lock() = Instant::now();
            for own in server.host.model_hosts().iter().filter(|own| idle > 0 && own.rest(Duration::from_secs(idle))) {
                tracing::info!("Asleep, after {idle} seconds without work for {}.", own.name());
            }
            if let Err(error) = forget(&server) {
                tracing::error!("Forgetting: {error:#}");
            }
            if let Err(error) = super::dashboard::tell_of_processes(&server) {
                tracing::error!("Background commands: {error:#}");
            }
            let mut round = || {
                if beat.is_none_or(|at| at.elapsed() > BEAT) {
                    beat = Some(Instant::now());
                    std::fs::write(app.paths.running().join("heartbeat"), crate::base::text::stamp(Timestamp::now()))?;
                    server.host.app()?.mend_runs(&server.host.store)?;
                }
                server.host.store.due(Timestamp::now())?.into_iter().try_for_each(|job| begin(&server, job, &running))
            };
            let pause = round().map_err(|error| tracing::error!("Schedules: {error:#}")).map_or(20 * TICK, |()| TICK);
            std::thread::sleep(pause);
        }
    });
}

/// Empties the server's own memory of what has been forgotten, as soon as nobody is using the model.
fn forget(server: &Server) -> Result<()> {
    server.board.drop_forgotten(&server.host.store)?;
    if server.sweeper.is_due()?
        && server.host.model_hosts().iter().all(|own| own.rest(Duration::ZERO) || !own.counts().awake)
    {
        server.responses.clear();
        server.sweeper.sweep()?;
    }
    Ok(())
}

/// Jobs that use the model run one at a time. A reminder waits for none of them.
fn begin(server: &Arc<Server>, job: Schedule, running: &Running) -> Result<()> {
    let key = (job.id.clone(), matches!(job.task, Task::Prompt { .. } | Task::Skill { .. }));
    let mut all = running.lock();
    if all.iter().any(|other| *other == key || other.1 && key.1) {
        return Ok(());
    }
    let Ok(ticket) = server.host.model_host.enter() else { return Ok(()) };
    let (app, server, running, own) = (server.host.lend(&ticket)?, server.clone(), running.clone(), key.clone());
    ticket.give_way();
    std::thread::Builder::new().stack_size(crate::app::STACK).spawn(move || {
        let work = std::panic::AssertUnwindSafe(|| app.run_job(&job, true, &ticket.cancel, &mut drop));
        let run = std::panic::catch_unwind(work)
            .unwrap_or(Ok(None))
            .and_then(|id| id.map(|id| server.host.store.run(id)).transpose());
        server.gateway.ring();
        drop(ticket);
        match &run {
            Ok(Some(run)) => {
                tracing::info!("Job {}, run {}: {:?}; delivery: {:?}.", job.id, run.id, run.status, run.delivery)
            }
            Ok(None) => std::thread::sleep(4 * TICK),
            Err(error) => {
                tracing::error!("Job {}: {error:#}", job.id);
                std::thread::sleep(20 * TICK);
            }
        }
        running.lock().remove(&own);
    })?;
    all.insert(key);
    Ok(())
}
