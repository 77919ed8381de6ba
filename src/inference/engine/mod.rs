//! llama.cpp in this process. One thread owns the contexts; `Engine` is the handle to it.

mod choice;
mod constraint;
mod draft;
mod generate;
mod head;
pub mod heap;
#[cfg_attr(not(own_kernels), path = "no_kernels.rs")]
mod kernels;
mod load;
#[cfg(all(target_os = "linux", not(test)))]
mod pages;
mod pool;
mod probe;
mod projector;
mod reader;
mod sample;
mod scheduler;
mod snapshots;
mod task;
#[cfg(test)]
mod tests;
mod tokenizer;
mod worker;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, LazyLock};
use std::thread::JoinHandle;

use anyhow::{Context, Result, anyhow};

use crate::base::config::{DialectName, Launch};
use crate::base::protocol::{Event, Model, Question, Reply, Request, Sink};
use crate::inference::llama::rpc;
use tokenizer::Tokenizer;

pub use constraint::BadGrammar;
pub use load::{kernel_warning, use_kernels};
pub use probe::Probe;
pub use snapshots::{forget_all, forget_session, share_session};

const GONE: &str = "The engine stopped unexpectedly. The session is saved: start Hestia again with --continue";

enum Job {
    Reply(Request),
    Choose(Question),
    Warm(Request),
    Measure(Request),
}

/// What a job comes to: the part that goes with its kind.
#[derive(Default)]
struct Answer {
    reply: Reply,
    shares: Vec<f32>,
    tokens: usize,
}

/// What the engine's thread sends back about a job.
enum Update {
    Event(Event),
    Done(Result<Box<Answer>>),
}

struct Order {
    job: Job,
    yields: bool,
    updates: Sender<Update>,
}

type Loaded = Result<Arc<Tokenizer>>;

/// Waits for the engine's thread, unless that is waiting for a worker which is gone.
fn receive<T>(from: &Receiver<T>) -> Result<T> {
    loop {
        match from.recv_timeout(rpc::LOOK) {
            Err(RecvTimeoutError::Timeout) => rpc::lost().map_or(Ok(()), Err)?,
            received => return received.ok().context(GONE),
        }
    }
}

/// Any number of threads may use it at once, and their replies are written in the same batches.
pub struct Engine {
    jobs: Option<Sender<Order>>,
    thread: JoinHandle<()>,
    loaded: LazyLock<Loaded, Box<dyn FnOnce() -> Loaded + Send>>,
    is_started: Arc<AtomicBool>,
    guided: bool,
    sees: bool,
    window: usize,
}

impl Engine {
    pub fn start(launch: Launch) -> Result<Self> {
        let engine = Self::start_behind(launch)?;
        engine.tokenizer()?;
        Ok(engine)
    }

    /// Returns at once. The first use waits for the model, and fails if that did not load.
    pub fn start_behind(launch: Launch) -> Result<Self> {
        let (guided, window) = (launch.dialect == DialectName::Guided, launch.context as usize);
        let (sees, (jobs, queue)) = (launch.projector.is_some(), channel());
        let (started, outcome): (_, Receiver<Loaded>) = channel();
        let thread = std::thread::Builder::new().name("engine".into()).stack_size(16 << 20);
        let is_started = Arc::new(AtomicBool::new(false));
        let own = is_started.clone();
        let thread = thread.spawn(move || {
            let on_ready = |tokenizer| {
                own.store(true, Ordering::Relaxed);
                drop(started.send(Ok(tokenizer)));
            };
            if let Err(error) = worker::run(&launch, &queue, on_ready) {
                drop(started.send(Err(error)));
            }
        })?;
        let loaded = LazyLock::new(Box::new(move || receive(&outcome)?) as _);
        Ok(Self { jobs: Some(jobs), thread, loaded, is_started, guided, sees, window })
    }

    fn tokenizer(&self) -> Result<&Tokenizer> {
        self.loaded.as_deref().map_err(|error| anyhow!("{error:#}"))
    }

    /// The same model. If it `yields`, its work waits for all work that does not.
    pub fn ranked(&self, yields: bool) -> Ranked<'_> {
        Ranked { engine: self, yields }
    }
}

pub struct Ranked<'a> {
    engine: &'a Engine,
    yields: bool,
}

impl Ranked<'_> {
    pub fn reply(&self, request: Request, sink: Sink) -> Result<Reply> {
        Ok(self.submit(Job::Reply(request), sink)?.reply)
    }

    pub fn choose(&self, question: Question, sink: Sink) -> Result<Vec<f32>> {
        Ok(self.submit(Job::Choose(question), sink)?.shares)
    }

    pub fn warm(&self, request: Request) -> Result<()> {
        self.submit(Job::Warm(request), &mut drop).map(drop)
    }

    fn submit(&self, job: Job, sink: Sink) -> Result<Box<Answer>> {
        self.engine.tokenizer()?;
        let (sender, updates) = channel();
        let order = Order { job, yields: self.yields, updates: sender };
        self.engine.jobs.as_ref().and_then(|jobs| jobs.send(order).ok()).context(GONE)?;
        loop {
            match receive(&updates)? {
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

    fn sees(&self) -> bool {
        self.sees
    }

    fn is_loaded(&self) -> bool {
        self.is_started.load(Ordering::Relaxed)
    }

    fn window(&self) -> usize {
        self.window
    }

    fn count(&self, text: &str) -> usize {
        // A model that did not load says so when it is next asked for something.
        self.tokenizer().map_or(0, |tokenizer| tokenizer.encode(&tokenizer.defuse(text)).len())
    }

    fn measure(&self, request: Request) -> Result<usize> {
        Ok(self.ranked(false).submit(Job::Measure(request), &mut drop)?.tokens)
    }

    fn reply(&self, request: Request, sink: Sink) -> Result<Reply> {
        self.ranked(false).reply(request, sink)
    }

    fn choose(&self, question: Question, sink: Sink) -> Result<Vec<f32>> {
        self.ranked(false).choose(question, sink)
    }

    fn warm(&self, request: Request) -> Result<()> {
        self.ranked(false).warm(request)
    }
}

impl Drop for Engine {
    /// Waits while the thread saves the conversation's state.
    fn drop(&mut self) {
        self.jobs = None;
        while !self.thread.is_finished() && rpc::lost().is_none() {
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
    }
}
