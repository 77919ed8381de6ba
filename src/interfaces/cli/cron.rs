//! `hestia cron` and `hestia inbox`.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::screen::Screen;
use super::{Output, gateway, on_interrupt, table};
use crate::agent::schedule::{self, Destination, RFC_3339, UPKEEP};
use crate::app::App;
use crate::base::protocol::Channel;
use crate::base::store::{Delivery, Run, RunStatus, Schedule, Store, Task};
use crate::base::text::{count, one_line};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a prompt or a skill by the clock, in the current folder
    Add(Add),
    /// List the jobs
    List,
    /// Run a job now
    Run { id: String },
    /// Show when a job is due
    Next {
        id: String,
        /// From this time on, in the job's zone unless it has an offset
        #[arg(long, value_name = "TIME")]
        after: Option<String>,
        #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(1..=10_000))]
        count: u32,
    },
    /// Show how the runs and their deliveries went
    History {
        id: Option<String>,
        #[arg(long, value_name = "N", default_value_t = 20)]
        limit: u32,
    },
    /// Deliver a run's result again, without running it again
    Resend { run: i64 },
    /// Keep a job from running
    Pause { id: String },
    /// Let a paused job run again
    Resume { id: String },
    /// Delete a job and its history
    Remove { id: String },
    /// Delete old runs with their results and sessions, and what you have read in the inbox
    Prune {
        /// Such as 90d or 1y
        #[arg(long, value_name = "AGE", value_parser = super::memory::ago)]
        older_than: jiff::ZonedDateTime,
        /// Only say how many would go
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
pub struct Add {
    /// "0 8 * * 1-5", "every 30m", "2030-05-17 09:00", "in 2h" or "every weekday at 7:30"
    #[arg(long, value_name = "WHEN")]
    schedule: String,
    /// Such as Europe/Berlin; by default, this machine's
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
    /// inbox, file:PATH, a platform such as telegram, or PLATFORM:CHAT
    #[arg(long, value_name = "WHERE")]
    deliver: Option<String>,
    /// Run this skill in place of a prompt
    #[arg(long, value_name = "NAME", conflicts_with = "prompt")]
    skill: Option<String>,
    /// The skill's input
    #[arg(long, value_name = "JSON", requires = "skill", value_parser = |text: &str| serde_json::from_str::<Value>(text))]
    input: Option<Value>,
    #[arg(required_unless_present = "skill")]
    prompt: Vec<String>,
}

fn add(app: &App, store: &Store, Add { schedule, tz, deliver, skill, input, prompt }: Add) -> Result<Output> {
    let prompt = prompt.join(" ");
    let task = match skill {
        Some(skill) => {
            let (shelf, input) = (app.skills(false, &mut drop)?.load()?, input.unwrap_or(json!({})));
            crate::agent::skills::complete_input(&skill, &shelf.runnable(&skill)?.program()?.input, &input)?;
            Task::Skill { skill, input }
        }
        None => Task::of(&prompt)?,
    };
    let mut deliver = deliver.unwrap_or("inbox".into());
    if let Destination::File(path) = app.post().resolve(store, &deliver, store.user())? {
        let path = std::path::absolute(crate::base::config::expand_home(&path.to_string_lossy()))?;
        ensure!(
            path.parent().is_some_and(|folder| folder.is_dir()) && !path.is_dir(),
            "Cannot deliver to {}. Name a file in a folder that exists",
            path.display()
        );
        deliver = format!("file:{}", path.display());
    }
    let (job, workspace) = (schedule::plan(&schedule, tz.as_deref(), task, Timestamp::now())?, app.workspace()?);
    let job = schedule::add(store, Schedule { deliver, workspace: workspace.root().display().to_string(), ..job })?;
    Ok(Output { text: job.confirmation(app.line().hello().is_some()), json: facts(store, &job)? })
}

fn facts(store: &Store, job: &Schedule) -> Result<Value> {
    let mut facts = json!(job);
    (facts["next"], facts["last"]) =
        (json!(job.next.map(|next| job.local(next, RFC_3339))), json!(store.runs(Some(&job.id), 1)?.pop()));
    Ok(facts)
}

fn outcome(run: &Run) -> String {
    let delivery =
        if run.delivery == Delivery::None { String::new() } else { format!(", delivery {:?}", run.delivery) };
    format!("{:?}{}{delivery}", run.status, if run.late { ", late" } else { "" }).to_lowercase()
}

fn local(stamp: &str) -> String {
    stamp.parse::<Timestamp>().map_or(stamp.into(), |time| {
        time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M").to_string()
    })
}

fn list(store: &Store) -> Result<Output> {
    let (jobs, mut rows) =
        (store.schedules()?, vec![["ID", "Schedule", "Next", "To", "Last", "Task"].map(String::from).to_vec()]);
    for job in &jobs {
        let last = store.runs(Some(&job.id), 1)?.first().map(outcome).unwrap_or_default();
        let task = if job.user == store.user() { job.title() } else { format!("({}) {}", job.user, job.title()) };
        rows.push(vec![
            job.id.clone(),
            job.schedule.clone(),
            job.next_in_words(),
            one_line(&job.deliver, 30),
            last,
            task,
        ]);
    }
    let text = if jobs.is_empty() {
        "Nothing is scheduled. Try `hestia cron add --schedule \"every day at 8\" PROMPT`.".into()
    } else {
        table(&rows)
    };
    Ok(Output { json: jobs.iter().map(|job| facts(store, job)).collect::<Result<_>>()?, text })
}

fn next(job: &Schedule, after: Option<&str>, count: u32) -> Result<Output> {
    let read = |text: &str| {
        let time = text
            .parse()
            .or_else(|_| text.parse::<jiff::civil::DateTime>()?.in_tz(&job.tz).map(|time| time.timestamp()));
        time.ok().with_context(|| format!("{text} is not a time. Give one such as 2030-05-17T09:00:00Z"))
    };
    let first = job.after(after.map_or(Ok(Timestamp::now()), read)?)?;
    let times = std::iter::successors(first, |time| job.after(*time).ok()?).take(count as usize);
    let times: Vec<_> = times.map(|time| job.local(time, RFC_3339)).collect();
    Ok(Output {
        text: if times.is_empty() { "It has no time left.".into() } else { times.join("\n") },
        json: json!(times),
    })
}

fn history(store: &Store, id: Option<&str>, limit: u32) -> Result<Output> {
    id.map(|id| store.schedule(id)).transpose()?;
    let row = |run: &Run| {
        let said = if run.delivery_error.is_empty() { &run.output } else { &run.delivery_error };
        vec![run.id.to_string(), run.job.clone(), local(&run.started_at), outcome(run), one_line(said, 80)]
    };
    let (runs, head) = (store.runs(id, limit)?, ["Run", "Job", "Started", "Outcome", ""].map(String::from).to_vec());
    let rows: Vec<_> = [head].into_iter().chain(runs.iter().map(row)).collect();
    Ok(Output { text: if runs.is_empty() { "Nothing has run yet.".into() } else { table(&rows) }, json: json!(runs) })
}

/// Sends what a run has left in the outbox, and says how it all went. With `counts_work`, a failure of the work is the command's.
fn report(app: &App, store: &Store, id: i64, counts_work: bool, screen: &mut Screen) -> Result<(Output, u8)> {
    gateway::deliver(app, screen);
    let run = store.run(id)?;
    let code = match (run.status, run.delivery) {
        (_, Delivery::Failed | Delivery::Retrying) => 1,
        (RunStatus::Held, _) if counts_work => 3,
        (status, _) => u8::from(counts_work && status != RunStatus::Ok),
    };
    Ok((
        Output {
            text: format!("{}\n\nRun {id}: {}. {}", run.output, outcome(&run), run.delivery_error),
            json: json!(run),
        },
        code,
    ))
}

pub fn run(app: &App, command: Command, json: bool) -> Result<ExitCode> {
    let mut screen = Screen::new(false);
    let store = app.store(&mut |event| screen.show(event))?;
    let find =
        |id: &str| (id == UPKEEP).then(|| schedule::add_upkeep(&store)).transpose().and_then(|_| store.schedule(id));
    let changed = |job: Schedule| -> Result<_> {
        store.save_schedule(&job)?;
        Ok((Output { text: format!("Job {}: {}.", job.id, job.next_in_words()), json: facts(&store, &job)? }, 0))
    };
    app.mend_runs(&store)?;
    let (output, code) = match command {
        Command::Add(options) => (add(app, &store, options)?, 0),
        Command::List => (list(&store)?, 0),
        Command::Next { id, after, count } => (next(&find(&id)?, after.as_deref(), count)?, 0),
        Command::History { id, limit } => (history(&store, id.as_deref(), limit)?, 0),
        Command::Run { id } => {
            let run = app.reopen()?.run_job(&find(&id)?, false, &on_interrupt()?, &mut |event| screen.show(event))?;
            report(
                app,
                &store,
                run.with_context(|| format!("Job {id} is running already. Wait for it"))?,
                true,
                &mut screen,
            )?
        }
        Command::Resend { run: id } => {
            let run = store.run(id)?;
            ensure!(run.status != RunStatus::Running, "Run {id} has not finished. Wait for it");
            app.deliver(&store, &find(&run.job)?, run)?;
            report(app, &store, id, false, &mut screen)?
        }
        Command::Pause { id } => changed(find(&id)?.with_pause(true)?)?,
        Command::Resume { id } => changed(find(&id)?.with_pause(false)?)?,
        Command::Remove { id } => {
            ensure!(id != UPKEEP, "The upkeep is built in. `hestia cron pause upkeep` keeps it from running");
            store.remove_schedule(&find(&id)?.id)?;
            (Output { text: format!("Removed job {id}."), json: json!({ "removed": id }) }, 0)
        }
        Command::Prune { older_than, dry_run } => {
            let runs = store.old_runs(older_than.timestamp())?;
            if !dry_run {
                store.prune_runs(&runs, older_than.timestamp()).and_then(|()| store.scrub())?;
            }
            let (verb, number) = (if dry_run { "Would delete" } else { "Deleted" }, count(runs.len(), "run"));
            let text = format!("{verb} {number} from before {}.", older_than.date());
            (Output { text, json: json!({ "deleted": runs, "dry_run": dry_run }) }, 0)
        }
    };
    drop(screen);
    output.print(json);
    Ok(code.into())
}

pub fn inbox(store: &Store, all: bool) -> Result<Output> {
    let notices = store.take_notices(all)?;
    let text: String = notices.iter().map(|(time, text)| format!("{}  {text}\n\n", local(time))).collect();
    let json = notices.iter().map(|(time, text)| json!({ "time": time, "text": text })).collect();
    Ok(Output { text: if notices.is_empty() { "Nothing new has come.".into() } else { text }, json })
}
