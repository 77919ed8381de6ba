//! The one gate: every action is surveyed and judged here before it runs.

mod programs;
mod rules;
mod shell;
mod survey;
#[cfg(test)]
mod tests;
mod transfers;
mod words;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use serde::Serialize;

use crate::base::config::{ApprovalMode, Config, KeySource, Network, Paths, Terminal, real_path};
use crate::base::protocol::{Access, Channel, Consent, Effect, Event, Proposal, Risk};
use crate::base::secrets;

pub use rules::{Operation, Rule, Rules, Ruling};
pub use survey::Survey;
use survey::{Finding, Subject};

pub const PLANNING: &str = "nothing may change until the user has accepted a plan";

/// What the gate judges by.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub mode: ApprovalMode,
    pub network: Network,
    /// Why commands have no sandbox, if they have none.
    pub no_sandbox: Option<String>,
    /// Whether commands go unread. Hestia reads bash on the paths of Unix, and nothing else is taken for that.
    pub is_unread: bool,
    pub terminal: Terminal,
    pub workspace: PathBuf,
    pub rules: Rules,
    /// Hestia's own folder, and the files and variables that hold its keys.
    own: Vec<PathBuf>,
    own_variables: Vec<String>,
    /// The one part of that folder which may be read.
    skills: Option<PathBuf>,
    /// What commands may keep a cache in.
    cache: Option<PathBuf>,
    /// The places of the user's keys and logins.
    private: Vec<PathBuf>,
}

impl Settings {
    pub fn new(config: &Config, paths: &Paths, workspace: &Path, no_sandbox: Option<String>) -> Result<Self> {
        let (mut own, mut own_variables) = (vec![paths.home.clone()], Vec::new());
        for key in config.keys() {
            match key {
                KeySource::File(path) => own.push(path),
                KeySource::Variable(name) => own_variables.push(name),
            }
        }
        // Settings may be links into a dotfiles folder.
        own.extend(
            [paths.config(), paths.rules(), paths.mcp(), paths.hooks()].into_iter().filter(|path| path.is_symlink()),
        );
        let real = |places: Vec<PathBuf>| {
            let places = places.into_iter().filter_map(|place| real_path(&place).ok());
            // A workspace that the user has chosen inside such a place is not kept from them.
            places.filter(|place| workspace == place || !workspace.starts_with(place)).collect::<Vec<_>>()
        };
        if workspace.starts_with(real_path(&paths.home)?) {
            let entries = std::fs::read_dir(&paths.home).into_iter().flatten().flatten();
            own.extend(
                entries
                    .map(|entry| entry.path())
                    .filter(|path| real_path(path).is_ok_and(|path| !workspace.starts_with(path))),
            );
        }
        Ok(Self {
            mode: config.approvals.mode,
            network: config.network.clone(),
            no_sandbox: no_sandbox.or((!config.tools.sandbox).then(|| "tools.sandbox is false".into())),
            is_unread: cfg!(windows),
            terminal: config.terminal.clone(),
            workspace: workspace.to_owned(),
            rules: Rules(paths.rules()),
            own: real(own),
            own_variables,
            skills: real_path(&paths.skills()).ok(),
            cache: real_path(&paths.command_cache(workspace)).ok(),
            private: real(secrets::places()),
        })
    }

    /// How a program that the user has set up is confined: it may write in the workspace and in `places`.
    pub fn for_server(&self, places: Vec<PathBuf>) -> Access {
        let writable: Vec<_> = places.into_iter().chain([self.workspace.clone()]).collect();
        let can_hide = |place: &&PathBuf| place.exists() && !writable.iter().any(|folder| place.starts_with(folder));
        Access {
            hidden: self.own.iter().chain(&self.private).filter(can_hide).cloned().collect(),
            withheld: self.own_variables.clone(),
            network: !self.network.offline,
            unconfined: self.no_sandbox.is_some(),
            writable,
            ..Access::default()
        }
    }

