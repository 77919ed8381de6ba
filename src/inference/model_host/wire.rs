//! The socket over which other Hestia processes use the server's model.
//!
//! A connection carries one call as a line of JSON, then its events, then its result. Closing the sending half cancels it.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Facts, ModelHost};
use crate::base::config::{Sampling, private_folder};
use crate::base::net::Shutdown;
use crate::base::os::{self, LocalListener, LocalStream};
use crate::base::protocol::{Cancel, Event, Model, PromptTooLong, Question, Reply, Request, Sink};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const GONE: &str = "The server has stopped. The session is saved: start the server again, or start Hestia again to load the model here";

#[derive(Serialize, Deserialize)]
enum Call {
    Status,
    Rest,
    Count(String),
    /// With the name of the model that it is made for.
    Reply(String, Request),
    Choose(Question),
    Warm(Request),
}

#[derive(Serialize, Deserialize)]
enum Back {
    Event(Event),
    Done(Value),
    TooLong(PromptTooLong),
    Failed(String),
}

fn write_line(mut stream: &LocalStream, value: &impl Serialize) -> Result<()> {
    Ok(stream.write_all((serde_json::to_string(value)? + "\n").as_bytes())?)
}

/// Its files go with it.
pub struct Listening {
    path: PathBuf,
    _elsewhere: Option<tempfile::TempDir>,
}

impl Drop for Listening {
    fn drop(&mut self) {
        drop(std::fs::remove_file(&self.path));
    }
}

/// Serves a model at `socket` in a folder.
pub fn listen(
    folder: &Path,
    model_host: Arc<ModelHost>,
    status: Arc<dyn Fn() -> Value + Send + Sync>,
) -> Result<Listening> {
    let path = folder.join("socket");
    private_folder(folder)?;
    os::set_mode(folder, 0o700)?;
    drop(std::fs::remove_file(&path));
    let (listener, elsewhere) =
        LocalListener::bind(&path).with_context(|| format!("Cannot make the socket {}", path.display()))?;
    std::thread::spawn(move || {
        for stream in std::iter::repeat_with(|| listener.accept()).flatten() {
            let (model_host, status) = (model_host.clone(), status.clone());
            drop(std::thread::Builder::new().spawn(move || {
                let back = match serve(&stream, &model_host, status.as_ref()) {
                    Ok(value) => Back::Done(value),
                    Err(error) => {
                        error.downcast().map_or_else(|error| Back::Failed(format!("{error:#}")), Back::TooLong)
                    }
                };
                drop(write_line(&stream, &back));
                stream.shutdown(Shutdown::Both)
            }));
        }
    });
    Ok(Listening { path, _elsewhere: elsewhere })
}

fn serve(stream: &LocalStream, model_host: &Arc<ModelHost>, status: &dyn Fn() -> Value) -> Result<Value> {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    let call = serde_json::from_str(&line).context("The server is another version of Hestia. Start it again")?;
    let ticket = match &call {
        Call::Status => {
            // A chat that starts now loads a model of its own.
            let model = model_host.facts().filter(|_| !model_host.is_stopping());
            return Ok(json!({ "version": VERSION, "model": model, "status": status() }));
        }
        Call::Rest => return Ok(model_host.rest(Duration::ZERO).into()),
        Call::Count(text) => return Ok(model_host.enter()?.count(text).into()),
        Call::Warm(_) => model_host.enter()?,
        Call::Reply(..) | Call::Choose(_) => model_host.admit()?,
    };
    let (mut watched, cancel) = (stream.try_clone()?, ticket.cancel.clone());
    std::thread::Builder::new().spawn(move || {
        drop(watched.read(&mut [0]));
        cancel.set(true);
    })?;
    let (sink, cancel) = (&mut |event| drop(write_line(stream, &Back::Event(event))), ticket.cancel.clone());
    Ok(match call {
        Call::Reply(name, request) => {
            ensure!(
                name == model_host.name(),
                "The server's model is now {0}. Change to it with /model {0}",
                model_host.name()
            );
            let reply = ticket.reply(Request { cancel, ..request }, sink)?;
            json!((&reply, reply.usage.first_token.map(|at| at.elapsed())))
        }
        Call::Choose(question) => ticket.choose(Question { cancel, ..question }, sink)?.into(),
        Call::Warm(request) => ticket.warm(Request { cancel, ..request })?.into(),
        _ => Value::Null,
    })
}

