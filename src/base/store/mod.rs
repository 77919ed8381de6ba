//! A profile's SQLite database.

mod branches;
mod episodes;
mod erase;
mod hindsight;
mod index;
mod library;
mod mail;
mod people;
mod profiles;
mod schedules;
mod sessions;
mod shared;
mod skills;
#[cfg(test)]
mod tests;
mod transfer;
mod trust;
mod upkeep;
mod usage;
mod vectors;
mod work;

use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, ErrorCode, Params, Row, Transaction, TransactionBehavior};

use crate::base::os::Resolved;
use crate::base::protocol::{Event, Sink};

pub use episodes::{Episode, Kept, KeptFiles, RecordedCall};
pub use hindsight::Review;
pub use index::{Entry, searchable};
pub use library::{Filed, Filing, Passage, Source};
pub use mail::{Attachment, Begun, Enclosure, Incoming, Outgoing};
pub use people::{Pairing, Seat, Thread};
pub use profiles::{Profile, Subject};
pub use schedules::{Delivery, Run, RunStatus, Schedule, Task};
pub use sessions::{Compression, Session, Summary};
pub use shared::Shared;
pub use skills::{SkillState, Use, Version, VersionStatus};
pub use transfer::Grafted;
pub use trust::{Audited, Held};
pub use usage::Tally;
pub use vectors::Vector;
pub use work::{Job, Pin, PinKind};

const NOT_SAVED: &str = "Cannot save to the database. If the disk is full, free some space; what was saved is safe";
const RESTORE: &str = "Put a copy from the profile's backups/ in its place, or move it aside to start anew";

/// Where the cause is damage, freeing space is no help.
fn explained(error: anyhow::Error, otherwise: String) -> anyhow::Error {
    let code = error.chain().find_map(|cause| cause.downcast_ref::<rusqlite::Error>()?.sqlite_error_code());
    match code {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
            error.context(format!("state.db is damaged. {RESTORE}"))
        }
        _ => error.context(otherwise),
    }
}

/// Step N takes the database from version N to N + 1. Released steps never change.
const MIGRATIONS: &[&str] = &[
    include_str!("migrations/1.sql"),
    include_str!("migrations/2.sql"),
    include_str!("migrations/3.sql"),
    include_str!("migrations/4.sql"),
    include_str!("migrations/5.sql"),
    include_str!("migrations/6.sql"),
    include_str!("migrations/7.sql"),
    include_str!("migrations/8.sql"),
    include_str!("migrations/9.sql"),
    include_str!("migrations/10.sql"),
];
/// The step that also indexes words anew, which SQL cannot do.
const FOLDING: u32 = 8;

/// File systems without the shared memory that a write-ahead log needs.
const SHARED_FILE_SYSTEMS: &[&str] = &[
    "nfs", "cifs", "smb", "9p", "virtiofs", "vboxsf", "vmhgfs", "fuse.", "lustre", "afs", "gpfs", "beegfs", "ceph",
    "panfs",
];

/// The database as one user sees it. Only the server's own tables, of jobs and mail, are the whole profile's.
pub struct Store {
    db: Mutex<Connection>,
    user: String,
}

fn now() -> String {
    crate::base::text::stamp(jiff::Timestamp::now())
}

fn select<T>(db: &Connection, sql: &str, values: impl Params, map: impl Fn(&Row) -> Result<T>) -> Result<Vec<T>> {
    db.prepare_cached(sql)?.query_and_then(values, map)?.collect()
}

fn first<T: rusqlite::types::FromSql>(row: &Row) -> Result<T> {
    Ok(row.get(0)?)
}

/// What the first column holds as JSON.
fn entry<T: serde::de::DeserializeOwned>(row: &Row) -> Result<T> {
    Ok(serde_json::from_str(row.get_ref(0)?.as_str()?)?)
}

impl Store {
    /// Empty for the profile's owner.
    pub fn user(&self) -> &str {
        &self.user
    }

    pub fn open(path: &Path, user: &str, sink: Sink) -> Result<Self> {
        let folder = path.parent().context("The database has no folder")?;
        crate::base::config::private_folder(folder)?;
        let db = Self::connect(path, &file_system(&folder.resolved()?), sink)
            .map_err(|error| explained(error, format!("Cannot open {}", path.display())))?;
        Ok(Self { db: Mutex::new(db), user: user.to_owned() })
    }

