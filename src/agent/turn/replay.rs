//! Trying a skill on a copy of a task's starting state. What would reach outside comes from the record.

use std::path::{Component, Path};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use super::calls::Scope;
use super::skill_steps::SkillRun;
use super::{AgentRole, Ask, Learner, Origin, Turn, recording};
use crate::agent::skills::{Body, Case, Draft, Report, Skill, Trial, shape};
use crate::base::os::{self, Resolved};
use crate::base::protocol::{Access, Action, Cancel, Channel, Consent, Effect, Event, Permit, Proposal, ToolCall};
use crate::base::store::{Episode, Session};
use crate::safety::sandbox::{self, Ending};
use crate::safety::undo::Checkpoints;

/// A skill is proved on this many of the latest tasks like its own.
const REPLAYED: usize = 3;
const SIMILAR: f32 = 0.55;
/// Tools whose results depend on more than the workspace.
const UNREPEATABLE: [&str; 8] =
    ["memory", "recall", "todo", "library_search", "clarify", "delegate_task", "process", "web_search"];

struct Nobody;

impl Channel for Nobody {
    fn show(&mut self, _: Event) {}

    fn approve(&mut self, _: &Proposal) -> Option<Consent> {
        None
    }
}

fn lay_out(case: &Case, root: &Path) -> Result<()> {
    std::fs::create_dir_all(root)?;
    for (name, kept, bytes) in case.files.iter().filter_map(|(name, kept)| Some((name, kept, kept.before.as_ref()?))) {
        ensure!(
            Path::new(name).components().all(|part| matches!(part, Component::Normal(_))),
            "{name} is not inside the case's folder"
        );
        let path = root.join(name);
        std::fs::create_dir_all(if name.ends_with('/') { &path } else { path.parent().unwrap_or(root) })?;
        if !name.ends_with('/') {
            std::fs::write(&path, bytes)?;
            os::set_mode(&path, kept.mode | 0o400)?;
        }
    }
    Ok(())
}

impl<'a> Learner<'a> {
    /// In a rehearsal, the result of a call that may not really be made.
    pub(super) fn recorded(self, call: &ToolCall, action: Option<&Action>) -> Option<Result<String>> {
        let AgentRole::Rehearsal(case) = &self.agent.role else { return None };
        let effects = action.map_or(&[][..], |action| &action.effects);
        let is_outside = UNREPEATABLE.contains(&call.name.as_str())
            || ["mcp_", "browser_", "send_"].iter().any(|start| call.name.starts_with(start))
            || effects.contains(&Effect::Linger)
            || self.agent.cx.gate.survey(effects).reaches_out();
        // A command may be quoted in another way than it was.
        let key = |call: &ToolCall| call.arguments.to_string().replace(['\'', '"', '\\'], "");
        let is_same =
            |other: &ToolCall| other.name == call.name && (key(other) == key(call) || other.arguments["url"] == "*");
        let same = case.record.iter().filter(|recorded| is_same(&recorded.call));
        match same.max_by_key(|recorded| (recorded.result.is_ok(), recorded.call.arguments["url"] != "*")) {
            _ if !is_outside => None,
            Some(recorded) => Some(recorded.result.clone().map_err(|cause| anyhow!(cause))),
            None if case.is_live && ["http_get", "web_fetch"].contains(&call.name.as_str()) => None,
            None => {
                Some(Err(anyhow!("{} reaches outside the folder, and the record has no such call", call.summary())))
            }
        }
    }

    fn rehearse(self, skill: &Skill, case: &Case, cancel: &Cancel) -> Result<Trial> {
        let scratch = tempfile::Builder::new().prefix("hestia-").tempdir()?;
        let root = scratch.path().resolved()?.join("work");
        lay_out(case, &root)?;
        if let Some(setup) = &case.setup {
            let access = Access { network: false, ..self.agent.cx.gate.settings().for_server(Vec::new()) };
            let permit = Permit {
                access: Access { writable: vec![root.clone()], ..access },
                time: self.agent.settings.timeout(),
                cancel: cancel.clone(),
                whole: true,
            };
            let (output, ending) = sandbox::run(setup, &root, &permit)?;
            ensure!(ending == Ending::Exited(Some(0)), "the setup of {} failed: {output}", case.name);
        }
        let cx = Arc::new(self.agent.cx.elsewhere(&root, scratch.path())?);
        let mut agent =
            self.agent.another(cx, self.agent.settings.tools.clone(), AgentRole::Rehearsal(Box::new(case.clone())))?;
        agent.checkpoints =
            Checkpoints { folder: scratch.path().join("undo"), workspace: root.clone(), ..agent.checkpoints };
        let (ask, mut turn) =
            (Ask { text: case.request.clone(), cancel: cancel.clone(), ..Ask::default() }, Turn::default());
        let (mut run, mut shelf) = (SkillRun::direct(&skill.name, case.input.clone()), self.agent.skills.load()?);
        shelf.skills.retain(|other| other.name != skill.name);
        let output = match skill.body {
            Body::Steps(_) => {
                let origin = Origin {
                    session: "replay".into(),
                    said: vec![case.request.clone(), case.input.to_string()],
                    ..Origin::default()
                };
                let mut scope = Scope { origin, ask: &ask, turn: &mut turn, channel: &mut Nobody, allowed: None };
                agent
                    .executor()
                    .run_steps(skill, &mut run, &shelf, &mut scope)
                    .map(|_| run.output.take().unwrap_or_default())
            }
            Body::Guide(_) => {
                ensure!(!ask.text.is_empty(), "{} needs a request, since the skill has no steps", case.name);
                let ask = Ask { following: Some(Box::new(skill.clone())), ..ask };
                let turn = agent.turn(&mut Session { id: "replay".into(), ..Session::default() }, &ask, &mut Nobody);
                turn.error.map_or(Ok(Value::from(turn.answer)), Err)
            }
        };
        ensure!(!cancel.is_set(), crate::inference::side_query::Cancelled);
        let paths = recording::walk(&root).chain(case.files.keys().map(|name| root.join(name)));
        let read =
            |path: std::path::PathBuf| Some((os::slashed(path.strip_prefix(&root).ok()?), std::fs::read(&path).ok()?));
        Ok(Trial {
            output,
            result: run.last_result().to_owned(),
            used_model: run.used_model,
            files: paths.filter_map(read).collect(),
        })
    }

