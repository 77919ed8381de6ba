//! Ranking passages: words and vectors each propose some, and the best of those are read by the reranker.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::cite::{Wanted, sentences};
use super::{Library, is_latin};
use crate::base::protocol::Embedder;
use crate::base::store::{Passage, Vector};
use crate::knowledge::search::query;

/// How many of the best are looked at closely.
const RERANKED: usize = 10;
/// What counts, beside a passage's share of the best BM25 score: its cosine, how much of the query one of its sentences has,
/// and the reranker's score. They are fitted to SciFact's training claims.
const COSINE: f32 = 1.6;
const SENTENCE: f32 = 0.15;
const RELEVANCE: f32 = 0.05;
/// With no word in common, a passage needs this cosine.
const LEAST_COSINE: f32 = 0.25;

#[derive(Clone, Debug)]
pub struct Hit {
    pub passage: Passage,
    pub score: f32,
}

impl Library {
    /// The best passages of the documents at or under `roots`, or with none, of the chosen collection.
    pub fn search(&self, text: &str, limit: usize, roots: &[String]) -> Result<Vec<Hit>> {
        let sources = self.collection.as_deref().map(|name| self.sources(Some(name))).transpose()?.unwrap_or_default();
        let roots: Vec<_> =
            if roots.is_empty() { sources.iter().map(|source| &source.path).collect() } else { roots.iter().collect() };
        let within: HashSet<_> = roots
            .iter()
            .map(|root| self.store.passages_under(root))
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flatten()
            .collect();
        let query = query::parse(text, &[]);
        let mut scores: HashMap<_, _> =
            if query.expression.is_empty() { Vec::new() } else { self.store.passages_matching(&query.expression)? }
                .into_iter()
                .collect();
        scores.retain(|id, _| roots.is_empty() || within.contains(id));
        let top = scores.values().fold(f32::MIN_POSITIVE, |top, score| top.max(*score));
        scores.values_mut().for_each(|score| *score /= top);
        let embedder = self
            .embedder
            .as_ref()
            .filter(|_| !query.strict && text.contains(char::is_alphanumeric) && (self.multilingual || is_latin(text)));
        if let Some(embedder) = embedder {
            self.store.use_embedder(embedder.name())?;
            let cosines: HashMap<_, _> =
                self.store.passages_near(&Vector::new(&embedder.embed(&[text])?[0]))?.into_iter().collect();
            let near = cosines
                .iter()
                .filter(|(id, cosine)| **cosine >= LEAST_COSINE && (roots.is_empty() || within.contains(id)));
            near.for_each(|(id, _)| _ = scores.entry(*id).or_default());
            // A passage that has no vector yet is taken to be as near as its words suggest.
            let nearest = cosines.values().fold(0.0, |top: f32, cosine| top.max(*cosine));
            scores
                .iter_mut()
                .for_each(|(id, score)| *score += COSINE * cosines.get(id).copied().unwrap_or(*score * nearest));
        }
        let mut ranked = Vec::from_iter(scores);
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        let (wanted, mut hits) = (limit.max(RERANKED), Vec::new());
        for some in ranked.chunks(wanted) {
            let scores: HashMap<_, _> = some.iter().copied().collect();
            let passages = self.store.passages(&some.iter().map(|(id, _)| *id).collect::<Vec<_>>())?;
            hits.extend(passages.into_iter().map(|passage| Hit { score: scores[&passage.id], passage }));
            if hits.len() >= wanted {
                break;
            }
        }
        let best = hits.len().min(RERANKED);
        let (terms, texts) = (
            Wanted::new(text),
            hits[..best].iter().map(|hit| hit.passage.in_context(&hit.passage.text)).collect::<Vec<_>>(),
        );
        let reranker = self.reranker.as_ref().filter(|_| is_latin(text) && best > 1 && !query.strict);
        let relevance = reranker.map_or(Ok(vec![0.0; best]), |reranker| reranker.relevance(text, &texts))?;
        let least = relevance.iter().fold(0.0, |least: f32, score| least.min(*score));
        let phrase = crate::base::text::tokens::plain(text);
        for (hit, relevance) in hits.iter_mut().zip(relevance) {
            let covered = sentences(&hit.passage).into_iter().map(|sentence| terms.share(sentence)).fold(0.0, f32::max);
            // What has the query word for word comes first.
            let is_quoted = phrase.len() > 12 && crate::base::text::tokens::plain(&hit.passage.text).contains(&phrase);
            hit.score += SENTENCE * covered + RELEVANCE * (relevance - least) + f32::from(is_quoted);
        }
        hits.sort_by(|a, b| b.score.total_cmp(&a.score));
        hits.truncate(limit);
        Ok(hits)
    }
}
