//! Steps that run as pods.

use super::link::Link;
use super::*;

const HELPER: [&str; 2] = ["--pod-helper-image", "busybox:1.36"];

impl Cluster {
    fn for_pods() -> Self {
        let cluster = Self::new();
        cluster.admin("kubectl create namespace $NAMESPACE; kubectl create serviceaccount builder");
        wait_for("the service account", || {
            cluster.admin("kubectl get serviceaccounts").contains("default").then_some(())
        });
        cluster
    }

    /// A pipeline of one stage of pods.
    fn pods(&self, settings: &str, steps: &str) -> String {
        let runtime = format!("{{kubernetes: {{namespace: {}, {settings}}}}}", self.namespace);
        format!("#- ship.yaml\npipeline: {{on: push, stages: [{{runtime: {runtime}, steps: [{steps}]}}]}}\n")
    }

    fn has_nothing_left(&self) {
        wait_for("the pods to go", || {
            self.admin("kubectl get pods,jobs,secrets -l app.kubernetes.io/component=step -o name")
                .is_empty()
                .then_some(())
        });
    }

    fn in_step(&self, command: &str) -> String {
        self.admin(&format!(
            "kubectl exec $(kubectl get pods -l belay/run={} -o name) -c step -- {command}",
            self.last_run()["id"]
        ))
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn build_and_deploy_steps_mix_in_a_stage_of_pods_that_keep_secrets_out_of_their_spec() {
    let cluster = Cluster::for_pods();
    let ship = r#"#- old
#- ship.yaml
pipeline:
  on: push
  stages:
    - service: api
      environment: live
      runtime: {kubernetes: {namespace: NAMESPACE, service-account: builder, memory: 64Mi, user: 1000, labels: {team: shop}}}
      steps:
        - id: build
          run:
            container: {image: 'demo:1', cpu: 200m}
            env: {KEY: '${{ secrets.key }}'}
            output: [TAG, {name: MADE, mask: true}]
            script: |
              echo $(id -u) $KEY $(cat ${{ secrets.file("key") }}) $(ls /var/run/secrets/kubernetes.io/serviceaccount/token)
              until [ -e go ]; do sleep 0.1; done
              mkdir out; printf '#!/bin/sh\necho built\n' > out/app; chmod +x out/app; ln -s app out/link; rm old
              echo kept > $BELAY_RELEASE_DIR/note; TAG=7 MADE=made-in-pod; printf unfinished
        - parallel: {steps: ['echo a > a', 'echo b > b']}
        - template: {uses: k8sRollingDeployStep}
        - run: {container: {image: 'demo:1', entrypoint: [sh, -c], args: ['test ! -e old; echo $(./out/link) $(cat a b $BELAY_RELEASE_DIR/note) $PLUGIN_TAG ${#PLUGIN_MADE}']}, with: {tag: '${{ steps.build.output.TAG }}', made: '${{ steps.build.output.MADE }}'}}
"#;
    cluster
        .commit(&[&config_map("app"), &service("1", "one"), &*ship.replace("NAMESPACE", &cluster.namespace)].concat());
    cluster.admin("kubectl label namespace $NAMESPACE pod-security.kubernetes.io/enforce=restricted; mkdir ../secrets; echo hunter22 > ../secrets/key");
    let _daemon = cluster.serve(&[&HELPER[..], &["--secrets-dir", "../secrets"]].concat());
    // The step has a masked output, so its log is held back.
    let held = || cluster.read("state/logs/1/1-0-0-0.held");
    wait_for("the script", || held().contains("serviceaccount/token").then_some(()));
    assert!(!cluster.last_log().contains("serviceaccount"));
    let all = cluster.get("pods,jobs");
    let pod = &all["items"][0];
    assert!(!all.to_string().contains("hunter22"));
    assert_eq!([&pod["spec"]["serviceAccountName"], &pod["metadata"]["labels"]["team"]], ["builder", "shop"]);
    assert_eq!(
        pod["spec"]["containers"][0]["resources"]["limits"],
        serde_json::json!({"cpu": "200m", "memory": "67108864"})
    );
    cluster.in_step("touch go");
    cluster.has_ended("succeeded");
    for part in
        ["1000 *** *** /var/run/secrets/kubernetes.io/serviceaccount/token\n", "unfinished", "built a b kept 7 11\n"]
    {
        assert_has(&cluster.last_log(), part);
    }
    assert_eq!(cluster.get("configmap/app")["kind"], "ConfigMap");
    cluster.has_nothing_left();
}

#[test]
#[ignore = "needs the test cluster"]
fn a_secret_that_a_step_prints_reaches_neither_the_clusters_log_nor_belays() {
    let cluster = Cluster::for_pods();
    cluster.shell("mkdir ../secrets; echo hunter22 > ../secrets/key");
    let step = r#"{env: {KEY: '${{ secrets.key }}'}, run: 'echo out $KEY; echo err $KEY > /dev/stderr;
        until [ -e go ]; do sleep 0.1; done; seq 1500000; printf end'}"#;
    cluster.commit(&cluster.pods("user: 1000", step));
    let _daemon = cluster.serve(&[&HELPER[..], &["--secrets-dir", "../secrets"]].concat());
    cluster.wait_for_log("out ***\nerr ***\n");
    assert_eq!(cluster.admin("kubectl logs --all-containers $(kubectl get pods -o name)"), "");

    // The rest is more than is read at once.
    cluster.in_step("touch go");
    cluster.has_ended("succeeded");
    let log = cluster.last_log();
    assert!(log.lines().filter_map(|line| line.parse::<u32>().ok()).eq(1..=1_500_000));
    assert_has(&log[log.len() - 100..], "1500000\nend");
}

#[test]
#[ignore = "needs the test cluster"]
fn only_a_step_that_is_given_a_secret_has_a_private_log_and_that_outlasts_an_eviction() {
    let cluster = Cluster::for_pods();
    cluster.shell("mkdir ../secrets; echo hunter22 > ../secrets/key");
    let plain = "'echo plain; until [ -e go ]; do sleep 0.1; done'";
    let private = r#"{env: {KEY: '${{ secrets.key }}'},
        run: 'trap "seq 20000; echo tidied; exit 1" TERM; echo begun; sleep 600 & wait'}"#;
    cluster.commit(&cluster.pods("", &format!("{plain}, {private}")));
    let _daemon = cluster.serve(&[&HELPER[..], &["--secrets-dir", "../secrets"]].concat());
    cluster.wait_for_log("plain");
    assert_eq!(cluster.admin("kubectl logs -c step $(kubectl get pods -o name)"), "plain");

    cluster.in_step("touch go");
    cluster.wait_for_log("begun");
    cluster.admin("kubectl delete pods --all --wait=false");
    cluster.has_ended("failed");
    assert_has(&cluster.last_log(), "20000\ntidied\n");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_pods_log_is_held_back_once_a_program_has_published_a_masked_output() {
    let cluster = Cluster::for_pods();
    // The variable's name is put together, so that the script does not announce the output.
    let step = r#"'echo begun; until [ -e go ]; do sleep 0.1; done; t=$(echo sesame | tr s S); end=SECRET;
        eval "file=\$BELAY_OUTPUT_$end"; echo t=$t >> $file; echo got $t; until [ -e stop ]; do sleep 0.1; done'"#;
    cluster.commit(&cluster.pods("", step));
    let _daemon = cluster.serve(&HELPER);
    cluster.wait_for_log("begun");
    cluster.in_step("touch go");
    wait_for("the text to be held", || cluster.read("state/logs/1/1-0-0-0.held").contains("got").then_some(()));
    assert!(!cluster.last_log().contains("got"));

    cluster.in_step("touch stop");
    cluster.has_ended("succeeded");
    assert_has(&cluster.last_log(), "begun");
    assert_has(&cluster.last_log(), "got ***");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_pod_is_picked_up_after_a_crash_or_a_cut_and_nothing_is_left_behind() {
    let cluster = Cluster::for_pods();
    let (link, wait) = (Link::new(&cluster), "until [ -e go ]; do sleep 0.1; done");
    cluster.commit(&cluster.pods("", &format!("'seq 2000; {wait}; seq 2001 4000'")));
    let daemon = cluster.serve(&HELPER);
    cluster.wait_for_log("\n2000\n");
    drop(daemon);
    cluster.admin("kubectl exec $(kubectl get pods -o name) -c step -- touch go || true");
    link.cut();
    let daemon = cluster.serve(&HELPER);
    wait_for("the silence to show", || (cluster.last_run()["status"] == "waiting").then_some(()));
    link.mend();
    cluster.has_ended("succeeded");
    let numbers = Vec::from_iter(cluster.last_log().lines().filter_map(|line| line.parse::<u32>().ok()));
    assert_eq!(numbers, Vec::from_iter(1..=4000));

    cluster.commit(&cluster.pods("", "'trap \"echo tidying; sleep 2; exit\" TERM; echo begun; sleep 600 & wait'"));
    cluster.wait_for_log("begun");
    cluster.belay(&["cancel", "2"]).ok();
    cluster.has_ended("cancelled");
    assert_eq!(cluster.admin("kubectl get pods -o name"), "");
    assert_has(&cluster.last_log(), "tidying");

    // Without any daemon, the cluster itself clears up once the step's time is over.
    cluster.commit(&cluster.pods("", "'echo begun; sleep 601'"));
    cluster.wait_for_log("begun");
    drop(daemon);
    cluster.admin(r#"kubectl patch $(kubectl get jobs -o name) -p '{"spec": {"activeDeadlineSeconds": 1}}'"#);
    cluster.has_nothing_left();
    let _daemon = cluster.serve(&HELPER);
    assert_has(&cluster.has_ended("failed"), "delegate-restart");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_pod_that_fails_says_why_and_cloud_is_the_operators_default() {
    let cluster = Cluster::for_pods();
    cluster.commit("#- ship.yaml\npipeline: {on: push, runtime: cloud, stages: [{steps: ['pwd']}]}");
    let _daemon =
        cluster.serve(&[&HELPER[..], &["--runtime", "kubernetes", "--pod-namespace", &cluster.namespace]].concat());
    cluster.has_ended("succeeded");
    ["the default runtime, which is `kubernetes`", "\n/harness\n"]
        .iter()
        .for_each(|part| assert_has(&cluster.last_log(), part));
    for (settings, step, expected) in [
        ("", "exit 3", "exited with status 3"),
        ("", "{run: sleep 600, timeout: 8s}", "timed out after 8s"),
        ("", "{run: 'true', container: {image: 'demo:none', pull: never}}", "did not start: ErrImageNeverPull"),
        ("", "{run: 'true', shell: bash}", "did not start"),
        ("service-account: nobody", "'true'", "serviceaccount \"nobody\" not found"),
        ("memory: 16Mi", "'x=a; while :; do x=$x$x; done'", "ran out of memory"),
    ] {
        cluster.fails(&cluster.pods(settings, step), "failed", &[expected]);
    }
    cluster.has_nothing_left();
}

#[test]
#[ignore = "needs the test cluster"]
fn a_pod_outlives_its_secret_keeps_what_it_wrote_when_stopped_and_goes_once_given_up() {
    let cluster = Cluster::for_pods();
    let (link, options) = (Link::new(&cluster), [&HELPER[..], &["--secrets-dir", "../secrets"]].concat());
    cluster.shell("mkdir ../secrets; echo hunter22 > ../secrets/key");
    let first = r#"{env: {KEY: '${{ secrets.key }}'}, on-failure: {action: ignore}, run: 'stat -c "key %a" ${{ secrets.file("key") }}; umask 77; echo > made;
        trap "echo tidied; exit" TERM; until [ -e go ]; do sleep 0.1; done; echo "later $KEY"; sleep 600'}"#;
    cluster.commit(&cluster.pods("user: 0", &format!("{first}, 'stat -c \"made %a\" made; sleep 600'")));
    let daemon = cluster.serve(&options);
    cluster.wait_for_log("key 600");
    drop(daemon);
    cluster.shell("rm ../secrets/key");
    let _daemon = cluster.serve(&options);
    cluster.in_step("touch go");
    cluster.wait_for_log("later ***");
    cluster.belay(&["intervene", "1", "mark-failed"]).ok();
    cluster.wait_for_log("made 600");
    assert_has(&cluster.last_log(), "tidied");

    link.cut();
    wait_for("the silence to show", || (cluster.last_run()["status"] == "waiting").then_some(()));
    cluster.belay(&["cancel", "1", "--force"]).ok();
    cluster.has_ended("cancelled");
    link.mend();
    wait_for("the pod's record to go", || {
        cluster.shell("find ../state/pods ../state/attempts -mindepth 1").is_empty().then_some(())
    });
    cluster.has_nothing_left();
    assert_eq!(cluster.last_log().matches("running as the pod").count(), 2);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_rollback_by_pods_is_observed_from_a_pod() {
    let cluster = Cluster::for_pods();
    let files = |tag: &str| {
        format!(
            "#- all.yaml
service:
  name: api
  artifacts: {{primary: {{image: demo, tag: {tag}}}}}
  observe: {{script: 'test -d /harness; echo demo:0.9; echo warning >&2; exit 0', settle: 1ms, timeout: 2m}}
---
pipeline:
  name: ship
  on: push
  service: api
  runtime: {{kubernetes: {{namespace: {}}}}}
  stages: [{{steps: ['test ${{{{ artifacts.primary.tag }}}} = 1']}}]
",
            cluster.namespace
        )
    };
    cluster.commit(&files("1"));
    let _daemon = cluster.serve(&HELPER);
    cluster.has_ended("succeeded");
    cluster.wait_for_status("the reason", |status| status["targets"][0]["sync_detail"].to_string().contains("as pods"));
    let status = cluster.deploy(&files("2"));
    assert_has(&status["targets"][0]["detail"].to_string(), "the step `observe` found 0.9 running, not 1");
}
