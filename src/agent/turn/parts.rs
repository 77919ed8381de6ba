//! The parts of an agent. Each borrows it for one job.

use super::Agent;

/// What the model sees of a session, within its window.
#[derive(Clone, Copy)]
pub struct History<'a> {
    pub(super) agent: &'a Agent,
}

/// Runs calls: through the gate, by a skill, or by sub-agents.
#[derive(Clone, Copy)]
pub struct Executor<'a> {
    pub(super) agent: &'a Agent,
}

/// Drafts skills from tasks, proves them and improves them.
#[derive(Clone, Copy)]
pub struct Learner<'a> {
    pub(super) agent: &'a Agent,
}

/// What memory gets from a turn, and the work of a pause.
#[derive(Clone, Copy)]
pub struct MemoryWork<'a> {
    pub(super) agent: &'a Agent,
}

/// Answers a long question from the library.
#[derive(Clone, Copy)]
pub struct Researcher<'a> {
    pub(super) agent: &'a Agent,
}

impl Agent {
    pub fn history(&self) -> History<'_> {
        History { agent: self }
    }

    pub fn executor(&self) -> Executor<'_> {
        Executor { agent: self }
    }

    pub fn learner(&self) -> Learner<'_> {
        Learner { agent: self }
    }

    pub fn memory_work(&self) -> MemoryWork<'_> {
        MemoryWork { agent: self }
    }

    pub fn researcher(&self) -> Researcher<'_> {
        Researcher { agent: self }
    }
}
