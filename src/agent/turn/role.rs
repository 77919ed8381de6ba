//! The agents that work for the user's own: sub-agents and rehearsals.

use std::sync::Arc;

use anyhow::Result;

use super::{Agent, Origin};
use crate::agent::skills::Case;
use crate::agent::tools::ToolContext;
use crate::base::config;
use crate::base::store::Store;

#[derive(Default)]
pub enum AgentRole {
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
        matches!(self.role, AgentRole::Own)
    }

    pub(super) fn is_rehearsal(&self) -> bool {
        matches!(self.role, AgentRole::Rehearsal(_))
    }

    /// The profile's database. That of `store` is a throwaway for a sub-agent or a rehearsal.
    pub(super) fn records(&self) -> &Store {
        &self.skills.store
    }

    /// An agent on the same model, whose conversation is not kept.
    pub(super) fn another(&self, cx: Arc<ToolContext>, tool_settings: config::Tools, role: AgentRole) -> Result<Self> {
        Ok(Self {
            model: Box::new(self.model.fork()),
            tools: crate::agent::tools::enabled(&cx, &tool_settings),
            prompts: self.prompts.clone(),
            store: Arc::new(Store::in_memory()?),
            settings: super::Settings { tools: tool_settings, ..self.settings.clone() },
            summariser: None,
            checkpoints: self.checkpoints.clone(),
            mask: self.mask.clone(),
            skills: self.skills.clone(),
            mcp: self.mcp.clone(),
            cx,
            role,
            paths: self.paths.clone(),
            sweeper: None,
        })
    }
}
