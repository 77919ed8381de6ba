//! Guesses at a reply's next tokens. They are checked in one batch, and kept only as far as sampling agrees with them.

use anyhow::{Result, ensure};
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::token::LlamaToken;

use super::pool::Pool;
use super::tokenizer::{Tokenizer, shared_length};
use crate::base::config::Launch;

const SHORTEST_MATCH: usize = 2;
const LONGEST_MATCH: usize = 64;
/// A match counts for this many tokens more if another of some length ends just before it.
const RESUMED_WORTH: usize = 6;
const RUN_BEFORE_EDIT: usize = 8;
const LONGEST_EDIT: usize = 6;
const MOST_DOUBT: usize = 6;
/// A head or a draft model goes on while it is this sure.
const SURE: f32 = 0.6;
const MOST_FROM_MODEL: usize = 7;
/// A shorter draft from the context gives way to one of theirs.
pub const TRUSTED_LOOK_UP: usize = 3;

/// Grows as drafts miss, and shrinks as they hold.
#[derive(Clone, Copy, Default)]
pub struct Doubt(usize);

impl Doubt {
    pub fn learn(&mut self, drafted: usize, kept: usize) {
        if 2 * kept < drafted {
            self.0 = (self.0 + 1).min(MOST_DOUBT);
        } else if drafted > 0 {
            self.0 /= 2;
        }
    }
}

/// What came after the last tokens when they were seen before. The longer a match has lasted, the more is drafted, though a token that misses is work lost.
pub fn look_up(tokens: &[LlamaToken], doubt: Doubt) -> &[LlamaToken] {
    match (1..tokens.len()).map(|end| (likeness(tokens, &tokens[..end]), end)).max() {
        Some((length, end)) if length >= SHORTEST_MATCH + doubt.0 => {
            &tokens[end..tokens.len().min(end + (length - doubt.0 - 1).min(6 + length / 4))]
        }
        _ => &[],
    }
}

/// How many tokens the two end with alike, and more if a copy has been taken up again after a small edit.
fn likeness(copy: &[LlamaToken], source: &[LlamaToken]) -> usize {
    let length = copy.iter().rev().zip(source.iter().rev()).take(LONGEST_MATCH).take_while(|(a, b)| a == b).count();
    let runs = |tokens| <[_]>::windows(tokens, RUN_BEFORE_EDIT).rev().skip(length).take(LONGEST_EDIT + 1);
    // Where the two overlap, a run would be found like itself.
    let is_resumed = (1..LONGEST_MATCH).contains(&length)
        && copy.len() - source.len() > LONGEST_EDIT
        && runs(copy).any(|own| runs(source).any(|run| run == own));
    length + if is_resumed { RESUMED_WORTH } else { 0 }
}

/// The likeliest token, if it is likely enough to be worth checking.
pub fn surest(logits: &[f32]) -> Option<LlamaToken> {
    let (best, top) = logits.iter().enumerate().max_by(|a, b| a.1.total_cmp(b.1))?;
    (logits.iter().map(|logit| (logit - top).exp()).sum::<f32>().recip() >= SURE).then_some(LlamaToken(best as i32))
}

/// A small model with the same vocabulary.
pub struct DraftModel<'m> {
    pool: Pool<'m>,
    /// The tokens that both models have.
    vocabulary: usize,
}

impl<'m> DraftModel<'m> {
    pub fn new(model: &'m LlamaModel, launch: &Launch, main: &Tokenizer) -> Result<Self> {
        let (own, vocabulary) = (model.vocab(), model.n_vocab().min(main.model.n_vocab()) as usize);
        let is_same = |token| own.is_control(token) || own.token_to_piece(token, true, None) == main.piece(token);
        ensure!(
            own.tokens().take(vocabulary).all(is_same),
            "{} has another vocabulary than the model, so it cannot draft for it. \
             Set engine.draft_model to a smaller model of the same family.",
            launch.path.display()
        );
        let pool = Pool::new(model, launch, launch.context, 1)?;
        ensure!(
            pool.takes_back(1) == usize::MAX,
            "A recurrent or hybrid model cannot draft. Change engine.draft_model."
        );
        Ok(Self { pool, vocabulary })
    }

    pub fn draft(&mut self, tokens: &[LlamaToken], doubt: Doubt) -> Result<Vec<LlamaToken>> {
        let most = MOST_FROM_MODEL - doubt.0;
        let is_known = |token: &LlamaToken| (token.0 as usize) < self.vocabulary;
        if tokens.len() + most > self.pool.window || !tokens.iter().all(is_known) {
            return Ok(Vec::new());
        }
        self.pool.rewind(0, shared_length(self.pool.tokens(0), tokens).min(tokens.len() - 1));
        let (mut unread, mut draft) = (tokens[self.pool.tokens(0).len()..].to_vec(), Vec::new());
        // It catches up on a long prompt over several steps, so that Ctrl-C is not kept waiting.
        if unread.len() > 4 * self.pool.batch {
            return self.pool.read(0, &unread[..4 * self.pool.batch]).map(|_| draft);
        }
        while draft.len() < most {
            let Some(guess) = surest(&self.pool.read(0, &unread)?[..self.vocabulary]) else { break };
            unread = vec![guess];
            draft.extend(&unread);
        }
        Ok(draft)
    }
}
