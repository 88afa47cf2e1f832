//! Works out which steps meet at each barrier, and finds the barriers that could never open.
//!
//! Steps with one barrier's name meet. Where one step runs for target after target, as through
//! environments in sequence, each round has a meeting of its own.

use std::collections::{BTreeMap, BTreeSet};

use super::Node;
use crate::base::diagnostic::{Code, Diagnostic, Hint};
use crate::model::entities::{Action, Pipeline, Queue, Step, awaited_by};
use crate::model::plan::{PlanNode, Pool, StageConstraints};

/// Gives each of `plan_nodes` the meetings of its barrier steps. `nodes` are the same nodes, as they were laid out.
pub fn assign(pipeline: &Pipeline, plan_nodes: &mut [PlanNode], nodes: &[Node]) -> Result<(), Box<Diagnostic>> {
    let mut barriers_of_stages = Vec::new();
    for entry in &pipeline.stages {
        let mut barriers = Vec::new();
        find_barriers(&entry.stage.steps, &Position::default(), &mut barriers);
        for barrier in &barriers {
            barrier.check(pipeline)?;
        }
        barriers_of_stages.push(barriers);
    }
    if barriers_of_stages.iter().all(Vec::is_empty) {
        return Ok(());
    }

    let mut meetings = Meetings::default();
    let mut histories: Vec<History> = Vec::new();
    for (plan_node, node) in plan_nodes.iter_mut().zip(nodes) {
        let mut history = History::merge(plan_node.after.iter().map(|earlier| &histories[*earlier]));
        if let Some(stage) = node.stage
            && !barriers_of_stages[stage].is_empty()
        {
            let round = history.start_round(stage);
            let constraints = &mut plan_node.constraints;
            for barrier in &barriers_of_stages[stage] {
                let meeting = meetings.join(barrier, round, constraints, &history.last_meetings);
                meetings.count_in_queues(meeting, barrier, &pipeline.stages[stage].stage.steps)?;
                meetings.count_in_pools(meeting, barrier, &constraints.pools)?;
            }
            history.last_meetings = constraints.barriers.iter().map(|(_, meeting)| *meeting).collect();
        }
        histories.push(history);
    }
    meetings.check_for_cycles()
}

/// A barrier step.
struct Barrier<'a> {
    name: &'a str,
    step: &'a Step,
    position: Position,
}

/// Where a step is in its stage.
#[derive(Default)]
struct Position {
    /// The index of each group around the step, and then the step's own.
    path: Vec<usize>,
    /// The stage's barriers that come before the step.
    after: BTreeSet<usize>,
    /// Whether a loop or a group around the step may hold back the others.
    is_paced: bool,
}

/// Adds the barriers among `steps` to `found`. Returns those that have been passed once all the steps have ended.
fn find_barriers<'a>(steps: &'a [Step], group: &Position, found: &mut Vec<Barrier<'a>>) -> BTreeSet<usize> {
    let mut passed_by_steps: Vec<BTreeSet<usize>> = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        let mut passed = group.after.clone();
        for earlier in awaited_by(steps, index) {
            passed.extend(&passed_by_steps[earlier]);
        }
        let is_limited = matches!(&step.action, Action::Group(inner) if inner.pace.max_parallel.is_some());
        let position = Position {
            path: [&group.path[..], &[index]].concat(),
            after: passed.clone(),
            is_paced: group.is_paced || is_limited || step.strategy.is_some(),
        };
        if let Action::Barrier(name) = &step.action {
            passed.insert(found.len());
            found.push(Barrier { name, step, position });
        } else {
            passed.extend(find_barriers(step.inner(), &position, found));
        }
        passed_by_steps.push(passed);
    }
    passed_by_steps.into_iter().flatten().collect()
}

impl Barrier<'_> {
    fn check(&self, pipeline: &Pipeline) -> Result<(), Box<Diagnostic>> {
        if self.position.is_paced {
            let why = "a loop or `max-parallel` around it may hold the others back";
            return Err(self.never_opens(why, "put the loop on the stage"));
        }
        let declared = || pipeline.barriers.iter().map(|name| name.text.as_str());
        if !pipeline.barriers.is_empty() && declared().all(|name| name != self.name) {
            let message = format!("`barriers` does not have `{}`", self.name);
            let problem = Diagnostic::error(Code::Undefined, &self.step.at, message);
            return Err(problem.hint(Hint::choose_from(self.name, declared())).into());
        }
        Ok(())
    }

    fn never_opens(&self, why: &str, hint: &str) -> Box<Diagnostic> {
        let message = format!("the barrier `{}` can never open: {why}", self.name);
        Diagnostic::error(Code::Cycle, &self.step.at, message).hint(hint).into()
    }
}

/// What has happened on the way to the end of a node.
#[derive(Default)]
struct History {
    /// The latest round of each stage that has barriers, counted from 0.
    rounds: BTreeMap<usize, usize>,
    last_meetings: BTreeSet<usize>,
}

