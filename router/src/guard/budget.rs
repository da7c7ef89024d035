//! What each user has spent today, in UTC. A running query holds its estimate, so that many at once can't each spend
//! the same rest.

use std::collections::HashMap;
use std::ops::{Add, Sub};
use std::sync::atomic::{AtomicBool, Ordering};

use chrono::NaiveDate;
use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spent {
    pub bytes: u64,
    /// In millionths.
    pub cost: u64,
}

#[derive(Default)]
pub struct Budgets {
    accounts: Mutex<HashMap<String, Account>>,
    is_blind: AtomicBool,
}

#[derive(Default)]
struct Account {
    day: NaiveDate,
    /// On all replicas, as the store had it last.
    stored: Spent,
    unsaved: Spent,
    held: Spent,
}

impl Budgets {
    /// What has been spent here on `day`, and has yet to be [`Self::saved`].
    pub fn unsaved(&self, day: NaiveDate) -> Vec<(String, Spent)> {
        let mut accounts = self.accounts.lock();
        accounts.retain(|_, account| account.day >= day || account.held != Spent::default());
        let changed = accounts.iter().filter(|(_, account)| account.day == day && account.unsaved != Spent::default());
        changed.map(|(user, account)| (user.clone(), account.unsaved)).collect()
    }

    pub fn saved(&self, user: &str, day: NaiveDate, amount: Spent) {
        self.with(user, day, |account| {
            if account.day == day {
                (account.stored, account.unsaved) = (account.stored + amount, account.unsaved - amount);
            }
        });
    }

    /// Takes the store's total, which has the other replicas' share.
    pub fn adopt(&self, user: &str, day: NaiveDate, total: Spent) {
        self.with(user, day, |account| account.stored = if account.day == day { total } else { account.stored });
    }

    /// While it can't be known what other replicas spend, nothing is left of any budget.
    pub fn set_blind(&self, is_blind: bool) {
        self.is_blind.store(is_blind, Ordering::Relaxed);
    }

    pub(super) fn is_blind(&self) -> bool {
        self.is_blind.load(Ordering::Relaxed)
    }

    /// Holds `estimate` until [`Self::settle`]. Returns what was spent or held before.
    pub(super) fn hold(&self, user: &str, day: NaiveDate, estimate: Spent) -> Spent {
        self.with(user, day, |account| {
            let before = account.stored + account.unsaved + account.held;
            account.held = account.held + estimate;
            before
        })
    }

    pub(super) fn settle(&self, user: &str, day: NaiveDate, held: Spent, spent: Spent) {
        self.with(user, day, |account| {
            (account.held, account.unsaved) = (account.held - held, account.unsaved + spent)
        });
    }

    fn with<T>(&self, user: &str, day: NaiveDate, change: impl FnOnce(&mut Account) -> T) -> T {
        let mut accounts = self.accounts.lock();
        let account = accounts.entry(user.into()).or_default();
        if account.day < day {
            *account = Account { day, held: account.held, ..Account::default() };
        }
        change(account)
    }
}

impl Add for Spent {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes.saturating_add(other.bytes), cost: self.cost.saturating_add(other.cost) }
    }
}

impl Sub for Spent {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { bytes: self.bytes.saturating_sub(other.bytes), cost: self.cost.saturating_sub(other.cost) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn running_queries_hold_their_estimates_and_a_new_day_starts_afresh() {
        let (budgets, day) = (Budgets::default(), NaiveDate::from_ymd_opt(2030, 1, 1).unwrap());
        let (bytes, next_day) = (|bytes| Spent { bytes, cost: 0 }, day.succ_opt().unwrap());
        assert_eq!(budgets.hold("ana", day, bytes(10)), bytes(0));
        assert_eq!(budgets.hold("ana", day, bytes(5)), bytes(10));
        assert_eq!(budgets.hold("bo", day, bytes(0)), bytes(0));
        budgets.settle("ana", day, bytes(10), bytes(7));
        assert_eq!(budgets.hold("ana", day, bytes(0)), bytes(12));
        assert_eq!(budgets.unsaved(day), [("ana".into(), bytes(7))]);
        budgets.saved("ana", day, bytes(7));
        assert_eq!((budgets.unsaved(day), budgets.hold("ana", day, bytes(0))), (Vec::new(), bytes(12)));
        budgets.adopt("ana", day, bytes(100));
        assert_eq!(budgets.hold("ana", day, bytes(0)), bytes(105));
        assert_eq!(budgets.hold("ana", next_day, bytes(0)), bytes(5));
    }
}
