//! The one loop: ask the model, run its calls, and go round until it answers.

use anyhow::Result;
use serde_json::{Value, json};

use super::checks::{self, Objection, Remedy, Review};
use super::{Agent, Ask, Ending, Stop, Turn, failures};
use crate::base::protocol::{Channel, Event, Finish, Message, Offer, Outcome, Reply, Request, Role, Sink, Step, Tool};
use crate::base::store::Session;

/// After a repeated call, the likeliest tokens would make it once more.
const UNSTUCK_TEMPERATURE: f32 = 0.7;

impl Agent {
    /// Every message is committed before the next thing happens, and the turn always ends on an answer.
    pub fn turn(&self, session: &mut Session, ask: &Ask, channel: &mut dyn Channel) -> Turn {
        if ask.retries {
            return self.retry(session, ask, channel).unwrap_or_else(Turn::failed);
        }
        let mut turn = Turn::default();
        let ask = &mut match self.understood(session, ask) {
            Ok(ask) => ask,
            Err(error) => return Turn::failed(error),
        };
        let ending = self.work(session, ask, &mut turn, channel);
        if let Err(error) = ending.and_then(|ending| self.close(session, ask, ending, &mut turn, channel)) {
            // The first error is the one to report, and the next turn mends what this cannot.
            drop(self.history().mend(session));
            (turn.stop, turn.error) = (Stop::Error, Some(error));
        }
        self.model.end();
        if self.is_own() && turn.has_ended {
            self.at_turn_end(&session.id, &turn, &mut |event| channel.show(event));
        }
        if let Err(error) = self.memory_work().forget_notes(session, &mut |event| channel.show(event)) {
            let error =
                error.context("The note is no longer believed, but is not erased. `hestia memory forget` does that");
            (turn.stop, turn.error) = (Stop::Error, turn.error.take().or(Some(error)));
        }
        turn
    }

