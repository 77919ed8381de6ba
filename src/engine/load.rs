//! Turning settings into llama.cpp's model and contexts.

use std::num::NonZeroU32;

use anyhow::{Context, Result, anyhow};
use llama_cpp_2::context::LlamaContext;
use llama_cpp_2::context::params::{KvCacheType, LlamaContextParams, RopeScalingType};
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::model::params::{LlamaModelParams, LlamaSplitMode};

use crate::config::{CacheType, Launch, RopeScaling, SplitMode};
use crate::llama;

pub fn model(launch: &Launch) -> Result<LlamaModel> {
    let settings = &launch.engine;
    let mut params = LlamaModelParams::default()
        .with_n_gpu_layers(launch.gpu_layers)
        .with_use_mmap(settings.mmap)
        .with_use_mlock(settings.mlock)
        .with_main_gpu(settings.main_gpu.into());
    if launch.gpu_layers > 0 {
        params = params.with_split_mode(match settings.split_mode {
            SplitMode::None => LlamaSplitMode::None,
            SplitMode::Layer => LlamaSplitMode::Layer,
            SplitMode::Row => LlamaSplitMode::Row,
        });
        if !settings.tensor_split.is_empty() {
            params = params
                .with_tensor_split(&settings.tensor_split)
                .context("engine.tensor_split needs one share for each GPU")?;
        }
    }
    LlamaModel::load_from_file(llama::backend()?, &launch.path, &params).map_err(|error| {
        let (path, cause) = (launch.path.display(), llama::take_errors());
        match cause.split("; ").find(|line| line.contains("unknown model architecture")) {
            Some(line) => anyhow!("{path} needs a newer Hestia ({line}). Upgrade, or choose another model."),
            None => anyhow!(
                "{path} did not load: {}. Pull or copy it again.",
                if cause.is_empty() { error.to_string() } else { cause }
            ),
        }
    })
}

pub fn context<'m>(model: &'m LlamaModel, launch: &Launch, window: u32) -> Result<LlamaContext<'m>> {
    let settings = &launch.engine;
    let cache = |kind| match kind {
        CacheType::F32 => KvCacheType::F32,
        CacheType::F16 => KvCacheType::F16,
        CacheType::Bf16 => KvCacheType::BF16,
        CacheType::Q8_0 => KvCacheType::Q8_0,
    };
    let params = LlamaContextParams::default()
        .with_n_ctx(NonZeroU32::new(window))
        .with_n_batch(launch.batch)
        .with_n_ubatch(launch.batch)
        .with_n_threads(launch.threads as i32)
        .with_n_threads_batch(launch.threads as i32)
        .with_flash_attention_policy(
            settings.flash_attention.map_or(llama_cpp_sys_2::LLAMA_FLASH_ATTN_TYPE_AUTO, i32::from),
        )
        .with_type_k(cache(settings.cache_type_k))
        .with_type_v(cache(settings.cache_type_v))
        .with_swa_full(false)
        .with_rope_scaling_type(match settings.rope_scaling {
            None if settings.rope_scale.is_some() => RopeScalingType::Yarn,
            None => RopeScalingType::Unspecified,
            Some(RopeScaling::None) => RopeScalingType::None,
            Some(RopeScaling::Linear) => RopeScalingType::Linear,
            Some(RopeScaling::Yarn) => RopeScalingType::Yarn,
        })
        // Zero leaves each of these to the model's file.
        .with_rope_freq_scale(settings.rope_scale.map_or(0.0, f32::recip))
        .with_rope_freq_base(settings.rope_freq_base.unwrap_or(0.0))
        .with_yarn_orig_ctx(settings.yarn_original_context.unwrap_or(0));
    let context = model.new_context(llama::backend()?, params);
    context.map_err(|_| {
        anyhow!("A window of {window} tokens could not be set up: {}. Try a smaller --ctx.", llama::take_errors())
    })
}
