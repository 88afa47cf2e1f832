//! Unknown keys in a v0 export. Harness ignores them silently, so belay only warns of those that are harmless.

use crate::base::diagnostic::{Code, Diagnostic, Location, is_typo_for};
use crate::base::yaml::{Node, Pair, Value};
use crate::model::entities::read::item::same_key;

/// Dropping one of these keys could deploy something else, deploy it somewhere else, or skip a gate.
const ESSENTIAL_KEYS: &str = "variables environmentVariables env manifests manifest configFiles configFile artifacts \
    primary sidecars sources overrides service_overrides serviceDefinition spec store paths valuesPaths values tag \
    digest image imagePath chartVersion branch commitId connectorRef namespace releaseName context cluster host \
    service serviceRef services serviceInputs environment environmentRef environments environmentGroup \
    environmentInputs infrastructure infrastructures infraIdentifier infrastructureDefinitions deploy-to stages stage \
    execution steps step stepGroup rollbackSteps rollback template templateInputs versionLabel script source when if \
    condition needs on promote soak strategy sequential failureStrategies on-failure approvals approvers userGroups \
    minimumCount disallowPipelineExecutor windows entityConfigs entityRefs recurrence payloadConditions \
    headerConditions jexlCondition inputYaml inputSetRefs approval self-approval minimum users groups policy release";
/// These keys are just as essential, but they are so common that a harmless unknown key may well contain them.
const COMMON_KEYS: &str = "identifier name type value enabled status";

/// Takes out of a v0 entity the unknown keys that it can safely do without, and returns a warning for each.
pub fn remove(body: &mut Node, problems: &[Diagnostic]) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    for problem in problems.iter().filter(|problem| problem.code == Code::UnknownKey) {
        if !problem.suggests_spelling() && remove_at(body, &problem.at) {
            let message = format!("{}; belay ignores it, as Harness does", problem.message);
            warnings.push(Diagnostic::warning(Code::UnknownKey, &problem.at, message).hint("move it, or remove it"));
        }
    }
    warnings
}

/// Tells whether an entity is in the form that Harness exports as v0.
pub fn is_v0(body: &Node) -> bool {
    // Some v1 pipelines have an `identifier` too, but only v0 wraps each stage.
    let stages = body.get("stages").map(Node::items).unwrap_or_default();
    body.has(&["identifier", "environmentRef"]) && stages.iter().all(|stage| stage.has(&["stage", "parallel"]))
}

/// Removes the key that is written at `at`, if it is dispensable. Returns whether a key was removed.
fn remove_at(node: &mut Node, at: &Location) -> bool {
    match &mut node.value {
        Value::List(items) => items.iter_mut().any(|item| remove_at(item, at)),
        Value::Map(pairs) => {
            // A key that the dialect has moved is reported where its value is.
            let is_there = |pair: &Pair| pair.at == *at || (pair.value.at == *at && !pair.value.is_map());
            match pairs.iter().position(is_there) {
                Some(index) if is_dispensable(&pairs[index]) => {
                    pairs.remove(index);
                    true
                }
                Some(_) => false,
                None => pairs.iter_mut().any(|pair| remove_at(&mut pair.value, at)),
            }
        }
        Value::Null | Value::Scalar { .. } => false,
    }
}

fn is_dispensable(pair: &Pair) -> bool {
    let mut known = ESSENTIAL_KEYS.split_whitespace().chain(COMMON_KEYS.split_whitespace());
    let is_essential = known.any(|key| is_typo_for(&pair.key, key));
    let is_blank = pair.value.is_empty() && !matches!(pair.value.value, Value::Null);
    is_blank || (!is_essential && !holds_essential_key(&pair.value))
}

fn holds_essential_key(node: &Node) -> bool {
    let is_essential = |pair: &Pair| ESSENTIAL_KEYS.split_whitespace().any(|key| same_key(key, &pair.key));
    node.pairs().iter().any(is_essential) || node.children().into_iter().any(holds_essential_key)
}
