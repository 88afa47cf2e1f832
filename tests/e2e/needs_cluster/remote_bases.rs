//! A remote base builds as it does in Kustomize, and no way of writing a kustomization gets it past pinning.

use super::Cluster;
use crate::support::{BELAY, Output, assert_has, assert_has_all, wait_for};

const RENDER: [&str; 3] = ["render", "api", "live"];
const PROMOTE: [&str; 5] = ["promote", "api", "--to", "production", "--wait"];

/// Makes the repository `base` with the word `one`, and a service whose kustomization is `kustomization`.
///
/// `BASE` stands for the repository's address. Git may use no network.
fn with_base(kustomization: &str) -> Cluster {
    let cluster = Cluster::new();
    cluster.shell_in(
        "",
        "git config --global protocol.allow never; git config --global protocol.file.allow always
         git init -q -b main base; echo 'resources: [map.yaml]' > base/kustomization.yaml",
    );
    commit_word(&cluster, "one");
    cluster.write("#- api.yaml\nservice: {name: api, manifests: [k8s]}\n");
    cluster.write("#- ship.yaml\npipeline: {stages: [{service: api, environment: live}]}\n");
    write_kustomization(&cluster, kustomization);
    cluster
}

fn address(cluster: &Cluster) -> String {
    format!("file://{}", cluster.text("base"))
}

fn write_kustomization(cluster: &Cluster, text: &str) {
    cluster.write(&format!("#- k8s/kustomization.yaml\n{}\n", text.replace("BASE", &address(cluster))));
}

fn commit_word(cluster: &Cluster, word: &str) {
    let map = format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: base}}, data: {{word: {word}}}}}");
    cluster.shell_in("base", &format!("echo '{map}' > map.yaml; git add .; git commit -qm {word}"));
}

/// Commits pipelines that deploy to `live` at each push, and promote from there to `production`.
fn commit_promotion(cluster: &Cluster) {
    let namespace = &cluster.namespace;
    cluster.commit(&format!(
        "#- production.yaml
environment: {{name: production, infrastructures: [{{namespace: {namespace}, release: production}}]}}
#- ship.yaml\npipeline: {{on: push, stages: [{{service: api, environment: live}}]}}
#- release.yaml\npipeline: {{stages: [{{service: api, environment: production, promote: {{from: live}}}}]}}\n"
    ));
}

#[track_caller]
fn assert_promotes_the_first_word(cluster: &Cluster) {
    cluster.belay(&PROMOTE).ok();
    assert_eq!(cluster.get("configmap/base-production")["data"]["word"], "one");
}

#[track_caller]
fn assert_renders_like_kustomize(cluster: &Cluster) {
    let rendered = cluster.belay(&RENDER).ok();
    for line in cluster.shell("kustomize build k8s").lines() {
        assert_has(&rendered, line);
    }
}

/// Deploys to staging, changes the base, and checks that production gets what staging has run.
fn assert_stays_pinned_when_the_base_moves(cluster: &Cluster) {
    commit_promotion(cluster);
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    commit_word(cluster, "two");
    assert_promotes_the_first_word(cluster);
}

#[test]
#[ignore = "needs the test cluster"]
fn the_last_of_a_bases_duplicate_keys_counts() {
    let cluster = with_base("resources: ['BASE?ref=main']");
    cluster.shell_in("base", r"printf 'namePrefix: a-\nnamePrefix: b-\n' >> kustomization.yaml; git commit -qam twice");
    assert_renders_like_kustomize(&cluster);
    assert_has(&cluster.belay(&RENDER).ok(), "name: b-base");
}

