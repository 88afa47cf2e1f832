//! The JSON of a run: what started it, its graph and its progress.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::expr::Value;
use crate::base::snapshot::{Commit, RefName};
use crate::base::stored::stored_as;
use crate::base::time::Time;
use crate::engine::scheduler::tickets::{QueueStep, Ticket};
use crate::engine::{Approval, LostRuns, Node, NodeKind, Origin, Proof, ReleaseId, RunId, RunProgress, Trigger, Vote};
use crate::model::catalog::TargetId;
use crate::model::entities::Approvers;
use crate::model::plan::{Fingerprint, InputValues, StageConstraints};

#[derive(Serialize, Deserialize)]
#[serde(remote = "Origin")]
struct OriginFormat {
    #[serde(rename = "pipeline")]
    pipeline: String,
    #[serde(rename = "trigger")]
    trigger: Trigger,
    #[serde(rename = "actor")]
    actor: String,
    #[serde(rename = "git_ref")]
    git_ref: RefName,
    #[serde(rename = "commit")]
    commit: Arc<Commit>,
    #[serde(rename = "inputs")]
    inputs: InputValues,
    #[serde(rename = "event")]
    event: Value,
    #[serde(rename = "retry_of")]
    retry_of: Option<RunId>,
    #[serde(rename = "earlier_actors")]
    earlier_actors: Vec<String>,
    #[serde(rename = "keeps_versions")]
    keeps_versions: bool,
    #[serde(rename = "fingerprint")]
    fingerprint: Option<Fingerprint>,
    #[serde(rename = "gates")]
    gates: Fingerprint,
    #[serde(rename = "stages")]
    stages: Vec<String>,
    #[serde(rename = "keeps_stages")]
    keeps_stages: bool,
    #[serde(rename = "created")]
    created: Time,
}
stored_as!(Origin, OriginFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Node")]
struct NodeFormat {
    #[serde(rename = "after")]
    after: Vec<usize>,
    #[serde(rename = "kind")]
    kind: NodeKind,
    #[serde(rename = "ties", default, skip_serializing_if = "StageConstraints::is_empty")]
    constraints: StageConstraints,
}
stored_as!(Node, NodeFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "NodeKind")]
enum NodeKindFormat {
    #[serde(rename = "stage")]
    Stage {
        #[serde(rename = "job")]
        job: usize,
        #[serde(rename = "index")]
        index: usize,
    },
    #[serde(rename = "join")]
    Join,
    #[serde(rename = "proved")]
    Proved {
        #[serde(rename = "target")]
        target: TargetId,
        #[serde(rename = "proof")]
        proof: Proof,
    },
    #[serde(rename = "awaited")]
    Awaited {
        #[serde(rename = "target")]
        target: TargetId,
        #[serde(rename = "fingerprint")]
        fingerprint: Fingerprint,
    },
}
stored_as!(NodeKind, NodeKindFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "RunProgress")]
struct RunProgressFormat {
    #[serde(rename = "created")]
    created: Time,
    #[serde(rename = "started")]
    started: Option<Time>,
    #[serde(rename = "ended")]
    ended: Option<Time>,
    #[serde(rename = "restarted")]
    restarted: Option<Time>,
    #[serde(rename = "cancelled_by")]
    cancelled_by: Option<String>,
    #[serde(rename = "revoked")]
    revoked: BTreeSet<ReleaseId>,
    #[serde(rename = "approvals")]
    approvals: BTreeMap<String, Approval>,
    #[serde(rename = "freeze_override")]
    freeze_override: Option<String>,
    #[serde(rename = "tickets")]
    tickets: Vec<Ticket>,
    #[serde(rename = "answers")]
    answers: InputValues,
    #[serde(rename = "defaulted")]
    defaulted: BTreeSet<String>,
    #[serde(rename = "halt")]
    stop_reason: Option<String>,
    #[serde(rename = "halted_by")]
    stopped_by: Option<usize>,
    #[serde(rename = "may_unwind")]
    may_unwind: bool,
    #[serde(rename = "is_unwinding")]
    is_unwinding: bool,
}
stored_as!(RunProgress, RunProgressFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Approval")]
struct ApprovalFormat {
    #[serde(rename = "name")]
    name: String,
    #[serde(rename = "environments")]
    environments: Vec<String>,
    #[serde(rename = "asked_in")]
    asked_in: Option<String>,
    #[serde(rename = "approvers")]
    approvers: Approvers,
    #[serde(rename = "message")]
    message: Option<String>,
    #[serde(rename = "opened")]
    opened: Time,
    #[serde(rename = "votes")]
    votes: Vec<Vote>,
    #[serde(rename = "authors", default)]
    authors: Option<BTreeSet<String>>,
    #[serde(rename = "has_hidden_authors", default)]
    has_hidden_authors: bool,
}
stored_as!(Approval, ApprovalFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Ticket")]
struct TicketFormat {
    #[serde(rename = "key")]
    key: String,
    #[serde(rename = "asker")]
    asker: Option<QueueStep>,
    #[serde(rename = "is_for_run")]
    is_for_run: bool,
    #[serde(rename = "limit")]
    limit: usize,
    #[serde(rename = "cancels")]
    cancels: bool,
    #[serde(rename = "is_granted")]
    is_granted: bool,
    #[serde(rename = "gives_way")]
    gives_way: bool,
    #[serde(rename = "at")]
    at: Time,
}
stored_as!(Ticket, TicketFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "LostRuns")]
struct LostRunsFormat {
    #[serde(rename = "below")]
    below: RunId,
    #[serde(rename = "kept")]
    kept: BTreeSet<RunId>,
}
stored_as!(LostRuns, LostRunsFormat);
