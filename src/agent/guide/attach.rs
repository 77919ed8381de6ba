//! What is put before the model of each file: all of a short one, and the passages that matter of a long one.

use anyhow::Result;
use serde_json::json;

use super::route::Shows;
use crate::agent::Agent;
use crate::search::{self, Term};
use crate::text;
use crate::tools::Table;

/// A file up to this long is shown whole.
const SHORT_BYTES: usize = 600;
const PASSAGE_BYTES: usize = 800;
const MAX_RECORDS: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Whole,
    Passages,
    /// Only the start, so the rest may well matter too.
    Start,
}

pub struct Shown {
    pub name: String,
    pub text: String,
    pub extent: Extent,
    lines: usize,
}

impl Shown {
    pub fn render(&self, agent: &Agent) -> Result<String> {
        let phrase = match self.extent {
            Extent::Whole if self.text.is_empty() => "empty_file",
            Extent::Whole if self.name.starts_with("saved:") => "piped",
            Extent::Whole => "file",
            Extent::Passages if self.text.is_empty() => "seen",
            Extent::Passages => "part_of_file",
            Extent::Start => "start_of_file",
        };
        agent.prompts.phrase(phrase, json!({ "name": self.name, "text": self.text, "lines": self.lines }))
    }

    /// What the user is told has been read.
    pub fn label(&self) -> String {
        let name = if self.name.starts_with("saved:") { "the piped input" } else { &self.name };
        match self.extent {
            Extent::Whole => name.to_owned(),
            Extent::Passages => format!("part of {name}"),
            Extent::Start => {
                format!("only the first {} of the {} lines of {name}", self.text.lines().count(), self.lines)
            }
        }
    }

    /// Cuts a file that the model has already seen down to the passages with the terms.
    pub fn narrow(&mut self, terms: &[Term]) {
        let passages = search::excerpt(&self.text, terms, PASSAGE_BYTES / 3);
        if !passages.is_empty() || self.text.len() > SHORT_BYTES / 3 {
            (self.extent, self.text) = (Extent::Passages, passages);
        }
    }
}

/// One file, in at most `room` bytes.
pub fn show(name: &str, whole: &str, terms: &[Term], shows: Shows, room: usize) -> Shown {
    let whole = whole.trim_end();
    let shown = |extent, text: &str| Shown {
        name: name.to_owned(),
        text: text.to_owned(),
        extent,
        lines: whole.lines().count(),
    };
    if whole.len() <= if shows == Shows::All { room } else { SHORT_BYTES } {
        return shown(Extent::Whole, whole);
    }
    // A summary needs the start, unless the request picks out one part.
    let best = search::rank(whole, terms, search::Unit::Sentences).into_iter().next();
    if best.is_some_and(|best| shows != Shows::All || 2 * best.covers() > terms.len()) {
        return shown(
            Extent::Passages,
            &search::excerpt(whole, terms, if shows == Shows::All { room / 4 } else { PASSAGE_BYTES }),
        );
    }
    match text::head(whole, if shows == Shows::All { room } else { room.min(4 * SHORT_BYTES) }) {
        start if start.len() == whole.len() => shown(Extent::Whole, whole),
        start => shown(Extent::Start, start.rsplit_once('\n').map_or(start, |cut| cut.0)),
    }
}

/// The rows of some tables that fit the terms best, and the rows of the others that those refer to by a key.
pub fn records(files: &[(String, String)], terms: &[Term]) -> Vec<Shown> {
    let tables: Vec<_> = files.iter().filter_map(|(name, text)| Some((name, Table::parse(name, text).ok()?))).collect();
    let weight = |row: &Vec<String>| {
        let line = row.join(" ");
        terms.iter().filter(|term| term.is_in(&line)).map(|term| 1 + usize::from(term.exact)).sum::<usize>()
    };
    let weights: Vec<Vec<_>> = tables.iter().map(|(_, table)| table.rows.iter().map(weight).collect()).collect();
    let best = weights.iter().flatten().copied().max().unwrap_or(0).max(1);
    let direct = |index: usize| {
        tables[index]
            .1
            .rows
            .iter()
            .zip(&weights[index])
            .filter(|(_, weight)| **weight == best)
            .map(|(row, _)| row)
            .collect::<Vec<_>>()
    };
    let (mut first, mut second) = (Vec::new(), Vec::new());
    for (index, (name, table)) in tables.iter().enumerate() {
        let (rows, list) = match direct(index) {
            rows if rows.is_empty() => (
                (0..tables.len()).flat_map(|other| linked(&tables[other].1, &direct(other), table)).collect(),
                &mut second,
            ),
            rows => (rows, &mut first),
        };
        if (1..=MAX_RECORDS).contains(&rows.len()) {
            let text = rows.iter().map(|row| table.record(row)).collect::<Vec<_>>().join("\n");
            list.push(Shown { name: (*name).clone(), text, extent: Extent::Passages, lines: table.rows.len() });
        }
    }
    first.into_iter().chain(second).collect()
}

/// The rows of `target` that share a key with `rows` of `source`. A bare number needs the columns' names to agree.
fn linked<'t>(source: &Table, rows: &[&Vec<String>], target: &'t Table) -> Vec<&'t Vec<String>> {
    let by_column = |(column, name): (usize, &String)| {
        let agrees = |at: usize| {
            source.columns[at].to_lowercase().contains(&name.to_lowercase())
                || name.to_lowercase().contains(&source.columns[at].to_lowercase())
        };
        let cells = rows.iter().take(MAX_RECORDS).flat_map(|row| row.iter().enumerate());
        let keys: Vec<_> = cells
            .filter(|(at, cell)| !cell.is_empty() && (cell.parse::<f64>().is_err() || agrees(*at)))
            .map(|(_, cell)| cell)
            .collect();
        target.rows.iter().filter(|row| keys.contains(&&row[column])).collect::<Vec<_>>()
    };
    target.columns.iter().enumerate().map(by_column).find(|rows| !rows.is_empty()).unwrap_or_default()
}
