//! Everyday slips in files are reported, and never deployed.

mod absent;
mod entities;
mod seeded;
mod shop;
mod spellings;

use crate::support::*;

/// Lists what `validate` reports, each as `SEVERITY FILE:LINE MESSAGE`.
fn diagnostics(sandbox: &Sandbox) -> Vec<String> {
    let output = sandbox.command(BELAY).args(["validate", "--json"]).output().unwrap();
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let mut lines = Vec::new();
    for found in list(&report["diagnostics"]) {
        let text = |field: &str| found[field].as_str().unwrap();
        lines.push(format!("{} {}:{} {}", text("severity"), text("file"), found["line"], text("message")));
    }
    lines
}

/// As [`diagnostics`], for a plain folder with these files.
fn validate(fixture: &str) -> Vec<String> {
    let sandbox = Sandbox::empty();
    sandbox.write(fixture);
    diagnostics(&sandbox)
}
