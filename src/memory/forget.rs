//! Forgetting a thing, and choosing old sessions to let go.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::json;

use super::{Memory, Target, hindsight};
use crate::protocol::{Message, Role, Sink};
use crate::search::{Term, speech, terms, words};
use crate::store::{Erased, Profile, Session, Store, Subject, Summary};
use crate::text;

const FORGOTTEN: &str = "[forgotten]";
/// A session with this many messages, or with a review of this weight, is worth keeping.
const LONG_SESSION: u32 = 100;
const WEIGHTY: f64 = 0.5;

/// Finds the sentences that hold a phrase, or all of its rarer words.
pub struct Redactor {
    phrases: Vec<(String, Vec<Term>)>,
}

impl Redactor {
    pub fn new(text: &str) -> Result<Self> {
        let mut parts = speech::sentences(text);
        if parts.len() < 2 {
            parts = vec![text.trim()];
        }
        let phrase = |part: &str| (part.trim_end_matches(['.', '。']).to_owned(), terms(part));
        let phrases: Vec<_> = parts.into_iter().map(phrase).collect();
        ensure!(
            phrases.iter().all(|(phrase, _)| phrase.chars().count() > 1 && !words::listed("common", phrase)),
            "{text:?} is in too many places to forget. Give more of it."
        );
        Ok(Self { phrases })
    }

    fn is_in(&self, text: &str) -> bool {
        let holds = |(phrase, terms): &(String, Vec<Term>)| {
            words::has_word(text, phrase)
                || phrase.contains(' ') && terms.len() > 1 && terms.iter().all(|term| term.is_in(text))
        };
        self.phrases.iter().any(holds)
    }

    pub fn finds(&self, text: &str) -> bool {
        self.redact(text) != text
    }

    pub fn redact(&self, text: &str) -> String {
        if !self.is_in(text) {
            return text.to_owned();
        }
        let line = |line: &str| {
            let holders = speech::sentences(line).into_iter().filter(|sentence| self.is_in(sentence));
            let redacted = holders.fold(line.to_owned(), |line, sentence| line.replace(sentence, FORGOTTEN));
            if self.phrases.iter().any(|(phrase, _)| words::has_word(&redacted, phrase)) {
                FORGOTTEN.to_owned()
            } else {
                redacted
            }
        };
        text.split('\n').map(line).collect::<Vec<_>>().join("\n")
    }

    /// A session's changed messages. An answer to a message that held the thing goes whole, since it may reword it.
    fn changes(&self, session: &Session) -> Result<Vec<Message>> {
        let (mut changed, mut saw_it) = (Vec::new(), false);
        for message in &session.messages {
            let mut new = Store::redacted(message, &|text| self.redact(text))?;
            saw_it = new != *message || saw_it && !message.is_request();
            if saw_it
                && message.role == Role::Assistant
                && message.name.is_empty()
                && new == *message
                && !new.content.is_empty()
            {
                (new.content, new.thinking) = (FORGOTTEN.into(), String::new());
            }
            changed.extend((new != *message).then_some(new));
        }
        Ok(changed)
    }
}

