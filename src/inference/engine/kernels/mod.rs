//! Hestia's own AVX2 and AVX-512 code for the two operations that a reply's time goes to.
//!
//! llama.cpp's code for a few tokens at once costs nearly as much as taking them one by one, which leaves nothing to gain
//! from drafts, forced text or batched sequences. `build.rs` has the linker send each operation of a graph here first;
//! whatever is declined is left to llama.cpp.

/// Defines safe, inlined names for instructions that the build has and that touch no memory.
macro_rules! instructions {
    ($($(#[$doc:meta])* $name:ident($($argument:ident: $kind:ty),*) -> $result:ty = $body:expr;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name($($argument: $kind),*) -> $result {
            // SAFETY: this module is built only for these instructions.
            unsafe { $body }
        }
    )*};
}

mod attention;
#[cfg(own_kernels = "avx2")]
mod avx2;
#[cfg(own_kernels = "avx512")]
mod avx512;
mod product;
#[cfg(test)]
mod tests;

use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
use std::ffi::{c_int, c_void};

#[cfg(own_kernels = "avx2")]
use avx2 as wide;
#[cfg(own_kernels = "avx512")]
use avx512 as wide;
use llama_cpp_sys_2 as sys;

/// ggml's `ggml_compute_params`, which is in none of its public headers.
#[repr(C)]
struct Team {
    index: c_int,
    size: c_int,
    _scratch_size: usize,
    _scratch: *mut c_void,
    pool: *mut c_void,
}

impl Team {
    /// Deals out the numbers below `count` among the threads, each of which has to call this.
    fn share(&self, count: usize, mut work: impl FnMut(usize)) {
        unsafe extern "C" {
            fn ggml_barrier(pool: *mut c_void);
            fn ggml_threadpool_chunk_set(pool: *mut c_void, value: c_int);
            fn ggml_threadpool_chunk_add(pool: *mut c_void, value: c_int) -> c_int;
        }
        if self.size == 1 {
            return (0..count).for_each(work);
        }
        // SAFETY: the pool is the one that runs this graph, and its counter is the current operation's to use.
        unsafe {
            if self.index == 0 {
                ggml_threadpool_chunk_set(self.pool, self.size);
            }
            ggml_barrier(self.pool);
            let mut next = self.index as usize;
            while next < count {
                work(next);
                next = ggml_threadpool_chunk_add(self.pool, 1) as usize;
            }
        }
    }
}

/// Asks memory for what will soon be read.
#[inline(always)]
fn fetch(place: *const c_void) {
    // SAFETY: any address may be asked for.
    unsafe { _mm_prefetch::<_MM_HINT_T1>(place.cast()) }
}

/// Does this thread's share of the operation that makes `out`, or declines it. Every thread decides alike.
///
/// # Safety
///
/// `out` and its sources are allocated in the processor's memory.
unsafe fn compute(team: &Team, out: &sys::ggml_tensor) -> bool {
    // SAFETY: as the caller promises.
    unsafe {
        match out.op {
            sys::GGML_OP_MUL_MAT => product::compute(team, out),
            sys::GGML_OP_FLASH_ATTN_EXT => attention::compute(team, out),
            _ => false,
        }
    }
}

/// # Safety
///
/// For ggml's threads to call, as they run a graph.
#[cfg(not(test))]
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_ggml_cpu_extra_compute_forward(team: *const Team, out: *const sys::ggml_tensor) -> bool {
    unsafe extern "C" {
        fn __real_ggml_cpu_extra_compute_forward(team: *const c_void, out: *const sys::ggml_tensor) -> bool;
    }
    // SAFETY: repacked weights are taken by the first call, so the second sees only those that lie as in the file.
    unsafe { __real_ggml_cpu_extra_compute_forward(team.cast(), out) || compute(&*team, &*out) }
}
