//! Moving, copying and deleting whole files. None overwrites anything.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::grounding::{follows, one_of, only};
use super::{Arguments, Desk};
use crate::protocol::{Action, Effect, Scene};
use crate::search::{self, words};

/// Move or rename a file.
#[derive(Deserialize, JsonSchema)]
pub struct MoveFile {
    from: String,
    to: String,
}

/// Copy a file.
#[derive(Deserialize, JsonSchema)]
pub struct CopyFile {
    from: String,
    to: String,
}

/// Delete a file.
#[derive(Deserialize, JsonSchema)]
pub struct DeleteFile {
    path: String,
}

/// The unused path that `to` means for `from`: itself, or a place inside it if it is a folder.
fn destination(desk: &Desk, from: &Path, to: &str) -> Result<PathBuf> {
    let mut path = desk.workspace.resolve(to)?;
    if path.is_dir() || to.ends_with('/') {
        path.push(from.file_name().unwrap_or_default());
    }
    ensure!(path.symlink_metadata().is_err(), "{} already exists; choose another name", desk.workspace.relative(&path));
    Ok(path)
}

/// Makes room at `to`, which may have been taken while the user was being asked.
fn prepare(to: &Path) -> Result<()> {
    ensure!(to.symlink_metadata().is_err(), "the new name has just been taken");
    Ok(std::fs::create_dir_all(to.parent().unwrap_or(to))?)
}

/// Whether a request is about what is in a file, not the file itself.
fn is_about_contents(scene: &Scene, name: &str) -> bool {
    follows(&scene.request, "place", name) && !words::says(&scene.request, "whole")
        || words::says(&scene.request, "parts")
}

fn transfers(desk: &Desk, scene: &Scene) -> Vec<Value> {
    let request = &scene.request;
    let unmoved = |name: &&String| !scene.done.iter().any(|done| done["from"] == **name);
    let Some(from) = scene.files.iter().find(unmoved).filter(|from| !is_about_contents(scene, from)) else {
        return Vec::new();
    };
    let extension = Path::new(from).extension().map(|end| format!(".{}", end.to_string_lossy())).unwrap_or_default();
    let said = words::around(request, "target");
    let word = said.iter().rev().find_map(|(_, after)| {
        let mut tokens = after.split_whitespace().map(words::bare);
        tokens
            .find(|token| !token.is_empty() && !words::listed("common", token) && !words::listed("asking", token))
            .filter(|token| !from.ends_with(token))
    });
    let is_folder = |word: &str| {
        word.ends_with('/')
            || words::says(request, "folder")
            || desk.workspace.resolve(word).is_ok_and(|path| path.is_dir())
    };
    let targets = match (scene.new_paths.get(scene.done.len()), word) {
        // A bare new name stays in the file's own folder.
        (Some(path), _) if !path.contains('/') && words::says(request, "renaming") => {
            vec![Path::new(from).with_file_name(path).display().to_string()]
        }
        (Some(path), _) => vec![path.clone()],
        (None, Some(word)) if !words::is_path(word) && is_folder(word) && (scene.named || scene.done.is_empty()) => {
            vec![format!("{}/", word.trim_end_matches('/'))]
        }
        _ if !scene.done.is_empty() => return Vec::new(),
        (None, Some(word)) if word.contains('.') => vec![word.to_owned()],
        (None, Some(word)) if words::says(request, "renaming") => vec![format!("{word}{extension}")],
        (None, Some(word)) => vec![format!("{word}/"), format!("{word}{extension}")],
        (None, None) if words::says(request, "backup") => vec![format!("{from}.bak")],
        (None, None) => return Vec::new(),
    };
    vec![json!({ "from": only(from), "to": one_of(targets) })]
}

impl Arguments for MoveFile {
    const NAME: &str = "move_file";
    const REPEATS: bool = true;

    fn plan(self, desk: &Arc<Desk>) -> Result<Action> {
        desk.locate(&self.from)?;
        let from = desk.workspace.resolve_entry(&self.from)?;
        ensure!(!desk.workspace.holds_home(&from), "{} holds Hestia's own folder, which tools may not move", self.from);
        let to = destination(desk, &from, &self.to)?;
        let report = format!("Moved {} to {}.", self.from, desk.workspace.relative(&to));
        let effects = vec![Effect::Move { from: from.clone(), to: to.clone() }];
        let run = move || anyhow::Ok(std::fs::rename(from, prepare(&to).map(|()| &to)?)?);
        Ok(Action {
            effects,
            run: Box::new(move |_| run().with_context(|| format!("cannot move {}", self.from)).map(|()| report)),
        })
    }

    fn ground(desk: &Desk, scene: &Scene) -> Vec<Value> {
        transfers(desk, scene)
    }
}

impl Arguments for CopyFile {
    const NAME: &str = "copy_file";
    const REPEATS: bool = true;

    fn plan(self, desk: &Arc<Desk>) -> Result<Action> {
        let from = desk.locate(&self.from)?;
        ensure!(from.is_file(), "{} is not a file; copy a folder with a terminal command", self.from);
        let to = destination(desk, &from, &self.to)?;
        let report = format!("Copied {} to {}.", self.from, desk.workspace.relative(&to));
        let effects = vec![Effect::Copy { from: from.clone(), to: to.clone() }];
        let run = move || {
            prepare(&to)?;
            anyhow::Ok(std::fs::copy(from, &to).inspect_err(|_| drop(std::fs::remove_file(&to)))?)
        };
        Ok(Action {
            effects,
            run: Box::new(move |_| run().with_context(|| format!("cannot copy {}", self.from)).map(|_| report)),
        })
    }

    fn ground(desk: &Desk, scene: &Scene) -> Vec<Value> {
        let is_merge = scene.files.len() > 1 && scene.new_paths.len() == 1 && scene.named;
        if is_merge { Vec::new() } else { transfers(desk, scene) }
    }
}

impl Arguments for DeleteFile {
    const NAME: &str = "delete_file";
    const REPEATS: bool = true;

    fn plan(self, desk: &Arc<Desk>) -> Result<Action> {
        desk.locate(&self.path)?;
        let path = desk.workspace.resolve_entry(&self.path)?;
        ensure!(path.is_symlink() || path.is_file(), "{} is not a file", self.path);
        let effects = vec![Effect::Remove(path.clone())];
        let run = move || {
            std::fs::remove_file(path)
                .with_context(|| format!("cannot delete {}", self.path))
                .map(|()| format!("Deleted {}.", self.path))
        };
        Ok(Action { effects, run: Box::new(move |_| run()) })
    }

    /// Only a file that the request names, and names as the thing to go.
    fn ground(desk: &Desk, scene: &Scene) -> Vec<Value> {
        let wanted = super::grounding::items(&scene.request).join(" , ");
        let goes = |name: &&String| {
            let base = name.rsplit('/').next().unwrap_or(name).to_lowercase();
            let picks_lines = || {
                desk.read(name)
                    .is_ok_and(|text| search::terms(&wanted).iter().any(|term| term.is_in(&text) && !term.is_in(name)))
            };
            let as_object = follows(&wanted, "deleting", name) || !scene.done.is_empty() || !picks_lines();
            wanted.to_lowercase().contains(&base) && as_object && !is_about_contents(scene, name)
        };
        scene
            .files
            .iter()
            .filter(|name| desk.locate(name).is_ok())
            .find(goes)
            .map(|name| json!({ "path": only(name) }))
            .into_iter()
            .collect()
    }
}
