//! A profile's SQLite database.

mod sessions;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, TransactionBehavior};

use crate::protocol::{Event, Sink};

pub use sessions::{Session, Summary};

/// Step N takes the database from version N to N + 1. Released steps never change.
const MIGRATIONS: &[&str] = &[include_str!("migrations/1.sql")];

/// File systems without the shared memory that a write-ahead log needs.
const SHARED_FILE_SYSTEMS: &[&str] =
    &["nfs", "cifs", "smb", "9p", "virtiofs", "vboxsf", "vmhgfs", "fuse.", "lustre", "afs"];

pub struct Store {
    db: Connection,
}

impl Store {
    pub fn open(path: &Path, sink: Sink) -> Result<Self> {
        let folder = path.parent().context("The database has no folder")?;
        crate::config::private_folder(folder)?;
        Self::open_on(path, &file_system(&folder.canonicalize()?), sink).with_context(|| {
            format!("Cannot open {}. Check the free disk space; if the file is damaged, move it aside", path.display())
        })
    }

    fn open_on(path: &Path, file_system: &str, sink: Sink) -> Result<Self> {
        // Two processes that change the journal mode at once fail without waiting, so take turns.
        let turn = std::fs::File::create(path.with_extension("lock"))?;
        turn.lock()?;
        let fresh = !path.exists();
        let mut db = Connection::open(path)?;
        #[cfg(unix)]
        if fresh {
            std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
        }
        db.busy_timeout(Duration::from_secs(30))?;
        let shared = SHARED_FILE_SYSTEMS.iter().any(|name| file_system.starts_with(name));
        if shared {
            sink(Event::Notice(format!("The home folder is on {file_system}, so sessions use a rollback journal.")));
        }
        db.pragma_update(None, "journal_mode", if shared { "DELETE" } else { "WAL" })?;
        db.execute_batch("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;")?;
        let version: u32 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
        ensure!(version as usize <= MIGRATIONS.len(), "a newer Hestia wrote it (format {version}); upgrade Hestia");
        for (step, sql) in (1u32..).zip(MIGRATIONS).skip(version as usize) {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            transaction.execute_batch(sql)?;
            transaction.pragma_update(None, "user_version", step)?;
            transaction.commit()?;
        }
        Ok(Self { db })
    }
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
