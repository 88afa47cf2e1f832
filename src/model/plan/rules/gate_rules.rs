//! The rules that a revision sets for deployments: approvals, freezes and policies.
//!
//! The daemon takes them from the tip of its first branch, whatever commit a run deploys.
//! Whatever is broken here stops the deployments that it might have covered.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::diagnostic::{Code, Diagnostic, Hint, nearest};
use crate::base::policy::Policies;
use crate::model::catalog::{Broken, Catalog, DEFAULT, Problem, is_called};
use crate::model::entities::{
    Action, Approvals, Approvers, DriftPolicy, Entity, Environment, EnvironmentFacts, Freeze, FreezeScope,
    FreezeSubject, Identity, Kind, Name, Pipeline, Service, ServiceItem,
};
use crate::model::plan::{DeploymentSpec, OtherRefs};

type Environments = BTreeMap<String, Result<Arc<Environment>, Problem>>;

#[derive(Debug)]
pub struct GateRules {
    environments: Environments,
    /// The services that pipelines define, which the catalog does not have.
    inline_services: Vec<Arc<Service>>,
    /// A broken freeze comes with as much as could be read of it.
    pub freezes: Vec<(Option<Arc<Freeze>>, Option<Problem>)>,
    /// The freezes that could not be read, with the clues to what they cover.
    broken_freezes: Vec<Broken>,
    pub policies: Policies,
    /// A problem that stops every deployment.
    blocker: Option<Problem>,
}

impl Default for GateRules {
    fn default() -> Self {
        Self {
            environments: BTreeMap::new(),
            inline_services: Vec::new(),
            freezes: Vec::new(),
            broken_freezes: Vec::new(),
            policies: Policies::compile(&[]),
            blocker: None,
        }
    }
}

impl GateRules {
    pub(in crate::model::plan) fn read<'a>(
        catalog: &Catalog,
        pipelines: impl Iterator<Item = &'a Arc<Pipeline>> + Clone,
        is_inline_service: impl Fn(&str) -> bool,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Self {
        let environments = read_environments(catalog, pipelines.clone());
        let mut inline_services = Vec::new();
        for item in pipelines.clone().flat_map(|pipeline| pipeline.service_items()) {
            if let ServiceItem::Inline(_, service) = item {
                inline_services.push(Arc::clone(service));
            }
        }
        let mut freezes = Vec::new();
        for (key, slot) in catalog.of_kind(Kind::Freeze) {
            match slot.found(key, Entity::as_freeze) {
                Some((_, Ok(freeze))) => {
                    let problems = unknown_names(&freeze, catalog, &environments, &is_inline_service);
                    let error = problems.iter().find(|problem| problem.is_error()).cloned();
                    diagnostics.extend(problems);
                    freezes.push((Some(freeze), error.map(Arc::new)));
                }
                Some((id, Err(problem))) => {
                    let readable_part = catalog.partial(Kind::Freeze, &id).and_then(Entity::as_freeze).cloned();
                    freezes.push((readable_part, Some(problem)));
                }
                None => {}
            }
        }

        let policy_files = catalog.policy_files();
        let policies = Policies::compile(&policy_files);
        diagnostics.extend(policies.problem.clone());
        diagnostics.extend(policies.unused_rule_warnings(&policy_files, &named_policy_sets(pipelines)));

        let blocker = catalog.blocker.clone().or(policies.problem.clone().map(Arc::new));
        let broken_freezes = catalog.broken(Kind::Freeze).cloned().collect();
        Self { environments, inline_services, freezes, broken_freezes, policies, blocker }
    }

    /// Returns a broken rule that might have covered the spec's target.
    pub fn problem(&self, spec: &DeploymentSpec, other_refs: &OtherRefs) -> Option<&Problem> {
        if let Some(blocker) = &self.blocker {
            return Some(blocker);
        }
        if let Some(environment) = &spec.environment
            && let Some(Err(problem)) = self.environments.get(&environment.identity.id)
        {
            return Some(problem);
        }
        for (freeze, problem) in &self.freezes {
            let Some(problem) = problem else { continue };
            let covers = |freeze: &Arc<Freeze>| self.covers(freeze, spec, other_refs);
            if self.is_frozen_by_default(spec) || freeze.as_ref().is_some_and(covers) {
                return Some(problem);
            }
        }
        self.unreadable_freeze(spec)
    }

