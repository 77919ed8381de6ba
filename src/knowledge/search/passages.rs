//! Ranking the lines or sentences of a text, and cutting it to the best of them.

use super::Term;
use crate::base::text;

/// What a term is worth in a heading above a passage, against in the passage itself.
const CONTEXT_WEIGHT: f32 = 0.7;
/// The lines of a paragraph up to this long are taken to be about its first line.
const RECORD_LINES: usize = 8;
/// A line of prose this long has probably been wrapped.
const WRAPPED: usize = 60;

#[derive(Clone, Debug)]
pub struct Hit<'a> {
    /// The byte at which it begins.
    pub start: usize,
    pub text: &'a str,
    /// The headings, sections and parent keys above it.
    pub context: Vec<&'a str>,
    pub score: f32,
    /// A bit for each term in the passage, and for each in its context.
    own: u64,
    inherited: u64,
}

impl Hit<'_> {
    /// How many terms it or its context has.
    pub fn covers(&self) -> usize {
        (self.own | self.inherited).count_ones() as usize
    }
}

/// How deep a line lies, if other lines can lie under it.
fn depth(line: &str) -> usize {
    let marks = line.len() - line.trim_start_matches('#').len();
    match line.trim_end() {
        _ if marks > 0 && line[marks..].starts_with(' ') => marks.min(6),
        line if line.starts_with('[') && line.ends_with(']') => 7,
        _ => 9 + line.len() - line.trim_start().len(),
    }
}

fn is_prose(line: &str) -> bool {
    let line = line.trim_end();
    line.len() >= WRAPPED
        && line.starts_with(char::is_alphabetic)
        && line.bytes().filter(|b| b.is_ascii_lowercase() || *b == b' ' || *b > 127).count() * 5 > line.len() * 4
}

/// The passages that hold any of `terms`, the best first. A rare term counts for more.
pub fn rank<'a>(text: &'a str, terms: &[Term]) -> Vec<Hit<'a>> {
    let mask = |text: &str| {
        terms.iter().enumerate().fold(0u64, |bits, (index, term)| bits | u64::from(term.is_in(text)) << index)
    };
    let (mut hits, mut parents, mut passages) = (Vec::new(), Vec::<(usize, &str, u64)>::new(), 0);
    let has_paragraphs = text.trim().contains("\n\n");
    let (mut at, mut opens_paragraph) = (0, true);
    while let Some(line) = text[at..].split_inclusive('\n').next() {
        let mut lines = text[at..].split_inclusive('\n');
        let mut level = depth(line);
        let mut length = line.len();
        if line.trim().is_empty() {
            parents.retain(|parent| parent.0 != 8);
        } else if is_prose(line) {
            let wrapped = lines
                .clone()
                .take_while(|line| line.trim_end().len() >= WRAPPED && line.starts_with(char::is_alphanumeric))
                .take(200);
            length = wrapped.map(str::len).sum();
            length += text[at + length..]
                .split_inclusive('\n')
                .next()
                .filter(|last| last.starts_with(char::is_alphanumeric))
                .map_or(0, str::len);
        } else if opens_paragraph
            && has_paragraphs
            && level == 9
            && lines.by_ref().take(RECORD_LINES + 1).take_while(|line| !line.trim().is_empty()).count() <= RECORD_LINES
        {
            level = 8;
        }
        let block = &text[at..at + length];
        opens_paragraph = line.trim().is_empty();
        if !opens_paragraph {
            parents.retain(|parent| parent.0 < level);
            let own = mask(block);
            passages += 1;
            if own != 0 {
                let flat = block.replace('\n', " ");
                let pieces: Vec<_> = match is_prose(line) {
                    true => text::sentence_ranges(&flat).into_iter().map(|range| (range.start, range.len())).collect(),
                    false => vec![(0, length)],
                };
                for (start, length) in pieces {
                    let text = block[start..start + length].trim_end();
                    let context = parents
                        .iter()
                        .map(|parent| parent.1)
                        .filter(|line| line.contains(char::is_alphanumeric))
                        .collect();
                    let inherited = parents.iter().fold(0, |bits, parent| bits | parent.2);
                    hits.push(Hit { start: at + start, text, context, score: 0.0, own: mask(text), inherited });
                }
            }
            if length == line.len() && parents.len() < 16 {
                parents.push((level, line.trim_end(), own));
            }
        }
        at += length;
    }
    hits.retain(|hit| hit.own != 0);
    for bit in (0..terms.len()).map(|index| 1 << index) {
        let weight = (1.0 + passages as f32 / hits.iter().filter(|hit| hit.own & bit != 0).count().max(1) as f32).ln();
        for hit in &mut hits {
            hit.score +=
                weight * if hit.own & bit != 0 { 1.0 } else { CONTEXT_WEIGHT * f32::from(hit.inherited & bit != 0) };
        }
    }
    hits.sort_by(|a, b| b.score.total_cmp(&a.score));
    hits
}

