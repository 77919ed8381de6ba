//! What a run found. This is `results.json`, which users keep, so fields may only be added.

use std::path::Path;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use super::matrix::Effort;
use super::stats::Figure;
use crate::base::config::CacheType;
use crate::base::text::size;
use crate::inference::models::Machine;

/// One cell. A `_spread` is half the range of the repeats, and an `_error` or `_interval` is at 95%.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Row {
    pub quant: String,
    pub kv: CacheType,
    pub flash_attention: Option<bool>,
    pub depth: usize,
    pub threads: Option<u32>,
    pub gpu_layers: Option<u32>,
    /// The name that selects its file.
    pub model: String,
    pub file_bytes: Option<u64>,
    pub peak_bytes: Option<u64>,
    pub vram_bytes: Option<u64>,
    pub load_ms: Option<f64>,
    pub prefill_tps: Option<f64>,
    pub prefill_spread: Option<f64>,
    pub decode_tps: Option<f64>,
    pub decode_spread: Option<f64>,
    pub perplexity: Option<f64>,
    pub perplexity_error: Option<f64>,
    pub kl_divergence: Option<f64>,
    pub kl_error: Option<f64>,
    pub same_top_token: Option<f64>,
    pub tool_accuracy: Option<f64>,
    pub tool_interval: Option<[f64; 2]>,
    pub needle_recall: Option<f64>,
    pub needle_interval: Option<[f64; 2]>,
    /// Whether no other cell at its depth is as small, as fast and as good, and better in one of these.
    pub pareto: bool,
    /// Why it could not be measured.
    pub error: Option<String>,
}

fn figure(value: Option<f64>, spread: Option<f64>) -> Option<Figure> {
    Some(Figure { value: value?, spread: spread.unwrap_or(0.0) })
}

impl Row {
    pub fn prefill(&self) -> Option<Figure> {
        figure(self.prefill_tps, self.prefill_spread)
    }

    pub fn decode(&self) -> Option<Figure> {
        figure(self.decode_tps, self.decode_spread)
    }

    pub fn divergence(&self) -> Option<Figure> {
        figure(self.kl_divergence, self.kl_error)
    }

    /// Nats lost on each token. Without a reference, only its differences between rows mean anything.
    pub fn loss(&self) -> Option<Figure> {
        self.divergence().or(figure(self.perplexity.map(f64::ln), None))
    }

    pub fn memory(&self) -> u64 {
        self.peak_bytes.unwrap_or(0) + self.vram_bytes.unwrap_or(0)
    }

    /// Its quantization, and those of its other settings that vary among `all`.
    pub fn label(&self, all: &[Row]) -> String {
        let parts: [fn(&Row) -> Option<String>; 4] = [
            |row| Some(format!("KV {}", row.kv.name())),
            |row| row.flash_attention.map(|on| format!("flash {}", if on { "on" } else { "off" })),
            |row| row.threads.map(|threads| crate::base::text::count(threads as usize, "thread")),
            |row| row.gpu_layers.map(|layers| format!("{layers} on GPU")),
        ];
        let varies =
            |part: &&fn(&Row) -> Option<String>| all.iter().any(|row| part(row).is_some() && part(row) != part(self));
        let others = parts.iter().filter(varies).filter_map(|part| part(self));
        [self.quant.clone()].into_iter().chain(others).collect::<Vec<_>>().join(", ")
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    pub model: String,
    pub date: String,
    pub hardware: String,
    pub versions: String,
    /// The unquantized model, if there was one.
    pub reference: Option<String>,
    pub text: String,
    pub text_hash: String,
    pub effort: Effort,
    pub max_memory: Option<u64>,
    pub rows: Vec<Row>,
    pub recommended: Option<Row>,
    /// The settings that are as fast as the recommended one, to within noise.
    pub ties: Vec<String>,
    pub reason: String,
}

impl Run {
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let wrong =
            |cause: String| anyhow!("{} is not the results.json of a quantization bench: {cause}", path.display());
        let run: Self = serde_json::from_str(text).map_err(|error| wrong(error.to_string()))?;
        if run.rows.is_empty() { Err(wrong("it has no rows".into())) } else { Ok(run) }
    }
}

pub fn hardware(machine: &Machine) -> String {
    let gpus = machine.gpus.iter().map(|(name, free)| format!(", {name} ({} free)", size(*free)));
    let cores = crate::base::text::count(machine.cores as usize, "core");
    format!("{}, {cores}{}", Machine::description(), gpus.collect::<String>())
}
