//! llama.cpp in this process. One thread owns the contexts; `Engine` is the handle to it.

mod constraint;
mod generate;
mod lane;
mod load;
mod reader;
mod snapshots;
#[cfg(test)]
mod tests;
mod tokenizer;
mod worker;

use std::sync::mpsc::{Sender, channel};
use std::sync::{Mutex, PoisonError};
use std::thread::JoinHandle;

use anyhow::{Context, Result};

use crate::config::{DialectName, Launch};
use crate::protocol::{Cancel, Event, Model, Question, Reply, Request, Sink};

pub use snapshots::forget_session;

const GONE: &str = "The engine stopped unexpectedly. The session is saved: start Hestia again with --continue";

/// What the engine's thread sends back about a job.
enum Update<T> {
    Event(Event),
    Done(Result<T>),
}

enum Job {
    Reply(Request, Sender<Update<Reply>>),
    Choose(Question, Sender<Update<Vec<f32>>>),
    Warm(Request, Option<Question>),
}

pub struct Engine {
    jobs: Option<Sender<Job>>,
    thread: Option<JoinHandle<()>>,
    /// Stops the warming that is under way, if any.
    warming: Mutex<Cancel>,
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
            if let Err(error) = worker::run(&launch, &queue, || drop(started.send(Ok(())))) {
                drop(started.send(Err(error)));
            }
        })?;
        outcome.recv().context(GONE)??;
        Ok(Self { jobs: Some(jobs), thread: Some(thread), warming: Mutex::default(), guided, window })
    }

    /// Stops any warming, and gives the flag that will stop the next.
    fn interrupt_warming(&self) -> Cancel {
        let mut warming = self.warming.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::take(&mut *warming).set(true);
        warming.clone()
    }

    fn submit<T>(&self, job: impl FnOnce(Sender<Update<T>>) -> Job, sink: Sink) -> Result<T> {
        self.interrupt_warming();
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

    fn reply(&self, request: Request, sink: Sink) -> Result<Reply> {
        self.submit(|updates| Job::Reply(request, updates), sink)
    }

    fn choose(&self, question: Question, sink: Sink) -> Result<Vec<f32>> {
        self.submit(|updates| Job::Choose(question, updates), sink)
    }

    fn warm(&self, request: Request, question: Option<Question>) {
        let cancel = self.interrupt_warming();
        let question = question.map(|question| Question { cancel: cancel.clone(), ..question });
        // If the thread is gone, the next real request reports it.
        if let Some(jobs) = &self.jobs {
            drop(jobs.send(Job::Warm(Request { cancel, ..request }, question)));
        }
    }
}

impl Drop for Engine {
    /// Waits while the thread saves the conversation's state.
    fn drop(&mut self) {
        self.interrupt_warming();
        self.jobs = None;
        drop(self.thread.take().map(JoinHandle::join));
    }
}
