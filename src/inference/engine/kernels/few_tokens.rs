//! Rows of the two commonest formats times a few tokens, with the same results as `product` gets.
//!
//! So few tokens do not repay turning rows into lanes. What they wait for is memory, which delivers half as much again
//! when it is read in several distant places at once.

use std::arch::x86_64::*;
use std::array::from_fn;
use std::ops::Range;

use super::blocks::{Activations, Format, Q4, Q6};
use super::levels::Level;
use super::unrolled;

/// The rows that are read at once, each from its own part of a range.
const STREAMS: usize = 4;
/// How far ahead in each of them weights are asked for, in bytes. The processor's own guess stops at the end of a page.
const AHEAD: usize = 1024;

/// Each is a shuffle that copies one factor to all lanes.
static SPREADS: [[u16; 16]; 8] =
    [[0x100; _], [0x302; _], [0x504; _], [0x706; _], [0x908; _], [0xb0a; _], [0xd0c; _], [0xf0e; _]];

/// More tokens are sooner done in lanes, and the more so the wider a level's vectors are.
pub const fn covers<L: Level, F: Format>(tokens: usize) -> bool {
    (F::BITS == Q4::BITS || F::BITS == Q6::BITS) && tokens * L::LANES <= 32
}

pub struct Matrix {
    pub first: *const u8,
    pub stride: usize,
    pub blocks: usize,
}

#[derive(Clone, Copy)]
pub struct Token {
    /// Its first block, after which each is `step` further on.
    pub activations: *const Activations,
    pub step: usize,
    /// A number for each row of the matrix.
    pub results: *mut f32,
}

// SAFETY, for this file: every read stays within a block, and each build with kernels has AVX2.

/// # Safety
///
/// The format and the tokens are covered, and they and the matrix have these rows and as many blocks.
pub unsafe fn multiply<F: Format>(matrix: &Matrix, rows: Range<usize>, tokens: &[Token]) {
    let all = [times::<F, 1>, times::<F, 2>, times::<F, 3>, times::<F, 4>];
    unsafe { all[tokens.len() - 1](matrix, rows, tokens) }
}

#[inline(never)]
unsafe fn times<F: Format, const COUNT: usize>(matrix: &Matrix, rows: Range<usize>, tokens: &[Token]) {
    let (tokens, length): ([_; COUNT], _) = (from_fn(|at| tokens[at]), rows.len().div_ceil(STREAMS));
    for first in rows.start..rows.start + length {
        // Past the end, the last row is worked out again.
        let own: [_; STREAMS] = from_fn(|stream| (first + stream * length).min(rows.end - 1));
        unsafe {
            let mut totals = [_mm256_setzero_ps(); COUNT];
            for at in 0..matrix.blocks {
                let blocks = own.map(|row| matrix.first.add(row * matrix.stride + at * F::BYTES));
                // Into the nearest cache, which is faster here than the one that `fetch` fills.
                for block in blocks {
                    for line in 0..F::BYTES.div_ceil(64) {
                        _mm_prefetch::<_MM_HINT_T0>(block.wrapping_add(AHEAD + 64 * line).cast());
                    }
                }
                add_blocks::<F, COUNT>(
                    blocks,
                    tokens.map(|token| &*token.activations.add(at * token.step)),
                    &mut totals,
                );
            }
            for (token, totals) in tokens.iter().zip(totals) {
                let totals = std::mem::transmute::<__m256, [[f32; 2]; STREAMS]>(totals);
                own.iter().zip(totals).for_each(|(row, [total, _])| token.results.add(*row).write(total));
            }
        }
    }
}

