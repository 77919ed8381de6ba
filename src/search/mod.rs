//! Finding the words of a request in a text.

mod passages;
mod terms;
#[cfg(test)]
mod tests;
pub mod words;

pub use passages::{Hit, Unit, excerpt, rank};
pub use terms::{Term, terms};
