//! Reading the server's log.

use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Info,
    #[value(alias = "warning")]
    Warn,
    Error,
}

#[derive(Debug, Serialize)]
pub struct Entry {
    pub time: Timestamp,
    pub level: Level,
    pub text: String,
}

impl Entry {
    fn parse(line: &str) -> Option<Self> {
        let (time, rest) = line.split_once(' ')?;
        let (level, text) = rest.trim_start().split_once(' ')?;
        Some(Self { time: time.parse().ok()?, level: clap::ValueEnum::from_str(level, true).ok()?, text: text.into() })
    }
}

impl std::fmt::Display for Entry {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let time = self.time.to_zoned_datetime(jiff::tz::TimeZone::system());
        write!(out, "{} {:5} {}", time.strftime("%F %T"), format!("{:?}", self.level).to_lowercase(), self.text)
    }
}

/// How far each file has been read.
pub struct Reader {
    folder: PathBuf,
    read: std::collections::BTreeMap<PathBuf, u64>,
}

impl Reader {
    fn files(&self) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut paths: Vec<_> = entries.map(|entry| entry.path()).filter(|path| path.is_file()).collect();
        paths.sort();
        paths
    }

    /// It starts at most `room` bytes before the end.
    pub fn new(folder: &Path, mut room: u64) -> Self {
        let mut reader = Self { folder: folder.to_owned(), read: Default::default() };
        for path in reader.files().into_iter().rev() {
            let length = path.metadata().map_or(0, |facts| facts.len());
            reader.read.insert(path, length.saturating_sub(room));
            room = room.saturating_sub(length);
        }
        reader
    }

    /// The `wanted` entries that have been written since the last call, the oldest first.
    pub fn more(&mut self, wanted: impl Fn(&Entry) -> bool) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for path in self.files() {
            let (Ok(mut file), mut bytes) = (std::fs::File::open(&path), Vec::new()) else { continue };
            let read = self.read.entry(path).or_default();
            file.seek(SeekFrom::Start(*read))?;
            file.read_to_end(&mut bytes)?;
            bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1));
            *read += bytes.len() as u64;
            entries.extend(String::from_utf8_lossy(&bytes).lines().filter_map(Entry::parse).filter(&wanted));
        }
        Ok(entries)
    }
}
