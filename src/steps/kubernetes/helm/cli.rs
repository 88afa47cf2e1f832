//! Runs the `helm` program against a step's cluster.

use std::process::Command;
use std::time::Duration;

use crate::base::expr::text_of;
use crate::model::manifest;
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::render::HelmRelease;
use crate::system::cluster::{Gateway, GatewayRules};
use crate::system::progress::Fallible;

/// Starts a command such as `helm get manifest NAME --namespace NAMESPACE`.
pub fn command(step: &StepContext, verb: &str, release: &HelmRelease) -> Fallible<Command> {
    let tools = &step.inputs().tools;
    let kubeconfig = tools.write_private("kubeconfig", &step.api().access.kubeconfig(Some(&release.namespace)))?;
    let mut helm = tools.command("helm");
    let variables = step.inputs().document("env_vars")?.unwrap_or_default();
    for (name, value) in manifest::entries(&variables) {
        helm.env(name, text_of(value));
    }
    helm.env("KUBECONFIG", kubeconfig);
    helm.args(verb.split(' ')).arg(&release.name).args(["--namespace", &release.namespace]);
    Ok(helm)
}

/// Runs a command that changes the cluster, through a gateway that enforces `rules`. It may wait for hooks.
pub fn run(step: &StepContext, helm: &mut Command, release: &HelmRelease, rules: &GatewayRules) -> Fallible<String> {
    let tools = &step.inputs().tools;
    let gateway = Gateway::open(step.api(), &release.namespace, rules)?;
    helm.env("KUBECONFIG", tools.write_private("kubeconfig", &gateway.kubeconfig)?);
    let step_timeout = step.launch().step.timeout.map(|timeout| timeout.0).unwrap_or_default();
    let limit = match step.inputs().period("apply_timeout")? {
        Some(written) => written,
        None => step.apply_timeout()?.max(step_timeout),
    };
    helm.arg(format!("--timeout={}s", limit.as_secs().max(1)));
    // Helm gives each hook the whole time.
    tools.run_within(helm, limit.saturating_mul(4) + Duration::from_secs(60))
}

/// Runs the chart's tests, if the step asks for them.
pub fn test(step: &StepContext, release: &HelmRelease) -> Fallible<()> {
    if !step.inputs().flag("test")? {
        return Ok(());
    }
    let output = run(step, &mut command(step, "test", release)?, release, &GatewayRules::default())?;
    let without_notes = output.split("NOTES:").next().unwrap_or_default();
    step.say(without_notes.trim_end());
    Ok(())
}
