//! The order in which steps and stages run.

use super::Simulation;
use super::operator::run_request;
use super::waves::{check, check_steps, fixture, waves_or_refusal};
use crate::daemon::writer::RunRequest;

#[test]
fn steps_run_in_groups_in_parallel_and_as_they_need() {
    check_steps(&[
        ("a, {parallel: {steps: [b, {group: {steps: [c, d]}}]}}, e", "a, b | c, d, e => succeeded"),
        ("{parallel: {steps: [a, b, c], max-parallel: 2}}", "a | b, c => succeeded"),
        ("{parallel: {steps: [bad, slow]}}, no", "bad | slow => failed"),
        ("{parallel: {steps: [bad, hang], fail-fast: true}}, no", "bad | hang, stop hang => failed"),
        (
            "{id: a, run: a}, {run: slow, needs: a}, {id: c, run: c, needs: a}, {run: d, needs: c}, e",
            "a, slow | c, d, e => succeeded",
        ),
        ("{run: second, needs: x}, {id: x, run: first, needs: []}", "first, second => succeeded"),
        ("{group: {steps: [no]}, if: 'false'}, {group: {steps: [no]}, disabled: true}, a", "a => succeeded"),
    ]);
}

#[test]
fn stages_run_in_groups_in_parallel_and_as_they_need() {
    check(&[
        (
            "stages: [{parallel: {stages: [{steps: [a]}, {group: {stages: [{steps: [b]}, {steps: [c]}]}}]}}, {steps: [d]}]",
            "a | b, c, d => succeeded",
        ),
        (
            "stages: [{id: a, steps: [a]}, {needs: a, steps: [slow]}, {id: c, needs: a, steps: [c]}, {needs: c, steps: [d]}, {steps: [e]}]",
            "a, slow | c, d, e => succeeded",
        ),
        (
            "stages: [{id: a, steps: [a]}, {id: b, needs: a, steps: [bad]}, {needs: a, steps: [c, d]}, {needs: b, steps: [no]}]",
            "a, bad | c, d => failed",
        ),
        ("stages: [{group: {stages: [{steps: [no]}]}, if: 'false'}, {steps: [a]}]", "a => succeeded"),
        (
            "stages: [{parallel: {stages: [{service: a, environment: qa, steps: [x]}, {service: b, environment: qa, steps: [y]}]}}]",
            "x | y => succeeded",
        ),
        (
            "service: a, environment: qa, stages: [{parallel: {stages: [{steps: [x]}, {steps: [y]}]}}]",
            "x, y => succeeded",
        ),
    ]);
}

#[test]
fn status_functions_choose_what_follows_a_failure() {
    let steps = "{run: on-success, if: '1 == 1'}, {run: on-failure, if: 'failure()'}, {run: always, if: <+Always>}";
    check_steps(&[
        (&format!("bad, {steps}"), "bad, on-failure, always => failed"),
        (&format!("a, {steps}"), "a, on-success, always => succeeded"),
        ("bad, {run: x, if: '<+OnStageFailure> && (1 == 2)'}, {run: y, if: <+OnStageFailure>}", "bad, y => failed"),
    ]);
    check(&[
        (
            "stages: [{steps: [bad]}, {steps: [no]}, {if: <+OnPipelineFailure>, steps: [tell]}, {if: always(), steps: [tidy]}]",
            "bad, tell, tidy => failed",
        ),
        ("stages: [{steps: [a]}, {if: failure(), steps: [no]}, {steps: [b]}]", "a, b => succeeded"),
        (
            "service: a, environment: qa, stages: [{steps: [bad]}, {if: failure(), steps: [tell]}]",
            "bad, tell => failed",
        ),
    ]);
}

