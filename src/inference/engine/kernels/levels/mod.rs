//! What the kernels need of a processor's vectors. Each instruction level gives it in a few lines.

/// Defines those of a level's functions that touch no memory.
macro_rules! instructions {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name($($argument: $kind),*) -> $result {
            // SAFETY: a level is built only for a processor that has its instructions.
            unsafe { $body }
        }
    )*};
}

#[cfg(any(test, not(own_kernels = "avx512")))]
pub mod avx2;
#[cfg(any(test, own_kernels = "avx512"))]
pub mod avx512;
#[cfg(all(test, not(own_kernels = "avx512")))]
mod portable;

use std::ffi::c_void;

#[cfg(not(own_kernels = "avx512"))]
pub use avx2::Avx2 as Widest;
#[cfg(own_kernels = "avx512")]
pub use avx512::Avx512 as Widest;

/// Vectors with lanes of 32 bits. An unsafe function reads or writes what its pointer names, at any alignment.
pub trait Level {
    const LANES: usize;
    /// The greatest sum of one byte from each `dot` that its lanes have room for.
    const ROOM: usize;
    type Ints: Copy;
    type Floats: Copy;

    /// Sixteen bytes from each of `LANES` rows. A row gets a lane, and each four of its bytes a vector.
    unsafe fn columns(first: *const u8, stride: usize) -> [Self::Ints; 4];
    fn int(x: i32) -> Self::Ints;
    fn and(a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn xor(a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn plus(a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn left(x: Self::Ints, bits: usize) -> Self::Ints;
    fn right(x: Self::Ints, bits: usize) -> Self::Ints;
    /// Adds the products of each lane's unsigned `weights` and signed `bytes` to `sum`, in a form that `scaled` reads.
    fn dot(sum: Self::Ints, weights: Self::Ints, bytes: Self::Ints) -> Self::Ints;
    /// One signed half of each lane, in the form that `scaled` reads.
    fn factor(x: Self::Ints, half: usize) -> Self::Ints;
    fn scaled(dots: Self::Ints, factor: Self::Ints) -> Self::Ints;
    /// The sum of the products of each lane's two signed halves.
    fn pair_dot(a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn floats(x: Self::Ints) -> Self::Floats;
    /// The two half-precision numbers in each lane.
    fn widened(x: Self::Ints) -> [Self::Floats; 2];

    unsafe fn load(source: *const f32) -> Self::Floats;
    unsafe fn store(place: *mut f32, x: Self::Floats);
    /// Reads a half-precision number for each lane.
    unsafe fn halves(source: *const c_void) -> Self::Floats;
    /// Reads a signed byte for each lane.
    unsafe fn bytes(source: *const c_void) -> Self::Floats;
    fn splat(x: f32) -> Self::Floats;
    fn add(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn max(a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn fmadd(a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    fn greatest(x: Self::Floats) -> f32;
    /// `value` where `x` is above `limit`, and zero elsewhere.
    fn where_above(x: Self::Floats, limit: Self::Floats, value: Self::Floats) -> Self::Floats;
    fn to_bits(x: Self::Floats) -> Self::Ints;
    fn from_bits(x: Self::Ints) -> Self::Floats;
}
