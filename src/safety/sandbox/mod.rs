//! Confinement: paths stay in the workspace, and commands run in the operating system's sandbox.

#[cfg(target_os = "linux")]
mod attributes;
mod backend;
mod home;
mod hosted;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
mod process;
#[cfg(test)]
mod tests;
mod workspace;

#[cfg(target_os = "linux")]
use linux::confined;
#[cfg(target_os = "macos")]
use macos::confined;

pub use backend::run_on;
pub use process::{Ending, Printed, Wiring, command, run, run_with, unavailable};
pub use workspace::Workspace;

/// Whether a command is kept from changing modes, owners and times where it may not write.
pub fn guards_attributes() -> bool {
    #[cfg(target_os = "linux")]
    return attributes::can_be_guarded();
    #[cfg(not(target_os = "linux"))]
    true
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn confined(
    command: std::process::Command,
    access: &crate::base::protocol::Access,
) -> anyhow::Result<std::process::Command> {
    anyhow::ensure!(access.unconfined && access.network, "this system has none that Hestia can use");
    Ok(command)
}
