//! Any other Unix, such as macOS: tools are not confined, as on a Linux without Landlock, and their memory is not capped.

use std::path::{Path, PathBuf};
use std::{fs::File, io, os::fd::OwnedFd, process::Stdio, time::Duration};

pub use tokio::process::Child;
use tokio::process::Command;

use crate::process::child::{Launch, detach_and_limit};

/// Kills a process group when dropped, or when this process dies in any way: either closes the watchdog's input.
pub struct KillOnDrop {
    _watchdog: Child,
}

#[allow(unsafe_code)]
pub fn spawn(launch: Launch, _ruleset: Option<OwnedFd>) -> io::Result<(Child, KillOnDrop)> {
    let Launch {
        program,
        args,
        env,
        folder,
        stdio: [stdin, stdout, stderr],
        file_size,
        memory: _uncapped,
        is_offline: _unfiltered,
    } = launch;
    let mut command = Command::new(program);
    command.args(args).env_clear().envs(env).current_dir(folder).stdin(stdin).stdout(stdout).stderr(stderr);
    // SAFETY: between fork and exec the closure makes only system calls, and neither allocates nor locks.
    unsafe { command.kill_on_drop(true).pre_exec(move || detach_and_limit(file_size)) };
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

pub fn cpu_time(_pid: u32) -> Option<Duration> {
    None
}

pub fn memory_limit() -> Option<u64> {
    None
}

/// The path of the socket `name` in `folder`. Binding fails if the path is longer than the system allows.
pub fn socket_path(folder: &Path, name: &str) -> io::Result<(PathBuf, File)> {
    Ok((folder.join(name), File::open(folder)?))
}

pub fn limit_malloc_arenas() {}

pub fn release_free_memory() {}
