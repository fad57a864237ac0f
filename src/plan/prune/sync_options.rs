//! Argo CD's annotation `sync-options`.

pub const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";

/// What hubcap puts first in the annotation so that Argo CD does not delete an object. It does not bind hubcap.
pub const NEVER_BY_ARGO: &str = "Prune=false,Delete=false,SetBy=hubcap";

/// Whether an object may be deleted when it leaves its App.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Retention {
    #[default]
    None,
    UntilConfirmed,
    Always,
}

#[derive(Debug, Default, PartialEq)]
pub struct SyncOptions<'a> {
    pub on_prune: Retention,
    pub on_uninstall: Retention,
    pub prune_last: bool,
    pub replace: bool,
    pub force: bool,
    pub unvalidated: bool,
    pub awaits_kind: bool,
    pub unsupported: Vec<&'a str>,
}

impl<'a> SyncOptions<'a> {
    pub fn parse(lists: impl IntoIterator<Item = &'a str>) -> Self {
        let mut options = Self::default();
        let listed = lists.into_iter().flat_map(|list| list.trim_start_matches(NEVER_BY_ARGO).split(','));
        for option in listed.map(str::trim).filter(|option| !option.is_empty()) {
            match option.to_ascii_lowercase().as_str() {
                "prune=false" => options.on_prune = Retention::Always,
                "prune=confirm" => options.on_prune = options.on_prune.max(Retention::UntilConfirmed),
                "delete=false" => options.on_uninstall = Retention::Always,
                "delete=confirm" => options.on_uninstall = options.on_uninstall.max(Retention::UntilConfirmed),
                "prunelast=true" => options.prune_last = true,
                "replace=true" => options.replace = true,
                "force=true" => options.force = true,
                "validate=false" => options.unvalidated = true,
                "skipdryrunonmissingresource=true" => options.awaits_kind = true,
                // These ask for what hubcap does anyway.
                "prune=true" | "delete=true" | "prunelast=false" | "replace=false" | "force=false" => {}
                "validate=true" | "skipdryrunonmissingresource=false" => {}
                "serversideapply=true" | "applyoutofsynconly=true" => {}
                _ => options.unsupported.push(option),
            }
        }
        options
    }
}
