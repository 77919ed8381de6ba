//! Scheduled jobs, their runs, and the terminal's inbox.

use anyhow::{Context, Result};
use jiff::Timestamp;
use rusqlite::{Connection, Row};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Outgoing, Seat, Store, entry, mail, now, select};
use crate::base::text::stamp;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Task {
    Prompt {
        prompt: String,
    },
    Skill {
        skill: String,
        input: Value,
    },
    /// A text that is delivered as it is.
    Reminder {
        text: String,
    },
    #[default]
    Upkeep,
}

/// It is stored as JSON, so fields may only be added.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Schedule {
    pub id: String,
    pub user: String,
    pub schedule: String,
    pub tz: String,
    #[serde(flatten)]
    pub task: Task,
    pub deliver: String,
    pub workspace: String,
    /// Who made it in a chat. It runs only while they are allowed, and with their tools.
    pub from: Option<Seat>,
    pub paused: bool,
    pub created_at: Timestamp,
    pub next: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunStatus {
    Running,
    Ok,
    Held,
    Failed,
    Interrupted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Delivery {
    None,
    Queued,
    Retrying,
    Sent,
    Failed,
}

#[derive(Clone, Debug, Serialize)]
pub struct Run {
    pub id: i64,
    pub job: String,
    pub due: Option<String>,
    pub started_at: String,
    pub ended_at: Option<String>,
    pub late: bool,
    pub session: String,
    pub status: RunStatus,
    /// The result, or else what went wrong.
    pub output: String,
    pub delivery: Delivery,
    pub delivery_error: String,
}

const RUNS: &str =
    "SELECT id, schedule, due, started_at, ended_at, late, session, status, output, delivery, delivery_error FROM runs";

fn word(value: impl Serialize) -> String {
    json!(value).as_str().unwrap_or_default().to_owned()
}

fn run(row: &Row) -> Result<Run> {
    let (id, job, due, started_at, ended_at, late, session, status, output, delivery, delivery_error) =
        row.try_into()?;
    let (status, delivery) = (Value::String(status), Value::String(delivery));
    let (status, delivery) = (serde_json::from_value(status)?, serde_json::from_value(delivery)?);
    Ok(Run { id, job, due, started_at, ended_at, late, session, status, output, delivery, delivery_error })
}

fn schedule(row: &Row) -> Result<Schedule> {
    Ok(Schedule { next: row.get::<_, Option<String>>(1)?.map(|next| next.parse()).transpose()?, ..entry(row)? })
}

pub(super) fn note(db: &Connection, user: &str, text: &str) -> Result<()> {
    db.execute("INSERT INTO notices (user, text, created_at) VALUES (?, ?, ?)", (user, text, now()))?;
    Ok(())
}

pub(super) fn delivered(db: &Connection, run: i64, delivery: Delivery, error: &str) -> Result<()> {
    db.execute("UPDATE runs SET delivery = ?, delivery_error = ? WHERE id = ?", (word(delivery), error, run))?;
    Ok(())
}

impl Store {
    pub fn save_schedule(&self, job: &Schedule) -> Result<()> {
        let sql = "INSERT INTO schedules VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET entry = ?3, next = ?4";
        let entry = json!(Schedule { next: None, ..job.clone() }).to_string();
        self.execute(sql, (&job.id, &job.user, entry, job.next.map(stamp))).map(drop)
    }

    /// The user's own. The owner gets everybody's.
    pub fn schedules(&self) -> Result<Vec<Schedule>> {
        select(
            &self.db(),
            "SELECT entry, next FROM schedules WHERE ?1 IN (user, '') ORDER BY rowid",
            [&self.user],
            schedule,
        )
    }

    pub fn schedule(&self, id: &str) -> Result<Schedule> {
        let found = self.schedules()?.into_iter().find(|job| job.id == id);
        found.with_context(|| format!("There is no job {id}. `hestia cron list` shows them"))
    }

    pub fn due(&self, time: Timestamp) -> Result<Vec<Schedule>> {
        select(&self.db(), "SELECT entry, next FROM schedules WHERE next <= ? ORDER BY next", [stamp(time)], schedule)
    }

    /// What its runs have left waiting for approval goes with it.
    pub fn remove_schedule(&self, id: &str) -> Result<()> {
        self.write(|db| {
            db.execute("DELETE FROM held WHERE session IN (SELECT session FROM runs WHERE schedule = ?)", [id])?;
            Ok(db.execute("DELETE FROM schedules WHERE id = ?", [id]).map(drop)?)
        })
    }

    /// Records that a run begins. One that was due moves its job on to `next`, unless the job has changed meanwhile.
    pub fn begin_run(&self, job: &Schedule, next: Option<Option<Timestamp>>, late: bool) -> Result<Option<i64>> {
        let due = next.and(job.next).map(stamp);
        self.write(|db| {
            let sql = "UPDATE schedules SET next = ? WHERE id = ? AND next = ?";
            if let Some(next) = next
                && db.execute(sql, (next.map(stamp), &job.id, &due))? == 0
            {
                return Ok(None);
            }
            let sql = "INSERT INTO runs (user, schedule, due, started_at, late) VALUES (?, ?, ?, ?, ?)";
            Ok(Some(db.prepare(sql)?.insert((&job.user, &job.id, &due, now(), late))?))
        })
    }

    pub fn note_run_session(&self, run: i64, session: &str) -> Result<()> {
        self.execute("UPDATE runs SET session = ? WHERE id = ?", (session, run)).map(drop)
    }

    /// Stores how a run and its delivery stand, along with what is to be sent and to be told to each user.
    pub fn settle_run(&self, run: &Run, letter: Option<Outgoing>, notices: &[(&str, String)]) -> Result<()> {
        self.write(|db| {
            let sql = "UPDATE runs SET status = ?, output = ?, ended_at = coalesce(ended_at, ?) WHERE id = ?";
            db.execute(sql, (word(run.status), &run.output, now(), run.id))?;
            delivered(db, run.id, run.delivery, &run.delivery_error)?;
            db.execute("DELETE FROM outbox WHERE entry ->> 'run' = ?", [run.id])?;
            letter.into_iter().try_for_each(|letter| mail::post(db, letter))?;
            notices.iter().try_for_each(|(user, text)| note(db, user, text))
        })
    }

    /// The latest runs of one job, or of all. The newest first.
    pub fn runs(&self, job: Option<&str>, limit: u32) -> Result<Vec<Run>> {
        let sql = format!("{RUNS} WHERE ?1 IN (user, '') AND (?2 IS NULL OR schedule = ?2) ORDER BY id DESC LIMIT ?3");
        select(&self.db(), &sql, (&self.user, job, limit), run)
    }

    pub fn run(&self, id: i64) -> Result<Run> {
        let found =
            select(&self.db(), &format!("{RUNS} WHERE id = ? AND ? IN (user, '')"), (id, &self.user), run)?.pop();
        found.with_context(|| format!("There is no run {id}. `hestia cron history` shows them"))
    }

    /// The run that waits for an approval in a session.
    pub fn held_run(&self, session: &str) -> Result<Option<Run>> {
        Ok(select(&self.db(), &format!("{RUNS} WHERE status = 'held' AND session = ?"), [session], run)?.pop())
    }

    pub fn unfinished_runs(&self) -> Result<Vec<Run>> {
        select(&self.db(), &format!("{RUNS} WHERE status = 'running'"), [], run)
    }

    pub fn notify(&self, text: &str) -> Result<()> {
        self.write(|db| note(db, &self.user, text))
    }

    /// The latest, each with its id, time and text and whether it has been seen. The newest first.
    pub fn notices(&self, most: u32) -> Result<Vec<(i64, String, String, bool)>> {
        let sql = "SELECT id, created_at, text, seen FROM notices WHERE user = ? ORDER BY id DESC LIMIT ?";
        select(&self.db(), sql, (&self.user, most), |row| Ok(row.try_into()?))
    }

    pub fn unseen_notices(&self) -> Result<u32> {
        Ok(self
            .db()
            .query_row("SELECT count(*) FROM notices WHERE user = ? AND NOT seen", [&self.user], |row| row.get(0))?)
    }

    pub fn see_notices(&self, last: i64) -> Result<()> {
        self.execute("UPDATE notices SET seen = 1 WHERE user = ? AND id <= ?", (&self.user, last)).map(drop)
    }

    /// Each with its time, the oldest first. From now on they count as seen.
    pub fn take_notices(&self, seen_too: bool) -> Result<Vec<(String, String)>> {
        let sql = "SELECT created_at, text, id FROM notices WHERE user = ? AND (? OR NOT seen) ORDER BY id";
        let rows: Vec<(_, _, i64)> = select(&self.db(), sql, (&self.user, seen_too), |row| Ok(row.try_into()?))?;
        if let Some((.., last)) = rows.last() {
            self.see_notices(*last)?;
        }
        Ok(rows.into_iter().map(|(time, text, _)| (time, text)).collect())
    }
}
