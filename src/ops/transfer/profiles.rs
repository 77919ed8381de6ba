//! Making, copying, exporting and importing whole profiles.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::json;

use super::merge::Merge;
use super::snapshot::{self, DATABASE, SETTINGS};
use super::{Ledger, ensure_room};
use crate::agent::mcp;
use crate::agent::schedule::UPKEEP;
use crate::app::App;
use crate::base::archive::{self, Parts};
use crate::base::config::{self, Paths, private_folder, real_path};
use crate::base::protocol::{Cancel, Sink};
use crate::base::secrets;
use crate::base::store::{Profile, Review, Session, SkillState};
use crate::safety::policy::Rules;

#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    Empty,
    Settings,
    All,
}

/// The default one first.
pub fn list(paths: &Paths) -> Vec<Paths> {
    let entries = std::fs::read_dir(paths.home.join("profiles")).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    let others = names.iter().filter_map(|name| paths.of_profile(name).ok());
    let others = others.filter(|other| other.profile.is_dir() && other.profile != paths.home);
    paths.of_profile("default").into_iter().chain(others).collect()
}

pub fn existing(paths: &Paths, name: &str) -> Result<Paths> {
    let found = Some(paths.of_profile(name)?).filter(|found| found.profile == found.home || found.profile.is_dir());
    found.with_context(|| format!("There is no profile {name}. `hestia profile list` shows them"))
}

fn settle(staged: &Path, paths: &Paths) -> Result<()> {
    private_folder(paths.profile.parent().unwrap_or(&paths.home))?;
    std::fs::rename(staged, &paths.profile).with_context(|| format!("Cannot make {}", paths.profile.display()))?;
    paths.secure();
    Ok(())
}

/// A copy has no chat platform and no running job, since both would then act twice.
pub fn create(paths: &Paths, name: &str, start: Start) -> Result<Paths> {
    let (new, (staged, _lock)) = (paths.of_profile(name)?, paths.staging()?);
    ensure!(new.profile != new.home && !new.profile.exists(), "There is a profile {name} already. Choose another name");
    let is_setting = |name: &str| SETTINGS.iter().chain(&["secrets"]).any(|part| name.split('/').next() == Some(part));
    snapshot::take(&paths.profile, staged.path(), |name| {
        start == Start::All || start == Start::Settings && is_setting(name)
    })?;
    snapshot::relocate(staged.path(), &real_path(&paths.profile)?.to_string_lossy(), &new.profile)?;
    let copy = paths.at(staged.path());
    if copy.config().exists() {
        config::edit(&copy.config(), |document| {
            document.remove("gateway");
            Ok(())
        })?;
    }
    if copy.database().exists() {
        crate::base::store::Store::open(&copy.database(), "", &mut drop)?.stand_by()?;
    }
    settle(staged.path(), &new).map(|()| new)
}

pub fn delete(paths: &Paths) -> Result<()> {
    ensure!(paths.profile != paths.home, "The default profile holds the others, and cannot be deleted");
    let lock = paths.lock("server")?;
    ensure!(lock.try_lock().is_ok(), "The server of {} is running. Stop it first", paths.name());
    if paths.active()? == paths.name() {
        paths.of_profile("default")?.activate()?;
    }
    // On NFS, a folder with an open file cannot be removed.
    drop(lock);
    std::fs::remove_dir_all(&paths.profile).with_context(|| format!("Cannot delete {}", paths.profile.display()))
}

/// Gives the file, and what has been left out as secret.
pub fn export(app: &App, path: &Path, with_secrets: bool, sink: Sink) -> Result<(PathBuf, Vec<String>)> {
    let (mut parts, (staged, _lock)) = (Parts::new(path, None)?, app.paths.staging()?);
    snapshot::take(&app.paths.profile, staged.path(), |_| true)?;
    let copy = App::open(app.paths.at(staged.path()), true)?;
    let gone = if with_secrets { Vec::new() } else { snapshot::sanitize(&copy, &app.mask())? };
    let about = json!({ "name": app.paths.name(), "folder": real_path(&app.paths.profile)?, "left_out": gone });
    let mut out = GzEncoder::new(&mut parts, Compression::fast());
    let packed = archive::pack(&mut out, "profile", about, &snapshot::files(staged.path(), |_| true)?, sink);
    packed.and_then(|_| Ok(out.finish().map(drop)?)).with_context(|| format!("Cannot write {}", path.display()))?;
    Ok((parts.finish(false)?.remove(0), gone))
}

