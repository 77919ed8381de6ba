//! `hestia library`.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use notify::Watcher;
use serde_json::json;

use super::screen::Screen;
use super::{Output, on_interrupt, provider, table};
use crate::app::{App, absolute, is_address};
use crate::base::config::real_path;
use crate::base::protocol::{Cancel, Channel, Citation, Event, Sink};
use crate::base::text::{count, one_line};
use crate::knowledge::extract::{self, Format};
use crate::knowledge::library::{self, Hit, Library, Report};
use crate::knowledge::search::{excerpt, terms};

const MAX_QUERY_BYTES: usize = 10_000;
/// A change is taken up once files have been quiet this long.
const QUIET: Duration = Duration::from_millis(500);
/// Everything is looked at after this many quiet spells too, since a network drive tells of no change.
const SPELLS: u32 = 120;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add files, folders or web addresses, or bring them up to date
    Add {
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<String>,
        /// Put them in a named collection
        #[arg(long, value_name = "NAME")]
        collection: Option<String>,
        /// Leave the vectors for a later `add` or `watch`
        #[arg(long)]
        keywords_only: bool,
        /// Read the files that have failed before again
        #[arg(long)]
        retry: bool,
    },
    /// List what the library follows, or with --json or --all, every document
    List {
        #[arg(long, value_name = "NAME")]
        collection: Option<String>,
        #[arg(long)]
        all: bool,
    },
    /// Take files, folders, web addresses or a collection out of the library. No file of yours is deleted
    Remove {
        #[arg(required_unless_present = "collection", value_name = "PATH")]
        paths: Vec<String>,
        #[arg(long, value_name = "NAME")]
        collection: Option<String>,
    },
    /// Search the documents, by words and by meaning
    Search {
        #[arg(allow_hyphen_values = true)]
        query: String,
        #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=10_000))]
        limit: u32,
        #[arg(long, value_name = "NAME")]
        collection: Option<String>,
    },
    /// Keep the library up to date until Ctrl-C, adding any paths first
    Watch { paths: Vec<String> },
    /// Summarise a whole document, part by part
    Summarize {
        path: String,
        #[arg(long, short)]
        model: Option<String>,
    },
}

/// A path as short as it can be from the current folder.
fn short(path: &str) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    Path::new(path)
        .strip_prefix(here)
        .ok()
        .and_then(Path::to_str)
        .filter(|rest| !rest.is_empty())
        .unwrap_or(path)
        .to_owned()
}

fn told(report: &Report) -> String {
    let counts = [
        (report.unchanged, "unchanged"),
        (report.moved, "moved"),
        (report.removed, "removed"),
        (report.failed.len(), "failed"),
    ];
    let others: String =
        counts.iter().filter(|(number, _)| *number > 0).map(|(number, what)| format!(", {number} {what}")).collect();
    let failed: String =
        report.failed.iter().map(|failed| format!("\n  {}: {}", short(&failed.path), failed.reason)).collect();
    format!("Added {}{others}.{failed}", count(report.added, "document"))
}

fn embed(app: &App, cancel: &Cancel, sink: Sink) -> Result<()> {
    app.library(true, sink)?.embed(cancel, sink)?;
    ensure!(!cancel.is_set(), "Stopped. Keyword search works already: run it again for the rest of the vectors.");
    Ok(())
}

pub fn list(library: &Library, collection: Option<&str>, all: bool) -> Result<Output> {
    let sources = library.sources(collection)?;
    let (mut rows, mut documents) = (
        vec![["SOURCE", "COLLECTION", "DOCUMENTS", "FAILED"].map(String::from).to_vec()],
        std::collections::BTreeMap::new(),
    );
    for source in &sources {
        let filed: Vec<_> = library
            .store
            .documents(&source.path)?
            .into_iter()
            .filter(|filed| filed.failure != library::NO_DOCUMENT)
            .collect();
        let failed = filed.iter().filter(|filed| !filed.failure.is_empty()).count();
        let name = if source.origin.is_empty() { &source.path } else { &source.origin };
        rows.push(vec![
            name.clone(),
            source.collection.clone(),
            (filed.len() - failed).to_string(),
            failed.to_string(),
        ]);
        for filed in filed {
            let collections: &mut Vec<_> = &mut documents.entry(filed.path.clone()).or_insert((filed, Vec::new())).1;
            collections.extend(Some(&source.collection).filter(|name| !name.is_empty()));
        }
    }
    let line = |(filed, _): &(crate::base::store::Filed, _)| {
        format!("{}{}{}\n", short(&filed.path), if filed.failure.is_empty() { "" } else { ": " }, filed.failure)
    };
    let waiting = Some(library.store.passages_waiting()?).filter(|waiting| *waiting > 0);
    let waiting = waiting.map(|waiting| {
        format!(
            "{} can be found by keywords only, until `hestia library add` or `watch` runs.",
            count(waiting, "passage")
        )
    });
    let text = match () {
        () if sources.is_empty() => "The library is empty. `hestia library add PATH` fills it.".into(),
        () if all => documents.values().map(line).collect(),
        () => table(&rows) + &waiting.unwrap_or_default(),
    };
    let read = documents.values().filter(|(filed, _)| filed.failure.is_empty());
    Ok(Output {
        text,
        json: read
            .map(|(filed, collections)| json!({ "path": filed.path, "title": filed.title, "collections": collections }))
            .collect(),
    })
}

