//! K-quant weights, experts among them, times any number of tokens.
//!
//! A block of a few rows is unpacked once and used for every token. Its sums are whole numbers, and the blocks are added
//! in order, so a token's result does not depend on what else is in the batch.

use std::array::from_fn;
use std::ops::Range;

use llama_cpp_sys_2 as sys;

use super::blocks::{Activations, BLOCK, Format, Q2, Q3, Q4, Q5, Q6, Scales};
use super::few_tokens::{self, Matrix, Token};
use super::levels::Level;
use super::{Kernel, Kind, Team, fetch, unrolled};

/// A panel is this many vectors of rows.
const VECTORS: usize = 2;
/// As many tokens as there are registers for.
const TOKENS: usize = 4;
/// The tokens that a panel is unpacked for at a time, so that their totals stay in the nearest cache.
const SPAN: usize = 128;
/// A thread's share of the work is this many of the smallest parts. Each starts on weights that have not been asked for from memory.
const PARTS: usize = 16;
/// How far beyond the next rows weights are asked for, in bytes.
const AHEAD: usize = 2048;

pub fn kernel<L: Level>(out: &sys::ggml_tensor) -> Option<Kernel> {
    // SAFETY: a product has at least two sources.
    let (weights, input) = unsafe { (&*out.src[0], &*out.src[1]) };
    let run = match weights.type_ {
        sys::GGML_TYPE_Q2_K => multiply::<L, Q2>,
        sys::GGML_TYPE_Q3_K => multiply::<L, Q3>,
        sys::GGML_TYPE_Q4_K => multiply::<L, Q4>,
        sys::GGML_TYPE_Q5_K => multiply::<L, Q5>,
        sys::GGML_TYPE_Q6_K => multiply::<L, Q6>,
        _ => return None,
    };
    let scratch = input.ne.iter().product::<i64>() as usize / BLOCK * size_of::<Activations>();
    // Repacked weights have an `extra`.
    let is_plain = weights.extra.is_null() && input.type_ == sys::GGML_TYPE_F32 && input.nb[0] == 4;
    (is_plain && weights.ne[1] as usize >= VECTORS * L::LANES).then_some(Kernel {
        kind: Kind::Product(weights.type_),
        run,
        scratch,
    })
}

/// One row of the input times one matrix. The first and the last are offsets in bytes.
#[derive(Clone, Copy)]
struct Column {
    matrix: usize,
    input: usize,
    result: usize,
}

/// In the order of their matrices.
unsafe fn columns(out: &sys::ggml_tensor) -> Vec<Column> {
    // SAFETY: the third source, if any, has the expert of each column of `out`.
    unsafe {
        let (weights, input, experts) = (&*out.src[0], &*out.src[1], out.src[2].as_ref());
        let [own, given, made] = [weights, input, out].map(|tensor| tensor.ne.map(|count| count as usize));
        let column = |at: usize| {
            let (a, b, c) = (at % made[1], at / made[1] % made[2], at / made[1] / made[2]);
            let matrix = match experts {
                Some(ids) => *ids.data.byte_add(a * ids.nb[0] + b * ids.nb[1]).cast::<u32>() as usize * weights.nb[2],
                None => b / (made[2] / own[2]) * weights.nb[2] + c / (made[3] / own[3]) * weights.nb[3],
            };
            assert!(matrix < own[3] * weights.nb[3], "the model has chosen an expert that it lacks");
            let input = a % given[1] + given[1] * (b + given[2] * c);
            Column { matrix, input, result: a * out.nb[1] + b * out.nb[2] + c * out.nb[3] }
        };
        let mut columns: Vec<_> = (0..made[1..].iter().product()).map(column).collect();
        columns.sort_by_key(|column| column.matrix);
        columns
    }
}

/// The rows of each span, in whole panels. The first chunks are long, and the last are short so that the threads end together.
fn chunks(rows: usize, panel: usize, spans: usize, threads: usize) -> Vec<Range<usize>> {
    let (takers, least) = (threads.div_ceil(spans), rows.div_ceil((PARTS * threads).div_ceil(spans)));
    let (mut chunks, mut start) = (Vec::new(), 0);
    while start < rows {
        let size = least.max((rows - start) / 2 / takers).next_multiple_of(panel);
        chunks.extend((start..rows).step_by(size).take(takers).map(|first| first..rows.min(first + size)));
        start += size * takers;
    }
    chunks
}

