//! The repository that most tests start from.

/// Returns the files of a service `api` at a tag, and of a pipeline `ship` that deploys it to `default` on each push.
///
/// The pipeline's script notes the tag in the journal. If the tag contains `slow`, the script then waits for
/// `sandbox.open(tag)`. If the tag contains `bad`, it fails.
pub fn app(tag: &str) -> String {
    format!(
        "#- api.yaml
service:
  name: api
  artifacts: {{primary: {{type: docker, spec: {{image: shop/api, tag: {tag}}}}}}}
#- ship.yaml
pipeline:
  on: push
  service: api
  stages:
    - steps:
        - run: |
            tag=${{{{ artifacts.primary.tag }}}}
            note \"$tag\"
            case $tag in *slow*) hold \"$tag\" ;; esac
            case $tag in *bad*) exit 3 ;; esac
"
    )
}
