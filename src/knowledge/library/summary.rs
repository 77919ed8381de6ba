//! A summary of a whole document: of each part, and then of those summaries.

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use crate::base::protocol::{Event, Sink};
use crate::base::store::Passage;
use crate::inference::side_query::SideQuery;

/// What the model reads at once. It has to fit the side context.
const PART_TOKENS: usize = 1400;

#[derive(Debug, Serialize)]
pub struct Part {
    /// Such as "pages 3–4".
    pub place: String,
    pub pages: Option<[u32; 2]>,
    pub summary: String,
}

#[derive(Debug, Serialize)]
pub struct Summary {
    pub summary: String,
    pub parts: Vec<Part>,
}

/// Runs of items that each fit a part.
fn runs<'a, T>(items: &'a [T], side_query: SideQuery, text: impl Fn(&T) -> &str) -> Vec<&'a [T]> {
    let (mut all, mut start, mut used) = (Vec::new(), 0, 0);
    for (at, item) in items.iter().enumerate() {
        let tokens = side_query.model.count(text(item));
        if used > 0 && used + tokens > PART_TOKENS {
            all.push(&items[std::mem::replace(&mut start, at)..at]);
            used = 0;
        }
        used += tokens;
    }
    all.push(&items[start..]);
    all
}

/// `passage` in pieces that each fit a part, however dense its text is.
fn fitted(passage: &Passage, side_query: SideQuery) -> Vec<Passage> {
    let text = &passage.text;
    if side_query.model.count(text) <= PART_TOKENS {
        return vec![passage.clone()];
    }
    let middle = text.floor_char_boundary(text.len() / 2);
    let (first, second) = text.split_at(text[..middle].rfind('\n').filter(|at| *at > middle / 2).unwrap_or(middle));
    [first, second]
        .into_iter()
        .flat_map(|half| fitted(&Passage { text: half.to_owned(), ..passage.clone() }, side_query))
        .collect()
}

pub fn summarize(passages: &[Passage], side_query: SideQuery, sink: Sink) -> Result<Summary> {
    let write = |text: String, is_whole: bool| {
        let values = json!({ "text": text, "whole": is_whole });
        anyhow::Ok(
            side_query
                .fill("digest.j2", values, [("Summary", if is_whole { 600 } else { 350 })], None, &mut drop)?
                .concat(),
        )
    };
    let passages: Vec<_> = passages.iter().flat_map(|passage| fitted(passage, side_query)).collect();
    let (all, mut parts) = (runs(&passages, side_query, |passage| &passage.text), Vec::new());
    for (done, run) in all.iter().enumerate() {
        sink(Event::Progress { label: "Summarising", done, total: all.len() + usize::from(all.len() > 1) });
        let (Some(first), Some(last)) = (run.first(), run.last()) else { continue };
        let pages = first.page.zip(last.page).map(<[u32; 2]>::from);
        let place = match pages {
            Some([from, to]) if from == to => format!("page {from}"),
            Some([from, to]) => format!("pages {from}–{to}"),
            None if first.heading.is_empty() => format!("part {} of {}", done + 1, all.len()),
            None => format!("part {} of {}, from “{}”", done + 1, all.len(), first.heading),
        };
        let header = Some(first.header.as_str())
            .filter(|header| !first.text.contains(header))
            .map(|header| crate::base::text::head(header, 600));
        let text =
            header.into_iter().chain(run.iter().map(|passage| passage.text.as_str())).collect::<Vec<_>>().join("\n");
        parts.push(Part { place, pages, summary: write(text, false)? });
    }
    let mut summaries: Vec<_> = parts.iter().map(|part| part.summary.clone()).collect();
    while summaries.len() > 1 {
        sink(Event::Progress { label: "Summarising", done: all.len(), total: all.len() + 1 });
        let mut groups = runs(&summaries, side_query, String::as_str);
        if groups.len() == summaries.len() {
            groups = summaries.chunks(2).collect();
        }
        summaries = groups.into_iter().map(|run| write(run.join("\n"), true)).collect::<Result<_>>()?;
    }
    Ok(Summary { summary: summaries.concat(), parts })
}
