//! `prompts/calls.toml`: what a chat template cannot show.

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Marks;
use crate::base::prompt::{self, CALLS};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wording {
    pub tools: String,
    pub how_to_call: String,
    pub result: String,
    pub filler: String,
    pub thinking: Vec<Block>,
    pub slips: Vec<String>,
    pub wrapper: Vec<Block>,
    pub form: Vec<Form>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Block {
    #[serde(default)]
    pub when: String,
    pub marks: Marks,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Form {
    #[serde(default)]
    pub when: String,
    pub calls: String,
}

impl Wording {
    /// With only the entries whose `when` the model `has`.
    pub fn load(has: impl Fn(&str) -> bool) -> Result<Self> {
        let mut wording: Self = toml::from_str(CALLS)?;
        wording.thinking.retain(|thinking| has(&thinking.when));
        wording.wrapper.retain(|wrapper| has(&wrapper.when));
        wording.form.retain(|form| has(&form.when));
        Ok(wording)
    }
}

/// `calls` in the form of which `source` is the Jinja.
pub fn write<'a>(source: &str, calls: impl IntoIterator<Item = (&'a String, &'a Value)>) -> Result<String> {
    let calls: Vec<_> =
        calls.into_iter().map(|(name, arguments)| json!({ "name": name, "arguments": arguments })).collect();
    prompt::fill(source, json!({ "calls": calls }))
}
