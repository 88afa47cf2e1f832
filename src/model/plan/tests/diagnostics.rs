//! What users are told about their files.

use expect_test::{Expect, expect};

use super::read;
use crate::base::snapshot::memory::Memory;
use crate::base::snapshot::{Commit, Tree};
use crate::base::text::word;
use crate::model::plan::Revision;

fn describe(revision: &Revision) -> String {
    let lines = revision.diagnostics.iter().map(|diagnostic| {
        let hint = diagnostic.hint.as_ref().expect("every diagnostic names the next move").replace('\n', "\\n");
        format!("{}[{}] {diagnostic}\n  {hint}\n", word(&diagnostic.severity), word(&diagnostic.code))
    });
    lines.collect()
}

pub(super) fn check(fixture: &str, expected: Expect) {
    expected.assert_eq(&describe(&read(&[fixture])));
}

fn read_bytes(bytes: Vec<u8>) -> Revision {
    let mut objects = Memory::default();
    let tree = Tree::from_paths([("f.yaml".into(), objects.file(bytes))]);
    Revision::read(Commit::without_history("c", tree.id()), tree, None, &objects).unwrap()
}

#[test]
fn mistakes_in_keys_and_values() {
    check(
        "#- a.yaml
service:
  name: a
  varaibles: {A: 1}
  artifacts: {primary: {spec: {tag: [1]}}}
  deployment_type: ecs
#- b.yaml
service:
  name: b
  variables: {A: 1}
  variables: {A: 2}
#- p.yaml
pipeline:
  on: psuh
  cache: {}
  inputs:
    n: {type: number, default: many}
  stages:
    - timeout: 10
      steps:
        - id: same
          run: echo a: b
#- q.yaml
pipeline:
  stages:
    - steps: [{id: same, run: a}, {id: same, run: b, shell: fish}, {name: empty}]
      timeout: 10
      cache: {path: a}
  on: psuh
  inputs:
    n: {type: number, default: many}",
        expect![[r#"
            error[unknown-key] a.yaml:3:3: unknown key `varaibles` on a service
              did you mean `variables`?
            error[invalid-value] a.yaml:4:37: expected text, found a list
              write one value; put quotes around one that has `: ` in it or starts with { or [
            error[unsupported] a.yaml:5:20: belay does not support `ecs` deployments
              write `custom`, and deploy with scripts
            error[duplicate] b.yaml:4:3: `variables` is already set on line 3
              keep one of the two, or merge them; if this file is not for belay, list it under `exclude` in belay.yaml
            error[syntax] p.yaml:10:22: not valid YAML: mapping values are not allowed in this context
              check the indentation, quotes and brackets on this line and the one before
            error[duplicate] q.yaml:3:35: the step id `same` appears twice
              remove one, or give it another id
            error[invalid-value] q.yaml:3:61: unknown shell `fish`
              the choices are: sh, bash, python, pwsh, python3, powershell
            error[missing-key] q.yaml:3:68: a step needs `run`
              add `run:` with a value
            error[invalid-value] q.yaml:4:16: `10` is not a duration such as 500ms, 90s, 30m, 1h 30m or 2d
              give a number and a unit
            warning[unsupported] q.yaml:5:7: belay does not support `cache` on a stage, and ignores it
              remove it to silence this warning
            error[invalid-value] q.yaml:6:7: unknown event `psuh`
              did you mean `push`?
            error[invalid-value] q.yaml:8:32: this value must be a number, not `many`
              change the value, or the input's `type`
        "#]],
    );
}

#[test]
fn undefined_names_come_with_a_stub() {
    check(
        "#- e.yaml
environment: {name: live, infrastructures: [eu], service_overrides: {apj: {}}}
---
service: {name: api, config_files: [gone.toml], artifacts: {primary: {spec: {connector: hub}}}}
---
service: {name: twice}
---
service: {name: twice}
#- p.yaml
pipeline:
  stages:
    - {service: apj, environment: test, steps: [x]}
    - {service: api, steps: [x]}",
        expect![[r#"
            error[undefined] e.yaml:1:45: the infrastructure `eu` is not defined
              add this to a YAML file:\ninfrastructure:\n  name: eu\n  environment: live
            error[undefined] e.yaml:1:70: the service `apj` is not defined
              did you mean `api`?
            error[path] e.yaml:3:37: `gone.toml` names no file in the repository
              paths start at the root of the watched folder; check the spelling, and that the file is committed
            warning[undefined] e.yaml:3:89: the connector `hub` is not defined, so the registry is used without a login
              remove `connector` if that is what you want
            error[redefined] e.yaml:7:1: the service `twice` is already defined at e.yaml:5:1
              remove one, or give it another `id`
            error[undefined] p.yaml:3:17: the service `apj` is not defined
              did you mean `api`? If not, add this to a YAML file:\nservice:\n  name: apj
            error[undefined] p.yaml:3:35: the environment `test` is not defined
              add this to a YAML file:\nenvironment:\n  name: test
        "#]],
    );
}

#[test]
fn names_in_expressions_are_checked_for_each_target() {
    check(
        "#- s.yaml
service: {name: api, variables: {DB: x, LOOP: '${{ serviceVariables.DB }}'}}
---
service: {name: web}
#- p.yaml
pipeline:
  service: all
  inputs: {version: {default: 1}}
  stages:
    - steps:
        - id: first
          run: |
            echo fine ${{ inputs.version }} ${{ inputs.region }}
            echo ${{ inputs.verison }} <+env.nmae>
        - run: echo ${{ serviceVariables.DB }} ${{ steps.first.outputs.any }} ${{ steps.later.outputs.x }}
        - id: later
          if: service.name == 'api'
          run: echo ${{ serviceVariables.LOOP }} ${{ serviceVariables.NOWHERE }} ${{ rollback.previous.commit }}",
        expect![[r#"
            warning[undefined] p.yaml:8:45: the pipeline `p` does not declare the input `region`, so it is required
              add to the pipeline: inputs: {region: {type: string, required: true}}
            error[expression] p.yaml:9:18: unknown name `inputs.verison`
              did you mean `version`?
            error[expression] p.yaml:9:40: unknown name `env.nmae`
              did you mean `name`?
            error[expression] p.yaml:10:21: unknown name `serviceVariables.DB` for the service `web`
              `serviceVariables` holds no names here
            error[expression] p.yaml:10:79: unknown name `steps.later`
              the choices are: first
            error[expression] p.yaml:13:50: unknown name `serviceVariables.NOWHERE`
              the choices are: DB, LOOP
            error[expression] p.yaml:13:82: unknown name `rollback`
              the choices include: INFRA_KEY, INFRA_KEY_SHORT_ID, artifacts, branch, codebase, commit, env, environment, exportedVariables, infra, infrastructure, inputs, pipeline, service, serviceVariables, sha, short_sha, sidecars, stage, stages
        "#]],
    );
}

#[test]
fn other_tools_files_are_left_alone() {
    let revision = read(&["#- chart/Chart.yaml
name: shop
#- chart/overrides.yaml
service: {name: shop}
#- chart/templates/a.yaml
{{- if .Values.x }}
kind: {{ broken
#- values-live.yaml
service: {name: shop, type: custom}
#- only.yaml
service: {type: ClusterIP, port: 80}
#- compose.yaml
services: {web: {image: nginx}}
#- .gitlab-ci.yml
stages: [build, test]
#- .woodpecker.yml
pipeline: {build: {image: rust}}
#- app.yaml
environment: production
#- cfg/app.yaml
service: {name: mine, colour: red}
#- s.yaml
service: {name: api, config_files: [cfg]}
#- belay.yaml
exclude: [vendor]
#- vendor/p.yaml
pipeline: {stages: 3}"]);
    assert_eq!(describe(&revision), "");
    assert_eq!(revision.catalog.slots().keys().map(|key| key.id.as_str()).collect::<Vec<_>>(), ["api"]);
}

#[test]
fn near_misses_are_errors() {
    check(
        "#- a.yaml
pipline: {stages: []}
#- b.yaml
pipeline:
  name: b
stages: []
#- c.yaml
service: {name: c}
environment: {name: live}",
        expect![[r#"
            error[not-an-entity] a.yaml:1:1: `pipline` names no entity
              did you mean `pipeline`?
            error[not-an-entity] b.yaml:3:1: `stages` stands beside `pipeline`, and not inside it
              indent `stages` under `pipeline`; if it only holds anchors, call it `x-stages`
            error[not-an-entity] c.yaml:2:1: `environment` stands beside `service` in one document
              put a line with `---` between entities; if this file is not for belay, list it under `exclude` in belay.yaml
        "#]],
    );
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "# note\n---\nservice:\n  name: größe\n  variables:\n    A: |\n      ---\n      x\n    T: 0123456\n--- # note\n# nothing\n---\nenvironment: {name: e}\n...\n";
    let entities = |bytes: Vec<u8>| {
        let revision = read_bytes(bytes);
        assert_eq!(describe(&revision), "");
        serde_json::json!(revision.catalog.slots().values().map(|slot| slot.entity.as_ref().ok()).collect::<Vec<_>>())
    };
    let expected = entities(clean.into());
    assert_eq!(
        (expected[0]["variables"].to_string().as_str(), &expected[1]["id"]),
        (r#"{"A":"---\nx\n","T":"0123456"}"#, &"e".into())
    );
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    for bytes in [
        windows.clone().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("%YAML 1.2\n{clean}").into(),
    ] {
        assert_eq!(entities(bytes), expected);
    }
}

#[test]
fn a_no_break_space_after_a_key_is_named() {
    for file in ["environment:\n  name:\u{a0}live\n", "environment:\n  name:\u{a0}live\n  type: production\n"] {
        assert!(
            describe(&read_bytes(file.into()))
                .starts_with("error[syntax] f.yaml:2:8: not valid YAML: a no-break space")
        );
    }
}

#[test]
fn limits_are_refused_with_a_reason() {
    let aliases: String = (1..12).map(|n| format!("x-{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
    let many = |what: &str, count| (0..count).map(|n| format!("{{name: {what}{n}}},")).collect::<String>();
    let files: [Vec<u8>; 5] = [
        format!("service:\n  name: big\n#{}", "x".repeat(2 << 20)).into(),
        format!("service:\n  variables: {}{}", "[".repeat(70), "]".repeat(70)).into(),
        format!("x-0: &a0 lol\n{aliases}service:\n  name: bomb").into(),
        b"service:\n  name: caf\xe9\n".into(),
        format!(
            "pipeline: {{service: [{}], environment: {{name: e, infrastructures: [{}]}}, stages: [{{steps: [x]}}]}}",
            many("s", 500),
            many("i", 401)
        )
        .into(),
    ];
    let found = files.map(|bytes| describe(&read_bytes(bytes))).concat();
    let undefined = (0..500).map(|n| {
        let (column, stub) = (29 + many("s", n).len(), format!("add this to a YAML file:\\nservice:\\n  name: s{n}"));
        format!("error[undefined] f.yaml:1:{column}: the service `s{n}` is not defined\n  {stub}\n")
    });
    let undefined: String = undefined.collect();
    expect![[r#"
        error[limit] f.yaml:1:1: an entity file may be 2 MiB at most
          split it into several files; if this file is not for belay, list it under `exclude` in belay.yaml
        error[limit] f.yaml:2:77: values are nested more than 64 deep
          flatten the structure; if this file is not for belay, list it under `exclude` in belay.yaml
        error[limit] f.yaml:7:31: this file holds too many values once its aliases are expanded
          split it, or use fewer aliases; if this file is not for belay, list it under `exclude` in belay.yaml
        error[syntax] f.yaml:2:12: this file is not valid UTF-8
          save it as UTF-8; if this file is not for belay, list it under `exclude` in belay.yaml
        error[limit] f.yaml:1:11: this pipeline expands to more than 200000 stages
          split it into several pipelines
    "#]]
    .assert_eq(found.strip_suffix(&undefined).expect("each of the 500 services is reported, after the limits"));
}

#[test]
fn fuzzed_entities_are_planned_or_refused_with_a_place_and_survive_being_stored() {
    let names = "service: {name: api}\n---\nservice: {name: web}\n---\nenvironment: {name: staging}\n---\nenvironment: {name: production}";
    let samples = crate::base::fuzz::entities();
    crate::base::fuzz::bytes(1500, &Vec::from_iter(samples.iter().map(String::as_str)), |bytes| {
        let mut objects = Memory::default();
        let others = names.split("---\n").filter(|entity| {
            !String::from_utf8_lossy(bytes).contains(&format!("{}:\n  name", entity.split(':').next().unwrap()))
        });
        let files = [("f.yaml", bytes.to_vec()), ("names.yaml", Vec::from_iter(others).join("---\n").into())];
        let tree = Tree::from_paths(files.map(|(name, bytes)| (name.into(), objects.file(bytes))));
        let revision = Revision::read(Commit::without_history("c", tree.id()), tree, None, &objects).unwrap();
        assert!(
            revision.diagnostics.iter().all(|found| found.at.line > 0 && !found.message.contains("interpreter failed"))
        );
        for content in revision.healthy_plans().flat_map(|plan| &plan.jobs).flat_map(|job| &job.content).take(3) {
            let stored = serde_json::to_string(&content.spec).unwrap();
            assert_eq!(
                serde_json::to_string(&serde_json::from_str::<crate::model::plan::DeploymentSpec>(&stored).unwrap())
                    .unwrap(),
                stored
            );
        }
        !revision.diagnostics.iter().any(|found| found.is_error())
    });
}

#[test]
fn what_is_meant_as_an_entity_never_vanishes_silently() {
    let stages = "stages: [{steps: [x]}]";
    for file in [
        format!("name: ship\npipeline: {{{stages}}}"),
        format!("defaults: &d {{A: b}}\npipeline: {{{stages}}}"),
        format!("pipeline\n  {stages}"),
        format!("service: undefined\n{stages}"),
        "stages:\n- service: \"api\n  steps: [x]".to_owned(),
        "service: {name: web, paths: [web], port: 80}".to_owned(),
    ] {
        assert_ne!(describe(&read(&[&format!("#- f.yaml\n{file}")])), "", "{file}");
    }
    let ours = "#- values-api.yaml\nservice: {name: api, paths: [x]}\n#- web.yaml\nservice: {description: The site}";
    let others = "#- a.yaml\nfreeze: false\n#- c/Chart.yaml\nname: c\n#- c/values.yaml\nservice: {name: api, variables: {a: b}}\n#- c/templates/t.yaml\nservice:\n  {{- x }}\n  artifacts: a: b";
    let revision = read(&[&format!("{ours}\n{others}")]);
    assert_eq!((describe(&revision).as_str(), revision.catalog.slots().len()), ("", 2));
}

#[test]
fn runs_that_are_sure_to_fail_are_foreseen() {
    check(
        "#- s.yaml
service: {name: api, variables: {A: 1}, artifacts: {primary: {image: 'shop/api:1.0'}}}
---
service: {name: web, config_files: [a/app.conf, b/app.conf]}
---
pipeline: {name: q, service: web, stages: [{steps: [x]}]}
#- a/app.conf
#- b/app.conf
#- p.yaml
pipeline:
  on: push
  service: api
  inputs: {who: {required: true}}
  stages:
    - steps:
        - {run: 'X=${{ inputs.who }}', output: [DIGEST]}
        - run: echo ${{ steps.step-1.outputs.DIGETS }}
        - run: echo ${{ serviceVariables.A + 1 }}
        - {run: x, if: artifacts.primary.tag}
      rollback:
        - run: echo ${{ rollback.previous.artifacts.primry.tag }}",
        expect![[r#"
            warning[missing-key] p.yaml:2:3: a push cannot give the input `who` a value, so its runs fail
              give the input a `default`
            warning[expression] p.yaml:8:21: the step `step-1` declares no output `DIGETS`
              did you mean `DIGEST`?
            warning[expression] p.yaml:9:21: Unsupported binary operator 'add': String("1"), Int(1)
              convert with int(), double() or string(); variables and outputs are text
            warning[expression] p.yaml:10:24: a condition must be true or false
              compare the value with something, as in `inputs.region != ''`
            error[expression] p.yaml:12:21: unknown name `rollback.previous.artifacts.primry`
              did you mean `primary`?
            error[path] s.yaml:3:49: `a/app.conf` and `b/app.conf` would both be the config file `app.conf`
              name a folder that holds both, so that they keep their paths
        "#]],
    );
}

#[test]
fn mistakes_in_triggers_and_gates() {
    check(
        r#"#- a.yaml
pipeline:
  on:
    schedule: [{cron: "0 25 * * *"}, {cron: "0 9 13 * FRI", timezone: Europe/Berlim}]
    artifact: {image: "shop/api:1", semver: soon}
  stages: [{steps: [x]}]
#- b.yaml
pipeline:
  on: {webhook: {inputs: {verison: "${{ trigger.paylod.tag }}"}}}
  inputs: {version: {}}
  stages:
    - {service: api, environment: live, promote: {from: stagin}, steps: [{policy: {sets: [nope]}}, {run: x}]}
#- c.yaml
pipeline: {stages: [{steps: [{run: x, if: "secrets.key == 'x'"}]}]}
#- e.yaml
service: {name: api}
---
environment: {name: live}
---
environment: {name: few, approvals: {minimum: 2, users: [ann]}}
---
freeze: {name: f, environments: [liv], windows: [{from: 2030-01-01, to: 2030-02-01}]}
---
freeze: {name: g, windows: [{from: 2030-02-01, to: 2030-01-01}, {from: soon, to: later}]}"#,
        expect![[r#"
            error[invalid-value] a.yaml:3:23: `0 25 * * *` is not a cron expression: `25` is no hour
              write minute, hour, day, month and weekday, as in "0 9 * * MON-FRI"
            warning[invalid-value] a.yaml:3:45: this fires when the day of the month matches, and also when the weekday does
              put `*` in one of the two; `FRI#2` is the second Friday
            error[invalid-value] a.yaml:3:71: unknown time zone `Europe/Berlim`
              use an IANA name, such as Europe/Berlin or UTC
            error[invalid-value] a.yaml:4:23: `shop/api:1` is not an image's repository
              write it without a scheme or a tag, as in registry.example/shop/api
            error[invalid-value] a.yaml:4:45: `soon` is not a range of versions
              write one such as "^1.2" or ">=1.2 <2"
            error[undefined] b.yaml:2:27: the pipeline has no input `verison`
              did you mean `version`?
            error[expression] b.yaml:2:37: unknown name `trigger.paylod`
              did you mean `payload`?
            error[undefined] b.yaml:5:57: the environment `stagin` is not defined
              add this to a YAML file:\nenvironment:\n  name: stagin
            error[undefined] b.yaml:5:74: there is no policy set `nope`
              start a .rego file with `package belay.nope`
            error[expression] c.yaml:1:43: a secret cannot be read here
              read it in a script, or in a variable that only scripts use
            error[invalid-value] e.yaml:5:37: there are fewer `users` than the `minimum`, so this can never be approved
              add users, or lower the minimum
            error[undefined] e.yaml:7:34: the environment `liv` is not defined
              did you mean `live`?
            error[invalid-value] e.yaml:9:29: this window ends before it starts
              put the earlier time in `from`
            error[invalid-value] e.yaml:9:72: this is not a date and time
              write it as 2030-12-20 18:00
            error[invalid-value] e.yaml:9:82: this is not a date and time
              write it as 2030-12-20 18:00
        "#]],
    );
}

#[test]
fn a_notification_may_have_disabled_beside_enabled_only_if_they_agree() {
    check(
        "#- a.yaml
notification: {uses: slack, with: {webhook: 'https://chat.example'}, disabled: true, enabled: true}
#- b.yaml
notification: {uses: slack, with: {webhook: 'https://chat.example'}, disabled: false, enabled: false}
#- c.yaml
notification: {uses: slack, with: {webhook: 'https://chat.example'}, disabled: true, enabled: false}
#- d.yaml
notification: {uses: slack, with: {webhook: 'https://chat.example'}, disabled: false, enabled: true}
",
        expect![[r#"
            error[invalid-value] a.yaml:1:15: `disabled` and `enabled` contradict each other
              keep one of the two
            error[invalid-value] b.yaml:1:15: `disabled` and `enabled` contradict each other
              keep one of the two
        "#]],
    );
}
