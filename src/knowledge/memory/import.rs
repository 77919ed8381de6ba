//! Sessions from JSON Lines.

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Memory;
use crate::base::protocol::{Event, Message, Sink};
use crate::base::store::Session;
use crate::base::text;

const SESSIONS_AT_ONCE: usize = 200;

#[derive(Deserialize)]
struct Line {
    title: Option<String>,
    summary: Option<String>,
    #[serde(default)]
    started_at: Value,
    messages: Vec<Value>,
}

#[derive(Debug, Serialize)]
pub struct Failed {
    pub line: usize,
    pub reason: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Imported {
    /// The id of each good line's session, whether it is new or was there.
    pub sessions: Vec<String>,
    pub added: usize,
    pub failed: Vec<Failed>,
}

/// A time with an offset, or a local time or date.
pub(super) fn time(text: &str) -> Result<Timestamp> {
    let local = |_| {
        Ok::<_, jiff::Error>(
            text.parse::<jiff::civil::DateTime>()?.to_zoned_datetime(jiff::tz::TimeZone::system())?.timestamp(),
        )
    };
    text.parse().or_else(local).ok().with_context(|| format!("{text:?} is not a time such as 2026-03-01T14:30:00Z"))
}

fn message(mut value: Value) -> Result<Message> {
    let fields = value.as_object_mut().context("it is not an object")?;
    fields.retain(|key, field| key != "id" && !field.is_null());
    ensure!(fields.contains_key("role"), "it has no role");
    if let Some(Value::Array(parts)) = fields.get("content") {
        let texts: Option<Vec<_>> = parts.iter().map(|part| part["text"].as_str()).collect();
        fields["content"] = texts.context("its content has a part that is not text")?.join("\n").into();
    }
    let is_call = fields.contains_key("calls") || fields.contains_key("tool_calls");
    ensure!(fields.contains_key("content") || is_call, "it has no content");
    Ok(serde_json::from_value(value)?)
}

/// A line's session and the digest of its content.
fn session(line: &str) -> Result<(Session, String)> {
    let line: Line = serde_json::from_str(line)
        .map_err(|error| anyhow::anyhow!("{}", error.to_string().replace(" line 1 ", " ")))?;
    let numbered = line.messages.into_iter().zip(1..);
    let messages = numbered
        .map(|(value, number)| message(value).with_context(|| format!("message {number}")))
        .collect::<Result<Vec<_>>>()?;
    let first = messages.first().context("it has no messages")?;
    let started = match &line.started_at {
        Value::Null => None,
        Value::String(text) => Some(time(text)?),
        Value::Number(seconds) => Some(
            Timestamp::from_millisecond((seconds.as_f64().unwrap_or(0.0) * 1e3) as i64)
                .context("started_at is not in seconds")?,
        ),
        _ => bail!("started_at is not a time"),
    };
    let title = line
        .title
        .filter(|title| !title.trim().is_empty())
        .map_or_else(|| text::one_line(&first.content, 60), |title| text::one_line(&title, 1000));
    let said: Vec<_> = messages.iter().map(|message| json!([message.role, message.name, message.content])).collect();
    let digest = hex::encode(Sha256::digest(json!([title, started.map(text::stamp), said]).to_string()));
    let begun = Session::begin(String::new(), String::new(), String::new());
    let started_at = started.map_or(begun.started_at.clone(), text::stamp);
    Ok((Session { title, summary: line.summary.unwrap_or_default(), started_at, messages, ..begun }, digest))
}

impl Memory {
    /// Stores each good line that is not stored yet. Its words can be searched at once.
    pub fn import(&self, text: &str, sink: Sink) -> Result<Imported> {
        let lines: Vec<_> = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()).collect();
        let (mut imported, mut known) = (Imported::default(), self.store.sessions()?);
        known.retain(|session| !session.workspace.is_empty());
        for (index, batch) in lines.chunks(SESSIONS_AT_ONCE).enumerate() {
            sink(Event::Progress { label: "Importing sessions", done: index * SESSIONS_AT_ONCE, total: lines.len() });
            let mut sessions = Vec::new();
            for (text, line) in batch {
                match session(text) {
                    Ok(session) => sessions.push(session),
                    Err(error) => {
                        imported.failed.push(Failed { line: *line, reason: text::one_line(&format!("{error:#}"), 200) })
                    }
                }
            }
            // A session that was exported from here has no digest yet.
            for (session, _) in &mut sessions {
                let same = known.iter().find(|old| old.started_at == session.started_at && old.title == session.title);
                if let Some(old) = same.filter(|old| old.messages as usize >= session.messages.len()) {
                    session.id = old.id.clone();
                }
            }
            for (id, is_new) in self.store.import(&sessions)? {
                imported.added += usize::from(is_new);
                imported.sessions.push(id);
            }
        }
        Ok(imported)
    }
}
