//! What a rollback to release 5 writes, gives back and deletes.

use serde_json::{Value, json};

use super::{deployed, deployed_with_pruning, entry, helm_release, item, key};
use crate::base::snapshot::ObjectId;
use crate::engine::ReleaseId;
use crate::model::manifest::OWNER;
use crate::model::manifest::variants::{self, COLOUR};
use crate::steps::kubernetes::rollback::plan;
use crate::steps::kubernetes::rollback::plan::{Additions, Writes};
use crate::steps::kubernetes::state::inventory::{Inventory, Item, Part};
use crate::steps::kubernetes::state::record::{Entry, Record};

const RESTORED: ReleaseId = 5;

/// An object that the releases from `first` to `last` have applied.
fn applied(name: &str, first: ReleaseId, last: ReleaseId) -> Item {
    Item { first, last, ..item(name) }
}

fn settled_at(release: ReleaseId) -> Inventory {
    let mut inventory = Inventory::default();
    inventory.settle(release, ObjectId::sha256(b"snapshot"));
    inventory
}

fn additions(inventory: &Inventory, record: &Record) -> Additions {
    Additions::since(inventory, record, RESTORED, RESTORED)
}

fn coloured(name: &str, colour: &str) -> Entry {
    Entry { part: Part::Colour, side: Some(colour.to_owned()), ..entry(name) }
}

fn idle(name: &str, colour: &str) -> Entry {
    Entry { is_idle: true, ..coloured(name, colour) }
}

#[test]
fn a_rollback_deletes_what_later_releases_have_added() {
    let record = deployed(RESTORED, vec![entry("Deployment/web")]);
    let cases = [
        ("changed since", applied("Deployment/web", 1, 6), false),
        ("deleted and made anew since", applied("Deployment/web", 6, 6), false),
        ("added by the next release", applied("ConfigMap/new", 6, 6), true),
        ("added two releases later", applied("ConfigMap/new", 7, 7), true),
        ("a later canary", Item { part: Part::Canary, ..applied("Deployment/web-canary", 6, 6) }, true),
        ("older, and never pruned", applied("ConfigMap/old", 1, 4), false),
        ("older, never pruned, and applied again", applied("ConfigMap/old", 1, 6), false),
    ];
    let additions = additions(&settled_at(RESTORED), &record);
    for (case, candidate, expected) in cases {
        assert_eq!(additions.contains(&candidate), expected, "{case}");
    }
}

#[test]
fn what_the_restored_release_had_pruned_goes_again() {
    let old = |last| applied("ConfigMap/old", 1, last);
    let pruning = deployed_with_pruning(RESTORED, vec![entry("Deployment/web")]);
    let not_pruning = deployed(RESTORED, vec![entry("Deployment/web")]);
    let cases = [
        ("a later release has applied it again", &pruning, RESTORED, old(6), true),
        ("another step has applied it again", &pruning, RESTORED, Item { part: Part::Extra, ..old(6) }, false),
        ("it has not been applied since", &pruning, RESTORED, old(4), false),
        ("a rollback to release 4 has brought it back", &pruning, 4, old(4), true),
        ("the same, but release 5 did not prune", &not_pruning, 4, old(4), false),
        ("the same, but release 5 has it", &pruning, 4, applied("Deployment/web", 1, 4), false),
    ];
    for (case, record, settled, candidate, expected) in cases {
        assert_eq!(additions(&settled_at(settled), record).contains(&candidate), expected, "{case}");
    }
}

#[test]
fn an_idle_colour_goes_only_if_a_later_release_has_overwritten_it() {
    let record =
        deployed(RESTORED, vec![coloured("Deployment/web-blue", "blue"), idle("Deployment/web-green", "green")]);
    let cases = [
        ("the serving colour", "Deployment/web-blue", 5, false),
        ("the serving colour, overwritten", "Deployment/web-blue", 7, false),
        ("the idle colour as it was", "Deployment/web-green", 4, false),
        ("the idle colour, overwritten", "Deployment/web-green", 6, true),
    ];
    let additions = additions(&settled_at(RESTORED), &record);
    for (case, name, last, expected) in cases {
        assert_eq!(additions.contains(&Item { part: Part::Colour, ..applied(name, 1, last) }), expected, "{case}");
    }
}

