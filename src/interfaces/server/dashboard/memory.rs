//! The memory page: notes, profiles and hindsight.

use anyhow::Result;
use serde_json::{Value, json};

use super::Visit;
use crate::base::store::{Profile, Review, Subject};
use crate::base::text::one_line;
use crate::knowledge::memory::{Forget, LASTING, Target};

/// The first of some messages that is still there.
pub fn source(visit: &Visit, ids: &[i64]) -> Result<Value> {
    let entry = visit.store().entries(ids)?.into_iter().next();
    Ok(json!(entry.map(|entry| json!({ "session": entry.session, "id": entry.message.id, "text": one_line(&entry.message.content, 200) }))))
}

/// The request that a review is of. It has that message's time.
pub fn reviewed(visit: &Visit, review: &Review) -> Result<Value> {
    let ids = visit.store().between(&review.created_at, &format!("{}~", review.created_at))?;
    let own = visit.store().entries(&ids)?.into_iter().find(|entry| entry.session == review.session);
    source(visit, &Vec::from_iter(own.map(|entry| entry.message.id)))
}

pub fn view(visit: &Visit) -> Result<Value> {
    visit.memory.follow_notes()?;
    let (notes, profiles): (Vec<_>, Vec<_>) =
        visit.memory.current()?.into_iter().rev().partition(|profile| profile.noted);
    let reviews: Vec<_> = visit.store().reviews()?.into_iter().rev().filter(|review| !review.superseded).collect();
    let counts = [notes.len(), profiles.len(), reviews.len()];
    let profile = |profile: Profile| {
        Ok(json!({
            "kind": profile.kind, "id": profile.id, "text": profile.belief, "time": profile.updated_at, "pinned": profile.pinned && profile.noted,
            "about": if profile.kind == Subject::Project { &profile.last_project_path } else { "" }, "source": source(visit, &profile.sources)?,
        }))
    };
    let review = |review: Review| {
        Ok(json!({
            "kind": "review", "id": review.id, "text": review.lesson, "time": review.created_at, "pinned": review.half_life_days >= LASTING,
            "about": format!("{}: {}", review.task_type, review.summary), "source": reviewed(visit, &review)?,
        }))
    };
    let wanted = |all: Vec<Profile>| {
        all.into_iter().filter(|one| visit.wants(&format!("{} {}", one.topic, one.belief))).collect()
    };
    let list = match visit.text("tab") {
        "profiles" => visit.paged(wanted(profiles), profile)?,
        "hindsight" => visit.paged(
            reviews.into_iter().filter(|one| visit.wants(&format!("{} {}", one.summary, one.lesson))).collect(),
            review,
        )?,
        _ => visit.paged(wanted(notes), profile)?,
    };
    let file = |target: Target| {
        visit
            .memory
            .fullness(target)
            .map(|(used, limit)| json!({ "name": target.file(), "used": used, "limit": limit }))
    };
    Ok(json!({ "list": list, "counts": counts, "files": [file(Target::User)?, file(Target::Memory)?] }))
}

pub fn act(visit: &Visit, action: &str) -> Result<Value> {
    let (memory, text, mut notices) = (&visit.memory, visit.text("text"), Vec::new());
    let sink = &mut |event| {
        notices.extend(if let crate::base::protocol::Event::Notice(text) = event { Some(text) } else { None })
    };
    match (action, visit.text("kind")) {
        ("add", _) => {
            anyhow::ensure!(text.contains(char::is_alphanumeric), "There is nothing in that note. Give its text");
            memory.note(Target::User, text, sink)?;
        }
        ("edit", "review") => memory.correct_review(visit.number("id")?, Some(text), None)?,
        ("edit", _) => memory.correct(visit.number("id")?, text, sink)?,
        ("pin" | "unpin", "review") => memory.correct_review(visit.number("id")?, None, Some(action == "pin"))?,
        ("pin" | "unpin", _) => memory.pin(visit.number("id")?, action == "pin", sink)?,
        ("forget", "review") => visit.store().delete_review(visit.number("id")?)?,
        ("forget", "project") => visit.store().delete_profile(visit.number("id")?)?,
        ("forget" | "preview-forget", kind) => {
            let what = match kind {
                "words" => memory.to_forget(text)?,
                _ => Forget::Note { text: memory.profile(visit.number("id")?)?.belief, asked: None },
            };
            let erased = visit.app.forget(&what, action != "forget", sink)?;
            anyhow::ensure!(!erased.items.is_empty(), "Nothing holds those words");
            notices.insert(
                0,
                if action == "forget" { format!("Erased from {}.", erased.summary()) } else { erased.listing() },
            );
        }
        _ => return super::unknown(action),
    }
    Ok(json!({ "notice": notices.join("\n") }))
}
