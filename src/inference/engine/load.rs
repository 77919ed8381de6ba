//! Turning settings into llama.cpp's model and contexts.

use std::ffi::CString;
use std::num::NonZeroU32;
use std::path::Path;
use std::ptr::NonNull;

use anyhow::{Result, anyhow, ensure};
use llama_cpp_2::context::LlamaContext;
use llama_cpp_2::context::params::{KvCacheType, LlamaContextParams, LlamaContextType, RopeScalingType};
use llama_cpp_2::model::LlamaModel;
use llama_cpp_sys_2 as sys;

use super::kernels;
use crate::base::config::{CacheType, Engine, HEAD_BATCH, Kernels, Launch, RopeScaling, SplitMode};
use crate::inference::llama;

/// Turns Hestia's own kernels on for this process, unless the settings have them off.
pub fn use_kernels(settings: &Engine, findings: &Path) -> Result<()> {
    llama::backend()?;
    if settings.kernels == Kernels::Auto {
        kernels::start(findings);
    }
    Ok(())
}

pub fn kernel_warning(settings: &Engine) -> Option<String> {
    (settings.kernels == Kernels::Auto && llama::backend().is_ok()).then(kernels::warning)?
}

/// This goes past llama-cpp-2's parameters, which have no switch for repacking.
pub fn model(launch: &Launch) -> Result<LlamaModel> {
    use_kernels(&launch.engine, &launch.findings)?;
    let (settings, path) = (&launch.engine, CString::new(launch.path.as_os_str().as_encoded_bytes())?);
    // SAFETY: both return constants.
    let (mut params, devices) = unsafe { (sys::llama_model_default_params(), sys::llama_max_devices()) };
    ensure!(settings.tensor_split.len() <= devices, "engine.tensor_split needs one share for each GPU");
    let mut shares = settings.tensor_split.clone();
    shares.resize(devices, 0.0);
    params.n_gpu_layers = launch.gpu_layers as i32;
    params.use_extra_bufts = settings.repack;
    params.load_mtp = launch.head_price.is_some();
    params.load_mode = match (settings.mmap, settings.mlock) {
        (false, false) => sys::LLAMA_LOAD_MODE_NONE,
        (true, false) => sys::LLAMA_LOAD_MODE_MMAP,
        (false, true) => sys::LLAMA_LOAD_MODE_MLOCK,
        (true, true) => sys::LLAMA_LOAD_MODE_MMAP_MLOCK,
    };
    let experts = CString::new(experts_pattern(&launch.cpu_moe))?;
    let place = |pattern, buft| sys::llama_model_tensor_buft_override { pattern, buft };
    // SAFETY: it returns a static.
    let on_processor = unsafe { sys::ggml_backend_cpu_buffer_type() };
    let places = [place(experts.as_ptr(), on_processor), place(std::ptr::null(), std::ptr::null_mut())];
    if !launch.cpu_moe.is_empty() {
        params.tensor_buft_overrides = places.as_ptr();
    }
    if launch.gpu_layers > 0 {
        (params.main_gpu, params.tensor_split) = (settings.main_gpu.into(), shares.as_ptr());
        params.split_mode = match settings.split_mode {
            SplitMode::None => sys::LLAMA_SPLIT_MODE_NONE,
            SplitMode::Layer => sys::LLAMA_SPLIT_MODE_LAYER,
            SplitMode::Row => sys::LLAMA_SPLIT_MODE_ROW,
        };
    }
    // SAFETY: the path, the shares and the places outlive the call, and a `LlamaModel` is a transparent, owning, non-null pointer.
    let model = unsafe {
        NonNull::new(sys::llama_model_load_from_file(path.as_ptr(), params))
            .map(|model| std::mem::transmute::<NonNull<sys::llama_model>, LlamaModel>(model))
    };
    model.ok_or_else(|| {
        let (path, cause) = (launch.path.display(), llama::take_errors());
        match cause.split("; ").find(|line| line.contains("unknown model architecture")) {
            Some(line) => anyhow!("{path} needs a newer Hestia ({line}). Upgrade, or choose another model."),
            None => anyhow!("{path} did not load: {cause}. Pull or copy it again."),
        }
    })
}

/// Matches the names of these layers' expert tensors.
fn experts_pattern(layers: &[u32]) -> String {
    let layers: Vec<_> = layers.iter().map(u32::to_string).collect();
    format!(r"^blk\.({})\.ffn_(up|down|gate|gate_up)_(ch|)exps", layers.join("|"))
}

pub fn context<'m>(model: &'m LlamaModel, launch: &Launch, window: u32, lanes: u32) -> Result<LlamaContext<'m>> {
    let batch = launch.batch.max(if launch.projector.is_some() { super::projector::BATCH } else { 0 });
    open(model, parameters(launch, window, lanes, batch).with_n_rs_seq(launch.rollback))
}

/// For the model's multi-token head, with room for a draft beyond the window.
pub fn head_context<'m>(model: &'m LlamaModel, launch: &Launch) -> Result<LlamaContext<'m>> {
    let params = parameters(launch, launch.context + HEAD_BATCH, launch.engine.sequences, HEAD_BATCH);
    open(model, params.with_context_type(LlamaContextType::Mtp))
}

fn parameters(launch: &Launch, window: u32, lanes: u32, batch: u32) -> LlamaContextParams {
    let settings = &launch.engine;
    let cache = |kind| match kind {
        CacheType::F32 => KvCacheType::F32,
        CacheType::F16 => KvCacheType::F16,
        CacheType::Bf16 => KvCacheType::BF16,
        CacheType::Q8_0 => KvCacheType::Q8_0,
    };
    LlamaContextParams::default()
        .with_n_ctx(NonZeroU32::new(window))
        .with_n_seq_max(lanes)
        .with_kv_unified(true)
        .with_n_batch(batch)
        .with_n_ubatch(batch)
        .with_n_threads(launch.threads as i32)
        .with_n_threads_batch(launch.threads as i32)
        .with_flash_attention_policy(settings.flash_attention.map_or(sys::LLAMA_FLASH_ATTN_TYPE_AUTO, i32::from))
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
        .with_yarn_orig_ctx(settings.yarn_original_context.unwrap_or(0))
}

fn open(model: &LlamaModel, params: LlamaContextParams) -> Result<LlamaContext<'_>> {
    let window = params.n_ctx().map_or(0, NonZeroU32::get);
    model.new_context(llama::backend()?, params).map_err(|_| {
        anyhow!("A window of {window} tokens could not be set up: {}. Try a smaller --ctx.", llama::take_errors())
    })
}
