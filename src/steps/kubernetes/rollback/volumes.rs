//! Lets a rollback leave a volume claim at the size that it has grown to, as Kubernetes cannot shrink one.

use serde_json::Value;

use crate::base::expr::text_of;
use crate::engine::ReleaseId;
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::state::inventory::Inventory;
use crate::steps::kubernetes::state::outputs::Outputs;
use crate::steps::kubernetes::state::record::Record;
use crate::system::cluster::Address;
use crate::system::progress::Fallible;

const SIZE: &str = "/spec/resources/requests/storage";

/// Gives each claim in the record of the release `id` the size that it has now, if that is larger.
/// Must come before the record is restored.
pub fn keep_enlarged(
    step: &StepContext,
    inventory: &mut Inventory,
    outputs: &mut Outputs,
    record: &mut Record,
    id: ReleaseId,
) -> Fallible<()> {
    // A claim that was enlarged by hand is drift, which healing must not hide by changing the record.
    if step.launch().is_healing {
        return Ok(());
    }
    let mut outdated_releases = Vec::new();
    let mut has_changed = false;
    for entry in record.entries_mut().iter_mut().filter(|entry| entry.object.is("PersistentVolumeClaim")) {
        let address = Address::of(&entry.object);
        let Some(live) = step.api().get(&address)? else { continue };
        let Some(actual) = live.pointer(SIZE) else { continue };
        let Some(recorded) = entry.object.body.pointer_mut(SIZE) else { continue };
        if bytes(actual) > bytes(recorded) {
            entry.original_size.get_or_insert_with(|| text_of(recorded));
            *recorded = actual.clone();
            outdated_releases.extend(entry.helm.clone());
            has_changed = true;
        }
        if let Some(original) = &entry.original_size {
            let size = text_of(recorded);
            let note = format!("{} stays at {size}, not {original}, as a claim cannot shrink", address.key);
            outputs.report_left_as_is(step, &note);
        }
    }
    if !has_changed {
        return Ok(());
    }
    for release in &outdated_releases {
        inventory.forget_revision_of(record, release);
    }
    inventory.save(step)?;
    // Drift is measured against the record.
    record.save_as(step.host(), id)
}

/// Reads a quantity such as `1.5Gi`, `500M` or `1e9`.
fn bytes(quantity: &Value) -> Option<f64> {
    let written = text_of(quantity);
    let number = written.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = unit(&written[number.len()..])?;
    // The server rounds up to whole thousandths, and writes `1.1Gi` back as `1181116006400m`.
    Some((number.parse::<f64>().ok()? * unit).round())
}

fn unit(suffix: &str) -> Option<f64> {
    let (prefix, base) = match suffix {
        "" => return Some(1.0),
        "m" => return Some(1e-3),
        _ => match suffix.strip_suffix('i') {
            Some(prefix) => (prefix, 1024_f64),
            None => (suffix, 1000_f64),
        },
    };
    let position = ["K", "M", "G", "T", "P", "E"].iter().position(|name| prefix.eq_ignore_ascii_case(name))?;
    Some(base.powi(position as i32 + 1))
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
