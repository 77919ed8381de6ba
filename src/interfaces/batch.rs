//! Many prompts on one loaded model, written out as ShareGPT trajectories.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::sync::mpsc::channel;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};

use crate::agent::turn::{Ask, Stop};
use crate::app::{App, Conversation, Unattended};
use crate::base::protocol::{Cancel, Event, Message, Role, Sink};
use crate::base::text;

pub struct Prompt {
    /// The line's own `id`, or else one that follows from its text. A run is resumed by these.
    id: Value,
    line: usize,
    text: String,
    metadata: Value,
}

#[derive(Debug, Default, Serialize)]
pub struct Tally {
    pub total: usize,
    /// By an earlier run.
    pub skipped: usize,
    pub completed: usize,
    /// Written, but stopped by a budget or by an action that needs consent.
    pub incomplete: usize,
    /// Not written, and so tried again by the next run.
    pub failed: Vec<Value>,
}

/// The prompts that fall to shard `index` of `count`. One bad line refuses the file, before any work is done.
pub fn prompts(text: &str, (index, count): (usize, usize)) -> Result<Vec<Prompt>> {
    let (mut all, mut seen) = (Vec::new(), HashMap::new());
    for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
        let mut given: Value = serde_json::from_str(line).with_context(|| format!("Line {number} is not JSON"))?;
        let text = given.as_str().or(given["prompt"].as_str()).filter(|text| !text.trim().is_empty());
        let text =
            text.with_context(|| format!("Line {number} has no prompt. Write it as {{\"prompt\": \"…\"}}"))?.to_owned();
        let own = given.get("id").filter(|id| !id.is_null()).cloned();
        let key = own
            .as_ref()
            .map_or_else(|| format!("{:016x}", xxhash_rust::xxh3::xxh3_64(text.as_bytes())), Value::to_string);
        let times = *seen.entry(key.clone()).and_modify(|times| *times += 1).or_insert(1);
        ensure!(own.is_none() || times == 1, "Line {number} has the id {key}, as an earlier one does. Change one");
        given.as_object_mut().into_iter().for_each(|fields| fields.retain(|key, _| key != "prompt" && key != "id"));
        let metadata = if given.is_object() { given } else { json!({}) };
        all.push(Prompt { id: own.unwrap_or_else(|| format!("{key}-{times}").into()), line: number, text, metadata });
    }
    ensure!(!all.is_empty(), "It has no prompt. Write one JSON object on each line");
    Ok(all.into_iter().skip(index).step_by(count).collect())
}

/// Opens the output for this run alone, and gives the ids in it. A last line that a kill has cut off is dropped.
fn resume(path: &Path) -> Result<(File, HashSet<String>)> {
    let file = File::options().read(true).append(true).create(true).open(path);
    let file = file.with_context(|| format!("Cannot write {}", path.display()))?;
    ensure!(file.try_lock().is_ok(), "Another run is writing {}. Give each its own --out", path.display());
    let (mut reader, mut done, mut whole, mut line) = (BufReader::new(&file), HashSet::new(), 0, Vec::new());
    while reader.read_until(b'\n', &mut line)? > 0 {
        const START: &[u8] = b"{\"conversations\":";
        match serde_json::from_slice::<Value>(&line) {
            _ if !line.ends_with(b"\n") && (line.starts_with(START) || START.starts_with(&line)) => {
                file.set_len(whole)?
            }
            Ok(entry) if entry["conversations"].is_array() => drop(done.insert(entry["id"].to_string())),
            _ if line.trim_ascii().is_empty() => {}
            _ => bail!("{} holds something other than trajectories. Give another --out", path.display()),
        }
        whole += std::mem::take(&mut line).len() as u64;
    }
    Ok((file, done))
}

