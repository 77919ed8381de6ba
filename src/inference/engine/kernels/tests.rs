//! Each kernel against ggml's own answer, which is all that a test binary's graphs run.

use std::ptr::{null, null_mut};

use half::f16;

use super::*;

type Tensor = *mut sys::ggml_tensor;

struct Graph {
    context: *mut sys::ggml_context,
    random: fastrand::Rng,
}

// SAFETY, for this file: every tensor lives in the graph's context, and is read and written within its own size.
impl Graph {
    fn new() -> Self {
        crate::inference::llama::backend().unwrap();
        let params = sys::ggml_init_params { mem_size: 64 << 20, mem_buffer: null_mut(), no_alloc: false };
        Self { context: unsafe { sys::ggml_init(params) }, random: fastrand::Rng::with_seed(3) }
    }

    fn tensor(&mut self, kind: sys::ggml_type, [a, b, c]: [i64; 3], reach: f32) -> Tensor {
        let numbers: Vec<_> =
            (0..a * b * c).map(|at| reach * (self.random.f32() - 0.4) * (1 + at / 16 % 5) as f32).collect();
        unsafe {
            let tensor = sys::ggml_new_tensor_3d(self.context, kind, a, b, c);
            sys::ggml_quantize_chunk(kind, numbers.as_ptr(), (*tensor).data, 0, b * c, a, null());
            tensor
        }
    }

    /// How far our answer is from ggml's, as a share of its size. `None` if the operation is declined.
    fn error(&self, out: Tensor) -> Option<f32> {
        unsafe {
            let graph = sys::ggml_new_graph(self.context);
            sys::ggml_build_forward_expand(graph, out);
            sys::ggml_graph_compute_with_ctx(self.context, graph, 1);
            let numbers =
                || std::slice::from_raw_parts((*out).data.cast::<f32>(), sys::ggml_nelements(out) as usize).to_vec();
            let theirs = numbers();
            (*out).data.write_bytes(0xff, sys::ggml_nbytes(out));
            let alone = Team { index: 0, size: 1, _scratch_size: 0, _scratch: null_mut(), pool: null_mut() };
            let ours = compute(&alone, &*out).then(numbers)?;
            let apart: f32 = ours.iter().zip(&theirs).map(|(a, b)| (a - b).powi(2)).sum();
            Some((apart / theirs.iter().map(|x| x * x).sum::<f32>()).sqrt())
        }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        unsafe { sys::ggml_free(self.context) }
    }
}

#[test]
fn products_agree_with_ggml_for_each_k_quant_and_number_of_tokens() {
    for kind in
        [sys::GGML_TYPE_Q2_K, sys::GGML_TYPE_Q3_K, sys::GGML_TYPE_Q4_K, sys::GGML_TYPE_Q5_K, sys::GGML_TYPE_Q6_K]
    {
        let mut graph = Graph::new();
        let weights = graph.tensor(kind, [768, 70, 1], 1.0);
        for tokens in [1, 2, 3, 4, 5, 7, 13, 32, 33] {
            let input = graph.tensor(sys::GGML_TYPE_F32, [768, tokens, 1], 3.0);
            let error = graph.error(unsafe { sys::ggml_mul_mat(graph.context, weights, input) });
            // Each rounds the activations to bytes, in its own way.
            assert!(error.map_or(tokens == 33, |error| error < 0.01), "type {kind}, {tokens} tokens: {error:?}");
        }
    }
}

#[test]
fn attention_agrees_with_ggml_under_any_mask() {
    for (kind, width, heads, tokens) in [
        (sys::GGML_TYPE_F16, 64, [4, 4], 1),
        (sys::GGML_TYPE_F16, 64, [9, 3], 5),
        (sys::GGML_TYPE_F16, 128, [4, 1], 70),
        (sys::GGML_TYPE_Q8_0, 96, [6, 2], 3),
    ] {
        let mut graph = Graph::new();
        let queries = graph.tensor(sys::GGML_TYPE_F32, [width, tokens, heads[0]], 1.0);
        let [keys, values] = [(); 2].map(|()| graph.tensor(kind, [width, 256, heads[1]], 1.0));
        let mask = graph.tensor(sys::GGML_TYPE_F16, [256, tokens, 1], 1.0);
        for (at, bias) in unsafe { std::slice::from_raw_parts_mut((*mask).data.cast::<f16>(), 256 * tokens as usize) }
            .iter_mut()
            .enumerate()
        {
            // Another sequence's cells, the future, and scattered holes.
            let is_hidden = at % 256 < 40 || at % 256 > 150 + at / 256 || graph.random.u8(..4) == 0;
            *bias = if is_hidden { f16::NEG_INFINITY } else { f16::ZERO };
        }
        let error = |cap| {
            graph
                .error(unsafe { sys::ggml_flash_attn_ext(graph.context, queries, keys, values, mask, 0.125, 0.0, cap) })
        };
        assert!(error(0.0).is_some_and(|error| error < 0.02), "type {kind}, {tokens} tokens: {:?}", error(0.0));
        assert_eq!(error(30.0), None);
    }
}
