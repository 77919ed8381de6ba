//! What a run will take, worked out before it starts.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::matrix::{Effort, Matrix};
use super::quality::CHUNK;
use crate::app::App;
use crate::base::text::{count, size};
use crate::inference::models::gguf::Header;
use crate::inference::models::{Machine, bits_per_weight, quant_of};

/// What a core of a recent processor gets through in a second: weights times tokens read, bytes of weights in writing, and
/// weights quantized.
const READS: f64 = 5e10;
const WRITES: f64 = 1e10;
const QUANTIZES: f64 = 5e6;
/// Tokens read and written for one tool call.
const CALL: (usize, usize) = (250, 20);

#[derive(Serialize)]
pub struct Estimate {
    pub cells: usize,
    pub seconds: u64,
    /// Of new model files.
    pub model_bytes: u64,
    /// Of the reference's predictions, which are deleted at the end.
    pub scratch_bytes: u64,
}

impl Estimate {
    pub fn new(app: &App, matrix: &Matrix, effort: &Effort, folder: &Path) -> Result<Self> {
        let (reference, cores) = (matrix.reference_on_disk(app)?, f64::from(Machine::detect()?.cores));
        let known = reference.clone().or(app.models.find(&matrix.model)?);
        let header = known.as_ref().map(|model| Header::read(&model.path)).transpose()?;
        let listed = app.models.catalogue.entry(matrix.model.split(':').next().unwrap_or_default());
        let (bytes, quant) = match (known.zip(header.as_ref()), listed) {
            (Some((model, header)), _) => (header.weight_bytes as f64, quant_of(&model.path)),
            (None, Some(entry)) => (entry.gigabytes * 1e9, entry.quants[0].clone()),
            // A repository that is neither listed nor on disk is taken to be of a common size.
            (None, None) => (8e9, "F16".into()),
        };
        let weights = 8.0 * bytes / bits_per_weight(&quant).unwrap_or(if reference.is_some() { 16.0 } else { 5.0 });
        let (cells, kinds) = (matrix.cells()?.len(), matrix.kv.len());
        let (speeds, depths) = (cells / matrix.quants.len(), matrix.depths.iter().sum::<usize>());
        let read = speeds * (effort.repeats * effort.prefill + depths / matrix.depths.len())
            + kinds * (effort.chunks * CHUNK + effort.calls * CALL.0 + depths);
        let written = speeds * effort.repeats * effort.decode + kinds * effort.calls * CALL.1;
        let (mut work, mut new) = (weights * (effort.chunks * CHUNK) as f64 / READS, 0.0);
        new += if reference.is_none() && listed.is_some() { 2.0 * weights } else { 0.0 };
        for quant in &matrix.quants {
            let bytes = weights * bits_per_weight(quant).unwrap_or(5.0) / 8.0;
            work += weights * read as f64 / READS + bytes * written as f64 / WRITES;
            if matrix.on_disk(app, quant, folder)?.is_none() && !quant.eq_ignore_ascii_case("F16") {
                (work, new) = (work + weights / QUANTIZES, new + bytes);
            }
        }
        let vocabulary = header.and_then(|header| header.metadata.get("tokenizer.ggml.tokens")?.as_u64());
        let scratch_bytes = 4 * vocabulary.unwrap_or(150_000) * (effort.chunks * CHUNK / 2) as u64;
        Ok(Self { cells, seconds: (work / cores) as u64, model_bytes: new as u64, scratch_bytes })
    }
}

impl std::fmt::Display for Estimate {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (cells, minutes) = (count(self.cells, "cell"), count(self.seconds.div_ceil(60).max(1) as usize, "minute"));
        let (models, scratch) = (size(self.model_bytes), size(self.scratch_bytes));
        write!(
            out,
            "{cells}: roughly {minutes} on this processor. Disk: {models} of new model files, and {scratch} while it runs."
        )
    }
}
