//! Hiding secrets in a copy of the database.

use anyhow::Result;

use super::Memory;
use crate::base::store::{Session, Store};
use crate::base::text;

impl Memory {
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
                store.rewrite(&Session { title, summary, notes, compression: Default::default(), ..old }, &changed)?;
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
}
