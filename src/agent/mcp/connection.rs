//! One live connection to a server.

use std::process::Stdio;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use rmcp::ServiceExt;
use rmcp::model::CallToolRequestParams;
use rmcp::service::{RoleClient, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::runtime::Runtime;

use super::config::Settings;
use crate::base::config::expand_home;
use crate::base::net::Net;
use crate::base::protocol::Cancel;
use crate::base::text::{one_line, tail};
use crate::safety::policy;
use crate::safety::sandbox::{self, Printed, quote};

const TICK: Duration = Duration::from_millis(20);

/// One thread, which sleeps between messages and so leaves the cores to the model.
pub(super) fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> =
        LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build());
    RUNTIME.as_ref().map_err(|error| anyhow!("no thread could be started for MCP: {error}"))
}

fn within<T>(time: Duration, cancel: &Cancel, work: impl Future<Output = Result<T>>) -> Result<T> {
    runtime()?.block_on(async {
        let (began, mut work) = (Instant::now(), std::pin::pin!(work));
        loop {
            match tokio::time::timeout(TICK, &mut work).await {
                Ok(result) => return result,
                Err(_) if cancel.is_set() => bail!("it was stopped by the user"),
                Err(_) if began.elapsed() > time => bail!("it did not answer within {} s", time.as_secs()),
                Err(_) => {}
            }
        }
    })
}

/// A server's program, which ends with this.
struct Program(tokio::process::Child);

impl Drop for Program {
    fn drop(&mut self) {
        self.0.id().into_iter().for_each(sandbox::end_group);
    }
}

pub struct Connection {
    service: RunningService<RoleClient, ()>,
    _program: Option<Program>,
    errors: Printed,
}

fn start(settings: &Settings, gate: &policy::Settings) -> Result<Program> {
    // Package runners such as npx and uvx keep what they fetch in these.
    let caches = ["~/.npm", "~/.cache/uv", "~/.local/share/uv", "~/.bun"].map(expand_home);
    let mut access = gate.for_server([settings.places(), caches.into(), vec![std::env::temp_dir()]].concat());
    access.unconfined |= settings.sandbox == Some(false);
    let words = settings.command.iter().chain(&settings.args).map(|word| quote(&expand_home_in(word)));
    let mut command = sandbox::command(&format!("exec {}", words.collect::<Vec<_>>().join(" ")), &access)?;
    command.envs(&settings.env).current_dir(settings.cwd.as_deref().map_or(gate.workspace.clone(), expand_home));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Ok(Program(tokio::process::Command::from(command).spawn().context("it could not be started")?))
}

fn expand_home_in(word: &str) -> String {
    if word.starts_with("~/") { expand_home(word).display().to_string() } else { word.to_owned() }
}

/// `error`, with the last that the program has said.
fn explained(error: anyhow::Error, errors: &Printed) -> anyhow::Error {
    std::thread::sleep(TICK);
    match one_line(tail(&errors.text(), 300), 300) {
        said if said.is_empty() => error,
        said => anyhow!("{error:#}; it last said: {said}"),
    }
}

impl Connection {
    pub fn open(settings: &Settings, gate: &policy::Settings, time: Duration, cancel: &Cancel) -> Result<Self> {
        let errors = Printed::default();
        let connect = async {
            if let Some(url) = &settings.url {
                let client = Net(gate.network.clone()).session(url, &settings.headers)?;
                let config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
                let service = ().serve(StreamableHttpClientTransport::with_client(client, config)).await;
                let service = service.map_err(|error| anyhow!("it cannot be reached: {}", last_cause(&error)))?;
                return Ok(Self { service, _program: None, errors: errors.clone() });
            }
            let mut program = start(settings, gate)?;
            let pipes = program.0.stdout.take().zip(program.0.stdin.take()).zip(program.0.stderr.take());
            let ((pipes, mut stderr), printed) = (pipes.context("it has no pipes")?, errors.clone());
            tokio::spawn(async move {
                let mut buffer = [0; 4096];
                while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
                    printed.take(&buffer[..length]);
                }
            });
            let service = ().serve(pipes).await.map_err(|error| anyhow!("it did not start ({})", last_cause(&error)))?;
            Ok(Self { service, _program: Some(program), errors: errors.clone() })
        };
        within(time, cancel, connect).map_err(|error| explained(error, &errors))
    }

    pub fn is_closed(&self) -> bool {
        self.service.is_transport_closed()
    }

    /// Its tools, in the protocol's own form.
    pub fn tools(&self, time: Duration, cancel: &Cancel) -> Result<Vec<Value>> {
        let tools = within(time, cancel, async { Ok(self.service.list_all_tools().await?) });
        Ok(tools.map_err(|error| explained(error, &self.errors))?.iter().map(|tool| json!(tool)).collect())
    }

    /// The inner error is the tool's own, and leaves the connection fit for use.
    pub fn call(&self, tool: &str, arguments: &Value, time: Duration, cancel: &Cancel) -> Result<Result<String>> {
        let arguments = arguments.as_object().cloned().unwrap_or_default();
        let call = self.service.call_tool(CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments));
        let reply = within(time, cancel, async {
            match call.await {
                Err(rmcp::ServiceError::McpError(error)) => {
                    Ok(json!({ "isError": true, "content": [{ "text": error.message }] }))
                }
                reply => Ok(json!(reply?)),
            }
        });
        let reply = reply.map_err(|error| explained(error, &self.errors))?;
        let part =
            |part: &Value| match part["text"].as_str().or(part["resource"]["text"].as_str()).or(part["uri"].as_str()) {
                Some(text) => text.to_owned(),
                None => format!("[{} content, which cannot be shown]", part["type"].as_str().unwrap_or("other")),
            };
        let mut parts: Vec<_> = reply["content"].as_array().into_iter().flatten().map(part).collect();
        let is_new =
            |data: &&Value| !parts.iter().any(|text| serde_json::from_str(text).is_ok_and(|own: Value| own == **data));
        parts.extend(reply.get("structuredContent").filter(is_new).map(Value::to_string));
        Ok(if reply["isError"] == true { Err(anyhow!(parts.join("\n"))) } else { Ok(parts.join("\n")) })
    }
}

/// The library's messages begin with the names of its types.
fn last_cause(error: &impl std::fmt::Display) -> String {
    let text = error.to_string();
    one_line(text.rsplit("] error: ").next().unwrap_or_default(), 300)
}
