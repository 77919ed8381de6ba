//! `hestia undo`, and the chat's `/undo`.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde_json::json;

use super::screen::Screen;
use super::{Output, consent, report};
use crate::app::App;
use crate::base::protocol::{Channel, Sink};
use crate::base::text::one_line;
use crate::safety::undo::{Undo, Undone};

#[derive(clap::Args)]
pub struct Options {
    /// Take back this session's last turn, wherever it worked
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Also overwrite what has been changed since
    #[arg(long)]
    force: bool,
    /// Only name what would change
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

/// On a terminal, names what will change and asks first.
pub fn confirmed(app: &App, undo: Undo, sink: Sink) -> Result<Undone> {
    if !consent::can_confirm() {
        return app.undo(&undo, sink);
    }
    let plan = app.undo(&Undo { dry_run: true, ..undo.clone() }, sink)?;
    if plan.changes_files() {
        let title = app.store(sink)?.summary(&plan.session)?.map(|it| format!(" (“{}”)", one_line(&it.title, 60)));
        let question = format!("In session {}{}:\n{}", plan.session, title.unwrap_or_default(), plan.told(undo.force));
        ensure!(consent::confirm(&question), "Nothing was undone.");
    }
    app.undo(&Undo { session: Some(plan.session), turn: Some(plan.turn), ..undo }, sink)
}

pub fn run(app: &App, Options { session, force, dry_run, yes }: Options, json: bool) -> Result<ExitCode> {
    let mut screen = Screen::new(!json);
    let sink = &mut |event| screen.show(event);
    // A session that has been deleted still has its checkpoints, under its whole id.
    let store = app.store(sink)?;
    let session = session.map(|id| store.session(&id).map_or(id, |session| session.id));
    let undo = Undo { session, turn: None, force, dry_run };
    let undone = if yes || dry_run { app.undo(&undo, sink)? } else { confirmed(app, undo, sink)? };
    drop(screen);
    let mut output = Output { text: undone.told(force), json: json!(undone) };
    if !undone.blocked.is_empty() {
        report(&anyhow::anyhow!(std::mem::take(&mut output.text)));
    }
    output.print(json);
    Ok(if undone.blocked.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
