//! Values that everybody who asks under the same key shares, for as long as one of them holds on to it.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Digest;

pub struct Pool<T: 'static>(Mutex<BTreeMap<Digest, Weak<Pooled<T>>>>);

/// A value of a [`Pool`]. It leaves the pool when it is dropped.
pub struct Pooled<T: 'static> {
    pool: &'static Pool<T>,
    key: Digest,
    value: T,
}

impl<T> Pool<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    /// `make` runs outside the lock, so two callers may both run it. They still get the same value.
    pub fn get(&'static self, key: Digest, make: impl FnOnce() -> T) -> Arc<Pooled<T>> {
        let known = self.0.lock().get(&key).and_then(Weak::upgrade);
        if let Some(known) = known {
            return known;
        }
        let value = make();
        let mut values = self.0.lock();
        let slot = values.entry(key).or_default();
        slot.upgrade().unwrap_or_else(|| {
            let made = Arc::new(Pooled { pool: self, key, value });
            *slot = Arc::downgrade(&made);
            made
        })
    }
}

impl<T> Deref for Pooled<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Drop for Pooled<T> {
    fn drop(&mut self) {
        let mut values = self.pool.0.lock();
        // Another value may have taken the key since the last holder let go.
        if values.get(&self.key).is_some_and(|value| value.strong_count() == 0) {
            values.remove(&self.key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_shared_until_its_last_holder_lets_go() {
        static POOL: Pool<u32> = Pool::new();
        let get = |key: &str, value: u32| POOL.get(Digest::of([key]), || value);
        let (first, second, other) = (get("a", 1), get("a", 2), get("b", 3));
        assert_eq!([**first, **second, **other], [1, 1, 3]);
        drop(first);
        assert_eq!(**get("a", 4), 1);
        drop((second, other));
        assert!(POOL.0.lock().is_empty());
    }
}
