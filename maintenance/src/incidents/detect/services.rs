//! Engines that are down, and jobs that have failed.

use std::time::{Duration, Instant};

use icepilot_store::{Cause, Direction, Finding, Fix, Story, Symptom};

use crate::incidents::correlate::{Kin, Raised};
use crate::incidents::{Result, Sentinel, finding, isolated};

/// One missed probe keeps the circuit open for five seconds.
const LEAST_OUTAGE: Duration = Duration::from_secs(8);

impl Sentinel {
    pub(in crate::incidents) async fn check_engines(&self) -> Result<()> {
        for engine in self.host.engines() {
            if !engine.is_down {
                self.outages.lock().remove(&engine.name);
                continue;
            }
            let (since, is_raised) = *self.outages.lock().entry(engine.name.clone()).or_insert((Instant::now(), false));
            if since.elapsed() >= LEAST_OUTAGE && !is_raised {
                let (symptom, detail) = (
                    Symptom::EngineFailing { engine: engine.name.clone() },
                    format!("engine \"{}\" is down", engine.name),
                );
                let story = Story {
                    findings: vec![Finding { table: None, symptom, commit: None, detail }],
                    cause: Some(Cause::EngineDown),
                    evidence: vec!["its circuit is open, and icepilot.engines has its last error".into()],
                    fix: Some(Fix::RouteAround),
                    ..Story::default()
                };
                self.raise(story, Kin::default()).await?;
                self.outages.lock().insert(engine.name, (since, true));
            }
        }
        Ok(())
    }

    /// The job's lineage must be in the store. `error` is its own word on why.
    pub async fn job_failed(&self, job: &str, error: Option<&str>) -> Result<()> {
        let (symptom, detail) = (Symptom::JobFailed { job: job.into() }, format!("job \"{job}\" failed"));
        let (mut story, mut upstream) = (Story { cause: Some(Cause::FailedJob), ..Story::default() }, Vec::new());
        let mut suspects = Vec::new();
        for output in self.store().outputs_of(job).await? {
            let Some(table) = self.table_named(&output).await else { continue };
            // It may have committed a part of its rows.
            isolated("check a job's output", self.check_history(&table, true)).await;
            match self.store().accounted_until(job, &output).await? {
                Some(until) => {
                    story.unfinished.extend(table.loads().take_while(|it| it.at > until).map(|it| it.span.after))
                }
                None => suspects.extend(table.loads().next().map(|it| it.span.after)),
            }
            upstream.extend(self.related(table.name(), Direction::Upstream).await?);
            let at = if self.host.can_rerun(table.name()) { 0 } else { story.findings.len() };
            story.fix = story.fix.or(self.host.can_rerun(table.name()).then_some(Fix::Rerun));
            story.findings.insert(at, finding(&table, symptom.clone(), detail.clone()));
        }
        if story.findings.is_empty() {
            story.findings.push(Finding { table: None, symptom, commit: None, detail });
        }
        story.job_error = error.map(Into::into);
        suspects.extend(&story.unfinished);
        self.raise_or_keep(story, Kin { suspects, ..Kin::among(&upstream) }).await
    }

    /// Unlike a commit, an event can't be looked at again later.
    pub(in crate::incidents) async fn raise_or_keep(&self, story: Story, kin: Kin) -> Result<()> {
        if self.raise(story.clone(), kin.clone()).await? == Raised::Later {
            self.kept_failures.lock().push((story, kin));
        }
        Ok(())
    }
}
