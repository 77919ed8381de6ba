//! Adding and changing skills. Every version's files are kept, so nothing that replaces one loses it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::file::texts;
use super::{CASES, GUIDE, SHIPPED, STEPS, Skill, SkillSet, Skills, main_files, stem};
use crate::base::config::{private_file, private_folder, replace};
use crate::base::os::{self, Resolved};
use crate::base::store::{SkillState, Version, VersionStatus};
use crate::base::text;

const MAX_BYTES: u64 = 100_000_000;
const MAX_FILES: usize = 5000;

/// A skill's files by their paths. The main one has its usual name.
pub type Files = BTreeMap<String, Vec<u8>>;

fn folder_files(folder: &Path) -> Result<Files> {
    let (mut files, mut bytes) = (Files::new(), 0);
    let mut walk = ignore::WalkBuilder::new(folder);
    walk.standard_filters(false)
        .filter_entry(|entry| ![".git", "__pycache__"].iter().any(|name| entry.file_name() == *name));
    for entry in walk.build().flatten().filter(|entry| entry.path().is_file()) {
        bytes += entry.path().metadata()?.len();
        ensure!(
            bytes <= MAX_BYTES && files.len() < MAX_FILES,
            "{} has over {} or {MAX_FILES} files. Give the skill a folder of its own",
            folder.display(),
            text::size(MAX_BYTES)
        );
        files.insert(os::slashed(entry.path().strip_prefix(folder)?), std::fs::read(entry.path())?);
    }
    Ok(files)
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    if std::fs::read(path).is_ok_and(|old| old == bytes) {
        return Ok(());
    }
    replace(path, bytes)?;
    let mode = if bytes.starts_with(b"#!") { 0o700 } else { 0o600 };
    Ok(os::set_mode(path, mode)?)
}

fn digest(files: &Files) -> String {
    let each: Vec<_> = files.iter().map(|(name, bytes)| (name, xxhash_rust::xxh3::xxh3_128(bytes))).collect();
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(format!("{each:?}").as_bytes()))
}

impl Skill {
    fn main_name(&self) -> &'static str {
        if self.program().is_ok() { STEPS } else { GUIDE }
    }

    /// Whether its folder is for it alone.
    fn has_folder(&self) -> bool {
        stem(self.folder()) != "skills"
            && (self.program().is_err() || stem(self.folder()) == self.name || self.path.ends_with(STEPS))
    }

    pub fn files(&self) -> Result<Files> {
        let own = self.path.file_name().unwrap_or_default().to_string_lossy();
        let mut files = match () {
            () if self.is_built_in() => {
                let prefix = format!("{}/", self.name);
                let own = SHIPPED.iter().filter_map(|(path, text)| {
                    Some((path.strip_prefix(&prefix)?.to_owned(), text.as_bytes().to_vec()))
                });
                return Ok(own.collect());
            }
            () if self.has_folder() => folder_files(self.folder())?,
            () => {
                let steps = self.program().into_iter().flat_map(|program| &program.steps);
                let named = steps.flat_map(|step| {
                    step.input.get("format").into_iter().flat_map(texts).chain(step.python_script.as_deref())
                });
                named
                    .chain([CASES])
                    .filter_map(|name| Some((name.to_owned(), self.file(name).ok()?.into_bytes())))
                    .collect()
            }
        };
        files.remove(own.as_ref());
        files.insert(self.main_name().into(), std::fs::read(&self.path)?);
        Ok(files)
    }
}

impl Skills {
    fn kept(&self, name: &str, number: u32) -> PathBuf {
        self.folder.join(".versions").join(name).join(number.to_string())
    }

    /// Gives the new version's number.
    fn keep(&self, name: &str, files: &Files, note: &str, status: VersionStatus) -> Result<u32> {
        private_folder(&self.folder)?;
        let lock = private_file(&self.folder.join(".lock"))?;
        lock.lock()?;
        let (versions, digest) = (self.store.versions(name)?, digest(files));
        let latest = versions.iter().rfind(|version| version.status == status);
        if let Some(same) = latest.filter(|latest| latest.digest == digest && status == VersionStatus::Applied) {
            return Ok(same.number);
        }
        let first = versions.last().map_or(1, |last| last.number + 1);
        let number = (first..).find(|number| !self.kept(name, *number).exists()).unwrap_or(first);
        files.iter().try_for_each(|(path, bytes)| write(&self.kept(name, number).join(path), bytes))?;
        let (note, time) = (note.to_owned(), text::stamp(jiff::Timestamp::now()));
        self.store.save_version(name, &Version { number, digest, note, status, time }).map(|()| number)
    }

