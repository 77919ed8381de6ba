//! The Agent Client Protocol, version 1: an editor starts `hestia acp`, and talks JSON-RPC on its standard streams.

mod editor;
mod given;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::Scope;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::schema::{
    AgentCapabilities, CancelNotification, Implementation, InitializeRequest, InitializeResponse, LoadSessionRequest,
    LoadSessionResponse, McpCapabilities, McpServer, NewSessionRequest, NewSessionResponse, PromptCapabilities,
    PromptRequest, PromptResponse, SessionId, SessionModeState, SessionNotification, SetSessionModeRequest,
    SetSessionModeResponse, StopReason,
};
use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{
    self as acp, Client, ConnectTo, JsonRpcResponse, UntypedMessage, on_receive_notification, on_receive_request,
};
use anyhow::{Context, Result, anyhow, ensure};
use futures_util::{SinkExt, TryStreamExt};
use parking_lot::Mutex;
use tokio_util::codec::{FramedRead, FramedWrite, LinesCodec, LinesCodecError};

use crate::agent::turn::{Agent, Ask, Stop};
use crate::app::App;
use crate::base::protocol::{Cancel, Channel, Event};
use crate::base::store::Session;
use editor::{ACTING, Editor, PLANNING};
use given::BadParameters;

const MAX_MESSAGE_BYTES: usize = 64_000_000;

type Connection = ConnectionTo<Client>;

struct Seated {
    app: App,
    agent: Agent,
    session: Session,
}

struct Open {
    conversation: Mutex<Seated>,
    cancel: Cancel,
    /// Whether the next prompt is in plan mode.
    plans: AtomicBool,
}

struct Service {
    /// It loads the model for the first session, and lends it to all.
    app: Mutex<App>,
    model: Option<String>,
    open: Mutex<HashMap<SessionId, Arc<Open>>>,
    /// Whether a session begins in plan mode.
    plans: bool,
    takes_notices: AtomicBool,
}

impl Service {
    /// Gives its modes, and its commands, which an editor would drop if they came before the session's id.
    fn begin(
        &self,
        to: &Connection,
        folder: PathBuf,
        servers: Vec<McpServer>,
        stored: Option<&str>,
    ) -> Result<(SessionModeState, SessionNotification)> {
        let sink = &mut editor::log;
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
        app.servers = servers.into_iter().map(given::server).collect::<Result<_>>()?;
        let (agent, model) = app.agent(None, sink)?;
        let session =
            Session { model: model.clone(), ..stored.map_or_else(|| app.new_session(&agent, &model, sink), Ok)? };
        let (id, cancel) = (session.id.clone(), Cancel::default());
        let mut editor = self.editor(to, &id, &agent, &cancel);
        editor.replay(&session.messages);
        let commands = editor.commands(&agent);
        let plans = if session.messages.is_empty() { self.plans } else { session.is_planning() };
        let open = Open { conversation: Seated { app, agent, session }.into(), cancel, plans: plans.into() };
        self.open.lock().insert(SessionId::new(id.as_str()), open.into());
        Ok((editor::modes(plans), commands))
    }

    fn editor<'a>(&self, to: &'a Connection, session: &str, agent: &Agent, cancel: &'a Cancel) -> Editor<'a> {
        Editor::new(to, session, agent, cancel, self.takes_notices.load(Ordering::Relaxed))
    }

    fn session(&self, id: &SessionId) -> Result<Arc<Open>> {
        let open = self.open.lock().get(id).cloned();
        Ok(open.ok_or_else(|| BadParameters(format!("The session {id} is not open. Load it first")))?)
    }

    fn set_mode(&self, request: &SetSessionModeRequest) -> Result<SetSessionModeResponse> {
        let mode = &*request.mode_id.0;
        ensure!([ACTING, PLANNING].contains(&mode), BadParameters(format!("The modes are {ACTING} and {PLANNING}")));
        self.session(&request.session_id)?.plans.store(mode == PLANNING, Ordering::Relaxed);
        Ok(SetSessionModeResponse::new())
    }

