//! Turns a v0 trigger into a rule such as a pipeline has under `on`.

use super::{partial, pipeline, warn};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::quote;
use crate::base::yaml::{self, Node};
use crate::model::entities::Problems;
use crate::model::entities::read::conditions::{Operator, Test};
use crate::model::entities::read::item::Item;

const CONDITION_LISTS: [&str; 4] = ["payloadConditions", "headerConditions", "eventConditions", "metaDataConditions"];

pub fn trigger(node: &mut Node, problems: &Problems) {
    node.rename("pipelineIdentifier", "pipeline");
    node.discard(&["pipelineBranchName", "inputSetBranchName"]);
    let mut rule = take_run_settings(node, problems);
    let secret = node.take("encryptedWebhookSecretIdentifier");
    let Some(mut source) = node.take("source") else { return };
    let interval = source.take("pollInterval").filter(|interval| !interval.is("0"));
    let Some(trigger_type) = unwrap_source(&mut source) else {
        node.set("source", source);
        return;
    };

    let event = match trigger_type.text().unwrap_or_default() {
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
            if let Some(name) = source.take("repoName") {
                let message = "belay does not support `repoName` on a trigger, and fires it for the watched repository";
                let hint = "remove it if that is the one; else have that repository call a webhook";
                warn(&name, message.to_owned(), hint, problems);
            }
            "push"
        }
        "DockerRegistry" => {
            rule.set("image", source.take("imagePath"));
            rule.set("connector", source.take("connectorRef"));
            rule.set("interval", interval);
            rule.set("pattern", trigger_type.with_text(".*"));
            "artifact"
        }
        other => {
            let message = format!("belay does not support `{other}` triggers, so this one never fires");
            let hint = "have that system call a webhook, or run `belay plan` in a pull request's CI";
            warn(&trigger_type, message, hint, problems);
            node.set("enabled", trigger_type.with_text("false"));
            return;
        }
    };
    add_conditions(&mut rule, &mut source, event, problems);
    node.set("on", rule.under(event));
}

/// Starts the rule with what the trigger gives its runs: input sets, inputs and a choice of stages.
fn take_run_settings(node: &mut Node, problems: &Problems) -> Node {
    let mut rule = Node::map([], &node.at);
    rule.set("input-sets", node.take("inputSetRefs"));
    rule.set("stages", node.take("stagesToExecute"));
    if let Some(text) = node.take("inputYaml") {
        rule.absorb(parse_input_yaml(&text, problems));
    }
    rule
}

/// Reads the input set that a trigger has as text.
fn parse_input_yaml(text: &Node, problems: &Problems) -> Option<Node> {
    // Blank lines in front keep the file's own line numbers.
    let padded = "\n".repeat(text.at.line.saturating_sub(1)) + text.text()?;
    let parsed = yaml::parse(&text.at.file, &padded).into_iter().next()?;
    problems.borrow_mut().extend(parsed.problems);
    let mut root = parsed.root?;
    let Some(mut inputs) = root.take("inputs") else { return Some(partial(root, pipeline).under("overlay")) };
    let overlay = inputs.take("overlay").map(|overlay| partial(overlay, pipeline));
    Some(Node::map([("inputs", Some(inputs)), ("overlay", overlay)], &text.at))
}

/// Replaces nested `{type, spec}` by the innermost `spec`, and returns the innermost `type`.
///
/// Each level names a narrower type, as in `Webhook`, `Github`, `Push`.
fn unwrap_source(source: &mut Node) -> Option<Node> {
    let mut innermost_type = None;
    while source.has(&["spec"]) {
        innermost_type = source.take("type").or(innermost_type);
        *source = source.take("spec").unwrap_or_else(|| Node::map([], &source.at));
    }
    innermost_type
}

/// Adds the trigger's conditions to the rule: as filters such as `branches` where possible, else under `if`.
fn add_conditions(rule: &mut Node, source: &mut Node, event: &str, problems: &Problems) {
    let mut expressions = Vec::new();
    if let Some(condition) = source.take("jexlCondition")
        && let Some(text) = condition.text()
    {
        expressions.push(format!("({text})"));
    }
    for list in CONDITION_LISTS {
        let Some(conditions) = source.take(list) else { continue };
        for test in Item::new(&conditions, problems).each(Test::read) {
            if let Some(subject) = filter_or_subject(&test, list, event, rule) {
                expressions.push(test.about(&subject));
            }
        }
    }
    if !expressions.is_empty() {
        rule.set("if", source.with_text(expressions.join(" && ")));
    }
}

/// Adds a test to the rule as a filter, if the rule has one for it. Otherwise returns the expression to test.
fn filter_or_subject(test: &Test, list: &str, event: &str, rule: &mut Node) -> Option<String> {
    let key = test.key.text()?;
    let at = test.key.at();
    match (key, event) {
        ("changedFiles", "push") => {
            add_path_filter(test, rule);
            None
        }
        ("targetBranch" | "sourceBranch", "push") => {
            let filter = if test.is_negated { "branches-ignore" } else { "branches" };
            if !matches!(test.operator, Operator::Equals | Operator::In) || rule.has(&[filter]) {
                return Some("trigger.branch".to_owned());
            }
            rule.set(filter, globs(test, "", ""));
            None
        }
        ("build", "artifact") if test.operator == Operator::Regex && !test.is_negated => {
            rule.set("pattern", Node::scalar(format!(".*(?:{}).*", test.value), at));
            None
        }
        ("build", "artifact") => Some("trigger.artifact.tag".to_owned()),
        _ if key.contains("<+") || key.contains("${{") => {
            // A push rule sees tags only if it has a filter for them.
            if event == "push" && !test.is_negated && test.value.contains("refs/tags") {
                rule.set("tags", Node::scalar("**", at));
            }
            Some(format!("text({key})"))
        }
        _ if list == "headerConditions" => {
            Some(format!("trigger.headers[?{}].orValue('')", quote(&key.to_lowercase())))
        }
        _ => Some(format!("text(trigger.payload.{key})")),
    }
}

fn add_path_filter(test: &Test, rule: &mut Node) {
    let paths = match test.operator {
        _ if test.is_negated || rule.has(&["paths"]) => None,
        Operator::Equals | Operator::In => Some(globs(test, "", "")),
        Operator::StartsWith if test.value.ends_with('/') => Some(globs(test, "", "**")),
        Operator::StartsWith => Some(globs(test, "", "*")),
        Operator::EndsWith => Some(globs(test, "**/*", "")),
        Operator::Contains | Operator::Regex => None,
    };
    match paths {
        Some(paths) => rule.set("paths", paths),
        None => {
            let message = "belay does not support this test of `changedFiles`, and deploys whatever has changed";
            let warning = Diagnostic::warning(Code::Unsupported, test.key.at(), message);
            test.key.report(warning.hint("use `Equals`, `In`, `StartsWith` or `EndsWith`"));
        }
    }
}

/// Makes a list with a glob for each of a test's values.
fn globs(test: &Test, prefix: &str, suffix: &str) -> Node {
    let at = test.key.at();
    Node::list(test.values().into_iter().map(|value| Node::scalar(format!("{prefix}{value}{suffix}"), at)), at)
}
