//! Finding what a request is about: in a text, and in all past messages.

pub mod dates;
pub mod history;
pub mod lexicon;
mod passages;
pub mod query;
mod terms;
#[cfg(test)]
mod tests;

pub use passages::{coverage, excerpt};
pub use terms::{Term, terms};
