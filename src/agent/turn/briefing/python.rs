//! Which Python commands have, where the folder has something to use it on.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use super::Briefing;
use crate::agent::tools::tables;
use crate::agent::turn::preamble::Local;
use crate::base::config::Backend;
use crate::base::os;
use crate::base::protocol::{Permit, Sink};
use crate::safety::sandbox::{self, Printed};

const ASKING: &str = "import importlib.util as u, json, platform, sys; \
    print(json.dumps({'version': platform.python_version(), 'packages': [p for p in sys.argv[1:] if u.find_spec(p)]}))";

/// In an empty folder, since Python imports from the one that it is in.
fn ask(packages: Vec<String>) -> Option<Value> {
    let words = [[os::PYTHON, "-c", ASKING].map(String::from).into(), packages].concat();
    let (mut permit, printed) = (Permit { time: Duration::from_secs(5), ..Permit::default() }, Printed::default());
    let is_open = sandbox::unavailable().is_some();
    (permit.access.unconfined, permit.access.network) = (is_open, is_open);
    sandbox::run_with(
        os::program(&words),
        tempfile::tempdir().ok()?.path(),
        &permit,
        std::process::Stdio::null(),
        &printed,
    )
    .ok()?;
    serde_json::from_str(printed.text().lines().last()?).ok()
}

pub fn provide(briefing: &mut Briefing, _: Sink) -> Result<String> {
    static FOUND: OnceLock<Option<Value>> = OnceLock::new();
    let Briefing { agent, listing, .. } = &*briefing;
    let (workspace, runs_here) = (&agent.cx.workspace, agent.cx.gate.settings().terminal.backend == Backend::Local);
    let has_work = |names: &[String]| names.iter().any(|name| tables::is_table(name) || name.ends_with(".py"));
    if !runs_here
        || agent.tool("python").is_none()
        || !(has_work(listing) || listing.is_empty() && has_work(&workspace.list(workspace.root()).files))
    {
        return Ok(String::new());
    }
    let packages = Local::of(agent)?.packages;
    let text = FOUND.get_or_init(|| ask(packages)).clone().map(|found| briefing.phrase("python", found)).transpose()?;
    Ok(text.filter(|text| !briefing.has_shown(text)).unwrap_or_default())
}