    fn work(&self, session: &mut Session, ask: &mut Ask, turn: &mut Turn, channel: &mut dyn Channel) -> Result<Ending> {
        self.history().mend(session)?;
        if let Some(ending) = self.begin(session, ask, turn, channel)? {
            return Ok(ending);
        }
        let mut tokens_left = self.settings.budget.max_tokens;
        let stopped = |message: Message, stop, phrase: &str, values: Value| {
            Ok(Ending {
                message: Message { calls: Vec::new(), ..message },
                stop,
                notes: vec![self.prompts.phrase(phrase, values)?],
            })
        };
        let silence = || Message::new(Role::Assistant, "");
        let (mut handed_back, mut owed, mut spare) = (Vec::new(), None, true);
        for step in 0..=self.settings.budget.max_steps {
            if let Some(values) = self.executor().hold(session, ask, turn)? {
                return stopped(silence(), Stop::Held, "stopped_held", values);
            }
            if step == self.settings.budget.max_steps {
                break;
            }
            self.tell_of_processes(session, ask)?;
            // A corrected request is judged afresh.
            if self.steer(session, ask, turn, channel)? {
                (handed_back, owed) = (Vec::new(), None);
            }
            let request = self.request(Review { agent: self, session, ask, turn }, owed.take(), tokens_left);
            let is_urged = request.offer.must_call || turn.steps.last().is_some_and(failures::is_missed_edit);
            let mut reply = self.next_reply(session, request, turn, channel)?;
            tokens_left = tokens_left.saturating_sub(reply.usage.generated_tokens);
            turn.usage.push(reply.usage);
            if let [call] = &mut reply.message.calls[..] {
                if is_urged {
                    let before = turn.usage.len();
                    self.rewrite(session, call, ask, turn)?;
                    let used = turn.usage[before..].iter().map(|usage| usage.generated_tokens).sum();
                    tokens_left = tokens_left.saturating_sub(used);
                }
                Review { agent: self, session, ask, turn }.settle_waiting(call, &mut |event| channel.show(event));
            }
            // A call that was written before a correction is not made.
            if !reply.message.calls.is_empty() && self.steer(session, ask, turn, channel)? {
                handed_back.clear();
                continue;
            }
            let sink = &mut |event| channel.show(event);
            let has_ended = !reply.broken_call && matches!(reply.finish, Finish::Complete | Finish::Repeating);
            let review = Review { agent: self, session, ask, turn };
            let mut objection = has_ended.then(|| review.of_reply(&reply, sink)).transpose()?.flatten();
            turn.helps.extend(objection.as_ref().map(|own| own.check));
            let may_retry = |own: &mut Objection| {
                handed_back.len() < checks::HANDED_BACK
                    && (own.remedy == Remedy::Call || !handed_back.contains(&own.check))
            };
            if let Some(objection) = objection.take_if(may_retry) {
                handed_back.extend(Some(objection.check).filter(|check| !checks::STEPWISE.contains(check)));
                self.hand_back(session, reply.message, owed.insert(objection), ask, sink)?;
                continue;
            }
            match reply.finish {
                Finish::Cancelled => return stopped(reply.message, Stop::Error, "stopped_cancelled", json!({})),
                Finish::Repeating if !reply.broken_call => {
                    return stopped(reply.message, Stop::Budget, "stopped_repeating", json!({}));
                }
                Finish::Length => {
                    let values = json!({ "in_call": reply.broken_call });
                    return stopped(reply.message, Stop::Budget, "stopped_tokens", values);
                }
                _ if reply.message.calls.is_empty() && !reply.broken_call => {
                    turn.is_partial = objection.as_ref().is_some_and(|objection| objection.remedy == Remedy::Call);
                    return self.answered(ask, reply.message, objection);
                }
                _ => {}
            }
            let (calls, changed) = (reply.message.calls.clone(), turn.changed.len());
            self.store.append(session, reply.message)?;
            self.executor().run_calls(session, &calls, None, ask, turn, channel)?;
            // Running a program, mending it and running it again may each have to be asked for.
            if turn.changed.len() > changed && !handed_back.is_empty() && std::mem::take(&mut spare) {
                handed_back.pop();
            }
            super::remote::refresh(self, session, ask, turn, &mut |event| channel.show(event))?;
            // Asked for nothing else, a model only adds that a draft is ready to use.
            if turn.helps.last() == Some(&"unsaved") && turn.wish.is_some() {
                return Ok(Ending::by_code(Stop::Done, Vec::new()));
            }
            if failures::is_looping(&turn.steps) {
                return stopped(silence(), Stop::Budget, "stopped_looping", json!({}));
            }
            if reply.broken_call {
                let why = self.prompts.phrase("broken_call", json!({}))?;
                channel.show(Event::Notice("The model's call was cut off or unreadable, so it did not run.".into()));
                self.store.append(session, Message::own(why))?;
            }
        }
        stopped(silence(), Stop::Budget, "stopped_steps", json!({ "steps": self.settings.budget.max_steps }))
    }

    /// If the reply breaks off, what the user has seen of it is kept.
    fn next_reply(
        &self,
        session: &mut Session,
        request: Request,
        turn: &mut Turn,
        channel: &mut dyn Channel,
    ) -> Result<Reply> {
        let (mut seen, mut is_over) = (String::new(), false);
        let reply = self.history().reply(session, request, &mut turn.spent, &mut |event| {
            match &event {
                // After a notice, another model begins anew.
                Event::Text(text) if std::mem::take(&mut is_over) => seen.clone_from(text),
                Event::Text(text) => seen += text,
                Event::Notice(_) => is_over = true,
                _ => {}
            }
            channel.show(event);
        });
        if reply.is_err() && !seen.trim().is_empty() {
            let text = format!("{}\n\n{}", seen.trim_end(), self.prompts.phrase("stopped_error", json!({}))?);
            self.store.append(session, Message::new(Role::Assistant, text))?;
        }
        reply
    }

    /// What the next reply is held to, given any objection to the last.
    fn request(&self, review: Review, owed: Option<Objection>, max_tokens: usize) -> Request {
        let Review { ask, turn, .. } = review;
        let is_stuck = checks::ends_on_repeat(&turn.steps) || owed.as_ref().is_some_and(|own| own.check == "rambling");
        let (remedy, among) = owed.map_or((Remedy::Words, Vec::new()), |own| (own.remedy, own.tools));
        Request {
            offer: Offer {
                // A model that writes several calls at once makes up what the later ones need from the earlier.
                one_call: true,
                copies: (!self.tools.is_empty() || review.has_sources()) && !self.settings.has_temperature,
                must_call: remedy == Remedy::Call,
                form: (remedy == Remedy::Script).then(|| checks::OTHER_SCRIPT.into()),
                among,
                ..Offer::default()
            },
            tools: turn.remote.iter().map(|tool| tool.spec().clone()).collect(),
            max_tokens,
            temperature: ask
                .temperature
                .or((is_stuck && self.model.provider().is_none()).then_some(UNSTUCK_TEMPERATURE)),
            cancel: ask.cancel.clone(),
            ..Request::default()
        }
    }

