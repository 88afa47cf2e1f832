//! Holds the schema to the parser, in both directions.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

use serde_json::{Value, json};

use super::outline::{OUTLINE, Shape};
use super::schema;
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::yaml::{Node, Pair};
use crate::model::entities::files::file::read_entity;
use crate::model::entities::read::item::Item;
use crate::model::entities::{Kind, Problems, read_file};

thread_local! {
    /// Every key that the parser has looked for, by what it calls the map.
    pub static TAKEN: RefCell<BTreeMap<&'static str, BTreeSet<String>>> = RefCell::default();
}

/// Keys of a block that mean something only beside other keys.
struct Companions {
    block: &'static str,
    keys: &'static [&'static str],
    need: &'static [&'static str],
}

const COMPANIONS: [Companions; 3] = [
    Companions { block: "strategy", keys: &["include", "exclude", "node-name"], need: &["for"] },
    Companions { block: "manifest", keys: &["connector", "url", "version"], need: &["chart", "url"] },
    Companions { block: "step", keys: &["with"], need: &["uses"] },
];

/// Makes a document that has only `leaf`, under these keys.
fn nest(path: &[&str], leaf: &str) -> Value {
    path.iter().rev().fold(leaf.into(), |inner, key| json!({*key: inner}))
}

/// Makes a document with a plain value at `path`, beside whatever that key of that block needs.
fn plain_sample(block: &str, key: &str, path: &[&str]) -> Value {
    let mut sample = nest(path, "1");
    let parent = format!("/{}", path[..path.len() - 1].join("/"));
    for companions in COMPANIONS.iter().filter(|known| known.block == block && known.keys.contains(&key)) {
        for needed in companions.need {
            sample.pointer_mut(&parent).unwrap()[needed] = "1".into();
        }
    }
    sample
}

/// Makes a document for each key of the schema, and for each word that it offers.
fn samples() -> Vec<Value> {
    let mut samples = Vec::new();
    let mut seen_blocks = BTreeSet::new();
    let mut pending_blocks = VecDeque::from([("document", Vec::new())]);
    while let Some((block, block_path)) = pending_blocks.pop_front() {
        for (name, key) in &OUTLINE[block].keys {
            let key_path = [block_path.as_slice(), &[*name]].concat();
            let mut pending_shapes = shapes_at(key.shapes, &key_path);
            while let Some((shape, path)) = pending_shapes.pop() {
                match shape {
                    Shape::List(inner) => pending_shapes.extend(shapes_at(inner, &path)),
                    Shape::Map(inner) => pending_shapes.extend(shapes_at(inner, &[path, vec!["own"]].concat())),
                    Shape::Words(words) => samples.extend(words.iter().map(|word| nest(&path, word))),
                    Shape::TemplateName => samples.push(nest(&path, "httpStep")),
                    Shape::Text | Shape::Flag | Shape::Any => samples.push(plain_sample(block, name, &path)),
                    Shape::Block(inner) => {
                        if seen_blocks.insert(inner) {
                            pending_blocks.push_back((inner, path));
                        }
                    }
                }
            }
        }
    }
    samples
}

fn shapes_at<'a>(shapes: &'a str, path: &[&'a str]) -> Vec<(Shape<'a>, Vec<&'a str>)> {
    Shape::parse_all(shapes).into_iter().map(|shape| (shape, path.to_vec())).collect()
}

/// Tells whether the parser does not know a key or a word. The samples' filler, `1`, is no word of the schema.
fn is_about_unknown_name(problem: &Diagnostic) -> bool {
    problem.code == Code::UnknownKey || (problem.message.starts_with("unknown") && !problem.message.ends_with("`1`"))
}

#[test]
fn the_parser_and_the_schema_know_the_same_keys() {
    let mut faults = BTreeSet::new();
    for sample in samples() {
        let root = Node::from_json(&sample, &Default::default());
        let Pair { key, value, .. } = &root.pairs()[0];
        let problems = Problems::default();
        read_entity(Kind::of_root(key).unwrap(), value.clone(), "a", &problems);
        for problem in problems.take().into_iter().filter(is_about_unknown_name) {
            faults.insert(format!("{sample}: {}", problem.message));
        }
    }

    let taken = TAKEN.take();
    for (name, block) in OUTLINE.iter().filter(|(_, block)| !block.is_open) {
        let Some(label) = block.label else { continue };
        let Some(taken) = taken.get(label) else {
            faults.insert(format!("no sample reaches {name}"));
            continue;
        };
        for key in taken.iter().filter(|key| !block.takes(key)) {
            faults.insert(format!("{name} lacks {key}"));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// Lists the faults that the schema finds in the entities of a file.
fn faults(text: &str) -> Vec<String> {
    let mut schemas = boon::Schemas::new();
    let mut compiler = boon::Compiler::new();
    compiler.add_resource("belay.json", schema()).unwrap();
    let index = compiler.compile("belay.json", &mut schemas).unwrap();

    let mut faults = Vec::new();
    for document in crate::base::yaml::parse(&"a.yaml".into(), text) {
        let Some(root) = document.root else { continue };
        let value = Item::new(&root, &Problems::default()).json();
        if value.is_object()
            && let Err(error) = schemas.validate(&value, index)
        {
            faults.push(format!("{value}\n{error:#}"));
        }
    }
    faults
}

/// Lists the YAML blocks of the manual, and the entity files among the examples.
fn documented_yaml() -> Vec<String> {
    let mut documents = Vec::new();
    let folders = ["docs", "examples"].map(|folder| Path::new(env!("CARGO_MANIFEST_DIR")).join(folder));
    for file in folders.iter().flat_map(ignore::Walk::new).flatten().filter(|entry| entry.path().is_file()) {
        let name = file.file_name().to_string_lossy();
        let text = std::fs::read_to_string(file.path()).unwrap_or_default();
        for rest in text.split("```yaml\n").skip(1) {
            if let Some((block, _)) = rest.split_once("```") {
                documents.push(block.to_owned());
            }
        }
        if name.ends_with(".yaml") && read_file(&name, text.as_bytes()).documents.iter().any(|found| found.certain) {
            documents.push(text);
        }
    }
    documents
}

#[test]
fn the_manual_and_the_examples_fit_the_schema_and_mistakes_do_not() {
    let documents = documented_yaml();
    assert!(documents.len() > 30);
    assert_eq!(faults(&documents.join("\n---\n")), [""; 0]);
    let mistakes = [
        "pipeline: {stagse: []}",
        "pipeline: {stages: [{steps: [{run: a, timeout: [1]}]}]}",
        "service: {name: a, varaibles: {}}",
    ];
    assert_eq!(faults(&mistakes.join("\n---\n")).len(), mistakes.len());
}
