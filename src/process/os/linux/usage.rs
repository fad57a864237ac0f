//! What the kernel says of a tool's memory and CPU time, and of this process's memory limit.

use std::{fs, path::Path, time::Duration};

/// The most processes of one tool that are counted. The kernel caps each of the others by itself.
const MAX_PROCESSES: usize = 64;
/// cgroup v1 writes "no limit" as a number near the largest.
const NO_LIMIT: u64 = 1 << 60;

/// The memory of a process and its descendants that the kernel cannot reclaim. That leaves out the programs' files.
pub fn resident_bytes(pid: u32) -> Option<u64> {
    let (mut processes, mut kibibytes) = (vec![pid], 0);
    for _ in 0..MAX_PROCESSES {
        let Some(pid) = processes.pop() else { break };
        let read = |file: &str| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
        let status = read("status");
        let field = |name: &str| {
            status.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse::<u64>().ok()
        };
        // gVisor reports only the total.
        kibibytes += field("RssAnon:").or_else(|| field("VmRSS:")).unwrap_or(0) + field("RssShmem:").unwrap_or(0);
        let children = read(&format!("task/{pid}/children"));
        processes.extend(children.split_whitespace().filter_map(|child| child.parse::<u32>().ok()));
    }
    (kibibytes > 0).then_some(kibibytes * 1024)
}

pub fn cpu_time(pid: u32) -> Option<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The 14th and 15th fields are the user and system time, in hundredths of a second. The second ends with `)`.
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    Some(Duration::from_millis(times.filter_map(|time| time.parse::<u64>().ok()).sum::<u64>() * 10))
}

/// The lowest memory limit of this process's cgroup and of those above it.
pub fn memory_limit() -> Option<u64> {
    limit_in(Path::new("/sys/fs/cgroup"), &fs::read_to_string("/proc/self/cgroup").ok()?)
}

/// A container may see its own cgroup at `mount`, under the host's name for it. So missing folders are passed over.
fn limit_in(mount: &Path, memberships: &str) -> Option<u64> {
    let of_line = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit = |group: &Path| fs::read_to_string(root.join(group).join(file)).ok()?.trim().parse::<u64>().ok();
        Path::new(path.trim_start_matches('/')).ancestors().filter_map(limit).min()
    };
    memberships.lines().filter_map(of_line).min().filter(|limit| *limit < NO_LIMIT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_found_in_either_version_of_cgroups() {
        let hybrid = "5:cpu,cpuacct:/other\n4:memory:/pod/hub\n0::/\n";
        for (memberships, files, expected) in [
            ("0::/\n", &[("memory.max", "512\n")][..], Some(512)),
            ("0::/pod/hub\n", &[("pod/hub/memory.max", "max\n"), ("pod/memory.max", "256\n")], Some(256)),
            ("0::/hub\n", &[("hub/memory.max", "max\n")], None),
            (hybrid, &[("memory/pod/hub/memory.limit_in_bytes", "128\n")], Some(128)),
            (hybrid, &[("memory/memory.limit_in_bytes", "64\n")], Some(64)),
            (hybrid, &[("memory/pod/hub/memory.limit_in_bytes", "9223372036854771712\n")], None),
            ("", &[], None),
        ] {
            let mount = tempfile::tempdir().unwrap();
            for (file, limit) in files {
                fs::create_dir_all(mount.path().join(file).parent().unwrap()).unwrap();
                fs::write(mount.path().join(file), limit).unwrap();
            }
            assert_eq!(limit_in(mount.path(), memberships), expected, "{memberships} {files:?}");
        }
    }
}