    /// One that is gone with its last handle.
    pub fn in_memory() -> Result<Self> {
        let mut db = Connection::open_in_memory()?;
        migrate(&mut db)?;
        Ok(Self { db: Mutex::new(db), user: String::new() })
    }

    /// It changes whenever another connection has written.
    pub fn version(&self) -> Result<i64> {
        Ok(self.db().pragma_query_value(None, "data_version", |row| row.get(0))?)
    }

    fn db(&self) -> std::sync::MutexGuard<'_, Connection> {
        self.db.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write<T>(&self, change: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        let attempt = || {
            let mut db = self.db();
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let value = change(&transaction)?;
            transaction.commit()?;
            anyhow::Ok(value)
        };
        attempt().map_err(|error| explained(error, NOT_SAVED.into()))
    }

    /// Runs one statement, and gives the number of rows that it changed.
    fn execute(&self, sql: &str, values: impl Params) -> Result<usize> {
        self.write(|db| Ok(db.execute(sql, values)?))
    }

    fn connect(path: &Path, file_system: &str, sink: Sink) -> Result<Connection> {
        // Two processes that change the journal mode at once fail without waiting, so take turns.
        let turn = crate::base::config::private_file(&path.with_extension("lock"))?;
        turn.lock()?;
        if !path.exists() {
            create(path)?;
        }
        ensure!(path.metadata()?.len() > 0, "it has been emptied. {RESTORE}");
        let mut db = Connection::open(path)?;
        db.busy_timeout(Duration::from_secs(30))?;
        let shared = is_shared(file_system);
        if shared {
            sink(Event::Notice(format!("The home folder is on {file_system}, so sessions use a rollback journal.")));
        }
        db.pragma_update(None, "journal_mode", if shared { "DELETE" } else { "WAL" })?;
        db.execute_batch("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA cache_size = -32000;")?;
        migrate(&mut db)?;
        db.set_prepared_statement_cache_capacity(64);
        Ok(db)
    }
}

fn migrate(db: &mut Connection) -> Result<()> {
    let version: u32 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    ensure!(version as usize <= MIGRATIONS.len(), "a newer Hestia wrote it (format {version}); upgrade Hestia");
    for (step, sql) in (1u32..).zip(MIGRATIONS).skip(version as usize) {
        let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        transaction.execute_batch(sql)?;
        if step == FOLDING {
            index::fold(&transaction).and_then(|()| library::fold(&transaction))?;
        }
        transaction.pragma_update(None, "user_version", step)?;
        transaction.commit()?;
    }
    Ok(())
}

/// A new database gets its name only once it is whole, so an empty file is never one of Hestia's making.
fn create(path: &Path) -> Result<()> {
    let draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    let mut db = Connection::open(draft.path())?;
    db.execute_batch("PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF")?;
    migrate(&mut db).context("Free some disk space")?;
    drop(db);
    draft.as_file().sync_all()?;
    // SQLite would play the journal of a database that has been moved aside into this one.
    for ending in ["db-wal", "db-shm", "db-journal"] {
        drop(std::fs::remove_file(path.with_extension(ending)));
    }
    Ok(draft.persist(path).map(drop)?)
}

fn is_shared(file_system: &str) -> bool {
    SHARED_FILE_SYSTEMS.iter().any(|name| file_system.starts_with(name))
}

/// The kind of file system that a folder is on, if other machines may have it too.
pub fn shared_file_system(folder: &Path) -> Option<String> {
    Some(file_system(folder)).filter(|kind| is_shared(kind))
}

#[cfg(target_os = "linux")]
fn file_system(folder: &Path) -> String {
    // sysinfo leaves NFS and CIFS mounts out of its list.
    let mounts = std::fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let entries = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        Some((fields.next()?.replace("\\040", " "), fields.next()?))
    });
    let nearest = entries.filter(|(point, _)| folder.starts_with(point)).max_by_key(|(point, _)| point.len());
    nearest.map(|(_, kind)| kind.to_owned()).unwrap_or_default()
}

#[cfg(not(target_os = "linux"))]
fn file_system(folder: &Path) -> String {
    let disks = sysinfo::Disks::new_with_refreshed_list();
    let holders = disks.iter().flatten().filter(|disk| folder.starts_with(disk.mount_point()));
    let nearest = holders.max_by_key(|disk| disk.mount_point().as_os_str().len());
    nearest.map(|disk| disk.file_system().to_string_lossy().into_owned()).unwrap_or_default()
}
