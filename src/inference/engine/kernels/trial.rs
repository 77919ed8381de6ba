//! Setting the kernels against ggml's own code on this machine, for their answers and for their speed.

use std::ffi::CStr;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use half::f16;
use llama_cpp_sys_2 as sys;
use serde::{Deserialize, Serialize};

use super::levels::Widest;
use super::{Kernel, Team, kernel};
use crate::inference::models::Machine;

pub type Tensor = *mut sys::ggml_tensor;
pub type Choose = fn(&sys::ggml_tensor) -> Option<Kernel>;

pub const QUANTS: [sys::ggml_type; 5] =
    [sys::GGML_TYPE_Q2_K, sys::GGML_TYPE_Q3_K, sys::GGML_TYPE_Q4_K, sys::GGML_TYPE_Q5_K, sys::GGML_TYPE_Q6_K];
/// An operation of this name is left to ggml.
const REFERENCE: &CStr = c"hestia's reference";
/// ggml has to be this many times as fast to be chosen, so that noise does not choose.
const MARGIN: f64 = 1.2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Product(sys::ggml_type),
    Attention,
}

impl Kind {
    /// How far from ggml's an answer may be, as a share of its size. ggml's attention sums in half precision.
    pub fn tolerance(self) -> f32 {
        if self == Self::Attention { 1e-2 } else { 1e-3 }
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            // SAFETY: each type has a static name.
            Self::Product(kind) => unsafe { CStr::from_ptr(sys::ggml_type_name(*kind)) }.to_string_lossy().fmt(out),
            Self::Attention => "attention".fmt(out),
        }
    }
}

pub fn is_reference(out: &sys::ggml_tensor) -> bool {
    // SAFETY: ggml ends every name with a NUL.
    unsafe { CStr::from_ptr(out.name.as_ptr()) == REFERENCE }
}

pub struct Graph {
    pub context: *mut sys::ggml_context,
    pub random: fastrand::Rng,
}

// SAFETY, for the rest of this file: every tensor lives in the graph's context, and is read and written within its size.
impl Graph {
    pub fn new(seed: u64) -> Self {
        let params = sys::ggml_init_params { mem_size: 64 << 20, mem_buffer: null_mut(), no_alloc: false };
        Self { context: unsafe { sys::ggml_init(params) }, random: fastrand::Rng::with_seed(seed) }
    }

    pub fn filled(&self, kind: sys::ggml_type, [a, b, c]: [i64; 3], number: impl FnMut(i64) -> f32) -> Tensor {
        let numbers: Vec<_> = (0..a * b * c).map(number).collect();
        unsafe {
            let tensor = sys::ggml_new_tensor_3d(self.context, kind, a, b, c);
            sys::ggml_quantize_chunk(kind, numbers.as_ptr(), (*tensor).data, 0, b * c, a, null());
            tensor
        }
    }

    /// Its groups of numbers differ in size, and lean to one side.
    pub fn tensor(&mut self, kind: sys::ggml_type, shape: [i64; 3]) -> Tensor {
        let mut random = self.random.fork();
        self.filled(kind, shape, |at| (random.f32() - 0.4) * (1 + at / 16 % 5) as f32)
    }

    pub fn product(&mut self, kind: sys::ggml_type, width: i64, rows: i64, tokens: i64) -> Tensor {
        let (weights, input) =
            (self.tensor(kind, [width, rows, 1]), self.tensor(sys::GGML_TYPE_F32, [width, tokens, 1]));
        unsafe { sys::ggml_mul_mat(self.context, weights, input) }
    }

    /// `heads` are the queries' and the cache's. The mask hides another sequence's cells, the future and some holes.
    pub fn attention(
        &mut self,
        kind: sys::ggml_type,
        widths: [i64; 2],
        heads: [i64; 2],
        tokens: i64,
        cells: i64,
    ) -> Tensor {
        let queries = self.tensor(sys::GGML_TYPE_F32, [widths[0], tokens, heads[0]]);
        let [keys, values] = widths.map(|width| self.tensor(kind, [width, cells, heads[1]]));
        let mut random = self.random.fork();
        let mask = self.filled(sys::GGML_TYPE_F16, [cells, tokens, 1], |at| {
            let (cell, first) = (at % cells, cells / 6);
            let is_hidden = cell < first || cell > cells * 2 / 3 + at / cells || cell > first && random.u8(..4) == 0;
            f32::from(if is_hidden { f16::NEG_INFINITY } else { f16::ZERO })
        });
        let scale = (widths[0] as f32).sqrt().recip();
        unsafe { sys::ggml_flash_attn_ext(self.context, queries, keys, values, mask, scale, 0.0, 0.0) }
    }

