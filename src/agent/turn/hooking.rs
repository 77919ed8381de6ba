//! When a turn runs the user's hooks, and what it makes of their answers.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Agent, Turn};
use crate::agent::hooks::{Hooks, IN_WORKSPACE, Moment};
use crate::base::protocol::{Cancel, Event, Sink, ToolCall};

impl Agent {
    fn hooks(&self) -> Result<Hooks> {
        match self.is_rehearsal() {
            true => Ok(Hooks::default()),
            false => Hooks::load(&self.paths, self.cx.workspace.root(), self.records(), false),
        }
    }

    fn run_hooks(&self, moment: Moment, session: &str, mut facts: Value, cancel: &Cancel) -> Result<Option<String>> {
        let (hooks, workspace) = (self.hooks()?, self.cx.workspace.root());
        if hooks.all.is_empty() {
            return Ok(None);
        }
        (facts["event"], facts["session"], facts["workspace"]) =
            (json!(moment), json!(session), json!(workspace.to_string_lossy()));
        let said = hooks.run(&facts, workspace, &self.cx.gate.settings().for_server(Vec::new()), cancel)?;
        Ok(said.map(|text| self.mask.sure(&text)))
    }

    pub(super) fn tell_of_untrusted_hooks(&self, sink: Sink) -> Result<()> {
        let text = format!("The hooks in {IN_WORKSPACE} do not run until you have read and trusted them, with /hooks.");
        if self.hooks()?.untrusted.is_some() {
            sink(Event::Notice(text));
        }
        Ok(())
    }

    /// Why a hook refuses a call, if one does.
    pub(super) fn before_tool(&self, session: &str, call: &ToolCall, cancel: &Cancel) -> Result<Option<String>> {
        self.run_hooks(Moment::BeforeTool, session, json!({ "tool": call.name, "arguments": call.arguments }), cancel)
    }

    /// Adds any hook's complaint to the result of a call that has run.
    pub(super) fn after_tool(
        &self,
        session: &str,
        call: &ToolCall,
        (is_ok, result): (bool, &mut String),
        cancel: &Cancel,
    ) -> Result<()> {
        let outcome = if is_ok { "ok" } else { "error" };
        let facts = json!({ "tool": call.name, "arguments": call.arguments, "outcome": outcome, "result": result });
        if let Some(cause) = self.run_hooks(Moment::AfterTool, session, facts, cancel)? {
            *result += &self.prompts.phrase("hook_said", json!({ "cause": cause }))?;
        }
        Ok(())
    }

    /// It runs after a turn that was stopped, too.
    pub(super) fn at_turn_end(&self, session: &str, turn: &Turn, sink: Sink) {
        let facts = json!({ "answer": turn.answer, "stop": turn.stop });
        let said = self.run_hooks(Moment::TurnEnd, session, facts, &Cancel::default());
        if let Some(cause) = said.unwrap_or_else(|error| Some(format!("{error:#}"))) {
            sink(Event::Notice(format!("A hook at the turn's end failed: {cause}")));
        }
    }
}
