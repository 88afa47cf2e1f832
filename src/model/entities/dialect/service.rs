//! Converts services, and the manifests and config files that environments override.

use super::{artifacts, variables, warn};
use crate::base::yaml::Node;
use crate::model::entities::Problems;

pub fn service(node: &mut Node, problems: &Problems) {
    node.lift("serviceDefinition");
    node.lift("spec");
    node.lift("with");
    if let Some(flag) = node.take("gitOpsEnabled")
        && flag.is("true")
    {
        warn(&flag, "belay does not support Harness GitOps, and ignores it".to_owned(), "remove it", problems);
    }
    layer(node, problems);
}

/// Converts the parts that a service has and that an environment may override.
pub fn layer(node: &mut Node, problems: &Problems) {
    variables(node);
    if let Some(manifests) = node.get_mut("manifests")
        && let Some(sources) = manifests.get("sources")
    {
        *manifests = sources.clone();
    }
    for (list, wrapper) in [("manifests", "manifest"), ("config_files", "configFile")] {
        for item in node.items_of(list) {
            item.lift(wrapper);
            stored_files(item, problems);
            for key in ["spec", "with"] {
                for spec in item.items_of(key) {
                    stored_files(spec, problems);
                }
            }
        }
    }
    if let Some(written) = node.get_mut("artifacts") {
        artifacts::convert(written, problems);
    }
}

/// Returns a path relative to the repository. Harness's may start with `/`, and those of its file store with a scope.
pub fn local(path: &Node) -> &str {
    let text = path.text().unwrap_or_default();
    let unscoped = text.strip_prefix("account:").or_else(|| text.strip_prefix("org:")).unwrap_or(text);
    unscoped.trim_start_matches('/')
}

fn make_local(paths: &mut [Node]) {
    for path in paths {
        if path.text().is_some() {
            *path = path.with_text(local(path));
        }
    }
}

/// Flattens the `store` of a manifest or config file, and makes its paths relative to the repository.
fn stored_files(spec: &mut Node, problems: &Problems) {
    if !spec.has(&["store"]) {
        return;
    }
    make_local(spec.items_of("valuesPaths"));
    make_local(spec.items_of("values"));
    let kustomize_overlay = spec.take_at(&["overlayConfiguration", "kustomizeYamlFolderPath"]);

    let store = spec.entry("store");
    // Inside `with`, `type` is the kind of Git ref, and would clash with the type of the store.
    for with in store.items_of("with") {
        with.discard(&["type"]);
    }
    store.lift("spec");
    store.lift("with");
    for key in ["paths", "path", "files", "folderPath"] {
        make_local(store.items_of(key));
    }
    if let Some(overlay) = kustomize_overlay
        && let Some(folder) = store.get_mut("folderPath")
    {
        *folder = overlay.with_text(format!("{}/{}", local(folder).trim_end_matches('/'), local(&overlay)));
    }
    let registry = store.take_at(&["config", "spec"]);
    store.absorb(registry);

    // Harness ignores values that are named a level too deep. Deploying without them is never what was meant.
    if let Some(mut values) = store.take("valuesPaths") {
        let message = "`valuesPaths` belongs beside `store`, and belay reads it as if it were there";
        warn(&values, message.to_owned(), "line it up with `store`", problems);
        make_local(values.items_mut());
        spec.absorb(values.under("valuesPaths"));
    }
}
