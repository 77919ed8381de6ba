//! Putting an agent together, and bringing it up to date with the settings.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::App;
use crate::agent::schedule::DeliveryTargets;
use crate::agent::skills::Skills;
use crate::agent::tools::{self, ToolContext};
use crate::agent::turn::{Agent, Ask};
use crate::base::config::KeySource;
use crate::base::net::Net;
use crate::base::protocol::{Event, Model, Sink};
use crate::base::secrets::Mask;
use crate::base::store::Store;
use crate::inference::cloud::Provider;
use crate::inference::engine::Engine;
use crate::inference::fallback::{Fallback, LOADING, Loader, Meter, Shared};
use crate::inference::model_host::wire::Attached;
use crate::inference::models::Machine;
use crate::knowledge::library::Library;
use crate::knowledge::memory::Sweeper;
use crate::safety::sandbox::Workspace;

/// At a temperature of zero a retry would say the same again.
const RETRY_TEMPERATURE: f64 = 0.7;

fn meter(store: Arc<Store>, name: &str) -> Meter {
    let name = name.to_owned();
    Arc::new(move |usage| store.note_usage(&name, usage))
}

impl App {
    pub fn workspace(&self) -> Result<Workspace> {
        let folder = self.folder.clone().map_or_else(std::env::current_dir, Ok);
        Workspace::new(&folder.context("The current folder is gone. Change to another")?, &self.paths.home)
    }

    /// Has the work go on in a session's own folder, if that is still there.
    pub fn go_to(&mut self, folder: &str) {
        self.folder = Some(folder.into()).filter(|folder: &std::path::PathBuf| folder.is_dir()).or(self.folder.take());
    }

    /// The running server's model, unless another is `named`.
    fn attach(&self, named: Option<&str>, sink: Sink) -> Result<Option<Attached>> {
        let Some(mut server) = self.line().attach(self.config.sampling)? else { return Ok(None) };
        let (facts, sink) = (&mut server.facts, &mut |text| sink(Event::Notice(text)));
        let is_it =
            |name| self.models.find(name).is_ok_and(|found| found.is_some_and(|found| found.path == facts.path));
        if let Some(name) = named.filter(|name| *name != facts.name && !is_it(name)) {
            sink(format!("The server has {}, so {name} is loaded beside it.", facts.name));
            return Ok(None);
        }
        let wanted = self.config.engine.context.map_or(facts.window, |tokens| tokens as usize);
        let advice = if wanted > facts.window { " For more, start the server with --ctx." } else { "" };
        facts.window = facts.window.min(wanted);
        if !self.loads_on_demand {
            sink(format!("{} in the running server, with a window of {} tokens.{advice}", facts.name, facts.window));
        }
        Ok(Some(server))
    }

    /// Loads a model once, for every agent of its own or of a `sibling`.
    pub fn share_model(&mut self, name: Option<&str>, sink: Sink) -> Result<()> {
        if self.lent.is_none() {
            let (name, router) = self.router(name, sink)?;
            (self.config.model, self.lent) = (Some(name).filter(|name| !name.is_empty()), router.loaded());
        }
        Ok(())
    }

    /// Another, whose agents have a model that is loaded already.
    pub fn sharing(&self, model: Option<Shared>) -> Result<Self> {
        Ok(Self { lent: model, processes: self.processes.clone(), reminds: self.reminds, ..self.sibling()? })
    }

    /// A model with no agent around it.
    pub fn bare_model(&self, name: &str) -> Result<Fallback> {
        let (_, mut router) = self.router(Some(name), &mut drop)?;
        self.connect(&mut router);
        router.meter = Some(meter(Arc::new(self.store(&mut drop)?), name));
        router.begin(None, &mut drop).map(|()| router)
    }

    /// Gives the name of the model, and what answers for it. One that does not load is left to `[fallback]`, if that lists anything.
    fn router(&self, named: Option<&str>, sink: Sink) -> Result<(String, Fallback)> {
        let name = named.or(self.config.model.as_deref());
        let mut router = Fallback::default();
        if let Some(provider) = name.and_then(|name| name.strip_prefix('@')) {
            router.named = Some(provider.to_owned());
            return Ok((format!("@{provider}"), router));
        }
        if let Some(model) = &self.lent {
            return Ok((name.unwrap_or_default().to_owned(), Fallback::local(model.clone())));
        }
        if !self.loads_own
            && let Some(server) = self.attach(named, sink)?
        {
            return Ok((server.facts.name.clone(), Fallback::local(Arc::new(server))));
        }
        if self.loads_on_demand {
            router.loader = Some(self.loader(name)?);
            return Ok((name.unwrap_or_default().to_owned(), router));
        }
        // With a fallback, it has to be known now whether the model loads.
        let behind = self.loads_behind && self.config.fallback.providers.is_empty();
        let start = if behind { Engine::start_behind } else { Engine::start };
        let chosen = self.choose(name, sink).inspect(|_| sink(Event::Progress { label: LOADING, done: 0, total: 1 }));
        match chosen.and_then(|(name, launch)| Ok((name, start(launch)?))) {
            Ok((name, engine)) => return Ok((name, Fallback::local(Arc::new(engine)))),
            Err(error) if self.config.fallback.providers.is_empty() => return Err(error),
            Err(error) => router.load_error = Some(error).into(),
        }
        router.loader = Some(self.loader(name)?);
        Ok((name.unwrap_or_default().to_owned(), router))
    }

