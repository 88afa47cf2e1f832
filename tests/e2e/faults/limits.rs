//! Each limit in docs/yaml.md, just within it and beyond, under a cap on memory and on processor time.

use crate::http::{answer, client};
use crate::support::*;

/// What the refusal says, a size within the limit and one beyond, and the file of a size.
type Case<'a> = (&'a str, [usize; 2], &'a dyn Fn(usize) -> String);

/// `belay` gets 1 GiB of data and two minutes of processor.
fn capped() -> Sandbox {
    let sandbox = Sandbox::with("");
    sandbox.add_program("belay", &format!("ulimit -d 1048576; ulimit -t 120; exec '{BELAY}' \"$@\""));
    sandbox
}

fn with_step(step: &str) -> String {
    format!("pipeline: {{stages: [{{steps: [{step}]}}]}}")
}

fn nested(depth: usize, open: &str, core: &str, close: &str) -> String {
    [open.repeat(depth), core.to_owned(), close.repeat(depth)].concat()
}

#[test]
fn what_validate_refuses_beyond_a_limit_it_takes_within() {
    let names = |letter: &str, count: usize| {
        String::from_iter((0..count).map(|number| format!("{{name: {letter}{number}, variables: {{A: a}}}},")))
    };
    let stages = |count: usize| {
        let (services, places, stages) = (names("s", 10), names("i", 100), "{steps: [x]},".repeat(count));
        format!(
            "pipeline: {{service: [{services}], environment: {{name: e, infrastructures: [{places}]}}, stages: [{stages}]}}"
        )
    };
    let aliases = |levels: usize| {
        String::from_iter(
            (1..levels).map(|level| format!("x-{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(10))),
        )
    };
    let cases: [Case; 9] = [
        ("2 MiB", [(2 << 20) - 30, 2 << 20], &|size| format!("service:\n  name: a\n#{}", "x".repeat(size))),
        ("64 deep", [62, 65], &|depth| format!("service:\n  name: a\nx-deep: {}", nested(depth, "[", "", "]"))),
        ("too many values", [6, 12], &|levels| format!("x-0: &a0 a\n{}service:\n  name: a", aliases(levels))),
        ("200000 stages", [super::length(2, 200), 201], &stages),
        ("iterations", [10_000, 10_001], &|count| {
            with_step(&format!("{{run: x, strategy: {{for: {{iterations: {count}}}}}}}"))
        }),
        ("iterations", [10, 1000], &|side| {
            with_step(&format!(
                "{{run: x, strategy: {{matrix: {{a: [{0}], b: [{0}], c: [{0}], d: [{0}]}}}}}}",
                String::from_iter((0..side).map(|value| format!("{value},")))
            ))
        }),
        ("deep", [19, 21], &|depth| with_step(&nested(depth, "{group: {steps: [", "x", "]}}"))),
        ("4096", [4000, 4097], &|size| with_step(&format!("\"${{{{ '{}' }}}}\"", "a".repeat(size)))),
        ("32", [30, 1000], &|depth| with_step(&format!("\"${{{{ {} }}}}\"", nested(depth, "(", "1", ")")))),
    ];
    let sandbox = capped();
    for (complaint, [within, beyond], file) in cases {
        sandbox.write(&format!("#- f.yaml\n{}", file(within)));
        sandbox.belay(&["validate"]).ok();
        sandbox.write(&format!("#- f.yaml\n{}", file(beyond)));
        let said = sandbox.belay(&["validate"]).failed();
        [complaint, "f.yaml:"].iter().for_each(|part| assert_has(&said, part));
    }
}

#[test]
fn what_a_daemon_refuses_beyond_a_limit_it_takes_within() {
    let sandbox = capped();
    let costly = format!("inputs.size.split(\"\"){}.size()", ".map(a, [a, a, a, a].join(a + a))".repeat(30));
    sandbox.commit(&format!(
        "#- p.yaml
pipeline: {{name: hook, on: webhook, stages: [{{steps: ['note ${{{{ trigger.payload.first }}}}']}}]}}
---
pipeline: {{name: input, inputs: {{size: {{}}}}, stages: [{{steps: [{{env: {{A: '${{{{ inputs.size }}}}'}}, run: exit 0}}]}}]}}
---
pipeline: {{name: output, inputs: {{size: {{}}}}, stages: [{{steps: ['(printf A=; head -c ${{{{ inputs.size }}}} /dev/zero | tr \"\\0\" a) > \"$BELAY_OUTPUT\"']}}]}}
---
pipeline: {{name: cost, inputs: {{size: {{}}}}, stages: [{{steps: ['echo ${{{{ {costly} }}}}']}}]}}
---
pipeline: {{name: loop, inputs: {{size: {{type: number}}}}, stages: [{{steps: [{{wait: 1ms, strategy: {{for: {{iterations: '${{{{ inputs.size }}}}'}}}}}}]}}]}}"
    ));
    let _daemon = sandbox.start(sandbox.command("belay").args(["serve", "--repo", "."]));
    sandbox.settle();
    for (pipeline, within, beyond, complaint) in [
        ("input", "a".repeat(64 << 10), "a".repeat(65 << 10), "64 KiB"),
        ("output", "1000000".into(), "50000000".into(), "1 MiB"),
        ("cost", String::new(), "abc".into(), "cost"),
        ("loop", super::length(500, 10_000).to_string(), "10001".into(), "iterations"),
    ] {
        let run = |size: &str| sandbox.belay(&["run", pipeline, "--wait", "--input", &format!("size={size}")]);
        (!within.is_empty()).then(|| run(&within).ok());
        assert_has(&run(&beyond).failed(), complaint);
    }
    let encrypt = |size: usize| {
        Output::of(sandbox.command("sh").args(["-c", &format!("yes | head -c {size} | belay secret encrypt a")]))
    };
    encrypt(64 << 10).ok();
    assert_has(&encrypt(1 << 30).failed(), "64 KiB");

    let call = |item: &str, count: usize| {
        let request = client()
            .post(format!("{}/hooks/pipelines/hook", sandbox.read("state/url")))
            .bearer_auth(sandbox.read("state/token").trim());
        request.body(format!("{{\"first\": 1, \"rest\": [{}0]}}", item.repeat(count)))
    };
    let mebibyte = format!("\"{}\",", "{,".repeat(1 << 19));
    let calls = [("{\"a\":0},", 90_000), (&*mebibyte, 24), ("{\"a\":0},", 3 << 20), ("[[[[]]]],", 30_000)];
    assert_eq!(calls.map(|(item, count)| answer(call(item, count)).0), [202, 202, 413, 413]);
    // The daemon may close the connection before the client has sent it all.
    assert!(call(&mebibyte, 26).send().map_or(true, |answer| answer.status() == 413));
    assert_eq!(sandbox.verdicts().iter().filter(|verdict| *verdict == "accepted").count(), 2);
    sandbox.settle();
}
