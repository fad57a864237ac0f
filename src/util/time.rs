//! Deadlines and timestamps.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use tokio::{sync::Notify, time::Instant};

/// Sleeps until `wake` is notified, or `deadline` comes.
pub async fn wait(wake: &Notify, deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => drop(tokio::time::timeout_at(deadline, wake.notified()).await),
        None => wake.notified().await,
    }
}

/// The instant of `time`, at most a day away. It and `now` are in milliseconds since 1970.
pub fn instant_of(time: i64, now: i64) -> Instant {
    Instant::now() + std::time::Duration::from_millis((time - now).clamp(0, 86_400_000) as u64)
}

pub fn earliest<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter().chain(b).min()
}

/// The time in whole seconds, as the API server stores it, so that a status reads back equal to what was written.
pub fn now() -> Time {
    whole_seconds(Timestamp::now())
}

pub fn whole_seconds(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}
