//! Scores the rules on the resources that the Argo CD project has recorded and labelled. docs/health.md has the result.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::model::manifest::health::{Health, judge};
use crate::model::manifest::{array, text};

fn read(path: &Path) -> Value {
    let source = crate::base::yaml::decode(&std::fs::read(path).unwrap()).text;
    let documents = crate::base::yaml::parse(&path.to_string_lossy().into(), &source);
    documents
        .into_iter()
        .find_map(|document| document.root)
        .map_or(Value::Null, |root| crate::model::entities::as_manifest(&root))
}

/// `HALF=0` or `HALF=1` takes only the API groups whose hash is even, or odd.
#[test]
#[ignore = "needs ARGO_CD, the path of a checkout of argoproj/argo-cd"]
fn needs_argo_cd_recorded_resources_are_judged_as_they_are_labelled() {
    let checkout = std::env::var_os("ARGO_CD").expect("ARGO_CD is the path of a checkout of argoproj/argo-cd");
    let root = PathBuf::from(checkout).join("resource_customizations");
    let mut verdicts: BTreeMap<(String, &str), usize> = BTreeMap::new();
    for entry in ignore::Walk::new(&root).flatten().filter(|entry| entry.file_name() == "health_test.yaml") {
        let group = entry.path().strip_prefix(&root).unwrap().iter().next().unwrap();
        let half = Sha256::digest(group.as_encoded_bytes())[0] % 2;
        if std::env::var("HALF").is_ok_and(|wanted| wanted != half.to_string()) {
            continue;
        }
        for case in array(&read(entry.path())["tests"]) {
            let Some(input) = case["inputPath"].as_str() else { continue };
            let path = entry.path().with_file_name(input);
            let label = text(&case["healthStatus"]["status"]);
            let health = judge(&read(&path), None);
            let verdict = match health {
                Health::Ready => "ready",
                Health::Unknown(_) => "unknown",
                Health::Progressing(_) => "waiting",
                Health::Failing(_) => "failing",
            };
            let succeeds = matches!(verdict, "ready" | "unknown");
            if label == "Degraded" && succeeds || label == "Healthy" && !succeeds {
                println!("{label} {}: {health:?}", path.strip_prefix(&root).unwrap().display());
            }
            *verdicts.entry((label.to_owned(), verdict)).or_default() += 1;
        }
    }
    println!("{verdicts:?}");
    let share = |label: &str, wanted: [&str; 2]| {
        let all = || verdicts.iter().filter(|((other, _), _)| other == label);
        let right: usize = all().filter(|((_, verdict), _)| wanted.contains(verdict)).map(|(_, count)| count).sum();
        let total: usize = all().map(|(_, count)| count).sum();
        println!("{label}: {right} of {total}");
        right as f64 / total as f64
    };
    let caught = share("Degraded", ["waiting", "failing"]);
    let passed = share("Healthy", ["ready", "unknown"]);
    assert!(caught >= 0.9 && passed >= 0.98);
}