impl History {
    fn merge<'a>(histories: impl Iterator<Item = &'a Self>) -> Self {
        let mut merged = Self::default();
        for history in histories {
            for (&stage, &round) in &history.rounds {
                let latest = merged.rounds.entry(stage).or_insert(round);
                *latest = round.max(*latest);
            }
            merged.last_meetings.extend(&history.last_meetings);
        }
        merged
    }

    fn start_round(&mut self, stage: usize) -> usize {
        *self.rounds.entry(stage).and_modify(|round| *round += 1).or_insert(0)
    }
}

struct Meeting<'a> {
    id: usize,
    /// The step that a problem with the meeting is reported at.
    first_barrier: &'a Barrier<'a>,
}

#[derive(Default)]
struct Meetings<'a> {
    by_name_and_round: BTreeMap<(&'a str, usize), Meeting<'a>>,
    /// Pairs of an earlier meeting, and a later one that waits for it.
    edges: BTreeSet<(usize, usize)>,
    /// By meeting and pool, the members that must all be running for the barrier to open.
    pool_members: BTreeMap<(usize, usize), BTreeSet<usize>>,
    /// By meeting and queue key, how many stages must be through the queue for the barrier to open.
    queued: BTreeMap<(usize, &'a str), usize>,
}

impl<'a> Meetings<'a> {
    /// Ties a node's barrier step to the meeting of its round, and returns that meeting.
    fn join(
        &mut self,
        barrier: &'a Barrier<'a>,
        round: usize,
        constraints: &mut StageConstraints,
        meetings_before_node: &BTreeSet<usize>,
    ) -> usize {
        let new = Meeting { id: self.by_name_and_round.len(), first_barrier: barrier };
        let meeting = self.by_name_and_round.entry((barrier.name, round)).or_insert(new).id;
        for &earlier_barrier in &barrier.position.after {
            let (_, earlier) = constraints.barriers[earlier_barrier];
            self.edges.insert((earlier, meeting));
        }
        for &earlier in meetings_before_node {
            self.edges.insert((earlier, meeting));
        }
        constraints.barriers.push((barrier.position.path.clone(), meeting));
        meeting
    }

    fn count_in_queues(&mut self, meeting: usize, barrier: &Barrier, steps: &'a [Step]) -> Result<(), Box<Diagnostic>> {
        for queue in shared_queues(&steps[..barrier.position.path[0]]) {
            let queued = self.queued.entry((meeting, queue.key.source())).or_insert(0);
            *queued += 1;
            if *queued > queue.limit {
                let why = "the stages that meet at it take turns before it";
                return Err(barrier.never_opens(why, "put the queue after the barrier"));
            }
        }
        Ok(())
    }

    fn count_in_pools(&mut self, meeting: usize, barrier: &Barrier, pools: &[Pool]) -> Result<(), Box<Diagnostic>> {
        for pool in pools {
            let members = self.pool_members.entry((meeting, pool.id)).or_default();
            members.insert(pool.member);
            if pool.pace.max_parallel.is_some_and(|most| members.len() > most) {
                let why = "more stages meet at it than `max-parallel` lets run";
                return Err(barrier.never_opens(why, "raise `max-parallel`"));
            }
        }
        Ok(())
    }

    fn check_for_cycles(&self) -> Result<(), Box<Diagnostic>> {
        let Some(stuck) = self.first_stuck() else { return Ok(()) };
        let why = "one of the steps that meet at it can start only after it has opened";
        let hint = "run them in `parallel`, on different targets, with their barriers in one order";
        Err(stuck.first_barrier.never_opens(why, hint))
    }

    /// Returns the first meeting that waits for itself, or for a meeting that does.
    fn first_stuck(&self) -> Option<&Meeting<'a>> {
        let count = self.by_name_and_round.len();
        let mut waits = vec![0; count];
        for &(_, later) in &self.edges {
            waits[later] += 1;
        }
        let mut open: Vec<usize> = (0..count).filter(|meeting| waits[*meeting] == 0).collect();
        while let Some(meeting) = open.pop() {
            for &(_, later) in self.edges.range((meeting, 0)..(meeting + 1, 0)) {
                waits[later] -= 1;
                if waits[later] == 0 {
                    open.push(later);
                }
            }
        }
        let stuck = waits.iter().position(|waits| *waits > 0)?;
        self.by_name_and_round.values().find(|meeting| meeting.id == stuck)
    }
}

/// Lists the queues among `steps` that are sure to be one queue for all of a run's stages.
fn shared_queues(steps: &[Step]) -> impl Iterator<Item = &Queue> {
    steps.iter().filter(|step| step.condition.is_none()).filter_map(|step| match &step.action {
        Action::Queue(queue) if !queue.is_for_run && queue.key.as_literal().is_some() => Some(queue),
        _ => None,
    })
}