/// The folder of a server's socket.
pub struct Line(pub PathBuf);

/// What a server says of itself.
#[derive(Deserialize)]
pub struct Hello {
    version: String,
    model: Option<Facts>,
    pub status: Value,
}

impl Line {
    fn call<T: DeserializeOwned>(&self, call: &Call, cancel: &Cancel, sink: Sink) -> Result<T> {
        let stream = os::connect_locally(&self.0.join("socket")).map_err(|_| anyhow!(GONE))?;
        write_line(&stream, call).map_err(|_| anyhow!(GONE))?;
        stream.set_read_timeout(Some(Duration::from_millis(50)))?;
        let (mut reader, mut line) = (BufReader::new(&stream), Vec::new());
        loop {
            if cancel.is_set() {
                drop(stream.shutdown(Shutdown::Write));
            }
            match reader.read_until(b'\n', &mut line) {
                Err(error) if [ErrorKind::WouldBlock, ErrorKind::TimedOut].contains(&error.kind()) => continue,
                read => ensure!(read.is_ok() && line.ends_with(b"\n"), GONE),
            }
            match serde_json::from_slice(&std::mem::take(&mut line))? {
                Back::Event(event) => sink(event),
                Back::Done(value) => return Ok(serde_json::from_value(value)?),
                Back::TooLong(error) => return Err(error.into()),
                Back::Failed(message) => return Err(anyhow!(message)),
            }
        }
    }

    /// `None` if no server is running.
    pub fn hello(&self) -> Option<Hello> {
        self.call(&Call::Status, &Cancel::default(), &mut drop).ok()
    }

    /// Has an idle server put its caches on disk and drop them.
    pub fn rest(&self) {
        drop(self.call::<bool>(&Call::Rest, &Cancel::default(), &mut drop));
    }

    /// The server's model, if one is running and has one.
    pub fn attach(self, sampling: Sampling) -> Result<Option<Attached>> {
        let Some(Hello { version, model: Some(facts), .. }) = self.hello() else { return Ok(None) };
        ensure!(version == VERSION, "The server is Hestia {version}, and this is {VERSION}. Start the server again");
        Ok(Some(Attached { line: self, facts, sampling }))
    }
}

pub struct Attached {
    line: Line,
    pub facts: Facts,
    /// This process's own.
    sampling: Sampling,
}

impl Model for Attached {
    fn guided(&self) -> bool {
        self.facts.guided
    }

    fn sees(&self) -> bool {
        self.facts.sees
    }

    fn window(&self) -> usize {
        self.facts.window
    }

    fn count(&self, text: &str) -> usize {
        // A server that has gone is reported by the next reply.
        self.line.call(&Call::Count(text.to_owned()), &Cancel::default(), &mut drop).unwrap_or(0)
    }

    fn reply(&self, mut request: Request, sink: Sink) -> Result<Reply> {
        let (Sampling { temperature, seed, top_p, .. }, cancel) = (self.sampling, request.cancel.clone());
        request.temperature = request.temperature.or(temperature.map(|value| value as f32));
        (request.tuning.seed, request.tuning.top_p) = (seed, top_p);
        let (mut reply, age): (Reply, Option<Duration>) =
            self.line.call(&Call::Reply(self.facts.name.clone(), request), &cancel, sink)?;
        reply.usage.first_token = age.and_then(|age| Instant::now().checked_sub(age));
        Ok(reply)
    }

    fn choose(&self, question: Question, sink: Sink) -> Result<Vec<f32>> {
        let cancel = question.cancel.clone();
        self.line.call(&Call::Choose(question), &cancel, sink)
    }

    fn warm(&self, request: Request) -> Result<()> {
        let cancel = request.cancel.clone();
        self.line.call(&Call::Warm(request), &cancel, &mut drop)
    }
}
