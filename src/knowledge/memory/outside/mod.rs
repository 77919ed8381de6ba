//! A memory service beside the built-in memory. It gets each turn's request and answer, and nothing else.
//!
//! What it has of a session is one unit. Once that session has been rewritten or deleted here, the unit is erased,
//! and what is left of the session is sent as a new one.

mod service;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::{Memory, forget};
use crate::base::config::{self, KeySource, Paths};
use crate::base::net::Net;
use crate::base::protocol::{Event, Message, Sink};
use crate::base::secrets::{self, Mask};
use crate::base::store::{Shared, Store};
use crate::base::text::{count, head, one_line};
use service::Service;

/// Of a request or an answer. Honcho takes no longer message than 25,000 characters.
const SENT_BYTES: usize = 20_000;
const QUERY_BYTES: usize = 2000;
const FOUND_CHARS: usize = 600;
const WRITING: Duration = Duration::from_secs(10);
const ERASING: Duration = Duration::from_secs(60);
/// After a failure it is left alone for this long, so that it costs no turn after the first any time.
const RESTING_SECONDS: i64 = 300;

#[derive(Clone)]
pub struct Outside {
    settings: config::Memory,
    kind: config::MemoryProvider,
    net: Net,
    paths: Paths,
    mask: Mask,
    store: Arc<Store>,
}

fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..12])
}

impl Outside {
    pub fn new(memory: &Memory, net: Net, paths: &Paths, mask: impl FnOnce() -> Mask) -> Option<Self> {
        let (kind, settings) = (memory.settings.provider?, memory.settings.clone());
        Some(Self { kind, settings, net, paths: paths.clone(), mask: mask(), store: memory.store.clone() })
    }

    fn url(&self) -> &str {
        self.settings.provider_url.as_deref().unwrap_or(self.kind.url()).trim_end_matches('/')
    }

    fn user(&self) -> String {
        let own = self.settings.provider_user.clone().unwrap_or_else(|| format!("hestia-{}", self.paths.name()));
        let name = if self.paths.user.is_empty() { own } else { format!("{own}--{}", self.paths.user) };
        if name.is_ascii() && name.len() <= 100 { name } else { format!("hestia--{}", digest(&name)) }
    }

    fn place(&self) -> String {
        format!("{} at {}, as {}", self.kind.name(), self.url(), self.user())
    }

    fn is_open(&self) -> bool {
        self.net.allows(self.url())
    }

    fn rest_key(&self) -> String {
        format!("resting {}", self.place())
    }

    fn is_resting(&self) -> bool {
        let since = self.store.cursor(&self.rest_key()).ok().flatten().and_then(|text| text.parse::<i64>().ok());
        since.is_some_and(|since| (0..RESTING_SECONDS).contains(&(Timestamp::now().as_second() - since)))
    }

