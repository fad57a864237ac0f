//! Runs one external program, and turns its failure into a message.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::{fs::File, io, os::unix::process::ExitStatusExt, time::Duration};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use super::{child, concurrency, os};
use crate::api::Reason;
use crate::error::{Failure, Result};
use crate::util::truncate_middle;

const MIB: u64 = 1 << 20;
const DEADLINE: Duration = Duration::from_secs(60);
const MEMORY: u64 = 1024 * MIB;
const OUTPUT: u64 = 128 * MIB;
const FILE_SIZE: u64 = 512 * MIB;
/// How much of each end of stderr is read into memory.
const STDERR_END: usize = 32 * 1024;
/// How much of stderr a failure shows.
const STDERR_SHOWN: usize = 4000;

/// A program to run. Dropping the future of [`Self::run`] kills it with all its children, as does the hub's death.
#[must_use]
pub struct Tool {
    program: String,
    folder: PathBuf,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    stdin: Vec<u8>,
    stdout: Stdio,
    deadline: Duration,
    memory: u64,
    file_size: u64,
    output: u64,
    readable: Vec<PathBuf>,
    server: Option<String>,
    is_offline: bool,
}

impl Tool {
    /// `program` is found on the hub's PATH. `folder` is its working directory, HOME and TMPDIR, and all it may write.
    pub fn new(program: &str, folder: &Path) -> Self {
        Self {
            program: program.to_owned(),
            folder: folder.to_owned(),
            args: Vec::new(),
            env: Vec::new(),
            stdin: Vec::new(),
            stdout: Stdio::piped(),
            deadline: DEADLINE,
            memory: MEMORY,
            file_size: FILE_SIZE,
            output: OUTPUT,
            readable: Vec::new(),
            server: None,
            is_offline: false,
        }
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Sets an environment variable. Of the hub's own variables, a tool gets only PATH.
    pub fn env(self, key: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.envs([(key, value)])
    }

    pub fn envs(mut self, variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>) -> Self {
        self.env.extend(variables.into_iter().map(|(key, value)| (key.as_ref().into(), value.as_ref().into())));
        self
    }

    pub fn stdin(mut self, input: Vec<u8>) -> Self {
        self.stdin = input;
        self
    }

    /// Sends the output to `file` instead of returning it.
    pub fn stdout(mut self, file: File) -> Self {
        self.stdout = file.into();
        self
    }

    /// How long the tool may run, not counting the wait for a permit. Default: one minute.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// How many bytes of memory each of the tool's processes may use. Default: 1 GiB.
    pub fn memory(mut self, bytes: u64) -> Self {
        self.memory = bytes;
        self
    }

    /// How large a file the tool may write. Default: 512 MiB.
    pub fn file_size(mut self, bytes: u64) -> Self {
        self.file_size = bytes;
        self
    }

    /// How many bytes the tool may print. Default: 128 MiB.
    pub fn output(mut self, bytes: u64) -> Self {
        self.output = bytes;
        self
    }

    pub fn readable(mut self, path: &Path) -> Self {
        self.readable.push(path.to_owned());
        self
    }

    /// Whether the kernel keeps the tool and its children off the network, loopback included. Default: false.
    pub fn offline(mut self, is_offline: bool) -> Self {
        self.is_offline = is_offline;
        self
    }

    /// Declares that the tool mostly waits for `server`, so that it takes no permit from tools that compute. The runs
    /// for one server get only a share of the permits.
    pub fn waits_for(mut self, server: &str) -> Self {
        self.server = Some(server.to_owned());
        self
    }

    /// Fails with [`Reason::ToolMissing`] unless `program` is installed. Use this for programs that a tool starts.
    pub fn require(program: &str) -> Result<PathBuf> {
        let missing = format!("{program} is not installed: it is not on the hub's PATH");
        child::find(program).ok_or_else(|| Failure::new(Reason::ToolMissing, missing))
    }

    /// Runs the tool and returns its output. A failure has `reason` and the shortened stderr.
    pub async fn run(self, reason: Reason) -> Result<Vec<u8>> {
        self.run_with_stderr(reason).await.map(|(stdout, _)| stdout)
    }

    /// As [`Self::run`], and also returns both ends of stderr.
    pub async fn run_with_stderr(self, reason: Reason) -> Result<(Vec<u8>, String)> {
        let program = Self::require(&self.program)?;
        let (name, server) = (self.program.clone(), self.server.clone());
        let Self { deadline, memory, file_size, output, .. } = self;
        let run = Box::pin(async { tokio::time::timeout(deadline, self.execute(&program)).await });
        let problem = match concurrency::with_permit(server, run).await {
            Ok(Ok((status, stdout, stderr))) if status.success() => return Ok((stdout, stderr)),
            Ok(Ok((status, _, stderr))) => explain(status, &stderr, memory, file_size),
            Ok(Err(error)) if error.kind() == io::ErrorKind::FileTooLarge => {
                format!("printed more than {} MiB and was stopped", output / MIB)
            }
            Ok(Err(error)) if error.kind() == io::ErrorKind::OutOfMemory && error.raw_os_error().is_none() => {
                out_of_memory(memory)
            }
            Ok(Err(error)) => format!("could not be run: {error}"),
            Err(_) => format!("did not finish within {deadline:?} and was stopped"),
        };
        Err(Failure::new(reason, format!("{name} {problem}")))
    }

    async fn execute(self, program: &Path) -> io::Result<(ExitStatus, Vec<u8>, String)> {
        let mut command = Command::new(program);
        command
            .args(&self.args)
            .current_dir(&self.folder)
            .env_clear()
            .env("PATH", std::env::join_paths(&*child::SEARCH_PATH).map_err(io::Error::other)?)
            .env("HOME", &self.folder)
            .env("TMPDIR", &self.folder)
            .env("LC_ALL", "C")
            .env("AWS_EC2_METADATA_DISABLED", "true")
            // Go collects garbage harder near this limit, instead of running into the cap. Threads' stacks count too.
            .env("GOMEMLIMIT", (self.memory / 4 * 3).to_string())
            .env("GOMAXPROCS", concurrency::cores().to_string())
            .envs(self.env)
            .stdin(if self.stdin.is_empty() { Stdio::null() } else { Stdio::piped() })
            .stdout(self.stdout)
            .stderr(Stdio::piped());
        let ruleset = os::ruleset(program, &self.readable, &self.folder).map_err(io::Error::other)?;
        let (mut child, kill_on_drop) = child::spawn(command, self.memory, self.file_size, ruleset, self.is_offline)?;

        let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let feed = async move {
            if let Some(mut stdin) = stdin {
                // A tool may stop reading. Its exit status says whether that is a failure.
                let _ = stdin.write_all(&self.stdin).await;
            }
            Ok(())
        };
        let exit = async move {
            let status = child::wait_within(&mut child, self.memory).await;
            // Processes that the tool left running would keep the pipes open.
            drop(kill_on_drop);
            status
        };
        let stdout = read_output(stdout, self.output);
        let (status, stdout, stderr, ()) = tokio::try_join!(exit, stdout, read_ends(stderr), feed)?;
        Ok((status, stdout, stderr))
    }
}

async fn read_output(pipe: Option<impl AsyncRead + Unpin>, limit: u64) -> io::Result<Vec<u8>> {
    let mut output = Vec::new();
    if let Some(pipe) = pipe
        && pipe.take(limit.saturating_add(1)).read_to_end(&mut output).await? as u64 > limit
    {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(output)
}

/// Reads the pipe until it closes, and keeps only the first and last part.
async fn read_ends(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<String> {
    let mut kept = Vec::new();
    if let Some(mut pipe) = pipe {
        while pipe.read_buf(&mut kept).await? > 0 {
            keep_ends(&mut kept);
        }
    }
    Ok(String::from_utf8_lossy(&kept).into_owned())
}

/// Caps a buffer of stderr by dropping its middle.
pub fn keep_ends(stderr: &mut Vec<u8>) {
    if stderr.len() > 3 * STDERR_END {
        stderr.drain(STDERR_END..stderr.len() - STDERR_END);
    }
}

fn explain(status: ExitStatus, stderr: &str, memory: u64, file_size: u64) -> String {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| stderr.contains(phrase));
    // Go follows these messages with a stack dump that tells a user nothing.
    if says(&["runtime: out of memory", "fatal error: out of memory", "runtime: cannot allocate memory"])
        || says(&["fatal: Out of memory", "pthread_create failed"])
        // Go's garbage collector does not check its own allocation, and crashes if the cap has refused it.
        || (stderr.starts_with("SIGSEGV") && says(&["runtime.(*spanQueue)"]))
    {
        return out_of_memory(memory);
    }
    if says(&["fatal error: stack overflow"]) {
        return "recursed without end and was stopped".to_owned();
    }
    if status.signal() == Some(libc::SIGXFSZ) || says(&[&format!("died of signal {}", libc::SIGXFSZ)]) {
        return format!("wrote a file of more than {} MiB and was stopped", file_size / MIB);
    }
    match (stderr.trim(), status.code()) {
        ("", _) => format!("failed with {status}"),
        (stderr, Some(_)) => format!("failed: {}", shorten(stderr)),
        (stderr, None) => format!("failed with {status}: {}", shorten(stderr)),
    }
}

fn out_of_memory(memory: u64) -> String {
    format!("needed more than {} MiB of memory and was stopped", memory / MIB)
}

/// Shortens stderr, between lines where possible: half of a credential would no longer be recognised and redacted.
pub fn shorten(text: &str) -> String {
    if text.len() <= STDERR_SHOWN {
        return text.to_owned();
    }
    let head = text[..text.floor_char_boundary(STDERR_SHOWN * 2 / 3)].rsplit_once('\n');
    let tail = text[text.ceil_char_boundary(text.len() - STDERR_SHOWN / 3)..].split_once('\n');
    match (head, tail) {
        (None, None) => truncate_middle(text, STDERR_SHOWN),
        _ => format!("{}\n[lines left out]\n{}", head.unwrap_or_default().0, tail.unwrap_or_default().1),
    }
}
