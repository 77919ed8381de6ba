//! Sessions and their messages.

use anyhow::{Result, bail};
use rusqlite::{Connection, Row};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Store, first, index, now, select};
use crate::base::protocol::Message;
use crate::base::text;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Session {
    pub id: String,
    pub title: String,
    pub summary: String,
    pub workspace: String,
    pub model: String,
    #[serde(skip)]
    pub notes: String,
    #[serde(skip)]
    pub compression: Compression,
    /// The id of the last message that a reflection has looked at.
    #[serde(skip)]
    pub reflected: i64,
    /// How often it had been rewritten when it was read. A title or a summary made from an older one is not stored.
    #[serde(skip)]
    pub revision: i64,
    pub started_at: String,
    pub messages: Vec<Message>,
}

/// What stands for a session's leading messages in the model's context. It is stored as JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Compression {
    /// How many messages it stands for.
    pub upto: usize,
    /// The summary's own turn, and then what is left of those messages.
    pub messages: Vec<Message>,
    pub summary: String,
    pub actions: String,
    /// Each with its rank. The lowest are the last to go.
    pub entities: Vec<(f32, String)>,
    pub times: usize,
    /// Tokens before the latest compression, after its rules, and in the end.
    pub tokens: [usize; 3],
}

impl Session {
    /// A session that is stored along with its first message.
    pub fn begin(workspace: String, model: String, notes: String) -> Self {
        Self { id: text::random_id(8), workspace, model, notes, started_at: now(), ..Self::default() }
    }

    /// As it is without the messages from the one at `index` on.
    pub fn before(&self, index: usize) -> Self {
        let mut earlier = self.clone();
        earlier.compression.upto = earlier.compression.upto.min(index);
        if let Some(from) = self.messages.get(index) {
            earlier.compression.messages.retain(|message| message.id < from.id);
        }
        earlier.messages.truncate(index);
        earlier
    }

    /// The index of each turn's first message.
    pub fn turns(&self) -> Vec<usize> {
        (0..self.messages.len()).filter(|at| self.messages[*at].opens_turn()).collect()
    }

    /// Whether its latest request was made in plan mode.
    pub fn is_planning(&self) -> bool {
        self.messages.iter().rfind(|message| message.is_request()).is_some_and(|request| request.plans)
    }

    /// The conversation as the model sees it.
    pub fn context(&self) -> Vec<Message> {
        [&self.compression.messages, self.messages.get(self.compression.upto..).unwrap_or_default()].concat()
    }
}

#[derive(Debug, Serialize)]
pub struct Summary {
    pub id: String,
    pub title: String,
    pub summary: String,
    pub messages: u32,
    pub workspace: String,
    pub started_at: String,
    pub updated_at: String,
}

/// A message from the columns id, role, content and details.
pub(super) fn message(row: &Row) -> Result<Message> {
    let role = serde_json::from_value(row.get::<_, String>(1)?.into())?;
    Ok(Message { id: row.get(0)?, role, content: row.get(2)?, ..serde_json::from_str(row.get_ref(3)?.as_str()?)? })
}

/// The values of the columns role and details.
pub(super) fn columns(message: &Message) -> (String, String) {
    let mut details = json!(message);
    let role = details["role"].as_str().unwrap_or_default().to_owned();
    if let Value::Object(fields) = &mut details {
        fields.retain(|key, _| !["id", "role", "content"].contains(&key.as_str()));
    }
    (role, details.to_string())
}

impl Store {
    pub(super) fn touch(&self, db: &Connection, session: &Session, time: &str) -> Result<()> {
        let Session { id, title, summary, workspace, model, notes, started_at, .. } = session;
        db.prepare_cached(
            "INSERT INTO sessions (id, user, title, summary, workspace, model, notes, started_at, updated_at)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
             ON CONFLICT (id) DO UPDATE SET title = iif(title = '', ?3, title), model = ?6, updated_at = ?9",
        )?
        .execute((id, &self.user, title, summary, workspace, model, notes, started_at, time))?;
        Ok(())
    }

    pub(super) fn insert(&self, db: &Connection, session: &str, message: &Message, time: &str) -> Result<i64> {
        let (role, details) = columns(message);
        let sql = "INSERT INTO messages (session, role, content, details, created_at) VALUES (?, ?, ?, ?, ?)";
        let id = db.prepare_cached(sql)?.insert((session, role, &message.content, details, time))?;
        index::add(db, &self.user, id, message)?;
        Ok(id)
    }

