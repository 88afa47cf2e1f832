//! New artifacts, in a real registry.

use reqwest::blocking::RequestBuilder;
use sha2::Digest;

use crate::http::*;
use crate::support::*;

pub const PASSWORD: &str = "a-long-password";

/// Pushes an image without layers under each tag, as the user `ci`.
pub fn push_image(image: &str, tags: impl IntoIterator<Item = impl std::fmt::Display>) {
    let (host, name) = image.split_once('/').unwrap();
    let base = reqwest::Url::parse(&format!("http://{host}/v2/{name}/")).unwrap();
    let send =
        |request: RequestBuilder| request.basic_auth("ci", Some(PASSWORD)).send().unwrap().error_for_status().unwrap();

    let config = r#"{"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": []}}"#;
    let digest: String = sha2::Sha256::digest(config).iter().map(|byte| format!("{byte:02x}")).collect();
    let digest = format!("sha256:{digest}");
    let upload = send(client().post(base.join("blobs/uploads/").unwrap()));
    let upload = base.join(upload.headers()["location"].to_str().unwrap()).unwrap();
    send(client().put(upload).query(&[("digest", &digest)]).body(config));

    let media_type = "application/vnd.oci.image.manifest.v1+json";
    let config = serde_json::json!({ "mediaType": "application/vnd.oci.image.config.v1+json", "digest": digest, "size": config.len() });
    let manifest = serde_json::json!({ "schemaVersion": 2, "mediaType": media_type, "config": config, "layers": [] });
    for tag in tags {
        let url = base.join(&format!("manifests/{tag}")).unwrap();
        send(client().put(url).header("content-type", media_type).body(manifest.to_string()));
    }
}

/// Returns a pipeline that deploys each new tag of an image. `wanted` is the trigger's keys that choose the tags.
pub fn follower(image: &str, wanted: &str) -> String {
    format!(
        "#- follow.yaml
pipeline:
  on:
    artifact:
      image: {image}
      {wanted}
      interval: 100ms
      insecure: true
      user: ci
      secret: registry
      inputs: {{version: '${{{{ trigger.artifact.tag }}}}'}}
  inputs: {{version: {{required: true}}}}
  service: {{name: api, artifacts: {{primary: {{image: shop/api, tag: '${{{{ inputs.version }}}}'}}}}}}
  stages: [{{steps: ['note ${{{{ artifacts.primary.tag }}}}']}}]"
    )
}

/// Starts a daemon, and waits until it has listed the registry's tags once.
///
/// Nothing reports a listing. So the daemon starts with a wrong password, and its problem clears with the first one.
pub fn serve_and_list(sandbox: &Sandbox) -> Daemon {
    sandbox.shell_in("", "mkdir -p secrets; echo wrong > secrets/registry");
    let daemon = sandbox.serve(&["--secrets-dir", "../secrets"]);
    assert_has(&sandbox.wait_for_problem("cannot list its tags").to_string(), "401");
    sandbox.shell_in("", &format!("echo {PASSWORD} > secrets/registry"));
    sandbox.wait_for_status("the first listing", |status| status["diagnostics"][0].is_null());
    daemon
}

#[test]
#[ignore = "needs docker-registry and htpasswd"]
fn the_highest_new_tag_in_range_is_deployed_once() {
    let sandbox = Sandbox::new();
    let host = format!("127.0.0.1:{}", free_port());
    sandbox.shell_in("", &format!("htpasswd -Bbc users ci {PASSWORD}"));
    let settings = serde_json::json!({
        "version": "0.1",
        "log": { "level": "error", "accesslog": { "disabled": true } },
        "storage": { "inmemory": {} },
        "http": { "addr": host },
        "auth": { "htpasswd": { "realm": "tests", "path": sandbox.text("users") } },
    });
    std::fs::write(sandbox.path("registry.yaml"), settings.to_string()).unwrap();
    let _registry = sandbox.spawn(sandbox.command("docker-registry").args(["serve", &sandbox.text("registry.yaml")]));
    wait_until_served(&format!("http://{host}/v2/"));
    let image = format!("{host}/shop/api");
    push_image(&image, ["1.0.0"]);

    let only_stable = follower(&image, "semver: ^1\n      if: trigger.artifact.tag != '1.99.0'");
    sandbox.commit(&only_stable);
    let daemon = serve_and_list(&sandbox);
    push_image(&image, ["latest", "2.0.0", "1.99.0", "1.1.0"]);
    sandbox.wait_for_notes(1);
    sandbox.settle();
    drop(daemon);

    // Of the tags that are pushed while the daemon is down, only the highest is deployed.
    push_image(&image, ["1.9.0", "1.10.0"]);
    let _daemon = serve_and_list(&sandbox);
    sandbox.settle();
    assert_eq!(sandbox.journal(), ["1.1.0", "1.10.0"]);
}
