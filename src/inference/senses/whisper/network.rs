//! Whisper's forward pass, which the tests hold against candle-transformers' own.
//!
//! That one keeps nothing of the tokens before, so it does all of them again for each new one. Here they are cached, and the
//! decoder's weights, which memory's speed limits, stay in the 16 bits that they were trained in.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use candle_core::safetensors::MmapedSafetensors;
use candle_core::{DType, Device, Tensor};
use half::f16;
use half::slice::HalfFloatSliceExt;
use rayon::prelude::*;

use crate::inference::models::map_weights;
use crate::inference::rows::{self, Norm, each_row};

/// How many frames, and how many rows of weights, a thread takes at a time.
const FRAMES: usize = 250;
const ROWS: usize = 128;

/// Outputs by inputs.
struct Linear<W> {
    weight: W,
    bias: Vec<f32>,
}

struct Attention<W, K = W> {
    norm: Norm,
    query: Linear<W>,
    key: Linear<K>,
    value: Linear<K>,
    out: Linear<W>,
}

struct Block<W> {
    attention: Attention<W>,
    norm: Norm,
    up: Linear<W>,
    down: Linear<W>,
}

type Halves = Vec<f16>;

/// `config.json`.
#[derive(serde::Deserialize)]
pub struct Config {
    pub num_mel_bins: usize,
    pub max_target_positions: usize,
    max_source_positions: usize,
    d_model: usize,
    vocab_size: usize,
    encoder_layers: usize,
    encoder_attention_heads: usize,
    decoder_layers: usize,
    decoder_attention_heads: usize,
}

pub struct Network {
    pub config: Config,
    convolutions: [Linear<Tensor>; 2],
    frame_positions: Vec<f32>,
    encoder: Vec<Block<Tensor>>,
    encoder_norm: Norm,
    vocabulary: Linear<Halves>,
    token_positions: Vec<f32>,
    decoder: Vec<(Block<Halves>, Attention<Halves, Tensor>)>,
    decoder_norm: Norm,
}

/// Each head's keys and values, a position after another.
type Cache = Vec<[Vec<f32>; 2]>;

/// For each layer, the cache of a stretch of sound and that of the tokens so far.
pub struct Heard {
    layers: Vec<[Cache; 2]>,
    tokens: usize,
}

trait Weight: Sized {
    fn of(tensor: Tensor) -> Result<Self>;
}

impl Weight for Tensor {
    fn of(tensor: Tensor) -> Result<Self> {
        Ok(tensor)
    }
}

impl Weight for Halves {
    fn of(tensor: Tensor) -> Result<Self> {
        let numbers = numbers(&tensor)?;
        let mut halves = vec![f16::ZERO; numbers.len()];
        halves.convert_from_f32_slice(&numbers);
        Ok(halves)
    }
}

fn numbers(tensor: &Tensor) -> Result<Vec<f32>> {
    Ok(tensor.flatten_all()?.to_vec1()?)
}

/// The file, and the model's width.
struct Weights(MmapedSafetensors, usize);

impl Weights {
    fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let tensor = self.0.load(&format!("model.{name}"), &Device::Cpu)?.to_dtype(DType::F32)?;
        ensure!(tensor.dims() == shape, "{name} has an unexpected shape");
        Ok(tensor)
    }

    fn norm(&self, name: &str) -> Result<Norm> {
        let part = |part| numbers(&self.tensor(&format!("{name}.{part}"), &[self.1])?);
        Ok(Norm { scale: part("weight")?, shift: part("bias")?, epsilon: 1e-5 })
    }

    /// A convolution's weights are laid out for its frames side by side.
    fn linear<W: Weight>(&self, name: &str, shape: &[usize]) -> Result<Linear<W>> {
        let (weight, bias) = (self.tensor(&format!("{name}.weight"), shape)?, format!("{name}.bias"));
        let weight = if shape.len() == 3 { weight.transpose(1, 2)?.flatten_from(1)? } else { weight };
        let has_bias = self.0.get(&format!("model.{bias}")).is_ok();
        let bias = if has_bias { numbers(&self.tensor(&bias, &shape[..1])?)? } else { vec![0.0; shape[0]] };
        Ok(Linear { weight: W::of(weight)?, bias })
    }

    fn attention<W: Weight, K: Weight>(&self, name: &str) -> Result<Attention<W, K>> {
        let square = [self.1; 2];
        Ok(Attention {
            norm: self.norm(&format!("{name}_layer_norm"))?,
            query: self.linear(&format!("{name}.q_proj"), &square)?,
            key: self.linear(&format!("{name}.k_proj"), &square)?,
            value: self.linear(&format!("{name}.v_proj"), &square)?,
            out: self.linear(&format!("{name}.out_proj"), &square)?,
        })
    }

    fn block<W: Weight>(&self, name: &str) -> Result<Block<W>> {
        Ok(Block {
            attention: self.attention(&format!("{name}.self_attn"))?,
            norm: self.norm(&format!("{name}.final_layer_norm"))?,
            up: self.linear(&format!("{name}.fc1"), &[4 * self.1, self.1])?,
            down: self.linear(&format!("{name}.fc2"), &[self.1, 4 * self.1])?,
        })
    }
}

