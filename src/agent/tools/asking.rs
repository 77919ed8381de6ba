//! The tools that the agent carries out itself, since they need the model or the user. Here they are only checked.

use std::sync::Arc;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Arguments, ToolContext, reading};
use crate::base::protocol::Action;

/// Ask the user something that you cannot go on without.
#[derive(Deserialize, JsonSchema)]
pub struct Clarify {
    #[schemars(length(min = 1, max = 1000))]
    pub question: String,
    #[serde(default)]
    #[schemars(length(max = 9))]
    pub choices: Vec<String>,
}

/// Have a sub-agent do a task and report. It sees only what you give it.
#[derive(Deserialize, JsonSchema)]
pub struct Delegate {
    #[schemars(length(min = 1))]
    pub goal: String,
    #[serde(default)]
    pub context: String,
    /// The files that it is shown
    #[serde(default)]
    #[schemars(length(max = 30))]
    pub files: Vec<String>,
    /// One sub-agent takes each
    #[serde(default)]
    #[schemars(length(max = 30))]
    pub each: Vec<String>,
    /// The only tools that it gets
    pub tools: Option<Vec<String>>,
    /// A JSON Schema for its report
    pub schema: Option<Map<String, Value>>,
}

/// Save what you have just done as a skill, when asked to.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct SaveSkill {
    pub name: Option<String>,
    /// How many of the latest requests it covers
    #[schemars(range(min = 1))]
    pub requests: Option<usize>,
}

/// Look for more tools, by what they do.
#[derive(Deserialize, JsonSchema)]
pub struct FindTools {
    #[schemars(length(min = 1, max = 1000))]
    pub query: String,
}

/// Run a skill, or read its instructions or one of its files.
#[derive(Deserialize, JsonSchema)]
pub struct UseSkill {
    pub name: String,
    #[serde(default)]
    pub input: Map<String, Value>,
    pub file: Option<String>,
}

macro_rules! carried_out_by_the_agent {
    ($($tool:ty => $name:literal $(stores $stores:literal)?),*) => {$(
        impl Arguments for $tool {
            const NAME: &str = $name;
            $(const STORES: bool = $stores;)?

            fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
                reading(cx, |_| Ok(String::new()))
            }
        }
    )*};
}

carried_out_by_the_agent!(
    Clarify => "clarify", Delegate => "delegate_task", UseSkill => "skill", SaveSkill => "save_skill" stores true, FindTools => "find_tools"
);
