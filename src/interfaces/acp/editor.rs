//! A conversation as an editor is shown it, and is asked about it.

use std::io::Write;
use std::path::PathBuf;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use agent_client_protocol::Client;
use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::{
    self, ContentChunk, Diff, PermissionOption, PermissionOptionKind, RequestPermissionOutcome,
    RequestPermissionRequest, SessionId, SessionNotification, SessionUpdate, ToolCallContent, ToolCallId,
    ToolCallLocation, ToolCallStatus, ToolCallUpdate, ToolKind,
};

use crate::agent::turn::Agent;
use crate::base::protocol::{
    Cancel, Channel, Consent, Effect, Event, Message, Outcome, Proposal, Role, Shown, ToolCall,
};
use crate::base::text::{fenced, printable, random_id};

/// Each with a hint at what follows it.
const COMMANDS: [(&str, &str, &str); 4] = [
    ("compress", "Compress the conversation now", ""),
    ("retry", "Answer the last message again", ""),
    ("plan", "Change nothing until a plan is accepted", "what to plan"),
    ("accept", "Carry the plan out", ""),
];
const OPTIONS: [(&str, &str, PermissionOptionKind, Consent); 3] = [
    ("allow_once", "Allow", PermissionOptionKind::AllowOnce, Consent::Once),
    ("allow_always", "Always allow", PermissionOptionKind::AllowAlways, Consent::Always),
    ("reject_once", "Reject", PermissionOptionKind::RejectOnce, Consent::No),
];

pub const ACTING: &str = "act";
pub const PLANNING: &str = "plan";

pub fn modes(plans: bool) -> schema::SessionModeState {
    let all = vec![schema::SessionMode::new(ACTING, "Act"), schema::SessionMode::new(PLANNING, "Plan")];
    schema::SessionModeState::new(if plans { PLANNING } else { ACTING }, all)
}

/// Before there is a session, notices go to stderr, which editors keep as a log.
pub fn log(event: Event) {
    if let Event::Notice(text) = event {
        drop(writeln!(std::io::stderr(), "{}", printable(&text)));
    }
}

pub struct Editor<'a> {
    connection: &'a ConnectionTo<Client>,
    session: SessionId,
    workspace: PathBuf,
    cancel: &'a Cancel,
    /// Whether it has said that it shows notices. Otherwise they go among the thinking.
    takes_notices: bool,
    /// The id under which the next call has been asked about.
    asked: Option<ToolCallId>,
    /// The calls that it has been told of, each with the id that it has for it. A model's own ids repeat.
    running: Vec<(String, ToolCallId)>,
    /// What the call that is about to end has changed.
    changes: Vec<Shown>,
}

/// A change to a file, as Markdown.
fn diff(shown: Shown) -> ToolCallContent {
    let hunk =
        |lines: &Vec<(usize, char, String)>| lines.iter().map(|(_, sign, text)| format!("{sign}{text}\n")).collect();
    let hunks: Vec<String> = shown.hunks.iter().map(hunk).collect();
    fenced(format!("{}\n{}", shown.title, hunks.join("…\n")).trim_end()).into()
}

fn kind(tool: &str) -> ToolKind {
    match tool {
        "read_file" | "list_files" | "sql" => ToolKind::Read,
        "search_files" | "library_search" | "recall" | "web_search" => ToolKind::Search,
        "terminal" | "python" | "process" => ToolKind::Execute,
        "web_fetch" | "http_get" => ToolKind::Fetch,
        "move_file" => ToolKind::Move,
        "delete_file" => ToolKind::Delete,
        _ if tool.ends_with("_file") => ToolKind::Edit,
        _ => ToolKind::Other,
    }
}

impl<'a> Editor<'a> {
    pub fn new(
        connection: &'a ConnectionTo<Client>,
        session: &str,
        agent: &Agent,
        cancel: &'a Cancel,
        takes_notices: bool,
    ) -> Self {
        let workspace = agent.cx.workspace.root().to_owned();
        Self {
            connection,
            session: SessionId::new(session),
            workspace,
            cancel,
            takes_notices,
            asked: None,
            running: Vec::new(),
            changes: Vec::new(),
        }
    }

