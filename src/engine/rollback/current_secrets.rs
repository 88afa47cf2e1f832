//! A rollback keeps the current value of each secret. The old one may have been revoked.

use std::sync::Arc;

use crate::engine::{Ledger, Release};
use crate::model::plan::DeploymentSpec;

/// Returns the release with each secret as the tip of its ref has it, or else as `newer` had it.
pub fn apply_to(ledger: &Ledger, release: &Arc<Release>, newer: &Release) -> Arc<Release> {
    let at_tip = ledger.secrets.get(&release.origin.git_ref);
    let mut secrets = release.spec.secrets.clone();
    for (id, ciphertext) in &mut secrets {
        if let Some(current) = at_tip.and_then(|secrets| secrets.get(id)).or(newer.spec.secrets.get(id)) {
            ciphertext.clone_from(current);
        }
    }
    if secrets == release.spec.secrets {
        return release.clone();
    }
    let spec = DeploymentSpec { secrets, ..DeploymentSpec::clone(&release.spec) };
    Arc::new(Release { spec: spec.into(), ..Release::clone(release) })
}

/// Stores the secrets that a release is being restored with, so that healing and later rollbacks start from those.
pub fn store(ledger: &mut Ledger, restored: &Release) {
    let Some(good) = ledger.good(&restored.target) else { return };
    if good.id == restored.id && good.spec.secrets != restored.spec.secrets {
        let spec = DeploymentSpec { secrets: restored.spec.secrets.clone(), ..DeploymentSpec::clone(&good.spec) };
        ledger.save(Release { spec: spec.into(), ..Release::clone(good) });
    }
}
