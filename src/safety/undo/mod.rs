//! Checkpoints: the state of files before an action, and what the action made of them.

mod blobs;
mod changes;
mod erase;
mod losses;
mod plan;
mod report;
mod restore;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rayon::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::base::config::{private_file, private_folder};
use crate::base::secrets;
use blobs::Blobs;
pub use losses::Recorded;
pub use report::Undone;
pub use restore::Undo;
use tree::{Entry, Kind, Scan, State};

/// The store may grow to this many times the limit of one checkpoint.
const STORE_SHARE: u64 = 3;
const MAX_RECORDS: usize = 1000;
/// File times are no finer than this on some systems, so a newer file could change again and keep its stamp.
const SETTLED_SECONDS: i64 = 2;

/// By the stamp of each file that has been copied: its hash, and the stamp that its copy had when that was sound.
type Index = HashMap<u64, (u128, u64)>;

#[derive(Clone, Debug, Default)]
pub struct Checkpoints {
    pub folder: PathBuf,
    pub workspace: PathBuf,
    pub skipped: Vec<PathBuf>,
    pub max_bytes: u64,
}

/// What one action changed. It is stored with postcard, so a change of form needs another file ending.
#[derive(Serialize, Deserialize)]
struct Record {
    session: String,
    turn: i64,
    roots: Vec<Vec<u8>>,
    before: Vec<Entry>,
    /// `None` while the action runs, and so if Hestia was stopped in it. Then `before` has every file.
    after: Option<Vec<Entry>>,
    /// Whether it has only what an undo has left alone.
    is_leftover: bool,
}

pub struct Checkpoint<'a> {
    store: &'a Checkpoints,
    roots: Vec<PathBuf>,
    before: Vec<Entry>,
    index: Index,
    /// The copies of secrets. They go with this, unless the action changes their files.
    lent: Vec<tempfile::TempPath>,
    /// Keeps other processes from clearing copies away.
    lock: File,
}

fn load<T: DeserializeOwned>(path: &Path) -> Result<T> {
    Ok(postcard::from_bytes(&std::fs::read(path)?)?)
}

fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(&postcard::to_stdvec(value)?)?;
    Ok(file.persist(path).map(drop)?)
}

/// The paths that are not inside one another.
fn outermost(mut roots: Vec<PathBuf>) -> Vec<PathBuf> {
    roots.sort();
    roots.dedup_by(|later, earlier| later.starts_with(earlier));
    roots
}

impl Checkpoints {
    fn blobs(&self) -> Blobs {
        Blobs(self.folder.join("copies"))
    }

    /// A workspace's files begin with this.
    fn key(&self) -> String {
        format!("{:016x}", xxhash_rust::xxh3::xxh3_64(self.workspace.as_os_str().as_encoded_bytes()))
    }

