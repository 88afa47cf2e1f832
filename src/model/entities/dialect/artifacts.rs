//! Converts a service's artifacts to `{primary, sidecars}`, each with a whole image address.

use serde_json::json;

use super::{is_hole, warn};
use crate::base::diagnostic::Hint;
use crate::base::expr::{quote, term};
use crate::base::yaml::Node;
use crate::model::entities::Problems;
use crate::model::entities::read::item::Item;

/// Accepts a list of `sources` with the id of the primary one, in v0's form or v1's.
pub fn convert(artifacts: &mut Node, problems: &Problems) {
    // v0 has the sources under `primary`, and v1 has them beside it.
    if artifacts.get("primary").is_some_and(|primary| primary.has(&["sources", "primaryArtifactRef"]))
        && let Some(mut primary) = artifacts.take("primary")
    {
        primary.rename("primaryArtifactRef", "primary");
        artifacts.absorb(primary);
    }
    for sidecar in artifacts.items_of("sidecars") {
        sidecar.lift("sidecar");
    }
    if artifacts.has(&["sources"]) {
        split_sources(artifacts, problems);
    }

    for primary in artifacts.items_of("primary") {
        assemble_image(primary, problems);
    }
    if let Some(sidecars) = artifacts.get_mut("sidecars") {
        let sidecars =
            if sidecars.is_map() { sidecars.children_mut() } else { sidecars.items_mut().iter_mut().collect() };
        for sidecar in sidecars {
            assemble_image(sidecar, problems);
        }
    }
}

/// Divides `sources` into the sidecars and the primary artifact.
fn split_sources(artifacts: &mut Node, problems: &Problems) {
    let choice = artifacts.take("primary");
    let chosen_id = choice.as_ref().filter(|id| !id.has_expression()).and_then(Node::text);
    let sources = artifacts.take("sources").map(|sources| sources.items().to_vec()).unwrap_or_default();

    let mut candidates = Vec::new();
    let mut sidecars = Vec::new();
    for mut source in sources.into_iter().filter(Node::is_map) {
        let is_sidecar = match source.take("sidecar") {
            Some(flag) => flag.is("true"),
            // An overlay does not repeat that a source is a sidecar, nor what its image is.
            None => chosen_id.is_some_and(|id| source.id() != Some(id)) && source.has(&["with"]) && !has_image(&source),
        };
        if is_sidecar {
            sidecars.push(source);
        } else {
            candidates.push(source);
        }
    }
    if !sidecars.is_empty() {
        artifacts.set("sidecars", Node::list(sidecars, &artifacts.at));
    }
    artifacts.set("primary", choose_primary(choice, candidates, problems));
}

fn has_image(source: &Node) -> bool {
    let places = [Some(source), source.get("spec"), source.get("with")];
    places.into_iter().flatten().any(|place| place.has(&["image", "imagePath", "repository", "package"]))
}

/// Picks the source that `choice` names. Without a real choice, the first source is the primary one.
fn choose_primary(choice: Option<Node>, mut sources: Vec<Node>, problems: &Problems) -> Option<Node> {
    if sources.is_empty() {
        return None;
    }
    let mut ids = Vec::new();
    for source in &mut sources {
        ids.push(source.id().unwrap_or_default().to_owned());
        source.discard(&["id", "identifier", "name"]);
    }
    let choice = match choice {
        Some(choice) if sources.len() > 1 || !choice.has_expression() => choice,
        _ => return sources.into_iter().next(),
    };

    if let Some(index) = ids.iter().position(|id| choice.text() == Some(id)) {
        let mut source = sources.swap_remove(index);
        // A source without an image is an overlay's, which passes its choice on to the service.
        if !has_image(&source) {
            source.set("source", choice);
        }
        return Some(source);
    }
    if !choice.has_expression() {
        let name = choice.text().unwrap_or_default();
        let hint = Hint::choose_from(name, ids.iter().map(String::as_str));
        return Item::new(&choice, problems).invalid(format!("there is no source `{name}`"), hint);
    }
    for source in &mut sources {
        assemble_image(source, problems);
    }
    Some(RunTimeChoice { choice: &choice, ids: &ids, sources: &sources }.artifact())
}

