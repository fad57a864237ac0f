//! Finds a program, and starts it with resource limits in a process group that is killed when its handle is dropped.

use std::os::{fd::OwnedFd, unix::fs::PermissionsExt};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, path::PathBuf, process::ExitStatus, time::Duration};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit, setsid};
use tokio::process::{Child, Command};

use super::os::{self, KillOnDrop};

/// A process can fill some tens of megabytes in this time.
const MEMORY_CHECK_INTERVAL: Duration = Duration::from_millis(25);

/// The absolute folders of the hub's PATH. A relative folder would be within the tool's own, which holds fetched files.
pub(super) static SEARCH_PATH: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    std::env::split_paths(&path).filter(|folder| folder.is_absolute()).collect()
});

static IS_CONFINEMENT_REQUIRED: AtomicBool = AtomicBool::new(false);

/// Makes every later run of a tool fail if the kernel has no Landlock.
pub fn require_confinement() {
    IS_CONFINEMENT_REQUIRED.store(true, Ordering::Relaxed);
}

/// The executable that `program` names: an absolute path, or a name on the hub's PATH.
pub(super) fn find(program: &str) -> Option<PathBuf> {
    let executable = |path: &PathBuf| path.metadata().is_ok_and(|m| m.is_file() && m.permissions().mode() & 0o111 != 0);
    SEARCH_PATH.iter().map(|folder| folder.join(program)).find(executable)
}

/// Starts `command` as the leader of a new session, which also keeps it from prompting on the hub's terminal.
///
/// The kernel caps its `memory` and the size of each file, in bytes. `ruleset` is `None` if the kernel has no Landlock.
#[allow(unsafe_code)]
pub fn spawn(
    mut command: Command,
    memory: u64,
    file_size: u64,
    ruleset: Option<OwnedFd>,
    is_offline: bool,
) -> io::Result<(Child, KillOnDrop)> {
    if ruleset.is_none() && IS_CONFINEMENT_REQUIRED.load(Ordering::Relaxed) {
        return Err(io::Error::other(
            "the hub's node has no Landlock, so a tool could read the hub's token and other Apps' files. \
             Move the hub to a node that has it, or set the chart's allowUnconfinedTools (--allow-unconfined-tools)",
        ));
    }
    // SAFETY: between fork and exec the closure makes only system calls, and neither allocates nor locks.
    unsafe {
        command.kill_on_drop(true).pre_exec(move || {
            setsid()?;
            lower_limit(Resource::Fsize, file_size)?;
            lower_limit(Resource::Core, 0)
        });
    }
    os::spawn(command, memory, ruleset, is_offline)
}

/// Lowers the soft and hard limit of this process to at most `cap`.
pub(super) fn lower_limit(resource: Resource, cap: u64) -> io::Result<()> {
    let Rlimit { current, maximum } = getrlimit(resource);
    let capped = |limit: Option<u64>| Some(limit.unwrap_or(cap).min(cap));
    Ok(setrlimit(resource, Rlimit { current: capped(current), maximum: capped(maximum) })?)
}

/// Waits for `child`, and fails with [`io::ErrorKind::OutOfMemory`] if its resident memory is more than `memory` bytes.
///
/// The kernel's cap misses one allocation of any size that Go maps over address space it has reserved.
pub(super) async fn wait_within(child: &mut Child, memory: u64) -> io::Result<ExitStatus> {
    loop {
        if let Ok(status) = tokio::time::timeout(MEMORY_CHECK_INTERVAL, child.wait()).await {
            return status;
        }
        if child.id().and_then(os::resident_bytes).is_some_and(|bytes| bytes > memory) {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
    }
}
