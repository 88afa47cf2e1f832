//! A plan that takes jobs over from another is the plan that a first reading makes.

use std::collections::BTreeSet;
use std::io;

use super::{Revision, read};
use crate::base::snapshot::memory::Memory;
use crate::base::snapshot::{Commit, ObjectId, Objects, RefName};
use crate::model::catalog::{CatalogDiff, CatalogReader, overlooked};
use crate::model::plan::{PlanJob, ServiceJobs};

/// Each `«a|b»` is one of those, and usually the first. So choosing again edits, adds, removes or renames something.
const REPOSITORY: &str = include_str!("reuse_fixture.txt");

/// Counts the options of each choice.
fn options() -> Vec<usize> {
    REPOSITORY.split(['«', '»']).skip(1).step_by(2).map(|choice| choice.split('|').count()).collect()
}

fn fixture(choices: &[usize]) -> String {
    let mut text = String::new();
    for (index, part) in REPOSITORY.split(['«', '»']).enumerate() {
        let is_choice = index % 2 == 1;
        text.push_str(if is_choice { part.split('|').nth(choices[index / 2]).unwrap() } else { part });
    }
    text
}

fn usual_fixture() -> String {
    fixture(&vec![0; options().len()])
}

/// Lists each repository that differs from the usual one in one choice.
fn single_changes() -> Vec<String> {
    let options = options();
    let mut fixtures = Vec::new();
    for (choice, count) in options.iter().enumerate() {
        for option in 1..*count {
            let mut choices = vec![0; options.len()];
            choices[choice] = option;
            fixtures.push(fixture(&choices));
        }
    }
    fixtures
}

#[derive(Default)]
struct Repository(Memory);

impl Repository {
    fn first_reading(&mut self, fixture: &str) -> Revision {
        let tree = self.0.add(fixture);
        Revision::read(Commit::without_history("c", tree.id()), tree, Some(&main()), &self.0).unwrap()
    }

    fn next(&mut self, tip: &Revision, fixture: &str) -> Revision {
        let tree = self.0.add(fixture);
        tip.next(Commit::without_history("c", tree.id()), tree, Some(&main()), &self.0).unwrap()
    }

    fn similar(&mut self, tip: &Revision, fixture: &str, only_service: Option<&str>) -> Revision {
        let tree = self.0.add(fixture);
        tip.read_similar(Commit::without_history("c", tree.id()), tree, Some(&main()), &self.0, only_service).unwrap()
    }
}

fn main() -> RefName {
    RefName::Branch("main".to_owned())
}

fn describe_job(job: &PlanJob) -> String {
    let content = job.content.as_ref().map(|content| (content.fingerprint, &content.spec, &content.files));
    format!("{:?}", (&job.target, &job.promotion, content))
}

/// Describes all that planning has found, in lines.
fn outcome(revision: &Revision) -> Vec<String> {
    let mut lines = vec![format!("{:?}", revision.diagnostics), format!("{:?}", revision.catalog.loose)];
    for plan in revision.healthy_plans() {
        lines.push(format!("{:?}", (plan.id(), plan.gates, plan.fingerprint, plan.on_push, &plan.nodes)));
        lines.extend(plan.jobs.iter().map(describe_job));
    }
    lines
}

/// Describes what a promotion would take from a commit for one service.
fn outcome_for(revision: &Revision, whole: &Revision, service: &str) -> Vec<String> {
    let planned = ServiceJobs::of(revision, service);
    let mut lines: Vec<_> = revision.healthy_plans().map(|plan| format!("{} {}", plan.id(), plan.gates)).collect();
    for plan in whole.healthy_plans() {
        for target in plan.jobs.iter().flat_map(|job| &job.target).filter(|target| target.service == service) {
            lines.extend(planned.find(plan.id(), target).map(|found| describe_job(&found.job)));
        }
    }
    lines
}

#[track_caller]
fn assert_same(found: &[String], expected: &[String], before: &str, after: &str) {
    let difference = found.iter().zip(expected).find(|(found, expected)| found != expected);
    assert!(found == expected, "{difference:#?}\n\nafter\n\n{before}\n\nand then\n\n{after}");
}

#[test]
fn each_single_change_and_its_revert_give_the_plan_of_a_first_reading() {
    let mut repository = Repository::default();
    let usual = usual_fixture();
    let first = repository.first_reading(&usual);
    let errors: Vec<_> = first.diagnostics.iter().filter(|found| found.is_error()).collect();
    assert!(errors.is_empty(), "{errors:#?}");
    let expected = outcome(&first);
    for changed in single_changes() {
        let next = repository.similar(&first, &changed, None);
        assert_same(&outcome(&next), &outcome(&repository.first_reading(&changed)), &usual, &changed);
        assert_same(&outcome(&repository.next(&next, &usual)), &expected, &changed, &usual);
    }
}

