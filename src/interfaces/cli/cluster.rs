//! `hestia batch` and `hestia worker`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use serde_json::json;

use super::screen::Screen;
use super::{Output, Overrides, on_interrupt, read_text};
use crate::app::App;
use crate::base::config::private_folder;
use crate::base::protocol::{Channel, Event};
use crate::base::text::count;
use crate::inference::models::Machine;
use crate::interfaces::batch;

#[derive(clap::Args)]
pub struct Batch {
    /// JSON Lines: {"prompt": TEXT, "id"?: ID}, and any other fields, which are kept
    file: PathBuf,
    /// Where the trajectories go, and what a run is resumed from; by default beside FILE
    #[arg(long, short, alias = "output", value_name = "FILE")]
    out: Option<PathBuf>,
    /// Take every Nth prompt, from number I on; I is from 0 to N-1
    #[arg(long, value_name = "I/N", default_value = "0/1", value_parser = shard)]
    shard: (usize, usize),
    /// How many are in hand at once; by default engine.sequences
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=32))]
    parallel: Option<u32>,
    #[command(flatten)]
    overrides: Overrides,
}

fn shard(text: &str) -> Result<(usize, usize), &'static str> {
    let numbers =
        text.split_once('/').and_then(|(index, count)| index.trim().parse().ok().zip(count.trim().parse().ok()));
    numbers.filter(|(index, count)| index < count).ok_or("shards count from 0, so four of them are 0/4 to 3/4")
}

#[derive(clap::Args)]
pub struct Worker {
    /// The IPv4 address to listen on. Whoever can reach it can run code here
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1")]
    host: core::net::Ipv4Addr,
    #[arg(long, value_name = "N", default_value_t = 50052, value_parser = value_parser!(u16).range(1..))]
    port: u16,
    /// How many processor threads to use
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=512))]
    threads: Option<u32>,
    /// Keep the weights on this machine's disk, so that they cross the network once
    #[arg(long)]
    cache: bool,
}

pub fn batch(mut app: App, Batch { file, out, shard, parallel, overrides }: Batch, json: bool) -> Result<ExitCode> {
    overrides.apply(&mut app);
    let prompts =
        batch::prompts(&read_text(&file)?, shard).with_context(|| format!("{} needs correcting", file.display()))?;
    ensure!(out.is_some() || file.as_os_str() != "-", "Piped prompts need --out");
    let part = if shard.1 > 1 { format!(".{}-of-{}", shard.0, shard.1) } else { String::new() };
    let out = out.unwrap_or_else(|| file.with_extension(format!("trajectories{part}.jsonl")));
    app.config.engine.sequences = parallel.unwrap_or(app.config.engine.sequences);
    let (at_once, cancel, mut screen) = (app.config.engine.sequences as usize, on_interrupt()?, Screen::new(false));
    signal_hook::flag::register(signal_hook::consts::SIGTERM, cancel.0.clone())?;
    let tally =
        batch::run(app, overrides.model.as_deref(), prompts, &out, at_once, &cancel, &mut |event| screen.show(event))?;
    drop(screen);
    let left = tally.total - tally.skipped - tally.completed - tally.incomplete;
    let counts = [(tally.skipped, "done before"), (tally.incomplete, "stopped early"), (left, "left for the next run")];
    let others: String =
        counts.iter().filter(|(number, _)| *number > 0).map(|(number, what)| format!(", {number} {what}")).collect();
    let failed = tally
        .failed
        .iter()
        .take(20)
        .map(|one| format!("\n  Line {}: {}", one["line"], one["reason"].as_str().unwrap_or_default()));
    let text = format!(
        "Of {}: {} completed{others}. They are in {}.",
        count(tally.total, "prompt"),
        tally.completed,
        out.display()
    );
    let mut value = json!(tally);
    (value["out"], value["left"]) = (json!(out.display().to_string()), json!(left));
    Output { text: failed.fold(text, |all, line| all + &line), json: value }.print(json);
    Ok(ExitCode::from(if !tally.failed.is_empty() {
        1
    } else if left + tally.incomplete > 0 {
        3
    } else {
        0
    }))
}

pub fn worker(app: &App, Worker { host, port, threads, cache }: Worker, screen: &mut Screen) -> Result<()> {
    crate::inference::llama::check_processor()?;
    ensure!(
        host.is_loopback() || !app.config.network.offline,
        "Hestia is offline, so a worker listens on 127.0.0.1 alone. Reach it through an SSH tunnel"
    );
    screen.show(Event::Notice(match host.is_loopback() {
        true => format!("From the other machine: ssh -N -L {port}:{host}:{port} THIS_MACHINE, and then hestia chat --rpc 127.0.0.1:{port}"),
        false => "This protocol has no authentication. Whoever can reach the port can run code as you, so keep it to a closed network.".into(),
    }));
    let cache = cache.then(|| app.paths.profile.join("cache/rpc"));
    cache.iter().try_for_each(|folder| private_folder(folder))?;
    let threads = threads.or(app.config.engine.threads).unwrap_or(Machine::detect()?.cores);
    crate::inference::engine::use_kernels(&app.config.engine, &app.paths.findings())?;
    crate::inference::llama::rpc::serve(&format!("{host}:{port}"), threads, cache.as_deref())
}
