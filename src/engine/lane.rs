//! One llama.cpp context and the tokens that are in its cache.

use anyhow::{Result, anyhow, bail, ensure};
use llama_cpp_2::LlamaStateSeqFlags;
use llama_cpp_2::context::LlamaContext;
use llama_cpp_2::llama_batch::LlamaBatch;
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::token::LlamaToken;

use super::snapshots::State;
use crate::config::{CacheType, Launch};

/// Beside the first, which is the fixed prefix's, and the latest.
const KEPT_CHECKPOINTS: usize = 2;
/// On a processor, llama.cpp's flash attention reads the whole cache for each token of a smaller batch, and once for this many.
const TILE: usize = 64;
/// A batch is filled up to a tile if its tokens times those in the cache come to this, and it has a third of one.
const WORTH_A_TILE: usize = 50_000;

/// The part of a hybrid or sliding-window cache that cannot be cut back, as it was after `at` tokens.
struct Checkpoint {
    at: usize,
    data: Vec<u8>,
    lasting: bool,
}

pub struct Lane<'m> {
    context: LlamaContext<'m>,
    tokens: Vec<LlamaToken>,
    checkpoints: Vec<Checkpoint>,
    sliding_window: usize,
    recurrent: bool,
    tiles: bool,
    pub window: usize,
    pub batch: usize,
    /// The index within the last batch of the token that has logits.
    last: i32,
}

impl<'m> Lane<'m> {
    pub fn new(model: &'m LlamaModel, launch: &Launch, window: u32) -> Result<Self> {
        let context = super::load::context(model, launch, window)?;
        let architecture = model.meta_val_str("general.architecture").unwrap_or_default();
        let sliding = model.meta_val_str(&format!("{architecture}.attention.sliding_window"));
        Ok(Self {
            window: window.min(context.n_ctx()) as usize,
            batch: context.n_batch() as usize,
            sliding_window: sliding.ok().and_then(|text| text.parse().ok()).unwrap_or(0),
            recurrent: model.is_recurrent(),
            tiles: launch.gpu_layers == 0
                && launch.engine.flash_attention != Some(false)
                && launch.engine.cache_type_k == launch.engine.cache_type_v
                && matches!(launch.engine.cache_type_k, CacheType::F16 | CacheType::F32),
            context,
            tokens: Vec::new(),
            checkpoints: Vec::new(),
            last: 0,
        })
    }

    pub fn tokens(&self) -> &[LlamaToken] {
        &self.tokens
    }

    /// Decodes `tokens` after those held. llama.cpp aborts on an oversized batch, so they are split.
    pub fn feed(&mut self, tokens: &[LlamaToken]) -> Result<()> {
        ensure!(
            self.tokens.len() + tokens.len() <= self.window,
            "The window of {} tokens is full. Raise --ctx.",
            self.window
        );
        for chunk in tokens.chunks(self.batch) {
            let held = self.tokens.len();
            let fills = self.tiles
                && (TILE / 3..TILE).contains(&chunk.len())
                && chunk.len() * held >= WORTH_A_TILE
                && TILE <= self.batch.min(self.window - held)
                && !self.needs_checkpoints();
            // No token sees those after it, so the filler changes nothing, and is cut off again.
            let length = if fills { TILE } else { chunk.len() };
            let mut batch = LlamaBatch::new(length, 1);
            for (index, token) in chunk.iter().cycle().take(length).enumerate() {
                batch.add(*token, (self.tokens.len() + index) as i32, &[0], index + 1 == chunk.len())?;
            }
            if let Err(error) = self.context.decode(&mut batch) {
                self.clear();
                return Err(anyhow!(
                    "The model failed to run ({error}; {}). Try a smaller --ctx.",
                    crate::llama::take_errors()
                ));
            }
            self.tokens.extend(chunk);
            if fills && !self.cut(self.tokens.len()) {
                self.clear();
                bail!("The model's cache could not be cut back. Set engine.flash_attention to false.");
            }
            self.last = chunk.len() as i32 - 1;
        }
        Ok(())
    }

    /// The logits that follow the last token fed.
    pub fn logits(&self) -> &[f32] {
        self.context.get_logits_ith(self.last)
    }

