//! A rollback keeps the current value of each secret. The old one may have been revoked.

use std::sync::Arc;

use super::{Ledger, Release};
use crate::model::plan::Recipe;

impl Ledger {
    /// Returns the release with each secret as the tip of its ref has it, or else as `newer` had it.
    pub(super) fn with_current_secrets(&self, release: &Arc<Release>, newer: &Release) -> Arc<Release> {
        let at_tip = self.secrets.get(&release.origin.git_ref);
        let mut secrets = release.recipe.secrets.clone();
        for (id, ciphertext) in &mut secrets {
            if let Some(current) = at_tip.and_then(|secrets| secrets.get(id)).or(newer.recipe.secrets.get(id)) {
                ciphertext.clone_from(current);
            }
        }
        if secrets == release.recipe.secrets {
            return release.clone();
        }
        let recipe = Recipe { secrets, ..Recipe::clone(&release.recipe) };
        Arc::new(Release { recipe: recipe.into(), ..Release::clone(release) })
    }

    /// Stores the secrets that a release is being restored with, so that healing and later rollbacks start from those.
    pub(super) fn keep_secrets_of(&mut self, restored: &Release) {
        let Some(good) = self.good(&restored.target) else { return };
        if good.id == restored.id && good.recipe.secrets != restored.recipe.secrets {
            let recipe = Recipe { secrets: restored.recipe.secrets.clone(), ..Recipe::clone(&good.recipe) };
            self.save(Release { recipe: recipe.into(), ..Release::clone(good) });
        }
    }
}
