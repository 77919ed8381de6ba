//! `models.toml`.

use std::collections::HashMap;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::companions::Companions;
use super::import::Importable;
use super::{EmbedderEntry, Machine, SpeechEntry};
use crate::base::config::Sampling;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Catalogue {
    pub sliding_window_period: HashMap<String, u64>,
    pub one_block_a_layer: Vec<String>,
    pub recurrent_beside_attention: Vec<String>,
    pub rolls_back: Vec<String>,
    pub drafting_heads: Vec<String>,
    pub fast_integrated_gpus: Vec<String>,
    pub sight: String,
    pub speech: Vec<SpeechEntry>,
    pub sampling: Sampling,
    pub companions: Companions,
    pub import: Importable,
    #[serde(rename = "model")]
    pub entries: Vec<Entry>,
    /// The first is the default.
    #[serde(rename = "embedder")]
    pub embedders: Vec<EmbedderEntry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Gguf,
    Safetensors,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub name: String,
    pub repository: String,
    pub format: Format,
    pub quants: Vec<String>,
    pub gigabytes: f64,
    pub context: u32,
    pub cores: u32,
    /// Whether its card has it think unless told otherwise.
    #[serde(default)]
    pub thinks: bool,
    #[serde(default)]
    pub fallback: bool,
    #[serde(default)]
    pub by_name: bool,
    pub sampling: Sampling,
    pub licence: String,
}

impl Entry {
    /// A rough figure for use before the file is at hand: the weights, a modest window and buffers.
    fn bytes_to_run(&self) -> u64 {
        (self.gigabytes * 1.15e9 + (self.gigabytes * 1.2e9).clamp(0.5e9, 2e9)) as u64
    }

    pub fn fits(&self, machine: &Machine) -> bool {
        self.bytes_to_run() <= machine.memory()
    }
}

impl Catalogue {
    pub fn built_in() -> Result<Self> {
        toml::from_str(include_str!("../../../models.toml")).context("models.toml is not valid")
    }

    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.name.eq_ignore_ascii_case(name))
    }

    /// The most capable entry that runs at a usable speed here, or the smallest if none does.
    pub fn best_for(&self, machine: &Machine) -> &Entry {
        // A GPU in the system's memory reads faster than the processor, but writes at the pace of the same memory.
        let cores = machine.cores * if machine.unified_memory && !machine.slow_gpu { 2 } else { 1 };
        let suits = |entry: &&Entry| {
            let need = entry.bytes_to_run();
            need <= machine.dedicated_memory() || need <= machine.free_memory && entry.cores <= cores
        };
        self.entries.iter().filter(|entry| !entry.by_name).rfind(suits).unwrap_or(&self.entries[0])
    }

    /// What to fetch, in turn, while the hub refuses: the best entry, and then the fallbacks that fit.
    pub fn choices_for(&self, machine: &Machine) -> Vec<&Entry> {
        let best = self.best_for(machine);
        let stands_in = |entry: &&Entry| entry.fallback && entry.name != best.name && entry.fits(machine);
        std::iter::once(best).chain(self.entries.iter().rev().filter(stands_in)).collect()
    }
}
