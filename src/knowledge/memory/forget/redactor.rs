//! Finding a forgotten thing in a text.

use std::ops::Range;

use anyhow::{Result, ensure};

use crate::base::text::tokens;

/// What stands in the place of a forgotten thing.
pub const FORGOTTEN: &str = "[forgotten]";
const SENTENCE_ENDS: [char; 6] = ['.', '!', '?', '。', '！', '？'];
const QUOTATION_MARKS: [char; 5] = ['"', '\'', '“', '”', '`'];
/// A text that has been cut short is known by this many characters of its start.
const START_CHARS: usize = 40;

pub enum Redactor {
    /// Takes each sentence that has one of these, word for word and in any case.
    Phrases(Vec<String>),
    /// Takes each of `texts` where it stands alone: as a line, a sentence or a quotation. "tea" is not in "green tea".
    Copies {
        texts: Vec<String>,
        /// What stays whole although it has one of them.
        spared: Vec<String>,
    },
}

/// A text without the stop at its end.
pub fn unstopped(text: &str) -> &str {
    Some(text.trim().trim_end_matches(SENTENCE_ENDS)).filter(|rest| !rest.is_empty()).unwrap_or(text.trim())
}

fn begins_alone(before: &str) -> bool {
    let lead = before.trim_end_matches([' ', '\t', '-', '*', '>', '•']);
    let is_apart = before.ends_with(' ') || !lead.ends_with(|c: char| c.is_ascii());
    lead.is_empty()
        || lead.ends_with('\n')
        || before.ends_with(QUOTATION_MARKS)
        || is_apart && (lead.ends_with(SENTENCE_ENDS) || lead.ends_with([':', '：']))
}

/// The length of the stop that a text has after it, if nothing else goes on from it.
fn ends_alone(after: &str) -> Option<usize> {
    let rest = after.trim_start_matches(SENTENCE_ENDS);
    let stop = &after[..after.len() - rest.len()];
    let ends_line = rest.trim_start_matches([' ', '\t', '\r']).chars().next().is_none_or(|next| next == '\n');
    let ends_sentence = !stop.is_empty() && (rest.starts_with(' ') || !stop.is_ascii());
    let ends_quotation =
        rest.strip_prefix(QUOTATION_MARKS).is_some_and(|rest| !rest.starts_with(char::is_alphanumeric));
    (ends_line || ends_sentence || ends_quotation).then_some(stop.len())
}

/// Where `copy` stands alone in `text`, whole or cut short with an ellipsis.
fn places<'a>(text: &'a str, copy: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    let start = &copy[..copy.char_indices().nth(START_CHARS).map_or(copy.len(), |(at, _)| at)];
    text.match_indices(start).filter(|(at, _)| begins_alone(&text[..*at])).filter_map(move |(at, _)| {
        let shared = text[at..].chars().zip(copy.chars()).take_while(|(a, b)| a == b);
        let end = at + shared.map(|(c, _)| c.len_utf8()).sum::<usize>();
        let cut = text[end..].starts_with('…').then_some('…'.len_utf8());
        let tail = if end - at == copy.len() { ends_alone(&text[end..]).or(cut) } else { cut };
        Some(at..end + tail?)
    })
}

impl Redactor {
    /// Each sentence of `text` is a phrase.
    pub fn phrases(text: &str) -> Result<Self> {
        ensure!(!text.trim().is_empty(), "There is nothing in that text. Give a note, or the words to forget.");
        let parts = Some(crate::base::text::sentences(text)).filter(|parts| parts.len() > 1).unwrap_or(vec![text]);
        Ok(Self::Phrases(parts.into_iter().map(|part| unstopped(part).to_owned()).collect()))
    }

    /// Each text counts as it is, on one line, and as JSON spells it.
    pub fn copies<'a>(texts: impl Iterator<Item = &'a str>, staying: &[&str]) -> Self {
        let forms = |text: &str| {
            let json = serde_json::json!(text).to_string();
            [text.to_owned(), text.split_whitespace().collect::<Vec<_>>().join(" "), json[1..json.len() - 1].to_owned()]
        };
        let texts = texts.map(unstopped).filter(|text| !text.is_empty() && *text != FORGOTTEN);
        let mut texts: Vec<_> = texts.flat_map(forms).collect();
        texts.sort();
        texts.dedup();
        let spared = staying.iter().filter(|other| texts.iter().any(|text| other.contains(text)));
        Self::Copies { spared: spared.map(|other| other.to_string()).collect(), texts }
    }

    pub fn finds(&self, text: &str) -> bool {
        self.redact(text) != text
    }

    pub fn redact(&self, text: &str) -> String {
        match self {
            Self::Phrases(phrases) => without_phrases(text, phrases),
            Self::Copies { texts, spared } => without_copies(text, texts, spared),
        }
    }

    /// For a list that code has written: `text` without the lines that have the thing.
    pub fn unlist(&self, text: &str) -> String {
        match self.redact(text) {
            same if same == text => same,
            marked => marked.split_inclusive('\n').filter(|line| !line.contains(FORGOTTEN)).collect(),
        }
    }
}

fn without_phrases(text: &str, phrases: &[String]) -> String {
    let has_one = |text: &str| phrases.iter().any(|phrase| tokens::has_word(&text.replace(FORGOTTEN, "\n"), phrase));
    if !has_one(text) {
        return text.to_owned();
    }
    let line = |line: &str| {
        let holders = crate::base::text::sentences(line).into_iter().filter(|sentence| has_one(sentence));
        let redacted = holders.fold(line.to_owned(), |line, sentence| line.replace(sentence, FORGOTTEN));
        if has_one(&redacted) { FORGOTTEN.to_owned() } else { redacted }
    };
    let redacted = text.split('\n').map(line).collect::<Vec<_>>().join("\n");
    // A phrase may run over the end of a line.
    if has_one(&redacted) { FORGOTTEN.to_owned() } else { redacted }
}

fn without_copies(text: &str, copies: &[String], spared: &[String]) -> String {
    let spared = spared.iter().flat_map(|other| text.match_indices(other.as_str()));
    let spared: Vec<_> = spared.map(|(at, other)| at..at + other.len()).collect();
    let mut found: Vec<_> = copies.iter().flat_map(|copy| places(text, copy)).collect();
    found.retain(|place| !spared.iter().any(|other| other.contains(&place.start)));
    found.sort_by_key(|place| place.start);
    let (mut redacted, mut done) = (String::new(), 0);
    for place in found {
        if place.start >= done {
            redacted.extend([&text[done..place.start], FORGOTTEN]);
        }
        done = done.max(place.end);
    }
    redacted + &text[done..]
}
