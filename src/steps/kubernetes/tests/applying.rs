//! What release 5 sends for each object, in which order, and what it makes of the server's answers.

use serde_json::{Value, json};

use super::{entry, helm_release, item, object};
use crate::engine::ReleaseId;
use crate::model::manifest::{CONFIG_HASH, OWNER, Object, merge, pods, put};
use crate::steps::kubernetes::apply::change::{Change, DryRunOutcome};
use crate::steps::kubernetes::apply::plan::{self, Observed};
use crate::steps::kubernetes::apply::restarts::template_hash;
use crate::steps::kubernetes::apply::trial::{self, EarlyTrial, Excuse};
use crate::steps::kubernetes::state::inventory::{Inventory, Item};
use crate::steps::kubernetes::state::record::Entry;
use crate::system::progress::{ApiRefusal, Fault};

const RELEASE: ReleaseId = 5;
const TARGET: &str = "web/live/default";

/// An entry whose object has more fields.
fn entry_with(name: &str, more: Value) -> Entry {
    let mut entry = entry(name);
    merge(&mut entry.object.body, more);
    entry
}

fn annotated(name: &str, annotations: Value) -> Entry {
    entry_with(name, json!({"metadata": {"annotations": annotations}}))
}

fn in_wave(name: &str, wave: i64) -> Entry {
    annotated(name, json!({"argocd.argoproj.io/sync-wave": wave.to_string()}))
}

fn in_helm(entry: Entry) -> Entry {
    entry.in_release(Some(&helm_release("web")))
}

fn absent(entry: Entry) -> Observed {
    Observed { autoscaled: entry.object.clone(), entry, live: None }
}

/// The live object is the entry's own, but for `differences`.
fn present(entry: Entry, differences: Value) -> Observed {
    let mut live = entry.object.body.clone();
    merge(&mut live, differences);
    Observed { live: Some(live), ..absent(entry) }
}

fn terminating(entry: Entry) -> Observed {
    present(entry, json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}))
}

fn changes(all_observed: Vec<Observed>) -> Vec<Change> {
    plan::changes(&Inventory::empty(TARGET.to_owned()), RELEASE, all_observed)
}

fn change(observed: Observed) -> Change {
    changes(vec![observed]).remove(0)
}

fn names(changes: &[Change]) -> String {
    let names: Vec<&str> = changes.iter().map(|change| change.object().name()).collect();
    names.join(" ")
}

fn refusal(code: u16, message: &str) -> ApiRefusal {
    ApiRefusal { code, message: message.to_owned(), fields: Vec::new() }
}

#[test]
fn only_what_belay_applies_itself_names_its_target() {
    assert_eq!(change(absent(entry("ConfigMap/a"))).object().annotation(OWNER), TARGET);
    assert_eq!(change(absent(in_helm(entry("ConfigMap/a")))).object().annotation(OWNER), "");
}

#[test]
fn replicas_are_left_to_an_autoscaler_but_for_a_sleeping_colour() {
    let plain = entry_with("Deployment/web", json!({"spec": {"replicas": 2}}));
    let colour = Entry { side: Some("blue".to_owned()), ..plain.clone() };
    let cases = [
        ("scaled up", &plain, 7, 7),
        ("scaled to nothing", &plain, 0, 0),
        ("a colour that is scaled up", &colour, 7, 7),
        ("a colour that is scaled to nothing", &colour, 0, 2),
    ];
    for (case, entry, running, expected) in cases {
        let mut observed = present(entry.clone(), json!({"spec": {"replicas": running}}));
        put(&mut observed.autoscaled.body, &["spec", "replicas"], running.into());
        assert_eq!(pods::replicas(&change(observed).object().body), expected, "{case}");
    }
}

#[test]
fn an_ignored_field_is_set_only_on_an_object_that_is_made() {
    let mut entry = entry_with("ConfigMap/a", json!({"data": {"size": "ours"}}));
    entry.object.ignored_fields = serde_json::from_value(json!(["data.size"])).unwrap();
    let existing = change(present(entry.clone(), json!({"data": {"size": "theirs"}})));
    assert_ne!(existing.object().body["data"]["size"], "ours");
    assert_eq!(existing.anew().body["data"]["size"], "ours");

    let leaving = change(terminating(entry));
    assert_eq!(leaving.object().body["data"]["size"], "ours");
    assert_eq!(leaving.outcome(), DryRunOutcome::Recreate);
}

