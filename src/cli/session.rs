//! `hestia session`.

use anyhow::Result;
use serde_json::json;

use super::screen::{Screen, call_line};
use super::{Output, table};
use crate::app::App;
use crate::protocol::{Channel, Message, Role};
use crate::store::Summary;
use crate::text::{one_line, printable};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List sessions, the latest first
    List,
    /// Print a session to read
    Show { id: String },
    /// Print a whole session as one line of JSON
    Export { id: String },
    /// Delete a session and its cached state
    Delete { id: String },
}

pub fn listing(sessions: &[Summary]) -> String {
    let when = |stamp: &str| {
        stamp
            .parse::<jiff::Timestamp>()
            .map(|at| at.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %R").to_string())
            .unwrap_or_default()
    };
    let rows = sessions.iter().map(|session| {
        vec![session.id.clone(), when(&session.updated_at), session.messages.to_string(), session.title.clone()]
    });
    let heading = ["ID", "LAST USED", "MESSAGES", "TITLE"].map(String::from).into();
    if sessions.is_empty() {
        "No sessions yet. `hestia` starts one.".into()
    } else {
        table(&[heading].into_iter().chain(rows).collect::<Vec<_>>())
    }
}

pub fn transcript(messages: &[Message]) -> String {
    let shown = |message: &Message| match message.role {
        Role::User => format!("\n› {}\n", message.content),
        Role::Tool => format!("  → {}\n", one_line(&message.content, 200)),
        _ => {
            let calls = message.calls.iter().map(|call| format!("  {}", call_line(call)));
            [message.content.clone()]
                .into_iter()
                .filter(|text| !text.is_empty())
                .chain(calls)
                .map(|line| line + "\n")
                .collect()
        }
    };
    messages.iter().map(shown).collect()
}

pub fn run(app: &App, command: Command, screen: &mut Screen) -> Result<Output> {
    let store = app.store(&mut |event| screen.show(event))?;
    Ok(match command {
        Command::List => {
            let sessions = store.sessions()?;
            Output { text: listing(&sessions), json: json!(sessions) }
        }
        Command::Show { id } => {
            let session = store.session(&id)?;
            let text = format!(
                "Session {} with {} in {}\n{}",
                session.id,
                session.model,
                session.workspace,
                transcript(&session.messages)
            );
            Output { text, json: json!(session) }
        }
        Command::Export { id } => {
            let json = json!(store.session(&id)?);
            // Escaped, so that printing has no character to replace.
            let escape = |c: &str| {
                if printable(c) == c {
                    c.to_owned()
                } else {
                    c.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect()
                }
            };
            Output { text: json.to_string().split_inclusive(|_| true).map(escape).collect(), json }
        }
        Command::Delete { id } => {
            let mut session = store.session(&id)?;
            let _claim = app.claim(&store, &mut session)?;
            app.delete_session(&store, &session)?;
            Output { text: format!("Deleted session {}.", session.id), json: json!({ "deleted": session.id }) }
        }
    })
}
