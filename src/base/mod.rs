//! Text, settings, messages and traits, secrets, logs, SQLite, HTTP, archives and templates.

pub mod archive;
pub mod config;
pub mod cores;
pub mod logs;
pub mod net;
pub mod prompt;
pub mod protocol;
pub mod secrets;
pub mod store;
pub mod text;
