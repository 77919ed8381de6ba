//! Blocks of 256 numbers, weights or activations, brought into one layout.
//!
//! Lane `l` of a vector stands for the numbers `16 l` to `16 l + 15`: vector `v` of four holds four of them, a byte each,
//! from `16 l + 4 v` on. Four dot-product instructions then leave in each lane a sum that has a single scale.

use std::arch::x86_64::*;
use std::array::from_fn;
use std::mem::transmute;

use super::floats;
use crate::inference::engine::kernels::product::BLOCK;

/// Each weight is `scale * byte - offset`.
#[derive(Clone, Copy)]
pub struct Weights {
    pub bytes: [__m512i; 4],
    pub scale: __m512,
    pub offset: __m512,
}

/// Each activation is `scale * byte`, and `sum` adds up those of a lane.
#[derive(Clone, Copy)]
pub struct Activations {
    pub bytes: [__m512i; 4],
    pub scale: __m512,
    pub sum: __m512,
}

impl Activations {
    pub fn new(numbers: &[f32; BLOCK]) -> Self {
        // SAFETY: every gather stays within the block, and this module is built only for these instructions.
        unsafe {
            let columns: [__m512; 16] =
                from_fn(|at| _mm512_i32gather_ps::<4>(lanes(|l| 16 * l + at), numbers.as_ptr()));
            let top = columns.iter().fold(_mm512_set1_ps(1e-30), |top, x| _mm512_max_ps(top, _mm512_abs_ps(*x)));
            let factor = _mm512_div_ps(_mm512_set1_ps(127.0), top);
            let whole = columns.map(|x| _mm512_cvtps_epi32(_mm512_mul_ps(x, factor)));
            let sum = whole.iter().fold(_mm512_setzero_si512(), |sum, x| _mm512_add_epi32(sum, *x));
            let place = |x, at: usize| _mm512_sllv_epi32(_mm512_and_si512(x, lanes(|_| 0xff)), lanes(|_| 8 * at));
            let pack =
                |v: usize| (0..4).fold(lanes(|_| 0), |all, at| _mm512_or_si512(all, place(whole[4 * v + at], at)));
            let scale = _mm512_div_ps(top, _mm512_set1_ps(127.0));
            Self { bytes: from_fn(pack), scale, sum: _mm512_mul_ps(scale, _mm512_cvtepi32_ps(sum)) }
        }
    }
}

/// One of ggml's `block_q*_K`. In each function, `block` has to point to `BYTES` bytes.
pub trait Format {
    const BYTES: usize;

    unsafe fn vector(block: *const u8, v: usize) -> __m512i;

    /// Each lane's scale and offset.
    unsafe fn scales(block: *const u8) -> [__m512; 2];

    #[inline(always)]
    unsafe fn read(block: *const u8) -> Weights {
        // SAFETY: as the caller promises. The vectors are spelled out so that their indices become constants.
        unsafe {
            let [scale, offset] = Self::scales(block);
            let bytes =
                [Self::vector(block, 0), Self::vector(block, 1), Self::vector(block, 2), Self::vector(block, 3)];
            Weights { bytes, scale, offset }
        }
    }
}

#[inline(always)]
fn lanes(value: impl Fn(usize) -> usize) -> __m512i {
    // SAFETY: the two types have the same size, and any bits are valid for both.
    unsafe { transmute::<[u32; 16], __m512i>(from_fn(|lane| value(lane) as u32)) }
}

/// In each lane, the bits that `mask` keeps of the `word`th four bytes of `source`, turned right by `turn`.
#[inline(always)]
unsafe fn bits<const BYTES: usize>(
    source: *const u8,
    word: impl Fn(usize) -> usize,
    turn: impl Fn(usize) -> usize,
    mask: i8,
) -> __m512i {
    // SAFETY: the caller has `BYTES` bytes at `source`.
    unsafe {
        let load = |at: usize| _mm512_loadu_si512(source.add(at).cast());
        let words = match BYTES {
            32 => _mm512_permutexvar_epi32(lanes(word), _mm512_zextsi256_si512(_mm256_loadu_si256(source.cast()))),
            64 => _mm512_permutexvar_epi32(lanes(word), load(0)),
            _ => _mm512_permutex2var_epi32(load(0), lanes(word), load(64)),
        };
        _mm512_and_si512(_mm512_rorv_epi32(words, lanes(turn)), _mm512_set1_epi8(mask))
    }
}

/// Whole numbers times the half-precision number at `factor`.
#[inline(always)]
unsafe fn times(whole: __m512i, factor: *const u8) -> __m512 {
    // SAFETY: the caller has two bytes at `factor`.
    unsafe { _mm512_mul_ps(_mm512_cvtepi32_ps(whole), floats::half(factor.cast())) }
}

