//! Checks for `belay doctor` that each cluster answers, and lets belay do what its steps do.

use std::collections::BTreeSet;
use std::time::Duration;

use super::kind::{KubernetesSpec, KubernetesStep};
use crate::base::expr::{Scope, Template, text_of};
use crate::model::entities::{Connector, Pods, unscoped};
use crate::runner::{Check, ExaminedStep};
use crate::system::cluster::{Access, Api, kubeconfig_of};
use crate::system::progress::{Fallible, Unobserved};

/// Something that a Kubernetes role may allow.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Permission {
    verb: &'static str,
    group: &'static str,
    resource: &'static str,
}

const TO_DEPLOY: &[Permission] = &[
    Permission { verb: "patch", group: "apps", resource: "deployments" },
    Permission { verb: "list", group: "", resource: "pods" },
];

const TO_KEEP_SUMMARIES: &[Permission] = &[
    Permission { verb: "get", group: "", resource: "configmaps" },
    Permission { verb: "create", group: "", resource: "configmaps" },
    Permission { verb: "patch", group: "", resource: "configmaps" },
    Permission { verb: "delete", group: "", resource: "configmaps" },
];

const TO_RUN_PODS: &[Permission] = &[
    Permission { verb: "create", group: "", resource: "pods" },
    Permission { verb: "delete", group: "", resource: "pods" },
    Permission { verb: "get", group: "", resource: "pods/exec" },
    Permission { verb: "get", group: "", resource: "pods/log" },
    Permission { verb: "create", group: "", resource: "secrets" },
    Permission { verb: "create", group: "batch", resource: "jobs" },
];

pub(super) fn check(steps: &[ExaminedStep]) -> Vec<Check> {
    let mut checks = Vec::new();
    let mut uses = BTreeSet::new();
    for examined in steps {
        for evaluated in uses_of_step(examined) {
            match evaluated {
                Ok(cluster_use) => {
                    uses.insert(cluster_use);
                }
                Err(fault) => {
                    let detail = format!("it is not known before a run: {fault}");
                    checks.push(Check::warning("cluster", examined.stage.at.to_string(), detail));
                }
            }
        }
    }

    // A cluster that is out of reach is waited for once, and not for each namespace.
    let mut unreachable = BTreeSet::new();
    for cluster_use in &uses {
        if unreachable.contains(&cluster_use.cluster) {
            continue;
        }
        match cluster_use.probe() {
            Ok(check) => checks.push(check),
            Err(fault) => {
                unreachable.insert(&cluster_use.cluster);
                checks.push(Check::failed("cluster", cluster_use.cluster.label(), fault.to_string()));
            }
        }
    }
    checks
}

/// Lists the cluster that a step deploys to, and the cluster that its script runs in, where it has those.
fn uses_of_step(examined: &ExaminedStep) -> Vec<Fallible<ClusterUse>> {
    let ExaminedStep { spec, step, scope, .. } = examined;
    let is_script = step.action.script().is_some();
    let mut uses = Vec::new();

    if let Some(infrastructure) = &spec.infrastructure
        && (KubernetesStep::of(step).is_some() || (is_script && infrastructure.context.is_some()))
    {
        let settings = ClusterSettings {
            context: infrastructure.context.as_ref(),
            connector_name: infrastructure.connector.as_ref(),
            connector: infrastructure.cluster.as_ref(),
            namespace: infrastructure.namespace.as_ref(),
            kubeconfig: spec.kubernetes_steps().flat_map(|(_, _, step)| step.input("kubeconfig")).next(),
        };
        // What a script does in its cluster is not known.
        let permissions = if spec.deploys_to_cluster() { TO_DEPLOY } else { &[] };
        uses.push(settings.evaluate(scope, permissions));
    }
    if is_script && let Some(pods) = &examined.pods {
        uses.push(use_for_pods(examined, pods));
    }
    uses
}

fn use_for_pods(examined: &ExaminedStep, pods: &Pods) -> Fallible<ClusterUse> {
    let connector = examined.spec.connector(pods.connector.as_ref());
    let settings = ClusterSettings {
        context: pods.context.as_ref().or(connector.and_then(|connector| connector.context.as_ref())),
        connector_name: pods.connector.as_ref(),
        connector,
        namespace: pods.namespace.as_ref(),
        kubeconfig: None,
    };
    let mut cluster_use = settings.evaluate(&examined.scope, TO_RUN_PODS)?;
    if cluster_use.namespace.is_none() {
        cluster_use.namespace = examined.default_pod_namespace.map(str::to_owned);
    }
    Ok(cluster_use)
}

