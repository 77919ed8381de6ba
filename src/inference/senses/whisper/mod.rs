//! Speech as text, half a minute at a time, by the decoding rules of Whisper's paper.

pub(super) mod mel;
pub(super) mod network;
mod transcript;

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use tokenizers::Tokenizer;

use crate::base::protocol::{Cancel, Event, Sink};
use mel::Mel;
use network::{Heard, Network};

pub use transcript::{Segment, Transcript, clock};

pub const RATE: usize = 16_000;
/// The samples that are heard at once.
const WINDOW: usize = 30 * RATE;
/// OpenAI's limits, past which a text repeats itself, is doubtful, or is of no speech.
const COMPRESSION_RATIO_THRESHOLD: f64 = 2.4;
const LOGPROB_THRESHOLD: f64 = -1.0;
const NO_SPEECH_THRESHOLD: f64 = 0.6;
/// The samples from one timestamp to the next.
const TICK: usize = RATE / 50;
/// Sound that is nowhere louder than this is not listened to. It is 54 dB under the most.
const QUIET: f32 = 0.002;
const TEMPERATURES: [f32; 3] = [0.0, 0.4, 0.8];

#[derive(Clone, Default)]
pub struct Listening {
    pub model: Option<String>,
    /// Its code. With none, it is found anew for each half minute.
    pub language: Option<String>,
    pub cancel: Cancel,
}

/// `generation_config.json`.
#[derive(Deserialize)]
struct Marks {
    decoder_start_token_id: u32,
    eos_token_id: u32,
    no_timestamps_token_id: u32,
    prev_sot_token_id: u32,
    lang_to_id: BTreeMap<String, u32>,
    task_to_id: BTreeMap<String, u32>,
    suppress_tokens: Vec<usize>,
}

pub struct Whisper {
    network: Network,
    mel: Mel,
    tokenizer: Tokenizer,
    marks: Marks,
    openings: BTreeMap<String, String>,
}

#[derive(Default)]
struct Attempt {
    tokens: Vec<u32>,
    /// The mean logarithm of their probabilities.
    likelihood: f32,
    repeats: bool,
}

fn log_sum(logits: &[f32]) -> f32 {
    let top = logits.iter().copied().fold(f32::MIN, f32::max);
    top + logits.iter().filter(|logit| **logit > top - 20.0).map(|logit| (logit - top).exp()).sum::<f32>().ln()
}

/// Whether a sound is a hiss or a hum. Speech swells with each syllable, and Whisper makes words up over what does not.
fn is_steady(samples: &[f32]) -> bool {
    const MOST_SWELL: f32 = 1.5;
    // The steps between samples leave a rumble out, whose power varies by chance.
    let power = |tenth: &[f32]| tenth.windows(2).map(|pair| (pair[1] - pair[0]).powi(2)).sum::<f32>();
    let mut powers: Vec<_> = samples.chunks_exact(RATE / 10).map(power).collect();
    powers.sort_by(f32::total_cmp);
    powers.len() >= 10 && powers[powers.len() - 2] < MOST_SWELL * powers[powers.len() / 4]
}

fn repeats(text: &str) -> Result<bool> {
    let mut packer = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::default());
    packer.write_all(text.as_bytes())?;
    Ok(text.len() as f64 > COMPRESSION_RATIO_THRESHOLD * packer.finish()?.len() as f64)
}

impl Whisper {
    pub fn load(folder: &Path) -> Result<Self> {
        let (network, tokenizer) =
            rayon::join(|| Network::load(folder), || Tokenizer::from_file(folder.join("tokenizer.json")));
        let network = network?;
        Ok(Self {
            mel: Mel::new(network.config.num_mel_bins)?,
            tokenizer: tokenizer.map_err(|error| anyhow!(error))?,
            marks: serde_json::from_slice(&std::fs::read(folder.join("generation_config.json"))?)?,
            openings: toml::from_str(include_str!("../../../../prompts/speech.toml"))?,
            network,
        })
    }

    fn tick(&self, token: u32) -> Option<usize> {
        token.checked_sub(self.marks.no_timestamps_token_id + 1).map(|tick| tick as usize)
    }

