//! What the words in a status mean: `Ready`, `CreateFailed`, `HEALTH_OK`, `Cluster in healthy state`.

/// What one part of a status says of its object. The worst part decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Meaning {
    Good,
    /// It is at rest, but not serving as usual: paused, or working with less than it should.
    Doubtful,
    Unready,
    Failed,
    /// The controller will not try again.
    GivenUp,
}

const FAILED: &str = "failed failure failures error errors errored err degraded unhealthy invalid rejected broken \
    unrecoverable aborted stalled terminal fatal crash crashed denied conflicted exceeded faulted lost red canceled \
    cancelled";

const UNREADY: &str = "pending progressing progress reconciling creating updating upgrading initializing \
    initialising provisioning starting restarting deploying finalizing finalising promoting expanding installing \
    applying configuring preparing migrating restoring bootstrapping syncing processing waiting queued submitted \
    stopping deleting terminating failing unknown unready unavailable unreachable unschedulable disconnected offline \
    missing expired inconclusive orphan partially warning warn already mismatch timeout";

const DOUBTFUL: &str = "paused suspended stopped hibernated disabled yellow";

const GOOD: &str = "ready healthy available running active succeeded success successful complete completed deployed \
    installed established bound synced synchronized compliant promoted reconciled accepted admitted programmed \
    applied provisioned created initialized configured connected valid online operational serving stable exists \
    resolved ok green";

/// Splits at anything but a letter, and where `camelCase` starts a word. The words are in lower case.
pub(super) fn split(name: &str) -> Vec<String> {
    let letters: Vec<char> = name.chars().collect();
    let mut spaced = String::new();
    for (index, letter) in letters.iter().enumerate() {
        let follows_lower = index > 0 && letters[index - 1].is_lowercase();
        let precedes_lower = letters.get(index + 1).is_some_and(|next| next.is_lowercase());
        if letter.is_uppercase() && (follows_lower || precedes_lower) {
            spaced.push(' ');
        }
        spaced.push(if letter.is_alphabetic() { letter.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

pub(super) fn is_among(word: &str, list: &str) -> bool {
    list.split_whitespace().any(|known| known == word)
}

/// Returns what a word or a phrase means, if belay knows any word of it.
pub(super) fn meaning(phrase: &str) -> Option<Meaning> {
    let mut worst = None;
    let mut is_negated = false;
    for word in split(&phrase.replace("UpToDate", "Synced").replace("OutOfSync", "NotSynced")) {
        is_negated |= is_among(&word, "not no non cannot unable");
        let found = match meaning_of_word(&word) {
            Some(Meaning::Good) if is_negated => Some(Meaning::Unready),
            // `NoErrors` and `NotPaused` say nothing either way.
            Some(_) if is_negated => None,
            found => found,
        };
        worst = worst.max(found);
    }
    worst.or_else(|| is_lack(phrase).then_some(Meaning::Unready))
}

/// Recognises `NotFound`, or `credentials are not set`, as against `NotNeeded` and `NotPaused`.
fn is_lack(phrase: &str) -> bool {
    split(phrase).windows(2).any(|pair| {
        is_among(&pair[0], "not cannot unable")
            && meaning_of_word(&pair[1]).is_none()
            && !is_among(&pair[1], "needed required applicable requested enabled")
    })
}

/// Tells whether someone has asked the controller to leave the object alone.
pub(super) fn is_paused(phrase: &str) -> bool {
    meaning(phrase) == Some(Meaning::Doubtful)
        && split(phrase).iter().any(|word| is_among(word, "paused suspended hibernated"))
}

fn meaning_of_word(word: &str) -> Option<Meaning> {
    let lists =
        [(FAILED, Meaning::Failed), (UNREADY, Meaning::Unready), (DOUBTFUL, Meaning::Doubtful), (GOOD, Meaning::Good)];
    lists.into_iter().find(|(list, _)| is_among(word, list)).map(|(_, meaning)| meaning)
}
