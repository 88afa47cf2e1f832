//! What the campaign must come across for its checks to mean anything.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Situation {
    AutomaticRollback,
    FailedAutomaticRollback,
    FailedManualRollback,
    Heal,
    PromotionOnPush,
    PromotionOnSchedule,
    DeploymentFromAnotherBranch,
    BranchAtOldCommit,
    /// An unrelated commit met a target that was not paused, and whose barred version Git still asked for.
    BarMetUnrelatedCommit,
    BarMetRename,
    /// A promotion could have taken a barred version from staging.
    BarMetPromotion,
    BarredSetting,
    BarLiftedByNewVersion,
    BarLiftedByPerson,
    DeploymentWithTwoVotes,
    /// Someone voted on a run with a change of theirs, although its last commit was not.
    VoteByEarlierAuthor,
    Rejection,
    WaitForFreezeWindow,
    WaitForEmergencyStop,
    EmergencyStopMetRename,
    OverriddenFreeze,
    /// Nothing was running on a target, and its last deployment or rollback had failed half way.
    UnknownVersion,
    FollowedHint,
    RolloutGaveWay,
    TryAfterOutage,
    LiveOnLateHealth,
}

const ALL: [Situation; 26] = [
    Situation::AutomaticRollback,
    Situation::FailedAutomaticRollback,
    Situation::FailedManualRollback,
    Situation::Heal,
    Situation::PromotionOnPush,
    Situation::PromotionOnSchedule,
    Situation::DeploymentFromAnotherBranch,
    Situation::BranchAtOldCommit,
    Situation::BarMetUnrelatedCommit,
    Situation::BarMetRename,
    Situation::BarMetPromotion,
    Situation::BarredSetting,
    Situation::BarLiftedByNewVersion,
    Situation::BarLiftedByPerson,
    Situation::DeploymentWithTwoVotes,
    Situation::VoteByEarlierAuthor,
    Situation::Rejection,
    Situation::WaitForFreezeWindow,
    Situation::WaitForEmergencyStop,
    Situation::EmergencyStopMetRename,
    Situation::OverriddenFreeze,
    Situation::UnknownVersion,
    Situation::FollowedHint,
    Situation::RolloutGaveWay,
    Situation::TryAfterOutage,
    Situation::LiveOnLateHealth,
];

/// How often each situation has come up.
#[derive(Debug, Default)]
pub struct Reached(BTreeMap<Situation, usize>);

impl Reached {
    pub fn note(&mut self, situation: Situation) {
        *self.0.entry(situation).or_default() += 1;
    }

    pub fn add(&mut self, other: Self) {
        for (situation, count) in other.0 {
            *self.0.entry(situation).or_default() += count;
        }
    }

    /// Lists the situations that have never come up.
    pub fn missing(&self) -> Vec<Situation> {
        ALL.into_iter().filter(|situation| !self.0.contains_key(situation)).collect()
    }
}
