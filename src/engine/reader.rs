//! Bringing a prompt into a lane, reading only what neither memory nor disk holds.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use llama_cpp_2::token::LlamaToken;

use super::lane::Lane;
use super::snapshots::Snapshots;
use super::tokenizer::Tokenizer;
use crate::protocol::{Cancel, Event, Sink, Usage};

/// A snapshot must spare this many tokens to be worth loading.
const WORTH_LOADING: usize = 32;
/// A prompt's last tokens open the reply, and templates may rewrite them once it is history.
const UNSTABLE_TAIL: usize = 8;

pub struct Reader<'a> {
    pub tokenizer: &'a Tokenizer,
    pub snapshots: Snapshots,
}

/// Tokens to be brought into a lane.
#[derive(Default)]
pub struct Reading<'a> {
    pub tokens: &'a [LlamaToken],
    /// The lengths of the starts that other prompts share.
    pub prefixes: &'a [usize],
    pub session: Option<&'a str>,
    pub opens_turn: bool,
}

impl Reader<'_> {
    pub fn save(&mut self, lane: &Lane, path: PathBuf) {
        if !lane.tokens().is_empty() && self.snapshots.has_room(lane.state_bytes()) {
            self.snapshots.save(path, lane.state());
        }
    }

    /// Cuts the lane back to what it shares with `prompt`, leaving at least one token to be read
    /// for its logits. Gives the prompt as it is to be spelled.
    fn reuse(&self, lane: &mut Lane, prompt: &[LlamaToken]) -> Vec<LlamaToken> {
        let (tokens, shared) = self.tokenizer.align(lane.tokens(), prompt);
        lane.rewind(shared.min(tokens.len() - 1));
        tokens
    }

    /// Brings the lane to the end of the tokens. `None` if cancelled, with the progress kept.
    pub fn read(&mut self, lane: &mut Lane, reading: &Reading, cancel: &Cancel, sink: Sink) -> Result<Option<Usage>> {
        ensure!(!reading.tokens.is_empty(), "The chat template gave an empty prompt. Choose a chat model.");
        let began = Instant::now();
        self.snapshots.poll();
        if let Some(cause) = self.snapshots.failure.take() {
            sink(Event::Notice(format!(
                "The prompt cache could not be saved, so the next start will be slower: {cause}"
            )));
        }
        let mut tokens = self.reuse(lane, reading.tokens);
        let prefixes = reading.prefixes.iter().rev().map(|length| self.snapshots.of_prefix(&reading.tokens[..*length]));
        for path in reading.session.map(|session| self.snapshots.of_session(session)).into_iter().chain(prefixes) {
            let Some(saved) = self.snapshots.open(&path) else { continue };
            let worth =
                |held: Vec<_>| self.tokenizer.align(&held, reading.tokens).1 >= lane.tokens().len() + WORTH_LOADING;
            if saved.tokens().is_none_or(worth) {
                if !saved.state().is_some_and(|state| lane.restore(state)) {
                    saved.discard();
                    sink(Event::Notice(
                        "A saved prompt cache could not be used, so the text is being read again.".into(),
                    ));
                }
                tokens = self.reuse(lane, reading.tokens);
            }
        }
        let cached = lane.tokens().len();
        let stable = tokens.len().saturating_sub(UNSTABLE_TAIL);
        while lane.tokens().len() < tokens.len() {
            let done = lane.tokens().len();
            if cancel.is_set() {
                return Ok(None);
            }
            sink(Event::Reading { done: done - cached, total: tokens.len() - cached });
            let stops = reading.prefixes.iter().copied().chain(lane.needs_checkpoints().then_some(stable));
            let stop = stops.filter(|stop| *stop > done).fold(tokens.len().min(done + lane.batch), usize::min);
            lane.feed(&tokens[done..stop])?;
            let at_prefix = reading.prefixes.contains(&stop);
            if at_prefix || stop == stable {
                lane.checkpoint(at_prefix || reading.opens_turn);
            }
            if at_prefix && stop >= WORTH_LOADING && !self.snapshots.of_prefix(&tokens[..stop]).exists() {
                self.save(lane, self.snapshots.of_prefix(&tokens[..stop]));
            }
        }
        sink(Event::Reading { done: tokens.len() - cached, total: tokens.len() - cached });
        Ok(Some(Usage {
            prompt_tokens: tokens.len(),
            cached_tokens: cached,
            prefill: began.elapsed(),
            ..Usage::default()
        }))
    }
}