    fn is_secret(&self, path: &Path) -> bool {
        let is_private = self.private.iter().chain(&self.own).any(|place| path.starts_with(place));
        is_private || secrets::is_named_as_one(path) && (!path.is_dir() || !path.starts_with(&self.workspace))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Allow,
    /// It needs a person's consent, and nobody was asked.
    Hold,
    Block,
}

#[derive(Debug)]
pub struct Decision {
    pub verdict: Verdict,
    /// `user`, `rule`, `hestia`, or the name of the mode.
    pub by: String,
    /// The rules that decided it, or what else forbids it.
    pub rule: String,
    /// If a person allowed it just this once, the rules that would have allowed all of its kind.
    pub alike: Vec<Rule>,
}

/// Where a call comes from.
#[derive(Default)]
pub struct Case<'a> {
    pub session: &'a str,
    /// Whether the model has read text from a file, a page or a result.
    pub tainted: bool,
    /// All that the user has written in the session.
    pub said: Vec<&'a str>,
    /// The hosts that are written into the user's own skill, which is making the call.
    pub hosts: &'a [String],
    /// The details of an action that the user has allowed from the queue.
    pub allowed: Option<&'a [String]>,
}

impl Case<'_> {
    /// Whether the user has written a host's name.
    fn names(&self, host: &str) -> bool {
        let mut words =
            self.said.iter().flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && !".-_".contains(c)));
        self.hosts.iter().any(|own| own == host)
            || words.any(|word| word.trim_end_matches('.').eq_ignore_ascii_case(host))
    }
}

/// In the place of a user who is not to be asked.
pub struct Nobody;

impl Channel for Nobody {
    fn show(&mut self, _: Event) {}

    fn approve(&mut self, _: &Proposal) -> Option<Consent> {
        None
    }
}

#[derive(Default)]
struct State {
    settings: Settings,
    /// What was allowed for a session, with its id.
    granted: Vec<(String, Rule)>,
    /// The guarded files that may be read in this turn.
    opened: Vec<PathBuf>,
    /// Whether nothing may change in this turn.
    is_planning: bool,
    /// The rules as they were at the last judgement.
    rules: Vec<Rule>,
}

#[derive(Default)]
pub struct Gate(Mutex<State>);

impl Gate {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn settings(&self) -> Settings {
        self.state().settings.clone()
    }

    pub fn configure(&self, settings: Settings) {
        self.state().settings = settings;
    }

    pub fn is_planning(&self) -> bool {
        self.state().is_planning
    }

    pub fn begin_turn(&self, is_planning: bool) -> Result<()> {
        self.state().opened.clear();
        self.state().is_planning = is_planning;
        self.rules().map(drop)
    }

    fn rules(&self) -> Result<Vec<Rule>> {
        let mut state = self.state();
        state.rules = state.settings.rules.load()?;
        Ok(state.rules.clone())
    }

    /// Whether a file may be read only by a call that names it, and so is judged.
    pub fn guards(&self, path: &Path) -> bool {
        let state = self.state();
        let keeps =
            |rule: &Rule| rule.action != Ruling::Allow && rule.operation == Operation::Read && rule.has_path(path);
        (state.settings.is_secret(path) || state.rules.iter().any(keeps))
            && !state.opened.iter().any(|open| open == path)
    }

    /// Lets a guarded file be read for the rest of the turn.
    pub fn open(&self, path: PathBuf) {
        self.state().opened.push(path);
    }

    pub fn survey(&self, effects: &[Effect]) -> Survey {
        Survey::of(effects, self.settings())
    }

