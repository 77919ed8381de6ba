//! Hestia's own AVX2 and AVX-512 code for the two operations that a reply's time goes to.
//!
//! `hook.cpp` has ggml bring each operation of a graph here first, and whatever is declined is left to ggml. A kernel is
//! used only once `trial` has found it right on this machine.

mod attention;
mod blocks;
mod few_tokens;
mod levels;
mod product;
#[cfg(test)]
mod tests;
mod trial;

use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::path::Path;
use std::sync::{LazyLock, OnceLock};

use levels::{Level, Widest};
use llama_cpp_sys_2 as sys;
use trial::{Kind, Slower};

/// A batch of more tokens than this is a prompt's. Up to it are drafts, which have to round as single tokens do.
const MOST_DRAFTED: i64 = super::scheduler::DRAFTED_BATCH as i64;

/// Set once the kernels are in use.
static SLOWER: OnceLock<Slower> = OnceLock::new();
static WRONG: LazyLock<Vec<Kind>> = LazyLock::new(|| trial::wrong(kernel::<Widest>));

/// Turns the kernels on for this process. What is measured for that is kept in the file `findings`.
pub fn start(findings: &Path) {
    unsafe extern "C" {
        fn hestia_hook_kernels();
    }
    SLOWER.get_or_init(|| {
        LazyLock::force(&WRONG);
        let slower = Slower::kept_in(findings);
        // SAFETY: this is the only call, and comes before any model is loaded.
        unsafe { hestia_hook_kernels() };
        slower
    });
}

/// Names the kernels that are left unused for their answers.
pub fn warning() -> Option<String> {
    let names: Vec<_> = WRONG.iter().map(Kind::to_string).collect();
    (!names.is_empty()).then(|| {
        format!(
            "On this processor, Hestia's own code for {} gives other results than llama.cpp's, which is used instead. Please report this.",
            names.join(", ")
        )
    })
}

pub fn reads_with_own_attention() -> bool {
    SLOWER.get().is_some_and(|slower| !slower.attention && !WRONG.contains(&Kind::Attention))
}

/// ggml's `ggml_compute_params`, which is in none of its public headers.
#[repr(C)]
struct Team {
    index: c_int,
    size: c_int,
    _scratch_size: usize,
    scratch: *mut c_void,
    pool: *mut c_void,
}

impl Team {
    /// This thread's even part of the numbers below `count`.
    fn own_part(&self, count: usize) -> Range<usize> {
        let start = |index: c_int| count * index as usize / self.size as usize;
        start(self.index)..start(self.index + 1)
    }

    /// Waits for all the threads, and deals out the numbers below `count` among them.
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

/// A loop of up to eight steps, written out, which the compiler finds too long to do itself.
#[inline(always)]
fn unrolled(count: usize, mut step: impl FnMut(usize)) {
    macro_rules! each {
        ($($at:literal)*) => { $(if $at < count { step($at) })* };
    }
    each!(0 1 2 3 4 5 6 7);
}

struct Kernel {
    kind: Kind,
    /// Does one thread's share. The operation and its sources have to be in the processor's memory.
    run: unsafe fn(&Team, &sys::ggml_tensor),
    scratch: usize,
}

/// The kernel for the operation that makes `out`.
fn kernel<L: Level>(out: &sys::ggml_tensor) -> Option<Kernel> {
    match out.op {
        sys::GGML_OP_MUL_MAT | sys::GGML_OP_MUL_MAT_ID => product::kernel::<L>(out),
        sys::GGML_OP_FLASH_ATTN_EXT => attention::kernel::<L>(out),
        _ => None,
    }
}

fn right_kernel(out: &sys::ggml_tensor) -> Option<Kernel> {
    kernel::<Widest>(out).filter(|kernel| !trial::is_reference(out) && !WRONG.contains(&kernel.kind))
}

/// Every thread decides alike.
fn kernel_in_use(out: &sys::ggml_tensor) -> Option<Kernel> {
    let (kernel, slower) = (right_kernel(out)?, SLOWER.get()?);
    let (is_slower, tokens) = match (kernel.kind, out.op) {
        (Kind::Attention, _) => (slower.attention, out.ne[2]),
        (_, sys::GGML_OP_MUL_MAT_ID) => (slower.product, out.ne[2]),
        _ => (slower.product, out.ne[1] * out.ne[2]),
    };
    (!is_slower || tokens <= MOST_DRAFTED).then_some(kernel)
}

#[unsafe(no_mangle)]
extern "C" fn hestia_kernel_covers(out: &sys::ggml_tensor) -> bool {
    right_kernel(out).is_some()
}

#[unsafe(no_mangle)]
extern "C" fn hestia_kernel_plan(out: &sys::ggml_tensor, scratch: &mut usize) -> bool {
    kernel_in_use(out).map(|kernel| *scratch = kernel.scratch).is_some()
}

/// # Safety
///
/// For ggml's threads to call, as they run a graph that `hestia_kernel_plan` has been asked about.
#[unsafe(no_mangle)]
unsafe extern "C" fn hestia_kernel_run(team: &Team, out: &sys::ggml_tensor) -> bool {
    // SAFETY: as the caller promises.
    kernel_in_use(out).map(|kernel| unsafe { (kernel.run)(team, out) }).is_some()
}
