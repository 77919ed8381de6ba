//! Reviews of finished tasks: writing them, recalling them, and their Markdown form.

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde_json::json;

use super::{Memory, Probe};
use crate::base::protocol::{Outcome, Role, Sink};
use crate::base::store::{Review, Session};
use crate::base::text;
use crate::inference::side_query::SideQuery;

const FIELDS: [(&str, usize); 5] =
    [("Task type", 40), ("Summary", 160), ("Decisions", 140), ("Lesson", 160), ("Risk", 120)];
const DIGEST_TOKENS: usize = 500;
/// The importance and the half-life in days of a task that went smoothly, and of one in which something failed.
pub(super) const WORTH: [(f64, f64); 2] = [(0.4, 30.0), (0.8, 90.0)];
/// A review whose weight has fallen below this is no longer recalled.
const FADED: f64 = 0.1;
const SIMILAR: f32 = 0.6;
/// At this cosine two reviews are of one task.
const SAME: f32 = 0.85;

pub(super) fn key(review: &Review) -> String {
    format!("{}: {}", review.task_type, review.summary)
}

/// Its importance, halved for each half-life since it was written.
pub(super) fn weight(review: &Review) -> f64 {
    let age = review.created_at.parse().map_or(0.0, |time| Timestamp::now().duration_since(time).as_secs_f64());
    review.importance * 0.5f64.powf(age.max(0.0) / 86_400.0 / review.half_life_days)
}

fn set(review: &mut Review, line: &str) -> Result<()> {
    let (key, value) = line.split_once(':').context("it is not of the form `- Key: value`")?;
    let value = value.trim().to_owned();
    let number = |least: f64, most: f64| {
        let number = value.trim_end_matches(" days").parse().ok().filter(|number| (least..=most).contains(number));
        number.with_context(|| format!("{key} needs a number from {least} to {most}"))
    };
    match key.trim().to_lowercase().as_str() {
        "summary" => review.summary = value,
        "decisions" => review.decisions = value,
        "lesson" => review.lesson = value,
        "risk" => review.risk = value,
        "session" => review.session = value,
        "importance" => review.importance = number(0.0, 1.0)?,
        "half-life" => review.half_life_days = number(0.01, 1e6)?,
        "superseded" if ["yes", "no"].contains(&value.as_str()) => review.superseded = value == "yes",
        "superseded" => bail!("{key} needs yes or no"),
        "date" => review.created_at = text::stamp(super::import::time(&value)?),
        _ => bail!("a review has no {key}"),
    }
    Ok(())
}

fn parse(markdown: &str) -> Result<Vec<Review>> {
    let mut reviews: Vec<Review> = Vec::new();
    for (line, number) in markdown.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty()) {
        if let Some(task_type) = line.strip_prefix("##") {
            let (importance, half_life_days) = WORTH[0];
            reviews.push(Review {
                task_type: task_type.trim().into(),
                importance,
                half_life_days,
                ..Review::default()
            });
        } else if let Some(review) = reviews.last_mut() {
            set(review, line.trim_start_matches(['-', '*']))
                .with_context(|| format!("Nothing was imported. Correct line {number}"))?;
        }
    }
    ensure!(
        !reviews.is_empty() || markdown.trim() == "# Hindsight",
        "The file has no review. Each begins with a line `## TASK TYPE`."
    );
    Ok(reviews)
}

impl Memory {
    /// Reviews the turn that a request opened, unless it is gone.
    pub(super) fn review(&self, session: &Session, request: i64, side_query: SideQuery, sink: Sink) -> Result<()> {
        let Some(start) = session.messages.iter().position(|message| message.id == request) else { return Ok(()) };
        let length = 1 + session.messages[start + 1..].iter().take_while(|message| !message.opens_turn()).count();
        let turn = &session.messages[start..start + length];
        let [task_type, summary, decisions, lesson, risk] = side_query.fill(
            "review.j2",
            json!({ "text": side_query.digest(turn, DIGEST_TOKENS) }),
            FIELDS,
            None,
            sink,
        )?;
        if !self.store.is_current(session)? {
            return Ok(());
        }
        let failed = turn.iter().any(|message| message.role == Role::Tool && message.outcome != Some(Outcome::Ok));
        let (importance, half_life_days) = WORTH[usize::from(failed)];
        let created_at = self.store.entries(&[request])?.pop().map(|entry| entry.time).unwrap_or_default();
        let session = session.id.clone();
        let mut new = Review {
            session,
            task_type,
            summary,
            decisions,
            lesson,
            risk,
            importance,
            half_life_days,
            created_at,
            ..Review::default()
        };
        self.index(0, side_query.cancel, sink)?;
        new.vector = self.vector(&key(&new))?;
        for old in
            self.store.reviews()?.into_iter().filter(|old| !old.superseded && old.half_life_days < super::LASTING)
        {
            let cosine = old.vector.as_ref().zip(new.vector.as_ref()).map(|(a, b)| a.cosine(b));
            if cosine.map_or(key(&old) == key(&new), |cosine| cosine >= SAME) {
                new.superseded |= old.created_at > new.created_at;
                self.store.save_review(&Review { superseded: old.created_at <= new.created_at, ..old })?;
            }
        }
        self.store.save_review(&new)
    }

    pub(super) fn review_for(&self, probe: &Probe) -> Result<Option<Review>> {
        let live = self.store.reviews()?.into_iter().filter(|review| !review.superseded && weight(review) >= FADED);
        let similar = live.filter(|review| probe.likeness(&key(review), review.vector.as_ref()) >= SIMILAR);
        Ok(similar.max_by(|a, b| weight(a).total_cmp(&weight(b))))
    }

    pub fn export_reviews(&self) -> Result<String> {
        let mut markdown = "# Hindsight\n".to_owned();
        for review in self.store.reviews()? {
            let Review {
                task_type,
                summary,
                decisions,
                lesson,
                risk,
                importance,
                half_life_days,
                created_at,
                session,
                ..
            } = &review;
            let superseded = if review.superseded { "yes" } else { "no" };
            markdown += &format!(
                "\n## {task_type}\n\n- Summary: {summary}\n- Decisions: {decisions}\n- Lesson: {lesson}\n- Risk: {risk}\n\
                 - Importance: {importance}\n- Half-life: {half_life_days} days\n- Superseded: {superseded}\n\
                 - Date: {created_at}\n- Session: {session}\n"
            );
        }
        Ok(markdown)
    }

    /// Adds the reviews of a file. One with a known date and session, or a known summary, changes that one.
    /// Gives how many were added and how many changed.
    pub fn import_reviews(&self, markdown: &str) -> Result<[usize; 2]> {
        let (mut counts, mut known) = ([0, 0], self.store.reviews()?);
        for mut new in parse(markdown)? {
            let dated = known.iter().position(|old| {
                !new.session.is_empty() && (&old.created_at, &old.session) == (&new.created_at, &new.session)
            });
            let old = dated.or(known.iter().position(|old| key(old) == key(&new))).map(|at| known.remove(at));
            new.id = old.as_ref().map_or(0, |old| old.id);
            if new.created_at.is_empty() {
                new.created_at =
                    old.as_ref().map_or_else(|| text::stamp(Timestamp::now()), |old| old.created_at.clone());
            }
            if old.is_none_or(|old| Review { vector: None, ..old } != new) {
                counts[usize::from(new.id > 0)] += 1;
                self.store.save_review(&new)?;
            }
        }
        Ok(counts)
    }
}
