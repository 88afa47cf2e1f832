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

const ALL: [Situation; 26] = {
    use Situation::*;
    [
        AutomaticRollback,
        FailedAutomaticRollback,
        FailedManualRollback,
        Heal,
        PromotionOnPush,
        PromotionOnSchedule,
        DeploymentFromAnotherBranch,
        BranchAtOldCommit,
        BarMetUnrelatedCommit,
        BarMetRename,
        BarMetPromotion,
        BarredSetting,
        BarLiftedByNewVersion,
        BarLiftedByPerson,
        DeploymentWithTwoVotes,
        VoteByEarlierAuthor,
        Rejection,
        WaitForFreezeWindow,
        WaitForEmergencyStop,
        EmergencyStopMetRename,
        OverriddenFreeze,
        UnknownVersion,
        FollowedHint,
        RolloutGaveWay,
        TryAfterOutage,
        LiveOnLateHealth,
    ]
};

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

    pub fn missing(&self) -> Vec<Situation> {
        ALL.into_iter().filter(|situation| !self.0.contains_key(situation)).collect()
    }
}
