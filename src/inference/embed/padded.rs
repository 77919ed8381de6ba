//! candle-transformers' BERT, against which the tests and `benches/bert.rs` hold the packed pass.

use std::path::Path;

use anyhow::Result;
use candle_core::{DType, Device, IndexOp, Module, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::bert::{BertModel, Config};

use super::bert::Pieces;

pub struct PaddedBert {
    model: BertModel,
    weights: VarBuilder<'static>,
    width: usize,
}

impl PaddedBert {
    pub fn load(folder: &Path) -> Result<Self> {
        let config: Config = serde_json::from_slice(&std::fs::read(folder.join("config.json"))?)?;
        let file = std::fs::read(folder.join("model.safetensors"))?;
        let weights = VarBuilder::from_buffered_safetensors(file, DType::F32, &Device::Cpu)?;
        Ok(Self { model: BertModel::load(weights.clone(), &config)?, weights, width: config.hidden_size })
    }

    /// Each text's rows, padded to the longest, and the mask that tells them from the padding.
    fn states(&self, texts: &[Pieces]) -> Result<(Tensor, Tensor)> {
        let longest = texts.iter().map(|text| text.ids.len()).max().unwrap_or(0);
        let table = |cell: fn(&Pieces, usize) -> u32| {
            let cells = texts.iter().flat_map(|text| (0..longest).map(move |at| cell(text, at)));
            Tensor::from_vec(cells.collect(), (texts.len(), longest), &Device::Cpu)
        };
        let ids = table(|text, at| text.ids.get(at).copied().unwrap_or(0))?;
        let (kinds, mask) =
            (table(|text, at| (at >= text.second).into())?, table(|text, at| (at < text.ids.len()).into())?);
        Ok((self.model.forward(&ids, &kinds, Some(&mask))?, mask.to_dtype(DType::F32)?))
    }

    pub fn vectors(&self, texts: &[Pieces]) -> Result<Vec<Vec<f32>>> {
        let (states, mask) = self.states(texts)?;
        let sums = mask.unsqueeze(1)?.matmul(&states)?.squeeze(1)?;
        Ok(sums.broadcast_div(&sums.sqr()?.sum_keepdim(1)?.sqrt()?)?.to_vec2()?)
    }

    pub fn scores(&self, pairs: &[Pieces]) -> Result<Vec<f32>> {
        let pooler = candle_nn::linear(self.width, self.width, self.weights.pp("bert.pooler.dense"))?;
        let classifier = candle_nn::linear(self.width, 1, self.weights.pp("classifier"))?;
        let first = self.states(pairs)?.0.i((.., 0))?.contiguous()?;
        Ok(classifier.forward(&pooler.forward(&first)?.tanh()?)?.flatten_all()?.to_vec1()?)
    }
}
