//! Answers `belay render`, `diff`, `plan` and `validate` for Kubernetes and Helm steps.

use super::kind::{KubernetesSpec, Operation};
use super::observe::diff::differences;
use super::render::{CachedPreview, KubernetesPreview, Renderer};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::model::catalog::TargetId;
use crate::model::entities::Step;
use crate::model::manifest::Object;
use crate::model::manifest::diff::{self, Difference};
use crate::model::manifest::variants::{self, BlueGreen};
use crate::model::plan::DeploymentSpec;
use crate::runner::{Document, Preview, Previewer, RenderCache, TargetPreview};
use crate::system::progress::{Fallible, Fault};

pub(super) struct KubernetesPreviewer;

impl Previewer for KubernetesPreviewer {
    /// Renders what belay would, except for charts that it would have to fetch.
    fn check(
        &self,
        preview: &Preview,
        target: &TargetId,
        spec: &DeploymentSpec,
        cache: &RenderCache,
    ) -> Option<Diagnostic> {
        let preview = CachedPreview { preview, cache };
        for found in spec.kubernetes_steps() {
            if let Err(fault) = preview.with_renderer_of(spec, Some(found), |renderer| check_step(renderer, spec)) {
                let (_, step, _) = found;
                return Some(diagnostic_of(fault, target, step));
            }
        }
        None
    }

    fn render(&self, target: &TargetPreview) -> Fallible<Vec<Document>> {
        let mut objects = render(target)?;
        objects.sort_by_cached_key(|object| object.key().order());
        Ok(objects
            .iter()
            .map(|object| Document { file: object.file.to_string(), content: diff::shown(object) })
            .collect())
    }

    fn diff_from_live(&self, target: &TargetPreview) -> Fallible<String> {
        let compare =
            |renderer: &Renderer| differences(renderer, target.target, target.state.map(|state| &state.folder));
        let found = target.with_renderer_of(&target.spec, target.spec.main_kubernetes_step(), compare)?;
        Ok(unified(&found, ["live", "rendered"]))
    }

    fn diff_between(&self, before: Option<&TargetPreview>, after: &TargetPreview) -> Fallible<String> {
        // Manifests that were broken before have nothing to compare with.
        let old = before.and_then(|before| render(before).ok()).unwrap_or_default();
        let new = render(after)?;
        Ok(unified(&Difference::between(&old, &new), ["before", "after"]))
    }
}

fn render(target: &TargetPreview) -> Fallible<Vec<Object>> {
    KubernetesPreview::render(target, &target.spec)
}

/// `sides` labels the old and the new side of the diff.
fn unified(differences: &[Difference], sides: [&str; 2]) -> String {
    differences.iter().map(|difference| difference.unified(sides)).collect()
}

fn check_step(renderer: &Renderer, spec: &DeploymentSpec) -> Fallible<()> {
    renderer.check_inputs()?;
    let operation = renderer.operation();
    let has_remote_chart = spec.layer.manifests.iter().any(|manifest| manifest.chart.is_some());
    if !operation.renders() || has_remote_chart {
        return Ok(());
    }
    let objects = renderer.offline_by_role()?.objects;
    if objects.is_empty() {
        return Ok(());
    }
    // These strategies need certain objects among the manifests.
    match operation {
        Operation::Canary | Operation::HelmCanary => {
            variants::stable(&objects)?;
        }
        Operation::BlueGreen | Operation::HelmBlueGreen => {
            BlueGreen::new(&objects)?;
        }
        _ => {}
    }
    Ok(())
}

/// A fault that names no place in a file is reported at the step.
fn diagnostic_of(fault: Fault, target: &TargetId, step: &Step) -> Diagnostic {
    let error_at_step = |message: &str| Diagnostic::error(Code::InvalidValue, &step.at, format!("{target}: {message}"));
    match fault {
        Fault::File(problem) => *problem,
        Fault::Lacking(reason) | Fault::Unreachable(reason) => {
            Diagnostic::warning(Code::Source, &step.at, format!("manifests were not checked: {reason}"))
        }
        Fault::Mistake { message, hint } => error_at_step(&message).hint(hint),
        other => error_at_step(&other.to_string()).hint("correct the file that it names"),
    }
}
