//! Deleting the KV snapshots that a model saves after a thing that it had read has been forgotten.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use anyhow::Result;

use crate::base::store::Store;
use crate::inference::engine;

/// It sweeps when it is dropped, so it has to outlive the model.
pub struct Sweeper {
    store: Arc<Store>,
    snapshots: PathBuf,
    /// How often anything had been forgotten when the model's caches were last empty.
    seen: AtomicI64,
}

impl Sweeper {
    pub fn new(store: Arc<Store>, snapshots: PathBuf) -> Result<Self> {
        Ok(Self { seen: store.forgettings()?.into(), store, snapshots })
    }

    /// Whether something has been forgotten since.
    pub fn is_due(&self) -> Result<bool> {
        Ok(self.store.forgettings()? != self.seen.load(Ordering::Relaxed))
    }

    /// For when the model has been unloaded.
    pub fn sweep(&self) -> Result<()> {
        let count = self.store.forgettings()?;
        if count != self.seen.load(Ordering::Relaxed) {
            engine::forget_all(&self.snapshots)?;
            self.seen.store(count, Ordering::Relaxed);
        }
        Ok(())
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        if let Err(error) = self.sweep() {
            tracing::warn!("{} may hold what was forgotten. Delete it. {error:#}", self.snapshots.display());
        }
    }
}
