//! What the oracle knows of one target, and so what a daemon may do to it or say of it.

use std::collections::{BTreeMap, BTreeSet};

use super::messages::{Acted, Shown};
use super::shop::{Target, Version, is_good};

/// One run of `deploy.sh`.
#[derive(Clone, Copy, Debug)]
pub struct Script {
    pub daemon: u64,
    pub run: u64,
    pub version: Version,
}

/// A pause or an emergency stop.
#[derive(Clone, Copy, Debug, Default)]
pub enum Stop {
    #[default]
    Off,
    /// A change was asked for, and has not been acknowledged.
    Unknown,
    /// This daemon acknowledged it, when this was the newest version.
    On { daemon: u64, newest: Version },
}

impl Stop {
    pub fn note_request(&mut self) {
        if let Self::Off = self {
            *self = Self::Unknown;
        }
    }

    pub fn turn_on(&mut self, acknowledged: Self) {
        if !matches!(self, Self::On { .. }) {
            *self = acknowledged;
        }
    }

    /// A deployment that was under way goes on, and its script may start after the answer.
    fn allows(self, script: Script) -> bool {
        match self {
            Self::Off | Self::Unknown => true,
            Self::On { daemon, newest } => script.daemon == daemon && script.version <= newest,
        }
    }

    fn agrees_with(self, is_shown: bool) -> bool {
        match self {
            Self::Off => !is_shown,
            Self::Unknown => true,
            Self::On { .. } => is_shown,
        }
    }
}

/// A version that an acknowledged rollback has barred.
struct Bar {
    version: Version,
    daemon: u64,
    rollback_run: u64,
}

#[derive(Default)]
pub struct TargetFacts {
    pub pause: Stop,
    pub freeze: Stop,
    /// The versions that someone has tried to approve.
    pub approved: BTreeSet<Version>,
    pub rejected: BTreeSet<Version>,
    bars: Vec<Bar>,

    /// What the last script has put there.
    running: Option<Version>,
    pub is_mid_script: bool,
    /// Every version whose script has ended well.
    succeeded: BTreeSet<Version>,
    /// Deploying a lower version than this is a downgrade.
    floor: Version,
    /// For production: each version that staging has gone back to, and the highest that it has undone by that. Staging
    /// may go on to make a new release of it, and a promotion that is approved then takes production back too.
    rollbacks_in_staging: BTreeMap<Version, Version>,
    /// The newest version at the last request for a rollback. Up to this, a success may have been undone.
    newest_at_rollback: Version,
    /// The version of an acknowledged run, which only a person's pause or rollback may keep out.
    promised: Version,

    pub last_shown: Option<Shown>,
    /// The good version that the current daemon last showed, until the record is known to have it.
    shown_good: Option<Version>,
    /// The good versions that the record is known to have, and that nobody can have rolled back.
    recorded_good: BTreeSet<Version>,
    /// A daemon may take no lower version than this for the last good one. A result that was lost leaves this lower
    /// than what is running.
    pub oldest_good: Version,

    /// Whether the record may lack a rollback by hand, or a deployment that went ahead after 10 seconds.
    pub has_unrecorded_change: bool,
    /// Whether such a change was lost, and no script has run since.
    is_misremembered: bool,
}

/// Requests and answers.
impl TargetFacts {
    /// A version that fails takes the place of an earlier one that has yet to begin.
    pub fn note_offer(&mut self, version: Version) {
        if !is_good(version) {
            self.promised = 0;
        }
    }

    pub fn note_promise(&mut self, version: Version) {
        if is_good(version) {
            self.promised = version;
        }
    }

    /// A rejection holds a target until it is offered something else.
    pub fn note_vote(&mut self, version: Version) {
        self.rejected.retain(|rejected| *rejected == version);
    }

    pub fn note_pause_request(&mut self) {
        self.pause.note_request();
        self.promised = 0;
    }

    /// A rollback goes back by one change, so at most to the good version before the oldest that belay may believe in.
    pub fn note_rollback_request(&mut self, newest: Version) {
        self.note_pause_request();
        self.recorded_good.split_off(&self.oldest_good);
        self.oldest_good = self.recorded_good.last().copied().unwrap_or(0);
        self.floor = self.oldest_good;
        self.newest_at_rollback = newest;
        self.shown_good = None;
        self.has_unrecorded_change = true;
    }

    pub fn note_rollback(&mut self, target: Target, acted: &Acted, daemon: u64) {
        let restored = acted.restored_version();
        self.check_restorable(target, restored);
        self.oldest_good = restored;
        self.floor = restored;
        for version in acted.barred_versions() {
            self.bars.push(Bar { version, daemon, rollback_run: acted.runs[0] });
        }
    }

