//! Writing one reply: sampling under a grammar, streaming, and the limits that end it.

use std::time::Instant;

use anyhow::{Context, Result};
use llama_cpp_2::sampling::LlamaSampler;
use llama_cpp_2::token::LlamaToken;
use llama_cpp_2::token::data::LlamaTokenData;
use llama_cpp_2::token::data_array::LlamaTokenDataArray;
use llguidance::Matcher;

use super::constraint::Grammars;
use super::lane::Lane;
use super::tokenizer::Tokenizer;
use crate::config::{Launch, Sampling};
use crate::dialect::{self, Phase, Scanned, Scanner};
use crate::protocol::{Event, Finish, Message, Reply, Request, Role, Sink, ToolCall, Usage};

/// A reply is looping once its last tokens are one phrase this many times, over this many tokens.
const LOOP_REPEATS: usize = 4;
const LOOP_TOKENS: usize = 96;
const LONGEST_PHRASE: usize = 200;

pub struct Generation<'a> {
    pub launch: &'a Launch,
    pub tokenizer: &'a Tokenizer,
    pub grammars: &'a Grammars,
    pub request: &'a Request,
    pub prompt: &'a str,
}

/// The reply so far, and how much of it has been shown.
struct Stream<'a> {
    scanner: Scanner<'a>,
    decoder: encoding_rs::Decoder,
    raw: String,
    shown: [usize; 2],
}

impl Stream<'_> {
    /// Takes bytes that may end inside a character, and shows what has become certain.
    fn push(&mut self, bytes: &[u8], finished: bool, sink: Sink) -> Scanned {
        self.raw.reserve(3 * bytes.len() + 8);
        let _ = self.decoder.decode_to_string(bytes, &mut self.raw, false);
        let scanned = self.scanner.scan(&self.raw, finished);
        let parts = [(&scanned.thinking, Event::Thinking as fn(String) -> Event), (&scanned.text, Event::Text as _)];
        for ((text, event), shown) in parts.into_iter().zip(&mut self.shown) {
            if let Some(new) = text.get(*shown..).filter(|new| !new.is_empty()) {
                sink(event(new.to_owned()));
                *shown = text.len();
            }
        }
        scanned
    }
}

impl Generation<'_> {
    /// Continues from the prompt that `lane` has just read.
    pub fn run(&self, lane: &mut Lane, mut matcher: Option<Matcher>, mut usage: Usage, sink: Sink) -> Result<Reply> {
        let (request, dialect, vocab) = (self.request, dialect::get(self.launch.dialect), self.tokenizer.model.vocab());
        let scanner = Scanner::new(dialect, &request.tools, self.prompt);
        let decoder = encoding_rs::UTF_8.new_decoder_without_bom_handling();
        let mut stream = Stream { scanner, decoder, raw: String::new(), shown: [0; 2] };
        let sampling = Sampling { temperature: request.temperature.map(f64::from), ..Sampling::default() }
            .or(self.launch.sampling);
        let mut sampler = sampler(&sampling, vocab.n_tokens());
        let (began, start) = (Instant::now(), lane.tokens().len());
        let budget = request.max_tokens.min(lane.window - start);
        let thinking_budget = self.launch.thinking_tokens.min(budget / 2);
        let constrained_throughout = matcher.is_some();
        let (mut written, mut forced) = (Vec::new(), Vec::new());
        let (mut thought, mut constrained_call) = (0, None);
        let finish = loop {
            if request.cancel.is_set() {
                break Finish::Cancelled;
            }
            if let Some(matcher) = &mut matcher {
                forced = matcher.compute_ff_tokens().into_iter().map(|id| LlamaToken(id as i32)).collect();
            }
            let mut next = std::mem::take(&mut forced);
            if next.is_empty() {
                // Tokens are decoded only when logits are needed, so forced ones go in one batch.
                lane.feed(&written[lane.tokens().len() - start..])?;
                next.push(sample(lane.logits(), &mut sampler, matcher.as_mut())?);
            }
            usage.first_token.get_or_insert_with(Instant::now);
            if vocab.is_eog(next[0]) {
                break Finish::Complete;
            }
            if written.len() + next.len() > budget {
                break Finish::Length;
            }
            let bytes: Vec<_> = next.iter().flat_map(|token| self.tokenizer.piece(*token)).copied().collect();
            let phase = stream.push(&bytes, false, sink).phase;
            written.extend(&next);
            next.iter().for_each(|token| sampler.accept(*token));
            if let Some(active) = &mut matcher {
                active.consume_tokens(&next.iter().map(|token| token.0 as u32).collect::<Vec<_>>())?;
                if active.is_stopped() && constrained_throughout {
                    break Finish::Complete;
                }
                matcher.take_if(|active| active.is_stopped());
            }
            match phase {
                Phase::Call(at) if matcher.is_none() && constrained_call != Some(at) => {
                    constrained_call = Some(at);
                    matcher = self.grammars.for_call(&request.tools, &stream.raw[at..])?;
                }
                Phase::Thinking if matcher.is_none() => {
                    thought += next.len();
                    if let Some(tags) =
                        dialect.thinking.as_ref().filter(|_| thought >= thinking_budget || is_looping(&written, 1))
                    {
                        forced = self.tokenizer.encode(tags.cut_off);
                    }
                }
                Phase::Text if is_looping(&written, 1) => break Finish::Repeating,
                // A file's content may repeat itself for longer than prose does.
                Phase::Call(_) if is_looping(&written, 4) => break Finish::Repeating,
                _ => {}
            }
        };
        let scanned = stream.push(&[], true, sink);
        // Mistral's templates insist on ids of nine letters and digits.
        let call = |(name, arguments)| ToolCall { id: crate::text::random_id(9), name, arguments };
        let calls = scanned.calls.into_iter().map(call).collect();
        Ok(Reply {
            message: Message { thinking: scanned.thinking, calls, ..Message::new(Role::Assistant, scanned.text) },
            broken_call: matches!(scanned.phase, Phase::Call(_)),
            usage: Usage { generated_tokens: written.len(), decode: began.elapsed(), ..usage },
            finish,
        })
    }
}

