//! Where things are kept.

use std::fs::File;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::base::os;

const ACTIVE: &str = "active_profile";
const STAGED: &str = "profile-";
const STAGING_LOCK: &str = "staging.lock";
const MAX_LINKS: usize = 40;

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
        let first = Self { profile: home.clone(), home, models, user: Self::user_name(user.unwrap_or(""))? };
        match profile.filter(|name| !name.is_empty()) {
            Some(name) => first.of_profile(name),
            None => first
                .of_profile(&first.active()?)
                .with_context(|| format!("Correct or delete {}", first.home.join(ACTIVE).display())),
        }
    }

    pub fn of_profile(&self, name: &str) -> Result<Self> {
        Ok(match plain_name(name, "profile")? {
            "" | "default" => self.at(&self.home),
            name => self.at(&self.home.join("profiles").join(name)),
        })
    }

    /// With the profile in another folder.
    pub fn at(&self, profile: &Path) -> Self {
        Self { profile: profile.to_owned(), ..self.clone() }
    }

    /// The profile's.
    pub fn name(&self) -> String {
        let own = self.profile.file_name().filter(|_| self.profile != self.home);
        own.map_or("default".into(), |name| name.to_string_lossy().into_owned())
    }

    /// The name that `profile use` was last given.
    pub fn active(&self) -> Result<String> {
        let path = Some(self.home.join(ACTIVE)).filter(|path| path.exists());
        Ok(path.map(|path| super::read(&path)).transpose()?.unwrap_or_default().trim().to_owned())
    }

    pub fn activate(&self) -> Result<()> {
        super::replace(&self.home.join(ACTIVE), self.name().as_bytes())
    }

    /// In lower case, since some file systems would give Ann and ann one folder.
    pub fn user_name(name: &str) -> Result<String> {
        Ok(plain_name(name, "user")?.to_lowercase())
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

    pub fn rules(&self) -> PathBuf {
        self.profile.join("rules.toml")
    }

    pub fn hooks(&self) -> PathBuf {
        self.profile.join("hooks.toml")
    }

    /// What commands keep from one run to the next, for each workspace apart.
    pub fn command_cache(&self, workspace: &Path) -> PathBuf {
        let key = xxhash_rust::xxh3::xxh3_64(workspace.as_os_str().as_encoded_bytes());
        self.own().join(format!("cache/commands/{key:016x}"))
    }

    pub fn skills(&self) -> PathBuf {
        self.own().join("skills")
    }

    pub fn mcp(&self) -> PathBuf {
        self.profile.join("mcp.json")
    }

    /// Where pages from the web are kept.
    pub fn saved_pages(&self) -> PathBuf {
        self.own().join("library")
    }

    pub fn checkpoints(&self) -> PathBuf {
        self.own().join("checkpoints")
    }

    /// Takes from others what a person or an editor has let them see of the home.
    pub fn secure(&self) {
        let files = ["MEMORY.md", "USER.md"].map(|name| self.memories().join(name));
        let known = [
            self.home.clone(),
            self.profile.clone(),
            self.memories(),
            self.config(),
            self.rules(),
            self.mcp(),
            self.profile.join("SOUL.md"),
        ];
        for path in known.into_iter().chain(files) {
            let mode = path.metadata().map_or(0, |facts| os::mode(&facts));
            // A sticky folder is meant to be shared, and what is not ours cannot be changed.
            if mode & 0o077 != 0 && mode & 0o1000 == 0 {
                drop(os::set_mode(&path, mode & 0o700));
            }
        }
    }

    /// The workspace of somebody who may not use the server's.
    pub fn guest_room(&self) -> PathBuf {
        self.own().join("workspace")
    }

    /// The server's socket, and other things that last only while it runs.
    pub fn running(&self) -> PathBuf {
        self.profile.join("run")
    }

    /// Where the files of chat messages wait for their answer.
    pub fn arrivals(&self) -> PathBuf {
        self.profile.join("cache/arrivals")
    }

    pub fn token(&self) -> PathBuf {
        self.profile.join("secrets/server")
    }

    pub fn logs(&self) -> PathBuf {
        self.profile.join("logs")
    }

    /// Where an import keeps what it could not merge.
    pub fn conflicts(&self) -> PathBuf {
        self.own().join("conflicts")
    }

    pub fn backups(&self) -> PathBuf {
        self.profile.join("backups")
    }

    /// Waits until nothing else is writing or changing a backup, and keeps it so.
    pub fn lock_backups(&self) -> Result<File> {
        let lock = self.lock("backups")?;
        lock.lock()?;
        Ok(lock)
    }

    /// A folder on the home's disk for a copy of a profile. It is gone with its handles, unless it is renamed.
    pub fn staging(&self) -> Result<(tempfile::TempDir, File)> {
        let cache = self.home.join("cache");
        private_folder(&cache)?;
        let lock = private_file(&cache.join(STAGING_LOCK))?;
        lock.lock_shared()?;
        Ok((tempfile::Builder::new().prefix(STAGED).tempdir_in(cache)?, lock))
    }

    /// Removes the copies that a killed import or export has left, which forgetting would not reach.
    pub fn clear_staging(&self) {
        let entries = self.home.join("cache").read_dir().into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(STAGED)) {
            if private_file(&entry.path().with_file_name(STAGING_LOCK)).is_ok_and(|lock| lock.try_lock().is_ok()) {
                drop(std::fs::remove_dir_all(entry.path()));
            }
        }
    }

    /// A file to lock.
    pub fn lock(&self, name: &str) -> Result<File> {
        let folder = self.profile.join("cache/locks");
        private_folder(&folder)?;
        Ok(private_file(&folder.join(name))?)
    }

    pub fn database(&self) -> PathBuf {
        self.profile.join("state.db")
    }

    pub fn snapshots(&self) -> PathBuf {
        self.profile.join("cache/kv")
    }

    pub fn findings(&self) -> PathBuf {
        self.profile.join("cache/kernels.json")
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
    os::unfit_name(name, Path::new("")).map_or(Ok(name), |cause| bail!("{name:?} cannot name a {kind}: {cause}."))
}

/// Creates a folder, and any missing parents, for its owner alone.
pub fn private_folder(path: &Path) -> Result<()> {
    let advice = || format!("Cannot create {}. Check its permissions and the free disk space", path.display());
    os::create_private_folder(path).with_context(advice)
}

/// Opens a file for writing without emptying it. A new one is for its owner alone.
pub fn private_file(path: &Path) -> std::io::Result<File> {
    os::private_options().write(true).create(true).truncate(false).open(path)
}

/// `path`, with the user's home folder for a leading `~`.
pub fn expand_home(path: &str) -> PathBuf {
    Path::new(path).strip_prefix("~").ok().zip(dirs::home_dir()).map_or(path.into(), |(rest, home)| home.join(rest))
}

/// `path` with every link followed, dangling ones too, and every `..` applied.
pub fn real_path(path: &Path) -> Result<PathBuf> {
    follow(path, &mut 0).map(os::respelled)
}

fn follow(path: &Path, links: &mut usize) -> Result<PathBuf> {
    let mut real = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(real.pop()),
            Component::CurDir => {}
            part => real.push(part),
        }
        if let Ok(target) = real.read_link() {
            *links += 1;
            ensure!(*links <= MAX_LINKS, "{} is a loop of links", path.display());
            real.pop();
            real = follow(&real.join(target), links)?;
        }
    }
    Ok(real)
}
