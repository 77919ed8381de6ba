//! The one gate: every action passes `judge` before it runs.

use crate::config::ApprovalMode;
use crate::protocol::{Channel, Effect, ToolCall};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Allow,
    /// A person said no.
    Refuse,
    /// It needs a person's consent, and nobody is there.
    Hold,
}

pub fn judge(mode: ApprovalMode, call: &ToolCall, effects: &[Effect], channel: &mut dyn Channel) -> Verdict {
    if effects.is_empty() || mode == ApprovalMode::Auto {
        return Verdict::Allow;
    }
    match channel.approve(call, effects) {
        Some(true) => Verdict::Allow,
        Some(false) => Verdict::Refuse,
        None => Verdict::Hold,
    }
}
