//! A new session that begins as another did.

use std::collections::HashMap;

use anyhow::Result;

use super::sessions::save_compression;
use super::{Compression, Session, Store, first, now, select};
use crate::base::protocol::Message;
use crate::base::text::{one_line, random_id};

impl Store {
    /// Copies the first `count` messages. They have been learned from already, so the copies are not.
    pub fn branch(&self, from: &Session, count: usize) -> Result<Session> {
        let (kept, dropped) = from.messages.split_at(count);
        let has = |messages: &[Message], text: &str| {
            let is_in_calls = |own: &Message| own.calls.iter().any(|call| call.arguments.to_string().contains(text));
            messages.iter().any(|own| own.content.contains(text) || is_in_calls(own))
        };
        let mut pins = self.pins(&from.id)?;
        pins.retain(|pin| has(kept, &pin.text) || !has(dropped, &pin.text));
        let title = if kept.is_empty() {
            String::new()
        } else {
            format!("↳ {}", one_line(from.title.trim_start_matches("↳ "), 60))
        };
        let mut session =
            Session { id: random_id(8), title, summary: String::new(), revision: 0, ..from.before(count) };
        // A summary may tell of the turns that are left behind.
        if from.compression.upto > count {
            session.compression = Compression::default();
        }
        self.write(|db| {
            self.touch(db, &session, &now())?;
            let mut ids = HashMap::new();
            for message in &mut session.messages {
                let time = select(db, "SELECT created_at FROM messages WHERE id = ?", [message.id], first)?.pop();
                let id = self.insert(db, &session.id, message, &time.unwrap_or_else(now))?;
                ids.insert(std::mem::replace(&mut message.id, id), id);
            }
            session.compression.messages.iter_mut().for_each(|own| own.id = ids.get(&own.id).copied().unwrap_or(0));
            session.reflected = session.messages.last().map_or(0, |last| last.id);
            db.execute("UPDATE sessions SET reflected = ? WHERE id = ?", (session.reflected, &session.id))?;
            save_compression(db, &session, &session.compression)
        })?;
        pins.iter().try_for_each(|pin| self.pin(&session.id, pin)).map(|()| session)
    }
}
