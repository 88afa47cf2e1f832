//! Builds the plan of one pipeline.

use std::collections::HashMap;
use std::sync::Arc;

use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::snapshot::{Commit, Objects, RefName};
use crate::model::catalog::{Catalog, Problem, TargetId};
use crate::model::entities::Variables;
use crate::model::entities::{Pipeline, PushTrigger};
use crate::model::plan::PromotionRule;
use crate::model::plan::build::contents::Filler;
use crate::model::plan::build::reuse::Earlier;
use crate::model::plan::checks::jobs::Checker;
use crate::model::plan::files::job_files::Surveyor;
use crate::model::plan::graph::layout::{Cell, Layout, MOST_NODES};
use crate::model::plan::graph::selection::{Picker, Picks};
use crate::model::plan::{
    Fingerprint, Plan, PlanJob, PlanNode, Ties, Values, checks::triggers as events, graph::barriers,
};

/// Plans a pipeline for pushes to `git_ref`, or with `None` as if every push trigger fired. `inputs` are a
/// run's, where they shape the pipeline.
pub fn plan(
    catalog: &Catalog,
    pipeline: &Arc<Pipeline>,
    (git_ref, commit): (Option<&RefName>, &Commit),
    inputs: &Values,
    earlier: Option<Earlier>,
    objects: &dyn Objects,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<Plan, Problem> {
    let triggers: Vec<&PushTrigger> =
        pipeline.on_push.iter().filter(|trigger| git_ref.is_none_or(|name| trigger.fires_on(name))).collect();
    let firing =
        triggers.iter().find(|trigger| git_ref.is_none_or(|name| events::takes_push(&trigger.rule, name, commit)));
    let place = |trigger: &&PushTrigger| pipeline.on_push.iter().position(|other| std::ptr::eq(other, *trigger));
    let places = Vec::from_iter(triggers.iter().chain(firing).filter_map(place));
    let earlier = earlier.filter(|earlier| earlier.has_triggers(&places));
    let rule = firing.or(triggers.first()).map(|trigger| &trigger.rule);
    let presets: Variables =
        rule.iter().flat_map(|rule| &rule.inputs).map(|(name, value)| (name.text.clone(), value.clone())).collect();
    let literals = presets.iter().filter_map(|(name, value)| Some((name.clone(), value.as_literal()?.into())));
    let given: Values = literals.chain(inputs.clone()).collect();
    let shaped = pipeline.is_shaped_by(&given).then(|| catalog.shape(pipeline, &given).0).transpose()?;
    let pipeline = shaped.as_ref().unwrap_or(pipeline);

    let mut picker = Picker { catalog, pipeline, diagnostics };
    let shared = picker.pick(pipeline.service.as_ref(), pipeline.environment.as_ref());
    let groups = Vec::from_iter(
        pipeline.groups.iter().map(|group| picker.pick(group.service.as_ref(), group.environment.as_ref())),
    );
    let own = Vec::from_iter(
        pipeline.stages.iter().map(|stage| picker.pick(stage.service.as_ref(), stage.environment.as_ref())),
    );
    let default_environment = &picker.default_environment();
    diagnostics.extend(
        own.iter().chain(&groups).chain([&shared]).flat_map(Picks::problems).map(|problem| (**problem).clone()),
    );
    let (cells, pools) = Default::default();
    let layout = Layout { pipeline, shared: &shared, groups: &groups, stages: &own, default_environment, cells, pools };
    let has_targets = (0..own.len()).any(|stage| layout.services(stage).is_some());
    let cells = layout.expand().ok_or_else(|| {
        Diagnostic::error(Code::Limit, &pipeline.at, format!("this pipeline expands to more than {MOST_NODES} stages"))
            .hint("split it into several pipelines")
    })?;

    let (mut nodes, jobs) = group(&cells);
    barriers::assign(pipeline, &mut nodes, &Vec::from_iter(cells.iter().map(|cell| cell.stage)))?;
    let contents = Filler {
        catalog,
        pipeline,
        presets: &presets,
        objects,
        checker: Checker::new(pipeline),
        surveyor: Surveyor::new(catalog, &triggers),
    };
    let cells_of = |job: &Group| Vec::from_iter(job.nodes.iter().map(|node| &cells[*node]));
    let contents = contents.fill(jobs.iter().map(|job| (job.target.as_ref(), cells_of(job))), earlier, diagnostics);
    let jobs = jobs.into_iter().zip(contents).map(|(Group { target, nodes }, content)| {
        let promote = nodes.iter().find_map(|node| pipeline.stages[cells[*node].stage?].promote.as_ref());
        let promotion = promote.map(|promote| PromotionRule {
            from: catalog.environment(&promote.from).0,
            soak: promote.soak.map(|soak| soak.0).unwrap_or_default(),
        });
        PlanJob { target, nodes, content, promotion }
    });
    let jobs: Vec<PlanJob> = jobs.collect();

    let gates = jobs.iter().filter(|job| job.target.is_none()).flat_map(|job| &job.content);
    let gates = Fingerprint::combine(gates.map(|content| content.fingerprint.to_string()));
    let filters_paths = |trigger: &&PushTrigger| !trigger.paths.is_empty() || !trigger.paths_ignore.is_empty();
    let fingerprint = (!has_targets)
        .then(|| if triggers.iter().all(filters_paths) { gates } else { Fingerprint::combine([commit.id.clone()]) });
    let open = pipeline.written.open.first().filter(|_| !triggers.is_empty());
    diagnostics.extend(open.map(|name| {
        let message = format!("a push cannot give the input `{name}` a value, so it starts no run");
        Diagnostic::warning(Code::MissingKey, &pipeline.at, message)
            .hint("give the input a default, or the trigger `inputs`")
    }));
    let (on_push, skips_commit) = (!triggers.is_empty() && open.is_none(), firing.is_none());
    let push_stages = rule.map(|rule| rule.stages.clone()).unwrap_or_default();
    Ok(Plan {
        pipeline: pipeline.clone(),
        commit: commit.clone().into(),
        tree: catalog.tree.clone(),
        nodes,
        jobs,
        on_push,
        skips_commit,
        push_stages,
        gates,
        fingerprint,
        triggers: places,
    })
}

struct Group {
    target: Option<TargetId>,
    nodes: Vec<usize>,
}

/// Gathers the stages of each target into one job.
fn group(cells: &[Cell]) -> (Vec<PlanNode>, Vec<Group>) {
    let mut jobs: Vec<Group> = Vec::new();
    let mut by_target = HashMap::new();
    let nodes = cells.iter().enumerate().map(|(index, cell)| {
        let mut after = cell.after.clone();
        let job = cell.stage.map(|_| {
            let target = cell.place.target();
            let job = target.map_or(jobs.len(), |target| *by_target.entry(target).or_insert(jobs.len()));
            if job == jobs.len() {
                let target = target.map(|(service, environment, infrastructure)| TargetId {
                    service: service.to_owned(),
                    environment: environment.to_owned(),
                    infrastructure: infrastructure.to_owned(),
                });
                jobs.push(Group { target, nodes: Vec::new() });
            }
            // Parallel lanes can reach one target twice. Its stages still run one at a time.
            after.extend(jobs[job].nodes.last().filter(|previous| !cell.after.contains(previous)));
            jobs[job].nodes.push(index);
            job
        });
        PlanNode { after, job, ties: Ties { pools: cell.pools.clone(), barriers: Vec::new() } }
    });
    (nodes.collect(), jobs)
}
