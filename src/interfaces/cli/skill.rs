//! `hestia skill`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::ask::Prepared;
use super::screen::Screen;
use super::{Output, Overrides, on_interrupt, table};
use crate::agent::skills::{Report, Skill, Skills, Stats, describe_inputs, name_by_place};
use crate::agent::turn::{Agent, Ask};
use crate::app::App;
use crate::base::protocol::{Channel, Event};
use crate::base::store::{Session, SkillState};
use crate::base::text::{count, one_line};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the skills, and any file that is broken
    List,
    /// Print a skill, how it has fared, and any change that waits
    Show { name: String },
    /// Copy in a .yaml file, a skill's folder or a folder of skills, and make them active
    Add { path: PathBuf },
    /// Run a skill of steps in the current folder
    Run(Run),
    /// Run a skill's cases, each in a throwaway folder
    Test(WithModel),
    /// Show the skills that a request is near enough to
    Match {
        text: String,
        /// Also those under their thresholds
        #[arg(long)]
        all: bool,
    },
    /// Rate a skill's last run, from 1 to 5
    Rate {
        name: String,
        #[arg(value_parser = clap::value_parser!(u8).range(1..=5))]
        rating: u8,
    },
    /// Make a draft active, or apply the change that waits
    Approve(WithModel),
    /// Drop the change that waits
    Reject { name: String },
    /// Stop using a skill, and keep its files
    Archive { name: String },
    /// List a skill's versions, each with what it changed
    History { name: String },
    /// Bring back a version, by default the one before this
    Rollback { name: String, version: Option<u32> },
    /// Report skills that are duplicate, vague, stale, failing or broken
    Audit,
    /// Reflect on a skill's failures, and propose a change that does better
    Evolve {
        /// Without one, each skill that has been failing
        name: Option<String>,
        #[command(flatten)]
        overrides: Overrides,
    },
    /// Make the index by which requests find skills anew
    Rebuild,
}

#[derive(clap::Args)]
pub struct WithModel {
    name: String,
    #[command(flatten)]
    overrides: Overrides,
}

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    skill: WithModel,
    /// Its input, as a JSON object
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = object)]
    input: Value,
}

