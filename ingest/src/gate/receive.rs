//! A request, from its first byte to its receipt. It holds a share of the buffer all that time.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use chrono::Utc;
use futures::{Stream, TryStreamExt};
use tokio::sync::OwnedSemaphorePermit;

use super::{Entry, Gate, GateError, Gates, Receipt, Submission};
use crate::Body;

/// So that a sender who stalls gives the buffer back.
const READ_WITHIN: Duration = Duration::from_secs(120);

impl Gates {
    /// `promised_bytes` is the least that the body will have. Once all has come, it is stored whether or not anyone waits.
    pub async fn receive(
        self: &Arc<Self>,
        gate: Arc<Gate>,
        user: String,
        (body, promised_bytes): (impl Stream<Item = Result<Bytes, GateError>>, usize),
    ) -> Result<Receipt, GateError> {
        let (gates, contract) = (self.clone(), gate.contract.name.clone());
        let outcome = async {
            let read = tokio::time::timeout(READ_WITHIN, self.read(body, promised_bytes)).await;
            let (bytes, share) = read.map_err(|_| GateError::Unreadable("it took too long to arrive".into()))??;
            self.services.runtime.spawn(gates.admit(gate, user, bytes, share)).await.map_err(anyhow::Error::from)?
        };
        let outcome = outcome.await;
        if matches!(outcome, Err(GateError::Full)) {
            metrics::counter!("icepilot_ingest_refusals_total", "contract" => contract).increment(1);
        }
        outcome
    }

    /// Returns once every request has its answer. Says whether there were any.
    pub async fn drained(&self) -> bool {
        let all = self.limits.buffer_bytes.div_ceil(1024);
        let is_busy = self.buffer.available_permits() < all;
        drop(self.buffer.acquire_many(all as u32).await);
        is_busy
    }

    async fn read(
        &self,
        body: impl Stream<Item = Result<Bytes, GateError>>,
        promised_bytes: usize,
    ) -> Result<(Bytes, OwnedSemaphorePermit), GateError> {
        let mut share = self.buffer.clone().try_acquire_owned().map_err(|_| GateError::Full)?;
        self.grow(&mut share, promised_bytes)?;
        let (mut body, mut bytes) = (pin!(body), BytesMut::with_capacity(promised_bytes));
        while let Some(chunk) = body.try_next().await? {
            self.grow(&mut share, bytes.len() + chunk.len())?;
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes.freeze(), share))
    }

    async fn admit(
        self: Arc<Self>,
        gate: Arc<Gate>,
        user: String,
        bytes: Bytes,
        mut share: OwnedSemaphorePermit,
    ) -> Result<Receipt, GateError> {
        gate.open().await?;
        let (turn, source, judge) =
            (self.judges.clone().acquire_owned().await, Arc::from(format!("http:{user}")), gate.clone());
        let judging = move || {
            let (_turn, body, now) = (turn, Body::open(bytes, self.limits.request_bytes)?, Utc::now());
            let entries =
                Vec::from_iter(body.records()?.into_iter().map(|raw| Entry::new(raw, Arc::clone(&source), now)));
            let weight = entries.iter().map(Entry::weight).sum::<usize>().min(self.limits.request_bytes);
            self.grow(&mut share, weight.max(body.bytes()))?;
            Ok::<_, GateError>((judge.judge(entries)?, share))
        };
        let (parts, _share) = tokio::task::spawn_blocking(judging).await.map_err(anyhow::Error::from)??;
        gate.submit(Submission { parts, user, offsets: None }).await
    }

    fn grow(&self, share: &mut OwnedSemaphorePermit, bytes: usize) -> Result<(), GateError> {
        if bytes > self.limits.request_bytes {
            return Err(GateError::TooLarge(format!("it is over {} bytes", self.limits.request_bytes)));
        }
        let more = bytes.div_ceil(1024).saturating_sub(share.num_permits());
        share.merge(self.buffer.clone().try_acquire_many_owned(more as u32).map_err(|_| GateError::Full)?);
        Ok(())
    }
}
