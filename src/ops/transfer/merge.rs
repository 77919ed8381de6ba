//! Adding to a profile an entry at a time. Nothing that it has is replaced.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;

use super::{Ledger, id_of};
use crate::agent::mcp;
use crate::agent::skills::{Skill, SkillSet, Skills};
use crate::app::App;
use crate::base::config;
use crate::base::protocol::Sink;
use crate::base::store::{Grafted, Schedule, Session, SkillState};
use crate::knowledge::memory::{Memory, Target};
use crate::safety::policy::{Rule, Rules};

pub struct Merge<'a> {
    pub app: App,
    pub memory: Memory,
    pub skills: Skills,
    /// The skills that it had at the start.
    shelf: SkillSet,
    pub ledger: &'a mut Ledger,
}

impl<'a> Merge<'a> {
    pub fn new(app: App, ledger: &'a mut Ledger, sink: Sink) -> Result<Self> {
        let memory = app.records(sink)?;
        let skills = app.bare_skills(memory.store.clone())?;
        Ok(Self { shelf: skills.load()?, app, memory, skills, ledger })
    }

    /// Records a conflict, and keeps the other side's bytes for the user to look at.
    fn conflict(&mut self, what: &str, name: &str, bytes: &[u8]) -> Result<()> {
        let path = self.app.paths.conflicts().join(id_of(bytes, 8)).join(name);
        config::replace(&path, bytes)?;
        self.ledger.conflicts.push(format!("{what} differs. The other is kept as {}", path.display()));
        Ok(())
    }

    /// `name` is its path in the profile.
    pub fn file(&mut self, name: &str, from: &Path) -> Result<()> {
        let bytes = std::fs::read(from).with_context(|| format!("cannot read {}", from.display()))?;
        let path = self.app.paths.profile.join(name);
        let is_new = !path.exists();
        if is_new {
            config::replace(&path, &bytes)?;
        } else if std::fs::read(&path)? != bytes {
            return self.conflict(name, name, &bytes);
        }
        self.ledger.count("files", is_new, 1);
        Ok(())
    }

    pub fn setting(&mut self, key: &str, value: &toml::Value) -> Result<()> {
        let path = self.app.paths.config();
        let all = toml::Value::Table(config::read(&path)?.parse()?);
        match key.split('.').try_fold(&all, |table, part| table.get(part)) {
            Some(own) if own == value => self.ledger.count("settings", false, 1),
            Some(own) => self.ledger.conflicts.push(format!("{key} is {own} here, and {value} there")),
            None => {
                let set = config::set(&path, key, Some(&value.to_string()), App::check);
                self.ledger.attempt(key, set).into_iter().for_each(|()| self.ledger.count("settings", true, 1));
                self.memory.settings = config::Config::load(&path)?.memory;
            }
        }
        Ok(())
    }

    pub fn rule(&mut self, rule: Rule) -> Result<()> {
        let rules = Rules(self.app.paths.rules());
        let about = |own: &Rule| Rule { action: rule.action, ..own.clone() } == rule;
        match rules.load()?.into_iter().find(about) {
            Some(own) if own != rule => {
                self.ledger.conflicts.push(format!("The rule is “{own}” here, and “{rule}” there"))
            }
            Some(_) => self.ledger.count("rules", false, 1),
            None => rules.add(&[rule]).map(|()| self.ledger.count("rules", true, 1))?,
        }
        Ok(())
    }

    pub fn server(&mut self, name: &str, settings: &mcp::Settings) -> Result<()> {
        let path = self.app.paths.mcp();
        match mcp::load(&path)?.into_iter().find(|(own, _)| own == name) {
            None => mcp::set(&path, name, Some(settings)).map(|()| self.ledger.count("mcp_servers", true, 1))?,
            Some((_, Ok(own))) if json!(own) == json!(settings) => self.ledger.count("mcp_servers", false, 1),
            Some(_) => {
                let text = format!("{:#}\n", json!({ "mcpServers": { name: settings } }));
                self.conflict(&format!("The MCP server {name}"), "mcp.json", text.as_bytes())?;
            }
        }
        Ok(())
    }

