//! Which skill a request is for.

use anyhow::Result;
use serde::Serialize;

use super::{Skill, SkillSet, Skills};
use crate::base::store::{SkillState, Use, Vector};
use crate::base::text::{head, one_line, tokens};
use crate::knowledge::search::terms;

/// How many of a skill's past requests stand for it.
const PAST_USES: usize = 8;
/// Two requests are nearer than a request and a description, whatever they ask, so that much is taken off.
const REQUEST_DISCOUNT: f32 = 0.2;
/// Where a request is nearer to an ordinary one than to a description, this share of the difference is taken off.
const ORDINARY_WEIGHT: f32 = 0.5;
/// A skill has failed once so many of its runs in a row have.
const FAILURES: usize = 3;
const SLOW_MILLISECONDS: f32 = 60_000.0;

pub struct Match<'a> {
    pub skill: &'a Skill,
    pub score: f32,
    pub threshold: f32,
}

#[derive(Debug, Default, Serialize)]
pub struct Stats {
    pub calls: usize,
    pub error_rate: f32,
    pub mean_ms: f32,
    pub rating: Option<f32>,
    #[serde(skip)]
    pub is_failing: bool,
}

impl Stats {
    /// `uses` has the latest first.
    pub fn of(uses: &[Use]) -> Self {
        let runs: Vec<_> = uses.iter().filter(|one| one.version > 0).collect();
        let mean = |values: Vec<f32>| (!values.is_empty()).then(|| values.iter().sum::<f32>() / values.len() as f32);
        let own = || runs.iter().take_while(|one| one.version == runs[0].version && !one.is_outdated);
        Self {
            calls: runs.len(),
            error_rate: mean(own().take(20).map(|one| f32::from(one.error.is_some())).collect()).unwrap_or(0.0),
            mean_ms: mean(own().map(|one| one.milliseconds as f32).collect()).unwrap_or(0.0),
            rating: mean(own().filter_map(|one| one.rating.map(f32::from)).collect()),
            is_failing: own().take_while(|one| one.error.is_some()).count() >= FAILURES,
        }
    }

    /// A skill that is used and liked is taken more readily; one that fails or is slow, less.
    pub fn threshold(&self, base: f64) -> f32 {
        let trust = self.calls.min(10) as f32 / 10.0;
        let rating = self.rating.map_or(0.0, |rating| (3.0 - rating) * if rating < 3.0 { 0.05 } else { 0.015 });
        let slow = 0.03 * (self.mean_ms / SLOW_MILLISECONDS).min(1.0);
        base as f32 + trust * (0.2 * self.error_rate - 0.02) + rating + slow
    }
}

/// A request without its own values, which say nothing of what is to be done.
pub fn gist(request: &str) -> String {
    // What follows the first line is pasted text.
    let text = head(request.trim_start(), 2000).lines().next().unwrap_or_default();
    let quotations = tokens::quoted(text)
        .into_iter()
        .filter(|inner| !text.contains(&format!("`{inner}`")) && !tokens::is_path(inner));
    let text = quotations.fold(text.to_owned(), |text, inner| text.replacen(inner, "", 1));
    let plain = |token: &str| match tokens::bare(token) {
        _ if token.contains("://") => "the link".to_owned(),
        name if tokens::is_path(name) => {
            format!("{} file", name.rsplit('.').next().filter(|end| !["txt", "md"].contains(end)).unwrap_or("a"))
        }
        _ => token.to_owned(),
    };
    text.split_whitespace().map(plain).collect::<Vec<_>>().join(" ")
}

impl Skill {
    pub fn heading(&self) -> String {
        format!("{}: {}", self.name.replace(['_', '-'], " "), one_line(&self.description, 1024))
    }

    pub fn is_named_in(&self, request: &str) -> bool {
        self.name.contains(['_', '-']) && tokens::has_word(request, &self.name)
    }

    /// The request that it was learned from.
    pub fn taught_by(&self) -> Option<&str> {
        self.examples.first().filter(|_| self.learned.is_some()).map(String::as_str)
    }
}

