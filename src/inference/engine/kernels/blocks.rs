//! Blocks of 256 numbers in the form that products take them: weights with a row in each lane, and activations as bytes.

use std::array::from_fn;

use super::levels::Level;

pub const BLOCK: usize = 256;

/// A number is `scale * byte`. The rounding is that of ggml's Q8_K.
#[repr(C)]
pub struct Activations {
    pub bytes: [i8; BLOCK],
    /// The sum of each group's bytes, in the order of `Scales::shifts`.
    pub sums: [i16; 16],
    pub scale: f32,
}

impl Activations {
    #[inline(always)]
    pub fn new(numbers: &[f32; BLOCK], group: usize) -> Self {
        /// Added to a small float, it leaves the nearest whole number in the lowest bits.
        const ROUNDER: f32 = 12_582_912.0;
        let top = f32::from_bits(numbers.iter().map(|x| x.abs().to_bits()).fold(0, u32::max));
        let factor = 127.0 / top.max(1e-30);
        let (mut bytes, mut sums) = ([0; BLOCK], [0; 16]);
        bytes.iter_mut().zip(numbers).for_each(|(byte, x)| *byte = (x * factor + ROUNDER).to_bits() as i8);
        for (at, bytes) in bytes.chunks_exact(group).enumerate() {
            sums[at / 4 * 4 + [0, 2, 1, 3][at % 4]] = bytes.iter().copied().map(i16::from).sum();
        }
        Self { bytes, sums, scale: top / 127.0 }
    }
}

/// A weight is `scale * factor * byte + offset * shift`, with the factor and the shift of its group.
pub struct Scales<L: Level> {
    pub factors: [L::Ints; 16],
    /// Two groups in each lane: of each four, the first with the third and the second with the fourth.
    pub shifts: [L::Ints; 8],
    pub scale: L::Floats,
    pub offset: L::Floats,
}

impl<L: Level> Scales<L> {
    pub fn zero() -> Self {
        let (ints, floats) = (L::int(0), L::splat(0.0));
        Self { factors: [ints; _], shifts: [ints; _], scale: floats, offset: floats }
    }

    /// Takes the numbers of four groups from each word's bytes. A factor's byte is `bias` too high.
    #[inline(always)]
    fn set_groups<const WORDS: usize>(&mut self, factors: [L::Ints; WORDS], shifts: [L::Ints; WORDS], bias: i32) {
        let pair = |word, first: usize| {
            let pair = L::and(L::right(word, 8 * first), L::int(0x00ff_00ff));
            // Raised by the top bit, neither half borrows from the other.
            let raised = L::plus(pair, L::int((0x8000 - bias).wrapping_mul(0x1_0001)));
            if bias == 0 { pair } else { L::xor(raised, L::int(0x8000_8000_u32 as i32)) }
        };
        for word in 0..WORDS {
            for first in 0..2 {
                self.shifts[2 * word + first] = pair(shifts[word], first);
                self.factors[4 * word + first] = L::factor(pair(factors[word], first), 0);
                self.factors[4 * word + first + 2] = L::factor(pair(factors[word], first), 1);
            }
        }
    }

    /// Takes the scale and the offset from the halves of a word. ggml subtracts the second.
    #[inline(always)]
    fn set_scales(&mut self, word: L::Ints) {
        let [scale, offset] = L::widened(word);
        (self.scale, self.offset) = (scale, L::mul(offset, L::splat(-1.0)));
    }

    /// Takes the scale from the upper half of a word, for weights whose bytes are `middle` too high.
    #[inline(always)]
    fn set_centred_scale(&mut self, word: L::Ints, middle: f32) {
        self.scale = L::widened(word)[1];
        self.offset = L::mul(self.scale, L::splat(-middle));
    }

    /// The start that Q4_K and Q5_K share: two scales, then eight factors and eight shifts of six bits.
    #[inline(always)]
    fn set_head(&mut self, [scales, factors, shifts, rest]: [L::Ints; 4]) {
        let six =
            |word, from| [bits::<L>(word, 0, 6, 0), L::xor(bits::<L>(rest, from, 4, 0), bits::<L>(word, 6, 2, 4))];
        self.set_scales(scales);
        self.set_groups(six(factors, 0), six(shifts, 4), 0);
    }
}

/// Of each byte, `count` bits moved from bit `from` to bit `to`.
#[inline(always)]
fn bits<L: Level>(x: L::Ints, from: usize, count: usize, to: usize) -> L::Ints {
    let moved = if from >= to { L::right(x, from - to) } else { L::left(x, to - from) };
    L::and(moved, L::int((((1 << count) - 1) << to) * 0x0101_0101))
}

/// One of ggml's `block_q*_K`.
pub trait Format {
    const BYTES: usize;
    const BITS: usize;
    /// The weights that share a factor.
    const GROUP: usize;

    /// `read` gives the sixteen bytes from an offset in the block on.
    fn scales<L: Level>(read: impl Fn(usize) -> [L::Ints; 4], to: &mut Scales<L>);

    /// Gives `take` each run of sixteen weights, with its number.
    fn runs<L: Level>(read: impl Fn(usize) -> [L::Ints; 4], take: impl FnMut(usize, [L::Ints; 4]));
}

/// `bits` of each of four vectors.
#[inline(always)]
fn all_bits<L: Level>([a, b, c, d]: [L::Ints; 4], from: usize, count: usize, to: usize) -> [L::Ints; 4] {
    [
        bits::<L>(a, from, count, to),
        bits::<L>(b, from, count, to),
        bits::<L>(c, from, count, to),
        bits::<L>(d, from, count, to),
    ]
}

