//! The state of a set of files, read from the disk.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::base::text;

pub const MAX_FILES: u64 = 500_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    File,
    Folder,
    Link,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub kind: Kind,
    pub mode: u32,
    /// Of a file's bytes or a link's target. Zero for a folder, and until it is known.
    pub hash: u128,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// The whole path's bytes.
    pub name: Vec<u8>,
    pub state: State,
    /// Changes whenever the file does.
    #[serde(skip)]
    pub stamp: u64,
    #[serde(skip)]
    pub changed_at: i64,
}

pub fn path(name: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(name))
}

pub fn stamp(facts: &Metadata) -> u64 {
    let times = [facts.mtime(), facts.mtime_nsec(), facts.ctime(), facts.ctime_nsec()].map(i64::to_le_bytes);
    let place = [facts.dev(), facts.ino(), facts.size(), 0].map(u64::to_le_bytes);
    xxhash_rust::xxh3::xxh3_64([times, place].as_flattened().as_flattened())
}

impl Entry {
    /// `None` for a device, a pipe or a socket.
    pub fn new(path: PathBuf, facts: &Metadata) -> Option<Self> {
        let kinds = [(facts.is_file(), Kind::File), (facts.is_dir(), Kind::Folder), (facts.is_symlink(), Kind::Link)];
        let kind = kinds.into_iter().find(|(is, _)| *is)?.1;
        Some(Self {
            name: path.into_os_string().into_vec(),
            state: State { kind, mode: facts.mode() & 0o7777, hash: 0 },
            stamp: stamp(facts),
            changed_at: facts.ctime(),
        })
    }
}

pub struct Scan<'a> {
    /// Left out, as every `.git` is.
    pub skipped: &'a [PathBuf],
    /// The most bytes. With none, there is no limit, and what cannot be read is passed over.
    pub limit: Option<u64>,
    pub bytes: AtomicU64,
    pub files: AtomicU64,
}

impl Scan<'_> {
    pub fn of(&self, roots: &[PathBuf]) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for root in roots {
            if let Ok(facts) = root.symlink_metadata() {
                self.add(vec![(root.clone(), facts)], &mut entries)?;
            }
        }
        Ok(entries)
    }

    fn add(&self, found: Vec<(PathBuf, Metadata)>, entries: &mut Vec<Entry>) -> Result<()> {
        let size = found
            .iter()
            .filter(|(_, facts)| !facts.is_dir())
            .map(|(_, facts)| facts.len())
            .fold(0, u64::saturating_add);
        let bytes = size.saturating_add(self.bytes.fetch_add(size, Ordering::Relaxed));
        let files = found.len() as u64 + self.files.fetch_add(found.len() as u64, Ordering::Relaxed);
        if let Some(limit) = self.limit {
            ensure!(bytes <= limit, "the files come to over {} (undo.max_mb)", text::size(limit));
            ensure!(files <= MAX_FILES, "there are over {MAX_FILES} files");
        }
        let from = entries.len();
        entries.extend(found.into_iter().filter_map(|(path, facts)| Entry::new(path, &facts)));
        let folders = entries[from..].par_iter().filter(|entry| entry.state.kind == Kind::Folder);
        let inner = folders.map(|entry| self.folder(path(&entry.name))).collect::<Result<Vec<_>>>()?;
        entries.extend(inner.into_iter().flatten());
        Ok(())
    }

    fn folder(&self, folder: &Path) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let listing = match std::fs::read_dir(folder) {
            Err(_) if self.limit.is_none() => return Ok(entries),
            listing => listing.with_context(|| format!("{} cannot be read", folder.display()))?,
        };
        let found = listing.flatten().filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)));
        let is_kept = |(path, facts): &(PathBuf, Metadata)| {
            !facts.is_dir() || !path.ends_with(".git") && !self.skipped.contains(path)
        };
        // With a limit, a huge folder is not read to its end.
        let most = if self.limit.is_some() { MAX_FILES as usize + 1 } else { usize::MAX };
        self.add(found.filter(is_kept).take(most).collect(), &mut entries)?;
        Ok(entries)
    }
}
