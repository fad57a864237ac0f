//! Any other Unix, such as macOS: tools are not confined, as on a Linux without Landlock, and their memory is not capped.

use std::path::{Path, PathBuf};
use std::{fs::File, io, os::fd::OwnedFd, process::Stdio};

use tokio::process::{Child, Command};

/// Kills a process group when dropped, or when this process dies in any way: either closes the watchdog's input.
pub struct KillOnDrop {
    _watchdog: Child,
}

/// Starts `command`, which must already be set up to lead a new process group.
pub fn spawn(
    mut command: Command,
    _memory: u64,
    _ruleset: Option<OwnedFd>,
    _is_offline: bool,
) -> io::Result<(Child, KillOnDrop)> {
    let child = command.spawn()?;
    let group = child.id().ok_or_else(|| io::Error::other("the process has no ID"))?;
    let mut watchdog = Command::new("/bin/sh");
    watchdog.arg("-c").arg(format!("read -r _; kill -s KILL -- -{group}")).env_clear();
    // The watchdog gets a group of its own, so that it survives a Ctrl-C that kills this process.
    watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    Ok((child, KillOnDrop { _watchdog: watchdog.spawn()? }))
}

pub fn ruleset(_program: &Path, _readable: &[PathBuf], _writable: &Path) -> io::Result<Option<OwnedFd>> {
    Ok(None)
}

pub fn resident_bytes(_pid: u32) -> Option<u64> {
    None
}

/// The path of the socket `name` in `folder`. Binding fails if the path is longer than the system allows.
pub fn socket_path(folder: &Path, name: &str) -> io::Result<(PathBuf, File)> {
    Ok((folder.join(name), File::open(folder)?))
}

pub fn limit_malloc_arenas() {}

pub fn release_free_memory() {}