    /// Commits a message, then adds it to `session`.
    pub fn append(&self, session: &mut Session, message: Message) -> Result<()> {
        if session.title.is_empty() {
            session.title = text::one_line(&message.content, 60);
        }
        let id = self.write(|db| {
            self.touch(db, session, &now())?;
            self.insert(db, &session.id, &message, &now())
        })?;
        session.messages.push(Message { id, ..message });
        Ok(())
    }

    /// Stores whole sessions, but for those whose id or digest is known. Gives each one's id, and whether it is new.
    pub fn import(&self, sessions: &[(Session, String)]) -> Result<Vec<(String, bool)>> {
        let one = |db: &Connection, session: &Session, digest: &str| {
            let sql = "SELECT id FROM sessions WHERE user = ?1 AND digest = ?2 OR user = ?1 AND id = ?3";
            if let Some(id) = select(db, sql, (&self.user, digest, &session.id), first)?.pop() {
                return Ok((id, false));
            }
            self.touch(db, session, &session.started_at)?;
            db.execute("UPDATE sessions SET digest = ? WHERE id = ?", (digest, &session.id))?;
            db.execute("INSERT INTO jobs (session, message) VALUES (?, 0)", [&session.id])?;
            for message in &session.messages {
                self.insert(db, &session.id, message, &session.started_at)?;
            }
            Ok((session.id.clone(), true))
        };
        self.write(|db| sessions.iter().map(|(session, digest)| one(db, session, digest)).collect())
    }

    /// Removes the messages from the one at `index` on.
    pub fn truncate(&self, session: &mut Session, index: usize) -> Result<()> {
        let Some(gone) = session.messages.get(index..).filter(|gone| !gone.is_empty()) else { return Ok(()) };
        let earlier = session.before(index);
        self.drop_messages(&earlier, gone)?;
        *session = earlier;
        Ok(())
    }

    /// Deletes messages that `session` is without, and stores its compression.
    pub fn drop_messages(&self, session: &Session, gone: &[Message]) -> Result<()> {
        self.write(|db| drop_messages(db, session, gone))
    }

    /// Deletes a turn that has been taken again. What was learned from its request now comes from the new `request`.
    pub fn replace_turn(&self, session: &Session, old: &[Message], request: i64) -> Result<()> {
        let sql = "UPDATE honcho_profiles
                   SET sources = (SELECT json_group_array(DISTINCT iif(value = ?1, ?2, value)) FROM json_each(sources))
                   WHERE ?1 IN (SELECT value FROM json_each(sources))";
        self.write(|db| {
            db.execute(sql, (old.first().map(|first| first.id), request))?;
            drop_messages(db, session, old)
        })
    }

    pub fn compress(&self, session: &mut Session, compression: Compression) -> Result<()> {
        self.write(|db| save_compression(db, session, &compression))?;
        session.compression = compression;
        Ok(())
    }

    /// Stores a session's title, its summary and how far it has been reflected on.
    pub fn describe(&self, session: &Session) -> Result<()> {
        let sql = "UPDATE sessions SET title = iif(named, title, ?), summary = ?, reflected = ? WHERE id = ? AND revision = ?";
        self.execute(sql, (&session.title, &session.summary, session.reflected, &session.id, session.revision))
            .map(drop)
    }

    /// Gives a session the title that it keeps.
    pub fn rename(&self, session: &str, title: &str) -> Result<()> {
        let title = text::one_line(title, usize::MAX - 1);
        anyhow::ensure!((1..=200).contains(&title.chars().count()), "A title takes 1 to 200 characters");
        let sql = "UPDATE sessions SET title = ?, named = 1 WHERE id = ? AND user = ?";
        self.execute(sql, (title, session, &self.user)).map(drop)
    }

    /// Every session, the most recently used first.
    pub fn sessions(&self) -> Result<Vec<Summary>> {
        self.summaries("ORDER BY updated_at DESC, rowid DESC LIMIT ?", &-1)
    }

    pub fn latest_sessions(&self, most: u32) -> Result<Vec<Summary>> {
        self.summaries("ORDER BY updated_at DESC, rowid DESC LIMIT ?", &most)
    }

    pub fn summary(&self, id: &str) -> Result<Option<Summary>> {
        Ok(self.summaries("AND id = ?", &id)?.pop())
    }