#[test]
fn pods_that_were_found_get_no_hash_while_they_have_their_configuration() {
    let template = |hash: Option<&str>| {
        let mut template = json!({"spec": {"volumes": [{"configMap": {"name": "a"}}]}});
        if let Some(hash) = hash {
            template["metadata"] = json!({"annotations": {CONFIG_HASH: hash}});
        }
        json!({"spec": {"template": template}})
    };
    let noting = |hash: &str| {
        let mut workload = template(None);
        workload["metadata"] = json!({"annotations": {CONFIG_HASH: hash}});
        workload
    };
    let cases = [
        ("nothing has changed since the takeover", noting("found"), "found", None),
        ("the configuration changes", noting("found"), "new", Some("new")),
        ("that change is rolled back", template(Some("new")), "found", None),
        ("a release without the configuration is rolled back", json!({}), "found", None),
        ("a later change is rolled back", template(Some("newer")), "new", Some("new")),
        ("it has been made anew with the hash", template(Some("found")), "found", Some("found")),
        ("pods without a hash have other configuration", template(None), "found", Some("found")),
    ];
    let workload = Item { found_config_hash: Some("found".to_owned()), ..item("Deployment/web") };
    let inventory = Inventory::with_items(vec![workload], &[]);
    for (case, running, wanted, expected) in cases {
        let live = Some(entry_with("Deployment/web", running).object.body);
        let workload = Observed { live, ..absent(entry_with("Deployment/web", template(Some(wanted)))) };
        let config = present(entry("ConfigMap/a"), json!({"metadata": {"annotations": {OWNER: TARGET}}}));
        let changes = plan::changes(&inventory, RELEASE, vec![workload, config]);
        assert_eq!(template_hash(&changes[1].object().body), expected, "{case}");
    }
}

#[test]
fn a_copy_is_kept_of_each_object_that_is_taken_over() {
    let listed = |last| Some(Item { uid: Some("ours".to_owned()), last, ..item("ConfigMap/a") });
    let with_uid = |uid: &str| present(entry("ConfigMap/a"), json!({"metadata": {"uid": uid}}));
    let own = json!({"metadata": {"uid": "other", "annotations": {OWNER: Inventory::default().owner()}}});
    let cases = [
        ("it is not there", None, absent(entry("ConfigMap/a")), false),
        ("it is being deleted", None, terminating(entry("ConfigMap/a")), false),
        ("belay has never applied it", None, with_uid("other"), true),
        ("belay has applied it", listed(1), with_uid("ours"), false),
        ("it is a namesake in another cluster", listed(1), with_uid("other"), true),
        ("the namesake is from an earlier stay there", listed(1), present(entry("ConfigMap/a"), own), false),
        ("this release has made it anew", listed(RELEASE), with_uid("other"), false),
    ];
    for (case, item, observed, expected) in cases {
        let inventory = Inventory::with_items(item.into_iter().collect(), &[]);
        let found = plan::takeovers(&inventory, RELEASE, &[], &[change(observed)]);
        assert_eq!(!found.is_empty(), expected, "{case}");
    }
    let noted = [object("ConfigMap/a")];
    assert!(plan::takeovers(&Inventory::default(), RELEASE, &noted, &[change(with_uid("other"))]).is_empty());
}

#[test]
fn the_steps_namespace_is_made_only_for_a_new_object_in_it() {
    let cases = [
        ("a new object", vec![absent(entry("ConfigMap/a"))], true),
        ("an object that is there", vec![present(entry("ConfigMap/a"), json!({}))], false),
        ("an object in no namespace", vec![absent(entry("Namespace/other"))], false),
        ("the manifests have it", vec![absent(entry("ConfigMap/a")), absent(entry("Namespace/shop"))], false),
    ];
    for (case, all_observed, expected) in cases {
        assert_eq!(plan::needs_namespace(&changes(all_observed), "shop"), expected, "{case}");
    }
}