    fn text(&self, tokens: &[u32]) -> Result<String> {
        let words: Vec<_> = tokens.iter().copied().filter(|token| *token < self.marks.eos_token_id).collect();
        self.tokenizer.decode(&words, true).map_err(|error| anyhow!(error))
    }

    /// Rules out what may not follow `tokens`. Timestamps go forward, and stand on both sides of each stretch of words.
    fn restrict(&self, logits: &mut [f32], tokens: &[u32]) {
        let (end, first_tick) = (self.marks.eos_token_id as usize, self.marks.no_timestamps_token_id as usize + 1);
        self.marks.suppress_tokens.iter().for_each(|token| logits[*token] = f32::NEG_INFINITY);
        let (words, ticks) = logits.split_at_mut(first_tick);
        words[end + 1..].fill(f32::NEG_INFINITY);
        let is_tick = |back: usize| tokens.len().checked_sub(back).is_none_or(|at| self.tick(tokens[at]).is_some());
        let last = tokens.iter().rev().find_map(|token| self.tick(*token)).unwrap_or(0);
        let barred = match (is_tick(1), is_tick(2)) {
            _ if tokens.is_empty() => return words.fill(f32::NEG_INFINITY),
            (true, true) => return ticks.fill(f32::NEG_INFINITY),
            (true, false) => {
                words[..end].fill(f32::NEG_INFINITY);
                last
            }
            (false, _) => ticks.len().min(last + 1),
        };
        ticks[..barred].fill(f32::NEG_INFINITY);
        let any_tick = log_sum(ticks);
        if words.iter().all(|logit| *logit < any_tick) {
            words.fill(f32::NEG_INFINITY);
        }
    }

    fn attempt(&self, heard: &mut Heard, prompt: &[u32], temperature: f32, cancel: &Cancel) -> Result<Attempt> {
        heard.rewind();
        let (mut logits, mut own, mut random) =
            (self.network.read(heard, prompt)?, Attempt::default(), fastrand::Rng::with_seed(1));
        while own.tokens.len() < self.network.config.max_target_positions / 2 {
            ensure!(!cancel.is_set(), "Stopped.");
            self.restrict(&mut logits, &own.tokens);
            // The greatest with Gumbel's noise added is a draw from their distribution.
            let mut noise =
                || if temperature > 0.0 { -temperature * (-random.f32().max(1e-20).ln()).ln() } else { 0.0 };
            let drawn = logits.iter().map(|logit| logit + noise()).zip(0..).max_by(|a, b| a.0.total_cmp(&b.0));
            let token = drawn.map_or(self.marks.eos_token_id, |(_, token)| token);
            own.likelihood += logits[token as usize] - log_sum(&logits);
            if token == self.marks.eos_token_id {
                break;
            }
            own.tokens.push(token);
            logits = self.network.read(heard, &[token])?;
        }
        let likelihood = own.likelihood / (own.tokens.len() + 1) as f32;
        Ok(Attempt { likelihood, repeats: repeats(&self.text(&own.tokens)?)?, ..own })
    }

    /// The language and the tokens of up to half a minute, unless it has no speech.
    fn window(&self, samples: &[f32], how: &Listening) -> Result<Option<(String, Vec<u32>)>> {
        let (Marks { decoder_start_token_id: start, lang_to_id, .. }, _cores) =
            (&self.marks, crate::base::cores::take());
        let mut heard = self.network.hear(&self.mel.of(samples)?)?;
        let logits = self.network.read(&mut heard, &[*start])?;
        let no_speech = (logits[self.marks.no_timestamps_token_id as usize - 1] - log_sum(&logits)).exp();
        let languages = lang_to_id.iter().map(|(mark, token)| (mark.trim_matches(['<', '|', '>']), *token));
        let allowed = languages.filter(|(code, _)| how.language.as_ref().is_none_or(|own| own == code));
        let (language, token) = allowed
            .max_by(|a, b| logits[a.1 as usize].total_cmp(&logits[b.1 as usize]))
            .context("it knows no language")?;
        let mut prompt = Vec::new();
        if let Some(opening) = self.openings.get(language) {
            prompt.push(self.marks.prev_sot_token_id);
            prompt.extend(self.tokenizer.encode(opening.as_str(), false).map_err(|error| anyhow!(error))?.get_ids());
        }
        prompt.extend([*start, token, *self.marks.task_to_id.get("transcribe").context("it does not transcribe")?]);
        let mut best: Option<Attempt> = None;
        for temperature in TEMPERATURES {
            let own = self.attempt(&mut heard, &prompt, temperature, &how.cancel)?;
            let is_doubtful = own.repeats || f64::from(own.likelihood) < LOGPROB_THRESHOLD;
            // What it makes up over noise is a word or two, of which it may be fairly sure.
            let is_slight = own.tokens.iter().filter(|token| self.tick(**token).is_none()).count() <= 3;
            if f64::from(no_speech) > NO_SPEECH_THRESHOLD && (is_doubtful || is_slight) {
                return Ok(None);
            }
            best = best.filter(|best| (!best.repeats, best.likelihood) > (!own.repeats, own.likelihood)).or(Some(own));
            if !is_doubtful {
                break;
            }
        }
        Ok(best.map(|best| (language.to_owned(), best.tokens)))
    }

