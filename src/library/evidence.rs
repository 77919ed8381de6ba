//! The few sentences that answer a question, and whether there are any.

use std::path::Path;

use anyhow::Result;

use super::cite::{Quote, Wanted, sentences};
use super::{Hit, Library, ingest, is_latin};
use crate::protocol::Cancel;
use crate::search::{query, words};
use crate::store::Passage;

/// The passages whose sentences are looked at, and how many of those the reranker reads.
const PASSAGES: usize = 8;
const SENTENCES: usize = 32;
const MAX_QUOTES: usize = 3;
const QUOTED_BYTES: usize = 800;
/// A quote may fall this far short of the best one's score.
const MARGIN: f32 = 3.0;
/// What a sentence loses, as a share of the question's words, if a number is asked for and it has none.
const NO_NUMBER: f32 = 0.5;
/// The scores from which the best sentence may answer the question, and from which the library is at least on its subject.
const ANSWERS: f32 = 2.5;
const BEARS: f32 = -6.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Support {
    /// The library is about other things.
    Unrelated,
    /// It is on the subject, and does not have this.
    Lacking,
    Found,
}

#[derive(Debug)]
pub struct Evidence {
    pub support: Support,
    /// The best first.
    pub quotes: Vec<Quote>,
}

fn span<'a>(text: &'a str, first: &str, last: &str) -> &'a str {
    let at = |part: &str| part.as_ptr().addr() - text.as_ptr().addr();
    &text[at(first)..at(last) + last.len()]
}

/// Each sentence, with its neighbour where it says too little alone.
fn stretches(passage: &Passage) -> Vec<&str> {
    let all = sentences(passage);
    let stretch = |(at, sentence): (usize, &&str)| {
        let is_lead = sentence.len() < 60 && !sentence.ends_with(['.', '。']) || sentence.ends_with([':', '?']);
        let leans = at > 0 && words::after_opening(sentence, words::list("leaning")).is_some();
        match all.get(at + 1) {
            _ if !passage.header.is_empty() => all[at],
            Some(next) if is_lead => span(&passage.text, sentence, next),
            _ if leans => span(&passage.text, all[at - 1], sentence),
            _ => all[at],
        }
    };
    all.iter().enumerate().map(stretch).filter(|text| *text != passage.header).collect()
}

impl Library {
    /// The documents that a text names by their files' names.
    pub fn named(&self, text: &str) -> Result<Vec<String>> {
        let (tokens, mut paths) = (crate::text::head(text, 2000).split_whitespace().collect::<Vec<_>>(), Vec::new());
        for end in (0..tokens.len()).filter(|end| words::bare(tokens[*end]).contains('.')) {
            // A name may have spaces in it.
            for start in end.saturating_sub(7)..=end {
                let given = tokens[start..=end].join(" ");
                let given = words::bare(&given).trim_end_matches("'s");
                let found = self
                    .store
                    .documents_called(given.rsplit('/').next().unwrap_or(given))?
                    .into_iter()
                    .map(|filed| filed.path);
                let found: Vec<_> = found
                    .filter(|path| {
                        path.to_lowercase().ends_with(&given.trim_start_matches(['.', '~']).to_lowercase())
                            && !paths.contains(path)
                    })
                    .collect();
                paths.extend(found);
            }
        }
        Ok(paths)
    }

    /// Like `search`, but a file that has changed is read again first, and one that is gone is passed over.
    fn fresh(&self, question: &str, roots: &[String], cancel: &Cancel) -> Result<Vec<Hit>> {
        let stamp = |hit: &Hit| Path::new(&hit.passage.path).metadata().ok().map(|facts| ingest::stamp(&facts));
        let mut hits = self.search(question, 2 * PASSAGES, roots)?;
        let changed: Vec<_> = hits
            .iter()
            .filter(|hit| stamp(hit).is_some_and(|stamp| stamp != hit.passage.stamp))
            .map(|hit| hit.passage.path.clone())
            .collect();
        if !changed.is_empty() {
            self.sync(&changed, false, cancel, &mut drop)?;
            hits = self.search(question, 2 * PASSAGES, roots)?;
        }
        hits.retain(|hit| stamp(hit) == Some(hit.passage.stamp));
        hits.truncate(PASSAGES);
        Ok(hits)
    }

