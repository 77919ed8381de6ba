//! Attention over the cache, as many cells at a time as a vector has lanes. Each cell is read once for all the tokens of a batch.

use std::array::from_fn;
use std::ops::Range;

use llama_cpp_sys_2 as sys;

use super::wide::floats::{self, Floats, LANES, Seen, add, div, fmadd, fnmadd, max, mul, splat, sub};
use super::{Team, fetch};

const CELLS: usize = LANES;
/// How many cells ahead the cache is asked for from memory.
const AHEAD: usize = 16;
/// Tokens times heads that a thread takes at a time, so that their sums stay in its nearest cache.
const ROWS: usize = 64;

/// A vector of a key or a value, for each of the cells.
type Tile = [Floats; CELLS];

/// The softmax of one token and head so far: its highest score, and the sum of its weights, lane by lane.
#[derive(Clone, Copy)]
struct Softmax {
    top: f32,
    sum: Floats,
}

/// # Safety
///
/// As for `super::compute`, with `out` a flash attention.
pub unsafe fn compute(team: &Team, out: &sys::ggml_tensor) -> bool {
    // SAFETY: the sources are the queries, keys and values, then the mask and the sinks if any.
    let [Some(queries), Some(keys), Some(values), Some(mask), None] = from_fn(|at| unsafe { out.src[at].as_ref() })
    else {
        return false;
    };
    let is_readable = |cache: &sys::ggml_tensor| {
        [sys::GGML_TYPE_F16, sys::GGML_TYPE_Q8_0].contains(&cache.type_)
            && cache.ne[0] % 32 == 0
            && cache.ne[1] % 16 == 0
    };
    // The two parameters after the scale ask for ALiBi and for capped scores.
    let is_plain = out.op_params[1..3] == [0, 0] && queries.type_ == sys::GGML_TYPE_F32 && queries.ne[3] == 1;
    if !is_plain || !is_readable(keys) || !is_readable(values) || keys.ne[2] != values.ne[2] || mask.ne[2] != 1 {
        return false;
    }
    let (tokens, heads) = (queries.ne[1] as usize, queries.ne[2] as usize);
    let token_span = tokens.min(ROWS);
    let head_span = (ROWS / token_span).min(heads.div_ceil(team.size as usize));
    let token_parts = tokens.div_ceil(token_span);
    team.share(token_parts * heads.div_ceil(head_span), |part| {
        let range = |index: usize, span: usize, all: usize| index * span..all.min((index + 1) * span);
        let (tokens, heads) =
            (range(part % token_parts, token_span, tokens), range(part / token_parts, head_span, heads));
        // SAFETY: the shapes have been checked, and no two threads are dealt the same part.
        unsafe { attend([queries, keys, values, mask, out], tokens, heads) };
    });
    true
}

