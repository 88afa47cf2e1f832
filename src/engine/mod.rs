//! The state machine that runs stages, judges deployments and rolls them back.
//!
//! [`State::decide`] takes an event and returns commands. It reads no clock and touches no disk:
//! its caller stores [`Changes`] before it carries out any command, so a crash at any point loses
//! either all of a decision or none of it.
//!
//! Start at `dispatch`, which applies the event. `scheduler` then moves every job that can move, `jobs` takes one job
//! through its stages, and `steps` takes one stage through its steps. `ledger` holds what outlives a run.

mod adoption;
mod changes;
mod dispatch;
mod event;
mod format;
mod gates;
mod ids;
mod jobs;
mod ledger;
mod releases;
mod rollback;
mod runs;
mod scheduler;
mod state;
mod steps;
pub mod trigger;

pub use adoption::candidate::Candidate;
pub use adoption::chosen_targets::candidate_for_chosen;
pub use adoption::claimed_inputs::CorrectedClaim;
pub use adoption::conclusion::Conclusion;
pub use adoption::defaults::defaulted_inputs;
pub use adoption::doubt::{
    Doubt, FirstStart, LookFailure, Looks, awaits_check, look_at_all_deployed, look_at_deployed,
};
pub use adoption::evidence::{
    Adoption, explain_claim, lacks_approval, mark_as_claimed, objection_of_policies, objection_to_healing,
};
pub use changes::{Changes, JobEvent, Mail};
pub use event::{Command, Event};
pub use gates::approvals::{Approval, Vote, WHY_AUTHORS_ARE_HIDDEN};
pub use ids::{AttemptId, JobId, StepRef, WorkspaceId};
pub use jobs::job::{Job, Promotion, Work};
pub use jobs::note::reason_for_rollback;
pub use jobs::phase::{Outcome, Phase};
pub use jobs::stage_run::{Role, StageRun, StageStatus};
pub use jobs::version_pins::{Pins, expected_inputs};
pub use jobs::wait::Wait;
pub use ledger::Ledger;
pub use ledger::hold::Hold;
pub use ledger::manual_freezes::{ManualFreeze, ManualFreezes};
pub use ledger::marks::{Mark, MarkKey, Marks, Proof};
pub use ledger::successions::{HoldBasis, PAUSED_BY_BELAY, PipelineTarget, Succession, Successions};
pub use ledger::target_state::{Pause, TargetState};
pub use ledger::targets::Targets;
pub use releases::change::{Unchanged, have_one_definition};
pub use releases::contents::{Contents, differing, is_of_pipeline};
pub use releases::equivalents::Equivalents;
pub use releases::late_health::LateHealth;
pub use releases::observation::{is_of_trusted_ref, version_probe, with_current_secrets};
pub use releases::release::{Release, ReleaseId, ReleaseStatus};
pub use releases::restarts::{is_restart, may_install};
pub use rollback::bars::{Bar, MOST_BARS, file_at, pins_kept_back};
pub use rollback::gates_between::GateBetween;
pub use rollback::leftovers::left_as_is;
pub use rollback::undone::Undone;
pub use runs::interrupted::LostRuns;
pub use runs::origin::{Origin, Trigger};
pub use runs::run::{Node, NodeKind, Proposal, Run, RunId, RunProgress, RunStatus};
pub use state::State;
pub use steps::failure_message::FailureMessage;
pub use steps::interventions::Choice;
pub use steps::launch::{Launch, LaunchRelease, Report, StageContext};
pub use steps::records::Records;
pub use steps::stalls::Stall;
pub use steps::step_run::{Awaits, Shape, StepRun, StepStatus};
pub use steps::verification::{Verified, why_inconclusive};

/// The output under which a restore step says what it could not put back, or pruning what it has put off.
pub const LEFT_AS_IS: &str = "left-as-is";

/// The output with which the step that prunes after a failed first deployment says that it has put back what was taken
/// over.
pub const PUT_BACK: &str = "put-back";