/// How many of some terms the best passage has, if that is enough to pick it out: half of them, or in a script whose
/// every character is a term, a quarter.
pub fn coverage(text: &str, terms: &[Term]) -> Option<usize> {
    let characters = terms.iter().filter(|term| term.word.starts_with(text::is_cjk)).count();
    rank(text, terms).first().map(Hit::covers).filter(|covered| 4 * covered >= 2 * terms.len() - characters)
}

/// The passages nearly as good as the best, under their headings, in about `bytes`. Empty if none has a term.
pub fn excerpt(text: &str, terms: &[Term], bytes: usize) -> String {
    let hits = rank(text, terms);
    let Some(best) = hits.first() else { return String::new() };
    let (mut chosen, mut used) = (Vec::new(), 0);
    for hit in hits.iter().take_while(|hit| hit.score >= 0.8 * best.score) {
        // In one enormous line, show the part that has a term.
        let first = terms
            .iter()
            .filter_map(|term| term.forms(hit.text).next())
            .map(|form| form.as_ptr().addr() - hit.text.as_ptr().addr())
            .min();
        let from = if hit.text.len() > bytes { first.unwrap_or(0).saturating_sub(bytes / 4) } else { 0 };
        let mut shown = text::head(&hit.text[hit.text.floor_char_boundary(from)..], bytes).replace('\n', " ");
        // A heading, or a passage that leaves terms over, is probably completed by what follows it.
        if chosen.is_empty() && (hit.covers() < terms.len() || depth(hit.text) < 8 || hit.text.ends_with([':', '{'])) {
            let rest = &text[hit.start + hit.text.len()..];
            let gap = rest.len() - rest.trim_start().len();
            let paragraph = text::head(rest, gap + bytes / 4);
            let paragraph = paragraph[gap..].find("\n\n").map_or(paragraph, |end| &paragraph[..gap + end]);
            if depth(hit.text) < 8 || !paragraph[..gap].contains("\n\n") {
                let whole = rest[paragraph.len()..].starts_with('\n') || rest.len() == paragraph.len();
                shown +=
                    if whole { paragraph } else { paragraph.rfind(['\n', '.']).map_or("", |end| &paragraph[..=end]) }
                        .trim_end();
            }
        }
        used += shown.len() + hit.context.iter().map(|line| line.len().min(120)).sum::<usize>();
        if used > bytes && !chosen.is_empty() {
            break;
        }
        chosen.push((hit, shown));
    }
    chosen.sort_by_key(|(hit, _)| hit.start);
    let (mut lines, mut above): (Vec<String>, Vec<&str>) = Default::default();
    for (hit, shown) in chosen {
        let shared = above.iter().zip(&hit.context).take_while(|(a, b)| a.as_ptr() == b.as_ptr()).count();
        if !lines.last().is_some_and(|last| last.contains(&shown) && *last != shown) {
            lines.extend(hit.context[shared..].iter().map(|line| text::head(line, 120).to_owned()));
            lines.push(shown);
        }
        above = [&hit.context[..], &[hit.text]].concat();
    }
    lines.join("\n")
}
