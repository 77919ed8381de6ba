//! `hestia serve`.

use anyhow::{Result, ensure};
use serde_json::json;

use super::screen::Screen;
use super::{Output, Overrides};
use crate::app::{App, Host};
use crate::protocol::{Channel, Event};
use crate::server::{self, token};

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
    ensure!(app.paths.user.is_empty(), "The server is the whole profile's. Start it without --user");
    crate::engine::heap::share();
    let (_claim, port, mut screen) =
        (server::claim(&app.paths)?, port.unwrap_or(app.config.server.port), Screen::new(false));
    let model = overrides.model.clone();
    let host = Host::new(app, model.as_deref(), move |app| overrides.apply(app), &mut |event| screen.show(event))?;
    screen.settle();
    let name = host.keeper.name.clone();
    server::run(host, port, |port| {
        screen.show(Event::Notice(format!(
            "The API is at http://127.0.0.1:{port}/v1, and `hestia serve token` prints its key. Ctrl-C stops it."
        )));
        Output {
            json: json!({ "port": port, "url": format!("http://127.0.0.1:{port}"), "model": name }),
            text: String::new(),
        }
        .print(json);
    })
}
