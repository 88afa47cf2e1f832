//! Reads the annotations with which Helm and Argo CD order a deployment: hooks and waves.

use super::{Key, Object, pods};

const HELM_HOOK: &str = "helm.sh/hook";
const HELM_WEIGHT: &str = "helm.sh/hook-weight";
const HELM_POLICY: &str = "helm.sh/hook-delete-policy";
const ARGO_HOOK: &str = "argocd.argoproj.io/hook";
const ARGO_WAVE: &str = "argocd.argoproj.io/sync-wave";
const ARGO_POLICY: &str = "argocd.argoproj.io/hook-delete-policy";

const ARGO_PHASES: [&str; 7] = ["PreSync", "Sync", "PostSync", "SyncFail", "PreDelete", "PostDelete", "Skip"];

/// The wave of the namespaces and definitions that name none. Hooks and objects of any wave may need them.
pub const FOUNDATION: i64 = i64::MIN;

/// When a hook may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    BeforeApplying,
    /// Beside the objects of its own wave.
    InWave(i64),
    /// Helm does not wait for health first, and some charts' pods need these hooks in order to start.
    AfterApplying,
    AfterHealth,
    AfterFailure,
    BeforeRollback,
    AfterRollback,
    BeforeRemoval,
    AfterRemoval,
}

impl Moment {
    fn helm_name(self, is_installing: bool) -> Option<&'static str> {
        match self {
            Self::BeforeApplying if is_installing => Some("pre-install"),
            Self::BeforeApplying => Some("pre-upgrade"),
            Self::AfterApplying if is_installing => Some("post-install"),
            Self::AfterApplying => Some("post-upgrade"),
            Self::BeforeRollback => Some("pre-rollback"),
            Self::AfterRollback => Some("post-rollback"),
            Self::BeforeRemoval => Some("pre-delete"),
            Self::AfterRemoval => Some("post-delete"),
            Self::InWave(_) | Self::AfterHealth | Self::AfterFailure => None,
        }
    }

    fn argo_name(self) -> Option<&'static str> {
        match self {
            Self::BeforeApplying => Some("PreSync"),
            Self::InWave(_) => Some("Sync"),
            Self::AfterHealth => Some("PostSync"),
            Self::AfterFailure => Some("SyncFail"),
            Self::BeforeRemoval => Some("PreDelete"),
            Self::AfterRemoval => Some("PostDelete"),
            Self::AfterApplying | Self::BeforeRollback | Self::AfterRollback => None,
        }
    }
}

/// An object that is made at some moment of a deployment, and is neither compared, restored nor pruned.
#[derive(Clone, Copy)]
pub struct Hook<'a> {
    pub object: &'a Object,
}

/// Splits an annotation that is a list with commas.
fn words<'a>(object: &'a Object, annotation: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    object.annotation(annotation).split(',').map(str::trim).filter(|word| !word.is_empty())
}

impl<'a> Hook<'a> {
    /// Returns `None` for an ordinary object.
    pub fn of(object: &'a Object) -> Option<Self> {
        // Helm 2 installed CRDs by the hook `crd-install`. Those must be kept up like any other object.
        let is_helms = words(object, HELM_HOOK).any(|word| word != "crd-install");
        let hook = Self { object };
        if is_helms || hook.is_argos() { Some(hook) } else { None }
    }

    /// Tells whether it is a hook of Argo CD's, whose annotation wins on an object that has both.
    pub fn is_argos(self) -> bool {
        words(self.object, ARGO_HOOK).next().is_some()
    }

