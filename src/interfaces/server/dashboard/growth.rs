//! The growth page: what has been learned or changed lately, and why.

use std::collections::HashMap;

use anyhow::Result;
use jiff::ToSpan;
use serde_json::{Value, json};

use super::{Visit, memory};
use crate::base::store::{Profile, Review, Version};

enum Change<'a> {
    Profile(&'a Profile),
    Review(Review),
    Skill(String, Version),
}

pub fn view(visit: &Visit) -> Result<Value> {
    let days = visit.number("days").unwrap_or(1i64).clamp(1, 3650);
    let since =
        crate::base::text::stamp(jiff::ZonedDateTime::now().checked_sub(days.days())?.start_of_day()?.timestamp());
    visit.memory.follow_notes()?;
    let (store, profiles) = (visit.store(), visit.store().profiles()?);
    let replaced = profiles.iter().filter_map(|old| Some((old.superseded_by.filter(|id| *id != old.id)?, old)));
    let replaced: HashMap<_, _> = replaced.collect();
    let mut changes: Vec<_> =
        profiles.iter().map(|profile| (profile.updated_at.clone(), Change::Profile(profile))).collect();
    changes.extend(store.reviews()?.into_iter().map(|review| (review.created_at.clone(), Change::Review(review))));
    // A skill's first version is noted when it is first looked at, which may be long after it came.
    let is_news = |(_, version): &(String, Version)| {
        version.number > 1 || version.note == "added" || version.note.starts_with("learned")
    };
    let versions = store.versions_since(&since)?.into_iter().filter(is_news);
    changes.extend(versions.map(|(name, version)| (version.time.clone(), Change::Skill(name, version))));
    changes.retain(|(time, _)| *time >= since);
    changes.sort_by(|a, b| b.0.cmp(&a.0));
    let count = |is: fn(&Change) -> bool| changes.iter().filter(|(_, change)| is(change)).count();
    let counts = [
        count(|one| matches!(one, Change::Profile(_))),
        count(|one| matches!(one, Change::Review(_))),
        count(|one| matches!(one, Change::Skill(..))),
    ];
    let show = |(time, change): (String, Change)| {
        Ok(match change {
            Change::Profile(new) => {
                let old = replaced.get(&new.id);
                let source = if old.is_some_and(|old| old.sources == new.sources) {
                    Value::Null
                } else {
                    memory::source(visit, &new.sources)?
                };
                json!({ "time": time, "kind": new.kind, "text": new.belief, "before": old.map(|old| &old.belief), "is_gone": new.superseded_by.is_some(), "source": source })
            }
            Change::Review(review) => {
                json!({ "time": time, "kind": "review", "text": review.lesson, "why": review.summary, "source": memory::reviewed(visit, &review)? })
            }
            Change::Skill(name, version) => {
                json!({ "time": time, "kind": "skill", "text": name, "why": version.note, "version": version })
            }
        })
    };
    Ok(json!({ "days": days, "counts": counts, "list": visit.paged(changes, show)? }))
}