    pub fn judge(
        &self,
        survey: &Survey,
        effects: &[Effect],
        case: &Case,
        channel: &mut dyn Channel,
    ) -> Result<Decision> {
        let (settings, rules) = (&survey.settings, self.rules()?);
        let decided =
            |verdict, by: &str, rule: String| Ok(Decision { verdict, by: by.into(), rule, alike: Vec::new() });
        let touches = |ruling, finding: &Finding| {
            rules.iter().find(|rule| rule.action == ruling && rule.touches(finding, settings))
        };
        if let Some(cause) = &survey.forbidden {
            return decided(Verdict::Block, "hestia", cause.clone());
        }
        if self.is_planning() && !survey.changes_nothing(effects) {
            return decided(Verdict::Block, "hestia", PLANNING.into());
        }
        if let Some(rule) = survey.findings.iter().find_map(|finding| touches(Ruling::Block, finding)) {
            return decided(Verdict::Block, "rule", rule.to_string());
        }
        let least = if settings.mode == ApprovalMode::Interactive { Risk::Medium } else { Risk::High };
        let (granted, opened) = {
            let state = self.state();
            let granted = state.granted.iter().filter(|(session, _)| session == case.session);
            (granted.map(|(_, rule)| rule.clone()).collect::<Vec<_>>(), state.opened.clone())
        };
        let is_open = |finding: &Finding| {
            !survey.runs && finding.operation == Operation::Read && finding.paths().all(|path| opened.contains(path))
        };
        let asked = survey.findings.iter().filter(|finding| !is_open(finding) && settings.mode != ApprovalMode::Off);
        let (mut open, mut used, mut lasting) = (Vec::new(), Vec::new(), true);
        for finding in asked.filter(|finding| finding.risk >= least || touches(Ruling::Ask, finding).is_some()) {
            let can_last = touches(Ruling::Ask, finding).is_none() && finding.can_be_ruled(case);
            let allowing = rules.iter().filter(|rule| rule.action == Ruling::Allow);
            let written = matches!(&finding.subject, Subject::Host(host) if case.hosts.contains(host));
            match allowing.chain(&granted).find(|rule| can_last && rule.covers(finding, settings)) {
                _ if can_last && written => used.push("the host is written into the skill".to_owned()),
                Some(rule) => used.push(rule.to_string()),
                None => {
                    lasting &= can_last;
                    open.push(finding);
                }
            }
        }
        used.dedup();
        let mode = serde_json::json!(settings.mode).as_str().unwrap_or_default().to_owned();
        if open.is_empty() {
            return decided(Verdict::Allow, if used.is_empty() { &mode } else { "rule" }, used.join("; "));
        }
        let rules_for = |widely| {
            let mut rules: Vec<Rule> = Vec::new();
            for rule in open.iter().filter(|_| lasting).filter_map(|finding| Rule::allowing(finding, settings, widely))
            {
                if !rules.contains(&rule) {
                    rules.push(rule);
                }
            }
            rules
        };
        let (new, details) = (rules_for(false), survey.details());
        let consent = match case.allowed {
            Some(allowed) if details.iter().all(|line| allowed.contains(line)) => Some(Consent::Once),
            _ if settings.mode == ApprovalMode::Auto => None,
            _ => channel.approve(&Proposal {
                effects,
                risk: survey.risk(),
                details,
                rules: new.iter().map(Rule::to_string).collect(),
            }),
        };
        let (verdict, rule, alike) = match consent {
            None => return decided(Verdict::Hold, &mode, String::new()),
            Some(Consent::No) => (Verdict::Block, String::new(), Vec::new()),
            Some(Consent::Once) => (Verdict::Allow, String::new(), rules_for(true)),
            Some(lasts) => {
                let text = new.iter().map(Rule::to_string).collect::<Vec<_>>().join("; ");
                match lasts {
                    Consent::Always => settings.rules.add(&new)?,
                    _ => self.state().granted.extend(new.into_iter().map(|rule| (case.session.to_owned(), rule))),
                }
                (Verdict::Allow, text, Vec::new())
            }
        };
        Ok(Decision { verdict, by: "user".into(), rule, alike })
    }
}

impl Finding {
    /// Whether a rule can stand for a person's consent to this.
    fn can_be_ruled(&self, case: &Case) -> bool {
        match &self.subject {
            Subject::Unknown => false,
            Subject::Files(_) if self.firm => false,
            Subject::Files(_) => self.risk < Risk::High || !self.paths().any(|path| secrets::is_in_file(path)),
            Subject::Host(host) => !case.tainted || case.names(host),
            Subject::Command(command) => {
                !case.tainted
                    || self.operation != Operation::Network
                    || case.said.iter().any(|text| text.contains(command))
            }
        }
    }
}
