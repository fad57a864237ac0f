//! A weighted semaphore whose users take turns, so that a long queue of one user delays no other.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// A user that must leave room holds at most this many times what stays free. Alone, that is three quarters.
const HELD_PER_FREE: usize = 3;

/// The next permit goes to the user that holds least, and among equals to the one whose last turn is longest ago.
/// The permits of one user are granted oldest first.
pub struct FairSemaphore(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    capacity: usize,
    leaves_room: bool,
    used: usize,
    waiters: usize,
    /// Counts requests and grants. It gives permits their IDs, and turns their order.
    clock: u64,
    users: HashMap<Arc<str>, User>,
}

#[derive(Default)]
struct User {
    held: usize,
    last_turn: u64,
    granted: HashMap<u64, usize>,
    waiting: BTreeMap<u64, (usize, oneshot::Sender<()>)>,
}

/// An amount of a [`FairSemaphore`], which is given back on drop.
pub struct Permit {
    state: Arc<Mutex<State>>,
    user: Arc<str>,
    id: u64,
}

impl FairSemaphore {
    /// One user may hold all of `capacity`. This suits permits that are never held for long.
    pub fn new(capacity: usize) -> Self {
        Self(Arc::new(Mutex::new(State { capacity, ..State::default() })))
    }

    /// Each user leaves room for those that come later, so that its stalled work does not make them wait.
    pub fn leaving_room(capacity: usize) -> Self {
        Self(Arc::new(Mutex::new(State { capacity, leaves_room: true, ..State::default() })))
    }

    /// The most that one user can hold.
    pub fn largest(&self) -> usize {
        self.0.lock().largest()
    }

    pub fn capacity(&self) -> usize {
        self.0.lock().capacity
    }

    pub fn used(&self) -> usize {
        self.0.lock().used
    }

    /// Waits for `amount`, or for [`Self::largest`] if that is less. An amount of zero never waits.
    pub async fn acquire(&self, user: Arc<str>, amount: usize) -> Permit {
        let mut permit = self.empty_permit(user);
        if amount > 0 {
            permit.request(amount).await;
        }
        permit
    }

    /// A permit that holds nothing until it is resized.
    pub fn empty_permit(&self, user: Arc<str>) -> Permit {
        let mut state = self.0.lock();
        state.clock += 1;
        let id = state.clock;
        state
            .users
            .entry(user.clone())
            .or_insert_with(|| User { last_turn: id, ..User::default() })
            .granted
            .insert(id, 0);
        Permit { state: self.0.clone(), user, id }
    }
}

impl State {
    fn largest(&self) -> usize {
        self.capacity - if self.leaves_room { self.capacity / (HELD_PER_FREE + 1) } else { 0 }
    }

    /// Whether `user` may have `more` for a permit that holds `own`. A user's only permit need not leave room.
    fn allows(&self, user: &User, own: usize, more: usize) -> bool {
        let Some(free) = self.capacity.checked_sub(self.used + more) else { return false };
        let held = user.held + more;
        held <= self.largest() && (!self.leaves_room || user.held == own || held <= free.saturating_mul(HELD_PER_FREE))
    }

    fn user(&mut self, name: &str) -> &mut User {
        self.users.get_mut(name).expect("a user stays while it has a permit")
    }

    fn set(&mut self, name: &str, id: u64, amount: usize) {
        let user = self.user(name);
        let before = user.granted.insert(id, amount).unwrap_or(0);
        user.held = user.held - before + amount;
        self.used = self.used - before + amount;
    }

    fn grant(&mut self) {
        while self.waiters > 0 {
            let waiting = self.users.iter().filter_map(|(name, user)| {
                let amount = user.waiting.values().next()?.0;
                (user.held + amount <= self.largest()).then(|| (name, user, self.allows(user, 0, amount)))
            });
            // A large request would never fit if users that hold more could keep taking what comes free.
            let least = waiting.clone().map(|(_, user, _)| user.held).min();
            let ready = waiting.filter(|(_, user, fits)| *fits && Some(user.held) == least);
            let Some((name, ..)) = ready.min_by_key(|(_, user, _)| user.last_turn) else { return };
            let (name, turn) = (name.clone(), self.clock + 1);
            let user = self.user(&name);
            user.last_turn = turn;
            let Some((id, (amount, sender))) = user.waiting.pop_first() else { return };
            (self.clock, self.waiters) = (turn, self.waiters - 1);
            self.set(&name, id, amount);
            // A waiter that was cancelled gives the amount back when its permit is dropped.
            let _ = sender.send(());
        }
    }
}

impl Permit {
    /// Gives back what the permit holds, and waits for `amount` ahead of the user's younger permits.
    pub fn request(&mut self, amount: usize) -> impl Future<Output = ()> + use<> {
        let (mut state, (sender, granted)) = (self.state.lock(), oneshot::channel());
        let amount = amount.min(state.largest());
        state.set(&self.user, self.id, 0);
        let is_new = state.user(&self.user).waiting.insert(self.id, (amount, sender)).is_none();
        state.waiters += usize::from(is_new);
        state.grant();
        async move {
            // The sender is dropped only along with the permit, or by a later request.
            let _ = granted.await;
        }
    }

