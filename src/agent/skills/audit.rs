//! Finding the skills that need a person's care.

use anyhow::Result;
use serde::Serialize;

use super::{SkillSet, Skills, Stats, name_by_place};
use crate::base::store::SkillState;
use crate::knowledge::search::terms;

const SAME: f32 = 0.85;
/// A description with fewer words of substance says too little to route by.
const LEAST_TERMS: usize = 3;
const STALE_DAYS: i64 = 90;
const EMPTY_WORDS: [&str; 12] =
    ["stuff", "things", "thing", "helper", "helps", "help", "various", "misc", "useful", "general", "tasks", "skill"];

#[derive(Debug, Serialize)]
pub struct Remark {
    pub name: String,
    pub problem: &'static str,
    pub detail: String,
}

impl Skills {
    pub fn audit(&self, shelf: &SkillSet) -> Result<Vec<Remark>> {
        let skills: Vec<_> = shelf.skills.iter().filter(|skill| skill.state != SkillState::Archived).collect();
        let (kinship, uses) = (self.kinship(&skills)?, self.store.uses()?);
        let broken = shelf.broken.iter().map(|one| Remark {
            name: name_by_place(&one.path),
            problem: "broken",
            detail: one.error.clone(),
        });
        let mut remarks: Vec<_> = broken.collect();
        for (at, skill) in skills.iter().enumerate() {
            let (uses, steps) = (
                uses.get(&skill.name).map_or(&[][..], Vec::as_slice),
                skill.program().ok().map(|program| &program.steps),
            );
            let is_twin = |other: &usize| {
                kinship(at, *other) >= SAME
                    || steps.is_some() && steps == skills[*other].program().ok().map(|program| &program.steps)
            };
            let substance = terms(&skill.description)
                .iter()
                .filter(|term| !EMPTY_WORDS.contains(&term.word.to_lowercase().as_str()))
                .count();
            let used = uses.first().and_then(|last| last.time.parse::<jiff::Timestamp>().ok());
            let changed =
                skill.path.metadata().and_then(|facts| facts.modified()).ok().and_then(|time| time.try_into().ok());
            let days = used
                .max(changed)
                .filter(|_| !skill.is_built_in())
                .map(|time| jiff::Timestamp::now().duration_since(time).as_hours() / 24);
            let (stats, absent) = (Stats::of(uses), skill.calls().find(|name| shelf.get(name).is_none()));
            let found = [
                ("duplicate", (0..at).find(is_twin).map(|other| format!("it does what {} does", skills[other].name))),
                (
                    "vague",
                    (substance < LEAST_TERMS).then(|| "its description does not say what it does, and to what".into()),
                ),
                (
                    "stale",
                    days.filter(|days| *days >= STALE_DAYS)
                        .map(|days| format!("it has not been used or changed for {days} days")),
                ),
                (
                    "failing",
                    (stats.error_rate >= 0.5)
                        .then(|| format!("{:.0}% of its latest runs failed", 100.0 * stats.error_rate)),
                ),
                (
                    "unusable",
                    skill
                        .needs
                        .lacking()
                        .or(shelf.cycle(skill))
                        .or(absent.map(|name| format!("it calls {name}, which is missing"))),
                ),
            ];
            remarks.extend(
                found.into_iter().filter_map(|(problem, detail)| {
                    Some(Remark { name: skill.name.clone(), problem, detail: detail? })
                }),
            );
        }
        Ok(remarks)
    }
}