/// In Hermes Agent's form, where the results of one step share a turn.
fn conversations(system: String, messages: &[Message]) -> Vec<Value> {
    let mut turns = vec![("system", system)];
    for message in messages {
        let tagged = |tag: &str, body: String| format!("<{tag}>\n{body}\n</{tag}>");
        // JSON that has no `<` cannot close its tag.
        let data = |tag: &str, value: Value| tagged(tag, value.to_string().replace('<', "\\u003c"));
        match (message.role, turns.last_mut()) {
            (Role::Tool, last) => {
                let result = data(
                    "tool_response",
                    json!({ "tool_call_id": message.call_id, "name": message.name, "content": message.content }),
                );
                match last {
                    Some(("tool", earlier)) => *earlier += &format!("\n{result}"),
                    _ => turns.push(("tool", result)),
                }
            }
            (Role::Assistant, _) => {
                let thought = (!message.thinking.is_empty()).then(|| tagged("think", message.thinking.clone()));
                let said = Some(message.content.clone()).filter(|text| !text.is_empty());
                let calls = message
                    .calls
                    .iter()
                    .map(|call| data("tool_call", json!({ "name": call.name, "arguments": call.arguments })));
                turns.push(("gpt", thought.into_iter().chain(said).chain(calls).collect::<Vec<_>>().join("\n")));
            }
            _ => turns.push(("human", message.for_model())),
        }
    }
    turns.into_iter().map(|(from, value)| json!({ "from": from, "value": value })).collect()
}

/// Its session lasts only as long as its turn. The audit log keeps what it did.
fn trajectory(app: &App, prompt: &Prompt, cancel: &Cancel) -> Result<Value> {
    let (agent, model) = app.agent(None, &mut drop)?;
    let mut session = app.new_session(&agent, &model, &mut drop)?;
    let ask = Ask { text: prompt.text.clone(), cancel: cancel.clone(), ..Ask::default() };
    let turn =
        Conversation { agent: &agent, session: &mut session }.send(&ask, &mut Unattended(&mut drop), |_, _, _| {});
    agent.store.delete(&session.id)?;
    turn.error.map_or(Ok(()), Err)?;
    ensure!(!cancel.is_set(), "it was stopped");
    Ok(json!({
        "conversations": conversations(agent.history().system_prompt(&session)?, &session.messages),
        "timestamp": text::stamp(jiff::Timestamp::now()), "model": model, "completed": turn.stop == Stop::Done,
        "id": prompt.id, "line": prompt.line, "prompt": prompt.text, "answer": turn.answer, "stop": turn.stop, "metadata": prompt.metadata,
    }))
}

/// `at_once` prompts are in hand at a time, and share the engine's batches.
pub fn run(
    mut app: App,
    model: Option<&str>,
    mut prompts: Vec<Prompt>,
    out: &Path,
    at_once: usize,
    cancel: &Cancel,
    sink: Sink,
) -> Result<Tally> {
    let ((mut file, done), total) = (resume(out)?, prompts.len());
    prompts.retain(|prompt| !done.contains(&prompt.id.to_string()));
    let mut tally = Tally { total, skipped: total - prompts.len(), ..Tally::default() };
    if prompts.is_empty() {
        return Ok(tally);
    }
    (app.config.memory.enabled, app.config.skills.learn, app.config.engine.disk_cache_mb) = (false, false, 0);
    app.share_model(model, sink)?;
    let (queue, (sender, results)) = (Mutex::new(prompts.iter()), channel());
    std::thread::scope(|scope| {
        for sender in std::iter::repeat_n(sender, at_once.min(prompts.len())) {
            let (app, queue) = (&app, &queue);
            std::thread::Builder::new().stack_size(crate::app::STACK).spawn_scoped(scope, move || {
                let next = || {
                    queue.lock().next().filter(|_| !cancel.is_set() && crate::inference::llama::rpc::lost().is_none())
                };
                std::iter::from_fn(next)
                    .try_for_each(|prompt| sender.send((prompt, trajectory(app, prompt, cancel))).ok())
            })?;
        }
        sink(Event::Progress { label: "Prompts", done: tally.skipped, total });
        for ((prompt, result), done) in results.into_iter().zip(tally.skipped + 1..) {
            match result {
                Ok(entry) => {
                    let written = file.write_all(format!("{entry}\n").as_bytes()).and_then(|()| file.sync_data());
                    written
                        .inspect_err(|_| cancel.set(true))
                        .with_context(|| format!("Cannot write {}", out.display()))?;
                    *if entry["completed"] == true { &mut tally.completed } else { &mut tally.incomplete } += 1;
                }
                Err(_) if cancel.is_set() => {}
                Err(error) => tally.failed.push(json!({ "line": prompt.line, "reason": format!("{error:#}") })),
            }
            sink(Event::Progress { label: "Prompts", done, total });
        }
        Ok(tally)
    })
}
