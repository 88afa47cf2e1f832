mod recorded;

use serde_json::{Value, json};

use super::*;

fn word(health: &Health) -> &'static str {
    match health {
        Health::Ready => "ready",
        Health::Progressing(_) => "progressing",
        Health::Failing(_) => "failing",
        Health::Unknown(_) => "unknown",
    }
}

fn verdict(kind: &str, spec: Value, status: Value) -> &'static str {
    let version = if kind == "Widget" { "shop.example/v1" } else { "apps/v1" };
    let object =
        json!({"apiVersion": version, "kind": kind, "metadata": {"generation": 2}, "spec": spec, "status": status});
    word(&judge(&object, Some("api-new")))
}

#[test]
fn health_from_an_earlier_rollout_counts_neither_way() {
    let deployment = |generation: u64, [total, updated, available]: [u64; 3], late: &str| {
        let conditions = [
            json!({"type": "Progressing", "status": "False", "message": format!("ReplicaSet \"{late}\" has timed out")}),
        ];
        let status = json!({"observedGeneration": generation, "replicas": total, "updatedReplicas": updated,
            "readyReplicas": available, "availableReplicas": available, "conditions": conditions});
        verdict("Deployment", json!({"replicas": 2}), status)
    };
    assert_eq!(deployment(1, [2, 2, 2], ""), "progressing");
    assert_eq!(deployment(2, [3, 2, 2], ""), "progressing");
    assert_eq!(deployment(2, [3, 1, 2], "api-old"), "progressing");
    assert_eq!(deployment(2, [3, 1, 2], "api-new"), "failing");
    assert_eq!(deployment(2, [2, 2, 2], "api-old"), "ready");
}

#[test]
fn each_kind_has_its_own_health() {
    let when = |kind: &str, status: &str| json!({"conditions": [{"type": kind, "status": status}]});
    let daemons = |available| json!({"observedGeneration": 2, "desiredNumberScheduled": 2, "updatedNumberScheduled": 2, "numberAvailable": available});
    let half = json!({"observedGeneration": 2, "replicas": 2, "readyReplicas": 2, "updatedReplicas": 1});
    let cases = [
        ("DaemonSet", json!({}), daemons(1), "progressing"),
        ("DaemonSet", json!({}), daemons(2), "ready"),
        ("StatefulSet", json!({"replicas": 2}), half.clone(), "progressing"),
        (
            "StatefulSet",
            json!({"replicas": 2, "updateStrategy": {"rollingUpdate": {"partition": 1}}}),
            half.clone(),
            "ready",
        ),
        ("StatefulSet", json!({"replicas": 2, "updateStrategy": {"type": "OnDelete"}}), half, "ready"),
        ("Job", json!({}), json!({"active": 1}), "progressing"),
        ("Job", json!({}), when("Failed", "True"), "failing"),
        ("Pod", json!({}), json!({"phase": "Failed"}), "failing"),
        ("PersistentVolumeClaim", json!({}), json!({"phase": "Pending"}), "progressing"),
        ("CustomResourceDefinition", json!({}), when("NamesAccepted", "False"), "failing"),
        ("Widget", json!({}), when("Ready", "False"), "progressing"),
        ("Widget", json!({}), when("Stalled", "True"), "failing"),
        ("Widget", json!({}), json!({"observedGeneration": 1}), "progressing"),
        ("Widget", json!({}), when("Other", "False"), "unknown"),
    ];
    for (kind, spec, status, expected) in cases {
        assert_eq!(verdict(kind, spec, status.clone()), expected, "{kind} {status}");
    }
}
fn yaml(text: &str) -> Value {
    let document = crate::base::yaml::parse(&"object.yaml".into(), text).remove(0);
    assert!(document.problems.is_empty(), "{text}");
    crate::model::entities::as_manifest(&document.root.unwrap())
}

/// Builds an object at generation 2. In `rest`, `<Ready True Reason 2>` stands for a condition of generation 2.
fn object(kind: &str, rest: &str) -> Value {
    let condition = regex::Regex::new(r"<(\S+) (\w+) ?([A-Za-z]*) ?(\d*)>").unwrap();
    let rest = condition.replace_all(rest, "{type: $1, status: '$2', reason: '$3', observedGeneration: '$4'}");
    let (kind, group) = kind.split_once('.').unwrap();
    yaml(&format!("{{apiVersion: {group}/v1, kind: {kind}, metadata: {{generation: 2}}, {rest}}}"))
}

/// Each line is a verdict, and then the keys of an object.
#[track_caller]
fn check_with(checks: &HealthChecks, kind: &str, cases: &str) {
    for case in cases.trim().lines() {
        let (expected, rest) = case.trim().split_once(' ').unwrap();
        let health = checks.judge(&object(kind, rest), None);
        assert_eq!(word(&health), expected, "{case}: {health:?}");
    }
}

