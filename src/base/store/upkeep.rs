//! Keeping the database small, sound and copied.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::{Store, first, index, select};
use crate::base::text::stamp;

impl Store {
    /// Drops the ids by which answered messages from before a time would be known if they came again.
    pub fn prune_receipts(&self, before: Timestamp) -> Result<()> {
        self.execute("DELETE FROM inbox WHERE entry IS NULL AND created_at < ?", [stamp(before)]).map(drop)
    }

    /// The ids of the runs that ended before a time, and neither wait for approval nor to be delivered.
    /// The owner gets everybody's.
    pub fn old_runs(&self, before: Timestamp) -> Result<Vec<i64>> {
        let sql =
            "SELECT id FROM runs WHERE ended_at < ? AND ? IN (user, '') AND delivery NOT IN ('queued', 'retrying')
                   AND session NOT IN (SELECT session FROM held) ORDER BY id";
        select(&self.db(), sql, (stamp(before), &self.user), first)
    }

    /// Deletes runs, with their sessions and what has been read in the inbox unless those are from after a time.
    pub fn prune_runs(&self, runs: &[i64], before: Timestamp) -> Result<()> {
        let (runs, before) = (serde_json::to_string(runs)?, stamp(before));
        self.write(|db| {
            let old = "SELECT id FROM sessions WHERE updated_at < ?1
                       AND id IN (SELECT session FROM runs WHERE id IN (SELECT value FROM json_each(?2)))";
            let messages = format!("SELECT id FROM messages WHERE session IN ({old})");
            index::remove(db, &select(db, &messages, (&before, &runs), first)?)?;
            db.execute(&format!("DELETE FROM sessions WHERE id IN ({old})"), (&before, &runs))?;
            db.execute("DELETE FROM notices WHERE seen AND created_at < ? AND ? IN (user, '')", (&before, &self.user))?;
            Ok(db.execute("DELETE FROM runs WHERE id IN (SELECT value FROM json_each(?))", [&runs]).map(drop)?)
        })
    }

    pub fn check(&self) -> Result<()> {
        let faults: Vec<String> = select(&self.db(), "PRAGMA integrity_check(3)", [], first)?;
        ensure!(faults == ["ok"], "The database is damaged ({}). Put a backup in its place", faults.join("; "));
        Ok(())
    }

    /// Writes a consistent copy into a file that is empty or not there, while others go on writing.
    pub fn copy_to(&self, path: &Path) -> Result<()> {
        let name = path.to_str().context("The path of the copy is not UTF-8")?;
        self.db().execute("VACUUM INTO ?", [name]).map(drop).context("Cannot copy the database. Free some disk space")
    }

    pub fn vacuum(&self) -> Result<()> {
        Ok(self.db().execute_batch("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")?)
    }

    /// Takes a forgotten thing out of the user's inbox, and out of what their jobs gave.
    pub fn redact_results(&self, redact: &dyn Fn(&str) -> String) -> Result<()> {
        self.write(|db| {
            for (table, column) in [("notices", "text"), ("runs", "output")] {
                let sql = format!("SELECT id, {column} FROM {table} WHERE user = ?");
                let rows: Vec<(i64, String)> = select(db, &sql, [&self.user], |row| Ok(row.try_into()?))?;
                for (id, text) in rows.into_iter().filter(|(_, text)| redact(text) != *text) {
                    db.execute(&format!("UPDATE {table} SET {column} = ? WHERE id = ?"), (redact(&text), id))?;
                }
            }
            Ok(())
        })
    }
}