/// How the repository names a cluster and a namespace, before expressions are evaluated.
struct ClusterSettings<'a> {
    context: Option<&'a Template>,
    /// Stands for the context if none is given.
    connector_name: Option<&'a Template>,
    connector: Option<&'a Connector>,
    namespace: Option<&'a Template>,
    /// Wins over the connector's own address and login.
    kubeconfig: Option<&'a Template>,
}

impl ClusterSettings<'_> {
    fn evaluate(&self, scope: &Scope, permissions: &'static [Permission]) -> Fallible<ClusterUse> {
        let given_context = evaluate(scope, self.context)?;
        let connector_name = evaluate(scope, self.connector_name)?;
        let context = given_context.or(connector_name.map(|name| unscoped(&name).to_owned()));

        let given_kubeconfig = evaluate(scope, self.kubeconfig)?;
        let connector_kubeconfig = match self.connector {
            Some(connector) if connector.url.is_some() => {
                Some(kubeconfig_of(connector, context.clone(), |template| evaluate(scope, template))?)
            }
            _ => None,
        };
        let cluster = Cluster { context, kubeconfig: given_kubeconfig.or(connector_kubeconfig) };
        Ok(ClusterUse { cluster, namespace: evaluate(scope, self.namespace)?, permissions })
    }
}

fn evaluate(scope: &Scope, template: Option<&Template>) -> Fallible<Option<String>> {
    let Some(template) = template else { return Ok(None) };
    let evaluated = scope.value(template).map_err(|error| error.explain())?;
    Ok(Some(text_of(&evaluated.value)))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cluster {
    context: Option<String>,
    kubeconfig: Option<String>,
}

impl Cluster {
    fn label(&self) -> &str {
        self.context.as_deref().unwrap_or("the current context")
    }
}

/// What steps need to be allowed in one namespace of one cluster.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ClusterUse {
    cluster: Cluster,
    namespace: Option<String>,
    permissions: &'static [Permission],
}

impl ClusterUse {
    /// Asks the cluster about each permission. An error means that the cluster gave no answer.
    fn probe(&self) -> Fallible<Check> {
        let access = Access::find(self.cluster.context.as_deref(), self.cluster.kubeconfig.as_deref())?;
        let api = Api::connect(access, &Unobserved, Duration::ZERO)?;
        let namespace = self.namespace.as_deref().unwrap_or(api.access.namespace());
        if self.permissions.is_empty() {
            // Any answer will do, to show that the cluster is there.
            api.is_allowed("get", "", "pods", namespace)?;
        }
        let subject = self.cluster.label();
        if let Some(lacking) = lacking(&api, namespace, self.permissions)? {
            let detail =
                format!("in the namespace `{namespace}` belay may not {lacking}; give its account a role that may");
            return Ok(Check::failed("cluster", subject, detail));
        }
        if self.permissions == TO_DEPLOY
            && let Some(lacking) = lacking(&api, namespace, TO_KEEP_SUMMARIES)?
        {
            let detail = format!(
                "in the namespace `{namespace}` belay may not {lacking}, so it cannot deploy ConfigMaps or keep its \
                 targets' summaries there; if the state folder is lost, the cluster cannot tell it which releases are \
                 live or what to prune; give its account a role that may"
            );
            return Ok(Check::warning("cluster", subject, detail));
        }
        Ok(Check::ok("cluster", subject, format!("{} answers, for the namespace `{namespace}`", api.server())))
    }
}

/// Lists the permissions that the account lacks, if there are any.
fn lacking(api: &Api, namespace: &str, permissions: &[Permission]) -> Fallible<Option<String>> {
    let mut lacking = Vec::new();
    for Permission { verb, group, resource } in permissions {
        if !api.is_allowed(verb, group, resource, namespace)? {
            lacking.push(format!("{verb} {resource}"));
        }
    }
    Ok(if lacking.is_empty() { None } else { Some(lacking.join(", ")) })
}