    /// Has ggml run the operation, and gives its numbers and the time that they took.
    pub fn run(&self, out: Tensor, threads: i32) -> (Vec<f32>, Duration) {
        unsafe {
            let graph = sys::ggml_new_graph_custom(self.context, 16, false);
            sys::ggml_build_forward_expand(graph, out);
            let mut plan = sys::ggml_graph_plan(graph, threads, null_mut());
            let mut scratch = vec![0_u64; plan.work_size.div_ceil(8)];
            plan.work_data = scratch.as_mut_ptr().cast();
            answer(out, || _ = sys::ggml_graph_compute(graph, &raw mut plan))
        }
    }

    pub fn reference(&self, out: Tensor) -> (Vec<f32>, Duration) {
        let answer = self.run(unsafe { sys::ggml_set_name(out, REFERENCE.as_ptr()) }, 1);
        unsafe { sys::ggml_set_name(out, c"".as_ptr()) };
        answer
    }

    /// How far our answer is from ggml's, as a share of its size. `None` if the operation is declined.
    pub fn error(&self, out: Tensor, choose: Choose) -> Option<f32> {
        let (theirs, ours) = (self.reference(out).0, own(out, choose)?.0);
        let apart: f32 = ours.iter().zip(&theirs).map(|(a, b)| (a - b).powi(2)).sum();
        Some((apart / theirs.iter().map(|x| x * x).sum::<f32>()).sqrt())
    }

    fn is_slower(&self, out: Tensor) -> bool {
        let times = (0..5).filter_map(|_| Some((own(out, kernel::<Widest>)?.1, self.reference(out).1)));
        let best = times.reduce(|best, next| (best.0.min(next.0), best.1.min(next.1)));
        best.is_some_and(|(ours, theirs)| ours > theirs.mul_f64(MARGIN))
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        unsafe { sys::ggml_free(self.context) }
    }
}

/// What `work` leaves unwritten is not a number.
fn answer(out: Tensor, work: impl FnOnce()) -> (Vec<f32>, Duration) {
    unsafe { (*out).data.write_bytes(0xff, sys::ggml_nbytes(out)) };
    let began = Instant::now();
    work();
    let took = began.elapsed();
    (unsafe { std::slice::from_raw_parts((*out).data.cast(), sys::ggml_nelements(out) as usize) }.to_vec(), took)
}

pub fn own(out: Tensor, choose: Choose) -> Option<(Vec<f32>, Duration)> {
    let kernel = choose(unsafe { &*out })?;
    let mut scratch = vec![0_u64; kernel.scratch.div_ceil(8)];
    let alone = Team { index: 0, size: 1, _scratch_size: 0, scratch: scratch.as_mut_ptr().cast(), pool: null_mut() };
    Some(answer(out, || unsafe { (kernel.run)(&alone, &*out) }))
}

/// The kernels whose answers are not ggml's. It takes a few milliseconds.
pub fn wrong(choose: Choose) -> Vec<Kind> {
    let mut graph = Graph::new(1);
    // One token and several are worked out by different code.
    let products = QUANTS.map(|kind| [1, 5].map(|tokens| (Kind::Product(kind), graph.product(kind, 256, 33, tokens))));
    let caches = [sys::GGML_TYPE_F16, sys::GGML_TYPE_Q8_0];
    let attentions = caches.map(|kind| (Kind::Attention, graph.attention(kind, [64; 2], [4, 2], 3, 96)));
    let is_right = |kind: Kind, out| graph.error(out, choose).is_some_and(|error| error < kind.tolerance());
    let all = products.into_iter().flatten().chain(attentions);
    let mut wrong: Vec<_> = all.filter_map(|(kind, out)| (!is_right(kind, out)).then_some(kind)).collect();
    wrong.dedup();
    wrong
}

/// Where ggml reads a prompt faster than the kernels do.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Slower {
    /// The build and the processor that this holds for.
    found_on: String,
    pub product: bool,
    pub attention: bool,
}

impl Slower {
    /// Measures it, unless `file` has it. Where that cannot be written, the next process measures again.
    pub fn kept_in(file: &Path) -> Self {
        let level = std::any::type_name::<Widest>();
        let found_on = format!("{} with {level}, {}", env!("CARGO_PKG_VERSION"), Machine::description());
        let kept = std::fs::read(file).ok().and_then(|bytes| serde_json::from_slice::<Self>(&bytes).ok());
        kept.filter(|kept| kept.found_on == found_on).unwrap_or_else(|| {
            let mut graph = Graph::new(1);
            let product = graph.product(sys::GGML_TYPE_Q4_K, 1024, 512, 128);
            let attention = graph.attention(sys::GGML_TYPE_F16, [128; 2], [4, 1], 64, 1024);
            let found = Self { found_on, product: graph.is_slower(product), attention: graph.is_slower(attention) };
            let _ = serde_json::to_vec(&found).map(|bytes| crate::base::config::replace(file, &bytes));
            found
        })
    }
}
