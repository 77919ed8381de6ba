//! Replies to bare prompts, with nothing of the agent's in them, so that another engine can be given the same.

use std::time::Instant;

use anyhow::{Result, anyhow};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::base::prompt::Prompts;
use crate::base::protocol::{Message, Model, Request, ToolSpec};
use crate::inference::engine::Engine;
use crate::inference::picker::pick;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Asked {
    #[serde(default)]
    messages: Vec<Message>,
    /// A text to go on from, in the place of messages.
    raw: Option<String>,
    max_tokens: usize,
    session: Option<String>,
    /// Each one's name, description and schema.
    #[serde(default)]
    tools: Vec<(String, String, Value)>,
}

fn answer(engine: &Engine, prompts: &Prompts, asked: Asked, started: Instant) -> Result<Value> {
    let tools =
        asked.tools.into_iter().map(|(name, description, schema)| ToolSpec { name, description, schema }).collect();
    let Asked { messages, raw, max_tokens, session, .. } = asked;
    let request = Request { messages, raw, max_tokens, session, tools, temperature: Some(0.0), ..Request::default() };
    let (text, usage) = if request.tools.is_empty() {
        engine.reply(request, &mut drop).map(|reply| (reply.message.content, reply.usage))?
    } else {
        let picked = pick(engine, prompts, request)?;
        (picked.calls.iter().map(|call| format!("{}{}", call.name, call.arguments)).collect(), picked.usage)
    };
    Ok(json!({
        "text": text,
        "prompt_tokens": usage.prompt_tokens,
        "cached_tokens": usage.cached_tokens,
        "generated_tokens": usage.generated_tokens,
        "batches": usage.batches,
        "prefill_s": usage.prefill.as_secs_f64(),
        "decode_s": usage.decode.as_secs_f64(),
        "first_token_s": usage.first_token.map(|at| (at - started).as_secs_f64()),
        "end_s": started.elapsed().as_secs_f64(),
    }))
}

/// `rounds` is a JSON list of lists of requests. Those of one round are sent at once.
pub fn run(engine: &Engine, prompts: &Prompts, rounds: &str, started: Instant) -> Result<Value> {
    let round = |requests: Vec<Asked>| {
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                requests.into_iter().map(|asked| scope.spawn(|| answer(engine, prompts, asked, started))).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().map_err(|_| anyhow!("A request failed"))?)
                .collect::<Result<Value>>()
        })
    };
    serde_json::from_str::<Vec<_>>(rounds)?.into_iter().map(round).collect()
}
