//! Mistakes in flow and reuse, and what belay does not do.

use expect_test::expect;

use super::diagnostics::check;

#[test]
fn circles_are_found() {
    check(
        "#- needs.yaml
pipeline:
  stages:
    - {id: a, needs: b, steps: [x]}
    - {id: b, needs: a, steps: [{id: s, run: x, needs: s}, {run: x, needs: t}]}
#- templates.yaml
template: {id: one, step: {uses: two}}
---
template: {id: two, step: {uses: one}}
---
pipeline: {id: p, stages: [{steps: [{uses: one}]}]}
#- chains.yaml
pipeline: {id: hen, stages: [{chain: {uses: egg}}]}
---
pipeline: {id: egg, stages: [{chain: {uses: hen}}]}",
        expect![[r#"
            error[cycle] chains.yaml:1:45: the pipeline `egg` uses the pipeline `hen` uses the pipeline `egg`
              remove one of these uses
            error[cycle] chains.yaml:3:45: the pipeline `hen` uses the pipeline `egg` uses the pipeline `hen`
              remove one of these uses
            error[cycle] needs.yaml:4:22: these wait for each other: `a` needs `b` needs `a`
              remove one of these `needs`
            error[cycle] needs.yaml:4:56: these wait for each other: `s` needs `s`
              remove one of these `needs`
            error[invalid-value] needs.yaml:4:76: there is no step `t` to wait for
              did you mean `s`?
            error[cycle] templates.yaml:3:34: the template `one` uses the template `two` uses the template `one`
              remove one of these uses
        "#]],
    );
}

#[test]
fn barriers_that_never_open_and_loops_that_are_too_large_are_found() {
    check(
        "#- turns.yaml
pipeline:
  stages:
    - steps: [{barrier: {name: go}}]
    - steps: [{barrier: {name: go}}]
#- crossed.yaml
pipeline:
  stages:
    - parallel:
        stages:
          - steps: [{barrier: {name: a}}, {barrier: {name: b}}]
          - steps: [{barrier: {name: b}}, {barrier: {name: a}}]
#- narrow.yaml
pipeline:
  stages:
    - {strategy: {for: {iterations: 3}, max-parallel: 2}, steps: [{barrier: {name: go}}]}
#- undeclared.yaml
pipeline: {barriers: [go], stages: [{steps: [{barrier: {name: og}}]}]}
#- matrix.yaml
x-ten: &ten [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
pipeline:
  stages:
    - steps: [{run: x, strategy: {matrix: {a: *ten, b: *ten, c: *ten, d: *ten, e: *ten}}}]
    - {steps: [x], strategy: {for: {iterations: 99999999999999}}}",
        expect![[r#"
            error[cycle] crossed.yaml:5:21: the barrier `a` can never open: one of the steps that meet at it can start only after it has opened
              run them in `parallel`, on different targets, with their barriers in one order
            error[limit] matrix.yaml:4:34: this loop has more than 10000 iterations
              use fewer values, or loop in a script
            error[limit] matrix.yaml:5:30: this loop has more than 10000 iterations
              use fewer values, or loop in a script
            error[cycle] narrow.yaml:3:67: the barrier `go` can never open: more stages meet at it than `max-parallel` lets run
              raise `max-parallel`
            error[cycle] turns.yaml:3:15: the barrier `go` can never open: one of the steps that meet at it can start only after it has opened
              run them in `parallel`, on different targets, with their barriers in one order
            error[undefined] undeclared.yaml:1:46: `barriers` does not have `og`
              did you mean `go`?
        "#]],
    );
}

#[test]
fn inputs_must_fit_their_types() {
    check(
        "#- t.yaml
template: {id: scale, inputs: {n: {type: number, required: true}}, step: {run: 'x ${{ inputs.n }}'}}
#- p.yaml
pipeline:
  stages:
    - steps:
        - {uses: scale, with: {n: many}}
        - {uses: scale, with: {m: 1}}
        - {uses: scale@3}
#- q.yaml
pipeline:
  on: {push: {input_sets: [wrong]}}
  inputs: {n: {type: number}}
  stages: [{steps: ['x ${{ inputs.n }}']}]
---
input_set: {id: wrong, pipeline: q, inputs: {n: many}}",
        expect![[r#"
            error[invalid-value] p.yaml:4:35: the input `n` of the template `scale` must be a number, not `many`
              it is declared at t.yaml:1:32
            error[missing-key] p.yaml:5:18: the template `scale` needs the input `n`
              give it under `with`
            error[unknown-key] p.yaml:5:32: the template `scale` has no input `m`
              did you mean `n`?
            error[undefined] p.yaml:6:18: there is no template `scale@3`
              the repository has scale
            error[invalid-value] q.yaml:6:49: the input `n` must be a number, not `many`
              change the value, or the input
        "#]],
    );
}

#[test]
fn what_belay_does_not_do_is_named() {
    check(
        "#- v1.yaml
pipeline:
  stages:
    - steps:
        - template: {uses: ecsRollingDeployStep, with: {same_as_running: true}}
        - approval: {uses: jira, with: {issue: X-1}}
        - run-test: {script: mvn test, intelligence: {disabled: false}}
#- v0.yaml
pipeline:
  identifier: old
  stages:
    - stage: {identifier: a, type: Deployment, spec: {deploymentType: ECS, execution: {steps: []}}}
    - stage:
        identifier: b
        type: Custom
        spec: {execution: {steps: [{step: {identifier: c, type: JiraCreate, spec: {projectKey: X}}}]}}
#- service.yaml
service: {identifier: s, serviceDefinition: {type: ServerlessAwsLambda, spec: {}}}",
        expect![[r#"
            error[unsupported] service.yaml:1:52: belay does not support `ServerlessAwsLambda` deployments
              write `custom`, and deploy with scripts
            error[unsupported] v0.yaml:4:71: belay does not support `ECS` deployments
              write `custom`, and deploy with scripts
            error[unsupported] v0.yaml:8:65: belay does not support `JiraCreate` steps
              do this in a `run` step
            error[unsupported] v1.yaml:4:28: belay does not support the step `ecsRollingDeployStep`
              do this in a `run` step, or commit a template of that name
            error[unsupported] v1.yaml:5:28: belay does not support `jira` approvals
              write `uses: harness` and have that system call `belay approve RUN`, or poll it with `uses: custom`
            error[unsupported] v1.yaml:6:11: belay does not support `run-test` on a step
              do this in a `run` step
        "#]],
    );
}

#[test]
fn what_no_run_has_reached_yet_is_checked_too() {
    check(
        "#- p.yaml
pipeline: {inputs: {n: {type: number}}, stages: [{steps: ['x ${{ inputs.n }}']}]}
#- sets.yaml
input_set: {id: wrong, pipeline: p, inputs: {n: many, m: 1}}
---
input_set: {id: circle, pipeline: p, input_sets: [circle]}
#- templates.yaml
template: {id: one, step: {uses: two}}
---
template: {id: two, steps: [{template: {uses: one}}]}
#- nested.yaml
pipeline: {stages: [{strategy: {for: 101}, steps: [{run: x, strategy: {for: 100}}]}]}
#- queued.yaml
pipeline: {stages: [{strategy: {for: 2}, concurrency: one, steps: [{barrier: go}]}]}
#- asked.yaml
pipeline: {inputs: {go: {execution_input: true}}, stages: [{if: inputs.go == 'yes', steps: [x]}]}
#- names.yaml
pipeline: {stages: [{steps: [echo <+pipeline.executionUrl>]}]}
#- remote.yaml
pipeline: {stages: [{steps: [{type: ShellScript, spec: {script: x, executionTarget: {host: db}}}]}]}",
        expect![[r#"
            error[invalid-value] asked.yaml:1:65: a stage's `if` cannot wait for the input `go`
              put the `if` on a group of its steps
            error[unsupported] names.yaml:1:35: belay does not support `pipeline.executionUrl`
              give the value in a variable, or work it out in a script
            error[limit] nested.yaml:1:32: with the loops inside it, this has more than 10000 iterations
              use fewer values, or loop in a script
            error[cycle] queued.yaml:1:68: the barrier `go` can never open: the stages that meet at it take turns before it
              put the queue after the barrier
            error[unsupported] remote.yaml:1:85: belay does not support running a script on another host
              call `ssh` from the script
            error[invalid-value] sets.yaml:1:49: the input `n` must be a number, not `many`
              change the value, or the input
            error[unknown-key] sets.yaml:1:58: the pipeline `p` has no input `m`
              did you mean `n`?
            error[cycle] sets.yaml:3:51: the input set `circle` uses the input set `circle`
              remove one of these uses
            error[cycle] templates.yaml:1:34: through this, the template `two` uses itself
              remove one of these uses
            error[cycle] templates.yaml:3:47: through this, the template `one` uses itself
              remove one of these uses
        "#]],
    );
}