impl Linear<Tensor> {
    /// The product, with `finish` run on each row once the bias is added.
    fn apply(&self, input: &Tensor, finish: impl Fn(&mut [f32])) -> Result<Tensor> {
        each_row(input.matmul(&self.weight.t()?)?, |_, row| {
            rows::add(row, &self.bias);
            finish(row);
        })
    }

    /// A convolution over three frames, and its activation.
    fn convolve(&self, frames: &Tensor, stride: usize) -> Result<Tensor> {
        let ((count, width), padded) = (frames.dims2()?, numbers(&frames.pad_with_zeros(0, 1, 1)?)?);
        let threes = padded.windows(3 * width).step_by(stride * width).collect::<Vec<_>>().concat();
        self.apply(&Tensor::from_vec(threes, (count / stride, 3 * width), &Device::Cpu)?, rows::gelu)
    }
}

impl Linear<Halves> {
    fn apply(&self, input: &[f32]) -> Vec<f32> {
        let mut output = self.bias.clone();
        output.par_chunks_mut(ROWS).zip(self.weight.par_chunks(ROWS * input.len())).for_each(|(sums, weights)| {
            let mut row = vec![0.0; input.len()];
            for (sum, halves) in sums.iter_mut().zip(weights.chunks(input.len())) {
                halves.convert_to_f32_slice(&mut row);
                *sum += rows::dot(&row, input);
            }
        });
        output
    }
}

fn normed(frames: &Tensor, norm: &Norm) -> Result<Tensor> {
    each_row(frames.force_contiguous()?, |_, row| norm.apply(row))
}

fn normed_row(row: &[f32], norm: &Norm) -> Vec<f32> {
    let mut row = row.to_vec();
    norm.apply(&mut row);
    row
}

impl<W> Attention<W, Tensor> {
    /// Each head's keys and values.
    fn heads(&self, frames: &Tensor, count: usize) -> Result<Vec<[Tensor; 2]>> {
        let [keys, values] =
            [&self.key, &self.value].map(|own| anyhow::Ok(own.apply(frames, |_| ())?.chunk(count, 1)?));
        keys?.iter().zip(values?).map(|(keys, values)| Ok([keys.contiguous()?, values.contiguous()?])).collect()
    }
}

impl Block<Tensor> {
    fn forward(&self, frames: &Tensor, heads: usize) -> Result<Tensor> {
        let (attention, input) = (&self.attention, normed(frames, &self.attention.norm)?);
        let (heads, total) = (attention.heads(&input, heads)?, frames.dim(0)?);
        let part = |first: usize| {
            let own = |all: &Tensor| all.narrow(0, first, FRAMES.min(total - first));
            let queries = attention.query.apply(&own(&input)?, |_| ())?.chunk(heads.len(), 1)?;
            let mix = |(queries, [keys, values]): (&Tensor, &[Tensor; 2])| {
                let (scores, scale) = (queries.contiguous()?.matmul(&keys.t()?)?, (keys.dim(1)? as f32).sqrt().recip());
                Ok(each_row(scores, |_, row| rows::softmax(row, scale))?.matmul(values)?)
            };
            let mixed = Tensor::cat(&queries.iter().zip(&heads).map(mix).collect::<Result<Vec<_>>>()?, 1)?;
            let frames = (own(frames)? + attention.out.apply(&mixed, |_| ())?)?;
            let wide = self.up.apply(&normed(&frames, &self.norm)?, rows::gelu)?;
            Ok((frames + self.down.apply(&wide, |_| ())?)?)
        };
        Ok(Tensor::cat(&(0..total).into_par_iter().step_by(FRAMES).map(part).collect::<Result<Vec<_>>>()?, 0)?)
    }
}

impl<K> Attention<Halves, K> {
    /// What one token takes from a cache.
    fn attend(&self, input: &[f32], cache: &Cache) -> Vec<f32> {
        let (mut mixed, width) = (self.query.apply(input), input.len() / cache.len());
        mixed.par_chunks_mut(width).zip(cache).for_each(|(own, [keys, values])| {
            let mut scores: Vec<_> = keys.chunks(width).map(|key| rows::dot(key, own)).collect();
            rows::softmax(&mut scores, (width as f32).sqrt().recip());
            own.fill(0.0);
            for (score, value) in scores.iter().zip(values.chunks(width)) {
                own.iter_mut().zip(value).for_each(|(sum, part)| *sum += score * part);
            }
        });
        self.out.apply(&mixed)
    }
}

