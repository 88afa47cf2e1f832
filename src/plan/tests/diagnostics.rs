//! What users are told about their files.

use expect_test::{Expect, expect};

use super::read;
use crate::plan::Revision;
use crate::snapshot::memory::Memory;
use crate::snapshot::{Commit, Tree};
use crate::text::word;

fn describe(revision: &Revision) -> String {
    let lines = revision.diagnostics.iter().map(|diagnostic| {
        let hint = diagnostic.hint.as_ref().expect("every diagnostic names the next move").replace('\n', "\\n");
        format!("{}[{}] {diagnostic}\n  {hint}\n", word(&diagnostic.severity), word(&diagnostic.code))
    });
    lines.collect()
}

fn check(fixture: &str, expected: Expect) {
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
      cache: {}
  on: psuh
  inputs:
    n: {type: number, default: many}",
        expect![[r#"
            error[unknown-key] a.yaml:3:3: unknown key `varaibles` on a service
              did you mean `variables`?
            error[invalid-value] a.yaml:4:37: expected text, found a list
              write one value; put quotes around one that has `: ` in it or starts with { or [
            error[unsupported] a.yaml:5:20: belay does not support this deployment type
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
            warning[undefined] e.yaml:1:70: the service `apj` is not defined, so these overrides have no effect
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
              the choices are: artifacts, branch, codebase, env, environment, infra, infrastructure, inputs, pipeline, service, serviceVariables, sha, short_sha, sidecars, stage, stages, step, steps, trigger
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
fn near_misses_are_warned_of() {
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
            warning[not-an-entity] a.yaml:1:1: `pipline` names no entity, so this document is ignored
              did you mean `pipeline`?
            warning[not-an-entity] b.yaml:3:1: `stages` stands beside `pipeline`, so this document is not read as an entity
              indent `stages` under `pipeline`; if it only holds anchors, call it `x-stages`
            warning[not-an-entity] c.yaml:2:1: `environment` stands beside `service`, so this document is not read as an entity
              put a line with `---` between entities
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
        error[undefined] f.yaml:1:29: the service `s0` is not defined
          add this to a YAML file:\nservice:\n  name: s0
        error[undefined] f.yaml:1:40: the service `s1` is not defined
          add this to a YAML file:\nservice:\n  name: s1
        error[undefined] f.yaml:1:51: the service `s2` is not defined
          add this to a YAML file:\nservice:\n  name: s2
        error[undefined] f.yaml:1:62: the service `s3` is not defined
          add this to a YAML file:\nservice:\n  name: s3
        error[undefined] f.yaml:1:73: the service `s4` is not defined
          add this to a YAML file:\nservice:\n  name: s4
        error[undefined] f.yaml:1:84: the service `s5` is not defined
          add this to a YAML file:\nservice:\n  name: s5
        error[undefined] f.yaml:1:95: the service `s6` is not defined
          add this to a YAML file:\nservice:\n  name: s6
        error[undefined] f.yaml:1:106: the service `s7` is not defined
          add this to a YAML file:\nservice:\n  name: s7
        error[undefined] f.yaml:1:117: the service `s8` is not defined
          add this to a YAML file:\nservice:\n  name: s8
        error[undefined] f.yaml:1:128: the service `s9` is not defined
          add this to a YAML file:\nservice:\n  name: s9
        error[undefined] f.yaml:1:139: the service `s10` is not defined
          add this to a YAML file:\nservice:\n  name: s10
        error[undefined] f.yaml:1:151: the service `s11` is not defined
          add this to a YAML file:\nservice:\n  name: s11
        error[undefined] f.yaml:1:163: the service `s12` is not defined
          add this to a YAML file:\nservice:\n  name: s12
        error[undefined] f.yaml:1:175: the service `s13` is not defined
          add this to a YAML file:\nservice:\n  name: s13
        error[undefined] f.yaml:1:187: the service `s14` is not defined
          add this to a YAML file:\nservice:\n  name: s14
        error[undefined] f.yaml:1:199: the service `s15` is not defined
          add this to a YAML file:\nservice:\n  name: s15
        error[undefined] f.yaml:1:211: the service `s16` is not defined
          add this to a YAML file:\nservice:\n  name: s16
        error[undefined] f.yaml:1:223: the service `s17` is not defined
          add this to a YAML file:\nservice:\n  name: s17
        error[undefined] f.yaml:1:235: the service `s18` is not defined
          add this to a YAML file:\nservice:\n  name: s18
        error[undefined] f.yaml:1:247: the service `s19` is not defined
          add this to a YAML file:\nservice:\n  name: s19
        error[undefined] f.yaml:1:259: the service `s20` is not defined
          add this to a YAML file:\nservice:\n  name: s20
        error[undefined] f.yaml:1:271: the service `s21` is not defined
          add this to a YAML file:\nservice:\n  name: s21
        error[undefined] f.yaml:1:283: the service `s22` is not defined
          add this to a YAML file:\nservice:\n  name: s22
        error[undefined] f.yaml:1:295: the service `s23` is not defined
          add this to a YAML file:\nservice:\n  name: s23
        error[undefined] f.yaml:1:307: the service `s24` is not defined
          add this to a YAML file:\nservice:\n  name: s24
        error[undefined] f.yaml:1:319: the service `s25` is not defined
          add this to a YAML file:\nservice:\n  name: s25
        error[undefined] f.yaml:1:331: the service `s26` is not defined
          add this to a YAML file:\nservice:\n  name: s26
        error[undefined] f.yaml:1:343: the service `s27` is not defined
          add this to a YAML file:\nservice:\n  name: s27
        error[undefined] f.yaml:1:355: the service `s28` is not defined
          add this to a YAML file:\nservice:\n  name: s28
        error[undefined] f.yaml:1:367: the service `s29` is not defined
          add this to a YAML file:\nservice:\n  name: s29
        error[undefined] f.yaml:1:379: the service `s30` is not defined
          add this to a YAML file:\nservice:\n  name: s30
        error[undefined] f.yaml:1:391: the service `s31` is not defined
          add this to a YAML file:\nservice:\n  name: s31
        error[undefined] f.yaml:1:403: the service `s32` is not defined
          add this to a YAML file:\nservice:\n  name: s32
        error[undefined] f.yaml:1:415: the service `s33` is not defined
          add this to a YAML file:\nservice:\n  name: s33
        error[undefined] f.yaml:1:427: the service `s34` is not defined
          add this to a YAML file:\nservice:\n  name: s34
        error[undefined] f.yaml:1:439: the service `s35` is not defined
          add this to a YAML file:\nservice:\n  name: s35
        error[undefined] f.yaml:1:451: the service `s36` is not defined
          add this to a YAML file:\nservice:\n  name: s36
        error[undefined] f.yaml:1:463: the service `s37` is not defined
          add this to a YAML file:\nservice:\n  name: s37
        error[undefined] f.yaml:1:475: the service `s38` is not defined
          add this to a YAML file:\nservice:\n  name: s38
        error[undefined] f.yaml:1:487: the service `s39` is not defined
          add this to a YAML file:\nservice:\n  name: s39
        error[undefined] f.yaml:1:499: the service `s40` is not defined
          add this to a YAML file:\nservice:\n  name: s40
        error[undefined] f.yaml:1:511: the service `s41` is not defined
          add this to a YAML file:\nservice:\n  name: s41
        error[undefined] f.yaml:1:523: the service `s42` is not defined
          add this to a YAML file:\nservice:\n  name: s42
        error[undefined] f.yaml:1:535: the service `s43` is not defined
          add this to a YAML file:\nservice:\n  name: s43
        error[undefined] f.yaml:1:547: the service `s44` is not defined
          add this to a YAML file:\nservice:\n  name: s44
        error[undefined] f.yaml:1:559: the service `s45` is not defined
          add this to a YAML file:\nservice:\n  name: s45
        error[undefined] f.yaml:1:571: the service `s46` is not defined
          add this to a YAML file:\nservice:\n  name: s46
        error[undefined] f.yaml:1:583: the service `s47` is not defined
          add this to a YAML file:\nservice:\n  name: s47
        error[undefined] f.yaml:1:595: the service `s48` is not defined
          add this to a YAML file:\nservice:\n  name: s48
        error[undefined] f.yaml:1:607: the service `s49` is not defined
          add this to a YAML file:\nservice:\n  name: s49
        error[undefined] f.yaml:1:619: the service `s50` is not defined
          add this to a YAML file:\nservice:\n  name: s50
        error[undefined] f.yaml:1:631: the service `s51` is not defined
          add this to a YAML file:\nservice:\n  name: s51
        error[undefined] f.yaml:1:643: the service `s52` is not defined
          add this to a YAML file:\nservice:\n  name: s52
        error[undefined] f.yaml:1:655: the service `s53` is not defined
          add this to a YAML file:\nservice:\n  name: s53
        error[undefined] f.yaml:1:667: the service `s54` is not defined
          add this to a YAML file:\nservice:\n  name: s54
        error[undefined] f.yaml:1:679: the service `s55` is not defined
          add this to a YAML file:\nservice:\n  name: s55
        error[undefined] f.yaml:1:691: the service `s56` is not defined
          add this to a YAML file:\nservice:\n  name: s56
        error[undefined] f.yaml:1:703: the service `s57` is not defined
          add this to a YAML file:\nservice:\n  name: s57
        error[undefined] f.yaml:1:715: the service `s58` is not defined
          add this to a YAML file:\nservice:\n  name: s58
        error[undefined] f.yaml:1:727: the service `s59` is not defined
          add this to a YAML file:\nservice:\n  name: s59
        error[undefined] f.yaml:1:739: the service `s60` is not defined
          add this to a YAML file:\nservice:\n  name: s60
        error[undefined] f.yaml:1:751: the service `s61` is not defined
          add this to a YAML file:\nservice:\n  name: s61
        error[undefined] f.yaml:1:763: the service `s62` is not defined
          add this to a YAML file:\nservice:\n  name: s62
        error[undefined] f.yaml:1:775: the service `s63` is not defined
          add this to a YAML file:\nservice:\n  name: s63
        error[undefined] f.yaml:1:787: the service `s64` is not defined
          add this to a YAML file:\nservice:\n  name: s64
        error[undefined] f.yaml:1:799: the service `s65` is not defined
          add this to a YAML file:\nservice:\n  name: s65
        error[undefined] f.yaml:1:811: the service `s66` is not defined
          add this to a YAML file:\nservice:\n  name: s66
        error[undefined] f.yaml:1:823: the service `s67` is not defined
          add this to a YAML file:\nservice:\n  name: s67
        error[undefined] f.yaml:1:835: the service `s68` is not defined
          add this to a YAML file:\nservice:\n  name: s68
        error[undefined] f.yaml:1:847: the service `s69` is not defined
          add this to a YAML file:\nservice:\n  name: s69
        error[undefined] f.yaml:1:859: the service `s70` is not defined
          add this to a YAML file:\nservice:\n  name: s70
        error[undefined] f.yaml:1:871: the service `s71` is not defined
          add this to a YAML file:\nservice:\n  name: s71
        error[undefined] f.yaml:1:883: the service `s72` is not defined
          add this to a YAML file:\nservice:\n  name: s72
        error[undefined] f.yaml:1:895: the service `s73` is not defined
          add this to a YAML file:\nservice:\n  name: s73
        error[undefined] f.yaml:1:907: the service `s74` is not defined
          add this to a YAML file:\nservice:\n  name: s74
        error[undefined] f.yaml:1:919: the service `s75` is not defined
          add this to a YAML file:\nservice:\n  name: s75
        error[undefined] f.yaml:1:931: the service `s76` is not defined
          add this to a YAML file:\nservice:\n  name: s76
        error[undefined] f.yaml:1:943: the service `s77` is not defined
          add this to a YAML file:\nservice:\n  name: s77
        error[undefined] f.yaml:1:955: the service `s78` is not defined
          add this to a YAML file:\nservice:\n  name: s78
        error[undefined] f.yaml:1:967: the service `s79` is not defined
          add this to a YAML file:\nservice:\n  name: s79
        error[undefined] f.yaml:1:979: the service `s80` is not defined
          add this to a YAML file:\nservice:\n  name: s80
        error[undefined] f.yaml:1:991: the service `s81` is not defined
          add this to a YAML file:\nservice:\n  name: s81
        error[undefined] f.yaml:1:1003: the service `s82` is not defined
          add this to a YAML file:\nservice:\n  name: s82
        error[undefined] f.yaml:1:1015: the service `s83` is not defined
          add this to a YAML file:\nservice:\n  name: s83
        error[undefined] f.yaml:1:1027: the service `s84` is not defined
          add this to a YAML file:\nservice:\n  name: s84
        error[undefined] f.yaml:1:1039: the service `s85` is not defined
          add this to a YAML file:\nservice:\n  name: s85
        error[undefined] f.yaml:1:1051: the service `s86` is not defined
          add this to a YAML file:\nservice:\n  name: s86
        error[undefined] f.yaml:1:1063: the service `s87` is not defined
          add this to a YAML file:\nservice:\n  name: s87
        error[undefined] f.yaml:1:1075: the service `s88` is not defined
          add this to a YAML file:\nservice:\n  name: s88
        error[undefined] f.yaml:1:1087: the service `s89` is not defined
          add this to a YAML file:\nservice:\n  name: s89
        error[undefined] f.yaml:1:1099: the service `s90` is not defined
          add this to a YAML file:\nservice:\n  name: s90
        error[undefined] f.yaml:1:1111: the service `s91` is not defined
          add this to a YAML file:\nservice:\n  name: s91
        error[undefined] f.yaml:1:1123: the service `s92` is not defined
          add this to a YAML file:\nservice:\n  name: s92
        error[undefined] f.yaml:1:1135: the service `s93` is not defined
          add this to a YAML file:\nservice:\n  name: s93
        error[undefined] f.yaml:1:1147: the service `s94` is not defined
          add this to a YAML file:\nservice:\n  name: s94
        error[undefined] f.yaml:1:1159: the service `s95` is not defined
          add this to a YAML file:\nservice:\n  name: s95
        error[undefined] f.yaml:1:1171: the service `s96` is not defined
          add this to a YAML file:\nservice:\n  name: s96
        error[undefined] f.yaml:1:1183: the service `s97` is not defined
          add this to a YAML file:\nservice:\n  name: s97
        error[undefined] f.yaml:1:1195: the service `s98` is not defined
          add this to a YAML file:\nservice:\n  name: s98
        error[undefined] f.yaml:1:1207: the service `s99` is not defined
          add this to a YAML file:\nservice:\n  name: s99
        error[undefined] f.yaml:1:1219: the service `s100` is not defined
          add this to a YAML file:\nservice:\n  name: s100
        error[undefined] f.yaml:1:1232: the service `s101` is not defined
          add this to a YAML file:\nservice:\n  name: s101
        error[undefined] f.yaml:1:1245: the service `s102` is not defined
          add this to a YAML file:\nservice:\n  name: s102
        error[undefined] f.yaml:1:1258: the service `s103` is not defined
          add this to a YAML file:\nservice:\n  name: s103
        error[undefined] f.yaml:1:1271: the service `s104` is not defined
          add this to a YAML file:\nservice:\n  name: s104
        error[undefined] f.yaml:1:1284: the service `s105` is not defined
          add this to a YAML file:\nservice:\n  name: s105
        error[undefined] f.yaml:1:1297: the service `s106` is not defined
          add this to a YAML file:\nservice:\n  name: s106
        error[undefined] f.yaml:1:1310: the service `s107` is not defined
          add this to a YAML file:\nservice:\n  name: s107
        error[undefined] f.yaml:1:1323: the service `s108` is not defined
          add this to a YAML file:\nservice:\n  name: s108
        error[undefined] f.yaml:1:1336: the service `s109` is not defined
          add this to a YAML file:\nservice:\n  name: s109
        error[undefined] f.yaml:1:1349: the service `s110` is not defined
          add this to a YAML file:\nservice:\n  name: s110
        error[undefined] f.yaml:1:1362: the service `s111` is not defined
          add this to a YAML file:\nservice:\n  name: s111
        error[undefined] f.yaml:1:1375: the service `s112` is not defined
          add this to a YAML file:\nservice:\n  name: s112
        error[undefined] f.yaml:1:1388: the service `s113` is not defined
          add this to a YAML file:\nservice:\n  name: s113
        error[undefined] f.yaml:1:1401: the service `s114` is not defined
          add this to a YAML file:\nservice:\n  name: s114
        error[undefined] f.yaml:1:1414: the service `s115` is not defined
          add this to a YAML file:\nservice:\n  name: s115
        error[undefined] f.yaml:1:1427: the service `s116` is not defined
          add this to a YAML file:\nservice:\n  name: s116
        error[undefined] f.yaml:1:1440: the service `s117` is not defined
          add this to a YAML file:\nservice:\n  name: s117
        error[undefined] f.yaml:1:1453: the service `s118` is not defined
          add this to a YAML file:\nservice:\n  name: s118
        error[undefined] f.yaml:1:1466: the service `s119` is not defined
          add this to a YAML file:\nservice:\n  name: s119
        error[undefined] f.yaml:1:1479: the service `s120` is not defined
          add this to a YAML file:\nservice:\n  name: s120
        error[undefined] f.yaml:1:1492: the service `s121` is not defined
          add this to a YAML file:\nservice:\n  name: s121
        error[undefined] f.yaml:1:1505: the service `s122` is not defined
          add this to a YAML file:\nservice:\n  name: s122
        error[undefined] f.yaml:1:1518: the service `s123` is not defined
          add this to a YAML file:\nservice:\n  name: s123
        error[undefined] f.yaml:1:1531: the service `s124` is not defined
          add this to a YAML file:\nservice:\n  name: s124
        error[undefined] f.yaml:1:1544: the service `s125` is not defined
          add this to a YAML file:\nservice:\n  name: s125
        error[undefined] f.yaml:1:1557: the service `s126` is not defined
          add this to a YAML file:\nservice:\n  name: s126
        error[undefined] f.yaml:1:1570: the service `s127` is not defined
          add this to a YAML file:\nservice:\n  name: s127
        error[undefined] f.yaml:1:1583: the service `s128` is not defined
          add this to a YAML file:\nservice:\n  name: s128
        error[undefined] f.yaml:1:1596: the service `s129` is not defined
          add this to a YAML file:\nservice:\n  name: s129
        error[undefined] f.yaml:1:1609: the service `s130` is not defined
          add this to a YAML file:\nservice:\n  name: s130
        error[undefined] f.yaml:1:1622: the service `s131` is not defined
          add this to a YAML file:\nservice:\n  name: s131
        error[undefined] f.yaml:1:1635: the service `s132` is not defined
          add this to a YAML file:\nservice:\n  name: s132
        error[undefined] f.yaml:1:1648: the service `s133` is not defined
          add this to a YAML file:\nservice:\n  name: s133
        error[undefined] f.yaml:1:1661: the service `s134` is not defined
          add this to a YAML file:\nservice:\n  name: s134
        error[undefined] f.yaml:1:1674: the service `s135` is not defined
          add this to a YAML file:\nservice:\n  name: s135
        error[undefined] f.yaml:1:1687: the service `s136` is not defined
          add this to a YAML file:\nservice:\n  name: s136
        error[undefined] f.yaml:1:1700: the service `s137` is not defined
          add this to a YAML file:\nservice:\n  name: s137
        error[undefined] f.yaml:1:1713: the service `s138` is not defined
          add this to a YAML file:\nservice:\n  name: s138
        error[undefined] f.yaml:1:1726: the service `s139` is not defined
          add this to a YAML file:\nservice:\n  name: s139
        error[undefined] f.yaml:1:1739: the service `s140` is not defined
          add this to a YAML file:\nservice:\n  name: s140
        error[undefined] f.yaml:1:1752: the service `s141` is not defined
          add this to a YAML file:\nservice:\n  name: s141
        error[undefined] f.yaml:1:1765: the service `s142` is not defined
          add this to a YAML file:\nservice:\n  name: s142
        error[undefined] f.yaml:1:1778: the service `s143` is not defined
          add this to a YAML file:\nservice:\n  name: s143
        error[undefined] f.yaml:1:1791: the service `s144` is not defined
          add this to a YAML file:\nservice:\n  name: s144
        error[undefined] f.yaml:1:1804: the service `s145` is not defined
          add this to a YAML file:\nservice:\n  name: s145
        error[undefined] f.yaml:1:1817: the service `s146` is not defined
          add this to a YAML file:\nservice:\n  name: s146
        error[undefined] f.yaml:1:1830: the service `s147` is not defined
          add this to a YAML file:\nservice:\n  name: s147
        error[undefined] f.yaml:1:1843: the service `s148` is not defined
          add this to a YAML file:\nservice:\n  name: s148
        error[undefined] f.yaml:1:1856: the service `s149` is not defined
          add this to a YAML file:\nservice:\n  name: s149
        error[undefined] f.yaml:1:1869: the service `s150` is not defined
          add this to a YAML file:\nservice:\n  name: s150
        error[undefined] f.yaml:1:1882: the service `s151` is not defined
          add this to a YAML file:\nservice:\n  name: s151
        error[undefined] f.yaml:1:1895: the service `s152` is not defined
          add this to a YAML file:\nservice:\n  name: s152
        error[undefined] f.yaml:1:1908: the service `s153` is not defined
          add this to a YAML file:\nservice:\n  name: s153
        error[undefined] f.yaml:1:1921: the service `s154` is not defined
          add this to a YAML file:\nservice:\n  name: s154
        error[undefined] f.yaml:1:1934: the service `s155` is not defined
          add this to a YAML file:\nservice:\n  name: s155
        error[undefined] f.yaml:1:1947: the service `s156` is not defined
          add this to a YAML file:\nservice:\n  name: s156
        error[undefined] f.yaml:1:1960: the service `s157` is not defined
          add this to a YAML file:\nservice:\n  name: s157
        error[undefined] f.yaml:1:1973: the service `s158` is not defined
          add this to a YAML file:\nservice:\n  name: s158
        error[undefined] f.yaml:1:1986: the service `s159` is not defined
          add this to a YAML file:\nservice:\n  name: s159
        error[undefined] f.yaml:1:1999: the service `s160` is not defined
          add this to a YAML file:\nservice:\n  name: s160
        error[undefined] f.yaml:1:2012: the service `s161` is not defined
          add this to a YAML file:\nservice:\n  name: s161
        error[undefined] f.yaml:1:2025: the service `s162` is not defined
          add this to a YAML file:\nservice:\n  name: s162
        error[undefined] f.yaml:1:2038: the service `s163` is not defined
          add this to a YAML file:\nservice:\n  name: s163
        error[undefined] f.yaml:1:2051: the service `s164` is not defined
          add this to a YAML file:\nservice:\n  name: s164
        error[undefined] f.yaml:1:2064: the service `s165` is not defined
          add this to a YAML file:\nservice:\n  name: s165
        error[undefined] f.yaml:1:2077: the service `s166` is not defined
          add this to a YAML file:\nservice:\n  name: s166
        error[undefined] f.yaml:1:2090: the service `s167` is not defined
          add this to a YAML file:\nservice:\n  name: s167
        error[undefined] f.yaml:1:2103: the service `s168` is not defined
          add this to a YAML file:\nservice:\n  name: s168
        error[undefined] f.yaml:1:2116: the service `s169` is not defined
          add this to a YAML file:\nservice:\n  name: s169
        error[undefined] f.yaml:1:2129: the service `s170` is not defined
          add this to a YAML file:\nservice:\n  name: s170
        error[undefined] f.yaml:1:2142: the service `s171` is not defined
          add this to a YAML file:\nservice:\n  name: s171
        error[undefined] f.yaml:1:2155: the service `s172` is not defined
          add this to a YAML file:\nservice:\n  name: s172
        error[undefined] f.yaml:1:2168: the service `s173` is not defined
          add this to a YAML file:\nservice:\n  name: s173
        error[undefined] f.yaml:1:2181: the service `s174` is not defined
          add this to a YAML file:\nservice:\n  name: s174
        error[undefined] f.yaml:1:2194: the service `s175` is not defined
          add this to a YAML file:\nservice:\n  name: s175
        error[undefined] f.yaml:1:2207: the service `s176` is not defined
          add this to a YAML file:\nservice:\n  name: s176
        error[undefined] f.yaml:1:2220: the service `s177` is not defined
          add this to a YAML file:\nservice:\n  name: s177
        error[undefined] f.yaml:1:2233: the service `s178` is not defined
          add this to a YAML file:\nservice:\n  name: s178
        error[undefined] f.yaml:1:2246: the service `s179` is not defined
          add this to a YAML file:\nservice:\n  name: s179
        error[undefined] f.yaml:1:2259: the service `s180` is not defined
          add this to a YAML file:\nservice:\n  name: s180
        error[undefined] f.yaml:1:2272: the service `s181` is not defined
          add this to a YAML file:\nservice:\n  name: s181
        error[undefined] f.yaml:1:2285: the service `s182` is not defined
          add this to a YAML file:\nservice:\n  name: s182
        error[undefined] f.yaml:1:2298: the service `s183` is not defined
          add this to a YAML file:\nservice:\n  name: s183
        error[undefined] f.yaml:1:2311: the service `s184` is not defined
          add this to a YAML file:\nservice:\n  name: s184
        error[undefined] f.yaml:1:2324: the service `s185` is not defined
          add this to a YAML file:\nservice:\n  name: s185
        error[undefined] f.yaml:1:2337: the service `s186` is not defined
          add this to a YAML file:\nservice:\n  name: s186
        error[undefined] f.yaml:1:2350: the service `s187` is not defined
          add this to a YAML file:\nservice:\n  name: s187
        error[undefined] f.yaml:1:2363: the service `s188` is not defined
          add this to a YAML file:\nservice:\n  name: s188
        error[undefined] f.yaml:1:2376: the service `s189` is not defined
          add this to a YAML file:\nservice:\n  name: s189
        error[undefined] f.yaml:1:2389: the service `s190` is not defined
          add this to a YAML file:\nservice:\n  name: s190
        error[undefined] f.yaml:1:2402: the service `s191` is not defined
          add this to a YAML file:\nservice:\n  name: s191
        error[undefined] f.yaml:1:2415: the service `s192` is not defined
          add this to a YAML file:\nservice:\n  name: s192
        error[undefined] f.yaml:1:2428: the service `s193` is not defined
          add this to a YAML file:\nservice:\n  name: s193
        error[undefined] f.yaml:1:2441: the service `s194` is not defined
          add this to a YAML file:\nservice:\n  name: s194
        error[undefined] f.yaml:1:2454: the service `s195` is not defined
          add this to a YAML file:\nservice:\n  name: s195
        error[undefined] f.yaml:1:2467: the service `s196` is not defined
          add this to a YAML file:\nservice:\n  name: s196
        error[undefined] f.yaml:1:2480: the service `s197` is not defined
          add this to a YAML file:\nservice:\n  name: s197
        error[undefined] f.yaml:1:2493: the service `s198` is not defined
          add this to a YAML file:\nservice:\n  name: s198
        error[undefined] f.yaml:1:2506: the service `s199` is not defined
          add this to a YAML file:\nservice:\n  name: s199
        error[undefined] f.yaml:1:2519: the service `s200` is not defined
          add this to a YAML file:\nservice:\n  name: s200
        error[undefined] f.yaml:1:2532: the service `s201` is not defined
          add this to a YAML file:\nservice:\n  name: s201
        error[undefined] f.yaml:1:2545: the service `s202` is not defined
          add this to a YAML file:\nservice:\n  name: s202
        error[undefined] f.yaml:1:2558: the service `s203` is not defined
          add this to a YAML file:\nservice:\n  name: s203
        error[undefined] f.yaml:1:2571: the service `s204` is not defined
          add this to a YAML file:\nservice:\n  name: s204
        error[undefined] f.yaml:1:2584: the service `s205` is not defined
          add this to a YAML file:\nservice:\n  name: s205
        error[undefined] f.yaml:1:2597: the service `s206` is not defined
          add this to a YAML file:\nservice:\n  name: s206
        error[undefined] f.yaml:1:2610: the service `s207` is not defined
          add this to a YAML file:\nservice:\n  name: s207
        error[undefined] f.yaml:1:2623: the service `s208` is not defined
          add this to a YAML file:\nservice:\n  name: s208
        error[undefined] f.yaml:1:2636: the service `s209` is not defined
          add this to a YAML file:\nservice:\n  name: s209
        error[undefined] f.yaml:1:2649: the service `s210` is not defined
          add this to a YAML file:\nservice:\n  name: s210
        error[undefined] f.yaml:1:2662: the service `s211` is not defined
          add this to a YAML file:\nservice:\n  name: s211
        error[undefined] f.yaml:1:2675: the service `s212` is not defined
          add this to a YAML file:\nservice:\n  name: s212
        error[undefined] f.yaml:1:2688: the service `s213` is not defined
          add this to a YAML file:\nservice:\n  name: s213
        error[undefined] f.yaml:1:2701: the service `s214` is not defined
          add this to a YAML file:\nservice:\n  name: s214
        error[undefined] f.yaml:1:2714: the service `s215` is not defined
          add this to a YAML file:\nservice:\n  name: s215
        error[undefined] f.yaml:1:2727: the service `s216` is not defined
          add this to a YAML file:\nservice:\n  name: s216
        error[undefined] f.yaml:1:2740: the service `s217` is not defined
          add this to a YAML file:\nservice:\n  name: s217
        error[undefined] f.yaml:1:2753: the service `s218` is not defined
          add this to a YAML file:\nservice:\n  name: s218
        error[undefined] f.yaml:1:2766: the service `s219` is not defined
          add this to a YAML file:\nservice:\n  name: s219
        error[undefined] f.yaml:1:2779: the service `s220` is not defined
          add this to a YAML file:\nservice:\n  name: s220
        error[undefined] f.yaml:1:2792: the service `s221` is not defined
          add this to a YAML file:\nservice:\n  name: s221
        error[undefined] f.yaml:1:2805: the service `s222` is not defined
          add this to a YAML file:\nservice:\n  name: s222
        error[undefined] f.yaml:1:2818: the service `s223` is not defined
          add this to a YAML file:\nservice:\n  name: s223
        error[undefined] f.yaml:1:2831: the service `s224` is not defined
          add this to a YAML file:\nservice:\n  name: s224
        error[undefined] f.yaml:1:2844: the service `s225` is not defined
          add this to a YAML file:\nservice:\n  name: s225
        error[undefined] f.yaml:1:2857: the service `s226` is not defined
          add this to a YAML file:\nservice:\n  name: s226
        error[undefined] f.yaml:1:2870: the service `s227` is not defined
          add this to a YAML file:\nservice:\n  name: s227
        error[undefined] f.yaml:1:2883: the service `s228` is not defined
          add this to a YAML file:\nservice:\n  name: s228
        error[undefined] f.yaml:1:2896: the service `s229` is not defined
          add this to a YAML file:\nservice:\n  name: s229
        error[undefined] f.yaml:1:2909: the service `s230` is not defined
          add this to a YAML file:\nservice:\n  name: s230
        error[undefined] f.yaml:1:2922: the service `s231` is not defined
          add this to a YAML file:\nservice:\n  name: s231
        error[undefined] f.yaml:1:2935: the service `s232` is not defined
          add this to a YAML file:\nservice:\n  name: s232
        error[undefined] f.yaml:1:2948: the service `s233` is not defined
          add this to a YAML file:\nservice:\n  name: s233
        error[undefined] f.yaml:1:2961: the service `s234` is not defined
          add this to a YAML file:\nservice:\n  name: s234
        error[undefined] f.yaml:1:2974: the service `s235` is not defined
          add this to a YAML file:\nservice:\n  name: s235
        error[undefined] f.yaml:1:2987: the service `s236` is not defined
          add this to a YAML file:\nservice:\n  name: s236
        error[undefined] f.yaml:1:3000: the service `s237` is not defined
          add this to a YAML file:\nservice:\n  name: s237
        error[undefined] f.yaml:1:3013: the service `s238` is not defined
          add this to a YAML file:\nservice:\n  name: s238
        error[undefined] f.yaml:1:3026: the service `s239` is not defined
          add this to a YAML file:\nservice:\n  name: s239
        error[undefined] f.yaml:1:3039: the service `s240` is not defined
          add this to a YAML file:\nservice:\n  name: s240
        error[undefined] f.yaml:1:3052: the service `s241` is not defined
          add this to a YAML file:\nservice:\n  name: s241
        error[undefined] f.yaml:1:3065: the service `s242` is not defined
          add this to a YAML file:\nservice:\n  name: s242
        error[undefined] f.yaml:1:3078: the service `s243` is not defined
          add this to a YAML file:\nservice:\n  name: s243
        error[undefined] f.yaml:1:3091: the service `s244` is not defined
          add this to a YAML file:\nservice:\n  name: s244
        error[undefined] f.yaml:1:3104: the service `s245` is not defined
          add this to a YAML file:\nservice:\n  name: s245
        error[undefined] f.yaml:1:3117: the service `s246` is not defined
          add this to a YAML file:\nservice:\n  name: s246
        error[undefined] f.yaml:1:3130: the service `s247` is not defined
          add this to a YAML file:\nservice:\n  name: s247
        error[undefined] f.yaml:1:3143: the service `s248` is not defined
          add this to a YAML file:\nservice:\n  name: s248
        error[undefined] f.yaml:1:3156: the service `s249` is not defined
          add this to a YAML file:\nservice:\n  name: s249
        error[undefined] f.yaml:1:3169: the service `s250` is not defined
          add this to a YAML file:\nservice:\n  name: s250
        error[undefined] f.yaml:1:3182: the service `s251` is not defined
          add this to a YAML file:\nservice:\n  name: s251
        error[undefined] f.yaml:1:3195: the service `s252` is not defined
          add this to a YAML file:\nservice:\n  name: s252
        error[undefined] f.yaml:1:3208: the service `s253` is not defined
          add this to a YAML file:\nservice:\n  name: s253
        error[undefined] f.yaml:1:3221: the service `s254` is not defined
          add this to a YAML file:\nservice:\n  name: s254
        error[undefined] f.yaml:1:3234: the service `s255` is not defined
          add this to a YAML file:\nservice:\n  name: s255
        error[undefined] f.yaml:1:3247: the service `s256` is not defined
          add this to a YAML file:\nservice:\n  name: s256
        error[undefined] f.yaml:1:3260: the service `s257` is not defined
          add this to a YAML file:\nservice:\n  name: s257
        error[undefined] f.yaml:1:3273: the service `s258` is not defined
          add this to a YAML file:\nservice:\n  name: s258
        error[undefined] f.yaml:1:3286: the service `s259` is not defined
          add this to a YAML file:\nservice:\n  name: s259
        error[undefined] f.yaml:1:3299: the service `s260` is not defined
          add this to a YAML file:\nservice:\n  name: s260
        error[undefined] f.yaml:1:3312: the service `s261` is not defined
          add this to a YAML file:\nservice:\n  name: s261
        error[undefined] f.yaml:1:3325: the service `s262` is not defined
          add this to a YAML file:\nservice:\n  name: s262
        error[undefined] f.yaml:1:3338: the service `s263` is not defined
          add this to a YAML file:\nservice:\n  name: s263
        error[undefined] f.yaml:1:3351: the service `s264` is not defined
          add this to a YAML file:\nservice:\n  name: s264
        error[undefined] f.yaml:1:3364: the service `s265` is not defined
          add this to a YAML file:\nservice:\n  name: s265
        error[undefined] f.yaml:1:3377: the service `s266` is not defined
          add this to a YAML file:\nservice:\n  name: s266
        error[undefined] f.yaml:1:3390: the service `s267` is not defined
          add this to a YAML file:\nservice:\n  name: s267
        error[undefined] f.yaml:1:3403: the service `s268` is not defined
          add this to a YAML file:\nservice:\n  name: s268
        error[undefined] f.yaml:1:3416: the service `s269` is not defined
          add this to a YAML file:\nservice:\n  name: s269
        error[undefined] f.yaml:1:3429: the service `s270` is not defined
          add this to a YAML file:\nservice:\n  name: s270
        error[undefined] f.yaml:1:3442: the service `s271` is not defined
          add this to a YAML file:\nservice:\n  name: s271
        error[undefined] f.yaml:1:3455: the service `s272` is not defined
          add this to a YAML file:\nservice:\n  name: s272
        error[undefined] f.yaml:1:3468: the service `s273` is not defined
          add this to a YAML file:\nservice:\n  name: s273
        error[undefined] f.yaml:1:3481: the service `s274` is not defined
          add this to a YAML file:\nservice:\n  name: s274
        error[undefined] f.yaml:1:3494: the service `s275` is not defined
          add this to a YAML file:\nservice:\n  name: s275
        error[undefined] f.yaml:1:3507: the service `s276` is not defined
          add this to a YAML file:\nservice:\n  name: s276
        error[undefined] f.yaml:1:3520: the service `s277` is not defined
          add this to a YAML file:\nservice:\n  name: s277
        error[undefined] f.yaml:1:3533: the service `s278` is not defined
          add this to a YAML file:\nservice:\n  name: s278
        error[undefined] f.yaml:1:3546: the service `s279` is not defined
          add this to a YAML file:\nservice:\n  name: s279
        error[undefined] f.yaml:1:3559: the service `s280` is not defined
          add this to a YAML file:\nservice:\n  name: s280
        error[undefined] f.yaml:1:3572: the service `s281` is not defined
          add this to a YAML file:\nservice:\n  name: s281
        error[undefined] f.yaml:1:3585: the service `s282` is not defined
          add this to a YAML file:\nservice:\n  name: s282
        error[undefined] f.yaml:1:3598: the service `s283` is not defined
          add this to a YAML file:\nservice:\n  name: s283
        error[undefined] f.yaml:1:3611: the service `s284` is not defined
          add this to a YAML file:\nservice:\n  name: s284
        error[undefined] f.yaml:1:3624: the service `s285` is not defined
          add this to a YAML file:\nservice:\n  name: s285
        error[undefined] f.yaml:1:3637: the service `s286` is not defined
          add this to a YAML file:\nservice:\n  name: s286
        error[undefined] f.yaml:1:3650: the service `s287` is not defined
          add this to a YAML file:\nservice:\n  name: s287
        error[undefined] f.yaml:1:3663: the service `s288` is not defined
          add this to a YAML file:\nservice:\n  name: s288
        error[undefined] f.yaml:1:3676: the service `s289` is not defined
          add this to a YAML file:\nservice:\n  name: s289
        error[undefined] f.yaml:1:3689: the service `s290` is not defined
          add this to a YAML file:\nservice:\n  name: s290
        error[undefined] f.yaml:1:3702: the service `s291` is not defined
          add this to a YAML file:\nservice:\n  name: s291
        error[undefined] f.yaml:1:3715: the service `s292` is not defined
          add this to a YAML file:\nservice:\n  name: s292
        error[undefined] f.yaml:1:3728: the service `s293` is not defined
          add this to a YAML file:\nservice:\n  name: s293
        error[undefined] f.yaml:1:3741: the service `s294` is not defined
          add this to a YAML file:\nservice:\n  name: s294
        error[undefined] f.yaml:1:3754: the service `s295` is not defined
          add this to a YAML file:\nservice:\n  name: s295
        error[undefined] f.yaml:1:3767: the service `s296` is not defined
          add this to a YAML file:\nservice:\n  name: s296
        error[undefined] f.yaml:1:3780: the service `s297` is not defined
          add this to a YAML file:\nservice:\n  name: s297
        error[undefined] f.yaml:1:3793: the service `s298` is not defined
          add this to a YAML file:\nservice:\n  name: s298
        error[undefined] f.yaml:1:3806: the service `s299` is not defined
          add this to a YAML file:\nservice:\n  name: s299
        error[undefined] f.yaml:1:3819: the service `s300` is not defined
          add this to a YAML file:\nservice:\n  name: s300
        error[undefined] f.yaml:1:3832: the service `s301` is not defined
          add this to a YAML file:\nservice:\n  name: s301
        error[undefined] f.yaml:1:3845: the service `s302` is not defined
          add this to a YAML file:\nservice:\n  name: s302
        error[undefined] f.yaml:1:3858: the service `s303` is not defined
          add this to a YAML file:\nservice:\n  name: s303
        error[undefined] f.yaml:1:3871: the service `s304` is not defined
          add this to a YAML file:\nservice:\n  name: s304
        error[undefined] f.yaml:1:3884: the service `s305` is not defined
          add this to a YAML file:\nservice:\n  name: s305
        error[undefined] f.yaml:1:3897: the service `s306` is not defined
          add this to a YAML file:\nservice:\n  name: s306
        error[undefined] f.yaml:1:3910: the service `s307` is not defined
          add this to a YAML file:\nservice:\n  name: s307
        error[undefined] f.yaml:1:3923: the service `s308` is not defined
          add this to a YAML file:\nservice:\n  name: s308
        error[undefined] f.yaml:1:3936: the service `s309` is not defined
          add this to a YAML file:\nservice:\n  name: s309
        error[undefined] f.yaml:1:3949: the service `s310` is not defined
          add this to a YAML file:\nservice:\n  name: s310
        error[undefined] f.yaml:1:3962: the service `s311` is not defined
          add this to a YAML file:\nservice:\n  name: s311
        error[undefined] f.yaml:1:3975: the service `s312` is not defined
          add this to a YAML file:\nservice:\n  name: s312
        error[undefined] f.yaml:1:3988: the service `s313` is not defined
          add this to a YAML file:\nservice:\n  name: s313
        error[undefined] f.yaml:1:4001: the service `s314` is not defined
          add this to a YAML file:\nservice:\n  name: s314
        error[undefined] f.yaml:1:4014: the service `s315` is not defined
          add this to a YAML file:\nservice:\n  name: s315
        error[undefined] f.yaml:1:4027: the service `s316` is not defined
          add this to a YAML file:\nservice:\n  name: s316
        error[undefined] f.yaml:1:4040: the service `s317` is not defined
          add this to a YAML file:\nservice:\n  name: s317
        error[undefined] f.yaml:1:4053: the service `s318` is not defined
          add this to a YAML file:\nservice:\n  name: s318
        error[undefined] f.yaml:1:4066: the service `s319` is not defined
          add this to a YAML file:\nservice:\n  name: s319
        error[undefined] f.yaml:1:4079: the service `s320` is not defined
          add this to a YAML file:\nservice:\n  name: s320
        error[undefined] f.yaml:1:4092: the service `s321` is not defined
          add this to a YAML file:\nservice:\n  name: s321
        error[undefined] f.yaml:1:4105: the service `s322` is not defined
          add this to a YAML file:\nservice:\n  name: s322
        error[undefined] f.yaml:1:4118: the service `s323` is not defined
          add this to a YAML file:\nservice:\n  name: s323
        error[undefined] f.yaml:1:4131: the service `s324` is not defined
          add this to a YAML file:\nservice:\n  name: s324
        error[undefined] f.yaml:1:4144: the service `s325` is not defined
          add this to a YAML file:\nservice:\n  name: s325
        error[undefined] f.yaml:1:4157: the service `s326` is not defined
          add this to a YAML file:\nservice:\n  name: s326
        error[undefined] f.yaml:1:4170: the service `s327` is not defined
          add this to a YAML file:\nservice:\n  name: s327
        error[undefined] f.yaml:1:4183: the service `s328` is not defined
          add this to a YAML file:\nservice:\n  name: s328
        error[undefined] f.yaml:1:4196: the service `s329` is not defined
          add this to a YAML file:\nservice:\n  name: s329
        error[undefined] f.yaml:1:4209: the service `s330` is not defined
          add this to a YAML file:\nservice:\n  name: s330
        error[undefined] f.yaml:1:4222: the service `s331` is not defined
          add this to a YAML file:\nservice:\n  name: s331
        error[undefined] f.yaml:1:4235: the service `s332` is not defined
          add this to a YAML file:\nservice:\n  name: s332
        error[undefined] f.yaml:1:4248: the service `s333` is not defined
          add this to a YAML file:\nservice:\n  name: s333
        error[undefined] f.yaml:1:4261: the service `s334` is not defined
          add this to a YAML file:\nservice:\n  name: s334
        error[undefined] f.yaml:1:4274: the service `s335` is not defined
          add this to a YAML file:\nservice:\n  name: s335
        error[undefined] f.yaml:1:4287: the service `s336` is not defined
          add this to a YAML file:\nservice:\n  name: s336
        error[undefined] f.yaml:1:4300: the service `s337` is not defined
          add this to a YAML file:\nservice:\n  name: s337
        error[undefined] f.yaml:1:4313: the service `s338` is not defined
          add this to a YAML file:\nservice:\n  name: s338
        error[undefined] f.yaml:1:4326: the service `s339` is not defined
          add this to a YAML file:\nservice:\n  name: s339
        error[undefined] f.yaml:1:4339: the service `s340` is not defined
          add this to a YAML file:\nservice:\n  name: s340
        error[undefined] f.yaml:1:4352: the service `s341` is not defined
          add this to a YAML file:\nservice:\n  name: s341
        error[undefined] f.yaml:1:4365: the service `s342` is not defined
          add this to a YAML file:\nservice:\n  name: s342
        error[undefined] f.yaml:1:4378: the service `s343` is not defined
          add this to a YAML file:\nservice:\n  name: s343
        error[undefined] f.yaml:1:4391: the service `s344` is not defined
          add this to a YAML file:\nservice:\n  name: s344
        error[undefined] f.yaml:1:4404: the service `s345` is not defined
          add this to a YAML file:\nservice:\n  name: s345
        error[undefined] f.yaml:1:4417: the service `s346` is not defined
          add this to a YAML file:\nservice:\n  name: s346
        error[undefined] f.yaml:1:4430: the service `s347` is not defined
          add this to a YAML file:\nservice:\n  name: s347
        error[undefined] f.yaml:1:4443: the service `s348` is not defined
          add this to a YAML file:\nservice:\n  name: s348
        error[undefined] f.yaml:1:4456: the service `s349` is not defined
          add this to a YAML file:\nservice:\n  name: s349
        error[undefined] f.yaml:1:4469: the service `s350` is not defined
          add this to a YAML file:\nservice:\n  name: s350
        error[undefined] f.yaml:1:4482: the service `s351` is not defined
          add this to a YAML file:\nservice:\n  name: s351
        error[undefined] f.yaml:1:4495: the service `s352` is not defined
          add this to a YAML file:\nservice:\n  name: s352
        error[undefined] f.yaml:1:4508: the service `s353` is not defined
          add this to a YAML file:\nservice:\n  name: s353
        error[undefined] f.yaml:1:4521: the service `s354` is not defined
          add this to a YAML file:\nservice:\n  name: s354
        error[undefined] f.yaml:1:4534: the service `s355` is not defined
          add this to a YAML file:\nservice:\n  name: s355
        error[undefined] f.yaml:1:4547: the service `s356` is not defined
          add this to a YAML file:\nservice:\n  name: s356
        error[undefined] f.yaml:1:4560: the service `s357` is not defined
          add this to a YAML file:\nservice:\n  name: s357
        error[undefined] f.yaml:1:4573: the service `s358` is not defined
          add this to a YAML file:\nservice:\n  name: s358
        error[undefined] f.yaml:1:4586: the service `s359` is not defined
          add this to a YAML file:\nservice:\n  name: s359
        error[undefined] f.yaml:1:4599: the service `s360` is not defined
          add this to a YAML file:\nservice:\n  name: s360
        error[undefined] f.yaml:1:4612: the service `s361` is not defined
          add this to a YAML file:\nservice:\n  name: s361
        error[undefined] f.yaml:1:4625: the service `s362` is not defined
          add this to a YAML file:\nservice:\n  name: s362
        error[undefined] f.yaml:1:4638: the service `s363` is not defined
          add this to a YAML file:\nservice:\n  name: s363
        error[undefined] f.yaml:1:4651: the service `s364` is not defined
          add this to a YAML file:\nservice:\n  name: s364
        error[undefined] f.yaml:1:4664: the service `s365` is not defined
          add this to a YAML file:\nservice:\n  name: s365
        error[undefined] f.yaml:1:4677: the service `s366` is not defined
          add this to a YAML file:\nservice:\n  name: s366
        error[undefined] f.yaml:1:4690: the service `s367` is not defined
          add this to a YAML file:\nservice:\n  name: s367
        error[undefined] f.yaml:1:4703: the service `s368` is not defined
          add this to a YAML file:\nservice:\n  name: s368
        error[undefined] f.yaml:1:4716: the service `s369` is not defined
          add this to a YAML file:\nservice:\n  name: s369
        error[undefined] f.yaml:1:4729: the service `s370` is not defined
          add this to a YAML file:\nservice:\n  name: s370
        error[undefined] f.yaml:1:4742: the service `s371` is not defined
          add this to a YAML file:\nservice:\n  name: s371
        error[undefined] f.yaml:1:4755: the service `s372` is not defined
          add this to a YAML file:\nservice:\n  name: s372
        error[undefined] f.yaml:1:4768: the service `s373` is not defined
          add this to a YAML file:\nservice:\n  name: s373
        error[undefined] f.yaml:1:4781: the service `s374` is not defined
          add this to a YAML file:\nservice:\n  name: s374
        error[undefined] f.yaml:1:4794: the service `s375` is not defined
          add this to a YAML file:\nservice:\n  name: s375
        error[undefined] f.yaml:1:4807: the service `s376` is not defined
          add this to a YAML file:\nservice:\n  name: s376
        error[undefined] f.yaml:1:4820: the service `s377` is not defined
          add this to a YAML file:\nservice:\n  name: s377
        error[undefined] f.yaml:1:4833: the service `s378` is not defined
          add this to a YAML file:\nservice:\n  name: s378
        error[undefined] f.yaml:1:4846: the service `s379` is not defined
          add this to a YAML file:\nservice:\n  name: s379
        error[undefined] f.yaml:1:4859: the service `s380` is not defined
          add this to a YAML file:\nservice:\n  name: s380
        error[undefined] f.yaml:1:4872: the service `s381` is not defined
          add this to a YAML file:\nservice:\n  name: s381
        error[undefined] f.yaml:1:4885: the service `s382` is not defined
          add this to a YAML file:\nservice:\n  name: s382
        error[undefined] f.yaml:1:4898: the service `s383` is not defined
          add this to a YAML file:\nservice:\n  name: s383
        error[undefined] f.yaml:1:4911: the service `s384` is not defined
          add this to a YAML file:\nservice:\n  name: s384
        error[undefined] f.yaml:1:4924: the service `s385` is not defined
          add this to a YAML file:\nservice:\n  name: s385
        error[undefined] f.yaml:1:4937: the service `s386` is not defined
          add this to a YAML file:\nservice:\n  name: s386
        error[undefined] f.yaml:1:4950: the service `s387` is not defined
          add this to a YAML file:\nservice:\n  name: s387
        error[undefined] f.yaml:1:4963: the service `s388` is not defined
          add this to a YAML file:\nservice:\n  name: s388
        error[undefined] f.yaml:1:4976: the service `s389` is not defined
          add this to a YAML file:\nservice:\n  name: s389
        error[undefined] f.yaml:1:4989: the service `s390` is not defined
          add this to a YAML file:\nservice:\n  name: s390
        error[undefined] f.yaml:1:5002: the service `s391` is not defined
          add this to a YAML file:\nservice:\n  name: s391
        error[undefined] f.yaml:1:5015: the service `s392` is not defined
          add this to a YAML file:\nservice:\n  name: s392
        error[undefined] f.yaml:1:5028: the service `s393` is not defined
          add this to a YAML file:\nservice:\n  name: s393
        error[undefined] f.yaml:1:5041: the service `s394` is not defined
          add this to a YAML file:\nservice:\n  name: s394
        error[undefined] f.yaml:1:5054: the service `s395` is not defined
          add this to a YAML file:\nservice:\n  name: s395
        error[undefined] f.yaml:1:5067: the service `s396` is not defined
          add this to a YAML file:\nservice:\n  name: s396
        error[undefined] f.yaml:1:5080: the service `s397` is not defined
          add this to a YAML file:\nservice:\n  name: s397
        error[undefined] f.yaml:1:5093: the service `s398` is not defined
          add this to a YAML file:\nservice:\n  name: s398
        error[undefined] f.yaml:1:5106: the service `s399` is not defined
          add this to a YAML file:\nservice:\n  name: s399
        error[undefined] f.yaml:1:5119: the service `s400` is not defined
          add this to a YAML file:\nservice:\n  name: s400
        error[undefined] f.yaml:1:5132: the service `s401` is not defined
          add this to a YAML file:\nservice:\n  name: s401
        error[undefined] f.yaml:1:5145: the service `s402` is not defined
          add this to a YAML file:\nservice:\n  name: s402
        error[undefined] f.yaml:1:5158: the service `s403` is not defined
          add this to a YAML file:\nservice:\n  name: s403
        error[undefined] f.yaml:1:5171: the service `s404` is not defined
          add this to a YAML file:\nservice:\n  name: s404
        error[undefined] f.yaml:1:5184: the service `s405` is not defined
          add this to a YAML file:\nservice:\n  name: s405
        error[undefined] f.yaml:1:5197: the service `s406` is not defined
          add this to a YAML file:\nservice:\n  name: s406
        error[undefined] f.yaml:1:5210: the service `s407` is not defined
          add this to a YAML file:\nservice:\n  name: s407
        error[undefined] f.yaml:1:5223: the service `s408` is not defined
          add this to a YAML file:\nservice:\n  name: s408
        error[undefined] f.yaml:1:5236: the service `s409` is not defined
          add this to a YAML file:\nservice:\n  name: s409
        error[undefined] f.yaml:1:5249: the service `s410` is not defined
          add this to a YAML file:\nservice:\n  name: s410
        error[undefined] f.yaml:1:5262: the service `s411` is not defined
          add this to a YAML file:\nservice:\n  name: s411
        error[undefined] f.yaml:1:5275: the service `s412` is not defined
          add this to a YAML file:\nservice:\n  name: s412
        error[undefined] f.yaml:1:5288: the service `s413` is not defined
          add this to a YAML file:\nservice:\n  name: s413
        error[undefined] f.yaml:1:5301: the service `s414` is not defined
          add this to a YAML file:\nservice:\n  name: s414
        error[undefined] f.yaml:1:5314: the service `s415` is not defined
          add this to a YAML file:\nservice:\n  name: s415
        error[undefined] f.yaml:1:5327: the service `s416` is not defined
          add this to a YAML file:\nservice:\n  name: s416
        error[undefined] f.yaml:1:5340: the service `s417` is not defined
          add this to a YAML file:\nservice:\n  name: s417
        error[undefined] f.yaml:1:5353: the service `s418` is not defined
          add this to a YAML file:\nservice:\n  name: s418
        error[undefined] f.yaml:1:5366: the service `s419` is not defined
          add this to a YAML file:\nservice:\n  name: s419
        error[undefined] f.yaml:1:5379: the service `s420` is not defined
          add this to a YAML file:\nservice:\n  name: s420
        error[undefined] f.yaml:1:5392: the service `s421` is not defined
          add this to a YAML file:\nservice:\n  name: s421
        error[undefined] f.yaml:1:5405: the service `s422` is not defined
          add this to a YAML file:\nservice:\n  name: s422
        error[undefined] f.yaml:1:5418: the service `s423` is not defined
          add this to a YAML file:\nservice:\n  name: s423
        error[undefined] f.yaml:1:5431: the service `s424` is not defined
          add this to a YAML file:\nservice:\n  name: s424
        error[undefined] f.yaml:1:5444: the service `s425` is not defined
          add this to a YAML file:\nservice:\n  name: s425
        error[undefined] f.yaml:1:5457: the service `s426` is not defined
          add this to a YAML file:\nservice:\n  name: s426
        error[undefined] f.yaml:1:5470: the service `s427` is not defined
          add this to a YAML file:\nservice:\n  name: s427
        error[undefined] f.yaml:1:5483: the service `s428` is not defined
          add this to a YAML file:\nservice:\n  name: s428
        error[undefined] f.yaml:1:5496: the service `s429` is not defined
          add this to a YAML file:\nservice:\n  name: s429
        error[undefined] f.yaml:1:5509: the service `s430` is not defined
          add this to a YAML file:\nservice:\n  name: s430
        error[undefined] f.yaml:1:5522: the service `s431` is not defined
          add this to a YAML file:\nservice:\n  name: s431
        error[undefined] f.yaml:1:5535: the service `s432` is not defined
          add this to a YAML file:\nservice:\n  name: s432
        error[undefined] f.yaml:1:5548: the service `s433` is not defined
          add this to a YAML file:\nservice:\n  name: s433
        error[undefined] f.yaml:1:5561: the service `s434` is not defined
          add this to a YAML file:\nservice:\n  name: s434
        error[undefined] f.yaml:1:5574: the service `s435` is not defined
          add this to a YAML file:\nservice:\n  name: s435
        error[undefined] f.yaml:1:5587: the service `s436` is not defined
          add this to a YAML file:\nservice:\n  name: s436
        error[undefined] f.yaml:1:5600: the service `s437` is not defined
          add this to a YAML file:\nservice:\n  name: s437
        error[undefined] f.yaml:1:5613: the service `s438` is not defined
          add this to a YAML file:\nservice:\n  name: s438
        error[undefined] f.yaml:1:5626: the service `s439` is not defined
          add this to a YAML file:\nservice:\n  name: s439
        error[undefined] f.yaml:1:5639: the service `s440` is not defined
          add this to a YAML file:\nservice:\n  name: s440
        error[undefined] f.yaml:1:5652: the service `s441` is not defined
          add this to a YAML file:\nservice:\n  name: s441
        error[undefined] f.yaml:1:5665: the service `s442` is not defined
          add this to a YAML file:\nservice:\n  name: s442
        error[undefined] f.yaml:1:5678: the service `s443` is not defined
          add this to a YAML file:\nservice:\n  name: s443
        error[undefined] f.yaml:1:5691: the service `s444` is not defined
          add this to a YAML file:\nservice:\n  name: s444
        error[undefined] f.yaml:1:5704: the service `s445` is not defined
          add this to a YAML file:\nservice:\n  name: s445
        error[undefined] f.yaml:1:5717: the service `s446` is not defined
          add this to a YAML file:\nservice:\n  name: s446
        error[undefined] f.yaml:1:5730: the service `s447` is not defined
          add this to a YAML file:\nservice:\n  name: s447
        error[undefined] f.yaml:1:5743: the service `s448` is not defined
          add this to a YAML file:\nservice:\n  name: s448
        error[undefined] f.yaml:1:5756: the service `s449` is not defined
          add this to a YAML file:\nservice:\n  name: s449
        error[undefined] f.yaml:1:5769: the service `s450` is not defined
          add this to a YAML file:\nservice:\n  name: s450
        error[undefined] f.yaml:1:5782: the service `s451` is not defined
          add this to a YAML file:\nservice:\n  name: s451
        error[undefined] f.yaml:1:5795: the service `s452` is not defined
          add this to a YAML file:\nservice:\n  name: s452
        error[undefined] f.yaml:1:5808: the service `s453` is not defined
          add this to a YAML file:\nservice:\n  name: s453
        error[undefined] f.yaml:1:5821: the service `s454` is not defined
          add this to a YAML file:\nservice:\n  name: s454
        error[undefined] f.yaml:1:5834: the service `s455` is not defined
          add this to a YAML file:\nservice:\n  name: s455
        error[undefined] f.yaml:1:5847: the service `s456` is not defined
          add this to a YAML file:\nservice:\n  name: s456
        error[undefined] f.yaml:1:5860: the service `s457` is not defined
          add this to a YAML file:\nservice:\n  name: s457
        error[undefined] f.yaml:1:5873: the service `s458` is not defined
          add this to a YAML file:\nservice:\n  name: s458
        error[undefined] f.yaml:1:5886: the service `s459` is not defined
          add this to a YAML file:\nservice:\n  name: s459
        error[undefined] f.yaml:1:5899: the service `s460` is not defined
          add this to a YAML file:\nservice:\n  name: s460
        error[undefined] f.yaml:1:5912: the service `s461` is not defined
          add this to a YAML file:\nservice:\n  name: s461
        error[undefined] f.yaml:1:5925: the service `s462` is not defined
          add this to a YAML file:\nservice:\n  name: s462
        error[undefined] f.yaml:1:5938: the service `s463` is not defined
          add this to a YAML file:\nservice:\n  name: s463
        error[undefined] f.yaml:1:5951: the service `s464` is not defined
          add this to a YAML file:\nservice:\n  name: s464
        error[undefined] f.yaml:1:5964: the service `s465` is not defined
          add this to a YAML file:\nservice:\n  name: s465
        error[undefined] f.yaml:1:5977: the service `s466` is not defined
          add this to a YAML file:\nservice:\n  name: s466
        error[undefined] f.yaml:1:5990: the service `s467` is not defined
          add this to a YAML file:\nservice:\n  name: s467
        error[undefined] f.yaml:1:6003: the service `s468` is not defined
          add this to a YAML file:\nservice:\n  name: s468
        error[undefined] f.yaml:1:6016: the service `s469` is not defined
          add this to a YAML file:\nservice:\n  name: s469
        error[undefined] f.yaml:1:6029: the service `s470` is not defined
          add this to a YAML file:\nservice:\n  name: s470
        error[undefined] f.yaml:1:6042: the service `s471` is not defined
          add this to a YAML file:\nservice:\n  name: s471
        error[undefined] f.yaml:1:6055: the service `s472` is not defined
          add this to a YAML file:\nservice:\n  name: s472
        error[undefined] f.yaml:1:6068: the service `s473` is not defined
          add this to a YAML file:\nservice:\n  name: s473
        error[undefined] f.yaml:1:6081: the service `s474` is not defined
          add this to a YAML file:\nservice:\n  name: s474
        error[undefined] f.yaml:1:6094: the service `s475` is not defined
          add this to a YAML file:\nservice:\n  name: s475
        error[undefined] f.yaml:1:6107: the service `s476` is not defined
          add this to a YAML file:\nservice:\n  name: s476
        error[undefined] f.yaml:1:6120: the service `s477` is not defined
          add this to a YAML file:\nservice:\n  name: s477
        error[undefined] f.yaml:1:6133: the service `s478` is not defined
          add this to a YAML file:\nservice:\n  name: s478
        error[undefined] f.yaml:1:6146: the service `s479` is not defined
          add this to a YAML file:\nservice:\n  name: s479
        error[undefined] f.yaml:1:6159: the service `s480` is not defined
          add this to a YAML file:\nservice:\n  name: s480
        error[undefined] f.yaml:1:6172: the service `s481` is not defined
          add this to a YAML file:\nservice:\n  name: s481
        error[undefined] f.yaml:1:6185: the service `s482` is not defined
          add this to a YAML file:\nservice:\n  name: s482
        error[undefined] f.yaml:1:6198: the service `s483` is not defined
          add this to a YAML file:\nservice:\n  name: s483
        error[undefined] f.yaml:1:6211: the service `s484` is not defined
          add this to a YAML file:\nservice:\n  name: s484
        error[undefined] f.yaml:1:6224: the service `s485` is not defined
          add this to a YAML file:\nservice:\n  name: s485
        error[undefined] f.yaml:1:6237: the service `s486` is not defined
          add this to a YAML file:\nservice:\n  name: s486
        error[undefined] f.yaml:1:6250: the service `s487` is not defined
          add this to a YAML file:\nservice:\n  name: s487
        error[undefined] f.yaml:1:6263: the service `s488` is not defined
          add this to a YAML file:\nservice:\n  name: s488
        error[undefined] f.yaml:1:6276: the service `s489` is not defined
          add this to a YAML file:\nservice:\n  name: s489
        error[undefined] f.yaml:1:6289: the service `s490` is not defined
          add this to a YAML file:\nservice:\n  name: s490
        error[undefined] f.yaml:1:6302: the service `s491` is not defined
          add this to a YAML file:\nservice:\n  name: s491
        error[undefined] f.yaml:1:6315: the service `s492` is not defined
          add this to a YAML file:\nservice:\n  name: s492
        error[undefined] f.yaml:1:6328: the service `s493` is not defined
          add this to a YAML file:\nservice:\n  name: s493
        error[undefined] f.yaml:1:6341: the service `s494` is not defined
          add this to a YAML file:\nservice:\n  name: s494
        error[undefined] f.yaml:1:6354: the service `s495` is not defined
          add this to a YAML file:\nservice:\n  name: s495
        error[undefined] f.yaml:1:6367: the service `s496` is not defined
          add this to a YAML file:\nservice:\n  name: s496
        error[undefined] f.yaml:1:6380: the service `s497` is not defined
          add this to a YAML file:\nservice:\n  name: s497
        error[undefined] f.yaml:1:6393: the service `s498` is not defined
          add this to a YAML file:\nservice:\n  name: s498
        error[undefined] f.yaml:1:6406: the service `s499` is not defined
          add this to a YAML file:\nservice:\n  name: s499
    "#]]
    .assert_eq(&files.map(|bytes| describe(&read_bytes(bytes))).concat());
}

#[test]
fn damaged_files_never_panic() {
    let sample = [
        include_str!("../../../examples/repo/services/api.yaml"),
        include_str!("../../../examples/repo/pipelines/ship.yaml"),
    ]
    .join("---\n");
    let pieces = [
        "\n", " ", ":", "- ", "[", "}", "&a ", "*a", "<<: ", "\t", "\"", "${{", "<+", "!", "\u{0}", "é", "---\n", "? ",
        "|", "~",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let with_errors = (0..600).filter(|_| {
        let mut bytes = sample.clone().into_bytes();
        for _ in 0..random.u8(1..4) {
            let at = random.usize(..bytes.len());
            bytes.splice(at..(at + random.usize(..12)).min(bytes.len()), pieces[random.usize(..pieces.len())].bytes());
        }
        describe(&read_bytes(bytes)).contains("error[syntax]")
    });
    assert!(with_errors.count() > 100);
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
