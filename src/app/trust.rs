//! The gate and the checkpoints of a profile.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;

use super::App;
use crate::base::config::real_path;
use crate::base::protocol::{Effect, Message, Risk, Role, Shown, Sink};
use crate::base::store::{Audited, Held, RunStatus};
use crate::safety::policy::{Gate, Settings, Survey};
use crate::safety::sandbox;
use crate::safety::undo::{Checkpoints, Undo, Undone};

/// The model is told the names of this many files that were undone.
const TOLD_FILES: usize = 10;

impl App {
    pub(super) fn gate_settings(&self, workspace: &Path) -> Result<Settings> {
        Settings::new(&self.config, &self.paths, workspace, sandbox::unavailable())
    }

    pub(super) fn checkpoints(&self, workspace: &Path) -> Checkpoints {
        Checkpoints {
            folder: self.paths.checkpoints(),
            workspace: workspace.to_owned(),
            skipped: [&self.paths.home, &self.paths.models]
                .into_iter()
                .filter_map(|path| real_path(path).ok())
                .collect(),
            max_bytes: 1_000_000 * self.config.undo.max_mb,
        }
    }

    /// What a conversation has changed in files, as they now are.
    pub fn changes(&self, session: &str) -> Result<Vec<Shown>> {
        let (gate, workspace, mask) = (Gate::default(), self.workspace()?, self.mask());
        gate.configure(self.gate_settings(workspace.root())?);
        gate.begin_turn(false)?;
        let changes = self.checkpoints(workspace.root()).changes_in(session, &|path| gate.guards(path));
        Ok(changes.into_iter().map(|shown| shown.masked(&mask)).collect())
    }

    /// A gate for the current folder, and what it makes of a command. Nothing is run or stored.
    pub fn survey(&self, command: &str) -> Result<(Gate, Survey)> {
        let (gate, workspace) = (Gate::default(), self.workspace()?);
        gate.configure(self.gate_settings(workspace.root())?);
        let mut survey = gate.survey(&[Effect::Run(command.to_owned(), Risk::Low)]);
        survey.cover(|roots| self.checkpoints(workspace.root()).check(roots));
        Ok((gate, survey))
    }

    pub fn deny(&self, id: &str, sink: Sink) -> Result<Held> {
        let store = self.store(sink)?;
        let held = store.held_action(id)?;
        store.release(id)?;
        store.break_habits()?;
        let action = self.mask().sure(&held.call.summary());
        let (session, reason) = (held.session.clone(), held.details.join("; "));
        store.audit(Audited {
            session,
            action: action.clone(),
            risk: held.risk,
            reason,
            verdict: "block".into(),
            decided_by: "user".into(),
            ..Audited::default()
        })?;
        self.settle_held_run(&store, &held.session, (RunStatus::Failed, format!("You have denied {action}.")))?;
        Ok(held)
    }

    /// Takes back a turn that changed files, and says so in its session.
    pub fn undo(&self, undo: &Undo, sink: Sink) -> Result<Undone> {
        let (workspace, store) = (self.workspace()?, self.store(sink)?);
        let undone = self.checkpoints(workspace.root()).undo(undo)?.with_context(|| match undo.session {
            Some(_) => "There is nothing to undo in that conversation. `hestia undo`, in a folder, takes back the \
                        last turn that changed it."
                .into(),
            None => format!(
                "There is nothing to undo in {}. Undo works in the folder that Hestia worked in.",
                workspace.root().display()
            ),
        })?;
        if undone.dry_run || undone.refused {
            return Ok(undone);
        }
        let files: Vec<_> = undone.restored.iter().chain(&undone.removed).take(TOLD_FILES).collect();
        let [action, verdict, decided_by] = ["undo", "allow", "user"].map(String::from);
        let reason = format!("restores {} and removes {}", undone.restored.len(), undone.removed.len());
        store.audit(Audited {
            session: undone.session.clone(),
            action,
            risk: Risk::Medium,
            reason,
            verdict,
            decided_by,
            ..Audited::default()
        })?;
        if let Ok(mut session) = store.session(&undone.session)
            && let Ok(_claim) = self.claim(&store, &mut session)
            && session.messages.last().is_some_and(Message::is_answer)
            && !files.is_empty()
        {
            let prompts = self.prompts()?;
            store.append(&mut session, Message::own(prompts.phrase("changes_undone", json!({ "files": files }))?))?;
            store.append(&mut session, Message::new(Role::Assistant, prompts.phrase("summary_read", json!({}))?))?;
        }
        Ok(undone)
    }
}
