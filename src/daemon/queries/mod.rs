//! Answers questions about the state: what is live, what ran, and why.
//!
//! [`DaemonState`] holds what the daemon knows. Each query has a file of its own, with the types of its answer and the
//! code that builds it. People ask through [`Visible`], which leaves out what their token does not reach.
//!
//! The answers' fields are the HTTP API's and `--json`'s, so they are added to and never changed.

mod approval_changes;
mod approvals;
mod broken_rules;
mod changes;
mod conditions;
mod credentials;
mod daemon_state;
mod dora;
mod forecast;
mod freezes;
mod graph;
mod history;
mod known_targets;
mod live_pins;
mod live_versions;
mod manifests;
mod orphans;
mod outbox;
mod promotion_history;
mod query;
mod record;
mod revision_cache;
mod revisions;
mod rollback;
mod runs;
mod schedules;
mod status;
mod steps;
mod store_errors;
mod survey;
mod sync;
mod target_view;
mod visible;
mod why;

pub use approvals::{ApprovalView, approval_id, objection, pending_approvals, plan_digest};
pub use broken_rules::BrokenKind;
pub use credentials::{LoginView, TokenView, logins};
pub use daemon_state::{DaemonState, SourceRecord};
pub use dora::{Dora, DoraQuery, Figures, MOST_DAYS};
pub use forecast::{Forecast, PipelineForecast};
pub use freezes::{FreezeView, describe_freeze_scope};
pub use graph::GraphNode;
pub use history::{HistoryQuery, ReleaseView};
pub use known_targets::TargetSelector;
pub use live_pins::LivePins;
pub use manifests::ManifestChanges;
pub use outbox::{OutboxMessageView, OutboxQuery, outbox_messages};
pub use query::{DeliveriesQuery, Query};
pub use record::versions_outside_git;
pub use runs::{JobStatus, JobView, RunDetail, RunView, RunsQuery, StageView};
pub use schedules::{ScheduleView, schedules};
pub use status::{Status, status};
pub use steps::StepView;
pub use sync::{Agreement, Health, SyncView};
pub use target_view::{TargetCondition, TargetView};
pub use visible::{Redactor, Visible, or_everywhere, within_reach};
pub use why::{Why, why};

/// How many items a list has, unless the query says otherwise.
const DEFAULT_LIMIT: usize = 100;
