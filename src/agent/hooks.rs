//! The user's own commands, run before and after a tool and at a turn's end.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::base::config::{Paths, real_path};
use crate::base::os;
use crate::base::protocol::{Access, Cancel, Permit};
use crate::base::store::Store;
use crate::base::text::{decode_own, tail};
use crate::safety::sandbox::{self, Ending, Printed};

pub const IN_WORKSPACE: &str = ".hestia/hooks.toml";
const TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Moment {
    BeforeTool,
    AfterTool,
    TurnEnd,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hook {
    pub on: Moment,
    /// Names, which may have wildcards. With none, it is for every tool.
    #[serde(default)]
    pub tools: Vec<String>,
    pub command: String,
    #[serde(skip_deserializing)]
    pub is_workspaces: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    hook: Vec<Hook>,
}

#[derive(Default)]
pub struct Hooks {
    pub all: Vec<Hook>,
    /// The workspace's file and its digest, while the user has yet to trust that.
    pub untrusted: Option<(PathBuf, String)>,
}

fn parse(path: &Path, bytes: &[u8]) -> Result<Vec<Hook>> {
    let parse = || {
        let hooks = toml::from_str::<File>(&decode_own(bytes)?)?.hook;
        hooks.iter().flat_map(|hook| &hook.tools).try_for_each(|name| glob::Pattern::new(name).map(drop))?;
        anyhow::Ok(hooks)
    };
    parse().with_context(|| format!("{} needs correcting", path.display()))
}

fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    path.is_file().then(|| std::fs::read(path).with_context(|| format!("Cannot read {}", path.display()))).transpose()
}

impl Hooks {
    /// Those that run. With `to_review`, also the workspace's that are not trusted.
    pub fn load(paths: &Paths, workspace: &Path, store: &Store, to_review: bool) -> Result<Self> {
        let (own, theirs) = (paths.hooks(), workspace.join(IN_WORKSPACE));
        let mut hooks = Self { all: read(&own)?.map_or(Ok(Vec::new()), |bytes| parse(&own, &bytes))?, untrusted: None };
        let Some(bytes) = read(&theirs)?.filter(|_| real_path(&theirs).ok() != real_path(&own).ok()) else {
            return Ok(hooks);
        };
        let digest = hex::encode(Sha256::digest(&bytes));
        let is_trusted = store.trusted_hooks(&theirs)?.as_ref() == Some(&digest);
        if is_trusted || to_review {
            hooks.all.extend(parse(&theirs, &bytes)?.into_iter().map(|hook| Hook { is_workspaces: true, ..hook }));
        }
        hooks.untrusted = (!is_trusted).then_some((theirs, digest));
        Ok(hooks)
    }

    /// Gives each one that is for this moment `facts`, and stops at the first that fails, with what it has said.
    /// A workspace's gets `confined`, since the model can change the files that it runs.
    pub fn run(&self, facts: &Value, workspace: &Path, confined: &Access, cancel: &Cancel) -> Result<Option<String>> {
        let (moment, tool) = (Moment::deserialize(&facts["event"])?, facts["tool"].as_str());
        let names = |name: &String| glob::Pattern::new(name).is_ok_and(|own| tool.is_none_or(|tool| own.matches(tool)));
        for hook in
            self.all.iter().filter(|hook| hook.on == moment && (hook.tools.is_empty() || hook.tools.iter().any(names)))
        {
            let own = Access { unconfined: true, network: true, credentials: true, ..Access::default() };
            let access = if hook.is_workspaces { confined.clone() } else { own };
            let (permit, printed) =
                (Permit { access, time: TIME, cancel: cancel.clone(), whole: false }, Printed::default());
            let mut input = tempfile::tempfile()?;
            input.write_all(facts.to_string().as_bytes()).and_then(|()| input.rewind())?;
            let cause = match sandbox::run_with(os::shell(&hook.command), workspace, &permit, input, &printed)? {
                Ending::Exited(Some(0)) => continue,
                Ending::TimedOut => format!("it took over {} s", TIME.as_secs()),
                _ if printed.text().trim().is_empty() => "it gave no reason".into(),
                _ => tail(printed.text().trim(), 2000).to_owned(),
            };
            return Ok(Some(cause));
        }
        Ok(None)
    }
}
