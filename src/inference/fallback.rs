//! Which model answers: the local one first, and then the providers that the user has listed.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};

use crate::base::protocol::{
    Event, Image, Model, PromptTooLong, Question, Reply, Request, Sink, Spending, Tuning, Usage, WORKING,
};
use crate::inference::cloud::{self, Provider};

pub const LOADING: &str = "Loading the model";

/// A model that several agents can use at once.
pub type Shared = Arc<dyn Model + Send + Sync>;
/// Loads a model.
pub type Loader = Arc<dyn Fn(Sink) -> Result<Shared> + Send + Sync>;

/// Takes note of a local model's reply.
pub type Meter = Arc<dyn Fn(&Usage) -> Result<()> + Send + Sync>;

#[derive(Default)]
pub struct Fallback {
    local: RefCell<Option<Shared>>,
    /// For a local model that has not been needed yet, or that did not load.
    pub loader: Option<Loader>,
    /// Why it did not, until a turn has been told.
    pub load_error: RefCell<Option<anyhow::Error>>,
    pub providers: Vec<Provider>,
    /// The names in `[fallback]`.
    pub fallback: Vec<String>,
    /// The provider that the user has named for every turn.
    pub named: Option<String>,
    /// For every reply.
    pub tuning: Option<Tuning>,
    pub meter: Option<Meter>,
    /// The provider that has this turn.
    active: Cell<Option<usize>>,
    /// What has failed in this turn, and how.
    failures: RefCell<Vec<String>>,
    /// Each request to a provider, until it has been counted.
    pub spent: RefCell<Vec<Spending>>,
}

impl Fallback {
    pub fn local(model: Shared) -> Self {
        Self { local: RefCell::new(Some(model)), ..Self::default() }
    }

    /// Another, on the same loaded model, whose turns go to whoever has this one's.
    pub fn fork(&self) -> Self {
        Self {
            local: self.loaded().into(),
            loader: self.loader.clone(),
            meter: self.meter.clone(),
            providers: self.providers.clone(),
            fallback: self.fallback.clone(),
            named: self.provider().map(|provider| provider.name.clone()).or(self.named.clone()),
            ..Self::default()
        }
    }

    pub fn loaded(&self) -> Option<Shared> {
        self.local.borrow().clone()
    }

    pub fn has_local(&self) -> bool {
        self.loaded().is_some()
    }

    /// The provider that is answering, if one is.
    pub fn provider(&self) -> Option<&Provider> {
        self.providers.get(self.active.get()?)
    }

    /// Whether notes and profiles may go into the prompt.
    pub fn takes_memory(&self) -> bool {
        self.provider().is_none_or(|provider| provider.settings.share_memory)
    }

    fn position(&self, name: &str) -> Result<usize> {
        let at = self.providers.iter().position(|provider| provider.name == name);
        at.with_context(|| format!("There is no provider {name}. Add [providers.{name}] to config.toml"))
    }

    /// Fails if a provider cannot be used at all.
    pub fn check(&self, name: &str) -> Result<()> {
        self.providers[self.position(name)?].ready().map(drop).with_context(|| format!("Cannot use @{name}"))
    }

    fn switch(&self, name: &str, why: &str, sink: Sink) -> Result<()> {
        let at = self.position(name)?;
        let (provider, (host, _)) = (&self.providers[at], self.providers[at].ready()?);
        self.active.set(Some(at));
        let memory = if provider.settings.share_memory { "with" } else { "without" };
        sink(Event::Notice(format!(
            "{why}Sending the conversation to @{name} ({} at {host}), {memory} your notes and profiles.",
            provider.settings.model
        )));
        Ok(())
    }

    /// Chooses who has a turn: the provider that is named for it, if any, and else the local model.
    pub fn begin(&self, named: Option<&str>, sink: Sink) -> Result<()> {
        self.end();
        if let Some(name) = named.or(self.named.as_deref()) {
            return self.check(name).and_then(|()| self.switch(name, "", sink));
        }
        let doing = |label| Event::Progress { label, done: 0, total: 1 };
        if let Some(model) = self.loaded().filter(|model| !model.is_loaded()) {
            sink(doing(LOADING));
            // It says what has gone wrong when it is next asked for something.
            model.count("");
            sink(doing(WORKING));
        }
        let Some(load) = self.loader.as_ref().filter(|_| !self.has_local()) else { return Ok(()) };
        match self.load_error.take().map_or_else(|| load(sink), Err) {
            Ok(model) => self.local.replace(Some(model)),
            Err(error) => return self.fall_back(error, sink),
        };
        Ok(())
    }

