//! The skills page: how each has fared, and its versions.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Visit, background_tasks};
use crate::agent::skills::{Broken, Files, Skill, SkillSet, Skills, Stats};
use crate::app::Unattended;
use crate::base::store::{SkillState, VersionStatus};

const VERSIONS: usize = 30;

/// The files are read again only if they have changed.
pub fn shelf(visit: &Visit) -> Result<(Skills, Arc<SkillSet>)> {
    let skills = visit.app.bare_skills(visit.memory.store.clone())?;
    let (stamp, mut kept) = (skills.stamp()?, visit.server.board.shelf.lock());
    let shelf = kept
        .take()
        .filter(|(own, _)| *own == stamp)
        .map_or_else(|| skills.load().map(Arc::new), |(_, shelf)| Ok(shelf))?;
    *kept = Some((stamp, shelf.clone()));
    Ok((skills, shelf))
}

fn facts(visit: &Visit, skill: &Skill, proposed: &[String]) -> Result<Value> {
    Ok(json!({
        "name": skill.name, "description": skill.description, "state": skill.state, "origin": skill.origin(), "lacks": skill.needs.lacking(),
        "is_proposed": proposed.contains(&skill.name), "stats": Stats::of(&visit.store().uses_of(&skill.name)?),
    }))
}

/// Each file that differs, with its hunks.
fn changes(before: &Files, after: &Files) -> Vec<Value> {
    let text = |files: &Files, name: &str| {
        String::from_utf8_lossy(files.get(name).map_or(&[][..], Vec::as_slice)).into_owned()
    };
    let names: std::collections::BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let changed = names.into_iter().filter(|name| before.get(*name) != after.get(*name));
    changed.map(|name| json!([name, crate::base::text::hunks(&text(before, name), &text(after, name))])).collect()
}

/// One that cannot be read, with its file and the last version that could.
fn broken(visit: &Visit, broken: &Broken) -> Result<Value> {
    let (name, text) = (broken.name(), std::fs::read(&broken.path).unwrap_or_default());
    let last = visit.store().versions(&name)?.into_iter().rfind(|version| version.status == VersionStatus::Applied);
    let text = String::from_utf8_lossy(&text);
    Ok(
        json!({ "name": name, "error": broken.error, "text": crate::base::text::head(&text, 20_000), "version": last.map(|last| last.number) }),
    )
}

fn one(visit: &Visit, skills: &Skills, skill: &Skill) -> Result<Value> {
    let (now, store, mut applied, mut versions) = (skills.version(skill)?, visit.store(), None::<Files>, Vec::new());
    let all = store.versions(&skill.name)?;
    for (at, version) in all.iter().enumerate().skip(all.len().saturating_sub(VERSIONS)) {
        let (files, mut shown) = (skills.files_of(&skill.name, version.number).unwrap_or_default(), json!(version));
        shown["changes"] = json!(applied.as_ref().map(|before| changes(before, &files)));
        (shown["is_now"], shown["is_last"]) = ((version.number == now).into(), (at + 1 == all.len()).into());
        applied = if version.status == VersionStatus::Applied { Some(files) } else { applied };
        versions.insert(0, shown);
    }
    let runs = store.uses_of(&skill.name)?.into_iter().filter(|run| run.version > 0).take(10);
    let run = |run: crate::base::store::Use| json!({ "time": run.time, "session": run.session, "version": run.version, "ms": run.milliseconds, "error": run.error, "rating": run.rating });
    Ok(
        json!({ "skill": facts(visit, skill, &store.with_proposals()?)?, "text": skill.text, "versions": versions, "runs": runs.map(run).collect::<Vec<_>>() }),
    )
}

pub fn view(visit: &Visit) -> Result<Value> {
    let (skills, shelf) = shelf(visit)?;
    if !visit.text("name").is_empty() {
        return one(visit, &skills, shelf.find(visit.text("name"))?);
    }
    let proposed = visit.store().with_proposals()?;
    let mut wanted: Vec<_> =
        shelf.skills.iter().filter(|skill| visit.wants(&format!("{} {}", skill.name, skill.description))).collect();
    wanted.sort_by_key(|skill| {
        (
            skill.state != SkillState::Draft && !proposed.contains(&skill.name),
            skill.state == SkillState::Archived,
            skill.is_built_in(),
        )
    });
    let broken = shelf.broken.iter().take(20).map(|own| broken(visit, own)).collect::<Result<Vec<_>>>()?;
    Ok(json!({ "list": visit.paged(wanted, |skill| facts(visit, skill, &proposed))?, "broken": broken }))
}

pub fn act(visit: &Visit, action: &str) -> Result<Value> {
    let (skills, shelf) = shelf(visit)?;
    if action == "rollback" {
        return skills.roll_back(&shelf, visit.text("name"), Some(visit.number("version")?)).map(|_| json!({}));
    }
    let skill = shelf.find(visit.text("name"))?.clone();
    match action {
        "accept" => {
            return background_tasks::start(
                visit,
                ("skills", "Activating {}", visit.text("name")),
                move |app, cancel, sink| {
                    let report =
                        app.agent(None, &mut drop)?.0.learner().approve_skill(&skill, cancel, &mut Unattended(sink))?;
                    Ok(report.map(|report| format!("Its replay {report}.")).unwrap_or_default())
                },
            );
        }
        "test" => {
            return background_tasks::start(
                visit,
                ("skills", "Testing {}", visit.text("name")),
                move |app, cancel, sink| {
                    let report =
                        app.agent(None, &mut drop)?.0.learner().test_skill(&skill, cancel, &mut Unattended(sink))?;
                    ensure!(report.passed() == report.cases.len(), "It {report}");
                    Ok(format!("It {report}."))
                },
            );
        }
        "reject" if skills.decline(&skill)? => {}
        "reject" | "archive" => visit.store().set_skill_state(&skill.name, SkillState::Archived)?,
        "rate" => ensure!(
            visit.store().rate(&skill.name, visit.number::<u8>("rating")?.clamp(1, 5))?,
            "It has no run to rate yet"
        ),
        _ => return super::unknown(action),
    }
    Ok(json!({}))
}
