//! JSON-RPC, a message on each line, with requests in both directions.

use std::collections::HashMap;
use std::io::{BufRead, Read, Write};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::base::protocol::Cancel;

const MAX_MESSAGE_BYTES: u64 = 64_000_000;
const NOT_JSON: i64 = -32700;
const NO_REQUEST: i64 = -32600;

pub struct Incoming {
    /// `None` where no answer is wanted.
    pub id: Option<Value>,
    pub method: String,
    pub parameters: Value,
}

/// The requests that wait for the editor, by their ids.
#[derive(Default)]
pub struct Wire(Mutex<HashMap<String, Sender<Value>>>);

fn send(mut message: Value) {
    message["jsonrpc"] = "2.0".into();
    // An editor that has gone closes the input too, which ends everything.
    drop(std::io::stdout().lock().write_all(format!("{message}\n").as_bytes()));
}

impl Wire {
    pub fn notify(&self, method: &str, parameters: Value) {
        send(json!({ "method": method, "params": parameters }));
    }

    pub fn respond(&self, id: Value, answer: Result<Value, (i64, String)>) {
        send(match answer {
            Ok(result) => json!({ "id": id, "result": result }),
            Err((code, message)) => json!({ "id": id, "error": { "code": code, "message": message } }),
        });
    }

    /// The editor's result. Null if it gives an error, or on a cancel.
    pub fn request(&self, method: &str, parameters: Value, cancel: &Cancel) -> Value {
        let (id, (sender, result)) = (crate::base::text::random_id(12), channel());
        self.0.lock().insert(id.clone(), sender);
        send(json!({ "id": id, "method": method, "params": parameters }));
        loop {
            match result.recv_timeout(Duration::from_millis(100)) {
                Err(RecvTimeoutError::Timeout) if !cancel.is_set() => {}
                result => return result.unwrap_or_default(),
            }
        }
    }

    pub fn listen(&self, mut handle: impl FnMut(Incoming) -> Result<()>) -> Result<()> {
        let (mut input, mut line) = (std::io::stdin().lock(), Vec::new());
        while input.by_ref().take(MAX_MESSAGE_BYTES).read_until(b'\n', &mut line)? > 0 {
            ensure!(
                (line.len() as u64) < MAX_MESSAGE_BYTES,
                "A message is over {}. Attach less",
                crate::base::text::size(MAX_MESSAGE_BYTES)
            );
            match serde_json::from_slice::<Value>(&line) {
                Err(_) if line.trim_ascii().is_empty() => {}
                Err(error) => self.respond(Value::Null, Err((NOT_JSON, error.to_string()))),
                Ok(message) => match (message["method"].as_str(), message.get("id")) {
                    (Some(method), id) => handle(Incoming {
                        id: id.cloned(),
                        method: method.into(),
                        parameters: message["params"].clone(),
                    })?,
                    (None, Some(id)) => drop(
                        id.as_str()
                            .and_then(|id| self.0.lock().remove(id))
                            .map(|waiting| waiting.send(message["result"].clone())),
                    ),
                    (None, None) => self.respond(Value::Null, Err((NO_REQUEST, "That is no request".into()))),
                },
            }
            line.clear();
        }
        Ok(())
    }
}
