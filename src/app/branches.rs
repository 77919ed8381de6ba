//! Going back to an earlier point of a conversation, in a session of its own.

use anyhow::{Result, ensure};

use super::App;
use crate::base::protocol::{Event, Sink};
use crate::base::store::Session;
use crate::base::text::count;
use crate::inference::engine;
use crate::safety::undo::Undo;

impl App {
    /// A session with the first `turns` of another. `with_files`, what the later ones have changed is taken back.
    pub fn branch(&self, from: &Session, turns: usize, with_files: bool, sink: Sink) -> Result<Session> {
        let (store, starts) = (self.store(sink)?, from.turns());
        ensure!(turns <= starts.len(), "That session has {}. Keep no more than that", count(starts.len(), "turn"));
        let kept = starts.get(turns).copied().unwrap_or(from.messages.len());
        if let Some(first) = from.messages.get(kept).filter(|_| with_files) {
            self.undo_since(from, first.id, sink)?;
        }
        let session = store.branch(from, kept)?;
        engine::share_session(&self.paths.snapshots(), &from.id, &session.id);
        Ok(session)
    }

    fn undo_since(&self, session: &Session, request: i64, sink: Sink) -> Result<()> {
        let (checkpoints, own) = (self.checkpoints(self.workspace()?.root()), Some(session.id.clone()));
        let latest = || checkpoints.undo(&Undo { session: own.clone(), dry_run: true, ..Undo::default() });
        while let Some(plan) = latest()?.filter(|plan| plan.turn >= request) {
            let undone = self.undo(&Undo { session: own.clone(), turn: Some(plan.turn), ..Undo::default() }, sink)?;
            ensure!(!undone.refused && undone.blocked.is_empty(), "No branch was made. {}", undone.told(false));
            sink(Event::Notice(undone.told(false)));
        }
        Ok(())
    }
}