    /// The store's files with an ending, the oldest first.
    fn files(&self, ending: &str) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut files: Vec<_> = entries.filter(|path| path.extension().is_some_and(|end| end == ending)).collect();
        files.sort_by_key(|path| path.to_string_lossy().rsplit('-').next().map(String::from));
        files
    }

    fn lock(&self) -> Result<File> {
        private_folder(&self.blobs().0)?;
        Ok(private_file(&self.folder.join("lock"))?)
    }

    fn scan(&self, roots: &[PathBuf], limit: Option<u64>) -> Result<Vec<Entry>> {
        Scan { skipped: &self.skipped, limit, bytes: 0.into(), files: 0.into() }.of(roots)
    }

    /// Fails, with the cause, if `take` would.
    pub fn check(&self, roots: Vec<PathBuf>) -> Result<()> {
        self.scan(&outermost(roots), Some(self.max_bytes)).map(drop)
    }

    /// Copies whatever has changed under `roots` since they were last seen.
    pub fn take(&self, roots: Vec<PathBuf>) -> Result<Checkpoint<'_>> {
        let (roots, lock, blobs) = (outermost(roots), self.lock()?, self.blobs());
        lock.lock_shared()?;
        let (index_path, settled) =
            (self.folder.join(self.key() + ".index"), jiff::Timestamp::now().as_second() - SETTLED_SECONDS);
        let is_whole = roots.contains(&self.workspace);
        let (before, known) = rayon::join(
            || self.scan(&roots, Some(self.max_bytes)),
            || is_whole.then(|| load::<Index>(&index_path).ok()),
        );
        let (mut before, mut index) = (before?, known.flatten().unwrap_or_default());
        let lent = Mutex::new(Vec::new());
        let copy = |entry: &mut Entry| {
            let (path, kind) = (tree::path(&entry.name), entry.state.kind);
            let found = index.get(&entry.stamp).filter(|(hash, stamp)| blobs.stamp(*hash) == Some(*stamp));
            let is_secret =
                kind == Kind::File && (secrets::is_named_as_one(path) || found.is_none() && secrets::is_key_file(path));
            let copied = match found {
                _ if is_secret => blobs.lend(path).map(|(hash, copy)| {
                    lent.lock().push((hash, copy));
                    (hash, 0)
                }),
                Some((hash, _)) => Ok((*hash, 0)),
                None => blobs.keep(path, kind),
            };
            let (hash, space) = copied.with_context(|| format!("{} cannot be copied", path.display()))?;
            entry.state.hash = hash;
            anyhow::Ok((space, !is_secret && found.is_none() && entry.changed_at < settled))
        };
        let files = before.par_iter_mut().filter(|entry| entry.state.kind != Kind::Folder);
        let (added, has_new) = files.map(copy).try_reduce(|| (0, false), |a, b| Ok((a.0 + b.0, a.1 || b.1)))?;
        let (secret, lent): (Vec<_>, _) = lent.into_inner().into_iter().unzip();
        self.clear_secrets(secret, &before)?;
        if has_new {
            let is_settled = |entry: &&Entry| entry.state.kind != Kind::Folder && entry.changed_at < settled;
            let known = |entry: &Entry| Some((entry.stamp, (entry.state.hash, blobs.stamp(entry.state.hash)?)));
            index = before.par_iter().filter(is_settled).filter_map(known).collect();
            is_whole.then(|| save(&index_path, &index)).transpose()?;
        }
        if added > 0 {
            save(&self.folder.join("size"), &(self.size() + added))?;
        }
        Ok(Checkpoint { store: self, roots, before, index, lent, lock })
    }

    /// Removes lasting copies of these secrets that no record needs, and no ordinary file of `present` either.
    fn clear_secrets(&self, hashes: Vec<u128>, present: &[Entry]) -> Result<()> {
        let count = |entries: &[Entry], hash: u128| entries.iter().filter(|entry| entry.state.hash == hash).count();
        let is_spare = |hash: &u128| {
            self.blobs().path(*hash).exists()
                && count(present, *hash) == hashes.iter().filter(|own| *own == hash).count()
                && self
                    .files("record")
                    .iter()
                    .all(|path| load::<Record>(path).is_ok_and(|it| count(&it.before, *hash) == 0))
        };
        Ok(hashes
            .iter()
            .copied()
            .filter(is_spare)
            .try_for_each(|hash| std::fs::remove_file(self.blobs().path(hash)))?)
    }

    fn size(&self) -> u64 {
        load(&self.folder.join("size")).unwrap_or(0)
    }

    /// Past its cap, drops the oldest records and the copies that nothing needs, if no other process is at work.
    fn trim(&self) -> Result<()> {
        let (records, lock) = (self.files("record"), self.lock()?);
        if self.size() <= STORE_SHARE * self.max_bytes && records.len() <= MAX_RECORDS || lock.try_lock().is_err() {
            return Ok(());
        }
        let space: HashMap<_, _> = self.blobs().all().filter_map(|(hash, _, space)| Some((hash?, space))).collect();
        let (mut needed, mut size, mut is_full) = (HashSet::new(), 0, false);
        for (age, path) in records.iter().rev().enumerate() {
            let hashes =
                load::<Record>(path).into_iter().flat_map(|record| record.before).map(|entry| entry.state.hash);
            let new: HashSet<_> = hashes.filter(|hash| !needed.contains(hash)).collect();
            let more: u64 = new.iter().filter_map(|hash| space.get(hash)).sum();
            is_full |= age > 0 && size + more > (STORE_SHARE - 2) * self.max_bytes || age == MAX_RECORDS / 2;
            if is_full {
                std::fs::remove_file(path)?;
            } else {
                size += more;
                needed.extend(new);
            }
        }
        for path in self.files("index") {
            match load::<Index>(&path).ok().filter(|_| path.file_stem().is_some_and(|stem| *stem == *self.key())) {
                Some(index) => needed.extend(index.into_values().map(|(hash, _)| hash)),
                None => std::fs::remove_file(path)?,
            }
        }
        for (_, path, _) in self.blobs().all().filter(|(hash, _, _)| hash.is_none_or(|hash| !needed.contains(&hash))) {
            std::fs::remove_file(path)?;
        }
        save(&self.folder.join("size"), &needed.iter().filter_map(|hash| space.get(hash)).sum::<u64>())
    }

    /// The files under `roots` as they are now.
    fn present(&self, roots: &[PathBuf], index: &Index) -> Result<Vec<Entry>> {
        let mut entries = self.scan(roots, None)?;
        entries.par_iter_mut().for_each(|entry| {
            let read = || {
                blobs::digest(tree::path(&entry.name), entry.state.kind, &mut std::io::sink())
                    .map_or(0, |(hash, _)| hash)
            };
            entry.state.hash = index.get(&entry.stamp).map_or_else(read, |(hash, _)| *hash);
        });
        Ok(entries)
    }
}

