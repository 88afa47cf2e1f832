//! Works out who meets at each barrier, and finds those that could never open.
//!
//! Steps with one barrier's name meet. Where one step runs for target after target, as through
//! environments in sequence, each round has a meeting of its own.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::diagnostic::{Code, Diagnostic, suggest};
use crate::model::entities::{Action, Pipeline, Queue, Step, awaited_by};
use crate::model::plan::PlanNode;

struct Barrier<'a> {
    name: &'a str,
    step: &'a Step,
    path: Vec<usize>,
    /// The stage's other barriers that come before it.
    after: BTreeSet<usize>,
    /// Whether a group around it may hold back the others.
    is_paced: bool,
}

/// Returns the barriers that all of `steps` come after, or are.
fn find<'a>(steps: &'a [Step], around: &Barrier, found: &mut Vec<Barrier<'a>>) -> BTreeSet<usize> {
    let mut passed: Vec<BTreeSet<usize>> = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        let mut after = around.after.clone();
        after.extend(awaited_by(steps, index).into_iter().flat_map(|earlier| &passed[earlier]));
        let is_limited = matches!(&step.action, Action::Group(group) if group.pace.max_parallel.is_some());
        let is_paced = around.is_paced || is_limited || step.strategy.is_some();
        let own =
            Barrier { name: "", step, path: [&around.path[..], &[index]].concat(), after: after.clone(), is_paced };
        if let Action::Barrier(name) = &step.action {
            after.insert(found.len());
            found.push(Barrier { name, ..own });
        } else {
            after.extend(find(step.inner(), &own, found));
        }
        passed.push(after);
    }
    passed.into_iter().flatten().collect()
}

/// `stages` has the stage of each node that has one.
pub fn assign(pipeline: &Pipeline, nodes: &mut [PlanNode], stages: &[Option<usize>]) -> Result<(), Box<Diagnostic>> {
    let of_stages = Vec::from_iter(pipeline.stages.iter().map(|entry| {
        let mut found = Vec::new();
        let outside = |step| Barrier { name: "", step, path: Vec::new(), after: BTreeSet::new(), is_paced: false };
        entry.stage.steps.first().map(|first| find(&entry.stage.steps, &outside(first), &mut found));
        found
    }));
    of_stages.iter().flatten().try_for_each(|barrier| check(barrier, pipeline))?;
    if of_stages.iter().all(Vec::is_empty) {
        return Ok(());
    }

    let mut meetings: BTreeMap<(&str, usize), (usize, &Barrier)> = BTreeMap::new();
    let (mut edges, mut members) = (BTreeSet::new(), BTreeMap::<_, BTreeSet<usize>>::new());
    let mut in_queues = BTreeMap::new();
    // For each node: how often each stage has run before it, and the last meetings on the way.
    let mut passed: Vec<(BTreeMap<usize, usize>, BTreeSet<usize>)> = Vec::new();
    for (node, stage) in nodes.iter_mut().zip(stages) {
        let (mut rounds, mut last) = (BTreeMap::new(), BTreeSet::new());
        for (their_rounds, theirs) in node.after.iter().map(|earlier| &passed[*earlier]) {
            their_rounds
                .iter()
                .for_each(|(stage, round)| _ = rounds.insert(*stage, *round.max(rounds.get(stage).unwrap_or(round))));
            last.extend(theirs);
        }
        if let Some(stage) = stage.filter(|stage| !of_stages[*stage].is_empty()) {
            let round = *rounds.entry(stage).and_modify(|round| *round += 1).or_insert(0);
            for barrier in &of_stages[stage] {
                let count = meetings.len();
                let meeting = meetings.entry((barrier.name, round)).or_insert((count, barrier)).0;
                let earlier = barrier.after.iter().map(|own| node.ties.barriers[*own].1).chain(last.iter().copied());
                edges.extend(earlier.map(|earlier| (earlier, meeting)));
                node.ties.barriers.push((barrier.path.clone(), meeting));
                for queue in queues_before(&pipeline.stages[stage].stage.steps[..barrier.path[0]]) {
                    let queued = in_queues.entry((meeting, queue.key.source())).or_insert(0);
                    *queued += 1;
                    if *queued > queue.limit {
                        return Err(never(
                            barrier,
                            "the stages that meet at it take turns before it",
                            "put the queue after the barrier",
                        ));
                    }
                }
                for pool in &node.ties.pools {
                    let present = members.entry((meeting, pool.id)).or_default();
                    present.insert(pool.member);
                    if pool.pace.max_parallel.is_some_and(|most| present.len() > most) {
                        return Err(never(
                            barrier,
                            "more stages meet at it than `max-parallel` lets run",
                            "raise `max-parallel`",
                        ));
                    }
                }
            }
            last = node.ties.barriers.iter().map(|(_, meeting)| *meeting).collect();
        }
        passed.push((rounds, last));
    }
    let stuck = in_a_circle(meetings.len(), &edges);
    meetings.values().find(|(meeting, _)| Some(*meeting) == stuck).map_or(Ok(()), |(_, barrier)| {
        let why = "one of the steps that meet at it can start only after it has opened";
        Err(never(barrier, why, "run them in `parallel`, on different targets, with their barriers in one order"))
    })
}

/// Lists those that are sure to be one queue for all of a run's stages.
fn queues_before(steps: &[Step]) -> impl Iterator<Item = &Queue> {
    steps.iter().filter(|step| step.condition.is_none()).filter_map(|step| match &step.action {
        Action::Queue(queue) if !queue.is_for_run && queue.key.as_literal().is_some() => Some(queue),
        _ => None,
    })
}

fn check(barrier: &Barrier, pipeline: &Pipeline) -> Result<(), Box<Diagnostic>> {
    let declared = || pipeline.barriers.iter().map(|name| name.text.as_str());
    if barrier.is_paced {
        return Err(never(
            barrier,
            "a loop or `max-parallel` around it may hold the others back",
            "put the loop on the stage",
        ));
    } else if !pipeline.barriers.is_empty() && declared().all(|name| name != barrier.name) {
        let problem = Diagnostic::error(
            Code::Undefined,
            &barrier.step.at,
            format!("`barriers` does not have `{}`", barrier.name),
        );
        return Err(problem.hint(suggest(barrier.name, declared())).into());
    }
    Ok(())
}

fn never(barrier: &Barrier, why: &str, hint: &str) -> Box<Diagnostic> {
    Diagnostic::error(Code::Cycle, &barrier.step.at, format!("the barrier `{}` can never open: {why}", barrier.name))
        .hint(hint)
        .into()
}

/// Returns the first meeting that waits for itself, or for one that does.
fn in_a_circle(count: usize, edges: &BTreeSet<(usize, usize)>) -> Option<usize> {
    let mut waits = vec![0; count];
    edges.iter().for_each(|(_, later)| waits[*later] += 1);
    let mut open = Vec::from_iter((0..count).filter(|meeting| waits[*meeting] == 0));
    while let Some(meeting) = open.pop() {
        for (_, later) in edges.range((meeting, 0)..(meeting + 1, 0)) {
            waits[*later] -= 1;
            open.extend((waits[*later] == 0).then_some(*later));
        }
    }
    waits.iter().position(|waits| *waits > 0)
}
