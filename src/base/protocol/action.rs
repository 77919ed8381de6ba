//! What a tool would do, and what it is let do.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Cancel;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Risk {
    #[default]
    Low,
    Medium,
    High,
}

/// What an action would do. The gate judges these before anything runs.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Read(PathBuf),
    Write {
        path: PathBuf,
        before: Option<String>,
        after: String,
    },
    Move {
        from: PathBuf,
        to: PathBuf,
    },
    Copy {
        from: PathBuf,
        to: PathBuf,
    },
    Remove(PathBuf),
    /// A shell command, with the model's own opinion of it.
    Run(String, Risk),
    /// The command before it goes on after its call has ended.
    Linger,
    /// A line is typed to a command that is running, or else it is stopped.
    Steer {
        command: String,
        typed: Option<String>,
        risk: Risk,
    },
    /// A call to a tool of an MCP server, which is at `url` or else is a program.
    Call {
        tool: String,
        arguments: String,
        url: Option<String>,
        risk: Risk,
    },
    /// A request to a web address, which the model has `chosen` or else the settings have.
    Fetch {
        url: String,
        chosen: bool,
    },
    /// A page's form, or other data, is sent to an address.
    Submit {
        url: String,
        data: String,
    },
    /// What is at an address becomes a file.
    Download {
        url: String,
        path: PathBuf,
    },
    /// A file goes to the other machine on which commands run, or comes from there.
    Transfer {
        host: String,
        path: PathBuf,
        is_upload: bool,
    },
    /// A skill's file as it is, and as it would be.
    Skill {
        name: String,
        before: Option<String>,
        after: String,
    },
    /// A change to the notes that the user's own words do not support.
    Note {
        before: Option<String>,
        after: String,
    },
    /// The erasing of a note, with the turn that it came from.
    Forget(String),
    /// A job that is to run unattended.
    Schedule {
        when: String,
        task: String,
    },
    /// The end of such a job.
    Unschedule(String),
    /// A message to a chat, which is the user's `own` or else somebody's.
    Send {
        to: String,
        text: String,
        own: bool,
    },
}

/// What a command has turned out to do to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Deleted,
    Emptied,
    Overwritten,
}

/// An effect as a person reads it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Shown {
    pub title: String,
    pub text: String,
    /// Stretches of changed lines, each line with its number and one of `+`, `-` and a space.
    pub hunks: Vec<Vec<(usize, char, String)>>,
}

impl Shown {
    pub fn masked(mut self, mask: &crate::base::secrets::Mask) -> Self {
        for hunk in &mut self.hunks {
            // A key may take several lines, which then go together.
            let text = mask.sure(&hunk.iter().map(|(.., line)| line.as_str()).collect::<Vec<_>>().join("\n"));
            let mut lines = text.split('\n');
            hunk.retain_mut(|(.., line)| lines.next().map(|masked| *line = masked.to_owned()).is_some());
        }
        self
    }
}

impl Effect {
    /// Paths are given from `here`.
    pub fn shown(&self, here: &Path) -> Shown {
        let name = |path: &Path| path.strip_prefix(here).unwrap_or(path).display().to_string().replace('\n', "␊");
        let with = |title: String, text: &str| Shown { title, text: text.to_owned(), ..Shown::default() };
        let change = |title: String, before: &Option<String>, after: &str| Shown {
            title,
            hunks: crate::base::text::hunks(before.as_deref().unwrap_or(""), after),
            ..Shown::default()
        };
        match self {
            Self::Move { from, to } => with(format!("Move {} to {}", name(from), name(to)), ""),
            Self::Copy { from, to } => with(format!("Copy {} to {}", name(from), name(to)), ""),
            Self::Remove(path) => with(format!("Delete {}", name(path)), ""),
            Self::Read(path) => with(format!("Read {}", name(path)), ""),
            Self::Fetch { url, .. } => with(format!("Fetch {url}"), ""),
            Self::Submit { url, data } => with(format!("Submit to {url}"), data),
            Self::Download { url, path } => with(format!("Download {url} as {}", name(path)), ""),
            Self::Transfer { host, path, is_upload: true } => with(format!("Upload {} to {host}", name(path)), ""),
            Self::Transfer { host, path, .. } => with(format!("Download {} from {host}", name(path)), ""),
            Self::Steer { command, typed: Some(text), .. } => {
                with(format!("Type to {}", crate::base::text::one_line(command, 80)), text)
            }
            Self::Steer { command, .. } => with("Stop".into(), command),
            Self::Linger => with("Leave it running".into(), ""),
            Self::Call { tool, arguments, .. } => with(format!("Call {tool}"), arguments),
            Self::Run(command, _) => with("Run".into(), command),
            Self::Schedule { when, task } => with(format!("Schedule, for {when}"), task),
            Self::Unschedule(task) => with("Cancel the job".into(), task),
            Self::Send { to, text, .. } => with(format!("Send to {to}"), text),
            Self::Skill { name, before, after } => change(
                format!("{} the skill {name}", if before.is_some() { "Change" } else { "Activate" }),
                before,
                after,
            ),
            Self::Forget(note) => with("Forget for good".into(), note),
            Self::Note { before, after } => change("Change the notes".into(), before, after),
            Self::Write { path, before, after } => {
                change(format!("{} {}", if before.is_some() { "Change" } else { "Create" }, name(path)), before, after)
            }
        }
    }
}

type Work = Box<dyn FnOnce(&Permit) -> Result<String> + Send>;

/// A checked call, ready to run.
pub struct Action {
    pub effects: Vec<Effect>,
    pub run: Work,
}

/// How far the sandbox is open for one command.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    pub writable: Vec<PathBuf>,
    /// What cannot be read. All else can.
    pub hidden: Vec<PathBuf>,
    /// What can be read within that.
    pub shown: Vec<PathBuf>,
    /// Whether it gets the environment variables that hold secrets, but for those that are `withheld`.
    pub credentials: bool,
    pub withheld: Vec<String>,
    pub network: bool,
    /// The hosts, each with its port, that the user has written out. They may be private.
    pub named: Vec<String>,
    /// Whether files and processes are not confined at all.
    pub unconfined: bool,
    /// Where it may keep a cache. With that it also gets a home of its own.
    pub cache: Option<PathBuf>,
}

/// What an action is run with.
#[derive(Clone, Debug, Default)]
pub struct Permit {
    pub access: Access,
    pub time: Duration,
    pub cancel: Cancel,
    /// Whether the result is for code, and so is to be whole and without remarks.
    pub whole: bool,
}

/// An action as a person is asked about it.
pub struct Proposal<'a> {
    pub effects: &'a [Effect],
    pub risk: Risk,
    /// A line for each thing that it does, with the files that are really meant.
    pub details: Vec<String>,
    /// What a lasting consent would allow. If this is empty, consent can be given only once.
    pub rules: Vec<String>,
}

impl Proposal<'_> {
    /// What it does. What it reads is left out, unless that is all.
    pub fn shown(&self, here: &Path) -> Vec<Shown> {
        let reads = |effect: &Effect| matches!(effect, Effect::Read(_));
        let only_reads = self.effects.iter().all(reads);
        self.effects.iter().filter(|effect| only_reads || !reads(effect)).map(|effect| effect.shown(here)).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consent {
    No,
    Once,
    Session,
    Always,
}
