//! `hestia honcho`.

use anyhow::{Result, ensure};
use serde_json::json;

use super::screen::Screen;
use super::{Output, table};
use crate::app::App;
use crate::base::protocol::Channel;
use crate::base::store::Profile;
use crate::base::text::{day, one_line};
use crate::knowledge::memory::Memory;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the current profiles
    List {
        /// Those that were superseded too
        #[arg(long)]
        all: bool,
    },
    /// Print profiles in full, with the messages that they come from and what they replaced
    Show {
        /// An id or a word of a topic; all if left out
        which: Option<String>,
    },
    /// List the profiles that a message would bring to mind
    Match {
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
}

fn listing(profiles: &[&Profile], empty: &str) -> String {
    let row = |profile: &&Profile| {
        let state = if profile.superseded_by.is_some() { " (superseded)" } else { "" };
        let (date, belief) = (day(&profile.updated_at).unwrap_or_default(), one_line(&profile.belief, 70) + state);
        vec![
            profile.id.to_string(),
            date.to_string(),
            one_line(&profile.topic, 24),
            belief,
            profile.last_project_path.clone(),
        ]
    };
    let heading = ["ID", "DATE", "TOPIC", "BELIEF", "FOLDER"].map(String::from).into();
    if profiles.is_empty() {
        empty.into()
    } else {
        table(&[heading].into_iter().chain(profiles.iter().map(row)).collect::<Vec<_>>())
    }
}

fn show(memory: &Memory, all: &[Profile], profile: &Profile) -> Result<Output> {
    let Profile { id, topic, context, belief, intention, last_project_path, .. } = profile;
    let mut rows = vec![("Profile", id.to_string())];
    let fields = [
        ("Topic", topic),
        ("Context", context),
        ("Belief", belief),
        ("Intention", intention),
        ("Folder", last_project_path),
    ];
    rows.extend(fields.map(|(key, text)| (key, one_line(text, 300))));
    let sources = memory.store.entries(&profile.sources)?.into_iter();
    rows.extend(
        sources
            .map(|entry| ("Source", format!("session {}: {}", entry.session, one_line(&entry.message.content, 100)))),
    );
    let before = |new: &&Profile| all.iter().find(|old| old.superseded_by == Some(new.id) && old.id != new.id);
    let history: Vec<_> = std::iter::successors(before(&profile), before).take(all.len()).collect();
    rows.extend(history.iter().map(|old| {
        ("Before", format!("{} ({})", one_line(&old.belief, 100), day(&old.updated_at).unwrap_or_default()))
    }));
    rows.retain(|(_, text)| !text.is_empty());
    let mut json = json!(profile);
    json["history"] = json!(history);
    Ok(Output {
        text: table(&rows.into_iter().map(|(key, text)| vec![key.to_owned(), text]).collect::<Vec<_>>()),
        json,
    })
}

pub fn run(app: &App, command: Command, screen: &mut Screen) -> Result<Output> {
    let sink = &mut |event| screen.show(event);
    let memory = if matches!(command, Command::Match { .. }) { app.memory(true, sink)? } else { app.records(sink)? };
    memory.follow_notes()?;
    let profiles = memory.store.profiles()?;
    Ok(match command {
        Command::List { all } => {
            let listed: Vec<_> = profiles.iter().filter(|profile| all || profile.superseded_by.is_none()).collect();
            Output {
                text: listing(&listed, "No profiles yet. They come from what you tell Hestia."),
                json: json!(listed),
            }
        }
        Command::Show { which } => {
            let is_meant = |profile: &&Profile| match which.as_deref().unwrap_or("") {
                id if id.parse::<i64>().is_ok() => profile.id.to_string() == id,
                word => {
                    profile.superseded_by.is_none()
                        && format!("{} {}", profile.topic, profile.belief).to_lowercase().contains(&word.to_lowercase())
                }
            };
            let shown = profiles
                .iter()
                .filter(is_meant)
                .map(|profile| show(&memory, &profiles, profile))
                .collect::<Result<Vec<_>>>()?;
            ensure!(!shown.is_empty() || which.is_none(), "There is no such profile. `hestia honcho list` shows them.");
            Output {
                text: shown.iter().map(|one| format!("{}\n", one.text)).collect(),
                json: shown.into_iter().map(|one| one.json).collect(),
            }
        }
        Command::Match { text } => {
            let matches = memory.matching(&text, sink)?;
            let scored = |(score, profile): &(f32, Profile)| {
                let mut json = json!(profile);
                json["score"] = json!((f64::from(*score) * 1e3).round() / 1e3);
                json
            };
            let text = listing(&matches.iter().map(|(_, profile)| profile).collect::<Vec<_>>(), "No profile matches.");
            Output { text, json: matches.iter().map(scored).collect() }
        }
    })
}
