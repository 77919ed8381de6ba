//! Wires one profile together.

mod agent;
mod branches;
mod conversation;
mod host;
mod jobs;
mod library;
mod memory;
mod senses;
mod skills;
mod trust;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::agent::tools;
use crate::agent::turn::Agent;
use crate::base::config::{Config, Launch, Paths};
use crate::base::net::Net;
use crate::base::prompt::{CHATML, Prompts};
use crate::base::protocol::{Event, Sink};
use crate::base::store::{Seat, Session, Store};
use crate::inference::chat_format;
use crate::inference::engine;
use crate::inference::fallback::Shared;
use crate::inference::model_host::wire::Line;
use crate::inference::models::gguf::Header;
use crate::inference::models::{Catalogue, ExternalStores, Hub, Installed, Machine, ModelStore, Plan};
use crate::inference::senses::Senses;

pub use conversation::Conversation;
pub use host::Host;
pub use jobs::Unattended;
pub use library::{absolute, is_address};
pub use senses::{decoded, staged};

/// For a thread that takes a turn: as much as the main one has.
pub const STACK: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
#[error("Another Hestia is answering in session {0}. Wait for it, or start a new session.")]
pub struct Claimed(String);

pub struct App {
    pub paths: Paths,
    pub config: Config,
    pub models: ModelStore,
    /// Whether the command line says so, whatever the settings do.
    offline: bool,
    /// Whether an agent may be handed over while its model is still loading.
    pub loads_behind: bool,
    /// Whether its model is loaded only once something needs it.
    pub loads_on_demand: bool,
    /// The workspace, if it is not the current folder.
    pub folder: Option<PathBuf>,
    /// Whether it loads a model of its own, even while the server runs.
    pub loads_own: bool,
    /// MCP servers beside those of `mcp.json`.
    pub servers: Vec<(String, crate::agent::mcp::Settings)>,
    /// The model that it shares with others in this process.
    lent: Option<Shared>,
    is_server: bool,
    /// Whether it delivers reminders while no server does.
    pub reminds: bool,
    /// The background commands of its agents.
    pub processes: tools::Processes,
    /// The chat that a conversation is in.
    seat: Option<Seat>,
}

impl App {
    pub fn open(paths: Paths, offline: bool) -> Result<Self> {
        paths.secure();
        paths.clear_staging();
        let mut config = Config::load(&paths.config())?;
        config.network.offline |= offline;
        Self::check(&config).with_context(|| format!("{} needs correcting", paths.config().display()))?;
        let models = ModelStore {
            folder: paths.models.clone(),
            catalogue: Catalogue::built_in()?,
            hub: Hub::from_env(Net(config.network.clone()), &paths.models),
            elsewhere: ExternalStores::from_env(),
        };
        Ok(Self {
            paths,
            config,
            models,
            offline,
            loads_behind: false,
            loads_on_demand: false,
            folder: None,
            loads_own: false,
            servers: Vec::new(),
            lent: None,
            is_server: false,
            reminds: false,
            processes: Default::default(),
            seat: None,
        })
    }

    /// The same profile, with its settings as they now are on disk.
    pub fn reopen(&self) -> Result<Self> {
        Self::open(self.paths.clone(), self.offline)
    }

    /// Another profile.
    pub fn elsewhere(&self, paths: Paths) -> Result<Self> {
        Self::open(paths, self.offline)
    }

    pub fn as_user(&self, user: &str) -> Result<Self> {
        self.elsewhere(Paths { user: Paths::user_name(user)?, ..self.paths.clone() })
    }

    /// Another, with the same settings and the same shared model.
    pub fn sibling(&self) -> Result<Self> {
        Ok(Self { config: self.config.clone(), lent: self.lent.clone(), ..self.reopen()? })
    }

    /// Fails if offline mode keeps Hestia from a host.
    pub fn reach(&self, host: &str) -> Result<()> {
        ensure!(self.config.network.allows(host), "Hestia is offline, and {host} is not in network.allowed_hosts");
        Ok(())
    }

