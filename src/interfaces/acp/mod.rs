//! The Agent Client Protocol, version 1: an editor starts `hestia acp`, and talks JSON-RPC on its standard streams.

mod editor;
mod wire;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::agent::mcp;
use crate::agent::turn::{Agent, Ask, Stop};
use crate::app::App;
use crate::base::protocol::Cancel;
use crate::base::store::Session;
use editor::Editor;
use wire::{Incoming, Wire};

const NO_METHOD: i64 = -32601;
const BAD_PARAMETERS: i64 = -32602;
const FAILED: i64 = -32603;

struct Seated {
    app: App,
    agent: Agent,
    session: Session,
}

struct Open {
    conversation: Mutex<Seated>,
    cancel: Cancel,
}

struct Service {
    /// It loads the model for the first session, and lends it to all.
    app: Mutex<App>,
    model: Option<String>,
    wire: Wire,
    open: Mutex<HashMap<String, Arc<Open>>>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct BadParameters(String);

fn text<'a>(parameters: &'a Value, key: &str) -> Result<&'a str> {
    parameters[key].as_str().ok_or_else(|| BadParameters(format!("The request lacks {key}")).into())
}

fn server(given: &Value) -> Result<(String, mcp::Settings)> {
    let pairs = |key: &str| -> serde_json::Map<_, _> {
        let all = given[key].as_array().into_iter().flatten();
        all.filter_map(|pair| Some((pair["name"].as_str()?.to_owned(), pair["value"].clone()))).collect()
    };
    let name = text(given, "name")?.to_owned();
    let mut settings = given.clone();
    (settings["env"], settings["headers"]) = (pairs("env").into(), pairs("headers").into());
    Ok((name, mcp::Settings::deserialize(settings)?))
}

/// What the user wrote, with the files that they linked. What the editor has embedded is attached, as piped input is.
fn request(prompt: &Value, workspace: &std::path::Path) -> Result<Ask> {
    let (mut words, mut attached) = (Vec::new(), Vec::new());
    for block in prompt.as_array().into_iter().flatten() {
        let path = |uri: &str| {
            let path = url::Url::parse(uri).ok()?.to_file_path().ok()?;
            let path = path.canonicalize().unwrap_or(path);
            Some(path.strip_prefix(workspace).unwrap_or(&path).display().to_string())
        };
        match (block["type"].as_str(), &block["resource"]) {
            (Some("text"), _) => words.push(text(block, "text")?.to_owned()),
            (Some("resource_link"), _) => {
                words.push(text(block, "uri").map(|uri| path(uri).map_or(uri.into(), |path| format!("@{path}")))?)
            }
            (Some("resource"), resource) if resource["text"].is_string() => {
                let uri = text(resource, "uri")?;
                attached.push(format!("{}\n{}", path(uri).unwrap_or(uri.into()), text(resource, "text")?));
            }
            _ => bail!(BadParameters(
                "Hestia reads only text and files. Leave the image, sound or binary data out".into()
            )),
        }
    }
    ensure!(
        words.iter().any(|text| !text.trim().is_empty()),
        BadParameters("The prompt has no text. Say what to do".into())
    );
    Ok(Ask { text: words.join(" "), piped: (!attached.is_empty()).then(|| attached.join("\n\n")), ..Ask::default() })
}

