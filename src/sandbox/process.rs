//! Running a shell command under time and output limits.

use std::collections::VecDeque;
use std::io::{PipeReader, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::protocol::{Access, Cancel, Permit};
use crate::secrets;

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

/// Why no sandbox can be had here, if none can.
pub fn unavailable() -> Option<String> {
    static CAUSE: LazyLock<Option<String>> = LazyLock::new(|| {
        let status = super::confined("exit 0", &Access::default())
            .and_then(|mut command| Ok(command.stdin(Stdio::null()).output()?.status));
        status.map_or_else(
            |error| Some(format!("{error:#}")),
            |status| (!status.success()).then(|| "it does not start".into()),
        )
    });
    CAUSE.clone()
}

/// Runs `script` in `folder`. Gives its output and errors together, and how it ended.
pub fn run(script: &str, folder: &Path, permit: &Permit) -> Result<(String, Ending)> {
    let (scratch, mut access) = (tempfile::Builder::new().prefix("hestia-").tempdir()?, permit.access.clone());
    access.writable.push(scratch.path().canonicalize()?);
    let mut command = super::confined(script, &access).context("the sandbox could not start, so nothing ran")?;
    for (name, value) in std::env::vars_os() {
        let (text, value) = (name.to_string_lossy(), value.to_string_lossy());
        if access.withheld.iter().any(|own| *own == text) || !access.credentials && secrets::is_variable(&text, &value)
        {
            command.env_remove(name);
        }
    }
    let (reader, writer) = std::io::pipe()?;
    command.current_dir(folder).env("TMPDIR", scratch.path()).env("PAGER", "cat").env("NO_COLOR", "1");
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    // SAFETY: `setsid` is async-signal-safe. A session of its own gives the command a process
    // group to be ended by, and no controlling terminal to type into.
    unsafe { command.pre_exec(|| if libc::setsid() < 0 { Err(std::io::Error::last_os_error()) } else { Ok(()) }) };
    let mut child = command.spawn().context("the command could not start")?;
    // It holds the pipe's other end.
    drop(command);
    let watched = watch(&mut child, reader, permit.time, &permit.cancel);
    end_group(&child);
    child.wait()?;
    watched
}

/// `word` as one argument of a shell command, whatever is in it.
pub fn quote(word: &str) -> String {
    let plain = word.chars().all(|c| c.is_alphanumeric() || "._-/=".contains(c));
    if plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

pub fn shell(script: &str) -> Command {
    let mut command = Command::new(if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" });
    command.arg("-c").arg(script);
    command
}

fn end_group(child: &Child) {
    // SAFETY: `kill` takes no pointers, and the group is the one that `setsid` made for this child.
    unsafe { libc::kill(-(child.id() as libc::pid_t), libc::SIGKILL) };
}

fn watch(child: &mut Child, reader: PipeReader, time: Duration, cancel: &Cancel) -> Result<(String, Ending)> {
    let (sender, chunks) = sync_channel(16);
    std::thread::spawn(move || forward(reader, &sender));
    let (mut start, mut end, mut total) = (Vec::new(), VecDeque::<u8>::new(), 0);
    let mut take = |chunk: Vec<u8>| {
        total += chunk.len();
        let (first, rest) = chunk.split_at(chunk.len().min(KEPT_BYTES - start.len()));
        start.extend(first);
        end.extend(rest);
        end.drain(..end.len().saturating_sub(KEPT_BYTES));
        total
    };
    let (began, tick) = (Instant::now(), Duration::from_millis(10));
    let ending = loop {
        let printed = match chunks.recv_timeout(tick) {
            Ok(chunk) => take(chunk),
            Err(RecvTimeoutError::Timeout) => 0,
            Err(RecvTimeoutError::Disconnected) => {
                std::thread::sleep(tick);
                0
            }
        };
        match child.try_wait()? {
            Some(status) => break Ending::Exited(status.code()),
            None if cancel.is_set() => break Ending::Cancelled,
            None if began.elapsed() > time => break Ending::TimedOut,
            None if printed > MAX_OUTPUT => break Ending::TooMuchOutput,
            None => {}
        }
    };
    // A background child may hold the pipe open, so end the group before reading the rest.
    end_group(child);
    let deadline = Instant::now() + Duration::from_secs(1);
    while let Some(Ok(chunk)) = deadline.checked_duration_since(Instant::now()).map(|left| chunks.recv_timeout(left)) {
        take(chunk);
    }
    let skipped = total - start.len() - end.len();
    if skipped > 0 {
        start.extend(format!("\n[{skipped} bytes of output were not kept]\n").bytes());
    }
    start.extend(end);
    Ok((String::from_utf8_lossy(&start).into_owned(), ending))
}

fn forward(mut reader: PipeReader, sender: &SyncSender<Vec<u8>>) {
    let mut buffer = vec![0; 64 * 1024];
    while let Ok(length @ 1..) = reader.read(&mut buffer) {
        if sender.send(buffer[..length].to_vec()).is_err() {
            return;
        }
    }
}
