//! `hestia config`.

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::Output;
use crate::app::App;
use crate::base::config::{self, Config, Paths};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print one setting
    Get { key: String },
    /// Change one setting
    Set {
        key: String,
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
    /// Put one setting back to its default
    Unset { key: String },
    /// Print every setting
    Show,
}

pub fn run(paths: &Paths, command: Command) -> Result<Output> {
    let path = paths.config();
    let change = |key: &str, value: Option<&str>| {
        config::set(&path, key, value, App::check)?;
        let value = Config::load(&path)?.get(key)?;
        Ok(Output { text: line(key, &value), json: json!({ key: value }) })
    };
    match command {
        Command::Set { key, value } => change(&key, Some(&value)),
        Command::Unset { key } => change(&key, None),
        Command::Get { key } => {
            let value = Config::load(&path)?.get(&key)?;
            let text = match &value {
                Value::Null => "(not set)".to_owned(),
                Value::String(text) => text.clone(),
                other => other.to_string(),
            };
            Ok(Output { text, json: value })
        }
        Command::Show => {
            let entries = Config::load(&path)?.entries()?;
            let text =
                entries.iter().fold(format!("# {}\n", path.display()), |text, (key, value)| text + &line(key, value));
            Ok(Output { text, json: entries.into_iter().collect::<Map<_, _>>().into() })
        }
    }
}

fn line(key: &str, value: &Value) -> String {
    if value.is_null() { format!("# {key} is not set\n") } else { format!("{key} = {value}\n") }
}
