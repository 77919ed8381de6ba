//! Blocks of 256 numbers, weights or activations, brought into one layout of two halves.
//!
//! Each lane of a half stands for one group of sixteen numbers: vector `v` of four holds four of them, a byte each, from the
//! group's `4 v`th on. A lane's products then have a single scale. The groups are dealt out so that no shuffle has to cross
//! the middle of a vector.

use std::arch::x86_64::*;
use std::array::from_fn;
use std::mem::transmute;

use super::floats::{self, Floats, div, max, mul, splat, sub};
use crate::inference::engine::kernels::product::BLOCK;

type Vectors = [__m256i; 4];

/// A weight is `scale * byte - offset`. An activation is `scale * byte`, and there `offset` adds up those of a lane.
#[derive(Clone, Copy)]
pub struct Half {
    pub bytes: Vectors,
    pub scale: Floats,
    pub offset: Floats,
}

#[derive(Clone, Copy)]
pub struct Activations(pub [Half; 2]);

#[inline(always)]
fn group(half: usize, lane: usize) -> usize {
    lane % 4 * 4 + 2 * half + lane / 4
}

impl Activations {
    pub fn new(numbers: &[f32; BLOCK]) -> Self {
        // SAFETY: every load stays within the block, and this module is built only for these instructions.
        Self(from_fn(|half| unsafe {
            let load =
                |lane: usize, v: usize| _mm_loadu_si128(numbers[16 * group(half, lane) + 4 * v..].as_ptr().cast());
            let columns: [[Floats; 4]; 4] = from_fn(|v| {
                transposed(from_fn(|lane| _mm256_set_m128i(load(lane + 4, v), load(lane, v))))
                    .map(|x| _mm256_castsi256_ps(x))
            });
            let top = columns.as_flattened().iter().fold(splat(1e-30), |top, x| max(top, max(*x, sub(splat(0.0), *x))));
            let (factor, scale) = (div(splat(127.0), top), div(top, splat(127.0)));
            let whole = columns.map(|four| four.map(|x| _mm256_cvtps_epi32(mul(x, factor))));
            let sum = whole.as_flattened().iter().fold(lanes(|_| 0), |sum, x| _mm256_add_epi32(sum, *x));
            let place = |x, at: usize| _mm256_sllv_epi32(_mm256_and_si256(x, lanes(|_| 0xff)), lanes(|_| 8 * at));
            let bytes =
                whole.map(|four| (0..4).fold(lanes(|_| 0), |all, at| _mm256_or_si256(all, place(four[at], at))));
            Half { bytes, scale, offset: mul(scale, _mm256_cvtepi32_ps(sum)) }
        }))
    }
}

/// One of ggml's `block_q*_K`.
pub trait Format {
    const BYTES: usize;
    const BITS: u32;

    /// `block` has to point to `BYTES` bytes.
    unsafe fn half(block: *const u8, half: usize) -> Half;
}

#[inline(always)]
fn lanes(value: impl Fn(usize) -> usize) -> __m256i {
    // SAFETY: the two types have the same size, and any bits are valid for both.
    unsafe { transmute::<[u32; 8], __m256i>(from_fn(|lane| value(lane) as u32)) }
}

#[inline(always)]
fn each([a, b, c, d]: Vectors, change: impl Fn(__m256i) -> __m256i) -> Vectors {
    [change(a), change(b), change(c), change(d)]
}

instructions! {
    /// Swaps vectors for lanes, on each side of the middle.
    transposed(x: Vectors) -> Vectors = {
        let (a, b) = (_mm256_unpacklo_epi32(x[0], x[1]), _mm256_unpacklo_epi32(x[2], x[3]));
        let (c, d) = (_mm256_unpackhi_epi32(x[0], x[1]), _mm256_unpackhi_epi32(x[2], x[3]));
        [_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b), _mm256_unpacklo_epi64(c, d), _mm256_unpackhi_epi64(c, d)]
    };
    /// The same as `transposed([a, a, b, b])`.
    spread(a: __m256i, b: __m256i) -> Vectors = {
        let (a, b) = (_mm256_castsi256_ps(a), _mm256_castsi256_ps(b));
        transmute::<[Floats; 4], Vectors>([
            _mm256_shuffle_ps::<0x00>(a, b),
            _mm256_shuffle_ps::<0x55>(a, b),
            _mm256_shuffle_ps::<0xaa>(a, b),
            _mm256_shuffle_ps::<0xff>(a, b),
        ])
    };
    /// Of each byte, the bits that `mask` keeps from bit `from` on.
    bits(x: Vectors, from: __m256i, mask: i8) -> Vectors =
        each(x, |x| _mm256_and_si256(_mm256_srlv_epi32(x, from), _mm256_set1_epi8(mask)));
    /// `low`, with `high` above its `width` bits.
    joined(low: Vectors, width: usize, high: Vectors) -> Vectors = {
        let join = |v: usize| _mm256_or_si256(low[v], _mm256_sllv_epi32(high[v], lanes(|_| width)));
        [join(0), join(1), join(2), join(3)]
    };
}