    fn prompt(&self, to: &Connection, request: PromptRequest) -> Result<(StopReason, Option<SessionNotification>)> {
        let open = self.session(&request.session_id)?;
        let mut conversation =
            open.conversation.try_lock().context("It is still answering. Wait for that, or cancel it")?;
        let Seated { app, agent, session } = &mut *conversation;
        let ask = Ask { cancel: open.cancel.clone(), ..given::request(request.prompt, agent.cx.workspace.root())? };
        let _claim = app.claim(&agent.store, session)?;
        let mut editor = self.editor(to, &session.id, agent, &open.cancel);
        let plans = open.plans.load(Ordering::Relaxed);
        let ask = match ask.text.trim() {
            "/compress" => {
                let [before, _, after] = agent.history().compress(session, true, &open.cancel, &mut drop)?;
                editor.show(Event::Text(format!("The conversation had {before} tokens, and has {after}.")));
                return Ok((StopReason::EndTurn, None));
            }
            "/retry" => Ask { cancel: ask.cancel, ..app.retry() },
            _ => Ask { plans: Some(plans), ..ask },
        };
        let turn = crate::app::Conversation { agent, session }.send(&ask, &mut editor, |_, _, _| {});
        // `/plan` and `/accept` change it too.
        if turn.has_ended && session.is_planning() != plans {
            open.plans.store(!plans, Ordering::Relaxed);
            editor.show_mode(!plans);
        }
        let reason = match turn.error {
            _ if open.cancel.is_set() => StopReason::Cancelled,
            Some(error) => return Err(error),
            None if turn.stop == Stop::Budget => StopReason::MaxTokens,
            None => StopReason::EndTurn,
        };
        // A call may have made a skill.
        Ok((reason, (!turn.steps.is_empty()).then(|| editor.commands(agent))))
    }

    /// Handlers run one at a time, in the order of arrival, so a cancel is never taken for an earlier prompt's.
    async fn listen<'a>(&'a self, scope: &'a Scope<'a, '_>) -> acp::Result<()> {
        let new = async move |request: NewSessionRequest, responder, to: Connection| {
            answer(scope, to, responder, move |to| {
                let (modes, commands) = self.begin(to, request.cwd, request.mcp_servers, None)?;
                Ok((NewSessionResponse::new(commands.session_id.clone()).modes(modes), Some(commands)))
            })
        };
        let load = async move |request: LoadSessionRequest, responder, to: Connection| {
            answer(scope, to, responder, move |to| {
                let (modes, commands) =
                    self.begin(to, request.cwd, request.mcp_servers, Some(&request.session_id.0))?;
                Ok((LoadSessionResponse::new().modes(modes), Some(commands)))
            })
        };
        let prompt = async move |request: PromptRequest, responder, to: Connection| {
            if let Ok(open) = self.session(&request.session_id)
                && !open.conversation.is_locked()
            {
                open.cancel.set(false);
            }
            answer(scope, to, responder, move |to| {
                self.prompt(to, request).map(|(why, after)| (PromptResponse::new(why), after))
            })
        };
        let set_mode = async move |request: SetSessionModeRequest, responder: Responder<_>, _: Connection| {
            responder.respond_with_result(self.set_mode(&request).map_err(failure))
        };
        let cancel = async move |notice: CancelNotification, _: Connection| {
            if let Ok(open) = self.session(&notice.session_id) {
                open.cancel.set(true);
            }
            Ok(())
        };
        let initialize = async move |request: InitializeRequest, responder: Responder<_>, _: Connection| {
            let takes_notices = request.client_capabilities.session.is_some_and(|own| own.notices.is_some());
            self.takes_notices.store(takes_notices, Ordering::Relaxed);
            responder.respond(offer())
        };
        // Left alone, the crate holds a session's unknown request until a handler for it appears.
        let unknown = async move |request: UntypedMessage, responder: Responder<_>, _: Connection| {
            let message = format!("Hestia has no method {}", request.method());
            responder.respond_with_error(acp::Error::new(acp::ErrorCode::METHOD_NOT_FOUND, message))
        };
        acp::Agent
            .v1()
            .on_receive_request(initialize, on_receive_request!())
            .on_receive_request(new, on_receive_request!())
            .on_receive_request(load, on_receive_request!())
            .on_receive_request(prompt, on_receive_request!())
            .on_receive_request(set_mode, on_receive_request!())
            .on_receive_request(unknown, on_receive_request!())
            .on_receive_notification(cancel, on_receive_notification!())
            .connect_to(standard_streams())
            .await
    }
}

