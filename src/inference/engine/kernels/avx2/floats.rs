//! Vectors of eight floats.

use std::arch::x86_64::*;
pub use std::arch::x86_64::{_mm256_loadu_ps as load, _mm256_storeu_ps as store};
use std::ffi::c_void;

pub type Floats = __m256;
pub const LANES: usize = 8;

instructions! {
    splat(x: f32) -> Floats = _mm256_set1_ps(x);
    add(a: Floats, b: Floats) -> Floats = _mm256_add_ps(a, b);
    sub(a: Floats, b: Floats) -> Floats = _mm256_sub_ps(a, b);
    mul(a: Floats, b: Floats) -> Floats = _mm256_mul_ps(a, b);
    div(a: Floats, b: Floats) -> Floats = _mm256_div_ps(a, b);
    max(a: Floats, b: Floats) -> Floats = _mm256_max_ps(a, b);
    fmadd(a: Floats, b: Floats, c: Floats) -> Floats = _mm256_fmadd_ps(a, b, c);
    fnmadd(a: Floats, b: Floats, c: Floats) -> Floats = _mm256_fnmadd_ps(a, b, c);
    round(x: Floats) -> Floats = _mm256_round_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(x);
    doubled(x: Floats, times: Floats) -> Floats =
        _mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(x), _mm256_slli_epi32::<23>(_mm256_cvtps_epi32(times))));
    lane(x: Floats, at: usize) -> Floats = _mm256_permutevar8x32_ps(x, _mm256_set1_epi32(at as i32));
    total(x: Floats) -> f32 = {
        let four = _mm_add_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps::<1>(x));
        let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
        _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
    };
    /// Each vector's total.
    totals(all: [Floats; LANES]) -> Floats = {
        let pairs = |a, b| add(_mm256_shuffle_ps::<0x88>(a, b), _mm256_shuffle_ps::<0xdd>(a, b));
        let [a, b] = [0, 4].map(|at| pairs(pairs(all[at], all[at + 1]), pairs(all[at + 2], all[at + 3])));
        add(_mm256_blend_ps::<0xf0>(a, b), _mm256_permute2f128_ps::<0x21>(a, b))
    };
}

/// Reads a half-precision number for each lane.
#[inline(always)]
pub unsafe fn halves(source: *const c_void) -> Floats {
    unsafe { _mm256_cvtph_ps(_mm_loadu_si128(source.cast())) }
}

/// Reads one for all of them.
#[inline(always)]
pub unsafe fn half(source: *const c_void) -> Floats {
    unsafe { _mm256_cvtph_ps(_mm_set1_epi16(source.cast::<i16>().read_unaligned())) }
}

/// Reads a signed byte for each lane.
#[inline(always)]
pub unsafe fn bytes(source: *const c_void) -> Floats {
    unsafe { _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(source.cast()))) }
}

/// The lanes that attention's mask does not hide.
#[derive(Clone, Copy)]
pub struct Seen(Floats);

impl Seen {
    instructions! {
        new(bias: Floats) -> Self = Self(_mm256_cmp_ps::<_CMP_NEQ_UQ>(bias, splat(f32::NEG_INFINITY)));
        is_empty(self: Self) -> bool = _mm256_movemask_ps(self.0) == 0;
        any_above(self: Self, x: Floats, top: f32) -> bool = _mm256_testz_ps(self.0, _mm256_cmp_ps::<_CMP_GT_OQ>(x, splat(top))) == 0;
        greatest(self: Self, x: Floats) -> f32 = {
            let lanes: [f32; LANES] = std::mem::transmute(_mm256_blendv_ps(splat(f32::MIN), x, self.0));
            lanes.into_iter().fold(f32::MIN, f32::max)
        };
        keep(self: Self, x: Floats) -> Floats = _mm256_and_ps(self.0, x);
    }
}
