//! Taking back the changes of a turn.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::tree::{self, Entry, Kind, State};
use super::{Checkpoints, Index, Record, blobs, differences, load, save};
use crate::config::real_path;

/// Paths are relative to the workspace where they are in it.
#[derive(Debug, Default, Serialize)]
pub struct Undone {
    pub session: String,
    pub restored: BTreeSet<String>,
    pub removed: BTreeSet<String>,
    /// What was left as it is, each with the reason.
    pub kept: BTreeMap<String, String>,
}

const EDITED: &str = "it has been changed since";

fn state(path: &Path) -> Option<State> {
    let state = Entry::new(path.to_owned(), &path.symlink_metadata().ok()?)?.state;
    Some(State { hash: blobs::digest(path, state.kind, &mut std::io::sink()).map_or(0, |(hash, _)| hash), ..state })
}

fn set_mode(path: &Path, mode: u32) -> Result<()> {
    Ok(std::fs::set_permissions(path, PermissionsExt::from_mode(mode))?)
}

fn is_folder(state: Option<State>) -> bool {
    state.is_some_and(|state| state.kind == Kind::Folder)
}

impl Checkpoints {
    /// Takes back the last turn that changed anything here. `force` also takes back what has been changed since,
    /// and goes on from an undo that left such files alone.
    pub fn undo(&self, force: bool) -> Result<Option<Undone>> {
        let lock = self.lock()?;
        ensure!(lock.try_lock().is_ok(), "Hestia is changing files right now. Wait for it, then undo.");
        let is_own =
            |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&self.key()));
        let (mut undone, mut turn) = (Undone::default(), None);
        for path in self.files("record").into_iter().filter(is_own).rev() {
            let mut record: Record = load(&path)
                .with_context(|| format!("{} is damaged. Delete it to undo earlier turns", path.display()))?;
            if record.is_leftover && !force {
                continue;
            }
            if *turn.get_or_insert((record.session.clone(), record.turn)) != (record.session.clone(), record.turn) {
                break;
            }
            undone.session = record.session.clone();
            let left = self.take_back(&mut record, force, &mut undone)?;
            record.before.retain(|entry| left.contains(&entry.name));
            record.after.iter_mut().for_each(|after| after.retain(|entry| left.contains(&entry.name)));
            if left.is_empty() {
                std::fs::remove_file(path)?
            } else {
                save(&path, &Record { is_leftover: true, ..record })?
            }
        }
        undone.restored.retain(|name| !undone.kept.contains_key(name));
        Ok(turn.map(|_| undone))
    }

    /// Gives the names of what it leaves.
    fn take_back(&self, record: &mut Record, force: bool, undone: &mut Undone) -> Result<BTreeSet<Vec<u8>>> {
        // After a crash, the action's changes cannot be told from later ones, but nothing is lost by bringing back what is gone.
        let is_sure = record.after.is_some();
        if !is_sure {
            let roots: Vec<_> = record.roots.iter().map(|root| tree::path(root).to_owned()).collect();
            let [before, after] = differences(&record.before, &self.present(&roots, &Index::new())?);
            (record.before, record.after) = (before, Some(after));
        }
        let mut changes: BTreeMap<&Path, [Option<State>; 2]> = BTreeMap::new();
        for (side, entries) in [&record.before].into_iter().chain(&record.after).enumerate() {
            entries
                .iter()
                .for_each(|entry| changes.entry(tree::path(&entry.name)).or_default()[side] = Some(entry.state));
        }
        let (mut left, mut due) = (BTreeMap::new(), Vec::new());
        for (path, [before, after]) in changes {
            let is_reached = path.parent().is_some_and(|folder| real_path(folder).is_ok_and(|real| real == folder));
            let now = is_reached.then(|| state(path)).flatten();
            match () {
                () if now == before => {}
                () if !force && !is_sure && now.is_some() => {
                    drop(left.insert(path, "Hestia was stopped, so who changed it is unknown".to_owned()))
                }
                () if !force && now != after => drop(left.insert(path, EDITED.to_owned())),
                () => due.push((path, before, now)),
            }
            if is_folder(now) && due.last().is_some_and(|last| last.0 == path) {
                drop(set_mode(path, 0o700 | now.map_or(0, |state| state.mode)));
            }
        }
        let mut fail =
            |path, done: Result<()>| done.err().map(|error| left.insert(path, format!("{error:#}"))).is_some();
        let mut failed = BTreeSet::new();
        // What is in the way goes first, from the inside out. A file that replaces a file does so in one step.
        for (path, before, now) in due
            .iter()
            .rev()
            .filter(|(_, before, now)| now.is_some() && (before.is_none() || is_folder(*before) != is_folder(*now)))
        {
            let checked = before.map_or(Ok(()), |state| self.check_copy(state));
            let remove = |()| {
                if is_folder(*now) {
                    std::fs::remove_dir(path).context("other files are in it now")
                } else {
                    Ok(std::fs::remove_file(path)?)
                }
            };
            failed.extend(fail(*path, checked.and_then(remove)).then_some(*path));
        }
        for (path, state) in due.iter().filter_map(|(path, before, _)| Some((*path, (*before)?))) {
            if !failed.contains(path) && fail(path, self.put_back(path, state)) {
                failed.insert(path);
            }
        }
        for (path, before, _) in due.iter().rev().filter(|(path, ..)| !failed.contains(path)) {
            if let Some(folder) = before.filter(|state| state.kind == Kind::Folder) {
                fail(*path, set_mode(path, folder.mode));
            }
            let name = self.name(path);
            let was_restored = undone.restored.remove(&name);
            undone.removed.remove(&name);
            if before.is_some() { &mut undone.restored } else { &mut undone.removed }
                .extend((before.is_some() || !was_restored).then_some(name));
        }
        undone.kept.extend(left.iter().map(|(path, reason)| (self.name(path), reason.clone())));
        Ok(left.into_keys().map(|path| path.as_os_str().as_encoded_bytes().to_vec()).collect())
    }

    fn name(&self, path: &Path) -> String {
        path.strip_prefix(&self.workspace)
            .ok()
            .filter(|rest| *rest != Path::new(""))
            .unwrap_or(path)
            .display()
            .to_string()
    }

    fn check_copy(&self, state: State) -> Result<()> {
        let hash = || blobs::digest(&self.blobs().path(state.hash), Kind::File, &mut std::io::sink());
        ensure!(
            state.kind == Kind::Folder || hash().is_ok_and(|(hash, _)| hash == state.hash),
            "its copy is missing or damaged"
        );
        Ok(())
    }

    fn put_back(&self, path: &Path, state: State) -> Result<()> {
        let (folder, copy) = (path.parent().unwrap_or(path), self.blobs().path(state.hash));
        ensure!(real_path(folder)? == folder, "its folder is now a link");
        self.check_copy(state)?;
        std::fs::create_dir_all(if state.kind == Kind::Folder { path } else { folder })?;
        let make = |draft: &Path| match state.kind {
            Kind::Link => std::os::unix::fs::symlink(tree::path(&std::fs::read(&copy)?), draft),
            _ => std::fs::copy(&copy, draft)
                .and_then(|_| std::fs::set_permissions(draft, PermissionsExt::from_mode(state.mode))),
        };
        if state.kind != Kind::Folder {
            tempfile::Builder::new().make_in(folder, make)?.persist(path).map_err(|error| error.error)?;
        }
        Ok(())
    }
}
