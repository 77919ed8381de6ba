//! A home and a cache that a program in the sandbox can write in.
//!
//! The home lasts for one command, so that nothing left in it runs with a later one. It has a link to all that the user's has.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::base::os;

/// Programs make folders of their own in these.
const SHARED: [&str; 5] = [".cache", ".config", ".local", ".local/share", ".local/state"];

fn mirror(real: &Path, own: &Path, inner: &Path) -> Result<()> {
    std::fs::create_dir_all(own.join(inner))?;
    for entry in real.join(inner).read_dir().into_iter().flatten().flatten() {
        let name = inner.join(entry.file_name());
        match SHARED.iter().any(|shared| name == Path::new(shared)) {
            true => mirror(real, own, &name)?,
            false => os::symlink(entry.path(), own.join(name))?,
        }
    }
    Ok(())
}

/// Makes `own` the command's home.
pub fn give(command: &mut Command, own: &Path, cache: &Path) -> Result<()> {
    let real = dirs::home_dir().unwrap_or_default();
    mirror(&real, own, Path::new(""))?;
    // Models that have been downloaded stay in reach.
    if std::env::var_os("HF_HOME").is_none() {
        let usual = std::env::var_os("XDG_CACHE_HOME").map_or(real.join(".cache"), PathBuf::from);
        command.env("HF_HOME", usual.join("huggingface"));
    }
    command.env("HOME", own).env("XDG_CACHE_HOME", cache).env("MPLCONFIGDIR", cache.join("matplotlib"));
    Ok(())
}

/// A word on what a command has left in its home that is no setting or cache, and so may be a result.
pub fn left_behind(own: &Path) -> Option<String> {
    let entries = own.read_dir().ok()?.flatten().filter(|entry| !entry.path().is_symlink());
    let names =
        entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).filter(|name| !name.starts_with('.'));
    let names = crate::base::text::first_few(names.collect::<Vec<_>>().iter(), 5).join(", ");
    (!names.is_empty())
        .then(|| format!("\n[Not kept, since ~ is a temporary home here: {names}. Write in the folder.]\n"))
}

/// `PATH` with the active Python environment's programs first.
pub fn path_with_environment() -> Option<std::ffi::OsString> {
    let programs = PathBuf::from(std::env::var_os("VIRTUAL_ENV")?).join(if cfg!(windows) { "Scripts" } else { "bin" });
    let path = std::env::var_os("PATH")?;
    std::env::join_paths([programs].into_iter().chain(std::env::split_paths(&path))).ok()
}