    /// How a document begins, for a question about it as a whole.
    pub fn opening(&self, path: &str, bytes: usize) -> Result<Vec<Quote>> {
        let (passages, mut used) = (self.store.passages_of(path, 8)?, 0);
        let all = passages.iter().flat_map(|passage| {
            sentences(passage).into_iter().map(move |text| Quote {
                passage: passage.clone(),
                text: text.to_owned(),
                score: 0.0,
            })
        });
        let has_room = |quote: &Quote| {
            used += quote.text.len();
            used - quote.text.len() < bytes
        };
        Ok(all.take_while(has_room).collect())
    }

    pub fn evidence(&self, question: &str, roots: &[String], cancel: &Cancel) -> Result<Evidence> {
        let (hits, wanted) = (self.fresh(question, roots, cancel)?, Wanted::new(question));
        let mut quotes = Vec::new();
        for hit in &hits {
            for text in stretches(&hit.passage) {
                let mut quote = Quote { passage: hit.passage.clone(), text: text.to_owned(), score: 0.0 };
                let shown = quote.shown();
                quote.score = 0.5 * wanted.share(&shown)
                    + 0.5 * wanted.share(&hit.passage.in_context(&shown))
                    + 0.2 * (hit.score - hits[0].score);
                quotes.push(quote);
            }
        }
        let wants_number = words::says(question, "measuring");
        for quote in quotes.iter_mut().filter(|_| wants_number) {
            let has_number = quote.text.contains(char::is_numeric) || words::says(&quote.text, "numeral");
            quote.score -= if has_number { 0.0 } else { NO_NUMBER };
        }
        quotes.sort_by(|a, b| b.score.total_cmp(&a.score));
        quotes.truncate(SENTENCES);
        let texts: Vec<_> = quotes.iter().map(|quote| quote.passage.in_context(&quote.shown())).collect();
        match self.reranker.as_ref().filter(|_| is_latin(question)) {
            Some(reranker) => quotes
                .iter_mut()
                .zip(reranker.relevance(question, &texts)?)
                .for_each(|(quote, score)| quote.score = score + 4.0 * (quote.score - 0.5)),
            // On the reranker's scale. A question in CJK has pairs of characters that no answer repeats.
            None => quotes.iter_mut().for_each(|quote| {
                quote.score = ANSWERS + 20.0 * (quote.score - if is_latin(question) { 0.55 } else { 0.3 })
            }),
        }
        quotes.sort_by(|a, b| b.score.total_cmp(&a.score));
        let Some(best) = quotes.first().cloned() else { return Ok(Evidence { support: Support::Unrelated, quotes }) };
        let (mut chosen, mut used) = (Vec::<Quote>::new(), 0);
        for quote in quotes.into_iter().take_while(|quote| quote.score >= best.score - MARGIN) {
            let is_new =
                !chosen.iter().any(|other| other.text.contains(&quote.text) || quote.text.contains(&other.text));
            if is_new && chosen.len() < MAX_QUOTES && (chosen.is_empty() || used + quote.text.len() <= QUOTED_BYTES) {
                used += quote.text.len();
                chosen.push(quote);
            }
        }
        // No other word can stand for a name or a code.
        let own = self.store.passages_under(&best.passage.path)?;
        let mut lacks_name = false;
        for term in wanted.terms.iter().filter(|term| term.exact) {
            lacks_name |= !self
                .store
                .passages_matching(&query::parse(&format!("\"{}\"", term.word), &[]).expression)?
                .iter()
                .any(|(id, _)| own.contains(id));
        }
        let support = match best.score {
            ANSWERS.. if !lacks_name => Support::Found,
            BEARS.. => Support::Lacking,
            _ => Support::Unrelated,
        };
        Ok(Evidence { support, quotes: chosen })
    }
}
