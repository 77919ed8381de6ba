//! Attention over the cache, a tile of cells at a time. Each cell is read once for all the tokens and heads that share it.
//!
//! Every sum runs in the order of the cells, so a token's result does not depend on what else is in the batch.

use std::array::from_fn;
use std::ops::Range;

use half::f16;
use llama_cpp_sys_2 as sys;

use super::levels::Level;
use super::{Kernel, Kind, Team, fetch};

const CELLS: usize = 32;
/// Tokens times heads that a thread takes at a time.
const ROWS: usize = 128;
/// The rows that there are registers for, with two vectors of sums each.
const GROUP: usize = 6;
/// Below this, a power of e counts as zero, well short of the floats that are slow to work with.
const LEAST_POWER: f32 = -60.0;

pub fn kernel<L: Level>(out: &sys::ggml_tensor) -> Option<Kernel> {
    // SAFETY: the sources are the queries, keys and values, then the mask and the sinks if any.
    let [Some(queries), Some(keys), Some(values), Some(mask)] = from_fn(|at| unsafe { out.src[at].as_ref() }) else {
        return None;
    };
    let is_readable = |cache: &sys::ggml_tensor| {
        [sys::GGML_TYPE_F16, sys::GGML_TYPE_Q8_0].contains(&cache.type_)
            && cache.ne[0] % 32 == 0
            && (cache.ne[1] as usize).is_multiple_of(CELLS)
    };
    // The two parameters after the scale ask for ALiBi and for capped scores.
    let is_plain = out.op_params[1..3] == [0, 0] && queries.type_ == sys::GGML_TYPE_F32 && queries.ne[3] == 1;
    (is_plain && is_readable(keys) && is_readable(values) && keys.ne[2] == values.ne[2] && mask.ne[2] == 1)
        .then_some(Kernel { kind: Kind::Attention, run: share::<L>, scratch: 0 })
}

unsafe fn share<L: Level>(team: &Team, out: &sys::ggml_tensor) {
    // SAFETY: `kernel` has seen these sources.
    let (queries, keys) = unsafe { (&*out.src[0], &*out.src[1]) };
    let (tokens, heads) = (queries.ne[1] as usize, queries.ne[2] as usize);
    let token_span = tokens.div_ceil(tokens.div_ceil((ROWS * keys.ne[2] as usize / heads).max(1)).max(1)).max(1);
    let token_parts = tokens.div_ceil(token_span);
    let head_span = (ROWS / token_span).min((heads * token_parts).div_ceil(team.size as usize)).max(1);
    let sharing = heads / keys.ne[2] as usize;
    let head_span = if head_span > sharing { head_span / sharing * sharing } else { head_span };
    team.share(token_parts * heads.div_ceil(head_span), |part| {
        let range = |index: usize, span: usize, all: usize| index * span..all.min((index + 1) * span);
        let (tokens, heads) =
            (range(part % token_parts, token_span, tokens), range(part / token_parts, head_span, heads));
        // SAFETY: the shapes have been checked, and no two threads are dealt the same part.
        unsafe { attend::<L>(out, tokens, heads) };
    });
}

/// The softmax of one token and head so far: its highest score, and the sum of its weights, lane by lane.
struct Softmax<L: Level> {
    top: f32,
    sum: L::Floats,
}

impl<L: Level> Softmax<L> {
    /// Makes `top` the highest score, if it is higher.
    #[inline(always)]
    fn raise(&mut self, top: f32, sums: &mut [L::Floats]) {
        if top > self.top {
            let shrink = exp::<L>(L::splat(self.top - top));
            (self.top, self.sum) = (top, L::mul(self.sum, shrink));
            sums.iter_mut().for_each(|sum| *sum = L::mul(*sum, shrink));
        }
    }

    /// Turns scores into weights.
    #[inline(always)]
    fn weigh(&mut self, scores: &mut [L::Floats], sums: &mut [L::Floats]) {
        self.raise(L::greatest(scores.iter().fold(L::splat(f32::MIN), |top, x| L::max(top, *x))), sums);
        for score in scores {
            *score = exp::<L>(L::add(*score, L::splat(-self.top)));
            self.sum = L::add(self.sum, *score);
        }
    }
}

