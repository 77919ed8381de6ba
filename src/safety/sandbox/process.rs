//! Running a shell command under time and output limits.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::home;
use crate::base::config::{Backend, Terminal};
use crate::base::os::{self, Resolved};
use crate::base::protocol::{Access, Permit};
use crate::base::secrets;

/// How much is kept of each end of a command's output.
const KEPT_BYTES: usize = 512 * 1024;
/// A command that prints more than this is stopped.
const MAX_OUTPUT: usize = 256 * 1024 * 1024;

#[derive(Debug, PartialEq, Eq)]
pub enum Ending {
    /// The exit code, or `None` after a signal.
    Exited(Option<i32>),
    TimedOut,
    TooMuchOutput,
    Cancelled,
}

impl Ending {
    pub fn cause(&self, permit: &Permit) -> String {
        match self {
            Self::Exited(Some(code)) => format!("exit status {code}"),
            Self::Exited(None) => "ended by a signal".to_owned(),
            Self::TimedOut => format!("stopped after {} s (tools.timeout_seconds)", permit.time.as_secs()),
            Self::TooMuchOutput => "stopped for printing too much".to_owned(),
            Self::Cancelled => "stopped by the user".to_owned(),
        }
    }
}

/// What a command reads from.
pub enum Wiring {
    Input(Stdio),
    /// A terminal device, which it prints on too: our end, and its own.
    Terminal(File, File),
}

impl Wiring {
    /// For a command that can be typed to, with what the typing goes into. Only one on this machine gets a terminal.
    pub fn typed_to(place: &Terminal) -> Result<(Self, File)> {
        match os::open_terminal().filter(|_| place.backend == Backend::Local).transpose()? {
            Some((ours, its)) => Ok((Self::Terminal(ours.try_clone()?, its), ours)),
            None => Ok(std::io::pipe().map(|(reader, writer)| (Self::Input(reader.into()), os::file_of(writer)))?),
        }
    }
}

impl From<Stdio> for Wiring {
    fn from(input: Stdio) -> Self {
        Self::Input(input)
    }
}

impl From<File> for Wiring {
    fn from(input: File) -> Self {
        Self::Input(input.into())
    }
}

/// Why no sandbox can be had here, if none can.
pub fn unavailable() -> Option<String> {
    static CAUSE: LazyLock<Option<String>> = LazyLock::new(|| {
        let status = super::confined(os::shell("exit 0"), &Access::default())
            .and_then(|mut command| Ok(command.stdin(Stdio::null()).output()?.status));
        status.map_or_else(
            |error| Some(format!("{error:#}")),
            |status| (!status.success()).then(|| "it does not start".into()),
        )
    });
    CAUSE.clone()
}

/// What a command has printed so far: both ends of it. Clones share it.
#[derive(Clone)]
pub struct Printed(Arc<Mutex<Ends>>, usize);

impl Default for Printed {
    fn default() -> Self {
        Self::keeping(KEPT_BYTES)
    }
}

/// The start, the end, and the length of all.
type Ends = (Vec<u8>, VecDeque<u8>, usize);

impl Printed {
    /// With so many bytes of each end.
    pub fn keeping(bytes: usize) -> Self {
        Self(Arc::default(), bytes)
    }

    /// Gives how much there has been.
    pub fn take(&self, chunk: &[u8]) -> usize {
        let (start, end, total) = &mut *self.0.lock();
        *total += chunk.len();
        let (first, rest) = chunk.split_at(chunk.len().min(self.1 - start.len()));
        start.extend(first);
        end.extend(rest);
        end.drain(..end.len().saturating_sub(self.1));
        *total
    }

    pub fn is_whole(&self) -> bool {
        self.0.lock().2 <= 2 * self.1
    }

    pub fn text(&self) -> String {
        let (start, end, total) = &*self.0.lock();
        let (mut all, skipped) = (start.clone(), total - start.len() - end.len());
        if skipped > 0 {
            all.extend(format!("\n[{skipped} bytes of output were not kept]\n").bytes());
        }
        all.extend(end);
        String::from_utf8_lossy(&all).into_owned()
    }
}

