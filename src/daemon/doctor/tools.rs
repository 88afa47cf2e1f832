//! Checks that this machine has the programs that the steps need, and that the manifests render.

use std::collections::BTreeMap;
use std::process::Command;

use super::Check;
use super::repository::FirstBranch;
use super::steps::{PlannedStep, PlannedSteps};
use crate::daemon::config::Config;
use crate::model::plan::InputValues;
use crate::runner::{Preview, container_engine, interpreter, runner_of};
use crate::system::process::find_program;

const MOST_MANIFEST_PROBLEMS: usize = 20;

pub(super) fn check(config: &Config, branch: &FirstBranch, steps: &PlannedSteps) -> Vec<Check> {
    // Each program, with the place of the first step that needs it.
    let mut programs = BTreeMap::new();
    let mut uses_containers = false;
    for planned in steps.run_by_daemon() {
        let PlannedStep { spec, step, .. } = planned;
        if let Some(script) = step.action.script()
            && steps.pods(planned).is_none()
        {
            if script.container.is_some() {
                uses_containers = true;
            } else {
                let (_, command) = interpreter(script.shell);
                programs.entry(command[0]).or_insert(&step.at);
            }
        }
        if let Some(runner) = runner_of(step) {
            for program in runner.programs(spec, step) {
                programs.entry(program).or_insert(&step.at);
            }
        }
    }

    let mut checks = Vec::new();
    for (program, at) in programs {
        checks.push(match find_program(program) {
            Some(path) => Check::ok("tool", program, path.display().to_string()),
            None => Check::failed("tool", program, format!("{at} needs it, and it is not on belay's PATH; install it")),
        });
    }
    if uses_containers {
        checks.push(check_container_engine(config));
    }
    checks.extend(check_manifests(branch));
    checks
}

fn check_container_engine(config: &Config) -> Check {
    let engine = match container_engine(config.runner.engine.as_deref()) {
        Ok(engine) => engine,
        Err(error) => return Check::failed("tool", "containers", error.to_string()),
    };
    let output = match Command::new(&engine).arg("info").output() {
        Ok(output) => output,
        Err(error) => return Check::failed("tool", "containers", error.to_string()),
    };
    if output.status.success() {
        return Check::ok("tool", "containers", engine.display().to_string());
    }
    let errors = String::from_utf8_lossy(&output.stderr);
    let first_error = errors.lines().next().unwrap_or_default();
    Check::failed("tool", "containers", format!("`{} info` fails: {first_error}", engine.display()))
}

/// Renders the manifests, and reports what fails. Only rendering tells a folder of plain files from a chart, and finds
/// what is wrong with either.
fn check_manifests(branch: &FirstBranch) -> Vec<Check> {
    let inputs = InputValues::new();
    let preview = Preview { revision: &branch.tip, objects: branch.objects(), git_ref: &branch.name, inputs: &inputs };
    let problems = preview.problems().into_iter().take(MOST_MANIFEST_PROBLEMS);
    problems.map(|problem| Check::failed("tool", "manifests", problem.to_string())).collect()
}
