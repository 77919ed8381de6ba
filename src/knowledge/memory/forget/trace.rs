//! What a thing that is to be forgotten comes to in one database.

use std::collections::BTreeSet;

use anyhow::Result;

use super::redactor::{FORGOTTEN, Redactor};
use crate::base::protocol::{Message, Role};
use crate::base::store::{Entry, Profile, Store, Subject};
use crate::base::text::tokens;

/// The tools that read or write what Hestia knows of the user.
pub const MEMORY_TOOLS: [&str; 2] = ["memory", "recall"];

#[derive(Clone, Debug)]
pub enum Forget {
    /// A note or a fact, with the turns that it came from and the one that has `asked` for this.
    Note { text: String, asked: Option<i64> },
    /// Every sentence that has these words.
    Text(String),
}

pub struct Trace {
    pub what: Forget,
    /// The facts that go, each in its own words.
    pub beliefs: BTreeSet<String>,
    /// The messages that go whole, with their answers.
    pub sources: Vec<Entry>,
    pub redactor: Redactor,
    /// For what recall has quoted, which may be a part of such a turn.
    echoes: Redactor,
}

/// A fact with the wordings that it had before it was edited.
fn wordings(facts: &[Profile], mut beliefs: BTreeSet<String>) -> BTreeSet<String> {
    let is_earlier = |old: &&Profile, beliefs: &BTreeSet<String>| {
        let is_edit = |new: &Profile| old.superseded_by == Some(new.id) && old.sources.first() == new.sources.first();
        !beliefs.contains(&old.belief) && facts.iter().any(|new| is_edit(new) && beliefs.contains(&new.belief))
    };
    while let Some(old) = facts.iter().find(|old| is_earlier(old, &beliefs)) {
        beliefs.insert(old.belief.clone());
    }
    beliefs
}

/// A message with all that its author wrote taken out.
fn blank(message: &Message) -> Result<Message> {
    Store::redacted(message, &|text| if text.is_empty() { String::new() } else { FORGOTTEN.into() })
}

impl Trace {
    /// For a backup, `live` is the trace in the profile's own database, which may know more.
    pub fn new(what: &Forget, store: &Store, live: Option<&Self>) -> Result<Self> {
        let mut facts = store.profiles()?;
        facts.retain(|profile| profile.kind == Subject::Fact);
        let (text, asked) = match what {
            Forget::Note { text, asked } => (text, asked.filter(|_| live.is_none())),
            Forget::Text(text) => {
                let (redactor, echoes) = (Redactor::phrases(text)?, Redactor::phrases(text)?);
                // The text may be the whole sentence that a fact was taken from.
                let goes = |fact: &Profile| {
                    redactor.finds(&fact.belief)
                        || redactor.finds(&fact.context) && tokens::has_word(text, super::unstopped(&fact.belief))
                };
                let beliefs = facts.into_iter().filter(goes).map(|fact| fact.belief).collect();
                return Ok(Self { what: what.clone(), beliefs, sources: Vec::new(), redactor, echoes });
            }
        };
        let mut beliefs = wordings(&facts, live.map_or_else(|| [text.clone()].into(), |live| live.beliefs.clone()));
        let own = facts.iter().filter(|fact| beliefs.contains(&fact.belief));
        let mut sources = store.entries(&own.flat_map(|fact| fact.sources.clone()).chain(asked).collect::<Vec<_>>())?;
        sources.extend(live.into_iter().flat_map(|live| live.sources.clone()));
        // A fact that is the whole of such a message is that message over again.
        let is_source = |fact: &&Profile| sources.iter().any(|source| source.message.content.trim() == fact.belief);
        beliefs.extend(facts.iter().filter(is_source).map(|fact| fact.belief.clone()));
        let mut answers = Vec::new();
        for source in &sources {
            if store.summary(&source.session)?.is_some() {
                let later = store.session(&source.session)?.messages.into_iter().filter(|it| it.id > source.message.id);
                answers.extend(later.take_while(|it| !it.opens_turn()).filter(Message::is_answer).map(|it| it.content));
            }
        }
        let staying: Vec<_> = facts.iter().map(|fact| &*fact.belief).filter(|it| !beliefs.contains(*it)).collect();
        let whole = beliefs.iter().chain(sources.iter().map(|source| &source.message.content)).map(String::as_str);
        let parts = sources
            .iter()
            .flat_map(|it| crate::base::text::sentences(&it.message.content).into_iter().chain([&*it.title]));
        let echoes = Redactor::copies(whole.clone().chain(parts).chain(answers.iter().map(String::as_str)), &staying);
        let redactor = Redactor::copies(whole, &staying);
        Ok(Self { what: what.clone(), beliefs, sources, redactor, echoes })
    }

    pub fn is_note(&self) -> bool {
        matches!(self.what, Forget::Note { .. })
    }

    /// Each of a session's messages as it is to be.
    pub fn messages(&self, session: &str, messages: &[Message]) -> Result<Vec<Message>> {
        let (redact, mut is_in_turn) = (&|text: &str| self.redactor.redact(text), false);
        let one = |old: &Message| {
            let is_source = self.sources.iter().any(|source| {
                source.session == session && (source.message.id, &source.message.content) == (old.id, &old.content)
            });
            is_in_turn = is_source || is_in_turn && !old.opens_turn();
            // An answer to a message that held the thing goes whole, since it may reword it.
            let is_answer = old.role == Role::Assistant && old.name.is_empty();
            if is_source {
                return Ok(Message { id: old.id, name: old.name.clone(), ..Message::new(old.role, FORGOTTEN) });
            }
            if !self.is_note() {
                let new = Store::redacted(old, redact)?;
                is_in_turn |= new != *old;
                let is_whole = is_in_turn && is_answer && new.content == old.content && !old.content.is_empty();
                return Ok(if is_whole {
                    Message { content: FORGOTTEN.into(), thinking: String::new(), ..new }
                } else {
                    new
                });
            }
            let is_memory = |name: &String| MEMORY_TOOLS.contains(&name.as_str());
            match old.role {
                _ if is_in_turn && is_answer => blank(old),
                Role::Tool if is_memory(&old.name) => {
                    let rest = Some(self.echoes.unlist(&old.content)).filter(|rest| !rest.is_empty());
                    Ok(Message { content: rest.unwrap_or(FORGOTTEN.into()), ..old.clone() })
                }
                _ if is_in_turn || old.calls.iter().any(|call| is_memory(&call.name)) => Store::redacted(old, redact),
                _ => Ok(Message { recalled: self.echoes.unlist(&old.recalled), ..old.clone() }),
            }
        };
        // Reasoning that is signed or encrypted cannot be redacted, so it goes from wherever the thing has been.
        let mut all = messages.iter().map(one).collect::<Result<Vec<_>>>()?;
        let first = all.iter().zip(messages).position(|(new, old)| new != old).unwrap_or(all.len());
        all[first..].iter_mut().for_each(|message| message.receipt = None);
        Ok(all)
    }
}
