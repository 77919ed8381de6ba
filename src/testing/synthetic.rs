//! Tiny models with random weights, one for each kind of cache.

use std::path::Path;

use crate::base::prompt::CHATML;
use crate::inference::models::gguf::{self, F32, Field, TensorInfo};

pub const WIDTH: usize = 64;
const HEAD: usize = 32;

pub struct Synthetic {
    pub fields: Vec<(String, Field)>,
    pub tensors: Vec<TensorInfo>,
    /// Tensors that are not random.
    pub given: Vec<(String, Vec<f32>)>,
}

/// Three recurrent layers to one that attends. The last is a multi-token head.
fn qwen35_layer(is_mixture: bool, index: usize) -> Vec<(&'static str, Vec<usize>)> {
    let (square, row) = (|name| (name, vec![WIDTH, WIDTH]), |name| (name, vec![WIDTH]));
    let mut all = vec![row("post_attention_norm.weight")];
    if is_mixture {
        let experts = ["ffn_gate_exps.weight", "ffn_up_exps.weight", "ffn_down_exps.weight"];
        all.extend(experts.map(|name| (name, vec![4, WIDTH, WIDTH])));
        all.extend(["ffn_gate_shexp.weight", "ffn_up_shexp.weight", "ffn_down_shexp.weight"].map(square));
        all.extend([("ffn_gate_inp.weight", vec![4, WIDTH]), row("ffn_gate_inp_shexp.weight")]);
    } else {
        all.extend(["ffn_gate.weight", "ffn_up.weight", "ffn_down.weight"].map(square));
    }
    if matches!(index, 3 | 5) {
        all.extend(["attn_k.weight", "attn_v.weight", "attn_output.weight"].map(square));
        all.extend(["attn_q_norm.weight", "attn_k_norm.weight"].map(|name| (name, vec![HEAD])));
        all.push(("attn_q.weight", vec![2 * WIDTH, WIDTH]));
    } else {
        all.extend(["attn_gate.weight", "ssm_out.weight"].map(square));
        all.extend(["ssm_alpha.weight", "ssm_beta.weight"].map(|name| (name, vec![2, WIDTH])));
        all.extend([("attn_qkv.weight", vec![3 * WIDTH, WIDTH]), ("ssm_conv1d.weight", vec![3 * WIDTH, 4])]);
        all.extend([("ssm_dt.bias", vec![2]), ("ssm_a", vec![2]), ("ssm_norm.weight", vec![HEAD])]);
    }
    if index == 5 {
        all.extend([
            ("nextn.eh_proj.weight", vec![WIDTH, 2 * WIDTH]),
            row("nextn.enorm.weight"),
            row("nextn.hnorm.weight"),
        ]);
    }
    all
}

fn layer(architecture: &str, index: usize) -> Vec<(&'static str, Vec<usize>)> {
    let (square, row) = (|name| (name, vec![WIDTH, WIDTH]), |name| (name, vec![WIDTH]));
    let attention = ["attn_q.weight", "attn_k.weight", "attn_v.weight", "attn_output.weight"].map(square);
    let head_norms = ["attn_q_norm.weight", "attn_k_norm.weight"].map(|name| (name, vec![HEAD]));
    let forward =
        [&["ffn_gate.weight", "ffn_up.weight", "ffn_down.weight"].map(square)[..], &[row("ffn_norm.weight")]].concat();
    let inner = 2 * WIDTH;
    let own = match architecture {
        "gemma3" => {
            [&attention[..], &head_norms, &forward, &["post_attention_norm.weight", "post_ffw_norm.weight"].map(row)]
                .concat()
        }
        "qwen3moe" => {
            let experts = ["ffn_gate_exps.weight", "ffn_up_exps.weight", "ffn_down_exps.weight"]
                .map(|name| (name, vec![4, WIDTH, WIDTH]));
            [&attention[..], &head_norms, &experts, &[row("ffn_norm.weight"), ("ffn_gate_inp.weight", vec![4, WIDTH])]]
                .concat()
        }
        "qwen35" | "qwen35moe" => qwen35_layer(architecture == "qwen35moe", index),
        "lfm2" if index % 2 == 1 => [&attention[..], &head_norms, &forward].concat(),
        "lfm2" => [
            forward,
            vec![
                ("shortconv.conv.weight", vec![WIDTH, 3]),
                ("shortconv.in_proj.weight", vec![3 * WIDTH, WIDTH]),
                square("shortconv.out_proj.weight"),
            ],
        ]
        .concat(),
        "mamba" => vec![
            ("ssm_in.weight", vec![2 * inner, WIDTH]),
            ("ssm_conv1d.weight", vec![inner, 4]),
            ("ssm_conv1d.bias", vec![inner]),
            ("ssm_x.weight", vec![4 + 32, inner]),
            ("ssm_dt.weight", vec![inner, 4]),
            ("ssm_dt.bias", vec![inner]),
            ("ssm_a", vec![inner, 16]),
            ("ssm_d", vec![inner]),
            ("ssm_out.weight", vec![WIDTH, inner]),
        ],
        _ => [&attention[..], &forward].concat(),
    };
    [own, vec![row("attn_norm.weight")]].concat()
}

