//! Finding what a request is about: in a text, and in all past messages.

pub mod dates;
pub mod history;
mod passages;
pub mod query;
pub mod speech;
mod terms;
#[cfg(test)]
mod tests;
pub mod words;

pub use passages::{Hit, Unit, excerpt, rank};
pub use terms::{Term, terms};
