//! The tools. Each is a typed argument struct; its doc comments are what the model reads.

mod asking;
pub mod browser;
mod calculate;
mod context;
mod documents;
mod edit;
mod files;
pub mod integrity;
mod lines;
mod memory;
mod messages;
mod processes;
mod read;
mod schedule;
pub mod sight;
mod skills;
pub mod tables;
mod terminal;
#[cfg(test)]
mod tests;
mod text_file;
mod transfer;
mod web;
mod write;

use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::base::config;
use crate::base::protocol::{Action, Effect, Tool, ToolSpec};
use crate::knowledge::memory::MEMORY_TOOLS;

pub use asking::{Clarify, Delegate, FindTools, SaveSkill, UseSkill};
pub use context::{ToolContext, forget_saved, piped_input, whole_result};
pub use processes::Processes;

trait Arguments: DeserializeOwned + JsonSchema + Send + 'static {
    const NAME: &str;
    const READ_ONLY: bool = false;
    const STORES: bool = false;

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action>;
}

struct Typed<A> {
    spec: ToolSpec,
    /// With the bounds that the model is not shown.
    schema: Value,
    cx: Arc<ToolContext>,
    arguments: PhantomData<fn(A)>,
}

impl<A: Arguments> Tool for Typed<A> {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn read_only(&self) -> bool {
        A::READ_ONLY
    }

    fn stores(&self) -> bool {
        A::STORES
    }

    fn plan(&self, arguments: &Value) -> Result<Action> {
        let wrong = |cause: String| {
            anyhow!("the arguments do not fit {}: {}", A::NAME, crate::base::text::one_line(&cause, 300))
        };
        jsonschema::validate(&self.schema, arguments).map_err(|error| wrong(error.to_string()))?;
        let (cx, typed) = (self.cx.clone(), A::deserialize(arguments).map_err(|error| wrong(error.to_string()))?);
        let named: Vec<_> = ["path", "from"].iter().filter_map(|key| arguments[key].as_str()).collect();
        let Action { mut effects, run } = match (typed.plan(&cx), named.iter().find(|name| cx.is_guarded(name))) {
            // The error may quote the file.
            (Err(_), Some(name)) => {
                bail!("that does not work on {name}; read it first with read_file, which asks the user")
            }
            (planned, _) => planned?,
        };
        let read: Vec<_> =
            named.iter().filter_map(|name| cx.workspace.resolve(name).ok()).filter(|path| path.is_file()).collect();
        let is_gone = |path: &_| {
            effects
                .iter()
                .any(|effect| matches!(effect, Effect::Remove(from) | Effect::Move { from, .. } if from == path))
        };
        let read: Vec<_> = read.into_iter().filter(|path| !is_gone(path)).collect();
        effects.extend(read.iter().cloned().map(Effect::Read));
        let run = move |permit: &_| {
            read.into_iter().for_each(|path| cx.gate.open(path));
            run(permit)
        };
        Ok(Action { effects, run: Box::new(run) })
    }
}

fn typed<A: Arguments>(cx: &Arc<ToolContext>) -> Box<dyn Tool> {
    let settings =
        schemars::generate::SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    let derived = settings.into_generator().into_root_schema_for::<A>().to_value();
    let mut properties = derived["properties"].clone();
    // An optional argument is left out, never null.
    for property in
        properties.as_object_mut().into_iter().flat_map(|all| all.values_mut().filter_map(Value::as_object_mut))
    {
        property.retain(|key, _| key != "default" && key != "format");
        property
            .get_mut("enum")
            .and_then(Value::as_array_mut)
            .into_iter()
            .for_each(|all| all.retain(|value| !value.is_null()));
        if let Some(kind) = property["type"].get(0).cloned() {
            property["type"] = kind;
        }
    }
    let required = derived.get("required").cloned().unwrap_or(json!([]));
    let schema =
        json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false });
    for property in properties.as_object_mut().into_iter().flat_map(|all| all.values_mut()) {
        property
            .as_object_mut()
            .into_iter()
            .for_each(|keys| keys.retain(|key, _| !["min", "max"].contains(&&key[..3])));
    }
    let shown = json!({ "type": "object", "properties": properties, "required": required });
    let description = derived["description"].as_str().unwrap_or_default().to_owned();
    Box::new(Typed::<A> {
        spec: ToolSpec { name: A::NAME.into(), description, schema: shown },
        schema,
        cx: cx.clone(),
        arguments: PhantomData,
    })
}