    /// Returns the word, such as `PreSync`, by which the hook asks to run at a moment, if it does.
    pub fn name_for(self, moment: Moment) -> Option<&'static str> {
        if matches!(moment, Moment::InWave(wave) if wave != self.order()) {
            return None;
        }
        let (annotation, name) = if self.is_argos() {
            (ARGO_HOOK, moment.argo_name()?)
        } else {
            (HELM_HOOK, moment.helm_name(self.object.is_installing == Some(true))?)
        };
        words(self.object, annotation).any(|word| word.eq_ignore_ascii_case(name)).then_some(name)
    }

    /// Tells whether the hook runs in a deployment that goes well.
    pub fn is_of_deployment(self) -> bool {
        let moments =
            [Moment::BeforeApplying, Moment::InWave(self.order()), Moment::AfterApplying, Moment::AfterHealth];
        moments.into_iter().any(|moment| self.name_for(moment).is_some())
    }

    /// Returns the hook's wave, or else its weight.
    pub fn order(self) -> i64 {
        let number = |annotation| self.object.annotation(annotation).trim().parse().ok();
        let wave = if self.is_argos() { number(ARGO_WAVE) } else { None };
        wave.or(number(HELM_WEIGHT)).unwrap_or(0)
    }

    /// Tells whether the hook does some work and ends, unlike the account or the settings that such a hook needs.
    pub fn is_task(self) -> bool {
        self.object.is("Job") || self.object.is("Pod")
    }

    /// Tells whether the object of an earlier run is deleted before the hook is made.
    pub fn is_deleted_first(self) -> bool {
        // A task that is there already would not run again.
        if self.is_task() {
            return true;
        }
        let has_default_policy = self.delete_policies().next().is_none();
        (has_default_policy || self.has_policy("beforehookcreation")) && !self.object.key().holds_data()
    }

    /// Tells whether the hook's object is deleted once it has succeeded, or failed.
    pub fn is_deleted_after(self, has_succeeded: bool) -> bool {
        let policy = if has_succeeded { "hooksucceeded" } else { "hookfailed" };
        self.has_policy(policy) && !self.object.key().holds_data()
    }

    /// The two tools spell the same policies `hook-failed` and `HookFailed`.
    fn has_policy(self, policy: &str) -> bool {
        self.delete_policies().any(|word| word.replace('-', "").eq_ignore_ascii_case(policy))
    }

    fn delete_policies(self) -> impl Iterator<Item = &'a str> {
        words(self.object, HELM_POLICY).chain(words(self.object, ARGO_POLICY))
    }
}

/// Lists the hooks that run at a moment, in their order. What a task needs comes before the tasks of its wave.
pub fn due(hooks: &[Object], moment: Moment) -> Vec<Hook<'_>> {
    let mut due: Vec<Hook> = hooks.iter().filter_map(Hook::of).filter(|hook| hook.name_for(moment).is_some()).collect();
    due.sort_by_key(|hook| (hook.order(), hook.is_task(), hook.object.name()));
    due
}

/// Picks the ConfigMaps and Secrets that are written anew before each upgrade, and that the workloads read. Charts make
/// hooks of those so that a migration can read them too. To the pods they are configuration like any other.
pub fn lasting_configuration<'a>(hooks: &[Object], objects: impl IntoIterator<Item = &'a Object>) -> Vec<Object> {
    let mut renewed = Vec::new();
    for object in hooks {
        let upgrading = Object { is_installing: Some(false), ..object.clone() };
        let hook = Hook { object: &upgrading };
        if hook.name_for(Moment::BeforeApplying).is_some() && !hook.is_deleted_after(true) {
            renewed.push(upgrading);
        }
    }
    if renewed.is_empty() {
        return renewed;
    }
    let workloads = objects.into_iter().filter(|object| pods::rolls(&object.key()));
    let read: Vec<Key> =
        workloads.flat_map(|workload| pods::configuration(workload, &renewed)).map(Object::key).collect();
    renewed.retain(|object| read.contains(&object.key()));
    renewed
}

/// Returns the wave of an object that is no hook. Each wave is healthy before the next is applied.
pub fn wave(object: &Object) -> i64 {
    let is_foundation = object.is("Namespace") || object.is("CustomResourceDefinition");
    object.annotation(ARGO_WAVE).trim().parse().unwrap_or(if is_foundation { FOUNDATION } else { 0 })
}

#[derive(Debug, thiserror::Error)]
#[error("{at}: {object}: {problem}")]
pub struct AnnotationError {
    at: String,
    object: Box<Key>,
    problem: AnnotationProblem,
}

