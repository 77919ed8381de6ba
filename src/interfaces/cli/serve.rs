//! `hestia serve` and `hestia dashboard`.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::screen::Screen;
use super::{Output, Overrides};
use crate::app::{App, Host};
use crate::base::protocol::{Channel, Event};
use crate::interfaces::server::{self, token};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Options {
    /// The port on 127.0.0.1; with 0, any that is free
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    #[command(flatten)]
    overrides: Overrides,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Args)]
pub struct Dashboard {
    /// Only print the link
    #[arg(long)]
    no_open: bool,
    /// The port, if the server has to be started
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    #[command(flatten)]
    overrides: Overrides,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print the token that the API wants
    Token {
        /// Make a new one first; the old one stops working
        #[arg(long)]
        new: bool,
    },
}

pub fn run(app: App, Options { port, overrides, command }: Options, json: bool) -> Result<()> {
    if let Some(Command::Token { new }) = command {
        let token = if new { token::renew(&app.paths)? } else { token::read(&app.paths)? };
        Output { json: json!({ "token": token }), text: token }.print(json);
        return Ok(());
    }
    serve(app, port, overrides, |port, name| {
        let url = format!("http://127.0.0.1:{port}");
        let notice = format!("The API is at {url}/v1, and `hestia serve token` prints its key. Ctrl-C stops it.");
        Screen::new(false).show(Event::Notice(notice));
        Output { json: json!({ "port": port, "url": url, "model": name }), text: String::new() }.print(json);
    })
}

/// `on_ready` gets the port and the model's name.
fn serve(app: App, port: Option<u16>, overrides: Overrides, on_ready: impl FnOnce(u16, String)) -> Result<()> {
    ensure!(app.paths.user.is_empty(), "The server is the whole profile's. Start it without --user");
    crate::inference::engine::heap::share();
    let (_claim, port, mut screen) =
        (server::claim(&app.paths)?, port.unwrap_or(app.config.server.port), Screen::new(false));
    let model = overrides.model.clone();
    let host = Host::new(app, model.as_deref(), move |app| overrides.apply(app), &mut |event| screen.show(event))?;
    screen.settle();
    let name = host.model_host.name();
    server::run(host, port, |port| on_ready(port, name))
}

pub fn dashboard(app: App, Dashboard { no_open, port, overrides }: Dashboard, json: bool) -> Result<()> {
    ensure!(app.paths.user.is_empty(), "The dashboard is the profile's owner's. Start it without --user");
    let paths = app.paths.clone();
    let show = |port: u64, advice: &str| {
        let url = format!("http://127.0.0.1:{port}{}", server::dashboard::invite(&paths)?);
        let text = format!("The dashboard is at {url}\nThe link works once, for ten minutes.{advice}");
        Output { json: json!({ "url": url, "port": port }), text }.print(json);
        // Without a display, a text browser would take the terminal and use the link up.
        let has_display = cfg!(target_os = "macos")
            || ["DISPLAY", "WAYLAND_DISPLAY", "BROWSER"].iter().any(|name| std::env::var_os(name).is_some());
        let opened = (has_display && !no_open && !json).then(|| webbrowser::open(&url));
        opened.transpose().map(drop).context("No browser could be opened. Copy the link into one")
    };
    match app.line().hello().and_then(|hello| hello.status["port"].as_u64()) {
        Some(running) => {
            let is_wanted =
                port.is_none_or(|port| port == 0 || running == u64::from(port)) && overrides.model.is_none();
            show(
                running,
                if is_wanted { "" } else { " The server is running already, so it keeps its port and model." },
            )
        }
        None => serve(app, port, overrides, |port, _| {
            show(port.into(), " Ctrl-C stops the server.").unwrap_or_else(|error| super::report(&error))
        }),
    }
}
