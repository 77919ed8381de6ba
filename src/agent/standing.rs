//! The agents that work for the user's own: sub-agents and rehearsals.

use std::sync::Arc;

use anyhow::Result;

use super::{Agent, Origin};
use crate::config;
use crate::skills::Case;
use crate::store::Store;
use crate::tools::Desk;

#[derive(Default)]
pub enum Standing {
    /// It talks with the user.
    #[default]
    Own,
    /// A sub-agent.
    Helper(Origin),
    /// It tries a skill on a throwaway folder.
    Rehearsal(Box<Case>),
}

impl Agent {
    pub(super) fn is_own(&self) -> bool {
        matches!(self.standing, Standing::Own)
    }

    pub(super) fn is_rehearsal(&self) -> bool {
        matches!(self.standing, Standing::Rehearsal(_))
    }

    /// The profile's database. That of `store` is a throwaway for a sub-agent or a rehearsal.
    pub(super) fn records(&self) -> &Store {
        &self.skills.store
    }

    /// An agent on the same model, whose conversation is not kept.
    pub(super) fn another(&self, desk: Arc<Desk>, tool_settings: config::Tools, standing: Standing) -> Result<Self> {
        Ok(Self {
            model: Box::new(self.model.fork()),
            tools: crate::tools::enabled(&desk, &tool_settings),
            prompts: self.prompts.clone(),
            store: Arc::new(Store::in_memory()?),
            compression: self.compression.clone(),
            summariser: None,
            budget: self.budget.clone(),
            has_temperature: self.has_temperature,
            timeout: self.timeout,
            checkpoints: self.checkpoints.clone(),
            mask: self.mask.clone(),
            skills: self.skills.clone(),
            mcp: self.mcp.clone(),
            desk,
            tool_settings,
            standing,
            paths: self.paths.clone(),
            sweeper: None,
        })
    }
}
