//! `hestia bench tools` and `hestia bench tasks`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use serde_json::{Map, Value, json};

use super::super::screen::Screen;
use super::super::{Output, read_text, table};
use crate::app::App;
use crate::base::protocol::{Channel, Event};
use crate::inference::engine::Engine;
use crate::ops::bench::{Setting, Share, bfcl, tasks};

#[derive(clap::Args)]
pub struct Tools {
    /// BFCL files; with none, the built-in suite
    files: Vec<PathBuf>,
    /// A catalogue name, NAME:QUANT or a GGUF file
    #[arg(long, short)]
    model: Option<String>,
    /// The answers, if they are not in possible_answer/ beside the file
    #[arg(long, value_name = "FILE")]
    answers: Option<PathBuf>,
    /// Take only this many cases of each file, evenly spread
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    limit: Option<u32>,
}

#[derive(clap::Args)]
pub struct Tasks {
    file: PathBuf,
    /// A catalogue name, NAME:QUANT or a GGUF file
    #[arg(long, short)]
    model: Option<String>,
    /// Run only these tasks or kinds
    #[arg(long, value_name = "ID_OR_KIND", value_delimiter = ',')]
    only: Vec<String>,
    /// Seconds that a turn may take
    #[arg(long, value_name = "N", default_value_t = 300)]
    timeout: u64,
}

/// The share that is right in each group, in the order in which the groups come, and in all.
fn summary(model: &str, groups: &str, outcomes: &[(&str, bool)]) -> Output {
    let describe = |share: Share| json!({ "right": share.right, "total": share.total, "accuracy": share.value(), "interval": share.interval() });
    let (mut each, mut rows) = (Map::new(), Vec::new());
    for (name, _) in outcomes.iter().filter(|(name, _)| !name.is_empty()) {
        if !each.contains_key(*name) {
            let share = Share::of(outcomes.iter().filter(|(other, _)| other == name).map(|(_, right)| *right));
            each.insert((*name).to_owned(), describe(share));
            rows.push(vec![(*name).to_owned(), share.to_string()]);
        }
    }
    let all = Share::of(outcomes.iter().map(|(_, right)| *right));
    rows.push(vec!["All".into(), all.to_string()]);
    let mut json = describe(all);
    (json["model"], json[groups]) = (model.into(), Value::Object(each));
    Output { text: format!("{}The intervals are at 95%.", table(&rows)), json }
}

pub fn tools(mut app: App, options: &Tools, screen: &mut Screen) -> Result<Output> {
    let read = |path: &PathBuf| bfcl::read(path, options.answers.as_deref(), read_text);
    let files = if options.files.is_empty() {
        vec![bfcl::built_in()?]
    } else {
        options.files.iter().map(read).collect::<Result<_>>()?
    };
    let mut cases = Vec::new();
    for file in &files {
        let count = options.limit.map_or(file.len(), |limit| file.len().min(limit as usize));
        cases.extend((0..count).map(|nth| &file[nth * file.len() / count]));
    }
    let (model, usual) = app.choose(options.model.as_deref(), &mut |event| screen.show(event))?;
    let setting = Setting { model, engine: app.config.engine.clone() };
    let engine = Engine::start(setting.launch(&mut app, usual.context as usize)?)?;
    let (prompts, mut outcomes) = (app.prompts()?, Vec::new());
    for (done, case) in cases.iter().enumerate() {
        screen.show(Event::Progress { label: "Calling", done, total: cases.len() });
        let outcome = outcomes.push_mut(case.run(&engine, &prompts));
        outcome
            .error
            .iter()
            .for_each(|error| screen.show(Event::Notice(format!("{} counts as wrong: {error}", case.id))));
    }
    let mut output = summary(
        &setting.model,
        "categories",
        &outcomes.iter().map(|one| (&*one.category, one.right)).collect::<Vec<_>>(),
    );
    output.json["cases"] = json!(outcomes);
    Ok(output)
}

pub fn tasks(app: &App, options: &Tasks, screen: &mut Screen) -> Result<Output> {
    let mut all = tasks::parse(&read_text(&options.file)?)
        .with_context(|| format!("{} needs correcting", options.file.display()))?;
    all.retain(|task| options.only.is_empty() || [&task.id, &task.kind].iter().any(|own| options.only.contains(own)));
    ensure!(!all.is_empty(), "{} has no such task or kind. Check --only.", options.file.display());
    let (model, _) = app.choose(options.model.as_deref(), &mut |event| screen.show(event))?;
    let (runner, mut outcomes) = (tasks::Runner::new(app, &model, Duration::from_secs(options.timeout))?, Vec::new());
    for (done, task) in all.iter().enumerate() {
        screen.show(Event::Progress { label: "Running tasks", done, total: all.len() });
        let outcome = outcomes.push_mut(runner.run(task));
        let verdict = outcome.fault.as_ref().map_or("passed".into(), |fault| format!("failed. {fault}"));
        screen.show(Event::Notice(format!("{} ({:.0} s) {verdict}", task.id, outcome.seconds)));
    }
    let mut output =
        summary(&model, "kinds", &outcomes.iter().map(|one| (&*one.kind, one.fault.is_none())).collect::<Vec<_>>());
    output.json["tasks"] = json!(outcomes);
    Ok(output)
}
