//! KV state on disk. It is only a cache: a missing or damaged file costs time, never an answer.
//!
//! A file is llama.cpp's own for one sequence, which is written and read without a copy in memory. After it come the
//! tokens and the checkpoints, in postcard's format; where those start, as eight bytes; and an XXH3 of all that.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use llama_cpp_2::token::LlamaToken;
use memmap2::Mmap;
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::pool::{Checkpoint, Pool};
use crate::base::config::{Launch, private_folder};
use crate::base::os::Resolved;

/// Changes with the layout above or with llama.cpp's own.
const FORMAT: &str = "2, llama-cpp-2 0.1.161";

pub struct Snapshots {
    folder: PathBuf,
    key: u64,
    limit: u64,
    writer: Option<JoinHandle<Result<()>>>,
    /// Why the last save failed, until the user has been told.
    failure: Option<String>,
}

pub struct Saved {
    path: PathBuf,
    file: File,
    bytes: Mmap,
    /// Read without the checksum, to judge whether the rest is worth reading. `None` if the file is damaged.
    pub tokens: Option<Vec<LlamaToken>>,
}

fn token_bytes(tokens: &[LlamaToken]) -> Vec<u8> {
    tokens.iter().flat_map(|token| token.0.to_le_bytes()).collect()
}

/// Deletes a session's snapshots, for every model.
pub fn forget_session(folder: &Path, session: &str) -> Result<()> {
    for path in ending_in(folder, &format!("-session-{session}.kv")) {
        // A branch has the same file until it is next saved.
        let names: Vec<_> =
            ending_in(folder, ".kv").filter(|other| same_file::is_same_file(other, &path).unwrap_or(false)).collect();
        names.into_iter().try_for_each(std::fs::remove_file)?;
    }
    Ok(())
}

/// Lets a new session start from another's snapshots. Where a file cannot have two names, its text is read again.
pub fn share_session(folder: &Path, from: &str, to: &str) {
    for path in ending_in(folder, &format!("-session-{from}.kv")) {
        let name =
            path.file_name().unwrap_or_default().to_string_lossy().replace(&format!("-{from}."), &format!("-{to}."));
        drop(std::fs::hard_link(&path, path.with_file_name(name)));
    }
}

pub fn forget_all(folder: &Path) -> Result<()> {
    Ok(ending_in(folder, "").try_for_each(std::fs::remove_file)?)
}

fn ending_in(folder: &Path, ending: &str) -> std::vec::IntoIter<PathBuf> {
    let paths = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| path.to_string_lossy().ends_with(ending)).collect::<Vec<_>>().into_iter()
}

impl Snapshots {
    pub fn new(launch: &Launch) -> Result<Self> {
        let (file, settings) = (launch.path.metadata()?, &launch.engine);
        let identity = (FORMAT, launch.path.resolved()?, file.len(), file.modified()?, launch.gpu_layers > 0);
        let cache = (settings.cache_type_k, settings.cache_type_v, settings.flash_attention);
        let rope =
            (settings.rope_scaling, settings.rope_scale, settings.rope_freq_base, settings.yarn_original_context);
        let key = xxh3_64(format!("{identity:?}{cache:?}{rope:?}").as_bytes());
        Ok(Self {
            folder: launch.snapshots.clone(),
            key,
            limit: settings.disk_cache_mb * 1_000_000,
            writer: None,
            failure: None,
        })
    }

    pub fn of_prefix(&self, tokens: &[LlamaToken]) -> PathBuf {
        self.folder.join(format!("{:016x}-prefix-{:016x}.kv", self.key, xxh3_64(&token_bytes(tokens))))
    }

    pub fn of_session(&self, session: &str) -> PathBuf {
        self.folder.join(format!("{:016x}-session-{session}.kv", self.key))
    }

    pub fn open(&self, path: &Path) -> Option<Saved> {
        let file = File::open(path).ok()?;
        // Being asked for is what keeps a file from being evicted.
        drop(file.set_modified(SystemTime::now()));
        // SAFETY: a snapshot is only ever replaced whole, by renaming, so the mapped file never changes.
        let bytes = unsafe { Mmap::map(&file) }.ok()?;
        let ids = trailer(&bytes).and_then(|trailer| postcard::from_bytes::<Vec<i32>>(trailer).ok());
        let tokens = ids.map(|ids| ids.into_iter().map(LlamaToken).collect());
        Some(Saved { path: path.to_owned(), file, bytes, tokens })
    }