#[test]
fn only_a_rollback_to_a_predecessors_release_deletes_inherited_objects() {
    let record = deployed_with_pruning(RESTORED, Vec::new());
    let inherited = Item { is_inherited: true, ..applied("ConfigMap/new", 6, 6) };
    let inventory = Inventory::with_items(Vec::new(), &[RESTORED]);
    let cases = [("a rollback to it", RESTORED, true), ("a new release of its objects", 9, false)];
    for (case, writer, expected) in cases {
        assert_eq!(Additions::since(&inventory, &record, RESTORED, writer).contains(&inherited), expected, "{case}");
    }
    assert!(!additions(&Inventory::default(), &record).contains(&inherited));
}

#[test]
fn what_a_later_release_took_over_is_given_back() {
    let record = deployed(RESTORED, vec![entry("Deployment/web")]);
    let adopted = |name, first| Item { was_adopted: true, ..applied(name, first, 6) };
    let cases = [
        ("taken over since", adopted("ConfigMap/theirs", 6), true),
        ("taken over before", adopted("ConfigMap/theirs", 2), false),
        ("the restored release has it too", adopted("Deployment/web", 6), false),
        ("made by belay", applied("ConfigMap/new", 6, 6), false),
    ];
    for (case, candidate, expected) in cases {
        assert_eq!(plan::is_taken_over_since(&candidate, &record, RESTORED), expected, "{case}");
    }
    assert!(!additions(&settled_at(RESTORED), &record).is_made_by_belay(&adopted("ConfigMap/theirs", 6)));
}

#[test]
fn a_service_switches_colour_last_and_jobs_and_idle_colours_are_not_written() {
    let selecting = |colour: &str| variants::selecting(&entry("Service/web").object, COLOUR, colour);
    let record = deployed(
        RESTORED,
        vec![
            Entry { object: selecting("blue"), ..entry("Service/web") },
            coloured("Deployment/web-blue", "blue"),
            idle("Deployment/web-green", "green"),
            entry("Job/migrate"),
        ],
    );
    let cases = [
        ("it has been swapped", Some("green"), vec!["web-blue"], vec!["web"]),
        ("it has not been swapped", Some("blue"), vec!["web", "web-blue"], vec![]),
        ("it is gone", None, vec!["web", "web-blue"], vec![]),
    ];
    let names = |entries: &[Entry]| -> Vec<String> { entries.iter().map(|entry| entry.key().name).collect() };
    for (case, live_colour, first, switches) in cases {
        let live = live_colour.map(|colour| (key("Service/web"), selecting(colour).body));
        let writes = Writes::of(&record, &live.into_iter().collect());
        assert_eq!(names(&writes.first), first, "{case}");
        assert_eq!(names(&writes.switches), switches, "{case}");
    }
}

#[test]
fn the_helm_release_of_an_idle_colour_is_not_rolled_back() {
    let blue = coloured("Deployment/web-blue", "blue").in_release(Some(&helm_release("web-blue")));
    let green = idle("Deployment/web-green", "green").in_release(Some(&helm_release("web-green")));
    let record = deployed(RESTORED, vec![blue, green, entry("Service/web")]);
    assert_eq!(plan::helm_releases(&record), [helm_release("web-blue")].into());
}

#[test]
fn an_object_is_put_back_only_if_it_is_the_one_that_was_applied() {
    let live = |uid: &str, annotations: Value| json!({"metadata": {"uid": uid, "annotations": annotations}});
    let marked = json!({OWNER: "web/live/default"});
    let cases = [
        ("it has the uid", Some("a"), live("a", json!({})), true),
        ("it is a namesake in another cluster", Some("a"), live("b", marked.clone()), false),
        ("the write has landed, and its answer was lost", None, live("a", marked), true),
        ("the release has failed before the write", None, live("b", json!({})), false),
    ];
    for (case, uid, live, expected) in cases {
        let candidate = Item { uid: uid.map(str::to_owned), ..item("ConfigMap/theirs") };
        assert_eq!(candidate.is_applied_as(&live), expected, "{case}");
    }
}
