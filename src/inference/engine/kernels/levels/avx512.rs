//! Sixteen lanes, with VNNI's products of bytes.

#[cfg(own_kernels = "avx512")]
use std::arch::x86_64::*;
use std::array::from_fn;
use std::ffi::c_void;

#[cfg(not(own_kernels = "avx512"))]
use super::portable::*;

pub struct Avx512;

// SAFETY, for each function that takes a pointer: its caller has the bytes that `Level` names.
impl super::Level for Avx512 {
    const LANES: usize = 16;
    const ROOM: usize = usize::MAX;
    type Ints = __m512i;
    type Floats = __m512;

    #[inline(always)]
    unsafe fn columns(first: *const u8, stride: usize) -> [__m512i; 4] {
        unsafe {
            let row = |at: usize| first.add(at * stride).cast();
            let two = |at: usize| _mm256_loadu2_m128i(row(at + 4), row(at));
            let x: [_; 4] = from_fn(|at| _mm512_inserti64x4::<1>(_mm512_castsi256_si512(two(at)), two(at + 8)));
            let (a, b) = (_mm512_unpacklo_epi32(x[0], x[1]), _mm512_unpacklo_epi32(x[2], x[3]));
            let (c, d) = (_mm512_unpackhi_epi32(x[0], x[1]), _mm512_unpackhi_epi32(x[2], x[3]));
            [
                _mm512_unpacklo_epi64(a, b),
                _mm512_unpackhi_epi64(a, b),
                _mm512_unpacklo_epi64(c, d),
                _mm512_unpackhi_epi64(c, d),
            ]
        }
    }

    #[inline(always)]
    unsafe fn load(source: *const f32) -> __m512 {
        unsafe { _mm512_loadu_ps(source) }
    }

    #[inline(always)]
    unsafe fn store(place: *mut f32, x: __m512) {
        unsafe { _mm512_storeu_ps(place, x) }
    }

    #[inline(always)]
    unsafe fn halves(source: *const c_void) -> __m512 {
        unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(source.cast())) }
    }

    #[inline(always)]
    unsafe fn bytes(source: *const c_void) -> __m512 {
        unsafe { _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(source.cast()))) }
    }

    instructions! {
        int(x: i32) -> __m512i = _mm512_set1_epi32(x);
        and(a: __m512i, b: __m512i) -> __m512i = _mm512_and_si512(a, b);
        xor(a: __m512i, b: __m512i) -> __m512i = _mm512_xor_si512(a, b);
        plus(a: __m512i, b: __m512i) -> __m512i = _mm512_add_epi32(a, b);
        left(x: __m512i, bits: usize) -> __m512i = _mm512_sllv_epi32(x, Self::int(bits as i32));
        right(x: __m512i, bits: usize) -> __m512i = _mm512_srlv_epi32(x, Self::int(bits as i32));
        dot(sum: __m512i, weights: __m512i, bytes: __m512i) -> __m512i = _mm512_dpbusd_epi32(sum, weights, bytes);
        factor(x: __m512i, half: usize) -> __m512i = _mm512_madd_epi16(x, Self::int(1 << (16 * half)));
        scaled(dots: __m512i, factor: __m512i) -> __m512i = _mm512_mullo_epi32(dots, factor);
        pair_dot(a: __m512i, b: __m512i) -> __m512i = _mm512_madd_epi16(a, b);
        floats(x: __m512i) -> __m512 = _mm512_cvtepi32_ps(x);
        widened(x: __m512i) -> [__m512; 2] =
            [_mm512_cvtph_ps(_mm512_cvtepi32_epi16(x)), _mm512_cvtph_ps(_mm512_cvtepi32_epi16(Self::right(x, 16)))];
        splat(x: f32) -> __m512 = _mm512_set1_ps(x);
        add(a: __m512, b: __m512) -> __m512 = _mm512_add_ps(a, b);
        mul(a: __m512, b: __m512) -> __m512 = _mm512_mul_ps(a, b);
        max(a: __m512, b: __m512) -> __m512 = _mm512_max_ps(a, b);
        fmadd(a: __m512, b: __m512, c: __m512) -> __m512 = _mm512_fmadd_ps(a, b, c);
        greatest(x: __m512) -> f32 = _mm512_reduce_max_ps(x);
        where_above(x: __m512, limit: __m512, value: __m512) -> __m512 =
            _mm512_maskz_mov_ps(_mm512_cmp_ps_mask::<_CMP_NLE_UQ>(x, limit), value);
        to_bits(x: __m512) -> __m512i = _mm512_castps_si512(x);
        from_bits(x: __m512i) -> __m512 = _mm512_castsi512_ps(x);
    }
}
