//! Learning a skill from a task: when to, drafting it, proving it and asking.

use anyhow::{Result, bail};
use serde_json::json;

use super::calls::Scope;
use super::{Ask, Learner, Stop, Turn, failures, last_request};
use crate::agent::skills::{Draft, Report, Skill, SkillSet, shape};
use crate::agent::tools::SaveSkill;
use crate::base::config::ApprovalMode;
use crate::base::protocol::{Cancel, Channel, Effect, Event, Message, Outcome, ToolCall};
use crate::base::store::{Episode, KeptFiles, Session, SkillState, Use};
use crate::base::text::{count, head, one_line};
use crate::knowledge::search::lexicon;
use crate::safety::policy::{Case, Verdict};

const MANY_CALLS: usize = 5;
/// The model's share for "correction" from which a request finds fault with the turn before.
const CORRECTS: f32 = 0.6;
const NAME_WORDS: usize = 4;
const DESCRIPTION_CHARS: usize = 600;
/// The forms of the model's answers to `name` and `job` in `prompts/skills.toml`.
const NAME: &str = "Name: [a-z]{1,14}( [a-z]{1,14}){1,11}";
const JOB: &str = r"Job: [^\n]{1,600}";
/// The score from which a skill with the same inputs and mostly the same tools is taken to be for the same job.
const NEAR_DUPLICATE: f32 = 0.55;
/// A single call to one of these is know-how. A single call to any other is no more than the tool.
const OPEN_ENDED: [&str; 4] = ["terminal", "python", "http_get", "mcp_"];

impl<'a> Learner<'a> {
    /// Stores the record of a turn that made calls, and counts one that followed a skill.
    pub(super) fn keep_episode(self, session: &Session, ask: &Ask, turn: &mut Turn) -> Result<()> {
        if let Some(name) = turn.followed.as_ref().filter(|_| self.agent.is_own()) {
            let version = self.agent.skills.version(self.agent.skills.load()?.find(name)?)?;
            let milliseconds = turn.usage.iter().map(|usage| (usage.prefill + usage.decode).as_millis() as u32).sum();
            let error = failures::failures(&turn.steps, &self.agent.tools).next().map(failures::cause);
            let (session, request) = (session.id.clone(), one_line(&ask.text, 1000));
            self.agent
                .store
                .add_use(name, &Use { version, session, request, error, milliseconds, ..Use::default() })?;
        }
        let Some(request) =
            last_request(&session.messages).map(|at| &session.messages[at]).filter(|_| self.agent.learns())
        else {
            return Ok(());
        };
        let keep = |turn: &mut Turn, text: String, succeeded| {
            let (recording, run, answer) = (&mut turn.recording, turn.skill.as_ref(), &turn.answer);
            let files = recording.finish(&self.agent.cx);
            let episode = Episode {
                session: session.id.clone(),
                workspace: self.agent.cx.workspace.root().display().to_string(),
                request: text,
                calls: recording
                    .calls
                    .drain(..)
                    .filter(|recorded| !["skill", "save_skill"].contains(&&*recorded.call.name))
                    .collect(),
                answer: answer.to_owned(),
                succeeded,
                unkept: recording
                    .unkept
                    .take()
                    .or(ask.allowed.as_ref().map(|_| "it was held, and so was not recorded from its start".into())),
                skill: run.map(|run| (run.name.clone(), run.input.clone())),
                id: 0,
            };
            if episode.calls.is_empty() { Ok(()) } else { self.agent.store.add_episode(&episode, request.id, &files) }
        };
        let mut text = ask.text.clone();
        let asked_before = session.messages.iter().rev().filter(|message| message.is_request()).nth(1);
        let faulted =
            self.agent.store.episodes()?.into_iter().find(|episode| episode.session == session.id).filter(|episode| {
                asked_before.is_some_and(|before| episode.request.ends_with(before.content.trim_end_matches('.')))
            });
        let is_faulted = |episode: &Episode| {
            let values = json!({ "before": one_line(&episode.request, 200), "request": one_line(&ask.text, 200) });
            let share = self.agent.side_query(&ask.cancel).judge(
                "corrects.j2",
                values,
                ["correction", "continuation"],
                &mut drop,
            );
            share.is_ok_and(|share| share >= CORRECTS)
        };
        if let Some(episode) = faulted.filter(|episode| turn.wish.is_none() && is_faulted(episode)) {
            self.agent.store.fault_episode(episode.id)?;
            episode.skill.iter().try_for_each(|(name, _)| self.agent.store.rate(name, 1).map(drop))?;
            (text, turn.corrects) = (format!("{}. {text}", episode.request.trim_end_matches('.')), true);
        }
        let ended_well = turn.steps.last().is_some_and(|last| last.outcome == Outcome::Ok) && !turn.is_partial;
        let is_refused = turn.steps.iter().any(|step| [Outcome::Blocked, Outcome::Held].contains(&step.outcome));
        // A failure counts as made good by a later call of the same tool, or on the same thing.
        let is_left = |failed: &crate::base::protocol::Step| {
            let later = turn.steps.iter().skip_while(|step| step.call.id != failed.call.id);
            !later.filter(|step| step.outcome == Outcome::Ok).any(|step| step.call.name == failed.call.name)
        };
        let succeeded = turn.stop == Stop::Done
            && ended_well
            && !is_refused
            && !failures::failures(&turn.steps, &self.agent.tools).any(is_left);
        if !is_refused || turn.skill.is_none() {
            keep(turn, text, succeeded)?;
        }
        Ok(())
    }

