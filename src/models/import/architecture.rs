//! What `config.json` says, in GGUF's terms.

use std::f32::consts::TAU;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::models::gguf::Field;

const LAYER_TENSORS: [(&str, &str); 11] = [
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
];

pub struct Architecture<'a> {
    name: &'static str,
    config: &'a Value,
    layers: u32,
    heads: u32,
    pub head_width: u32,
}

fn whole(config: &Value, key: &str) -> Result<u32> {
    let value = config[key].as_u64().filter(|n| (1..=1 << 24).contains(n));
    value.map(|n| n as u32).with_context(|| format!("config.json has no usable {key}. Download it again"))
}

impl<'a> Architecture<'a> {
    pub fn new(config: &'a Value) -> Result<Self> {
        let name = match config["model_type"].as_str() {
            Some("llama") => "llama",
            Some("qwen2") => "qwen2",
            Some("qwen3") => "qwen3",
            _ => bail!(
                "Hestia imports llama, qwen2 and qwen3 models, and this is {}. Use a GGUF of it instead.",
                config["model_type"]
            ),
        };
        ensure!(
            config["quantization_config"].is_null(),
            "These weights are already quantized. Import the original model instead."
        );
        let heads = whole(config, "num_attention_heads")?;
        let head_width = whole(config, "head_dim").unwrap_or(whole(config, "hidden_size")? / heads);
        ensure!(
            head_width > 0 && head_width.is_multiple_of(2),
            "config.json gives heads a width of {head_width}. Download it again."
        );
        Ok(Self { name, config, layers: whole(config, "num_hidden_layers")?, heads, head_width })
    }

    /// Newer configs keep the base and the scaling together under `rope_parameters`.
    fn rope(&self, key: &str) -> &Value {
        let places = [&self.config["rope_parameters"][key], &self.config["rope_scaling"][key], &self.config[key]];
        places.into_iter().find(|value| !value.is_null()).unwrap_or(&Value::Null)
    }

    fn rope_number(&self, key: &str, default: f32) -> f32 {
        self.rope(key).as_f64().map_or(default, |value| value as f32)
    }

    fn scaling(&self) -> &str {
        self.rope("rope_type").as_str().or(self.rope("type").as_str()).unwrap_or("default")
    }

    pub fn fields(&self) -> Result<Vec<(String, Field)>> {
        let count = |key: &str| whole(self.config, key).map(Field::U32);
        let mut own = vec![
            ("block_count", Field::U32(self.layers)),
            ("context_length", count("max_position_embeddings")?),
            ("embedding_length", count("hidden_size")?),
            ("feed_forward_length", count("intermediate_size")?),
            ("vocab_size", count("vocab_size")?),
            ("attention.head_count", Field::U32(self.heads)),
            ("attention.head_count_kv", count("num_key_value_heads").unwrap_or(Field::U32(self.heads))),
            ("attention.key_length", Field::U32(self.head_width)),
            ("attention.value_length", Field::U32(self.head_width)),
            (
                "attention.layer_norm_rms_epsilon",
                Field::F32(self.config["rms_norm_eps"].as_f64().unwrap_or(1e-6) as f32),
            ),
            ("rope.dimension_count", Field::U32(self.head_width)),
            ("rope.freq_base", Field::F32(self.rope_number("rope_theta", 10_000.0))),
        ];
        match self.scaling() {
            "default" | "llama3" => {}
            kind @ ("linear" | "yarn") => {
                own.push(("rope.scaling.type", Field::Text(kind.into())));
                own.push(("rope.scaling.factor", Field::F32(self.rope_number("factor", 1.0))));
                let original = self.rope("original_max_position_embeddings").as_u64();
                own.extend(original.map(|length| ("rope.scaling.original_context_length", Field::U32(length as u32))));
            }
            other => bail!("Hestia cannot import {other} RoPE scaling. Use a GGUF of this model instead."),
        }
        let general = [("general.architecture", Field::Text(self.name.into())), ("general.file_type", Field::U32(1))];
        let own = own.into_iter().map(|(key, field)| (format!("{}.{key}", self.name), field));
        Ok(general.into_iter().map(|(key, field)| (key.to_owned(), field)).chain(own).collect())
    }

    /// Llama 3.1 stretches its slow rotations, which GGUF records as a divisor for each.
    pub fn rope_factors(&self) -> Option<Vec<f32>> {
        let (stretch, original) =
            (self.rope_number("factor", 8.0), self.rope_number("original_max_position_embeddings", 8192.0));
        let (low, high) = (self.rope_number("low_freq_factor", 1.0), self.rope_number("high_freq_factor", 4.0));
        let factor = |pair: u32| {
            let wavelength =
                TAU * self.rope_number("rope_theta", 10_000.0).powf(2.0 * pair as f32 / self.head_width as f32);
            let kept = ((original / wavelength - low) / (high - low)).clamp(0.0, 1.0);
            1.0 / ((1.0 - kept) / stretch + kept)
        };
        (self.scaling() == "llama3").then(|| (0..self.head_width / 2).map(factor).collect())
    }

    /// A tensor's name in GGUF, or `None` for one that GGUF does without.
    pub fn rename(&self, name: &str) -> Result<Option<String>> {
        let unknown =
            || format!("The weights hold {name}, which a {} model does not have. Use a GGUF of it instead", self.name);
        let (stem, kind) = name.rsplit_once('.').with_context(unknown)?;
        let stem = match stem {
            _ if kind == "inv_freq" => return Ok(None),
            "model.embed_tokens" => "token_embd".to_owned(),
            "model.norm" => "output_norm".to_owned(),
            "lm_head" => "output".to_owned(),
            _ => {
                let (layer, part) =
                    stem.strip_prefix("model.layers.").and_then(|rest| rest.split_once('.')).with_context(unknown)?;
                format!(
                    "blk.{layer}.{}",
                    LAYER_TENSORS.iter().find(|(theirs, _)| *theirs == part).with_context(unknown)?.1
                )
            }
        };
        Ok(Some(format!("{stem}.{kind}")))
    }

    pub fn required_tensors(&self) -> impl Iterator<Item = String> {
        let parts = &LAYER_TENSORS[..if self.name == "qwen3" { 11 } else { 9 }];
        let layers = (0..self.layers)
            .flat_map(move |layer| parts.iter().map(move |(_, ours)| format!("blk.{layer}.{ours}.weight")));
        ["token_embd.weight".to_owned(), "output_norm.weight".to_owned()].into_iter().chain(layers)
    }

    /// llama.cpp rotates neighbouring values of a Llama head, where Hugging Face pairs its halves.
    pub fn interleaves(&self, gguf_name: &str) -> bool {
        self.name == "llama" && (gguf_name.contains(".attn_q.") || gguf_name.contains(".attn_k."))
    }
}