fn remove(library: &Library, paths: &[String], collection: Option<&str>) -> Result<Output> {
    let sources = library.sources(collection)?;
    let (mut going, mut excluded) = (if paths.is_empty() { sources.clone() } else { Vec::new() }, Vec::new());
    for given in paths {
        let path = if is_address(given) { given.clone() } else { absolute(given)? };
        let own: Vec<_> = sources
            .iter()
            .filter(|source| source.origin == path || Path::new(&source.path).starts_with(&path))
            .cloned()
            .collect();
        let is_inside = collection.is_none()
            && sources.iter().any(|source| source.path != path && Path::new(&path).starts_with(&source.path));
        ensure!(
            !own.is_empty() || is_inside && !library.store.stamps(&path)?.is_empty(),
            "{given} is not in the library. `hestia library list` shows what is."
        );
        going.extend(own);
        excluded.extend(is_inside.then_some(path));
    }
    let mut removed = library.remove(&going)?;
    for path in excluded {
        removed += library.exclude(&path)?;
    }
    Ok(Output {
        text: format!("Took {} out of the library.", count(removed, "document")),
        json: json!({ "removed": removed }),
    })
}

pub fn search(library: &Library, query: &str, limit: usize) -> Result<Output> {
    ensure!(query.len() <= MAX_QUERY_BYTES, "The query is over 10 kB. Shorten it.");
    let (hits, terms) = (library.search(query, limit, &[])?, terms(query));
    let shown = |Hit { passage, .. }: &Hit| {
        let place = Citation {
            path: String::new(),
            page: passage.page,
            heading: passage.heading.clone(),
            quote: String::new(),
        }
        .place();
        let text = Some(excerpt(&passage.text, &terms, 240)).filter(|text| !text.is_empty());
        format!("{}{place}\n  {}\n", short(&passage.path), one_line(text.as_ref().unwrap_or(&passage.text), 240))
    };
    let json = |Hit { passage, score }: &Hit| json!({ "path": passage.path, "page": passage.page, "heading": passage.heading, "text": passage.text, "score": (f64::from(*score) * 1e3).round() / 1e3 });
    let none = if library.store.has_documents()? {
        "No passage matches."
    } else {
        "The library is empty. `hestia library add PATH` fills it."
    };
    Ok(Output {
        text: if hits.is_empty() { none.into() } else { hits.iter().map(shown).collect() },
        json: hits.iter().map(json).collect(),
    })
}

