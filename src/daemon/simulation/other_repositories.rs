//! Commits to the repository of a git connector.

use super::source::{Source, main_branch};
use super::{Simulation, target};
use crate::daemon::writer::test_daemon::Input;
use crate::engine::version_probe;

#[test]
fn the_engine_reads_the_tip_with_the_new_files_before_the_next_poll() {
    // The daemon's own watch finds nothing in this folder, and reports to nobody.
    let empty_folder = tempfile::tempdir().unwrap();
    let mut simulation = Simulation::new(16);
    simulation.commit(&format!(
        "#- all.yaml
connector: {{name: config, type: git, url: 'file://{}'}}
---
service:
  name: api
  observe: ./version
  config_files: [{{store: {{type: github, spec: {{connector: config, branch: main, paths: [api.toml]}}}}}}]
---
pipeline: {{name: ship, on: push, service: api, stages: [{{steps: [deploy]}}]}}",
        empty_folder.path().display()
    ));
    let key = simulation.tip().catalog.repositories().into_values().next().unwrap().key();

    let mut other = Source::default();
    for text in ["one", "two"] {
        other.commit(&main_branch(), "dev", &format!("#- api.toml\n{text}"));
        simulation.step(vec![Input::OtherListed(key.clone(), other.list())]);
        let ledger = &simulation.state().ledger;
        let deploying = ledger.targets.get(&target("api", "default")).unwrap().unconfirmed_release.as_ref().unwrap();
        let probe = version_probe(ledger, deploying).unwrap();
        assert_eq!(probe.tree, simulation.tip().commit.tree, "with {text}");
        assert!(ledger.other_refs.specs_for(&deploying.target).any(|spec| spec.config == deploying.spec.config));

        simulation.settle();
    }
}
