//! Taking the parts of a request one at a time, each with the few calls that fit it.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::look;
use super::route::Route;
use crate::agent::Agent;
use crate::protocol::{CallShape, Outcome, Scene, Step};

/// How often a failing script is edited and run again.
const REPAIRS: usize = 2;

/// It is stored with a held action, so fields may only be added.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Stage {
    tools: Vec<String>,
    changes: bool,
    scene: Scene,
    /// For a run: how many times a failure may be answered with an edit.
    repairs: usize,
    retried: bool,
}

impl Stage {
    pub fn new(route: &Route, scene: &Scene) -> Self {
        Self { tools: route.tools.clone(), changes: route.changes, scene: scene.clone(), repairs: 0, retried: false }
    }

    pub fn reading(name: &str) -> Self {
        Self {
            tools: vec!["read_file".into()],
            scene: Scene { files: vec![name.to_owned()], ..Scene::default() },
            ..Self::default()
        }
    }

    /// Runs a script, and while it fails, edits it and runs it again.
    pub fn repair(self) -> Self {
        Self { tools: vec!["terminal".into()], repairs: REPAIRS, ..self }
    }

    /// The calls of the first tool that has any.
    fn shapes(&self, agent: &Agent, steps: &[Step]) -> Vec<CallShape> {
        let scene = Scene { steps: steps.to_vec(), ..self.scene.clone() };
        let tools = self.tools.iter().filter_map(|name| agent.tool(name));
        tools.map(|tool| tool.ground(&scene)).find(|shapes| !shapes.is_empty()).unwrap_or_default()
    }

    /// Takes note of the files that earlier parts have made or moved.
    fn catch_up(&mut self, agent: &Agent) {
        let exists = |name: &String| agent.desk.locate(name).is_ok();
        let (made, missing): (Vec<_>, _) = self.scene.new_paths.drain(..).partition(exists);
        self.scene.named |= !made.is_empty();
        self.scene.new_paths = missing;
        self.scene.files = look::distinct(made.into_iter().chain(self.scene.files.drain(..)).filter(exists));
    }
}

#[derive(Default)]
pub struct Stages {
    pub waiting: VecDeque<Stage>,
    /// The parts that should have changed something, and were not carried out.
    pub unmade: Vec<String>,
    pub failed: bool,
    /// How many steps have been taken into account.
    seen: usize,
    /// Whether the model had any say in the call last offered.
    had_choice: bool,
}

impl Stages {
    pub fn new(waiting: VecDeque<Stage>) -> Self {
        Self { waiting, ..Self::default() }
    }

    pub fn changes(&self) -> bool {
        self.waiting.iter().any(|stage| stage.changes)
    }

    /// Whether the turn begins with a call.
    pub fn acts(&self, agent: &Agent) -> bool {
        self.waiting.front().is_some_and(|stage| !stage.shapes(agent, &[]).is_empty())
    }

    /// The calls of which one has to be made now, or none if it is time to answer.
    pub fn next(&mut self, agent: &Agent, steps: &[Step]) -> Vec<CallShape> {
        if let Some(step) = steps.get(std::mem::replace(&mut self.seen, steps.len())) {
            self.account_for(step);
        }
        while let Some(stage) = self.waiting.front_mut() {
            if stage.scene.done.is_empty() && !steps.is_empty() {
                stage.catch_up(agent);
            }
            let shapes = stage.shapes(agent, steps);
            if !shapes.is_empty() {
                self.had_choice =
                    shapes.len() > 1 || shapes[0].arguments.values().any(|schema| schema.get("const").is_none());
                return shapes;
            }
            if stage.changes && stage.scene.done.is_empty() {
                self.give_up(0);
            }
            self.waiting.pop_front();
        }
        Vec::new()
    }

    fn account_for(&mut self, step: &Step) {
        let Some(stage) = self.waiting.front_mut() else { return };
        let edit = Stage { tools: vec!["edit_file".into()], repairs: 0, ..stage.clone() };
        match step.outcome {
            // A script that runs may still do the wrong thing.
            Outcome::Ok if stage.repairs == REPAIRS => {
                stage.repairs = 0;
                self.waiting.push_front(edit);
            }
            Outcome::Ok => {
                stage.scene.done.push(step.call.arguments.clone());
                stage.tools = vec![step.call.name.clone()];
            }
            Outcome::Error if stage.repairs > 0 => {
                stage.repairs -= 1;
                self.waiting.push_front(edit);
            }
            // A command's failure is itself the news, and running it again could do harm.
            Outcome::Error if !stage.retried && self.had_choice && step.call.name != "terminal" => stage.retried = true,
            _ => {
                self.failed = true;
                self.give_up(1);
            }
        }
    }

    /// Later parts may rest on an earlier one, so they go with it.
    fn give_up(&mut self, skip: usize) {
        let dropped = self.waiting.drain(..).skip(skip).filter(|stage| stage.changes).map(|stage| stage.scene.request);
        self.unmade = look::distinct(std::mem::take(&mut self.unmade).into_iter().chain(dropped));
    }
}