/// The start that Q4_K and Q5_K share: two factors, then eight scales and eight offsets of six bits.
#[inline(always)]
unsafe fn six_bit_scales(block: *const u8) -> [__m512; 2] {
    // SAFETY: the caller has 16 bytes at `block`.
    unsafe {
        let packed = _mm512_cvtepu8_epi32(_mm_loadu_si128(block.cast()));
        let low =
            |start: usize| _mm512_permutexvar_epi32(lanes(|l| if l < 8 { start + l / 2 } else { 8 + l / 2 }), packed);
        let six = |start: usize, shift: usize| {
            let low = _mm512_srlv_epi32(low(start), lanes(|l| if l < 8 { 0 } else { shift }));
            let high = _mm512_permutexvar_epi32(lanes(|l| start + l / 2 % 4), packed);
            let high = _mm512_mask_srli_epi32::<2>(high, 0xff00, high);
            // Bits 0 to 3 from `low`, 4 and 5 from `high`.
            _mm512_and_si512(_mm512_ternarylogic_epi32::<0xca>(lanes(|_| 15), low, high), lanes(|_| 63))
        };
        [times(six(4, 0), block), times(six(8, 4), block.add(2))]
    }
}

#[inline(always)]
unsafe fn nibbles(source: *const u8, v: usize) -> __m512i {
    // SAFETY: the caller has 128 bytes at `source`.
    unsafe { bits::<128>(source, |l| l / 4 * 8 + l % 2 * 4 + v, |l| l / 2 % 2 * 4, 15) }
}

/// Two bits of each weight, moved to bit `to`.
#[inline(always)]
unsafe fn pairs(source: *const u8, v: usize, to: usize) -> __m512i {
    // SAFETY: the caller has 64 bytes at `source`.
    unsafe { bits::<64>(source, |l| l / 8 * 8 + l % 2 * 4 + v, |l| 32 + l / 2 % 4 * 2 - to, 3 << to) }
}

/// One bit of each weight, moved to bit `to`.
#[inline(always)]
unsafe fn singles(source: *const u8, v: usize, to: usize) -> __m512i {
    // SAFETY: the caller has 32 bytes at `source`.
    unsafe { bits::<32>(source, |l| l % 2 * 4 + v, |l| 32 + l / 2 - to, 1 << to) }
}

// SAFETY, for all that follow: each part is read at its offset within the block.

pub struct Q2;

impl Format for Q2 {
    const BYTES: usize = 84;

    #[inline(always)]
    unsafe fn vector(block: *const u8, v: usize) -> __m512i {
        unsafe { pairs(block.add(16), v, 0) }
    }

    #[inline(always)]
    unsafe fn scales(block: *const u8) -> [__m512; 2] {
        unsafe {
            let both = _mm512_cvtepu8_epi32(_mm_loadu_si128(block.cast()));
            [
                times(_mm512_and_si512(both, lanes(|_| 15)), block.add(80)),
                times(_mm512_srli_epi32::<4>(both), block.add(82)),
            ]
        }
    }
}

pub struct Q3;

impl Format for Q3 {
    const BYTES: usize = 110;

    #[inline(always)]
    unsafe fn vector(block: *const u8, v: usize) -> __m512i {
        unsafe { _mm512_or_si512(pairs(block.add(32), v, 0), singles(block, v, 2)) }
    }

    #[inline(always)]
    unsafe fn scales(block: *const u8) -> [__m512; 2] {
        unsafe {
            let packed = _mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(0xfff, block.add(96).cast()));
            let low = _mm512_srlv_epi32(_mm512_permutexvar_epi32(lanes(|l| l % 8), packed), lanes(|l| l / 8 * 4));
            let high =
                _mm512_rorv_epi32(_mm512_permutexvar_epi32(lanes(|l| 8 + l % 4), packed), lanes(|l| 28 + l / 4 * 2));
            let six = _mm512_or_si512(_mm512_and_si512(low, lanes(|_| 15)), _mm512_and_si512(high, lanes(|_| 48)));
            let scale = times(_mm512_sub_epi32(six, lanes(|_| 32)), block.add(108));
            [scale, _mm512_mul_ps(scale, _mm512_set1_ps(4.0))]
        }
    }
}

pub struct Q4;

impl Format for Q4 {
    const BYTES: usize = 144;

    #[inline(always)]
    unsafe fn vector(block: *const u8, v: usize) -> __m512i {
        unsafe { nibbles(block.add(16), v) }
    }

    #[inline(always)]
    unsafe fn scales(block: *const u8) -> [__m512; 2] {
        unsafe { six_bit_scales(block) }
    }
}

pub struct Q5;

impl Format for Q5 {
    const BYTES: usize = 176;

    #[inline(always)]
    unsafe fn vector(block: *const u8, v: usize) -> __m512i {
        unsafe { _mm512_or_si512(nibbles(block.add(48), v), singles(block.add(16), v, 4)) }
    }

    #[inline(always)]
    unsafe fn scales(block: *const u8) -> [__m512; 2] {
        unsafe { six_bit_scales(block) }
    }
}

pub struct Q6;

impl Format for Q6 {
    const BYTES: usize = 210;

    #[inline(always)]
    unsafe fn vector(block: *const u8, v: usize) -> __m512i {
        unsafe {
            let low = bits::<128>(block, |l| l / 8 * 16 + l % 4 * 4 + v, |l| l / 4 % 2 * 4, 15);
            _mm512_or_si512(low, pairs(block.add(128), v, 4))
        }
    }

    #[inline(always)]
    unsafe fn scales(block: *const u8) -> [__m512; 2] {
        unsafe {
            let scale = times(_mm512_cvtepi8_epi32(_mm_loadu_si128(block.add(192).cast())), block.add(208));
            [scale, _mm512_mul_ps(scale, _mm512_set1_ps(32.0))]
        }
    }
}
