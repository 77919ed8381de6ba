//! The kernels' parts for AVX-512 with VNNI.

mod blocks;
pub mod floats;

use std::arch::x86_64::*;

pub use blocks::{Activations, Format, Q2, Q3, Q4, Q5, Q6};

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
        let mut totals = [[_mm512_setzero_ps(); 2]; TOKENS];
        for (block, tokens) in activations.as_chunks::<TOKENS>().0.iter().enumerate() {
            fetch_ahead::<F>(first, row_stride, block);
            let rows = [F::read(first.add(block * F::BYTES)), F::read(first.add(row_stride + block * F::BYTES))];
            for (token, totals) in tokens.iter().zip(&mut totals) {
                for (row, total) in rows.iter().zip(totals) {
                    let dot = (0..4)
                        .fold(_mm512_setzero_si512(), |dot, v| _mm512_dpbusd_epi32(dot, row.bytes[v], token.bytes[v]));
                    let scaled =
                        _mm512_fmadd_ps(_mm512_cvtepi32_ps(dot), _mm512_mul_ps(row.scale, token.scale), *total);
                    *total = _mm512_fnmadd_ps(row.offset, token.sum, scaled);
                }
            }
        }
        for (token, [one, other]) in totals.into_iter().enumerate() {
            let both = [_mm512_reduce_add_ps(one), _mm512_reduce_add_ps(other)];
            results.byte_add(token * token_stride).cast::<[f32; 2]>().write(both);
        }
    }
}
