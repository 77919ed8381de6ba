//! `hestia doctor`, `hestia logs` and `hestia debug`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use jiff::{Span, Timestamp, ZonedDateTime};
use serde_json::json;

use super::screen::Screen;
use super::{Output, on_interrupt};
use crate::app::App;
use crate::base::config::{self, Paths};
use crate::base::logs::{Entry, Level, Reader};
use crate::base::protocol::{Channel, Event, Sink};
use crate::ops::diagnostics::{self, Status};

#[derive(clap::Args)]
pub struct Logs {
    /// How many of the latest entries
    #[arg(long, short = 'n', value_name = "N", default_value_t = 50)]
    lines: usize,
    /// Only this level, and worse
    #[arg(long, ignore_case = true)]
    level: Option<Level>,
    /// A time, or an age such as 30m or 2d
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<Timestamp>,
    /// Only entries with this text, in any case
    #[arg(long, value_name = "TEXT")]
    grep: Option<String>,
    /// Go on as entries come, until Ctrl-C; with --json, one on each line
    #[arg(long, short)]
    follow: bool,
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let local = || text.parse::<jiff::civil::DateTime>().ok()?.to_zoned_datetime(jiff::tz::TimeZone::system()).ok();
    let ago = || ZonedDateTime::now().checked_sub(text.parse::<Span>().ok()?.abs()).ok();
    text.parse()
        .ok()
        .or_else(|| Some(local().or_else(ago)?.timestamp()))
        .ok_or("give a time such as \"2030-05-17 09:00\", or an age such as 30m")
}

#[derive(clap::Subcommand)]
pub enum Debug {
    /// Write a report for somebody who is to help, without keys or conversations; nothing is sent
    Share {
        #[arg(long, short, value_name = "FILE")]
        out: Option<PathBuf>,
    },
}

pub fn doctor(app: &Result<App>, quiet: bool, json: bool) -> ExitCode {
    let mut screen = Screen::new(false);
    let checks = diagnostics::examine(app, quiet, greet, &mut |event| screen.show(event));
    drop(screen);
    let is_well = checks.iter().all(|check| check.status != Status::Fail);
    let shown = checks.iter().filter(|check| !quiet || check.status == Status::Fail);
    Output {
        text: shown.map(|check| format!("{check}\n")).collect(),
        json: json!({ "ok": is_well, "checks": checks }),
    }
    .print(json);
    if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

pub fn logs(paths: &Paths, Logs { lines, level, since, grep, follow }: Logs, json: bool) -> Result<()> {
    let words = grep.unwrap_or_default().to_lowercase();
    let wanted = |entry: &Entry| {
        Some(entry.level) >= level && Some(entry.time) >= since && entry.text.to_lowercase().contains(&words)
    };
    let mut reader = Reader::new(&paths.logs(), u64::MAX);
    let mut entries = reader.more(wanted)?;
    entries.drain(..entries.len().saturating_sub(lines));
    if !follow {
        if entries.is_empty() {
            Screen::new(false)
                .show(Event::Notice("There is no such entry. It is `hestia serve` that writes the log.".into()));
        }
        Output { text: entries.iter().map(|entry| format!("{entry}\n")).collect(), json: json!(entries) }.print(json);
        return Ok(());
    }
    let cancel = on_interrupt()?;
    while !cancel.is_set() {
        for entry in &entries {
            let line = if json { json!(entry).to_string() } else { crate::base::text::printable(&entry.to_string()) };
            // The reader has gone.
            if std::io::Write::write_all(&mut std::io::stdout(), format!("{line}\n").as_bytes()).is_err() {
                return Ok(());
            }
        }
        std::thread::sleep(std::time::Duration::from_millis(200));
        entries = reader.more(wanted)?;
    }
    Ok(())
}

pub fn debug(paths: &Paths, app: &Result<App>, Debug::Share { out }: Debug, sink: Sink) -> Result<Output> {
    let path = std::path::absolute(
        out.unwrap_or_else(|| format!("hestia-report-{}.txt", ZonedDateTime::now().strftime("%F-%H%M%S")).into()),
    )?;
    ensure!(!path.exists(), "{} exists already. Give another name, or delete it", path.display());
    config::replace(&path, diagnostics::report(paths, app, greet, sink)?.as_bytes())?;
    Ok(Output {
        text: format!("Wrote {}. Read it before you pass it on.", path.display()),
        json: json!({ "path": path }),
    })
}

fn greet(app: &App, platform: &str) -> Result<()> {
    crate::interfaces::gateway::Link::open(app, platform)?.identify().map(drop)
}
