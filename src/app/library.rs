//! The library's place in a profile: its models, and the pages that it keeps.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::App;
use crate::config::private_folder;
use crate::embed::MiniLm;
use crate::library::Library;
use crate::net::{Net, authority};
use crate::protocol::{Cancel, Event, Sink};
use crate::store::Store;

impl App {
    /// The library without its models.
    pub fn bare_library(&self, store: Arc<Store>) -> Result<Library> {
        let (settings, multilingual) = (&self.config.library, self.embedder_entry()?.multilingual);
        Ok(Library {
            multilingual,
            home: crate::config::real_path(&self.paths.home)?,
            collection: settings.collection.clone(),
            ..Library::new(store, Duration::from_secs(settings.timeout_seconds))
        })
    }

    pub(super) fn reranker(&self, fetch: bool, sink: Sink) -> Option<MiniLm> {
        let entry = self.shelf.catalogue.embedders.iter().find(|entry| entry.reranks && self.config.library.rerank)?;
        let reranker = self.mini_lm(entry, fetch, sink).and_then(MiniLm::checked);
        reranker
            .map_err(|error| {
                sink(Event::Notice(format!(
                    "The library is searched without its reranker, and so less well. {error:#}"
                )))
            })
            .ok()
    }

    /// With `fetch`, its models are fetched if need be, so that no later question needs the network.
    pub fn library(&self, fetch: bool, sink: Sink) -> Result<Library> {
        let library = self.bare_library(Arc::new(self.store(sink)?))?;
        Ok(Library { embedder: self.any_embedder(fetch, sink), reranker: self.reranker(fetch, sink), ..library })
    }

    /// Keeps what is at a web address in the profile, and gives its file's path.
    pub fn save_page(&self, address: &str, cancel: &Cancel) -> Result<String> {
        let page = Net(self.config.network.clone()).fetch(address, &Vec::from_iter(authority(address)), cancel)?;
        let (folder, extension) = (self.paths.saved_pages(), page.extension());
        private_folder(&folder)?;
        let last = address
            .split(['?', '#'])
            .next()
            .and_then(|path| path.rsplit('/').find(|part| !part.is_empty()))
            .unwrap_or_default();
        let stem = last.trim_end_matches(&format!(".{extension}")).replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let name = format!(
            "{}-{:06x}.{extension}",
            crate::text::head(&stem, 80),
            xxhash_rust::xxh3::xxh3_64(address.as_bytes()) >> 40
        );
        let (path, mut file) = (folder.canonicalize()?.join(name), tempfile::NamedTempFile::new_in(&folder)?);
        file.write_all(&page.bytes).context("Cannot keep the page. Free some disk space")?;
        file.persist(&path)?;
        Ok(path.display().to_string())
    }
}