#[test]
fn objects_are_written_by_wave_and_then_by_kind() {
    let hook = |phase: &str| {
        annotated("Job/hook", json!({"argocd.argoproj.io/hook": phase, "argocd.argoproj.io/sync-wave": "3"})).object
    };
    let app = || vec![entry("Deployment/web"), entry("ConfigMap/settings"), entry("Namespace/shop")];
    let with_database = [app(), vec![in_wave("Deployment/database", -1)]].concat();
    let cases: [(&str, Vec<Entry>, Vec<Object>, &str); 5] = [
        ("nothing", vec![], vec![], "0: "),
        ("no waves", app(), vec![], "0: shop settings web"),
        ("a namespace goes with the first wave", with_database, vec![], "-1: shop database; 0: settings web"),
        ("a hook has a wave", app(), vec![hook("Sync")], "0: shop settings web; 3: "),
        ("a hook comes before all waves", app(), vec![hook("PreSync")], "0: shop settings web"),
    ];
    for (case, entries, hooks, expected) in cases {
        let waves = plan::waves(changes(entries.into_iter().map(absent).collect()), &hooks);
        let shown: Vec<String> =
            waves.iter().map(|wave| format!("{}: {}", wave.number, names(&wave.changes))).collect();
        assert_eq!(shown.join("; "), expected, "{case}");
    }
}

#[test]
fn a_refusal_is_excused_only_if_something_earlier_may_mend_it() {
    let web = || entry("Deployment/web");
    let account = || entry("ServiceAccount/runner");
    let no_account = || refusal(403, "serviceaccount \"runner\" not found");
    let immutable = || refusal(422, "field is immutable");
    let operator = || Some(in_wave("Deployment/operator", -1));
    let cases = [
        ("no namespace", None, web(), refusal(404, "namespaces \"shop\" not found"), Some(Excuse::TryElsewhere)),
        ("its account is coming", Some(account()), web(), no_account(), Some(Excuse::TryElsewhere)),
        ("its account is not coming", None, web(), no_account(), None),
        ("an operator may make it", operator(), web(), refusal(404, "class not found"), Some(Excuse::TryLater)),
        ("an operator grants no rights", operator(), web(), refusal(403, "forbidden"), None),
        ("it is invalid", operator(), web(), refusal(422, "Required value"), None),
        ("it is immutable", None, web(), immutable(), None),
        ("Helm judges what is immutable", None, in_helm(web()), immutable(), Some(Excuse::TryLater)),
    ];
    for (case, earlier, entry, refusal, expected) in cases {
        let earlier = changes(earlier.into_iter().map(absent).collect());
        let change = change(absent(entry));
        assert_eq!(EarlyTrial::new(&change, &earlier, &[], "shop").excuse(&refusal), expected, "{case}");
    }
}

#[test]
fn an_object_is_made_again_only_if_it_asks_for_that_and_holds_no_data() {
    let recreated = |name| annotated(name, json!({"belay/recreate": "true"}));
    let cases = [
        ("it asks", recreated("Job/migrate"), Some(DryRunOutcome::Recreate)),
        ("it does not ask", entry("Job/migrate"), None),
        ("it holds data", recreated("PersistentVolumeClaim/data"), None),
        ("it is Helm's", in_helm(recreated("Job/migrate")), None),
    ];
    for (case, entry, expected) in cases {
        let change = change(present(entry, json!({})));
        let answer = Err(Fault::Api(refusal(422, "field is immutable")));
        assert_eq!(trial::outcome(&change, change.live().unwrap(), answer).ok(), expected, "{case}");
    }
}

#[test]
fn an_object_is_skipped_only_if_the_server_would_change_nothing() {
    let cases = [
        ("nothing", json!({}), DryRunOutcome::Same),
        ("its version", json!({"metadata": {"resourceVersion": "2"}}), DryRunOutcome::Same),
        ("its data", json!({"data": {"a": "b"}}), DryRunOutcome::Differs),
        ("its target", json!({"metadata": {"annotations": {OWNER: TARGET}}}), DryRunOutcome::Differs),
        ("its finalizers", json!({"metadata": {"finalizers": ["example.test/a"]}}), DryRunOutcome::Differs),
    ];
    let change = change(present(entry("ConfigMap/a"), json!({})));
    for (case, differences, expected) in cases {
        let answer = Ok(entry_with("ConfigMap/a", differences).object.body);
        assert_eq!(trial::outcome(&change, change.live().unwrap(), answer).unwrap(), expected, "{case}");
    }
}
