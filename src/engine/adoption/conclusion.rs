//! Changes the ledger to agree with what has been found on a target.

use std::sync::Arc;

use crate::base::time::Time;
use crate::engine::dispatch::EventContext;
use crate::engine::rollback::manual_rollback;
use crate::engine::runs::submission;
use crate::engine::{
    Adoption, Bar, Doubt, Hold, Ledger, LookFailure, Mark, MarkKey, Proof, Release, ReleaseStatus, Undone,
    lacks_approval,
};
use crate::model::catalog::TargetId;

/// What belay now knows of a target.
#[derive(Debug)]
pub enum Conclusion {
    /// The state needs no change, and leaves no doubt about the version.
    Settled,
    /// The look has failed, and the target goes on waiting.
    Failed(LookFailure),
    /// No release is known to be live there, whatever the state had.
    InDoubt(Doubt),
    /// A release is live there that the state does not have.
    Adopted(Box<Release>),
    /// The same, from a summary. Jobs go on waiting until [`Self::Settled`], as more conclusions may follow.
    ReadBack(Box<Release>),
    /// A release that the state has is live there, whatever the state took to be. Jobs go on waiting here too.
    Live(Box<Release>),
    /// What was asked for before this time has been done or overtaken there, without the state's knowledge.
    Overtaken(Time),
    /// Releases have been rolled back there without the state's knowledge. A later conclusion says what is live.
    RolledBack { undone: Vec<Arc<Release>>, bars: Vec<Bar> },
    /// The last rollback there took this back, and the state knew neither of the rollback nor of the release.
    KeptOut(Box<Undone>),
    /// Another state had these bars there.
    Barred(Vec<Bar>),
    /// What was begun there after the live release may not have ended, for the reason given.
    Unfinished(String),
    /// A release that an earlier belay adopted gets its verdict.
    Judged(Box<Release>),
}

pub fn apply(context: &mut EventContext, target: &TargetId, conclusion: Conclusion) {
    let now = context.now;
    let ledger = &mut context.state.ledger;
    match conclusion {
        Conclusion::Settled => {
            ledger.looks.remove(target);
            if ledger.doubt(target).is_some() {
                ledger.targets.end_doubt(target);
            }
        }
        Conclusion::Failed(failure) => ledger.looks.fail(target, failure),
        Conclusion::InDoubt(doubt) => {
            ledger.looks.remove(target);
            if let Doubt::Unseen(_) = doubt {
                ledger.looks.add(target);
            }
            let state = ledger.targets.edit(target);
            state.good = None;
            state.doubt = Some(doubt);
        }
        Conclusion::Adopted(release) => {
            ledger.looks.remove(target);
            make_new_live(context, *release);
        }
        Conclusion::ReadBack(release) => make_new_live(context, *release),
        Conclusion::Live(release) => {
            let ended = release.ended.or(Some(now));
            let status = ReleaseStatus::Succeeded;
            make_live(context, Release { status, succeeded: true, ended, undone: None, late_health: None, ..*release });
        }
        Conclusion::Overtaken(time) => withdraw_older_work(context, target, time),
        Conclusion::RolledBack { undone, bars } => {
            ledger.add_bars(target, bars);
            manual_rollback::revoke(context, &undone, &Hold::RolledBack);
        }
        Conclusion::KeptOut(undone) => keep_out(ledger, target, *undone),
        Conclusion::Barred(bars) => take_over_bars(ledger, target, bars),
        Conclusion::Unfinished(why) => ledger.targets.edit(target).attention = Some(why),
        Conclusion::Judged(release) => {
            ledger.save(*release);
        }
    }
}

fn take_over_bars(ledger: &mut Ledger, target: &TargetId, mut bars: Vec<Bar>) {
    // Their releases' numbers are those of another state.
    for bar in &mut bars {
        bar.release = 0;
    }
    ledger.add_bars(target, bars);
}

