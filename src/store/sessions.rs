//! Sessions and their messages.

use anyhow::{Context, Result, bail};
use rusqlite::{Transaction, TransactionBehavior};
use serde::Serialize;
use serde_json::{Value, json};

use super::Store;
use crate::protocol::Message;
use crate::text;

const NOT_SAVED: &str = "Cannot save the conversation. If the disk is full, free some space; earlier messages are safe";

#[derive(Clone, Debug, Default, Serialize)]
pub struct Session {
    pub id: String,
    pub title: String,
    pub workspace: String,
    pub model: String,
    #[serde(skip)]
    pub notes: String,
    #[serde(skip)]
    pub out_of_view: usize,
    pub started_at: String,
    pub messages: Vec<Message>,
}

impl Session {
    /// A session that is stored along with its first message.
    pub fn begin(workspace: String, model: String, notes: String) -> Self {
        Self { id: text::random_id(8), workspace, model, notes, started_at: now(), ..Self::default() }
    }
}

#[derive(Debug, Serialize)]
pub struct Summary {
    pub id: String,
    pub title: String,
    pub messages: u32,
    pub workspace: String,
    pub updated_at: String,
}

fn now() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}

impl Store {
    fn write(&self, change: impl FnOnce(&Transaction) -> Result<()>) -> Result<()> {
        let attempt = || {
            let transaction = Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate)?;
            change(&transaction)?;
            anyhow::Ok(transaction.commit()?)
        };
        attempt().context(NOT_SAVED)
    }

    /// Commits a message, then adds it to `session`.
    pub fn append(&self, session: &mut Session, message: Message) -> Result<()> {
        if session.title.is_empty() {
            session.title = text::one_line(&message.content, 60);
        }
        let Value::Object(mut details) = json!(message) else { bail!("A message is not an object") };
        let role = details.shift_remove("role").unwrap_or_default();
        details.shift_remove("content");
        self.write(|db| {
            db.execute(
                "INSERT INTO sessions (id, title, workspace, model, notes, started_at, updated_at)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT (id) DO UPDATE SET model = ?4, updated_at = ?7",
                (
                    &session.id,
                    &session.title,
                    &session.workspace,
                    &session.model,
                    &session.notes,
                    &session.started_at,
                    now(),
                ),
            )?;
            db.execute(
                "INSERT INTO messages (session, role, content, details, created_at) VALUES (?, ?, ?, ?, ?)",
                (&session.id, role.as_str(), &message.content, json!(details).to_string(), now()),
            )?;
            Ok(())
        })?;
        session.messages.push(message);
        Ok(())
    }

    /// Removes every message after the first `keep`.
    pub fn truncate(&self, session: &mut Session, keep: usize) -> Result<()> {
        let sql = "DELETE FROM messages WHERE id IN
                   (SELECT id FROM messages WHERE session = ? ORDER BY id LIMIT -1 OFFSET ?)";
        self.write(|db| Ok(db.execute(sql, (&session.id, keep as i64)).map(drop)?))?;
        session.messages.truncate(keep);
        self.hide(session, session.out_of_view.min(keep))
    }

    /// Takes the first `count` messages out of the model's view. They stay stored.
    pub fn hide(&self, session: &mut Session, count: usize) -> Result<()> {
        let sql = "UPDATE sessions SET out_of_view = ? WHERE id = ?";
        self.write(|db| Ok(db.execute(sql, (count as i64, &session.id)).map(drop)?))?;
        session.out_of_view = count;
        Ok(())
    }

    /// Every session, the most recently used first.
    pub fn sessions(&self) -> Result<Vec<Summary>> {
        let mut query = self.db.prepare(
            "SELECT id, title, (SELECT count(*) FROM messages WHERE session = sessions.id), workspace, updated_at
             FROM sessions ORDER BY updated_at DESC",
        )?;
        let rows = query.query_map([], |row| {
            Ok(Summary {
                id: row.get(0)?,
                title: row.get(1)?,
                messages: row.get(2)?,
                workspace: row.get(3)?,
                updated_at: row.get(4)?,
            })
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// The session whose id is, or alone begins with, `id`.
    pub fn session(&self, id: &str) -> Result<Session> {
        let mut query = self.db.prepare(
            "SELECT id, title, workspace, model, notes, out_of_view, started_at FROM sessions
             WHERE ?1 <> '' AND substr(id, 1, length(?1)) = ?1 LIMIT 2",
        )?;
        let rows = query.query_map([id], |row| {
            Ok(Session {
                id: row.get(0)?,
                title: row.get(1)?,
                workspace: row.get(2)?,
                model: row.get(3)?,
                notes: row.get(4)?,
                out_of_view: row.get::<_, u32>(5)? as usize,
                started_at: row.get(6)?,
                messages: Vec::new(),
            })
        })?;
        let mut found = rows.collect::<Result<Vec<_>, _>>()?;
        let Some(mut session) = found.pop() else {
            bail!("There is no session {id}. `hestia session list` shows them.")
        };
        if !found.is_empty() {
            bail!("More than one session begins with {id}. Give more of the id.");
        }
        let mut query = self.db.prepare("SELECT role, content, details FROM messages WHERE session = ? ORDER BY id")?;
        for row in query.query_map([&session.id], |row| <(String, String, String)>::try_from(row))? {
            let (role, content, details) = row?;
            let role = serde_json::from_value(role.into())?;
            session.messages.push(Message { role, content, ..serde_json::from_str(&details)? });
        }
        Ok(session)
    }

    pub fn delete(&self, id: &str) -> Result<()> {
        self.write(|db| Ok(db.execute("DELETE FROM sessions WHERE id = ?", [id]).map(drop)?))
    }
}