    /// The number of the version that is on disk. A change by hand becomes one here.
    pub fn version(&self, skill: &Skill) -> Result<u32> {
        let note = if skill.is_built_in() { "built in" } else { "as found in the folder" };
        self.keep(&skill.name, &skill.files()?, note, VersionStatus::Applied)
    }

    /// Puts `files` in the place of `old`, or else in a new folder.
    fn place(&self, name: &str, old: Option<&Skill>, files: &Files) -> Result<Skill> {
        let main = if files.contains_key(STEPS) { STEPS } else { GUIDE };
        let old = old.filter(|old| !old.is_built_in());
        let stays = old.filter(|old| old.has_folder() || old.main_name() == main && files.len() == 1);
        let path = match stays {
            Some(old) if old.main_name() == main => old.path.clone(),
            Some(old) => old.folder().join(main),
            None => {
                let names = (1..).map(|n| if n == 1 { name.to_owned() } else { format!("{name}-{n}") });
                let mut free =
                    names.filter(|name| !super::PARTS.contains(&name.as_str())).map(|name| self.folder.join(name));
                free.find(|folder| !folder.exists()).unwrap_or_default().join(main)
            }
        };
        let (folder, stale) =
            (path.parent().unwrap_or(&path), stays.filter(|old| old.has_folder()).map(Skill::files).transpose()?);
        for (name, bytes) in files {
            write(&if name == main { path.clone() } else { folder.join(name) }, bytes)?;
        }
        let stale = stale
            .into_iter()
            .flatten()
            .filter(|(name, _)| !files.contains_key(name))
            .map(|(name, _)| folder.join(name));
        for gone in stale.chain(old.map(|old| old.path.clone())).filter(|gone| *gone != path && gone.exists()) {
            std::fs::remove_file(gone)?;
        }
        self.read(&path)
    }

    /// The same, with a version for each.
    pub fn install(&self, name: &str, old: Option<&Skill>, files: &Files, note: &str) -> Result<Skill> {
        old.map(|old| self.version(old)).transpose()?;
        let skill = self.place(name, old, files)?;
        self.keep(name, &skill.files()?, note, VersionStatus::Applied).map(|_| skill)
    }

    /// Copies in the skills of a file or a folder, and makes them active. If one is broken, none is added.
    pub fn add(&self, path: &Path) -> Result<Vec<Skill>> {
        let path = path.resolved().with_context(|| format!("Cannot find {}", path.display()))?;
        let paths = if path.is_dir() { main_files(&path, 1) } else { vec![path.clone()] };
        ensure!(!paths.is_empty(), "{} has no SKILL.md and no .yaml file", path.display());
        let (mut shelf, mut new) = (self.load()?, Vec::new());
        for path in &paths {
            let skill = self.read(path)?;
            ensure!(
                new.iter().all(|(other, ..): &(Skill, _, _)| other.name != skill.name),
                "Two of them are named {}. Rename one",
                skill.name
            );
            let old = shelf.skills.iter().position(|old| old.name == skill.name).map(|at| shelf.skills.remove(at));
            shelf.cycle(&skill).map_or(Ok(()), |cycle| bail!("{}: {cycle}", path.display()))?;
            shelf.skills.push(skill.clone());
            new.push((skill.clone(), skill.files()?, old));
        }
        let add = |(skill, files, old): (Skill, Files, Option<Skill>)| {
            let skill = self.install(&skill.name, old.as_ref(), &files, "added")?;
            self.store.set_skill_state(&skill.name, SkillState::Active)?;
            Ok(Skill { state: SkillState::Active, ..skill })
        };
        new.into_iter().map(add).collect()
    }

    /// Writes a new skill of steps, as a draft.
    pub fn create(&self, name: &str, text: &str, note: &str) -> Result<Skill> {
        self.store.set_skill_state(name, SkillState::Draft)?;
        self.install(name, None, &Files::from([(STEPS.into(), text.into())]), note)
    }

