//! Each kernel against ggml's own answer, at each instruction level.

use super::levels::avx2::Avx2;
use super::levels::avx512::Avx512;
use super::trial::{Choose, Graph, QUANTS, Tensor, own, wrong};
use super::*;

const LEVELS: [Choose; 2] = [kernel::<Avx2>, kernel::<Avx512>];
const F32: sys::ggml_type = sys::GGML_TYPE_F32;

fn graph(seed: u64) -> Graph {
    crate::inference::llama::backend().unwrap();
    start(&tempfile::tempdir().unwrap().path().join("kernels.json"));
    Graph::new(seed)
}

/// Also on three threads through ggml's hook, where the same numbers have to come as on one.
#[track_caller]
fn assert_agrees(graph: &Graph, out: Tensor, kind: Kind, seed: u64) {
    for (level, choose) in LEVELS.into_iter().enumerate() {
        let error = graph.error(out, choose);
        assert!(error.is_some_and(|error| error < kind.tolerance()), "{kind}, level {level}, seed {seed}: {error:?}");
    }
    if kernel_in_use(unsafe { &*out }).is_some() {
        assert!(graph.run(out, 3).0 == own(out, kernel::<Widest>).unwrap().0, "{kind}, seed {seed}");
    }
}

// SAFETY, for this file: every tensor lives in its graph's context, and is read and written within its own size.

#[test]
fn products_of_any_shape_agree_with_ggml() {
    for (seed, kind) in (0..40).zip(QUANTS.into_iter().cycle()) {
        let mut graph = graph(seed);
        let most = [4, 33, 150][seed as usize % 3];
        let [blocks, rows, tokens] = [1..4, 32..140, 1..most].map(|range| graph.random.i64(range));
        let [matrices, sequences] = [[1, 1], [1, 3], [2, 4]][graph.random.usize(..3)];
        let weights = graph.tensor(kind, [256 * blocks, rows, matrices]);
        let input = graph.tensor(F32, [256 * blocks, tokens, sequences]);
        assert_agrees(&graph, unsafe { sys::ggml_mul_mat(graph.context, weights, input) }, Kind::Product(kind), seed);
    }
}

#[test]
fn products_with_experts_agree_with_ggml() {
    for (seed, kind) in (0..15).zip(QUANTS.into_iter().cycle()) {
        let mut graph = graph(seed);
        let [rows, tokens, used] = [32..80, 1..40, 1..4].map(|range| graph.random.i64(range));
        let weights = graph.tensor(kind, [512, rows, 6]);
        // On the way up the experts share a token's input, and on the way down each has its own.
        let input = graph.tensor(F32, [512, if seed % 2 == 0 { 1 } else { used }, tokens]);
        let out = unsafe {
            let ids = sys::ggml_new_tensor_2d(graph.context, sys::GGML_TYPE_I32, used, tokens);
            for token in 0..tokens {
                let chosen = graph.random.choose_multiple(0..6, used as usize);
                (*ids).data.cast::<i32>().add((token * used) as usize).copy_from(chosen.as_ptr(), chosen.len());
            }
            sys::ggml_mul_mat_id(graph.context, weights, input, ids)
        };
        assert_agrees(&graph, out, Kind::Product(kind), seed);
    }
}

#[test]
fn the_largest_weights_times_the_largest_activations_do_not_overflow() {
    for (kind, sign) in QUANTS.into_iter().flat_map(|kind| [(kind, 1.0), (kind, -1.0)]) {
        let graph = graph(0);
        let weights = graph.filled(kind, [256, 32, 1], |_| 1.0);
        let is_scale = |at: usize| match kind {
            sys::GGML_TYPE_Q2_K => at >= 80,
            sys::GGML_TYPE_Q3_K => at >= 108,
            sys::GGML_TYPE_Q6_K => at >= 208,
            _ => at < 4,
        };
        let out = unsafe {
            for (at, byte) in
                std::slice::from_raw_parts_mut((*weights).data.cast(), (*weights).nb[2]).iter_mut().enumerate()
            {
                *byte = if is_scale(at % (*weights).nb[1]) { 0x20_u8 } else { 0xff };
            }
            sys::ggml_mul_mat(graph.context, weights, graph.filled(F32, [256, 2, 1], |_| sign))
        };
        assert_agrees(&graph, out, Kind::Product(kind), 0);
    }
}

#[test]
fn attention_of_any_shape_agrees_with_ggml() {
    for (seed, kind) in (0..24).zip([sys::GGML_TYPE_F16, sys::GGML_TYPE_Q8_0].into_iter().cycle()) {
        let mut graph = graph(seed);
        let most = [3, 12, 90][seed as usize % 3];
        let [keys, values, shared, sharing, tokens, tiles] =
            [1..5, 1..5, 1..4, 1..6, 1..most, 1..9].map(|range| graph.random.i64(range));
        let out = graph.attention(kind, [32 * keys, 32 * values], [shared * sharing, shared], tokens, 32 * tiles);
        if seed % 4 > 1 {
            unsafe { sys::ggml_flash_attn_ext_add_sinks(out, graph.tensor(F32, [shared * sharing, 1, 1])) };
        }
        assert_agrees(&graph, out, Kind::Attention, seed);
    }
}