    pub(super) fn try_on(
        self,
        skill: &Skill,
        cases: &[Case],
        cancel: &Cancel,
        channel: &mut dyn Channel,
    ) -> Result<Report> {
        let asks_model =
            |step: &crate::agent::skills::Step| ["llm", "llm_summarize", "summarize"].contains(&step.label());
        if !cases.is_empty() && skill.program().map_or(true, |program| program.steps.iter().any(asks_model)) {
            self.agent.model.wake(&mut |event| channel.show(event))?;
        }
        let mut report = Report::default();
        for (done, case) in cases.iter().enumerate() {
            channel.show(Event::Progress { label: "Replaying", done, total: cases.len() });
            report
                .add(case, &self.rehearse(skill, case, cancel).with_context(|| format!("Cannot try {}", skill.name))?);
        }
        Ok(report)
    }

    /// The latest tasks that went well and are of the kind that `request` was, each with its draft.
    pub(super) fn alike(self, request: &str) -> Result<Vec<(Episode, Case)>> {
        let mut episodes = self.agent.records().episodes()?;
        episodes.retain(|episode| episode.succeeded && episode.skill.is_none());
        let Some(source) = episodes.iter().find(|episode| episode.request == request).cloned() else {
            return Ok(Vec::new());
        };
        episodes.retain(|episode| shape(episode) == shape(&source));
        let gists: Vec<_> = episodes.iter().map(|episode| crate::agent::skills::gist(&episode.request)).collect();
        let (likeness, mut found) = (self.agent.skills.likeness(request, &gists)?, Vec::new());
        let inputs = |draft: &Draft| draft.input.keys().cloned().collect::<std::collections::BTreeSet<_>>();
        let wanted =
            Draft::of(&source, &self.agent.records().episode_files(source.id)?).map(|draft| inputs(&draft)).ok();
        for (episode, _) in
            episodes.into_iter().zip(likeness).filter(|(episode, near)| *near >= SIMILAR || episode.id == source.id)
        {
            let files = self.agent.records().episode_files(episode.id)?;
            if let Some(draft) =
                Draft::of(&episode, &files).ok().filter(|draft| Some(inputs(draft)) == wanted && found.len() < REPLAYED)
            {
                let case = Case::recorded(&episode, draft.input.into(), files, Some(&draft.last));
                found.push((episode, case));
            }
        }
        Ok(found)
    }

    /// What a skill has to pass: its `test.yaml`, and for a learned one the tasks like the one that it comes from.
    pub(super) fn cases(self, skill: &Skill) -> Result<Vec<Case>> {
        let recorded = skill.taught_by().map(|request| self.alike(request)).transpose()?.into_iter().flatten();
        Ok(skill.cases()?.into_iter().chain(recorded.map(|(_, case)| case)).collect())
    }

    /// Its own latest runs that went well, and those that did not.
    pub(super) fn past_runs(self, skill: &Skill) -> Result<Vec<Case>> {
        let (episodes, mut cases) = (self.agent.records().episodes()?, Vec::new());
        for succeeded in [true, false] {
            let own = episodes.iter().filter(|episode| episode.succeeded == succeeded && episode.unkept.is_none());
            for (episode, (_, input)) in
                own.filter_map(|one| Some((one, one.skill.as_ref().filter(|run| run.0 == skill.name)?))).take(REPLAYED)
            {
                let last = episode.calls.last().and_then(|recorded| recorded.result.as_deref().ok());
                cases.push(Case::recorded(
                    episode,
                    input.clone(),
                    self.agent.records().episode_files(episode.id)?,
                    last,
                ));
            }
        }
        Ok(cases)
    }

    /// `hestia skill test`.
    pub fn test_skill(self, skill: &Skill, cancel: &Cancel, channel: &mut dyn Channel) -> Result<Report> {
        let cases = self.cases(skill)?;
        let advice = if skill.learned.is_some() {
            "the tasks that it was learned from are no longer kept"
        } else {
            "it has no test.yaml"
        };
        ensure!(
            !cases.is_empty(),
            "{} has no cases: {advice}. Write a test.yaml in {}",
            skill.name,
            skill.folder().display()
        );
        self.try_on(skill, &cases, cancel, channel)
    }
}
