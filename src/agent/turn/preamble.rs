//! The fixed start of every conversation: the system prompt, the tools, the examples and the notes.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Agent;
use crate::base::protocol::{Event, Message, Model, Outcome, Role, Sink, ToolCall, ToolSpec};
use crate::base::text;
use crate::knowledge::memory::Target;

/// A window gets one example for this many tokens, beyond those reserved.
const TOKENS_PER_EXAMPLE: usize = 200;
const TOKENS_RESERVED: usize = 2000;

/// `prompts/local.toml`.
#[derive(Deserialize)]
pub struct Local {
    pub shown: Vec<String>,
    pub described: Vec<String>,
    pub acting: Vec<String>,
    #[serde(default)]
    pub changes: std::collections::BTreeMap<String, Vec<String>>,
    #[serde(default)]
    pub harmless: Vec<String>,
    pub invented: Vec<String>,
    #[serde(default)]
    pub packages: Vec<String>,
    example: Vec<Example>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Example {
    request: String,
    #[serde(default)]
    calls: Vec<Call>,
    answer: String,
}

#[derive(Deserialize)]
struct Call {
    name: String,
    arguments: Value,
    result: String,
}

pub struct Preamble {
    pub messages: Vec<Message>,
    /// The counts of them that other conversations share.
    pub fixed: Vec<usize>,
    /// Every tool. The chat template lists the first so many, and the system prompt has the rest.
    pub tools: Vec<ToolSpec>,
    pub listed: usize,
}

/// Such as `memory(action: add|remove, content?)`, and with `in_full` what the tool and its arguments are for.
pub fn signature(tool: &ToolSpec, in_full: bool) -> String {
    let parameter = |(name, schema, required): (&str, &Value, bool)| {
        let options: Vec<_> =
            schema["enum"].as_array().into_iter().flatten().map(crate::agent::skills::shown).collect();
        let kind = match (schema["type"].as_str(), schema["description"].as_str()) {
            _ if !in_full => String::new(),
            _ if !options.is_empty() => format!(": {}", options.join("|")),
            (Some("object"), _) => format!(": {schema}"),
            (Some("array"), _) if schema["items"]["type"] == "object" => format!(": [{}]", schema["items"]),
            (_, Some(about)) => format!(": {}", text::one_line(about, 200)),
            _ => String::new(),
        };
        (required || in_full).then(|| format!("{name}{}{kind}", if required { "" } else { "?" }))
    };
    let call = format!("{}({})", tool.name, tool.parameters().filter_map(parameter).collect::<Vec<_>>().join(", "));
    if in_full { format!("{call}: {}", tool.description) } else { call }
}

impl Local {
    pub fn of(agent: &Agent) -> Result<Self> {
        agent.prompts.data("local.toml")
    }

