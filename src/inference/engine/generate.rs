//! Writing one reply: its grammar, its drafts, streaming, and the limits that end it.

use std::time::Instant;

use anyhow::Result;
use llama_cpp_2::sampling::LlamaSampler;
use llama_cpp_2::token::LlamaToken;
use llguidance::Matcher;

use super::constraint::Grammars;
use super::draft::{Doubt, TRUSTED_LOOK_UP, look_up};
use super::pool::Pool;
use super::projector::is_image;
use super::sample::{logprob, sample, sampler};
use super::task::Intake;
use super::tokenizer::Tokenizer;
use crate::base::config::{Launch, Sampling};
use crate::base::protocol::{Event, Finish, Logprob, Message, Reply, Request, Role, Sink, ToolCall, Tuning, Usage};
use crate::inference::chat_format::{Begun, Phase, Scanned, Scanner, Wanted};

/// A reply is looping once its last tokens are one phrase this many times, over this many tokens.
const LOOP_REPEATS: usize = 4;
const LOOP_TOKENS: usize = 96;
const LONGEST_PHRASE: usize = 200;

pub struct Generation<'a> {
    launch: &'a Launch,
    tokenizer: &'a Tokenizer,
    grammars: &'a Grammars<'a>,
    request: Request,
    stream: Stream<'a>,
    sampler: LlamaSampler,
    /// A call copies names and lines exactly, so it has no penalties, and no temperature but the request's own.
    call_sampler: LlamaSampler,
    is_in_call: bool,
    /// Whether it has written neither an answer nor a call. A model whose thinking was closed for it may try to end there.
    owes_a_reply: bool,
    matcher: Option<Matcher>,
    constrained_throughout: bool,
    /// Whether the matcher only keeps the model from thinking, until its answer or its call has begun.
    bars_thinking: bool,
    /// Where the call starts that a grammar was last set up for.
    constrained_call: Option<usize>,
    written: Vec<LlamaToken>,
    /// Tokens that come next whatever the model says.
    forced: Vec<LlamaToken>,
    /// Tokens of thinking so far, and how many it may take.
    thought: usize,
    thinking_tokens: usize,
    /// Whether the forced tokens end the thinking.
    is_cut_short: bool,
    usage: Usage,
    began: Option<Instant>,
    pub doubt: Doubt,
}

/// The reply so far, and how much of it has been shown.
struct Stream<'a> {
    /// A reply to a raw prompt has none, and is all text.
    scanner: Option<Scanner<'a>>,
    decoder: encoding_rs::Decoder,
    raw: String,
    shown: [usize; 2],
}

