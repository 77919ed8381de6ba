//! The server's one copy of a model: who is using it, and when it sleeps.

pub mod wire;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::base::config::{DialectName, Launch};
use crate::base::protocol::{Cancel, Event, Model, Question, Reply, Request, Sink};
use crate::inference::embed::MiniLm;
use crate::inference::engine::{Engine, heap};

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("The server has {0} requests in hand. Try again in a moment, or raise server.queue.")]
    Full(usize),
    #[error("The server is stopping. Try again once it has been started.")]
    Stopping,
    #[error("{0} is in use, and the server holds one model at a time. Try again once it has finished.")]
    Occupied(String),
}

/// How long a model waits for another to come out of use.
const TURN: Duration = Duration::from_secs(300);

/// What can be known of the model without waking it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Facts {
    pub name: String,
    pub path: std::path::PathBuf,
    pub guided: bool,
    #[serde(default)]
    pub sees: bool,
    pub window: usize,
}

/// Since the server started.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Counts {
    pub awake: bool,
    pub in_hand: usize,
    pub refused: u64,
    pub loads: u64,
    pub prompt_tokens: usize,
    pub cached_tokens: usize,
    pub generated_tokens: usize,
    pub decode_seconds: f64,
    /// About as many as have been generated, but counted as they come.
    pub streamed_tokens: usize,
    /// Of the latest reply in a conversation.
    pub tokens_per_second: f64,
    pub context_tokens: usize,
    /// What the GPUs had less of once the model was loaded.
    pub vram_bytes: u64,
}

#[derive(Default)]
struct State {
    tickets: Vec<Cancel>,
    /// Since when there have been none, unless it has slept since.
    unused: Option<Instant>,
    is_stopping: bool,
    counts: Counts,
}

/// A model's name, or a provider's after an `@`, and how the model is run. That is the same on every waking, so the saved caches fit.
pub type Chosen = (String, Option<Launch>);

pub struct ModelHost {
    chosen: Mutex<Arc<Chosen>>,
    capacity: usize,
    /// Locked while it loads or saves, and always before `state`.
    engine: Mutex<Option<Arc<Engine>>>,
    embedder: Mutex<Option<Arc<MiniLm>>>,
    state: Mutex<State>,
    /// It and those that take turns with it in memory. Locked while any of them loads.
    rivals: Arc<Mutex<Vec<Weak<ModelHost>>>>,
}

/// A place in the queue, through which the model is used. It wakes only when it is needed, and sleeps only once all are gone.
pub struct Ticket {
    model_host: Arc<ModelHost>,
    /// The server sets it when it has to stop.
    pub cancel: Cancel,
    yields: AtomicBool,
}

impl ModelHost {
    pub fn new(chosen: Chosen, capacity: usize) -> Arc<Self> {
        Self::among(chosen, capacity, Arc::default())
    }

    fn among(chosen: Chosen, capacity: usize, rivals: Arc<Mutex<Vec<Weak<Self>>>>) -> Arc<Self> {
        let (engine, embedder, state) = Default::default();
        let own = Arc::new(Self { chosen: Arc::new(chosen).into(), capacity, engine, embedder, state, rivals });
        own.rivals.lock().push(Arc::downgrade(&own));
        own
    }

    /// Another model, which takes turns with this one. It is chosen while none is loaded, so that its plan has all the memory.
    pub fn rival(&self, choose: impl FnOnce() -> Result<Chosen>) -> Result<Arc<Self>> {
        let rivals = self.rivals.lock();
        let chosen = make_room(&rivals, &Cancel::default()).and_then(|()| choose())?;
        drop(rivals);
        Ok(Self::among(chosen, self.capacity, self.rivals.clone()))
    }

    pub fn name(&self) -> String {
        self.chosen.lock().0.clone()
    }

