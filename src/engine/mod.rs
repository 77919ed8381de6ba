//! llama.cpp in this process. One thread owns the contexts; `Engine` is the handle to it.

mod constraint;
mod generate;
mod lane;
mod load;
#[cfg(all(target_os = "linux", not(test)))]
mod pages;
mod reader;
mod snapshots;
#[cfg(test)]
mod tests;
mod tokenizer;
mod worker;

use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;

use anyhow::{Context, Result};

use crate::config::{DialectName, Launch};
use crate::protocol::{Event, Model, Question, Reply, Request, Sink};

pub use snapshots::{forget_all, forget_session};

const GONE: &str = "The engine stopped unexpectedly. The session is saved: start Hestia again with --continue";

/// What the engine's thread sends back about a job.
enum Update<T> {
    Event(Event),
    Done(Result<T>),
}

enum Job {
    Reply(Request, Sender<Update<Reply>>),
    Choose(Question, Sender<Update<Vec<f32>>>),
    Warm(Request, Sender<Update<()>>),
}

pub struct Engine {
    jobs: Option<Sender<Job>>,
    thread: Option<JoinHandle<()>>,
    tokenizer: Arc<tokenizer::Tokenizer>,
    guided: bool,
    window: usize,
}

impl Engine {
    pub fn start(launch: Launch) -> Result<Self> {
        let (guided, window) = (launch.dialect == DialectName::Guided, launch.context as usize);
        let (jobs, queue) = channel();
        let (started, outcome) = channel();
        let thread = std::thread::Builder::new().name("engine".into()).stack_size(16 << 20);
        let thread = thread.spawn(move || {
            if let Err(error) = worker::run(&launch, &queue, |tokenizer| drop(started.send(Ok(tokenizer)))) {
                drop(started.send(Err(error)));
            }
        })?;
        let tokenizer = outcome.recv().context(GONE)??;
        Ok(Self { jobs: Some(jobs), thread: Some(thread), tokenizer, guided, window })
    }

    fn submit<T>(&self, job: impl FnOnce(Sender<Update<T>>) -> Job, sink: Sink) -> Result<T> {
        let (sender, updates) = channel();
        self.jobs.as_ref().and_then(|jobs| jobs.send(job(sender)).ok()).context(GONE)?;
        loop {
            match updates.recv().context(GONE)? {
                Update::Event(event) => sink(event),
                Update::Done(result) => return result,
            }
        }
    }
}

impl Model for Engine {
    fn guided(&self) -> bool {
        self.guided
    }

    fn window(&self) -> usize {
        self.window
    }

    fn count(&self, text: &str) -> usize {
        self.tokenizer.encode(&self.tokenizer.defuse(text)).len()
    }

    fn reply(&self, request: Request, sink: Sink) -> Result<Reply> {
        self.submit(|updates| Job::Reply(request, updates), sink)
    }

    fn choose(&self, question: Question, sink: Sink) -> Result<Vec<f32>> {
        self.submit(|updates| Job::Choose(question, updates), sink)
    }

    fn warm(&self, request: Request) -> Result<()> {
        self.submit(|updates| Job::Warm(request, updates), &mut drop)
    }
}

impl Drop for Engine {
    /// Waits while the thread saves the conversation's state.
    fn drop(&mut self) {
        self.jobs = None;
        drop(self.thread.take().map(JoinHandle::join));
    }
}
