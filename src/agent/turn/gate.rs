//! Taking a call through the gate, and running it behind a checkpoint.

use anyhow::{Context, Result};
use serde_json::json;

use super::calls::Scope;
use super::losses::Ran;
use super::{AgentRole, Executor, Turn, last_request};
use crate::base::net::authority;
use crate::base::protocol::{Action, Channel, Effect, Event, Outcome, Permit, Risk, Role, Tool, ToolCall};
use crate::base::store::{Audited, Session};
use crate::base::text::one_line;
use crate::base::text::tokens;
use crate::safety::policy::{Case, Decision, PLANNING, Survey, Verdict};
use crate::safety::undo::{Checkpoint, Recorded};

pub(super) const MAX_PARALLEL: usize = 8;
/// After this many consents in a row to one kind of action, a rule for it is proposed.
pub const HABIT: u32 = 3;

/// What became of a call that did not succeed, and why.
pub(super) type Failure = (Outcome, String);

/// On whose word a call is made. A sub-agent has its parent's, so nothing that a model writes passes for the user's.
#[derive(Clone, Default)]
pub struct Origin {
    pub session: String,
    /// The id of the user's message.
    pub request: i64,
    pub said: Vec<String>,
    pub notes: String,
    pub tainted: bool,
    /// Whether a skill's step makes it.
    pub is_skill: bool,
    /// The hosts that the user has written into that skill.
    pub hosts: Vec<String>,
    /// The files that the model has been shown, or has written itself.
    pub seen: Vec<String>,
}

struct Admitted<'a> {
    action: Action,
    permit: Permit,
    checkpoint: Option<Checkpoint<'a>>,
    /// What it was judged by, if it is a program, which may do more than that.
    survey: Option<Survey>,
    /// Whether the user has let it see secrets.
    sees_secrets: bool,
}

impl<'a> Executor<'a> {
    pub(super) fn origin(self, session: &Session) -> Origin {
        let messages = &session.messages;
        let has_read = messages
            .iter()
            .any(|message| message.role == Role::Tool || !message.attached.is_empty() || !message.files.is_empty());
        let calls = messages.iter().flat_map(|message| &message.calls);
        let has_worked =
            |call: &&ToolCall| messages.iter().any(|own| own.call_id == call.id && own.outcome == Some(Outcome::Ok));
        let read = calls.filter(|call| ["read_file", "write_file"].contains(&&*call.name)).filter(has_worked);
        let read = read.filter_map(|call| call.arguments["path"].as_str().map(String::from));
        let seen = messages.iter().flat_map(|message| message.files.clone()).chain(read).collect();
        match &self.agent.role {
            AgentRole::Helper(parent) => Origin { seen, tainted: parent.tainted || has_read, ..parent.clone() },
            _ => Origin {
                session: session.id.clone(),
                request: last_request(messages).map_or(0, |at| messages[at].id),
                said: messages
                    .iter()
                    .filter(|message| message.is_request())
                    .map(|message| message.content.clone())
                    .collect(),
                notes: session.notes.clone(),
                seen,
                tainted: has_read || super::preamble::instructions_file(self.agent).is_some(),
                ..Origin::default()
            },
        }
    }

