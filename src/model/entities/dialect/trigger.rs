//! Turns a v0 trigger into the `on` of its pipeline.

use super::{partial, pipeline, warn};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::quote;
use crate::base::yaml::{self, Node};
use crate::model::entities::Problems;
use crate::model::entities::conditions::{Operator, Test};
use crate::model::entities::item::Item;

pub fn trigger(node: &mut Node, problems: &Problems) {
    node.rename("pipelineIdentifier", "pipeline");
    node.discard(&["pipelineBranchName", "inputSetBranchName"]);
    let overlay = node.take("inputYaml").and_then(|text| given(&text, problems));
    let mut rule =
        Node::map([("input-sets", node.take("inputSetRefs")), ("stages", node.take("stagesToExecute"))], &node.at);
    rule.absorb(overlay);
    let secret = node.take("encryptedWebhookSecretIdentifier");
    let Some(mut source) = node.take("source") else { return };
    let interval = source.take("pollInterval").filter(|interval| !interval.is("0"));
    // Each level names a narrower kind, and the innermost has the settings.
    let mut kinds = Vec::new();
    while source.has(&["spec"]) {
        kinds.extend(source.take("type"));
        source = source.take("spec").unwrap_or_else(|| Node::map([], &source.at));
    }
    let Some(kind) = kinds.pop() else { return node.set("source", source) };
    let mut tests = Vec::from_iter(source.take("jexlCondition").and_then(|test| Some(format!("({})", test.text()?))));
    let event = match kind.text().unwrap_or_default() {
        "Cron" => {
            rule.set("cron", source.take("expression"));
            rule.set("timezone", source.take("timezone"));
            "schedule"
        }
        "Custom" => {
            rule.set("secret", secret);
            "webhook"
        }
        "Push" => {
            if let Some(name) = source.take("repoName").filter(|name| !name.is_empty()) {
                let message = "belay does not support `repoName` on a trigger, and fires it for the watched repository"
                    .to_owned();
                warn(
                    &name,
                    message,
                    "remove it if that is the one; else have that repository call a webhook",
                    problems,
                );
            }
            "push"
        }
        "DockerRegistry" => {
            rule.set("image", source.take("imagePath"));
            rule.set("connector", source.take("connectorRef"));
            rule.set("interval", interval);
            rule.set("pattern", kind.saying(".*"));
            "artifact"
        }
        other => {
            let hint = "have that system call a webhook, or run `belay plan` in a pull request's CI";
            warn(&kind, format!("belay does not support `{other}` triggers, so this one never fires"), hint, problems);
            return node.set("enabled", kind.saying("false"));
        }
    };
    for list in ["payloadConditions", "headerConditions", "eventConditions", "metaDataConditions"] {
        let Some(conditions) = source.take(list) else { continue };
        let read = Item::new(&conditions, problems).each(Test::read);
        tests.extend(read.iter().filter_map(|test| condition(test, list, event, &mut rule, problems)));
    }
    rule.set("if", (!tests.is_empty()).then(|| source.saying(tests.join(" && "))));
    node.set("on", rule.under(event));
}

/// Reads the input set that a trigger has as text.
fn given(text: &Node, problems: &Problems) -> Option<Node> {
    // Blank lines in front keep the file's own line numbers.
    let padded = "\n".repeat(text.at.line.saturating_sub(1)) + text.text()?;
    let parsed = yaml::parse(&text.at.file, &padded).into_iter().next()?;
    problems.borrow_mut().extend(parsed.problems);
    let mut root = parsed.root?;
    let Some(mut inputs) = root.take("inputs") else { return Some(partial(root, pipeline).under("overlay")) };
    let overlay = inputs.take("overlay").map(|overlay| partial(overlay, pipeline));
    Some(Node::map([("inputs", Some(inputs)), ("overlay", overlay)], &text.at))
}

/// Returns the test as an expression, unless the rule has a key of its own for it.
fn condition(test: &Test, list: &str, event: &str, rule: &mut Node, problems: &Problems) -> Option<String> {
    let key = test.key.text()?;
    let globs = |any: &str| {
        let (before, after) = match test.operator {
            Operator::Equals | Operator::In => ("", ""),
            Operator::StartsWith if test.value.ends_with('/') => ("", "**"),
            Operator::StartsWith => ("", any),
            Operator::EndsWith => ("**/*", ""),
            Operator::Contains | Operator::Regex => return None,
        };
        let globs =
            test.values().into_iter().map(|value| Node::scalar(format!("{before}{value}{after}"), test.key.at()));
        Some(Node::list(globs, test.key.at()))
    };
    let subject = match (key, event) {
        ("changedFiles", "push") => {
            match globs("*").filter(|_| !test.is_negated && !rule.has(&["paths"])) {
                Some(paths) => rule.set("paths", paths),
                None => {
                    let message =
                        "belay does not support this test of `changedFiles`, and deploys whatever has changed";
                    let warning = Diagnostic::warning(Code::Unsupported, test.key.at(), message);
                    problems.borrow_mut().push(warning.hint("use `Equals`, `In`, `StartsWith` or `EndsWith`"));
                }
            }
            return None;
        }
        ("targetBranch" | "sourceBranch", "push") => {
            let filter = if test.is_negated { "branches-ignore" } else { "branches" };
            let is_exact = matches!(test.operator, Operator::Equals | Operator::In) && !rule.has(&[filter]);
            match globs("").filter(|_| is_exact) {
                Some(branches) => {
                    rule.set(filter, branches);
                    return None;
                }
                None => "trigger.branch".to_owned(),
            }
        }
        ("build", "artifact") if test.operator == Operator::Regex && !test.is_negated => {
            rule.set("pattern", Node::scalar(format!(".*(?:{}).*", test.value), test.key.at()));
            return None;
        }
        ("build", "artifact") => "trigger.artifact.tag".to_owned(),
        _ if key.contains("<+") || key.contains("${{") => {
            if event == "push" && !test.is_negated && test.value.contains("refs/tags") {
                rule.set("tags", Node::scalar("**", test.key.at()));
            }
            format!("text({key})")
        }
        _ if list == "headerConditions" => format!("trigger.headers[?{}].orValue('')", quote(&key.to_lowercase())),
        _ => format!("text(trigger.payload.{key})"),
    };
    Some(test.about(&subject))
}