    fn hand_back(
        &self,
        session: &mut Session,
        reply: Message,
        objection: &Objection,
        ask: &Ask,
        sink: Sink,
    ) -> Result<()> {
        sink(Event::Notice(match objection.for_user.as_str() {
            "" => "The model is asked again.".into(),
            fault => format!("The model is asked again: {fault}"),
        }));
        // With its false claim in view, a model defends it.
        let kept = (objection.remedy == Remedy::Words).then_some(reply);
        // The objection is in English, and the answer would follow it.
        let language =
            if self.has_help("language") { super::briefing::in_its_language(self, ask, false)? } else { None };
        let words =
            language.map_or(objection.for_model.clone(), |reminder| format!("{} {reminder}", objection.for_model));
        let told = (!objection.for_model.is_empty()).then(|| Message::own(words));
        kept.into_iter().chain(told).try_for_each(|message| self.store.append(session, message))
    }

    fn answered(&self, ask: &Ask, message: Message, objection: Option<Objection>) -> Result<Ending> {
        let (citations, names) = crate::knowledge::library::cite(&ask.text, &message.content, &self.cx.quoted());
        let stray = (!names.is_empty()).then(|| self.prompts.phrase("unsourced_left", json!({ "words": names })));
        let faults = objection.map(|own| own.for_user).filter(|text| !text.is_empty()).into_iter();
        let notes =
            faults.chain(stray.transpose()?).map(|fault| checks::doubt(&self.prompts, fault)).collect::<Result<_>>()?;
        Ok(Ending { message: Message { citations, ..message }, stop: Stop::Done, notes })
    }

    /// Stores the answer, with whatever the user has to know beside what the model said.
    fn close(
        &self,
        session: &mut Session,
        ask: &Ask,
        ending: Ending,
        turn: &mut Turn,
        channel: &mut dyn Channel,
    ) -> Result<()> {
        let Ending { mut message, stop, notes } = ending;
        let has_words = !message.content.trim().is_empty();
        let has_answer = stop == Stop::Done && (has_words || !notes.is_empty()) || stop == Stop::Budget && has_words;
        let failed = |step: &Step| {
            self.prompts.phrase("failed", json!({ "call": step.call.summary(), "cause": failures::cause(step) }))
        };
        // A skill's own ending says which step failed.
        let steps = if turn.skill.as_ref().is_some_and(|run| run.is_direct) { &[] } else { &turn.steps[..] };
        let failures = failures::failures(steps, &self.tools).map(failed).collect::<Result<Vec<_>>>()?;
        turn.has_failures = !failures.is_empty();
        // When a job is due, and what became of a skill, is not left to the model's wording.
        let is_told = |step: &&Step| {
            step.outcome == Outcome::Ok
                && (step.call.name == "schedule" && step.call.arguments["when"].is_string()
                    || step.call.name == "save_skill")
        };
        let told =
            steps.iter().filter(is_told).map(|step| step.result.clone()).filter(|text| !message.content.contains(text));
        for note in told.collect::<Vec<_>>().into_iter().chain(failures).chain(notes) {
            let added = if message.content.is_empty() { note } else { format!("\n\n{note}") };
            message.content += &added;
            channel.show(Event::Text(added));
        }
        message.citations.iter().for_each(|citation| channel.show(Event::Cited(citation.clone())));
        (turn.answer, turn.citations, turn.stop) = (message.content.clone(), message.citations.clone(), stop);
        self.store.append(session, message)?;
        (turn.has_answer, turn.has_ended) = (has_answer, true);
        // The answer is safe by now, so this is no failure of the turn.
        if let Err(error) = self
            .memory_work()
            .look_back(session, &turn.steps)
            .and_then(|()| self.learner().keep_episode(session, ask, turn))
        {
            channel.show(Event::Notice(format!("Memory could not take note of this turn: {error:#}")));
        }
        Ok(())
    }
}
