//! Who must agree before a deployment goes on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::poll;
use super::script::Options;
use crate::base::expr::Template;
use crate::base::time::Period;
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;
use crate::model::entities::service::layer;
use crate::model::entities::{Action, unscoped};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Approvers {
    pub minimum: u32,
    /// With neither users nor groups, anyone who may approve.
    pub users: Vec<String>,
    pub groups: Vec<String>,
    pub self_approval: bool,
    pub timeout: Option<Period>,
}

impl Default for Approvers {
    fn default() -> Self {
        Self { minimum: 1, users: Vec::new(), groups: Vec::new(), self_approval: true, timeout: None }
    }
}

impl Approvers {
    /// Says who may vote, as in "ann or the group ops". Returns `None` if anyone with the role may.
    pub fn describe(&self) -> Option<String> {
        let mut voters = self.users.clone();
        voters.extend(self.groups.iter().map(|group| format!("the group {group}")));
        if voters.is_empty() { None } else { Some(voters.join(" or ")) }
    }
}

/// An environment's `approvals`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Approvals {
    #[serde(flatten)]
    pub approvers: Approvers,
    /// The pipelines that need no approval.
    pub except: Vec<String>,
}

/// A step that waits for people to vote.
#[derive(Clone, Debug, PartialEq)]
pub struct ApprovalStep {
    pub approvers: Approvers,
    pub message: Option<Template>,
}

/// Reads an environment's `approvals`. Production needs one approver unless it says otherwise.
pub(crate) fn environment(item: Option<Item>, is_production: bool) -> Option<Approvals> {
    let Some(item) = item else {
        return is_production.then(Approvals::default);
    };
    if item.is("none") {
        return None;
    }
    if !item.is_map() {
        return item.invalid("`approvals` is `none` or a map", "write `approvals: {minimum: 1}`, or `approvals: none`");
    }
    item.fields("`approvals`", |fields| {
        Some(Approvals { approvers: read_approvers(fields), except: fields.or_default("except", names) })
    })
}

/// Reads an `approval` step. People vote on it, unless it is `custom` and so polls a script.
pub(crate) fn step(item: Item, options: &mut Options) -> Option<Action> {
    item.fields("an approval", |fields| match fields.any(&["uses", "type"]) {
        Some(kind) if kind.is("custom") => poll::read(fields.require("with")?, options),
        Some(kind) if !kind.is("harness") && !kind.is("manual") => {
            fields.ignore(&["with"]);
            let hint =
                "write `uses: harness` and have that system call `belay approve RUN`, or poll it with `uses: custom`";
            kind.unsupported(&format!("`{}` approvals", kind.text()?), hint)
        }
        _ => layer::in_spec(fields, read_manual_approval),
    })
}

fn read_manual_approval(fields: &mut Fields) -> Action {
    fields.ignore(&["execution-details", "print-execution-history", "includePipelineExecutionHistory"]);
    fields.without_effect(&["auto-reject", "isAutoRejectEnabled"]);
    fields.unsupported(&["inputs", "approverInputs"], "declare an input with `execution_input: true`");
    // These only say when and how an automatic approval is given.
    fields.ignore(&["deadline", "timezone", "comments"]);
    fields.without_effect(&["callbackId"]);
    let hint = "remove it; give a token the role `approver`, or use a `timeout` with `on-failure`";
    fields.unsupported(&["auto-approve", "autoApproval", "service-accounts"], hint);

    let message = fields.any(&["message", "approvalMessage"]).and_then(Item::template);
    Action::Approval(ApprovalStep { message, approvers: read_approvers(fields) })
}

fn names(list: Item) -> Vec<String> {
    list.each(|item| Some(item.name()?.text))
}

/// Reads who may vote. The keys may stand in the map itself, under its `approvers`, or both.
fn read_approvers(fields: &mut Fields) -> Approvers {
    let mut approvers = Approvers::default();
    read_voters(fields, &mut approvers);
    if let Some(inner) = fields.get("approvers") {
        inner.fields("`approvers`", |fields| {
            read_voters(fields, &mut approvers);
            Some(())
        });
    }
    approvers.timeout = fields.get("timeout").and_then(Item::period);

    let has_only_users = approvers.groups.is_empty() && !approvers.users.is_empty();
    if has_only_users && approvers.users.len() < approvers.minimum as usize {
        let message = "there are fewer `users` than the `minimum`, so this can never be approved";
        fields.item.reject(message, "add users, or lower the minimum");
    }
    approvers
}

fn read_voters(fields: &mut Fields, approvers: &mut Approvers) {
    let blocks_executor = fields.any(&["block-executor", "disallowPipelineExecutor"]).and_then(Item::boolean);
    let self_approval = fields.get("self-approval").and_then(Item::boolean);
    if blocks_executor == Some(true) || self_approval == Some(false) {
        approvers.self_approval = false;
    }
    approvers.users.extend(fields.or_default("users", names));
    let groups = fields.any(&["groups", "user-groups"]).map(names).unwrap_or_default();
    approvers.groups.extend(groups.iter().map(|group| unscoped(group).to_owned()));
    if let Some(item) = fields.any(&["minimum", "min-approvers", "approvers-min-count", "minimumCount", "min-count"]) {
        approvers.minimum = read_minimum(item).unwrap_or(1);
    }
}

fn read_minimum(item: Item) -> Option<u32> {
    match item.as_text().unwrap_or_default().parse() {
        Ok(minimum @ 1..) => Some(minimum),
        _ => item.invalid("the minimum must be 1 or more", "to need no approval, write `approvals: none`"),
    }
}
