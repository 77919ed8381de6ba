//! `hestia serve`: one process, with one copy of the model, for the terminal, the API, the dashboard, the schedules and the chats.

mod api;
mod clock;
pub mod dashboard;
mod guard;
mod health;
mod log;
pub mod token;
pub mod unit;
mod webhooks;

use core::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use axum::Router;
use axum::routing::get;
use parking_lot::Mutex;

use crate::agent::schedule;
use crate::app::Host;
use crate::base::net;
use crate::base::os;
use crate::inference::model_host::wire;
use crate::interfaces::gateway::{self, Gateway};
use crate::knowledge::memory::Sweeper;

/// After a signal, what is in hand has this long to finish.
const GRACE: Duration = Duration::from_secs(10);

pub struct Server {
    host: Arc<Host>,
    gateway: Arc<Gateway>,
    /// Where this machine reaches it.
    address: SocketAddr,
    started: Instant,
    /// When the clock last went round.
    heartbeat: Mutex<Instant>,
    /// How many answers each route has given with each status.
    answers: Mutex<std::collections::BTreeMap<(String, u16), u64>>,
    board: dashboard::Board,
    responses: api::Responses,
    sweeper: Sweeper,
}

/// Fails if the profile has a server already. That is found before a model is chosen, which would find no memory to spare.
pub fn claim(paths: &crate::base::config::Paths) -> Result<std::fs::File> {
    let lock = paths.lock("server")?;
    lock.try_lock()
        .map_err(|_| anyhow!("This profile's server is running already. `hestia gateway status` shows it."))?;
    Ok(lock)
}

/// Serves until SIGTERM or Ctrl-C. `on_ready` gets the address at which this machine reaches it.
pub fn run(host: Host, on_ready: impl FnOnce(SocketAddr)) -> Result<()> {
    let host = Arc::new(host);
    let app = &host.first;
    let listener = net::listen((app.config.server.host, app.config.server.port).into())?;
    let mut address = listener.local_addr()?;
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    token::read(&app.paths)?;
    log::start(app)?;
    schedule::add_upkeep(&host.store)?;
    let (gateway, started) = (Gateway::new(host.clone()), Instant::now());
    let server = Arc::new(Server {
        host: host.clone(),
        gateway,
        address,
        responses: Default::default(),
        started,
        heartbeat: started.into(),
        answers: Mutex::default(),
        board: Default::default(),
        sweeper: Sweeper::new(Arc::new(app.store(&mut drop)?), app.paths.snapshots())?,
    });
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().thread_stack_size(crate::app::STACK).build()?;
    let _within = runtime.enter();
    let asked_to_stop = os::stop_signal()?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    // It answers at once, and from the start. The weights come in behind, so that the first message does not wait for them.
    let loading = host.model_host.facts().map(|_| host.model_host.enter()).transpose()?;
    let loading = runtime.spawn_blocking(move || loading.map(|ticket| ticket.engine().map(drop)).transpose());
    let described = server.clone();
    let socket = wire::listen(&app.paths.running(), host.model_host.clone(), Arc::new(move || described.status()))?;
    server.gateway.start();
    clock::start(server.clone());
    tracing::info!("Serving {} at http://{address}, in {}.", host.model_host.name(), app.workspace()?.root().display());
    on_ready(address);
    let ended = runtime.block_on(async {
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        let serving =
            axum::serve(listener, routes(server.clone())).with_graceful_shutdown(async { drop(stopped.await) });
        let serving = tokio::spawn(serving.into_future());
        let ended = tokio::select! {
            () = asked_to_stop => Ok(()),
            Ok(Err(error)) = loading => Err(error),
        };
        tracing::info!("Stopping.");
        drop(stop);
        let host = host.clone();
        tokio::task::spawn_blocking(move || {
            host.model_hosts().iter().for_each(|own| own.stop(GRACE));
            host.first.processes.drop_where(|_| true);
            gateway::send_last(&host.first);
            crate::agent::tools::browser::close_kept(true);
        })
        .await?;
        drop(tokio::time::timeout(Duration::from_secs(2), serving).await);
        ended
    });
    drop((socket, _within));
    runtime.shutdown_background();
    tracing::info!("Stopped.");
    ended.and(server.sweeper.sweep())
}

fn routes(server: Arc<Server>) -> Router {
    let guarded = api::routes()
        .route("/metrics", get(health::metrics))
        .fallback(guard::unknown)
        .method_not_allowed_fallback(guard::wrong_method)
        .layer(axum::middleware::from_fn_with_state(server.clone(), guard::authorised));
    let open = Router::new().route("/health", get(health::health)).merge(webhooks::routes());
    open.merge(guarded)
        .merge(dashboard::routes(server.clone()))
        .layer(axum::middleware::from_fn_with_state(server.clone(), guard::local))
        .with_state(server)
}
