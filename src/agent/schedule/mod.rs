//! Jobs that run by the clock: when each is due, and where its result goes.

mod delivery;
mod phrase;
#[cfg(test)]
mod tests;
mod when;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use crate::base::store::{Schedule, Store, Task};
use crate::base::text::{one_line, random_id};
use when::When;

pub use delivery::{DeliveryTargets, Destination, own_name};
pub use when::zone;

pub const RFC_3339: &str = "%Y-%m-%dT%H:%M:%S%:z";
pub const UPKEEP: &str = "upkeep";
const UPKEEP_TIME: &str = "0 4 * * sun";
const MAX_JOBS: usize = 1000;

/// A job that is yet to be stored, with its first time. Its zone is the one that `when` names, else `tz`, else this machine's.
pub fn plan(when: &str, tz: Option<&str>, task: Task, now: Timestamp) -> Result<Schedule> {
    let now = Timestamp::from_second(now.as_second())?;
    let (schedule, named) = When::settle(when, &now.to_zoned_datetime(when::zone(tz)?))?;
    let zone = when::zone(named.as_deref().or(tz))?;
    let (tz, is_once) =
        (zone.iana_name().unwrap_or("UTC").to_owned(), matches!(When::stored(&schedule, &zone)?, When::Once(_)));
    let mut job = Schedule { id: random_id(6), schedule, tz, task, created_at: now, ..Schedule::default() };
    job.next = job.after(now)?;
    ensure!(job.next.is_some() || !is_once, "{} is in the past. Give a time to come", job.schedule);
    ensure!(job.next.is_some(), "\"{}\" never comes. Check the day and the month", job.schedule);
    Ok(job)
}

pub fn add(store: &Store, job: Schedule) -> Result<Schedule> {
    let job = Schedule { user: store.user().to_owned(), ..job };
    let count = store.schedules()?.iter().filter(|other| other.user == job.user && other.next.is_some()).count();
    ensure!(count < MAX_JOBS, "There are {MAX_JOBS} jobs already. Remove some first");
    store.save_schedule(&job).map(|()| job)
}

/// Adds the built-in job, unless it is there.
pub fn add_upkeep(store: &Store) -> Result<()> {
    if store.user().is_empty() && store.schedule(UPKEEP).is_err() {
        let weekly = |tz| plan(UPKEEP_TIME, tz, Task::Upkeep, Timestamp::now());
        let job = weekly(None).or_else(|_| weekly(Some("UTC")))?;
        store.save_schedule(&Schedule { id: UPKEEP.into(), deliver: "inbox".into(), ..job })?;
    }
    Ok(())
}

impl Schedule {
    /// Its first time after `time`.
    pub fn after(&self, time: Timestamp) -> Result<Option<Timestamp>> {
        let zone = when::zone(Some(&self.tz))?;
        Ok(When::stored(&self.schedule, &zone)?.next(time, self.created_at, &zone))
    }

    /// A job that repeats skips what it has missed, and one that does not is then due at once. One that is done stays so.
    pub fn with_pause(self, paused: bool) -> Result<Self> {
        let next = match When::stored(&self.schedule, &when::zone(Some(&self.tz))?)? {
            _ if paused == self.paused || !self.paused && self.next.is_none() => return Ok(self),
            _ if paused => None,
            When::Once(time) => Some(time),
            _ => self.after(Timestamp::now())?,
        };
        Ok(Self { paused, next, ..self })
    }

    /// A time as its own clocks show it.
    pub fn local(&self, time: Timestamp, format: &str) -> String {
        time.to_zoned_datetime(when::zone(Some(&self.tz)).unwrap_or(jiff::tz::TimeZone::UTC))
            .strftime(format)
            .to_string()
    }

    pub fn next_in_words(&self) -> String {
        let idle = if self.paused { "paused" } else { "done" };
        let said = |next| match format!("{} ({})", self.local(next, "%a %-d %b %Y, %H:%M"), self.tz) {
            time if next < Timestamp::now() - jiff::SignedDuration::from_secs(5) => format!("overdue since {time}"),
            time => time,
        };
        self.next.map_or(idle.into(), said)
    }

    /// When it runs, for somebody who does not read cron.
    pub fn rule_in_words(&self, language: impl croner::describe::Language) -> String {
        match when::zone(Some(&self.tz)).and_then(|zone| When::stored(&self.schedule, &zone)) {
            Ok(When::Cron(cron)) => cron.describe_lang(language).trim_end_matches('.').to_owned(),
            Ok(When::Once(time)) => self.local(time, "%F %R"),
            _ => self.schedule.clone(),
        }
    }

    pub fn title(&self) -> String {
        match &self.task {
            Task::Prompt { prompt } => one_line(prompt, 80),
            Task::Skill { skill, .. } => format!("the skill {skill}"),
            Task::Reminder { text } => format!("remind: {}", one_line(text, 72)),
            Task::Upkeep => "check, back up and compact the database".into(),
        }
    }

    /// What to tell whoever has just made it.
    pub fn confirmation(&self, is_served: bool) -> String {
        let repeats = self.next.is_some_and(|next| self.after(next).is_ok_and(|later| later.is_some()));
        let (first, rule) =
            if repeats { ("First", format!(", and then by “{}”", self.schedule)) } else { ("Once", String::new()) };
        let place = match &self.from {
            Some(seat) if self.deliver == format!("{}:{}", seat.platform, seat.chat) => "this chat",
            _ if self.deliver == "inbox" => "your inbox",
            _ => &self.deliver,
        };
        let advice = match self.task {
            _ if is_served => "",
            Task::Reminder { .. } => "\nReminders come only while `hestia serve` or a chat runs, and neither does.",
            _ => "\nJobs run only while `hestia serve` does, and it is not running.",
        };
        format!(
            "Scheduled as job {}: {}\n{first} on {}{rule}. The result goes to {place}.{advice}",
            self.id,
            self.title(),
            self.next_in_words()
        )
    }
}

impl Task {
    /// A task as a command line gives it: `remind me to TEXT`, or else a prompt.
    pub fn of(text: &str) -> Result<Self> {
        ensure!(!text.trim().is_empty(), "Say what the job is to do");
        let reminder = regex::Regex::new(r"(?is)^remind me\b[ ,:]*(?:(?:to|that|of|about) )?(.+)")?.captures(text);
        Ok(reminder.map_or(Self::Prompt { prompt: text.to_owned() }, |found| Self::Reminder { text: found[1].into() }))
    }
}
