//! Whether each cluster answers, and lets belay do what its steps do.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Check;
use super::steps::Needs;
use crate::base::expr::{Scope, Template, text_of};
use crate::model::entities::{Connector, unscoped};
use crate::steps::kubernetes::{KubernetesSpec, KubernetesStep};
use crate::system::cluster::{Access, Api, kubeconfig_of};
use crate::system::progress::{Fallible, Fault, Unobserved};

/// Each is a verb, an API group and a resource.
type Rights = &'static [(&'static str, &'static str, &'static str)];

const TO_DEPLOY: Rights = &[("patch", "apps", "deployments"), ("patch", "", "configmaps"), ("list", "", "pods")];
const TO_RUN_PODS: Rights = &[
    ("create", "", "pods"),
    ("delete", "", "pods"),
    ("get", "", "pods/exec"),
    ("get", "", "pods/log"),
    ("create", "", "secrets"),
    ("create", "batch", "jobs"),
];

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Use {
    context: Option<String>,
    kubeconfig: Option<String>,
    namespace: Option<String>,
    rights: Rights,
}

/// `names` are a context, a connector's name, a namespace and a kubeconfig.
fn evaluate(
    scope: &Scope,
    names: [Option<&Template>; 4],
    connector: Option<&Connector>,
    rights: Rights,
) -> Fallible<Use> {
    let text = |template: Option<&Template>| {
        let value = template.map(|template| scope.value(template).map_err(|error| error.explain())).transpose()?;
        Ok::<_, Fault>(value.map(|found| text_of(&found.value)))
    };
    let context = text(names[0])?.or(text(names[1])?.map(|name| unscoped(&name).to_owned()));
    let own = connector
        .filter(|connector| connector.url.is_some())
        .map(|connector| kubeconfig_of(connector, context.clone(), text));
    Ok(Use { kubeconfig: text(names[3])?.or(own.transpose()?), context, namespace: text(names[2])?, rights })
}

impl Needs<'_> {
    pub fn clusters(&self) -> Vec<Check> {
        let (mut uses, mut checks) = (BTreeSet::new(), Vec::new());
        for (spec, stage, step) in self.steps() {
            let (scope, is_script) = (self.scope(spec, stage, step), step.action.script().is_some());
            let place = spec
                .infrastructure
                .as_ref()
                .filter(|place| KubernetesStep::of(step).is_some() || is_script && place.context.is_some());
            let deploying = place.map(|place| {
                let given = spec.kubernetes_steps().flat_map(|(_, _, step)| step.input("kubeconfig")).next();
                let names = [place.context.as_ref(), place.connector.as_ref(), place.namespace.as_ref(), given];
                evaluate(&scope, names, place.cluster.as_ref(), if spec.deploys_to_cluster() { TO_DEPLOY } else { &[] })
            });
            let running = self.pods(spec, stage).filter(|_| is_script).map(|pods| {
                let connector = spec.connector(pods.connector.as_ref());
                let context = pods.context.as_ref().or(connector.and_then(|connector| connector.context.as_ref()));
                let found = evaluate(
                    &scope,
                    [context, pods.connector.as_ref(), pods.namespace.as_ref(), None],
                    connector,
                    TO_RUN_PODS,
                )?;
                Ok(Use { namespace: found.namespace.or(self.config.runner.pod_namespace.clone()), ..found })
            });
            for found in deploying.into_iter().chain(running) {
                match found {
                    Ok(found) => _ = uses.insert(found),
                    Err(fault) => checks.push(Check::warning(
                        "cluster",
                        stage.at.to_string(),
                        format!("it is not known before a run: {fault}"),
                    )),
                }
            }
        }
        // A cluster that is out of reach is waited for once, and not for each namespace.
        let mut silent = BTreeSet::new();
        for Use { context, kubeconfig, namespace, rights } in &uses {
            if silent.contains(&(context, kubeconfig)) {
                continue;
            }
            let found = try_out(context.as_deref(), kubeconfig.as_deref(), namespace.as_deref(), rights);
            silent.extend(found.is_err().then_some((context, kubeconfig)));
            let subject = context.clone().unwrap_or_else(|| "the current context".to_owned());
            checks.push(Check::of("cluster", subject, found.unwrap_or_else(|fault| Err(fault.to_string()))));
        }
        checks
    }
}

fn try_out(
    context: Option<&str>,
    kubeconfig: Option<&str>,
    namespace: Option<&str>,
    rights: Rights,
) -> Fallible<Result<String, String>> {
    let api = Api::connect(Access::find(context, kubeconfig)?, &Unobserved, Duration::ZERO)?;
    let (namespace, mut lacking) = (namespace.unwrap_or(api.access.namespace()), Vec::new());
    for (verb, group, resource) in rights.iter().chain(rights.is_empty().then_some(&("get", "", "pods"))) {
        lacking.extend(
            (!api.may(verb, group, resource, namespace)? && !rights.is_empty()).then(|| format!("{verb} {resource}")),
        );
    }
    Ok(match &lacking[..] {
        [] => Ok(format!("{} answers, for the namespace `{namespace}`", api.server())),
        lacking => Err(format!(
            "in the namespace `{namespace}` belay may not {}; give its account a role that may",
            lacking.join(", ")
        )),
    })
}
