//! What happens to a message as it comes in: it is stored, or its sender is refused.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use super::Gateway;
use super::conversation::command;
use super::platform::Trouble;
use crate::app::App;
use crate::base::config;
use crate::base::store::{Attachment, Incoming, Outgoing, Pairing, Seat, Thread};
use crate::base::text::{one_line, random_secret, stamp};

/// A stranger is answered once in this time, for which their code is good.
const PAIRING_TIME: SignedDuration = SignedDuration::from_hours(1);
const MOST_PAIRINGS: usize = 10;
/// Of one conversation.
const MOST_WAITING: usize = 200;

#[derive(Debug, PartialEq, Eq)]
pub enum Received {
    Accepted,
    Stranger,
}

/// The gateway, as a platform's listener sees it.
pub struct Mailbox<'a> {
    pub(super) gateway: &'a Gateway,
    pub(super) name: &'a str,
}

impl Mailbox<'_> {
    /// Once this has returned, the message is on disk.
    pub fn receive(&self, message: Incoming) -> Result<()> {
        self.gateway.receive(message).map(drop)
    }

    pub fn connected(&self, trouble: Option<Trouble>) {
        self.gateway.stand(
            self.name,
            if trouble.is_some() { "conflict" } else { "connected" },
            trouble.map(|trouble| trouble.to_string()),
        );
    }

    /// Whether the sender has been let in.
    pub fn knows(&self, seat: &Seat) -> Result<bool> {
        Ok(self.gateway.host.app()?.post().person(&self.gateway.host.store, seat)?.is_some())
    }

    /// Keeps a file that cannot be fetched later, until its message has been answered.
    pub fn keep(&self, name: &str, bytes: &[u8]) -> Result<Attachment> {
        let source = random_secret(12)?;
        config::replace(&self.gateway.host.first.paths.arrivals().join(&source), bytes)?;
        Ok(Attachment { is_kept: true, ..Attachment::new(name, source) })
    }

    /// Whether a message from there would get any answer.
    pub fn would_hear(&self, seat: &Seat) -> Result<bool> {
        Ok(self.knows(seat)? || self.gateway.may_pair(&self.gateway.host.app()?, seat)?)
    }

    pub fn seats(&self) -> Result<Vec<Seat>> {
        self.gateway.host.store.seats(self.name)
    }

    pub fn cursor(&self, key: &str) -> Result<Option<String>> {
        self.gateway.host.store.cursor(&format!("{} {key}", self.name))
    }

    pub fn set_cursor(&self, key: &str, value: &str) -> Result<()> {
        self.gateway.host.store.set_cursor(&format!("{} {key}", self.name), value)
    }
}

impl Gateway {
    pub fn receive(&self, mut message: Incoming) -> Result<Received> {
        let (app, store, seat) = (self.host.app()?, &self.host.store, message.seat.clone());
        if app.post().person(store, &seat)?.is_none() {
            return self.refuse(&app, &message).map(|()| Received::Stranger);
        }
        message.text = message.text.trim().to_owned();
        if message.text.is_empty() && message.files.is_empty() {
            return Ok(Received::Accepted);
        }
        // No worker may take the message up before it is known whether it is answered here.
        let working = self.working.lock();
        let Some(id) = store.receive(&message)? else {
            self.discard_files(&message);
            return Ok(Received::Accepted);
        };
        message.id = id;
        if command(&message.text) == Some(("stop", "")) {
            let work = working.get(&seat).filter(|work| !work.is_tidying).inspect(|work| work.cancel.set(true));
            self.answer(&message, if work.is_some() { "Stopping." } else { "Nothing is being answered." }, None)?;
        } else if let (Some(("steer", text)), Some(work)) = (command(&message.text), working.get(&seat)) {
            // It stays in the inbox, and is a turn of its own if this one has no step left to take it at.
            drop((!text.is_empty()).then(|| work.pending.push(text)));
        } else if store.unanswered()?.iter().filter(|other| other.seat == seat).count() > MOST_WAITING {
            self.answer(
                &message,
                &format!("{MOST_WAITING} of your messages are waiting, so this one is not taken. Send it again later."),
                None,
            )?;
        }
        drop(working);
        self.ring();
        Ok(Received::Accepted)
    }

    fn discard_files(&self, message: &Incoming) {
        let kept = message.files.iter().filter(|file| file.is_kept);
        kept.for_each(|file| drop(std::fs::remove_file(self.host.first.paths.arrivals().join(&file.source))));
    }

    /// Puts a message's answer into the outbox, and lets go of its files.
    pub(super) fn answer(&self, message: &Incoming, text: &str, thread: Option<&Thread>) -> Result<()> {
        self.host.store.answer(message, text, thread).map(|()| self.discard_files(message))
    }

    fn may_pair(&self, app: &App, seat: &Seat) -> Result<bool> {
        let mut open = self.host.store.pairings(Timestamp::now())?;
        open.retain(|pairing| pairing.platform == seat.platform);
        let is_on = app.config.gateway.get(&seat.platform).is_some_and(|settings| settings.pairing);
        Ok(is_on
            && seat.direct
            && open.len() < MOST_PAIRINGS
            && open.iter().all(|pairing| pairing.sender != seat.sender))
    }

    /// Nothing that a stranger writes is stored, or reaches the model.
    fn refuse(&self, app: &App, message: &Incoming) -> Result<()> {
        let Seat { platform, chat, sender, .. } = message.seat.clone();
        if !self.may_pair(app, &message.seat)? {
            return Ok(());
        }
        let (code, store) = (random_secret(4)?.to_uppercase(), &self.host.store);
        let text = format!(
            "I don't know you, {platform}:{sender}. My owner can let you in, within the hour, with `hestia gateway pair {code}`"
        );
        tracing::info!("{platform}: {} is a stranger, and has been given a pairing code.", one_line(&sender, 80));
        let letter = Outgoing::new(&platform, &chat, text);
        let (name, expires_at) = (one_line(&message.name, 60), stamp(Timestamp::now() + PAIRING_TIME));
        store.add_pairing(&Pairing { code, platform, sender, chat, name, expires_at })?;
        store.post(letter)?;
        self.ring();
        Ok(())
    }
}
