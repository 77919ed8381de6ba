//! For a request that names no file: the lines of the folder's files that have most of its words.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::{Briefing, files};
use crate::base::protocol::{Event, Sink};
use crate::knowledge::extract::Format;
use crate::knowledge::search;

/// How much is looked through. For more there are `search_files` and the library.
const SCANNED_FILES: usize = 300;
const SCANNED_BYTES: u64 = 2_000_000;
const SHOWN_FILES: usize = 3;
const SHOWN_BYTES: usize = 300;

pub fn provide(briefing: &mut Briefing, sink: Sink) -> Result<String> {
    let Briefing { agent, ask, listing, message, .. } = &*briefing;
    let (cx, terms) = (&agent.cx, search::terms(crate::base::text::head(&ask.text, 1000)));
    if !files::are_shown(agent) || !message.files.is_empty() || !message.images.is_empty() || terms.is_empty() {
        return Ok(String::new());
    }
    let mut left = SCANNED_BYTES;
    let mut fits = |name: &str| {
        let length = cx.workspace.root().join(name).metadata().map_or(u64::MAX, |facts| facts.len());
        left.checked_sub(length).map(|rest| left = rest).is_some()
    };
    // The instructions for the agent are in its prompt already.
    let open = listing.iter().take(SCANNED_FILES).filter(|name| {
        Some(name.as_str()) != crate::agent::turn::preamble::instructions_file(agent)
            && !Format::of(Path::new(name)).is_packed()
    });
    let texts = open.filter(|name| fits(name)).filter_map(|name| Some((name, cx.read(name).ok()?)));
    let mut found: Vec<_> =
        texts.filter_map(|(name, text)| Some((search::coverage(&text, &terms)?, name, text))).collect();
    found.sort_by_key(|(covered, ..)| std::cmp::Reverse(*covered));
    let (best, mut texts) = (found.first().map_or(0, |best| best.0), Vec::new());
    for (_, name, text) in found.iter().take(SHOWN_FILES).filter(|(covered, ..)| *covered == best) {
        let text = search::excerpt(text, &terms, SHOWN_BYTES);
        if !briefing.has_shown(&text) {
            sink(Event::Attached(vec![format!("part of {name}")]));
            texts.push(briefing.phrase("nearby", json!({ "name": name, "text": text }))?);
        }
    }
    Ok(texts.join("\n\n"))
}
