//! The option of `hubcap run` that lets tools run where the kernel cannot confine them.

use crate::process;

#[derive(Debug, clap::Args)]
#[group(id = "confinement")]
pub(super) struct Args {
    /// In a Pod on a kernel without Landlock, run git, helm and the other tools although they can read the hub's token
    #[arg(long, env = "HUBCAP_ALLOW_UNCONFINED_TOOLS")]
    allow_unconfined_tools: bool,
}

impl Args {
    /// A hub outside a Pod runs with the files of the user who started it, as the other commands do.
    pub fn apply(&self) {
        let is_in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        if is_in_pod && !self.allow_unconfined_tools {
            process::require_confinement();
        }
    }
}