    pub fn transcribe(&self, mut samples: impl Read, count: u64, how: &Listening, sink: Sink) -> Result<Transcript> {
        if let Some(code) = &how.language {
            let is_known = self.marks.lang_to_id.contains_key(&format!("<|{code}|>"));
            ensure!(is_known, "Whisper knows no language {code:?}. Give a code such as en or zh");
        }
        let mut all = Transcript { duration: count as f64 / RATE as f64, ..Transcript::default() };
        let (mut held, mut done, mut shares) = (Vec::new(), 0, BTreeMap::<String, usize>::new());
        loop {
            ensure!(!how.cancel.is_set(), "Stopped.");
            let mut bytes = Vec::new();
            samples.by_ref().take(2 * (WINDOW - held.len()) as u64).read_to_end(&mut bytes)?;
            held.extend(bytes.as_chunks().0.iter().map(|pair| f32::from(i16::from_le_bytes(*pair)) / 32768.0));
            sink(Event::Progress {
                label: "Seconds transcribed",
                done: done / RATE,
                total: all.duration.ceil() as usize,
            });
            // Whisper makes words up over silence, and misplaces the first ones after it.
            let silent = held.iter().position(|sample| sample.abs() > QUIET).unwrap_or(held.len());
            let mut used = if silent == held.len() { silent } else { silent.saturating_sub(RATE / 2) / RATE * RATE };
            if held.is_empty() {
                break;
            } else if used == 0 {
                let (language, tokens) =
                    if is_steady(&held) { None } else { self.window(&held, how)? }.unwrap_or_default();
                let time = |at: usize| ((done + at.min(held.len())) as f64 / RATE as f64 * 100.0).round() / 100.0;
                let mut parts: Vec<_> =
                    tokens.chunk_by(|a, b| self.tick(*a).is_none() || self.tick(*b).is_none()).collect();
                // What the window's end has cut short is heard again, from its start.
                let is_open = |part: &&[u32]| part.len() == 1 || self.tick(part[part.len() - 1]).is_none();
                let is_last = held.len() < WINDOW;
                let ending =
                    parts.iter().rev().nth(1).and_then(|part| self.tick(*part.last()?)).map(|tick| tick * TICK);
                let again = ending.filter(|at| (RATE..held.len()).contains(at) && parts.last().is_some_and(is_open));
                let again = again.filter(|at| !is_last || at + RATE < held.len());
                parts.truncate(parts.len() - usize::from(again.is_some()));
                used = again.unwrap_or(held.len());
                for part in parts {
                    let [start, end] =
                        [part[0], part[part.len() - 1]].map(|token| self.tick(token).map_or(used, |tick| tick * TICK));
                    let text = self.text(part)?;
                    if text.contains(char::is_alphanumeric) && start < held.len() {
                        *shares.entry(language.clone()).or_default() += text.len();
                        all.text += &text;
                        all.segments.push(Segment { start: time(start), end: time(end), text: text.trim().to_owned() });
                    }
                }
            }
            held.drain(..used);
            done += used;
        }
        let language = shares.into_iter().max_by_key(|(_, share)| *share).map(|(code, _)| code);
        Ok(Transcript { language, text: all.text.trim().to_owned(), ..all })
    }
}
