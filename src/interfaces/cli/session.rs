//! `hestia session`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::json;

use super::screen::{Screen, call_line};
use super::{Output, on_interrupt, read_text, table};
use crate::app::App;
use crate::base::protocol::{Cancel, Channel, Event, Message, Role};
use crate::base::store::{Session, Summary};
use crate::base::text::{count, one_line, printable};

/// `--json` names all damaged lines of an import, and the terminal this many.
const MAX_NAMED_LINES: usize = 100;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List sessions, the latest first
    List,
    /// Print a session to read
    Show { id: String },
    /// Give a session a title, which then stays
    Rename { id: String, title: String },
    /// Start a new session from the first turns of another, which stays as it is
    Branch {
        id: String,
        /// How many turns to keep; by default, all
        #[arg(long, value_name = "N")]
        at: Option<usize>,
        /// Also take back what the later turns have changed in files
        #[arg(long)]
        files: bool,
    },
    /// Print a whole session as one line of JSON
    Export { id: String },
    /// Add sessions from JSON Lines: {title, started_at, messages: [{role, content, name?}]}
    Import { file: PathBuf },
    /// Compress a session's context now, whatever the threshold
    Compress {
        id: String,
        /// The model whose tokens count, and which writes the summary
        #[arg(long, short)]
        model: Option<String>,
        /// The context window, in tokens
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(256..=16_777_216))]
        ctx: Option<u32>,
    },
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
        Role::User if message.is_request() => format!("\n› {}\n", message.content),
        Role::User => format!("  ({})\n", one_line(&message.content, 200)),
        Role::Tool => format!("  → {}\n", one_line(&message.content, 200)),
        _ => {
            let calls = message.calls.iter().map(|call| format!("  {}", call_line(call)));
            [message.content.clone()]
                .into_iter()
                .filter(|text| !text.is_empty())
                .chain(calls)
                .chain(message.citations.iter().map(crate::base::protocol::Citation::line))
                .map(|line| line + "\n")
                .collect()
        }
    };
    messages.iter().map(shown).collect()
}

fn import(app: &App, file: &Path, screen: &mut Screen) -> Result<Output> {
    let (text, sink) = (read_text(file)?, &mut |event| screen.show(event));
    let memory = app.memory(true, sink)?;
    let imported = memory.import(&text, sink)?;
    for failed in imported.failed.iter().take(MAX_NAMED_LINES) {
        sink(Event::Notice(format!("Skipped line {}: {}.", failed.line, failed.reason)));
    }
    ensure!(
        !imported.sessions.is_empty(),
        "{} has no session. Each line has to be one JSON object with `messages`.",
        file.display()
    );
    memory.index(usize::MAX, &Cancel::default(), sink)?;
    let (known, failed) = (imported.sessions.len() - imported.added, imported.failed.len());
    let parts = [
        Some(format!("Imported {}.", count(imported.added, "session"))),
        (known > 0).then(|| format!("{} had been imported before.", count(known, "session"))),
        (failed > 0).then(|| format!("Skipped {}: mend the file and import it again.", count(failed, "line"))),
    ];
    Ok(Output { text: parts.into_iter().flatten().collect::<Vec<_>>().join(" "), json: json!(imported) })
}

pub fn compression([before, after_rules, after]: [usize; 3]) -> String {
    if before == after && before == after_rules {
        return format!("The conversation has {before} tokens, and too little of it can go to be worth compressing.");
    }
    format!("{before} tokens before, {after_rules} after the rules, {after} in the end")
}

fn compress(app: &App, id: &str, model: Option<&str>, screen: &mut Screen) -> Result<Output> {
    let sink = &mut |event| screen.show(event);
    let mut session = app.store(&mut drop)?.session(id)?;
    let agent = app.agent(model.or(app.model_of(&session)), sink)?.0;
    let _claim = app.claim(&agent.store, &mut session)?;
    let tokens = agent.history().compress(&mut session, false, &on_interrupt()?, sink)?;
    let shown = |message: &Message| {
        let calls = message.calls.iter().map(|call| format!("\n{} {}", call.name, call.arguments));
        format!(
            "{}: {}{}",
            format!("{:?}", message.role).to_lowercase(),
            message.for_model(),
            calls.collect::<String>()
        )
    };
    let context = session.context().iter().map(shown).collect::<Vec<_>>().join("\n\n");
    Ok(Output {
        text: format!("{context}\n\n{}", compression(tokens)),
        json: json!({ "tokens_before": tokens[0], "tokens_after_rules": tokens[1], "tokens_after": tokens[2], "context": context }),
    })
}

pub fn run(mut app: App, command: Command, screen: &mut Screen) -> Result<Output> {
    let store = app.store(&mut |event| screen.show(event))?;
    Ok(match command {
        Command::List => {
            let sessions = store.sessions()?;
            Output { text: listing(&sessions), json: json!(sessions) }
        }
        Command::Show { id } => {
            let session = store.session(&id)?;
            let Session { id, title, summary, model, workspace, messages, .. } = &session;
            let origin =
                if workspace.is_empty() { "imported".to_owned() } else { format!("with {model} in {workspace}") };
            let heading = format!("Session {id}, {origin}: {title}\n{summary}");
            let text = format!("{}\n{}", heading.trim_end(), transcript(messages));
            Output { text, json: json!(session) }
        }
        Command::Rename { id, title } => {
            let id = store.session(&id)?.id;
            store.rename(&id, &title)?;
            Output { text: format!("Renamed session {id}."), json: json!(store.summary(&id)?) }
        }
        Command::Branch { id, at, files } => {
            let from = store.session(&id)?;
            app.go_to(&from.workspace);
            let id = app.branch(&from, at.unwrap_or(from.turns().len()), files, &mut |event| screen.show(event))?.id;
            Output { text: format!("To go on: hestia chat --session {id}"), json: json!({ "session": id }) }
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
        Command::Import { file } => import(&app, &file, screen)?,
        Command::Compress { id, model, ctx } => {
            app.config.engine.context = ctx.or(app.config.engine.context);
            compress(&app, &id, model.as_deref(), screen)?
        }
        Command::Delete { id } => {
            let mut session = store.session(&id)?;
            let _claim = app.claim(&store, &mut session)?;
            app.delete_session(&store, &session)?;
            store.scrub()?;
            app.records(&mut drop)?.erase_outside(&mut |event| screen.show(event))?;
            Output { text: format!("Deleted session {}.", session.id), json: json!({ "deleted": session.id }) }
        }
    })
}