    pub fn facts(&self) -> Option<Facts> {
        let chosen = self.chosen.lock();
        let Launch { path, dialect, context, projector, .. } = chosen.1.as_ref()?;
        let (guided, window) = (*dialect == DialectName::Guided, *context as usize);
        Some(Facts { name: chosen.0.clone(), path: path.clone(), guided, sees: projector.is_some(), window })
    }

    pub fn is_on_gpu(&self) -> bool {
        self.chosen.lock().1.as_ref().is_some_and(|launch| launch.gpu_layers > 0)
    }

    /// Loads another model, and has that from then on. If it cannot be chosen or loaded, the old one stays.
    pub fn change(self: &Arc<Self>, choose: impl FnOnce() -> Result<Chosen>) -> Result<()> {
        self.rest(Duration::ZERO);
        let (engine, state) = (self.engine.lock(), self.state.lock());
        ensure!(engine.is_none() && state.tickets.is_empty(), "The model is in use. Try again once it has finished");
        let new = Arc::new(choose()?);
        let old = std::mem::replace(&mut *self.chosen.lock(), new);
        drop((engine, state));
        let load = || self.enter()?.engine().map(drop);
        load().inspect_err(|_| *self.chosen.lock() = old)
    }

    pub fn counts(&self) -> Counts {
        let state = self.state.lock();
        Counts { in_hand: state.tickets.len(), ..state.counts.clone() }
    }

    /// A place for somebody who is waiting, and can be told that there is none.
    pub fn admit(self: &Arc<Self>) -> Result<Arc<Ticket>, Refusal> {
        self.issue(self.capacity)
    }

    /// A place for work that has been accepted already, and is limited in some other way.
    pub fn enter(self: &Arc<Self>) -> Result<Arc<Ticket>, Refusal> {
        self.issue(usize::MAX)
    }

    fn issue(self: &Arc<Self>, most: usize) -> Result<Arc<Ticket>, Refusal> {
        let (mut state, cancel) = (self.state.lock(), Cancel::default());
        if state.is_stopping || state.tickets.len() >= most {
            state.counts.refused += 1;
            return Err(if state.is_stopping { Refusal::Stopping } else { Refusal::Full(state.tickets.len()) });
        }
        state.tickets.push(cancel.clone());
        Ok(Arc::new(Ticket { model_host: self.clone(), cancel, yields: false.into() }))
    }

    /// Saves the caches and unloads the weights, if nothing has been in hand for `idle`. Says whether it did.
    pub fn rest(&self, idle: Duration) -> bool {
        let Some(mut engine) = self.engine.try_lock() else { return false };
        let mut state = self.state.lock();
        if !state.tickets.is_empty() || state.unused.take_if(|since| since.elapsed() >= idle).is_none() {
            return false;
        }
        drop(state);
        (*engine, *self.embedder.lock()) = (None, None);
        heap::give_back();
        let counts = &mut self.state.lock().counts;
        counts.vram_bytes = 0;
        std::mem::take(&mut counts.awake)
    }

    /// Takes no more work, lets what is in hand go on for `grace` and then cancels it, and saves the caches.
    pub fn stop(&self, grace: Duration) {
        self.state.lock().is_stopping = true;
        let began = Instant::now();
        while !self.state.lock().tickets.is_empty() && began.elapsed() < 2 * grace {
            self.state.lock().tickets.iter().filter(|_| began.elapsed() > grace).for_each(|cancel| cancel.set(true));
            std::thread::sleep(Duration::from_millis(50));
        }
        self.engine.lock().take();
    }

    pub fn is_stopping(&self) -> bool {
        self.state.lock().is_stopping
    }
}

/// Waits until each of some models has been unloaded.
fn make_room(all: &[Weak<ModelHost>], cancel: &Cancel) -> Result<()> {
    let began = Instant::now();
    for other in all.iter().filter_map(Weak::upgrade) {
        while other.counts().awake && !other.rest(Duration::ZERO) {
            ensure!(began.elapsed() < TURN && !cancel.is_set(), Refusal::Occupied(other.name()));
            std::thread::sleep(Duration::from_millis(20));
        }
    }
    Ok(())
}

