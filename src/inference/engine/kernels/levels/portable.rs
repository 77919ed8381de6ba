//! AVX-512's intrinsics for tests on a processor without them, each from its two AVX2 halves or lane by lane.

use std::arch::x86_64::{self as x86, __m128i, __m256, __m256i};
pub use std::arch::x86_64::{_CMP_NLE_UQ, _mm_loadu_si128, _mm256_loadu_si256, _mm256_loadu2_m128i};
use std::array::from_fn;
use std::mem::transmute;

pub use {Floats as __m512, Ints as __m512i};

pub type Ints = [__m256i; 2];
pub type Floats = [__m256; 2];

// SAFETY, for this file: the build has AVX2, and any bits are valid for each of these types.

macro_rules! by_halves {
    ($($name:ident = $half:ident($($argument:ident),*): $from:ty => $to:ty;)*) => {$(
        pub unsafe fn $name($($argument: $from),*) -> $to {
            [0, 1].map(|at| unsafe { x86::$half($($argument[at]),*) })
        }
    )*};
}

by_halves! {
    _mm512_unpacklo_epi32 = _mm256_unpacklo_epi32(a, b): Ints => Ints;
    _mm512_unpackhi_epi32 = _mm256_unpackhi_epi32(a, b): Ints => Ints;
    _mm512_unpacklo_epi64 = _mm256_unpacklo_epi64(a, b): Ints => Ints;
    _mm512_unpackhi_epi64 = _mm256_unpackhi_epi64(a, b): Ints => Ints;
    _mm512_and_si512 = _mm256_and_si256(a, b): Ints => Ints;
    _mm512_xor_si512 = _mm256_xor_si256(a, b): Ints => Ints;
    _mm512_add_epi32 = _mm256_add_epi32(a, b): Ints => Ints;
    _mm512_sllv_epi32 = _mm256_sllv_epi32(a, b): Ints => Ints;
    _mm512_srlv_epi32 = _mm256_srlv_epi32(a, b): Ints => Ints;
    _mm512_mullo_epi32 = _mm256_mullo_epi32(a, b): Ints => Ints;
    _mm512_madd_epi16 = _mm256_madd_epi16(a, b): Ints => Ints;
    _mm512_cvtepi32_ps = _mm256_cvtepi32_ps(a): Ints => Floats;
    _mm512_castsi512_ps = _mm256_castsi256_ps(a): Ints => Floats;
    _mm512_castps_si512 = _mm256_castps_si256(a): Floats => Ints;
    _mm512_add_ps = _mm256_add_ps(a, b): Floats => Floats;
    _mm512_mul_ps = _mm256_mul_ps(a, b): Floats => Floats;
    _mm512_max_ps = _mm256_max_ps(a, b): Floats => Floats;
    _mm512_fmadd_ps = _mm256_fmadd_ps(a, b, c): Floats => Floats;
}

macro_rules! by_lanes {
    ($($name:ident$(<$constant:ident>)?($($argument:ident: $kind:ty as $lanes:ty),*) -> $result:ty = $body:expr => $made:ty;)*) => {$(
        pub unsafe fn $name$(<const $constant: i32>)?($($argument: $kind),*) -> $result {
            unsafe {
                $(let $argument = std::mem::transmute_copy::<$kind, $lanes>(&$argument);)*
                std::mem::transmute_copy::<$made, $result>(&$body)
            }
        }
    )*};
}

by_lanes! {
    _mm512_set1_epi32(x: i32 as i32) -> Ints = [x; 16] => [i32; 16];
    _mm512_set1_ps(x: f32 as f32) -> Floats = [x; 16] => [f32; 16];
    _mm512_castsi256_si512(x: __m256i as __m256i) -> Ints = [x; 2] => Ints;
    _mm512_inserti64x4<AT>(a: Ints as Ints, b: __m256i as __m256i) -> Ints =
        from_fn(|at| if at == AT as usize { b } else { a[at] }) => Ints;
    _mm512_cvtph_ps(x: __m256i as [half::f16; 16]) -> Floats = x.map(f32::from) => [f32; 16];
    _mm512_cvtepi8_epi32(x: __m128i as [i8; 16]) -> Ints = x.map(i32::from) => [i32; 16];
    _mm512_cvtepi32_epi16(x: Ints as [i32; 16]) -> __m256i = x.map(|x| x as i16) => [i16; 16];
    _mm512_reduce_max_ps(x: Floats as [f32; 16]) -> f32 = x.into_iter().fold(x[0], f32::max) => f32;
    _mm512_maskz_mov_ps(kept: u16 as u16, x: Floats as [f32; 16]) -> Floats =
        from_fn(|at| if kept >> at & 1 == 1 { x[at] } else { 0.0 }) => [f32; 16];
    _mm512_dpbusd_epi32(sum: Ints as [i32; 16], a: Ints as [u8; 64], b: Ints as [i8; 64]) -> Ints =
        from_fn(|lane| (4 * lane..4 * lane + 4).fold(sum[lane], |sum, at| sum + i32::from(a[at]) * i32::from(b[at]))) => [i32; 16];
}

pub unsafe fn _mm512_cmp_ps_mask<const HOW: i32>(a: Floats, b: Floats) -> u16 {
    let half = |at: usize| unsafe { x86::_mm256_movemask_ps(x86::_mm256_cmp_ps::<HOW>(a[at], b[at])) };
    (half(0) | half(1) << 8) as u16
}

pub unsafe fn _mm512_loadu_ps(source: *const f32) -> Floats {
    unsafe { source.cast::<Floats>().read_unaligned() }
}

pub unsafe fn _mm512_storeu_ps(place: *mut f32, x: Floats) {
    unsafe { place.cast::<[f32; 16]>().write_unaligned(transmute::<Floats, [f32; 16]>(x)) }
}
