//! Running the calls of one reply, each through the gate and behind a checkpoint.

use anyhow::{Context, Result};
use serde_json::json;

use super::watch::subject;
use super::{Agent, Ask, Turn, last_request};
use crate::net::authority;
use crate::policy::{Case, Decision, Survey, Verdict};
use crate::protocol::{Action, Channel, Event, Message, Outcome, Permit, Risk, Role, Step, Tool, ToolCall};
use crate::search::words;
use crate::store::{Audited, Session};
use crate::text::one_line;
use crate::tools::MEMORY_TOOLS;
use crate::undo::Checkpoint;

const MAX_PARALLEL: usize = 8;
/// After this many consents in a row to one kind of action, a rule for it is proposed.
pub const HABIT: u32 = 3;

/// What became of a call that did not succeed, and why.
type Failure = (Outcome, String);

struct Admitted<'a> {
    action: Action,
    permit: Permit,
    checkpoint: Option<Checkpoint<'a>>,
    /// Whether the user has let it see secrets.
    sees_secrets: bool,
}

impl Agent {
    /// The tools of the model that is answering.
    pub(super) fn offered(&self) -> impl Iterator<Item = &dyn Tool> {
        let tools = self.tools.iter().map(Box::as_ref);
        tools.filter(|tool| self.model.takes_memory() || !MEMORY_TOOLS.contains(&tool.spec().name.as_str()))
    }

    pub(super) fn tool(&self, name: &str) -> Option<&dyn Tool> {
        self.offered().find(|tool| tool.spec().name == name)
    }

    /// Neighbouring calls that only read run side by side. Results are stored in the order of the calls.
    /// `allowed` is what the user has agreed to beforehand.
    pub(super) fn run_calls(
        &self,
        session: &mut Session,
        calls: &[ToolCall],
        allowed: Option<&[String]>,
        ask: &Ask,
        turn: &mut Turn,
        channel: &mut dyn Channel,
    ) -> Result<()> {
        let reads = |call: &ToolCall| self.tool(&call.name).is_some_and(Tool::read_only);
        let (id, request) =
            (&session.id.clone(), last_request(&session.messages).map_or(0, |at| session.messages[at].id));
        let mask = &self.mask;
        let run = |admitted: Result<Admitted, Failure>| {
            let Admitted { action, permit, checkpoint, sees_secrets } = admitted?;
            let work = || (action.run)(&permit);
            let (result, recorded) = match checkpoint {
                Some(checkpoint) => checkpoint.around(id, request, work).unwrap_or_else(|error| (Err(error), Ok(()))),
                None => (work(), Ok(())),
            };
            let note = recorded
                .err()
                .map(|error| format!("\n[Its checkpoint was not finished: {error:#}]"))
                .unwrap_or_default();
            let shown = |text: String| if sees_secrets { text } else { mask.sure(&text) } + &note;
            result.map(&shown).map_err(|error| (Outcome::Error, shown(format!("{error:#}"))))
        };
        for group in calls.chunk_by(|a, b| reads(a) && reads(b)).flat_map(|group| group.chunks(MAX_PARALLEL)) {
            let admitted = group
                .iter()
                .map(|call| self.admit(session, call, allowed, ask, turn, channel))
                .collect::<Result<Vec<_>>>()?;
            let results: Vec<_> = std::thread::scope(|scope| {
                let threads: Vec<_> = admitted.into_iter().map(|action| scope.spawn(move || run(action))).collect();
                threads
                    .into_iter()
                    .map(|thread| thread.join().unwrap_or(Err((Outcome::Error, "the tool broke down".into()))))
                    .collect()
            });
            for (call, mut result) in group.iter().zip(results) {
                // With no local model, the one that is answering gets the text itself.
                if call.name == "summarize" && self.model.has_local() {
                    let sink = &mut |event| channel.show(event);
                    result = result.and_then(|text| {
                        self.summary(text, &ask.cancel, sink).map_err(|error| (Outcome::Error, format!("{error:#}")))
                    });
                    turn.spent.extend(self.count_spending()?);
                }
                let (outcome, text) = result
                    .map_or_else(|(outcome, cause)| (outcome, format!("Error: {cause}")), |text| (Outcome::Ok, text));
                let step = Step { call: call.clone(), outcome, result: self.desk.shorten(text, &ask.text) };
                turn.steps.push(step.clone());
                self.store.append(session, Message::result(call, outcome, &step.result))?;
                channel.show(Event::CallEnded(step));
            }
        }
        Ok(())
    }

