//! Documents as text, search, memory and the library.

pub mod extract;
pub mod library;
pub mod memory;
pub mod search;
