//! KV state on disk. It is only a cache: a missing or damaged file costs time, never an answer.
//!
//! A file is a run of sections, each after its length as eight bytes: the tokens, the cache, and
//! then each checkpoint's position and data. An XXH3 of all that ends the file.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use llama_cpp_2::token::LlamaToken;
use memmap2::Mmap;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::config::{Launch, private_folder};

/// Changes with the layout above or with llama.cpp's own.
const FORMAT: &str = "1, llama-cpp-2 0.1.161";

pub struct State<B> {
    pub tokens: Vec<LlamaToken>,
    pub cache: B,
    pub checkpoints: Vec<(usize, B)>,
}

pub struct Snapshots {
    folder: PathBuf,
    key: u64,
    limit: u64,
    writer: Option<JoinHandle<Result<()>>>,
    /// Why the last save failed, until the user has been told.
    pub failure: Option<String>,
}

pub struct Saved {
    path: PathBuf,
    bytes: Mmap,
}

fn token_bytes(tokens: &[LlamaToken]) -> Vec<u8> {
    tokens.iter().flat_map(|token| token.0.to_le_bytes()).collect()
}

/// Deletes a session's snapshots, for every model.
pub fn forget_session(folder: &Path, session: &str) -> Result<()> {
    delete(folder, &format!("-session-{session}.kv"))
}

pub fn forget_all(folder: &Path) -> Result<()> {
    delete(folder, "")
}

fn delete(folder: &Path, ending: &str) -> Result<()> {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().ends_with(ending) {
            std::fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

impl Snapshots {
    pub fn new(launch: &Launch) -> Result<Self> {
        let (file, settings) = (launch.path.metadata()?, &launch.engine);
        let identity = (FORMAT, launch.path.canonicalize()?, file.len(), file.modified()?, launch.gpu_layers > 0);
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
        Some(Saved { path: path.to_owned(), bytes })
    }

    /// Whether a state of this size is within the cap, and can be copied without straining memory.
    pub fn has_room(&self, bytes: u64) -> bool {
        let Ok(mut system) = sysinfo::System::new() else { return bytes <= self.limit };
        system.refresh_memory();
        let capped = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
        bytes <= self.limit && bytes + bytes / 4 < system.available_memory().min(capped)
    }

    /// Writes in the background.
    pub fn save(&mut self, path: PathBuf, state: State<Vec<u8>>) {
        self.wait();
        let (folder, limit) = (self.folder.clone(), self.limit);
        self.writer = Some(std::thread::spawn(move || write(&folder, &path, &state, limit)));
    }

    pub fn wait(&mut self) {
        if let Some(Ok(Err(error))) = self.writer.take().map(JoinHandle::join) {
            self.failure = Some(format!("{error:#}"));
        }
    }

    /// Takes note of a save that has ended, without waiting for one that has not.
    pub fn poll(&mut self) {
        if self.writer.as_ref().is_some_and(JoinHandle::is_finished) {
            self.wait();
        }
    }
}

fn write(folder: &Path, path: &Path, state: &State<Vec<u8>>, limit: u64) -> Result<()> {
    private_folder(folder)?;
    let tokens = token_bytes(&state.tokens);
    let positions: Vec<_> = state.checkpoints.iter().map(|(at, _)| (*at as u64).to_le_bytes()).collect();
    let mut sections = vec![&tokens[..], &state.cache];
    sections.extend(positions.iter().zip(&state.checkpoints).flat_map(|(at, (_, data))| [&at[..], data]));
    let length = 8 + sections.iter().map(|section| 8 + section.len() as u64).sum::<u64>();
    drop(std::fs::remove_file(path));
    evict(folder, limit.saturating_sub(length))?;
    // A temporary file is its owner's alone, and deletes itself if the disk fills.
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    let mut checksum = Xxh3::new();
    for section in sections {
        for bytes in [&(section.len() as u64).to_le_bytes(), section] {
            checksum.update(bytes);
            file.write_all(bytes)?;
        }
    }
    file.write_all(&checksum.digest().to_le_bytes())?;
    file.persist(path)?;
    Ok(())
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

fn section<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, after) = rest.split_first_chunk()?;
    let (section, after) = after.split_at_checked(usize::try_from(u64::from_le_bytes(*length)).ok()?)?;
    *rest = after;
    Some(section)
}

impl Saved {
    /// Read without the checksum, to judge whether the rest is worth reading.
    pub fn tokens(&self) -> Option<Vec<LlamaToken>> {
        Some(
            section(&mut &self.bytes[..])?
                .as_chunks()
                .0
                .iter()
                .map(|bytes| LlamaToken(i32::from_le_bytes(*bytes)))
                .collect(),
        )
    }

    pub fn state(&self) -> Option<State<&[u8]>> {
        let (mut rest, checksum) = self.bytes.split_last_chunk()?;
        if xxh3_64(rest) != u64::from_le_bytes(*checksum) {
            return None;
        }
        section(&mut rest)?;
        let mut state = State { tokens: self.tokens()?, cache: section(&mut rest)?, checkpoints: Vec::new() };
        while !rest.is_empty() {
            let at = u64::from_le_bytes(section(&mut rest)?.try_into().ok()?);
            state.checkpoints.push((at as usize, section(&mut rest)?));
        }
        Some(state)
    }

    pub fn discard(self) {
        drop(std::fs::remove_file(self.path));
    }
}