    /// The action, if it may run.
    fn admit(
        &self,
        session: &Session,
        call: &ToolCall,
        allowed: Option<&[String]>,
        ask: &Ask,
        turn: &mut Turn,
        channel: &mut dyn Channel,
    ) -> Result<Result<Admitted<'_>, Failure>> {
        let refusal =
            |outcome, phrase, cause: &str| Ok(Err((outcome, self.prompts.phrase(phrase, json!({ "cause": cause }))?)));
        if ask.cancel.is_set() || turn.waiting.is_some() {
            return refusal(Outcome::Blocked, "not_started", "");
        }
        let tool = self.tool(&call.name).with_context(|| format!("there is no tool {}", call.name));
        let action = match tool.and_then(|tool| tool.plan(&call.arguments)) {
            Ok(action) => action,
            Err(error) => return Ok(Err((Outcome::Error, self.mask.sure(&format!("{error:#}"))))),
        };
        let said =
            session.messages.iter().filter(|message| message.is_request()).map(|message| message.content.as_str());
        let tainted = session
            .messages
            .iter()
            .any(|message| message.role == Role::Tool || !message.attached.is_empty() || !message.files.is_empty());
        let case = Case {
            session: &session.id,
            tainted: tainted || self.desk.workspace.root().join("AGENTS.md").exists(),
            said: said.collect(),
            allowed,
        };
        let prepare = || {
            let mut survey = self.desk.gate.survey(&action.effects);
            survey.consider(&case);
            (survey.cover(|roots| self.checkpoints.take(roots)), survey)
        };
        let (mut checkpoint, mut survey) = prepare();
        survey.access.named = case.said.iter().flat_map(|text| words::addresses(text)).filter_map(authority).collect();
        let decision = self.desk.gate.judge(&survey, &action.effects, &case, channel)?;
        self.record(session, call, &survey, &decision, channel)?;
        match decision.verdict {
            Verdict::Block if decision.by == "user" => return refusal(Outcome::Blocked, "declined", ""),
            Verdict::Block if decision.by == "rule" => return refusal(Outcome::Blocked, "ruled_out", &decision.rule),
            Verdict::Block => return refusal(Outcome::Blocked, "forbidden", &decision.rule),
            Verdict::Hold => {
                turn.waiting = Some((call.clone(), survey.risk(), survey.details()));
                return refusal(Outcome::Held, "held", &survey.reason());
            }
            // The user may have changed files while being asked.
            Verdict::Allow if decision.by == "user" && allowed.is_none() => match prepare() {
                (_, again) if again.details() != survey.details() => return refusal(Outcome::Error, "overtaken", ""),
                (again, _) => checkpoint = again,
            },
            Verdict::Allow => {}
        }
        channel.show(Event::CallStarted(call.clone()));
        // A file that is read by name is shown as it is, or an edit could not match its lines.
        let sees_secrets = survey.shows_secrets() || call.name == "read_file";
        Ok(Ok(Admitted {
            action,
            permit: Permit { access: survey.access, time: self.timeout, cancel: ask.cancel.clone() },
            checkpoint,
            sees_secrets,
        }))
    }

    /// Writes a decision to the audit log, and proposes a rule for what the user keeps allowing.
    fn record(
        &self,
        session: &Session,
        call: &ToolCall,
        survey: &Survey,
        decision: &Decision,
        channel: &mut dyn Channel,
    ) -> Result<()> {
        let shown = |text: &str| one_line(&self.mask.sure(text), 2000);
        self.store.audit(Audited {
            session: session.id.clone(),
            action: shown(&format!("{} {}", call.name, subject(call).unwrap_or_default())),
            risk: survey.risk(),
            reason: shown(&survey.reason()),
            verdict: json!(decision.verdict).as_str().unwrap_or_default().to_owned(),
            decided_by: decision.by.clone(),
            rule: shown(&decision.rule),
            ..Audited::default()
        })?;
        for rule in decision.alike.iter().take(MAX_PARALLEL).filter(|rule| shown(&rule.pattern) == rule.pattern) {
            if let (id, HABIT) = self.store.habituate(&json!(rule), decision.verdict == Verdict::Allow)? {
                channel.show(Event::Notice(format!(
                    "You have agreed to the like of this {HABIT} times. `hestia approvals accept {id}` would {rule}."
                )));
            }
        }
        Ok(())
    }

    /// Logs the files that code has put before the model.
    pub(super) fn record_attached(&self, session: &Session, names: &[String]) -> Result<()> {
        let (action, session) = (format!("attach {}", names.join(", ")), session.id.clone());
        let [reason, verdict, decided_by] = ["only reads", "allow", "hestia"].map(String::from);
        self.store.audit(Audited {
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