/// The entries of each side that the other does not have alike.
fn differences(before: &[Entry], after: &[Entry]) -> [Vec<Entry>; 2] {
    [(before, after), (after, before)].map(|(own, other)| {
        let other: HashMap<&[u8], State> = other.iter().map(|entry| (&entry.name[..], entry.state)).collect();
        own.iter().filter(|entry| other.get(&entry.name[..]) != Some(&entry.state)).cloned().collect()
    })
}

impl Checkpoint<'_> {
    /// Does `work`, and records what it changed. If the record cannot be begun, `work` is not done.
    /// The inner result fails if the record was not finished, and is `None` if nothing has changed.
    pub fn around<T>(
        self,
        session: &str,
        turn: i64,
        work: impl FnOnce() -> T,
    ) -> Result<(T, Result<Option<Recorded>>)> {
        let Self { store, roots, before, index, lent, lock } = self;
        let path = store.folder.join(format!("{}-{:020}.record", store.key(), jiff::Timestamp::now().as_nanosecond()));
        let names = roots.iter().map(|root| root.as_os_str().as_encoded_bytes().to_vec()).collect();
        let record =
            Record { session: session.to_owned(), turn, roots: names, before, after: None, is_leftover: false };
        save(&path, &record).context("no checkpoint could be saved, so nothing was done; free some disk space")?;
        let git_index = store.workspace.join(".git/index");
        let git = || git_index.metadata().ok().map(|facts| tree::stamp(&git_index, &facts));
        let (staged, value) = (git(), work());
        let finish = || {
            let present = store.present(&roots, &index);
            let changed = present.map(|present| differences(&record.before, &present));
            let needed = changed.as_ref().map_or(&record.before, |[before, _]| before);
            store.blobs().adopt(&needed.iter().map(|entry| entry.state.hash).collect())?;
            drop(lent);
            let recorded = match changed? {
                [before, after] if before.is_empty() && after.is_empty() => {
                    std::fs::remove_file(&path).map(|()| None)?
                }
                [before, after] => {
                    save(&path, &Record { before, after: Some(after), ..record })?;
                    Some(Recorded { path, is_by_git: git() != staged })
                }
            };
            drop(lock);
            store.trim().map(|()| recorded)
        };
        Ok((value, finish()))
    }
}