#[track_caller]
fn check(kind: &str, cases: &str) {
    check_with(&HealthChecks::default(), kind, cases);
}

#[test]
fn conditions_count_by_what_their_type_means() {
    check(
        "Widget.shop.example",
        "ready status: {conditions: [<Available True>, <Degraded False>, <Progressing False>]}
        ready status: {conditions: [<ACK.ResourceSynced True>, <ACK.Terminal False>]}
        ready status: {conditions: [<AllReplicasReady True>, <NoWarnings False>]}
        ready status: {conditions: [<Progressing True NewReplicaSetAvailable>, <Deployed True>]}
        progressing status: {conditions: [<Available Degraded>]}
        progressing status: {conditions: [<Synced False ReconcileError>, <Ready True>]}
        progressing status: {conditions: [<ClusterAvailable True>, <AllReplicasReady False>]}
        progressing status: {conditions: [<NotReady True Creating>]}
        progressing status: {conditions: [<Degraded True>, <Progressing True>]}
        progressing status: {conditions: [<Succeeded Unknown Running>]}
        failing status: {conditions: [<Succeeded False>]}
        failing status: {conditions: [<Available True>, <Degraded True>]}
        failing status: {conditions: [<Available True>, <Progressing False ProgressDeadlineExceeded>]}
        failing status: {conditions: [<ACK.Terminal True>]}
        failing status: {conditions: [<ErrorOccurred True>]}
        failing status: {conditions: [<Complete True JobFailed>]}
        progressing status: {conditions: [<Advertised False AdvertiseError>]}
        progressing status: {conditions: [<PartiallyReady True>]}
        progressing status: {conditions: [<Ready True>, <Fallback True>]}
        ready spec: {replicas: 0}, status: {phase: Ready, conditions: [<Available False>]}
        unknown status: {conditions: [<Ready False>, <Paused True>]}
        unknown status: {conditions: [<Failed False>]}
        unknown status: {conditions: [<Ready True>, <Synced False ReconcilePaused>]}",
    );
}

#[test]
fn a_summary_outweighs_details_and_past_errors() {
    check(
        "Widget.shop.example",
        "ready status: {conditions: [<Ready True>, <Active False>, <Fallback False>]}
        ready status: {conditions: [<Ready True>, <LastBackupSucceeded False>, <Progressing True>]}
        ready status: {conditions: [<Ready False>, <Ready True>]}
        ready status: {phase: Ready, lastOperationStatus: Failed, backup: {state: Failed}}
        ready status: {conditions: [{type: Error, status: 'True', lastTransitionTime: '2030-01-01T00:00:00Z'}, \
            {type: Ready, status: 'True', lastTransitionTime: '2030-01-02T00:00:00Z'}]}
        failing status: {conditions: [{type: Error, status: 'True', lastTransitionTime: '2030-01-03T00:00:00Z'}, \
            {type: Ready, status: 'True', lastTransitionTime: '2030-01-02T00:00:00Z'}]}",
    );
}

#[test]
fn a_status_about_an_earlier_version_counts_neither_way() {
    check(
        "Widget.shop.example",
        "progressing status: {observedGeneration: 1, phase: Failed}
        progressing status: {observedGeneration: '1', phase: Ready}
        progressing status: {observedGeneration: -1}
        progressing status: {conditions: [<Ready True Done 1>]}
        progressing status: {conditions: [<Stalled True Invalid 1>]}
        progressing status: {observedGeneration: 1, conditions: [<Ready True Done 2>]}
        failing status: {observedGeneration: 1, conditions: [<Stalled True Invalid 2>]}
        ready status: {conditions: [<Ready True Done 2>, <Released True Done 1>]}
        unknown spec: {suspend: true}, status: {observedGeneration: 1}",
    );
    let grace = |status: &str| match judge(&object("Widget.shop.example", status), None) {
        Health::Failing(trouble) => trouble.grace,
        other => panic!("{other:?}"),
    };
    assert!(grace("status: {phase: Failed}") > grace("status: {phase: Failed, observedGeneration: 2}"));
}

