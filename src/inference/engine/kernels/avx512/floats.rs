//! Vectors of sixteen floats.

use std::arch::x86_64::*;
pub use std::arch::x86_64::{_mm512_loadu_ps as load, _mm512_storeu_ps as store};
use std::ffi::c_void;

pub type Floats = __m512;
pub const LANES: usize = 16;

instructions! {
    splat(x: f32) -> Floats = _mm512_set1_ps(x);
    add(a: Floats, b: Floats) -> Floats = _mm512_add_ps(a, b);
    sub(a: Floats, b: Floats) -> Floats = _mm512_sub_ps(a, b);
    mul(a: Floats, b: Floats) -> Floats = _mm512_mul_ps(a, b);
    div(a: Floats, b: Floats) -> Floats = _mm512_div_ps(a, b);
    max(a: Floats, b: Floats) -> Floats = _mm512_max_ps(a, b);
    fmadd(a: Floats, b: Floats, c: Floats) -> Floats = _mm512_fmadd_ps(a, b, c);
    fnmadd(a: Floats, b: Floats, c: Floats) -> Floats = _mm512_fnmadd_ps(a, b, c);
    round(x: Floats) -> Floats = _mm512_roundscale_ps::<0>(x);
    doubled(x: Floats, times: Floats) -> Floats = _mm512_scalef_ps(x, times);
    lane(x: Floats, at: usize) -> Floats = _mm512_permutexvar_ps(_mm512_set1_epi32(at as i32), x);
    total(x: Floats) -> f32 = _mm512_reduce_add_ps(x);
    /// Each vector's total. Adding neighbouring lanes of two vectors halves the number of vectors, and keeps their order.
    totals(all: [Floats; LANES]) -> Floats = {
        let (mut all, even) = (all, _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30));
        let odd = _mm512_add_epi32(even, _mm512_set1_epi32(1));
        for count in [8, 4, 2, 1] {
            for at in 0..count {
                let pick = |lanes| _mm512_permutex2var_ps(all[2 * at], lanes, all[2 * at + 1]);
                all[at] = add(pick(even), pick(odd));
            }
        }
        all[0]
    };
}

/// Reads a half-precision number for each lane.
#[inline(always)]
pub unsafe fn halves(source: *const c_void) -> Floats {
    unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(source.cast())) }
}

/// Reads one for all of them.
#[inline(always)]
pub unsafe fn half(source: *const c_void) -> Floats {
    unsafe { _mm512_cvtph_ps(_mm256_set1_epi16(source.cast::<i16>().read_unaligned())) }
}

/// Reads a signed byte for each lane.
#[inline(always)]
pub unsafe fn bytes(source: *const c_void) -> Floats {
    unsafe { _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(source.cast()))) }
}

/// The lanes that attention's mask does not hide.
#[derive(Clone, Copy)]
pub struct Seen(__mmask16);

impl Seen {
    instructions! {
        new(bias: Floats) -> Self = Self(_mm512_cmp_ps_mask::<_CMP_NEQ_UQ>(bias, splat(f32::NEG_INFINITY)));
        any_above(self: Self, x: Floats, top: f32) -> bool = _mm512_mask_cmp_ps_mask::<_CMP_GT_OQ>(self.0, x, splat(top)) != 0;
        greatest(self: Self, x: Floats) -> f32 = _mm512_mask_reduce_max_ps(self.0, x);
        keep(self: Self, x: Floats) -> Floats = _mm512_maskz_mov_ps(self.0, x);
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}
