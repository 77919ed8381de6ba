//! Choosing old sessions to let go.

use anyhow::Result;
use jiff::Timestamp;

use super::{Memory, hindsight};
use crate::base::store::{Subject, Summary};
use crate::base::text;

/// A session with this many messages, or with a review of this weight, is worth keeping.
const LONG_SESSION: u32 = 100;
const WEIGHTY: f64 = 0.5;

impl Memory {
    /// The sessions that were last used before a time, each with the reason to keep it if there is one.
    pub fn old_sessions(&self, before: Timestamp) -> Result<Vec<(Summary, Option<&'static str>)>> {
        let facts = self.current()?.into_iter().filter(|profile| profile.kind == Subject::Fact && profile.noted);
        let sources = self.store.entries(&facts.flat_map(|fact| fact.sources).collect::<Vec<_>>())?;
        let reviews = self.store.reviews()?;
        let judge = |session: Summary| {
            let reasons = [
                (sources.iter().any(|entry| entry.session == session.id), "a note comes from it"),
                (!self.store.pins(&session.id)?.is_empty(), "it has pins"),
                (
                    reviews.iter().any(|review| review.session == session.id && hindsight::weight(review) >= WEIGHTY),
                    "it taught a lesson",
                ),
                (session.messages >= LONG_SESSION, "it is long"),
            ];
            Ok((session, reasons.into_iter().find(|(applies, _)| *applies).map(|(_, reason)| reason)))
        };
        self.store
            .sessions()?
            .into_iter()
            .filter(|session| session.updated_at < text::stamp(before))
            .map(judge)
            .collect()
    }
}
