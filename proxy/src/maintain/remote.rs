//! Rewrites that are handed to a cluster's own procedure.

use std::sync::Arc;

use anyhow::bail;
use async_trait::async_trait;
use futures::TryStreamExt;
use icepilot_engines::{Spark, Trino};
use icepilot_maintenance::{Remote, RemoteRewrite};
use icepilot_router::Engine;

use crate::config::{Cluster, EngineKind};

pub(super) fn open(kind: &EngineKind) -> anyhow::Result<Arc<dyn Remote>> {
    Ok(match kind {
        EngineKind::Spark(Cluster(endpoint)) => Arc::new(On(Spark::new(endpoint.clone())?)),
        EngineKind::Trino(Cluster(endpoint)) => Arc::new(On(Trino::new(endpoint.clone())?)),
        EngineKind::DataFusion | EngineKind::DuckDb { .. } => bail!("only Trino and Spark take rewrites"),
    })
}

struct On<E>(E);

#[async_trait]
impl Remote for On<Spark> {
    fn can_sort(&self) -> bool {
        true
    }

    fn can_rewrite_branches(&self) -> bool {
        true
    }

    async fn rewrite(&self, request: &RemoteRewrite) -> Result<(), String> {
        let RemoteRewrite { table, branch, order, takes_every_file, target_bytes } = request;
        execute(&self.0, &self.0.rewrite_statement((table, branch.as_deref()), order, *takes_every_file, *target_bytes))
            .await
    }
}

#[async_trait]
impl Remote for On<Trino> {
    fn can_sort(&self) -> bool {
        false
    }

    fn can_rewrite_branches(&self) -> bool {
        false
    }

    async fn rewrite(&self, request: &RemoteRewrite) -> Result<(), String> {
        execute(&self.0, &self.0.optimize_statement(&request.table, request.target_bytes)).await
    }
}

async fn execute(engine: &impl Engine, sql: &str) -> Result<(), String> {
    let run = async { engine.native(sql).await?.1.try_for_each(|_| std::future::ready(Ok(()))).await };
    run.await.map_err(|error| error.message)
}