#[test]
fn a_token_gets_the_same_numbers_alone_as_in_a_batch() {
    let mut graph = graph(0);
    let mut all = QUANTS.map(|kind| (graph.product(kind, 768, 40, 9), 40)).to_vec();
    all.push((graph.attention(sys::GGML_TYPE_F16, [64; 2], [6, 2], 9, 128), 6 * 64));
    for (choose, (out, first)) in LEVELS.into_iter().flat_map(|choose| all.iter().map(move |one| (choose, *one))) {
        let (together, mut alone) = (own(out, choose).unwrap().0, unsafe { *out });
        let (input, tokens) = if alone.op == sys::GGML_OP_MUL_MAT { (1, 1) } else { (0, 2) };
        let mut source = unsafe { *alone.src[input] };
        (source.ne[1], alone.ne[tokens]) = (1, 1);
        alone.src[input] = &raw mut source;
        assert_eq!(own(&raw mut alone, choose).unwrap().0, together[..first]);
    }
}

#[test]
fn each_of_a_few_tokens_gets_the_same_numbers_as_in_a_larger_batch() {
    let mut graph = graph(0);
    for (kind, choose) in QUANTS.into_iter().flat_map(|kind| LEVELS.map(|choose| (kind, choose))) {
        let out = graph.product(kind, 768, 45, 9);
        let (together, mut few) = (own(out, choose).unwrap().0, unsafe { *out });
        let mut source = unsafe { *few.src[1] };
        for tokens in 2..6 {
            (source.ne[1], few.ne[1]) = (tokens, tokens);
            few.src[1] = &raw mut source;
            assert_eq!(own(&raw mut few, choose).unwrap().0, together[..45 * tokens as usize], "{kind}, {tokens}");
        }
    }
}

#[test]
fn what_no_kernel_covers_is_left_to_ggml() {
    let mut graph = graph(0);
    let capped = graph.attention(sys::GGML_TYPE_F16, [64; 2], [2, 2], 1, 64);
    unsafe { (*capped).op_params[2] = 30_f32.to_bits() as i32 };
    let others = [(sys::GGML_TYPE_Q4_K, 8), (sys::GGML_TYPE_Q8_0, 64), (sys::GGML_TYPE_MXFP4, 64)];
    for out in others.map(|(kind, rows)| graph.product(kind, 256, rows, 2)).into_iter().chain([capped]) {
        assert!(!hestia_kernel_covers(unsafe { &*out }));
        assert!(graph.run(out, 2).0.iter().all(|x| x.is_finite()));
    }
}

#[test]
fn only_the_weights_that_no_kernel_covers_are_repacked() {
    let mut graph = graph(0);
    for (kind, is_repacked) in
        [(sys::GGML_TYPE_Q4_K, false), (sys::GGML_TYPE_MXFP4, true), (sys::GGML_TYPE_IQ4_NL, true)]
    {
        // This is how llama.cpp asks, as it loads a model.
        let out = graph.product(kind, 256, 64, 2);
        unsafe {
            let processor = sys::ggml_backend_dev_by_type(sys::GGML_BACKEND_DEVICE_TYPE_CPU);
            let buffer = sys::ggml_backend_buft_alloc_buffer((*crate::inference::llama::layouts())[0], 0);
            (*(*out).src[0]).buffer = buffer;
            assert_eq!(sys::ggml_backend_dev_supports_op(processor, out), is_repacked, "{kind}");
            sys::ggml_backend_buffer_free(buffer);
        }
    }
}

#[test]
fn a_kernel_that_is_wrong_is_found_out_and_no_other() {
    let _started = graph(0);
    assert_eq!(LEVELS.map(wrong), [[], []]);
    let spoiled: Choose = |out| {
        let kernel = kernel::<Avx2>(out)?;
        let run: unsafe fn(&Team, &sys::ggml_tensor) = |team, out| unsafe {
            (super::kernel::<Avx2>(out).unwrap().run)(team, out);
            *out.data.cast::<f32>().add(32) += 3.0;
        };
        Some(if kernel.kind == Kind::Product(sys::GGML_TYPE_Q5_K) { Kernel { run, ..kernel } } else { kernel })
    };
    assert_eq!(wrong(spoiled).iter().map(Kind::to_string).collect::<Vec<_>>(), ["q5_K"]);
}

#[test]
fn what_was_measured_is_kept_for_this_machine_only() {
    let (_started, folder) = (graph(0), tempfile::tempdir().unwrap());
    let file = folder.path().join("cache/kernels.json");
    let mut found = Slower::kept_in(&file);
    found.product ^= true;
    let kept = serde_json::to_string(&found).unwrap();
    std::fs::write(&file, &kept).unwrap();
    assert_eq!(Slower::kept_in(&file), found);
    std::fs::write(&file, kept.replace(" with ", " on another with ")).unwrap();
    Slower::kept_in(&file);
    assert!(!std::fs::read_to_string(&file).unwrap().contains("another"));
}