unsafe fn attend(
    [queries, keys, values, mask, out]: [&sys::ggml_tensor; 5],
    tokens: Range<usize>,
    heads: Range<usize>,
) {
    let (sharing, width) = ((queries.ne[2] / keys.ne[2]) as usize, values.ne[0] as usize / LANES);
    let rows = || heads.clone().flat_map(|head| tokens.clone().map(move |token| (head, token)));
    // SAFETY: every index is within the tensors' shapes.
    unsafe {
        let (zero, scale) = (splat(0.0), splat(f32::from_bits(out.op_params[0] as u32)));
        let mut states = vec![Softmax { top: f32::MIN, sum: zero }; tokens.len() * heads.len()];
        let mut sums = vec![zero; states.len() * width];
        let (mut key_tiles, mut value_tiles) =
            (vec![[zero; CELLS]; keys.ne[0] as usize / LANES], vec![[zero; CELLS]; width]);
        for cell in (0..keys.ne[1] as usize).step_by(CELLS) {
            let bias = |token: usize| floats::halves(mask.data.byte_add(token * mask.nb[1] + 2 * cell));
            let mut loaded = None;
            for (((head, token), state), sums) in rows().zip(&mut states).zip(sums.chunks_exact_mut(width)) {
                let seen = Seen::new(bias(token));
                if seen.is_empty() {
                    continue;
                }
                if loaded.replace(head / sharing) != Some(head / sharing) {
                    load(keys, head / sharing, cell, &mut key_tiles);
                    load(values, head / sharing, cell, &mut value_tiles);
                }
                let query = queries.data.byte_add(token * queries.nb[1] + head * queries.nb[2]).cast();
                let scores = fmadd(scores(query, &key_tiles), scale, bias(token));
                if seen.any_above(scores, state.top) {
                    let top = seen.greatest(scores);
                    let shrink = exp(splat(state.top - top));
                    *state = Softmax { top, sum: mul(state.sum, shrink) };
                    sums.iter_mut().for_each(|sum| *sum = mul(*sum, shrink));
                }
                let weights = seen.keep(exp(sub(scores, splat(state.top))));
                state.sum = add(state.sum, weights);
                add_weighted(weights, &value_tiles, sums);
            }
        }
        for (((head, token), state), sums) in rows().zip(&states).zip(sums.chunks_exact(width)) {
            let total = splat(floats::total(state.sum).max(f32::MIN_POSITIVE));
            let result = out.data.byte_add(head * out.nb[1] + token * out.nb[2]).cast::<f32>();
            sums.iter().enumerate().for_each(|(at, sum)| floats::store(result.add(LANES * at), div(*sum, total)));
        }
    }
}

/// Converts one head of the cells to floats.
#[inline(always)]
unsafe fn load(cache: &sys::ggml_tensor, head: usize, first: usize, tiles: &mut [Tile]) {
    // SAFETY: the caller's cells and head are in the cache. A Q8_0 block is a half-precision scale and 32 bytes.
    unsafe {
        for cell in 0..CELLS {
            let row = cache.data.byte_add((first + cell) * cache.nb[1] + head * cache.nb[2]);
            for (at, tiles) in tiles.as_chunks_mut::<{ 32 / LANES }>().0.iter_mut().enumerate() {
                let block = row.byte_add(at * if cache.type_ == sys::GGML_TYPE_F16 { 64 } else { 34 });
                fetch(block.wrapping_byte_add(AHEAD * cache.nb[1]));
                for (part, tile) in tiles.iter_mut().enumerate() {
                    tile[cell] = if cache.type_ == sys::GGML_TYPE_F16 {
                        floats::halves(block.byte_add(2 * LANES * part))
                    } else {
                        mul(floats::bytes(block.byte_add(2 + LANES * part)), floats::half(block))
                    };
                }
            }
        }
    }
}

/// The query's dot product with each cell's key.
#[inline(always)]
unsafe fn scores(query: *const f32, keys: &[Tile]) -> Floats {
    // SAFETY: the query is as long as a key.
    unsafe {
        let mut dots = [splat(0.0); CELLS];
        for (at, tile) in keys.iter().enumerate() {
            let query = floats::load(query.add(LANES * at));
            dots.iter_mut().zip(tile).for_each(|(dot, key)| *dot = fmadd(query, *key, *dot));
        }
        floats::totals(dots)
    }
}

#[inline(always)]
fn add_weighted(weights: Floats, values: &[Tile], sums: &mut [Floats]) {
    let weights: Tile = from_fn(|cell| floats::lane(weights, cell));
    for (sum, tile) in sums.iter_mut().zip(values) {
        let mut parts = [*sum, splat(0.0)];
        (0..CELLS).for_each(|cell| parts[cell % 2] = fmadd(weights[cell], tile[cell], parts[cell % 2]));
        *sum = add(parts[0], parts[1]);
    }
}

/// For numbers up to zero, to a few parts in a million. It stops at e^-60, short of the floats that are slow to work with.
#[inline(always)]
fn exp(x: Floats) -> Floats {
    let x = max(x, splat(-60.0));
    let twos = floats::round(mul(x, splat(std::f32::consts::LOG2_E)));
    let rest = fnmadd(twos, splat(std::f32::consts::LN_2), x);
    let terms = [1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    floats::doubled(terms.iter().fold(splat(1.0 / 120.0), |sum, term| fmadd(sum, rest, splat(*term))), twos)
}
