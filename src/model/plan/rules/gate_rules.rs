//! The rules that a revision sets for deployments: approvals, freezes and policies.
//!
//! The daemon takes them from the tip of its first branch, whatever commit a run deploys.
//! Whatever is broken here stops the deployments that it might have covered.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::diagnostic::{Code, Diagnostic, suggest};
use crate::base::policy::Policies;
use crate::model::catalog::{Broken, Catalog, Problem, is_called};
use crate::model::entities::{
    Action, Approvals, Approvers, DriftPolicy, Entity, Environment, EnvironmentFacts, Freeze, FreezeScope,
    FreezeSubject, Identity, Kind, Name, Pipeline,
};
use crate::model::plan::DeploymentSpec;

#[derive(Debug)]
pub struct GateRules {
    environments: BTreeMap<String, Result<Arc<Environment>, Problem>>,
    /// A broken freeze comes with as much as could be read of it.
    pub freezes: Vec<(Option<Arc<Freeze>>, Option<Problem>)>,
    /// The freezes that could not be read, with the clues to what they cover.
    broken_freezes: Vec<Broken>,
    pub policies: Policies,
    blocker: Option<Problem>,
}

impl Default for GateRules {
    fn default() -> Self {
        Self {
            environments: BTreeMap::new(),
            freezes: Vec::new(),
            broken_freezes: Vec::new(),
            policies: Policies::compile(&[]),
            blocker: None,
        }
    }
}

impl GateRules {
    pub fn read<'a>(
        catalog: &Catalog,
        pipelines: impl Iterator<Item = &'a Arc<Pipeline>> + Clone,
        is_inline_service: impl Fn(&str) -> bool,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Self {
        let inline = pipelines.clone().flat_map(|pipeline| pipeline.environment_items());
        let mut inline: Vec<_> = inline.filter_map(|item| item.inline.clone()).collect();
        // Where pipelines define one environment differently, the strictest comes last and counts.
        inline.sort_by_key(|inline| {
            (inline.facts.production, inline.approvals.as_ref().map(|approvals| approvals.approvers.minimum))
        });
        let mut environments: BTreeMap<_, _> =
            inline.into_iter().map(|inline| (inline.facts.identity.id.clone(), Ok(inline))).collect();
        environments.extend(
            catalog.of_kind(Kind::Environment).filter_map(|(key, slot)| slot.found(key, Entity::as_environment)),
        );

        let freezes = catalog.of_kind(Kind::Freeze).filter_map(|(key, slot)| slot.found(key, Entity::as_freeze));
        let freezes = freezes.map(|(id, freeze)| match freeze {
            Err(problem) => (catalog.partial(Kind::Freeze, &id).and_then(Entity::as_freeze).cloned(), Some(problem)),
            Ok(freeze) => {
                let problems = unknown_names(&freeze, catalog, &environments, &is_inline_service);
                diagnostics.extend(problems.clone());
                (Some(freeze), problems.into_iter().find(Diagnostic::is_error).map(Arc::new))
            }
        });
        let freezes = freezes.collect();
        let policies = Policies::compile(&catalog.policy_files());
        diagnostics.extend(policies.problem.clone());
        let steps = pipelines.flat_map(|pipeline| &pipeline.stages).flat_map(|entry| entry.stage.all_steps());
        let named =
            steps.filter_map(|step| if let Action::Policy(policy) = &step.action { Some(&policy.sets) } else { None });
        diagnostics.extend(policies.idle(&catalog.policy_files(), &named.flatten().collect::<Vec<_>>()));
        let blocker = catalog.blocker.clone().or(policies.problem.clone().map(Arc::new));
        let broken_freezes = catalog.broken(Kind::Freeze).cloned().collect();
        Self { environments, freezes, broken_freezes, policies, blocker }
    }

    /// Returns a broken rule that might have covered the spec's target.
    pub fn problem(&self, spec: &DeploymentSpec) -> Option<&Problem> {
        let environment =
            spec.environment.as_ref().and_then(|facts| self.environments.get(&facts.identity.id)?.as_ref().err());
        let might_cover = |freeze: &Option<Arc<Freeze>>| {
            self.is_frozen_by_default(spec) || freeze.as_ref().is_some_and(|freeze| self.covers(freeze, spec))
        };
        let freeze =
            self.freezes.iter().filter(|(freeze, _)| might_cover(freeze)).find_map(|(_, problem)| problem.as_ref());
        self.blocker.as_ref().or(environment).or(freeze).or_else(|| self.unreadable_freeze(spec))
    }

    /// A freeze that cannot be read might have covered production, and any environment that it mentions.
    fn unreadable_freeze(&self, spec: &DeploymentSpec) -> Option<&Problem> {
        let identity = &spec.environment.as_ref()?.identity;
        // A v0 freeze's rules cover every environment unless they narrow it.
        let words = [identity.id.as_str(), identity.name.as_str(), "all", "entityConfigs"];
        let might_cover =
            |broken: &&Broken| self.is_frozen_by_default(spec) || words.iter().any(|word| broken.clues.mentions(word));
        self.broken_freezes.iter().find(might_cover).map(|broken| &broken.problem)
    }