    /// Whether the prompt gives a tool's name and nothing else.
    pub fn only_names(&self, tool: &String) -> bool {
        !self.shown.contains(tool) && !self.described.contains(tool)
    }
}

impl Example {
    fn messages(self) -> Vec<Message> {
        let mut messages = vec![Message::new(Role::User, self.request)];
        for Call { name, arguments, result } in self.calls {
            let call = ToolCall { id: format!("example_{}", messages.len()), name, arguments };
            let result = Message::result(&call, Outcome::Ok, result);
            messages.extend([Message { calls: vec![call], ..Message::new(Role::Assistant, "") }, result]);
        }
        messages.push(Message::new(Role::Assistant, self.answer));
        messages
    }
}

impl Preamble {
    pub fn of(agent: &Agent, notes: &str) -> Result<Self> {
        let mut tools: Vec<_> = agent.offered().map(|tool| tool.spec().clone()).collect();
        let names: Vec<_> = tools.iter().map(|tool| tool.name.clone()).collect();
        let system = |mut values: Value| {
            values["powershell"] = agent.cx.gate.settings().terminal.is_powershell().into();
            anyhow::Ok(Message::new(Role::System, agent.prompts.render("system.j2", values)?))
        };
        if agent.model.provider().is_some() {
            let messages = vec![system(json!({ "names": names, "notes": notes }))?];
            return Ok(Self { messages, fixed: vec![1], listed: tools.len(), tools });
        }
        let Local { shown, described, example, .. } = Local::of(agent)?;
        tools.sort_by_key(|tool| (!shown.contains(&tool.name), !described.contains(&tool.name)));
        let count =
            |lists: &[&Vec<String>]| names.iter().filter(|name| lists.iter().any(|list| list.contains(name))).count();
        let (listed, known) = (if agent.model.guided() { 0 } else { count(&[&shown]) }, count(&[&shown, &described]));
        let described: Vec<_> = tools[listed..known].iter().map(|tool| signature(tool, true)).collect();
        // The grammar gives the arguments' names, but the guided dialect leaves those out.
        let brief = |tool: &ToolSpec| if agent.model.guided() { signature(tool, false) } else { tool.name.clone() };
        let mut others: Vec<_> = tools[known..].iter().map(brief).collect();
        // An open page tells of these.
        others.retain(|line| !line.starts_with("browser_") || line.starts_with("browser_open"));
        let mut messages = vec![system(json!({ "names": names, "described": described, "others": others }))?];
        let room = agent.model.window().saturating_sub(TOKENS_RESERVED) / TOKENS_PER_EXAMPLE;
        let is_usable = |own: &Example| !names.is_empty() && own.calls.iter().all(|call| names.contains(&call.name));
        let examples = example.into_iter().filter(is_usable).take(if agent.has_help("examples") { room } else { 0 });
        messages.extend(examples.flat_map(Example::messages));
        let exchange = |text: String, reply: &str| {
            anyhow::Ok([Message::own(text), Message::new(Role::Assistant, agent.prompts.phrase(reply, json!({}))?)])
        };
        if messages.len() > 1 {
            messages.extend(exchange(agent.prompts.phrase("examples_end", json!({}))?, "summary_read")?);
        }
        let mut fixed = vec![messages.len()];
        // They come last, so that all else stays cached when a note or the folder changes.
        if !notes.is_empty() {
            messages.extend(exchange(notes.to_owned(), "agreed")?);
            fixed.push(messages.len());
        }
        Ok(Self { messages, fixed, tools, listed })
    }
}

/// The workspace's file of instructions, if it has one.
pub fn instructions_file(agent: &Agent) -> Option<&'static str> {
    ["AGENTS.md", "CLAUDE.md"].into_iter().find(|name| agent.cx.workspace.root().join(name).exists())
}

/// SOUL.md and the workspace's instructions.
pub fn instructions(agent: &Agent) -> Result<Value> {
    let soul = match agent.paths.profile.join("SOUL.md") {
        path if path.exists() => {
            text::decode_own(&std::fs::read(&path)?).with_context(|| format!("Cannot read {}", path.display()))?
        }
        _ => String::new(),
    };
    let agents = instructions_file(agent).map_or(Ok(String::new()), |name| agent.cx.read(name))?;
    Ok(json!({ "soul": soul.trim().replace("\r\n", "\n"), "agents": agents.trim() }))
}

impl Agent {
    /// The instructions and the notes, as a session keeps them.
    pub fn notes(&self, sink: Sink) -> Result<String> {
        let mut values = instructions(self)?;
        let notes = self.prompts.render("notes.j2", values.clone())?;
        // At about four bytes a token, this leaves them up to half of the window.
        let (length, most) = (text::size(notes.len() as u64), 2 * self.model.window());
        ensure!(
            notes.len() <= most,
            "SOUL.md and {} come to {length}, and this window takes {}. Shorten them, or raise --ctx.",
            instructions_file(self).unwrap_or("AGENTS.md"),
            text::size(most as u64)
        );
        // Each file may take about a tenth of the window.
        for target in Target::BOTH.into_iter().filter(|_| self.cx.memory.settings.enabled) {
            let (entries, mut used) = (self.cx.memory.notes(target)?, 0);
            let fits = |entry: &&String| {
                used += self.model.count(entry) + 2;
                used <= self.model.window() / 10
            };
            let left_out = entries.len() - entries.iter().rev().take_while(fits).count();
            if left_out > 0 {
                let (file, notes) = (target.file(), text::count(left_out, "oldest note"));
                sink(Event::Notice(format!(
                    "{file} is long for this window: its {notes} will be recalled only when needed."
                )));
            }
            values[json!(target).as_str().unwrap_or_default()] = json!(entries[left_out..]);
        }
        self.prompts.render("notes.j2", values)
    }
}
