//! BERT's forward pass, with mean pooling or a cross-encoder's head. Unlike candle-transformers' own, it needs no padding, leaves the
//! vocabulary's table in the mapped file, and does each step between two products in one pass.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use candle_core::safetensors::MmapedSafetensors;
use candle_core::{DType, Device, IndexOp, Tensor};
use rayon::prelude::*;

use crate::inference::models::map_weights;
use crate::inference::rows::{self, Norm, each_row};

struct Linear {
    /// Inputs by outputs, which the product reads fastest.
    weight: Tensor,
    bias: Vec<f32>,
}

struct Layer {
    query_key_value: Linear,
    attention: (Linear, Norm),
    up: Linear,
    down: (Linear, Norm),
}

/// The file, and what the encoder's names begin with in it.
struct Weights(MmapedSafetensors, &'static str);

/// A text's word pieces. In a pair, those of the second text begin at `second`.
pub struct Pieces {
    pub ids: Vec<u32>,
    pub second: usize,
}

/// `config.json`.
#[derive(serde::Deserialize)]
struct Config {
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    hidden_act: String,
    layer_norm_eps: f64,
}

pub struct Bert {
    config: Config,
    weights: Weights,
    norm: Norm,
    layers: Vec<Layer>,
}

impl Weights {
    /// A tensor's numbers, which have to come in rows of `width`.
    fn numbers(&self, name: &str, width: usize) -> Result<&[[u8; 4]]> {
        let view = self.0.get(&format!("{}{name}", if name.starts_with("classifier") { "" } else { self.1 }))?;
        let fits = DType::try_from(view.dtype())? == DType::F32 && view.shape().last() == Some(&width);
        ensure!(fits, "{name} has an unexpected shape");
        Ok(view.data().as_chunks().0)
    }

    fn row(&self, name: &str, width: usize, index: usize) -> Result<impl Iterator<Item = f32> + use<'_>> {
        let row = self.numbers(name, width)?.get(index * width..(index + 1) * width);
        Ok(row.with_context(|| format!("{name} is too short"))?.iter().map(|bytes| f32::from_le_bytes(*bytes)))
    }

    fn norm(&self, name: &str, config: &Config) -> Result<Norm> {
        let part = |part| self.row(&format!("{name}.LayerNorm.{part}"), config.hidden_size, 0).map(Iterator::collect);
        Ok(Norm { scale: part("weight")?, shift: part("bias")?, epsilon: config.layer_norm_eps as f32 })
    }

    /// The layers called `names`, side by side.
    fn linear(&self, names: &[String], inputs: usize, outputs: usize) -> Result<Linear> {
        let width = outputs * names.len();
        let (mut weight, mut bias) = (vec![0.0; inputs * width], Vec::new());
        for (index, name) in names.iter().enumerate() {
            let stored = self.numbers(&format!("{name}.weight"), inputs)?;
            ensure!(stored.len() == inputs * outputs, "{name} has an unexpected shape");
            // Sixteen rows at a time, so that each write fills a cache line.
            for (block, rows) in stored.chunks(16 * inputs).enumerate() {
                for (input, row) in weight.chunks_mut(width).enumerate() {
                    let column = rows[input..].iter().step_by(inputs);
                    let places = &mut row[index * outputs + 16 * block..];
                    places.iter_mut().zip(column).for_each(|(place, bytes)| *place = f32::from_le_bytes(*bytes));
                }
            }
            bias.extend(self.row(&format!("{name}.bias"), outputs, 0)?);
        }
        Ok(Linear { weight: Tensor::from_vec(weight, (inputs, width), &Device::Cpu)?, bias })
    }
}

impl Linear {
    /// The product, with `finish` run on each row, given its index, once the bias is added.
    fn apply(&self, input: &Tensor, finish: impl Fn(usize, &mut [f32])) -> Result<Tensor> {
        each_row(input.matmul(&self.weight)?, |index, row| {
            rows::add(row, &self.bias);
            finish(index, row);
        })
    }
}

/// A product, added to `residual` and normalised.
fn merge((linear, norm): &(Linear, Norm), input: &Tensor, residual: &Tensor) -> Result<Tensor> {
    let residual = residual.flatten_all()?.to_vec1()?;
    linear.apply(input, |index, row| {
        rows::add(row, &residual[index * row.len()..]);
        norm.apply(row);
    })
}