    fn update(&self, update: SessionUpdate) {
        // An editor that has gone closes the input too, which ends everything.
        drop(self.connection.send_notification(SessionNotification::new(self.session.clone(), update)));
    }

    fn chunk(&self, kind: fn(ContentChunk) -> SessionUpdate, text: &str) {
        if !text.is_empty() {
            self.update(kind(ContentChunk::new(text.into())));
        }
    }

    fn start(&mut self, call: &ToolCall) {
        let asked = self.asked.take();
        let id = asked.clone().unwrap_or_else(|| ToolCallId::new(random_id(12)));
        let place = call.arguments["path"].as_str().map(|path| ToolCallLocation::new(self.workspace.join(path)));
        let shown = schema::ToolCall::new(id.clone(), call.summary())
            .kind(kind(&call.name))
            .status(ToolCallStatus::InProgress)
            .raw_input(call.arguments.clone())
            .locations(Vec::from_iter(place));
        self.update(if asked.is_some() {
            // The diff that was asked about stays in view.
            let mut update = ToolCallUpdate::from(shown);
            update.fields.content = None;
            SessionUpdate::ToolCallUpdate(update)
        } else {
            SessionUpdate::ToolCall(shown)
        });
        self.running.push((call.id.clone(), id));
    }

    fn end(&mut self, call: &str, outcome: Option<Outcome>, result: &str) {
        let Some((_, id)) = self.running.extract_if(.., |(own, _)| own == call).next() else { return };
        let is_ok = outcome.is_none_or(|outcome| outcome == Outcome::Ok);
        let fields = schema::ToolCallUpdateFields::new()
            .status(if is_ok { ToolCallStatus::Completed } else { ToolCallStatus::Failed })
            .content(
                [ToolCallContent::from(result)].into_iter().chain(self.changes.drain(..).map(diff)).collect::<Vec<_>>(),
            );
        self.update(SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(id, fields)));
    }

    /// `None` if the editor gives an error, or on a cancel.
    fn choice(&self, question: RequestPermissionRequest) -> Option<RequestPermissionOutcome> {
        let (sender, answer) = channel();
        let pass_on = async move |result| {
            drop(sender.send(result));
            Ok(())
        };
        self.connection.send_request(question).on_receiving_result(pass_on).ok()?;
        loop {
            match answer.recv_timeout(Duration::from_millis(100)) {
                Err(RecvTimeoutError::Timeout) if !self.cancel.is_set() => {}
                answer => return Some(answer.ok()?.ok()?.outcome),
            }
        }
    }

    /// What can follow a slash: Hestia's own commands, the skills and the MCP servers' prompts.
    pub fn commands(&self, agent: &Agent) -> SessionNotification {
        let command = |name: &str, about: &str, hint: &str| {
            let input = schema::AvailableCommandInput::Unstructured(schema::UnstructuredCommandInput::new(hint));
            schema::AvailableCommand::new(name, about).input((!hint.is_empty()).then_some(input))
        };
        let mut all: Vec<_> = COMMANDS.iter().map(|(name, about, hint)| command(name, about, hint)).collect();
        let shelf = agent.skills.load().ok();
        let skills = shelf.iter().flat_map(|shelf| shelf.skills.iter().filter(|own| shelf.runnable(&own.name).is_ok()));
        all.extend(skills.map(|own| command(&own.name, &own.description, "its input")));
        let prompts = agent.mcp.all.iter().flat_map(|server| server.prompts(self.cancel)).flatten();
        all.extend(prompts.map(|own| command(&own.name, &own.description, &own.usage())));
        SessionNotification::new(
            self.session.clone(),
            SessionUpdate::AvailableCommandsUpdate(schema::AvailableCommandsUpdate::new(all)),
        )
    }

    pub fn show_mode(&self, plans: bool) {
        self.update(SessionUpdate::CurrentModeUpdate(schema::CurrentModeUpdate::new(modes(plans).current_mode_id)));
    }

    /// Shows a stored conversation again.
    pub fn replay(&mut self, messages: &[Message]) {
        for message in messages {
            match message.role {
                Role::Tool => self.end(&message.call_id, message.outcome, &message.content),
                Role::Assistant => {
                    self.chunk(SessionUpdate::AgentMessageChunk, &message.content);
                    message.calls.iter().for_each(|call| self.start(call));
                }
                _ if message.is_request() => self.chunk(SessionUpdate::UserMessageChunk, &message.content),
                _ => {}
            }
        }
    }
}

