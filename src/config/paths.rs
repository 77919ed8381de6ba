//! Where things are kept.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

#[derive(Clone, Debug)]
pub struct Paths {
    /// The folder that holds every profile.
    pub home: PathBuf,
    pub profile: PathBuf,
    /// Shared by all profiles.
    pub models: PathBuf,
    /// Whose sessions and memories these are. Empty for the profile's owner.
    pub user: String,
}

impl Paths {
    pub fn from_env(profile: Option<&str>, user: Option<&str>) -> Result<Self> {
        let folder = |variable: &str, default: Option<PathBuf>| -> Result<PathBuf> {
            let set = std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from);
            let path = set.or(default).with_context(|| format!("There is no home folder. Set {variable}."))?;
            Ok(std::path::absolute(path)?)
        };
        let home = folder("HESTIA_HOME", dirs::home_dir().map(|home| home.join(".hestia")))?;
        let models = folder("HESTIA_MODELS", dirs::cache_dir().map(|cache| cache.join("hestia/models")))?;
        let profile = match profile {
            None | Some("" | "default") => home.clone(),
            Some(name) => home.join("profiles").join(plain_name(name, "profile")?),
        };
        // In lower case, since some file systems would give Ann and ann one folder.
        Ok(Self { home, profile, models, user: plain_name(user.unwrap_or(""), "user")?.to_lowercase() })
    }

    /// The folder of the user's own files.
    fn own(&self) -> PathBuf {
        if self.user.is_empty() { self.profile.clone() } else { self.profile.join("users").join(&self.user) }
    }

    pub fn memories(&self) -> PathBuf {
        self.own().join("memories")
    }

    /// What the user has typed into chats.
    pub fn typed(&self) -> PathBuf {
        self.own().join("history.txt")
    }

    pub fn config(&self) -> PathBuf {
        self.profile.join("config.toml")
    }

    pub fn database(&self) -> PathBuf {
        self.profile.join("state.db")
    }

    pub fn snapshots(&self) -> PathBuf {
        self.profile.join("cache/kv")
    }

    pub fn results(&self) -> PathBuf {
        self.own().join("cache/results")
    }
}

fn plain_name<'a>(name: &'a str, kind: &str) -> Result<&'a str> {
    ensure!(
        name.len() <= 64 && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c)),
        "{name:?} cannot name a {kind}. Use up to 64 letters, digits, hyphens and underscores."
    );
    Ok(name)
}

/// Creates a folder, and any missing parents, for its owner alone.
pub fn private_folder(path: &Path) -> Result<()> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    let advice = || format!("Cannot create {}. Check its permissions and the free disk space", path.display());
    builder.recursive(true).create(path).with_context(advice)
}
