//! `hestia memory` and `hestia embed`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use jiff::civil::Date;
use jiff::{Span, ZonedDateTime};
use serde_json::json;

use super::screen::Screen;
use super::{Output, consent, on_interrupt, read_text, report, table};
use crate::app::App;
use crate::base::protocol::{Cancel, Channel, Embedder, Event, Sink};
use crate::base::store::Profile;
use crate::base::text::{self, count, one_line};
use crate::inference::side_query::Cancelled;
use crate::knowledge::memory::{Forget, Memory, Target};
use crate::knowledge::search::history::{Found, Search};
use crate::knowledge::search::{excerpt, terms};

const MAX_QUERY_BYTES: usize = 10_000;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Search every past message, by words and by meaning
    Search {
        /// Words or a question; "a phrase"; or a NEAR b
        #[arg(allow_hyphen_values = true)]
        query: String,
        #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=10_000))]
        limit: u32,
        /// From this day on: a date, or an age such as 7d
        #[arg(long, value_name = "DATE", value_parser = date)]
        since: Option<Date>,
        /// Up to and including this day
        #[arg(long, value_name = "DATE", value_parser = date)]
        until: Option<Date>,
    },
    /// List every fact about a person or a thing, or what joins two
    About {
        #[arg(required = true, num_args = 1..=2, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Have the model find the facts that contradict each other
    Conflicts {
        #[arg(long, short)]
        model: Option<String>,
    },
    /// Say how much is stored, and what work is waiting
    Status,
    /// Print the notes
    Show,
    /// Add a note
    Add {
        #[arg(allow_hyphen_values = true)]
        text: String,
        /// MEMORY.md or USER.md
        #[arg(long, default_value = "memory")]
        target: Target,
    },
    /// Erase a note and the message that it came from, or else every sentence that has a text
    Forget {
        /// The whole of a note, or any words
        #[arg(allow_hyphen_values = true)]
        text: String,
        /// Only list what would go
        #[arg(long)]
        dry_run: bool,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Delete old sessions, but for those of high value
    Prune {
        /// Such as 30d, 8w or 1y
        #[arg(long, value_name = "AGE", value_parser = ago)]
        older_than: ZonedDateTime,
        /// Only list what would go
        #[arg(long)]
        dry_run: bool,
    },
    /// Do the waiting background work now: titles, reflections and reviews
    Work {
        #[arg(long, short)]
        model: Option<String>,
    },
    /// Print the reviews of past tasks as Markdown, or read them back
    Hindsight {
        /// A file to add or change reviews from
        #[arg(long, value_name = "FILE")]
        import: Option<PathBuf>,
    },
}

pub(super) fn ago(text: &str) -> Result<ZonedDateTime, &'static str> {
    let span = text.parse::<Span>().ok().filter(|span| !span.is_negative() && span.get_minutes() == 0);
    span.and_then(|span| ZonedDateTime::now().checked_sub(span).ok()).ok_or("give an age such as 30d, 8w, 6mo or 1y")
}

fn date(text: &str) -> Result<Date, &'static str> {
    let parsed = text::day(text).or(text.parse().ok()).or(ago(text).ok().map(|time| time.date()));
    parsed.ok_or("give a date such as 2026-03-01, or an age such as 7d")
}

pub fn embed(app: &App, text: &str, screen: &mut Screen) -> Result<Output> {
    let embedder = app.embedder(true, &mut |event| screen.show(event))?;
    // Going through text keeps an f32 from growing digits.
    let numbers = serde_json::to_string(&embedder.embed(&[text])?[0])?;
    if let Some(pieces) = embedder.cuts(text) {
        screen.show(Event::Notice(format!("Only the first {pieces} word pieces of the text count.")));
    }
    Ok(Output { json: serde_json::from_str(&numbers)?, text: numbers })
}

fn search(memory: &Memory, search: &Search, sink: Sink) -> Result<Output> {
    ensure!(
        search.text.len() <= MAX_QUERY_BYTES,
        "The query is over {}. Shorten it.",
        text::size(MAX_QUERY_BYTES as u64)
    );
    ensure!(
        search.since.zip(search.until).is_none_or(|(since, until)| since <= until),
        "--since is after --until. Swap them."
    );
    memory.index(usize::MAX, &Cancel::default(), sink)?;
    let (found, terms) = (memory.search(search, sink)?, terms(search.text));
    let shown = |Found { entry, .. }: &Found| {
        let (message, day) = (&entry.message, text::day(&entry.time).unwrap_or_default());
        let passage = Some(&message.content).filter(|text| text.len() > 240).map(|text| excerpt(text, &terms, 240));
        let speaker = if message.name.is_empty() { format!("{:?}", message.role) } else { one_line(&message.name, 40) };
        let passage = one_line(passage.as_ref().filter(|text| !text.is_empty()).unwrap_or(&message.content), 240);
        format!("{day}  {}  {}\n  {speaker}: {passage}\n", entry.session, one_line(&entry.title, 60))
    };
    let json = |Found { entry, score }: &Found| {
        let (message, score) = (&entry.message, (f64::from(*score) * 1e3).round() / 1e3);
        json!({
            "session": entry.session, "title": entry.title, "text": message.content, "score": score,
            "message": message.id, "role": message.role, "name": message.name, "time": entry.time,
        })
    };
    let text = if found.is_empty() { "No message matches.".into() } else { found.iter().map(shown).collect() };
    Ok(Output { text, json: found.iter().map(json).collect() })
}

