//! How well a model predicts a text, and how far it strays from the reference in doing so.

use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::stats::{Figure, Share};
use crate::base::config::Launch;
use crate::inference::engine::Probe;

/// Tokens, as `llama-perplexity` has it by default.
pub const CHUNK: usize = 512;

#[derive(Clone, Serialize, Deserialize)]
pub struct Quality {
    pub chunks: usize,
    pub perplexity: Figure,
    pub kl_divergence: Option<Figure>,
    pub same_top_token: Option<Share>,
}

pub fn log_softmax(logits: &[f32]) -> Vec<f32> {
    let top = logits.iter().copied().fold(f32::MIN, f32::max);
    let total = logits.iter().map(|logit| f64::from((logit - top).exp())).sum::<f64>().ln() as f32;
    logits.iter().map(|logit| logit - top - total).collect()
}

/// In nats, between two sets of log-probabilities.
pub fn divergence(reference: &[f32], own: &[f32]) -> f64 {
    let terms = reference.iter().zip(own).filter(|(p, _)| p.is_finite()).map(|(p, q)| f64::from(p.exp() * (p - q)));
    terms.sum::<f64>().max(0.0)
}

fn top(values: &[f32]) -> Option<usize> {
    (0..values.len()).max_by(|a, b| values[*a].total_cmp(&values[*b]))
}

/// The reference's file holds, for each token scored, its number and then every log-probability, in four bytes each.
pub fn measure(launch: &Launch, text: &str, chunks: usize, reference: Option<&Path>, writes: bool) -> Result<Quality> {
    let mut written = reference.filter(|_| writes).map(File::create).transpose()?.map(BufWriter::new);
    let mut stored = reference.filter(|_| !writes).map(File::open).transpose()?;
    let (mut surprises, mut divergences, mut same) = (Vec::new(), Vec::new(), Vec::new());
    let chunks = Probe::with(launch, |probe| {
        let tokens = probe.encode(text);
        ensure!(
            tokens.len() >= CHUNK,
            "The text has {} tokens, and {CHUNK} are needed. Give a longer --text.",
            tokens.len()
        );
        for chunk in tokens.chunks_exact(CHUNK).take(chunks) {
            probe.score(chunk, |token, logits| {
                let own = log_softmax(logits);
                ensure!(own[token].is_finite(), "The model's output is not a number, so this setting does not work.");
                surprises.push(-f64::from(own[token]));
                let mut theirs = own.clone();
                if let Some(file) = &mut written {
                    let mut numbers = [token as f32].into_iter().chain(own.iter().copied());
                    numbers
                        .try_for_each(|number| file.write_all(&number.to_le_bytes()))
                        .context("Cannot store the reference")?;
                } else if let Some(file) = &mut stored {
                    let mut bytes = vec![0; 4 + 4 * own.len()];
                    let is_whole = file.read_exact(&mut bytes).is_ok();
                    theirs = bytes.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect();
                    ensure!(
                        is_whole && theirs.remove(0) == token as f32,
                        "It has another vocabulary than the reference."
                    );
                }
                divergences.push(divergence(&theirs, &own));
                same.push(top(&theirs) == top(&own));
                Ok(())
            })?;
        }
        Ok(chunks.min(tokens.len() / CHUNK))
    })?;
    written.iter_mut().try_for_each(Write::flush).context("Cannot store the reference")?;
    let surprise = Figure::mean(&surprises);
    Ok(Quality {
        chunks,
        perplexity: Figure { value: surprise.value.exp(), spread: surprise.value.exp() * surprise.spread },
        kl_divergence: reference.map(|_| Figure::mean(&divergences)),
        same_top_token: reference.map(|_| Share::of(same)),
    })
}