    /// Has a model ready, in a turn that has needed none so far.
    pub fn wake(&self, sink: Sink) -> Result<()> {
        if self.provider().is_some() { Ok(()) } else { self.begin(None, sink) }
    }

    pub fn end(&self) {
        self.active.set(None);
        self.failures.take();
    }

    /// Hands the turn to the next provider in `[fallback]`, or else gives the error. A provider that is not in the list has no next.
    pub fn fall_back(&self, error: anyhow::Error, sink: Sink) -> Result<()> {
        let failed = self.provider().map(|provider| provider.name.as_str());
        if failed.is_none() && self.fallback.is_empty() {
            return Err(error);
        }
        let sentence = |who: &str, error: &anyhow::Error| {
            format!("{who} failed: {}. ", format!("{error:#}").trim_end_matches('.'))
        };
        let mut why = sentence(&failed.map_or("The local model".into(), |name| format!("@{name}")), &error);
        tracing::warn!("{}", why.trim_end());
        let tried = failed
            .map_or(0, |name| self.fallback.iter().rposition(|listed| listed == name).map_or(usize::MAX, |at| at + 1));
        for name in self.fallback.iter().skip(tried) {
            match self.switch(name, &why, sink) {
                Ok(()) => {
                    self.failures.borrow_mut().push(why);
                    return Ok(());
                }
                Err(error) => why += &sentence(&format!("@{name}"), &error),
            }
        }
        Err(anyhow!("{}{why}Nothing is lost: ask again once that is put right.", self.failures.take().concat()))
    }

    /// Without its images, unless the model that gets it sees. A conversation may have begun with one that did.
    fn seen(&self, mut request: Request) -> Request {
        let is_blind = request.side_query || !self.sees();
        request.messages.iter_mut().filter(|_| is_blind).for_each(|message| message.images.clear());
        request
    }

    /// The local model, if the conversation is with it.
    fn speaking(&self) -> Option<Shared> {
        self.loaded().filter(|_| self.provider().is_none())
    }
}

/// A request that is a `side_query` never goes to a provider, since it may be about memory.
impl Model for Fallback {
    fn guided(&self) -> bool {
        self.speaking().is_some_and(|model| model.guided())
    }

    fn sees(&self) -> bool {
        self.provider().map_or_else(|| self.loaded().is_some_and(|model| model.sees()), |own| own.settings.vision)
    }

    fn window(&self) -> usize {
        let likeliest = || self.providers.get(self.position(self.named.as_ref().or(self.fallback.first())?).ok()?);
        self.speaking().map_or_else(
            || self.provider().or_else(likeliest).map_or(8192, |provider| provider.settings.context),
            |model| model.window(),
        )
    }

    fn count(&self, text: &str) -> usize {
        self.speaking().map_or_else(|| cloud::count(text), |model| model.count(text))
    }

    fn measure(&self, request: Request) -> Result<usize> {
        let estimate = |mut request: Request| {
            let images = request.messages.iter_mut().flat_map(|own| std::mem::take(&mut own.images)).count();
            cloud::count(&serde_json::json!([request.messages, request.tools]).to_string()) + images * Image::TOKENS
        };
        match self.speaking() {
            Some(model) => model.measure(request),
            None => Ok(estimate(request)),
        }
    }

    fn reply(&self, request: Request, sink: Sink) -> Result<Reply> {
        let request = self.seen(Request { tuning: self.tuning.unwrap_or(request.tuning), ..request });
        let Some(provider) = self.provider().filter(|_| !request.side_query) else {
            let reply = self.loaded().context("that takes a local model, and none is loaded")?.reply(request, sink)?;
            return self.meter.iter().try_for_each(|meter| meter(&reply.usage)).map(|()| reply);
        };
        let (tokens, window) =
            (request.messages.iter().map(|message| self.count(&message.for_model())).sum(), self.window());
        ensure!(tokens < window, PromptTooLong { tokens, window, room: window });
        provider.reply(request, &mut |event| match event {
            Event::Spent(spending) => self.spent.borrow_mut().push(spending),
            event => sink(event),
        })
    }

    fn choose(&self, question: Question, sink: Sink) -> Result<Vec<f32>> {
        match self.loaded() {
            Some(model) => model.choose(question, sink),
            None => Ok(vec![0.0; question.options.len()]),
        }
    }

    fn warm(&self, request: Request) -> Result<()> {
        self.speaking().map_or(Ok(()), |model| model.warm(self.seen(request)))
    }
}
