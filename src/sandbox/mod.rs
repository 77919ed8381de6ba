//! Confinement: paths stay in the workspace, and commands run in the operating system's sandbox.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
mod process;
#[cfg(test)]
mod tests;
mod workspace;

#[cfg(target_os = "linux")]
use linux::spawn_confined;
#[cfg(target_os = "macos")]
use macos::spawn_confined;

pub use process::{Ending, Limits, run};
pub use workspace::Workspace;

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn spawn_confined(_: &str, _: &[&std::path::Path], _: process::Prepare) -> anyhow::Result<std::process::Child> {
    anyhow::bail!("this system has no sandbox that Hestia can use")
}
