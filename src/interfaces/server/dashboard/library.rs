//! The library page, and the passage that a citation opens.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Visit, background_tasks};
use crate::app::{App, is_address};
use crate::base::protocol::{Cancel, Citation, Sink};
use crate::base::store::Passage;
use crate::knowledge::library::{Hit, NO_DOCUMENT, Report};

fn place(passage: &Passage) -> String {
    Citation { path: passage.path.clone(), page: passage.page, heading: passage.heading.clone(), quote: String::new() }
        .place()
}

pub fn view(visit: &Visit) -> Result<Value> {
    let (store, query, mut sources, mut failed) = (visit.store(), visit.query()?, Vec::new(), Vec::new());
    for source in store.sources()? {
        let (others, own): (Vec<_>, Vec<_>) =
            store.failed_documents(&source.path)?.into_iter().partition(|filed| filed.failure == NO_DOCUMENT);
        let documents = store.count_documents(&source.path)?.saturating_sub(others.len() + own.len());
        sources.push(json!({ "source": source, "documents": documents, "failed": own.len() }));
        failed.extend(own);
    }
    let terms = crate::knowledge::search::terms(query);
    let hit = |Hit { passage, .. }: &Hit| json!({ "place": place(passage), "path": passage.path, "text": passage.text, "excerpt": crate::knowledge::search::excerpt(&passage.text, &terms, 300) });
    let found = (!query.is_empty()).then(|| visit.app.library(false, &mut drop)?.search(query, 10, &[])).transpose()?;
    let (is_failures, folder) = (visit.text("tab") == "failures", visit.text("source"));
    let list = match (is_failures, folder) {
        (true, _) => visit.paged(failed.iter().collect(), |filed| Ok(json!(filed)))?,
        (_, "") => visit.paged(sources.clone(), Ok)?,
        _ => {
            let documents = store.documents(folder)?.into_iter().filter(|filed| filed.failure != NO_DOCUMENT);
            visit.paged(documents.collect(), |filed| Ok(json!(filed)))?
        }
    };
    Ok(json!({
        "counts": [sources.len(), failed.len()], "waiting": store.passages_waiting()?,
        "list": list,
        "found": found.map(|hits| hits.iter().map(hit).collect::<Vec<_>>()),
    }))
}

/// The passage that has a citation's words, cut at them.
pub fn passage(visit: &Visit) -> Result<Value> {
    let (entry, at) = (visit.store().entries(&[visit.number("message")?])?.pop(), visit.number("n")?);
    let citation =
        entry.and_then(|entry| entry.message.citations.into_iter().nth(at)).context("There is no such citation")?;
    let words =
        regex::Regex::new(&citation.quote.split_whitespace().map(regex::escape).collect::<Vec<_>>().join(r"\s+"))?;
    let mut passages = visit.store().passages_of(&citation.path, u32::MAX)?;
    passages.sort_by_key(|passage| (passage.page != citation.page, passage.heading != citation.heading));
    let parts = passages.iter().find_map(|Passage { text, .. }| {
        words.find(text).map(|found| [&text[..found.start()], found.as_str(), &text[found.end()..]])
    });
    Ok(json!({ "place": citation.place(), "path": citation.path, "quote": citation.quote, "parts": parts }))
}

fn index(app: &App, roots: &[String], cancel: &Cancel, sink: Sink) -> Result<String> {
    let report = app.bare_library(app.store(sink)?.into())?.sync(roots, true, cancel, sink)?;
    let failed = report
        .failed
        .first()
        .map(|failed| format!("{}: {}", failed.path.rsplit('/').next().unwrap_or_default(), failed.reason));
    ensure!(report.added + report.unchanged + report.moved > 0 || failed.is_none(), "{}", failed.unwrap_or_default());
    app.library(true, sink)?.embed(cancel, sink)?;
    let Report { added, unchanged, moved, removed, failed } = report;
    Ok(format!("{added} read, {} unchanged, {removed} removed, {} failed.", unchanged + moved, failed.len()))
}

pub fn upload(visit: &Visit, bytes: &[u8]) -> Result<Value> {
    let path = visit.app.keep_file(visit.text("name"), bytes)?;
    background_tasks::start(visit, ("library", "Adding {}", visit.text("name")), move |app, cancel, sink| {
        let told = index(&app, std::slice::from_ref(&path), cancel, sink)?;
        let retired = app.retire_uploads(&app.bare_library(app.store(sink)?.into())?, &path)?;
        Ok(if retired > 0 { format!("{told} It replaces the earlier upload of that name.") } else { told })
    })
}

pub fn act(visit: &Visit, action: &str) -> Result<Value> {
    let (library, given, collection) =
        (visit.app.bare_library(visit.memory.store.clone())?, visit.text("path"), visit.text("collection").to_owned());
    let mut sources = library.sources(None)?;
    match action {
        "add" => {
            ensure!(!given.is_empty(), "Give a file, a folder or a web address");
            let own = visit.app.workspace()?.root().join(crate::base::config::expand_home(given));
            let path = if is_address(given) { given.to_owned() } else { own.display().to_string() };
            background_tasks::start(visit, ("library", "Adding {}", given), move |app, cancel, sink| {
                index(&app, &app.follow(&library, &[path], &collection, cancel)?.0, cancel, sink)
            })
        }
        "update" => {
            background_tasks::start(visit, ("library", "Updating the library", ""), move |app, cancel, sink| {
                let (roots, failed) = app.refresh_sources(&library, cancel)?;
                let told = index(&app, &roots, cancel, sink)?;
                let stale: String =
                    failed.iter().map(|own| format!(" Not updated: {}: {}.", own.path, own.reason)).collect();
                if stale.is_empty() { Ok(told) } else { anyhow::bail!("{told}{stale}") }
            })
        }
        "remove" => {
            sources.retain(|source| source.path == given && source.collection == collection);
            library.remove(&sources).map(|_| json!({}))
        }
        _ => super::unknown(action),
    }
}
