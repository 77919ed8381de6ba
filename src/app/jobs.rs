//! Running a scheduled job, and recording what truly became of it.

use std::io::Write;

use anyhow::{Context, Result, anyhow};
use jiff::{SignedDuration, Timestamp};

use super::App;
use crate::agent::schedule::Destination;
use crate::agent::turn::{Agent, Ask, Stop, Turn};
use crate::base::config::{ApprovalMode, private_file, private_folder};
use crate::base::protocol::{Cancel, Channel, Citation, Consent, Event, Proposal, Sink};
use crate::base::store::{Delivery, Outgoing, Run, RunStatus, Schedule, Store, Task};
use crate::base::text::size;

/// A run that starts more than this after its time is late.
const ON_TIME: SignedDuration = SignedDuration::from_secs(60);
/// How long a message from a chat platform is known by its id, in case it comes again.
const RECEIPTS_KEPT_FOR: SignedDuration = SignedDuration::from_hours(90 * 24);
const BACKUPS: usize = 4;

/// Nobody is there to ask.
pub struct Unattended<'a>(pub Sink<'a>);

impl Channel for Unattended<'_> {
    fn show(&mut self, event: Event) {
        self.0(event);
    }

    fn approve(&mut self, _: &Proposal) -> Option<Consent> {
        None
    }
}

/// How a job's turn has gone, and what it has to show.
fn outcome(agent: &Agent, turn: &Turn, cancel: &Cancel) -> (RunStatus, String) {
    if let Some(error) = &turn.error {
        return (if cancel.is_set() { RunStatus::Interrupted } else { RunStatus::Failed }, format!("{error:#}"));
    }
    let status = match turn.stop {
        Stop::Done if agent.has_done(turn, cancel) => RunStatus::Ok,
        Stop::Held => RunStatus::Held,
        _ => RunStatus::Failed,
    };
    let lines: Vec<_> = [turn.answer.clone()].into_iter().chain(turn.citations.iter().map(Citation::line)).collect();
    (status, lines.join("\n"))
}

impl App {
    /// Held for as long as a job runs, by whichever process runs it.
    fn job_lock(&self, id: &str) -> Result<Option<std::fs::File>> {
        Ok(Some(self.paths.lock(&format!("job-{id}"))?).filter(|lock| lock.try_lock().is_ok()))
    }

    /// Runs a job, because it `is_due` or else by hand. Gives the run's id, or `None` if it is running already or is no longer due.
    pub fn run_job(self, job: &Schedule, is_due: bool, cancel: &Cancel, sink: Sink) -> Result<Option<i64>> {
        let (Some(_lock), store, now) = (self.job_lock(&job.id)?, self.store(sink)?, Timestamp::now()) else {
            return Ok(None);
        };
        // However many times have been missed, the next is still to come. A job that has none any more is not tried again.
        let (next, late) = (job.after(now), is_due && job.next.is_some_and(|due| now.duration_since(due) > ON_TIME));
        let late = late || is_due && job.next.and_then(|due| job.after(due).ok()?).is_some_and(|second| second <= now);
        let moved = is_due.then(|| next.as_ref().ok().copied().flatten());
        let Some(id) = store.begin_run(job, moved, late)? else { return Ok(None) };
        let (after, mask) = (self.reopen()?, self.mask());
        let (status, output) = match next.and_then(|_| self.work(job, id, &store, cancel, sink)) {
            Ok(done) if done.0 == RunStatus::Ok || !cancel.is_set() => done,
            Err(error) if !cancel.is_set() => (RunStatus::Failed, format!("{error:#}")),
            _ => (RunStatus::Interrupted, "It was stopped before it had finished.".into()),
        };
        // The job may have been removed meanwhile.
        let Ok(run) = store.run(id) else { return Ok(None) };
        after.deliver(&store, job, Run { status, output: mask.sure(&output), ..run }).map(|()| Some(id))
    }

    fn work(
        mut self,
        job: &Schedule,
        run: i64,
        store: &Store,
        cancel: &Cancel,
        sink: Sink,
    ) -> Result<(RunStatus, String)> {
        if let Some(seat) = &job.from {
            let gone = || format!("{}:{}, who made it, is no longer allowed", seat.platform, seat.sender);
            self = self.seated(store, seat)?.with_context(gone)?.0;
        }
        let mut ask = match &job.task {
            Task::Upkeep => return Ok((RunStatus::Ok, self.upkeep(store)?)),
            Task::Reminder { text } => return Ok((RunStatus::Ok, format!("Reminder: {text}"))),
            Task::Prompt { prompt } => Ask { text: prompt.clone(), ..Ask::default() },
            Task::Skill { skill, input } => {
                Ask { skill: Some(skill.clone()), text: input.to_string(), ..Ask::default() }
            }
        };
        (self.paths.user, self.folder, ask.cancel) =
            (job.user.clone(), Some(job.workspace.clone().into()), cancel.clone());
        (self.config.approvals.mode, self.loads_on_demand) = (ApprovalMode::Auto, ask.skill.is_some());
        let (mut agent, model) = self.agent(None, sink)?;
        // Its result is its message, and it sets up no further jobs.
        self.bar(&["schedule"]);
        self.configure(&mut agent)?;
        let mut session = self.new_session(&agent, &model, sink)?;
        store.note_run_session(run, &session.id)?;
        let turn = super::Conversation { agent: &agent, session: &mut session }.send(
            &ask,
            &mut Unattended(sink),
            |_, _, _| {},
        );
        Ok(outcome(&agent, &turn, cancel))
    }

    /// Delivers what has come of a run that was waiting for an approval in a session, if one was.
    pub fn settle_held_run(&self, store: &Store, session: &str, (status, output): (RunStatus, String)) -> Result<()> {
        let Some(run) = store.held_run(session)? else { return Ok(()) };
        self.deliver(store, &store.schedule(&run.job)?, Run { status, output: self.mask().sure(&output), ..run })
    }

