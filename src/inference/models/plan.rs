//! Working out, before anything is allocated, what window and GPU share fit.

use anyhow::{Context, Result};
use serde::Serialize;

use super::gguf::Header;
use super::offload::{self, Load};
use super::shape::Shape;
use super::{Catalogue, Machine};
use crate::base::config::{Engine, HEAD_BATCH, SIDE_CONTEXT};
use crate::base::text::size;

const DEFAULT_CONTEXT: u32 = 32_768;
/// The window is halved to make a model fit, but not below this.
const LEAST_CONTEXT: u32 = 2048;
/// The window is halved to get every layer onto the GPU, but not below this.
const LEAST_GPU_CONTEXT: u32 = 8192;
const PROGRAM_BYTES: u64 = 60_000_000;
/// The most that the engine keeps for a conversation, and two for the side jobs.
const CHECKPOINTS: u64 = 4 + 2;
/// The longest draft on a hybrid. Each token of it takes a copy of the recurrent state.
const ROLLBACK: u32 = 4;
/// What one more token adds to a run, if it needs no other weights.
const ONE_MORE_TOKEN: f32 = 0.15;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Plan {
    pub architecture: String,
    pub native_context: u32,
    pub context: u32,
    pub layers: u32,
    pub gpu_layers: u32,
    /// The layers whose experts stay with the processor.
    pub cpu_moe: Vec<u32>,
    pub tensor_split: Vec<f32>,
    pub device: String,
    pub threads: u32,
    pub batch: u32,
    /// How many tokens a recurrent state can be taken back by.
    pub rollback: u32,
    /// See `Launch`.
    pub head_price: Option<f32>,
    pub weight_bytes: u64,
    pub kv_bytes_per_token: u64,
    /// The whole cache, with the next two.
    pub kv_bytes: u64,
    pub recurrent_bytes: u64,
    pub checkpoint_bytes: u64,
    pub buffer_bytes: u64,
    pub free_bytes: u64,
    pub fits: bool,
    /// Why the window has this size.
    pub reason: String,
    pub warnings: Vec<String>,
}

/// A run of the head reads one layer and the output's weights. Checking its token reads that token's own experts.
fn head_price(header: &Header, layers: u32) -> f32 {
    let count = |key: &str| header.fact(key).as_u64().unwrap_or(1).max(1) as f32;
    let experts = header.expert_bytes as f32 * count("expert_used_count") / count("expert_count");
    let run = header.weight_bytes.saturating_sub(header.expert_bytes) as f32 + experts;
    (header.vocabulary_bytes as f32 + experts) / run + (layers as f32).recip() + ONE_MORE_TOKEN
}

