//! Commands that run in the background. They end when Hestia does.

use std::io::Write;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Arguments, ToolContext};
use crate::base::protocol::{Action, Cancel, Effect, Permit, Risk};
use crate::base::store::Seat;
use crate::base::text::one_line;
use crate::safety::sandbox::{self, Printed, Wiring};

const MAX_RUNNING: usize = 16;
/// Of those that have ended, only the latest are kept.
const MAX_KEPT: usize = 64;
/// How long a command is given to answer what has been typed to it.
const ANSWER_TIME: Duration = Duration::from_secs(1);

/// A command, as it stands.
#[derive(Clone, Serialize)]
pub struct Standing {
    pub number: usize,
    pub command: String,
    pub session: String,
    /// The chat that it was started from.
    pub seat: Option<Seat>,
    /// How it has ended, once it has.
    pub ending: Option<String>,
}

struct Started {
    standing: Standing,
    printed: Printed,
    stop: Cancel,
    keys: Arc<std::fs::File>,
    /// What typing to it can come to, given how far its sandbox is open.
    risk: Risk,
    thread: Option<JoinHandle<String>>,
    /// Whether the model has been told of its end, and whether the user has.
    is_told: bool,
    is_announced: bool,
}

/// Clones share them, and they end with the last.
#[derive(Clone, Default)]
pub struct Processes(Arc<Mutex<Vec<Started>>>);

impl std::fmt::Display for Standing {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let state = self.ending.as_ref().map_or("is running".into(), |ending| format!("has ended ({ending})"));
        write!(out, "Process {}, {}, {state}.", self.number, one_line(&self.command, 80))
    }
}

impl Started {
    /// As a terminal would show it: without escapes, and with only the last state of a line that was drawn anew.
    fn output(&self) -> String {
        let text = console::strip_ansi_codes(&self.printed.text()).into_owned();
        text.trim_end()
            .lines()
            .map(|line| line.trim_end_matches('\r').rsplit('\r').next().unwrap_or(line))
            .collect::<Vec<_>>()
            .join("\n")
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        self.stop.set(true);
        drop(self.thread.take().map(JoinHandle::join));
    }
}

