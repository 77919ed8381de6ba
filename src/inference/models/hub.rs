//! Fetching a hub's files into its cache, with resuming and verifying.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::hub_cache::{self, CachedRepository};
use crate::base::net::{Net, Refused, RemoteFile};
use crate::base::protocol::{Cancel, Event, Sink};

/// Attempts in a row that may bring no new bytes before a download is given up.
const ATTEMPTS: u32 = 3;

#[derive(Clone)]
pub struct Hub {
    pub net: Net,
    pub url: String,
    /// The cache that downloads go into.
    pub cache: PathBuf,
    /// The cache of Hugging Face's own programs, if that is another. It is only read.
    pub usual_cache: Option<PathBuf>,
    /// Stops a download, which can be resumed.
    pub cancel: Cancel,
}

impl Hub {
    /// Whoever moves the models folder, and not the hub's cache, wants downloads there too.
    pub fn from_env(net: Net, models: &Path) -> Self {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let url = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        let stays_with_models = variable("HESTIA_MODELS").is_some() && hub_cache::as_set().is_none();
        let (cache, usual_cache) = match hub_cache::usual() {
            Some(usual) if !stays_with_models => (usual, None),
            usual => (models.join("hub"), usual),
        };
        Self { net, url, cache, usual_cache, cancel: Cancel::default() }
    }

    pub fn is_open(&self) -> bool {
        !self.net.0.offline || self.net.allows(&self.url)
    }

    pub fn list(&self, repository: &str) -> Result<Vec<RemoteFile>> {
        self.net.repository(&self.url, repository)?.list()
    }

    pub(super) fn cached(&self, repository: &str) -> CachedRepository {
        CachedRepository::new(&self.cache, repository)
    }

    /// How much of a file is yet to be downloaded.
    pub(super) fn lacks(&self, repository: &str, file: &RemoteFile) -> u64 {
        let caches = self.usual_cache.iter().chain([&self.cache]);
        let blobs = caches.filter_map(|cache| CachedRepository::new(cache, repository).blob(file));
        let held = blobs.chain([self.cached(repository).partial(file)]).filter_map(|path| path.metadata().ok());
        file.size.saturating_sub(held.map(|facts| facts.len()).max().unwrap_or(0))
    }

    /// Makes `link` lead to a file in a cache whose checksum is right, and downloads it if none has it.
    pub fn download(&self, repository: &str, file: &RemoteFile, link: &Path, sink: Sink) -> Result<()> {
        if link.metadata().is_ok_and(|found| found.len() == file.size) {
            return Ok(());
        }
        let usual = self.usual_cache.as_ref().map(|cache| CachedRepository::new(cache, repository));
        if let Some(blob) = usual.and_then(|usual| usual.intact_blob(file, sink)) {
            return hub_cache::link(link, &blob);
        }
        let cached = self.cached(repository);
        let _lock = cached
            .lock()
            .with_context(|| format!("Cannot write in {}. Set HF_HOME to another folder", self.cache.display()))?;
        let blob = match cached.intact_blob(file, sink) {
            Some(blob) => blob,
            None => {
                self.fetch(repository, file, &cached.partial(file), sink)?;
                cached.admit(file, sink)?
            }
        };
        hub_cache::link(link, &cached.add_to_snapshot(file, &blob)?)
    }

    /// Brings `partial` to the file's full length.
    fn fetch(&self, repository: &str, file: &RemoteFile, partial: &Path, sink: Sink) -> Result<()> {
        let (remote, partial) = (self.net.repository(&self.url, repository)?, open_partial(partial, file.size)?);
        let (mut failures, mut furthest) = (0, partial.metadata()?.len());
        while furthest < file.size {
            let result = remote.read(file, furthest, |at, piece| {
                ensure!(!self.cancel.is_set(), "It was stopped. Pull again to resume");
                let written = (&partial).seek(SeekFrom::Start(at)).and_then(|_| (&partial).write_all(piece));
                written.context("Cannot write it. Free some disk space, or set HF_HOME")?;
                sink(Event::Transfer { label: file.path.clone(), done: at + piece.len() as u64, total: file.size });
                Ok(())
            });
            let reached = partial.metadata()?.len();
            (failures, furthest) = (if reached > furthest { 0 } else { failures + 1 }, reached);
            match result {
                Err(error) if error.is::<Refused>() || self.cancel.is_set() => return Err(error),
                Err(error) if failures == ATTEMPTS => {
                    bail!(error.context(format!("{} did not arrive whole. Pull again to resume", file.path)));
                }
                _ => std::thread::sleep(std::time::Duration::from_millis(300) * failures),
            }
        }
        Ok(partial.sync_all()?)
    }
}

fn open_partial(path: &Path, size: u64) -> Result<File> {
    let is_too_long = path.metadata().is_ok_and(|facts| facts.len() > size);
    Ok(File::options().create(true).write(true).truncate(is_too_long).open(path)?)
}