/// Into the profile that `name` gives, or else the one that it was. One that has nothing yet gets all as it is.
pub fn import(app: &App, path: &Path, name: Option<&str>, sink: Sink) -> Result<(Paths, Ledger)> {
    let (input, total, _) = archive::join(path)?;
    let manifest = archive::verify(GzDecoder::new(input), "profile", total, sink)
        .map_err(|error| anyhow::anyhow!("{} was not imported: {error:#}. Export or copy it again", path.display()))?;
    let (about, mut ledger) = (&manifest.about, Ledger::default());
    let target = app.paths.of_profile(name.or(about["name"].as_str()).unwrap_or_default())?;
    ensure_room(&app.paths.home, 2 * manifest.bytes())?;
    let (staged, _lock) = app.paths.staging()?;
    let place = |name: &str| snapshot::is_kept(name).then(|| (staged.path().join(name), false));
    archive::unpack(GzDecoder::new(archive::join(path)?.0), &manifest, place, sink)?;
    snapshot::relocate(staged.path(), about["folder"].as_str().unwrap_or_default(), &target.profile)?;
    let other = App::open(app.paths.at(staged.path()), true)?;
    other.store(sink)?.check()?;
    let left_out = about["left_out"].as_array().into_iter().flatten().filter_map(|what| what.as_str());
    ledger.not_carried.extend(left_out.map(|what| format!("{what}: the export was without --secrets")));
    let files = snapshot::files(staged.path(), |_| true)?;
    if snapshot::files(&target.profile, |_| true)?.is_empty() {
        let store = other.store(sink)?;
        ledger.count("sessions", true, store.sessions()?.len());
        ledger.count("files", true, files.len());
        drop(store);
        for (name, from) in files {
            let to = target.profile.join(name);
            private_folder(to.parent().unwrap_or(&target.profile))?;
            std::fs::rename(from, to)?;
        }
        return Ok((target, ledger));
    }
    let app = app.elsewhere(target.clone())?;
    merge_settings(&other, &mut Merge::new(app.reopen()?, &mut ledger, sink)?)?;
    for user in other.store(sink)?.users()? {
        merge_user(&other.as_user(&user)?, &mut Merge::new(app.as_user(&user)?, &mut ledger, sink)?, sink)?;
    }
    Ok((target, ledger))
}

fn merge_settings(other: &App, merge: &mut Merge) -> Result<()> {
    fn flatten(key: &str, value: toml::Value, all: &mut Vec<(String, toml::Value)>) {
        match value {
            toml::Value::Table(table) => {
                table.into_iter().for_each(|(name, value)| flatten(&format!("{key}.{name}"), value, all))
            }
            value => all.push((key[1..].to_owned(), value)),
        }
    }
    let mut settings = Vec::new();
    flatten("", toml::Value::Table(config::read(&other.paths.config())?.parse()?), &mut settings);
    // It names providers, so they come first.
    settings.sort_by_key(|(key, _)| key.starts_with("fallback."));
    settings.iter().try_for_each(|(key, value)| merge.setting(key, value))?;
    Rules(other.paths.rules()).load()?.into_iter().try_for_each(|rule| merge.rule(rule))?;
    for (name, settings) in mcp::load(&other.paths.mcp())? {
        let done = settings.and_then(|settings| merge.server(&name, &settings));
        merge.ledger.attempt(&format!("The MCP server {name}"), done);
    }
    let by_entry = |name: &str| {
        let own = name.strip_prefix("users/").and_then(|rest| rest.split_once('/')).map_or(name, |(_, rest)| rest);
        [DATABASE, "config.toml", "rules.toml", "mcp.json"].contains(&name)
            || own.starts_with("memories/")
            || own.starts_with("skills/")
    };
    snapshot::files(&other.paths.profile, |name| !by_entry(name))?
        .iter()
        .try_for_each(|(name, path)| merge.file(name, path))
}

fn merge_user(other: &App, merge: &mut Merge, sink: Sink) -> Result<()> {
    let (from, to) = (other.store(sink)?, merge.memory.store.clone());
    merge.notes(&other.paths.memories(), sink)?;
    let states = from.skill_states()?;
    let usual = |is_learned| if is_learned { SkillState::Draft } else { SkillState::Active };
    merge.skills_in(&other.paths.skills(), |skill| {
        states.get(&skill.name).copied().unwrap_or(usual(skill.learned.is_some()))
    })?;
    for summary in from.sessions()?.into_iter().rev() {
        let session: Session = from.session(&summary.id)?;
        ensure!(session.id.chars().all(char::is_alphanumeric), "The export has a session with a damaged id");
        merge.session(session, &from.times(&summary.id)?)?;
        from.pins(&summary.id)?.iter().try_for_each(|pin| to.pin(&summary.id, pin).map(drop))?;
    }
    let known = to.profiles()?;
    for profile in from.profiles()?.into_iter().filter(|profile| !profile.noted && profile.superseded_by.is_none()) {
        let is_new = !secrets::has_mark(&profile.belief)
            && known.iter().all(|own| (&own.topic, &own.belief) != (&profile.topic, &profile.belief));
        if is_new {
            to.save_profile(&Profile { id: 0, sources: Vec::new(), vector: None, ..profile })?;
        }
        merge.ledger.count("beliefs", is_new, 1);
    }
    let known = to.reviews()?;
    for review in from.reviews()? {
        let is_new = known.iter().all(|own| (&own.session, &own.created_at) != (&review.session, &review.created_at));
        if is_new {
            to.save_review(&Review { id: 0, vector: None, ..review })?;
        }
        merge.ledger.count("lessons", is_new, 1);
    }
    from.schedules()?
        .into_iter()
        .filter(|job| job.user == from.user() && job.id != UPKEEP)
        .try_for_each(|job| merge.job(job))?;
    let (known, mut roots) = (to.sources()?, Vec::new());
    for source in from.sources()?.into_iter().filter(|source| known.iter().all(|own| own.path != source.path)) {
        if Path::new(&source.path).exists() {
            to.follow(&source)?;
            roots.push(source.path);
        } else {
            merge.ledger.not_carried.push(format!("The library's {}: it is not on this machine", source.path));
        }
    }
    let report = merge.app.bare_library(to)?.sync(&roots, false, &Cancel::default(), sink)?;
    merge.ledger.count("documents", true, report.added);
    Ok(())
}