fn offer() -> InitializeResponse {
    let capabilities = AgentCapabilities::new()
        .load_session(true)
        .prompt_capabilities(PromptCapabilities::new().embedded_context(true).image(true))
        .mcp_capabilities(McpCapabilities::new().http(true));
    InitializeResponse::new(ProtocolVersion::V1)
        .agent_info(Implementation::new("hestia", env!("CARGO_PKG_VERSION")).title("Hestia"))
        .agent_capabilities(capabilities)
}

fn failure(error: anyhow::Error) -> acp::Error {
    let code =
        if error.is::<BadParameters>() { acp::ErrorCode::INVALID_PARAMS } else { acp::ErrorCode::INTERNAL_ERROR };
    acp::Error::new(code, format!("{error:#}"))
}

/// Works on a thread of its own, so that the connection goes on listening. `work` gives the answer, and what follows it.
fn answer<'a, T: JsonRpcResponse>(
    scope: &'a Scope<'a, '_>,
    to: Connection,
    responder: Responder<T>,
    work: impl FnOnce(&Connection) -> Result<(T, Option<SessionNotification>)> + Send + 'a,
) -> acp::Result<()> {
    std::thread::Builder::new()
        .stack_size(crate::app::STACK)
        .spawn_scoped(scope, move || match work(&to) {
            Ok((response, after)) => {
                drop(responder.respond(response).map(|()| after.map(|own| to.send_notification(own))))
            }
            Err(error) => drop(responder.respond_with_error(failure(error))),
        })
        .map(drop)
        .map_err(acp::Error::into_internal_error)
}

fn standard_streams() -> impl ConnectTo<acp::Agent> {
    let fault = |error| match error {
        LinesCodecError::Io(error) => error,
        LinesCodecError::MaxLineLengthExceeded => std::io::Error::other(format!(
            "A message is over {}. Attach less",
            crate::base::text::size(MAX_MESSAGE_BYTES as u64)
        )),
    };
    // An editor that has stopped reading is about to close the input, which is the end and no failure.
    let write = move |mut output: FramedWrite<_, LinesCodec>, line: String| async move {
        match output.send(line).await.map_err(fault) {
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error),
            _ => Ok(output),
        }
    };
    let output = Box::pin(futures_util::sink::unfold(FramedWrite::new(tokio::io::stdout(), LinesCodec::new()), write));
    let input = FramedRead::new(tokio::io::stdin(), LinesCodec::new_with_max_length(MAX_MESSAGE_BYTES));
    acp::Lines::new(output, input.map_err(fault))
}

/// Until the editor closes the input.
pub fn serve(app: App, model: Option<String>, plans: bool) -> Result<()> {
    let service = Service { app: app.into(), model, plans, open: Mutex::default(), takes_notices: false.into() };
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let served = std::thread::scope(|scope| {
        let served = runtime.block_on(service.listen(scope));
        service.open.lock().values().for_each(|open| open.cancel.set(true));
        served
    });
    // After a failure, a thread may still be waiting for input.
    runtime.shutdown_background();
    served.map_err(|error| anyhow!("{error}"))
}