    fn environment(&self, spec: &DeploymentSpec) -> Option<&Environment> {
        let id = &spec.environment.as_ref()?.identity.id;
        if let Some(known) = self.environments.get(id) {
            return known.as_deref().ok();
        }
        // Another branch may still deploy to it under the name that it had before.
        let mut known = self.environments.values().flatten();
        known.find(|known| known.facts.identity.renamed_from.as_ref() == Some(id)).map(|known| &**known)
    }

    pub fn drift(&self, spec: &DeploymentSpec) -> DriftPolicy {
        self.environment(spec).map(|known| known.drift).unwrap_or_default()
    }

    pub fn is_for_production(&self, environment: &str) -> bool {
        self.environments.get(environment).is_some_and(|found| found.as_ref().is_ok_and(|found| found.facts.production))
    }

    fn facts<'a>(&'a self, spec: &'a DeploymentSpec) -> Option<&'a Arc<EnvironmentFacts>> {
        self.environment(spec).map(|known| &known.facts).or(spec.environment.as_ref())
    }

    fn is_production(&self, spec: &DeploymentSpec) -> bool {
        self.facts(spec).is_some_and(|facts| facts.production)
    }

    /// Tells whether a freeze that lists no environments covers the spec's.
    fn is_frozen_by_default(&self, spec: &DeploymentSpec) -> bool {
        self.facts(spec).is_some_and(|facts| facts.production || facts.is_production_by_name())
    }

    /// A production environment that only another branch defines gets the default.
    pub fn approvers(&self, spec: &DeploymentSpec) -> Option<Approvers> {
        let approvals = self
            .environment(spec)
            .map_or_else(|| self.is_production(spec).then(Approvals::default), |known| known.approvals.clone())?;
        (!approvals.except.iter().any(|name| is_called(&spec.pipeline.identity, name))).then_some(approvals.approvers)
    }

    pub fn covers(&self, freeze: &Freeze, spec: &DeploymentSpec) -> bool {
        let names = |names: &[Name], identity: Option<&Identity>| {
            identity.is_some_and(|identity| names.iter().any(|name| is_called(identity, &name.text)))
        };
        let in_environment = match &freeze.environments {
            FreezeScope::All => true,
            FreezeScope::Production => self.is_frozen_by_default(spec),
            FreezeScope::Listed(listed) => {
                spec.environment.iter().chain(self.facts(spec)).any(|facts| names(listed, Some(&facts.identity)))
            }
        };
        let is_named = |subject, listed: &[Name]| match subject {
            FreezeSubject::Service => names(listed, spec.service.as_ref().map(|service| &service.identity)),
            FreezeSubject::Environment => names(listed, spec.environment.as_ref().map(|facts| &facts.identity)),
            FreezeSubject::Pipeline => names(listed, Some(&spec.pipeline.identity)),
            FreezeSubject::EnvironmentType => listed
                .iter()
                .any(|kind| kind.text.eq_ignore_ascii_case("production") == self.is_frozen_by_default(spec)),
        };
        let mut rules = freeze
            .rules
            .iter()
            .map(|tests| tests.iter().all(|test| is_named(test.subject, &test.names) != test.is_negated));
        in_environment
            && (freeze.rules.is_empty() || rules.any(|passes| passes))
            && (freeze.services.is_empty()
                || names(&freeze.services, spec.service.as_ref().map(|service| &service.identity)))
    }
}

/// A misspelt name would leave unfrozen what was meant to be frozen. One that is like no other, in a
/// list with names that are known, is more likely an entity that has been removed, and only gets a warning.
fn unknown_names(
    freeze: &Freeze,
    catalog: &Catalog,
    environments: &BTreeMap<String, Result<Arc<Environment>, Problem>>,
    is_inline_service: impl Fn(&str) -> bool,
) -> Vec<Diagnostic> {
    let listed = if let FreezeScope::Listed(names) = &freeze.environments { names.as_slice() } else { &[] };
    let mut problems = Vec::new();
    let tests = freeze.rules.iter().flatten().filter(|test| !test.is_negated && !freeze.windows.is_empty());
    let of_rules = tests.filter_map(|test| match test.subject {
        FreezeSubject::Service => Some((Kind::Service, &test.names[..])),
        FreezeSubject::Environment => Some((Kind::Environment, &test.names[..])),
        FreezeSubject::Pipeline => Some((Kind::Pipeline, &test.names[..])),
        FreezeSubject::EnvironmentType => None,
    });
    for (kind, names) in [(Kind::Environment, listed), (Kind::Service, &freeze.services)].into_iter().chain(of_rules) {
        let is_known = |name: &str| match kind {
            _ if catalog.find(kind, name).is_some() => true,
            Kind::Environment => environments.contains_key(name) || name == crate::model::catalog::DEFAULT,
            _ => is_inline_service(name),
        };
        // A v0 freeze is often an account's, and names what other repositories have.
        let covers_some = !freeze.rules.is_empty() || names.iter().any(|name| is_known(&name.text));
        for name in names.iter().filter(|name| !is_known(&name.text)) {
            let known = || catalog.of_kind(kind).map(|(key, _)| key.id.as_str());
            let problem =
                Diagnostic::error(Code::Undefined, &name.at, format!("the {kind} `{}` is not defined", name.text))
                    .hint(suggest(&name.text, known()));
            let is_harmless = covers_some && crate::base::diagnostic::nearest(&name.text, known()).is_none();
            problems.push(if is_harmless { problem.into_warning() } else { problem });
        }
    }
    problems
}