impl Plan {
    /// `beside` is the memory of any other model in the process.
    pub fn new(
        header: &Header,
        settings: &Engine,
        machine: &Machine,
        catalogue: &Catalogue,
        beside: u64,
    ) -> Result<Self> {
        catalogue.companions.refuse(header)?;
        let program = PROGRAM_BYTES + beside;
        let fact = |key: &str, most: u64| {
            let value = header.fact(key).as_u64().filter(|n| (1..=most).contains(n)).map(|n| n as u32);
            let architecture = header.architecture();
            value.with_context(|| format!("Its architecture, {architecture:?}, is unknown or not a language model's (no {key}). Choose another file"))
        };
        let (layers, native_context) = (fact("block_count", 4096)?, fact("context_length", 1 << 30)?);
        let shape = Shape::of(header, layers, settings, catalogue)?;
        let reach = (native_context as f32 * settings.rope_scale.unwrap_or(1.0)) as u32;
        let threads = settings.threads.unwrap_or(machine.cores.min(32));
        let gpus = offload::usable(machine, settings)?;
        let gpu_free: u64 = gpus.iter().filter(|gpu| !gpu.shares_memory).map(|gpu| gpu.usable).sum();
        // On a processor, small batches cost little speed and let Ctrl-C land soon.
        let batch = settings.batch.unwrap_or(if gpus.is_empty() { (32 * threads).clamp(128, 512) } else { 512 });
        let rolls_back = catalogue.rolls_back.iter().any(|name| name == header.architecture());
        let rollback = if rolls_back && settings.speculate { ROLLBACK } else { 0 };
        let has_head = header.has_head
            && *header.fact("nextn_predict_layers") == 1
            && catalogue.drafting_heads.iter().any(|name| name == header.architecture());
        let uses_head = has_head && settings.speculate && settings.draft_head && settings.draft_model.is_none();
        let with_context = |context: u32| {
            let windows = [u64::from(context), u64::from(SIDE_CONTEXT)];
            let kv = |tokens: &u64| {
                shape.full.saturating_mul(*tokens)
                    + shape.sliding
                        * (*tokens).min(shape.sliding_window * u64::from(settings.sequences) + u64::from(batch))
            };
            let scores = if settings.flash_attention == Some(false) { 4 * shape.heads + 4 } else { 4 };
            let buffers = |tokens: &u64| u64::from(batch) * (shape.per_batch_token + scores * tokens);
            let (mut kv_bytes, mut buffer_bytes) =
                (windows.iter().map(kv).sum::<u64>(), windows.iter().map(buffers).sum::<u64>());
            if uses_head {
                kv_bytes += shape.one_layer.saturating_mul(windows[0]);
                buffer_bytes += u64::from(HEAD_BATCH) * (shape.per_batch_token + scores * windows[0]);
            }
            let recurrent_bytes = shape.recurrent * u64::from(settings.sequences * (1 + rollback) + 1);
            // They are copies in the system's memory, wherever the layers are.
            let checkpoint_bytes = CHECKPOINTS * shape.checkpoint_bytes(context);
            let bytes = header.weight_bytes.saturating_add(kv_bytes).saturating_add(recurrent_bytes);
            let placed = offload::place(
                &Load { layers, bytes, expert_bytes: header.expert_bytes, buffer_bytes },
                &gpus,
                settings,
            );
            let in_memory = bytes.saturating_sub(placed.gpu_bytes) + checkpoint_bytes + buffer_bytes + program;
            Self {
                context,
                gpu_layers: placed.gpu_layers,
                cpu_moe: placed.cpu_moe,
                tensor_split: placed.tensor_split,
                kv_bytes: kv_bytes + recurrent_bytes + checkpoint_bytes,
                recurrent_bytes,
                checkpoint_bytes,
                buffer_bytes: buffer_bytes + program,
                fits: placed.fits && in_memory <= machine.free_memory,
                ..Self::default()
            }
        };
        let wanted = settings.context.unwrap_or(reach.min(DEFAULT_CONTEXT));
        let halvings = |least: u32| {
            let next = move |context: &u32| (settings.context.is_none() && context / 2 >= least).then_some(context / 2);
            std::iter::successors(Some(wanted), next).map(&with_context)
        };
        let all_on_gpu =
            halvings(LEAST_GPU_CONTEXT).find(|plan| plan.fits && plan.gpu_layers > layers && plan.cpu_moe.is_empty());
        let fitting = all_on_gpu.or_else(|| halvings(LEAST_CONTEXT).find(|plan| plan.fits));
        let plan = fitting.or_else(|| halvings(LEAST_CONTEXT).last()).unwrap_or_default();
        let reason = match plan.context {
            _ if settings.context.is_some() => "as set".to_owned(),
            context if context < wanted => format!("reduced from {wanted} to fit in memory"),
            DEFAULT_CONTEXT => "the default".to_owned(),
            _ => "the model's full length".to_owned(),
        };
        let warnings = [
            (
                plan.context > reach,
                format!(
                    "The window is longer than the {native_context} tokens that the model was trained on. Set engine.rope_scaling and engine.rope_scale, or answers will suffer past that."
                ),
            ),
            (
                settings.cache_type_k != settings.cache_type_v,
                "The K and V caches have different types, which is slow on most GPUs.".to_owned(),
            ),
            (
                settings.gpu_layers > Some(0) && gpus.is_empty(),
                "engine.gpu_layers is set, but this build finds no GPU.".to_owned(),
            ),
        ];
        let names: Vec<_> = gpus.iter().map(|gpu| gpu.name).collect();
        Ok(Self {
            architecture: header.architecture().to_owned(),
            device: match plan.gpu_layers {
                0 => "CPU".to_owned(),
                count => {
                    let experts = format!(", with the experts of {} on the CPU", plan.cpu_moe.len());
                    let experts = if plan.cpu_moe.is_empty() { "" } else { &experts };
                    format!("{} ({} of {layers} layers{experts})", names.join(" + "), count.min(layers))
                }
            },
            weight_bytes: header.weight_bytes,
            kv_bytes_per_token: shape.full + shape.sliding,
            free_bytes: machine.free_memory + gpu_free,
            warnings: warnings.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text).collect(),
            native_context,
            layers,
            threads,
            batch,
            rollback,
            head_price: uses_head.then(|| head_price(header, layers)),
            reason,
            ..plan
        })
    }

    pub fn bytes(&self) -> u64 {
        self.weight_bytes + self.kv_bytes + self.buffer_bytes
    }

    pub fn memory(&self) -> String {
        let [total, weights, kv, buffers, free] =
            [self.bytes(), self.weight_bytes, self.kv_bytes, self.buffer_bytes, self.free_bytes].map(size);
        format!("{total} (weights {weights}, cache {kv}, buffers {buffers}) of {free} free")
    }
}