impl Processes {
    /// With the end of each one that has ended.
    fn all(&self) -> parking_lot::MutexGuard<'_, Vec<Started>> {
        let mut all = self.0.lock();
        for started in all.iter_mut() {
            if let Some(thread) = started.thread.take_if(|thread| thread.is_finished()) {
                started.standing.ending = Some(thread.join().unwrap_or_else(|_| "it broke down".into()));
            }
        }
        all
    }

    pub(super) fn start(&self, cx: &ToolContext, command: String, permit: &Permit) -> Result<String> {
        ensure!(self.running() < MAX_RUNNING, "{MAX_RUNNING} processes are running; stop one first");
        let (permit, place) =
            (Permit { time: Duration::MAX, cancel: Cancel::default(), ..permit.clone() }, cx.gate.settings().terminal);
        let (printed, stop, (wiring, keys)) = (Printed::default(), permit.cancel.clone(), Wiring::typed_to(&place)?);
        let is_closed = permit.access.writable.is_empty() && !permit.access.network && !permit.access.unconfined;
        let (script, folder, output) = (command.clone(), cx.workspace.root().to_owned(), printed.clone());
        let thread = Some(std::thread::spawn(move || {
            let ending = sandbox::run_on(&place, &script, &folder, &permit, wiring, &output);
            ending.map_or_else(|error| format!("{error:#}"), |ending| ending.cause(&permit))
        }));
        let (mut all, session) = (self.all(), cx.memory.present().session.clone());
        let number = all.last().map_or(1, |last| last.standing.number + 1);
        if let Some(oldest) = all.iter().position(|one| one.standing.ending.is_some()).filter(|_| all.len() >= MAX_KEPT)
        {
            all.remove(oldest);
        }
        let standing = Standing { number, command, session, seat: cx.post.here.clone(), ending: None };
        let risk = if is_closed { Risk::Low } else { Risk::High };
        all.push(Started {
            standing,
            printed,
            stop,
            keys: keys.into(),
            risk,
            thread,
            is_told: false,
            is_announced: false,
        });
        Ok(format!("Started as process {number}. You will be told when it ends, so do not wait for it."))
    }

    pub fn running(&self) -> usize {
        self.list().iter().filter(|one| one.ending.is_none()).count()
    }

    pub fn list(&self) -> Vec<Standing> {
        self.all().iter().map(|started| started.standing.clone()).collect()
    }

    pub fn output(&self, number: usize) -> Result<String> {
        self.with(number, |started| format!("{}\n{}", started.standing, started.output()).trim_end().to_owned())
    }

    /// Whoever stops one needs no news of that.
    pub fn stop(&self, number: usize) -> Result<()> {
        self.with(number, |started| {
            started.is_announced = true;
            started.stop.set(true);
        })
    }

    /// Ends them, and lets go of what they have printed.
    pub fn drop_where(&self, goes: impl Fn(&Standing) -> bool) {
        self.all().retain(|started| !goes(&started.standing));
    }

    fn with<T>(&self, number: usize, act: impl FnOnce(&mut Started) -> T) -> Result<T> {
        let mut all = self.all();
        all.iter_mut()
            .find(|one| one.standing.number == number)
            .map(act)
            .with_context(|| format!("there is no process {number}"))
    }

    fn is_news(started: &Started) -> bool {
        started.standing.ending.is_some() && !started.is_told && !started.is_announced
    }

    pub fn has_news(&self) -> bool {
        self.all().iter().any(Self::is_news)
    }

    /// Those that have ended without anybody's knowing, and for which it `is_time`. Each is given once.
    pub fn take_news(&self, is_time: impl Fn(&Standing) -> bool) -> Vec<Standing> {
        let mut all = self.all();
        let news = all.iter_mut().filter(|started| Self::is_news(started) && is_time(&started.standing));
        let announce = |started: &mut Started| {
            started.is_announced = true;
            started.standing.clone()
        };
        news.map(announce).collect()
    }

    /// The end and the output of each one of a session's that the model has yet to hear of.
    pub fn take_untold(&self, session: &str) -> Vec<(Standing, String)> {
        let mut all = self.all();
        let ended = all.iter_mut().filter(|one| one.standing.session == session && one.standing.ending.is_some());
        ended
            .filter_map(|one| {
                (!std::mem::replace(&mut one.is_told, true)).then(|| (one.standing.clone(), one.output()))
            })
            .collect()
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Doing {
    List,
    Output,
    Wait,
    Type,
    Stop,
}

/// Look at, wait for, type to or stop a background command.
#[derive(Deserialize, JsonSchema)]
pub struct Process {
    action: Doing,
    /// The latest, if left out
    id: Option<usize>,
    /// The line to type
    #[schemars(length(max = 1000))]
    text: Option<String>,
}

impl Arguments for Process {
    const NAME: &str = "process";

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        let (all, session) = (cx.processes.clone(), cx.memory.present().session.clone());
        let own: Vec<_> = all.list().into_iter().filter(|one| one.session == session).collect();
        let Some(last) = own.last().filter(|_| self.action != Doing::List) else {
            let lines: Vec<_> = own.iter().map(Standing::to_string).collect();
            return super::reading(cx, move |_| {
                Ok(if own.is_empty() { "Nothing runs in the background.".into() } else { lines.join("\n") })
            });
        };
        let number = self.id.unwrap_or(last.number);
        let Standing { command, ending, .. } =
            own.iter().find(|one| one.number == number).with_context(|| format!("there is no process {number}"))?;
        let typed = (self.action == Doing::Type).then(|| self.text.context("text is needed")).transpose()?;
        ensure!(typed.is_none() || ending.is_none(), "process {number} has ended");
        let (keys, risk) = all.with(number, |started| (started.keys.clone(), started.risk))?;
        let effects = match (&typed, self.action) {
            (Some(text), _) => vec![Effect::Steer { command: command.clone(), typed: Some(text.clone()), risk }],
            (_, Doing::Stop) => vec![Effect::Steer { command: command.clone(), typed: None, risk: Risk::Low }],
            _ => Vec::new(),
        };
        let run = move |permit: &Permit| {
            let time = match self.action {
                Doing::Output | Doing::List => Duration::ZERO,
                Doing::Type => ANSWER_TIME,
                Doing::Wait | Doing::Stop => permit.time,
            };
            let began = Instant::now();
            // A command that does not read would keep the write waiting.
            if let Some(text) = typed {
                std::thread::spawn(move || writeln!(&*keys, "{}", text.trim_end_matches('\n')));
            }
            (self.action == Doing::Stop).then(|| all.stop(number)).transpose()?;
            let has_ended = |started: &mut Started| {
                started.is_told |= started.standing.ending.is_some();
                started.is_told
            };
            while !all.with(number, has_ended)? && began.elapsed() < time && !permit.cancel.is_set() {
                std::thread::sleep(Duration::from_millis(20));
            }
            all.output(number)
        };
        Ok(Action { effects, run: Box::new(run) })
    }
}