#[test]
fn words_flags_and_counts_are_read_and_the_rest_is_unknown() {
    check(
        "Widget.shop.example",
        "ready status: {phase: Cluster in healthy state}
        ready status: {PostgresClusterStatus: Running}
        ready status: {readyToUse: true}
        ready spec: {replicas: 2}, status: {readyReplicas: 2}
        progressing spec: {replicas: 2}, status: {readyReplicas: 1}
        progressing status: {phase: NotReady}
        progressing status: {phase: Upgrading cluster, conditions: [<Ready True>]}
        progressing status: {ready: false}
        progressing status: {failureMessage: no such subnet}
        failing status: {state: CreateFailed}
        failing status: {phase: Ready, health: red}
        failing status: {phase: Ready, store: {health: HEALTH_ERR}}
        failing status: {health: {status: Degraded}, sync: {status: Synced}}
        failing status: {applicationState: {state: FAILED}}
        unknown status: {phase: Ready, health: yellow}
        unknown status: {phase: Marinating}
        unknown status: {size: 3}
        unknown status: {managerStatus: MISSING, job: {state: SUSPENDED}}
        progressing status: {phase: ApplyingChanges, health: yellow}
        progressing status: {state: NotFound}
        ready status: {phase: Pending, conditions: [<Ready True Done 2>]}
        failing status: {phase: Failed, conditions: [<Ready True Done 2>]}
        unknown status: {parents: []}
        unknown spec: {}",
    );
}

#[test]
fn the_gateway_api_is_judged_by_each_parent_ancestor_and_listener() {
    check(
        "HTTPRoute.gateway.networking.k8s.io",
        "ready status: {parents: [{conditions: [<Accepted True Accepted 2>, <ResolvedRefs True ResolvedRefs 2>]}]}
        progressing status: {parents: [{conditions: [<Accepted True Accepted 1>]}]}
        progressing status: {parents: [{conditions: [<Accepted False Pending>]}]}
        progressing status: {parents: [{conditions: [<Accepted True>, <ResolvedRefs False BackendNotFound>]}]}
        failing status: {parents: [{conditions: [<Accepted True>]}, {conditions: [<Accepted False NoMatchingParent>]}]}
        failing status: {parents: [{conditions: [<Accepted False NotAllowedByListeners>]}]}
        failing status: {parents: [{conditions: [<Accepted True>, <PartiallyInvalid True UnsupportedValue>]}]}
        failing status: {ancestors: [{conditions: [<Accepted False Conflicted>]}]}
        ready spec: {parentRefs: [{name: new}]}, status: {parents: [{parentRef: {name: new}, conditions: [<Accepted True>]}, \
            {parentRef: {name: old}, conditions: [<Accepted True Accepted 1>]}]}",
    );
    check(
        "Gateway.gateway.networking.k8s.io",
        "progressing status: {conditions: [<Accepted Unknown Pending>, <Programmed Unknown Pending>]}
        progressing status: {conditions: [<Accepted True>, <Programmed False AddressNotAssigned>]}
        ready status: {conditions: [<Programmed True>], listeners: [{conditions: [<Conflicted False>]}]}
        failing status: {conditions: [<Programmed True>], listeners: [{conditions: [<Conflicted True>]}]}",
    );
    check("ReferenceGrant.gateway.networking.k8s.io", "ready spec: {}");
}

#[test]
fn an_argo_rollout_is_not_judged_by_its_old_pods() {
    let paused = "status: {phase: Paused, currentStepIndex: 0, pauseConditions: [{reason: CanaryPauseStep}]}";
    check(
        "Rollout.argoproj.io",
        &format!(
            "failing status: {{phase: Degraded, observedGeneration: '2', conditions: [<Available True>]}}
            failing status: {{conditions: [<Available True>, <Progressing False RolloutAborted>]}}
            progressing status: {{phase: Degraded, observedGeneration: '1'}}
            progressing status: {{phase: Progressing, conditions: [<Available True>]}}
            ready status: {{phase: Healthy, observedGeneration: '2'}}
            progressing spec: {{strategy: {{canary: {{steps: [{{pause: {{duration: 1h}}}}]}}}}}}, {paused}
            unknown spec: {{strategy: {{canary: {{steps: [{{pause: {{}}}}]}}}}}}, {paused}"
        ),
    );
}

#[test]
fn popular_kinds_that_defy_the_conventions_have_rules_of_their_own() {
    check("Workflow.argoproj.io", "progressing status: {phase: Running}");
    check("VirtualService.networking.istio.io", "ready spec: {}");
    check("VirtualService.gateway.solo.io", "ready status: {state: 1}\nfailing status: {state: 2}");
    check(
        "HTTPProxy.projectcontour.io",
        "unknown status: {conditions: [{type: Valid, status: 'False', errors: [{reason: Orphaned}]}]}
        progressing status: {conditions: [{type: Valid, status: 'False', errors: [{reason: SecretNotValid}]}]}",
    );
    check(
        "Subscription.operators.coreos.com",
        "unknown status: {conditions: [<InstallPlanPending True RequiresApproval>]}",
    );
}

fn checks(text: &str) -> HealthChecks {
    let file = crate::model::entities::read_file("checks.yaml", format!("health_check: {{{text}}}").as_bytes());
    let document = &file.documents[0];
    let Some(crate::model::entities::Entity::HealthCheck(check)) = &document.entity else { panic!("{document:?}") };
    assert_eq!(document.diagnostics, []);
    HealthChecks::from_iter([(document.id.clone(), Some(check.rule.clone()))])
}

