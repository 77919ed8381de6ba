//! The command line. It sends requests in and renders events out.

mod approvals;
mod ask;
mod bench;
mod chat;
mod cluster;
mod config;
mod consent;
mod cron;
mod diagnostics;
mod gateway;
mod gateway_setup;
mod honcho;
mod hooks;
mod hud;
mod library;
mod markdown;
mod mcp;
mod memory;
mod model;
mod overrides;
mod pictures;
mod provider;
mod research;
mod screen;
mod serve;
mod session;
mod setup;
mod skill;
mod speech;
mod transfer;
mod undo;

use std::io::{Read, Write};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::builder::FalseyValueParser;
use clap::{CommandFactory, Parser, Subcommand};
use console::style;
use serde_json::{Value, json};

use crate::app::App;
use crate::base::config::Paths;
use crate::base::protocol::{Cancel, Channel};
use crate::base::text::{self, printable};
use overrides::Overrides;
use screen::Screen;

const MAX_FILE_BYTES: u64 = 1_000_000_000;

/// A personal agent that runs its own model. With no command, it opens a chat about the current folder.
#[derive(Parser)]
#[command(name = "hestia", version)]
struct Cli {
    /// Print one JSON value; progress and notices go to stderr
    #[arg(long, global = true)]
    json: bool,
    /// The same, as Hermes Agent spells it
    #[arg(long = "format", global = true, hide = true, value_parser = ["json", "text"])]
    output_format: Option<String>,
    /// Use a separate set of settings and sessions
    #[arg(long, short, global = true, env = "HESTIA_PROFILE", value_name = "NAME")]
    profile: Option<String>,
    /// Whose sessions and memories to use, where several people share a profile
    #[arg(long, global = true, env = "HESTIA_USER", value_name = "NAME")]
    user: Option<String>,
    /// Never use the network
    #[arg(long, global = true, env = "HESTIA_OFFLINE", value_parser = FalseyValueParser::new())]
    offline: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Chat about the current folder
    Chat(chat::Options),
    /// Ask one thing and print the answer; piped input is attached
    Ask(ask::Options),
    /// List, fetch, convert and check models
    #[command(subcommand)]
    Model(model::Command),
    /// List, show, rename, branch, export, import, compress and delete conversations
    #[command(subcommand, alias = "sessions")]
    Session(session::Command),
    /// Search, add to and clear what Hestia remembers
    #[command(subcommand)]
    Memory(memory::Command),
    /// See what Hestia believes about you and your projects
    #[command(subcommand)]
    Honcho(honcho::Command),
    /// Print a text's embedding
    Embed {
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// Write down what is said in a recording
    Transcribe(speech::Transcribe),
    /// Speak a text into a file
    Say(speech::Say),
    /// Add, search and summarise your documents
    #[command(subcommand)]
    Library(library::Command),
    /// Write a cited report from the library
    Research(research::Options),
    /// Add, run, test and improve skills
    #[command(subcommand, alias = "skills")]
    Skill(skill::Command),
    /// Use other programs' tools, and offer them Hestia's
    #[command(subcommand)]
    Mcp(mcp::Command),
    /// Keep one model for the terminal, an OpenAI-style API, schedules and chat platforms
    Serve(serve::Options),
    /// Chat in a browser, and see and correct what Hestia has learned
    Dashboard(serve::Dashboard),
    /// Watch the server's figures, actions and jobs
    Hud,
    /// Run prompts and skills by the clock
    #[command(subcommand)]
    Cron(cron::Command),
    /// Read what jobs have delivered, and what has gone wrong
    Inbox {
        /// Also what you have read
        #[arg(long)]
        all: bool,
    },
    /// Set up chat platforms, let people in, and install the server
    #[command(subcommand)]
    Gateway(gateway::Command),
    /// The child process that reads a document
    #[command(hide = true)]
    Extract { job: String, path: std::path::PathBuf },
    /// See and decide held actions, rules and the audit log
    #[command(subcommand)]
    Approvals(approvals::Command),
    /// See the commands that run around tools, and trust this folder's
    #[command(subcommand)]
    Hooks(hooks::Command),
    /// Take back the last turn's changes to this folder
    Undo(undo::Options),
    /// See what has gone to cloud providers
    #[command(subcommand)]
    Provider(provider::Command),
    /// Measure quantizations, tool calls and tasks
    #[command(subcommand)]
    Bench(bench::Command),
    /// Find this machine's best threads, batch size and flash attention
    Tune(bench::Tune),
    /// Read and change settings
    #[command(subcommand)]
    Config(config::Command),
    /// Choose a model, approvals and a chat platform; Hestia also works without this
    Setup,
    /// Make, switch, back up and merge separate agents
    #[command(subcommand)]
    Profile(transfer::Profile),
    /// Carry models, skills and documents to a machine with no network
    #[command(subcommand)]
    Bundle(transfer::Bundle),
    /// Move in from another agent
    #[command(subcommand)]
    Import(transfer::Import),
    /// Check this installation, and say how to fix what is wrong
    Doctor {
        /// Make only the quick checks, and print only failures
        #[arg(long, short)]
        quiet: bool,
    },
    /// Show and follow the server's log
    Logs(diagnostics::Logs),
    /// Write a report for somebody who is to help
    #[command(subcommand)]
    Debug(diagnostics::Debug),
    /// Run a file of prompts, and write their trajectories
    Batch(cluster::Batch),
    /// Lend this machine's memory and processors to another's model
    Worker(cluster::Worker),
    /// Serve an editor over the Agent Client Protocol
    Acp(Overrides),
    /// Print a shell's completions
    #[command(alias = "completion")]
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    #[command(hide = true)]
    Man { folder: std::path::PathBuf },
}

/// What a command has to say, in both forms.
struct Output {
    json: Value,
    text: String,
}

impl Output {
    fn print(&self, json: bool) {
        let text = if json { format!("{:#}", self.json) } else { printable(self.text.trim_end()) };
        if !text.is_empty() {
            // A reader that has gone, such as `head`, is no failure.
            drop(writeln!(std::io::stdout(), "{text}"));
        }
    }
}

/// Rows of cells, lined up.
fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| console::measure_text_width(cell)).max().unwrap_or(0)
    };
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| console::pad_str(cell, width + 2, console::Alignment::Left, None));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// A text file that the user names, or with `-`, the piped input.
fn read_text(path: &std::path::Path) -> Result<String> {
    let read = || {
        let source: Box<dyn Read> =
            if path.as_os_str() == "-" { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
        let (mut bytes, is_over) = (Vec::new(), path.metadata().is_ok_and(|facts| facts.len() > MAX_FILE_BYTES));
        source.take(if is_over { 0 } else { MAX_FILE_BYTES + 1 }).read_to_end(&mut bytes)?;
        ensure!(
            !is_over && bytes.len() as u64 <= MAX_FILE_BYTES,
            "it is over {}, so split it",
            text::size(MAX_FILE_BYTES)
        );
        text::decode(&bytes)
    };
    Ok(read().with_context(|| format!("Cannot read {}", path.display()))?.0)
}

/// A flag that Ctrl-C sets. A second Ctrl-C while it is still set ends the process.
fn on_interrupt() -> Result<Cancel> {
    let cancel = Cancel::default();
    signal_hook::flag::register_conditional_shutdown(signal_hook::consts::SIGINT, 130, cancel.0.clone())?;
    signal_hook::flag::register(signal_hook::consts::SIGINT, cancel.0.clone())?;
    Ok(cancel)
}

fn report(error: &anyhow::Error) {
    drop(writeln!(
        std::io::stderr(),
        "{} {}",
        style("error:").for_stderr().red().bold(),
        printable(&format!("{error:#}"))
    ));
}

pub fn run() -> ExitCode {
    let started = Instant::now();
    let mut cli = Cli::parse();
    cli.json |= cli.output_format.as_deref() == Some("json");
    let json = cli.json;
    dispatch(cli, started).unwrap_or_else(|error| {
        report(&error);
        Output { json: json!({ "error": format!("{error:#}") }), text: String::new() }.print(json);
        ExitCode::FAILURE
    })
}

fn dispatch(cli: Cli, started: Instant) -> Result<ExitCode> {
    let paths = Paths::from_env(cli.profile.as_deref(), cli.user.as_deref())?;
    let app = || App::open(paths.clone(), cli.offline);
    let mut screen = Screen::new(!cli.json);
    let output = match cli.command.unwrap_or(Command::Chat(chat::Options::default())) {
        Command::Chat(options) if options.query.is_some() => {
            return Ok(ask::run(|screen| options.answer(app()?, screen), cli.json, started));
        }
        Command::Chat(_) if cli.json => anyhow::bail!("A chat has no JSON form. Use `hestia ask --json`."),
        Command::Chat(options) => return chat::run(app()?, &options),
        Command::Ask(options) => {
            return Ok(ask::run(|screen| ask::answer(app()?, &options, screen), cli.json, started));
        }
        Command::Approvals(approvals::Command::Allow { id }) => {
            return Ok(ask::run(|screen| ask::carry_on(app()?, &id, screen), cli.json, started));
        }
        Command::Skill(skill::Command::Run(options)) => {
            return Ok(ask::run(|screen| skill::start(app()?, &options, screen), cli.json, started));
        }
        Command::Skill(command) => return skill::run(app()?, command, cli.json),
        Command::Mcp(mcp::Command::Serve) => {
            return crate::agent::mcp::serve(app()?.offered(&mut |event| screen.show(event))?)
                .map(|()| ExitCode::SUCCESS);
        }
        Command::Serve(options) => return serve::run(app()?, options, cli.json).map(|()| ExitCode::SUCCESS),
        Command::Dashboard(options) => return serve::dashboard(app()?, options, cli.json).map(|()| ExitCode::SUCCESS),
        Command::Hud => hud::run(&app()?, cli.json)?,
        Command::Cron(command) => return cron::run(&app()?, command, cli.json),
        Command::Inbox { all } => cron::inbox(&app()?.store(&mut |event| screen.show(event))?, all)?,
        Command::Gateway(command) => gateway::run(&app()?, command, &mut screen)?,
        Command::Mcp(command) => mcp::run(&app()?, command, &mut screen)?,
        Command::Library(command) => library::run(&app()?, command, &mut screen)?,
        Command::Research(options) => research::run(app()?, options, &mut screen)?,
        Command::Transcribe(options) => speech::transcribe(&app()?, options, &mut screen)?,
        Command::Say(options) => speech::say(&app()?, options, &mut screen)?,
        Command::Extract { job, path } => {
            return crate::knowledge::extract::serve(&job, &path).map(|()| ExitCode::SUCCESS);
        }
        Command::Approvals(command) => approvals::run(&app()?, command, &mut screen)?,
        Command::Hooks(command) => hooks::run(&app()?, Some(command))?,
        Command::Undo(options) => return undo::run(&app()?, options, cli.json),
        Command::Provider(provider::Command::List) => provider::list(&app()?, &mut |event| screen.show(event))?,
        Command::Model(command) => model::run(app()?, command, &mut screen)?,
        Command::Session(command) => session::run(app()?, command, &mut screen)?,
        Command::Memory(command) => memory::run(&app()?, command, &mut screen)?,
        Command::Honcho(command) => honcho::run(&app()?, command, &mut screen)?,
        Command::Embed { text } => memory::embed(&app()?, &text, &mut screen)?,
        Command::Bench(command) => bench::run(app()?, command, &mut screen, started)?,
        Command::Tune(options) => bench::tune(&app()?, &options, &mut screen)?,
        Command::Config(command) => config::run(&paths, command)?,
        Command::Setup => setup::run(&app()?, &mut screen)?,
        Command::Profile(command) => transfer::profile(&paths, cli.profile.as_deref(), app, command, &mut screen)?,
        Command::Bundle(command) => transfer::bundle(&app()?, command, &mut |event| screen.show(event))?,
        Command::Import(command) => transfer::import(&app()?, command, &mut |event| screen.show(event))?,
        Command::Doctor { quiet } => return Ok(diagnostics::doctor(&app(), quiet, cli.json)),
        Command::Logs(options) => return diagnostics::logs(&paths, options, cli.json).map(|()| ExitCode::SUCCESS),
        Command::Debug(command) => diagnostics::debug(&paths, &app(), command, &mut |event| screen.show(event))?,
        Command::Batch(options) => return cluster::batch(app()?, options, cli.json),
        Command::Worker(options) => return cluster::worker(&app()?, options, &mut screen).map(|()| ExitCode::SUCCESS),
        Command::Acp(overrides) => {
            let mut app = app()?;
            overrides.apply(&mut app);
            return crate::interfaces::acp::serve(app, overrides.model, overrides.plan).map(|()| ExitCode::SUCCESS);
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "hestia", &mut script);
            let text = String::from_utf8(script)?;
            Output { json: json!(text), text }
        }
        Command::Man { folder } => {
            clap_mangen::generate_to(Cli::command(), &folder)
                .with_context(|| format!("Cannot write in {}", folder.display()))?;
            Output { json: json!({ "folder": folder }), text: String::new() }
        }
    };
    drop(screen);
    output.print(cli.json);
    Ok(ExitCode::SUCCESS)
}

#[test]
fn no_two_options_share_a_name() {
    let mut all = vec![Cli::command()];
    all[0].build();
    while let Some(command) = all.pop() {
        let names = command.get_arguments().flat_map(|option| {
            option.get_long().map(String::from).into_iter().chain(option.get_short().map(String::from))
        });
        let names: Vec<_> = names.collect();
        assert_eq!(names.len(), names.iter().collect::<std::collections::HashSet<_>>().len(), "{command}: {names:?}");
        all.extend(command.get_subcommands().cloned());
    }
}
