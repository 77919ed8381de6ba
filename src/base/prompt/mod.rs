//! Hestia's own prompts, and models' chat templates.

mod chat_template;

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use chat_template::{ChatTemplate, Rendering, fill};

macro_rules! built_in {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../../prompts/", $name)))),*] };
}

const BUILT_IN: &[(&str, &str)] = built_in!(
    "system.j2",
    "notes.j2",
    "local.toml",
    "ordinary.toml",
    "phrases.toml",
    "summary.j2",
    "compressed.j2",
    "replaces.j2",
    "tells.j2",
    "told.toml",
    "admits.j2",
    "intent.j2",
    "language.j2",
    "reasons.j2",
    "steps.toml",
    "corrects.j2",
    "suits.j2",
    "timing.j2",
    "restate.toml",
    "restated.j2",
    "composes.j2",
    "changes.j2",
    "fates.j2",
    "saved.j2",
    "lasts.j2",
    "mends.j2",
    "translate.j2",
    "needs.j2",
    "title.j2",
    "review.j2",
    "recalled.j2",
    "digest.j2",
    "questions.j2",
    "finding.j2",
    "picker.toml",
    "needle.j2",
    "skills.toml"
);

/// The template for a model file that has none of its own.
pub const CHATML: &str = include_str!("../../../prompts/chatml.j2");

/// What a chat template cannot show about calls.
pub const CALLS: &str = include_str!("../../../prompts/calls.toml");

/// The files of `prompts/`, each replaced by the one of the same name in the profile, if any.
#[derive(Clone)]
pub struct Prompts {
    files: HashMap<&'static str, String>,
    phrases: HashMap<String, String>,
    jinja: Environment<'static>,
}

impl Prompts {
    pub fn load(overrides: &Path) -> Result<Self> {
        let mut files = HashMap::new();
        for (name, text) in BUILT_IN {
            let path = overrides.join(name);
            let text = if path.exists() {
                crate::base::text::decode_own(&std::fs::read(&path)?)
                    .with_context(|| format!("Cannot read {}", path.display()))?
            } else {
                (*text).to_owned()
            };
            files.insert(*name, text);
        }
        let mut jinja = chat_template::environment();
        jinja.set_auto_escape_callback(|_| AutoEscape::None);
        // A user's phrases go over the built-in ones, so that an old override lacks none.
        let phrases = toml::from_str(include_str!("../../../prompts/phrases.toml"))?;
        let mut prompts = Self { files, phrases, jinja };
        let own: HashMap<String, String> = prompts.data("phrases.toml")?;
        prompts.phrases.extend(own);
        Ok(prompts)
    }

    pub fn data<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        toml::from_str(&self.files[name]).map_err(|error| anyhow!("prompts/{name} needs correcting. {error}"))
    }

    pub fn render(&self, name: &str, values: Value) -> Result<String> {
        self.fill(name, &self.files[name], values)
    }

    /// Renders `source`, which is from the file called `name`.
    pub fn fill(&self, name: &str, source: &str, values: Value) -> Result<String> {
        let text = self.jinja.render_str(source, Serde(values));
        Ok(text.with_context(|| format!("prompts/{name} needs correcting"))?.trim().to_owned())
    }

    pub fn has_phrase(&self, key: &str) -> bool {
        self.phrases.contains_key(key)
    }

    /// One of the short texts of `phrases.toml`.
    pub fn phrase(&self, key: &str, values: Value) -> Result<String> {
        let source = self.phrases.get(key).with_context(|| format!("prompts/phrases.toml has no {key}"))?;
        self.jinja
            .render_str(source, Serde(values))
            .with_context(|| format!("{key} in prompts/phrases.toml needs correcting"))
    }
}
