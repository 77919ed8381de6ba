//! The processor's cores, which the engine and the embedder take turns on.
//!
//! Each runs a thread on every core, and llama.cpp's spin while they wait for one another. Run together, both crawl.

use parking_lot::{FairMutex, FairMutexGuard};

/// Waits for the cores. Hold them for one batch.
pub fn take() -> FairMutexGuard<'static, ()> {
    static CORES: FairMutex<()> = FairMutex::new(());
    CORES.lock()
}
