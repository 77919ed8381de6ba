//! The catalogue's embedding models on the shelf. They stay as safetensors.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{Catalogue, ModelStore};
use crate::base::protocol::{Event, Sink};

const FILES: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EmbedderEntry {
    pub name: String,
    pub repository: String,
    pub gigabytes: f64,
    pub pieces: usize,
    #[serde(default)]
    pub multilingual: bool,
    /// Whether it scores pairs of texts, and gives no vectors.
    #[serde(default)]
    pub reranks: bool,
    pub licence: String,
}

impl Catalogue {
    /// The embedder that goes by `name`, or by its repository.
    pub fn embedder(&self, name: &str) -> Option<&EmbedderEntry> {
        let is_it =
            |entry: &&EmbedderEntry| [&entry.name, &entry.repository].iter().any(|own| own.eq_ignore_ascii_case(name));
        self.embedders.iter().find(is_it)
    }

    /// The one that is set, or the default.
    pub fn chosen_embedder(&self, name: Option<&str>) -> Result<&EmbedderEntry> {
        let name = name.unwrap_or(&self.embedders[0].name);
        self.embedder(name).filter(|entry| !entry.reranks).with_context(|| {
            let names: Vec<_> =
                self.embedders.iter().filter(|entry| !entry.reranks).map(|entry| entry.name.as_str()).collect();
            format!("memory.embedder is {name:?}. Choose from {}.", names.join(", "))
        })
    }
}

impl ModelStore {
    /// Its folder, if it is all there.
    pub fn find_embedder(&self, entry: &EmbedderEntry) -> Option<PathBuf> {
        Some(self.folder.join(&entry.name)).filter(|folder| FILES.iter().all(|file| folder.join(file).is_file()))
    }

    pub fn pull_embedder(&self, entry: &EmbedderEntry, sink: Sink) -> Result<PathBuf> {
        if let Some(folder) = self.find_embedder(entry) {
            return Ok(folder);
        }
        let EmbedderEntry { name, repository, licence, .. } = entry;
        ensure!(self.hub.is_open(), "{name} is not on disk, and Hestia is offline. Pull it when online.");
        let (remote, folder) = (self.hub.list(repository)?, self.folder.join(name));
        let _lock = self.lock(&folder, name, sink)?;
        sink(Event::Notice(format!("Fetching {name}, for search, from {repository} (licence: {licence}).")));
        let listed = |path: &&str| {
            remote.iter().find(|file| file.path == *path).with_context(|| format!("{repository} has no {path}"))
        };
        self.download(repository, &FILES.iter().map(listed).collect::<Result<Vec<_>>>()?, &folder, 0, sink)?;
        Ok(folder)
    }
}
