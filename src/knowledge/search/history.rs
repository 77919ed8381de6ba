//! Searching all past messages: words and vectors propose, and each message is then judged with those around it.

use std::collections::HashMap;

use anyhow::Result;
use jiff::ToSpan;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::dates::{self, Period};
use super::query;
use crate::base::protocol::{Embedder, Event, Sink};
use crate::base::store::{Entry, Store, Vector};
use crate::base::text;
use crate::base::text::tokens;
use crate::knowledge::search::lexicon;

/// How many messages words and vectors each propose.
const PROPOSED: usize = 200;
/// How many vectors are read whole for each one that is proposed.
const OVERSAMPLING: usize = 3;
/// How many of the best proposals bring the messages around them along.
const SEEDS: usize = 40;
/// Below this cosine, two texts have nothing to do with each other.
const UNRELATED: f32 = 0.12;

// The weights are fitted on the first five conversations of LoCoMo. Each pair is for words and for vectors.
const OWN: [f32; 2] = [2.75, 1.8];
const AROUND: [(i64, [f32; 2]); 4] = [(-2, [0.75, 0.38]), (-1, [0.29, 1.08]), (1, [0.49, 0.56]), (2, [0.63, 0.13])];
const QUESTION_BEFORE: [f32; 2] = [1.36, 0.45];
const BEST_OF_SESSION: [f32; 2] = [2.47, 0.99];
const SPEAKER_NAMED: f32 = 2.41;
const IN_PERIOD: f32 = 4.85;
const SOON_AFTER_PERIOD: f32 = 1.77;
const LENGTH: f32 = 1.18;
const ENDS_IN_QUESTION: f32 = -0.46;
const FIRST_PERSON: f32 = 0.41;
const TELLS_TIME: f32 = 0.55;
const TELLS_TIME_WHEN_ASKED: f32 = 1.82;

pub struct Search<'a> {
    pub text: &'a str,
    pub limit: usize,
    pub since: Option<Date>,
    pub until: Option<Date>,
    /// Only messages with a lower id are found.
    pub before: i64,
    pub today: Date,
}

impl<'a> Search<'a> {
    pub fn new(text: &'a str, limit: usize) -> Self {
        Self { text, limit, since: None, until: None, before: i64::MAX, today: jiff::ZonedDateTime::now().date() }
    }
}

#[derive(Clone, Debug)]
pub struct Found {
    pub entry: Entry,
    pub score: f32,
}

/// The messages under consideration, each with its share of the best score by words and by vectors.
struct Pool<'a> {
    store: &'a Store,
    before: i64,
    /// In order. `None` lets any through.
    allowed: Option<Vec<i64>>,
    members: HashMap<i64, (Entry, [f32; 2])>,
}

fn ids_between(store: &Store, first: Option<Date>, last: Option<Date>) -> Result<Vec<i64>> {
    let start = |day: Date| Some(text::stamp(day.to_zoned_datetime(TimeZone::system()).ok()?.timestamp()));
    let end = last.and_then(|day| start(day.tomorrow().ok()?));
    store.between(&first.and_then(start).unwrap_or_default(), end.as_deref().unwrap_or("~"))
}

fn weigh(shares: [f32; 2], weights: [f32; 2]) -> f32 {
    shares[0] * weights[0] + shares[1] * weights[1]
}

