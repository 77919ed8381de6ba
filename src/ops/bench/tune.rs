//! Finding this machine's threads, batch size and flash attention, one after another.

use anyhow::Result;
use serde::Serialize;

use super::child::{Job, Measure, Setting};
use super::speed::{Speed, Trial};
use super::stats::Figure;
use crate::app::App;
use crate::base::config::Engine;
use crate::base::protocol::{Event, Sink};
use crate::inference::models::Machine;

/// A usual turn reads and writes this many tokens.
pub const TURN: (f64, f64) = (256.0, 64.0);
const BATCHES: [u32; 5] = [32, 64, 128, 256, 512];

#[derive(Clone, Serialize)]
pub struct Attempt {
    pub threads: u32,
    pub batch: u32,
    pub flash_attention: bool,
    pub prefill_tps: Option<f64>,
    pub decode_tps: Option<f64>,
    /// Seconds for a usual turn.
    pub turn: Option<Figure>,
    pub error: Option<String>,
}

#[derive(Serialize)]
pub struct Tuning {
    pub attempts: Vec<Attempt>,
    pub best: Attempt,
}

fn seconds(speed: &Speed) -> Figure {
    let parts = [(TURN.0, speed.prefill), (TURN.1, speed.decode)]
        .map(|(tokens, rate)| (tokens / rate.value, rate.spread / rate.value));
    Figure { value: parts.iter().map(|part| part.0).sum(), spread: parts.iter().map(|part| part.0 * part.1).sum() }
}

/// A change is kept only if it wins by more than the noise.
pub fn search(first: Attempt, cores: u32, mut attempt: impl FnMut(Attempt) -> Attempt) -> Tuning {
    let best = attempt(first);
    let mut tuning = Tuning { attempts: vec![best.clone()], best };
    let threads = [cores / 4, cores / 2, cores * 3 / 4, cores - 1, cores].into_iter().filter(|threads| *threads > 0);
    let changes = threads.map(|n| (Some(n), None, None)).chain(BATCHES.map(|n| (None, Some(n), None)));
    for (threads, batch, flash) in changes.chain([true, false].map(|on| (None, None, Some(on)))) {
        let best = &tuning.best;
        let key = (threads.unwrap_or(best.threads), batch.unwrap_or(best.batch), flash.unwrap_or(best.flash_attention));
        if tuning.attempts.iter().any(|tried| (tried.threads, tried.batch, tried.flash_attention) == key) {
            continue;
        }
        let next = attempt(Attempt { threads: key.0, batch: key.1, flash_attention: key.2, ..best.clone() });
        if next.turn.is_some_and(|new| best.turn.is_none_or(|old| new.value < old.value && !new.ties(old))) {
            tuning.best = next.clone();
        }
        tuning.attempts.push(next);
    }
    tuning
}

pub fn run(app: &App, model: Option<&str>, quick: bool, sink: Sink) -> Result<Tuning> {
    let (model, launch) = app.choose(model, sink)?;
    let trial = if quick {
        Trial { depth: 128, prefill: 256, decode: 16, repeats: 2 }
    } else {
        Trial { depth: 512, prefill: 512, decode: 32, repeats: 3 }
    };
    let first = Attempt {
        threads: launch.threads,
        batch: launch.batch,
        flash_attention: launch.engine.flash_attention.unwrap_or(true),
        prefill_tps: None,
        decode_tps: None,
        turn: None,
        error: None,
    };
    let tuning = search(first, Machine::detect()?.cores, |attempt| {
        let Attempt { threads, batch, flash_attention, .. } = attempt;
        sink(Event::Notice(format!("Trying threads {threads}, batch {batch}, flash attention {flash_attention}.")));
        let engine = Engine {
            threads: Some(threads),
            batch: Some(batch),
            flash_attention: Some(flash_attention),
            ..app.config.engine.clone()
        };
        let job = Job {
            setting: Setting { model: model.clone(), engine },
            measure: Measure::Speed(trial),
            text: super::TEXT.into(),
        };
        let speed = job.run::<Speed>(app);
        let (prefill_tps, decode_tps) =
            speed.as_ref().ok().map(|speed| (speed.prefill.value, speed.decode.value)).unzip();
        let (turn, error) = (speed.as_ref().ok().map(seconds), speed.err().map(|error| format!("{error:#}")));
        Attempt { prefill_tps, decode_tps, turn, error, ..attempt }
    });
    tuning.best.error.clone().map_or(Ok(tuning), |error| Err(anyhow::anyhow!("No setting could be measured. {error}")))
}