    /// Why the latest task is worth a skill, if it is.
    fn occasion(self, episode: &Episode, turn: &Turn) -> Result<Option<&'static str>> {
        let steps = shape(episode);
        let is_know_how =
            steps.len() > 1 || steps.iter().any(|step| OPEN_ENDED.iter().any(|tool| step.starts_with(tool)));
        Ok(match () {
            () if !episode.succeeded || episode.skill.is_some() => None,
            () if episode.calls.len() >= MANY_CALLS => Some("a task of many calls"),
            () if !is_know_how => None,
            () if turn.corrects => Some("your correction"),
            () if episode.calls.iter().any(|recorded| recorded.result.is_err()) => Some("a recovery from an error"),
            () => (steps.len() > 1 && self.alike(&episode.request)?.len() > 1).then_some("a repeated routine"),
        })
    }

    /// Follows a turn up, once its answer is out: with a new skill, or a change to one that has failed.
    pub fn learn(self, session: &Session, turn: &Turn, cancel: &Cancel, channel: &mut dyn Channel) -> Result<()> {
        let demoted = turn.skill.as_ref().filter(|run| run.is_demoted).map(|run| &run.name);
        if let Some(name) = demoted {
            channel.show(Event::Notice(format!(
                "The skill {name} keeps failing, so it is a draft again, and no request is routed to it."
            )));
        }
        let latest = if self.agent.learns() && !turn.steps.is_empty() {
            self.agent.store.episodes()?.into_iter().next()
        } else {
            None
        };
        let note = match (latest.filter(|episode| episode.session == session.id), &turn.wish) {
            (_, Some((wish, false))) => Some(self.grant(session, wish, false, cancel, channel)?),
            (Some(episode), None) if let Some(occasion) = self.occasion(&episode, turn)? => {
                self.make_skill(session, &episode, occasion, None, cancel, channel)?.ok()
            }
            _ => None,
        };
        let note = match (note, demoted) {
            (None, Some(name)) => Some(
                self.evolve(self.agent.skills.load()?.find(name)?, self.agent.model.has_local(), cancel, channel)?.note,
            ),
            (note, _) => note,
        };
        note.into_iter().for_each(|note| channel.show(Event::Notice(note)));
        Ok(())
    }

    /// The `save_skill` tool. What this very turn does is saved once it has ended.
    pub(super) fn wish(self, session: &Session, wish: SaveSkill, scope: &mut Scope) -> Result<String> {
        let is_of_earlier = scope.turn.steps.iter().all(|step| step.call.name == "save_skill");
        scope.turn.wish = Some((wish.clone(), is_of_earlier));
        if !is_of_earlier {
            return self.agent.prompts.phrase("saved_later", json!({}));
        }
        // Having read nothing in this turn, the model can have the wish only from the user.
        let is_users = session.messages.iter().rfind(|own| own.is_request()).is_some_and(|own| own.files.is_empty());
        self.grant(session, &wish, is_users, &scope.ask.cancel, scope.channel)
    }

    /// Makes a skill of what has just been done, and gives what to say of that.
    fn grant(
        self,
        session: &Session,
        wish: &SaveSkill,
        is_users: bool,
        cancel: &Cancel,
        channel: &mut dyn Channel,
    ) -> Result<String> {
        if !self.agent.learns() {
            return Ok(
                "No skill was saved: tasks are not recorded while skills.learn or memory.enabled is false.".into()
            );
        }
        let (mut episodes, workspace) =
            (self.agent.store.episodes()?, self.agent.cx.workspace.root().display().to_string());
        let is_alone = session.messages.iter().filter(|message| message.is_request()).count() < 2;
        let own =
            episodes.iter().find(|episode| episode.session == session.id || is_alone && episode.workspace == workspace);
        let Some(mut episode) = own.cloned() else {
            return Ok("No skill was saved: nothing has been done here yet that one could repeat.".into());
        };
        if let Some((name, _)) = episode.skill.as_ref().filter(|_| episode.succeeded) {
            return Ok(format!("That was done by the skill {name} already."));
        }
        // A routine may have been shown a step at a time.
        let (mut files, is_step) = (self.agent.store.episode_files(episode.id)?, shape(&episode).len() == 1);
        let count = episode.calls.len();
        episodes.retain(|earlier| earlier.session == episode.session && earlier.id < episode.id);
        for (earlier, requests) in episodes
            .iter()
            .take_while(|earlier| earlier.succeeded && earlier.skill.is_none() && earlier.unkept.is_none())
            .zip(2..)
        {
            let before = self.agent.store.episode_files(earlier.id)?;
            let feeds = before.iter().any(|(name, kept)| kept.before != kept.after && files.contains_key(name));
            if !(wish.requests >= Some(requests) || is_step && feeds) || episode.request.starts_with(&earlier.request) {
                break;
            }
            episode.request = format!("{}. {}", earlier.request.trim_end_matches('.'), episode.request);
            episode.calls.splice(..0, earlier.calls.clone());
            for (name, kept) in before {
                files.entry(name).and_modify(|later| later.before = kept.before.clone()).or_insert(kept);
            }
        }
        if let Some(at) = last_request(&session.messages).filter(|_| episode.calls.len() > count) {
            self.agent.store.add_episode(&episode, session.messages[at].id, &files)?;
            episode = self.agent.store.episodes()?.into_iter().next().unwrap_or(episode);
        }
        let made = self.make_skill(session, &episode, "your request", Some((wish, is_users)), cancel, channel)?;
        Ok(made.unwrap_or_else(|cause| format!("No skill was saved: {cause}.")))
    }

    /// The model's name for a draft, or with none loaded, its tools' names.
    fn name_for(self, draft: &Draft, cancel: &Cancel) -> Result<String> {
        if !self.agent.model.has_local() {
            let mut tools: Vec<_> = draft.steps.iter().map(|step| step.label()).collect();
            tools.dedup();
            return Ok(tools[..tools.len().min(3)].join("_"));
        }
        let prompt = self.agent.about_skills("name", json!({ "job": one_line(&draft.form, DESCRIPTION_CHARS) }))?;
        let text = self.agent.side_query(cancel).line(vec![Message::own(prompt)], Some(NAME.into()))?;
        let words = text.split_whitespace().skip(1).filter(|word| !lexicon::is_stop_word(word)).take(NAME_WORDS);
        Ok(Some(words.collect::<Vec<_>>().join("_")).filter(|name| !name.is_empty()).unwrap_or("routine".into()))
    }

    /// The request with a place for each input. From one that also asks for the skill, the model cuts that part.
    fn description(self, draft: &Draft, has_wish: bool, cancel: &Cancel) -> Result<String> {
        let form = one_line(&draft.form, DESCRIPTION_CHARS);
        if !has_wish || !self.agent.model.has_local() {
            return Ok(form);
        }
        let prompt = self.agent.about_skills("job", json!({ "request": form }))?;
        let text = self.agent.side_query(cancel).line(vec![Message::own(prompt)], Some(JOB.into()))?;
        let job = text.trim_start_matches("Job: ").trim_end_matches(['.', '。']);
        let is_cut = form.to_lowercase().contains(&job.to_lowercase())
            && draft.input.keys().all(|name| job.contains(&format!("<{name}>")));
        Ok(if is_cut && !job.is_empty() { job.to_owned() } else { form })
    }

    /// The skill that is for the job of a draft already, if one is.
    fn twin<'s>(self, shelf: &'s SkillSet, episode: &Episode, draft: &Draft) -> Result<Option<&'s Skill>> {
        let own = || shelf.skills.iter().filter(|skill| !skill.is_built_in() && skill.program().is_ok());
        if let Some(same) = own().find(|skill| skill.program().is_ok_and(|program| program.steps == draft.steps)) {
            return Ok(Some(same));
        }
        let is_akin = |skill: &&Skill| {
            skill.program().is_ok_and(|program| {
                let shared = draft
                    .steps
                    .iter()
                    .filter(|step| program.steps.iter().any(|old| old.label() == step.label()))
                    .count();
                let inputs = crate::base::protocol::parameters(&program.input).count();
                2 * shared > draft.steps.len().max(program.steps.len()) && inputs == draft.input.len()
            })
        };
        let best = self.agent.skills.scores(own().filter(is_akin), &episode.request)?;
        Ok(best.first().filter(|best| best.score >= NEAR_DUPLICATE).map(|best| best.skill))
    }

    /// Drafts, proves and asks. The inner result is what to say, or why there is no skill.
    fn make_skill(
        self,
        session: &Session,
        episode: &Episode,
        occasion: &str,
        wish: Option<(&SaveSkill, bool)>,
        cancel: &Cancel,
        channel: &mut dyn Channel,
    ) -> Result<Result<String, String>> {
        let files: KeptFiles = self.agent.store.episode_files(episode.id)?;
        let draft = match Draft::of(episode, &files) {
            Ok(draft) => draft,
            Err(cause) => return Ok(Err(format!("{cause:#}"))),
        };
        let named = wish.and_then(|wish| wish.0.name.as_ref()).map(|name| name.trim().replace(' ', "_"));
        let (shelf, wanted) = (self.agent.skills.load()?, named.as_deref().filter(|name| !name.is_empty()));
        let twin = match wanted {
            Some(name) => shelf.get(name).filter(|skill| skill.program().is_ok()),
            None => self.twin(&shelf, episode, &draft)?,
        };
        let source = Use {
            session: episode.session.clone(),
            request: one_line(&episode.request, 1000),
            input: draft.input.clone().into(),
            ..Use::default()
        };
        let is_same = twin.is_some_and(|twin| twin.program().is_ok_and(|program| program.steps == draft.steps));
        match twin {
            Some(twin) if is_same && twin.state == SkillState::Active => {
                self.agent.store.add_use(&twin.name, &source)?;
                return Ok(Err(format!("{} does that already, and now knows this wording too", twin.name)));
            }
            // What the user has turned down, or has yet to decide, is not brought up again.
            Some(twin)
                if wish.is_none()
                    && (is_same || twin.state == SkillState::Archived || self.was_offered(twin, &draft)?) =>
            {
                return Ok(Err(String::new()));
            }
            _ => {}
        }
        let name = match twin {
            Some(twin) => twin.name.clone(),
            None => {
                let name = wanted.map_or_else(|| self.name_for(&draft, cancel), |name| Ok(head(name, 60).into()))?;
                let mut names = (1..).map(|n| if n == 1 { name.clone() } else { format!("{name}_{n}") });
                names.find(|name| shelf.get(name).is_none()).unwrap_or_default()
            }
        };
        let description = self.description(&draft, wish.is_some_and(|(_, is_alone)| !is_alone), cancel)?;
        let (episodes, cases): (Vec<_>, Vec<_>) = self.alike(&episode.request)?.into_iter().unzip();
        let mut sessions: Vec<_> = episodes.iter().map(|episode| &episode.session).collect();
        sessions.dedup();
        let written = |test: &str| {
            let date = jiff::ZonedDateTime::now().date().to_string();
            let learned =
                json!({ "from": occasion, "sessions": sessions, "model": session.model, "date": date, "test": test });
            draft.text(&name, &description, &episode.request, learned)
        };
        let candidate = match self.agent.skills.drafted(&written("none")?) {
            Ok(candidate) => candidate,
            Err(cause) => return Ok(Err(format!("{cause:#}"))),
        };
        let cases: Vec<_> =
            cases.into_iter().chain(twin.map(Skill::cases).transpose()?.into_iter().flatten()).collect();
        let report = self.try_on(&candidate, &cases, cancel, channel)?;
        if !report.is_proof() {
            return Ok(Err(format!("the draft failed its replay: it {report}")));
        }
        let (text, note) = (written(&format!("replay {report}"))?, format!("learned from {occasion}; replay {report}"));
        let skill = match twin {
            Some(twin) if is_same => twin.clone(),
            Some(twin) => self.agent.skills.propose(twin, &text, &note).map(|_| twin.clone())?,
            None => self.agent.skills.create(&name, &text, &note)?,
        };
        self.agent.store.add_use(&name, &source)?;
        let what = if twin.is_some() && !is_same { "a change to the skill" } else { "the skill" };
        let drafted = format!("Drafted {what} {name}, with {}; its replay {report}.", count(draft.steps.len(), "step"));
        Ok(Ok(format!("{drafted} {}", self.offer(&session.id, &skill, wish.is_some_and(|wish| wish.1), channel)?)))
    }

    fn was_offered(self, skill: &Skill, draft: &Draft) -> Result<bool> {
        let texts = self
            .agent
            .store
            .versions(&skill.name)?
            .into_iter()
            .filter_map(|version| self.agent.skills.text_of(&skill.name, version.number).ok());
        Ok(texts
            .filter_map(|text| self.agent.skills.drafted(&text).ok())
            .any(|old| old.program().is_ok_and(|program| program.steps == draft.steps)))
    }

    /// Asks whether a draft or a change is to be active, and gives what came of that.
    /// With approvals off, only a new skill that the user has asked for goes unasked.
    pub(super) fn offer(
        self,
        session: &str,
        skill: &Skill,
        is_wished: bool,
        channel: &mut dyn Channel,
    ) -> Result<String> {
        let (name, gate) = (&skill.name, &self.agent.cx.gate);
        let proposed = self
            .agent
            .skills
            .proposal(skill)?
            .map(|version| self.agent.skills.text_of(name, version.number))
            .transpose()?;
        let later = format!(
            "It is not in use yet. `hestia skill show {name}` shows it, and `hestia skill approve {name}` makes it active."
        );
        if gate.settings().mode == ApprovalMode::Off && (!is_wished || proposed.is_some()) {
            return Ok(later);
        }
        let before = proposed.as_ref().map(|_| skill.text.clone());
        let effects =
            [Effect::Skill { name: name.clone(), before, after: proposed.clone().unwrap_or(skill.text.clone()) }];
        let survey = gate.survey(&effects);
        let decision = gate.judge(&survey, &effects, &Case { session, ..Case::default() }, channel)?;
        let call = ToolCall { id: String::new(), name: "activate".into(), arguments: json!({ "path": name }) };
        self.agent.executor().record(session, &call, &survey, &decision, channel)?;
        Ok(match decision.verdict {
            Verdict::Allow => self
                .agent
                .skills
                .activate(skill)
                .map(|()| format!("It is active: ask in your own words, or type /{name}."))?,
            Verdict::Hold => later,
            Verdict::Block if self.agent.skills.decline(skill)? => "The skill stays as it was.".into(),
            Verdict::Block => self
                .agent
                .store
                .set_skill_state(name, SkillState::Archived)
                .map(|()| "It is archived, and will not be used.".into())?,
        })
    }

    /// `hestia skill approve`. What Hestia has written is replayed first, and the report is given.
    pub fn approve_skill(self, skill: &Skill, cancel: &Cancel, channel: &mut dyn Channel) -> Result<Option<Report>> {
        let (name, proposal) = (&skill.name, self.agent.skills.proposal(skill)?);
        let new = proposal
            .map(|version| self.agent.skills.revised(skill, &self.agent.skills.text_of(name, version.number)?))
            .transpose()?;
        let new = new.as_ref().unwrap_or(skill);
        let report = new.learned.as_ref().map(|_| self.test_skill(new, cancel, channel)).transpose()?;
        if let Some(report) = report.as_ref().filter(|report| !report.is_proof()) {
            bail!(
                "{name} is not activated: its replay {report}. Correct {}, or run `hestia skill evolve {name}`",
                skill.path.display()
            );
        }
        self.agent.skills.activate(skill).map(|()| report)
    }
}
