//! A person's own corrections to what has been learned.

use anyhow::{Context, Result, ensure};

use super::{Memory, Target, facts, hindsight, notes};
use crate::base::protocol::Sink;
use crate::base::store::{Profile, Review};

/// The half-life, in days, of a review that is pinned.
pub const LASTING: f64 = 1e6;
const GONE: &str = "That has been changed or forgotten meanwhile. Look at it again";

impl Memory {
    pub fn profile(&self, id: i64) -> Result<Profile> {
        self.follow_notes()?;
        self.current()?.into_iter().find(|profile| profile.id == id).context(GONE)
    }

    /// The old belief stays in the history, and the new one keeps its sources.
    pub fn correct(&self, id: i64, text: &str, sink: Sink) -> Result<()> {
        ensure!(
            notes::entry(text).contains(char::is_alphanumeric),
            "There is nothing in that text. To drop the entry, forget it"
        );
        let (old, Profile { topic, belief, intention, .. }) = (self.profile(id)?, facts::profile(text));
        if belief == old.belief {
            return Ok(());
        }
        let (context, updated_at) = Default::default();
        let new =
            Profile { id: 0, topic, belief, intention, context, updated_at, noted: false, vector: None, ..old.clone() };
        let id = self.store.save_profile(&new)?;
        self.replace_note(&old.belief, Some(&new.belief), sink).inspect_err(|_| drop(self.store.delete_profile(id)))?;
        self.store.save_profile(&Profile { superseded_by: Some(id), ..old }).map(drop)
    }

    /// A pinned belief is in the notes, and is not moved out when they are full.
    pub fn pin(&self, id: i64, pinned: bool, sink: Sink) -> Result<()> {
        let profile = Profile { pinned, ..self.profile(id)? };
        let target = if self.notes(Target::Memory)?.contains(&profile.belief) { Target::Memory } else { Target::User };
        let others = self.current()?;
        let (kept, (_, limit)) = (self.notes(target)?, self.fullness(target)?);
        let stay = others.iter().filter(|other| other.id == id || other.pinned && kept.contains(&other.belief));
        let length: usize = stay.map(|other| other.belief.chars().count()).sum();
        ensure!(
            !pinned || length <= limit,
            "The pinned notes would not fit the {limit} characters of {}. Unpin one",
            target.file()
        );
        self.store.save_profile(&profile)?;
        if pinned && !profile.noted {
            self.edit_notes(target, sink, |entries| entries.push(profile.belief))?;
        }
        Ok(())
    }

    /// Changes a review's lesson, or whether it fades.
    pub fn correct_review(&self, id: i64, lesson: Option<&str>, pinned: Option<bool>) -> Result<()> {
        let mut review: Review = self.store.reviews()?.into_iter().find(|review| review.id == id).context(GONE)?;
        review.lesson =
            lesson.map_or(review.lesson, |text| notes::entry(&text.split_whitespace().collect::<Vec<_>>().join(" ")));
        review.half_life_days =
            pinned.map_or(review.half_life_days, |pinned| if pinned { LASTING } else { hindsight::WORTH[1].1 });
        self.store.save_review(&review)
    }
}
