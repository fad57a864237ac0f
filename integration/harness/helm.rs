//! The choice between Helm 3 and Helm 4.

use std::{env, path::PathBuf};

use hubcap::testing::sandbox::{search_path, tools_folder};

use super::Test;

/// The real helm of this major version.
pub fn helm_program(major: u8) -> PathBuf {
    tools_folder().join(if major == 4 { "helm4/bin/helm" } else { "template/bin/helm" })
}

impl Test {
    /// A test whose hub is running, and renders charts with this major version of Helm.
    #[track_caller]
    pub fn with_helm(major: u8) -> Self {
        let (t, program, rest) = (Self::prepare(), helm_program(major), search_path());
        let folders = program.parent().map(PathBuf::from).into_iter().chain(env::split_paths(&rest));
        t.controller.env("PATH", env::join_paths(folders).unwrap()).start();
        t
    }
}