impl Memory {
    /// Takes a thing out of the notes and the database. With `dry_run`, only counts.
    pub fn forget(&self, redactor: &Redactor, dry_run: bool, sink: Sink) -> Result<Erased> {
        let (store, mut erased) = (&self.store, Erased::default());
        let apply = |change: &mut dyn FnMut() -> Result<()>| if dry_run { Ok(()) } else { change() };
        for target in Target::BOTH {
            erased.notes += self.notes(target)?.iter().filter(|entry| redactor.finds(entry)).count();
            let rest = |entry: &mut String| *entry = redactor.redact(entry).replace(FORGOTTEN, "");
            apply(&mut || self.edit_notes(target, sink, |entries| entries.iter_mut().for_each(rest)))?;
        }
        for old in store.profiles()? {
            let [topic, context, intention] =
                [&old.topic, &old.context, &old.intention].map(|text| redactor.redact(text));
            let goes =
                redactor.finds(&old.belief) || old.kind == Subject::Project && redactor.finds(&old.last_project_path);
            if goes || [&topic, &context, &intention] != [&old.topic, &old.context, &old.intention] {
                erased.profiles += 1;
                let new = Profile { topic, context, intention, vector: None, ..old };
                apply(&mut || if goes { store.delete_profile(new.id) } else { store.save_profile(&new).map(drop) })?;
            }
        }
        for review in store.reviews()?.iter().filter(|review| redactor.finds(&json!(review).to_string())) {
            erased.reviews += 1;
            apply(&mut || store.delete_review(review.id))?;
        }
        for summary in store.sessions()? {
            let mut session = store.session(&summary.id)?;
            for pin in store.pins(&session.id)?.iter().filter(|pin| redactor.finds(&pin.text)) {
                erased.pins += 1;
                apply(&mut || store.unpin(&session.id, &pin.text))?;
            }
            let changed = redactor.changes(&session)?;
            let texts = [&session.title, &session.summary, &session.notes];
            if changed.is_empty() && !texts.iter().any(|text| redactor.finds(text)) {
                continue;
            }
            erased.messages += changed.len();
            // A title may hold the start of the thing, and a summary may have it in other words.
            let opening = session
                .messages
                .first()
                .zip(changed.first())
                .filter(|(old, new)| old.id == new.id && session.title == text::one_line(&old.content, 60));
            session.title =
                opening.map_or_else(|| redactor.redact(&session.title), |(_, new)| text::one_line(&new.content, 60));
            (session.summary, session.notes) = (String::new(), redactor.redact(&session.notes));
            apply(&mut || store.rewrite(&session, &changed))?;
        }
        apply(&mut || store.redact_actions(&|text| redactor.redact(text)))?;
        apply(&mut || store.redact_results(&|text| redactor.redact(text)))?;
        apply(&mut || store.forget_tasks(&|text| redactor.finds(text)))?;
        apply(&mut || store.scrub())?;
        Ok(erased)
    }

    /// Passes the database's texts through `hide`, and gives how many messages that has changed.
    pub fn mask(&self, hide: &dyn Fn(&str) -> String) -> Result<usize> {
        let (store, mut count) = (&self.store, 0);
        for summary in store.sessions()? {
            let old = store.session(&summary.id)?;
            let hidden =
                old.messages.iter().map(|message| Store::redacted(message, hide)).collect::<Result<Vec<_>>>()?;
            let changed: Vec<_> =
                hidden.into_iter().zip(&old.messages).filter(|(new, old)| new != *old).map(|(new, _)| new).collect();
            let [mut title, summary, notes] = [&old.title, &old.summary, &old.notes].map(|text| hide(text));
            // A title may hold the start of a secret, by which it is no longer known.
            if let Some((_, new)) = old
                .messages
                .first()
                .zip(changed.first())
                .filter(|(first, new)| first.id == new.id && old.title == text::one_line(&first.content, 60))
            {
                title = text::one_line(&new.content, 60);
            }
            store
                .pins(&old.id)?
                .iter()
                .filter(|pin| hide(&pin.text) != pin.text)
                .try_for_each(|pin| store.unpin(&old.id, &pin.text).map(drop))?;
            if !changed.is_empty() || [&title, &summary, &notes] != [&old.title, &old.summary, &old.notes] {
                store.rewrite(&Session { title, summary, notes, ..old }, &changed)?;
                count += changed.len();
            }
        }
        let holds = |texts: &[&String]| texts.iter().any(|text| hide(text) != **text);
        for one in
            store.profiles()?.iter().filter(|one| holds(&[&one.topic, &one.context, &one.belief, &one.intention]))
        {
            store.delete_profile(one.id)?;
        }
        for one in store.reviews()?.iter().filter(|one| holds(&[&one.summary, &one.decisions, &one.lesson, &one.risk]))
        {
            store.delete_review(one.id)?;
        }
        store.redact_actions(hide)?;
        store.redact_results(hide)?;
        store.forget_tasks(&|text| hide(text) != text)?;
        store.scrub().map(|()| count)
    }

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