fn object(text: &str) -> Result<Value, String> {
    serde_json::from_str(text)
        .map(Value::Object)
        .map_err(|error| format!(r#"give a JSON object, such as '{{"path": "a.txt"}}' ({error})"#))
}

/// An agent whose model is loaded only if a step needs it.
fn agent(app: &mut App, overrides: &Overrides, screen: &mut Screen) -> Result<(Agent, String)> {
    overrides.apply(app);
    app.loads_on_demand = true;
    app.agent(overrides.model.as_deref(), &mut |event| screen.show(event))
}

pub fn start(mut app: App, Run { skill, input }: &Run, screen: &mut Screen) -> Result<Prepared> {
    let (agent, model) = agent(&mut app, &skill.overrides, screen)?;
    agent.skills.load()?.runnable(&skill.name)?.program()?;
    let session = Session::begin(agent.cx.workspace.root().display().to_string(), model, String::new());
    let ask =
        Ask { skill: Some(skill.name.clone()), text: input.to_string(), cancel: on_interrupt()?, ..Ask::default() };
    Ok(Prepared { app, agent, session, ask })
}

fn facts(skills: &Skills, skill: &Skill) -> Result<Value> {
    Ok(json!({
        "name": skill.name, "version": skills.version(skill)?, "state": skill.state,
        "kind": if skill.program().is_ok() { "steps" } else { "instructions" }, "origin": skill.origin(),
        "description": skill.description, "path": (!skill.is_built_in()).then_some(&skill.path),
        "proposed": skills.proposal(skill)?.map(|version| version.number), "error": skill.needs.lacking(),
    }))
}

fn word(value: &Value) -> String {
    crate::agent::skills::shown(value)
}

pub fn list(skills: &Skills) -> Result<Output> {
    let shelf = skills.load()?;
    let mut all = shelf.skills.iter().map(|skill| facts(skills, skill)).collect::<Result<Vec<_>>>()?;
    let row = |one: &Value| {
        let state = word(&one["state"]) + if one["proposed"].is_null() { "" } else { ", a change waits" };
        let about = one["error"].as_str().map_or(word(&one["description"]), |cause| format!("Not usable: {cause}"));
        vec![word(&one["name"]), format!("v{}", one["version"]), state, word(&one["origin"]), one_line(&about, 60)]
    };
    let mut text = table(&all.iter().map(row).collect::<Vec<_>>());
    for broken in &shelf.broken {
        text += &format!("Broken: {}\n", broken.error);
        all.push(json!({ "name": name_by_place(&broken.path), "version": 0, "state": SkillState::Draft, "path": broken.path, "error": broken.error }));
    }
    Ok(Output { json: all.into(), text })
}

fn diff(before: &str, after: &str) -> String {
    crate::base::text::line_diff(before, after, 5).unified_diff().context_radius(2).to_string()
}

fn show(skills: &Skills, skill: &Skill) -> Result<Output> {
    let (mut json, stats) = (facts(skills, skill)?, Stats::of(&skills.store.uses_of(&skill.name)?));
    let proposed = skills
        .proposal(skill)?
        .map(|version| skills.text_of(&skill.name, version.number).map(|text| diff(&skill.text, &text)))
        .transpose()?;
    let threshold = (f64::from(stats.threshold(skills.settings.threshold)) * 1e3).round() / 1e3;
    let runs = (stats.calls > 0).then(|| {
        format!("{}, {:.0}% failed, {:.1} s each", stats.calls, 100.0 * stats.error_rate, stats.mean_ms / 1e3)
    });
    let rows = [
        ("State", Some(format!("{}, version {}, {}", word(&json["state"]), json["version"], word(&json["origin"])))),
        ("File", json["path"].as_str().map(String::from)),
        ("Input", skill.program().ok().map(|program| describe_inputs(&program.input)).filter(|text| !text.is_empty())),
        ("Not usable", skill.needs.lacking()),
        ("Runs", runs),
        ("Rating", stats.rating.map(|rating| format!("{rating:.1}"))),
        ("Threshold", Some(threshold.to_string())),
    ];
    let rows: Vec<_> = rows.into_iter().filter_map(|(key, value)| Some(vec![key.to_owned(), value?])).collect();
    let waiting = proposed
        .as_ref()
        .map(|diff| format!("\nThis change waits for `hestia skill approve {0}` or `reject {0}`:\n{diff}", skill.name));
    let text = format!("{}\n{}{}", table(&rows), skill.text, waiting.unwrap_or_default());
    (json["text"], json["learned"], json["diff"]) = (json!(skill.text), json!(skill.learned), json!(proposed));
    (json["stats"], json["threshold"]) = (json!(stats), json!(threshold));
    Ok(Output { json, text })
}

fn history(skills: &Skills, skill: &Skill) -> Result<Output> {
    let (_, mut all, mut text, mut applied) = (skills.version(skill)?, Vec::new(), String::new(), None::<String>);
    for version in skills.store.versions(&skill.name)? {
        let own = skills.text_of(&skill.name, version.number).unwrap_or_default();
        let (mut json, change) =
            (json!(version), applied.as_ref().map(|before| diff(before, &own)).unwrap_or_default());
        let day = crate::base::text::day(&version.time).unwrap_or_default();
        text += &format!("Version {}, {day}, {}: {}\n{change}\n", version.number, word(&json["status"]), version.note);
        applied = if json["status"] == "applied" { Some(own) } else { applied };
        json["diff"] = change.into();
        all.push(json);
    }
    Ok(Output { json: all.into(), text })
}

fn matching(skills: &Skills, text: &str, all: bool) -> Result<Output> {
    let shelf = skills.load()?;
    let found = if all { skills.scores(shelf.skills.iter(), text)? } else { skills.matches(&shelf, text)? };
    let round = |value: f32| (f64::from(value) * 1e3).round() / 1e3;
    let rows: Vec<_> = found
        .iter()
        .map(|one| vec![one.skill.name.clone(), format!("{:.3}", one.score), format!("needs {:.3}", one.threshold)])
        .collect();
    Ok(Output {
        json: found
            .iter()
            .map(|one| json!({ "name": one.skill.name, "score": round(one.score), "threshold": round(one.threshold) }))
            .collect(),
        text: if rows.is_empty() { "No skill is near enough. --all shows every score.".into() } else { table(&rows) },
    })
}

fn tested(report: &Report) -> Output {
    let lines = report.cases.iter().map(|case| match &case.error {
        None => format!("✓ {}\n", case.name),
        Some(error) => format!("✗ {}: {error}\n", case.name),
    });
    let (passed, total) = (report.passed(), report.cases.len());
    Output {
        text: format!("{}{passed} of {total} passed.", lines.collect::<String>()),
        json: json!({ "passed": passed, "failed": total - passed, "total": total, "cases": report.cases }),
    }
}

fn evolve(agent: &Agent, name: Option<&str>, screen: &mut Screen) -> Result<Output> {
    let (shelf, uses, cancel) = (agent.skills.load()?, agent.store.uses()?, on_interrupt()?);
    let has_failed = |skill: &&Skill| {
        skill.state != SkillState::Archived
            && uses.get(&skill.name).is_some_and(|uses| Stats::of(uses).error_rate > 0.0)
    };
    let chosen = name.map_or_else(
        || Ok(shelf.skills.iter().filter(has_failed).collect()),
        |name| shelf.find(name).map(|skill| vec![skill]),
    )?;
    let (mut all, mut notes) = (Vec::new(), Vec::new());
    for skill in chosen {
        let evolved = agent.learner().evolve(skill, true, &cancel, screen)?;
        let mut json = json!(evolved);
        json["name"] = json!(skill.name);
        all.push(json);
        notes.push(evolved.note);
    }
    Ok(Output {
        json: all.into(),
        text: if notes.is_empty() { "No skill has been failing.".into() } else { notes.join("\n") },
    })
}

pub fn run(mut app: App, command: Command, json: bool) -> Result<ExitCode> {
    let mut screen = Screen::new(false);
    let skills = app
        .skills(matches!(command, Command::Match { .. } | Command::Audit | Command::Rebuild), &mut |event| {
            screen.show(event)
        })?;
    let (shelf, mut code) = (skills.load()?, ExitCode::SUCCESS);
    let now = |name: &str, text: String| anyhow::Ok(Output { json: facts(&skills, skills.load()?.find(name)?)?, text });
    let output = match command {
        Command::List => list(&skills)?,
        Command::Run(_) => unreachable!("it prints as `ask` does"),
        Command::Show { name } => show(&skills, shelf.find(&name)?)?,
        Command::History { name } => history(&skills, shelf.find(&name)?)?,
        Command::Match { text, all } => matching(&skills, &text, all)?,
        Command::Add { path } => {
            let added = skills.add(&path).context("Nothing was added")?;
            let shelf = skills.load()?;
            for skill in &added {
                let absent = skill
                    .calls()
                    .find(|name| shelf.get(name).is_none())
                    .map(|name| format!("it calls the skill {name}, which is not there"));
                skill.needs.lacking().or(absent).into_iter().for_each(|cause| {
                    screen.show(Event::Notice(format!("{} cannot be used yet: {cause}.", skill.name)))
                });
            }
            let mut all = added.iter().map(|skill| facts(&skills, skill)).collect::<Result<Vec<_>>>()?;
            let text = all
                .iter()
                .map(|one| format!("{} is active, as version {}.\n", word(&one["name"]), one["version"]))
                .collect();
            Output { json: if all.len() == 1 { all.remove(0) } else { all.into() }, text }
        }
        Command::Test(WithModel { name, overrides }) => {
            let report = agent(&mut app, &overrides, &mut screen)?.0.learner().test_skill(
                shelf.find(&name)?,
                &on_interrupt()?,
                &mut screen,
            )?;
            code = if report.passed() == report.cases.len() { code } else { ExitCode::FAILURE };
            tested(&report)
        }
        Command::Approve(WithModel { name, overrides }) => {
            let report = agent(&mut app, &overrides, &mut screen)?.0.learner().approve_skill(
                shelf.find(&name)?,
                &on_interrupt()?,
                &mut screen,
            )?;
            now(
                &name,
                format!(
                    "{name} is active.{}",
                    report.map(|report| format!(" Its replay {report}.")).unwrap_or_default()
                ),
            )?
        }
        Command::Evolve { name, overrides } => {
            evolve(&agent(&mut app, &overrides, &mut screen)?.0, name.as_deref(), &mut screen)?
        }
        Command::Reject { name } => {
            ensure!(
                skills.decline(shelf.find(&name)?)?,
                "No change to {name} waits. `hestia skill archive {name}` stops its use."
            );
            now(&name, format!("{name} stays as it is."))?
        }
        Command::Archive { name } => {
            skills.store.set_skill_state(&shelf.find(&name)?.name, SkillState::Archived)?;
            now(&name, format!("{name} is archived. `hestia skill approve {name}` brings it back."))?
        }
        Command::Rate { name, rating } => {
            let skill = shelf.find(&name)?;
            ensure!(
                skills.store.rate(&skill.name, rating)?,
                "{name} has not been used yet, so there is no run to rate."
            );
            let Output { json, .. } = show(&skills, skill)?;
            Output { text: format!("Rated. A request now needs a score of {} for {name}.", json["threshold"]), json }
        }
        Command::Rollback { name, version } => {
            let number = skills.roll_back(&shelf, &name, version)?;
            now(&name, format!("{name} is as it was in version {number}."))?
        }
        Command::Audit => {
            let remarks = skills.audit(&shelf)?;
            let rows: Vec<_> =
                remarks.iter().map(|one| vec![one.name.clone(), one.problem.into(), one.detail.clone()]).collect();
            Output {
                json: json!(remarks),
                text: if rows.is_empty() { "Nothing to report.".into() } else { table(&rows) },
            }
        }
        Command::Rebuild => {
            skills.store.clear_routing_vectors()?;
            let indexed = skills.scores(shelf.skills.iter(), "")?.len();
            Output {
                json: json!({ "skills": indexed, "broken": shelf.broken.len() }),
                text: format!("Indexed {}.", count(indexed, "skill")),
            }
        }
    };
    drop(screen);
    output.print(json);
    Ok(code)
}
