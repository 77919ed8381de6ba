//! Eight lanes, with products of bytes summed in sixteen bits.

use std::arch::x86_64::*;
use std::array::from_fn;
use std::ffi::c_void;

pub struct Avx2;

// SAFETY, for each function that takes a pointer: its caller has the bytes that `Level` names.
impl super::Level for Avx2 {
    const LANES: usize = 8;
    const ROOM: usize = i16::MAX as usize / (2 * 127);
    type Ints = __m256i;
    type Floats = __m256;

    #[inline(always)]
    unsafe fn columns(first: *const u8, stride: usize) -> [__m256i; 4] {
        unsafe {
            let row = |at: usize| first.add(at * stride).cast();
            let x: [_; 4] = from_fn(|at| _mm256_loadu2_m128i(row(at + 4), row(at)));
            let (a, b) = (_mm256_unpacklo_epi32(x[0], x[1]), _mm256_unpacklo_epi32(x[2], x[3]));
            let (c, d) = (_mm256_unpackhi_epi32(x[0], x[1]), _mm256_unpackhi_epi32(x[2], x[3]));
            [
                _mm256_unpacklo_epi64(a, b),
                _mm256_unpackhi_epi64(a, b),
                _mm256_unpacklo_epi64(c, d),
                _mm256_unpackhi_epi64(c, d),
            ]
        }
    }

    #[inline(always)]
    unsafe fn load(source: *const f32) -> __m256 {
        unsafe { _mm256_loadu_ps(source) }
    }

    #[inline(always)]
    unsafe fn store(place: *mut f32, x: __m256) {
        unsafe { _mm256_storeu_ps(place, x) }
    }

    #[inline(always)]
    unsafe fn halves(source: *const c_void) -> __m256 {
        unsafe { _mm256_cvtph_ps(_mm_loadu_si128(source.cast())) }
    }

    #[inline(always)]
    unsafe fn bytes(source: *const c_void) -> __m256 {
        unsafe { _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(source.cast()))) }
    }

    instructions! {
        int(x: i32) -> __m256i = _mm256_set1_epi32(x);
        and(a: __m256i, b: __m256i) -> __m256i = _mm256_and_si256(a, b);
        xor(a: __m256i, b: __m256i) -> __m256i = _mm256_xor_si256(a, b);
        plus(a: __m256i, b: __m256i) -> __m256i = _mm256_add_epi32(a, b);
        left(x: __m256i, bits: usize) -> __m256i = _mm256_sllv_epi32(x, Self::int(bits as i32));
        right(x: __m256i, bits: usize) -> __m256i = _mm256_srlv_epi32(x, Self::int(bits as i32));
        dot(sum: __m256i, weights: __m256i, bytes: __m256i) -> __m256i = {
            let mut sum = _mm256_add_epi16(sum, _mm256_maddubs_epi16(weights, bytes));
            // Free to reorder the additions, the compiler would run out of registers.
            std::arch::asm!("/* {} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags));
            sum
        };
        factor(x: __m256i, half: usize) -> __m256i = {
            let twice = |lane: i32| 0x0100_0100 + 0x0101_0101 * (4 * lane + 2 * half as i32);
            _mm256_shuffle_epi8(x, _mm256_broadcastsi128_si256(_mm_setr_epi32(twice(0), twice(1), twice(2), twice(3))))
        };
        scaled(dots: __m256i, factor: __m256i) -> __m256i = _mm256_madd_epi16(dots, factor);
        pair_dot(a: __m256i, b: __m256i) -> __m256i = _mm256_madd_epi16(a, b);
        floats(x: __m256i) -> __m256 = _mm256_cvtepi32_ps(x);
        widened(x: __m256i) -> [__m256; 2] = {
            let order = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
            let sorted = _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_shuffle_epi8(x, order));
            [_mm256_cvtph_ps(_mm256_castsi256_si128(sorted)), _mm256_cvtph_ps(_mm256_extracti128_si256::<1>(sorted))]
        };
        splat(x: f32) -> __m256 = _mm256_set1_ps(x);
        add(a: __m256, b: __m256) -> __m256 = _mm256_add_ps(a, b);
        mul(a: __m256, b: __m256) -> __m256 = _mm256_mul_ps(a, b);
        max(a: __m256, b: __m256) -> __m256 = _mm256_max_ps(a, b);
        fmadd(a: __m256, b: __m256, c: __m256) -> __m256 = _mm256_fmadd_ps(a, b, c);
        greatest(x: __m256) -> f32 = {
            let four = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps::<1>(x));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        };
        where_above(x: __m256, limit: __m256, value: __m256) -> __m256 =
            _mm256_and_ps(_mm256_cmp_ps::<_CMP_NLE_UQ>(x, limit), value);
        to_bits(x: __m256) -> __m256i = _mm256_castps_si256(x);
        from_bits(x: __m256i) -> __m256 = _mm256_castsi256_ps(x);
    }
}