#[inline(always)]
fn joined<L: Level>(a: [L::Ints; 4], b: [L::Ints; 4]) -> [L::Ints; 4] {
    [L::xor(a[0], b[0]), L::xor(a[1], b[1]), L::xor(a[2], b[2]), L::xor(a[3], b[3])]
}

pub struct Q2;

impl Format for Q2 {
    const BYTES: usize = 84;
    const BITS: usize = 2;
    const GROUP: usize = 16;

    #[inline(always)]
    fn scales<L: Level>(read: impl Fn(usize) -> [L::Ints; 4], to: &mut Scales<L>) {
        let groups = read(0);
        to.set_groups(all_bits::<L>(groups, 0, 4, 0), all_bits::<L>(groups, 4, 4, 0), 0);
        to.set_scales(read(68)[3]);
    }

    #[inline(always)]
    fn runs<L: Level>(read: impl Fn(usize) -> [L::Ints; 4], mut take: impl FnMut(usize, [L::Ints; 4])) {
        for part in 0..4 {
            let all = read(16 + 16 * part);
            for pair in 0..4 {
                take(part / 2 * 8 + 2 * pair + part % 2, all_bits::<L>(all, 2 * pair, 2, 0));
            }
        }
    }
}

pub struct Q3;

impl Format for Q3 {
    const BYTES: usize = 110;
    const BITS: usize = 3;
    const GROUP: usize = 16;

    #[inline(always)]
    fn scales<L: Level>(read: impl Fn(usize) -> [L::Ints; 4], to: &mut Scales<L>) {
        let head = read(92);
        let groups: [_; 4] =
            from_fn(|at| L::xor(bits::<L>(head[1 + at % 2], at / 2 * 4, 4, 0), bits::<L>(head[3], 2 * at, 2, 4)));
        to.set_groups(groups, groups, 32);
        to.set_centred_scale(read(94)[3], 4.0);
    }

    #[inline(always)]
    fn runs<L: Level>(read: impl Fn(usize) -> [L::Ints; 4], mut take: impl FnMut(usize, [L::Ints; 4])) {
        for side in 0..2 {
            let high = read(16 * side);
            for half in 0..2 {
                let low = read(32 + 32 * half + 16 * side);
                for pair in 0..4 {
                    let run =
                        joined::<L>(all_bits::<L>(low, 2 * pair, 2, 0), all_bits::<L>(high, 4 * half + pair, 1, 2));
                    take(8 * half + 2 * pair + side, run);
                }
            }
        }
    }
}

pub struct Q4;

impl Format for Q4 {
    const BYTES: usize = 144;
    const BITS: usize = 4;
    const GROUP: usize = 32;

    #[inline(always)]
    fn scales<L: Level>(read: impl Fn(usize) -> [L::Ints; 4], to: &mut Scales<L>) {
        to.set_head(read(0));
    }

    #[inline(always)]
    fn runs<L: Level>(read: impl Fn(usize) -> [L::Ints; 4], mut take: impl FnMut(usize, [L::Ints; 4])) {
        for quarter in 0..4 {
            for side in 0..2 {
                let both = read(16 + 32 * quarter + 16 * side);
                take(4 * quarter + side, all_bits::<L>(both, 0, 4, 0));
                take(4 * quarter + 2 + side, all_bits::<L>(both, 4, 4, 0));
            }
        }
    }
}

pub struct Q5;

impl Format for Q5 {
    const BYTES: usize = 176;
    const BITS: usize = 5;
    const GROUP: usize = 32;

    #[inline(always)]
    fn scales<L: Level>(read: impl Fn(usize) -> [L::Ints; 4], to: &mut Scales<L>) {
        to.set_head(read(0));
    }

    #[inline(always)]
    fn runs<L: Level>(read: impl Fn(usize) -> [L::Ints; 4], mut take: impl FnMut(usize, [L::Ints; 4])) {
        for side in 0..2 {
            let high = read(16 + 16 * side);
            for quarter in 0..4 {
                let low = read(48 + 32 * quarter + 16 * side);
                for nibble in 0..2 {
                    let run = joined::<L>(
                        all_bits::<L>(low, 4 * nibble, 4, 0),
                        all_bits::<L>(high, 2 * quarter + nibble, 1, 4),
                    );
                    take(4 * quarter + 2 * nibble + side, run);
                }
            }
        }
    }
}

pub struct Q6;

impl Format for Q6 {
    const BYTES: usize = 210;
    const BITS: usize = 6;
    const GROUP: usize = 16;

    #[inline(always)]
    fn scales<L: Level>(read: impl Fn(usize) -> [L::Ints; 4], to: &mut Scales<L>) {
        // A signed byte with its top bit turned over is 128 higher.
        let groups = joined::<L>(read(192), [L::int(0x8080_8080_u32 as i32); 4]);
        to.set_groups(groups, groups, 128);
        to.set_centred_scale(read(194)[3], 32.0);
    }

    #[inline(always)]
    fn runs<L: Level>(read: impl Fn(usize) -> [L::Ints; 4], mut take: impl FnMut(usize, [L::Ints; 4])) {
        for part in 0..4 {
            let (half, side, high) = (part / 2, part % 2, read(128 + 16 * part));
            for pair in 0..2 {
                let low = read(64 * half + 32 * pair + 16 * side);
                let run = |nibble: usize| {
                    joined::<L>(all_bits::<L>(low, 4 * nibble, 4, 0), all_bits::<L>(high, 2 * pair + 4 * nibble, 2, 4))
                };
                take(8 * half + 2 * pair + side, run(0));
                take(8 * half + 2 * pair + 4 + side, run(1));
            }
        }
    }
}