    /// The same, after a turn that has gone on from an action that the user allowed.
    pub fn settle_allowed(&self, agent: &Agent, session: &str, ask: &Ask, turn: &Turn) -> Result<()> {
        let is_released = ask.allowed.as_ref().is_some_and(|held| agent.store.held_action(&held.id).is_err());
        if !is_released || agent.store.held_run(session)?.is_none() {
            return Ok(());
        }
        self.settle_held_run(&agent.store, session, outcome(agent, turn, &ask.cancel))
    }

    /// Delivers the reminders that are due, unless a server is there to. Says whether there were any.
    pub fn remind(&self, store: &Store) -> Result<bool> {
        let mut due = store.due(Timestamp::now())?;
        due.retain(|job| matches!(job.task, Task::Reminder { .. }) && self.line().hello().is_none());
        due.iter().try_for_each(|job| self.reopen()?.run_job(job, true, &Cancel::default(), &mut drop).map(drop))?;
        Ok(!due.is_empty())
    }

    /// Hands a run's result to where its job says, again if need be. Whatever has gone wrong is told to the owner.
    pub fn deliver(&self, store: &Store, job: &Schedule, mut run: Run) -> Result<()> {
        let (name, is_ok) = (format!("Job “{}” ({})", job.title(), job.id), run.status == RunStatus::Ok);
        let due = run.due.as_ref().and_then(|due| due.parse().ok()).filter(|_| run.late);
        let late = due
            .map(|due| format!("(Late: this was due on {}.)\n", job.local(due, "%a %-d %b, %H:%M")))
            .unwrap_or_default();
        let text = match run.status {
            RunStatus::Ok => format!("{late}{}", run.output),
            RunStatus::Held => format!("{name} is waiting. {}", run.output),
            _ => format!("{name} failed. {}", run.output),
        };
        let (mut letter, mut notices, post) = (None, Vec::new(), self.post());
        let is_barred =
            job.from.as_ref().is_some_and(|seat| post.person(store, seat).is_ok_and(|person| person.is_none()));
        let place = if is_barred {
            Err(anyhow!("its maker is no longer allowed"))
        } else {
            post.resolve(store, &job.deliver, &job.user)
        };
        let delivery = place.and_then(|place| match place {
            Destination::Inbox if job.task == Task::Upkeep && is_ok => Ok(Delivery::None),
            Destination::Inbox => {
                let needs_name = is_ok && !matches!(job.task, Task::Reminder { .. });
                notices.push((job.user.as_str(), if needs_name { format!("{name}\n{text}") } else { text.clone() }));
                Ok(Delivery::Sent)
            }
            Destination::File(path) => {
                let entry = format!("## {}\n\n{text}\n\n", job.local(Timestamp::now(), "%Y-%m-%d %H:%M %Z"));
                let file = std::fs::File::options().append(true).create(true).open(&path);
                file.and_then(|mut file| file.write_all(entry.as_bytes()))
                    .with_context(|| format!("cannot write {}", path.display()))?;
                Ok(Delivery::Sent)
            }
            Destination::Chat { platform, chat } => {
                letter = Some(Outgoing { run: Some(run.id), ..Outgoing::new(&platform, &chat, &text) });
                Ok(Delivery::Queued)
            }
        });
        if !is_ok && notices.iter().all(|(user, _)| !user.is_empty()) {
            notices.push(("", text));
        }
        (run.delivery, run.delivery_error) =
            delivery.map_or_else(|error| (Delivery::Failed, format!("{error:#}")), |state| (state, String::new()));
        if run.delivery == Delivery::Failed {
            notices.push((
                "",
                format!(
                    "{name} was not delivered: {}. `hestia cron resend {}` tries again.",
                    run.delivery_error, run.id
                ),
            ));
        }
        store.settle_run(&run, letter, &notices)
    }

    /// Ends the runs whose process has died. They are not run again, since they may have acted.
    pub fn mend_runs(&self, store: &Store) -> Result<()> {
        for run in store.unfinished_runs()? {
            if let Some(_lock) = self.job_lock(&run.job)?
                && let (Ok(job), Ok(Run { status: RunStatus::Running, .. })) =
                    (store.schedule(&run.job), store.run(run.id))
            {
                let output = "Hestia was stopped while it ran, so it may be partly done. It was not run again.".into();
                self.deliver(store, &job, Run { status: RunStatus::Interrupted, output, ..run })?;
            }
        }
        Ok(())
    }

    fn upkeep(&self, store: &Store) -> Result<String> {
        // A damaged database must not take the place of a sound backup.
        store.check()?;
        store.prune_receipts(Timestamp::now() - RECEIPTS_KEPT_FOR)?;
        let (folder, _lock) = (self.paths.backups(), self.paths.lock_backups()?);
        let (partial, path) =
            (folder.join("partial"), folder.join(format!("state-{}.db", Timestamp::now().strftime("%Y-%m-%d"))));
        private_folder(&folder)?;
        private_file(&partial)?.set_len(0)?;
        store.copy_to(&partial)?;
        std::fs::rename(&partial, &path)?;
        let mut all: Vec<_> = std::fs::read_dir(&folder)?.flatten().map(|entry| entry.path()).collect();
        all.retain(|path| {
            path.file_name()
                .and_then(|name| name.to_str())
                .is_some_and(|name| name.starts_with("state-") && name.len() == 19)
        });
        all.sort();
        all.iter().rev().skip(BACKUPS).try_for_each(std::fs::remove_file)?;
        store.vacuum()?;
        Ok(format!("Backed up {} to {}.", size(path.metadata()?.len()), path.display()))
    }
}
