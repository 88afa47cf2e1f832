//! Services, and the manifests and config files that environments override.

use serde_json::json;

use super::{is_hole, variables, warn};
use crate::base::expr::{quote, term};
use crate::base::yaml::Node;
use crate::model::entities::Problems;

pub fn service(node: &mut Node, problems: &Problems) {
    node.lift("serviceDefinition");
    node.lift("spec");
    node.lift("with");
    node.take("gitOpsEnabled").filter(|flag| flag.is("true")).inspect(|flag| {
        warn(flag, "belay does not support Harness GitOps, and ignores it".to_owned(), "remove it", problems)
    });
    layer(node, problems);
}

pub fn layer(node: &mut Node, problems: &Problems) {
    variables(node);
    if let Some(manifests) = node.get_mut("manifests").filter(|manifests| manifests.has(&["sources"])) {
        *manifests = manifests.entry("sources").clone();
    }
    for (list, wrapper) in [("manifests", "manifest"), ("config_files", "configFile")] {
        for item in node.items_of(list) {
            item.lift(wrapper);
            stored(item, problems);
            for key in ["spec", "with"] {
                for spec in item.items_of(key) {
                    stored(spec, problems);
                }
            }
        }
    }
    if let Some(artifacts) = node.get_mut("artifacts") {
        self::artifacts(artifacts, problems);
    }
}

/// Harness's paths may start with `/`, and those of its own file store with a scope.
pub fn local(path: &Node) -> &str {
    let text = path.text().unwrap_or_default();
    ["account:", "org:"].iter().find_map(|scope| text.strip_prefix(scope)).unwrap_or(text).trim_start_matches('/')
}

fn stored(spec: &mut Node, problems: &Problems) {
    if !spec.has(&["store"]) {
        return;
    }
    let relative = |paths: &mut [Node]| {
        paths.iter_mut().filter(|path| path.text().is_some()).for_each(|path| *path = path.saying(local(path)));
    };
    ["valuesPaths", "values"].into_iter().for_each(|key| relative(spec.items_of(key)));
    let overlay = spec.take_at(&["overlayConfiguration", "kustomizeYamlFolderPath"]);
    let store = spec.entry("store");
    // Inside `with`, that word is the kind of ref.
    store.items_of("with").iter_mut().for_each(|with| with.discard(&["type"]));
    ["spec", "with"].into_iter().for_each(|key| store.lift(key));
    ["paths", "path", "files", "folderPath"].into_iter().for_each(|key| relative(store.items_of(key)));
    if let Some((folder, overlay)) = store.get_mut("folderPath").zip(overlay) {
        *folder = overlay.saying(format!("{}/{}", local(folder).trim_end_matches('/'), local(&overlay)));
    }
    let registry = store.take_at(&["config", "spec"]);
    store.absorb(registry);
    // Harness passes over values that are named a level too deep. Deploying without them is never what was meant.
    if let Some(mut values) = store.take("valuesPaths") {
        let message = "`valuesPaths` belongs beside `store`, and belay reads it as if it were there";
        warn(&values, message.to_owned(), "line it up with `store`", problems);
        relative(values.items_mut());
        spec.absorb(values.under("valuesPaths"));
    }
}

/// Takes `sources` with the id of the primary one, in v0's form or v1's.
fn artifacts(node: &mut Node, problems: &Problems) {
    if let Some(mut primary) = node
        .get("primary")
        .is_some_and(|one| one.has(&["sources", "primaryArtifactRef"]))
        .then(|| node.take("primary"))
        .flatten()
    {
        primary.rename("primaryArtifactRef", "primary");
        node.absorb(primary);
    }
    node.items_of("sidecars").iter_mut().for_each(|sidecar| sidecar.lift("sidecar"));
    if node.has(&["sources"]) {
        let (chosen, mut sources) =
            (node.take("primary"), node.take("sources").map(|all| all.items().to_vec()).unwrap_or_default());
        sources.retain(Node::is_map);
        // An overlay does not repeat that a source is a sidecar, nor what its image is.
        let named = chosen.as_ref().filter(|id| !id.has_expression()).and_then(Node::text);
        let is_beside = |source: &Node| {
            named.is_some_and(|id| source.id() != Some(id)) && source.has(&["with"]) && !has_image(source)
        };
        let is_sidecar =
            |source: &mut Node| source.take("sidecar").map_or_else(|| is_beside(source), |flag| flag.is("true"));
        let sidecars = Vec::from_iter(sources.extract_if(.., is_sidecar));
        node.set("sidecars", (!sidecars.is_empty()).then(|| Node::list(sidecars, &node.at)));
        node.set("primary", primary(chosen, sources, problems));
    }
    node.items_of("primary").iter_mut().for_each(|primary| image(primary, problems));
    match node.get_mut("sidecars") {
        Some(named) if named.is_map() => named.pairs_mut().iter_mut().for_each(|pair| image(&mut pair.value, problems)),
        _ => node.items_of("sidecars").iter_mut().for_each(|sidecar| image(sidecar, problems)),
    }
}

