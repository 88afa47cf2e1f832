//! The names that belong only to environments beyond a token's reach, and how to find them in a sentence.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use super::Visible;
use crate::engine::Run;
use crate::model::catalog::TargetId;
use crate::model::entities::{Entity, Kind};
use crate::model::plan::DeploymentSpec;

/// Likely names that are also words of belay's own sentences. `1.2 is live` names no environment, even if there is
/// one called `live`, so these count only where a sentence puts a name.
const ORDINARY_WORDS: [&str; 12] =
    ["a", "default", "first", "last", "live", "new", "next", "old", "release", "run", "stage", "test"];

/// All names are kept in lower case.
#[derive(Default)]
pub(super) struct Names {
    environments: HashSet<String>,
    /// Services and infrastructures.
    target_parts: HashSet<String>,
    /// Pipelines, stages, steps, inputs and freezes. Sentences put these between backticks.
    quoted: HashSet<String>,
    /// What the token may see. A name that is here too is no secret.
    visible: HashSet<String>,
    lengths: BTreeSet<usize>,
}

impl Names {
    /// `run` adds the names of a run that has ended, which Git may no longer have.
    pub fn hidden_from(visible: &Visible, run: Option<&Run>) -> Self {
        let mut names = Self::default();
        let world = visible.world;
        for environment in &visible.who.environments {
            names.add(Category::Visible, environment);
        }
        for tip in world.tips.values() {
            for (key, slot) in tip.catalog.of_kind(Kind::Environment) {
                let category = if visible.reaches(&key.id) { Category::Visible } else { Category::Environment };
                names.add(category, &key.id);
                if let Some(environment) = slot.entity.as_ref().ok().and_then(Entity::as_environment) {
                    names.add(category, &environment.facts.identity.name);
                }
            }
            for id in tip.plans.keys() {
                names.add(Category::Quoted, id);
            }
            for job in tip.healthy_plans().flat_map(|plan| &plan.jobs) {
                if let Some(target) = &job.target {
                    names.add_target(target, visible.sees(target));
                }
                if let Ok(content) = &job.content {
                    names.add_spec(&content.spec, visible, visible.sees_spec(&content.spec));
                }
            }
        }
        let ledger = &world.state.ledger;
        for target in ledger.targets.keys().chain(ledger.marks.keys().flat_map(|mark| &mark.target)) {
            names.add_target(target, visible.sees(target));
        }
        for run in world.state.runs.values().chain(run) {
            for (job, is_seen) in run.jobs.iter().zip(visible.jobs_seen(run)) {
                names.add_spec(&job.work.spec, visible, is_seen);
            }
        }
        for id in visible.pipelines() {
            names.add(Category::Visible, id);
        }
        for freeze in world.state.ledger.gate_rules.freezes.iter().filter_map(|(freeze, _)| freeze.as_ref()) {
            let category = if visible.is_covered_by(freeze) { Category::Visible } else { Category::Quoted };
            names.add(category, &freeze.identity.name);
        }
        names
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

    fn add_spec(&mut self, spec: &DeploymentSpec, visible: &Visible, is_seen: bool) {
        if let Some(target) = spec.target() {
            self.add_target(&target, is_seen);
        }
        if let Some(environment) = &spec.environment
            && !visible.reaches(&environment.identity.id)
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

    /// Tells whether a whole name, such as an item of a list, is hidden.
    pub fn is_hidden(&self, name: &str) -> bool {
        let name = name.to_ascii_lowercase();
        self.is_of_hidden_work(&name) && !self.visible.contains(&name)
    }

    /// Unlike [`Self::is_hidden`], this holds even if visible work has the same name.
    pub fn is_of_hidden_work(&self, name: &str) -> bool {
        self.environments.contains(name) || self.target_parts.contains(name) || self.quoted.contains(name)
    }

    /// Tells whether a file's text has the name of a hidden environment, service or infrastructure anywhere.
    pub fn occur_in_file(&self, text: &str) -> bool {
        let text = text.to_ascii_lowercase();
        self.find(&text).into_iter().any(|place| {
            let name = &text[place];
            self.environments.contains(name) || self.target_parts.contains(name) && !self.visible.contains(name)
        })
    }

    /// Finds the hidden names in a sentence, in order.
    pub fn find_in_sentence(&self, sentence: &str) -> Vec<Range<usize>> {
        let text = sentence.to_ascii_lowercase();
        let mut places = self.find(&text);
        places.retain(|place| self.is_hidden_between(&text[..place.start], &text[place.clone()], &text[place.end..]));
        places
    }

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
            for length in self.lengths.iter().rev() {
                let end = start + length;
                let Some(name) = text.get(start..end) else { continue };
                if text[end..].starts_with(char::is_alphanumeric) {
                    continue;
                }
                // A hidden stage `deploy production` must not shelter the environment's name outside backticks.
                let is_known = self.visible.contains(name)
                    || self.environments.contains(name)
                    || self.target_parts.contains(name)
                    || is_quoted(&text[..start], &text[end..]) && self.quoted.contains(name);
                if is_known {
                    places.push(start..end);
                    next_free = end;
                    break;
                }
            }
        }
        places
    }
}

/// Tells whether a name stands between backticks, or in a path such as `stages.NAME.outputs.url`.
fn is_quoted(before: &str, after: &str) -> bool {
    let is_in_path = (before.ends_with("stages.") || before.ends_with(".steps.")) && after.starts_with('.');
    is_in_path || before.ends_with('`') && after.starts_with('`')
}

#[derive(Clone, Copy)]
enum Category {
    Environment,
    TargetPart,
    Quoted,
    Visible,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hidden_name_is_found_where_it_is_a_name() {
        let mut names = Names::default();
        for environment in ["prod", "live", "test"] {
            names.add(Category::Environment, environment);
        }
        names.add(Category::TargetPart, "billing");
        names.add(Category::Quoted, "deploy");
        for visible in ["pre-prod", "test", "api"] {
            names.add(Category::Visible, visible);
        }
        let found = |text: &'static str| Vec::from_iter(names.find_in_sentence(text).into_iter().map(|at| &text[at]));

        assert_eq!(found("billing in Prod failed; see envs/prod.yaml"), ["billing", "Prod", "prod"]);
        assert_eq!(found("api in pre-prod is productive, é"), [""; 0]);
        assert_eq!(found("1.2 is live"), [""; 0]);
        assert_eq!(found("api in live is paused"), ["live"]);
        assert_eq!(found("the step `test` failed"), [""; 0]);
        assert_eq!(found("gets 1.2 from test"), ["test"]);
        assert_eq!(found("cannot deploy, as the stage `deploy` failed"), ["deploy"]);
    }
}
