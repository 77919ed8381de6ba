//! Sentence vectors from a MiniLM, in Candle.

mod bert;
mod kernels;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Result, anyhow};
use rayon::prelude::*;
use tokenizers::{Tokenizer, TruncationParams};

use crate::protocol::Embedder;
use crate::text;
use bert::Bert;

/// Texts are laid end to end, with no padding, in batches of about this many word pieces.
const BATCH_PIECES: usize = 512;
/// No more than this much text for each word piece is tokenized, so a huge text costs no more than a long one.
const BYTES_PER_PIECE: usize = 64;

/// The weights are loaded on first use.
pub struct MiniLm {
    name: String,
    folder: PathBuf,
    pieces: usize,
    loaded: OnceLock<Result<(Tokenizer, Bert), String>>,
}

fn load(folder: &Path, pieces: usize) -> Result<(Tokenizer, Bert)> {
    let (tokenizer, bert) = rayon::join(|| Tokenizer::from_file(folder.join("tokenizer.json")), || Bert::load(folder));
    let mut tokenizer = tokenizer.map_err(|error| anyhow!(error))?;
    // The published tokenizer pads and cuts at 128, which is not how the model is used.
    let truncation = TruncationParams { max_length: pieces, ..TruncationParams::default() };
    tokenizer.with_padding(None).with_truncation(Some(truncation)).map_err(|error| anyhow!(error))?;
    tokenizer.set_encode_special_tokens(true);
    Ok((tokenizer, bert?))
}

impl MiniLm {
    pub fn new(name: &str, folder: PathBuf, pieces: usize) -> Self {
        Self { name: name.to_owned(), folder, pieces, loaded: OnceLock::new() }
    }

    fn loaded(&self) -> Result<&(Tokenizer, Bert)> {
        let name = &self.name;
        let loaded = self.loaded.get_or_init(|| load(&self.folder, self.pieces).map_err(|error| error.to_string()));
        loaded.as_ref().map_err(|cause| {
            let cause = cause.lines().next().unwrap_or_default();
            anyhow!("{name} did not load: {cause}. Run `hestia model remove {name}`, then `hestia model pull {name}`")
        })
    }

    /// Fails if the weights' file is not whole, which can be told without loading it.
    pub fn checked(self) -> Result<Self> {
        if Bert::map(&self.folder).is_err() {
            self.loaded()?;
        }
        Ok(self)
    }

    fn tokenize(&self, text: &str) -> Result<Vec<u32>> {
        let encoding = self.loaded()?.0.encode_fast(text::head(text, self.pieces * BYTES_PER_PIECE), true);
        Ok(encoding.map_err(|error| anyhow!(error))?.get_ids().to_vec())
    }

    /// The model's limit in word pieces, if `text` reaches it.
    pub fn cuts(&self, text: &str) -> Option<usize> {
        self.tokenize(text).is_ok_and(|ids| ids.len() == self.pieces).then_some(self.pieces)
    }
}

impl Embedder for MiniLm {
    fn name(&self) -> &str {
        &self.name
    }

    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>> {
        let (_, bert) = self.loaded()?;
        let ids = texts.par_iter().map(|text| self.tokenize(text)).collect::<Result<Vec<_>>>()?;
        let mut used = 0;
        let batches = ids.split_inclusive(|ids| {
            used = if used >= BATCH_PIECES { ids.len() } else { used + ids.len() };
            used >= BATCH_PIECES
        });
        let batches: Vec<_> = batches.collect();
        Ok(batches.par_iter().with_max_len(1).map(|batch| bert.vectors(batch)).collect::<Result<Vec<_>>>()?.concat())
    }
}
