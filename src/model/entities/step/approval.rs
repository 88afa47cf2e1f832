//! Who must agree before a deployment goes on.

use serde::{Deserialize, Serialize};

use super::poll;
use super::script::Options;
use crate::base::expr::Template;
use crate::base::time::Period;
use crate::model::entities::Action;
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;
use schemars::JsonSchema;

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
    /// Says who may vote, or returns `None` if anyone with the role may.
    pub fn describe(&self) -> Option<String> {
        let groups = self.groups.iter().map(|group| format!("the group {group}"));
        self.users.iter().cloned().chain(groups).reduce(|all, next| format!("{all} or {next}"))
    }
}

/// An environment's `approvals`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Approvals {
    #[serde(flatten)]
    pub approvers: Approvers,
    /// Pipelines that need none.
    pub except: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ApprovalStep {
    pub approvers: Approvers,
    pub message: Option<Template>,
}

/// Production needs one approver unless it says otherwise.
pub(crate) fn environment(item: Option<Item>, production: bool) -> Option<Approvals> {
    let Some(item) = item else { return production.then(Approvals::default) };
    if item.is("none") {
        return None;
    }
    if !item.is_map() {
        return item.invalid("`approvals` is `none` or a map", "write `approvals: {minimum: 1}`, or `approvals: none`");
    }
    item.fields("`approvals`", |fields| {
        Some(Approvals { approvers: approvers(fields), except: fields.or_default("except", names) })
    })
}

pub(crate) fn step(item: Item, options: &mut Options) -> Option<Action> {
    item.fields("an approval", |fields| {
        match fields.any(&["uses", "type"]).filter(|kind| !kind.is("harness") && !kind.is("manual")) {
            Some(kind) if kind.is("custom") => return poll::read(fields.require("with")?, options),
            Some(kind) => {
                fields.ignore(&["with"]);
                let hint =
                    "write `uses: harness` and have that system call `belay approve RUN`, or poll it with `uses: custom`";
                return kind.unsupported(&format!("`{}` approvals", kind.text()?), hint);
            }
            None => {}
        }
        crate::model::entities::service::layer::in_spec(fields, |fields| {
            fields.ignore(&["execution-details", "print-execution-history", "includePipelineExecutionHistory"]);
            fields.without_effect(&["auto-reject", "isAutoRejectEnabled"]);
            fields.unsupported(&["inputs", "approverInputs"], "declare an input with `execution_input: true`");
            // These only say when and how an automatic approval is given.
            fields.ignore(&["deadline", "timezone", "comments"]);
            fields.without_effect(&["callbackId"]);
            let hint = "remove it; give a token the role `approver`, or use a `timeout` with `on-failure`";
            fields.unsupported(&["auto-approve", "autoApproval", "service-accounts"], hint);
            let message = fields.any(&["message", "approvalMessage"]).and_then(Item::template);
            Action::Approval(ApprovalStep { message, approvers: approvers(fields) })
        })
    })
}

fn names(list: Item) -> Vec<String> {
    list.each(|item| Some(item.name()?.text))
}

fn approvers(fields: &mut Fields) -> Approvers {
    let mut approvers = Approvers::default();
    read_people(fields, &mut approvers);
    if let Some(inner) = fields.get("approvers") {
        inner.fields("`approvers`", |fields| {
            read_people(fields, &mut approvers);
            Some(())
        });
    }
    approvers.timeout = fields.get("timeout").and_then(Item::period);
    if approvers.groups.is_empty() && (1..approvers.minimum as usize).contains(&approvers.users.len()) {
        fields.item.invalid::<()>(
            "there are fewer `users` than the `minimum`, so this can never be approved",
            "add users, or lower the minimum",
        );
    }
    approvers
}

fn read_people(fields: &mut Fields, approvers: &mut Approvers) {
    let is_blocked = fields.any(&["block-executor", "disallowPipelineExecutor"]).and_then(Item::boolean) == Some(true);
    approvers.self_approval &= fields.get("self-approval").and_then(Item::boolean).unwrap_or(true) && !is_blocked;
    approvers.users.extend(fields.or_default("users", names));
    let groups = fields.any(&["groups", "user-groups"]).map(names).unwrap_or_default();
    approvers.groups.extend(groups.iter().map(|group| crate::model::entities::unscoped(group).to_owned()));
    if let Some(item) = fields.any(&["minimum", "min-approvers", "approvers-min-count", "minimumCount", "min-count"]) {
        let number = item.as_text().and_then(|text| text.parse().ok()).filter(|number| *number > 0);
        approvers.minimum = number
            .or_else(|| item.invalid("the minimum must be 1 or more", "to need no approval, write `approvals: none`"))
            .unwrap_or(1);
    }
}