fn dated(fact: &Profile) -> String {
    format!("{}  {}\n", text::day(&fact.updated_at).unwrap_or_default(), one_line(&fact.belief, 500))
}

fn about(memory: &Memory, names: &[String]) -> Result<Output> {
    ensure!(names.iter().all(|name| name.contains(char::is_alphanumeric)), "There is no name in that. Give one.");
    let (facts, bridges) =
        (memory.about(names)?, if let [one, other] = names { memory.bridges(one, other)? } else { Vec::new() });
    let joined = bridges
        .iter()
        .map(|own| format!("\nBy {}:\n{}", own.through.join(", "), own.facts.each_ref().map(dated).concat()));
    let text: String = facts.iter().map(dated).chain(joined).collect();
    let text = if text.is_empty() {
        "No fact has that. `hestia memory search` looks through the messages."
    } else {
        text.trim_start()
    };
    Ok(Output { text: text.to_owned(), json: json!({ "facts": facts, "bridges": bridges }) })
}

fn conflicts(app: &App, model: Option<&str>, sink: Sink) -> Result<Output> {
    let (memory, cancel, agent) = (app.memory(true, sink)?, on_interrupt()?, app.agent(model, sink)?.0);
    ensure!(agent.model.has_local(), "That takes a local model. Give one with --model.");
    let found = memory.conflicts(agent.side_query(&cancel), sink)?;
    let pairs: String = found.iter().map(|pair| pair.each_ref().map(dated).concat() + "\n").collect();
    let end = if found.is_empty() {
        "The model finds no facts that contradict each other."
    } else {
        "`hestia memory forget FACT` takes one out."
    };
    Ok(Output { text: pairs + end, json: json!(found) })
}

fn status(app: &App, memory: &Memory) -> Result<Output> {
    let (store, entry) = (&memory.store, app.embedder_entry()?);
    memory.follow_notes()?;
    let (sessions, on_disk) = (store.sessions()?, app.models.find_embedder(entry).is_some());
    let messages: usize = sessions.iter().map(|session| session.messages as usize).sum();
    let (waiting, jobs, profiles, reviews) =
        (store.waiting()?, store.jobs()?.len(), memory.current()?.len(), store.reviews()?.len());
    let (notes, user) = (memory.fullness(Target::Memory)?, memory.fullness(Target::User)?);
    let search = if on_disk {
        format!("by words and by meaning ({})", entry.name)
    } else {
        format!("by keywords only. `hestia model pull {}` adds meaning", entry.name)
    };
    let rows = [
        ("MEMORY.md", format!("{} of {} characters", notes.0, notes.1)),
        ("USER.md", format!("{} of {} characters", user.0, user.1)),
        ("History", format!("{} in {}", count(messages, "message"), count(sessions.len(), "session"))),
        ("Search", search),
        ("Profiles", profiles.to_string()),
        ("Hindsight", count(reviews, "review")),
        (
            "Waiting",
            format!(
                "{} to embed, and {} for a pause in a chat or `hestia memory work`",
                count(waiting, "message"),
                count(jobs, "job")
            ),
        ),
    ];
    let json = json!({
        "sessions": sessions.len(), "messages": messages, "profiles": profiles, "reviews": reviews,
        "embedder": on_disk.then_some(&entry.name), "unembedded": waiting, "jobs": jobs,
        "memory": { "characters": notes.0, "limit": notes.1 }, "user": { "characters": user.0, "limit": user.1 },
    });
    Ok(Output { text: table(&rows.map(|(key, value)| vec![key.to_owned(), value])), json })
}

pub fn show(memory: &Memory) -> Result<Output> {
    let mut output = Output { text: String::new(), json: json!({}) };
    for target in Target::BOTH {
        let entries = memory.notes(target)?;
        let lines: String = entries.iter().map(|entry| format!("- {}\n", entry.replace('\n', "\n  "))).collect();
        output.text += &format!(
            "{}\n{}\n",
            memory.path(target).display(),
            if entries.is_empty() { "Nothing yet.\n" } else { &lines }
        );
        output.json[json!(target).as_str().unwrap_or_default()] = entries.into();
    }
    Ok(output)
}

