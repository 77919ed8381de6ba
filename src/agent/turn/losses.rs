//! Judging a program by what it has done, where its command did not tell.

use anyhow::Result;

use super::Executor;
use super::calls::Scope;
use super::gate::Failure;
use crate::base::protocol::{Effect, Outcome, Tool, ToolCall};
use crate::safety::policy::{Case, Nobody, Survey, Verdict};
use crate::safety::undo::Recorded;

/// A program that has changed files.
pub(super) struct Ran {
    pub effects: Vec<Effect>,
    pub survey: Survey,
    pub recorded: Recorded,
}

impl Executor<'_> {
    /// `None` if its result stands. Otherwise it has been taken back, and is run again only if the user agrees to the losses.
    pub(super) fn judge_losses(
        self,
        call: &ToolCall,
        Ran { effects, survey, recorded }: &Ran,
        tools: &[&dyn Tool],
        scope: &mut Scope,
    ) -> Result<Option<Result<String, Failure>>> {
        let (gate, checkpoints) = (&self.agent.cx.gate, &self.agent.checkpoints);
        let mut losses = checkpoints.losses(recorded)?;
        losses.retain(|(path, _)| !survey.foresees(path));
        if losses.is_empty() {
            return Ok(None);
        }
        let (origin, found) = (scope.origin.clone(), survey.of_losses(&losses));
        let case = Case { session: &origin.session, allowed: scope.allowed, ..Case::default() };
        let unasked = gate.judge(&found, effects, &case, &mut Nobody)?;
        if unasked.verdict == Verdict::Allow {
            return self.record(&origin.session, call, &found, &unasked, scope.channel).map(|()| None);
        }
        if let Err(error) = checkpoints.take_back(recorded) {
            let cause = format!("it {}, and could not be taken back ({error:#}); undo tries again", found.reason());
            return Ok(Some(Err((Outcome::Error, cause))));
        }
        // Rules go by what the files hold, and they are back now.
        let found = survey.of_losses(&losses);
        let decision = gate.judge(&found, effects, &case, scope.channel)?;
        self.record(&origin.session, call, &found, &decision, scope.channel)?;
        let details = [found.details(), survey.details()].concat();
        if let Some(failure) = self.refusal(call, &decision, (&found, details.clone()), scope.turn)? {
            return Ok(Some(Err(failure)));
        }
        let Scope { ask, turn, channel, .. } = scope;
        let mut again = Scope { origin, ask, turn, channel: *channel, allowed: Some(&details) };
        Ok(self.execute(std::slice::from_ref(call), tools, &mut again)?.pop())
    }
}
