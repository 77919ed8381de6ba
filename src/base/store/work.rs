//! What is pending: a session's pins, and the queue of background jobs.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Session, Store, now, select};

/// A job that has failed this often is dropped.
const ATTEMPTS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PinKind {
    Decision,
    Instruction,
    Todo,
    Done,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Pin {
    pub kind: PinKind,
    pub text: String,
}

impl std::fmt::Display for Pin {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let label = match self.kind {
            PinKind::Decision => "Decided",
            PinKind::Instruction => "Standing instruction",
            PinKind::Todo => "To do",
            PinKind::Done => "Done",
        };
        write!(out, "{label}: {}", self.text)
    }
}

#[derive(Clone, Debug)]
pub struct Job {
    id: i64,
    pub session: String,
    /// The request whose turn is to be reviewed, or `None` for a reflection on the session.
    pub request: Option<i64>,
}

impl Store {
    pub fn pins(&self, session: &str) -> Result<Vec<Pin>> {
        select(&self.db(), "SELECT kind, text FROM pins WHERE session = ? ORDER BY id", [session], |row| {
            Ok(Pin { kind: serde_json::from_value(row.get::<_, String>(0)?.into())?, text: row.get(1)? })
        })
    }

    /// Stores a session that has no message yet.
    pub fn keep(&self, session: &Session) -> Result<()> {
        self.write(|db| self.touch(db, session, &now()))
    }

    /// Adds a pin, or changes the kind of the one with its text.
    pub fn pin(&self, session: &str, pin: &Pin) -> Result<()> {
        let sql = "INSERT INTO pins (session, kind, text) VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET kind = ?2";
        self.execute(sql, (session, json!(pin.kind).as_str(), &pin.text)).map(drop)
    }

    pub fn unpin(&self, session: &str, text: &str) -> Result<()> {
        self.execute("DELETE FROM pins WHERE session = ? AND text = ?", (session, text)).map(drop)
    }

    pub fn queue(&self, session: &str, request: Option<i64>) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO jobs (session, message) VALUES (?, ?)";
        self.execute(sql, (session, request.unwrap_or(0))).map(drop)
    }

    /// The latest first.
    pub fn jobs(&self) -> Result<Vec<Job>> {
        let sql = "SELECT jobs.id, session, nullif(message, 0) FROM jobs CROSS JOIN sessions ON sessions.id = session
                   WHERE user = ? ORDER BY failures, jobs.id DESC";
        select(&self.db(), sql, [&self.user], |row| {
            Ok(Job { id: row.get(0)?, session: row.get(1)?, request: row.get(2)? })
        })
    }

    pub fn finish(&self, job: &Job, succeeded: bool) -> Result<()> {
        self.write(|db| {
            db.execute("UPDATE jobs SET failures = failures + 1 WHERE id = ?", [job.id])?;
            db.execute("DELETE FROM jobs WHERE id = ? AND (? OR failures >= ?)", (job.id, succeeded, ATTEMPTS))?;
            Ok(())
        })
    }
}
