//! The model without prompts or sampling, for measuring it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use llama_cpp_2::token::LlamaToken;

use super::load;
use super::pool::{Piece, Pool};
use super::tokenizer::Tokenizer;
use crate::base::config::Launch;

pub struct Probe<'a> {
    tokenizer: &'a Tokenizer,
    pool: Pool<'a>,
}

impl Probe<'_> {
    /// Loads a model for as long as `work` takes.
    pub fn with<T>(launch: &Launch, work: impl FnOnce(&mut Probe) -> Result<T>) -> Result<T> {
        let launch = &Launch { head_price: None, ..launch.clone() };
        let tokenizer = Tokenizer::new(Arc::new(load::model(launch)?))?;
        let pool = Pool::new(&tokenizer.model, launch, launch.context, 1)?;
        work(&mut Probe { tokenizer: &tokenizer, pool })
    }

    pub fn encode(&self, text: &str) -> Vec<LlamaToken> {
        self.tokenizer.encode_prompt(&self.tokenizer.defuse(text))
    }

    /// Brings the cache to `depth` tokens of `text`, which is repeated as needed.
    pub fn fill(&mut self, text: &[LlamaToken], depth: usize) -> Result<()> {
        self.pool.rewind(0, depth);
        self.time(text, depth - self.pool.tokens(0).len(), usize::MAX)?;
        self.pool.checkpoint(0, false);
        Ok(())
    }

    /// How long the next `count` tokens of `text` take, read `at_once` at a time.
    pub fn time(&mut self, text: &[LlamaToken], count: usize, at_once: usize) -> Result<Duration> {
        let tokens: Vec<_> = text.iter().copied().cycle().skip(self.pool.tokens(0).len()).take(count).collect();
        let began = Instant::now();
        tokens.chunks(at_once).try_for_each(|tokens| self.pool.read(0, tokens).map(drop))?;
        Ok(began.elapsed())
    }

    /// Reads a chunk afresh, and gives each token of its second half with the logits that came before it.
    /// These are the tokens that `llama-perplexity` scores.
    pub fn score(&mut self, chunk: &[LlamaToken], mut each: impl FnMut(usize, &[f32]) -> Result<()>) -> Result<()> {
        let (vocab, mut chunk) = (self.tokenizer.model.vocab(), chunk.to_vec());
        if vocab.should_add_bos() {
            chunk[0] = vocab.bos();
        }
        let half = chunk.len() / 2;
        self.pool.clear(0);
        self.pool.read(0, &chunk[..half])?;
        for tokens in chunk[half..].chunks(self.pool.batch.min(64)) {
            let held = self.pool.tokens(0).len();
            self.pool.feed(&[Piece { lane: 0, tokens, scored: tokens.len() }])?;
            for at in held + 1..chunk.len().min(held + tokens.len() + 1) {
                each(chunk[at].0 as usize, self.pool.logits(0, &chunk[..at]).context("The model gave no logits")?)?;
            }
        }
        Ok(())
    }
}
