//! Drafts from a model's multi-token head: one more layer, which takes a token with the model's state before it and guesses the next.

use std::ptr::null_mut;

use anyhow::{Context, Result, ensure};
use llama_cpp_2::context::LlamaContext;
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::token::LlamaToken;
use llama_cpp_sys_2 as sys;

use super::draft::surest;
use super::tokenizer::shared_length;
use crate::base::config::{HEAD_BATCH, Launch};
use crate::inference::llama;

/// A head is trained for one token, and grows less sure with each that it takes from itself.
const MOST: usize = 3;
/// In runs of the model: what a head may lose before it rests, and what each step of rest gives back.
const MOST_CREDIT: f32 = 4.0;
const RECOVERY: f32 = 0.03;

unsafe extern "C" {
    fn hestia_keep_states(context: *mut sys::llama_context);
    fn hestia_state(context: *mut sys::llama_context, index: i32) -> *const f32;
}

/// A context that keeps the state after each token of its last batch.
struct Stateful {
    context: *mut sys::llama_context,
    width: usize,
}

impl Stateful {
    /// Not to be used once `context` is dropped. llama-cpp-2 shows its pointer in no other way, and its version is pinned.
    fn new(context: &LlamaContext, width: usize) -> Result<Self> {
        let shown = format!("{context:?}");
        let address =
            shown.split_whitespace().find_map(|word| usize::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        let context = std::ptr::with_exposed_provenance_mut(address.context("llama-cpp-2 does not show its context")?);
        // SAFETY: it is the live context's own pointer.
        unsafe { hestia_keep_states(context) };
        Ok(Self { context, width })
    }

    fn state(&self, index: usize) -> Result<&[f32]> {
        // SAFETY: llama.cpp checks the index, and gives null or a row that lasts until the next batch.
        let row = unsafe { hestia_state(self.context, index as i32).as_ref() };
        let row = row.context("The model kept no state for its drafting head. Set engine.draft_head to false")?;
        // SAFETY: a row has the model's width.
        Ok(unsafe { std::slice::from_raw_parts(row, self.width) })
    }
}

/// What the model has read of a lane, and the head has not.
#[derive(Clone)]
struct Unread {
    /// The position of the first token. The head's cache ends just before it, or is empty.
    from: usize,
    tokens: Vec<LlamaToken>,
    /// The model's state before each token, and after the last.
    states: Vec<f32>,
}

impl Unread {
    /// Where the state before is not known, zeros stand for it. That can cost a draft, and never changes the text.
    fn at(from: usize, width: usize) -> Self {
        Self { from, tokens: Vec::new(), states: vec![0.0; width] }
    }

    fn end(&self) -> usize {
        self.from + self.tokens.len()
    }
}

/// It follows the lanes of one pool. Its cache is not saved with theirs, and starts again after an image.
pub struct Head<'m> {
    context: LlamaContext<'m>,
    own: Stateful,
    model: Stateful,
    lanes: Vec<Unread>,
    price: f32,
    /// Runs of the model that its drafts have saved, less their price. It is counted and not timed, so that a reply can be repeated.
    credit: f32,
    /// Its last draft, and how many tokens that came after.
    last: (Vec<LlamaToken>, usize),
}

impl<'m> Head<'m> {
    /// Not to outlive `followed`.
    pub fn new(model: &'m LlamaModel, followed: &LlamaContext, launch: &Launch, price: f32) -> Result<Self> {
        let (context, width) = (super::load::head_context(model, launch)?, model.n_embd() as usize);
        Ok(Self {
            own: Stateful::new(&context, width)?,
            model: Stateful::new(followed, width)?,
            lanes: vec![Unread::at(0, width); launch.engine.sequences as usize],
            credit: MOST_CREDIT,
            last: Default::default(),
            context,
            price,
        })
    }

    /// Takes tokens that the model has just read at `position`, of which the first was at `index` in its batch.
    pub fn follow(&mut self, lane: usize, position: usize, tokens: &[LlamaToken], index: usize) -> Result<()> {
        if self.lanes[lane].end() != position {
            self.cut(lane, 0);
            self.lanes[lane].from = position;
        }
        // The newest stay unread, since they may be a draft that is cut off again.
        if self.lanes[lane].tokens.len() >= HEAD_BATCH as usize {
            self.catch_up(lane, None)?;
        }
        for (at, token) in tokens.iter().enumerate() {
            self.lanes[lane].states.extend(self.model.state(index + at)?);
            self.lanes[lane].tokens.push(*token);
        }
        Ok(())
    }

