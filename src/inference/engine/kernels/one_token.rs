//! A row of the two commonest formats times one token, with the same result as `product` gets.
//!
//! One token does not repay turning rows into lanes, and memory delivers a single row sooner than several.

use std::arch::x86_64::*;

use super::blocks::{Activations, Format, Q4, Q6};
use super::fetch;

/// How far ahead weights are asked for from memory, in bytes.
const AHEAD: usize = 4096;

/// A block's products times their factors, its sums times their shifts, and the scale and the offset of those two.
type Parts = (__m256i, __m256i, [f32; 2]);

pub const fn covers<F: Format>() -> bool {
    F::BITS == Q4::BITS || F::BITS == Q6::BITS
}

// SAFETY, for this file: every read stays within a block, and each build with kernels has AVX2.

/// # Safety
///
/// The format is covered, and `row` has a block for each of the `activations`.
#[inline(always)]
pub unsafe fn times<'a, F: Format>(row: *const u8, activations: impl Iterator<Item = &'a Activations>) -> f32 {
    let mut total = 0.0_f32;
    for (at, token) in activations.enumerate() {
        unsafe {
            let block = row.add(at * F::BYTES);
            (0..F::BYTES.div_ceil(64)).for_each(|line| fetch(block.wrapping_add(AHEAD + 64 * line).cast()));
            let (sum, shifted, [scale, offset]) = if F::BITS == Q4::BITS { q4(block, token) } else { q6(block, token) };
            let both = _mm256_add_epi32(_mm256_unpacklo_epi32(sum, shifted), _mm256_unpackhi_epi32(sum, shifted));
            let both = _mm_add_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256::<1>(both));
            let both = _mm_cvtepi32_ps(_mm_add_epi32(both, _mm_unpackhi_epi64(both, both)));
            let own = _mm_cvtss_f32(both).mul_add(scale, _mm_cvtss_f32(_mm_movehdup_ps(both)) * offset);
            total = own.mul_add(token.scale, total);
        }
    }
    total
}

#[inline(always)]
unsafe fn read<T>(block: *const u8, at: usize) -> T {
    unsafe { block.add(at).cast::<T>().read_unaligned() }
}

#[inline(always)]
unsafe fn bits(x: __m256i, mask: i8) -> __m256i {
    unsafe { _mm256_and_si256(x, _mm256_set1_epi8(mask)) }
}

/// Adds the `run`th 32 products to `sum`. Each side of `factors` has those for its sixteen of every run.
#[inline(always)]
unsafe fn add_run(sum: __m256i, weights: __m256i, token: &Activations, factors: __m256i, run: usize) -> __m256i {
    unsafe {
        let dots = _mm256_maddubs_epi16(weights, read(token.bytes.as_ptr().cast(), 32 * run));
        let factor = _mm256_shuffle_epi8(factors, _mm256_set1_epi16(0x0100 + 0x0202 * run as i16));
        _mm256_add_epi32(sum, _mm256_madd_epi16(dots, factor))
    }
}

/// The groups that Q4_K lacks have sums of zero.
#[inline(always)]
unsafe fn shifted(shifts: __m128i, token: &Activations) -> __m256i {
    unsafe {
        let paired = _mm_shuffle_epi8(shifts, _mm_setr_epi8(0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15));
        _mm256_madd_epi16(_mm256_cvtepi8_epi16(paired), read(token.sums.as_ptr().cast(), 0))
    }
}

#[inline(always)]
unsafe fn q4(block: *const u8, token: &Activations) -> Parts {
    const EVERY_BYTE: u64 = u64::MAX / 255;
    unsafe {
        let (first, low) = (read::<u64>(block, 4), u64::from(read::<u32>(block, 12)));
        let last = (low | low << 28) & (15 * EVERY_BYTE) | (first >> 2) & (48 * EVERY_BYTE);
        let six =
            _mm_unpacklo_epi32(_mm_cvtsi64_si128((first & (63 * EVERY_BYTE)) as i64), _mm_cvtsi64_si128(last as i64));
        let (factors, mut sum) = (_mm256_cvtepi8_epi16(_mm_unpacklo_epi64(six, six)), _mm256_setzero_si256());
        for quarter in 0..4 {
            let both = read(block, 16 + 32 * quarter);
            sum = add_run(sum, bits(both, 0x0f), token, factors, 2 * quarter);
            sum = add_run(sum, bits(_mm256_srli_epi16::<4>(both), 0x0f), token, factors, 2 * quarter + 1);
        }
        let scales = _mm_cvtph_ps(_mm_cvtsi32_si128(read(block, 0)));
        (
            sum,
            shifted(_mm_unpackhi_epi64(six, six), token),
            [_mm_cvtss_f32(scales), -_mm_cvtss_f32(_mm_movehdup_ps(scales))],
        )
    }
}

#[inline(always)]
unsafe fn q6(block: *const u8, token: &Activations) -> Parts {
    unsafe {
        let (groups, mut sum) = (read(block, 192), _mm256_setzero_si256());
        let sided = _mm_shuffle_epi8(groups, _mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15));
        for half in 0..2 {
            let (first, second, high) =
                (read(block, 64 * half), read(block, 64 * half + 32), read(block, 128 + 32 * half));
            let runs = [
                (first, _mm256_slli_epi16::<4>(high)),
                (second, _mm256_slli_epi16::<2>(high)),
                (_mm256_srli_epi16::<4>(first), high),
                (_mm256_srli_epi16::<4>(second), _mm256_srli_epi16::<2>(high)),
            ];
            for (run, (low, high)) in (4 * half..).zip(runs) {
                let weights = _mm256_or_si256(bits(low, 0x0f), bits(high, 0x30));
                sum = add_run(sum, weights, token, _mm256_cvtepi8_epi16(sided), run);
            }
        }
        let scale = _mm_cvtss_f32(_mm_cvtph_ps(_mm_cvtsi32_si128(read::<u16>(block, 208).into())));
        (sum, shifted(groups, token), [scale, scale * -32.0])
    }
}
