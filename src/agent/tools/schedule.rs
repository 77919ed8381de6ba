//! Jobs for later.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Arguments, ToolContext, reading};
use crate::agent::schedule;
use crate::base::protocol::{Action, Effect};
use crate::base::store::{Schedule, Task};
use crate::knowledge::search::terms;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Step {
    Remind,
    Add,
    List,
    Remove,
}

/// Remind the user at a later time, add a task for you to do then, or list or remove such jobs.
#[derive(Deserialize, JsonSchema)]
pub struct Plan {
    action: Step,
    /// Such as "every day at 8", "in 20 minutes", "2030-05-17 09:00" or a cron expression
    when: Option<String>,
    /// In the user's own words. To remove a job, its id
    task: Option<String>,
    /// A chat platform's name
    deliver: Option<String>,
}

fn own_jobs(cx: &ToolContext) -> Result<Vec<Schedule>> {
    let mut jobs = cx.memory.store.schedules()?;
    jobs.retain(|job| {
        job.user == cx.memory.store.user() && job.task != Task::Upkeep && (job.next.is_some() || job.paused)
    });
    Ok(jobs)
}

fn listing(jobs: &[Schedule]) -> String {
    let lines: Vec<_> =
        jobs.iter().map(|job| format!("- {}: {}; next: {}", job.id, job.title(), job.next_in_words())).collect();
    if lines.is_empty() { "Nothing is scheduled.".into() } else { lines.join("\n") }
}

impl Arguments for Plan {
    const NAME: &str = "schedule";

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        let (store, text) = (cx.memory.store.clone(), self.task.unwrap_or_default());
        match self.action {
            Step::List => reading(cx, |cx| Ok(listing(&own_jobs(cx)?))),
            Step::Remove => {
                let (jobs, wanted) = (own_jobs(cx)?, terms(&text));
                let fits = |job: &&Schedule| job.id == text || wanted.iter().all(|term| term.is_in(&job.title()));
                let [job] = jobs.iter().filter(fits).collect::<Vec<_>>()[..] else {
                    bail!("no one job fits that; give its id as the task\n{}", listing(&jobs));
                };
                let (id, title) = (job.id.clone(), job.title());
                let effects = vec![Effect::Unschedule(title.clone())];
                let run = move |_: &_| store.remove_schedule(&id).map(|()| format!("Cancelled job {id}: {title}"));
                Ok(Action { effects, run: Box::new(run) })
            }
            Step::Remind | Step::Add => {
                anyhow::ensure!(!text.trim().is_empty(), "task is needed");
                let task = match self.action {
                    Step::Remind => Task::Reminder { text: text.clone() },
                    _ => Task::of(&text)?,
                };
                let (when, (deliver, own)) =
                    (self.when.context("when is needed")?, cx.post.address(&store, self.deliver.as_deref())?);
                let job = schedule::plan(&when, None, task, jiff::Timestamp::now())?;
                let mut effects = vec![Effect::Schedule { when, task: text }];
                effects.extend((!own).then(|| Effect::Send { to: deliver.clone(), text: "Its results".into(), own }));
                let (workspace, is_served) = (
                    cx.workspace.root().display().to_string(),
                    cx.post.is_served || cx.post.reminds && matches!(job.task, Task::Reminder { .. }),
                );
                let job = Schedule { deliver, workspace, from: cx.post.here.clone(), ..job };
                Ok(Action { effects, run: Box::new(move |_| Ok(schedule::add(&store, job)?.confirmation(is_served))) })
            }
        }
    }
}
