//! What a skill is tried on: the cases of its `test.yaml`, and recorded tasks.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::file::yaml;
use super::{CASES, Skill, shown};
use crate::base::protocol::ToolCall;
use crate::base::store::{Episode, Kept, KeptFiles, RecordedCall};
use crate::base::text::one_line;
use crate::knowledge::search::terms;

/// The share of its cases that a skill has to pass.
const PASS: f32 = 0.85;
/// What a model writes need only have this share of the words that it had before.
const ALIKE: f32 = 0.5;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Expectation {
    #[serde(alias = "output")]
    equals: Option<Value>,
    contains: Value,
    matches: Option<String>,
    /// Each one's whole text, or null if it must not be there.
    files: BTreeMap<String, Option<String>>,
    /// A part of the message with which it has to fail.
    error: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    name: Option<String>,
    #[serde(default)]
    input: serde_json::Map<String, Value>,
    request: Option<String>,
    #[serde(default)]
    files: BTreeMap<String, String>,
    setup: Option<String>,
    /// What `http_get` and `web_fetch` give for each address, or for any with `*`.
    #[serde(default)]
    pages: BTreeMap<String, String>,
    #[serde(default, alias = "expected", alias = "expected_output")]
    expect: Value,
}

#[derive(Deserialize)]
struct Listed {
    #[serde(alias = "tests")]
    cases: Vec<Written>,
}

#[derive(Clone, Debug, Default)]
pub struct Case {
    pub name: String,
    pub input: Value,
    /// For a skill of instructions.
    pub request: String,
    pub files: KeptFiles,
    /// A command that prepares the folder.
    pub setup: Option<String>,
    /// What calls to the outside gave.
    pub record: Vec<RecordedCall>,
    /// Whether a page that is not in the record may be fetched.
    pub is_live: bool,
    expect: Expectation,
    /// Of a recorded task that went well: its last result. Its files have to end as they did then, too.
    recorded: Option<String>,
}

/// What a skill did in a case.
pub struct Trial {
    pub output: Result<Value>,
    /// Of its last call.
    pub result: String,
    pub used_model: bool,
    pub files: BTreeMap<String, Vec<u8>>,
}

#[derive(Debug, Serialize)]
pub struct Outcome {
    pub name: String,
    pub passed: bool,
    pub error: Option<String>,
    /// The index of the step that failed.
    #[serde(skip)]
    pub step: Option<usize>,
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub cases: Vec<Outcome>,
}

impl Report {
    pub fn passed(&self) -> usize {
        self.cases.iter().filter(|case| case.passed).count()
    }

    pub fn is_proof(&self) -> bool {
        !self.cases.is_empty() && self.passed() as f32 >= PASS * self.cases.len() as f32
    }

    /// Whether it passes every case that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        self.cases.iter().zip(&other.cases).all(|(own, other)| own.passed || !other.passed)
    }

    pub fn add(&mut self, case: &Case, trial: &Trial) {
        let error = case.check(trial).err().map(|error| one_line(&format!("{error:#}"), 600));
        let step = trial.output.as_ref().err().and_then(|error| Some(error.downcast_ref::<super::FailedStep>()?.at));
        self.cases.push(Outcome { name: case.name.clone(), passed: error.is_none(), error, step });
    }
}

impl std::fmt::Display for Report {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "passed {} of {}", self.passed(), self.cases.len())?;
        self.cases.iter().find_map(|case| case.error.as_ref()).map_or(Ok(()), |error| write!(out, " ({error})"))
    }
}

impl Skill {
    /// Those of its `test.yaml`, if it has one.
    pub fn cases(&self) -> Result<Vec<Case>> {
        let path = self.folder().join(CASES);
        let text = if self.is_built_in() || path.exists() { self.file(CASES)? } else { return Ok(Vec::new()) };
        let read = || {
            let written = if yaml::<Value>(&text)?.is_array() { yaml(&text)? } else { yaml::<Listed>(&text)?.cases };
            (1..)
                .zip(written)
                .map(|(number, case)| Case::written(number, case).with_context(|| format!("case {number}")))
                .collect::<Result<_>>()
        };
        read().map_err(|error| anyhow::anyhow!("{}, {error:#}", path.display()))
    }
}

