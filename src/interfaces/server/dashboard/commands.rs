//! Slash commands in the message box. Those of the agent's own, such as a skill's name, go on to it.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::{Visit, chat, skills};
use crate::base::protocol::command;

const HELP: &str = "/new, /retry, /undo, /diff, /title TEXT, /plan TEXT, /accept, /queue TEXT, /forget TEXT, /memory, \
                    /skills, /library QUERY, /model, /SKILL, !COMMAND, @FILE";

/// What the page is to do, or `None` for a message.
pub fn run(visit: &Visit, text: &str) -> Result<Option<Value>> {
    let Some((name, argument)) = command(text) else { return Ok(None) };
    let session = || {
        ensure!(visit.store().summary(visit.text("session"))?.is_some(), "Write something first");
        Ok(visit.text("session"))
    };
    Ok(Some(match (name, argument) {
        ("/help" | "/", _) => json!({ "notice": HELP }),
        ("/new", "") => json!({ "go": "/" }),
        ("/memory" | "/skills" | "/library", "") => json!({ "go": name }),
        ("/library", query) => {
            json!({ "go": format!("/library?q={}", url::form_urlencoded::byte_serialize(query.as_bytes()).collect::<String>()) })
        }
        ("/forget", "") => bail!("Write /forget TEXT, with the whole of a note or any words"),
        ("/forget", text) => json!({ "press": "forget", "values": { "kind": "words", "text": text } }),
        ("/edit" | "/branch", _) => bail!("Use the button beside the message"),
        ("/model", "") => json!({ "go": "/models" }),
        ("/retry", "") => chat::act(visit, "retry")?,
        ("/undo" | "/diff", "") => session().map(|_| json!({ "press": name[1..] }))?,
        ("/title", title) => visit.store().rename(session()?, title).map(|()| json!({}))?,
        ("/plan" | "/accept" | "/queue", _) => return Ok(None),
        _ if skills::shelf(visit)?.1.get(&name[1..]).is_some() => return Ok(None),
        _ => bail!("There is no such command. /help lists them"),
    }))
}
