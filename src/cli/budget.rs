//! `--memory-budget`, for the commands that render.

use crate::process;
use crate::util::budget::{self, MIN_BUDGET};

#[derive(Debug, clap::Args)]
pub(super) struct BudgetArgs {
    /// The memory that hubcap and its tools may use together, such as 2Gi [default: the cgroup's limit, or 4Gi]
    #[arg(long, value_name = "SIZE", env = "HUBCAP_MEMORY_BUDGET", value_parser = size)]
    memory_budget: Option<usize>,
}

/// Sets the budget from the flag of a command that has it, or else from the cgroup.
pub(super) fn set(args: Option<&BudgetArgs>) {
    let of_cgroup = || usize::try_from(process::memory_limit()?).ok();
    if let Some(bytes) = args.and_then(|args| args.memory_budget).or_else(of_cgroup) {
        budget::set(bytes);
    }
}

/// Reads a quantity as Kubernetes writes it.
fn size(text: &str) -> Result<usize, String> {
    let units = [("Mi", 1u64 << 20), ("Gi", 1 << 30), ("M", 1_000_000), ("G", 1_000_000_000), ("", 1)];
    let in_unit = |(name, unit): (&str, u64)| Some(text.strip_suffix(name)?.parse::<f64>().ok()? * unit as f64);
    match units.into_iter().find_map(in_unit).filter(|bytes| *bytes < 1e15) {
        Some(bytes) if bytes >= MIN_BUDGET as f64 => Ok(bytes as usize),
        Some(_) => Err(format!("it must be at least {}Mi", MIN_BUDGET >> 20)),
        None => Err("expected a size such as 512Mi or 2Gi".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_kubernetes_quantities() {
        let sizes = ["256Mi", "1.5Gi", "2G", "1073741824"].map(|text| size(text).unwrap());
        assert_eq!(sizes, [256 << 20, 3 << 29, 2_000_000_000, 1 << 30]);
        for bad in ["", "2", "255Mi", "-1Gi", "2GB", "Gi", "NaN", "infGi"] {
            assert!(size(bad).is_err(), "{bad}");
        }
    }
}