    /// A freeze that cannot be read might have covered production, and any environment that it mentions.
    fn unreadable_freeze(&self, spec: &DeploymentSpec) -> Option<&Problem> {
        let identity = &spec.environment.as_ref()?.identity;
        // A v0 freeze's rules cover every environment unless they narrow it.
        let words = [identity.id.as_str(), identity.name.as_str(), "all", "entityConfigs"];
        for broken in &self.broken_freezes {
            if self.is_frozen_by_default(spec) || words.iter().any(|word| broken.clues.mentions(word)) {
                return Some(&broken.problem);
            }
        }
        None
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
        matches!(self.environments.get(environment), Some(Ok(known)) if known.facts.production)
    }

    /// Returns the spec's environment as these rules define it, or else as the spec does.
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

    /// Returns who must approve a deployment, if anyone must.
    pub fn approvers(&self, spec: &DeploymentSpec, other_refs: &OtherRefs) -> Option<Approvers> {
        let unless_exempt = |approvals: &Approvals| {
            let is_exempt = approvals.except.iter().any(|name| is_called(&spec.pipeline.identity, name));
            if is_exempt { None } else { Some(approvals.approvers.clone()) }
        };
        if let Some(known) = self.environment(spec) {
            return unless_exempt(known.approvals.as_ref()?);
        }
        let id = &spec.environment.as_ref()?.identity.id;
        match other_refs.approvals(id).and_then(unless_exempt) {
            // Another branch can ask more for production than the default, and never less.
            None if self.is_production(spec) => unless_exempt(&Approvals::default()),
            approvers => approvers,
        }
    }

    /// Finds an environment by its id, or else by its name.
    pub(super) fn environment_called(&self, name: &str) -> Option<&Environment> {
        if let Some(known) = self.environments.get(name) {
            return known.as_deref().ok();
        }
        let mut known = self.environments.values().flatten();
        known.find(|known| is_called(&known.facts.identity, name)).map(|known| &**known)
    }

    pub(super) fn inline_service_called(&self, name: &str) -> Option<&Arc<Service>> {
        self.inline_services.iter().find(|service| is_called(&service.identity, name))
    }

    /// Tells whether a freeze applies to the spec's target, whatever the time.
    pub fn covers(&self, freeze: &Freeze, spec: &DeploymentSpec, other_refs: &OtherRefs) -> bool {
        let may_be_among = |subject, names| self.may_be_among(subject, names, spec, other_refs);
        let covers_service = freeze.services.is_empty() || may_be_among(FreezeSubject::Service, &freeze.services);
        let covers_environment = match &freeze.environments {
            FreezeScope::All => true,
            FreezeScope::Production => self.is_frozen_by_default(spec),
            FreezeScope::Listed(names) => may_be_among(FreezeSubject::Environment, names),
        };
        covers_service && covers_environment && self.matches_rules(freeze, spec, other_refs)
    }

    /// A freeze with rules needs one rule whose tests all pass.
    fn matches_rules(&self, freeze: &Freeze, spec: &DeploymentSpec, other_refs: &OtherRefs) -> bool {
        for tests in &freeze.rules {
            let all_pass = tests.iter().all(|test| {
                if test.is_negated {
                    // A rename that is only possible exempts nothing.
                    !self.is_among(test.subject, &test.names, spec)
                } else {
                    self.may_be_among(test.subject, &test.names, spec, other_refs)
                }
            });
            if all_pass {
                return true;
            }
        }
        freeze.rules.is_empty()
    }

    /// Like [`Self::is_among`], but a name also stands for what it may have been renamed from.
    fn may_be_among(
        &self,
        subject: FreezeSubject,
        names: &[Name],
        spec: &DeploymentSpec,
        other_refs: &OtherRefs,
    ) -> bool {
        let may_be_new_name = |name: &Name| match subject {
            FreezeSubject::Service => other_refs.service_may_be(spec, &name.text),
            FreezeSubject::Environment => other_refs.environment_may_be(spec, &name.text),
            FreezeSubject::Pipeline | FreezeSubject::EnvironmentType => false,
        };
        self.is_among(subject, names, spec) || names.iter().any(may_be_new_name)
    }