impl Bert {
    pub fn load(folder: &Path) -> Result<Self> {
        let config: Config = serde_json::from_slice(&std::fs::read(folder.join("config.json"))?)?;
        let file = map_weights(folder)?;
        let prefix = if file.get("classifier.weight").is_ok() { "bert." } else { "" };
        let weights = Weights(file, prefix);
        let (hidden, wide) = (config.hidden_size, config.intermediate_size);
        let norm = weights.norm("embeddings", &config)?;
        ensure!(hidden.checked_rem(config.num_attention_heads) == Some(0), "its config.json is damaged");
        ensure!(config.hidden_act == "gelu", "its activation is not GELU");
        let layer = |index: usize| {
            let name = |part: &str| format!("encoder.layer.{index}.{part}");
            let merging = |part: &str, inputs| {
                let linear = weights.linear(&[name(&format!("{part}.dense"))], inputs, hidden)?;
                anyhow::Ok((linear, weights.norm(&name(part), &config)?))
            };
            let heads = ["query", "key", "value"].map(|part| name(&format!("attention.self.{part}")));
            Ok(Layer {
                query_key_value: weights.linear(&heads, hidden, hidden)?,
                attention: merging("attention.output", hidden)?,
                up: weights.linear(&[name("intermediate.dense")], hidden, wide)?,
                down: merging("output", wide)?,
            })
        };
        let layers = (0..config.num_hidden_layers).into_par_iter().map(layer).collect::<Result<_>>()?;
        Ok(Self { config, weights, norm, layers })
    }

    fn look_up(&self, texts: &[Pieces]) -> Result<Tensor> {
        let width = self.config.hidden_size;
        let row = |table: &str, index| self.weights.row(&format!("embeddings.{table}_embeddings.weight"), width, index);
        let mut numbers = Vec::new();
        for ((position, id), second) in
            texts.iter().flat_map(|text| text.ids.iter().enumerate().zip(std::iter::repeat(text.second)))
        {
            let parts = row("word", *id as usize)?
                .zip(row("position", position)?)
                .zip(row("token_type", usize::from(position >= second))?);
            numbers.extend(parts.map(|((word, position), kind)| word + position + kind));
        }
        let pieces = numbers.len() / width;
        each_row(Tensor::from_vec(numbers, (pieces, width), &Device::Cpu)?, |_, row| self.norm.apply(row))
    }

    /// Attention within one text, from its rows of queries, keys and values.
    fn attend(&self, rows: &Tensor) -> Result<Tensor> {
        let (pieces, heads) = (rows.dim(0)?, self.config.num_attention_heads);
        let width = self.config.hidden_size / heads;
        let parts = rows.reshape((pieces, 3, heads, width))?.permute((1, 2, 0, 3))?;
        let (scores, scale) = (parts.i(0)?.matmul(&parts.i(1)?.t()?)?, (width as f32).sqrt().recip());
        let shares = each_row(scores, |_, row| rows::softmax(row, scale))?;
        Ok(shares.matmul(&parts.i(2)?)?.transpose(0, 1)?.reshape((pieces, heads * width))?)
    }

    /// For each text, a row for each of its word pieces.
    fn states(&self, texts: &[Pieces]) -> Result<Vec<Tensor>> {
        let each_text = |all: &Tensor| {
            let starts = texts.iter().scan(0, |at, text| Some(std::mem::replace(at, *at + text.ids.len())));
            starts.zip(texts).map(|(start, text)| all.narrow(0, start, text.ids.len())).collect::<Result<Vec<_>, _>>()
        };
        let mut state = self.look_up(texts)?;
        for layer in &self.layers {
            let parts = each_text(&layer.query_key_value.apply(&state, |_, _| {})?)?;
            let mixed = parts.iter().map(|rows| self.attend(rows)).collect::<Result<Vec<_>>>()?;
            state = merge(&layer.attention, &Tensor::cat(&mixed, 0)?, &state)?;
            state = merge(&layer.down, &layer.up.apply(&state, |_, row| rows::gelu(row))?, &state)?;
        }
        Ok(each_text(&state)?)
    }

    /// A cross-encoder's score for each pair.
    pub fn scores(&self, pairs: &[Pieces]) -> Result<Vec<f32>> {
        let width = self.config.hidden_size;
        let unit = |layer: &str, index: usize, input: &[f32]| {
            let product: f32 =
                self.weights.row(&format!("{layer}.weight"), width, index)?.zip(input).map(|(a, b)| a * b).sum();
            let biases =
                self.weights.numbers(&format!("{layer}.bias"), if layer == "classifier" { 1 } else { width })?;
            anyhow::Ok(product + f32::from_le_bytes(biases[index]))
        };
        let score = |rows: &Tensor| {
            let first = rows.i(0)?.to_vec1()?;
            unit(
                "classifier",
                0,
                &(0..width).map(|index| Ok(unit("pooler.dense", index, &first)?.tanh())).collect::<Result<Vec<_>>>()?,
            )
        };
        self.states(pairs)?.iter().map(score).collect()
    }

    /// A vector of length one for each text.
    pub fn vectors(&self, texts: &[Pieces]) -> Result<Vec<Vec<f32>>> {
        let pool = |rows: &Tensor| {
            let mut sum = vec![0.0; self.config.hidden_size];
            rows.to_vec2()?.iter().for_each(|row| rows::add(&mut sum, row));
            let length = sum.iter().map(|x| x * x).sum::<f32>().sqrt();
            ensure!(length.is_normal(), "The embedder's weights are damaged. Remove the model and pull it again");
            Ok(sum.iter().map(|x| x / length).collect())
        };
        self.states(texts)?.iter().map(pool).collect()
    }
}
