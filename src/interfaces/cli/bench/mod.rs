//! `hestia bench` and `hestia tune`.

mod quant;
mod scores;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use serde_json::json;

use super::screen::Screen;
use super::{Output, read_text, table};
use crate::app::App;
use crate::base::prompt::Prompts;
use crate::base::protocol::Channel;
use crate::inference::engine::Engine;
use crate::ops::bench::{self, Run, compare, replies, tune};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Find the quantization to run on this machine
    Quant(quant::Options),
    /// Score tool calls, on BFCL files or the built-in suite
    Tools(scores::Tools),
    /// Run the end-to-end tasks of a TOML file
    Tasks(scores::Tasks),
    /// Set two runs of `bench quant` side by side
    Compare {
        /// A run's folder, or its results.json
        first: PathBuf,
        second: PathBuf,
    },
    /// The child process that takes one measurement
    #[command(hide = true)]
    Measure,
    /// Answers bare prompts, for scripts/compare
    #[command(hide = true)]
    Replies { model: String },
}

#[derive(clap::Args)]
pub struct Tune {
    /// The model to measure with; by default, the one that a chat would use
    model: Option<String>,
    /// Measure less, and so less exactly
    #[arg(long)]
    quick: bool,
    /// Write the result to the config
    #[arg(long)]
    apply: bool,
}

pub fn run(app: App, command: Command, screen: &mut Screen, started: Instant) -> Result<Output> {
    let as_json = |json: serde_json::Value| Output { text: json.to_string(), json };
    match command {
        Command::Quant(options) => quant::run(&app, options, screen),
        Command::Tools(options) => scores::tools(app, &options, screen),
        Command::Tasks(options) => scores::tasks(&app, &options, screen),
        Command::Compare { first, second } => Ok(side_by_side(&read_run(&first)?, &read_run(&second)?)),
        Command::Measure => bench::serve(app, &read_text(Path::new("-"))?).map(as_json),
        Command::Replies { model } => {
            let (engine, prompts) =
                (Engine::start(app.choose(Some(&model), &mut drop)?.1)?, app.paths.profile.join("prompts"));
            replies::run(&engine, &Prompts::load(&prompts)?, &read_text(Path::new("-"))?, started).map(as_json)
        }
    }
}

fn read_run(path: &Path) -> Result<Run> {
    let path = if path.is_dir() { path.join("results.json") } else { path.to_owned() };
    Run::parse(&path, &read_text(&path)?)
}

fn side_by_side(first: &Run, second: &Run) -> Output {
    let comparison = compare::compare(first, second);
    let figure = |value: f64| format!("{value:.*}", if value < 1.0 { 4 } else { 1 });
    let mut rows = vec![["Setting", "Depth", "Measure", "First", "Second", "The second is"].map(String::from).to_vec()];
    for row in &comparison.rows {
        let verdict = if row.verdict == "tie" { "a tie".into() } else { row.verdict.into() };
        rows.push(vec![
            row.setting.clone(),
            row.depth.to_string(),
            row.measure.into(),
            figure(row.first),
            figure(row.second),
            verdict,
        ]);
    }
    Output { text: format!("{}\n{}", table(&rows), comparison.notes.join("\n")), json: json!(comparison) }
}

/// Writes settings to the config, all or none, and says so.
fn apply(app: &App, settings: &[(&str, Option<String>)]) -> Result<String> {
    let changes: Vec<_> = settings.iter().map(|(key, value)| (*key, value.as_deref())).collect();
    crate::base::config::set_all(&app.paths.config(), &changes, App::check)?;
    let set: Vec<_> = changes.iter().filter_map(|(key, value)| Some(format!("{key} = {}", (*value)?))).collect();
    Ok(format!("Written to {}: {}.", app.paths.config().display(), set.join(", ")))
}

pub fn tune(app: &App, options: &Tune, screen: &mut Screen) -> Result<Output> {
    let tuning = tune::run(app, options.model.as_deref(), options.quick, &mut |event| screen.show(event))?;
    let mut rows = vec![["Threads", "Batch", "Flash attention", "Read", "Write", "A turn"].map(String::from).to_vec()];
    for attempt in &tuning.attempts {
        let rate = |rate: Option<f64>| rate.map_or("–".into(), |rate| format!("{rate:.1}/s"));
        let turn =
            attempt.turn.map(|turn| format!("{:.2} ±{:.2} s", turn.value, turn.spread)).or(attempt.error.clone());
        let flash = if attempt.flash_attention { "on" } else { "off" };
        rows.push(vec![
            attempt.threads.to_string(),
            attempt.batch.to_string(),
            flash.into(),
            rate(attempt.prefill_tps),
            rate(attempt.decode_tps),
            turn.unwrap_or_default(),
        ]);
    }
    let tune::Attempt { threads, batch, flash_attention, .. } = tuning.best;
    let settings = [
        ("engine.threads", threads.to_string()),
        ("engine.batch", batch.to_string()),
        ("engine.flash_attention", flash_attention.to_string()),
    ];
    let ending = if options.apply {
        apply(app, &settings.map(|(key, value)| (key, Some(value))))?
    } else {
        "--apply writes it to the config.".into()
    };
    let (read, written) = tune::TURN;
    let text = format!(
        "{}\nA turn reads {read} tokens and writes {written}. A change is kept only if it wins by more than the noise.\n\
         The best is threads {threads}, batch {batch}, flash attention {}. {ending}",
        table(&rows),
        if flash_attention { "on" } else { "off" }
    );
    Ok(Output {
        text,
        json: json!({ "threads": threads, "batch": batch, "flash_attention": flash_attention, "applied": options.apply, "attempts": tuning.attempts }),
    })
}
