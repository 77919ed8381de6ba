//! What an undo has done, or would do.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::base::text::first_few;

const NAMED_FILES: usize = 20;

/// Paths are relative to the workspace where they are in it.
#[derive(Debug, Default, Serialize)]
pub struct Undone {
    pub session: String,
    /// The id of the message that opened the turn.
    pub turn: i64,
    pub restored: BTreeSet<String>,
    pub removed: BTreeSet<String>,
    /// What was left as it is, each with the reason.
    pub kept: BTreeMap<String, String>,
    /// Those of them that make the undo a failure.
    pub blocked: BTreeMap<String, String>,
    /// Whether it changed nothing because of those.
    pub refused: bool,
    pub dry_run: bool,
}

impl Undone {
    pub fn changes_files(&self) -> bool {
        !self.restored.is_empty() || !self.removed.is_empty()
    }

    /// In words, with the first few files of each kind.
    pub fn told(&self, force: bool) -> String {
        let session = &self.session;
        if self.refused {
            let blocked = self.blocked.iter().take(NAMED_FILES);
            let causes: String =
                blocked.map(|(name, reason)| format!("{name} cannot be put back: {reason}.\n")).collect();
            return format!(
                "{causes}Nothing was undone, since what the turn made may hold the only copy. \
                 Put that right and undo again. \
                 `hestia undo --session {session} --force` puts back what it can, and loses the later changes."
            );
        }
        let [restored, removed, left] =
            if self.dry_run { ["Will restore", "Will remove", "Will leave"] } else { ["Restored", "Removed", "Left"] };
        let done = [(restored, &self.restored), (removed, &self.removed)].into_iter();
        let mut lines: Vec<_> = done
            .filter(|(_, names)| !names.is_empty())
            .map(|(verb, names)| format!("{verb} {}.", first_few(names.iter(), NAMED_FILES).join(", ")))
            .collect();
        let kept: Vec<_> =
            self.kept.iter().map(|(name, reason)| format!("{left} {name} as it is: {reason}.")).collect();
        lines.extend(first_few(kept.iter(), NAMED_FILES));
        if !kept.is_empty() && !force {
            lines.push(format!(
                "`hestia undo --session {session} --force` takes back what is left too, and loses the later changes."
            ));
        }
        if lines.is_empty() { "The files are already as they were.".into() } else { lines.join("\n") }
    }
}
