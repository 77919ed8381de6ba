//! Hestia: a personal agent that runs its own model. `docs/architecture.md` maps the modules.

mod agent;
mod app;
mod cli;
mod config;
mod dialect;
mod engine;
mod llama;
mod models;
mod net;
mod policy;
mod prompt;
mod protocol;
mod sandbox;
mod search;
mod store;
#[cfg(test)]
mod testing;
mod text;
mod tools;

/// Runs the `hestia` command line with this process's arguments.
pub fn run() -> std::process::ExitCode {
    cli::run()
}
