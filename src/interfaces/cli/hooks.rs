//! `hestia hooks`, and the chat's `/hooks`.

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Output, consent};
use crate::agent::hooks::{Hook, Hooks, IN_WORKSPACE};
use crate::app::App;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List your hooks, and this folder's
    List,
    /// Let this folder's hooks run, as they are now
    Trust,
}

fn listing(hooks: &Hooks) -> String {
    let line = |hook: &Hook| {
        let (whose, tools) = (if hook.is_workspaces { "This folder's" } else { "Yours" }, hook.tools.join(" "));
        format!("{whose}, {} {tools}", json!(hook.on).as_str().unwrap_or_default()).trim_end().to_owned()
            + &format!(": {}\n", hook.command)
    };
    if hooks.all.is_empty() { "There are no hooks.\n".into() } else { hooks.all.iter().map(line).collect() }
}

/// With no command, it lists them and asks about those that are not trusted.
pub fn run(app: &App, command: Option<Command>) -> Result<Output> {
    let store = app.store(&mut drop)?;
    let hooks = Hooks::load(&app.paths, app.workspace()?.root(), &store, true)?;
    let mut text = listing(&hooks);
    let trusts = match command {
        Some(command) => matches!(command, Command::Trust),
        None => hooks.untrusted.is_some() && consent::confirm(&format!("{text}This folder's would run from now on.")),
    };
    ensure!(!trusts || hooks.all.iter().any(|hook| hook.is_workspaces), "This folder has no hooks in {IN_WORKSPACE}.");
    match &hooks.untrusted {
        Some((file, digest)) if trusts => {
            store.trust_hooks(file, digest)?;
            text += "This folder's are trusted, until their file changes.";
        }
        Some(_) => text += "This folder's do not run. `hestia hooks trust` lets them.",
        None => {}
    }
    Ok(Output { text, json: json!({ "hooks": hooks.all, "trusted": trusts || hooks.untrusted.is_none() }) })
}