    /// As [`Self::try_resize`], for work that can neither wait nor start again. Its user may hold all of the capacity,
    /// and all users together a third more. Other work waits until that has been given back.
    pub fn try_overdraw(&mut self, amount: usize) -> bool {
        if self.try_resize(amount) {
            return true;
        }
        let mut state = self.state.lock();
        let user = &state.users[&self.user];
        let more = amount - user.granted[&self.id];
        let fits = user.held + more <= state.capacity && state.used + more <= state.capacity + state.capacity / 3;
        if fits {
            state.set(&self.user, self.id, amount);
        }
        fits
    }

    /// Changes the amount, if that is possible at once. A holder never waits for more, so holders cannot deadlock.
    pub fn try_resize(&mut self, amount: usize) -> bool {
        let mut state = self.state.lock();
        let user = &state.users[&self.user];
        let own = user.granted[&self.id];
        if amount > own && !state.allows(user, own, amount - own) {
            return false;
        }
        state.set(&self.user, self.id, amount);
        if amount < own {
            state.grant();
        }
        true
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        state.set(&self.user, self.id, 0);
        let user = state.user(&self.user);
        user.granted.remove(&self.id);
        let was_waiting = user.waiting.remove(&self.id).is_some();
        if user.granted.is_empty() {
            state.users.remove(&self.user);
        }
        state.waiters -= usize::from(was_waiting);
        state.grant();
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future::join_all};

    use super::*;

    fn at_once(semaphore: &FairSemaphore, user: &str, amount: usize) -> Option<Permit> {
        semaphore.acquire(user.into(), amount).now_or_never()
    }

    #[tokio::test]
    async fn users_take_turns_however_long_their_queues_are() {
        let (semaphore, order) = (FairSemaphore::new(1), Mutex::new(String::new()));
        let turn = async |user: char| {
            let _permit = semaphore.acquire(user.to_string().into(), 1).await;
            order.lock().push(user);
            tokio::task::yield_now().await;
        };
        join_all("aaaaabbc".chars().map(turn)).await;
        assert_eq!(*order.lock(), "aabcabaa");
        assert!(semaphore.0.lock().users.is_empty());
    }

    #[test]
    fn users_that_never_finish_leave_room_for_the_next() {
        let semaphore = FairSemaphore::leaving_room(64);
        let take_all = |user| Vec::from_iter(std::iter::from_fn(|| at_once(&semaphore, user, 1)));
        let held = ["a", "b", "c", "d"].map(take_all);
        assert_eq!(held.each_ref().map(Vec::len), [48, 12, 3, 1]);
    }

    #[test]
    fn a_permit_grows_only_into_free_room() {
        let semaphore = FairSemaphore::leaving_room(100);
        let (mut first, mut second) = (at_once(&semaphore, "a", 10).unwrap(), at_once(&semaphore, "b", 40).unwrap());
        assert_eq!([61, 60].map(|amount| first.try_resize(amount)), [false, true]);
        assert!(second.try_resize(0));
        assert_eq!([76, 75].map(|amount| first.try_resize(amount)), [false, true]);
    }

    #[test]
    fn a_large_request_is_not_overtaken_by_a_user_that_holds_more() {
        let semaphore = FairSemaphore::new(10);
        let [first, second] = [3, 3].map(|amount| at_once(&semaphore, "a", amount));
        let mut large = semaphore.acquire("b".into(), 8).boxed();
        assert!((&mut large).now_or_never().is_none());
        drop(first);
        assert!(at_once(&semaphore, "a", 3).is_none() && at_once(&semaphore, "c", 3).is_some());
        drop(second);
        assert!(large.now_or_never().is_some());
    }

    #[test]
    fn an_overdraft_has_a_bound_and_makes_others_wait() {
        let semaphore = FairSemaphore::leaving_room(120);
        let _share = at_once(&semaphore, "a", 90);
        let [mut first, mut second] = ["a", "b"].map(|user| semaphore.empty_permit(user.into()));
        assert_eq!([31, 30].map(|amount| first.try_overdraw(amount)), [false, true]);
        assert_eq!([41, 40].map(|amount| second.try_overdraw(amount)), [false, true]);
        assert!(at_once(&semaphore, "c", 1).is_none());
        drop((first, second));
        assert!(at_once(&semaphore, "c", 1).is_some());
    }

    #[test]
    fn a_cancelled_waiter_lets_the_next_one_through() {
        let semaphore = FairSemaphore::new(10);
        let _held = at_once(&semaphore, "a", 5);
        let [mut large, mut small] = [usize::MAX, 1].map(|amount| semaphore.acquire("a".into(), amount).boxed());
        assert!((&mut large).now_or_never().is_none() && (&mut small).now_or_never().is_none());
        drop(large);
        assert!(small.now_or_never().is_some());
    }
}
