//! The kinds of step, a folder each.
//!
//! A folder has a `kind`, which is pure and implements `StepKind`, and a `runner`, which implements `StepRunner`. Both
//! register themselves, so a new kind needs only its line here.

pub mod http;
pub mod kubernetes;
mod script;
mod verify;

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use crate::model::step_kind::registered;
    use crate::runner::RunnerRegistration;

    #[test]
    fn no_two_kinds_have_one_tag_and_every_runner_has_a_kind() {
        let tags: BTreeSet<&str> = registered().iter().map(|kind| kind.tag).collect();
        assert_eq!(tags.len(), registered().len());
        for runner in inventory::iter::<RunnerRegistration> {
            assert!(tags.contains(runner.tag), "no kind has the tag `{}`", runner.tag);
        }
    }
}
