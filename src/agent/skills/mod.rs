//! What Hestia has been taught to do, or has learned: skills as plain files, and what has become of each.

mod audit;
mod cases;
mod draft;
mod file;
mod form;
mod retired;
mod route;
mod run;
mod schema;
mod template;
#[cfg(test)]
mod tests;
mod versions;

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

use crate::base::config;
use crate::base::protocol::Embedder;
use crate::base::store::{SkillState, Store};
use crate::base::text;

pub use cases::{Case, Report, Trial};
pub use draft::{Draft, shape};
pub use file::{Program, Step};
pub use form::Form;
pub use route::{Stats, gist};
pub use run::{FailedStep, run};
pub use schema::{
    BadInput, complete as complete_input, describe as describe_inputs, is_file as is_file_input, read as typed_value,
    typed_input,
};
pub use template::shown;
pub use versions::Files;

const GUIDE: &str = "SKILL.md";
const STEPS: &str = "skill.yaml";
const CASES: &str = "test.yaml";
/// A skill's own folders, in which no other skill is looked for.
const PARTS: [&str; 4] = ["references", "scripts", "templates", "assets"];
const MAX_FILE_BYTES: u64 = 1_000_000;

macro_rules! shipped {
    ($($path:literal),*) => { &[$(($path, include_str!(concat!("../../../skills/", $path)))),*] };
}

const SHIPPED: &[(&str, &str)] = shipped!(
    "arxiv_digest/skill.yaml",
    "arxiv_digest/test.yaml",
    "csv_profile/skill.yaml",
    "csv_profile/scripts/profile.py",
    "csv_profile/test.yaml",
    "daily_journal/skill.yaml",
    "daily_journal/test.yaml",
    "git_diff_review/skill.yaml",
    "git_diff_review/test.yaml",
    "paper_summary/skill.yaml",
    "paper_summary/test.yaml"
);

#[derive(Clone, Debug)]
pub enum Body {
    /// Instructions for the model.
    Guide(String),
    Steps(Program),
}

#[derive(Clone, Debug)]
pub struct Skill {
    pub name: String,
    pub description: String,
    /// Requests that it is for.
    pub examples: Vec<String>,
    pub state: SkillState,
    /// Where it comes from, if Hestia has written it.
    pub learned: Option<Value>,
    pub needs: file::Needs,
    pub body: Body,
    pub text: String,
    /// Of its main file. Empty for one that is built in.
    pub path: PathBuf,
}

pub struct Broken {
    pub path: PathBuf,
    /// With the file and the line.
    pub error: String,
}

impl Broken {
    pub fn name(&self) -> String {
        name_by_place(&self.path).to_string()
    }
}

/// The skills as they were when they were read.
#[derive(Default)]
pub struct SkillSet {
    pub skills: Vec<Skill>,
    pub broken: Vec<Broken>,
}

#[derive(Clone)]
pub struct Skills {
    pub folder: PathBuf,
    pub store: Arc<Store>,
    pub embedder: Option<Arc<dyn Embedder>>,
    pub settings: config::Skills,
    /// The names of the built-in tools.
    pub tools: Vec<&'static str>,
    /// Requests that need no skill.
    pub ordinary: Vec<String>,
}

fn read(path: &Path) -> Result<String> {
    let facts = path.metadata()?;
    ensure!(
        facts.is_file() && facts.len() <= MAX_FILE_BYTES,
        "it has to be a file of up to {}",
        text::size(MAX_FILE_BYTES)
    );
    Ok(text::decode(&std::fs::read(path)?)?.0)
}

fn is_guide(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(GUIDE))
}

fn is_steps(path: &Path) -> bool {
    let is_yaml = path.extension().is_some_and(|end| end == "yaml" || end == "yml");
    is_yaml && path.file_stem().is_some_and(|stem| stem != "test")
}

