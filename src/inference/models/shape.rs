//! The sizes in a GGUF header that memory use follows from.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::Catalogue;
use super::gguf::Header;
use crate::base::config::Engine;

#[derive(Default)]
pub struct Shape {
    /// KV bytes per token in layers that see the whole window, and in those that see a sliding one.
    pub full: u64,
    pub sliding: u64,
    pub sliding_window: u64,
    /// KV bytes per token in one layer, such as a multi-token head.
    pub one_layer: u64,
    /// The bytes that recurrent layers hold for each sequence, whatever its length.
    pub recurrent: u64,
    /// Bytes of working memory for each token of a batch.
    pub per_batch_token: u64,
    pub heads: u64,
}

/// A number that may differ from layer to layer.
fn fact(header: &Header, key: &str, layer: u32) -> Option<u64> {
    let fact = header.fact(key);
    fact.get(layer as usize).unwrap_or(fact).as_u64().map(|n| n.min(1 << 20))
}

/// How many numbers a recurrent layer keeps: the last inputs of its convolution, and its state.
fn recurrent_values(header: &Header) -> u64 {
    let at = |key: &str| fact(header, key, 0).unwrap_or(0);
    let (width, taps) = (at("embedding_length"), at("ssm.conv_kernel").saturating_sub(1));
    match (at("wkv.head_size"), at("shortconv.l_cache"), at("kda.head_dim")) {
        (head @ 1.., ..) => width * (fact(header, "token_shift_count", 0).unwrap_or(2) + head),
        (_, length @ 1.., _) => width * (length - 1),
        (.., head @ 1..) => at("attention.head_count") * head * (3 * taps + head),
        _ => {
            let (inner, state) = (at("ssm.inner_size"), at("ssm.state_size"));
            taps * (inner + 2 * at("ssm.group_count") * state) + inner * state
        }
    }
}

impl Shape {
    pub fn of(header: &Header, layers: u32, settings: &Engine, catalogue: &Catalogue) -> Result<Self> {
        let at = |key: &str, layer: u32| fact(header, key, layer);
        let whole = |key: &str| at(key, 0).unwrap_or(0);
        let (width, sliding_window) = (whole("embedding_length"), whole("attention.sliding_window"));
        let vocabulary = header.metadata.get("tokenizer.ggml.tokens").and_then(Value::as_u64).unwrap_or(0);
        let per_batch_token = 4 * (vocabulary + 8 * width + 3 * at("feed_forward_length", 0).unwrap_or(4 * width));
        let mut shape = Self { sliding_window, per_batch_token, ..Self::default() };
        let pattern = header.fact("attention.sliding_window_pattern");
        let period = pattern.as_u64().or(catalogue.sliding_window_period.get(header.architecture()).copied());
        let is_among = |list: &[String]| list.iter().any(|name| name == header.architecture());
        // Latent attention keeps one vector, from which both the keys and the values come.
        let halves =
            [("attention.key_length", settings.cache_type_k), ("attention.value_length", settings.cache_type_v)];
        let halves = &halves[..if whole("attention.key_length_mla") > 0 { 1 } else { 2 }];
        let state = recurrent_values(header).min(1 << 36) * 4;
        // The last layers may read the cache of others, or only serve to draft.
        let cached =
            layers.saturating_sub((whole("attention.shared_kv_layers") + whole("nextn_predict_layers")) as u32);
        for layer in 0..cached {
            let nth = |n: u64| (u64::from(layer) + 1).is_multiple_of(n);
            let heads = at("attention.head_count", layer).unwrap_or(0);
            let kv_heads = at("attention.head_count_kv", layer).unwrap_or(heads);
            let is_linear = header.fact("attention.recurrent_layers")[layer as usize]
                .as_bool()
                .unwrap_or(at("full_attention_interval", 0).is_some_and(|n| !nth(n)));
            let attends = heads > 0 && kv_heads > 0 && !is_linear;
            let only_feeds_forward =
                is_among(&catalogue.one_block_a_layer) && at("feed_forward_length", layer) > Some(0);
            if !attends && !only_feeds_forward || is_among(&catalogue.recurrent_beside_attention) {
                shape.recurrent += state;
            }
            if !attends {
                continue;
            }
            let slides =
                sliding_window > 0 && pattern[layer as usize].as_bool().unwrap_or(period.is_some_and(|n| !nth(n)));
            let mut bytes = 0.0;
            for (key, kind) in halves {
                let length =
                    at(&format!("{key}_swa"), layer).filter(|_| slides).or(at(key, layer)).unwrap_or(width / heads);
                ensure!(
                    !kind.is_quantized() || length.is_multiple_of(32),
                    "This model's heads are {length} wide, and a quantized cache needs a multiple of 32. Set the cache types to f16."
                );
                bytes += (length * kv_heads) as f64 * kind.bytes_per_value();
            }
            *(if slides { &mut shape.sliding } else { &mut shape.full }) += bytes as u64;
            shape.one_layer = bytes as u64;
            shape.heads = shape.heads.max(heads);
        }
        Ok(shape)
    }

    /// The part of a sequence's cache that cannot be cut back, which is what a checkpoint copies.
    pub fn checkpoint_bytes(&self, context: u32) -> u64 {
        self.sliding.saturating_mul(self.sliding_window.min(context.into())).min(1 << 56) + self.recurrent
    }
}