// SAFETY, for the rest of this file: every read stays within the block that the caller has.

#[inline(always)]
unsafe fn read<T>(source: *const u8, at: usize) -> T {
    unsafe { source.add(at).cast::<T>().read_unaligned() }
}

#[inline(always)]
unsafe fn nibbles(source: *const u8, half: usize) -> Vectors {
    bits(transposed(unsafe { read(source, 0) }), lanes(|_| 4 * half), 15)
}

/// Two bits of each weight.
#[inline(always)]
unsafe fn pairs(source: *const u8, half: usize) -> Vectors {
    bits(unsafe { spread(read(source, 0), read(source, 32)) }, lanes(|l| l % 2 * 4 + 2 * half), 3)
}

/// One bit of each weight.
#[inline(always)]
unsafe fn singles(source: *const u8, half: usize) -> Vectors {
    bits(unsafe { spread(read(source, 0), read(source, 0)) }, lanes(|l| l % 4 * 2 + half), 1)
}

/// For each lane, the signed byte of `all` that `place` names, times the half-precision number at `factor`.
#[inline(always)]
unsafe fn times(all: [u64; 2], place: impl Fn(usize) -> usize, factor: *const u8) -> Floats {
    unsafe {
        let places = transmute::<[u8; 16], __m128i>(from_fn(|lane| place(lane % 8) as u8));
        let picked = _mm_shuffle_epi8(transmute::<[u64; 2], __m128i>(all), places);
        mul(_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(picked)), floats::half(factor.cast()))
    }
}

const EVERY_BYTE: u64 = u64::MAX / 255;

/// The start that Q4_K and Q5_K share: two factors, then eight scales and eight offsets of six bits.
#[inline(always)]
unsafe fn with_six_bit_scales(block: *const u8, half: usize, bytes: Vectors) -> Half {
    unsafe {
        let (first, low) = (read::<u64>(block, 4), u64::from(read::<u32>(block, 12)));
        let last = (low | low << 28) & (15 * EVERY_BYTE) | (first >> 2) & (48 * EVERY_BYTE);
        let (all, place) = ([first & (63 * EVERY_BYTE), last], |lane: usize| lane % 4 / 2 * 8 + lane % 2 * 2 + half);
        Half { bytes, scale: times(all, place, block), offset: times(all, |lane| place(lane) + 4, block.add(2)) }
    }
}

pub struct Q2;

impl Format for Q2 {
    const BYTES: usize = 84;
    const BITS: u32 = 2;

    #[inline(always)]
    unsafe fn half(block: *const u8, half: usize) -> Half {
        unsafe {
            let nibble = |at: usize, shift: u32| read::<u64>(block, at) >> shift & (15 * EVERY_BYTE);
            let part =
                |shift, factor| times([nibble(0, shift), nibble(8, shift)], |l| group(half, l), block.add(factor));
            Half { bytes: pairs(block.add(16), half), scale: part(0, 80), offset: part(4, 82) }
        }
    }
}

pub struct Q3;

impl Format for Q3 {
    const BYTES: usize = 110;
    const BITS: u32 = 3;

    #[inline(always)]
    unsafe fn half(block: *const u8, half: usize) -> Half {
        unsafe {
            let (low, high) = (read::<u64>(block, 96), u64::from(read::<u32>(block, 104)));
            let six = |shift: u32| {
                low >> shift & (15 * EVERY_BYTE) | ((high >> shift | high >> shift >> 2 << 32) & (3 * EVERY_BYTE)) << 4
            };
            let scale = times([six(0), six(4)], |l| group(half, l), block.add(108));
            let scale = sub(scale, mul(splat(32.0), floats::half(block.add(108).cast())));
            Half {
                bytes: joined(pairs(block.add(32), half), 2, singles(block, half)),
                scale,
                offset: mul(scale, splat(4.0)),
            }
        }
    }
}

pub struct Q4;

impl Format for Q4 {
    const BYTES: usize = 144;
    const BITS: u32 = 4;

    #[inline(always)]
    unsafe fn half(block: *const u8, half: usize) -> Half {
        unsafe { with_six_bit_scales(block, half, nibbles(block.add(16), half)) }
    }
}

pub struct Q5;

impl Format for Q5 {
    const BYTES: usize = 176;
    const BITS: u32 = 5;

    #[inline(always)]
    unsafe fn half(block: *const u8, half: usize) -> Half {
        unsafe {
            with_six_bit_scales(block, half, joined(nibbles(block.add(48), half), 4, singles(block.add(16), half)))
        }
    }
}

pub struct Q6;

impl Format for Q6 {
    const BYTES: usize = 210;
    const BITS: u32 = 6;

    #[inline(always)]
    unsafe fn half(block: *const u8, half: usize) -> Half {
        unsafe {
            let low = bits(spread(read(block, 32 * half), read(block, 64 + 32 * half)), lanes(|l| l % 2 * 4), 15);
            let scale = times(read(block, 192), |l| group(half, l), block.add(208));
            Half { bytes: joined(low, 4, pairs(block.add(128), half)), scale, offset: mul(scale, splat(32.0)) }
        }
    }
}