impl Pool<'_> {
    fn allows(&self, id: i64) -> bool {
        id < self.before && self.allowed.as_ref().is_none_or(|ids| ids.binary_search(&id).is_ok())
    }

    /// Takes in those of the messages that are the user's.
    fn admit(&mut self, ids: impl Iterator<Item = i64>) -> Result<()> {
        let new: Vec<_> = ids.filter(|id| self.allows(*id) && !self.members.contains_key(id)).collect();
        let entries = self.store.entries(&new)?.into_iter().filter(|entry| !entry.message.content.trim().is_empty());
        self.members.extend(entries.map(|entry| (entry.message.id, (entry, [0.0; 2]))));
        Ok(())
    }

    /// Takes in up to `most` of the best scored, and gives them.
    fn propose(&mut self, mut scored: Vec<(i64, f32)>, most: usize) -> Result<Vec<(i64, f32)>> {
        let better = |a: &(i64, f32), b: &(i64, f32)| b.1.total_cmp(&a.1).then(b.0.cmp(&a.0));
        scored.retain(|(id, _)| self.allows(*id));
        let (mut taken, mut rest, mut step) = (Vec::new(), &mut scored[..], most);
        // Most of them may be other users', so each round looks further.
        while taken.len() < most && !rest.is_empty() {
            let count = step.min(rest.len());
            rest.select_nth_unstable_by(count - 1, better);
            let (best, others) = rest.split_at_mut(count);
            self.admit(best.iter().map(|(id, _)| *id))?;
            taken.extend(best.iter().filter(|(id, _)| self.members.contains_key(id)));
            (rest, step) = (others, 2 * step);
        }
        taken.sort_by(better);
        Ok(taken)
    }

    fn share_out(&mut self, kind: usize, taken: &[(i64, f32)], floor: f32) {
        for (id, score) in taken {
            if let Some((_, shares)) = self.members.get_mut(id) {
                shares[kind] = ((score - floor) / (taken[0].1 - floor).max(f32::MIN_POSITIVE)).max(0.0);
            }
        }
    }

    fn by_vector(&mut self, query: &Vector, most: usize) -> Result<()> {
        let allowed = self.store.by_signs(query)?.into_iter().flatten();
        let (mut nearest, mut taken, mut step) = (allowed, Vec::new(), OVERSAMPLING * most);
        while taken.len() < most {
            let mut ids: Vec<_> = nearest.by_ref().filter(|id| self.allows(*id)).take(step).collect();
            ids.sort_unstable();
            let mut scored = self.store.cosines(query, &ids)?;
            scored.retain(|(_, cosine)| *cosine > UNRELATED);
            if scored.is_empty() {
                break;
            }
            taken.extend(self.propose(scored, most - taken.len())?);
            step *= 2;
        }
        taken.sort_by(|a, b| b.1.total_cmp(&a.1));
        self.share_out(1, &taken, taken.get(most - 1).map_or(UNRELATED, |(_, cosine)| *cosine));
        Ok(())
    }

    /// The ids by their own shares alone, the best first.
    fn by_own_shares(&self) -> Vec<i64> {
        let mut scored: Vec<_> = self.members.iter().map(|(id, (_, shares))| (weigh(*shares, OWN), *id)).collect();
        scored.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.cmp(&a.1)));
        scored.into_iter().filter(|(score, _)| *score > 0.0).map(|(_, id)| id).collect()
    }

    /// Each message's score from its own shares, its neighbours' and its session's.
    fn in_context(&self) -> Vec<(f32, &Entry)> {
        let mut best: HashMap<&str, [f32; 2]> = HashMap::new();
        for (entry, shares) in self.members.values() {
            let top = best.entry(&entry.session).or_default();
            *top = [top[0].max(shares[0]), top[1].max(shares[1])];
        }
        let scored = self.members.iter().filter_map(|(id, (entry, shares))| {
            let from = |(step, weights): (i64, [f32; 2])| {
                let (other, shares) =
                    self.members.get(&(id + step)).filter(|(other, _)| other.session == entry.session)?;
                let is_asked = step == -1 && other.message.content.contains('?');
                Some(weigh(*shares, weights) + if is_asked { weigh(*shares, QUESTION_BEFORE) } else { 0.0 })
            };
            let near = weigh(*shares, OWN) + AROUND.into_iter().filter_map(from).sum::<f32>();
            (near > 0.0).then(|| (near + weigh(best[entry.session.as_str()], BEST_OF_SESSION), entry))
        });
        scored.collect()
    }
}

/// What a message is likely to be worth before its words are matched.
fn prior(entry: &Entry, asks_when: bool) -> f32 {
    let content = text::head(entry.message.content.trim(), 400);
    let lower = content.to_lowercase();
    let has = |list| {
        let list = lexicon::list(list);
        f32::from(lower.split(|c: char| !c.is_alphanumeric()).any(|word| list.iter().any(|item| item == word)))
    };
    LENGTH * (1.0 + content.len() as f32 / 40.0).ln()
        + ENDS_IN_QUESTION * f32::from(content.ends_with('?'))
        + FIRST_PERSON * has("first_person")
        + (TELLS_TIME + TELLS_TIME_WHEN_ASKED * f32::from(asks_when)) * has("time")
}

