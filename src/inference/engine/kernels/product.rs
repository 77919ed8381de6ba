//! K-quant weights times a few tokens' activations. Each block of weights is read and unpacked once for many tokens.

use llama_cpp_sys_2 as sys;

use super::Team;
use super::wide::{Activations, Format, Q2, Q3, Q4, Q5, Q6, two_rows};

pub const BLOCK: usize = 256;
/// Past this, llama.cpp's tiled product is as fast on recent processors, and shares more of its work among the threads.
const MOST_TOKENS: usize = 32;
/// As many tokens as there are registers for, with two rows of weights.
const GROUP: usize = 4;
/// Rows that a thread takes at a time.
const CHUNK: usize = 64;
/// How far ahead weights are asked for from memory, in bytes.
const AHEAD: usize = 4096;

/// # Safety
///
/// As for `super::compute`, with `out` a matrix product.
pub unsafe fn compute(team: &Team, out: &sys::ggml_tensor) -> bool {
    // SAFETY: a product has two sources, and their shapes are checked before any data is read.
    unsafe {
        let (weights, input) = (&*out.src[0], &*out.src[1]);
        let is_plain = input.type_ == sys::GGML_TYPE_F32 && input.nb[0] == 4 && input.ne[2..] == [1, 1];
        if !is_plain || weights.ne[1] % 2 != 0 || input.ne[1] as usize > MOST_TOKENS {
            return false;
        }
        match weights.type_ {
            sys::GGML_TYPE_Q2_K => multiply::<Q2>(team, weights, input, out),
            sys::GGML_TYPE_Q3_K => multiply::<Q3>(team, weights, input, out),
            sys::GGML_TYPE_Q4_K => multiply::<Q4>(team, weights, input, out),
            sys::GGML_TYPE_Q5_K => multiply::<Q5>(team, weights, input, out),
            sys::GGML_TYPE_Q6_K => multiply::<Q6>(team, weights, input, out),
            _ => return false,
        }
    }
    true
}

unsafe fn multiply<F: Format>(
    team: &Team,
    weights: &sys::ggml_tensor,
    input: &sys::ggml_tensor,
    out: &sys::ggml_tensor,
) {
    let (blocks, rows, tokens) = (weights.ne[0] as usize / BLOCK, weights.ne[1] as usize, input.ne[1] as usize);
    let size = tokens.div_ceil(tokens.div_ceil(GROUP));
    let groups = || (0..tokens).step_by(size).map(|first| first..tokens.min(first + size));
    // SAFETY: every index is within the tensors' shapes, and no two threads are dealt the same rows.
    unsafe {
        let mut activations = Vec::with_capacity(blocks * tokens);
        for group in groups() {
            for block in 0..blocks {
                let numbers = |token| &*input.data.byte_add(token * input.nb[1]).cast::<[f32; BLOCK]>().add(block);
                activations.extend(group.clone().map(|token| Activations::new(numbers(token))));
            }
        }
        team.share(rows.div_ceil(CHUNK), |chunk| {
            for group in groups() {
                let two_rows =
                    [two_rows::<F, 1>, two_rows::<F, 2>, two_rows::<F, 3>, two_rows::<F, 4>][group.len() - 1];
                let activations = &activations[group.start * blocks..group.end * blocks];
                for row in (chunk * CHUNK..rows.min((chunk + 1) * CHUNK)).step_by(2) {
                    let results = out.data.byte_add(group.start * out.nb[1]).cast::<f32>().add(row);
                    two_rows(
                        weights.data.byte_add(row * weights.nb[1]).cast(),
                        weights.nb[1],
                        activations,
                        results,
                        out.nb[1],
                    );
                }
            }
        });
    }
}

/// Asks memory for the weights that lie some way after this block of two rows.
#[inline(always)]
pub fn fetch_ahead<F: Format>(first: *const u8, row_stride: usize, block: usize) {
    let ahead = first.wrapping_add(2 * (row_stride + block * F::BYTES) + AHEAD);
    for line in 0..(2 * F::BYTES).div_ceil(64) {
        super::fetch(ahead.wrapping_add(64 * line).cast());
    }
}
