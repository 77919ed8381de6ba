//! Moving, copying and deleting whole files. None overwrites anything.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Arguments, ToolContext};
use crate::base::protocol::{Action, Effect};

/// Move or rename a file.
#[derive(Deserialize, JsonSchema)]
pub struct MoveFile {
    /// Its present name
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
fn destination(cx: &ToolContext, from: &Path, to: &str) -> Result<PathBuf> {
    let mut path = cx.workspace.resolve(to)?;
    if path.is_dir() || to.ends_with(std::path::is_separator) {
        path.push(from.file_name().unwrap_or_default());
    }
    if path.symlink_metadata().is_ok() {
        let kept = path.with_file_name(from.file_name().unwrap_or_default());
        let [taken, free] = [&path, &kept].map(|own| cx.workspace.relative(own));
        let advice = if kept.symlink_metadata().is_err() { format!(", such as {free}") } else { String::new() };
        bail!("{taken} already exists; choose another name{advice}");
    }
    Ok(path)
}

/// Makes room at `to`, which may have been taken while the user was being asked.
fn prepare(to: &Path) -> Result<()> {
    ensure!(to.symlink_metadata().is_err(), "the new name has just been taken");
    Ok(std::fs::create_dir_all(to.parent().unwrap_or(to))?)
}

impl Arguments for MoveFile {
    const NAME: &str = "move_file";

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        cx.locate(&self.from)?;
        let from = cx.workspace.resolve_entry(&self.from)?;
        ensure!(!cx.workspace.holds_home(&from), "{} holds Hestia's own folder, which tools may not move", self.from);
        let to = destination(cx, &from, &self.to)?;
        let report = format!("Moved {} to {}.", self.from, cx.workspace.relative(&to));
        let effects = vec![Effect::Move { from: from.clone(), to: to.clone() }];
        let run = move || anyhow::Ok(std::fs::rename(from, prepare(&to).map(|()| &to)?)?);
        Ok(Action {
            effects,
            run: Box::new(move |_| run().with_context(|| format!("cannot move {}", self.from)).map(|()| report)),
        })
    }
}

impl Arguments for CopyFile {
    const NAME: &str = "copy_file";

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        let from = cx.locate(&self.from)?;
        ensure!(from.is_file(), "{} is not a file; copy a folder with a terminal command", self.from);
        let to = destination(cx, &from, &self.to)?;
        let report = format!("Copied {} to {}.", self.from, cx.workspace.relative(&to));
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
}

impl Arguments for DeleteFile {
    const NAME: &str = "delete_file";

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        cx.locate(&self.path)?;
        let path = cx.workspace.resolve_entry(&self.path)?;
        ensure!(path.is_symlink() || path.is_file(), "{} is not a file", self.path);
        let effects = vec![Effect::Remove(path.clone())];
        let run = move || {
            std::fs::remove_file(path)
                .with_context(|| format!("cannot delete {}", self.path))
                .map(|()| format!("Deleted {}.", self.path))
        };
        Ok(Action { effects, run: Box::new(move |_| run()) })
    }
}
