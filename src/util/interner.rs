//! Values that everybody who asks under the same key shares, for as long as one of them holds on to it.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Digest;

pub struct Interner<T: 'static>(Mutex<BTreeMap<Digest, Weak<Interned<T>>>>);

/// A value of an [`Interner`]. It leaves the interner when it is dropped.
pub struct Interned<T: 'static> {
    interner: &'static Interner<T>,
    key: Digest,
    value: T,
}

impl<T> Interner<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    /// `make` runs outside the lock, so two callers may both run it. They still get the same value.
    pub fn get(&'static self, key: Digest, make: impl FnOnce() -> T) -> Arc<Interned<T>> {
        let known = self.0.lock().get(&key).and_then(Weak::upgrade);
        if let Some(known) = known {
            return known;
        }
        let value = make();
        let mut values = self.0.lock();
        let slot = values.entry(key).or_default();
        slot.upgrade().unwrap_or_else(|| {
            let made = Arc::new(Interned { interner: self, key, value });
            *slot = Arc::downgrade(&made);
            made
        })
    }
}

impl<T> Deref for Interned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Drop for Interned<T> {
    fn drop(&mut self) {
        let mut values = self.interner.0.lock();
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
        static NUMBERS: Interner<u32> = Interner::new();
        let get = |key: &str, value: u32| NUMBERS.get(Digest::of([key]), || value);
        let (first, second, other) = (get("a", 1), get("a", 2), get("b", 3));
        assert_eq!([**first, **second, **other], [1, 1, 3]);
        drop(first);
        assert_eq!(**get("a", 4), 1);
        drop((second, other));
        assert!(NUMBERS.0.lock().is_empty());
    }
}