fn has_image(source: &Node) -> bool {
    let parts = [Some(source), source.get("spec"), source.get("with")];
    parts.into_iter().flatten().any(|part| part.has(&["image", "imagePath", "repository", "package"]))
}

fn primary(chosen: Option<Node>, mut sources: Vec<Node>, problems: &Problems) -> Option<Node> {
    let ids = Vec::from_iter(sources.iter().map(|source| source.id().unwrap_or_default().to_owned()));
    sources.iter_mut().for_each(|source| source.discard(&["id", "identifier", "name"]));
    let Some(chosen) = chosen.filter(|chosen| !sources.is_empty() && (sources.len() > 1 || !chosen.has_expression()))
    else {
        return sources.into_iter().next();
    };
    if let Some(place) = ids.iter().position(|id| chosen.text() == Some(id)) {
        let mut source = sources.swap_remove(place);
        source.set("source", (!has_image(&source)).then_some(chosen));
        return Some(source);
    }
    let item = crate::model::entities::item::Item::new(&chosen, problems);
    let (name, known) = (chosen.text().unwrap_or_default(), ids.iter().map(String::as_str));
    if !chosen.has_expression() {
        return item.invalid(format!("there is no source `{name}`"), crate::base::diagnostic::suggest(name, known));
    }
    // A run chooses, so each field looks its value up by the source's id.
    sources.iter_mut().for_each(|source| image(source, problems));
    let mut given = Node::map([], &chosen.at);
    let mut field = |keys: [&str; 2]| {
        let of = |source: &Node| keys.iter().find_map(|key| source.get(key).cloned());
        let hole = sources.iter().filter_map(of).find(is_hole);
        if sources.iter().all(|source| of(source).is_some_and(|value| is_hole(&value))) {
            return hole;
        }
        given.set(keys[0], hole);
        let value = |source| match of(source) {
            Some(value) if is_hole(&value) => format!("artifacts.primary.given_{}", keys[0]),
            value => term(&json!(value.as_ref().and_then(Node::text).unwrap_or_default())),
        };
        let values = ids.iter().zip(&sources).map(|(id, source)| format!("{}: {}", quote(id), value(source)));
        Some(chosen.saying(format!("${{{{ {{{} }}[artifacts.primary.source] }}}}", Vec::from_iter(values).join(", "))))
    };
    let source = if is_hole(&chosen) {
        chosen.saying(format!("{name}.allowedValues({})", ids.join(",")))
    } else {
        chosen.clone()
    };
    let fields =
        [("image", field(["image", "imagePath"])), ("tag", field(["tag", "version"])), ("source", Some(source))];
    Some(Node::map(fields.into_iter().chain([("x-given", Some(given))]), &chosen.at))
}

/// Puts together the image of a cloud's registry, which Harness has in parts.
fn image(artifact: &mut Node, problems: &Problems) {
    ["spec", "with"].into_iter().for_each(|key| artifact.lift(key));
    let Some(kind) = artifact.get("type").or(artifact.get("uses")).cloned() else { return };
    let part = |key: &str| artifact.get(key).filter(|part| !is_hole(part))?.text();
    let whole = match kind.text().unwrap_or_default() {
        _ if artifact.has(&["image"]) => return,
        "Ecr" => (|| {
            Some(format!("{}.dkr.ecr.{}.amazonaws.com/{}", part("registryId")?, part("region")?, part("imagePath")?))
        })(),
        "Gcr" => (|| Some(format!("{}/{}", part("registryHostname")?, part("imagePath")?)))(),
        "Acr" => (|| Some(format!("{}/{}", part("registry")?, part("repository")?)))(),
        "GoogleArtifactRegistry" => (|| {
            Some(format!(
                "{}-docker.pkg.dev/{}/{}/{}",
                part("region")?,
                part("project")?,
                part("repositoryName")?,
                part("package")?
            ))
        })(),
        _ => return,
    };
    let path = artifact.take("imagePath");
    if whole.is_none() && path.is_some() {
        let message = format!(
            "belay does not support asking `{}` for its address, so this image has none",
            kind.text().unwrap_or_default()
        );
        warn(&kind, message, "write the whole address under `image`", problems);
    }
    artifact.discard(&["connectorRef"]);
    artifact.set("image", whole.map(|whole| kind.saying(whole)).or(path));
}