    /// Tells whether `names` has the spec's service, environment, pipeline or type of environment.
    fn is_among(&self, subject: FreezeSubject, names: &[Name], spec: &DeploymentSpec) -> bool {
        match subject {
            FreezeSubject::Service => spec.service.as_ref().is_some_and(|service| is_listed(&service.identity, names)),
            FreezeSubject::Environment => {
                spec.environment.iter().chain(self.facts(spec)).any(|facts| is_listed(&facts.identity, names))
            }
            FreezeSubject::Pipeline => is_listed(&spec.pipeline.identity, names),
            FreezeSubject::EnvironmentType => {
                let is_production = self.is_frozen_by_default(spec);
                names.iter().any(|kind| kind.text.eq_ignore_ascii_case("production") == is_production)
            }
        }
    }
}

fn is_listed(identity: &Identity, names: &[Name]) -> bool {
    names.iter().any(|name| is_called(identity, &name.text))
}

/// Gathers the environments that pipelines define, and the catalog's, which replace them.
fn read_environments<'a>(catalog: &Catalog, pipelines: impl Iterator<Item = &'a Arc<Pipeline>>) -> Environments {
    let items = pipelines.flat_map(|pipeline| pipeline.environment_items());
    let mut inline: Vec<Arc<Environment>> = items.filter_map(|item| item.inline.clone()).collect();
    // Where pipelines define one environment differently, the strictest comes last and counts.
    inline.sort_by_key(|environment| {
        let approvers = environment.approvals.as_ref().map(|approvals| approvals.approvers.minimum);
        (environment.facts.production, approvers)
    });
    let mut environments = Environments::new();
    for environment in inline {
        environments.insert(environment.facts.identity.id.clone(), Ok(environment));
    }
    environments
        .extend(catalog.of_kind(Kind::Environment).filter_map(|(key, slot)| slot.found(key, Entity::as_environment)));
    environments
}

/// Lists the sets that policy steps name.
fn named_policy_sets<'a>(pipelines: impl Iterator<Item = &'a Arc<Pipeline>>) -> Vec<&'a String> {
    let mut sets = Vec::new();
    for entry in pipelines.flat_map(|pipeline| &pipeline.stages) {
        for step in entry.stage.all_steps() {
            if let Action::Policy(policy) = &step.action {
                sets.extend(&policy.sets);
            }
        }
    }
    sets
}

/// A misspelt name would leave unfrozen what was meant to be frozen. A name that is like no other, in a
/// list with names that are known, is more likely an entity that has been removed, and only gets a warning.
fn unknown_names(
    freeze: &Freeze,
    catalog: &Catalog,
    environments: &Environments,
    is_inline_service: impl Fn(&str) -> bool,
) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    for (kind, names) in lists_of_names(freeze) {
        let is_known = |name: &str| match kind {
            _ if catalog.find(kind, name).is_some() => true,
            Kind::Environment => environments.contains_key(name) || name == DEFAULT,
            _ => is_inline_service(name),
        };
        let known = || catalog.of_kind(kind).map(|(key, _)| key.id.as_str());
        // A v0 freeze is often an account's, and names what other repositories have.
        let covers_some = !freeze.rules.is_empty() || names.iter().any(|name| is_known(&name.text));
        for name in names.iter().filter(|name| !is_known(&name.text)) {
            let message = format!("the {kind} `{}` is not defined", name.text);
            let problem =
                Diagnostic::error(Code::Undefined, &name.at, message).hint(Hint::choose_from(&name.text, known()));
            let is_harmless = covers_some && nearest(&name.text, known()).is_none();
            problems.push(if is_harmless { problem.into_warning() } else { problem });
        }
    }
    problems
}

/// Returns each list of entities that a freeze is meant to cover.
fn lists_of_names(freeze: &Freeze) -> Vec<(Kind, &[Name])> {
    let mut lists: Vec<(Kind, &[Name])> = Vec::new();
    if let FreezeScope::Listed(names) = &freeze.environments {
        lists.push((Kind::Environment, names));
    }
    lists.push((Kind::Service, &freeze.services));
    if freeze.windows.is_empty() {
        return lists;
    }
    for test in freeze.rules.iter().flatten().filter(|test| !test.is_negated) {
        let kind = match test.subject {
            FreezeSubject::Service => Kind::Service,
            FreezeSubject::Environment => Kind::Environment,
            FreezeSubject::Pipeline => Kind::Pipeline,
            FreezeSubject::EnvironmentType => continue,
        };
        lists.push((kind, &test.names));
    }
    lists
}
