//! Every everyday slip in every kind of entity, and the files of other tools that must not be taken for slips.

#[path = "../../../../tests/e2e/slips/shop.rs"]
mod shop;

use shop::{FILES, FREEZE, Slip};

use super::read;
use crate::model::plan::{Fingerprint, Revision};

/// Writes the shop with one file replaced, added or left out.
fn shop_with(name: &str, text: Option<&str>) -> String {
    let others = FILES.into_iter().filter(|(other, _)| *other != name);
    others.chain(text.map(|text| (name, text))).map(|(name, text)| format!("#- {name}\n{text}\n")).collect()
}

/// Lists what a push would deploy without anyone's approval.
fn deployed(revision: &Revision) -> Vec<Fingerprint> {
    let gate_rules = &revision.gate_rules;
    let mut deployed = Vec::new();
    for plan in revision.healthy_plans().filter(|plan| plan.on_push) {
        for content in plan.jobs.iter().filter(|job| job.target.is_some()).flat_map(|job| &job.content) {
            let mut freezes = gate_rules.freezes.iter().flat_map(|(freeze, _)| freeze);
            let is_stopped = gate_rules.problem(&content.spec, &Default::default()).is_some()
                || gate_rules.approvers(&content.spec, &Default::default()).is_some()
                || freezes.any(|freeze| {
                    !freeze.windows.is_empty() && gate_rules.covers(freeze, &content.spec, &Default::default())
                });
            if !is_stopped {
                deployed.push(content.fingerprint);
            }
        }
    }
    deployed
}

#[test]
fn every_slip_is_harmless_or_is_an_error_that_stops_production() {
    let mut faults = Vec::new();
    let mut count = 0;
    for (name, text) in FILES.into_iter().chain([FREEZE]) {
        let whole = shop_with(name, Some(text));
        let meant = read(&[&whole]);
        assert_eq!(meant.diagnostics, []);
        assert_eq!(deployed(&meant).len(), usize::from(name != FREEZE.0));
        for slipped in Slip::ALL.into_iter().flat_map(|slip| slip.variants(text)) {
            let fixture = shop_with(name, Some(&slipped));
            // Whatever comes before, a daemon that starts afresh sees a new file.
            for (mode, revision) in [("new", read(&[&fixture])), ("edit", read(&[&whole, &fixture]))] {
                count += 1;
                let has_error = revision.diagnostics.iter().any(|found| found.is_error());
                let deployed = deployed(&revision);
                let is_same = deployed == self::deployed(&meant);
                let is_harmless = is_same && revision.routes.all.keys().eq(meant.routes.all.keys());
                if !(is_harmless || has_error && (is_same || deployed.is_empty())) {
                    faults.push(format!("{mode}, error: {has_error}, deploys: {}\n{slipped}\n", deployed.len()));
                }
            }
        }
    }
    assert!(faults.is_empty(), "{} of {count}:\n{}", faults.len(), faults.join("\n"));
    assert!(count > 1000);
}

#[test]
fn other_tools_files_are_left_alone_even_with_a_slip() {
    let files = [
        "services:\n  api:\n    image: shop/api\n    environment:\n      DB: x\nsecrets:\n  key:\n    file: key.txt",
        "name: ci\non: push\nenv:\n  A: 1\njobs:\n  test:\n    environment: production\n    steps:\n      - run: make",
        "variables:\n  A: 1\nstages: [test]\ntest:\n  environment:\n    name: production\n  script: make",
        "trigger:\n  - main\nvariables:\n  - name: a\n    value: 1\nsteps:\n  - script: make",
        "apiVersion: v1\nkind: Service\nmetadata:\n  name: api\nspec:\n  type: ClusterIP",
        "image:\n  tag: 1\nservice:\n  type: ClusterIP\n  port: 80\nreplicas: 2",
        "receivers:\n  otlp: {}\nservice:\n  pipelines:\n    traces:\n      receivers: [otlp]",
        "rules:\n  a: 1\noverrides:\n  - files: '*.md'\n    options:\n      tabWidth: 2",
    ];
    let mut faults = Vec::new();
    for text in files {
        for slipped in Slip::ALL.into_iter().flat_map(|slip| slip.variants(text)).chain([text.to_owned()]) {
            let found = read(&[&format!("#- other.yaml\n{slipped}")]).diagnostics;
            faults.extend(found.first().map(|found| format!("{found}\n{slipped}\n")));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
