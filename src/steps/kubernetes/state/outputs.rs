//! What a step publishes for later steps.

use std::collections::BTreeMap;

use crate::engine::LEFT_AS_IS;
use crate::model::manifest::pods;
use crate::steps::kubernetes::context::StepContext;
use crate::system::cluster::Address;

const LONGEST_OUTPUT: usize = 256 << 10;

#[derive(Default)]
pub struct Outputs(BTreeMap<String, String>);

impl Outputs {
    pub fn publish(&mut self, name: &str, value: impl ToString) {
        self.0.insert(name.to_owned(), value.to_string());
    }

    /// Outputs are stored with every run, so a long one is cut at the end of a line.
    pub fn publish_long(&mut self, name: &str, mut text: String) {
        if text.len() > LONGEST_OUTPUT {
            let allowed = &text[..text.floor_char_boundary(LONGEST_OUTPUT)];
            let whole_lines = allowed.rfind('\n').map_or(0, |at| at + 1);
            text.truncate(whole_lines);
            text.push_str("# The rest is left out.\n");
        }
        self.publish(name, text);
    }

    /// Publishes the workloads among `addresses`, in the form that `workload` and `resources` take.
    pub fn publish_workloads(&mut self, name: &str, addresses: &[Address]) {
        let workloads = addresses.iter().map(|address| &address.key).filter(|key| pods::is_workload(key));
        let names: Vec<String> = workloads.map(|key| format!("{}/{key}", key.namespace)).collect();
        self.publish(name, names.join(","));
    }

    /// Says what a rollback has not put back, or pruning has put off, in the log and in the job's note.
    pub fn report_left_as_is(&mut self, step: &StepContext, note: &str) {
        step.say(note);
        let notes = self.0.entry(LEFT_AS_IS.to_owned()).or_default();
        if !notes.is_empty() {
            notes.push_str("; ");
        }
        notes.push_str(note);
    }

    pub fn take(&mut self) -> BTreeMap<String, String> {
        std::mem::take(&mut self.0)
    }
}