/// Each stream has two lanes. The first has its products and then its total, and the second its shifts.
#[inline(always)]
unsafe fn add_blocks<F: Format, const COUNT: usize>(
    blocks: [*const u8; STREAMS],
    tokens: [&Activations; COUNT],
    totals: &mut [__m256; COUNT],
) {
    unsafe {
        let pair = |first: usize| Pair {
            blocks: [blocks[first], blocks[first + 2]],
            tokens: tokens.map(unknown),
            spreads: unknown(&SPREADS),
            sums: [_mm256_setzero_si256(); COUNT],
        };
        let (first, second) = (pair(0).parts::<F>(), pair(1).parts::<F>());
        let scales = scales::<F>(blocks);
        for at in 0..COUNT {
            let (a, b) = (first[at], second[at]);
            let sums = _mm256_add_epi32(_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b));
            let sums = _mm256_cvtepi32_ps(sums);
            let own = _mm256_fmsub_ps(sums, scales, _mm256_movehdup_ps(_mm256_mul_ps(sums, scales)));
            totals[at] = _mm256_fmadd_ps(own, _mm256_set1_ps(tokens[at].scale), totals[at]);
        }
    }
}

/// What each block's products are multiplied by, and what its shifts are before they are subtracted.
#[inline(always)]
unsafe fn scales<F: Format>(blocks: [*const u8; STREAMS]) -> __m256 {
    unsafe {
        let [a, b, c, d] = blocks.map(|block| read(block, if F::BITS == Q4::BITS { 0 } else { F::BYTES - 4 }));
        let both = _mm256_cvtph_ps(_mm_setr_epi32(a, b, c, d));
        if F::BITS == Q4::BITS {
            return both;
        }
        _mm256_mul_ps(_mm256_movehdup_ps(both), _mm256_setr_ps(1.0, 32.0, 1.0, 32.0, 1.0, 32.0, 1.0, 32.0))
    }
}

#[inline(always)]
unsafe fn read<T>(block: *const u8, at: usize) -> T {
    unsafe { block.add(at).cast::<T>().read_unaligned() }
}

#[inline(always)]
unsafe fn bits(x: __m256i, mask: i8) -> __m256i {
    unsafe { _mm256_and_si256(x, _mm256_set1_epi8(mask)) }
}

/// Two blocks, one in each side of every vector.
struct Pair<'a, const COUNT: usize> {
    blocks: [*const u8; 2],
    tokens: [&'a Activations; COUNT],
    spreads: &'a [[u16; 16]; 8],
    sums: [__m256i; COUNT],
}