/// The main files in and under a folder. One with a SKILL.md or a skill.yaml is one skill, whatever else is in it.
fn main_files(folder: &Path, depth: usize) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths: Vec<_> = entries.filter(|path| !stem(path).starts_with('.')).collect();
    paths.sort();
    let own: Vec<_> =
        paths.iter().filter(|path| path.ends_with(STEPS)).chain(paths.iter().filter(|path| is_guide(path))).collect();
    if let Some(main) = own.first().filter(|_| depth > 0) {
        return vec![(*main).clone()];
    }
    let inner = |path: PathBuf| match path.is_dir() {
        true if depth < 4 && !PARTS.contains(&stem(&path).as_str()) => main_files(&path, depth + 1),
        false if is_steps(&path) || is_guide(&path) => vec![path],
        _ => Vec::new(),
    };
    paths.into_iter().flat_map(inner).collect()
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// The name that a skill's place gives it.
pub fn name_by_place(path: &Path) -> String {
    stem(path.parent().filter(|_| stem(path).eq_ignore_ascii_case("skill")).unwrap_or(path))
}

impl Skill {
    pub fn is_built_in(&self) -> bool {
        self.path.as_os_str().is_empty()
    }

    pub fn origin(&self) -> &'static str {
        match self.learned {
            _ if self.is_built_in() => "built in",
            Some(_) => "learned",
            None => "yours",
        }
    }

    pub fn program(&self) -> Result<&Program> {
        match &self.body {
            Body::Steps(program) => Ok(program),
            Body::Guide(_) => bail!(
                "{0} is instructions for the model, and has no steps. Use it with `hestia ask '/{0} …'`",
                self.name
            ),
        }
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// One of its own text files.
    pub fn file(&self, name: &str) -> Result<String> {
        let is_inside =
            Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(is_inside, "{name} is not in the folder of {}", self.name);
        let shipped = SHIPPED.iter().find(|(path, _)| path.split_once('/') == Some((&self.name, name)));
        match shipped {
            Some((_, text)) if self.is_built_in() => Ok((*text).to_owned()),
            _ if self.is_built_in() => bail!("{} has no file {name}", self.name),
            _ => read(&self.folder().join(name)).with_context(|| format!("cannot read {name} of {}", self.name)),
        }
    }

    /// The files in one of its folders, by their paths from its own.
    pub fn part(&self, folder: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.folder().join(folder)).into_iter().flatten().flatten();
        let files = entries.filter(|entry| !self.is_built_in() && entry.path().is_file());
        let mut names: Vec<_> =
            files.map(|entry| format!("{folder}/{}", entry.file_name().to_string_lossy())).collect();
        names.sort();
        names
    }

    pub fn calls(&self) -> impl Iterator<Item = &str> {
        self.program().into_iter().flat_map(|program| &program.steps).filter_map(|step| step.skill.as_deref())
    }
}

impl SkillSet {
    pub fn get(&self, name: &str) -> Option<&Skill> {
        let key = |name: &str| name.to_lowercase().replace('-', "_");
        self.skills
            .iter()
            .find(|skill| skill.name == name)
            .or_else(|| self.skills.iter().find(|skill| key(&skill.name) == key(name)))
    }

    pub fn find(&self, name: &str) -> Result<&Skill> {
        self.get(name).ok_or_else(|| {
            let near = text::closest(name, self.skills.iter().map(|skill| skill.name.as_str()));
            match (self.broken.iter().find(|broken| name_by_place(&broken.path) == name), near) {
                (Some(broken), _) => anyhow!("The skill {name} needs correcting: {}", broken.error),
                (_, Some(near)) => anyhow!("There is no skill {name}. Did you mean {near}?"),
                _ => anyhow!("There is no skill {name}. `hestia skill list` shows them"),
            }
        })
    }

    /// A skill that may be run by its name. A person's own may be while it is a draft, to see whether it is mended.
    pub fn runnable(&self, name: &str) -> Result<&Skill> {
        let skill = self.find(name)?;
        let name = &skill.name;
        ensure!(
            skill.state != SkillState::Archived,
            "{name} is archived. `hestia skill approve {name}` brings it back"
        );
        ensure!(
            skill.state == SkillState::Active || skill.learned.is_none(),
            "{name} is a draft. `hestia skill show {name}` shows it, and `hestia skill approve {name}` activates it"
        );
        skill.needs.lacking().map_or(Ok(skill), |cause| bail!("{name} cannot be used here: {cause}"))
    }