    /// The same, of instructions.
    pub fn create_guide(&self, name: &str, text: &str, note: &str) -> Result<Skill> {
        self.store.set_skill_state(name, SkillState::Draft)?;
        self.install(name, None, &Files::from([(GUIDE.into(), text.into())]), note)
    }

    /// Keeps another text for a skill, which stays as it is. Any earlier proposal is dropped.
    pub fn propose(&self, skill: &Skill, text: &str, note: &str) -> Result<u32> {
        self.decline(skill)?;
        let mut files = skill.files()?;
        files.insert(skill.main_name().into(), text.into());
        self.keep(&skill.name, &files, note, VersionStatus::Proposed)
    }

    /// The change that waits for the user, unless the skill has been changed since.
    pub fn proposal(&self, skill: &Skill) -> Result<Option<Version>> {
        self.version(skill)?;
        Ok(self.store.versions(&skill.name)?.pop().filter(|last| last.status == VersionStatus::Proposed))
    }

    pub fn decline(&self, skill: &Skill) -> Result<bool> {
        let waiting = self.proposal(skill)?.map(|version| Version { status: VersionStatus::Declined, ..version });
        waiting.iter().try_for_each(|version| self.store.save_version(&skill.name, version)).map(|()| waiting.is_some())
    }

    /// Makes a skill active, with the change that waits if there is one.
    pub fn activate(&self, skill: &Skill) -> Result<()> {
        if let Some(version) = self.proposal(skill)? {
            let files = folder_files(&self.kept(&skill.name, version.number))?;
            self.place(&skill.name, Some(skill), &files)?;
            self.store.save_version(&skill.name, &Version { status: VersionStatus::Applied, ..version })?;
        }
        self.store.set_skill_state(&skill.name, SkillState::Active)
    }

    pub fn files_of(&self, name: &str, number: u32) -> Result<Files> {
        folder_files(&self.kept(name, number))
    }

    /// The main file of a version.
    pub fn text_of(&self, name: &str, number: u32) -> Result<String> {
        let main = [STEPS, GUIDE].map(|main| self.kept(name, number).join(main)).into_iter().find(|path| path.exists());
        super::read(
            &main
                .with_context(|| format!("{name} has no version {number}. `hestia skill history {name}` lists them"))?,
        )
    }

    /// Brings back a version, or the one before this, as a new one. Gives the number of the one that came back.
    pub fn roll_back(&self, shelf: &SkillSet, name: &str, number: Option<u32>) -> Result<u32> {
        // A file that an edit has broken is what most needs to go back.
        let broken = shelf.broken.iter().find(|one| one.name() == name && shelf.get(name).is_none());
        let last = self.store.versions(name)?.into_iter().rfind(|version| version.status == VersionStatus::Applied);
        let skill = &match broken.zip(last) {
            Some((broken, last)) => {
                let kept = self.kept(name, last.number).join(if super::is_guide(&broken.path) { GUIDE } else { STEPS });
                Skill { name: name.to_owned(), path: broken.path.clone(), ..self.read(&kept)? }
            }
            None => shelf.find(name)?.clone(),
        };
        let (name, now) = (&skill.name, self.version(skill)?);
        let applied: Vec<_> =
            self.store.versions(name)?.into_iter().filter(|version| version.status == VersionStatus::Applied).collect();
        // After a rollback, the next one goes on from where that led.
        let first = applied.iter().find(|version| Some(&version.digest) == applied.last().map(|last| &last.digest));
        let earlier = applied
            .iter()
            .rev()
            .map(|version| version.number)
            .find(|number| *number < first.map_or(now, |first| first.number));
        let number = number.or(earlier).with_context(|| format!("{name} has no earlier version"))?;
        self.text_of(name, number)?;
        let is_applied = applied.iter().any(|version| version.number == number);
        ensure!(
            is_applied,
            "Version {number} of {name} was only proposed. `hestia skill approve {name}` applies a proposal"
        );
        let files = folder_files(&self.kept(name, number))?;
        self.install(name, Some(skill), &files, &format!("back to version {number}")).map(|_| number)
    }
}
