//! Finds a program, and starts it with resource limits in a process group that is killed when its handle is dropped.

use std::os::{fd::OwnedFd, unix::fs::PermissionsExt};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{collections::BTreeMap, ffi::OsString, io, path::PathBuf, process::ExitStatus, time::Duration};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit, setsid};
use tokio::time::Instant;

use super::memory::ToolMemory;
use super::os::{self, Child, KillOnDrop};
use crate::util::budget::Shortage;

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

/// One start of a program.
pub struct Launch {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    /// The whole environment.
    pub env: BTreeMap<OsString, OsString>,
    pub folder: PathBuf,
    pub stdio: [OwnedFd; 3],
    /// The limit on the memory of each process, in bytes.
    pub memory: u64,
    /// The limit on the size of each file, in bytes.
    pub file_size: u64,
    /// Whether the kernel keeps the process off the network.
    pub is_offline: bool,
}

/// Why a tool was stopped.
pub(super) enum Stopped {
    Memory(Shortage),
    /// `was_computing` is false for a tool that has mostly waited, as for a server.
    Deadline {
        was_computing: bool,
    },
    Output,
    /// The render has no memory for the output. The text says so.
    Render(String),
    Io(io::Error),
}

impl From<io::Error> for Stopped {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

/// `ruleset` is `None` if the kernel has no Landlock.
pub fn spawn(launch: Launch, ruleset: Option<OwnedFd>) -> io::Result<(Child, KillOnDrop)> {
    if ruleset.is_none() && IS_CONFINEMENT_REQUIRED.load(Ordering::Relaxed) {
        return Err(io::Error::other(
            "the hub's node has no Landlock, so a tool could read the hub's token and other Apps' files. \
             Move the hub to a node that has it, or set the chart's allowUnconfinedTools (--allow-unconfined-tools)",
        ));
    }
    os::spawn(launch, ruleset)
}

/// Makes this process the leader of a new session, which also keeps it from prompting on the hub's terminal.
///
/// This runs before `exec`, so it must neither allocate nor lock.
pub(super) fn detach_and_limit(file_size: u64) -> io::Result<()> {
    setsid()?;
    lower_limit(Resource::Fsize, file_size)?;
    lower_limit(Resource::Core, 0)
}

/// Lowers the soft and hard limit of this process to at most `cap`.
pub(super) fn lower_limit(resource: Resource, cap: u64) -> io::Result<()> {
    let Rlimit { current, maximum } = getrlimit(resource);
    let capped = |limit: Option<u64>| Some(limit.unwrap_or(cap).min(cap));
    Ok(setrlimit(resource, Rlimit { current: capped(current), maximum: capped(maximum) })?)
}

/// Waits for `child`, for as long as it has time and `memory` has room for it.
///
/// The kernel's cap knows nothing of other tools, and misses an allocation that Go maps over address space it has reserved.
pub(super) async fn wait_within(
    child: &mut Child,
    memory: &mut ToolMemory,
    deadline: Duration,
) -> Result<ExitStatus, Stopped> {
    let (started, mut at_half_time) = (Instant::now(), None);
    loop {
        if let Ok(status) = tokio::time::timeout(MEMORY_CHECK_INTERVAL, child.wait()).await {
            return Ok(status?);
        }
        if let Some(bytes) = child.id().and_then(os::resident_bytes) {
            memory.follow(bytes as usize).map_err(Stopped::Memory)?;
        }
        if at_half_time.is_none() && started.elapsed() > deadline / 2 {
            at_half_time = child.id().and_then(os::cpu_time);
        }
        if started.elapsed() > deadline {
            // A large chart computes at first, and may then wait for a `lookup`. A loop computes to the end, and gets
            // this much time even if it shares its core with many others.
            let times = at_half_time.zip(child.id().and_then(os::cpu_time));
            let was_computing = times.is_some_and(|(half, end)| end.saturating_sub(half) > deadline / 60);
            return Err(Stopped::Deadline { was_computing });
        }
    }
}