impl Service {
    fn begin(&self, parameters: &Value, stored: Option<&str>) -> Result<Value> {
        let (folder, sink) = (PathBuf::from(text(parameters, "cwd")?), &mut editor::log);
        ensure!(
            folder.is_absolute() && folder.is_dir(),
            BadParameters("cwd has to be the full path of a folder".into())
        );
        let mut first = self.app.lock();
        let stored = stored.map(|id| first.store(sink)?.session(id)).transpose()?;
        first.share_model(self.model.as_deref(), sink)?;
        let mut app = first.sibling()?;
        drop(first);
        app.folder = Some(folder);
        app.servers = parameters["mcpServers"].as_array().into_iter().flatten().map(server).collect::<Result<_>>()?;
        let (agent, model) = app.agent(None, sink)?;
        let session =
            Session { model: model.clone(), ..stored.map_or_else(|| app.new_session(&agent, &model, sink), Ok)? };
        let (id, cancel) = (session.id.clone(), Cancel::default());
        Editor::new(&self.wire, &id, &agent, &cancel).replay(&session.messages);
        self.open
            .lock()
            .insert(id.clone(), Arc::new(Open { conversation: Seated { app, agent, session }.into(), cancel }));
        Ok(json!({ "sessionId": id }))
    }

    fn session(&self, parameters: &Value) -> Result<Arc<Open>> {
        let id = text(parameters, "sessionId")?;
        Ok(self
            .open
            .lock()
            .get(id)
            .cloned()
            .ok_or_else(|| BadParameters(format!("The session {id} is not open. Load it first")))?)
    }

    fn prompt(&self, parameters: &Value) -> Result<Value> {
        let open = self.session(parameters)?;
        let mut conversation =
            open.conversation.try_lock().context("It is still answering. Wait for that, or cancel it")?;
        let Seated { app, agent, session } = &mut *conversation;
        let ask = Ask { cancel: open.cancel.clone(), ..request(&parameters["prompt"], agent.cx.workspace.root())? };
        let (_claim, id) = (app.claim(&agent.store, session)?, session.id.clone());
        let mut editor = Editor::new(&self.wire, &id, agent, &open.cancel);
        let turn = crate::app::Conversation { agent, session }.send(&ask, &mut editor, |_, _, _| {});
        if open.cancel.is_set() {
            return Ok(json!({ "stopReason": "cancelled" }));
        }
        turn.error
            .map_or(Ok(json!({ "stopReason": if turn.stop == Stop::Budget { "max_tokens" } else { "end_turn" } })), Err)
    }

    fn answer(&self, method: &str, parameters: &Value) -> Result<Value, (i64, String)> {
        let answer = match method {
            "initialize" => Ok(json!({
                "protocolVersion": 1,
                "agentInfo": { "name": "hestia", "title": "Hestia", "version": env!("CARGO_PKG_VERSION") },
                "agentCapabilities": { "loadSession": true, "promptCapabilities": { "embeddedContext": true }, "mcpCapabilities": { "http": true } },
                "authMethods": [],
            })),
            "session/new" => self.begin(parameters, None),
            "session/load" => {
                text(parameters, "sessionId").and_then(|id| self.begin(parameters, Some(id))).map(|_| json!({}))
            }
            "session/prompt" => self.prompt(parameters),
            _ => return Err((NO_METHOD, format!("Hestia has no method {method}"))),
        };
        answer
            .map_err(|error| (if error.is::<BadParameters>() { BAD_PARAMETERS } else { FAILED }, format!("{error:#}")))
    }
}

/// Until the editor closes the input.
pub fn serve(app: App, model: Option<String>) -> Result<()> {
    let service = &Service { app: app.into(), model, wire: Wire::default(), open: Mutex::default() };
    std::thread::scope(|scope| {
        let served = service.wire.listen(|Incoming { id, method, parameters }| {
            // Here, in the order of arrival, so that a cancel is never taken for an earlier prompt's.
            if let Ok(open) = service.session(&parameters)
                && (method == "session/cancel" || method == "session/prompt" && !open.conversation.is_locked())
            {
                open.cancel.set(method == "session/cancel");
            }
            let Some(id) = id else { return Ok(()) };
            let work = move || service.wire.respond(id, service.answer(&method, &parameters));
            std::thread::Builder::new()
                .stack_size(crate::app::STACK)
                .spawn_scoped(scope, work)
                .map(drop)
                .map_err(|error| anyhow!(error))
        });
        service.open.lock().values().for_each(|open| open.cancel.set(true));
        served
    })
}
