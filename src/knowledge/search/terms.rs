//! The words of a request that are worth looking for.

use regex::Regex;
use rust_stemmers::{Algorithm, Stemmer};
use unicode_segmentation::UnicodeSegmentation;

use super::lexicon::listed;
use crate::base::text::tokens::{self, bare};

/// Terms are counted off in the bits of a `u64`.
const MAX_TERMS: usize = 64;
const LONGEST_WORD: usize = 100;

#[derive(Clone, Debug)]
pub struct Term {
    /// As it was typed.
    pub word: String,
    /// Whether it is a name, a code or a quotation, for which no other word can stand.
    pub exact: bool,
    stem: String,
    /// Finds the letters that every form of the word begins with.
    finder: Regex,
}

fn stem(word: &str) -> String {
    Stemmer::create(Algorithm::English).stem(&word.to_lowercase()).into_owned()
}

/// Whether a character belongs to a script that puts spaces between words.
fn is_spaced(c: char) -> bool {
    c.is_alphanumeric() && c < '\u{2e80}'
}

pub fn terms(text: &str) -> Vec<Term> {
    let quotations: Vec<_> = tokens::quoted(text).into_iter().flat_map(str::unicode_words).collect();
    let shouted = !text.chars().any(char::is_lowercase);
    let mut terms: Vec<Term> = Vec::new();
    let mut opens_sentence = true;
    for token in text.split_whitespace() {
        let owner = bare(token).ends_with("'s") || bare(token).ends_with("’s");
        let parts = token.unicode_words().flat_map(|word| word.split(|c: char| !c.is_alphanumeric()));
        for word in parts.filter(|word| (1..=LONGEST_WORD).contains(&word.len()) && !tokens::is_path(bare(token))) {
            // "The 404s" are lines with 404.
            let word =
                word.strip_suffix('s').filter(|rest| rest.len() > 2 && rest.parse::<u16>().is_ok()).unwrap_or(word);
            let marked =
                quotations.contains(&word) || !shouted && word.len() > 2 && word.chars().all(char::is_uppercase);
            let proper = !shouted && !opens_sentence && word.starts_with(char::is_uppercase);
            let dull = listed("common", word) && !(proper && word.len() > 2) || listed("asking", word) && !proper;
            let stem = stem(word);
            if dull && !marked || terms.len() == MAX_TERMS || terms.iter().any(|term| term.stem == stem) {
                continue;
            }
            let code = word.len() > 2 && word.contains(|c: char| c.is_ascii_digit());
            let start: String =
                word.to_lowercase().chars().zip(stem.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a).collect();
            // "Batteries" has the stem "batteri", which "battery" does not begin with.
            let start = start.strip_suffix('i').filter(|rest| rest.len() > 2).unwrap_or(&start);
            let Ok(finder) = Regex::new(&format!("(?i){}", regex::escape(start))) else { continue };
            let exact = (marked || proper || owner || code) && !listed("calendar", word);
            terms.push(Term { word: word.to_owned(), exact, stem, finder });
        }
        opens_sentence = token.ends_with(['.', '?', '!', ':']);
    }
    terms
}

impl Term {
    /// Each form of the word in `text`, as it is spelled there. `maxSize` holds the word "size".
    pub fn forms<'t>(&self, text: &'t str) -> impl Iterator<Item = &'t str> {
        let joined = |a: char, b: char| is_spaced(a) && is_spaced(b) && !(a.is_lowercase() && b.is_uppercase());
        let inside_word = move |at: usize| {
            text[..at].chars().next_back().zip(text[at..].chars().next()).is_some_and(|(a, b)| joined(a, b))
        };
        self.finder.find_iter(text).filter(move |found| !found.is_empty() && !inside_word(found.start())).filter_map(
            move |found| {
                let end = (found.end()..=text.len())
                    .take(LONGEST_WORD)
                    .find(|at| text.is_char_boundary(*at) && !inside_word(*at))?;
                let form = &text[found.start()..end];
                let longer = self.word.len() > 5 && form.to_lowercase().starts_with(&self.word.to_lowercase());
                (form.eq_ignore_ascii_case(&self.word)
                    || longer && !self.word.ends_with(char::is_numeric)
                    || stem(form) == self.stem)
                    .then_some(form)
            },
        )
    }

    pub fn is_in(&self, text: &str) -> bool {
        self.forms(text).next().is_some()
    }
}
