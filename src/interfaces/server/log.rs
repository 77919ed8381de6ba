//! The server's log: on stderr, and in a file for each day. Secrets are masked on the way.

use std::io::Write;

use anyhow::{Context, Result};
use tracing_appender::rolling::{RollingFileAppender, Rotation};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::app::App;
use crate::base::secrets::Mask;
use crate::base::text::printable;

const DAYS: usize = 14;

struct Masked(RollingFileAppender, Mask);

/// Each write is one whole entry.
impl Write for Masked {
    fn write(&mut self, entry: &[u8]) -> std::io::Result<usize> {
        let line = printable(&self.1.sure(String::from_utf8_lossy(entry).trim_end())).replace('\n', "␊") + "\n";
        drop(std::io::stderr().write_all(line.as_bytes()));
        self.0.write_all(line.as_bytes()).map(|()| entry.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.0.flush()
    }
}

pub fn start(app: &App) -> Result<()> {
    let folder = app.paths.logs();
    crate::base::config::private_folder(&folder)?;
    let files =
        RollingFileAppender::builder().rotation(Rotation::DAILY).filename_prefix("server").filename_suffix("log");
    let files = files
        .max_log_files(DAYS)
        .build(&folder)
        .with_context(|| format!("Cannot write a log in {}", folder.display()))?;
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_ansi(false)
        .with_writer(std::sync::Mutex::new(Masked(files, app.mask())));
    tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("hestia", tracing::Level::INFO))
        .try_init()?;
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    Ok(())
}
