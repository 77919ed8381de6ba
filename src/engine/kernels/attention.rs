//! Attention over the cache, sixteen cells at a time. Each cell is read once for all the tokens of a batch.

use std::arch::x86_64::*;
use std::array::from_fn;
use std::ops::Range;

use llama_cpp_sys_2 as sys;

use super::Team;

const CELLS: usize = 16;
/// Tokens times heads that a thread takes at a time, so that their sums stay in its nearest cache.
const ROWS: usize = 64;
const MASKED: i16 = 0xfc00_u16 as i16;

/// Sixteen numbers of a key or a value, for each of sixteen cells.
type Tile = [__m512; CELLS];

/// The softmax of one token and head so far: its highest score, and the sum of its weights, lane by lane.
#[derive(Clone, Copy)]
struct Softmax {
    top: f32,
    sum: __m512,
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
    let (sharing, width) = ((queries.ne[2] / keys.ne[2]) as usize, values.ne[0] as usize / 16);
    let rows = || heads.clone().flat_map(|head| tokens.clone().map(move |token| (head, token)));
    // SAFETY: every index is within the tensors' shapes.
    unsafe {
        let (zero, scale) = (_mm512_setzero_ps(), _mm512_set1_ps(f32::from_bits(out.op_params[0] as u32)));
        let mut states = vec![Softmax { top: f32::MIN, sum: zero }; tokens.len() * heads.len()];
        let mut sums = vec![zero; states.len() * width];
        let (mut key_tiles, mut value_tiles) =
            (vec![[zero; CELLS]; keys.ne[0] as usize / 16], vec![[zero; CELLS]; width]);
        for cell in (0..keys.ne[1] as usize).step_by(CELLS) {
            let bias = |token: usize| _mm256_loadu_si256(mask.data.byte_add(token * mask.nb[1] + 2 * cell).cast());
            let seen = |token: usize| _mm256_cmpneq_epi16_mask(bias(token), _mm256_set1_epi16(MASKED));
            let mut loaded = None;
            for (((head, token), state), sums) in rows().zip(&mut states).zip(sums.chunks_exact_mut(width)) {
                if seen(token) == 0 {
                    continue;
                }
                if loaded.replace(head / sharing) != Some(head / sharing) {
                    load(keys, head / sharing, cell, &mut key_tiles);
                    load(values, head / sharing, cell, &mut value_tiles);
                }
                let query = queries.data.byte_add(token * queries.nb[1] + head * queries.nb[2]).cast();
                let scores = _mm512_fmadd_ps(scores(query, &key_tiles), scale, _mm512_cvtph_ps(bias(token)));
                if _mm512_mask_cmp_ps_mask::<_CMP_GT_OQ>(seen(token), scores, _mm512_set1_ps(state.top)) != 0 {
                    let top = _mm512_mask_reduce_max_ps(seen(token), scores);
                    let shrink = exp(_mm512_set1_ps(state.top - top));
                    *state = Softmax { top, sum: _mm512_mul_ps(state.sum, shrink) };
                    sums.iter_mut().for_each(|sum| *sum = _mm512_mul_ps(*sum, shrink));
                }
                let weights = _mm512_maskz_mov_ps(seen(token), exp(_mm512_sub_ps(scores, _mm512_set1_ps(state.top))));
                state.sum = _mm512_add_ps(state.sum, weights);
                add_weighted(weights, &value_tiles, sums);
            }
        }
        for (((head, token), state), sums) in rows().zip(&states).zip(sums.chunks_exact(width)) {
            let total = _mm512_set1_ps(_mm512_reduce_add_ps(state.sum).max(f32::MIN_POSITIVE));
            let result = out.data.byte_add(head * out.nb[1] + token * out.nb[2]).cast::<f32>();
            sums.iter()
                .enumerate()
                .for_each(|(at, sum)| _mm512_storeu_ps(result.add(16 * at), _mm512_div_ps(*sum, total)));
        }
    }
}