#[test]
fn a_health_check_replaces_the_rules_for_its_kind_alone() {
    let both = checks("group: shop.example, kind: Db, healthy: status.phase == 'Open', failed: status.losses > 0");
    check_with(
        &both,
        "Db.shop.example",
        "ready status: {phase: Open, conditions: [<Ready False>]}
        failing status: {phase: Open, losses: 1}
        progressing status: {phase: Failed}
        progressing status: {phase: Ready}
        progressing status: {phase: Open, observedGeneration: 1}
        progressing status: {phase: Open, losses: [1]}
        progressing spec: {}",
    );
    check_with(&both, "Db.other.example", "unknown status: {phase: Open}");
    assert_eq!(both.near_miss(&Key::of(&object("Db.shop.exampel", ""))), Some("db.shop.example"));

    let only_failed = checks("group: shop.example, kind: db, failed: has(status.fault) && status.fault.code > 1");
    check_with(
        &only_failed,
        "Db.shop.example",
        "failing status: {phase: Ready, fault: {code: 2}}
        ready status: {phase: Ready}",
    );
    let always = checks("group: shop.example, kind: Db, healthy: true");
    check_with(&always, "Db.shop.example", "ready spec: {}\nready status: {observedGeneration: 0}");
    check_with(&always.or(&both), "Db.shop.example", "ready status: {losses: 1}");

    let broken = HealthChecks::from_iter([("db.shop.example".to_owned(), None)]);
    check_with(&broken, "Db.shop.example", "unknown status: {phase: Ready}\nfailing status: {phase: Failed}");
}

#[test]
fn a_health_check_says_what_it_waits_for() {
    let waits = |healthy: &str, status: &str| {
        let checks = checks(&format!("group: shop.example, kind: Db, healthy: \"{healthy}\""));
        match checks.judge(&object("Db.shop.example", status), None) {
            Health::Progressing(message) => message.to_string(),
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(
        waits("status.phse == 'Open'", "status: {phase: Open}"),
        "its health check wants `status.phse == 'Open'`, and `phse` is not set"
    );
    assert!(waits("status.phase", "status: {phase: Open}").contains("must be true or false"));
    let has_ready = "status.conditions.exists(c, c.type == 'Up' && c.status == 'True')";
    assert!(waits(has_ready, "status: {conditions: [<Up False>]}").ends_with(&format!("`{has_ready}`")));
}

#[test]
fn a_crash_loop_is_more_stops_than_are_allowed() {
    let loops = |container: &str, allowed| {
        crash_loop(&yaml(&format!("status: {{containerStatuses: [{{{container}}}]}}")), allowed).is_some()
    };
    assert!(!loops("restartCount: 1, state: {terminated: {exitCode: 1}}", 2));
    assert!(loops("restartCount: 2, state: {terminated: {exitCode: 1}}", 2));
    assert!(loops("restartCount: 0, state: {terminated: {exitCode: 1}}", 0));
    assert!(!loops("restartCount: 3, state: {running: {}}, lastState: {terminated: {exitCode: 1}}", 3));
    assert!(!loops("restartCount: 0, state: {waiting: {reason: ContainerCreating}}", 0));
    assert!(!loops("restartCount: 0, ready: true, state: {terminated: {exitCode: 0}}", 0));
}

#[test]
fn a_pod_that_lacks_only_room_waits_for_a_node() {
    let waits = |message: &str, nominated: &str| {
        let refusal = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message});
        let pod = json!({"status": {"conditions": [refusal], "nominatedNodeName": nominated}});
        matches!(pod_trouble(&pod).unwrap(), PodTrouble::AwaitsNode(_))
    };
    let hopeless = "1 node(s) didn't match Pod's node affinity/selector. Preemption is not helpful for scheduling.";
    assert!(waits("1 Insufficient cpu. preemption: 1 No preemption victims found for incoming pod.", ""));
    assert!(waits("1 node(s) had untolerated taint {node.kubernetes.io/not-ready: }.", ""));
    assert!(waits(hopeless, "node-2"));
    assert!(!waits(hopeless, ""));
    assert!(!waits("1 Insufficient cpu. preemption: 1 Preemption is not helpful for scheduling.", ""));
}

#[test]
fn a_deployment_waits_for_quota_but_not_for_another_refusal() {
    let refused = |message: &str| {
        let refusal = json!({"type": "ReplicaFailure", "status": "True", "message": message});
        verdict("Deployment", json!({}), json!({"observedGeneration": 2, "conditions": [refusal]}))
    };
    assert_eq!(refused("pods \"api-1\" is forbidden: exceeded quota: pods, requested: pods=1"), "progressing");
    assert_eq!(refused("pods \"api-1\" is forbidden: failed quota: cpu: must specify limits.cpu"), "failing");
}
