//! Keeping the database small, sound and copied.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::{Store, first, index, select};
use crate::text::stamp;

impl Store {
    /// Deletes the server's records from before a time, with the sessions of those runs. Gives how many runs went.
    pub fn prune_records(&self, before: Timestamp) -> Result<usize> {
        let before = [stamp(before)];
        self.write(|db| {
            let old = "SELECT id FROM sessions WHERE updated_at < ?1 AND id IN (SELECT session FROM runs WHERE started_at < ?1)
                       AND id NOT IN (SELECT session FROM held)";
            index::remove(db, &select(db, &format!("SELECT id FROM messages WHERE session IN ({old})"), before.clone(), first)?)?;
            db.execute(&format!("DELETE FROM sessions WHERE id IN ({old})"), before.clone())?;
            db.execute("DELETE FROM inbox WHERE entry IS NULL AND created_at < ?", before.clone())?;
            db.execute("DELETE FROM notices WHERE seen AND created_at < ?", before.clone())?;
            Ok(db.execute("DELETE FROM runs WHERE started_at < ?", before.clone())?)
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
