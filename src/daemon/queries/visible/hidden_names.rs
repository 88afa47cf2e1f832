//! The names that belong only to environments beyond a token's reach, and how to find them in a sentence.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use super::reach::Reach;
use super::work::VisibleWork;
use crate::engine::Run;
use crate::model::catalog::TargetId;
use crate::model::entities::{Entity, Kind};
use crate::model::plan::{DeploymentSpec, Revision};

/// Likely names that are also words of belay's own sentences. `1.2 is live` names no environment, even if there is
/// one called `live`, so these count only where a sentence puts a name.
const ORDINARY_WORDS: [&str; 12] =
    ["a", "default", "first", "last", "live", "new", "next", "old", "release", "run", "stage", "test"];

/// The names that a token may not read, and those that it may. All are kept in lower case.
#[derive(Default)]
pub(super) struct HiddenNames {
    /// The ids and names of the environments beyond reach.
    environments: HashSet<String>,
    /// The services and infrastructures of the targets beyond reach.
    target_parts: HashSet<String>,
    /// Pipelines, stages, steps, inputs and freezes. Sentences put these between backticks.
    quoted: HashSet<String>,
    /// What the token may see. A name that is here too is no secret.
    visible: HashSet<String>,
    /// The lengths that the names have, so that a search tries no others.
    lengths: BTreeSet<usize>,
}

/// Which of the sets in [`HiddenNames`] a name goes into.
#[derive(Clone, Copy)]
enum Category {
    Environment,
    TargetPart,
    Quoted,
    Visible,
}

/// Collecting the names.
impl HiddenNames {
    /// Sorts the names in the tips, the ledger and the unfinished runs into hidden and visible ones.
    ///
    /// `ended_run` adds the names of a run that has ended, which Git may no longer have.
    pub fn collect(work: VisibleWork, ended_run: Option<&Run>) -> Self {
        let reach = work.reach;
        let ledger = &work.state.ledger;
        let mut names = Self::default();
        for environment in reach.environments() {
            names.add(Category::Visible, environment);
        }
        for tip in work.revisions.tips().values() {
            names.add_tip(tip, reach);
        }
        for target in ledger.targets.keys().chain(ledger.marks.keys().flat_map(|mark| &mark.target)) {
            names.add_target(target, reach.sees(target));
        }
        for run in work.state.runs.values().chain(ended_run) {
            for (job, is_seen) in run.jobs.iter().zip(reach.jobs_seen(run)) {
                names.add_spec(&job.work.spec, reach, is_seen);
            }
        }
        for id in work.pipelines() {
            names.add(Category::Visible, id);
        }
        for freeze in ledger.gate_rules.freezes.iter().filter_map(|(freeze, _)| freeze.as_ref()) {
            let category = if work.is_covered_by(freeze) { Category::Visible } else { Category::Quoted };
            names.add(category, &freeze.identity.name);
        }
        names
    }

    fn add_tip(&mut self, tip: &Revision, reach: Reach) {
        for (key, slot) in tip.catalog.of_kind(Kind::Environment) {
            let category = if reach.includes(&key.id) { Category::Visible } else { Category::Environment };
            self.add(category, &key.id);
            if let Some(environment) = slot.entity.as_ref().ok().and_then(Entity::as_environment) {
                self.add(category, &environment.facts.identity.name);
            }
        }
        for id in tip.plans.keys() {
            self.add(Category::Quoted, id);
        }
        for job in tip.healthy_plans().flat_map(|plan| &plan.jobs) {
            if let Some(target) = &job.target {
                self.add_target(target, reach.sees(target));
            }
            if let Ok(content) = &job.content {
                self.add_spec(&content.spec, reach, reach.sees_spec(&content.spec));
            }
        }
    }

    fn add(&mut self, category: Category, name: &str) {
        let set = match category {
            Category::Environment => &mut self.environments,
            Category::TargetPart => &mut self.target_parts,
            Category::Quoted => &mut self.quoted,
            Category::Visible => &mut self.visible,
        };
        if !name.is_empty() {
            set.insert(name.to_ascii_lowercase());
            self.lengths.insert(name.len());
        }
    }

    fn add_target(&mut self, target: &TargetId, is_seen: bool) {
        let category = if is_seen { Category::Visible } else { Category::TargetPart };
        self.add(category, &target.service);
        self.add(category, &target.infrastructure);
        if !is_seen {
            self.add(Category::Environment, &target.environment);
        }
    }

    fn add_spec(&mut self, spec: &DeploymentSpec, reach: Reach, is_seen: bool) {
        if let Some(target) = spec.target() {
            self.add_target(&target, is_seen);
        }
        if let Some(environment) = &spec.environment
            && !reach.includes(&environment.identity.id)
        {
            self.add(Category::Environment, &environment.identity.id);
            self.add(Category::Environment, &environment.identity.name);
        }
        let category = if is_seen { Category::Visible } else { Category::Quoted };
        self.add(category, &spec.pipeline.identity.id);
        for (input, _) in spec.declared_inputs() {
            self.add(category, input);
        }
        for stage in &spec.stages {
            self.add(category, &stage.id);
            self.add(category, &stage.name);
            for step in stage.all_steps() {
                self.add(category, &step.name);
            }
        }
    }
}