fn sampler(sampling: &Sampling, vocabulary: i32) -> LlamaSampler {
    let value = |setting: Option<f64>, neutral: f32| setting.map_or(neutral, |value| value as f32);
    let mut chain = vec![LlamaSampler::penalties(vocabulary, 64, value(sampling.repeat_penalty, 1.0), 0.0, 0.0)];
    if value(sampling.temperature, 0.0) == 0.0 {
        chain.push(LlamaSampler::greedy());
    } else {
        chain.extend([
            LlamaSampler::top_k(sampling.top_k.unwrap_or(0).into()),
            LlamaSampler::top_p(value(sampling.top_p, 1.0), 1),
            LlamaSampler::min_p(value(sampling.min_p, 0.0), 1),
            LlamaSampler::temp(value(sampling.temperature, 1.0)),
            LlamaSampler::dist(sampling.seed.unwrap_or_else(|| fastrand::u32(..))),
        ]);
    }
    LlamaSampler::chain_simple(chain)
}

fn sample(logits: &[f32], sampler: &mut LlamaSampler, matcher: Option<&mut Matcher>) -> Result<LlamaToken> {
    let mask = matcher.map(Matcher::compute_mask_or_eos).transpose()?;
    let allowed =
        |(id, logit): &(usize, &f32)| logit.is_finite() && mask.as_ref().is_none_or(|mask| mask.is_allowed(*id as u32));
    let candidates: Vec<_> = logits
        .iter()
        .enumerate()
        .filter(allowed)
        .map(|(id, logit)| LlamaTokenData::new(LlamaToken(id as i32), *logit, 0.0))
        .collect();
    let broken = "The model gave no usable token, so its file may be damaged. Pull or copy it again";
    anyhow::ensure!(!candidates.is_empty(), broken);
    LlamaTokenDataArray::new(candidates, false).with_sampler(sampler).selected_token().context(broken)
}

fn is_looping(tokens: &[LlamaToken], patience: usize) -> bool {
    (1..=LONGEST_PHRASE).any(|period| {
        let span = patience * LOOP_TOKENS.max(period * LOOP_REPEATS);
        tokens
            .len()
            .checked_sub(span)
            .is_some_and(|from| tokens[from..tokens.len() - period] == tokens[from + period..])
    })
}
