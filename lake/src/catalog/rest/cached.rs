//! A value that callers share, and that one of them at a time fetches.

use std::time::Instant;

use parking_lot::Mutex;

use crate::LakeError;

pub(super) struct Cached<T> {
    state: Mutex<State<T>>,
    turn: tokio::sync::Mutex<()>,
}

struct State<T> {
    /// With the time at which its fetch began.
    value: Option<(T, Instant)>,
    /// With the time at which its fetch ended.
    failure: Option<(LakeError, Instant)>,
    expired_at: Option<Instant>,
}

impl<T: Clone> Cached<T> {
    /// `is_usable` is told when a value was asked for, and `fetch` is given the value before.
    ///
    /// Those who wait for a fetch share its failure too. Otherwise each would sit out a timeout of its own, in turn.
    pub async fn get<F>(
        &self,
        is_usable: impl Fn(&T, Instant) -> bool,
        fetch: impl FnOnce(Option<T>) -> F,
    ) -> Result<T, LakeError>
    where
        F: Future<Output = Result<T, LakeError>>,
    {
        let arrived_at = Instant::now();
        let known = || {
            let state = self.state.lock();
            match (&state.value, &state.failure) {
                (Some((value, at)), _) if Some(*at) > state.expired_at && is_usable(value, *at) => {
                    Some(Ok(value.clone()))
                }
                (_, Some((error, at))) if *at > arrived_at => Some(Err(error.clone())),
                _ => None,
            }
        };
        if let Some(known) = known() {
            return known;
        }
        let _turn = self.turn.lock().await;
        if let Some(known) = known() {
            return known;
        }
        let asked_at = Instant::now();
        let outcome = fetch(self.last()).await;
        let mut state = self.state.lock();
        match &outcome {
            Ok(value) => (state.value, state.failure) = (Some((value.clone(), asked_at)), None),
            Err(error) => state.failure = Some((error.clone(), Instant::now())),
        }
        outcome
    }

    pub fn last(&self) -> Option<T> {
        self.state.lock().value.as_ref().map(|(value, _)| value.clone())
    }

    /// Also applies to the result of a fetch that is under way.
    pub fn expire(&self) {
        self.state.lock().expired_at = Some(Instant::now());
    }
}

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self { state: Mutex::new(State { value: None, failure: None, expired_at: None }), turn: Default::default() }
    }
}
