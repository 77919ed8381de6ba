//! llama.cpp's process-wide state: its start-up, its log and its devices.

mod floats;
pub mod rpc;
#[cfg(unix)]
mod rpc_sockets;

use std::collections::VecDeque;
use std::ffi::{CStr, c_char, c_void};
use std::sync::{Mutex, OnceLock, PoisonError};

use anyhow::{Result, anyhow, ensure};
use llama_cpp_2::llama_backend::LlamaBackend;
use llama_cpp_2::{LlamaBackendDevice, LlamaBackendDeviceType};
use llama_cpp_sys_2 as sys;

pub use floats::convert_floats;

/// llama.cpp explains a failure only in its log, so its last errors are kept for our messages.
static ERRORS: Mutex<VecDeque<String>> = Mutex::new(VecDeque::new());

unsafe extern "C" fn on_log(level: sys::ggml_log_level, text: *const c_char, _: *mut c_void) {
    if level != sys::GGML_LOG_LEVEL_ERROR || text.is_null() {
        return;
    }
    // SAFETY: llama.cpp passes a NUL-terminated string that outlives this call.
    let line = unsafe { CStr::from_ptr(text) }.to_string_lossy();
    let mut errors = ERRORS.lock().unwrap_or_else(PoisonError::into_inner);
    if errors.len() == 4 {
        errors.pop_front();
    }
    errors.push_back(line.split_once(": ").map_or(&*line, |(_, message)| message).trim().to_owned());
}

/// The errors that llama.cpp has logged since the last call.
pub fn take_errors() -> String {
    let mut errors = ERRORS.lock().unwrap_or_else(PoisonError::into_inner);
    errors.drain(..).collect::<Vec<_>>().join("; ")
}

pub fn backend() -> Result<&'static LlamaBackend> {
    static BACKEND: OnceLock<Result<LlamaBackend, String>> = OnceLock::new();
    let started = BACKEND.get_or_init(|| {
        // SAFETY: `on_log` is a static function, callable from any thread, and takes no user data.
        unsafe {
            sys::llama_log_set(Some(on_log), std::ptr::null_mut());
            sys::mtmd_helper_log_set(Some(on_log), std::ptr::null_mut());
        }
        LlamaBackend::init().inspect(|_| leave_out_amx()).map_err(|error| error.to_string())
    });
    started.as_ref().map_err(|error| anyhow!("llama.cpp did not start: {error}"))
}

/// llama.cpp's list of the layouts that weights are repacked into, and the null that ends it.
pub fn layouts() -> *mut [sys::ggml_backend_buffer_type_t] {
    // SAFETY: the processor is always a device, and has a function of this name and type. Its list is a mutable static.
    unsafe {
        let processor = sys::ggml_backend_dev_by_type(sys::GGML_BACKEND_DEVICE_TYPE_CPU);
        let name = c"ggml_backend_dev_get_extra_bufts".as_ptr();
        let found = sys::ggml_backend_reg_get_proc_address(sys::ggml_backend_dev_backend_reg(processor), name);
        let list = std::mem::transmute::<*mut c_void, sys::ggml_backend_dev_get_extra_bufts_t>(found);
        let first = list.expect("the processor lists its layouts")(processor);
        std::ptr::slice_from_raw_parts_mut(first, (0..).take_while(|at| !(*first.add(*at)).is_null()).count() + 1)
    }
}

/// Takes Intel's AMX off that list. Debian 12's GCC optimises the set-up of its tiles away, which ends in an illegal
/// instruction. With that mended, it writes more slowly than `engine::kernels`.
fn leave_out_amx() {
    // SAFETY: no model is loaded before this returns, and each layout has a static name.
    unsafe {
        let (layouts, is_amx) =
            (&mut *layouts(), |layout| CStr::from_ptr(sys::ggml_backend_buft_name(layout)) == c"AMX");
        if let Some(at) = layouts.iter().position(|layout| !layout.is_null() && is_amx(*layout)) {
            layouts.copy_within(at + 1.., at);
        }
    }
}

/// The GPUs that llama.cpp uses, in its order: the workers, and then the discrete ones or else an integrated one.
fn devices() -> Result<Vec<LlamaBackendDevice>> {
    backend()?;
    let all = rpc::guarded(llama_cpp_2::list_llama_ggml_backend_devices)?;
    let (mut gpus, others): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|device| matches!(device.device_type, LlamaBackendDeviceType::Gpu));
    gpus.sort_by_key(|device| device.backend != "RPC");
    if gpus.iter().all(|device| device.backend == "RPC") {
        gpus.extend(others.into_iter().find(is_integrated));
    }
    Ok(gpus)
}

