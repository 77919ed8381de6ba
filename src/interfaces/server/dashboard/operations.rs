//! The operations page: held actions, the audit log, schedules, platforms and the server's log.

use anyhow::{Context, Result, ensure};
use croner::describe::English;
use serde_json::{Value, json};

use super::wording::cron::Chinese;
use super::{Visit, background_tasks, turn};
use crate::agent::schedule::{self, UPKEEP};
use crate::agent::turn::Ask;
use crate::base::logs::{Entry, Level, Reader};
use crate::base::store::{Held, RunStatus, Schedule, Task};

/// How far back the logs are searched.
const AUDITED: u32 = 2000;
const LOG_BYTES: u64 = 1_000_000;

pub fn held(held: Held) -> Value {
    json!({
        "id": held.id, "time": held.time, "session": held.session, "request": held.request, "risk": held.risk, "details": held.details,
        "workspace": held.workspace, "line": held.call.summary(), "arguments": held.call.arguments,
    })
}

pub fn view(visit: &Visit) -> Result<Value> {
    let (store, only) = (visit.store(), visit.text("only"));
    let list = match visit.text("tab") {
        "audit" => {
            let mut entries = store.audited(AUDITED)?;
            entries.retain(|one| {
                (only.is_empty() || one.verdict == only) && visit.wants(&format!("{} {}", one.action, one.reason))
            });
            visit.paged(entries.into_iter().rev().collect(), |entry| Ok(json!(entry)))?
        }
        "schedules" => {
            let job = |job: Schedule| {
                let runs = store.runs(Some(&job.id), 10)?;
                let when = json!({ "en": job.rule_in_words(English), "zh": job.rule_in_words(Chinese) });
                let (kind, text) = match &job.task {
                    Task::Prompt { prompt } => ("prompt", Some(prompt)),
                    Task::Reminder { text } => ("reminder", Some(text)),
                    _ => ("", None),
                };
                Ok(json!({ "job": job, "title": job.title(), "when": when, "kind": kind, "text": text, "runs": runs }))
            };
            visit.paged(store.schedules()?.into_iter().rev().collect(), job)?
        }
        "platforms" => {
            let platform = |(name, standing)| {
                let name: String = name;
                Ok(json!({ "standing": standing, "backlog": store.backlog(&name)?, "name": name }))
            };
            visit.paged(visit.server.gateway.standings().into_iter().collect(), platform)?
        }
        "logs" => {
            let is_wanted = |entry: &Entry| {
                (only.is_empty() || json!(entry.level) == only || entry.level == Level::Error)
                    && visit.wants(&entry.text)
            };
            let entries = Reader::new(&visit.app.paths.logs(), LOG_BYTES).more(is_wanted)?.into_iter().rev();
            visit.paged(entries.collect(), |entry| Ok(json!([entry.time, entry.level, entry.text])))?
        }
        _ => visit.paged(store.held()?, |one| Ok(held(one)))?,
    };
    Ok(json!({ "list": list }))
}

/// Adds a job, or changes one. What the form does not have stays as it is.
fn save_job(visit: &Visit) -> Result<()> {
    let (store, id, text) = (visit.store(), visit.text("id"), visit.text("text").to_owned());
    let old = (!id.is_empty()).then(|| store.schedule(id)).transpose()?;
    let task = match visit.text("kind") {
        "prompt" | "reminder" if text.is_empty() => anyhow::bail!("Say what the job is to do"),
        "prompt" => Task::Prompt { prompt: text },
        "reminder" => Task::Reminder { text },
        _ => old.as_ref().context("Say what the job is to do")?.task.clone(),
    };
    let (when, zone) = (visit.text("schedule"), old.as_ref().map(|old| old.tz.clone()));
    let plan = |task| schedule::plan(when, zone.as_deref(), task, jiff::Timestamp::now());
    match old {
        Some(old) if old.schedule == when => store.save_schedule(&Schedule { task, ..old }),
        Some(old) => {
            let Schedule { schedule, tz, task, next, created_at, .. } = plan(task)?;
            store.save_schedule(&Schedule { schedule, tz, task, next: next.filter(|_| !old.paused), created_at, ..old })
        }
        None => {
            let workspace = visit.app.workspace()?.root().display().to_string();
            schedule::add(store, Schedule { deliver: "inbox".into(), workspace, ..plan(task)? }).map(drop)
        }
    }
}

pub fn act(visit: &Visit, action: &str) -> Result<Value> {
    let (store, id) = (visit.store(), visit.text("id"));
    match action {
        "allow" => {
            let held = store.held_action(id)?;
            return turn::begin(
                &visit.server,
                &held.session.clone(),
                Some(Ask { text: held.request.clone(), allowed: Some(held), ..Ask::default() }),
                Vec::new(),
            );
        }
        "save" => save_job(visit)?,
        "deny" => drop(visit.app.deny(id, &mut drop)?),
        "pause" | "resume" => store.save_schedule(&store.schedule(id)?.with_pause(action == "pause")?)?,
        "remove" => {
            ensure!(id != UPKEEP, "The upkeep is built in. It can be paused");
            store.remove_schedule(&store.schedule(id)?.id)?;
        }
        "resend" => {
            let run = Some(store.run(visit.number("id")?)?)
                .filter(|run| run.status != RunStatus::Running)
                .context("That run has not finished")?;
            visit.app.deliver(store, &store.schedule(&run.job)?, run)?;
        }
        "run" => {
            let job = store.schedule(id)?;
            return background_tasks::start(
                visit,
                ("operations", "Running job {}", &job.title()),
                move |app, cancel, sink| {
                    app.run_job(&job, false, cancel, sink)?.context("It is running already").map(|_| String::new())
                },
            );
        }
        _ => return super::unknown(action),
    }
    Ok(json!({}))
}
