//! The loop with its context and checks, compression, tools, MCP, skills and the times of jobs.

pub mod compression;
pub mod hooks;
pub mod mcp;
pub mod schedule;
pub mod skills;
pub mod tools;
pub mod turn;
