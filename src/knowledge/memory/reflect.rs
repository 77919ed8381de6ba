//! Background work: what a session has to teach, its title, and the reviews of its tasks.

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::facts::{Fact, is_said};
use super::{Memory, Target, forget};
use crate::base::protocol::{Event, Message, Sink};
use crate::base::store::{Job, Pin, PinKind, Session};
use crate::base::text::{head, one_line, python_json, tail};
use crate::inference::side_query::{Cancelled, SideQuery, worked_examples};

/// The model's share for a fact or a rule from which a message is looked through for what it tells.
const TELLS: f32 = 0.5;
/// A longer message is taken to be pasted text, of which only the ends can be the user's own words.
const OWN_WORDS_BYTES: usize = 900;
const DIGEST_TOKENS: usize = 700;
/// With fewer requests, a session's first message is title enough.
const RETITLED_FROM: usize = 3;

/// `prompts/told.toml`.
#[derive(Deserialize)]
struct Wording {
    system: String,
    example: Vec<Example>,
}

#[derive(Deserialize)]
struct Example {
    message: String,
    told: Value,
}

/// What a message tells that outlasts its turn.
#[derive(Default, Deserialize)]
struct Told {
    user: Vec<String>,
    work: Vec<String>,
    rules: Vec<String>,
}

/// Whether a text has a question in it. The mark in a web address makes none.
fn asks(text: &str) -> bool {
    text.contains(['？', '¿', '؟']) || text.split_whitespace().any(|word| word.ends_with('?'))
}

/// Asks the model, and keeps only what the message does say. A secret is never kept.
fn told(message: &str, side_query: SideQuery, sink: Sink) -> Result<Told> {
    let text = match message.len() > OWN_WORDS_BYTES {
        true => format!("{} […] {}", head(message, 2 * OWN_WORDS_BYTES / 3), tail(message, OWN_WORDS_BYTES / 3)),
        false => message.to_owned(),
    };
    let kinds = ["fact", "rule", "task", "question", "remark"];
    let shares = side_query.weigh("tells.j2", json!({ "text": one_line(&text, OWN_WORDS_BYTES) }), &kinds, sink)?;
    if shares[0] + shares[1] < TELLS {
        return Ok(Told::default());
    }
    let Wording { system, example } = side_query.prompts.data("told.toml")?;
    let examples = example.into_iter().map(|Example { message, told }| (message, python_json(&told)));
    let list = json!({ "type": "array", "maxItems": 6, "items": { "type": "string", "maxLength": 300 } });
    let schema = json!({
        "type": "object", "properties": { "user": list, "work": list, "rules": list },
        "required": ["user", "work", "rules"], "additionalProperties": false,
    });
    let mut told: Told = serde_json::from_value(side_query.extract(worked_examples(system, examples, text), &schema)?)?;
    for list in [&mut told.user, &mut told.work, &mut told.rules] {
        list.retain(|text| is_said(text, message, true) && !crate::base::secrets::is_told_in(text));
    }
    for facts in [&mut told.user, &mut told.work] {
        facts.retain(|text| !asks(text));
    }
    Ok(told)
}

fn unreflected(session: &Session) -> impl Iterator<Item = &Message> {
    session.messages.iter().filter(|message| message.is_request() && message.id > session.reflected)
}

impl Memory {
    pub fn is_reflection_due(&self, session: &Session) -> bool {
        unreflected(session).count() >= self.settings.nudge_interval
    }

    /// Notes the lasting facts, and pins the standing instructions, that the user has told since the last reflection.
    pub fn reflect(&self, session: &mut Session, side_query: SideQuery, sink: Sink) -> Result<()> {
        for message in unreflected(session).cloned().collect::<Vec<_>>() {
            let said = forget::remainder(&message.content);
            // A message with a name is from an import, and its speaker need not be the user.
            if message.name.is_empty() && said.contains(char::is_alphabetic) && !said.starts_with(['/', '!']) {
                self.keep_told(session, &message, told(&said, side_query, sink)?, side_query, sink)?;
            }
            session.reflected = message.id;
            self.store.describe(session)?;
        }
        Ok(())
    }

    fn keep_told(
        &self,
        session: &Session,
        source: &Message,
        told: Told,
        side_query: SideQuery,
        sink: Sink,
    ) -> Result<()> {
        for text in told.rules {
            self.store.pin(&session.id, &Pin { kind: PinKind::Instruction, text })?;
        }
        if !self.settings.enabled {
            return Ok(());
        }
        let time = self.store.entries(&[source.id])?.pop().map(|entry| entry.time).unwrap_or_default();
        // What the `memory` tool has saved of this message is not saved again in other words.
        let mut saved = self.store.profiles()?;
        saved.retain(|fact| fact.kind == crate::base::store::Subject::Fact && fact.sources.contains(&source.id));
        let facts: Vec<_> = match saved.is_empty() {
            true => [(told.user, Target::User), (told.work, Target::Memory)]
                .into_iter()
                .flat_map(|(texts, target)| texts.into_iter().map(move |text| (text, target)))
                .collect(),
            false => saved
                .into_iter()
                .filter(|fact| fact.superseded_by.is_none())
                .map(|fact| (fact.belief, Target::User))
                .collect(),
        };
        for (text, target) in facts {
            let fact = Fact { text: &text, source, workspace: &session.workspace, time: &time, target };
            let replaced =
                self.learn(&fact, side_query, sink)?.map(|old| format!(" (in place of: {})", one_line(&old, 100)));
            sink(Event::Notice(format!("Remembered: {}{}", one_line(&text, 100), replaced.unwrap_or_default())));
        }
        Ok(())
    }

    fn describe(&self, session: &mut Session, side_query: SideQuery, sink: Sink) -> Result<()> {
        let Some(first) = session.messages.first() else { return Ok(()) };
        let values = json!({ "text": side_query.digest(&session.messages, DIGEST_TOKENS) });
        let [title, summary] = side_query.fill("title.j2", values, [("Title", 60), ("Summary", 260)], None, sink)?;
        let requests = session.messages.iter().filter(|message| message.is_request()).count();
        if session.title == one_line(&first.content, 60) && requests >= RETITLED_FROM {
            session.title = title.trim_matches('"').to_owned();
        }
        session.summary = summary;
        self.store.describe(session)
    }

    /// Does a job from the queue. One that is cancelled stays there, and one that fails goes to its back.
    pub fn work(&self, job: &Job, side_query: SideQuery, sink: Sink) -> Result<()> {
        let done = self.store.session(&job.session).and_then(|mut session| match job.request {
            Some(request) => self.review(&session, request, side_query, sink),
            None => self
                .reflect(&mut session, side_query, sink)
                .and_then(|()| self.describe(&mut session, side_query, sink)),
        });
        if !done.as_ref().is_err_and(|error| error.is::<Cancelled>()) {
            self.store.finish(job, done.is_ok())?;
        }
        done
    }
}