unsafe fn multiply<L: Level, F: Format>(team: &Team, out: &sys::ggml_tensor) {
    // SAFETY: every index is within the tensors' shapes, the scratch memory has the size that `kernel` gave, and no two
    // threads write to one place.
    unsafe {
        let (weights, input) = (&*out.src[0], &*out.src[1]);
        let [width, tokens, sequences, _] = input.ne.map(|count| count as usize);
        let (blocks, inputs) = (width / BLOCK, input.ne[1..].iter().product::<i64>() as usize);
        let activations = team.scratch.cast::<Activations>();
        for at in team.own_part(blocks * inputs) {
            let (row, block) = (at / blocks, at % blocks);
            let (a, b, c) = (row % tokens, row / tokens % sequences, row / tokens / sequences);
            let numbers = input.data.byte_add(a * input.nb[1] + b * input.nb[2] + c * input.nb[3]);
            let numbers = &*numbers.cast::<[f32; BLOCK]>().add(block);
            activations.add(block * inputs + row).write(Activations::new(numbers, F::GROUP));
        }
        let (columns, rows, panel) = (columns(out), weights.ne[1] as usize, VECTORS * L::LANES);
        let spans: Vec<_> = columns.chunk_by(|a, b| a.matrix == b.matrix).flat_map(|all| all.chunks(SPAN)).collect();
        let (chunks, stride) = (chunks(rows, panel, spans.len().max(1), team.size as usize), weights.nb[1]);
        let mut unpacked: [Weights<L>; VECTORS] =
            from_fn(|_| Weights { runs: [[L::int(0); 4]; _], scales: Scales::zero() });
        let mut totals = vec![[L::splat(0.0); VECTORS]; columns.len().min(SPAN)];
        team.share(spans.len() * chunks.len(), |part| {
            let (columns, own) = (spans[part / chunks.len()], chunks[part % chunks.len()].clone());
            let totals = &mut totals[..columns.len()];
            if few_tokens::covers::<L, F>(columns.len()) {
                let matrix = Matrix { first: weights.data.byte_add(columns[0].matrix).cast(), stride, blocks };
                let token = |column: &Column| Token {
                    activations: activations.add(column.input),
                    step: inputs,
                    results: out.data.byte_add(column.result).cast(),
                };
                return few_tokens::multiply::<F>(&matrix, own, &columns.iter().map(token).collect::<Vec<_>>());
            }
            for wanted in own.step_by(panel) {
                // A last panel that would be short starts early.
                let first = wanted.min(rows - panel);
                let start = weights.data.byte_add(columns[0].matrix + first * stride).cast::<u8>();
                totals.fill([L::splat(0.0); VECTORS]);
                let place = |vector: usize, block: usize, ahead: usize| Place {
                    first: start.add(vector * L::LANES * stride + block * F::BYTES),
                    stride,
                    ahead: start.wrapping_add(ahead),
                };
                if let [only] = columns {
                    for (vector, total) in totals[0].iter_mut().enumerate() {
                        for block in 0..blocks {
                            let ahead = L::LANES * ((vector + 1) * stride + block * F::BYTES) + AHEAD;
                            let token = &*activations.add(block * inputs + only.input);
                            *total = add_alone::<L, F>(place(vector, block, ahead), token, *total);
                        }
                    }
                } else {
                    for block in 0..blocks {
                        for (vector, to) in unpacked.iter_mut().enumerate() {
                            let ahead = panel * (stride + block * F::BYTES) + vector * L::LANES * F::BYTES;
                            unpack::<L, F>(place(vector, block, ahead), to);
                        }
                        let activations = std::slice::from_raw_parts(activations.add(block * inputs), inputs);
                        for (columns, totals) in columns.chunks(TOKENS).zip(totals.chunks_mut(TOKENS)) {
                            let add =
                                [add::<L, F, 1>, add::<L, F, 2>, add::<L, F, 3>, add::<L, F, 4>][columns.len() - 1];
                            add(&unpacked, activations, columns, totals);
                        }
                    }
                }
                for (column, totals) in columns.iter().zip(&*totals) {
                    let results = out.data.byte_add(column.result).cast::<f32>().add(wanted);
                    results.copy_from(totals.as_ptr().cast::<f32>().add(wanted - first), panel - (wanted - first));
                }
            }
        });
    }
}

/// One block in each of a vector's rows.
#[derive(Clone, Copy)]
struct Place {
    first: *const u8,
    stride: usize,
    /// As the blocks are read, as many bytes are asked for from here on.
    ahead: *const u8,
}

impl Place {
    #[inline(always)]
    fn read<L: Level>(self, at: usize) -> [L::Ints; 4] {
        (0..L::LANES / 4).for_each(|line| fetch(self.ahead.wrapping_add(at * L::LANES + 64 * line).cast()));
        // SAFETY: a format reads within its block, and `multiply` has one in each of the rows.
        unsafe { L::columns(self.first.add(at), self.stride) }
    }
}

