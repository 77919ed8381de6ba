//! Chat platforms. Threads take messages into the inbox, answer them, and empty the outbox. Only the database is between them.

mod conversation;
mod dingtalk;
mod discord;
mod email;
mod feishu;
mod intake;
mod live;
mod matrix;
mod mattermost;
mod outbox;
mod platform;
mod slack;
mod telegram;
mod text;
pub mod webhook;
pub mod wechat;
mod wecom;
pub mod whatsapp;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use parking_lot::{Condvar, Mutex};
use serde::Serialize;

use crate::app::{App, Host};
use crate::base::config::{private_file, private_folder};
use crate::base::net::Net;
use crate::base::protocol::{Cancel, Pending};
use crate::base::store::Seat;
use intake::Mailbox;
use platform::{Platform, Trouble};

pub use intake::Received;
pub use outbox::{flush, send_last};
pub use platform::secret;
pub use slack::NEEDS as SLACK_NEEDS;
pub use text::escaped;

/// How many messages are answered at once.
const WORKERS: usize = 8;
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);
/// A connection that has lasted this long is taken to be sound.
const SETTLED: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, Serialize)]
pub struct Connection {
    /// `connecting`, `connected`, `conflict` or `failed`.
    pub state: &'static str,
    pub error: Option<String>,
}

/// One platform, with what all who send to it have to know.
pub struct Link {
    name: String,
    platform: Box<dyn Platform>,
    /// It has asked for nothing to be sent until then.
    held_until: Mutex<Instant>,
}

/// A message that is being answered, or whose answer is out and whose memory is being seen to.
struct Working {
    cancel: Cancel,
    pending: Pending,
    is_tidying: bool,
}

pub struct Gateway {
    host: Arc<Host>,
    standings: Mutex<BTreeMap<String, Connection>>,
    working: Mutex<HashMap<Seat, Working>>,
    /// Counts the changes to the inbox and the outbox.
    news: (Mutex<u64>, Condvar),
}

impl Link {
    pub fn open(app: &App, name: &str) -> Result<Self> {
        let Some(settings) = app.config.gateway.get(name) else {
            bail!("{name} is not set up. Run `hestia gateway setup {name}`")
        };
        let platform = platform::open(name, settings, &Net(app.config.network.clone()), app.store(&mut drop)?)?;
        Ok(Self { name: name.to_owned(), platform, held_until: Instant::now().into() })
    }

    pub fn identify(&self) -> Result<String> {
        self.platform.identify()
    }

    pub fn advice(&self) -> Result<Option<String>> {
        self.platform.advice()
    }

    fn held_for(&self) -> Duration {
        self.held_until.lock().saturating_duration_since(Instant::now())
    }

    /// Takes note of a rate limit.
    fn heed<T>(&self, result: Result<T>) -> Result<T> {
        if let Some(Trouble::Wait(time)) = result.as_ref().err().and_then(anyhow::Error::downcast_ref) {
            *self.held_until.lock() = Instant::now() + *time;
        }
        result
    }
}

/// Twice as long after each failure.
fn backoff(failures: u32) -> Duration {
    Duration::from_secs(1 << failures.min(16)).min(LONGEST_BACKOFF).mul_f64(1.0 + fastrand::f64() / 4.0)
}

impl Gateway {
    pub fn new(host: Arc<Host>) -> Arc<Self> {
        let connecting = |name: &String| (name.clone(), Connection { state: "connecting", error: None });
        let standings = Mutex::new(host.first.config.gateway.keys().map(connecting).collect());
        Arc::new(Self { host, standings, working: Mutex::default(), news: Default::default() })
    }

    pub fn start(self: &Arc<Self>) {
        for name in self.host.first.config.gateway.keys() {
            let (gateway, name) = (self.clone(), name.clone());
            std::thread::spawn(move || gateway.keep_connected(&name));
        }
    }

    pub fn standings(&self) -> BTreeMap<String, Connection> {
        self.standings.lock().clone()
    }

    fn stand(&self, name: &str, state: &'static str, error: Option<String>) {
        let error = error.map(|error| self.host.first.mask().sure(&error));
        let old = self.standings.lock().insert(name.to_owned(), Connection { state, error: error.clone() });
        match error {
            _ if old.is_some_and(|old| old.state == state && old.error == error) => {}
            Some(error) => tracing::warn!("{name}: {error}"),
            None => tracing::info!("{name}: {state}"),
        }
    }