    /// The notes in a folder. One that has been corrected or put away here does not come back.
    pub fn notes(&mut self, folder: &Path, sink: Sink) -> Result<()> {
        let other = Memory::new(self.memory.store.clone(), folder.to_owned(), self.memory.settings.clone(), None);
        for (target, kind) in Target::BOTH.into_iter().zip(["memory_entries", "user_entries"]) {
            let Some(entries) = self.ledger.attempt(target.file(), other.notes(target)) else { continue };
            let beliefs = self.memory.store.profiles()?.into_iter().map(|profile| profile.belief);
            let known: std::collections::HashSet<_> = beliefs.chain(self.memory.notes(target)?).collect();
            let (old, new): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| known.contains(entry));
            self.ledger.count(kind, false, old.len());
            self.ledger.count(kind, true, new.len());
            self.memory.edit_notes(target, sink, |entries| entries.extend(new))?;
        }
        Ok(())
    }

    /// The skills of a folder, each in the state that `state` gives it.
    pub fn skills_in(&mut self, folder: &Path, state: impl Fn(&Skill) -> SkillState) -> Result<()> {
        let SkillSet { skills, broken } = Skills { folder: folder.to_owned(), ..self.skills.clone() }.load()?;
        self.ledger.not_carried.extend(broken.into_iter().map(|broken| broken.error));
        for skill in skills.into_iter().filter(|skill| !skill.is_built_in()) {
            let done = self.skill(&skill, state(&skill));
            self.ledger.attempt(&format!("The skill {}", skill.name), done);
        }
        Ok(())
    }

    fn skill(&mut self, skill: &Skill, state: SkillState) -> Result<()> {
        let files = skill.files()?;
        match self.shelf.skills.iter().find(|own| own.name == skill.name && !own.is_built_in()) {
            Some(own) if own.files()? == files => self.ledger.count("skills", false, 1),
            Some(_) => {
                let place = self.app.paths.conflicts().join(id_of(format!("{files:?}"), 8)).join(&skill.name);
                files.iter().try_for_each(|(name, bytes)| config::replace(&place.join(name), bytes))?;
                let (name, place) = (&skill.name, place.display());
                self.ledger
                    .conflicts
                    .push(format!("The skill {name} differs. `hestia skill add {place}` takes the other"));
            }
            None => {
                self.skills.store.set_skill_state(&skill.name, state)?;
                self.shelf.skills.push(self.skills.install(&skill.name, None, &files, "imported")?);
                self.ledger.count("skills", true, 1);
            }
        }
        Ok(())
    }

    /// `times` has each message's. A conversation that has gone on differently on each side becomes two.
    pub fn session(&mut self, mut session: Session, times: &[String]) -> Result<()> {
        let title = session.title.clone();
        loop {
            match self.memory.store.graft(&session, times)? {
                Grafted::Diverged => {
                    (session.id, session.title) = (id_of(&session.id, 8), format!("{title} (imported)"));
                }
                Grafted::Joined { is_new, added } => {
                    self.ledger.count("sessions", is_new, 1);
                    self.ledger.count("messages", true, added);
                    self.ledger.count("messages", false, times.len() - added);
                    break;
                }
            }
        }
        if session.title != title {
            let id = &session.id;
            self.ledger.conflicts.push(format!("The session “{title}” went on differently. The other is kept as {id}"));
        }
        Ok(())
    }

    /// It arrives paused, since it may still be running where it comes from.
    pub fn job(&mut self, job: Schedule) -> Result<()> {
        let (store, gist) = (&self.memory.store, |job: &Schedule| json!([job.schedule, job.task, job.deliver]));
        match store.schedule(&job.id) {
            Err(_) => store.save_schedule(&job.with_pause(true)?).map(|()| self.ledger.count("cron_jobs", true, 1))?,
            Ok(own) if gist(&own) == gist(&job) => self.ledger.count("cron_jobs", false, 1),
            Ok(_) => self.ledger.conflicts.push(format!(
                "The job {} differs. The other is “{}”, by {}",
                job.id,
                job.title(),
                job.schedule
            )),
        }
        Ok(())
    }
}
