//! Counts the memory of one render while its input is read, wherever in the render that happens.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::JoinError;

use super::{RENDERS, Reservation, Shortage};
use crate::util::limiter::current_namespace;

/// A render that holds no more than this while it waits for a tool or a server reserves nothing.
const UNRESERVED: usize = 128 << 10;
/// How many renders of one hub namespace can start to compute at once.
const TURNS: usize = 6;

tokio::task_local! {
    static ACCOUNT: Arc<Mutex<Account>>;
}

struct Account {
    reservation: Reservation,
    charged: usize,
    /// Once set, every charge fails, because some callers pass over a file that does not parse.
    shortage: Option<Shortage>,
    limit: Option<String>,
}

impl Account {
    fn set(&mut self, charged: usize) -> Result<(), String> {
        self.charged = charged;
        if self.shortage.is_none() {
            self.shortage = self.reservation.resize(if charged > UNRESERVED { charged } else { 0 }).err();
        }
        match self.shortage {
            None => Ok(()),
            Some(Shortage::Busy) => Err("other renders hold the memory".into()),
            Some(Shortage::Exceeded) => {
                Err(self.limit.insert(format!("the render needs more memory than {}", RENDERS.limit())).clone())
            }
        }
    }
}

/// Makes work that is still on a blocking thread fail at its next charge.
struct StopOnDrop(Arc<Mutex<Account>>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.lock().shortage = Some(Shortage::Busy);
    }
}

pub struct Metered<T> {
    pub output: T,
    /// The limit that the work has run into, in words that quote nothing of its input.
    pub limit: Option<String>,
}

/// Runs `work` with an account in [`RENDERS`]. If the pool has no room for a charge, `work` runs again once it has.
///
/// `work` must not call this function itself.
pub async fn metered<F: Future>(work: impl Fn() -> F) -> Metered<F::Output> {
    let account = Account { reservation: RENDERS.open(current_namespace()), charged: 0, shortage: None, limit: None };
    let account = StopOnDrop(Arc::new(Mutex::new(account)));
    loop {
        let output = ACCOUNT.scope(account.0.clone(), work()).await;
        let room = {
            let mut account = account.0.lock();
            let limit = account.limit.take();
            if account.shortage.take() != Some(Shortage::Busy) {
                return Metered { output, limit };
            }
            drop(output);
            account.charged = 0;
            account.reservation.wait_for_more()
        };
        room.await;
    }
}

fn update(charged: impl FnOnce(usize) -> usize) -> Result<(), String> {
    let set = |account: &Arc<Mutex<Account>>| {
        let mut account = account.lock();
        let charged = charged(account.charged);
        account.set(charged)
    };
    ACCOUNT.try_with(set).unwrap_or(Ok(()))
}

/// Adds `bytes` to the current render, if there is one. The error is the message for the user.
pub fn charge(bytes: usize) -> Result<(), String> {
    update(|charged| charged.saturating_add(bytes))
}

/// Takes back a charge whose memory has been freed.
pub fn refund(bytes: usize) {
    drop(update(|charged| charged.saturating_sub(bytes)));
}

/// Replaces all charges with `bytes`, which is all that the render still holds.
pub fn settle(bytes: usize) {
    drop(update(|_| bytes));
}

/// Records that the current render has run into a `limit` other than its own memory, such as a tool's deadline.
pub fn note_limit(limit: &str) {
    let _ = ACCOUNT.try_with(|account| account.lock().limit = Some(limit.into()));
}

/// Makes `work` charge the current render from another thread.
pub fn inherit<T, F: FnOnce() -> T>(work: F) -> impl FnOnce() -> T {
    let account = ACCOUNT.try_with(Arc::clone).ok();
    move || match account {
        Some(account) => ACCOUNT.sync_scope(account, work),
        None => work(),
    }
}

/// Runs `work` on a blocking thread. A render that holds nothing yet first waits for its turn, and for room to grow.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, JoinError> {
    let account = ACCOUNT.try_with(Arc::clone).ok().filter(|account| {
        let account = account.lock();
        account.shortage.is_none() && account.charged <= UNRESERVED && account.reservation.floor == 0
    });
    let Some(account) = account else { return tokio::task::spawn_blocking(inherit(work)).await };
    let turn = account.lock().reservation.wait_for(RENDERS.largest() / TURNS);
    turn.await;
    let done = tokio::task::spawn_blocking(inherit(work)).await;
    account.lock().reservation.floor = 0;
    refund(0);
    done
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use futures::future::join_all;

    use super::*;
    use crate::util::limiter::in_namespace;

    #[tokio::test]
    async fn renders_that_do_not_fit_together_all_finish() {
        let (step, runs) = (RENDERS.largest() / 10, AtomicUsize::new(0));
        let render = || async {
            runs.fetch_add(1, SeqCst);
            for _ in 0..4 {
                blocking(move || charge(step)).await.unwrap()?;
            }
            Ok::<_, String>(())
        };
        let renders = in_namespace("together".into(), join_all((0..12).map(|_| metered(render)))).await;
        assert!(renders.iter().all(|render| render.output.is_ok() && render.limit.is_none()));
        assert!(runs.load(SeqCst) > 12);
    }

    #[tokio::test]
    async fn a_render_past_the_limit_stays_failed_and_names_it() {
        let render = || async { [RENDERS.largest() + 1, 0].map(|bytes| charge(bytes).map(|()| settle(0))) };
        let Metered { output, limit } = metered(render).await;
        let message = "the render needs more memory than 768 MiB, the limit for one render at a memory budget of \
                       4096 MiB (--memory-budget)";
        assert_eq!((output, limit), ([Err(message.into()), Err(message.into())], Some(message.into())));
    }
}
