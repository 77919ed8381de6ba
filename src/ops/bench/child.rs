//! Taking each measurement in a process of its own, so that it has its own peak of memory and cannot bring the run down.

use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::{Command, Output};

use anyhow::{Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{bfcl, needle, quality, speed};
use crate::app::App;
use crate::base::config::{self, Launch};
use crate::base::os;
use crate::base::protocol::Cancel;
use crate::base::text::one_line;
use crate::inference::engine::Engine;
use crate::inference::models::Machine;

/// A model, and how it is run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setting {
    pub model: String,
    pub engine: config::Engine,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Measure {
    Speed(speed::Trial),
    /// With `writes`, this is the reference, and its log-probabilities go into that file.
    Quality {
        chunks: usize,
        reference: Option<PathBuf>,
        writes: bool,
    },
    Calls {
        count: usize,
    },
    Needles {
        depth: usize,
        count: usize,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub setting: Setting,
    pub measure: Measure,
    pub text: String,
}

impl Setting {
    /// With a window of `tokens`, always the likeliest token, and nothing that the user's sessions would see.
    pub fn launch(&self, app: &mut App, tokens: usize) -> Result<Launch> {
        let context = Some(tokens.next_multiple_of(256) as u32);
        app.config.engine = config::Engine { context, disk_cache_mb: 0, draft_model: None, ..self.engine.clone() };
        (app.config.memory.enabled, app.config.sampling.temperature) = (false, Some(0.0));
        app.config.check()?;
        let launch = app.choose(Some(&self.model), &mut drop)?.1;
        ensure!(
            launch.gpu_layers > 0 || self.engine.gpu_layers.is_none_or(|layers| layers == 0),
            "This build finds no GPU to put layers on."
        );
        Ok(launch)
    }
}

impl Job {
    /// Runs it in a child process.
    pub fn run<T: DeserializeOwned>(&self, app: &App) -> Result<T> {
        let mut input = tempfile::tempfile()?;
        input.write_all(&serde_json::to_vec(self)?)?;
        input.rewind()?;
        let mut command = Command::new(std::env::current_exe()?);
        // It fetches nothing, and reaches only the workers.
        command.args(["--json", "bench", "measure"]).args(self.setting.engine.rpc.is_empty().then_some("--offline"));
        command.env("HESTIA_HOME", &app.paths.profile);
        let output = output_of(command.env("HESTIA_PROFILE", "default").stdin(input), &app.models.hub.cancel)?;
        let said: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let complaint = String::from_utf8_lossy(&output.stderr);
        match (os::fatal_signal(output.status), said["error"].as_str()) {
            (Some((_, true)), _) => bail!("It was killed, most likely for want of memory."),
            (Some((signal, _)), _) => bail!("It crashed with signal {signal}: {}", one_line(&complaint, 200)),
            (None, Some(error)) => bail!("{error}"),
            (None, None) => ensure!(output.status.success(), "It failed: {}", one_line(&complaint, 200)),
        }
        Ok(serde_json::from_value(said)?)
    }
}

/// As `Command::output`, unless it is cancelled.
fn output_of(command: &mut Command, cancel: &Cancel) -> Result<Output> {
    let files = [tempfile::NamedTempFile::new()?, tempfile::NamedTempFile::new()?];
    let mut child = command.stdout(files[0].reopen()?).stderr(files[1].reopen()?).spawn()?;
    while child.try_wait()?.is_none() && !cancel.is_set() {
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    let status = child.kill().and_then(|()| child.wait())?;
    ensure!(!cancel.is_set(), "It was stopped");
    Ok(Output { status, stdout: std::fs::read(&files[0])?, stderr: std::fs::read(&files[1])? })
}

/// The child's side.
pub fn serve(mut app: App, job: &str) -> Result<Value> {
    let Job { setting, measure, text } = serde_json::from_str(job)?;
    let prompts = app.prompts()?;
    Ok(match measure {
        Measure::Speed(trial) => {
            let launch = setting.launch(&mut app, trial.depth + trial.prefill.max(trial.decode))?;
            json!(speed::measure(&launch, &text, &trial, &Machine::detect()?)?)
        }
        Measure::Quality { chunks, reference, writes } => {
            json!(quality::measure(
                &setting.launch(&mut app, quality::CHUNK)?,
                &text,
                chunks,
                reference.as_deref(),
                writes
            )?)
        }
        Measure::Calls { count } => {
            json!(bfcl::built_in_score(&Engine::start(setting.launch(&mut app, 2048)?)?, &prompts, count)?)
        }
        Measure::Needles { depth, count } => {
            json!(needle::recall(
                &Engine::start(setting.launch(&mut app, depth + depth / 8 + 512)?)?,
                &prompts,
                &text,
                depth,
                count
            )?)
        }
    })
}
