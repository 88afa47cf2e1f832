//! Follows the hints that `status` and `why` give, which the daemon must then accept.

use fastrand::Rng;

use super::oracle::{Checked, fault};
use super::situations::Situation;
use super::world::World;
use crate::daemon::queries::{self, TargetCondition, TargetSelector, TargetView};
use crate::daemon::simulation::operator::{only, run_request};
use crate::daemon::writer::{Action, PromoteRequest, RetryRequest, RunRequest};

/// Picks a target that is not live, and does what one of its hints says.
pub fn follow_hint(world: &mut World, random: &mut Rng) -> Checked {
    let mut views = world.status().targets;
    views.retain(|view| view.state != TargetCondition::Live);
    let Some(view) = random.choice(views) else { return Ok(()) };
    let Some(hint) = random.choice(hints_with_commands(world, &view)) else { return Ok(()) };

    world.simulation.crash = None;
    // What a hint names after its first command depends on what that command sets off.
    let Some(action) = first_command(&hint).and_then(action_of) else { return Ok(()) };
    world.oracle.reached.note(Situation::FollowedHint);
    match world.ask("ann", action)? {
        Ok(_) => Ok(()),
        Err(refusal) => fault("hint", format!("{} has the hint \"{hint}\", but {refusal}", view.target)),
    }
}

fn hints_with_commands(world: &World, view: &TargetView) -> Vec<String> {
    let mut hints = Vec::from_iter(view.detail.clone());
    for why in queries::why(world.simulation.daemon.daemon_state(), &only(&view.target)).unwrap() {
        for reason in why.pipelines {
            hints.push(reason.explanation);
            hints.extend(reason.hint.as_deref().map(str::to_owned));
        }
    }
    hints.retain(|hint| first_command(hint).is_some());
    hints
}

/// Returns the arguments of the first `belay` command that a hint quotes.
fn first_command(hint: &str) -> Option<&str> {
    hint.split('`').find_map(|quoted| quoted.strip_prefix("belay "))
}

/// Reads the commands whose acceptance depends on how a target stands. The end-to-end tests follow the others.
fn action_of(command: &str) -> Option<Action> {
    let words = Vec::from_iter(command.split(' '));
    match words[..] {
        ["retry", run] => Some(Action::Retry(run.parse().unwrap(), RetryRequest { override_freeze: None })),
        ["resume", service, environment, ref options @ ..] => {
            Some(Action::Resume(targets(service, environment, options)))
        }
        ["promote", service, "--to", environment, ref options @ .., "--force"] => {
            Some(Action::Promote(PromoteRequest {
                targets: targets(service, environment, options),
                pipeline: None,
                force: true,
                override_freeze: None,
                skip_soak: None,
            }))
        }
        ["run", pipeline, ref options @ ..] => Some(Action::Run(with_options(run_request(pipeline), options))),
        _ => None,
    }
}

fn targets(service: &str, environment: &str, options: &[&str]) -> TargetSelector {
    let infrastructure = match *options {
        [] => None,
        ["--infra", name] => Some(name.to_owned()),
        _ => panic!("a hint has the unknown options {options:?}"),
    };
    TargetSelector { service: service.to_owned(), environment: Some(environment.to_owned()), infrastructure }
}

fn with_options(mut request: RunRequest, options: &[&str]) -> RunRequest {
    for option in options.chunks(2) {
        match *option {
            ["--service", name] => request.filter.services.push(name.to_owned()),
            ["--env", name] => request.filter.environments.push(name.to_owned()),
            ["--infra", name] => request.filter.infrastructures.push(name.to_owned()),
            ["--input", input] => {
                let (name, value) = input.split_once('=').unwrap();
                request.inputs.insert(name.to_owned(), value.into());
            }
            _ => panic!("a hint has the unknown option {option:?}"),
        }
    }
    request
}
