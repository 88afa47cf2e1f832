//! Holds the schema to the parser, in both directions.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

use serde_json::{Value, json};

use super::{choices, outline, schema};
use crate::base::diagnostic::Code;
use crate::base::yaml::{Node, Pair};
use crate::model::entities::files::file::read_entity;
use crate::model::entities::read::item::{Item, same_key};
use crate::model::entities::{Kind, Problems, read_file};

thread_local! {
    /// Every key that the parser has looked for, by what it calls the map.
    pub static TAKEN: RefCell<BTreeMap<&'static str, BTreeSet<String>>> = RefCell::default();
}

/// Keys of a block that mean something only beside another.
const COMPANIONS: [(&str, &[&str], &[&str]); 3] = [
    ("strategy", &["include", "exclude", "node-name"], &["for"]),
    ("manifest", &["connector", "url", "version"], &["chart", "url"]),
    ("step", &["with"], &["uses"]),
];

/// Makes a document for each key of the schema, and for each word that it offers.
fn samples() -> Vec<Value> {
    let (outline, mut samples) = (outline(), Vec::new());
    let (mut pending, mut seen) = (VecDeque::from([("document", Vec::new())]), BTreeSet::new());
    while let Some((name, path)) = pending.pop_front() {
        for (key, (written, _)) in &outline[name].1.keys {
            let mut shapes = Vec::from_iter(choices(written).map(|shape| (shape, [path.clone(), vec![*key]].concat())));
            while let Some((shape, path)) = shapes.pop() {
                let put = |leaf: Value| path.iter().rev().fold(leaf, |inner, key| json!({*key: inner}));
                match shape.split_at(1) {
                    ("[", rest) => shapes.extend(choices(&rest[..rest.len() - 1]).map(|inner| (inner, path.clone()))),
                    ("{", rest) => shapes.push((&rest[..rest.len() - 1], [path, vec!["own"]].concat())),
                    ("=", words) => {
                        samples.extend(words.split('/').map(|word| put(word.replace("TEMPLATES", "httpStep").into())))
                    }
                    _ if outline.contains_key(shape) => pending.extend(seen.insert(shape).then_some((shape, path))),
                    _ => {
                        let (mut sample, parent) = (put("1".into()), format!("/{}", path[..path.len() - 1].join("/")));
                        let needed = COMPANIONS
                            .iter()
                            .find(|(block, ..)| *block == name)
                            .filter(|(_, keys, _)| keys.contains(key));
                        needed
                            .into_iter()
                            .flat_map(|(.., others)| *others)
                            .for_each(|other| sample.pointer_mut(&parent).unwrap()[other] = "1".into());
                        samples.push(sample);
                    }
                }
            }
        }
    }
    samples
}

#[test]
fn the_parser_and_the_schema_know_the_same_keys() {
    let mut faults = BTreeSet::new();
    for sample in samples() {
        let (root, problems) = (Node::from_json(&sample, &Default::default()), Problems::default());
        let Pair { key, value, .. } = &root.pairs()[0];
        read_entity(Kind::of_root(key).unwrap(), value.clone(), "a", &problems);
        let unknown = problems.take().into_iter().filter(|found| {
            found.code == Code::UnknownKey || found.message.starts_with("unknown") && !found.message.ends_with("`1`")
        });
        faults.extend(unknown.map(|found| format!("{sample}: {}", found.message)));
    }
    let taken = TAKEN.take();
    for (name, (what, block)) in outline().iter().filter(|(_, (what, block))| what.is_some() && !block.is_open) {
        let Some(taken) = taken.get(what.unwrap()) else {
            faults.insert(format!("no sample reaches {name}"));
            continue;
        };
        let lacking =
            taken.iter().filter(|key| !block.keys.keys().chain(&block.others).any(|known| same_key(known, key)));
        faults.extend(
            lacking.cloned().reduce(|all, key| format!("{all} {key}")).map(|keys| format!("{name} lacks {keys}")),
        );
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// Lists the faults that the schema finds in the entities of a file.
fn faults(text: &str) -> Vec<String> {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.add_resource("belay.json", schema()).unwrap();
    let index = compiler.compile("belay.json", &mut schemas).unwrap();
    let roots = crate::base::yaml::parse(&"a.yaml".into(), text).into_iter().filter_map(|document| document.root);
    let values = roots.map(|root| Item::new(&root, &Default::default()).json()).filter(Value::is_object);
    values
        .filter_map(|value| schemas.validate(&value, index).err().map(|error| format!("{value}\n{error:#}")))
        .collect()
}

#[test]
fn the_manual_and_the_examples_fit_the_schema_and_mistakes_do_not() {
    let mut documents = Vec::new();
    let folders = ["docs", "examples"].map(|folder| Path::new(env!("CARGO_MANIFEST_DIR")).join(folder));
    for file in folders.iter().flat_map(ignore::Walk::new).flatten().filter(|entry| entry.path().is_file()) {
        let (name, text) =
            (file.file_name().to_string_lossy(), std::fs::read_to_string(file.path()).unwrap_or_default());
        documents
            .extend(text.split("```yaml\n").skip(1).filter_map(|block| Some(block.split_once("```")?.0.to_owned())));
        let holds_entities =
            name.ends_with(".yaml") && read_file(&name, text.as_bytes()).documents.iter().any(|found| found.certain);
        documents.extend(holds_entities.then_some(text));
    }
    assert!(documents.len() > 30);
    assert_eq!(faults(&documents.join("\n---\n")), [""; 0]);
    let mistakes = [
        "pipeline: {stagse: []}",
        "pipeline: {stages: [{steps: [{run: a, timeout: [1]}]}]}",
        "service: {name: a, varaibles: {}}",
    ];
    assert_eq!(faults(&mistakes.join("\n---\n")).len(), mistakes.len());
}
