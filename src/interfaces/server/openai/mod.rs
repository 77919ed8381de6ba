//! The routes of OpenAI's API.

mod answer;
mod request;
mod stops;

use std::convert::Infallible;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use base64::prelude::*;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::Server;
use super::guard::{Fault, apart, parsed};
use crate::base::protocol::{Cancel, Event, ToolCall, Usage};
use answer::{AGENT, Completion};

const MOST_INPUTS: usize = 2048;
const LONGEST_INPUT: usize = 100_000;

enum Update {
    Event(Event),
    Done(Result<Completion, Fault>),
}

/// It goes when the client does, and then stops the work.
struct Listener(UnboundedReceiver<Update>, Cancel);

impl Drop for Listener {
    fn drop(&mut self) {
        self.1.set(true);
    }
}

impl Listener {
    async fn next(&mut self) -> Update {
        self.0
            .recv()
            .await
            .unwrap_or_else(|| Update::Done(Err(anyhow::anyhow!("Hestia broke down. Its log says where").into())))
    }
}

impl Completion {
    fn reason(&self) -> &'static str {
        if self.is_cut {
            "length"
        } else if self.calls.is_empty() {
            "stop"
        } else {
            "tool_calls"
        }
    }

    /// The prompt is that of its first request.
    fn counts(&self) -> Value {
        let Usage { prompt_tokens, cached_tokens, .. } =
            self.usage.iter().find(|usage| usage.prompt_tokens > 0).copied().unwrap_or_default();
        let written: usize = self.usage.iter().map(|usage| usage.generated_tokens).sum();
        json!({
            "prompt_tokens": prompt_tokens, "completion_tokens": written, "total_tokens": prompt_tokens + written,
            "prompt_tokens_details": { "cached_tokens": cached_tokens },
        })
    }
}

fn call(call: &ToolCall) -> Value {
    let id = format!("call_{}", call.id.trim_start_matches("call_"));
    json!({ "id": id, "type": "function", "function": { "name": call.name, "arguments": call.arguments.to_string() } })
}

fn with(mut object: Value, key: &str, value: Value) -> Value {
    object[key] = value;
    object
}

pub async fn chat(State(server): State<Arc<Server>>, body: Body) -> Result<Response, Fault> {
    let asked = parsed::<request::Body>(body).await?.checked()?;
    let (ticket, (sender, updates), streams) = (server.host.model_host.admit()?, unbounded_channel(), asked.stream);
    let mut listener = Listener(updates, ticket.cancel.clone());
    let head = json!({
        "id": format!("chatcmpl-{}", crate::base::text::random_id(24)),
        "object": if streams.is_some() { "chat.completion.chunk" } else { "chat.completion" },
        "created": jiff::Timestamp::now().as_second(),
        "model": if asked.model == AGENT { AGENT.into() } else { server.host.model_host.name() },
    });
    tokio::task::spawn_blocking(move || {
        let done = answer::complete(&server.host, &ticket, asked, &mut |event| drop(sender.send(Update::Event(event))));
        drop(ticket);
        drop(sender.send(Update::Done(done.map_err(Fault::from))));
    });
    let mut thinking = String::new();
    // The status is not sent before it is known whether the request is sound.
    let first = loop {
        match listener.next().await {
            Update::Done(Err(fault)) => return Err(fault),
            Update::Event(Event::Thinking(more)) if streams.is_none() => thinking += &more,
            first @ Update::Event(Event::Text(_) | Event::Thinking(_) | Event::Reading { .. }) if streams.is_some() => {
                break first;
            }
            Update::Event(_) => {}
            Update::Done(Ok(done)) if streams.is_none() => {
                let text = Some(&done.text).filter(|text| done.calls.is_empty() || !text.is_empty());
                let mut message = json!({ "role": "assistant", "content": text, "refusal": null });
                (!done.calls.is_empty()).then(|| message["tool_calls"] = done.calls.iter().map(call).collect());
                (!thinking.is_empty()).then(|| message["reasoning_content"] = thinking.into());
                let choices =
                    json!([{ "index": 0, "message": message, "logprobs": null, "finish_reason": done.reason() }]);
                return Ok(Json(with(with(head, "choices", choices), "usage", done.counts())).into_response());
            }
            done @ Update::Done(_) => break done,
        }
    };
    let rest = stream::unfold((!matches!(first, Update::Done(_))).then_some(listener), async |listener| {
        let mut listener = listener?;
        let update = listener.next().await;
        let goes_on = !matches!(update, Update::Done(_));
        Some((update, goes_on.then_some(listener)))
    });
    let opening = chunk(&head, json!({ "role": "assistant", "content": "" }), None);
    let chunks = stream::iter([first])
        .chain(rest)
        .flat_map(move |update| stream::iter(chunks(&head, update, streams == Some(true))));
    let events =
        stream::iter([opening]).chain(chunks).map(|data| Ok::<_, Infallible>(sse::Event::default().data(data)));
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}