    /// This machine, with the workers among its GPUs.
    pub fn machine(&self) -> Result<Machine> {
        let workers = &self.config.engine.rpc;
        workers.iter().filter_map(|worker| worker.split(':').next()).try_for_each(|host| self.reach(host))?;
        crate::inference::llama::rpc::add(workers)?;
        Machine::detect()
    }

    /// Refuses settings that name a tool or an embedder which does not exist.
    pub fn check(config: &Config) -> Result<()> {
        Catalogue::built_in()?.chosen_embedder(config.memory.embedder.as_deref())?;
        let helps = crate::agent::turn::helps();
        if let Some(name) = config.agent.without.iter().find(|name| !helps.contains(&name.as_str())) {
            anyhow::bail!("agent.without has {name:?}. Choose from {}.", helps.join(", "));
        }
        tools::check(&config.tools)
    }

    pub fn store(&self, sink: Sink) -> Result<Store> {
        Store::open(&self.paths.database(), &self.paths.user, sink)
    }

    pub fn prompts(&self) -> Result<Prompts> {
        Prompts::load(&self.paths.profile.join("prompts"))
    }

    /// To the profile's server, which may not be running.
    pub fn line(&self) -> Line {
        Line(self.paths.running())
    }

    /// How a model would be run here.
    pub fn plan(&self, model: &Installed, machine: &Machine) -> Result<(Plan, Launch)> {
        let (header, settings, catalogue) = (Header::read(&model.path)?, &self.config.engine, &self.models.catalogue);
        let template = header.template().unwrap_or(CHATML).to_owned();
        let dialect = settings.dialect.unwrap_or_else(|| chat_format::detect(&template));
        let embedder = if self.config.memory.enabled { self.embedder_entry()?.gigabytes * 1e9 } else { 0.0 };
        let draft = self.draft(model, machine)?;
        let (mut machine, drafting) = (machine.clone(), draft.as_ref().map_or(0, |(plan, _)| plan.bytes()));
        match machine.gpus.first_mut().filter(|_| draft.as_ref().is_some_and(|(plan, _)| plan.gpu_layers > 0)) {
            Some((_, free)) => *free = free.saturating_sub(drafting),
            None => machine.free_memory = machine.free_memory.saturating_sub(drafting),
        }
        let beside = embedder as u64 + self.projector_bytes(model);
        let spared =
            Machine { free_memory: machine.free_memory.saturating_sub(self.senses_bytes(model)), ..machine.clone() };
        // A model that fits only without them is still run. Each checks for room before it loads.
        let plan = Plan::new(&header, settings, &spared, catalogue, beside).ok().filter(|plan| plan.fits);
        let plan = plan.map_or_else(|| Plan::new(&header, settings, &machine, catalogue, beside), Ok);
        let mut plan = plan.with_context(|| format!("Cannot run {}", model.path.display()))?;
        plan.warnings.extend(
            header
                .template()
                .is_none()
                .then(|| "The model has no chat template, so ChatML is used. It may not be a chat model.".into()),
        );
        plan.warnings.extend(crate::inference::llama::unused_instructions());
        plan.warnings.extend(crate::inference::engine::kernel_warning(settings));
        let launch = Launch {
            path: model.path.clone(),
            context: plan.context,
            threads: plan.threads,
            batch: plan.batch,
            gpu_layers: plan.gpu_layers,
            cpu_moe: plan.cpu_moe.clone(),
            draft: draft.map(|(_, draft)| Box::new(Launch { context: draft.context.min(plan.context), ..draft })),
            projector: self.models.projector(&model.path),
            rollback: plan.rollback,
            head_price: plan.head_price,
            findings: self.paths.findings(),
            dialect,
            template,
            // A processor takes minutes over what a GPU thinks in seconds, and a worker may be a processor.
            thinks_unasked: model.entry.as_ref().is_none_or(|entry| entry.thinks)
                && plan.gpu_layers >= plan.layers
                && settings.rpc.is_empty(),
            thinking_tokens: self.config.agent.thinking_tokens,
            sampling: self.config.sampling.or(model.entry.as_ref().map_or(catalogue.sampling, |entry| entry.sampling)),
            engine: crate::base::config::Engine { tensor_split: plan.tensor_split.clone(), ..settings.clone() },
            snapshots: self.paths.snapshots(),
        };
        Ok((plan, launch))
    }

