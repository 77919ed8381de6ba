//! Measuring models on this machine: speed, memory, quality, and whether the agent still works.

pub mod bfcl;
mod child;
pub mod compare;
mod estimate;
mod matrix;
pub mod needle;
pub mod plots;
mod quality;
pub mod replies;
pub mod report;
mod results;
mod speed;
mod stats;
mod sweep;
pub mod tasks;
#[cfg(test)]
mod tests;
pub mod tune;
mod verdict;

pub use child::{Setting, serve};
pub use matrix::{Effort, Matrix};
pub use results::Run;
pub use stats::Share;
pub use sweep::Sweep;

/// What is read when the user gives no text.
pub const TEXT: &str = include_str!("text.txt");
