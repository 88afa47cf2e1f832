//! Pins the stored JSON. If a test here fails, an upgrade would lose stored state or redeploy targets.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::expr::Datum;
use crate::base::snapshot::memory::Memory;
use crate::base::snapshot::{Commit, RefName};
use crate::model::entities::iterations::Iterations;
use crate::model::entities::{Channel, Clues, Connector, ConnectorKind, Decision, Frame, HealthRule, InputType, Kind};
use crate::model::entities::{Manifest, Rule};
use crate::model::plan::{DeploymentSpec, Promoted, Revision, Routes, StageConstraints, Trust};

/// A repository whose specs have every stored key and variant, except those in the tests below.
const REPOSITORY: &str = include_str!("repository.txt");
/// Those specs as a daemon stored them, with every hash blanked.
const SPECS: &str = include_str!("specs.json");

fn pretty(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).unwrap() + "\n"
}

/// The ids of files depend on where a snapshot is kept.
fn blank_hashes(json: &str) -> String {
    let hash = regex::Regex::new("[0-9a-f]{40,}").unwrap();
    hash.replace_all(json, "0".repeat(40)).into_owned()
}

/// Checks that JSON can be read, and is written again byte for byte.
#[track_caller]
fn check<T: Serialize + DeserializeOwned>(stored: &str) {
    let value: T = serde_json::from_str(stored).unwrap();
    assert_eq!(serde_json::to_string(&value).unwrap(), stored);
}

#[track_caller]
fn check_words<T: Serialize + DeserializeOwned>(words: &str) {
    for word in words.split_whitespace() {
        check::<T>(&format!("\"{word}\""));
    }
}

#[test]
fn planned_specs_are_written_as_they_were_stored() {
    let mut objects = Memory::default();
    let tree = objects.add(REPOSITORY);
    let commit = Commit::without_history("c", tree.id());
    let revision = Revision::read(commit, tree, Some(&RefName::Branch("main".to_owned())), &objects).unwrap();

    let mut specs: Vec<&DeploymentSpec> = Vec::new();
    for pipeline in ["kubernetes", "scripts"] {
        for job in &revision.plans[pipeline].as_ref().unwrap().jobs {
            specs.push(&job.content.as_ref().unwrap().spec);
        }
    }
    expect_test::expect_file!["specs.json"].assert_eq(&blank_hashes(&pretty(&specs)));
}

#[test]
fn stored_specs_are_read_back_whole() {
    let specs: Vec<DeploymentSpec> = serde_json::from_str(SPECS).unwrap();
    expect_test::expect_file!["specs.json"].assert_eq(&pretty(&specs));
}

#[test]
fn the_parts_of_a_spec_that_need_a_run_or_another_repository_keep_their_keys() {
    check::<Promoted>(r#"{"tag":"1","digest":"sha256:a"}"#);
    check::<Trust>(r#"{"@":"charts","secrets":["a"],"trusted":true}"#);
    check::<Connector>(concat!(
        r#"{"id":"a","name":"b","tags":{},"type":"git","url":"u","account":true,"context":null,"login":{},"#,
        r#""from":"f","insecure":false,"secrets":["s"],"trusted":true}"#,
    ));
    check::<Manifest>(concat!(
        r#"{"id":null,"type":"k8s","paths":["a"],"values":[],"chart":null,"is_override":true,"flags":[],"#,
        r#""is_literal":true}"#,
    ));
    check_words::<ConnectorKind>("git kubernetes docker helm oci-helm smtp other");
    check_words::<InputType>("string number integer boolean array object duration secret step stage");
    check_words::<Decision>("stage-rollback pipeline-rollback fail abort fail-all ignore success proceed-with-default");
}

#[test]
fn what_is_stored_beside_specs_keeps_its_keys() {
    check::<Frame>(concat!(
        r#"{"groups":["g"],"variables":{"A":"b"},"matrix":{"os":{"trusted":"a"}},"strategy":"later","iteration":1,"#,
        r#""follows_failure":true,"verify":null}"#,
    ));
    check::<Vec<Datum>>(concat!(
        r#"[{"trusted":1},{"outside":2},{"input":["a",null]},{"template":"b"},{"joined":[]},{"map":{}},"#,
        r#"{"secret":"c"},"later"]"#,
    ));
    check::<StageConstraints>(concat!(
        r#"{"pools":[{"id":1,"member":2,"pace":{"max_parallel":3,"fail_fast":true},"timeout":null}],"#,
        r#""barriers":[[[0],1]]}"#,
    ));
    check::<Iterations>(r#"{"count":1,"values":["a"],"is_matrix":true,"is_outside":false}"#);
    check::<HealthRule>(r#"{"healthy":null,"failed":null}"#);
    check::<Rule>(r#"{"if":null,"inputs":{"a":"b"},"select":[["api"],null,null],"stages":["s"]}"#);
    check::<Clues>(concat!(
        r#"{"id":"a","name":"b","environments":["c"],"service":"d","infrastructure":"e","pipeline":"f","#,
        r#""tags":{"g":"h"},"text":"i"}"#,
    ));
    check::<Routes>(concat!(
        r#"{"all":{"a":{"rule":{"id":"a","name":"b","tags":{},"on":[{"occasion":"broken-commit","stages":["s"]}],"#,
        r#""services":["c"],"environments":["d"],"pipelines":["e"],"uses":"slack","to":["f"],"with":{"g":"h"},"#,
        r#""headers":null,"options":{}},"pipeline":null}},"server":null,"shared":{},"secrets":{"i":"j"}}"#,
    ));
    check_words::<Channel>("slack teams pagerduty webhook email github gitlab gitea");
    check_words::<Kind>(
        "service environment infrastructure pipeline freeze secret template input-set trigger connector \
         environment-group overrides variable notification health-check",
    );
}
