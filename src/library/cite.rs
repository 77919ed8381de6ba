//! Sentences as quotations, and finding the ones that an answer rests on.

use std::sync::LazyLock;

use regex::Regex;
use unicode_segmentation::UnicodeSegmentation;

use crate::protocol::Citation;
use crate::search::{self, Term, words};
use crate::store::Passage;
use crate::text::{head, is_cjk};

const LONGEST_QUOTE: usize = 600;
const MAX_CITATIONS: usize = 3;
/// A full stop after these ends no sentence.
const ABBREVIATIONS: [&str; 8] = ["al", "fig", "eq", "no", "st", "cf", "sec", "inc"];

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
        self.terms.retain(|term| !term.is_in(other) && !words::listed("framing", &term.word));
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
    // A footnote's mark belongs to the sentence before it, as a closing bracket does.
    static MARKS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\[[0-9]{1,3}\]").expect("a fixed pattern"));
    let flat = MARKS.replace_all(&flat, |found: &regex::Captures| ")".repeat(found[0].len()));
    let ends: Vec<_> = match passage.header.is_empty() {
        true => flat.split_sentence_bound_indices().map(|(at, sentence)| at + sentence.len()).collect(),
        false => text.match_indices('\n').map(|(at, _)| at + 1).chain([text.len()]).collect(),
    };
    let (mut all, mut start) = (Vec::new(), 0);
    for end in ends {
        let last = flat[start..end].strip_suffix(". ").and_then(|rest| rest.rsplit([' ', '(', '~']).next());
        let is_short = |word: &str| {
            word.len() == 1 && word.starts_with(char::is_uppercase)
                || words::listed("titles", word)
                || ABBREVIATIONS.contains(&word.to_lowercase().as_str())
        };
        if end < text.len() && last.is_some_and(is_short) {
            continue;
        }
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

/// A stretch of a passage that is put before the model.
#[derive(Clone, Debug)]
pub struct Quote {
    pub passage: Passage,
    pub text: String,
    pub score: f32,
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

impl Quote {
    /// As the model reads it: on one line, and a table's row with the names of its columns.
    pub fn shown(&self) -> String {
        let header = &self.passage.header;
        let [names, values] = [header, &self.text].map(|line| cells(line, header));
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

    /// `None` unless the passage has the text, word for word.
    pub fn citation(&self) -> Option<Citation> {
        let Passage { path, page, heading, text, .. } = &self.passage;
        text.contains(&self.text).then(|| Citation {
            path: path.clone(),
            page: *page,
            heading: heading.clone(),
            quote: self.text.clone(),
        })
    }
}

/// The fewest quotes that hold what an answer adds to its question, and the numbers and names of the answer that none holds.
pub fn cite(question: &str, answer: &str, quotes: &[Quote]) -> (Vec<Citation>, Vec<String>) {
    let names: String = quotes
        .iter()
        .map(|quote| format!(" {} page {}", quote.passage.path, quote.passage.page.unwrap_or(0)))
        .collect();
    let (mut rest, mut cited) = (Wanted::new(answer).beyond(&format!("{question}{names}")), Vec::<&Quote>::new());
    while cited.len() < MAX_CITATIONS {
        // Of equals, the one that is the most relevant.
        let Some(best) = quotes.iter().rev().max_by(|a, b| rest.share(&a.shown()).total_cmp(&rest.share(&b.shown())))
        else {
            break;
        };
        let found = rest.share(&best.shown()) * rest.len() as f32;
        if !cited.is_empty() && found < 1.5 && !rest.terms.iter().any(|term| term.exact && term.is_in(&best.text)) {
            break;
        }
        cited.push(best);
        rest = rest.beyond(&best.shown());
    }
    let sources: String =
        quotes.iter().map(|quote| format!("{} {} ", quote.passage.in_context(&quote.shown()), quote.text)).collect();
    let known: Vec<_> = [&sources, question, &names].into_iter().flat_map(figures).map(digits).collect();
    let names = rest
        .terms
        .into_iter()
        .filter(|term| term.exact && term.word.starts_with(char::is_alphabetic) && !term.is_in(&sources));
    // One digit may be spelled out in the source.
    let numbers = figures(answer).filter(|figure| figure.len() > 1 && !known.contains(&digits(figure)));
    (
        cited.iter().filter_map(|quote| quote.citation()).collect(),
        names.map(|term| term.word).chain(numbers.map(String::from)).collect(),
    )
}

fn figures(text: &str) -> impl Iterator<Item = &str> {
    static FIGURES: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[0-9]+([.,][0-9]+)*").expect("a fixed pattern"));
    FIGURES.find_iter(text).map(|found| found.as_str())
}

/// Languages differ in how they group digits and mark decimals.
fn digits(figure: &str) -> String {
    figure.replace(['.', ','], "")
}