/// Converts one head of sixteen cells to floats, and asks memory for the next sixteen.
#[inline(always)]
unsafe fn load(cache: &sys::ggml_tensor, head: usize, first: usize, tiles: &mut [Tile]) {
    // SAFETY: the caller's cells and head are in the cache. A Q8_0 block is a half-precision scale and 32 bytes.
    unsafe {
        for cell in 0..CELLS {
            let row = cache.data.byte_add((first + cell) * cache.nb[1] + head * cache.nb[2]);
            for (pair, tiles) in tiles.as_chunks_mut::<2>().0.iter_mut().enumerate() {
                let block = row.byte_add(pair * if cache.type_ == sys::GGML_TYPE_F16 { 64 } else { 34 });
                _mm_prefetch::<_MM_HINT_T1>(block.wrapping_byte_add(CELLS * cache.nb[1]).cast());
                for (half, tile) in tiles.iter_mut().enumerate() {
                    tile[cell] = if cache.type_ == sys::GGML_TYPE_F16 {
                        _mm512_cvtph_ps(_mm256_loadu_si256(block.byte_add(32 * half).cast()))
                    } else {
                        let whole = _mm512_cvtepi8_epi32(_mm_loadu_si128(block.byte_add(2 + 16 * half).cast()));
                        let scale = _mm512_cvtph_ps(_mm256_set1_epi16(block.cast::<i16>().read_unaligned()));
                        _mm512_mul_ps(_mm512_cvtepi32_ps(whole), scale)
                    };
                }
            }
        }
    }
}

/// The query's dot product with each cell's key.
#[inline(always)]
unsafe fn scores(query: *const f32, keys: &[Tile]) -> __m512 {
    // SAFETY: the query is as long as a key.
    unsafe {
        let mut dots = [_mm512_setzero_ps(); CELLS];
        for (at, tile) in keys.iter().enumerate() {
            let query = _mm512_loadu_ps(query.add(16 * at));
            dots.iter_mut().zip(tile).for_each(|(dot, key)| *dot = _mm512_fmadd_ps(query, *key, *dot));
        }
        // Adding neighbouring lanes of two vectors halves the number of vectors, and keeps the cells in order.
        let even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
        let odd = _mm512_add_epi32(even, _mm512_set1_epi32(1));
        for count in [8, 4, 2, 1] {
            for at in 0..count {
                let pick = |lanes| _mm512_permutex2var_ps(dots[2 * at], lanes, dots[2 * at + 1]);
                dots[at] = _mm512_add_ps(pick(even), pick(odd));
            }
        }
        dots[0]
    }
}

#[inline(always)]
fn add_weighted(weights: __m512, values: &[Tile], sums: &mut [__m512]) {
    // SAFETY: this module is built only for these instructions.
    unsafe {
        let weights: Tile = from_fn(|cell| _mm512_permutexvar_ps(_mm512_set1_epi32(cell as i32), weights));
        for (sum, tile) in sums.iter_mut().zip(values) {
            let mut parts = [*sum, _mm512_setzero_ps()];
            (0..CELLS).for_each(|cell| parts[cell % 2] = _mm512_fmadd_ps(weights[cell], tile[cell], parts[cell % 2]));
            *sum = _mm512_add_ps(parts[0], parts[1]);
        }
    }
}

/// For numbers up to zero, to a few parts in a million. It stops at e^-60, short of the floats that are slow to work with.
#[inline(always)]
fn exp(x: __m512) -> __m512 {
    // SAFETY: this module is built only for these instructions.
    unsafe {
        let x = _mm512_max_ps(x, _mm512_set1_ps(-60.0));
        let twos = _mm512_roundscale_ps::<0>(_mm512_mul_ps(x, _mm512_set1_ps(std::f32::consts::LOG2_E)));
        let rest = _mm512_fnmadd_ps(twos, _mm512_set1_ps(std::f32::consts::LN_2), x);
        let terms = [1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
        let series = terms
            .iter()
            .fold(_mm512_set1_ps(1.0 / 120.0), |sum, term| _mm512_fmadd_ps(sum, rest, _mm512_set1_ps(*term)));
        _mm512_scalef_ps(series, twos)
    }
}
