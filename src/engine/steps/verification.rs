//! Acts on the verdict of a `verify` step.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::text::word;
use crate::engine::jobs::ending::Failure;
use crate::engine::jobs::stages::JobContext;
use crate::engine::steps::step_run::Awaits;
use crate::engine::{AttemptId, Release, ReleaseStatus, Role};
use crate::model::analysis::{Finding, Verdict};
use crate::model::entities::FailureKind;

/// A verdict on a release. Its samples are kept beside it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Verified {
    pub step: String,
    /// Names the samples, for `/runs/ID/verifications/ATTEMPT`.
    pub attempt: String,
    #[serde(flatten)]
    pub finding: Finding,
}

impl JobContext<'_> {
    /// With `asks`, a verdict that is inconclusive waits for a person, for as long as its stage may.
    pub fn take_verdict(&mut self, attempt: AttemptId, finding: Finding, asks: bool) -> Result<(), Failure> {
        let (position, index) = (attempt.workspace.stage, attempt.step);
        let step = self.job.step_name(position, index);
        let is_open = |release: &&std::sync::Arc<Release>| release.status == ReleaseStatus::Deploying;
        if let Some(open) =
            self.job.release.as_ref().filter(is_open).filter(|_| self.job.stages[position].role == Role::Deploy)
        {
            let mut release = Release::clone(open);
            release.verifications.push(Verified {
                step: step.clone(),
                attempt: attempt.to_string(),
                finding: finding.clone(),
            });
            self.job.release = Some(self.ledger.save(release));
        }
        let Finding { verdict, detail } = finding;
        self.ledger.changes.verdicts.extend(verdict);
        self.with_outputs(position, index, |outputs| _ = outputs.insert("verdict".to_owned(), word(&verdict)));
        match verdict {
            Some(Verdict::Passed) => _ = self.pass(position, index, Some(detail)),
            Some(Verdict::Failed) => {
                self.fail_step(position, index, FailureKind::Verification, format!("failed: {detail}"))?
            }
            _ if !asks => {
                self.fail_step(position, index, FailureKind::Verification, format!("was inconclusive: {detail}"))?
            }
            _ => {
                let failure =
                    Failure::of(FailureKind::Verification, format!("the step `{step}` was inconclusive: {detail}"));
                let deadline = self.limit_around(position, index);
                let record = self.record_mut(position, index);
                record.wait(Awaits::Intervention, Some(deadline));
                record.failure = Some(Failure { is_doubt: true, ..failure }.into());
                record.message = Some(format!("inconclusive: {detail}"));
            }
        }
        Ok(())
    }
}
