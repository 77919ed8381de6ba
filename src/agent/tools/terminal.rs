//! Shell commands, in the sandbox.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Arguments, ToolContext};
use crate::base::os::{self, powershell, quote};
use crate::base::protocol::{Action, Effect, Permit, Risk};
use crate::safety::sandbox::{self, Ending, Printed};

/// Run a shell command or a script in the folder.
#[derive(Deserialize, JsonSchema)]
pub struct Terminal {
    #[schemars(length(min = 1))]
    command: String,
    /// "high" asks the user first
    risk: Option<Risk>,
    /// Leave it out, unless for a server or a run of minutes
    #[serde(default)]
    background: bool,
}

/// Run Python code.
#[derive(Deserialize, JsonSchema)]
pub struct Python {
    #[schemars(length(min = 1))]
    code: String,
    /// For its stdin. JSON is parsed into `input`
    input: Option<String>,
}

fn execute(command: &str, cx: &ToolContext, permit: &Permit, input: Stdio) -> Result<String> {
    let (printed, root) = (Printed::default(), cx.workspace.root());
    let ending = sandbox::run_on(&cx.gate.settings().terminal, command, root, permit, input, &printed)?;
    report(ending, &printed, root, permit)
}

fn report(ending: Ending, printed: &Printed, root: &Path, permit: &Permit) -> Result<String> {
    let output = printed.text();
    ensure!(printed.is_whole() || !permit.whole, "it printed over 1 MB; have it write to a file, and read that");
    match (ending, output.trim_end()) {
        (Ending::Exited(Some(0)), "") if !permit.whole => Ok("The command printed nothing.".to_owned()),
        (Ending::Exited(Some(0)), output) => Ok(output.to_owned()),
        // Full paths in a traceback cost tokens and say nothing.
        (ending, output) => {
            bail!(
                "{}\n{}",
                ending.cause(permit),
                output.replace(&format!("{}{}", root.display(), std::path::MAIN_SEPARATOR), "")
            )
        }
    }
}

impl Arguments for Python {
    const NAME: &str = "python";

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        let is_json = self.input.as_ref().is_some_and(|input| serde_json::from_str::<IgnoredAny>(input).is_ok());
        let opening = if is_json { "import json, sys; input = inputs = json.load(sys.stdin)\n" } else { "" };
        let (cx, code) = (cx.clone(), format!("{opening}{}", self.code));
        let is_powershell = cx.gate.settings().terminal.is_powershell();
        let command = match is_powershell {
            true => format!("{} -c {}", os::PYTHON, powershell::quote(&code)),
            false => format!("python3 -c {}", quote(&code)),
        };
        let effects = vec![Effect::Run(command.clone(), Risk::Low)];
        let run = move |permit: &Permit| {
            let mut input = tempfile::tempfile()?;
            input.write_all(self.input.unwrap_or_default().as_bytes())?;
            input.rewind()?;
            if !is_powershell {
                return execute(&command, &cx, permit, input.into());
            }
            // Windows PowerShell would take the quotation marks out of an argument.
            let (program, printed) = (os::program(&[os::PYTHON.into(), "-c".into(), code]), Printed::default());
            let root = cx.workspace.root();
            report(sandbox::run_with(program, root, permit, input, &printed)?, &printed, root, permit)
        };
        Ok(Action { effects, run: Box::new(run) })
    }
}

impl Arguments for Terminal {
    const NAME: &str = "terminal";

    fn plan(self, cx: &Arc<ToolContext>) -> Result<Action> {
        let (cx, command) = (cx.clone(), self.command);
        let mut effects = vec![Effect::Run(command.clone(), self.risk.unwrap_or_default())];
        effects.extend(self.background.then_some(Effect::Linger));
        let run = move |permit: &Permit| match self.background {
            true => cx.processes.start(&cx, command, permit),
            false => execute(&command, &cx, permit, Stdio::null()),
        };
        Ok(Action { effects, run: Box::new(run) })
    }
}