    fn clear(&mut self) {
        drop(self.context.clear_kv_cache_seq(Some(0), None, None));
        self.tokens.clear();
        self.checkpoints.clear();
    }

    fn cut(&mut self, keep: usize) -> bool {
        let done = self.context.clear_kv_cache_seq(Some(0), Some(keep as u32), None).unwrap_or(false);
        if done {
            self.tokens.truncate(keep);
        }
        done
    }

    /// Drops all but `keep` tokens, or back to a checkpoint where the cache cannot be cut just there.
    pub fn rewind(&mut self, keep: usize) {
        if keep >= self.tokens.len() {
            return;
        }
        self.checkpoints.retain(|checkpoint| checkpoint.at <= keep);
        let oldest = self.context.kv_cache_seq_pos_min(0).max(0) as usize;
        let intact = oldest == 0 || self.sliding_window > 0 && oldest + self.sliding_window <= keep;
        if intact && self.cut(keep) {
            return;
        }
        let restored = self.checkpoints.last().and_then(|checkpoint| {
            // SAFETY: llama.cpp wrote these bytes for a context with this model and these settings.
            let done =
                unsafe { self.context.state_seq_set_data_ext(&checkpoint.data, 0, LlamaStateSeqFlags::PARTIAL_ONLY) };
            done.then_some(checkpoint.at)
        });
        if !restored.is_some_and(|at| self.cut(at)) {
            self.clear();
        }
    }

    /// Whether part of the cache is of a kind that cannot be cut back.
    pub fn needs_checkpoints(&self) -> bool {
        let size = |flags| self.context.state_seq_get_size_ext(0, flags);
        self.recurrent || size(LlamaStateSeqFlags::PARTIAL_ONLY) < size(LlamaStateSeqFlags::empty())
    }

    /// Remembers this point. One that is not `lasting` gives way to the next.
    pub fn checkpoint(&mut self, lasting: bool) {
        if !self.needs_checkpoints() || self.checkpoints.last().is_some_and(|last| last.at == self.tokens.len()) {
            return;
        }
        self.checkpoints.retain(|checkpoint| checkpoint.lasting);
        if self.checkpoints.len() > 1 + KEPT_CHECKPOINTS {
            self.checkpoints.remove(1);
        }
        self.checkpoints.push(Checkpoint {
            at: self.tokens.len(),
            data: self.data(LlamaStateSeqFlags::PARTIAL_ONLY),
            lasting,
        });
    }

    fn data(&self, flags: LlamaStateSeqFlags) -> Vec<u8> {
        let mut data = vec![0; self.context.state_seq_get_size_ext(0, flags)];
        // SAFETY: the buffer has the size that llama.cpp has just asked for.
        let written = unsafe { self.context.state_seq_get_data_ext(data.as_mut_ptr(), 0, flags) };
        data.truncate(written);
        data
    }

    pub fn state_bytes(&self) -> u64 {
        let checkpoints: usize = self.checkpoints.iter().map(|checkpoint| checkpoint.data.len()).sum();
        (self.context.state_seq_get_size_ext(0, LlamaStateSeqFlags::empty()) + checkpoints) as u64
    }

    pub fn state(&self) -> State<Vec<u8>> {
        State {
            tokens: self.tokens.clone(),
            cache: self.data(LlamaStateSeqFlags::empty()),
            checkpoints: self.checkpoints.iter().filter(|c| c.lasting).map(|c| (c.at, c.data.clone())).collect(),
        }
    }

    /// Replaces the cache with a saved state. If llama.cpp refuses it, the lane is left empty.
    pub fn restore(&mut self, state: State<&[u8]>) -> bool {
        self.clear();
        // SAFETY: the bytes passed their checksum, and their file is keyed by model, engine and settings.
        let done = unsafe { self.context.state_seq_set_data_ext(state.cache, 0, LlamaStateSeqFlags::empty()) };
        if !done {
            crate::llama::take_errors();
            self.clear();
            return false;
        }
        self.tokens = state.tokens;
        self.checkpoints = state
            .checkpoints
            .into_iter()
            .map(|(at, data)| Checkpoint { at, data: data.to_vec(), lasting: true })
            .collect();
        true
    }
}
