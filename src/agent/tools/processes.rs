//! Commands that run in the background. They end when Hestia does.

use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::terminal::cause;
use super::{Arguments, ToolContext};
use crate::base::protocol::{Action, Cancel, Permit};
use crate::base::text::one_line;
use crate::safety::sandbox::{self, Printed};

const MAX_RUNNING: usize = 16;

struct Started {
    command: String,
    printed: Printed,
    stop: Cancel,
    /// How it has ended, once it has.
    ending: Arc<Mutex<Option<String>>>,
    thread: JoinHandle<()>,
}

#[derive(Default)]
pub struct Processes(Mutex<Vec<Started>>);

impl Processes {
    pub(super) fn start(
        &self,
        place: crate::base::config::Terminal,
        command: String,
        folder: &Path,
        permit: &Permit,
    ) -> Result<String> {
        ensure!(self.running() < MAX_RUNNING, "{MAX_RUNNING} processes are running; stop one first");
        let permit = Permit { time: Duration::MAX, cancel: Cancel::default(), ..permit.clone() };
        let (printed, ending, stop) = (Printed::default(), Arc::new(Mutex::new(None)), permit.cancel.clone());
        let (script, folder, output, ended) = (command.clone(), folder.to_owned(), printed.clone(), ending.clone());
        let thread = std::thread::spawn(move || {
            let ending = sandbox::run_on(&place, &script, &folder, &permit, Stdio::null(), &output);
            *ended.lock() = Some(ending.map_or_else(|error| format!("{error:#}"), |ending| cause(&ending, &permit)));
        });
        let mut all = self.0.lock();
        all.push(Started { command, printed, stop, ending, thread });
        Ok(format!("Started as process {}. It runs until it ends, is stopped, or Hestia is left.", all.len()))
    }

    pub fn running(&self) -> usize {
        self.0.lock().iter().filter(|started| !started.thread.is_finished()).count()
    }

    fn line(number: usize, started: &Started) -> String {
        let state =
            started.ending.lock().as_ref().map_or("is running".into(), |ending| format!("has ended ({ending})"));
        format!("Process {number}, {}, {state}.", one_line(&started.command, 80))
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        self.0.get_mut().iter().for_each(|started| started.stop.set(true));
        self.0.get_mut().drain(..).for_each(|started| drop(started.thread.join()));
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Doing {
    List,
    Output,
    Wait,
    Stop,
}

/// Look at, wait for or stop a background command.
#[derive(Deserialize, JsonSchema)]
pub struct Process {
    action: Doing,
    /// The latest, if left out
    id: Option<usize>,
}

impl Arguments for Process {
    const NAME: &str = "process";

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        let cx = cx.clone();
        let run = move |permit: &Permit| {
            let all = cx.processes.0.lock();
            if self.action == Doing::List || all.is_empty() {
                let lines: Vec<_> = (1..).zip(all.iter()).map(|(number, one)| Processes::line(number, one)).collect();
                return Ok(if lines.is_empty() { "Nothing runs in the background.".into() } else { lines.join("\n") });
            }
            let (number, began) = (self.id.unwrap_or(all.len()), Instant::now());
            let started = all.get(number.wrapping_sub(1)).with_context(|| format!("there is no process {number}"))?;
            started.stop.set(started.stop.is_set() || self.action == Doing::Stop);
            let waits = || self.action != Doing::Output && began.elapsed() < permit.time && !permit.cancel.is_set();
            while !started.thread.is_finished() && waits() {
                std::thread::sleep(Duration::from_millis(20));
            }
            Ok(format!("{}\n{}", Processes::line(number, started), started.printed.text()).trim_end().to_owned())
        };
        Ok(Action { effects: Vec::new(), run: Box::new(run) })
    }
}
