//! Linux: tools are confined by Landlock, their memory is capped, and the kernel kills them when hubcap dies.

mod landlock;
mod seccomp;

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::process::Resource;
use tokio::process::{Child, Command};

pub use self::landlock::ruleset;
use crate::process::child::lower_limit;

/// The `libc` crate lacks this constant.
const F_SETSIG: libc::c_int = 10;

/// Kills a process group when dropped, or when this process dies in any way.
///
/// Both ends of a pipe ask the kernel to send the group SIGKILL when the other end closes. Unlike a parent-death
/// signal, this reaches grandchildren, does not depend on the spawning thread, and cannot hit a reused process ID.
pub struct KillOnDrop {
    _pipe: (PipeReader, PipeWriter),
}

/// Starts `command`, which must already be set up to lead a new process group.
#[allow(unsafe_code)]
pub fn spawn(
    mut command: Command,
    memory: u64,
    ruleset: Option<OwnedFd>,
    is_offline: bool,
) -> io::Result<(Child, KillOnDrop)> {
    let pipe = io::pipe()?;
    let ends = [pipe.0.as_raw_fd(), pipe.1.as_raw_fd()];
    let ruleset_fd = ruleset.as_ref().map(AsRawFd::as_raw_fd);
    let check = |result: libc::c_int| if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) };

    // SAFETY: between fork and exec the closure makes only system calls, and neither allocates nor locks. The
    // descriptors stay open until `spawn` returns.
    unsafe {
        command.pre_exec(move || {
            for end in ends {
                check(libc::fcntl(end, libc::F_SETOWN, -libc::getpid()))?;
                check(libc::fcntl(end, F_SETSIG, libc::SIGKILL))?;
                check(libc::fcntl(end, libc::F_SETFL, libc::O_ASYNC))?;
            }
            // Go programs reserve far more address space than they use, so only writable memory is capped.
            lower_limit(Resource::Data, memory)?;
            let (on, unused): (libc::c_ulong, libc::c_ulong) = (1, 0);
            check(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, on, unused, unused, unused))?;
            if let Some(ruleset_fd) = ruleset_fd {
                check(libc::syscall(libc::SYS_landlock_restrict_self, ruleset_fd, 0) as libc::c_int)?;
            }
            if is_offline {
                // An emulator may have neither Landlock nor seccomp. Tools run there only if they need not be confined.
                seccomp::forbid_network().or_else(|error| if ruleset_fd.is_some() { Err(error) } else { Ok(()) })?;
            }
            Ok(())
        });
    }
    Ok((command.spawn()?, KillOnDrop { _pipe: pipe }))
}

pub fn resident_bytes(pid: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? * 1024)
}

/// A path for the socket `name` in `folder`, valid while the returned file is open.
///
/// A socket's path may have only 107 bytes, which the path of the folder alone may exceed.
pub fn socket_path(folder: &Path, name: &str) -> io::Result<(PathBuf, File)> {
    let folder = File::open(folder)?;
    Ok((format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()).into(), folder))
}

/// Lets four cores share a malloc arena. By default glibc gives each thread an arena, whose free memory no other
/// thread can use. Call this before any thread starts.
#[allow(unsafe_code)]
pub fn limit_malloc_arenas() {
    #[cfg(target_env = "gnu")]
    if std::env::var_os("MALLOC_ARENA_MAX").is_none() {
        let arenas = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(4));
        // SAFETY: `mallopt` takes two numbers, and no other thread runs yet.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, arenas as libc::c_int) };
    }
}

/// Gives the heap's free pages back to the system. glibc does that by itself only for those at the heap's end.
#[allow(unsafe_code)]
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` takes a number, and locks each arena that it works on.
    unsafe {
        libc::malloc_trim(0);
    }
}
