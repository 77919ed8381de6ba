//! The user's documents: keeping up with them, searching them, and quoting them.

mod cite;
mod evidence;
mod ingest;
mod search;
mod summary;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::base::store::{Source, Store};
use crate::base::text::is_cjk;
use crate::inference::embed::MiniLm;
use crate::inference::senses::Senses;

pub use cite::{cite, is_unfounded};
pub use evidence::shown;
pub use ingest::{Failed, NO_DOCUMENT, Report, passages};
pub use search::Hit;
pub use summary::{Summary, summarize};

pub struct Library {
    pub store: Arc<Store>,
    /// Either may be missing, and search then does without.
    pub embedder: Option<Arc<MiniLm>>,
    pub reranker: Option<MiniLm>,
    /// Without them, no recording is read.
    pub senses: Option<Arc<Senses>>,
    /// Whether the embedder knows other languages than English.
    pub multilingual: bool,
    /// For reading one document.
    pub timeout: Duration,
    /// The collection that searches keep to, if any.
    pub collection: Option<String>,
    /// Hestia's own folder, which is never looked into as part of another.
    pub home: PathBuf,
}

/// Whether a text is in a script that the English models know.
pub fn is_latin(text: &str) -> bool {
    // A CJK character says about as much as a short word.
    let weight = |c: char| {
        if c < '\u{250}' {
            1
        } else if is_cjk(c) {
            -8
        } else {
            -1
        }
    };
    text.chars().filter(|c| c.is_alphabetic()).map(weight).sum::<i64>() >= 0
}

impl Library {
    pub fn new(store: Arc<Store>, timeout: Duration) -> Self {
        Self {
            store,
            senses: None,
            embedder: None,
            reranker: None,
            multilingual: false,
            timeout,
            collection: None,
            home: PathBuf::new(),
        }
    }

    /// The sources of a collection, or all.
    pub fn sources(&self, collection: Option<&str>) -> Result<Vec<Source>> {
        let mut sources = self.store.sources()?;
        sources.retain(|source| collection.is_none_or(|name| source.collection == name));
        ensure!(
            collection.is_none() || !sources.is_empty(),
            "There is no collection {}. `hestia library list` shows them.",
            collection.unwrap_or_default()
        );
        Ok(sources)
    }

    /// Takes a file or a folder out of one that is followed, for good. Gives how many documents went.
    pub fn exclude(&self, path: &str) -> Result<usize> {
        self.store.exclude(path)?;
        self.store.discard(&self.store.stamps(path)?.into_values().map(|(id, _)| id).collect::<Vec<_>>(), |_| true)
    }

    /// Stops following sources, and removes the documents that no other has, with any copy that Hestia keeps. Gives how many went.
    pub fn remove(&self, sources: &[Source]) -> Result<usize> {
        sources.iter().try_for_each(|source| self.store.unfollow(source))?;
        let (others, mut removed) = (self.store.sources()?, 0);
        for source in sources {
            let ids: Vec<_> = self.store.stamps(&source.path)?.into_values().map(|(id, _)| id).collect();
            removed += self
                .store
                .discard(&ids, |path| !others.iter().any(|other| Path::new(path).starts_with(&other.path)))?;
            if !source.origin.is_empty() && others.iter().all(|other| other.path != source.path) {
                drop(std::fs::remove_file(&source.path));
            }
        }
        Ok(removed)
    }
}