/// A tool's name, and what makes it.
type Entry = (&'static str, fn(&Arc<ToolContext>) -> Box<dyn Tool>);

/// Each toolset's name and its tools.
const TOOLSETS: &[(&str, &[Entry])] = {
    const fn entry<A: Arguments>() -> Entry {
        (A::NAME, typed::<A>)
    }
    &[
        ("read", &[entry::<read::ReadFile>(), entry::<read::ListFiles>(), entry::<read::SearchFiles>()]),
        ("write", &[entry::<write::WriteFile>(), entry::<edit::EditFile>()]),
        ("files", &[entry::<files::MoveFile>(), entry::<files::CopyFile>(), entry::<files::DeleteFile>()]),
        (
            "lines",
            &[
                entry::<write::AddLine>(),
                entry::<lines::RemoveLines>(),
                entry::<lines::CopyLines>(),
                entry::<lines::MoveLines>(),
                entry::<lines::SortLines>(),
                entry::<lines::CountLines>(),
            ],
        ),
        ("tables", &[entry::<tables::Sql>(), entry::<tables::ExportTable>(), entry::<tables::Plot>()]),
        ("math", &[entry::<calculate::Calculate>()]),
        ("memory", &[entry::<memory::Note>(), entry::<memory::Recall>(), entry::<memory::Todo>()]),
        ("library", &[entry::<documents::LibrarySearch>()]),
        ("texts", &[entry::<documents::Summarize>(), entry::<documents::Diff>(), entry::<documents::XmlParse>()]),
        ("web", &[entry::<web::WebFetch>(), entry::<web::HttpGet>(), entry::<web::WebSearch>()]),
        (
            "browser",
            &[entry::<browser::Open>(), entry::<browser::Click>(), entry::<browser::Type>(), entry::<browser::Save>()],
        ),
        (
            "terminal",
            &[
                entry::<terminal::Terminal>(),
                entry::<terminal::Python>(),
                entry::<processes::Process>(),
                entry::<transfer::Upload>(),
                entry::<transfer::Download>(),
            ],
        ),
        (
            "agent",
            &[
                entry::<Clarify>(),
                entry::<Delegate>(),
                entry::<UseSkill>(),
                entry::<SaveSkill>(),
                entry::<skills::ListSkills>(),
                entry::<skills::WriteSkill>(),
                entry::<skills::PatchSkill>(),
            ],
        ),
        ("schedule", &[entry::<schedule::Plan>()]),
        (
            "messages",
            &[entry::<messages::SendMessage>(), entry::<messages::SendFile>(), entry::<messages::SendVoice>()],
        ),
        // With those of the servers.
        ("mcp", &[entry::<FindTools>()]),
    ]
};

/// The toolsets that a name stands for, which may be Hermes Agent's.
pub fn toolsets_named(name: &str) -> Result<Vec<String>, String> {
    let own = || TOOLSETS.iter().map(|set| set.0);
    let sets = match name.trim() {
        "file" => vec!["read", "write", "files", "lines", "tables"],
        "search" => vec!["web"],
        "session_search" | "todo" => vec!["memory"],
        "code_execution" => vec!["terminal"],
        "skills" | "clarify" | "delegation" => vec!["agent"],
        "cronjob" => vec!["schedule"],
        "messaging" => vec!["messages"],
        "all" | "hermes-cli" => own().collect(),
        name if own().any(|own| own == name) => vec![name],
        _ => return Err(format!("choose from {}", own().collect::<Vec<_>>().join(", "))),
    };
    Ok(sets.into_iter().map(String::from).collect())
}

/// Refuses settings that name a toolset or a tool which does not exist.
pub fn check(settings: &config::Tools) -> Result<()> {
    let sets: Vec<_> = TOOLSETS.iter().map(|set| set.0).collect();
    for (key, given, known) in [("toolsets", &settings.toolsets, sets), ("allow", &settings.allow, names())] {
        for name in given.iter().flatten().filter(|name| key != "allow" || !name.starts_with("mcp_")) {
            ensure!(known.contains(&name.as_str()), "tools.{key} has {name:?}. Choose from {}.", known.join(", "));
        }
    }
    Ok(())
}

/// The tools that the settings turn on.
pub fn enabled(cx: &Arc<ToolContext>, settings: &config::Tools) -> Vec<Box<dyn Tool>> {
    let has = |list: &Option<Vec<String>>, name: &str| list.as_ref().map(|list| list.iter().any(|item| item == name));
    let sets = TOOLSETS.iter().filter(|(name, _)| has(&settings.toolsets, name).unwrap_or(true));
    sets.flat_map(|set| set.1)
        .filter(|(name, _)| cx.memory.settings.enabled || !MEMORY_TOOLS.contains(name))
        .filter(|(name, _)| *name != "library_search" || cx.library.store.has_documents().unwrap_or(true))
        .filter(|(name, _)| *name != "web_search" || cx.web.search.is_some())
        .filter(|(name, _)| !name.starts_with("send_") || !cx.post.platforms.is_empty())
        .filter(|(name, _)| !name.starts_with("browser_") || browser::program().is_some())
        .filter(|(name, _)| {
            ![transfer::Upload::NAME, transfer::Download::NAME].contains(name)
                || cx.gate.settings().terminal.remote().is_some()
        })
        .filter(|(name, _)| has(&settings.allow, name).unwrap_or(true))
        .map(|(_, make)| make(cx))
        .collect()
}

/// The toolsets that are on, but for those that are `barred`.
pub fn toolsets_without(settings: &config::Tools, barred: &[&str]) -> Vec<String> {
    let mut sets = settings.toolsets.clone().unwrap_or_else(|| TOOLSETS.iter().map(|set| set.0.to_owned()).collect());
    sets.retain(|name| !barred.contains(&name.as_str()));
    sets
}

/// The name of every built-in tool.
pub fn names() -> Vec<&'static str> {
    TOOLSETS.iter().flat_map(|set| set.1).map(|tool| tool.0).collect()
}

/// An action that changes nothing.
fn reading(
    cx: &Arc<ToolContext>,
    work: impl FnOnce(&ToolContext) -> Result<String> + Send + 'static,
) -> Result<Action> {
    let cx = cx.clone();
    Ok(Action { effects: Vec::new(), run: Box::new(move |_| work(&cx)) })
}