impl Case {
    fn written(number: usize, case: Written) -> Result<Self> {
        let keys = ["equals", "output", "contains", "matches", "files", "error"];
        let expect = match case.expect {
            Value::Null => Expectation::default(),
            checks if keys.iter().any(|key| checks.get(key).is_some()) => serde_json::from_value(checks)?,
            value => Expectation { equals: Some(value), ..Expectation::default() },
        };
        let page = |(url, text): (&String, &String)| {
            ["http_get", "web_fetch"].map(|tool| RecordedCall {
                call: ToolCall { id: String::new(), name: tool.into(), arguments: json!({ "url": url }) },
                result: Ok(text.clone()),
            })
        };
        let kept =
            |(name, text): (String, String)| (name, Kept { mode: 0o700, before: Some(text.into()), after: None });
        Ok(Self {
            name: case.name.unwrap_or(format!("case {number}")),
            input: case.input.into(),
            request: case.request.unwrap_or_default(),
            files: case.files.into_iter().map(kept).collect(),
            setup: case.setup,
            record: case.pages.iter().flat_map(page).collect(),
            is_live: true,
            expect,
            recorded: None,
        })
    }

    /// A task that went well has to end as it did. One that failed has only to run through.
    pub fn recorded(episode: &Episode, input: Value, files: KeptFiles, last: Option<&str>) -> Self {
        Self {
            name: one_line(&episode.request, 80),
            input,
            request: episode.request.clone(),
            files,
            record: episode.calls.clone(),
            recorded: last.filter(|_| episode.succeeded).map(String::from),
            ..Self::default()
        }
    }

    fn check(&self, trial: &Trial) -> Result<()> {
        let Expectation { equals, contains, matches, files, error } = &self.expect;
        let output = match (&trial.output, error) {
            (Err(cause), Some(wanted)) if format!("{cause:#}").contains(wanted) => return Ok(()),
            (Err(cause), _) => anyhow::bail!("{cause:#}"),
            (Ok(_), Some(wanted)) => anyhow::bail!("it should have failed with {wanted:?}"),
            (Ok(output), None) => output,
        };
        let (text, brief) = (shown(output), |text: &str| one_line(text, 200));
        if let Some(wanted) = equals {
            ensure!(
                output == wanted || text.trim() == shown(wanted).trim(),
                "it gave {:?} in place of {:?}",
                brief(&text),
                brief(&shown(wanted))
            );
        }
        for part in contains.as_array().map_or(std::slice::from_ref(contains), Vec::as_slice).iter().map(shown) {
            ensure!(text.contains(&part), "it gave {:?}, which lacks {part:?}", brief(&text));
        }
        if let Some(pattern) = matches {
            ensure!(
                regex::Regex::new(pattern)?.is_match(&text),
                "it gave {:?}, which does not match {pattern}",
                brief(&text)
            );
        }
        let is_alike = |got: &str, wanted: &str| {
            let wanted_terms = if trial.used_model && self.recorded.is_some() { terms(wanted) } else { Vec::new() };
            let kept = wanted_terms.iter().filter(|term| term.is_in(got)).count();
            got.trim_end() == wanted.trim_end() || kept > 0 && kept as f32 >= ALIKE * wanted_terms.len() as f32
        };
        let mut wanted: BTreeMap<_, _> =
            files.iter().map(|(name, text)| (name, text.as_ref().map(String::as_bytes))).collect();
        if let Some(last) = &self.recorded {
            ensure!(is_alike(&trial.result, last), "it gave {:?} in place of {:?}", brief(&trial.result), brief(last));
            wanted.extend(trial.files.keys().map(|name| (name, None)));
            wanted.extend(self.files.iter().map(|(name, kept)| (name, kept.after.as_deref())));
        }
        wanted.retain(|name, _| !name.ends_with('/') && !name.starts_with(".git/"));
        for (name, wanted) in wanted {
            match (trial.files.get(name), wanted) {
                (Some(got), Some(wanted)) if got != wanted => {
                    let (got, wanted) = (String::from_utf8_lossy(got), String::from_utf8_lossy(wanted));
                    ensure!(is_alike(&got, &wanted), "{name} has {:?} in place of {:?}", brief(&got), brief(&wanted));
                }
                (got, wanted) => ensure!(
                    got.is_some() == wanted.is_some(),
                    "{name} should {}be there",
                    if got.is_some() { "not " } else { "" }
                ),
            }
        }
        Ok(())
    }
}