impl Ticket {
    pub fn model_name(&self) -> String {
        self.model_host.name()
    }

    /// From now on its work waits for everybody else's.
    pub fn give_way(&self) {
        self.yields.store(true, Ordering::Relaxed);
    }

    fn yields(&self) -> bool {
        self.yields.load(Ordering::Relaxed)
    }

    pub fn engine(&self) -> Result<Arc<Engine>> {
        let mut engine = self.model_host.engine.lock();
        if let Some(engine) = &*engine {
            return Ok(engine.clone());
        }
        let launch = self.model_host.chosen.lock().1.clone().context("The server has no model of its own")?;
        let rivals = self.model_host.rivals.lock();
        make_room(&rivals, &self.cancel)?;
        let free = || anyhow::Ok(crate::inference::llama::gpus()?.iter().map(|(_, free)| free).sum::<u64>());
        let before = free()?;
        let loaded = engine.insert(Arc::new(Engine::start(launch)?)).clone();
        tracing::info!("Loaded {}.", self.model_host.name());
        let counts = &mut self.model_host.state.lock().counts;
        (counts.awake, counts.loads, counts.vram_bytes) = (true, counts.loads + 1, before.saturating_sub(free()?));
        Ok(loaded)
    }

    pub fn embedder(&self, load: impl FnOnce() -> Result<MiniLm>) -> Result<Arc<MiniLm>> {
        let mut embedder = self.model_host.embedder.lock();
        let loaded = embedder.clone().map_or_else(|| load().map(Arc::new), Ok)?;
        Ok(embedder.insert(loaded).clone())
    }
}

impl Model for Ticket {
    fn guided(&self) -> bool {
        self.model_host.facts().is_some_and(|facts| facts.guided)
    }

    fn sees(&self) -> bool {
        self.model_host.facts().is_some_and(|facts| facts.sees)
    }

    fn is_loaded(&self) -> bool {
        self.model_host.counts().awake
    }

    fn window(&self) -> usize {
        self.model_host.facts().map_or(0, |facts| facts.window)
    }

    fn count(&self, text: &str) -> usize {
        // A model that does not load says so when it is next asked for something.
        self.engine().map_or(0, |engine| engine.count(text))
    }

    fn measure(&self, request: Request) -> Result<usize> {
        self.engine()?.measure(request)
    }

    fn reply(&self, request: Request, sink: Sink) -> Result<Reply> {
        let (engine, is_side_query) = (self.engine()?, request.side_query);
        let reply = engine.ranked(self.yields()).reply(request, &mut |event| {
            if let Event::Text(text) | Event::Thinking(text) = &event {
                let tokens = engine.count(text);
                self.model_host.state.lock().counts.streamed_tokens += tokens;
            }
            sink(event);
        })?;
        let counts = &mut self.model_host.state.lock().counts;
        if !is_side_query {
            counts.tokens_per_second = reply.usage.generated_tokens as f64 / reply.usage.decode.as_secs_f64().max(1e-3);
            counts.context_tokens = reply.usage.prompt_tokens + reply.usage.generated_tokens;
        }
        counts.prompt_tokens += reply.usage.prompt_tokens;
        counts.cached_tokens += reply.usage.cached_tokens;
        counts.generated_tokens += reply.usage.generated_tokens;
        counts.decode_seconds += reply.usage.decode.as_secs_f64();
        Ok(reply)
    }

    fn choose(&self, question: Question, sink: Sink) -> Result<Vec<f32>> {
        self.engine()?.ranked(self.yields()).choose(question, sink)
    }

    fn warm(&self, request: Request) -> Result<()> {
        self.engine()?.ranked(true).warm(request)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut state = self.model_host.state.lock();
        state.tickets.retain(|cancel| !Arc::ptr_eq(&cancel.0, &self.cancel.0));
        state.unused = Some(Instant::now());
    }
}
