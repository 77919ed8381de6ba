//! Running a shell command under time and output limits.

use std::collections::VecDeque;
use std::io::{PipeReader, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::protocol::Cancel;

/// How much is kept of each end of a command's output.
const KEPT_BYTES: usize = 512 * 1024;
/// A command that prints more than this is stopped.
const MAX_OUTPUT: usize = 256 * 1024 * 1024;
const SECRET_WORDS: [&str; 6] = ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "_KEY", "CREDENTIAL"];

pub type Prepare<'a> = &'a (dyn Fn(&mut Command) -> std::io::Result<()> + Sync);

pub struct Limits {
    pub time: Duration,
    pub confined: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Ending {
    /// The exit code, or `None` after a signal.
    Exited(Option<i32>),
    TimedOut,
    TooMuchOutput,
    Cancelled,
}

/// Runs `script` in `folder`. Gives its output and errors together, and how it ended.
pub fn run(script: &str, folder: &Path, limits: &Limits, cancel: &Cancel) -> Result<(String, Ending)> {
    let scratch = tempfile::Builder::new().prefix("hestia-").tempdir()?;
    let (reader, writer) = std::io::pipe()?;
    let prepare = |command: &mut Command| {
        for (name, _) in std::env::vars_os() {
            if SECRET_WORDS.iter().any(|word| name.to_string_lossy().to_uppercase().contains(word)) {
                command.env_remove(name);
            }
        }
        command.current_dir(folder).env("TMPDIR", scratch.path()).env("PAGER", "cat").env("NO_COLOR", "1");
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer.try_clone()?);
        // SAFETY: `setsid` is async-signal-safe. A session of its own gives the command a process
        // group to be ended by, and no controlling terminal to type into.
        unsafe { command.pre_exec(|| if libc::setsid() < 0 { Err(std::io::Error::last_os_error()) } else { Ok(()) }) };
        Ok(())
    };
    let mut child = if limits.confined {
        super::spawn_confined(script, &[folder, &scratch.path().canonicalize()?], &prepare).context(
            "the sandbox could not start, so nothing ran. To run commands without it: hestia config set tools.sandbox false",
        )?
    } else {
        let mut command = shell(script);
        prepare(&mut command)?;
        command.spawn()?
    };
    drop(writer);
    let watched = watch(&mut child, reader, limits.time, cancel);
    end_group(&child);
    child.wait()?;
    watched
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