fn keep_out(ledger: &mut Ledger, target: &TargetId, undone: Undone) {
    let Undone { pipeline, git_ref, fingerprint, is_by_hand, bars } = undone;
    let Some(live) = ledger.good(target).cloned() else { return };
    take_over_bars(ledger, target, bars);

    let key = MarkKey { pipeline, git_ref, target: Some(target.clone()) };
    let old = ledger.marks.get(&key);
    let is_held = old.is_some_and(|old| old.fingerprint == fingerprint && old.hold.is_some());
    // With the live release's fingerprint it differed only in an input, and no push brings that back.
    if is_held || fingerprint == live.fingerprint {
        return;
    }
    let hold = Some(if is_by_hand { Hold::RolledBack } else { Hold::Failed });
    let age = old.map_or(0, |old| old.age);
    ledger.marks.set(key, Mark { run: Some(0), age, hold, ..Mark::recorded(fingerprint, &live.origin.commit) });
}

fn make_new_live(context: &mut EventContext, release: Release) {
    let ledger = &mut context.state.ledger;
    let release = number(ledger, release);
    ledger.changes.sealed.insert(release.id);
    make_live(context, release);
}

fn number(ledger: &mut Ledger, release: Release) -> Release {
    ledger.last_release += 1;
    let replaced = ledger.good(&release.target);
    Release {
        id: ledger.last_release,
        replaces: replaced.map(|replaced| replaced.describe()),
        replaces_id: replaced.map(|replaced| replaced.id),
        ..release
    }
}

/// Unlike a deployment that succeeds, this lifts no bar.
fn make_live(context: &mut EventContext, release: Release) {
    let target = release.target.clone();
    let ledger = &mut context.state.ledger;
    let displaced = ledger.targets.edit(&target).unconfirmed_release.take();
    if let Some(displaced) = displaced
        && displaced.id != release.id
    {
        ledger.save(Release { undone: Some(context.now), ..Release::clone(&displaced) });
    }
    let release = ledger.save(release);
    set_mark(ledger, &release);
    ledger.targets.stop_awaiting_successor(&target);
    let state = ledger.targets.edit(&target);
    state.set_good(release);
    state.attention = None;
    state.doubt = None;
}

fn withdraw_older_work(context: &mut EventContext, target: &TargetId, asked_before: Time) {
    let mut older = context.state.find_jobs(|job| job.is_on(target) && job.has_yet_to_begin());
    older.retain(|job| context.state.runs[&job.run].origin.created < asked_before);
    submission::withdraw(context, &older, "the target has had a later release");
}

/// Tells whether the stages after a release must not take it to have passed.
fn proves_nothing(ledger: &Ledger, release: &Release) -> bool {
    match release.adoption {
        // A person's word must not count as having passed the approvals.
        Some(Adoption::Declared) => lacks_approval(ledger, release),
        // What is written in one namespace must not open the way to another.
        Some(Adoption::Claimed | Adoption::ClaimedVersion) => true,
        // Its commit is not there to bear the summary's fingerprint out.
        Some(Adoption::VersionOnly) => true,
        _ => false,
    }
}

/// Notes that a release's pipeline has nothing to deploy until the release's fingerprint changes.
fn set_mark(ledger: &mut Ledger, release: &Release) {
    let key = release.origin.mark_key(Some(&release.target));
    let old = ledger.marks.get(&key);
    // The hold on what was tried after the release, and was then undone, still stands.
    let holds_later_work = |old: &Mark| old.hold.is_some() && old.proof.release > Some(release.id);
    // So does a rollback by hand when a person says what it has left running. After a loss, no bar may back that hold up.
    let is_declared = release.adoption == Some(Adoption::Declared);
    let holds_what_was_undone =
        |old: &Mark| old.hold == Some(Hold::RolledBack) && old.fingerprint != release.fingerprint;
    if old.is_some_and(|old| holds_later_work(old) || is_declared && holds_what_was_undone(old)) {
        return;
    }
    let age = old.map_or(0, |old| old.age);
    let run = if proves_nothing(ledger, release) { None } else { Some(release.run) };
    let proof = Proof {
        release: Some(release.id),
        outputs: release.outputs.clone(),
        pins: release.pins.clone(),
        failed: Vec::new(),
    };
    ledger.marks.set(key, Mark { run, age, proof, ..Mark::recorded(release.fingerprint, &release.origin.commit) });
}