fn chunk(head: &Value, delta: Value, reason: Option<&str>) -> String {
    with(head.clone(), "choices", json!([{ "index": 0, "delta": delta, "logprobs": null, "finish_reason": reason }]))
        .to_string()
}

fn chunks(head: &Value, update: Update, with_usage: bool) -> Vec<String> {
    match update {
        Update::Event(Event::Text(text)) if !text.is_empty() => vec![chunk(head, json!({ "content": text }), None)],
        Update::Event(Event::Thinking(text)) => vec![chunk(head, json!({ "reasoning_content": text }), None)],
        Update::Event(_) => Vec::new(),
        Update::Done(Err(fault)) => vec![fault.body().to_string()],
        Update::Done(Ok(done)) => {
            let calls = done
                .calls
                .iter()
                .enumerate()
                .map(|(at, one)| chunk(head, json!({ "tool_calls": [with(call(one), "index", at.into())] }), None));
            let usage =
                with_usage.then(|| with(with(head.clone(), "choices", json!([])), "usage", done.counts()).to_string());
            calls.chain([chunk(head, json!({}), Some(done.reason()))]).chain(usage).chain(["[DONE]".into()]).collect()
        }
    }
}

#[derive(Deserialize)]
struct Inputs {
    input: Value,
    encoding_format: Option<String>,
    dimensions: Option<usize>,
}

pub async fn embeddings(State(server): State<Arc<Server>>, body: Body) -> Result<Json<Value>, Fault> {
    let Inputs { input, encoding_format, dimensions } = parsed(body).await?;
    let texts: Vec<String> = serde_json::from_value(if input.is_string() { json!([input]) } else { input })
        .map_err(|_| Fault::invalid("input", "Give a text or a list of texts. Token ids are another model's."))?;
    if !(1..=MOST_INPUTS).contains(&texts.len())
        || texts.iter().any(|text| text.is_empty() || text.len() > LONGEST_INPUT)
    {
        return Err(Fault::invalid(
            "input",
            format!("Give from 1 to {MOST_INPUTS} texts, each of 1 to {LONGEST_INPUT} bytes."),
        ));
    }
    let is_packed = match encoding_format.as_deref() {
        None | Some("float") => false,
        Some("base64") => true,
        Some(_) => return Err(Fault::invalid("encoding_format", "Give float or base64.")),
    };
    let ticket = server.host.model_host.admit()?;
    let _listener = Listener(unbounded_channel().1, ticket.cancel.clone());
    let work = apart(move || {
        let (embedder, mut all) = (ticket.embedder(|| server.host.first.embedder(true, &mut drop))?, Vec::new());
        for texts in texts.chunks(16) {
            anyhow::ensure!(!ticket.cancel.is_set(), Fault::from(crate::inference::model_host::Refusal::Stopping));
            all.extend(embedder.embed_mean(texts)?);
            let length = all[0].0.len();
            anyhow::ensure!(
                dimensions.is_none_or(|wanted| wanted == length),
                Fault::invalid("dimensions", format!("The vectors have {length} dimensions."))
            );
        }
        let tokens: usize = all.iter().map(|(_, pieces)| pieces).sum();
        let one = |(index, (vector, _)): (usize, &(Vec<f32>, usize))| {
            let packed = || {
                BASE64_STANDARD.encode(vector.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<_>>()).into()
            };
            json!({ "object": "embedding", "index": index, "embedding": if is_packed { packed() } else { json!(vector) } })
        };
        let (data, name): (Vec<_>, _) =
            (all.iter().enumerate().map(one).collect(), crate::base::protocol::Embedder::name(embedder.as_ref()));
        Ok(Json(
            json!({ "object": "list", "data": data, "model": name, "usage": { "prompt_tokens": tokens, "total_tokens": tokens } }),
        ))
    });
    work.await
}

fn described(server: &Server, name: &str) -> Value {
    let started = jiff::Timestamp::now().as_second() - server.started.elapsed().as_secs() as i64;
    json!({ "id": name, "object": "model", "created": started, "owned_by": AGENT })
}

pub async fn models(State(server): State<Arc<Server>>) -> Result<Json<Value>, Fault> {
    let names = [AGENT, &server.host.model_host.name(), &server.host.first.embedder_entry()?.name];
    Ok(Json(json!({ "object": "list", "data": names.map(|name| described(&server, name)) })))
}

/// Every name stands for some model.
pub async fn model(State(server): State<Arc<Server>>, Path(name): Path<String>) -> Json<Value> {
    Json(described(&server, &name))
}