/// A command, ready to start in the sandbox and in a group of its own, without the secrets that it may not have.
/// Once it has started, it takes `os::begin_group`.
pub fn command(inner: Command, access: &Access) -> Result<Command> {
    let mut command = super::confined(inner, access).context("the sandbox could not start, so nothing ran")?;
    for (name, value) in std::env::vars_os() {
        let (text, value) = (name.to_string_lossy(), value.to_string_lossy());
        if access.withheld.iter().any(|own| *own == text) || !access.credentials && secrets::is_variable(&text, &value)
        {
            command.env_remove(name);
        }
    }
    os::detach(&mut command);
    Ok(command)
}

/// Runs `script` in `folder`. Gives its output and errors together, and how it ended.
pub fn run(script: &str, folder: &Path, permit: &Permit) -> Result<(String, Ending)> {
    let printed = Printed::default();
    run_with(os::shell(script), folder, permit, Stdio::null(), &printed).map(|ending| (printed.text(), ending))
}

pub fn run_with(
    inner: Command,
    folder: &Path,
    permit: &Permit,
    input: impl Into<Wiring>,
    printed: &Printed,
) -> Result<Ending> {
    let (scratch, mut access) = (tempfile::Builder::new().prefix("hestia-").tempdir()?, permit.access.clone());
    let (own_home, temporary) = (scratch.path().join("home"), scratch.path().join("tmp"));
    std::fs::create_dir(&temporary)?;
    access.cache.iter().try_for_each(|cache| crate::base::config::private_folder(cache))?;
    access.writable.push(scratch.path().resolved()?);
    let mut command = command(inner, &access)?;
    access.cache.iter().try_for_each(|cache| home::give(&mut command, &own_home, cache))?;
    command.envs(home::path_with_environment().map(|path| ("PATH", path)));
    command
        .current_dir(folder)
        .env("TMPDIR", temporary)
        .env("PAGER", "cat")
        .env("NO_COLOR", "1")
        .env("MPLBACKEND", "Agg");
    let reader = match input.into() {
        Wiring::Input(input) => {
            let (reader, writer) = std::io::pipe()?;
            command.stdin(input).stdout(writer.try_clone()?).stderr(writer);
            os::file_of(reader)
        }
        Wiring::Terminal(ours, its) => {
            os::control_from_input(
                command.stdin(its.try_clone()?).stdout(its.try_clone()?).stderr(its).env("TERM", "dumb"),
            );
            ours
        }
    };
    let mut child = command.spawn().context("the command could not start")?;
    os::begin_group(child.id()).context("the command could not start")?;
    // It holds the pipe's other end.
    drop(command);
    let watched = watch(&mut child, reader, permit, printed);
    os::end_group(child.id());
    child.wait()?;
    home::left_behind(&own_home).map(|note| printed.take(note.as_bytes()));
    watched
}

fn watch(child: &mut Child, reader: File, permit: &Permit, output: &Printed) -> Result<Ending> {
    let ((sender, chunks), Permit { time, cancel, .. }) = (sync_channel::<Vec<u8>>(16), permit);
    std::thread::spawn(move || forward(reader, &sender));
    let (began, tick) = (Instant::now(), Duration::from_millis(10));
    let ending = loop {
        let printed = match chunks.recv_timeout(tick) {
            Ok(chunk) => output.take(&chunk),
            Err(RecvTimeoutError::Timeout) => 0,
            Err(RecvTimeoutError::Disconnected) => {
                std::thread::sleep(tick);
                0
            }
        };
        match child.try_wait()? {
            Some(status) => break Ending::Exited(status.code()),
            None if cancel.is_set() => break Ending::Cancelled,
            None if began.elapsed() > *time => break Ending::TimedOut,
            None if printed > MAX_OUTPUT => break Ending::TooMuchOutput,
            None => {}
        }
    };
    // A background child may hold the pipe open, so end the group before reading the rest.
    os::end_group(child.id());
    let deadline = Instant::now() + Duration::from_secs(1);
    while let Some(Ok(chunk)) = deadline.checked_duration_since(Instant::now()).map(|left| chunks.recv_timeout(left)) {
        output.take(&chunk);
    }
    Ok(ending)
}

fn forward(mut reader: File, sender: &SyncSender<Vec<u8>>) {
    let mut buffer = vec![0; 64 * 1024];
    while let Ok(length @ 1..) = reader.read(&mut buffer) {
        if sender.send(buffer[..length].to_vec()).is_err() {
            return;
        }
    }
}
