//! From kapp-controller's resources to hubcap's, and their status back. `docs/reference/kappctrl.md` has the rules.

mod convert;
mod status;

pub use self::convert::{ANNOTATIONS, convert};
pub use self::status::{mirror, with_canceled_run};