struct Weights<L: Level> {
    runs: [[L::Ints; 4]; BLOCK / 16],
    scales: Scales<L>,
}

#[inline(never)]
fn unpack<L: Level, F: Format>(place: Place, to: &mut Weights<L>) {
    F::scales::<L>(
        #[inline(always)]
        |at| place.read::<L>(at),
        &mut to.scales,
    );
    F::runs::<L>(
        #[inline(always)]
        |at| place.read::<L>(at),
        #[inline(always)]
        |at, run| to.runs[at] = run,
    );
}

/// The `at`th four bytes of `array`, in every lane.
#[inline(always)]
fn word<L: Level, T>(array: &[T], at: usize) -> L::Ints {
    debug_assert!(4 * at < size_of_val(array));
    // SAFETY: each caller counts within a block.
    L::int(unsafe { array.as_ptr().cast::<i32>().add(at).read_unaligned() })
}

/// How many words of a group can be summed before they are scaled.
fn steps<L: Level, F: Format>() -> usize {
    (F::GROUP / 4).min(1 << (L::ROOM / ((1 << F::BITS) - 1)).ilog2())
}

/// `total` with one block's part, of which `sum` has the scaled products.
#[inline(always)]
fn with_block<L: Level, F: Format>(
    total: L::Floats,
    sum: L::Ints,
    scales: &Scales<L>,
    token: &Activations,
) -> L::Floats {
    let shift = |at: usize| L::pair_dot(scales.shifts[at], word::<L, _>(&token.sums, at));
    let shifted = (0..BLOCK / F::GROUP / 2).fold(L::int(0), |sum, at| L::plus(sum, shift(at)));
    let own = L::fmadd(L::floats(sum), scales.scale, L::mul(L::floats(shifted), scales.offset));
    L::fmadd(own, L::splat(token.scale), total)
}

/// The same as `unpack` and `add` for one column, without storing the weights in between.
#[inline(never)]
fn add_alone<L: Level, F: Format>(place: Place, token: &Activations, total: L::Floats) -> L::Floats {
    let scales = &mut Scales::zero();
    F::scales::<L>(
        #[inline(always)]
        |at| place.read::<L>(at),
        scales,
    );
    let (mut sum, steps) = (L::int(0), steps::<L, F>().min(4));
    F::runs::<L>(
        #[inline(always)]
        |at| place.read::<L>(at),
        #[inline(always)]
        |at, run| {
            for part in 0..4 / steps {
                let dot = |dots, step: usize| L::dot(dots, run[step], word::<L, _>(&token.bytes, 4 * at + step));
                let dots = (part * steps..(part + 1) * steps).fold(L::int(0), dot);
                sum = L::plus(sum, L::scaled(dots, scales.factors[16 * at / F::GROUP]));
            }
        },
    );
    with_block::<L, F>(total, sum, scales, token)
}

/// Adds one block's part to the totals of `COUNT` columns.
#[inline(never)]
fn add<L: Level, F: Format, const COUNT: usize>(
    weights: &[Weights<L>; VECTORS],
    activations: &[Activations],
    columns: &[Column],
    totals: &mut [[L::Floats; VECTORS]],
) {
    let tokens: [_; COUNT] = from_fn(|at| &activations[columns[at].input]);
    let steps = steps::<L, F>();
    let mut sums = [[L::int(0); VECTORS]; COUNT];
    for first in (0..BLOCK / 4).step_by(steps) {
        let mut dots = [[L::int(0); VECTORS]; COUNT];
        unrolled(
            steps,
            #[inline(always)]
            |step| {
                let runs: [_; VECTORS] = from_fn(|vector| weights[vector].runs.as_flattened()[first + step]);
                for token in 0..COUNT {
                    let bytes = word::<L, _>(&tokens[token].bytes, first + step);
                    for vector in 0..VECTORS {
                        dots[token][vector] = L::dot(dots[token][vector], runs[vector], bytes);
                    }
                }
            },
        );
        for token in 0..COUNT {
            for vector in 0..VECTORS {
                let scaled = L::scaled(dots[token][vector], weights[vector].scales.factors[4 * first / F::GROUP]);
                sums[token][vector] = L::plus(sums[token][vector], scaled);
            }
        }
    }
    for ((token, sums), totals) in tokens.into_iter().zip(sums).zip(totals) {
        for ((weights, sum), total) in weights.iter().zip(sums).zip(totals) {
            *total = with_block::<L, F>(*total, sum, &weights.scales, token);
        }
    }
}