    /// The way by which `skill` comes to call itself, if it does.
    pub fn cycle<'a>(&'a self, skill: &'a Skill) -> Option<String> {
        let (mut ways, mut seen) = (vec![(skill, skill.name.clone())], std::collections::HashSet::new());
        while let Some((last, way)) = ways.pop() {
            for name in last.calls() {
                let (next, way) = (self.get(name), format!("{way} → {name}"));
                if name == skill.name || next.is_some_and(|next| next.name == skill.name) {
                    return Some(format!("skills may not call one another in a cycle: {way}"));
                }
                ways.extend(next.filter(|_| seen.insert(name)).map(|next| (next, way)));
            }
        }
        None
    }
}

impl Skills {
    pub fn read(&self, path: &Path) -> Result<Skill> {
        let skill = read(path).and_then(|text| file::parse(&text, is_guide(path), &name_by_place(path), &self.tools));
        Ok(Skill { path: path.to_owned(), ..skill.map_err(|error| anyhow!("{}, {error:#}", path.display()))? })
    }

    /// Whether a skill, sound or broken, has a name.
    pub fn has(&self, name: &str) -> bool {
        self.load().is_ok_and(|shelf| {
            shelf.get(name).is_some() || shelf.broken.iter().any(|one| name_by_place(&one.path) == name)
        })
    }

    /// A skill of steps that is not on disk.
    pub fn drafted(&self, text: &str) -> Result<Skill> {
        file::parse(text, false, "", &self.tools)
    }

    /// The same, of instructions.
    pub fn drafted_guide(&self, text: &str) -> Result<Skill> {
        file::parse(text, true, "", &self.tools)
    }

    /// `skill` with another text.
    pub fn revised(&self, skill: &Skill, text: &str) -> Result<Skill> {
        let new = file::parse(text, skill.program().is_err(), &skill.name, &self.tools)?;
        Ok(Skill { path: skill.path.clone(), state: skill.state, ..new })
    }

    /// It changes whenever `shelf` would, and takes far less time.
    pub fn stamp(&self) -> Result<u64> {
        use std::hash::{Hash, Hasher};
        let mut hasher = std::hash::DefaultHasher::new();
        for path in main_files(&self.folder, 0) {
            (path.metadata().ok().map(|facts| (facts.len(), facts.modified().ok())), path).hash(&mut hasher);
        }
        let states = self.store.skill_states()?.into_iter().map(|(name, state)| (name, state as u8));
        states.collect::<std::collections::BTreeSet<_>>().hash(&mut hasher);
        Ok(hasher.finish())
    }

    /// Every skill, by name. One in the folder takes the place of a built-in one of its name.
    pub fn load(&self) -> Result<SkillSet> {
        let (mut shelf, mut places) = (SkillSet::default(), std::collections::HashMap::<_, PathBuf>::new());
        for path in main_files(&self.folder, 0) {
            match self.read(&path).map(|skill| (places.get(&skill.name).cloned(), skill)) {
                Ok((None, skill)) => {
                    places.insert(skill.name.clone(), path);
                    shelf.skills.push(skill);
                }
                Ok((Some(other), _)) => {
                    let error =
                        format!("{}, line 1: {} has that name too; rename one", path.display(), other.display());
                    shelf.broken.push(Broken { path, error });
                }
                Err(error) => shelf.broken.push(Broken { path, error: error.to_string() }),
            }
        }
        for (name, text) in SHIPPED.iter().filter_map(|(path, text)| Some((path.strip_suffix("/skill.yaml")?, text))) {
            shelf
                .skills
                .extend((!places.contains_key(name)).then(|| file::parse(text, false, name, &self.tools)).transpose()?);
        }
        let states = self.store.skill_states()?;
        shelf.skills.iter_mut().for_each(|skill| skill.state = states.get(&skill.name).copied().unwrap_or(skill.state));
        shelf.skills.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(shelf)
    }
}