    /// Has the threads look at the database now. Other processes' changes are seen within a second.
    pub fn ring(&self) {
        *self.news.0.lock() += 1;
        self.news.1.notify_all();
    }

    /// Does `work` whenever there may be some.
    fn watch(&self, name: &str, mut work: impl FnMut() -> Result<()>) {
        loop {
            let seen = *self.news.0.lock();
            if let Err(error) = work() {
                tracing::error!("{name}: {error:#}");
                std::thread::sleep(Duration::from_secs(5));
            }
            self.news.1.wait_while_for(&mut self.news.0.lock(), |count| *count == seen, Duration::from_secs(1));
        }
    }

    /// Two profiles with one token would each get some of its messages.
    fn claim_token(&self, name: &str) -> Result<std::fs::File> {
        use sha2::Digest;
        let (app, folder) = (&self.host.first, self.host.first.paths.home.join("cache/locks"));
        let digest = sha2::Sha256::digest(secret(name, "token", app.config.gateway[name].token.as_ref())?);
        private_folder(&folder)?;
        let lock = private_file(&folder.join(format!("{name}-{}", hex::encode(&digest[..4]))))?;
        lock.try_lock().map_err(|_| Trouble::Taken("another profile's server has it".into()))?;
        Ok(lock)
    }

    fn keep_connected(self: Arc<Self>, name: &str) {
        let (mut open, mut failures) = (None, 0);
        while !self.host.model_host.is_stopping() {
            let (began, mailbox) = (Instant::now(), Mailbox { gateway: &self, name });
            let mut listen = || {
                let (link, _) = match &open {
                    Some(open) => open,
                    None => &*open.insert(self.open(name)?),
                };
                link.platform.listen(&mailbox)
            };
            let error = listen().err();
            failures = if began.elapsed() > SETTLED { 0 } else { failures + 1 };
            let (state, wait) = match error.as_ref().map(anyhow::Error::downcast_ref) {
                None => ("connecting", backoff(failures) / 2),
                Some(Some(Trouble::Wait(time))) => ("connecting", *time),
                Some(Some(Trouble::Taken(_))) => ("conflict", backoff(failures + 1)),
                Some(_) => ("failed", backoff(failures) / 2),
            };
            self.stand(name, state, error.map(|error| format!("{error:#}")));
            std::thread::sleep(wait);
        }
    }

    /// Opens a platform, and starts the threads that answer its messages and send to it.
    fn open(self: &Arc<Self>, name: &str) -> Result<(Arc<Link>, std::fs::File)> {
        let (link, lock) = (Arc::new(Link::open(&self.host.first, name)?), self.claim_token(name)?);
        let (gateway, own) = (self.clone(), link.clone());
        std::thread::spawn(move || {
            gateway.watch(&own.name, || outbox::send_due(&gateway.host.first, &gateway.host.store, &own))
        });
        let (gateway, own) = (self.clone(), link.clone());
        std::thread::spawn(move || gateway.watch(&own.name, || gateway.dispatch(&own)));
        Ok((link, lock))
    }

    /// Starts on the oldest message of each conversation that has none in hand.
    fn dispatch(self: &Arc<Self>, link: &Arc<Link>) -> Result<()> {
        // While this is locked no worker can leave, so none can have answered a message that is read here as waiting.
        let mut working = self.working.lock();
        for message in self.host.store.unanswered()?.into_iter().filter(|message| message.seat.platform == link.name) {
            working.values().filter(|work| work.is_tidying).for_each(|work| work.cancel.set(true));
            if working.contains_key(&message.seat) || working.len() >= WORKERS {
                continue;
            }
            let Ok(ticket) = self.host.model_host.enter() else { break };
            let (gateway, link, seat, cancel) =
                (self.clone(), link.clone(), message.seat.clone(), ticket.cancel.clone());
            std::thread::Builder::new().stack_size(crate::app::STACK).spawn(move || {
                let seat = message.seat.clone();
                let work = std::panic::AssertUnwindSafe(|| conversation::answer(&gateway, &link, message, &ticket));
                if let Err(error) = std::panic::catch_unwind(work).unwrap_or_else(|_| bail!("it broke down")) {
                    tracing::error!("{}: a message is not answered yet: {error:#}", link.name);
                    std::thread::sleep(Duration::from_secs(5));
                }
                gateway.working.lock().remove(&seat);
                gateway.ring();
            })?;
            working.insert(seat, Working { cancel, pending: Pending::default(), is_tidying: false });
        }
        Ok(())
    }
}