    pub(super) fn execute(
        self,
        calls: &[ToolCall],
        tools: &[&dyn Tool],
        scope: &mut Scope,
    ) -> Result<Vec<Result<String, Failure>>> {
        let admitted = calls.iter().map(|call| self.admit(call, tools, scope)).collect::<Result<Vec<_>>>()?;
        let (mask, Origin { session, request, .. }) = (&self.agent.mask, &scope.origin);
        let run = |admitted: Result<Admitted, Failure>| {
            let Admitted { action: Action { effects, run }, permit, checkpoint, survey, sees_secrets } = match admitted
            {
                Ok(admitted) => admitted,
                Err(failure) => return (Err(failure), None),
            };
            let work = || run(&permit);
            let (result, recorded) = match checkpoint {
                Some(checkpoint) => {
                    checkpoint.around(session, *request, work).unwrap_or_else(|error| (Err(error), Ok(None)))
                }
                None => (work(), Ok(None)),
            };
            let note = recorded.as_ref().err().map(|error| format!("\n[Its checkpoint was not finished: {error:#}]"));
            let shown =
                |text: String| if sees_secrets { text } else { mask.sure(&text) } + note.as_deref().unwrap_or("");
            let ran = Some((effects, survey, recorded.ok().flatten()));
            (result.map(shown).map_err(|error| (Outcome::Error, shown(format!("{error:#}")))), ran)
        };
        let done: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> = admitted.into_iter().map(|action| scope.spawn(move || run(action))).collect();
            let broken = |_| (Err((Outcome::Error, "the tool broke down".into())), None);
            threads.into_iter().map(|thread| thread.join().unwrap_or_else(broken)).collect()
        });
        let settle = |(call, (mut result, ran)): (&ToolCall, (Result<String, Failure>, _))| {
            let Some((effects, survey, recorded)) = ran else { return Ok(result) };
            let recorded: Option<Recorded> = recorded;
            let (agent, mut changes) = (self.agent, Vec::new());
            if let Some(recorded) = recorded {
                changes = agent.checkpoints.changes_by(&recorded, &|path| agent.cx.gate.guards(path));
                let ran = Option::map(survey, |survey| Ran { effects, survey, recorded });
                if let Some(other) = ran.map(|ran| self.judge_losses(call, &ran, tools, scope)).transpose()?.flatten() {
                    return Ok(other);
                }
            }
            changes.into_iter().for_each(|shown| scope.channel.show(Event::Changed(shown.masked(&agent.mask))));
            let said = match &mut result {
                Ok(text) => (true, text),
                Err((_, text)) => (false, text),
            };
            agent.after_tool(&scope.origin.session, call, said, &scope.ask.cancel).map(|()| result)
        };
        calls.iter().zip(done).map(settle).collect()
    }

    /// Why a call did not run, unless the decision lets it. One that is to be held begins to wait.
    pub(super) fn refusal(
        self,
        call: &ToolCall,
        decision: &Decision,
        (survey, details): (&Survey, Vec<String>),
        turn: &mut Turn,
    ) -> Result<Option<Failure>> {
        let (outcome, phrase, cause) = match decision.verdict {
            Verdict::Allow => return Ok(None),
            Verdict::Block if decision.by == "user" => (Outcome::Blocked, "declined", String::new()),
            Verdict::Block if decision.by == "rule" => (Outcome::Blocked, "ruled_out", decision.rule.clone()),
            Verdict::Block => (Outcome::Blocked, "forbidden", decision.rule.clone()),
            Verdict::Hold => {
                turn.waiting = Some((call.clone(), survey.risk(), details));
                (Outcome::Held, "held", survey.reason())
            }
        };
        Ok(Some((outcome, self.agent.prompts.phrase(phrase, json!({ "cause": cause }))?)))
    }

    /// The action, if it may run.
    fn admit(self, call: &ToolCall, tools: &[&dyn Tool], scope: &mut Scope) -> Result<Result<Admitted<'a>, Failure>> {
        let Scope { origin, ask, turn, channel, allowed } = scope;
        let refusal = |outcome, phrase, cause: &str| {
            Ok(Err((outcome, self.agent.prompts.phrase(phrase, json!({ "cause": cause }))?)))
        };
        if ask.cancel.is_set() || turn.waiting.is_some() {
            return refusal(Outcome::Blocked, "not_started", "");
        }
        if !self.agent.model.takes_memory() && super::privacy::shows_memory(call) {
            return refusal(Outcome::Error, "not_shared", "");
        }
        let tool = tools.iter().find(|tool| tool.spec().name == call.name).with_context(|| {
            let names: Vec<_> = tools.iter().map(|tool| tool.spec().name.as_str()).collect();
            format!("there is no tool {}; there are {}", call.name, one_line(&names.join(", "), 1000))
        });
        if tool.as_ref().is_ok_and(|tool| tool.stores()) && self.agent.cx.gate.is_planning() {
            return refusal(Outcome::Blocked, "forbidden", PLANNING);
        }
        if let Some(cause) =
            tool.is_ok().then(|| self.agent.before_tool(&origin.session, call, &ask.cancel)).transpose()?.flatten()
        {
            return refusal(Outcome::Blocked, "hooked", &cause);
        }
        let action = tool.and_then(|tool| tool.plan(&call.arguments));
        if self.agent.learns() {
            turn.recording.names(&self.agent.cx, call);
        }
        if let Some(result) = self.agent.learner().recorded(call, action.as_ref().ok()) {
            let action = Action { effects: Vec::new(), run: Box::new(move |_| result) };
            return Ok(Ok(Admitted {
                action,
                permit: Permit::default(),
                checkpoint: None,
                survey: None,
                sees_secrets: true,
            }));
        }
        let action = match action {
            Ok(action) => action,
            Err(error) => return Ok(Err((Outcome::Error, self.agent.mask.sure(&format!("{error:#}"))))),
        };
        let is_seen = |path: &std::path::PathBuf| {
            origin.seen.iter().any(|name| self.agent.cx.workspace.resolve(name).is_ok_and(|own| own == *path))
        };
        let is_blind = |effect: &Effect| matches!(effect, Effect::Write { path, before: Some(text), .. } if !text.trim().is_empty() && !is_seen(path));
        if ["write_file", "export_table"].contains(&&*call.name)
            && !origin.is_skill
            && action.effects.iter().any(is_blind)
        {
            return refusal(Outcome::Error, "unread", "");
        }
        let said = origin.said.iter().map(String::as_str).collect();
        let case =
            Case { session: &origin.session, tainted: origin.tainted, said, hosts: &origin.hosts, allowed: *allowed };
        let prepare = || {
            let mut survey = self.agent.cx.gate.survey(&action.effects);
            survey.consider(&case);
            (survey.cover(|roots| self.agent.checkpoints.take(roots)), survey)
        };
        let (mut checkpoint, mut survey) = prepare();
        let written = action.effects.iter().filter_map(|effect| match effect {
            Effect::Fetch { url, .. }
                if origin
                    .hosts
                    .iter()
                    .any(|host| url::Url::parse(url).is_ok_and(|url| url.host_str() == Some(host))) =>
            {
                Some(url.as_str())
            }
            _ => None,
        });
        survey.access.named =
            case.said.iter().flat_map(|text| tokens::addresses(text)).chain(written).filter_map(authority).collect();
        let decision = self.agent.cx.gate.judge(&survey, &action.effects, &case, *channel)?;
        self.record(&origin.session, call, &survey, &decision, *channel)?;
        if let Some(failure) = self.refusal(call, &decision, (&survey, survey.details()), turn)? {
            return Ok(Err(failure));
        }
        // The user may have changed files while being asked.
        if decision.by == "user" && allowed.is_none() {
            match prepare() {
                (_, again) if again.details() != survey.details() => return refusal(Outcome::Error, "overtaken", ""),
                (again, _) => checkpoint = again,
            }
        }
        if self.agent.learns() {
            turn.recording.before(&self.agent.cx, call, &action.effects, survey.shows_secrets());
        }
        channel.show(Event::CallStarted(call.clone()));
        // A file that is read by name is shown as it is, or an edit could not match its lines.
        let sees_secrets = survey.shows_secrets() || call.name == "read_file";
        let permit = Permit {
            access: survey.access.clone(),
            time: self.agent.settings.timeout(),
            cancel: ask.cancel.clone(),
            whole: origin.is_skill,
        };
        let survey = Some(survey).filter(|survey| survey.runs && !self.agent.is_rehearsal());
        Ok(Ok(Admitted { action, permit, checkpoint, survey, sees_secrets }))
    }

    /// Writes a decision to the audit log, and proposes a rule for what the user keeps allowing.
    pub(super) fn record(
        self,
        session: &str,
        call: &ToolCall,
        survey: &Survey,
        decision: &Decision,
        channel: &mut dyn Channel,
    ) -> Result<()> {
        let shown = |text: &str| one_line(&self.agent.mask.sure(text), 2000);
        self.agent.records().audit(Audited {
            session: session.to_owned(),
            action: shown(&format!("{} {}", call.name, call.subject().unwrap_or_default())),
            risk: survey.risk(),
            reason: shown(&survey.reason()),
            verdict: json!(decision.verdict).as_str().unwrap_or_default().to_owned(),
            decided_by: if self.agent.is_rehearsal() { "replay".into() } else { decision.by.clone() },
            rule: shown(&decision.rule),
            ..Audited::default()
        })?;
        for rule in decision.alike.iter().take(MAX_PARALLEL).filter(|rule| shown(&rule.pattern) == rule.pattern) {
            if let (id, HABIT) = self.agent.records().habituate(&json!(rule))? {
                channel.show(Event::Notice(format!(
                    "You have agreed to the like of this {HABIT} times. `hestia approvals accept {id}` would {rule}."
                )));
            }
        }
        if decision.verdict == Verdict::Block && decision.by == "user" {
            self.agent.records().break_habits()?;
        }
        Ok(())
    }

    /// Logs the files that code has put before the model.
    pub(super) fn record_attached(self, session: &Session, names: &[String]) -> Result<()> {
        let (action, session) = (format!("attach {}", names.join(", ")), session.id.clone());
        let [reason, verdict, decided_by] = ["only reads", "allow", "hestia"].map(String::from);
        self.agent.records().audit(Audited {
            session,
            action,
            risk: Risk::Low,
            reason,
            verdict,
            decided_by,
            ..Audited::default()
        })
    }
}