/// A primary artifact whose source a run chooses.
struct RunTimeChoice<'a> {
    choice: &'a Node,
    ids: &'a [String],
    sources: &'a [Node],
}

impl RunTimeChoice<'_> {
    /// Makes an artifact whose image and tag look their values up by the id of the chosen source.
    fn artifact(&self) -> Node {
        let source = if is_hole(self.choice) {
            let hole = self.choice.text().unwrap_or_default();
            self.choice.with_text(format!("{hole}.allowedValues({})", self.ids.join(",")))
        } else {
            self.choice.clone()
        };
        let mut given = Node::map([], &self.choice.at);
        let mut artifact = Node::map([], &self.choice.at);
        artifact.set("image", self.field("image", "imagePath", &mut given));
        artifact.set("tag", self.field("tag", "version", &mut given));
        artifact.set("source", source);
        artifact.set("x-given", given);
        artifact
    }

    /// Makes one field. If only some of the sources leave it to the run, their `<+input>` is put in `given`.
    fn field(&self, key: &str, other_spelling: &str, given: &mut Node) -> Option<Node> {
        let values: Vec<Option<&Node>> =
            self.sources.iter().map(|source| source.get(key).or(source.get(other_spelling))).collect();
        let first_hole = values.iter().flatten().find(|value| is_hole(value)).map(|hole| Node::clone(hole));
        if values.iter().all(|value| value.is_some_and(is_hole)) {
            return first_hole;
        }
        given.set(key, first_hole);

        let mut entries = Vec::new();
        for (id, value) in self.ids.iter().zip(values) {
            let expression = if value.is_some_and(is_hole) {
                format!("artifacts.primary.given_{key}")
            } else {
                term(&json!(value.and_then(Node::text).unwrap_or_default()))
            };
            entries.push(format!("{}: {expression}", quote(id)));
        }
        Some(self.choice.with_text(format!("${{{{ {{{} }}[artifacts.primary.source] }}}}", entries.join(", "))))
    }
}

/// Puts together the image address for a cloud's registry, which Harness has in parts.
fn assemble_image(artifact: &mut Node, problems: &Problems) {
    artifact.lift("spec");
    artifact.lift("with");
    let Some(type_node) = artifact.get("type").or(artifact.get("uses")).cloned() else { return };
    let type_name = type_node.text().unwrap_or_default();
    let Some(registry) = CloudRegistry::named(type_name) else { return };
    if artifact.has(&["image"]) {
        return;
    }

    let address = registry.image_address(artifact);
    let path = artifact.take("imagePath");
    if address.is_none() && path.is_some() {
        let message = format!("belay does not support asking `{type_name}` for its address, so this image has none");
        warn(&type_node, message, "write the whole address under `image`", problems);
    }
    artifact.discard(&["connectorRef"]);
    artifact.set("image", address.map(|address| type_node.with_text(address)).or(path));
}

#[derive(Clone, Copy)]
enum CloudRegistry {
    Ecr,
    Gcr,
    Acr,
    GoogleArtifactRegistry,
}

impl CloudRegistry {
    fn named(name: &str) -> Option<Self> {
        match name {
            "Ecr" => Some(Self::Ecr),
            "Gcr" => Some(Self::Gcr),
            "Acr" => Some(Self::Acr),
            "GoogleArtifactRegistry" => Some(Self::GoogleArtifactRegistry),
            _ => None,
        }
    }

    /// Returns `None` if a part of the address is missing, or is left to the run.
    fn image_address(self, artifact: &Node) -> Option<String> {
        let part = |key: &str| artifact.get(key).filter(|part| !is_hole(part))?.text();
        Some(match self {
            Self::Ecr => {
                format!("{}.dkr.ecr.{}.amazonaws.com/{}", part("registryId")?, part("region")?, part("imagePath")?)
            }
            Self::Gcr => format!("{}/{}", part("registryHostname")?, part("imagePath")?),
            Self::Acr => format!("{}/{}", part("registry")?, part("repository")?),
            Self::GoogleArtifactRegistry => {
                let host = format!("{}-docker.pkg.dev", part("region")?);
                format!("{host}/{}/{}/{}", part("project")?, part("repositoryName")?, part("package")?)
            }
        })
    }
}
