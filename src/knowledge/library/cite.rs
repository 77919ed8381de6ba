//! Sentences as quotations, and finding the ones that an answer rests on.

use crate::base::protocol::Citation;
use crate::base::store::Passage;
use crate::base::text::{head, is_cjk};
use crate::knowledge::search::lexicon;
use crate::knowledge::search::{self, Term};

const LONGEST_QUOTE: usize = 600;
const MAX_CITATIONS: usize = 3;
/// The share of what an answer adds that one sentence has to hold, unless it has a name or a figure of it.
const RESTS: f32 = 0.3;

/// The words of a text that are worth finding: its terms, and in CJK each pair of characters.
pub struct Wanted {
    pub terms: Vec<Term>,
    pairs: Vec<String>,
}

impl Wanted {
    pub fn new(text: &str) -> Self {
        let chars: Vec<_> = head(text, 2000).chars().collect();
        let pairs = chars.windows(2).filter(|pair| pair.iter().all(|c| is_cjk(*c))).map(String::from_iter).collect();
        Self { terms: search::terms(&head(text, 2000).replace(is_cjk, " ")), pairs }
    }

    /// Without what `other` has.
    fn beyond(mut self, other: &str) -> Self {
        self.terms.retain(|term| !term.is_in(other) && !lexicon::listed("framing", &term.word));
        self.pairs.retain(|pair| !other.contains(pair));
        self
    }

    pub fn len(&self) -> usize {
        self.terms.len() + self.pairs.len()
    }

    /// How much of it a text has.
    pub fn share(&self, text: &str) -> f32 {
        let found = self.terms.iter().filter(|term| term.is_in(text)).count()
            + self.pairs.iter().filter(|pair| text.contains(*pair)).count();
        found as f32 / self.len().max(1) as f32
    }
}

/// A passage's sentences, or a table's rows. Each is a slice of its text.
pub fn sentences(passage: &Passage) -> Vec<&str> {
    let text = passage.text.as_str();
    // A line break within a paragraph ends no sentence, unless the line is short or an item follows.
    let mut flat = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        let next = text[flat.len() + line.len()..].trim_start_matches(' ');
        let goes_on = line.len() > 50 && next.starts_with(char::is_alphanumeric)
            || line.len() > 25 && next.starts_with(char::is_lowercase);
        flat += &if goes_on && passage.header.is_empty() { line.replace('\n', " ") } else { line.to_owned() };
    }
    let ends: Vec<_> = match passage.header.is_empty() {
        true => crate::base::text::sentence_ranges(&flat).into_iter().map(|range| range.end).collect(),
        false => text.match_indices('\n').map(|(at, _)| at + 1).chain([text.len()]).collect(),
    };
    let (mut all, mut start) = (Vec::new(), 0);
    for end in ends {
        let mut rest = text[std::mem::replace(&mut start, end)..end].trim();
        while !rest.is_empty() {
            let cut = head(rest, LONGEST_QUOTE);
            let cut = if cut.len() < rest.len() {
                cut.rfind([' ', '\n']).filter(|at| *at > LONGEST_QUOTE / 2).map_or(cut, |at| &cut[..at])
            } else {
                cut
            };
            all.extend(Some(cut).filter(|cut| cut.contains(char::is_alphanumeric)));
            rest = rest[cut.len()..].trim_start();
        }
    }
    all
}

/// A sentence or a row of a passage.
pub struct Quote<'a> {
    pub passage: &'a Passage,
    pub text: &'a str,
}

fn cells(line: &str, header: &str) -> Vec<String> {
    let delimiter = [b',', b';', b'\t', b'|']
        .into_iter()
        .max_by_key(|mark| header.bytes().filter(|byte| byte == mark).count())
        .unwrap_or(b',');
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .delimiter(delimiter)
        .quoting(delimiter != b'|')
        .from_reader(line.as_bytes());
    reader
        .records()
        .flatten()
        .next()
        .map(|row| row.iter().map(|cell| cell.trim().to_owned()).collect())
        .unwrap_or_default()
}

impl Quote<'_> {
    /// As the model reads it: on one line, and a table's row with the names of its columns.
    pub fn shown(&self) -> String {
        let header = &self.passage.header;
        let [names, values] = [header, self.text].map(|line| cells(line, header));
        if header.is_empty() || *header == self.text || names.len() < values.len() || values.len() < 2 {
            return self.text.split_whitespace().collect::<Vec<_>>().join(" ");
        }
        let named = names
            .iter()
            .zip(values)
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| format!("{name}: {value}"));
        named.map(|cell| cell.trim_start_matches(": ").to_owned()).collect::<Vec<_>>().join(", ")
    }

    fn citation(&self) -> Citation {
        let Passage { path, page, heading, .. } = self.passage;
        Citation { path: path.clone(), page: *page, heading: heading.clone(), quote: self.text.to_owned() }
    }
}

/// Whether an answer adds something to its question that no passage has, where they bear on only a part of that.
/// With none of its words they may be in another language, and with all of them the answer may be a paraphrase.
pub fn is_unfounded(question: &str, answer: &str, passages: &[Passage]) -> bool {
    let asked = Wanted::new(question);
    let best = passages.iter().map(|own| asked.share(&own.in_context(&own.text))).fold(0.0, f32::max);
    (RESTS..1.0).contains(&best)
        && Wanted::new(answer).beyond(question).len() > 0
        && cite(question, answer, passages).0.is_empty()
}

/// The fewest sentences that hold what an answer adds to its question, and the answer's names that no passage has.
pub fn cite(question: &str, answer: &str, passages: &[Passage]) -> (Vec<Citation>, Vec<String>) {
    let quotes: Vec<_> = passages
        .iter()
        .flat_map(|passage| sentences(passage).into_iter().map(move |text| Quote { passage, text }))
        .collect();
    let places: String = passages.iter().map(|own| format!(" {} page {}", own.path, own.page.unwrap_or(0))).collect();
    let (asked, mut rest) = (Wanted::new(question), Wanted::new(answer).beyond(&format!("{question}{places}")));
    let mut cited = Vec::new();
    while cited.len() < MAX_CITATIONS {
        // Of equals, the one that is nearest to the question.
        let scored = quotes.iter().rev().map(|quote| (rest.share(&quote.shown()), asked.share(&quote.shown()), quote));
        let Some((share, _, best)) = scored.max_by(|a, b| (a.0 + 0.1 * a.1).total_cmp(&(b.0 + 0.1 * b.1))) else {
            break;
        };
        let is_enough = if cited.is_empty() { share >= RESTS } else { share * rest.len() as f32 >= 1.5 };
        let is_specific = |term: &Term| term.exact || term.word.contains(char::is_numeric);
        if !is_enough && !rest.terms.iter().any(|term| is_specific(term) && term.is_in(best.text)) {
            break;
        }
        cited.push(best.citation());
        rest = rest.beyond(&best.shown());
    }
    let is_stray = |term: &Term| {
        let is_name = term.exact && term.word.starts_with(char::is_alphabetic);
        is_name && !cited.is_empty() && passages.iter().all(|own| !term.is_in(&own.in_context(&own.text)))
    };
    let stray = rest.terms.into_iter().filter(is_stray).map(|term| term.word).collect();
    (cited, stray)
}
