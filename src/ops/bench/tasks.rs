//! End-to-end tasks: each is put to `hestia ask` in a new folder, and its answer and files are checked.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fancy_regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::app::App;
use crate::base::text::one_line;

const KEPT: [&str; 3] = ["config.toml", "prompts", "cache"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Check {
    matches: Vec<String>,
    avoids: Vec<String>,
    equals: Option<String>,
    max_chars: Option<usize>,
    exists: Option<bool>,
    unchanged: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Task {
    pub id: String,
    #[serde(default)]
    pub kind: String,
    turns: Vec<String>,
    #[serde(default)]
    files: BTreeMap<String, String>,
    #[serde(default)]
    answer: Check,
    #[serde(default)]
    expect: BTreeMap<String, Check>,
}

#[derive(Serialize)]
pub struct Outcome {
    pub id: String,
    pub kind: String,
    pub seconds: f64,
    /// The context providers and the checks that had a part in it.
    pub helps: std::collections::BTreeSet<String>,
    /// Why it failed, if it did.
    pub fault: Option<String>,
}

pub fn parse(text: &str) -> Result<Vec<Task>> {
    #[derive(Deserialize)]
    struct File {
        task: Vec<Task>,
    }
    let tasks = toml::from_str::<File>(text)?.task;
    for task in &tasks {
        ensure!(!task.turns.is_empty(), "{} has no turns", task.id);
        for name in task.files.keys().chain(task.expect.keys()) {
            let is_inside = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
            ensure!(is_inside, "{} names {name}, which is not a plain path inside its folder", task.id);
        }
        for pattern in
            task.expect.values().chain([&task.answer]).flat_map(|check| check.matches.iter().chain(&check.avoids))
        {
            Regex::new(pattern).map_err(|error| anyhow!("{} has a bad pattern, /{pattern}/: {error}", task.id))?;
        }
    }
    Ok(tasks)
}

impl Check {
    fn holds(&self, name: &str, text: &str, flags: &str) -> Result<()> {
        let shown = one_line(text, 160);
        let finds = |pattern: &String| anyhow::Ok(Regex::new(&format!("(?{flags}){pattern}"))?.is_match(text)?);
        ensure!(self.max_chars.is_none_or(|most| text.chars().count() <= most), "{name} is too long: {shown}");
        ensure!(
            self.equals.as_ref().is_none_or(|wanted| wanted.trim_end() == text.trim_end()),
            "{name} is not as expected: {shown}"
        );
        for pattern in &self.matches {
            ensure!(finds(pattern)?, "{name} lacks /{pattern}/: {shown}");
        }
        for pattern in &self.avoids {
            ensure!(!finds(pattern)?, "{name} must not match /{pattern}/: {shown}");
        }
        Ok(())
    }
}

impl Task {
    /// A file that no check names has to be as it was.
    pub fn check(&self, answer: &str, folder: &Path) -> Result<()> {
        let mut after = BTreeMap::new();
        for entry in ignore::WalkBuilder::new(folder).standard_filters(false).build().flatten() {
            let name = crate::base::os::slashed(entry.path().strip_prefix(folder)?);
            if entry.path().is_file() && !name.contains("__pycache__/") {
                after.insert(name, String::from_utf8_lossy(&std::fs::read(entry.path())?).into_owned());
            }
        }
        for name in self.files.keys().chain(after.keys()).chain(self.expect.keys()).collect::<BTreeSet<_>>() {
            match (self.expect.get(name).filter(|check| !check.unchanged), after.get(name)) {
                (None, now) => ensure!(now == self.files.get(name), "{name} must not be made, changed or removed"),
                (Some(check), now) if check.exists == Some(false) => ensure!(now.is_none(), "{name} must be absent"),
                (Some(check), now) => check.holds(name, now.with_context(|| format!("{name} is missing"))?, "m")?,
            }
        }
        self.answer.holds("The answer", answer.trim(), "i")
    }
}

/// A home of its own, with the profile's settings and prompts, so that tasks leave nothing in the user's memory.
pub struct Runner {
    home: tempfile::TempDir,
    arguments: Vec<String>,
    timeout: Duration,
}

impl Runner {
    pub fn new(app: &App, model: &str, timeout: Duration) -> Result<Self> {
        let home = tempfile::tempdir()?;
        let prompts = app.paths.profile.join("prompts").read_dir().into_iter().flatten().flatten();
        std::fs::create_dir(home.path().join("prompts"))?;
        for own in prompts.map(|entry| entry.path()).chain([app.paths.config()]).filter(|own| own.is_file()) {
            std::fs::copy(&own, home.path().join(own.strip_prefix(&app.paths.profile)?))?;
        }
        let offline = app.config.network.offline.then_some("--offline");
        let arguments = ["ask", "--json", "--approvals", "auto", "--model", model].into_iter().chain(offline);
        Ok(Self { home, arguments: arguments.map(String::from).collect(), timeout })
    }

    fn ask(&self, turn: &str, session: Option<&str>, folder: &Path) -> Result<Value> {
        let (said, began) = (tempfile::NamedTempFile::new()?, Instant::now());
        let mut command = Command::new(std::env::current_exe()?);
        command.args(&self.arguments).args(session.iter().flat_map(|id| ["--session", id])).args(["--", turn]);
        command.current_dir(folder).env("HESTIA_HOME", self.home.path()).env_remove("HESTIA_PROFILE");
        let mut child = command.stdin(Stdio::null()).stdout(said.reopen()?).stderr(Stdio::null()).spawn()?;
        while child.try_wait()?.is_none() {
            if began.elapsed() > self.timeout {
                child.kill().and_then(|()| child.wait())?;
                bail!("No reply came within {} s", self.timeout.as_secs());
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        let reply: Value = serde_json::from_reader(said).context("Hestia ended without a reply")?;
        let cause = reply["error"].as_str().or(reply["answer"].as_str()).unwrap_or_default();
        ensure!(reply["stop"] == "done", "It stopped as {}: {}", reply["stop"], one_line(cause, 200));
        Ok(reply)
    }

    /// Clears the home of what earlier tasks have left, but for the cache, which only saves time.
    fn clear(&self) -> Result<()> {
        for entry in self.home.path().read_dir()? {
            let (path, kind) = entry.and_then(|entry| Ok((entry.path(), entry.file_type()?)))?;
            match () {
                () if KEPT.iter().any(|name| path.ends_with(name)) => {}
                () if kind.is_dir() => std::fs::remove_dir_all(path)?,
                () => std::fs::remove_file(path)?,
            }
        }
        Ok(())
    }

    pub fn run(&self, task: &Task) -> Outcome {
        let mut helps = std::collections::BTreeSet::new();
        let began = Instant::now();
        let mut attempt = || {
            self.clear().context("What the last task left cannot be removed")?;
            let (folder, mut reply) = (tempfile::tempdir()?, Value::Null);
            for (name, content) in &task.files {
                let path = folder.path().join(name);
                std::fs::create_dir_all(path.parent().unwrap_or(folder.path()))
                    .and_then(|()| std::fs::write(&path, content))?;
            }
            for turn in &task.turns {
                reply = self.ask(turn, reply["session"].as_str(), folder.path())?;
                helps.extend(
                    reply["helps"].as_array().into_iter().flatten().filter_map(Value::as_str).map(String::from),
                );
            }
            task.check(reply["answer"].as_str().unwrap_or_default(), folder.path())
        };
        let fault = attempt().err().map(|error| format!("{error:#}"));
        Outcome { id: task.id.clone(), kind: task.kind.clone(), seconds: began.elapsed().as_secs_f64(), helps, fault }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_finds_the_users_settings_and_nothing_of_the_task_before() {
        let own = tempfile::tempdir().unwrap();
        std::fs::write(own.path().join("config.toml"), "").unwrap();
        let runner = Runner::new(&crate::testing::app(own.path()), "any", Duration::ZERO).unwrap();
        let home = runner.home.path();
        std::fs::create_dir(home.join("memories")).unwrap();
        ["state.db", "memories/USER.md"].iter().for_each(|name| std::fs::write(home.join(name), "x").unwrap());
        runner.clear().unwrap();
        let left: BTreeSet<_> = home.read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
        assert_eq!(left, ["config.toml".into(), "prompts".into()].into());
    }
}