pub fn forget(app: &App, text: &str, dry_run: bool, yes: bool, sink: Sink) -> Result<Output> {
    let what = app.records(sink)?.to_forget(text)?;
    // A script that gives the whole of a note has said exactly what goes.
    let is_sure = yes || matches!(what, Forget::Note { .. }) && !consent::can_confirm();
    if !dry_run && !is_sure {
        let plan = app.forget(&what, true, sink)?;
        let listing = format!("This would be erased for good:\n{}", plan.listing());
        ensure!(
            plan.items.is_empty() || consent::can_confirm(),
            "{listing}\nNothing was erased, since there is no terminal to ask on. Add --yes to go ahead."
        );
        ensure!(plan.items.is_empty() || consent::confirm(&listing), "Nothing was erased.");
    }
    let erased = app.forget(&what, dry_run, sink)?;
    let text = match erased.summary() {
        parts if parts.is_empty() => {
            "Nothing holds those words. `hestia memory search` finds how a thing was put.".into()
        }
        parts if dry_run => format!("It would be erased from {parts}:\n{}", erased.listing()),
        parts => format!("Erased from {parts}."),
    };
    Ok(Output { text, json: json!({ "erased": erased.counts(), "items": erased.items, "dry_run": dry_run }) })
}

fn prune(app: &App, memory: &Memory, before: &ZonedDateTime, dry_run: bool, sink: Sink) -> Result<Output> {
    let (mut rows, mut deleted, mut kept) = (Vec::new(), Vec::new(), Vec::new());
    for (session, reason) in memory.old_sessions(before.timestamp())? {
        let fate =
            reason.map_or(if dry_run { "would go" } else { "deleted" }.to_owned(), |reason| format!("kept: {reason}"));
        rows.push(vec![session.id.clone(), one_line(&session.title, 50), fate]);
        match reason {
            Some(reason) => kept.push(json!({ "id": session.id, "reason": reason })),
            None if dry_run => deleted.push(session.id),
            None => {
                app.delete_session(&memory.store, &memory.store.session(&session.id)?)?;
                deleted.push(session.id);
            }
        }
    }
    if !dry_run && !deleted.is_empty() {
        memory.store.scrub().and_then(|()| memory.erase_outside(sink))?;
    }
    let text =
        if rows.is_empty() { format!("No session was last used before {}.", before.date()) } else { table(&rows) };
    Ok(Output { text, json: json!({ "deleted": deleted, "kept": kept, "dry_run": dry_run }) })
}

fn work(app: &App, model: Option<&str>, sink: Sink) -> Result<Output> {
    let (memory, cancel) = (app.memory(true, sink)?, on_interrupt()?);
    memory.index(usize::MAX, &cancel, sink)?;
    let (jobs, mut done) = (memory.store.jobs()?, 0);
    if !jobs.is_empty() {
        let agent = app.agent(model, sink)?.0;
        ensure!(agent.model.has_local(), "Background work takes a local model. Give one with --model.");
        for (index, job) in jobs.iter().enumerate() {
            sink(Event::Progress { label: "Working", done: index, total: jobs.len() });
            let notices = &mut |event| {
                if matches!(event, Event::Notice(_)) {
                    sink(event)
                }
            };
            match memory.work(job, agent.side_query(&cancel), notices) {
                Ok(()) => done += 1,
                Err(error) if error.is::<Cancelled>() => break,
                Err(error) => report(&error.context(format!("A job for session {} failed", job.session))),
            }
        }
    }
    let left = memory.store.jobs()?.len();
    Ok(Output {
        text: format!("Did {}; {left} left.", count(done, "job")),
        json: json!({ "done": done, "jobs": left }),
    })
}

pub fn run(app: &App, command: Command, screen: &mut Screen) -> Result<Output> {
    let sink = &mut |event| screen.show(event);
    match command {
        Command::Search { query, limit, since, until } => {
            search(&app.memory(true, sink)?, &Search { since, until, ..Search::new(&query, limit as usize) }, sink)
        }
        Command::About { names } => about(&app.records(sink)?, &names),
        Command::Conflicts { model } => conflicts(app, model.as_deref(), sink),
        Command::Status => status(app, &app.records(sink)?),
        Command::Show => show(&app.records(sink)?),
        Command::Add { text, target } => {
            ensure!(text.contains(char::is_alphanumeric), "There is nothing in that note. Give its text.");
            let memory = app.records(sink)?;
            memory.note(target, &text, sink)?;
            Ok(Output { text: "Remembered.".into(), ..show(&memory)? })
        }
        Command::Forget { text, dry_run, yes } => forget(app, &text, dry_run, yes, sink),
        Command::Prune { older_than, dry_run } => prune(app, &app.records(sink)?, &older_than, dry_run, sink),
        Command::Work { model } => work(app, model.as_deref(), sink),
        Command::Hindsight { import: None } => {
            let memory = app.records(sink)?;
            Ok(Output { text: memory.export_reviews()?, json: json!(memory.store.reviews()?) })
        }
        Command::Hindsight { import: Some(file) } => {
            let [added, changed] = app.records(sink)?.import_reviews(&read_text(&file)?)?;
            Ok(Output {
                text: format!("Added {} and changed {changed}.", count(added, "review")),
                json: json!({ "added": added, "changed": changed }),
            })
        }
    }
}
