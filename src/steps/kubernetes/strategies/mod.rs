//! The ways to deploy a release: rolling, canary and blue-green.

pub mod blue_green;
pub mod canary;
pub mod colours;
pub mod rolling;
pub mod swap;

use super::apply::waves;
use super::context::StepContext;
use super::helm;
use super::render::HelmRelease;
use super::state::StepState;
use crate::steps::kubernetes::apply::change::Change;
use crate::system::progress::Fallible;

/// Writes a canary or a colour, as a Helm release of its own if it has one.
fn write_variant(
    step: &StepContext,
    state: &mut StepState,
    release: Option<&HelmRelease>,
    changes: Vec<Change>,
) -> Fallible<()> {
    match release {
        Some(release) => helm::deploy::write_partly_as(step, state, release, changes),
        None => waves::write(step, state, changes),
    }
}