#[test]
fn loops_repeat_steps() {
    check_steps(&[
        (
            "{run: '((matrix.x))((matrix.y))', strategy: {matrix: {x: [a, b], y: [1, 2], exclude: [{x: b, y: 1}], include: [{x: c, y: 9}]}}}, z",
            "a1 | a2 | b2 | c9, z => succeeded",
        ),
        (
            "{run: '((strategy.iteration))/((strategy.iterations))', strategy: {for: {iterations: 3}, max-parallel: 2}}",
            "0/3 | 1/3, 2/3 => succeeded",
        ),
        (
            "{run: '((strategy.item))', strategy: {for: {items: [bad, b, c]}, max-parallel: 1}}, no",
            "bad, b, c => failed",
        ),
        (
            "{run: '((repeat.item))', strategy: {repeat: {items: [bad, hang, c]}, max-parallel: 2, fail-fast: true}}",
            "bad | hang, stop hang => failed",
        ),
        (
            "{run: '((repeat.partition))', strategy: {repeat: {items: [a, b, c], partition-size: 2}}}",
            r#"["a","b"] | ["c"] => succeeded"#,
        ),
        (
            "{id: s, run: 'L=x,y'}, {run: <+repeat.item>, strategy: {repeat: {items: '<+steps.s.outputs.L.split(\",\")>'}}}",
            "L=x,y, x | y => succeeded",
        ),
        (
            "{id: s, run: 'N=((strategy.iteration))', strategy: {while: {condition: \"steps.s.outputs.N != '2'\", delay: 5s}}}, z",
            "N=0, +5s, N=1, +5s, N=2, z => succeeded",
        ),
        ("{run: x, strategy: {while: {condition: 'true', iterations: 2}}}", "x, x => succeeded"),
        (
            "{id: s, run: 'N=((strategy.iteration))', strategy: {while: {condition: \"steps.s.outputs.N != '1'\", iterations: 2}}}, z",
            "N=0, N=1, z => succeeded",
        ),
        (
            "{id: s, run: 'N=((strategy.iteration))', strategy: {while: {condition: \"steps.s.outputs.N != '2'\", iterations: 2}}}, no",
            "N=0, N=1 => failed",
        ),
        (
            "{group: {steps: [{id: s, run: N=1}]}, strategy: {while: {condition: \"steps.s.outputs.N == '1'\", iterations: 2}}}, no",
            "N=1, N=1 => failed",
        ),
        (
            "{id: s, run: N=1, on-failure: {errors: timeout, action: ignore}, strategy: {while: {condition: \"steps.s.outputs.N == '1'\", iterations: 2}}}, z",
            "N=1, N=1, z => succeeded",
        ),
        (
            "{group: {steps: [{id: s, run: 'K=((matrix.x))'}, 'got ((steps.s.outputs.K))']}, strategy: {matrix: {x: [1, 2]}}}",
            "K=1 | K=2, got 1 | got 2 => succeeded",
        ),
    ]);
}

#[test]
fn loops_repeat_stages() {
    check(&[
        (
            "stages: [{strategy: {matrix: {x: [1, 2, 3]}, max-parallel: 2}, steps: ['s((stage.matrix.x))']}, {steps: [z]}]",
            "s1 | s2, s3, z => succeeded",
        ),
        (
            "stages: [{strategy: {matrix: {s: [a, b]}}, service: '((matrix.s))', environment: qa, steps: ['((service.id))']}]",
            "a | b => succeeded",
        ),
        (
            "stages: [{strategy: {matrix: {x: [bad, hang]}, fail-fast: true}, steps: ['((matrix.x))']}]",
            "bad | hang, stop hang => failed",
        ),
        (
            "stages: [{service: all, environment: qa, strategy: {max-parallel: 1}, steps: ['((service.id))']}]",
            "a, b => succeeded",
        ),
    ]);
}

#[test]
fn steps_wait_and_run_in_the_background() {
    check_steps(&[
        ("a, {wait: {duration: 90s}}, b", "a, +1m 30s, b => succeeded"),
        ("{background: hang}, a, b", "hang | a, b, stop hang => succeeded"),
        ("{background: bad}, hang, no", "bad | hang, stop hang => failed"),
    ]);
}

#[test]
fn a_barrier_holds_all_until_the_last_arrives() {
    let stages = |first| {
        format!(
            "barriers: [go], stages: [{{parallel: {{stages: [{{steps: [a, {{barrier: {{name: go}}}}, x]}}, {{steps: [{first}, c, {{barrier: {{name: go}}}}, y]}}]}}}}]"
        )
    };
    let for_each_service = "stages: [{service: all, environment: qa, steps: [{run: slow, if: \"service.id == 'b'\"}, {barrier: {name: go}}, '((service.id))']}]";
    check(&[
        (stages("b"), "a | b, c, x | y => succeeded"),
        (stages("bad"), "a | bad => failed"),
        (for_each_service.to_owned(), "slow, a | b => succeeded"),
    ]);
}

#[test]
fn queues_and_concurrency_groups_take_turns() {
    check(&[(
        "stages: [{strategy: {for: {iterations: 2}}, steps: [a, {queue: {key: db, scope: stage}}, b, c]}]",
        "a | a, b, c, b, c => succeeded",
    )]);
    let twice = |keys: &str| {
        let mut simulation = Simulation::deployed(&fixture("1", &format!("inputs: {{n: {{}}}}, {keys}")));
        simulation.waves_after(|simulation| {
            for n in ["1", "2"] {
                simulation.run("p", &[("n", n)], Default::default()).unwrap();
            }
        })
    };
    let stages = "stages: [{steps: ['a((inputs.n))']}, {steps: ['b((inputs.n))']}]";
    assert_eq!(twice(stages), "a1 | a2, b1 | b2 => succeeded");
    assert_eq!(twice(&format!("concurrency: one, {stages}")), "a1, b1, a2, b2 => succeeded");
    assert_eq!(twice(&format!("concurrency: 'g((inputs.n))', {stages}")), "a1 | a2, b1 | b2 => succeeded");
    assert_eq!(
        twice(&format!("concurrency: {{group: one, cancel-in-progress: true}}, {stages}")),
        "a1, stop a1, a2, b2 => succeeded"
    );
    assert_eq!(
        twice("stages: [{steps: [{queue: {key: db, scope: pipeline}}, 'a((inputs.n))']}, {steps: ['b((inputs.n))']}]"),
        "a1, b1, a2, b2 => succeeded"
    );
}