impl Heard {
    /// Forgets the tokens.
    pub fn rewind(&mut self) {
        self.tokens = 0;
        self.layers.iter_mut().flat_map(|[_, own]| own).flatten().for_each(Vec::clear);
    }
}

impl Network {
    pub fn load(folder: &Path) -> Result<Self> {
        let config: Config = serde_json::from_slice(&std::fs::read(folder.join("config.json"))?)?;
        let (width, heads) = (config.d_model, [config.encoder_attention_heads, config.decoder_attention_heads]);
        ensure!(heads.iter().all(|count| width.checked_rem(*count) == Some(0)), "its config.json is damaged");
        let weights = Weights(map_weights(folder)?, width);
        let positions =
            |name, count| numbers(&weights.tensor(&format!("{name}.embed_positions.weight"), &[count, width])?);
        let decoding = |at| {
            let name = format!("decoder.layers.{at}");
            Ok((weights.block(&name)?, weights.attention(&format!("{name}.encoder_attn"))?))
        };
        let encoding = |at| weights.block(&format!("encoder.layers.{at}"));
        Ok(Self {
            convolutions: [
                weights.linear("encoder.conv1", &[width, config.num_mel_bins, 3])?,
                weights.linear("encoder.conv2", &[width, width, 3])?,
            ],
            frame_positions: positions("encoder", config.max_source_positions)?,
            encoder: (0..config.encoder_layers).into_par_iter().map(encoding).collect::<Result<_>>()?,
            encoder_norm: weights.norm("encoder.layer_norm")?,
            vocabulary: weights.linear("decoder.embed_tokens", &[config.vocab_size, width])?,
            token_positions: positions("decoder", config.max_target_positions)?,
            decoder: (0..config.decoder_layers).into_par_iter().map(decoding).collect::<Result<_>>()?,
            decoder_norm: weights.norm("decoder.layer_norm")?,
            config,
        })
    }

    /// Encodes a mel spectrum, which is frames by bands.
    pub fn hear(&self, mel: &Tensor) -> Result<Heard> {
        let frames = self.convolutions[1].convolve(&self.convolutions[0].convolve(mel, 1)?, 2)?;
        let mut frames =
            each_row(frames, |at, row| rows::add(row, self.frame_positions.get(at * row.len()..).unwrap_or(&[])))?;
        for block in &self.encoder {
            frames = block.forward(&frames, self.config.encoder_attention_heads)?;
        }
        let (frames, count) = (normed(&frames, &self.encoder_norm)?, self.config.decoder_attention_heads);
        let layer = |(_, across): &(_, Attention<_, _>)| {
            let heads = across
                .heads(&frames, count)?
                .into_iter()
                .map(|[keys, values]| Ok([numbers(&keys)?, numbers(&values)?]));
            Ok([heads.collect::<Result<_>>()?, vec![Default::default(); count]])
        };
        Ok(Heard { layers: self.decoder.iter().map(layer).collect::<Result<_>>()?, tokens: 0 })
    }

    /// Reads tokens, and gives the logits after the last.
    pub fn read(&self, heard: &mut Heard, tokens: &[u32]) -> Result<Vec<f32>> {
        let (width, mut state) = (self.config.d_model, Vec::new());
        for token in tokens {
            let (word, place) = (
                self.vocabulary.weight.chunks(width).nth(*token as usize),
                self.token_positions.chunks(width).nth(heard.tokens),
            );
            let (word, place) = word.zip(place).context("the model's files do not go together")?;
            state = word.to_f32_vec();
            rows::add(&mut state, place);
            for ((Block { attention, norm, up, down }, across), [sound, own]) in
                self.decoder.iter().zip(&mut heard.layers)
            {
                let (input, part) = (normed_row(&state, &attention.norm), width / own.len());
                for (at, linear) in [&attention.key, &attention.value].into_iter().enumerate() {
                    own.iter_mut().zip(linear.apply(&input).chunks(part)).for_each(|(head, new)| head[at].extend(new));
                }
                rows::add(&mut state, &attention.attend(&input, own));
                let input = normed_row(&state, &across.norm);
                rows::add(&mut state, &across.attend(&input, sound));
                let mut wide = up.apply(&normed_row(&state, norm));
                rows::gelu(&mut wide);
                rows::add(&mut state, &down.apply(&wide));
            }
            heard.tokens += 1;
        }
        Ok(self.vocabulary.apply(&normed_row(&state, &self.decoder_norm)))
    }
}
