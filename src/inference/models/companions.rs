//! Telling a model from the GGUF files that are published beside it, such as its projector or its draft.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::gguf::{self, Header};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Companions {
    words: Vec<String>,
    first_words: Vec<String>,
    architectures: Vec<String>,
}

fn words_of(name: &str) -> Vec<String> {
    name.split(|c: char| !c.is_ascii_alphanumeric()).map(str::to_lowercase).collect()
}

impl Companions {
    /// Whether a file's name is that of a model's only or first part. A word of its repository's name says nothing.
    pub fn is_named_as_model(&self, path: &Path, repository: &str) -> bool {
        let lower = |name: Option<&OsStr>| name.unwrap_or_default().to_string_lossy().to_lowercase();
        let (name, folder) = (lower(path.file_name()), lower(path.parent().and_then(Path::file_name)));
        let (own, asked) = (words_of(&name), words_of(repository));
        gguf::is_first_part(path)
            && !self.words.iter().any(|word| own.contains(word) && !asked.contains(word))
            && !self.first_words.iter().any(|word| own[0] == *word || folder == *word)
    }

    /// The same for a file on disk, whose header has a say too.
    pub fn is_model(&self, path: &Path, repository: &str) -> bool {
        self.is_named_as_model(path, repository)
            && !gguf::architecture_of(path).is_some_and(|own| self.architectures.contains(&own))
    }

    /// Fails if a header is a companion's.
    pub fn refuse(&self, header: &Header) -> Result<()> {
        let own = header.architecture().to_owned();
        ensure!(
            !self.architectures.contains(&own) && header.text("general.type") != Some("adapter"),
            "It is a draft, a projector or an adapter ({own}), and no model by itself. Choose the model that it is for"
        );
        Ok(())
    }
}
