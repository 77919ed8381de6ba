//! The kernels' parts for AVX2.

mod blocks;
pub mod floats;

use std::arch::x86_64::*;

use blocks::Half;
pub use blocks::{Activations, Format, Q2, Q3, Q4, Q5, Q6};
use floats::{Floats, fmadd, fnmadd, mul, splat, total};

use super::product::fetch_ahead;

/// `activations` holds each block for all `TOKENS` in turn. The strides are in bytes, to the next row and the next token.
pub unsafe fn two_rows<F: Format, const TOKENS: usize>(
    first: *const u8,
    row_stride: usize,
    activations: &[Activations],
    results: *mut f32,
    token_stride: usize,
) {
    // SAFETY: the caller has two rows of as many blocks as `activations`, and room for the results.
    unsafe {
        let mut totals = [[splat(0.0); TOKENS]; 2];
        for (block, tokens) in activations.as_chunks::<TOKENS>().0.iter().enumerate() {
            fetch_ahead::<F>(first, row_stride, block);
            for (row, totals) in totals.iter_mut().enumerate() {
                // Seeing that both rows read the same activations, the compiler would copy them to the stack.
                let tokens = std::hint::black_box(tokens);
                let weights = first.add(row * row_stride + block * F::BYTES);
                add_half::<F, TOKENS>(F::half(weights, 0), tokens, 0, totals);
                add_half::<F, TOKENS>(F::half(weights, 1), tokens, 1, totals);
            }
        }
        for token in 0..TOKENS {
            results.byte_add(token * token_stride).cast::<[f32; 2]>().write(totals.map(|row| total(row[token])));
        }
    }
}

#[inline(always)]
fn add_half<F: Format, const TOKENS: usize>(
    weights: Half,
    tokens: &[Activations; TOKENS],
    half: usize,
    totals: &mut [Floats; TOKENS],
) {
    for (token, total) in tokens.iter().zip(totals) {
        let token = &token.0[half];
        // SAFETY: this module is built only for these instructions.
        let dot = unsafe {
            let product = |v: usize| _mm256_maddubs_epi16(weights.bytes[v], token.bytes[v]);
            let widen = |sums| _mm256_madd_epi16(sums, _mm256_set1_epi16(1));
            let (a, b) = (_mm256_add_epi16(product(0), product(1)), _mm256_add_epi16(product(2), product(3)));
            // Sixteen bits hold eight products of five-bit weights, and four of six-bit ones.
            _mm256_cvtepi32_ps(if F::BITS > 5 {
                _mm256_add_epi32(widen(a), widen(b))
            } else {
                widen(_mm256_add_epi16(a, b))
            })
        };
        *total = fmadd(dot, mul(weights.scale, token.scale), fnmadd(weights.offset, token.offset, *total));
    }
}