impl AnnotationError {
    pub fn hint(&self) -> String {
        match self.problem {
            AnnotationProblem::InvalidWave { .. } => "give it a whole number in quotes, such as \"-1\"".to_owned(),
            AnnotationProblem::UnknownHook { .. } => format!("use one of {}", ARGO_PHASES.join(", ")),
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum AnnotationProblem {
    #[error("`{ARGO_WAVE}` is `{wave}`")]
    InvalidWave { wave: String },
    #[error("`{word}` is no hook of Argo CD's")]
    UnknownHook { word: String },
}

/// Refuses an annotation that would be passed over, and so let an app start before its migration.
pub fn check_annotations(object: &Object) -> Result<(), AnnotationError> {
    let refuse = |problem| {
        Err(AnnotationError { at: object.locate("metadata.annotations"), object: object.key().into(), problem })
    };
    let wave = object.annotation(ARGO_WAVE).trim();
    if !wave.is_empty() && wave.parse::<i32>().is_err() {
        return refuse(AnnotationProblem::InvalidWave { wave: wave.to_owned() });
    }
    for word in words(object, ARGO_HOOK) {
        if !ARGO_PHASES.iter().any(|phase| phase.eq_ignore_ascii_case(word)) {
            return refuse(AnnotationProblem::UnknownHook { word: word.to_owned() });
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn object(kind: &str, name: &str, annotations: Value) -> Object {
        let metadata = json!({"name": name, "annotations": annotations});
        Object::new(json!({"apiVersion": "v1", "kind": kind, "metadata": metadata}), "app.yaml")
    }

    #[test]
    fn hooks_run_at_their_moments_by_weight_and_after_what_they_need() {
        let mut hooks = [
            object("Job", "a-migrate", json!({HELM_HOOK: "pre-install, pre-upgrade"})),
            object("ServiceAccount", "z-account", json!({HELM_HOOK: "pre-install,pre-upgrade"})),
            object("Job", "backup", json!({HELM_HOOK: "pre-upgrade", HELM_WEIGHT: "-5"})),
            object("Job", "both", json!({HELM_HOOK: "pre-upgrade", ARGO_HOOK: "Sync", ARGO_WAVE: "2"})),
            object("Job", "warm", json!({ARGO_HOOK: "PreSync", ARGO_WAVE: "1"})),
            object("Pod", "test", json!({HELM_HOOK: "test"})),
        ];
        let names_in = |hooks: &[Object], moment| {
            due(hooks, moment).iter().map(|hook| hook.object.name().to_owned()).collect::<Vec<_>>()
        };
        assert_eq!(names_in(&hooks, Moment::BeforeApplying), ["backup", "z-account", "a-migrate", "warm"]);
        for hook in &mut hooks {
            hook.is_installing = Some(true);
        }
        let names = |moment| names_in(&hooks, moment);
        assert_eq!(names(Moment::BeforeApplying), ["z-account", "a-migrate", "warm"]);
        assert_eq!(names(Moment::InWave(2)), ["both"]);
        assert_eq!(names(Moment::InWave(0)), [""; 0]);
        assert_eq!(names(Moment::BeforeRollback), [""; 0]);
    }

    #[test]
    fn a_hook_that_holds_data_is_never_deleted() {
        let annotations = json!({HELM_HOOK: "pre-install", HELM_POLICY: "before-hook-creation,hook-succeeded"});
        for (kind, is_deleted) in [("PersistentVolumeClaim", false), ("ConfigMap", true)] {
            let object = object(kind, "data", annotations.clone());
            let hook = Hook::of(&object).unwrap();
            assert_eq!([hook.is_deleted_first(), hook.is_deleted_after(true)], [is_deleted; 2]);
        }
    }

    #[test]
    fn a_misspelt_hook_or_wave_is_refused() {
        let refusal = |annotations| check_annotations(&object("Job", "migrate", annotations)).unwrap_err();
        assert!(
            refusal(json!({ARGO_HOOK: "Pre-Sync"}))
                .to_string()
                .starts_with("app.yaml: Job/migrate: `Pre-Sync` is no hook")
        );
        assert!(refusal(json!({ARGO_WAVE: "first"})).hint().contains("give it a whole number"));
    }
}