impl Stream<'_> {
    /// Takes bytes that may end inside a character, and shows what has become certain.
    fn push(&mut self, bytes: &[u8], finished: bool, sink: Sink) -> Scanned {
        self.raw.reserve(3 * bytes.len() + 8);
        let _ = self.decoder.decode_to_string(bytes, &mut self.raw, false);
        let scanned = match &self.scanner {
            Some(scanner) => scanner.scan(&self.raw, finished),
            None => Scanned { text: self.raw.clone(), ..Scanned::default() },
        };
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

impl<'a> Generation<'a> {
    pub fn new(intake: &Intake<'a>, request: Request, prompt: &str) -> Result<Self> {
        let Intake { launch, tokenizer, grammars, .. } = *intake;
        let wanted = grammars.format.wanted(&request.tools, &request.offer);
        // An answer in a given form is no call, whatever it looks like.
        let (tools, is_chat) = (if wanted == Wanted::Answer { &[] } else { &request.tools[..] }, request.raw.is_none());
        let scanner = is_chat.then(|| Scanner::new(grammars.format, tools, prompt));
        let decoder = encoding_rs::UTF_8.new_decoder_without_bom_handling();
        let Tuning { seed, top_p, top_k, min_p, repeat_penalty, frequency_penalty, presence_penalty, .. } =
            request.tuning;
        let temperature = request.temperature.map(f64::from);
        let sampling =
            Sampling { temperature, seed, top_p, top_k, min_p, repeat_penalty, presence_penalty }.or(launch.sampling);
        let words = tokenizer.model.n_vocab();
        let thinking_tokens =
            if intake.thinks(&request) { request.tuning.thinking_tokens.unwrap_or(launch.thinking_tokens) } else { 0 };
        let copies = request.offer.copies && thinking_tokens == 0;
        let sampling = if copies { Sampling { temperature, ..sampling } } else { sampling };
        let barring = if is_chat && wanted == Wanted::Anything && thinking_tokens == 0 {
            grammars.against_thinking()?
        } else {
            None
        };
        let bars_thinking = barring.is_some();
        let matcher = barring.or(grammars.for_reply(&request.tools, &request.offer, prompt)?);
        Ok(Self {
            stream: Stream { scanner, decoder, raw: String::new(), shown: [0; 2] },
            sampler: sampler(&sampling, frequency_penalty, words),
            call_sampler: sampler(&Sampling { presence_penalty: None, temperature, ..sampling }, 0.0, words),
            is_in_call: false,
            owes_a_reply: is_chat && wanted == Wanted::Anything && !grammars.format.is_guided(),
            constrained_throughout: wanted != Wanted::Anything,
            bars_thinking,
            constrained_call: None,
            written: Vec::new(),
            forced: Vec::new(),
            thought: 0,
            thinking_tokens,
            is_cut_short: false,
            usage: Usage::default(),
            began: None,
            doubt: Doubt::default(),
            launch,
            tokenizer,
            grammars,
            request,
            matcher,
        })
    }

    /// Takes what reading the prompt came to. Reading it again after a pause counts as writing.
    pub fn begin(&mut self, usage: Usage) {
        if self.began.is_none() {
            (self.began, self.usage) = (Some(Instant::now()), usage);
        }
    }

    /// Up to `most` tokens that are likely to come after `tokens`. `guess` has a head or a second model draft them.
    pub fn draft(
        &mut self,
        tokens: &[LlamaToken],
        most: usize,
        guess: impl FnOnce(Doubt) -> Result<Vec<LlamaToken>>,
    ) -> Result<Vec<LlamaToken>> {
        let (settings, mut draft) = (&self.launch.engine, Vec::new());
        if let Some(matcher) = self.matcher.as_mut().filter(|_| settings.batch_forced) {
            draft = self.grammars.spell_forced(matcher);
        }
        if draft.is_empty() && settings.speculate {
            draft.extend(look_up(tokens, self.doubt).iter().take_while(|token| !is_image(**token)));
            if draft.len() < TRUSTED_LOOK_UP && most > 0 {
                draft = Some(guess(self.doubt)?).filter(|guessed| !guessed.is_empty()).unwrap_or(draft);
            }
        }
        draft.truncate(most.min(self.request.max_tokens - self.written.len()));
        if let Some(matcher) = self.matcher.as_mut().filter(|_| !draft.is_empty()) {
            draft.truncate(matcher.validate_tokens(&ids(&draft))?);
        }
        Ok(draft)
    }

    /// Adds to `tokens` until it ends, or needs logits that the lane does not have.
    pub fn advance(
        &mut self,
        pool: &Pool,
        lane: usize,
        tokens: &mut Vec<LlamaToken>,
        sink: Sink,
    ) -> Result<Option<Finish>> {
        self.usage.batches += 1;
        let budget = self.request.max_tokens.min((pool.window + self.written.len()).saturating_sub(tokens.len()));
        loop {
            let (ranked, mut weighed) = (self.request.tuning.logprobs, None);
            if let Some(matcher) = self.matcher.as_mut().filter(|_| self.launch.engine.batch_forced && ranked.is_none())
            {
                self.forced = matcher.compute_ff_tokens().into_iter().map(|id| LlamaToken(id as i32)).collect();
            }
            let mut next = std::mem::take(&mut self.forced);
            if next.is_empty() {
                let Some(logits) = pool.logits(lane, tokens) else { return Ok(None) };
                let sampler = if self.is_in_call { &mut self.call_sampler } else { &mut self.sampler };
                let ends = |token| self.tokenizer.model.vocab().is_eog(token);
                next.push(match sample(logits, sampler, self.matcher.as_mut(), |_| false)? {
                    token if self.owes_a_reply && ends(token) => sample(logits, sampler, self.matcher.as_mut(), ends)?,
                    token => token,
                });
                weighed = ranked.map(|most| logprob(logits, next[0], most.into(), self.tokenizer));
            }
            self.usage.first_token.get_or_insert_with(Instant::now);
            if self.tokenizer.model.vocab().is_eog(next[0]) {
                return Ok(Some(Finish::Complete));
            }
            if self.written.len() + next.len() > budget {
                return Ok(Some(Finish::Length));
            }
            tokens.extend(&next);
            if let Some(finish) = self.write(&next, weighed, self.thinking_tokens.min(budget / 2), sink)? {
                return Ok(Some(finish));
            }
        }
    }

    fn write(
        &mut self,
        next: &[LlamaToken],
        weighed: Option<Logprob>,
        thinking_budget: usize,
        sink: Sink,
    ) -> Result<Option<Finish>> {
        let bytes: Vec<_> = next.iter().flat_map(|token| self.tokenizer.piece(*token)).copied().collect();
        let mut shown = Vec::new();
        let Scanned { phase, text, calls, .. } = self.stream.push(&bytes, false, &mut |event| shown.push(event));
        let is_answer = phase == Phase::Text && (!text.is_empty() || self.thought == 0 && calls.is_empty());
        weighed.filter(|_| is_answer).map(Event::Token).into_iter().chain(shown).for_each(&mut *sink);
        self.written.extend(next);
        self.sampler.accept_many(next);
        self.call_sampler.accept_many(next);
        self.is_in_call = matches!(phase, Phase::Call(_));
        self.owes_a_reply &= text.is_empty() && calls.is_empty() && !self.is_in_call;
        if let Some(active) = &mut self.matcher {
            active.consume_tokens(&ids(next))?;
            let is_last = self.constrained_throughout || self.request.offer.one_call && self.constrained_call.is_some();
            if active.is_stopped() && is_last {
                return Ok(Some(Finish::Complete));
            }
            self.matcher.take_if(|active| active.is_stopped());
        }
        if self.bars_thinking && (phase != Phase::Text || !text.is_empty() || !calls.is_empty()) {
            (self.matcher, self.bars_thinking) = (None, false);
        }
        if std::mem::take(&mut self.is_cut_short) {
            self.matcher = self.grammars.against_thinking()?;
            self.bars_thinking = self.matcher.is_some();
        }
        match phase {
            Phase::Call(Begun { at, form, text: Some(text) })
                if self.matcher.is_none() && self.constrained_call != Some(at) =>
            {
                self.constrained_call = Some(at);
                self.matcher = self.grammars.for_call(form, &self.request.tools, &self.request.offer, &text)?;
            }
            Phase::Thinking if self.matcher.is_none() => {
                self.thought += next.len();
                self.is_cut_short = self.thought >= thinking_budget || is_looping(&self.written, 1);
                if self.is_cut_short {
                    self.forced = self.tokenizer.encode(self.grammars.format.end_of_thinking());
                }
            }
            Phase::Text if is_looping(&self.written, 1) => return Ok(Some(Finish::Repeating)),
            // A file's content may repeat itself for longer than prose does.
            Phase::Call(_) if is_looping(&self.written, 4) => return Ok(Some(Finish::Repeating)),
            _ => {}
        }
        Ok(None)
    }

    pub fn finish(mut self, finish: Finish, sink: Sink) -> Reply {
        let scanned = self.stream.push(&[], true, sink);
        // Some templates insist on ids of nine letters and digits.
        let call = |(name, arguments)| ToolCall { id: crate::base::text::random_id(9), name, arguments };
        let calls = scanned.calls.into_iter().map(call).collect();
        let decode = self.began.map(|began| began.elapsed()).unwrap_or_default();
        Reply {
            message: Message { thinking: scanned.thinking, calls, ..Message::new(Role::Assistant, scanned.text) },
            broken_call: matches!(scanned.phase, Phase::Call(_)),
            usage: Usage { generated_tokens: self.written.len(), thinking_tokens: self.thought, decode, ..self.usage },
            finish,
        }
    }
}

fn ids(tokens: &[LlamaToken]) -> Vec<u32> {
    tokens.iter().map(|token| token.0 as u32).collect()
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
