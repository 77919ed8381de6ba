//! `hestia approvals`.

use anyhow::{Context, Result};
use serde_json::json;

use super::screen::Screen;
use super::{Output, table};
use crate::agent::turn::HABIT;
use crate::app::App;
use crate::base::os::Resolved;
use crate::base::protocol::Channel;
use crate::base::store::{Audited, Held};
use crate::base::text::one_line;
use crate::safety::policy::{Case, Nobody, Operation, Rule, Rules, Ruling, Verdict};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say how a command would be judged in the current folder, without running it
    Check {
        #[arg(allow_hyphen_values = true)]
        command: String,
    },
    /// List the actions that are held
    List,
    /// Do a held action, and carry its task on
    Allow { id: String },
    /// Drop a held action
    Deny { id: String },
    /// Print the audit log
    Log {
        #[arg(long, value_name = "N", default_value_t = 50)]
        limit: u32,
    },
    /// List the rules, and those that Hestia proposes
    Rules,
    /// Add a rule
    Add {
        action: Ruling,
        operation: Operation,
        /// Such as '*.tmp', in quotes
        pattern: String,
        /// The folder that it holds in, and below
        #[arg(long, value_name = "DIR", default_value = ".")]
        folder: String,
    },
    /// Remove a rule, by its number
    Remove { number: usize },
    /// Accept a rule that Hestia proposes
    Accept { id: i64 },
}

fn check(app: &App, command: &str) -> Result<Output> {
    let (gate, survey) = app.survey(command)?;
    let decision = gate.judge(&survey, &[], &Case::default(), &mut Nobody)?;
    let fate = match decision.verdict {
        Verdict::Allow => "It would run without asking",
        Verdict::Hold => "It would need your approval",
        Verdict::Block => "It would be blocked",
    };
    let rule = if decision.rule.is_empty() { String::new() } else { format!(": {}", decision.rule) };
    Ok(Output {
        text: format!("{:?} risk: it {}.\n{fate}{rule}.", survey.risk(), survey.details().join(";\n  it ")),
        json: json!({ "risk": survey.risk(), "reason": survey.reason(), "verdict": decision.verdict, "rule": decision.rule, "details": survey.details() }),
    })
}

fn when(stamp: &str) -> String {
    stamp
        .parse::<jiff::Timestamp>()
        .map(|at| at.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %R").to_string())
        .unwrap_or_default()
}

fn list(held: &[Held]) -> Output {
    let shown = |held: &Held| {
        let (call, details) = (super::screen::call_line(&held.call), held.details.join(";\n  it "));
        let call = held.call.arguments["command"].as_str().map_or(call, |command| command.replace('\n', "\n    "));
        format!(
            "{}  {call}\n  It {details}.\n  Held {} in {}, for: {}\n\n",
            held.id,
            when(&held.time),
            held.workspace,
            one_line(&held.request, 100)
        )
    };
    let json = |held: &Held| {
        json!({
            "id": held.id, "time": held.time, "session": held.session, "workspace": held.workspace, "request": held.request,
            "tool": held.call.name, "arguments": held.call.arguments, "risk": held.risk, "reason": held.details.join("; "),
        })
    };
    let advice = if held.is_empty() {
        "No action is held."
    } else {
        "`hestia approvals allow ID` does one, and `deny ID` drops it."
    };
    Output { text: held.iter().map(shown).collect::<String>() + advice, json: held.iter().map(json).collect() }
}

fn log(entries: &[Audited]) -> Output {
    let row = |entry: &Audited| {
        let by = if entry.rule.is_empty() {
            entry.decided_by.clone()
        } else {
            format!("{}: {}", entry.decided_by, entry.rule)
        };
        vec![
            when(&entry.time),
            format!("{:?}", entry.risk).to_lowercase(),
            entry.verdict.clone(),
            one_line(&entry.action, 50),
            by,
        ]
    };
    let heading = ["TIME", "RISK", "VERDICT", "ACTION", "DECIDED BY"].map(String::from).into();
    let text = if entries.is_empty() {
        "No action yet.".into()
    } else {
        table(&[heading].into_iter().chain(entries.iter().map(row)).collect::<Vec<_>>())
    };
    Output { text, json: json!(entries) }
}

fn rules(file: &Rules, mut proposed: Vec<(i64, Rule)>) -> Result<Output> {
    let rules = file.load()?;
    proposed.retain(|(_, rule)| !rules.contains(rule));
    let lines = rules.iter().zip(1..).map(|(rule, number)| format!("{number}. {rule}\n"));
    let offers = proposed.iter().map(|(id, rule)| format!("Proposed: {rule} (`hestia approvals accept {id}`)\n"));
    let none =
        rules.is_empty().then(|| "No rules. `hestia approvals add allow delete '*.tmp'` would add one.\n".to_owned());
    let proposals: Vec<_> = proposed.iter().map(|(id, rule)| json!({ "id": id, "rule": rule })).collect();
    Ok(Output {
        text: lines.chain(none).chain(offers).collect(),
        json: json!({ "rules": rules, "proposed": proposals }),
    })
}

/// `Command::Allow` takes a turn, and so is `ask`'s to run.
pub fn run(app: &App, command: Command, screen: &mut Screen) -> Result<Output> {
    let (file, sink) = (Rules(app.paths.rules()), &mut |event| screen.show(event));
    match command {
        Command::Check { command } => return check(app, &command),
        Command::List | Command::Allow { .. } => return Ok(list(&app.store(sink)?.held()?)),
        Command::Log { limit } => return Ok(log(&app.store(sink)?.audited(limit)?)),
        Command::Deny { id } => {
            return Ok(Output {
                text: format!("Dropped {}.", app.deny(&id, sink)?.call.summary()),
                json: json!({ "denied": id }),
            });
        }
        Command::Rules => {}
        Command::Add { action, operation, pattern, folder } => {
            let folder = crate::base::config::expand_home(&folder)
                .resolved()
                .with_context(|| format!("Cannot use the folder {folder}"))?;
            file.add(&[Rule { action, operation, pattern, folder: folder.display().to_string() }])?;
        }
        Command::Remove { number } => file.remove(number)?,
        Command::Accept { id } => {
            let proposed = app.store(sink)?.habits::<Rule>(HABIT)?.into_iter().find(|(own, _)| *own == id);
            file.add(&[proposed
                .with_context(|| format!("No rule {id} is proposed. `hestia approvals rules` shows those that are."))?
                .1])?;
        }
    }
    rules(&file, app.store(sink)?.habits(HABIT)?)
}