fn for_date(entry: &Entry, period: Period) -> f32 {
    match text::day(&entry.time) {
        Some(day) if (period.first..=period.last).contains(&day) => IN_PERIOD,
        Some(day) if (period.last..=period.last.saturating_add(10.days())).contains(&day) => SOON_AFTER_PERIOD,
        _ => 0.0,
    }
}

/// The messages that fit best, the best first. Without an embedder, by words alone.
pub fn find(store: &Store, embedder: Option<&dyn Embedder>, search: &Search, sink: Sink) -> Result<Vec<Found>> {
    let mut pool = Pool { store, before: search.before, allowed: None, members: HashMap::new() };
    if search.since.or(search.until).is_some() {
        pool.allowed = Some(ids_between(store, search.since, search.until)?);
    }
    let (mut text, mut dated) = (search.text.to_owned(), Vec::new());
    let period = dates::period(search.text, search.today);
    if let Some((period, rest)) = &period {
        dated = ids_between(store, Some(period.first), Some(period.last))?;
        dated.retain(|id| pool.allows(*id));
        if period.relative && dated.is_empty() {
            let days = if period.first == period.last {
                format!("on {}", period.first)
            } else {
                format!("from {} to {}", period.first, period.last)
            };
            sink(Event::Notice(format!("Nothing was said {days}, so other days were searched.")));
        } else if period.relative {
            (text, pool.allowed) = (rest.clone(), Some(dated.clone()));
        }
    }
    let mut speakers = store.speakers()?;
    speakers.retain(|name| tokens::has_word(&text, name));
    let query = query::parse(&text, &[&speakers, lexicon::list("recalling")].concat());
    if query.vague && !dated.is_empty() {
        let entries = store.entries(&dated[..dated.len().min(2 * search.limit)])?.into_iter();
        let said = entries.filter(|entry| !entry.message.content.is_empty()).take(search.limit);
        return Ok(said.map(|entry| Found { entry, score: IN_PERIOD }).collect());
    }
    if query.expression.is_empty() {
        return Ok(Vec::new());
    }
    let most = PROPOSED.max(search.limit);
    let (matches, vector) = std::thread::scope(|scope| {
        let matches = scope.spawn(|| store.matching(&query.expression));
        let vector = embedder.filter(|_| !query.strict).map(|embedder| embedder.embed(&[&text])).transpose();
        (matches.join().unwrap_or_else(|_| Err(anyhow::anyhow!("The search broke down"))), vector)
    });
    let matches = matches?;
    let in_period: Vec<_> = matches.iter().copied().filter(|(id, _)| dated.binary_search(id).is_ok()).collect();
    let mut taken = pool.propose(matches, most)?;
    taken.extend(pool.propose(in_period, most / 4)?);
    pool.share_out(0, &taken, 0.0);
    if let Some(vector) = vector? {
        pool.by_vector(&Vector::new(&vector[0]), most)?;
    }
    let direct = pool.by_own_shares();
    if query.strict {
        let found = |id| Found { entry: pool.members[id].0.clone(), score: weigh(pool.members[id].1, OWN) };
        return Ok(direct.iter().take(search.limit).map(found).collect());
    }
    pool.admit(direct.iter().take(SEEDS).flat_map(|id| AROUND.map(|(step, _)| id + step)))?;
    let asks_when = tokens::has_word(&text, "when") || tokens::has_word(&text, "how long");
    let mut scored = pool.in_context();
    for (score, entry) in &mut scored {
        *score += prior(entry, asks_when)
            + SPEAKER_NAMED * f32::from(speakers.contains(&entry.message.name))
            + period.as_ref().map_or(0.0, |(period, _)| for_date(entry, *period));
    }
    // Whatever is around it, the message that itself fits best comes first.
    let top = scored.iter().map(|(score, _)| *score).fold(0.0, f32::max);
    let is_dated = |id: &&i64| dated.binary_search(id).is_ok();
    let first = direct.iter().take(SEEDS).find(is_dated).or(direct.first());
    scored.iter_mut().filter(|(_, entry)| Some(&entry.message.id) == first).for_each(|(score, _)| *score = top + 0.01);
    scored.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.message.id.cmp(&a.1.message.id)));
    Ok(scored.into_iter().take(search.limit).map(|(score, entry)| Found { entry: entry.clone(), score }).collect())
}
