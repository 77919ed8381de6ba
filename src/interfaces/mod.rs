//! The terminal, the server and its dashboard, chats, editors and batches. They send requests in and render events out.

pub mod acp;
pub mod batch;
pub mod cli;
pub mod gateway;
pub mod server;
