//! The gate, the sandbox and undo.

pub mod policy;
pub mod sandbox;
pub mod undo;