    /// How `engine.draft_model` would be run, unless it is the model itself.
    fn draft(&self, model: &Installed, machine: &Machine) -> Result<Option<(Plan, Launch)>> {
        let Some(name) = self.config.engine.draft_model.as_ref().filter(|_| self.config.engine.speculate) else {
            return Ok(None);
        };
        let small = self.models.find(name)?;
        let small =
            small.with_context(|| format!("engine.draft_model is not on disk. Run `hestia model pull {name}`"))?;
        let mut app = self.reopen()?;
        app.config = self.config.clone();
        (app.config.engine.draft_model, app.config.memory.enabled) = (None, false);
        (small.path != model.path).then(|| app.plan(&small, machine)).transpose()
    }

    /// Finds or fetches a model, and checks that it fits. Says what was chosen and why.
    pub fn choose(&self, name: Option<&str>, sink: Sink) -> Result<(String, Launch)> {
        crate::inference::llama::check_processor()?;
        let name = name.or(self.config.model.as_deref());
        let on_disk = self.models.all().len();
        let model = self.models.obtain(name, &self.machine()?, sink)?;
        if self.models.all().len() > on_disk {
            self.complete(&model, sink);
        }
        let (plan, launch) = self.plan(&model, &Machine::detect()?)?;
        ensure!(
            plan.fits,
            "{} does not fit: with a window of {} tokens it needs {}. Choose a smaller model, quantization or --ctx.",
            model.name,
            plan.context,
            plan.memory()
        );
        let why = if name.is_some() { "" } else { " (the best on disk)" };
        sink(Event::Notice(format!(
            "{}{why} on {}, with a window of {} tokens ({}).",
            model.name, plan.device, plan.context, plan.reason
        )));
        plan.warnings.into_iter().for_each(|warning| sink(Event::Notice(warning)));
        Ok((model.name, launch))
    }

    pub fn new_session(&self, agent: &Agent, model: &str, sink: Sink) -> Result<Session> {
        Ok(Session::begin(agent.cx.workspace.root().display().to_string(), model.to_owned(), agent.notes(sink)?))
    }

    /// The model for going on with a session: its own, while that is on disk and no server has one. A provider has to be named anew.
    pub fn model_of<'a>(&self, session: &'a Session) -> Option<&'a str> {
        Some(session.model.as_str()).filter(|_| self.line().hello().is_none()).filter(|name| {
            !name.is_empty() && !name.starts_with('@') && self.models.find(name).is_ok_and(|found| found.is_some())
        })
    }

    /// Keeps other processes from taking a turn in a session, and brings it up to date with any that they took.
    pub fn claim(&self, store: &Store, session: &mut Session) -> Result<std::fs::File> {
        // One file for each start of an id keeps the folder small.
        let lock = self.paths.lock(crate::base::text::head(&session.id, 3))?;
        ensure!(lock.try_lock().is_ok(), Claimed(session.id.clone()));
        if !session.messages.is_empty() {
            *session = Session { model: session.model.clone(), ..store.session(&session.id)? };
        }
        Ok(lock)
    }

    /// Deletes a session with its saved state and long results.
    pub fn delete_session(&self, store: &Store, session: &Session) -> Result<()> {
        for message in &session.messages {
            tools::forget_saved(&self.paths.results(), &format!("{} {}", message.for_model(), message.files.join(" ")));
        }
        self.processes.drop_where(|process| process.session == session.id);
        self.line().rest();
        let images = session.messages.iter().flat_map(|message| &message.images).map(Senses::session_of);
        images.chain([session.id.clone()]).try_for_each(|id| engine::forget_session(&self.paths.snapshots(), &id))?;
        store.delete(&session.id)
    }
}
