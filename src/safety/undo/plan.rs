//! Working out what an undo would do, and whether it can, before any file is touched.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::tree::{self, Entry, Kind, State};
use super::{Checkpoints, Index, Record, blobs, differences};
use crate::base::config::real_path;

/// A path as it is, and as it is to be. `None` where there is nothing.
#[derive(Clone, Copy)]
pub struct Change {
    pub now: Option<State>,
    pub wanted: Option<State>,
}

#[derive(Default)]
pub struct Plan {
    pub due: BTreeMap<PathBuf, Change>,
    /// What stays as it is, each with the reason.
    pub left: BTreeMap<PathBuf, String>,
    /// Those of them that cannot be put back, and whose contents may live on only in what the turn made.
    pub blocked: BTreeMap<PathBuf, String>,
    /// Whether that keeps all of it from being done.
    pub is_refused: bool,
    /// Whether a copy is missing or damaged, which trying again cannot mend.
    pub lacks_copy: bool,
    /// The hash of what each file that stays held before the turn.
    unrestored: BTreeMap<PathBuf, u128>,
}

pub fn is_folder(state: Option<State>) -> bool {
    state.is_some_and(|state| state.kind == Kind::Folder)
}

/// The hash of a file or a link.
fn contents(state: Option<State>) -> Option<u128> {
    state.filter(|state| state.kind != Kind::Folder).map(|state| state.hash)
}

/// What is at a path, unless the way there leads through a link.
fn state(path: &Path) -> Option<State> {
    path.parent().filter(|folder| real_path(folder).is_ok_and(|real| real == *folder))?;
    let state = Entry::new(path.to_owned(), &path.symlink_metadata().ok()?)?.state;
    Some(State { hash: blobs::digest(path, state.kind, &mut std::io::sink()).map_or(0, |(hash, _)| hash), ..state })
}

impl Change {
    /// The hash of the contents that it does away with.
    fn destroys(&self) -> Option<u128> {
        contents(self.now).filter(|hash| contents(self.wanted) != Some(*hash))
    }
}

impl Plan {
    /// For the records of one turn, the latest first.
    pub fn new<'a>(store: &Checkpoints, records: impl Iterator<Item = &'a mut Record>, force: bool) -> Result<Self> {
        let mut plan = Self::default();
        for record in records {
            let is_sure = record.after.is_some();
            if !is_sure {
                let roots: Vec<_> = record.roots.iter().map(|root| tree::path(root).to_owned()).collect();
                let [before, after] = differences(&record.before, &store.present(&roots, &Index::new())?);
                store.blobs().adopt(&before.iter().map(|entry| entry.state.hash).collect())?;
                (record.before, record.after) = (before, Some(after));
            }
            plan.step_back(record, is_sure, force);
        }
        plan.due.retain(|_, change| change.now != change.wanted);
        for (path, change) in plan.due.clone() {
            if contents(change.wanted).is_some_and(|hash| !store.blobs().is_sound(hash)) {
                plan.block(&path, "its copy is missing or damaged");
                plan.lacks_copy = true;
            }
        }
        plan.check_places();
        let destroyed: HashSet<_> = plan.due.values().filter_map(Change::destroys).collect();
        for (path, _) in plan.unrestored.iter().filter(|(_, hash)| destroyed.contains(hash)) {
            plan.blocked.insert(path.clone(), plan.left[path].clone());
        }
        match (plan.blocked.is_empty() || destroyed.is_empty(), force) {
            (true, _) => {}
            (false, true) => plan.spare(),
            (false, false) => (plan.due, plan.is_refused) = (BTreeMap::new(), true),
        }
        Ok(plan)
    }

    /// Goes back over one action. After a crash its changes cannot be told from later ones, but nothing is lost by
    /// bringing back what is gone.
    fn step_back(&mut self, record: &Record, is_sure: bool, force: bool) {
        let mut changes: BTreeMap<&Path, [Option<State>; 2]> = BTreeMap::new();
        for (side, entries) in [&record.before].into_iter().chain(&record.after).enumerate() {
            for entry in entries {
                changes.entry(tree::path(&entry.name)).or_default()[side] = Some(entry.state);
            }
        }
        for (path, [before, after]) in changes {
            let change = self.due.entry(path.to_owned()).or_insert_with(|| {
                let now = state(path);
                Change { now, wanted: now }
            });
            if force || change.wanted == before || change.wanted == after && (is_sure || after.is_none()) {
                change.wanted = before;
                continue;
            }
            let was_displaced = contents(before).is_some() && before.map(|it| it.kind) != after.map(|it| it.kind);
            let reason = match () {
                () if !is_sure => "Hestia was stopped, so who changed it is unknown",
                () if was_displaced && change.wanted.is_some() => "another file has its name now",
                () => "it has been changed since",
            };
            self.left.insert(path.to_owned(), reason.into());
            self.blocked.extend((is_sure && was_displaced).then(|| (path.to_owned(), reason.into())));
            self.unrestored.extend(contents(before).map(|hash| (path.to_owned(), hash)));
        }
    }

    fn leave(&mut self, path: &Path, reason: &str) {
        let wanted = self.due.remove(path).and_then(|change| contents(change.wanted));
        self.unrestored.extend(wanted.map(|hash| (path.to_owned(), hash)));
        self.left.insert(path.to_owned(), reason.into());
    }

    pub fn block(&mut self, path: &Path, reason: &str) {
        self.leave(path, reason);
        self.blocked.insert(path.to_owned(), reason.into());
    }

    /// Leaves the folders that would not be empty, and what would have no folder to go into.
    fn check_places(&mut self) {
        for (path, Change { now, wanted }) in self.due.clone().into_iter().rev() {
            let stays = |entry: std::fs::DirEntry| self.due.get(&entry.path()).is_none_or(|it| it.wanted.is_some());
            if is_folder(now) && !is_folder(wanted) && path.read_dir().into_iter().flatten().flatten().any(stays) {
                let settle = if wanted.is_some() { Self::block } else { Self::leave };
                settle(self, &path, "other files are in it now");
            }
        }
        for (path, _) in self.due.clone().into_iter().filter(|(_, change)| change.wanted.is_some()) {
            let is_in_the_way = |folder: &Path| match self.due.get(folder) {
                Some(change) => contents(change.wanted).is_some(),
                None => folder.symlink_metadata().is_ok_and(|facts| !facts.is_dir()),
            };
            if path.ancestors().skip(1).any(is_in_the_way) {
                self.block(&path, "its folder is now a file or a link");
            }
        }
    }

    /// Removes no file, and overwrites none that has the contents of one that cannot be put back.
    fn spare(&mut self) {
        let lost: HashSet<_> = self.unrestored.values().copied().collect();
        for (path, change) in self.due.clone() {
            if change.destroys().is_some_and(|hash| contents(change.wanted).is_none() || lost.contains(&hash)) {
                self.leave(&path, "it may hold what cannot be put back");
            }
        }
        self.check_places();
    }
}
