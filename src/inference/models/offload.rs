//! Sharing a model's layers out between GPUs and the processor.

use anyhow::{Context, Result, ensure};

use super::Machine;
use crate::base::config::{Engine, SplitMode};

/// Left free on each GPU, for its driver and the desktop.
const RESERVE: u64 = 500_000_000;

/// What is to be placed.
pub struct Load {
    pub layers: u32,
    /// Weights and cache.
    pub bytes: u64,
    pub expert_bytes: u64,
    /// Working memory, which each GPU needs for itself.
    pub buffer_bytes: u64,
}

#[derive(Default)]
pub struct Placement {
    /// The output counts as one more layer.
    pub gpu_layers: u32,
    pub cpu_moe: Vec<u32>,
    pub tensor_split: Vec<f32>,
    /// What goes to GPUs that have memory of their own.
    pub gpu_bytes: u64,
    pub fits: bool,
}

/// A GPU that the settings allow.
pub struct Gpu<'a> {
    pub name: &'a str,
    pub usable: u64,
    pub shares_memory: bool,
}

pub fn usable<'a>(machine: &'a Machine, settings: &Engine) -> Result<Vec<Gpu<'a>>> {
    let (all, main, shares) = (&machine.gpus, usize::from(settings.main_gpu), &settings.tensor_split);
    let gpus = match settings.split_mode {
        _ if settings.gpu_layers == Some(0) || all.is_empty() => &[],
        SplitMode::None => {
            all.get(main..=main).context("engine.main_gpu names a GPU that is not there. The first is 0")?
        }
        _ => {
            let is_sound = shares.len() == all.len()
                && shares.iter().all(|share| *share >= 0.0)
                && shares.iter().sum::<f32>() > 0.0;
            ensure!(
                shares.is_empty() || is_sound,
                "engine.tensor_split needs a share for each of the {} GPUs",
                all.len()
            );
            &all[..]
        }
    };
    let is_passed_over = machine.slow_gpu && settings.gpu_layers.is_none();
    let offer = |gpu: &'a (String, u64)| {
        let shares_memory = machine.unified_memory && all.last().is_some_and(|last| std::ptr::eq(last, gpu));
        let usable = if shares_memory && is_passed_over { 0 } else { gpu.1.saturating_sub(RESERVE) };
        Gpu { name: &gpu.0, usable, shares_memory }
    };
    let mut gpus: Vec<_> = gpus.iter().map(offer).collect();
    // Beside workers it keeps its place in llama.cpp's list, with no share.
    if is_passed_over && gpus.iter().all(|gpu| gpu.shares_memory) {
        gpus.clear();
    }
    Ok(gpus)
}

/// Every layer goes to the GPUs if it fits. Experts are the first to stay behind, since a token uses few of them.
pub fn place(load: &Load, gpus: &[Gpu], settings: &Engine) -> Placement {
    if gpus.is_empty() {
        return Placement { fits: true, ..Placement::default() };
    }
    let (layers, all) = (load.layers, load.layers + 1);
    let with_experts_behind = |count: u32| {
        let behind = load.expert_bytes / u64::from(layers) * u64::from(count);
        let per_layer = load.bytes.saturating_sub(behind).div_ceil(all.into()).max(1);
        let rooms: Vec<_> =
            gpus.iter().map(|gpu| (gpu.usable.saturating_sub(load.buffer_bytes) / per_layer) as f32).collect();
        let shares = if gpus.len() > 1 && !settings.tensor_split.is_empty() { &settings.tensor_split } else { &rooms };
        let total: f32 = shares.iter().sum();
        let limits =
            rooms.iter().zip(shares).filter(|(_, share)| **share > 0.0).map(|(room, share)| room * total / share);
        let room = limits.reduce(f32::min).unwrap_or(0.0) as u32;
        let gpu_layers = settings.gpu_layers.unwrap_or(room).min(all);
        let shared: f32 = gpus.iter().zip(shares).filter(|(gpu, _)| gpu.shares_memory).map(|(_, share)| share).sum();
        let apart = if total > 0.0 { 1.0 - f64::from(shared / total) } else { 0.0 };
        Placement {
            gpu_layers,
            // They are spread evenly, so that each GPU is relieved alike.
            cpu_moe: (0..count).map(|nth| nth * layers / count).collect(),
            tensor_split: if gpus.len() > 1 { shares.clone() } else { Vec::new() },
            gpu_bytes: (f64::from(gpu_layers) * apart * per_layer as f64) as u64,
            fits: gpu_layers <= room,
        }
    };
    let most = if load.expert_bytes > 0 { layers } else { 0 };
    if let Some(count) = settings.cpu_moe {
        return with_experts_behind(count.min(most));
    }
    let wanted = settings.gpu_layers.unwrap_or(all).min(all);
    let whole = (0..most).map(with_experts_behind).find(|placement| placement.fits && placement.gpu_layers == wanted);
    whole.unwrap_or_else(|| with_experts_behind(most))
}