/// Finding the names in text.
impl HiddenNames {
    /// Tells whether a whole name, such as an item of a list, is hidden.
    pub fn is_hidden(&self, name: &str) -> bool {
        let name = name.to_ascii_lowercase();
        self.is_of_hidden_work(&name) && !self.visible.contains(&name)
    }

    /// Tells whether hidden work has a name, given in lower case. Unlike [`Self::is_hidden`], this holds even if
    /// visible work has the same name.
    pub fn is_of_hidden_work(&self, name: &str) -> bool {
        self.environments.contains(name) || self.target_parts.contains(name) || self.quoted.contains(name)
    }

    /// Tells whether a file's text has the name of a hidden environment, service or infrastructure anywhere.
    pub fn occur_in_file(&self, text: &str) -> bool {
        let text = text.to_ascii_lowercase();
        self.find(&text).into_iter().any(|place| {
            let name = &text[place];
            self.environments.contains(name) || (self.target_parts.contains(name) && !self.visible.contains(name))
        })
    }

    /// Finds the hidden names in a sentence, in order.
    pub fn find_in_sentence(&self, sentence: &str) -> Vec<Range<usize>> {
        let text = sentence.to_ascii_lowercase();
        let mut places = self.find(&text);
        places.retain(|place| self.is_hidden_between(&text[..place.start], &text[place.clone()], &text[place.end..]));
        places
    }

    /// Judges a known name by the text around it. After `in`, `from` or `to`, the name of a hidden environment is
    /// hidden even if something visible has that name too.
    fn is_hidden_between(&self, before: &str, name: &str, after: &str) -> bool {
        let is_a_place = [" in ", " from ", " to "].iter().any(|word| before.ends_with(word));
        // The `a` of `in a pod` is an article.
        let is_an_article = name == "a" && after.starts_with(' ');
        if is_a_place && !is_an_article && self.environments.contains(name) {
            return true;
        }
        if self.visible.contains(name) {
            return false;
        }
        if is_quoted(before, after) {
            return true;
        }
        (self.environments.contains(name) || self.target_parts.contains(name)) && !ORDINARY_WORDS.contains(&name)
    }

    /// Finds every known name that stands as whole words. The longest wins, so `pre-prod` is not taken for `prod`.
    fn find(&self, text: &str) -> Vec<Range<usize>> {
        let mut places = Vec::new();
        let mut next_free = 0;
        for (start, _) in text.char_indices() {
            if start < next_free || text[..start].ends_with(char::is_alphanumeric) {
                continue;
            }
            if let Some(end) = self.end_of_longest_name(text, start) {
                places.push(start..end);
                next_free = end;
            }
        }
        places
    }

    /// Returns the end of the longest known name that begins at `start`, and ends where a word does.
    fn end_of_longest_name(&self, text: &str, start: usize) -> Option<usize> {
        for length in self.lengths.iter().rev() {
            let end = start + length;
            let Some(name) = text.get(start..end) else { continue };
            if text[end..].starts_with(char::is_alphanumeric) {
                continue;
            }
            if self.visible.contains(name) || self.environments.contains(name) || self.target_parts.contains(name) {
                return Some(end);
            }
            // Outside backticks, a hidden stage `deploy production` must not shelter the environment's name in it.
            if is_quoted(&text[..start], &text[end..]) && self.quoted.contains(name) {
                return Some(end);
            }
        }
        None
    }
}

/// Tells whether a name stands between backticks, or in a path such as `stages.NAME.outputs.url`.
fn is_quoted(before: &str, after: &str) -> bool {
    let is_in_path = (before.ends_with("stages.") || before.ends_with(".steps.")) && after.starts_with('.');
    let is_in_backticks = before.ends_with('`') && after.starts_with('`');
    is_in_path || is_in_backticks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hidden_name_is_found_where_it_is_a_name() {
        let mut names = HiddenNames::default();
        for environment in ["prod", "live", "test"] {
            names.add(Category::Environment, environment);
        }
        names.add(Category::TargetPart, "billing");
        names.add(Category::Quoted, "deploy");
        for visible in ["pre-prod", "test", "api"] {
            names.add(Category::Visible, visible);
        }
        let found = |text: &'static str| -> Vec<&str> {
            names.find_in_sentence(text).into_iter().map(|place| &text[place]).collect()
        };

        assert_eq!(found("billing in Prod failed; see envs/prod.yaml"), ["billing", "Prod", "prod"]);
        assert_eq!(found("api in pre-prod is productive, é"), [""; 0]);
        assert_eq!(found("1.2 is live"), [""; 0]);
        assert_eq!(found("api in live is paused"), ["live"]);
        assert_eq!(found("the step `test` failed"), [""; 0]);
        assert_eq!(found("gets 1.2 from test"), ["test"]);
        assert_eq!(found("cannot deploy, as the stage `deploy` failed"), ["deploy"]);
    }
}
