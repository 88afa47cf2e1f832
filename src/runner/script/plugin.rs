//! The variables that Drone and Harness plugins expect.

use std::path::Path;

use crate::base::expr::{ExprError, Scope, Value, text_of};
use crate::base::snapshot::RefName;
use crate::engine::{Launch, Role};
use crate::model::entities::Parameter;

/// The value of a `PLUGIN_` variable.
pub(super) struct Encoded {
    pub text: String,
    pub is_secret: bool,
}

/// Encodes a setting as Drone does: a list of plain values is joined by commas, and anything deeper is JSON.
pub(super) fn encode(parameter: &Parameter, scope: &Scope) -> Result<Encoded, ExprError> {
    let mut is_secret = false;
    let value = evaluate(parameter, scope, &mut is_secret)?;
    let text = match &value {
        Value::Array(items) if !items.iter().any(is_nested) => items.iter().map(text_of).collect::<Vec<_>>().join(","),
        Value::Array(_) | Value::Object(_) => value.to_string(),
        _ => text_of(&value),
    };
    Ok(Encoded { text, is_secret })
}

fn is_nested(value: &Value) -> bool {
    value.is_array() || value.is_object()
}

/// Sets `is_secret` if any part of the value was made from a secret.
fn evaluate(parameter: &Parameter, scope: &Scope, is_secret: &mut bool) -> Result<Value, ExprError> {
    match parameter {
        Parameter::Text(template) => {
            let evaluated = scope.value(template)?;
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

/// Lists the variables that describe the commit and the run to a plugin.
pub(super) fn standard_variables(launch: &Launch, workspace: &Path) -> Vec<(String, String)> {
    let context = &launch.context;
    let origin = &context.origin;
    let commit = &origin.commit;
    let has_failed = launch.step.frame.follows_failure || launch.role != Role::Deploy;
    let workspace = workspace.to_string_lossy();
    let (branch, tag, full_ref) = match &origin.git_ref {
        RefName::Branch(name) => (&**name, "", format!("refs/heads/{name}")),
        RefName::Tag(name) => ("", &**name, format!("refs/tags/{name}")),
    };
    let environment = context.spec.environment.as_ref().map_or("", |environment| &environment.identity.id);
    let variables = [
        ("CI", "true"),
        ("DRONE", "true"),
        ("DRONE_COMMIT", &commit.id),
        ("DRONE_COMMIT_SHA", &commit.id),
        ("DRONE_COMMIT_REF", &full_ref),
        ("DRONE_COMMIT_MESSAGE", &commit.message),
        ("DRONE_COMMIT_AUTHOR", &commit.author),
        ("DRONE_COMMIT_AUTHOR_NAME", &commit.author),
        ("DRONE_COMMIT_AUTHOR_EMAIL", &commit.email),
        ("DRONE_BRANCH", branch),
        ("DRONE_COMMIT_BRANCH", branch),
        ("DRONE_TAG", tag),
        ("DRONE_BUILD_NUMBER", &context.run.to_string()),
        ("DRONE_BUILD_EVENT", if tag.is_empty() { "push" } else { "tag" }),
        ("DRONE_BUILD_STATUS", if has_failed { "failure" } else { "success" }),
        ("DRONE_DEPLOY_TO", environment),
        ("DRONE_STAGE_NAME", &launch.stage.name),
        ("DRONE_STEP_NAME", &launch.step.name),
        ("DRONE_WORKSPACE", &workspace),
        ("HARNESS_WORKSPACE", &workspace),
        ("HARNESS_PIPELINE_ID", &origin.pipeline),
        ("HARNESS_BUILD_ID", &context.run.to_string()),
    ];
    // A commit message may hold NUL, which no variable can.
    variables.into_iter().map(|(name, value)| (name.to_owned(), value.replace('\0', ""))).collect()
}