impl<const COUNT: usize> Pair<'_, COUNT> {
    /// For each token, the sums of its products and of its shifts by turns.
    #[inline(always)]
    unsafe fn parts<F: Format>(mut self) -> [__m256i; COUNT] {
        unsafe {
            let shifts = if F::BITS == Q4::BITS { self.q4() } else { self.q6() };
            for (sum, token) in self.sums.iter_mut().zip(self.tokens) {
                // In the order of `Activations::sums`.
                let part = |half: usize| {
                    let order = _mm_setr_epi8(0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15);
                    let shifts = _mm256_shuffle_epi8(shifts[half], _mm256_broadcastsi128_si256(order));
                    _mm256_madd_epi16(shifts, twice(token.sums.as_ptr().cast(), 16 * half))
                };
                let shifted = if F::BITS == Q4::BITS { part(0) } else { _mm256_add_epi32(part(0), part(1)) };
                *sum = _mm256_add_epi32(_mm256_unpacklo_epi32(*sum, shifted), _mm256_unpackhi_epi32(*sum, shifted));
            }
            self.sums
        }
    }

    #[inline(always)]
    unsafe fn read(&self, at: usize) -> __m256i {
        unsafe { _mm256_loadu2_m128i(self.blocks[1].add(at).cast(), self.blocks[0].add(at).cast()) }
    }

    /// Adds the products of a group, which has `RUNS` of sixteen weights. `factors` has its own and seven others.
    #[inline(always)]
    unsafe fn add<const RUNS: usize>(&mut self, group: usize, weights: [__m256i; RUNS], factors: __m256i) {
        unsafe {
            let factor = _mm256_shuffle_epi8(factors, read(self.spreads.as_ptr().cast(), group % 8 * 32));
            for (sum, token) in self.sums.iter_mut().zip(self.tokens) {
                let dot = |run: usize| {
                    _mm256_maddubs_epi16(weights[run], twice(token.bytes.as_ptr().cast(), 16 * (RUNS * group + run)))
                };
                let dots = (1..RUNS).fold(dot(0), |dots, run| _mm256_add_epi16(dots, dot(run)));
                *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(dots, factor));
                // Free to reorder the additions, the compiler would run out of registers.
                std::arch::asm!("/* {} */", inout(ymm_reg) * sum, options(nomem, nostack, preserves_flags));
            }
        }
    }

    /// Gives the shifts, eight in a vector.
    #[inline(always)]
    unsafe fn q4(&mut self) -> [__m256i; 2] {
        unsafe {
            let (head, zero) = (self.read(0), _mm256_setzero_si256());
            let words = |a: i32, b: i32, c: i32, d: i32| _mm256_setr_epi32(a, b, c, d, a, b, c, d);
            let low = _mm256_srlv_epi32(_mm256_shuffle_epi32::<0b11_10_11_01>(head), words(0, 0, 0, 4));
            let high = _mm256_srli_epi32::<2>(_mm256_shuffle_epi32::<0b10_10_01_01>(head));
            let six = _mm256_or_si256(
                _mm256_and_si256(low, words(0x3f3f_3f3f, 0x0f0f_0f0f, 0x3f3f_3f3f, 0x0f0f_0f0f)),
                _mm256_and_si256(high, words(0, 0x3030_3030, 0, 0x3030_3030)),
            );
            let factors = _mm256_unpacklo_epi8(six, zero);
            unrolled(
                4,
                #[inline(always)]
                |quarter| {
                    let (a, b) = (self.read(16 + 32 * quarter), self.read(32 + 32 * quarter));
                    self.add(2 * quarter, [bits(a, 0x0f), bits(b, 0x0f)], factors);
                    let (a, b) = (_mm256_srli_epi16::<4>(a), _mm256_srli_epi16::<4>(b));
                    self.add(2 * quarter + 1, [bits(a, 0x0f), bits(b, 0x0f)], factors);
                },
            );
            [_mm256_unpackhi_epi8(six, zero), zero]
        }
    }

    #[inline(always)]
    unsafe fn q6(&mut self) -> [__m256i; 2] {
        unsafe {
            let groups = self.read(192);
            let factors = [
                _mm256_srai_epi16::<8>(_mm256_unpacklo_epi8(groups, groups)),
                _mm256_srai_epi16::<8>(_mm256_unpackhi_epi8(groups, groups)),
            ];
            unrolled(
                4,
                #[inline(always)]
                |part| {
                    let (half, side, high) = (part / 2, part % 2, self.read(128 + 16 * part));
                    let (a, b) = (self.read(64 * half + 16 * side), self.read(64 * half + 32 + 16 * side));
                    let joined = |low, high| [_mm256_or_si256(bits(low, 0x0f), bits(high, 0x30))];
                    let (first, own) = (8 * half + side, factors[half]);
                    self.add(first, joined(a, _mm256_slli_epi16::<4>(high)), own);
                    self.add(first + 2, joined(b, _mm256_slli_epi16::<2>(high)), own);
                    self.add(first + 4, joined(_mm256_srli_epi16::<4>(a), high), own);
                    self.add(first + 6, joined(_mm256_srli_epi16::<4>(b), _mm256_srli_epi16::<2>(high)), own);
                },
            );
            factors
        }
    }
}

/// Sixteen bytes, in each side.
#[inline(always)]
unsafe fn twice(bytes: *const u8, at: usize) -> __m256i {
    unsafe { _mm256_broadcastsi128_si256(read(bytes, at)) }
}

/// Has the compiler read this afresh. It would copy what it has read before to the stack, and do a known shuffle in two steps.
#[inline(always)]
fn unknown<T>(known: &T) -> &T {
    let mut place = std::ptr::from_ref(known);
    unsafe {
        std::arch::asm!("/* {} */", inout(reg) place, options(readonly, nostack, preserves_flags));
        &*place
    }
}