impl Synthetic {
    /// Its tokens are single bytes.
    pub fn new(architecture: &str) -> Self {
        let specials = ["<unk>", "<s>", "<|im_end|>", "<|im_start|>"].map(|text| (text.to_owned(), 3));
        let (tokens, kinds): (Vec<_>, _) = specials
            .into_iter()
            .chain([("▁".into(), 1)])
            .chain((0..=255).map(|byte| (format!("<0x{byte:02X}>"), 6)))
            .unzip();
        let last_norm = if architecture == "lfm2" { "token_embd_norm.weight" } else { "output_norm.weight" };
        let layers = (0..6).flat_map(|index| {
            layer(architecture, index).into_iter().map(move |(name, shape)| (format!("blk.{index}.{name}"), shape))
        });
        let ends = [
            ("token_embd.weight", vec![tokens.len(), WIDTH]),
            ("output.weight", vec![tokens.len(), WIDTH]),
            (last_norm, vec![WIDTH]),
        ];
        let tensors = ends
            .map(|(name, shape)| (name.to_owned(), shape))
            .into_iter()
            .chain(layers)
            .map(|(name, shape)| TensorInfo { name, shape, kind: F32 })
            .collect();
        let heads = if architecture == "mamba" { 0 } else { 2 };
        let mut counts = vec![
            ("block_count", 6),
            ("context_length", 4096),
            ("embedding_length", 64),
            ("feed_forward_length", 64),
            ("attention.head_count", heads),
        ];
        counts.extend(match architecture {
            "gemma3" => &[("attention.sliding_window", 16)][..],
            "qwen3moe" | "qwen35moe" => {
                &[("expert_count", 4), ("expert_used_count", 2), ("expert_feed_forward_length", 64)]
            }
            "lfm2" => &[("shortconv.l_cache", 3)],
            "mamba" => {
                &[("ssm.conv_kernel", 4), ("ssm.inner_size", 128), ("ssm.state_size", 16), ("ssm.time_step_rank", 4)]
            }
            _ => &[],
        });
        let is_qwen35 = architecture.starts_with("qwen35");
        if is_qwen35 {
            counts.extend([("nextn_predict_layers", 1), ("full_attention_interval", 4), ("rope.dimension_count", 32)]);
            counts.extend([("ssm.conv_kernel", 4), ("ssm.inner_size", 64), ("ssm.state_size", 32)]);
            counts.extend([("ssm.time_step_rank", 2), ("ssm.group_count", 2)]);
        }
        let mut own: Vec<_> = counts.into_iter().map(|(key, count)| (key, Field::U32(count))).collect();
        own.push(("attention.layer_norm_rms_epsilon", Field::F32(1e-5)));
        own.extend((architecture == "lfm2").then(|| ("attention.head_count_kv", Field::I32s([0, 2].repeat(3)))));
        own.extend(is_qwen35.then(|| ("rope.dimension_sections", Field::I32s(vec![6, 5, 5, 0]))));
        let general = [
            ("general.architecture", Field::Text(architecture.into())),
            ("tokenizer.ggml.model", Field::Text("llama".into())),
            ("tokenizer.ggml.tokens", Field::Texts(tokens)),
            ("tokenizer.ggml.token_type", Field::I32s(kinds)),
            ("tokenizer.ggml.add_space_prefix", Field::Bool(false)),
            ("tokenizer.chat_template", Field::Text(CHATML.into())),
        ];
        let own = own.into_iter().map(|(key, field)| (format!("{architecture}.{key}"), field));
        Self {
            fields: general.map(|(key, field)| (key.to_owned(), field)).into_iter().chain(own).collect(),
            tensors,
            given: Vec::new(),
        }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let (mut bytes, mut random) = (Vec::new(), fastrand::Rng::with_seed(7));
        let data = |index: usize, out: &mut dyn std::io::Write| {
            let tensor: &TensorInfo = &self.tensors[index];
            if let Some((_, numbers)) = self.given.iter().find(|(name, _)| *name == tensor.name) {
                return Ok(numbers.iter().try_for_each(|number| out.write_all(&number.to_le_bytes()))?);
            }
            let middle = if tensor.name.contains("norm") {
                1.0
            } else if tensor.name.ends_with("ssm_a") {
                -0.5
            } else {
                0.0
            };
            Ok((0..tensor.bytes() / 4)
                .try_for_each(|_| out.write_all(&(middle + 0.5 * (random.f32() - 0.5)).to_le_bytes()))?)
        };
        gguf::write(&mut bytes, &self.fields, &self.tensors, data).unwrap();
        bytes
    }

    pub fn save(&self, folder: &Path) -> std::path::PathBuf {
        let path = folder.join("synthetic.gguf");
        std::fs::write(&path, self.bytes()).unwrap();
        path
    }

    /// The files of the same model split in `count`.
    pub fn shards(&self, count: usize) -> Vec<Vec<u8>> {
        let shard = |(index, tensors): (usize, &[TensorInfo])| {
            let short = |value: usize| Field::Raw(2, (value as u16).to_le_bytes().into());
            let total = Field::Raw(5, (self.tensors.len() as i32).to_le_bytes().into());
            let split = [("split.no", short(index)), ("split.count", short(count)), ("split.tensors.count", total)]
                .map(|(key, field)| (key.to_owned(), field));
            Self {
                fields: [if index == 0 { &self.fields[..] } else { &[] }, &split].concat(),
                tensors: tensors.into(),
                given: self.given.clone(),
            }
            .bytes()
        };
        self.tensors.chunks(self.tensors.len().div_ceil(count)).enumerate().map(shard).collect()
    }
}