    pub fn note_recorded(&mut self) {
        if let Some(version) = self.shown_good.take() {
            self.oldest_good = version;
            self.floor = self.floor.max(version);
            self.recorded_good.insert(version);
        }
        self.has_unrecorded_change = false;
    }

    pub fn note_loss(&mut self) {
        if std::mem::take(&mut self.has_unrecorded_change) {
            self.is_misremembered = true;
            self.floor = self.oldest_good;
        }
        self.shown_good = None;
        self.is_mid_script = false;
    }
}

/// Scripts.
impl TargetFacts {
    pub fn running(&self) -> Option<Version> {
        self.running
    }

    pub fn check_deployment(&mut self, target: Target, script: Script) {
        let version = script.version;
        if version < self.floor && self.rollbacks_in_staging.get(&version).is_some_and(|undone| *undone >= self.floor) {
            self.floor = version;
            self.oldest_good = self.oldest_good.min(version);
            self.recorded_good.split_off(&(version + 1));
            self.shown_good = None;
        }
        assert!(version >= self.floor, "{target} was downgraded from {} to {version}", self.floor);
        assert!(self.pause.allows(script), "{version} was deployed to {target}, which is paused");
        assert!(self.freeze.allows(script), "{version} was deployed to {target} during an emergency stop");
        assert!(!self.rejected.contains(&version), "{version} was deployed to {target} after its rejection");
        if target.environment == "production" {
            assert!(self.approved.contains(&version), "{version} was deployed to {target} without an approval");
        }
        for bar in self.bars.iter().filter(|bar| bar.version == version) {
            let was_under_way = script.daemon == bar.daemon && script.run < bar.rollback_run;
            assert!(was_under_way, "{version} was deployed to {target}, where it is barred");
        }
        self.note_start(version);
    }

    pub fn note_rollback_in_staging(&mut self, undone: Version, restored: Version) {
        let highest = self.rollbacks_in_staging.entry(restored).or_default();
        *highest = undone.max(*highest);
    }

    pub fn check_restore(&mut self, target: Target, script: Script) {
        self.check_restorable(target, script.version);
        self.floor = self.floor.min(script.version);
        self.note_start(script.version);
    }

    fn check_restorable(&self, target: Target, version: Version) {
        assert!(self.succeeded.contains(&version), "{target} went back to {version}, which never succeeded there");
        assert!(version >= self.oldest_good, "{target} went back to {version}, past {}", self.oldest_good);
    }

    fn note_start(&mut self, version: Version) {
        self.running = Some(version);
        self.is_mid_script = true;
        self.is_misremembered = false;
    }

    pub fn note_success(&mut self, version: Version) {
        self.is_mid_script = false;
        self.succeeded.insert(version);
        if version > self.newest_at_rollback {
            self.floor = self.floor.max(version);
        }
        // A bar ends with a new version.
        self.bars.retain(|bar| bar.version >= version);
    }

    /// The target is now due to go back to its last good version, whether or not the rollback gets to run.
    pub fn note_failure(&mut self) {
        self.is_mid_script = false;
        self.floor = self.oldest_good;
    }
}

/// `belay status`.
impl TargetFacts {
    pub fn check_status(&mut self, shown: &Shown) {
        let target = shown.target;
        assert!(self.pause.agrees_with(shown.is_paused), "the pause of {target} is {:?}", self.pause);
        assert!(self.freeze.agrees_with(shown.is_frozen), "the emergency stop of {target} is {:?}", self.freeze);
        self.last_shown = Some(shown.clone());
        let Some(version) = shown.settled_version() else { return };
        assert!(self.succeeded.contains(&version), "{version} never succeeded on {target}");
        assert!(version >= self.oldest_good, "{target} has lost its release of {}", self.oldest_good);
        if shown.state == "live" {
            assert!(version >= self.promised, "{target} has lost the run for {}", self.promised);
        }
        self.shown_good = Some(version);
    }

    /// Checks that the version shown is the one that is running. No script may have run since it was asked for.
    pub fn check_claim(&self, shown: &Shown) {
        let Some(version) = shown.settled_version() else { return };
        // A whole deployment of a commit can be lost. The target is then not `live` until it has been deployed again.
        let may_be_unknown = self.is_misremembered || shown.target.service == "web" && shown.state != "live";
        assert!(
            may_be_unknown || self.running == Some(version),
            "{} is shown at {version}, and runs {:?}",
            shown.target,
            self.running
        );
    }
}
