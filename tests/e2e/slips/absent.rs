//! Files that are not there, or are not what they stand for.

use super::{diagnostics, validate};
use crate::support::*;

const POINTER: &str = "version https://git-lfs.github.com/spec/v1
oid sha256:abababababababababababababababababababababababababababababababab
size 52000";
const ENCRYPTED: &str = "user: shop
password: ENC[AES256_GCM,data:c2VjcmV0,iv:aXY=,tag:dGFn,type:str]
sops:
  mac: ENC[AES256_GCM,data:bWFj,iv:aXY=,tag:dGFn,type:str]
  version: 3.9.0";
const CONFIG_MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {a: '{{ .Values.password }}'}";

/// A service with these keys, and a stage with these.
fn deployment(service: &str, stage: &str) -> String {
    format!(
        "#- app.yaml\nservice: {{name: api, {service}}}\n---\npipeline: {{on: push, stages: [{{service: api, {stage}}}]}}\n"
    )
}

#[test]
fn an_lfs_pointer_is_never_deployed_by_a_script() {
    let files = format!(
        "#- .gitattributes\n*.png filter=lfs -text\n#- web/logo.png\n{POINTER}\n#- ship.sh\n#!/bin/sh\nls web/"
    );
    let uses = [
        ("config_files: [web/logo.png]", "note ran"),
        ("paths: [web]", "note ran"),
        ("variables: {}", "note web/logo.png"),
        ("variables: {}", "note ran && ./ship.sh"),
    ];
    for (service, script) in uses {
        let sandbox = Sandbox::with(&(deployment(service, &format!("steps: [{script}]")) + &files));
        assert_has(&sandbox.once(&[]).failed(), "`web/logo.png` is a Git LFS pointer");
        assert_eq!(sandbox.journal(), [""; 0]);
    }

    let unused = Sandbox::with(&(deployment("variables: {}", "steps: [note ran]") + &files));
    unused.once(&[]).ok();
    assert_eq!(unused.journal(), ["ran"]);
}

#[test]
fn an_lfs_pointer_in_a_kustomization_is_an_error() {
    let files = format!(
        "#- k8s/logo.png\n{POINTER}\n#- k8s/kustomization.yaml\nconfigMapGenerator: [{{name: a, files: [logo.png]}}]"
    );
    let found = validate(&(deployment("manifests: [k8s]", "name: deploy") + &files));
    assert_eq!(found, ["error k8s/logo.png:1 `k8s/logo.png` is a Git LFS pointer, not its content"]);
}

#[test]
fn scripts_do_not_run_without_a_submodule_unless_it_is_excluded() {
    let sandbox = Sandbox::with(&deployment("variables: {}", "steps: [note ran]"));
    sandbox.shell(
        "mkdir vendor && git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),vendor && git commit -qm sub",
    );
    assert_has(&sandbox.once(&[]).failed(), "the submodule `vendor` is not available");
    assert_eq!(sandbox.journal(), [""; 0]);

    sandbox.commit("#- belay.yaml\nexclude: [vendor]");
    sandbox.once(&[]).ok();
    assert_eq!(sandbox.journal(), ["ran"]);

    sandbox.commit(&deployment("variables: {}", "steps: [note vendor/lib]"));
    assert_has(&sandbox.once(&[]).failed(), "the submodule `vendor` is not available");
    assert_eq!(sandbox.journal(), ["ran"]);
}

#[test]
fn sops_ciphertext_is_never_rendered() {
    let app = deployment("manifests: [k8s, {type: values, paths: [secret.yaml]}]", "name: deploy");
    let sandbox = Sandbox::with(&format!("{app}#- k8s/map.yaml\n{CONFIG_MAP}\n#- secret.yaml\n{ENCRYPTED}"));
    let error = "error secret.yaml:2 `secret.yaml` is encrypted with SOPS, which belay does not decrypt";
    assert_eq!(diagnostics(&sandbox), [error]);
    assert_has(&sandbox.belay(&["render", "api", "default"]).failed(), "encrypted with SOPS");
}

#[test]
fn an_encrypted_config_file_is_only_for_a_script_that_decrypts_it() {
    let validate_script = |script: &str| {
        let app = deployment("config_files: [secret.yaml]", &format!("steps: [{script}]"));
        validate(&format!("{app}#- secret.yaml\n{ENCRYPTED}"))
    };
    assert_has(&validate_script("cat $BELAY_CONFIG_DIR/secret.yaml").concat(), "error secret.yaml:2 ");
    assert_eq!(validate_script("sops -d $BELAY_CONFIG_DIR/secret.yaml"), [""; 0]);
}

#[test]
fn validate_warns_of_a_script_that_is_missing_or_not_executable() {
    let validate_script = |script: &str| {
        let files = "#- bin/good.sh\n#!/bin/sh\n#- bin/plain.sh\necho";
        validate(&(deployment("variables: {}", &format!("steps: ['{script}']")) + files))
    };
    assert_eq!(validate_script("bin/god.sh now"), ["warning app.yaml:3 `bin/god.sh` names no file in the repository"]);
    assert_eq!(
        validate_script("bin/good.sh && bash gone.sh"),
        ["warning app.yaml:3 `gone.sh` names no file in the repository"]
    );
    assert_eq!(
        validate_script("A=1 ./bin/plain.sh"),
        ["warning app.yaml:3 `./bin/plain.sh` is not executable, so this step will fail"]
    );

    let sound = [
        "bin/good.sh",
        "sh bin/plain.sh",
        "chmod +x bin/*; bin/plain.sh",
        "cd bin && ./good.sh",
        "make && ./out/app",
        "echo true > made.sh; sh made.sh",
        "/usr/bin/env",
    ];
    for script in sound {
        assert_eq!(validate_script(script), [""; 0], "{script}");
    }
}