impl Channel for Editor<'_> {
    fn show(&mut self, event: Event) {
        match event {
            Event::Text(text) => self.chunk(SessionUpdate::AgentMessageChunk, &text),
            Event::Thinking(text) => self.chunk(SessionUpdate::AgentThoughtChunk, &text),
            Event::Cited(citation) => self.chunk(SessionUpdate::AgentMessageChunk, &format!("\n\n{}", citation.line())),
            Event::Picture(image) => {
                let block =
                    schema::ContentBlock::Image(schema::ImageContent::new(image.data.clone(), image.media_type()));
                self.update(SessionUpdate::AgentMessageChunk(ContentChunk::new(block)));
            }
            Event::Changed(shown) => self.changes.push(shown),
            Event::CallStarted(call) => self.start(&call),
            Event::CallEnded(step) => {
                if self.running.iter().all(|(own, _)| *own != step.call.id) {
                    self.start(&step.call);
                }
                self.end(&step.call.id, Some(step.outcome), &step.result);
            }
            Event::Notice(text) if self.takes_notices => {
                self.update(SessionUpdate::Notice(schema::Notice::new(schema::NoticeSeverity::Info, text)))
            }
            Event::Notice(text) => self.chunk(SessionUpdate::AgentThoughtChunk, &format!("{text}\n")),
            _ => {}
        }
    }

    fn approve(&mut self, proposal: &Proposal) -> Option<Consent> {
        let (id, shown) = (ToolCallId::new(random_id(12)), proposal.shown(&self.workspace));
        let diffs = proposal.effects.iter().filter_map(|effect| match effect {
            Effect::Write { path, before, after } => Some(Diff::new(path, after).old_text(before.clone()).into()),
            Effect::Skill { after, .. } | Effect::Note { after, .. } | Effect::Forget(after) => Some(after.into()),
            _ => None,
        });
        let rules = proposal.rules.iter().map(|rule| format!("“Always” would {rule}."));
        let why: Vec<_> = proposal.details.iter().map(|detail| format!("It {detail}.")).chain(rules).collect();
        let content: Vec<ToolCallContent> = diffs.chain([why.join("\n").into()]).collect();
        let titles: Vec<_> = shown.iter().map(|one| format!("{} {}", one.title, one.text).trim().to_owned()).collect();
        let call = schema::ToolCall::new(id.clone(), titles.join("; ")).content(content);
        self.update(SessionUpdate::ToolCall(call.clone()));
        self.asked = Some(id);
        let offered =
            || OPTIONS.iter().filter(|(.., consent)| *consent != Consent::Always || !proposal.rules.is_empty());
        let options = offered().map(|(id, name, kind, _)| PermissionOption::new(*id, *name, *kind)).collect();
        let chosen = match self.choice(RequestPermissionRequest::new(self.session.clone(), call.into(), options)) {
            Some(RequestPermissionOutcome::Selected(chosen)) => offered().find(|(id, ..)| *id == &*chosen.option_id.0),
            _ => None,
        };
        Some(chosen.map_or(Consent::No, |(.., consent)| *consent))
    }

    /// An editor can be asked only to choose. Any other question ends the turn, and the next prompt answers it.
    fn ask(&mut self, question: &str, choices: &[String]) -> Option<String> {
        let option =
            |(at, text): (usize, &String)| PermissionOption::new(at.to_string(), text, PermissionOptionKind::AllowOnce);
        let options = Some(choices.iter().enumerate().map(option).collect::<Vec<_>>()).filter(|all| !all.is_empty())?;
        let call = schema::ToolCall::new(self.running.last()?.1.clone(), question);
        match self.choice(RequestPermissionRequest::new(self.session.clone(), call.into(), options))? {
            RequestPermissionOutcome::Selected(chosen) => {
                choices.get(chosen.option_id.0.parse::<usize>().ok()?).cloned()
            }
            _ => None,
        }
    }
}
