//! What an action comes to: each thing that it does, how risky that is, and the access that it needs.

use std::path::{Path, PathBuf};

use unicode_segmentation::UnicodeSegmentation;

use super::{Case, Operation, Settings, shell};
use crate::base::config::{Backend, real_path};
use crate::base::protocol::{Access, Effect, Loss, Risk};
use crate::base::secrets;
use crate::base::text::{count, first_few, one_line};

/// The most files that a wildcard or a folder is expanded to. Past it, no rule can allow the action.
pub(super) const MAX_FILES: usize = 20_000;
/// A line of details names this many files, and counts the rest.
const NAMED_FILES: usize = 40;
/// Rewriting a file of at least this many lines, with none of them kept, wipes it.
const WIPED_LINES: usize = 5;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Files {
    pub path: PathBuf,
    /// The wildcard that its name was given as.
    pub wildcard: Option<String>,
    /// What is in it, if it is a folder that goes as a whole.
    pub inside: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Subject {
    Files(Files),
    Host(String),
    Command(String),
    /// No rule can allow this.
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Finding {
    pub risk: Risk,
    pub operation: Operation,
    pub subject: Subject,
    /// Such as "deletes". A file's name follows it.
    pub reason: String,
    /// Whether it is of a file that no rule can allow it on.
    pub firm: bool,
    /// Whether it may be of any file or host.
    pub is_unbounded: bool,
}

impl Finding {
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        let files = if let Subject::Files(files) = &self.subject { Some(files) } else { None };
        files.into_iter().flat_map(|files| [&files.path].into_iter().chain(&files.inside))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    Edit,
    /// Writes anew, so that whatever is there is lost.
    Replace,
    Wipe,
    Move,
    Delete,
}

#[derive(Debug)]
pub struct Survey {
    pub(super) settings: Settings,
    pub(super) findings: Vec<Finding>,
    /// Why it may not run, whoever agrees.
    pub(super) forbidden: Option<String>,
    /// Whether it is a command.
    pub runs: bool,
    /// Whether it may change files that it does not name.
    pub opaque: bool,
    /// The paths that it is known to change.
    pub changed: Vec<PathBuf>,
    /// The private places that it names.
    revealed: Vec<PathBuf>,
    /// The hosts that the model has chosen to fetch from.
    chosen: Vec<String>,
    /// What it sets up jobs to do.
    tasks: Vec<String>,
    pub access: Access,
}

fn wipes(before: &str, after: &str) -> bool {
    let kept: std::collections::HashSet<_> = after.lines().map(str::trim).collect();
    let lines: Vec<_> = before.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let is_rewritten =
        lines.len() >= WIPED_LINES && 2 * after.len() < before.len() && !lines.iter().any(|line| kept.contains(line));
    !lines.is_empty() && (after.trim().is_empty() || is_rewritten)
}

/// `path` with the links in its folder followed, but not itself if it is one.
fn entry(path: &Path) -> anyhow::Result<PathBuf> {
    let is_followed = path.as_os_str().as_encoded_bytes().ends_with(b"/");
    match path.parent().zip(path.file_name()).filter(|_| !is_followed) {
        Some((folder, name)) => Ok(real_path(folder)?.join(name)),
        None => real_path(path),
    }
}

fn is_device(path: &Path) -> bool {
    let names = ["/dev/null", "/dev/stdout", "/dev/stderr", "/dev/stdin", "/dev/tty", "/dev/fd", shell::SCRATCH];
    names.iter().any(|name| path.starts_with(name)) && !path.components().any(|part| part.as_os_str() == "..")
}

impl Survey {
    pub(super) fn of(effects: &[Effect], settings: Settings) -> Self {
        let mut survey = Self {
            settings,
            findings: Vec::new(),
            forbidden: None,
            runs: false,
            opaque: false,
            changed: Vec::new(),
            revealed: Vec::new(),
            chosen: Vec::new(),
            tasks: Vec::new(),
            access: Access::default(),
        };
        for effect in effects {
            match effect {
                Effect::Read(path) => survey.read(path),
                Effect::Write { path, before, after } => {
                    let is_wiped = before.as_ref().is_some_and(|before| wipes(before, after));
                    survey.change(path, if is_wiped { Change::Wipe } else { Change::Edit }, None);
                    if secrets::has_mark(after) && !before.as_deref().is_some_and(secrets::has_mark) {
                        survey.forbidden = Some("it would write the mark of a hidden secret into the file".into());
                    }
                }
                Effect::Move { from, to } => {
                    survey.change(from, Change::Move, None);
                    survey.change(to, Change::Replace, None);
                }
                Effect::Copy { to, .. } => survey.change(to, Change::Replace, None),
                Effect::Remove(path) => survey.change(path, Change::Delete, None),
                Effect::Fetch { url, chosen } => survey.fetch(url, *chosen),
                Effect::Submit { url, .. } => {
                    survey.fetch(url, true);
                    survey.raise(Risk::High, "submits a form, which undo cannot take back");
                }
                Effect::Download { url, path } => {
                    survey.fetch(url, true);
                    survey.change(path, Change::Replace, None);
                    survey.raise(Risk::High, "saves a file from the web");
                }
                Effect::Skill { .. } => survey.raise(Risk::High, "changes how later requests are carried out"),
                Effect::Schedule { task, .. } => {
                    survey.tasks.push(task.clone());
                    survey.raise(Risk::Medium, "sets up a job that runs unattended");
                }
                Effect::Unschedule(_) => survey.raise(Risk::Medium, "cancels a job"),
                Effect::Send { own: true, to, .. } => {
                    survey.raise(Risk::Medium, &format!("sends you a message on {to}"))
                }
                Effect::Send { to, .. } => survey.raise(Risk::High, &format!("sends a message to {to}")),
                Effect::Transfer { path, is_upload, .. } => {
                    let host = survey.reach_remote().unwrap_or_default();
                    if *is_upload {
                        survey.raise(Risk::High, &format!("uploads a file to {host}, in the place of any of its name"));
                    } else {
                        survey.change(path, Change::Replace, None);
                    }
                }
                Effect::Linger if survey.opaque || !survey.changed.is_empty() => {
                    survey.raise(Risk::High, "keeps running, so undo cannot cover what it changes");
                }
                Effect::Linger | Effect::Steer { risk: Risk::Low, .. } => {}
                Effect::Steer { risk, .. } => survey
                    .raise(*risk, "types to a program that may change files or reach out, and undo cannot cover that"),
                Effect::Call { tool, url, risk, .. } => {
                    url.iter().for_each(|url| survey.fetch(url, false));
                    (survey.runs, survey.opaque) = (url.is_none(), url.is_none() && *risk > Risk::Low);
                    let remark = if *risk == Risk::High { ", which may destroy or send something" } else { "" };
                    let subject = Subject::Command(tool.clone());
                    survey.add(*risk, Operation::Run, subject, &format!("calls {tool}{remark}"));
                }
                Effect::Forget(_) => survey
                    .raise(Risk::High, "erases a note, the turn that it came from and this one, in the backups too"),
                Effect::Note { .. } => survey.raise(Risk::High, "changes the notes that every later session reads"),
                Effect::Run(command, opinion) => {
                    survey.runs = true;
                    if survey.settings.is_unread {
                        survey.add(Risk::High, Operation::Run, Subject::Command(command.clone()), "runs a command");
                        survey.unbounded(Risk::High, Operation::Delete, "may do anything that you can");
                    } else {
                        shell::survey(command, &mut survey);
                    }
                    survey.confine();
                    survey.send_away(command);
                    if *opinion > survey.risk() {
                        survey.raise(*opinion, "is risky in the model's own opinion");
                    }
                }
            }
        }
        survey
    }

    /// The same action, as only the losses that it has turned out to cause.
    pub fn of_losses(&self, losses: &[(PathBuf, Loss)]) -> Self {
        let mut survey = Self::of(&[], self.settings.clone());
        for (path, loss) in losses {
            let change = match loss {
                Loss::Deleted => Change::Delete,
                Loss::Emptied => Change::Wipe,
                Loss::Overwritten => Change::Replace,
            };
            survey.change(path, change, None);
        }
        survey
    }

    /// Whether the judgement of it has covered the loss of a file.
    pub fn foresees(&self, path: &Path) -> bool {
        let covers = |finding: &Finding| match (&finding.subject, finding.operation) {
            (Subject::Files(files), Operation::Write | Operation::Delete) => path.starts_with(&files.path),
            (Subject::Unknown, Operation::Write | Operation::Delete) | (Subject::Command(_), Operation::Run) => true,
            _ => false,
        };
        self.findings.iter().filter(|finding| finding.risk == Risk::High).any(covers)
    }

    pub fn risk(&self) -> Risk {
        self.findings.iter().map(|finding| finding.risk).max().unwrap_or_default()
    }

    pub(super) fn add(&mut self, risk: Risk, operation: Operation, subject: Subject, reason: &str) {
        self.findings.push(Finding {
            risk,
            operation,
            subject,
            reason: reason.to_owned(),
            firm: false,
            is_unbounded: false,
        });
    }

    /// Adds a ground for caution that no rule can lift.
    pub fn raise(&mut self, risk: Risk, reason: &str) {
        self.add(risk, Operation::Run, Subject::Unknown, reason);
    }

    /// It does something to files or hosts that cannot be told beforehand.
    pub(super) fn unbounded(&mut self, risk: Risk, operation: Operation, reason: &str) {
        self.opaque |= operation != Operation::Network;
        let (subject, reason) = (Subject::Unknown, reason.to_owned());
        self.findings.push(Finding { risk, operation, subject, reason, firm: false, is_unbounded: true });
    }

    fn add_files(&mut self, risk: Risk, operation: Operation, files: Files, reason: &str, firm: bool) {
        let (subject, reason) = (Subject::Files(files), reason.to_owned());
        self.findings.push(Finding { risk, operation, subject, reason, firm, is_unbounded: false });
    }

    pub(super) fn forbid_own(&mut self, reason: &str) {
        self.raise(Risk::High, reason);
        self.forbidden = Some("no tool may read or change Hestia's own settings, keys and records".into());
    }

    /// `hosts` is empty if the command names none.
    pub(super) fn connect(&mut self, hosts: &[String], command: Subject, reason: &str) {
        self.access.network = true;
        if self.settings.network.offline
            && (hosts.is_empty() || !hosts.iter().all(|host| self.settings.network.allows(host)))
        {
            self.forbidden = Some("it needs the network, and Hestia is offline".into());
        }
        for host in hosts {
            self.add(Risk::High, Operation::Network, Subject::Host(host.clone()), &format!("{reason} ({host})"));
        }
        if hosts.is_empty() {
            self.add(Risk::High, Operation::Network, command, reason);
        }
    }

    fn fetch(&mut self, url: &str, chosen: bool) {
        let host = url::Url::parse(url).ok().and_then(|url| url.host_str().map(String::from)).unwrap_or_default();
        if !self.settings.network.allows(&host) {
            self.forbidden = Some("it needs the network, and Hestia is offline".into());
        }
        self.chosen.extend(chosen.then(|| host.clone()));
        self.add(Risk::Medium, Operation::Network, Subject::Host(host.clone()), &format!("sends a request to {host}"));
    }

    /// An address can carry data. So once the model has read foreign text, one of its own choosing is of high risk.
    /// So is a job that is not in the user's words, since its prompt will pass for them.
    pub fn consider(&mut self, case: &Case) {
        // The time and the platform may have been taken out of the middle.
        let is_said = |task: &String| {
            let mut said = case.said.last().into_iter().flat_map(|said| said.unicode_words()).map(str::to_lowercase);
            task.unicode_words().map(str::to_lowercase).all(|word| said.any(|own| own == word))
        };
        if !self.tasks.iter().all(is_said) {
            self.raise(Risk::High, "will act on words that are not yours");
        }
        for host in self
            .chosen
            .clone()
            .into_iter()
            .filter(|host| case.tainted && !case.names(host) && !self.settings.network.lists(host))
            .collect::<Vec<_>>()
        {
            self.add(
                Risk::High,
                Operation::Network,
                Subject::Host(host),
                "may pass on what it has read, to a host that you have not named",
            );
        }
    }

    pub(super) fn read(&mut self, path: &Path) {
        if is_device(path) {
            return;
        }
        let real = real_path(path).unwrap_or_else(|_| path.to_owned());
        let is_skill = self.settings.skills.as_ref().is_some_and(|skills| real.starts_with(skills));
        if !is_skill && self.settings.own.iter().any(|own| real.starts_with(own)) {
            return self.forbid_own("reads Hestia's own files");
        }
        let is_secret = !is_skill && self.settings.is_secret(&real) || secrets::is_named_as_one(path) && !real.is_dir();
        self.revealed.push(real.clone());
        let (risk, reason) = if is_secret { (Risk::High, "reads secrets in") } else { (Risk::Low, "reads") };
        self.add_files(
            risk,
            Operation::Read,
            Files { path: real, wildcard: None, inside: Vec::new() },
            reason,
            is_secret,
        );
    }

    pub(super) fn change(&mut self, path: &Path, change: Change, wildcard: Option<String>) {
        if is_device(path) && !matches!(change, Change::Move | Change::Delete)
            || path.starts_with(shell::SCRATCH) && is_device(path)
        {
            return;
        }
        let goes = matches!(change, Change::Move | Change::Delete);
        let Ok(path) = (if goes { entry(path) } else { real_path(path) }) else {
            return self.raise(Risk::High, "writes through a loop of links");
        };
        if self.settings.own.iter().any(|own| path.starts_with(own) || goes && own.starts_with(&path)) {
            self.forbid_own("changes Hestia's own files");
        }
        let walk = ignore::WalkBuilder::new(&path).standard_filters(false).build().flatten().skip(1);
        let is_folder = goes && !path.is_symlink() && self.forbidden.is_none();
        let inside: Vec<_> =
            walk.take(if is_folder { MAX_FILES } else { 0 }).map(ignore::DirEntry::into_path).collect();
        let all = || [&path].into_iter().chain(&inside);
        let is_git = |path: &PathBuf| path.components().any(|part| part.as_os_str().eq_ignore_ascii_case(".git"));
        let is_gone = change == Change::Delete;
        let is_outside = !path.starts_with(&self.settings.workspace);
        let (operation, verb, is_lost) = match change {
            Change::Delete => (Operation::Delete, "deletes", true),
            Change::Move => (Operation::Move, "moves", false),
            Change::Wipe => (Operation::Write, "wipes", true),
            Change::Replace if path.exists() => (Operation::Write, "overwrites", true),
            _ => (Operation::Write, if path.exists() { "changes" } else { "creates" }, false),
        };
        let is_secret =
            if is_gone { all().any(|path| self.settings.is_secret(path)) } else { self.settings.is_secret(&path) };
        let (remark, firm) = match () {
            () if is_secret => (" secrets in", true),
            () if is_git(&path) || is_gone && all().any(is_git) => {
                (" git's own records, which undo does not cover, in", true)
            }
            () if is_outside => (", outside the workspace,", inside.len() == MAX_FILES),
            () => ("", inside.len() == MAX_FILES),
        };
        let risk = if is_lost || is_outside || !remark.is_empty() { Risk::High } else { Risk::Medium };
        // Making or removing a name takes access to its folder.
        let mut places = path.ancestors().skip(usize::from(goes));
        let place =
            if is_outside { places.find(|place| place.exists()) } else { Some(self.settings.workspace.as_path()) };
        self.access.writable.extend(place.map(Path::to_owned));
        self.changed.push(path.clone());
        self.add_files(risk, operation, Files { path, wildcard, inside }, &format!("{verb}{remark}"), firm);
    }

    /// Settles how far the sandbox is open, once all findings are in.
    fn confine(&mut self) {
        let Settings { own, private, workspace, network, no_sandbox, own_variables, .. } = self.settings.clone();
        self.access.writable.extend(self.opaque.then_some(workspace));
        self.access.writable.sort();
        self.access.writable.dedup();
        let is_revealed =
            |place: &PathBuf| self.access.credentials || self.revealed.iter().any(|path| path.starts_with(place));
        let hidden = private.into_iter().filter(|place| !is_revealed(place)).chain(own).filter(|place| place.exists());
        let is_exposed =
            |place: &PathBuf| self.opaque && self.access.writable.iter().any(|folder| place.starts_with(folder));
        let (exposed, hidden): (Vec<_>, Vec<_>) = hidden.partition(is_exposed);
        (self.access.hidden, self.access.withheld) = (hidden, own_variables);
        self.access.shown = self.settings.skills.iter().filter(|skills| skills.exists()).cloned().collect();
        if let Some(place) = exposed.last().filter(|_| !self.access.unconfined) {
            self.raise(Risk::High, &format!("may write around {}, so the sandbox cannot hide that", place.display()));
        }
        self.access.network |= self.access.unconfined && !network.offline;
        if let Some(cause) = no_sandbox.filter(|_| self.settings.terminal.backend == Backend::Local) {
            (self.access.unconfined, self.access.network) = (true, true);
            self.raise(Risk::High, &format!("has no sandbox, because {cause}"));
        }
        // What has been let out of the workspace means the user's own home by `~`.
        self.access.cache = self.settings.cache.clone().filter(|_| self.opaque && !self.reaches_out());
    }

    /// The other machine on which commands run, if there is one. An SDK reaches hosts of its own, so no list can allow it offline.
    fn reach_remote(&mut self) -> Option<String> {
        let Settings { terminal, network, own_variables, .. } = &self.settings;
        let host = terminal.remote()?.to_owned();
        if !network.allows(&host) || network.offline && terminal.is_hosted() {
            self.forbidden = Some(format!("it runs on {host}, and Hestia is offline"));
        }
        (self.access.network, self.access.withheld) = (true, own_variables.clone());
        Some(host)
    }

    /// Another machine's files cannot be seen from here, and it has no sandbox and no undo. So only a command that is known to read is spared a question.
    fn send_away(&mut self, command: &str) {
        let Some(host) = self.reach_remote() else { return };
        let risk = if self.risk() == Risk::Low && !self.opaque { Risk::Medium } else { Risk::High };
        self.add(
            risk,
            Operation::Run,
            Subject::Command(command.to_owned()),
            &format!("runs on {host}, where undo does not reach"),
        );
        self.access.unconfined = true;
    }

    /// Has `take` make a checkpoint of all that may change: for a command the whole workspace, or if that is too big
    /// and the command is understood, the files that it names. What cannot be undone is of high risk.
    pub fn cover<T>(&mut self, take: impl Fn(Vec<PathBuf>) -> anyhow::Result<T>) -> Option<T> {
        if !self.opaque && self.changed.is_empty() || self.forbidden.is_some() {
            return None;
        }
        // A new file's new folders go with it.
        let top =
            |path: &PathBuf| path.ancestors().take_while(|folder| !folder.exists()).last().unwrap_or(path).to_owned();
        let named: Vec<_> = self.changed.iter().map(top).collect();
        let whole = named.iter().chain(self.runs.then_some(&self.settings.workspace)).cloned().collect();
        let taken = take(whole).or_else(|error| if self.runs && !self.opaque { take(named) } else { Err(error) });
        taken.map_err(|error| self.raise(Risk::High, &format!("cannot be undone, because {error:#}"))).ok()
    }

    /// Whether it reaches beyond the workspace, so that a copy of that cannot stand in for the real thing.
    pub fn reaches_out(&self) -> bool {
        let Access { network, unconfined, credentials, writable, .. } = &self.access;
        *network
            || *unconfined
            || *credentials
            || writable.iter().any(|place| !place.starts_with(&self.settings.workspace))
            || self.shows_secrets()
            || self.findings.iter().any(|finding| finding.operation == Operation::Network)
    }

    /// Whether it only looks, here and elsewhere. A command that does has no place to write in.
    pub(super) fn changes_nothing(&self, effects: &[Effect]) -> bool {
        let Access { writable, network, unconfined, .. } = &self.access;
        let is_closed = !self.opaque && self.changed.is_empty() && writable.is_empty() && !network && !unconfined;
        effects.iter().all(|effect| match effect {
            Effect::Read(_) | Effect::Fetch { .. } => true,
            Effect::Run(..) => is_closed,
            Effect::Call { risk, .. } => *risk == Risk::Low,
            _ => false,
        })
    }

    /// Whether what it is asked for is to read a secret.
    pub fn shows_secrets(&self) -> bool {
        self.findings.iter().any(|finding| finding.risk == Risk::High && finding.operation == Operation::Read)
    }

    /// A line for each kind of thing that it does at `risk` or above, the riskiest first.
    fn lines(&self, risk: Risk) -> Vec<String> {
        let mut findings: Vec<_> = self.findings.iter().filter(|finding| finding.risk >= risk).collect();
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.risk));
        let mut groups: Vec<(&str, Vec<String>)> = Vec::new();
        for finding in findings {
            let at = groups.iter().position(|(reason, _)| *reason == finding.reason).unwrap_or(groups.len());
            groups.extend((at == groups.len()).then(|| (finding.reason.as_str(), Vec::new())));
            if let Subject::Files(Files { path, inside, .. }) = &finding.subject {
                let name = path.strip_prefix(&self.settings.workspace).ok().filter(|name| !name.as_os_str().is_empty());
                let (name, more) = (
                    crate::base::os::slashed(name.unwrap_or(path)),
                    if inside.len() == MAX_FILES { " or more" } else { "" },
                );
                let contents = format!("{name}/ ({}{more})", count(inside.len(), "item"));
                groups[at].1.push(if inside.is_empty() { name } else { contents });
            }
        }
        let line = |(reason, mut names): (&str, Vec<String>)| {
            names.dedup();
            let names: Vec<_> = first_few(names.iter(), NAMED_FILES).iter().map(|name| one_line(name, 300)).collect();
            format!("{reason} {}", names.join(", ")).trim_end().to_owned()
        };
        groups.into_iter().map(line).collect()
    }

    /// Why it has its level.
    pub fn reason(&self) -> String {
        if self.risk() == Risk::Low { "only reads".into() } else { self.lines(self.risk()).join("; ") }
    }

    /// All that a person needs to know to agree to it.
    pub fn details(&self) -> Vec<String> {
        let Access { unconfined, network, credentials, .. } = self.access;
        let widened = match () {
            () if unconfined => Some("runs outside the sandbox"),
            () if credentials && network => Some("gets the network, and your keys and logins"),
            () if credentials => Some("gets your keys and logins"),
            () => network.then_some("gets the network"),
        };
        self.lines(self.risk().min(Risk::Medium)).into_iter().chain(widened.map(String::from)).collect()
    }
}