impl Skills {
    /// The vectors of texts, which are kept.
    fn vectors(&self, texts: &[String]) -> Result<Option<Vec<Vector>>> {
        let Some(embedder) = &self.embedder else { return Ok(None) };
        let key = |text: &String| xxhash_rust::xxh3::xxh3_64(format!("{}\n{text}", embedder.name()).as_bytes()) as i64;
        let known = texts.iter().map(|text| self.store.routing_vector(key(text))).collect::<Result<Vec<_>>>()?;
        let new: Vec<_> = texts.iter().zip(&known).filter(|(_, known)| known.is_none()).map(|(text, _)| text).collect();
        let mut made = Vec::new();
        if !new.is_empty() {
            let numbers = embedder.embed(&new.iter().map(|text| text.as_str()).collect::<Vec<_>>())?;
            made = new.into_iter().map(key).zip(numbers.iter().map(|numbers| Vector::new(numbers))).collect();
            self.store.keep_routing_vectors(&made)?;
        }
        let mut made = made.into_iter().map(|(_, vector)| vector);
        Ok(known.into_iter().map(|known| known.or_else(|| made.next())).collect())
    }

    /// How near each text is to a request: the cosine, or with no embedder, by the words that they share.
    pub fn likeness(&self, request: &str, texts: &[String]) -> Result<Vec<f32>> {
        let request = gist(request);
        if let Some(embedder) = self.embedder.as_ref().filter(|_| !texts.is_empty()) {
            let own = Vector::new(&embedder.embed(&[&request])?.concat());
            return Ok(self.vectors(texts)?.iter().flatten().map(|vector| own.cosine(vector)).collect());
        }
        let wanted = terms(&request);
        let share =
            |text: &String| wanted.iter().filter(|term| term.is_in(text)).count() as f32 / wanted.len().max(2) as f32;
        Ok(texts.iter().map(share).collect())
    }

    /// The score of each of some skills, the best first.
    pub fn scores<'a>(&self, skills: impl Iterator<Item = &'a Skill>, request: &str) -> Result<Vec<Match<'a>>> {
        let (mut uses, mut matches, mut texts, mut spans) = (self.store.uses()?, Vec::new(), Vec::new(), Vec::new());
        for skill in skills {
            let mut uses = uses.remove(&skill.name).unwrap_or_default();
            let threshold = Stats::of(&uses).threshold(self.settings.threshold);
            uses.retain(|one| {
                one.error.is_none() && !one.request.is_empty() && one.rating.is_none_or(|rating| rating > 2)
            });
            let requests = skill.examples.iter().chain(uses.iter().take(PAST_USES).map(|one| &one.request));
            let from = texts.len();
            texts.extend([skill.heading()].into_iter().chain(requests.map(|request| gist(request))));
            spans.push(from..texts.len());
            matches.push(Match { skill, score: 0.0, threshold });
        }
        let own = texts.len();
        texts.extend(self.ordinary.iter().filter(|_| own > 0 && self.embedder.is_some()).map(|request| gist(request)));
        let likeness = self.likeness(request, &texts)?;
        let ordinary = likeness[own..].iter().copied().fold(0.0, f32::max);
        for (found, span) in matches.iter_mut().zip(spans) {
            let near = likeness[span.start];
            let described = near - ORDINARY_WEIGHT * (ordinary - near).max(0.0);
            let requests = likeness[span.clone()].iter().skip(1).map(|near| near - REQUEST_DISCOUNT);
            found.score = if found.skill.is_named_in(request) { 1.0 } else { requests.fold(described, f32::max) };
        }
        matches.sort_by(|a, b| b.score.total_cmp(&a.score));
        Ok(matches)
    }

    /// The active skills that are over their thresholds, the best first.
    pub fn matches<'a>(&self, shelf: &'a SkillSet, request: &str) -> Result<Vec<Match<'a>>> {
        let request = head(request, 4000);
        let open = shelf.skills.iter().filter(|skill| skill.state == SkillState::Active);
        let mut matches = self.scores(open, request)?;
        matches.retain(|found| found.score >= found.threshold);
        Ok(matches)
    }

    /// For each pair of skills, how alike their descriptions are.
    pub(super) fn kinship(&self, skills: &[&Skill]) -> Result<impl Fn(usize, usize) -> f32> {
        let texts: Vec<_> = skills.iter().map(|skill| skill.description.to_lowercase()).collect();
        let vectors = self.vectors(&texts)?;
        Ok(move |a: usize, b: usize| {
            vectors.as_ref().map_or(f32::from(texts[a] == texts[b]), |all| all[a].cosine(&all[b]))
        })
    }
}
