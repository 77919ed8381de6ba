//! Benchmarks, the checks of an installation, and bundles and imports.

pub mod bench;
pub mod diagnostics;
pub mod transfer;