#[test]
fn each_level_has_a_timeout() {
    let expected = "+20s, hang, +40s, stop hang => failed";
    check(&[
        ("stages: [{steps: [{run: hang, timeout: 1m}]}]", "hang, +1m, stop hang => failed"),
        ("stages: [{steps: [{timeout: 1m, group: {steps: [{wait: {duration: 20s}}, hang]}}]}]", expected),
        ("stages: [{timeout: 1m, steps: [{wait: {duration: 20s}}, hang]}]", expected),
        ("stages: [{timeout: 1m, group: {stages: [{steps: [{wait: {duration: 20s}}]}, {steps: [hang]}]}}]", expected),
        ("timeout: 1m, stages: [{steps: [{wait: {duration: 20s}}]}, {steps: [hang]}]", expected),
    ]);
}

#[test]
fn only_a_written_timeout_cuts_a_wait_short() {
    let wait = "{wait: {duration: 30h}}";
    let cut_short = "+1d => failed";
    check(&[
        (format!("stages: [{{steps: [{wait}, a]}}]"), "+1d 6h, a => succeeded"),
        (format!("stages: [{{steps: [{{wait: {{duration: 1h}}}}, {wait}, a]}}]"), "+1h, +1d 6h, a => succeeded"),
        (format!("stages: [{{steps: [{wait}, hang]}}]"), "+1d 6h, hang, +1d, stop hang => failed"),
        ("stages: [{steps: [{wait: {duration: 30h}, timeout: 24h}]}]".to_owned(), cut_short),
        (format!("stages: [{{steps: [{{timeout: 24h, group: {{steps: [{wait}]}}}}]}}]"), cut_short),
        (format!("stages: [{{timeout: 24h, steps: [{wait}]}}]"), cut_short),
        (format!("stages: [{{timeout: 24h, group: {{stages: [{{steps: [{wait}]}}]}}}}]"), cut_short),
        (format!("timeout: 24h, stages: [{{steps: [{wait}]}}]"), cut_short),
        (format!("timeout: 1h, stages: [{{steps: [{wait}]}}]"), "+1h => failed"),
        (format!("timeout: 26h, stages: [{{steps: [{wait}]}}]"), "+1d 2h => failed"),
    ]);
}

#[test]
fn outputs_are_read_in_every_spelling() {
    let first = "{id: s, outputs: {OWN: '((steps.t.outputs.K))!'}, steps: [{id: g, group: {steps: [{id: t, run: {script: K=v, output-alias: {key: k}}}]}}, \
        '((steps.t.output.K)) <+stage.steps.g.steps.t.output.outputVariables.K> <+execution.steps.g.steps.t.status>']}";
    let second = "{steps: ['((stages.s.outputs.OWN)) ((stages.s.output.K)) <+pipeline.stages.s.spec.execution.steps.g.steps.t.output.outputVariables.K> \
        <+exportedVariables.getValue(\"pipeline.k.K\")>']}";
    check(&[(format!("stages: [{first}, {second}]"), "K=v, v v SUCCEEDED, v! v v v => succeeded")]);
}

#[test]
fn a_custom_approval_asks_its_script_until_it_decides() {
    let asking = |script| {
        format!(
            "{{timeout: 1m, approval: {{uses: custom, with: {{run: {script}, retry: 25s, approve: \"output.S == 'yes'\", reject: \"output.S == 'no'\"}}}}}}, z"
        )
    };
    check_steps(&[
        (&asking("flaky S=yes"), "flaky S=yes, +25s, flaky S=yes, +25s, flaky S=yes, z => succeeded"),
        (&asking("S=no"), "S=no => failed"),
        (&asking("S=maybe"), "S=maybe, +25s, S=maybe, +25s, S=maybe, +10s => failed"),
    ]);
}

#[test]
fn chosen_stages_run_alone_if_the_pipeline_allows() {
    let only = |keys: &str, stage: &str| {
        let stages = "stages: [{id: a, steps: [a]}, {id: g, group: {stages: [{steps: [b]}, {steps: [c]}]}}, {id: d, service: a, environment: qa, steps: [d]}]";
        let request = RunRequest { stages: vec![stage.to_owned()], ..run_request("p") };
        waves_or_refusal(&format!("{keys}{stages}"), request)
    };
    let allowed = "allow-stage-executions: true, ";
    assert_eq!(only(allowed, "g"), "b, c => succeeded");
    assert_eq!(only(allowed, "d"), "d => succeeded");
    assert!(only(allowed, "e").contains("no stage `e`"));
    assert_eq!(only("", "d"), "the pipeline `p` runs only as a whole");
}