/// `SEED=N` tries another history.
#[test]
fn any_history_gives_the_plans_of_first_readings() {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let options = options();
    let mut repository = Repository::default();
    let mut choices = vec![0; options.len()];
    let mut before = fixture(&choices);
    let mut tip = repository.first_reading(&before);
    for _ in 0..80 {
        // Going back to the usual keeps most of the repository valid.
        for choice in &mut choices {
            if random.u8(..4) == 0 {
                *choice = 0;
            }
        }
        for _ in 0..random.usize(1..=3) {
            let choice = random.usize(..options.len());
            choices[choice] = random.usize(..options[choice]);
        }
        let after = fixture(&choices);
        let fresh = repository.first_reading(&after);

        let service = random.choice(["a", "b", "c", "d", "e", "f", "k"]).unwrap();
        let narrow = repository.similar(&tip, &after, Some(service));
        assert_same(&outcome_for(&narrow, &fresh, service), &outcome_for(&fresh, &fresh, service), &before, &after);

        tip = repository.next(&tip, &after);
        // What a file held before it broke is known only to the commit after it.
        if tip.catalog.remembered.is_empty() {
            assert_same(&outcome(&tip), &outcome(&fresh), &before, &after);
        }
        before = after;
    }
}

#[test]
fn a_read_that_is_overlooked_gives_another_plan() {
    let mut repository = Repository::default();
    let first = repository.first_reading(&usual_fixture());
    let mut unnoticed = overlooked::READS.to_vec();
    for changed in single_changes() {
        let next = repository.similar(&first, &changed, None);
        // Where every job is taken over, no read has had a say.
        if unnoticed.is_empty() || replanned(&first, &next).is_empty() {
            continue;
        }
        let expected = outcome(&next);
        unnoticed.retain(|read| {
            let careless = overlooked::without(read, || repository.similar(&first, &changed, None));
            outcome(&careless) == expected
        });
    }
    assert_eq!(unnoticed, [""; 0]);
}

/// No plan shows this read, so the diff is asked itself.
#[test]
fn any_change_affects_a_read_of_every_file() {
    let mut repository = Repository::default();
    let usual = usual_fixture();
    let first = repository.first_reading(&usual);
    let reader = CatalogReader::new(&first.catalog);
    reader.every_file();
    let reads = reader.finish();
    let is_affected = |next: &Revision| CatalogDiff::between(&first.catalog, &next.catalog).unwrap().affects(&reads);

    assert!(!is_affected(&repository.next(&first, &usual)));
    // Markdown is never loose, so no other read sees it.
    let next = repository.next(&first, &format!("{usual}#- README.md"));
    assert!(is_affected(&next));
    assert!(!overlooked::without(overlooked::EVERY_FILE, || is_affected(&next)));
}

/// Lists the services of which `next` has planned a job.
fn replanned(first: &Revision, next: &Revision) -> BTreeSet<String> {
    next.jobs_not_in(first).flat_map(|(_, job)| &job.target).map(|target| target.service.clone()).collect()
}

#[test]
fn only_the_services_that_a_commit_touches_are_planned_again() {
    let mut repository = Repository::default();
    let usual = usual_fixture();
    let first = repository.first_reading(&usual);
    let added = |file: &str| format!("{usual}#- {file}");
    let cases = [
        (usual.replace("conf 1", "conf 2"), "b"),
        (usual.replace("{name: c, variables: {V: \"1", "{name: c, variables: {V: \"2"), "c"),
        (usual.replace("{V: 5}", "{V: 6}"), "a"),
        (usual.replace("YQ==", "Yg=="), "e"),
        (usual.replace("{I: 1}", "{I: 2}"), "a c"),
        (added("README.md"), ""),
        (added("a/more.txt"), "a"),
        (added("later/file"), "e"),
        (added("new/service.yaml\nservice: {name: new, paths: [new]}\n#- new/start.sh"), "new"),
        (added("unread.yaml\nvariable: {name: unread, value: 1}"), ""),
    ];
    for (changed, services) in cases {
        let next = repository.next(&first, &changed);
        assert_eq!(Vec::from_iter(replanned(&first, &next)).join(" "), services, "{changed}");
    }
}

#[test]
fn one_service_is_planned_without_the_others() {
    let mut repository = Repository::default();
    let usual = usual_fixture();
    let first = repository.first_reading(&usual);
    let past = repository.similar(&first, &usual.replace("{E: 1}", "{E: 2}"), Some("a"));
    assert_eq!(Vec::from_iter(replanned(&first, &past)), ["a"]);
}

#[test]
fn threads_make_no_difference() {
    struct OneThread<'a>(&'a Memory);

    impl Objects for OneThread<'_> {
        fn read(&self, id: ObjectId) -> io::Result<Vec<u8>> {
            self.0.read(id)
        }
    }

    let mut fixture = usual_fixture();
    for number in 0..200 {
        let path = ["free.sh", "missing", "../outside"][number % 3];
        fixture.push_str(&format!("#- s{number}.yaml\nservice: {{name: s{number}, paths: [{path}]}}\n"));
    }
    let mut repository = Repository::default();
    let spread = repository.first_reading(&fixture);
    let commit = Commit::clone(&spread.commit);
    let alone = Revision::read(commit, spread.catalog.tree.clone(), Some(&main()), &OneThread(&repository.0)).unwrap();
    assert_same(&outcome(&spread), &outcome(&alone), "", &fixture);
}

#[test]
fn an_edit_may_change_which_other_file_defines_a_service() {
    let twin = |value: u8| {
        format!(
            "#- v{value}.yaml\nservice: {{name: api, variables: {{V: {value}}}}}\n---\npipeline: {{id: p{value}, service: api, stages: [{{steps: [x]}}]}}\n"
        )
    };
    let [before, after] = [1, 2]
        .map(|value| format!("{}{}#- k.yaml\nservice: {{name: k, config_files: [v{value}.yaml]}}", twin(1), twin(2)));
    assert!(outcome(&read(&[&before, &after])) == outcome(&read(&[&after])));
}