unsafe fn attend<L: Level>(out: &sys::ggml_tensor, tokens: Range<usize>, heads: Range<usize>) {
    // SAFETY: every index is within the tensors' shapes.
    unsafe {
        let ([queries, keys, values, mask], sinks) = (from_fn(|at| &*out.src[at]), out.src[4].as_ref());
        let (sharing, count) = ((queries.ne[2] / keys.ne[2]) as usize, tokens.len() * heads.len());
        let [depth, width, across] = [keys.ne[0] as usize, values.ne[0] as usize, CELLS].map(|size| size / L::LANES);
        let rows = || heads.clone().flat_map(|head| tokens.clone().map(move |token| (head, token)));
        let vectors = |count: usize| vec![L::splat(0.0); count];
        let scale = L::splat(f32::from_bits(out.op_params[0] as u32));
        let scaled = |(head, token): (usize, usize)| {
            let query = queries.data.byte_add(token * queries.nb[1] + head * queries.nb[2]).cast::<f32>();
            (0..depth).map(move |at| L::mul(L::load(query.add(at * L::LANES)), scale))
        };
        let asking: Vec<_> = rows().flat_map(scaled).collect();
        let mut states: Vec<_> = rows().map(|_| Softmax::<L> { top: f32::MIN, sum: L::splat(0.0) }).collect();
        let (mut sums, mut scores) = (vectors(count * width), vectors(count * across));
        let mut tile = vectors(CELLS * depth.max(width));
        for cell in (0..keys.ne[1] as usize).step_by(CELLS) {
            let bias = |token: usize| mask.data.byte_add(token * mask.nb[1] + 2 * cell);
            let is_hidden = |token| *bias(token).cast::<[u16; CELLS]>() == [f16::NEG_INFINITY.to_bits(); CELLS];
            if tokens.clone().all(is_hidden) {
                continue;
            }
            for ((_, token), scores) in rows().zip(scores.chunks_exact_mut(across)) {
                (0..across).for_each(|at| scores[at] = L::halves(bias(token).byte_add(2 * L::LANES * at)));
            }
            for shared in heads.start / sharing..heads.end.div_ceil(sharing) {
                let row = |head: usize| (head.clamp(heads.start, heads.end) - heads.start) * tokens.len();
                let (first, end) = (row(shared * sharing), row((shared + 1) * sharing));
                let (scores, sums) = (&mut scores[first * across..end * across], &mut sums[first * width..end * width]);
                load_columns::<L>(keys, shared, cell, &mut tile);
                add_product::<L>(&asking[first * depth..end * depth], &tile[..CELLS * depth], across, scores);
                let each = scores.chunks_exact_mut(across).zip(sums.chunks_exact_mut(width));
                states[first..end].iter_mut().zip(each).for_each(|(state, (scores, sums))| state.weigh(scores, sums));
                load_rows::<L>(values, shared, cell, &mut tile);
                add_product::<L>(scores, &tile[..CELLS * width], width, sums);
            }
        }
        for (((head, token), state), sums) in rows().zip(&mut states).zip(sums.chunks_exact_mut(width)) {
            // A sink is a score with no value.
            let sink = sinks.map_or(f32::NEG_INFINITY, |sinks| *sinks.data.cast::<f32>().add(head));
            state.raise(sink, sums);
            let lanes = std::slice::from_raw_parts((&raw const state.sum).cast::<f32>(), L::LANES);
            let share = L::splat((lanes.iter().sum::<f32>() + (sink - state.top).exp()).max(1e-30).recip());
            let result = out.data.byte_add(head * out.nb[1] + token * out.nb[2]).cast::<f32>();
            sums.iter().enumerate().for_each(|(at, sum)| L::store(result.add(L::LANES * at), L::mul(*sum, share)));
        }
    }
}

/// Converts one head of a tile's cells to floats, a row for each, and asks memory for the next tile's.
#[inline(always)]
unsafe fn load_rows<L: Level>(cache: &sys::ggml_tensor, head: usize, first: usize, tile: &mut [L::Floats]) {
    let (is_half, stride) = (cache.type_ == sys::GGML_TYPE_F16, cache.nb[1]);
    // SAFETY: the caller's cells and head are in the cache. A Q8_0 block is a half-precision scale and 32 bytes.
    unsafe {
        let start = cache.data.byte_add(first * stride + head * cache.nb[2]);
        for (cell, row) in tile.chunks_exact_mut(cache.ne[0] as usize / L::LANES).take(CELLS).enumerate() {
            for (at, vectors) in row.chunks_exact_mut(32 / L::LANES).enumerate() {
                let block = start.byte_add(cell * stride + at * if is_half { 64 } else { 34 });
                fetch(block.wrapping_byte_add(CELLS * stride));
                for (part, vector) in vectors.iter_mut().enumerate() {
                    *vector = if is_half {
                        L::halves(block.byte_add(2 * L::LANES * part))
                    } else {
                        let scale = L::widened(L::int(block.cast::<u16>().read_unaligned().into()))[0];
                        L::mul(L::bytes(block.byte_add(2 + L::LANES * part)), scale)
                    };
                }
            }
        }
    }
}