    /// Saves a lane, if it is within the cap. The file is finished in the background.
    pub fn save(&mut self, path: PathBuf, pool: &Pool, lane: usize) {
        let bytes = pool.state_bytes(lane);
        if pool.tokens(lane).is_empty() || bytes > self.limit {
            return;
        }
        self.wait();
        let begin = || {
            private_folder(&self.folder)?;
            drop(std::fs::remove_file(&path));
            evict(&self.folder, self.limit - bytes)?;
            // A temporary file is its owner's alone, and deletes itself if the disk fills.
            let file = NamedTempFile::new_in(&self.folder)?;
            let ids: Vec<_> = pool.tokens(lane).iter().map(|token| token.0).collect();
            let checkpoints = pool.save(lane, file.path())?;
            anyhow::Ok(std::thread::spawn(move || finish(file, &path, &postcard::to_stdvec(&(ids, checkpoints))?)))
        };
        match begin() {
            Ok(writer) => self.writer = Some(writer),
            Err(error) => self.failure = Some(format!("{error:#}")),
        }
    }

    fn wait(&mut self) {
        if let Some(Ok(Err(error))) = self.writer.take().map(JoinHandle::join) {
            self.failure = Some(format!("{error:#}"));
        }
    }

    /// Why a save has failed since the last call, if one has. It does not wait for one that is under way.
    pub fn take_failure(&mut self) -> Option<String> {
        if self.writer.as_ref().is_some_and(JoinHandle::is_finished) {
            self.wait();
        }
        self.failure.take()
    }
}

impl Drop for Snapshots {
    fn drop(&mut self) {
        self.wait();
    }
}

fn finish(mut file: NamedTempFile, path: &Path, trailer: &[u8]) -> Result<()> {
    let start = file.seek(SeekFrom::End(0))?;
    file.write_all(trailer)?;
    file.write_all(&start.to_le_bytes())?;
    let sum = checksum(file.as_file(), u64::MAX)?;
    file.write_all(&sum.to_le_bytes())?;
    file.persist(path)?;
    Ok(())
}

/// Of a file's first `length` bytes.
fn checksum(mut file: &File, length: u64) -> Result<u64> {
    let mut hasher = Xxh3::new();
    file.rewind()?;
    std::io::copy(&mut BufReader::with_capacity(1 << 18, file.take(length)), &mut hasher)?;
    Ok(hasher.digest())
}

/// Deletes the least recently used files until the rest fit in `room`.
fn evict(folder: &Path, room: u64) -> Result<()> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(folder)?.flatten() {
        let Ok((used, length)) = entry.metadata().and_then(|facts| Ok((facts.modified()?, facts.len()))) else {
            continue;
        };
        if entry.path().extension().is_some_and(|end| end == "kv") {
            files.push((used, length, entry.path()));
        } else if used.elapsed().is_ok_and(|age| age > Duration::from_secs(600)) {
            // Left by a process that was killed while it wrote.
            drop(std::fs::remove_file(entry.path()));
        }
    }
    files.sort();
    let mut total: u64 = files.iter().map(|file| file.1).sum();
    for (_, length, path) in files {
        if total > room {
            drop(std::fs::remove_file(path));
            total -= length;
        }
    }
    Ok(())
}

fn trailer(bytes: &[u8]) -> Option<&[u8]> {
    let (rest, start) = bytes.split_last_chunk::<8>()?.0.split_last_chunk()?;
    rest.get(usize::try_from(u64::from_le_bytes(*start)).ok()?..)
}

impl Saved {
    fn checkpoints(&self) -> Option<Vec<Checkpoint>> {
        let (rest, sum) = self.bytes.split_last_chunk()?;
        checksum(&self.file, rest.len() as u64).ok().filter(|found| *found == u64::from_le_bytes(*sum))?;
        postcard::from_bytes::<(Vec<i32>, _)>(trailer(&self.bytes)?).ok().map(|(_, checkpoints)| checkpoints)
    }

    /// Puts it into a lane, or deletes it if it is of no use.
    pub fn restore(self, pool: &mut Pool, lane: usize) -> bool {
        let whole = self.tokens.as_ref().zip(self.checkpoints());
        let done = whole.is_some_and(|(tokens, checkpoints)| pool.restore(lane, &self.path, tokens, checkpoints));
        if !done {
            drop(std::fs::remove_file(self.path));
        }
        done
    }
}