#[test]
#[ignore = "needs the test cluster"]
fn an_unreadable_base_is_named_by_its_address() {
    let cluster = with_base("resources: ['BASE?ref=main']");
    cluster.shell_in("base", "echo 'namePrefix: a: b' >> kustomization.yaml; git commit -qam broken");
    let said = cluster.belay(&RENDER).failed();
    let file = format!("kustomization.yaml of the remote base {} main", address(&cluster));
    assert_has_all(&said, &[&file, "line 2: not valid YAML: "]);
    assert!(!said.contains(".belay-base"), "{said}");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_kustomization_with_a_duplicate_key_is_pinned() {
    let cluster = with_base("nameSuffix: -first\nnameSuffix: -${{ env.name }}\nresources: ['BASE?ref=main']");
    assert_stays_pinned_when_the_base_moves(&cluster);
}

#[test]
#[ignore = "needs the test cluster"]
fn what_belay_cannot_follow_is_not_built() {
    let cluster = with_base("resources: ['BASE?ref=main']\nnamePrefix: !odd a-");
    cluster.shell("kustomize build k8s");
    assert_has(&cluster.belay(&RENDER).failed(), "cannot read k8s/kustomization.yaml to pin what it names: line 2: ");

    let encoded = cluster.shell(&format!("printf %s '{}' | base64 -w 0", address(&cluster)));
    write_kustomization(&cluster, &format!("resources: [!!binary {encoded}]"));
    cluster.shell("kustomize build k8s");
    assert_has(&cluster.belay(&RENDER).failed(), "to pin what it names: line 1: `!!binary`");

    write_kustomization(&cluster, "resources: ['odd:team/app']");
    assert_has(&cluster.belay(&RENDER).failed(), "`odd:team/app`, which is no file or folder, and cannot be pinned");
}

#[test]
#[ignore = "needs the test cluster"]
fn no_way_of_writing_lets_another_teams_kustomization_name_a_local_repository() {
    let cluster = with_base("");
    cluster.shell_in("", "git init -q -b main team");
    let commit_for_team = |text: &str| {
        std::fs::write(cluster.path("team/kustomization.yaml"), text.replace("BASE", &address(&cluster))).unwrap();
        cluster.shell_in("team", "git add .; git commit -qm files; kustomize build . | grep -q 'word: one'");
    };
    commit_for_team("resources: []\nresources: ['BASE']\n");
    cluster.commit(&format!(
        "#- team.yaml\nconnector: {{name: team, type: git, url: 'file://{}'}}
#- api.yaml
service: {{name: api, manifests: [{{store: {{type: git, spec: {{connector: team, paths: [kustomization.yaml]}}}}}}]}}\n",
        cluster.text("team")
    ));
    let wait_to_see = |part: &str| {
        let _daemon = cluster.serve(&[]);
        wait_for(part, || {
            // Outside the repository, `render` reads the daemon's commit, which has the team's files.
            let output = Output::of(cluster.command(BELAY).current_dir(cluster.path("")).args(RENDER));
            assert!(!output.stdout.contains("word: one"), "{}", output.stdout);
            (output.stdout + &output.stderr).contains(part).then_some(())
        });
    };
    wait_to_see("may not name a repository on belay's machine");

    commit_for_team("resources: [!odd 'BASE']\n");
    wait_to_see("`!odd` is read as a YAML tag");

    // Only Kustomize takes this character for the end of the comment.
    commit_for_team("configMapGenerator: [{name: harmless}]\n# A comment.\u{85}resources: ['BASE']\n");
    wait_to_see("name: harmless");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_base_is_fetched_once_unless_its_origin_is_asked_for() {
    let cluster = with_base("resources: ['BASE?ref=main']");
    cluster.shell_in("", r#"git config --global uploadpack.packObjectsHook 'echo fetch >> "$HOME/fetches"; '"#);
    cluster.belay(&RENDER).ok();
    assert_eq!(cluster.read("home/fetches").lines().count(), 1);

    write_kustomization(&cluster, "resources: ['BASE?ref=main']\nbuildMetadata: [originAnnotations]");
    let commit = cluster.shell_in("base", "git rev-parse HEAD");
    assert_has_all(&cluster.belay(&RENDER).ok(), &[&format!("repo: {}", address(&cluster)), &format!("ref: {commit}")]);
}

#[test]
#[ignore = "needs the test cluster"]
fn an_annotated_tag_stays_pinned_on_a_server_that_gives_no_commit_by_its_id() {
    let cluster = with_base("resources: ['BASE?ref=v1']\nbuildMetadata: [originAnnotations]");
    cluster.shell_in("base", "git config --global protocol.version 0; git tag -am v1 v1");
    commit_word(&cluster, "two");
    assert_has(&cluster.belay(&RENDER).ok(), "word: one");

    write_kustomization(&cluster, "resources: ['BASE?ref=v1']\nnameSuffix: -${{ env.name }}");
    commit_promotion(&cluster);
    let _daemon = cluster.serve(&[]);
    cluster.has_ended("succeeded");
    assert_promotes_the_first_word(&cluster);

    cluster.shell_in("base", "git tag -fam moved v1");
    assert_has(&cluster.belay(&RENDER).ok(), "word: one");

    cluster.shell_in("base", "git checkout -q --orphan other; git commit -qm other; git tag -fam unrelated v1");
    assert_has(&cluster.belay(&RENDER).failed(), "which its server no longer gives");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_base_with_a_slash_after_its_host_is_pinned() {
    let cluster = with_base("resources: ['git@github.com/team/app?ref=main']");
    cluster.shell(&format!("git config --global 'url.{}.insteadOf' git@github.com:team/app", address(&cluster)));
    assert_renders_like_kustomize(&cluster);

    write_kustomization(&cluster, "resources: ['git@github.com/team/app?ref=main']\nnameSuffix: -${{ env.name }}");
    assert_stays_pinned_when_the_base_moves(&cluster);
}

#[test]
#[ignore = "needs the test cluster"]
fn a_file_whose_path_looks_like_an_address_is_read_as_a_file() {
    let cluster = with_base("resources: [app@v1/eu/map.yaml]");
    cluster.shell("mkdir -p k8s/app@v1/eu; cp ../base/map.yaml k8s/app@v1/eu");
    assert_renders_like_kustomize(&cluster);
}
