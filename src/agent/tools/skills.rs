//! Listing, reading, writing and patching skills. A change takes the user's consent.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{Arguments, ToolContext, reading};
use crate::agent::skills::{Skills, describe_inputs};
use crate::base::config::ApprovalMode;
use crate::base::protocol::{Action, Effect};
use crate::base::store::SkillState;
use crate::base::text::one_line;

const NOTE: &str = "written by the model";

fn skills(cx: &ToolContext) -> Result<&Skills> {
    cx.skills.as_ref().context("there are no skills here")
}

/// List the skills, or show the file of one.
#[derive(Deserialize, JsonSchema)]
pub struct ListSkills {
    name: Option<String>,
}

impl Arguments for ListSkills {
    const NAME: &str = "list_skills";
    const READ_ONLY: bool = true;

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        reading(cx, move |cx| {
            let shelf = skills(cx)?.load()?;
            if let Some(name) = self.name {
                return Ok(shelf.find(&name)?.text.clone());
            }
            let lines = shelf.skills.iter().filter(|skill| skill.state == SkillState::Active).map(|skill| {
                let inputs = skill.program().map(|program| describe_inputs(&program.input)).unwrap_or_default();
                format!("{}({inputs}): {}", skill.name, one_line(&skill.description, 200))
            });
            Ok(lines.reduce(|all, line| format!("{all}\n{line}")).unwrap_or("There are no skills.".into()))
        })
    }
}

/// Write a new skill of instructions.
#[derive(Deserialize, JsonSchema)]
pub struct WriteSkill {
    name: String,
    /// When to use it
    description: String,
    #[schemars(length(min = 1, max = 100_000))]
    instructions: String,
}

impl Arguments for WriteSkill {
    const NAME: &str = "write_skill";
    const STORES: bool = true;

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        let (skills, Self { name, description, instructions }) = (skills(cx)?.clone(), self);
        let text = format!("---\nname: {}\ndescription: {}\n---\n{instructions}\n", json!(name), json!(description));
        let name = skills.drafted_guide(&text)?.name;
        ensure!(!skills.has(&name), "there is a skill {name} already; patch_skill changes it");
        let effects = vec![Effect::Skill { name: name.clone(), before: None, after: text.clone() }];
        let is_unasked = cx.gate.settings().mode == ApprovalMode::Off;
        let run = move |_: &_| {
            let skill = skills.create_guide(&name, &text, NOTE)?;
            if is_unasked {
                return Ok(format!("It is a draft, until the user runs `hestia skill approve {name}`."));
            }
            skills.activate(&skill).map(|()| format!("The skill {name} is active."))
        };
        Ok(Action { effects, run: Box::new(run) })
    }
}

/// Replace text in a skill's file.
#[derive(Deserialize, JsonSchema)]
pub struct PatchSkill {
    name: String,
    #[schemars(length(min = 1))]
    old: String,
    new: String,
}

impl Arguments for PatchSkill {
    const NAME: &str = "patch_skill";
    const STORES: bool = true;

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        let skills = skills(cx)?.clone();
        let skill = skills.load()?.find(&self.name)?.clone();
        let (name, times) = (skill.name.clone(), skill.text.matches(&self.old).count());
        ensure!(times == 1, "that text is in {name} {times} times, not once; list_skills with its name shows the file");
        let text = skill.text.replacen(&self.old, &self.new, 1);
        ensure!(skills.revised(&skill, &text)?.name == name, "a patch cannot rename a skill");
        let effects = vec![Effect::Skill { name: name.clone(), before: Some(skill.text.clone()), after: text.clone() }];
        // What has been learned is replayed before a change to it counts.
        let waits = cx.gate.settings().mode == ApprovalMode::Off || skill.learned.is_some();
        let run = move |_: &_| {
            skills.propose(&skill, &text, NOTE)?;
            if waits {
                return Ok(format!("The change waits until the user runs `hestia skill approve {name}`."));
            }
            skills.activate(&skill).map(|()| format!("Changed the skill {name}."))
        };
        Ok(Action { effects, run: Box::new(run) })
    }
}