    fn loader(&self, name: Option<&str>) -> Result<Loader> {
        let (mut app, name) = (self.reopen()?, name.map(String::from));
        app.config = self.config.clone();
        Ok(Arc::new(move |sink| Ok(Arc::new(Engine::start(app.choose(name.as_deref(), sink)?.1)?))))
    }

    /// An agent, and the name of its model.
    pub fn agent(&self, name: Option<&str>, sink: Sink) -> Result<(Agent, String)> {
        let (config, prompts) = (&self.config, self.prompts()?);
        let (workspace, (name, mut model)) = (self.workspace()?, self.router(name, sink)?);
        let mut memory = self.records(sink)?;
        model.meter = Some(meter(memory.store.clone(), &name));
        let has_documents = config.library.enabled && memory.store.has_documents()?;
        let is_searched = (config.memory.enabled || has_documents) && !self.loads_on_demand;
        let embedder = if is_searched { self.any_embedder(false, sink) } else { self.any_embedder(false, &mut drop) };
        let skills = Skills {
            embedder: embedder.clone().map(|embedder| embedder as _),
            ..self.bare_skills(memory.store.clone())?
        };
        memory.embedder = embedder.clone().filter(|_| config.memory.enabled).map(|embedder| embedder as _);
        let reranker = self.reranker(false, &mut |event| {
            if has_documents {
                sink(event)
            }
        });
        let library = Library { embedder, reranker, ..self.bare_library(memory.store.clone())? };
        self.connect(&mut model);
        model.named.iter().try_for_each(|name| model.check(name))?;
        // About an eighth of the window.
        let result_bytes = (model.window() / 2).clamp(600, 128_000);
        let mut agent = Agent {
            model: Box::new(model),
            tools: Vec::new(),
            store: memory.store.clone(),
            paths: self.paths.clone(),
            sweeper: Some(Sweeper::new(memory.store.clone(), self.paths.snapshots())?),
            checkpoints: self.checkpoints(workspace.root()),
            cx: Arc::new(ToolContext {
                web: config.web.clone(),
                skills: Some(skills.clone()),
                processes: self.processes.clone(),
                post: DeliveryTargets {
                    reminds: self.reminds,
                    is_served: self.is_server || self.line().hello().is_some(),
                    ..self.post()
                },
                ..ToolContext::new(workspace, memory, library, self.paths.results(), result_bytes)
            }),
            prompts,
            settings: Default::default(),
            summariser: None,
            mask: Mask::default(),
            skills,
            mcp: Arc::default(),
            role: Default::default(),
        };
        agent.cx.browser.is_kept.store(self.is_server, std::sync::atomic::Ordering::Relaxed);
        self.configure(&mut agent)?;
        Ok((agent, name))
    }

    /// Asks for a session's last request to be answered again.
    pub fn retry(&self) -> Ask {
        let temperature = Some(self.config.sampling.temperature.unwrap_or(0.0).max(RETRY_TEMPERATURE) as f32);
        Ask { retries: true, temperature, ..Ask::default() }
    }

    pub fn mask(&self) -> Mask {
        let keys = self.config.keys().into_iter().chain([KeySource::File(self.paths.token())]);
        Mask::new(keys.filter_map(|key| key.read().ok()))
    }

    pub fn post(&self) -> DeliveryTargets {
        DeliveryTargets {
            platforms: self.config.gateway.clone(),
            here: self.seat.clone(),
            ..DeliveryTargets::default()
        }
    }

    fn connect(&self, router: &mut Fallback) {
        let (config, mask) = (&self.config, self.mask());
        let provider = |(name, settings): (&String, &crate::base::config::Provider)| {
            let mut provider = Provider::new(name, settings.clone(), Net(config.network.clone()), mask.clone());
            provider.temperature = config.sampling.temperature;
            provider
        };
        (router.providers, router.fallback) =
            (config.providers.iter().map(provider).collect(), config.fallback.providers.clone());
    }

    /// Applies every setting that does not need the model to be loaded again.
    pub fn configure(&self, agent: &mut Agent) -> Result<()> {
        let (config, workspace) = (&self.config, agent.cx.workspace.root());
        agent.cx.gate.configure(self.gate_settings(workspace)?);
        self.connect(&mut agent.model);
        agent.tools = tools::enabled(&agent.cx, &config.tools);
        agent.tools.retain(|tool| config.library.enabled || tool.spec().name != "library_search");
        (agent.settings.tools, agent.skills.settings) = (config.tools.clone(), config.skills.clone());
        agent.mcp = Arc::new(self.servers(workspace, &agent.mcp)?);
        (agent.checkpoints, agent.mask) = (self.checkpoints(workspace), self.mask());
        (agent.settings.compression, agent.settings.budget) = (config.compression.clone(), config.agent.clone());
        agent.summariser = config.compression.model.clone().map(|name| self.summariser(name)).transpose()?;
        agent.settings.has_temperature = config.sampling.temperature.is_some();
        Ok(())
    }

    fn summariser(&self, name: String) -> Result<Loader> {
        let mut app = self.reopen()?;
        // It only ever works in its side context.
        (app.config.engine.context, app.config.engine.draft_model) = (Some(256), None);
        Ok(Arc::new(move |sink| {
            let model = app.models.pull(&name, &Machine::detect()?, sink)?;
            Ok(Arc::new(Engine::start(app.choose(Some(&model.name), &mut drop)?.1)?))
        }))
    }
}
