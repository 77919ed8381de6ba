//! A report for somebody who is to help. It has no conversation, note or document in it.

use anyhow::Result;
use regex::Regex;
use serde_json::Value;

use crate::app::App;
use crate::base::config::{Config, Paths};
use crate::base::logs;
use crate::base::protocol::Sink;
use crate::base::secrets::Mask;
use crate::base::text;
use crate::inference::models::Machine;

const LOG_BYTES: u64 = 50_000;
/// The settings that name people, places or keys, by their last word.
const PRIVATE: [&str; 12] = [
    "allowed_users",
    "allowed_hosts",
    "api_url",
    "base_url",
    "search_url",
    "app_id",
    "host",
    "rpc",
    "key",
    "folder",
    "options",
    "collection",
];

pub fn report(paths: &Paths, app: &Result<App>, greet: super::Greet, sink: Sink) -> Result<String> {
    let checks: String = super::examine(app, false, greet, sink).iter().map(|check| format!("{check}\n")).collect();
    let (usual, mut settings, mut private) = (Config::default().entries()?, String::new(), Vec::new());
    for (key, value) in app
        .iter()
        .flat_map(|app| app.config.entries())
        .flatten()
        .filter(|entry| !usual.contains(entry) && !entry.1.is_null())
    {
        let is_private = key.rsplit('.').next().is_some_and(|last| PRIVATE.contains(&last));
        let texts =
            value.as_array().into_iter().flatten().chain([&value]).filter_map(Value::as_str).filter(|_| is_private);
        private.extend(texts.map(|text| {
            url::Url::parse(text).ok().and_then(|url| url.host_str().map(String::from)).unwrap_or(text.into())
        }));
        settings += &format!("{key} = {}\n", if is_private { "[private]".into() } else { value.to_string() });
    }
    let log: String =
        logs::Reader::new(&paths.logs(), LOG_BYTES).more(|_| true)?.iter().map(|entry| format!("{entry}\n")).collect();
    let mut all = format!(
        "Hestia {} on {}\n\nChecks\n{checks}\nSettings that are not the default\n{settings}\nThe end of the server's log\n{log}",
        env!("CARGO_PKG_VERSION"),
        Machine::description()
    );
    all = app.as_ref().map_or_else(|_| Mask::new([]), App::mask).all(&all, &mut Vec::new());
    let places = [
        (Some(paths.home.clone()), "$HESTIA_HOME"),
        (Some(paths.models.clone()), "$HESTIA_MODELS"),
        (dirs::home_dir(), "~"),
    ];
    for (place, name) in
        places.into_iter().filter_map(|(place, name)| Some((place.filter(|place| place.parent().is_some())?, name)))
    {
        all = all.replace(&*place.to_string_lossy(), name);
    }
    let named = private.iter().filter(|text| text.len() > 2).map(|text| regex::escape(text));
    // Addresses of mail and of Matrix, and the ids of people and chats.
    let shapes =
        [r"[\w.+-]*@[\w.-]+[.:][\w.-]+", r"\b(?:telegram|discord|slack|feishu|matrix|webhook):\S+"].map(String::from);
    let pattern = Regex::new(&shapes.into_iter().chain(named).collect::<Vec<_>>().join("|"))?;
    Ok(text::printable(&pattern.replace_all(&all, "[private]")))
}
