//! The variables that Drone and Harness plugins expect.

use crate::base::expr::{Scope, Value, text_of};
use crate::base::snapshot::RefName;
use crate::engine::{Launch, Role};
use crate::model::entities::Parameter;

/// A list of plain values is joined by commas, and anything deeper is JSON. Also says whether it holds a secret.
pub(super) fn encode(parameter: &Parameter, scope: &Scope) -> Result<(String, bool), String> {
    let mut is_secret = false;
    let text = match evaluate(parameter, scope, &mut is_secret)? {
        Value::Array(items) if !items.iter().any(|item| item.is_array() || item.is_object()) => {
            Vec::from_iter(items.iter().map(text_of)).join(",")
        }
        whole @ (Value::Array(_) | Value::Object(_)) => whole.to_string(),
        plain => text_of(&plain),
    };
    Ok((text, is_secret))
}

fn evaluate(parameter: &Parameter, scope: &Scope, is_secret: &mut bool) -> Result<Value, String> {
    match parameter {
        Parameter::Text(template) => {
            let evaluated = scope.value(template).map_err(|error| error.explain())?;
            *is_secret |= evaluated.secret;
            Ok(evaluated.value)
        }
        Parameter::Plain(json) => Ok(json.parse().unwrap_or_default()),
        Parameter::List(items) => items.iter().map(|item| evaluate(item, scope, is_secret)).collect(),
        Parameter::Map(entries) => {
            entries.iter().map(|(key, item)| Ok((key.clone(), evaluate(item, scope, is_secret)?))).collect()
        }
    }
}

pub(super) fn surroundings(launch: &Launch) -> Vec<(&'static str, String)> {
    let (setting, origin) = (&launch.setting, &launch.setting.origin);
    let (commit, has_failed) = (&origin.commit, launch.step.frame.follows_failure || launch.role != Role::Deploy);
    let (branch, tag, full) = match &origin.git_ref {
        RefName::Branch(name) => (&**name, "", format!("refs/heads/{name}")),
        RefName::Tag(name) => ("", &**name, format!("refs/tags/{name}")),
    };
    let environment = setting.spec.environment.as_ref().map_or("", |environment| &environment.identity.id);
    let all = [
        ("CI", "true"),
        ("DRONE", "true"),
        ("DRONE_COMMIT", &commit.id),
        ("DRONE_COMMIT_SHA", &commit.id),
        ("DRONE_COMMIT_REF", &full),
        ("DRONE_COMMIT_MESSAGE", &commit.message),
        ("DRONE_COMMIT_AUTHOR", &commit.author),
        ("DRONE_COMMIT_AUTHOR_NAME", &commit.author),
        ("DRONE_COMMIT_AUTHOR_EMAIL", &commit.email),
        ("DRONE_BRANCH", branch),
        ("DRONE_COMMIT_BRANCH", branch),
        ("DRONE_TAG", tag),
        ("DRONE_BUILD_NUMBER", &setting.run.to_string()),
        ("DRONE_BUILD_EVENT", if tag.is_empty() { "push" } else { "tag" }),
        ("DRONE_BUILD_STATUS", if has_failed { "failure" } else { "success" }),
        ("DRONE_DEPLOY_TO", environment),
        ("DRONE_STAGE_NAME", &launch.stage.name),
        ("DRONE_STEP_NAME", &launch.step.name),
        ("HARNESS_PIPELINE_ID", &origin.pipeline),
        ("HARNESS_BUILD_ID", &setting.run.to_string()),
    ];
    all.into_iter().map(|(name, value)| (name, value.replace('\0', ""))).collect()
}
