//! The command line. It sends requests in and renders events out.

mod approvals;
mod ask;
mod bench;
mod chat;
mod config;
mod consent;
mod cron;
mod gateway;
mod honcho;
mod hud;
mod library;
mod markdown;
mod mcp;
mod memory;
mod model;
mod provider;
mod research;
mod screen;
mod serve;
mod session;
mod skill;

use std::io::{Read, Write};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::builder::FalseyValueParser;
use clap::{Args, Parser, Subcommand, value_parser};
use console::style;
use serde_json::{Value, json};

use crate::app::App;
use crate::config::{ApprovalMode, Paths};
use crate::protocol::{Cancel, Channel};
use crate::text::{self, printable};
use screen::Screen;

const MAX_FILE_BYTES: u64 = 1_000_000_000;

/// A personal agent that runs its own model. With no command, it opens a chat about the current folder.
#[derive(Parser)]
#[command(name = "hestia", version)]
struct Cli {
    /// Print one JSON value; progress and notices go to stderr
    #[arg(long, global = true)]
    json: bool,
    /// Use a separate set of settings and sessions
    #[arg(long, global = true, env = "HESTIA_PROFILE", value_name = "NAME")]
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
    /// List, show, export, import, compress and delete conversations
    #[command(subcommand)]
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
    /// Add, search and summarise your documents
    #[command(subcommand)]
    Library(library::Command),
    /// Write a cited report from the library
    Research(research::Options),
    /// Add, run, test and improve skills
    #[command(subcommand)]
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
    Extract { format: crate::extract::Format, path: std::path::PathBuf, out: std::path::PathBuf },
    /// See and decide held actions, rules and the audit log
    #[command(subcommand)]
    Approvals(approvals::Command),
    /// Take back the last turn's changes to this folder
    Undo {
        /// Also overwrite what has been changed since
        #[arg(long)]
        force: bool,
    },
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
}

// The settings that `chat` and `ask` can override.
#[derive(Args, Clone, Default)]
struct Overrides {
    /// A catalogue name, NAME:QUANT, OWNER/REPOSITORY, a GGUF file or @PROVIDER
    #[arg(long, short)]
    model: Option<String>,
    /// When to ask before an action
    #[arg(long, value_name = "MODE")]
    approvals: Option<ApprovalMode>,
    /// The context window, in tokens
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(256..=16_777_216))]
    ctx: Option<u32>,
    /// How many processor threads to use
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=512))]
    threads: Option<u32>,
    /// The most tokens to generate in a turn
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000_000))]
    max_tokens: Option<u32>,
    /// From 0, always the likeliest word, to 5
    #[arg(long, value_name = "T", value_parser = temperature, allow_negative_numbers = true)]
    temperature: Option<f64>,
    /// Use only this collection of the library
    #[arg(long, value_name = "NAME")]
    collection: Option<String>,
    /// Only talk: use no tools, and read no files but those marked with @
    #[arg(long)]
    no_tools: bool,
}

fn temperature(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|value| (0.0..=5.0).contains(value)).ok_or("give a number from 0 to 5")
}

impl Overrides {
    fn apply(&self, app: &mut App) {
        let config = &mut app.config;
        config.approvals.mode = self.approvals.unwrap_or(config.approvals.mode);
        config.engine.context = self.ctx.or(config.engine.context);
        config.engine.threads = self.threads.or(config.engine.threads);
        config.agent.max_tokens = self.max_tokens.map_or(config.agent.max_tokens, |tokens| tokens as usize);
        config.sampling.temperature = self.temperature.or(config.sampling.temperature);
        config.library.collection = self.collection.clone().or(config.library.collection.take());
        if self.no_tools {
            config.tools.toolsets = Some(Vec::new());
        }
    }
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
        let mut bytes = Vec::new();
        source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is over {}, so split it", text::size(MAX_FILE_BYTES));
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
    let cli = Cli::parse();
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
            return crate::mcp::serve(app()?.offered(&mut |event| screen.show(event))?).map(|()| ExitCode::SUCCESS);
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
        Command::Extract { format, path, out } => {
            return crate::extract::serve(&path, format, &out).map(|()| ExitCode::SUCCESS);
        }
        Command::Approvals(command) => approvals::run(&app()?, command, &mut screen)?,
        Command::Undo { force } => approvals::undo(&app()?, force, &mut |event| screen.show(event))?,
        Command::Provider(provider::Command::List) => provider::list(&app()?, &mut |event| screen.show(event))?,
        Command::Model(command) => model::run(app()?, command, &mut screen)?,
        Command::Session(command) => session::run(app()?, command, &mut screen)?,
        Command::Memory(command) => memory::run(&app()?, command, &mut screen)?,
        Command::Honcho(command) => honcho::run(&app()?, command, &mut screen)?,
        Command::Embed { text } => memory::embed(&app()?, &text, &mut screen)?,
        Command::Bench(command) => bench::run(app()?, command, &mut screen, started)?,
        Command::Tune(options) => bench::tune(&app()?, &options, &mut screen)?,
        Command::Config(command) => config::run(&paths, command)?,
    };
    drop(screen);
    output.print(cli.json);
    Ok(ExitCode::SUCCESS)
}
