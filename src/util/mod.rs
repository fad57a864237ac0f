//! Small helpers that know nothing of Kubernetes or hubcap.

pub mod admission;
mod backoff;
pub mod budget;
mod digest;
mod fair_semaphore;
mod glob;
pub mod gzip;
pub mod http_server;
mod interner;
mod json;
pub mod limiter;
mod merge;
mod packed;
mod text;
mod time;
mod url;

pub use self::backoff::Backoff;
pub use self::digest::{Digest, Hasher};
pub use self::fair_semaphore::{FairSemaphore, Permit};
pub use self::glob::matches_pattern;
pub use self::interner::{Interned, Interner};
pub use self::json::{Segment, for_each_text, walk, walk_mut};
pub use self::limiter::{Limiter, PerServer};
pub use self::packed::Packed;
pub use self::time::{earliest, instant_of, now, wait, whole_seconds};
pub use self::{merge::merge, text::count, text::list_first, text::truncate_middle, url::url_holds_credentials};
