//! What a tool would do, and what it is let do.

use std::path::PathBuf;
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consent {
    No,
    Once,
    Session,
    Always,
}