fn watch(app: &App, paths: &[String], screen: &mut Screen) -> Result<Output> {
    let (library, cancel) = (app.library(true, &mut |event| screen.show(event))?, on_interrupt()?);
    app.follow(&library, paths, "", &cancel)?;
    ensure!(!library.sources(None)?.is_empty(), "The library is empty. Give a folder: hestia library watch PATH");
    let (sender, changes) = std::sync::mpsc::channel();
    let home = real_path(&app.paths.home)?;
    let matters =
        move |event: &notify::Event| !event.kind.is_access() && !event.paths.iter().all(|path| path.starts_with(&home));
    let mut watcher = notify::recommended_watcher(move |event: notify::Result<_>| {
        _ = event.ok().filter(&matters).map(|_| sender.send(()))
    })?;
    let (mut watched, mut spells, mut known) = (Vec::new(), 0, Vec::new());
    while !cancel.is_set() {
        if spells == 0 {
            // A drive that is not mounted has not lost its documents.
            let roots: Vec<_> = library
                .sources(None)?
                .into_iter()
                .map(|source| source.path)
                .filter(|path| Path::new(path).exists())
                .collect();
            for root in roots.iter().filter(|root| !watched.contains(*root)).cloned().collect::<Vec<_>>() {
                let (path, is_folder) = (Path::new(&root), Path::new(&root).is_dir());
                let mode =
                    if is_folder { notify::RecursiveMode::Recursive } else { notify::RecursiveMode::NonRecursive };
                let cause = watcher.watch(path.parent().filter(|_| !is_folder).unwrap_or(path), mode).err();
                screen.show(Event::Notice(cause.map_or(format!("Watching {root}. Ctrl-C stops."), |cause| {
                    format!("{root} is looked at once a minute: {cause}")
                })));
                watched.push(root);
            }
            let mut report = match library.sync(&roots, false, &cancel, &mut |event| screen.show(event)) {
                Err(_) if cancel.is_set() => break,
                report => report?,
            };
            let failures: Vec<_> = report.failed.iter().map(|failed| failed.path.clone()).collect();
            report.failed.retain(|failed| !known.contains(&failed.path));
            known = failures;
            if report.added + report.moved + report.removed + report.failed.len() > 0 {
                screen.show(Event::Notice(told(&Report { unchanged: 0, ..report })));
            }
            library.embed(&cancel, &mut |event| screen.show(event))?;
            screen.settle();
        }
        let has_changed = std::iter::from_fn(|| changes.recv_timeout(QUIET).ok())
            .take(10_000)
            .take_while(|()| !cancel.is_set())
            .count()
            > 0;
        spells = if has_changed { 0 } else { (spells + 1) % SPELLS };
    }
    Ok(Output { text: String::new(), json: json!({ "watched": watched }) })
}

fn summarize(app: &App, library: &Library, given: &str, model: Option<&str>, sink: Sink) -> Result<Output> {
    let (cancel, own) = (on_interrupt()?, absolute(given)?);
    let saved = library.sources(None)?.into_iter().find(|source| source.origin == given).map(|source| source.path);
    let path = Some(own).filter(|path| Path::new(path).exists()).or(saved).or(library.named(given)?.pop());
    let path = path.with_context(|| format!("There is no file {given}, here or in the library"))?;
    let document = extract::read(Path::new(&path), Format::of(Path::new(&path)), library.timeout, &cancel)
        .with_context(|| format!("Cannot read {given}"))?;
    let (agent, _) = app.agent(model, sink)?;
    agent.model.begin(None, sink)?;
    let summary = library::summarize(&library::passages(&document, &path), agent.on_documents(&cancel), sink);
    let summary = provider::billed(&agent, summary, sink)?;
    let parts = summary.parts.iter().filter(|part| summary.parts.len() > 1 || part.pages.is_some());
    let parts: String = parts
        .map(|part| {
            if summary.parts.len() > 1 {
                format!("\n\n({}) {}", part.place, part.summary)
            } else {
                format!(" ({})", part.place)
            }
        })
        .collect();
    let warning = if document.warning.is_empty() { String::new() } else { format!("\n\nNote: {}.", document.warning) };
    Ok(Output {
        text: format!("{}{parts}{warning}", summary.summary),
        json: json!({ "path": path, "summary": summary.summary, "parts": summary.parts, "warning": document.warning }),
    })
}

pub fn run(app: &App, command: Command, screen: &mut Screen) -> Result<Output> {
    let sink = &mut |event| screen.show(event);
    let library = app.bare_library(Arc::new(app.store(sink)?))?;
    match command {
        Command::Add { paths, collection, keywords_only, retry } => {
            let cancel = on_interrupt()?;
            let (roots, failed) = app.follow(&library, &paths, collection.as_deref().unwrap_or_default(), &cancel)?;
            let mut report = library.sync(&roots, retry, &cancel, sink)?;
            report.failed.extend(failed);
            if !keywords_only && library.store.passages_waiting()? > 0 {
                embed(app, &cancel, sink)?;
            }
            Ok(Output { text: told(&report), json: json!(report) })
        }
        Command::List { collection, all } => list(&library, collection.as_deref(), all),
        Command::Remove { paths, collection } => remove(&library, &paths, collection.as_deref()),
        Command::Search { query, limit, collection } => {
            let models = app.library(false, sink)?;
            search(&Library { collection: collection.or(library.collection), ..models }, &query, limit as usize)
        }
        Command::Watch { paths } => watch(app, &paths, screen),
        Command::Summarize { path, model } => summarize(app, &library, &path, model.as_deref(), sink),
    }
}