    /// Up to `most` of a session's messages, from the one with the id `last` backwards. The oldest first.
    pub fn stretch(&self, session: &str, last: i64, most: u32) -> Result<Vec<Message>> {
        let sql = "SELECT * FROM (SELECT id, role, content, details FROM messages WHERE id <= ?
                   AND session = (SELECT id FROM sessions WHERE id = ? AND user = ?) ORDER BY id DESC LIMIT ?) ORDER BY id";
        select(&self.db(), sql, (last, session, &self.user, most), message)
    }

    fn summaries(&self, clause: &str, value: &dyn rusqlite::ToSql) -> Result<Vec<Summary>> {
        let sql = "SELECT id, title, summary, (SELECT count(*) FROM messages WHERE session = sessions.id), workspace,
                   started_at, updated_at FROM sessions WHERE user = ?";
        select(&self.db(), &format!("{sql} {clause}"), (&self.user, value), |row| {
            let (id, title, summary, messages, workspace, started_at, updated_at) = row.try_into()?;
            Ok(Summary { id, title, summary, messages, workspace, started_at, updated_at })
        })
    }

    /// The id of the latest session that is neither `other` nor a scheduled job's.
    pub fn latest(&self, other: &str) -> Result<Option<String>> {
        let sql = "SELECT id FROM sessions WHERE user = ? AND id <> ? AND id NOT IN (SELECT session FROM runs)
                   ORDER BY updated_at DESC, rowid DESC LIMIT 1";
        Ok(select(&self.db(), sql, (&self.user, other), first)?.pop())
    }

    /// Takes the session whose conversation has come to `digest`. Of two that go on from there, only one gets it.
    pub fn take_transcript(&self, digest: &str) -> Result<Option<String>> {
        self.write(|db| {
            Ok(select(db, "DELETE FROM transcripts WHERE digest = ? RETURNING session", [digest], first)?.pop())
        })
    }

    /// The sessions that the API has last answered in, the latest first.
    pub fn last_transcripts(&self, most: u32) -> Result<Vec<String>> {
        select(&self.db(), "SELECT session FROM transcripts ORDER BY rowid DESC LIMIT ?", [most], first)
    }

    pub fn keep_transcript(&self, session: &str, digest: &str) -> Result<()> {
        self.execute("REPLACE INTO transcripts SELECT id, ? FROM sessions WHERE id = ?", (digest, session)).map(drop)
    }

    /// The session whose id is, or alone begins with, `id`.
    pub fn session(&self, id: &str) -> Result<Session> {
        let db = self.db();
        let sql = "SELECT id, title, summary, workspace, model, notes, reflected, started_at, revision, compression
                   FROM sessions WHERE ?1 <> '' AND id >= ?1 AND id < ?1 || '~' AND +user = ?2 LIMIT 2";
        let mut found = select(&db, sql, (id, &self.user), |row| {
            let (id, title, summary, workspace, model, notes, reflected, started_at, revision) = row.try_into()?;
            let (compression, messages) = (serde_json::from_str(row.get_ref(9)?.as_str()?)?, Vec::new());
            Ok(Session {
                id,
                title,
                summary,
                workspace,
                model,
                notes,
                compression,
                reflected,
                revision,
                started_at,
                messages,
            })
        })?;
        let Some(mut session) = found.pop() else {
            bail!("There is no session {id}. `hestia session list` shows them.")
        };
        if !found.is_empty() {
            bail!("More than one session begins with {id}. Give more of the id.");
        }
        let sql = "SELECT id, role, content, details FROM messages WHERE session = ? ORDER BY id";
        session.messages = select(&db, sql, [&session.id], message)?;
        Ok(session)
    }
}

fn drop_messages(db: &Connection, session: &Session, gone: &[Message]) -> Result<()> {
    let ids: Vec<_> = gone.iter().map(|message| message.id).collect();
    db.execute("DELETE FROM messages WHERE id IN (SELECT value FROM json_each(?))", [json!(ids).to_string()])?;
    index::remove(db, &ids)?;
    save_compression(db, session, &session.compression)
}

pub(super) fn save_compression(db: &Connection, session: &Session, compression: &Compression) -> Result<()> {
    // In a retry the database has messages that `session` is without, so its count is the one to store.
    let last = session.messages.iter().take(compression.upto).next_back().map_or(0, |last| last.id);
    let sql = "UPDATE sessions
               SET compression = json_set(?1, '$.upto', (SELECT count(*) FROM messages WHERE session = ?2 AND id <= ?3))
               WHERE id = ?2 AND revision = ?4";
    db.execute(sql, (json!(compression).to_string(), &session.id, last, session.revision))?;
    Ok(())
}