/// The same with a column for each cell.
#[inline(always)]
unsafe fn load_columns<L: Level>(cache: &sys::ggml_tensor, head: usize, first: usize, tile: &mut [L::Floats]) {
    let (across, stride, length) = (CELLS / L::LANES, cache.nb[1], cache.ne[0] as usize);
    // SAFETY: as in `load_rows`, and the tile has room for a head of each cell.
    unsafe {
        for part in 0..across {
            let start = cache.data.byte_add((first + part * L::LANES) * stride + head * cache.nb[2]).cast::<u8>();
            let mut put = |row: usize, x| *tile.get_unchecked_mut(row * across + part) = x;
            // Four reads take a line of each row, so each asks for a quarter of the rows.
            let read = |at: usize, turn: usize| {
                let rows = turn % 4 * L::LANES / 4..(turn % 4 + 1) * L::LANES / 4;
                rows.for_each(|row| fetch(start.wrapping_add((CELLS + row) * stride + at).cast()));
                L::columns(start.add(at), stride)
            };
            if cache.type_ == sys::GGML_TYPE_F16 {
                for eight in 0..length / 8 {
                    for (word, x) in read(16 * eight, eight).into_iter().enumerate() {
                        let [even, odd] = L::widened(x);
                        put(8 * eight + 2 * word, even);
                        put(8 * eight + 2 * word + 1, odd);
                    }
                }
                continue;
            }
            for sixteen in 0..length / 16 {
                let block = sixteen / 2 * 34;
                // At the top of its lane, a byte has its sign and is 2^24 times too large.
                let scale = L::mul(L::widened(L::columns(start.add(block), stride)[0])[0], L::splat(0.5_f32.powi(24)));
                for (word, x) in read(block + 2 + sixteen % 2 * 16, sixteen).into_iter().enumerate() {
                    for byte in 0..4 {
                        let raised = L::and(L::left(x, 24 - 8 * byte), L::int(-1 << 24));
                        put(16 * sixteen + 4 * word + byte, L::mul(L::floats(raised), scale));
                    }
                }
            }
        }
    }
}

/// Adds `left` times `right` to `sums`. The last two have rows of `width` vectors, which is even.
#[inline(always)]
fn add_product<L: Level>(left: &[L::Floats], right: &[L::Floats], width: usize, sums: &mut [L::Floats]) {
    let (rows, depth) = (sums.len() / width, right.len() / width);
    let size = rows.div_ceil(rows.div_ceil(GROUP));
    for (left, sums) in left.chunks(size * depth / L::LANES).zip(sums.chunks_mut(size * width)) {
        let all = [
            add_rows::<L, 1>,
            add_rows::<L, 2>,
            add_rows::<L, 3>,
            add_rows::<L, 4>,
            add_rows::<L, 5>,
            add_rows::<L, GROUP>,
        ];
        // SAFETY: the three have as many rows and columns as it reads.
        unsafe { all[sums.len() / width - 1](left.as_ptr().cast(), right.as_ptr(), [depth, width], sums.as_mut_ptr()) };
    }
}

#[inline(never)]
unsafe fn add_rows<L: Level, const COUNT: usize>(
    left: *const f32,
    right: *const L::Floats,
    [depth, width]: [usize; 2],
    sums: *mut L::Floats,
) {
    // SAFETY: as `add_product` has seen to.
    unsafe {
        for column in (0..width).step_by(2) {
            let pair = |row: usize| sums.add(row * width + column).cast::<[L::Floats; 2]>();
            let mut held: [_; COUNT] = from_fn(|row| pair(row).read());
            for at in 0..depth {
                let [a, b] = right.add(at * width + column).cast::<[L::Floats; 2]>().read();
                for (row, [one, other]) in held.iter_mut().enumerate() {
                    let factor = L::splat(*left.add(row * depth + at));
                    (*one, *other) = (L::fmadd(factor, a, *one), L::fmadd(factor, b, *other));
                }
            }
            (0..COUNT).for_each(|row| pair(row).write(held[row]));
        }
    }
}

/// For numbers up to zero, to a few parts in a million.
#[inline(always)]
fn exp<L: Level>(x: L::Floats) -> L::Floats {
    /// Added to a small float, it leaves the nearest whole number in the lowest bits.
    const ROUNDER: f32 = 12_582_912.0;
    let least = L::splat(LEAST_POWER);
    let bounded = L::max(least, x);
    let rounded = L::fmadd(bounded, L::splat(std::f32::consts::LOG2_E), L::splat(ROUNDER));
    let rest = L::fmadd(L::add(rounded, L::splat(-ROUNDER)), L::splat(-std::f32::consts::LN_2), bounded);
    let terms = [1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let power = terms.iter().fold(L::splat(1.0 / 120.0), |sum, term| L::fmadd(sum, rest, L::splat(*term)));
    L::where_above(x, least, L::from_bits(L::plus(L::to_bits(power), L::left(L::to_bits(rounded), 23))))
}