    /// Drops what is at `position` and after.
    pub fn cut(&mut self, lane: usize, position: usize) {
        let (unread, width) = (&mut self.lanes[lane], self.own.width);
        match position.checked_sub(unread.from).filter(|_| position > 0) {
            Some(kept) => {
                unread.tokens.truncate(kept);
                unread.states.truncate((kept + 1) * width);
            }
            None => *unread = Unread::at(position, width),
        }
        drop(self.context.clear_kv_cache_seq(Some(lane as u32), Some(unread.from as u32), None));
    }

    /// Reads a lane's unread tokens and then `next`, which stays in the cache until a `cut`. Gives the last one's index in its batch.
    fn catch_up(&mut self, lane: usize, next: Option<LlamaToken>) -> Result<usize> {
        let mut after = Unread::at(self.lanes[lane].end(), self.own.width);
        after.states.copy_from_slice(&self.lanes[lane].states[self.lanes[lane].tokens.len() * self.own.width..]);
        let Unread { from, mut tokens, states } = std::mem::replace(&mut self.lanes[lane], after);
        tokens.extend(next);
        let batch = HEAD_BATCH as usize;
        for (nth, (part, states)) in tokens.chunks(batch).zip(states.chunks(batch * self.own.width)).enumerate() {
            self.run(lane, from + nth * batch, part, states, next.is_some() && (nth + 1) * batch >= tokens.len())?;
        }
        Ok(tokens.len().saturating_sub(1) % batch)
    }

    /// llama-cpp-2's batch holds tokens or states, and a head needs both.
    fn run(&mut self, lane: usize, from: usize, tokens: &[LlamaToken], states: &[f32], is_scored: bool) -> Result<()> {
        let (count, mut sequence) = (tokens.len(), lane as i32);
        let mut ids: Vec<_> = tokens.iter().map(|token| token.0).collect();
        let mut positions: Vec<_> = (from as i32..).take(count).collect();
        let mut sequences = vec![&raw mut sequence; count];
        let mut scored: Vec<_> = (1..=count).map(|nth| i8::from(is_scored && nth == count)).collect();
        let batch = sys::llama_batch {
            n_tokens: count as i32,
            token: ids.as_mut_ptr(),
            embd: states[..count * self.own.width].as_ptr().cast_mut(),
            pos: positions.as_mut_ptr(),
            n_seq_id: null_mut(),
            seq_id: sequences.as_mut_ptr(),
            logits: scored.as_mut_ptr(),
        };
        // SAFETY: each array has an entry for each token and is only read, and the context takes a batch of this size.
        let has_run = unsafe { sys::llama_decode(self.own.context, batch) } == 0;
        if !has_run {
            self.cut(lane, 0);
        }
        ensure!(
            has_run,
            "The model's drafting head failed to run ({}). Set engine.draft_head to false.",
            llama::take_errors()
        );
        Ok(())
    }

    /// Up to `most` tokens to come after `tokens`, all but the last of which the model has read in this lane.
    pub fn draft(&mut self, lane: usize, tokens: &[LlamaToken], most: usize) -> Result<Vec<LlamaToken>> {
        let (last, after) = std::mem::take(&mut self.last);
        let kept = shared_length(&last, tokens.get(after..).unwrap_or_default());
        self.credit = (self.credit + kept as f32 + RECOVERY).min(MOST_CREDIT);
        let (end, mut draft) = (self.lanes[lane].end(), Vec::new());
        if self.credit < 0.0 {
            return Ok(draft);
        }
        let mut index = self.catch_up(lane, tokens.last().copied())?;
        loop {
            self.credit -= self.price;
            let Some(guess) = surest(self.context.get_logits_ith(index as i32)) else { break };
            draft.push(guess);
            if draft.len() >= most.min(MOST) {
                break;
            }
            let state = self.own.state(index)?.to_vec();
            self.run(lane, end + draft.len(), &[guess], &state, true)?;
            index = 0;
        }
        self.cut(lane, end);
        self.last = (draft.clone(), tokens.len());
        Ok(draft)
    }
}