fn is_integrated(device: &LlamaBackendDevice) -> bool {
    matches!(device.device_type, LlamaBackendDeviceType::IntegratedGpu)
}

/// The name and free memory of each.
pub fn gpus() -> Result<Vec<(String, u64)>> {
    Ok(devices()?.into_iter().map(|device| (device.description, device.memory_free as u64)).collect())
}

/// Metal calls Apple silicon a discrete GPU, though its memory is the system's.
pub fn last_gpu_shares_memory() -> Result<bool> {
    let is_apple = |device: &LlamaBackendDevice| {
        cfg!(all(target_os = "macos", target_arch = "aarch64")) && device.backend != "RPC"
    };
    Ok(devices()?.last().is_some_and(|device| is_integrated(device) || is_apple(device)))
}

/// The bytes that `count` values of a ggml type take, or `None` for a type that this build lacks.
pub fn tensor_bytes(kind: u32, count: u64) -> Option<u64> {
    if kind >= sys::GGML_TYPE_COUNT {
        return None;
    }
    // SAFETY: both only index a static table, and `kind` is within it.
    let (block, bytes) = unsafe { (sys::ggml_blck_size(kind), sys::ggml_type_size(kind)) };
    count.checked_div(block as u64)?.checked_mul(bytes as u64)
}

/// Names the instructions that this build needs and the processor lacks, ahead of a crash on them.
pub fn check_processor() -> Result<()> {
    check_features(&processor_features())
}

/// A warning if the processor has wider instructions than this build uses.
pub fn unused_instructions() -> Option<String> {
    unused_features(&processor_features())
}

/// Each instruction set's name, whether the build uses it, and whether the processor has it.
#[cfg(target_arch = "x86_64")]
fn processor_features() -> Vec<(&'static str, bool, bool)> {
    // `is_x86_feature_detected!` is a constant `true` for whatever the build enables, so ask CPUID.
    use std::arch::x86_64::{__cpuid, __cpuid_count};
    let (basic, leaf) = (__cpuid(1).ecx, (__cpuid(0).eax >= 7).then(|| __cpuid_count(7, 0)));
    let (extended, further) = leaf.map_or((0, 0), |leaf| (leaf.ebx, leaf.ecx));
    // SAFETY: these return compile-time constants.
    let (avx, fma, avx2, avx512, vnni) = unsafe {
        (
            sys::ggml_cpu_has_avx(),
            sys::ggml_cpu_has_fma(),
            sys::ggml_cpu_has_avx2(),
            sys::ggml_cpu_has_avx512(),
            sys::ggml_cpu_has_avx512_vnni(),
        )
    };
    vec![
        ("AVX", avx != 0, basic & 1 << 28 != 0),
        ("FMA", fma != 0, basic & 1 << 12 != 0),
        ("AVX2", avx2 != 0, extended & 1 << 5 != 0),
        ("AVX-512", avx512 != 0, extended & 1 << 16 != 0),
        ("AVX-512 VNNI", vnni != 0, further & 1 << 11 != 0),
    ]
}

#[cfg(not(target_arch = "x86_64"))]
fn processor_features() -> Vec<(&'static str, bool, bool)> {
    Vec::new()
}

fn unused_features(features: &[(&str, bool, bool)]) -> Option<String> {
    let unused: Vec<_> = features.iter().filter(|(_, used, present)| !used && *present).map(|f| f.0).collect();
    (!unused.is_empty()).then(|| {
        format!(
            "This build does not use {}, which this processor has, so it is slower than it could be. Build it on this machine with scripts/run.",
            unused.join(" or ")
        )
    })
}

fn check_features(features: &[(&str, bool, bool)]) -> Result<()> {
    let missing: Vec<_> = features.iter().filter(|(_, used, present)| *used && !present).map(|f| f.0).collect();
    ensure!(
        missing.is_empty(),
        "This build of Hestia needs {}, which this processor lacks. Build it on this machine with scripts/run.",
        missing.join(" and ")
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_instruction_set_is_named() {
        check_processor().unwrap();
        let error = check_features(&[("AVX", true, true), ("AVX2", true, false), ("AVX-512", false, false)]);
        assert!(error.unwrap_err().to_string().contains("needs AVX2, which"));
    }

    #[test]
    fn an_unused_instruction_set_is_named() {
        assert_eq!(unused_features(&[("AVX2", true, true), ("AVX-512", false, false)]), None);
        let warning = unused_features(&[("AVX2", true, true), ("AVX-512", false, true)]);
        assert!(warning.unwrap().contains("does not use AVX-512, which"));
    }
}
