//! Hermes' `cron/jobs.json`.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::super::id_of;
use super::super::merge::Merge;
use super::texts;
use crate::agent::schedule;
use crate::base::store::{Schedule, Task};

/// The job, and what of it is lost.
fn job(given: &Value, zone: Option<&str>) -> Result<(Schedule, Vec<String>)> {
    ensure!(
        given["script"].is_null() && given["no_agent"] != true,
        "it runs a script. Make that a skill, and schedule the skill"
    );
    ensure!(given["state"] != "completed", "it has finished");
    let (times, text) = (&given["schedule"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
    let when = match times["kind"].as_str() {
        Some("cron") => text(&times["expr"]),
        Some("interval") => format!("every {}m", times["minutes"]),
        Some("once") => text(&times["run_at"]),
        _ => bail!("its schedule is of no known kind"),
    };
    let mut skills: Vec<_> = texts(&given["skills"]).chain(texts(&given["skill"])).collect();
    let first = skills.first().copied();
    skills.retain(|skill| Some(*skill) != first);
    let prompt = first.map(|skill| format!("/{skill} ")).unwrap_or_default() + &text(&given["prompt"]);
    let planned = schedule::plan(&when, zone, Task::of(prompt.trim())?, jiff::Timestamp::now())?;
    let workspace =
        given["workdir"].as_str().map(String::from).or_else(|| Some(dirs::home_dir()?.display().to_string()));
    let (deliver, count) = (text(&given["deliver"]), &given["repeat"]["times"]);
    let lost = [
        (!["", "local"].contains(&deliver.as_str()))
            .then(|| format!("its delivery to {deliver}, for which it has the inbox")),
        (!skills.is_empty()).then(|| format!("its further skills ({})", skills.join(", "))),
        (count.is_number() && times["kind"] != "once").then(|| format!("its limit of {count} runs")),
        texts(&given["enabled_toolsets"]).next().map(|_| {
            format!(
                "its limit to the toolsets {}, so it has all that are on",
                texts(&given["enabled_toolsets"]).collect::<Vec<_>>().join(", ")
            )
        }),
        given["model"].as_str().map(|model| format!("its own model ({model})")),
    ];
    let id = id_of(format!("hermes {}", given.get("id").unwrap_or(given)), 6);
    let job = Schedule { id, deliver: "inbox".into(), workspace: workspace.unwrap_or_default(), ..planned };
    Ok((job, lost.into_iter().flatten().collect()))
}

pub fn carry(path: &Path, zone: Option<&str>, merge: &mut Merge) -> Result<()> {
    let text = crate::base::config::read(path)?;
    let all: Value = serde_json::from_str(if text.trim().is_empty() { "[]" } else { &text })?;
    for given in all.get("jobs").unwrap_or(&all).as_array().context("it has no list of jobs")? {
        let name = format!("The job {}", given.get("name").unwrap_or(&given["id"]));
        if let Some((job, lost)) = merge.ledger.attempt(&name, job(given, zone)) {
            merge.job(Schedule { user: merge.app.paths.user.clone(), ..job })?;
            merge
                .ledger
                .not_carried
                .extend((!lost.is_empty()).then(|| format!("{name} is without {}", lost.join(", and "))));
        }
    }
    Ok(())
}