    /// Gives up waiting for `work` after `time`. The work is told when that is.
    fn within<T: Send + 'static>(
        &self,
        time: Duration,
        work: impl FnOnce(&Self, &Service, Instant) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (own, (sender, result), end) = (self.clone(), std::sync::mpsc::channel(), Instant::now() + time);
        std::thread::spawn(move || {
            let connected = || {
                let key = own.settings.api_key.as_deref().map(|place| KeySource::parse(place)?.read()).transpose()?;
                anyhow::Ok(Service { kind: own.kind, api: own.net.api(own.url())?, key, user: own.user() })
            };
            drop(sender.send(connected().and_then(|service| work(&own, &service, end))));
        });
        let done = result.recv_timeout(time).unwrap_or_else(|_| Err(anyhow!("it took over {} s", time.as_secs_f64())));
        let since = if done.is_ok() { 0 } else { Timestamp::now().as_second() };
        (done.is_err() || self.is_resting())
            .then(|| self.store.set_cursor(&self.rest_key(), &since.to_string()))
            .transpose()?;
        done.map_err(|error| anyhow!("{}", self.mask.sure(&format!("{error:#}"))))
    }

    fn unsettled(&self) -> Result<Vec<Shared>> {
        Ok(self.store.unsettled()?.into_iter().filter(|shared| shared.place == self.place()).collect())
    }

    fn unit(shared: &Shared) -> String {
        format!("hestia-{}", digest(&format!("{}\n{}\n{}", shared.place, shared.session, shared.revision)))
    }

    /// A text without its secrets. A line that gives one away in words goes whole.
    fn cleaned(&self, text: &str, bytes: usize) -> String {
        let masked = self.mask.all(&forget::remainder(text), &mut Vec::new());
        let lines: Vec<_> = masked.lines().filter(|line| !secrets::is_told_in(line)).collect();
        head(lines.join("\n").trim(), bytes).to_owned()
    }

    /// Keeps others from erasing a unit while something is on its way into it.
    fn lock(&self) -> Result<std::fs::File> {
        let lock = self.paths.lock(&format!("outside-{}", digest(&self.place())))?;
        Ok(lock.lock().map(|()| lock)?)
    }

    fn erase_stale(&self, service: &Service) -> Result<()> {
        let _lock = self.unsettled()?.iter().any(Shared::is_stale).then(|| self.lock()).transpose()?;
        for shared in self.unsettled()?.into_iter().filter(Shared::is_stale) {
            service.erase(&Self::unit(&shared))?;
            match shared.current {
                Some(revision) => self.store.note_shared(&Shared { revision, next: shared.since, ..shared })?,
                None => self.store.unshare(&shared)?,
            }
        }
        Ok(())
    }

    /// What is left at `end` waits for the next turn.
    fn send(&self, service: &Service, end: Instant) -> Result<()> {
        let _lock = self.lock()?;
        for mut shared in self.unsettled()?.into_iter().filter(|shared| !shared.is_stale()) {
            let (session, from) = (self.store.session(&shared.session)?, shared.next);
            if session.revision != shared.revision {
                continue;
            }
            let new: Vec<&Message> = session.messages.iter().filter(|message| message.id >= from).collect();
            for turn in new.chunk_by(|_, next| !next.opens_turn()) {
                let (request, last) = (turn[0], turn[turn.len() - 1]);
                if end.saturating_duration_since(Instant::now()) < WRITING / 2 {
                    return Ok(());
                }
                if request.is_request() && !last.is_answer() {
                    continue;
                }
                let [asked, answer] = [request, last].map(|message| self.cleaned(&message.content, SENT_BYTES));
                if request.is_request() && !asked.is_empty() {
                    service.add(&Self::unit(&shared), &asked, &answer)?;
                }
                shared.next = last.id + 1;
                self.store.note_shared(&shared)?;
            }
        }
        Ok(())
    }

    /// What it has on a request. It is not asked while it has what has been forgotten here.
    pub fn recall(&self, request: &str, sink: Sink) -> Vec<String> {
        let query = self.cleaned(request, QUERY_BYTES);
        if !self.is_open() || self.is_resting() || query.is_empty() {
            return Vec::new();
        }
        let time = Duration::from_secs_f64(self.settings.provider_timeout_seconds);
        let found =
            self.within(time, move |own, service, _| own.erase_stale(service).and_then(|()| service.search(&query)));
        let found =
            found.map_err(|error| sink(Event::Notice(format!("Going on without {}: {error}.", self.kind.name()))));
        found.iter().flatten().map(|text| one_line(text, FOUND_CHARS)).filter(|text| !text.is_empty()).collect()
    }

    fn write(&self, session: &str, request: i64, sink: Sink) -> Result<()> {
        self.store.share_from(&self.place(), session, request)?;
        let settle =
            || self.within(WRITING, |own, service, end| own.erase_stale(service).and_then(|()| own.send(service, end)));
        if let Some(Err(error)) = (!self.is_resting()).then(settle) {
            sink(Event::Notice(format!("{} will get this turn later: {error}.", self.kind.name())));
        }
        Ok(())
    }
}

impl Memory {
    /// Keeps a turn that is taken offline, or with no service set, from going to one later. Call it once that turn is stored.
    pub fn keep_turn_here(&self, session: &str) -> Result<()> {
        self.store.pass_over(session, &self.open_outside().map(Outside::place).unwrap_or_default())
    }

    fn open_outside(&self) -> Option<&Outside> {
        self.outside.as_ref().filter(|outside| self.settings.enabled && outside.is_open())
    }

    /// Sends the turn that a request has opened to the outside memory, with any that are waiting.
    pub fn write_outside(&self, session: &str, request: i64, sink: Sink) -> Result<()> {
        self.open_outside().map_or(Ok(()), |outside| outside.write(session, request, sink))
    }

    /// Has the outside memory erase what is gone from here, and says where that could not be done.
    pub fn erase_outside(&self, sink: Sink) -> Result<()> {
        let stale = || anyhow::Ok(Vec::from_iter(self.store.unsettled()?.into_iter().filter(Shared::is_stale)));
        if stale()?.is_empty() {
            return Ok(());
        }
        let erase = || {
            let outside = self.outside.as_ref().context("it is no longer memory.provider")?;
            ensure!(outside.is_open(), "Hestia is offline");
            outside.within(ERASING, |own, service, _| own.erase_stale(service))
        };
        let cause = erase().err().map_or("memory.provider names another".into(), |error| error.to_string());
        let mut places = std::collections::BTreeMap::<_, usize>::new();
        stale()?.into_iter().for_each(|shared| *places.entry(shared.place).or_default() += 1);
        for (place, number) in places {
            let what = count(number, "session");
            sink(Event::Notice(format!("{place}, has yet to erase {what}: {cause}. It does when it is next used.")));
        }
        Ok(())
    }
}
