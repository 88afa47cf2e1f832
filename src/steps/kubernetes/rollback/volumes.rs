//! Lets a rollback leave a volume claim at the size that it has grown to, as Kubernetes cannot shrink one.

use serde_json::Value;

use crate::base::expr::text_of;
use crate::engine::{LEFT_AS_IS, ReleaseId};
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::state::record::Record;
use crate::system::cluster::Address;
use crate::system::progress::Fallible;

const SIZE: &str = "/spec/resources/requests/storage";

impl Session<'_> {
    /// Gives each claim in the record of the release `id` the size that it has now, if that is larger.
    /// Must come before the record is restored.
    pub fn keep_enlarged_claims(&mut self, record: &mut Record, id: ReleaseId) -> Fallible<()> {
        // A claim that was enlarged by hand is drift, which healing must not hide by changing the record.
        if self.launch.is_healing {
            return Ok(());
        }
        let mut releases = Vec::new();
        let mut has_changed = false;
        for entry in record.entries.iter_mut().filter(|entry| entry.object.is("PersistentVolumeClaim")) {
            let address = Address::of(&entry.object);
            let Some(live) = self.api.get(&address)? else { continue };
            let Some(actual) = live.pointer(SIZE) else { continue };
            let Some(recorded) = entry.object.body.pointer_mut(SIZE) else { continue };
            if bytes(actual) > bytes(recorded) {
                entry.original_size.get_or_insert_with(|| text_of(recorded));
                *recorded = actual.clone();
                releases.extend(entry.helm.clone());
                has_changed = true;
            }
            if let Some(original) = &entry.original_size {
                let size = text_of(recorded);
                self.leave_as_is(&format!("{} stays at {size}, not {original}, as a claim cannot shrink", address.key));
            }
        }
        if !has_changed {
            return Ok(());
        }
        // Helm's revision has the old size. Without it, the release is made anew from the record.
        for release in &releases {
            self.inventory.chart(release).revisions.remove(&record.revision_holder(release));
        }
        self.save_inventory()?;
        // Drift is measured against the record.
        record.save(self.host, id)
    }

    /// Says what a rollback has not put back, in the log and in the job's note.
    pub fn leave_as_is(&mut self, note: &str) {
        self.say(note);
        let all = self.outputs.entry(LEFT_AS_IS.to_owned()).or_default();
        if !all.is_empty() {
            all.push_str("; ");
        }
        all.push_str(note);
    }
}

/// Reads a quantity such as `1.5Gi`, `500M` or `1e9`.
fn bytes(quantity: &Value) -> Option<f64> {
    let text = text_of(quantity);
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = match &text[number.len()..] {
        "" => 1.0,
        "m" => 1e-3,
        suffix => {
            let (prefix, base) = suffix.strip_suffix('i').map_or((suffix, 1000_f64), |prefix| (prefix, 1024_f64));
            let (_, power) =
                ["K", "M", "G", "T", "P", "E"].iter().zip(1..).find(|(name, _)| prefix.eq_ignore_ascii_case(name))?;
            base.powi(power)
        }
    };
    // The server rounds up to whole thousandths, and writes `1.1Gi` back as `1181116006400m`.
    Some((number.parse::<f64>().ok()? * unit).round())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn sizes_are_compared_by_value() {
        assert_eq!(bytes(&json!("1.5Gi")), bytes(&json!("1536Mi")));
        assert_eq!(bytes(&json!("1.1Gi")), bytes(&json!("1181116006400m")));
        assert_eq!(bytes(&json!("1e9")), bytes(&json!("1G")));
        assert_eq!(bytes(&json!(2000)), bytes(&json!("2k")));
        assert!(bytes(&json!("1Gi")) > bytes(&json!("1G")));
        assert!(bytes(&json!("10Gi")) > bytes(&json!("9Gi")));
        assert_eq!(bytes(&json!("large")), None);
    }
}
