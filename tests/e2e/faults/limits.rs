//! Each limit in docs/yaml.md, just within it and beyond, under a cap on memory and on processor time.

use crate::http::{answer, client};
use crate::support::*;

/// A limit that `belay validate` enforces.
struct Limit<'a> {
    /// Part of the message for a file that exceeds it.
    complaint: &'a str,
    within: usize,
    beyond: usize,
    /// Makes a file of a given size.
    file: &'a dyn Fn(usize) -> String,
}

/// Makes a sandbox whose `belay` gets 1 GiB of memory and two minutes of processor time.
fn capped() -> Sandbox {
    let sandbox = Sandbox::with("");
    sandbox.add_program("belay", &format!("ulimit -d 1048576; ulimit -t 120; exec '{BELAY}' \"$@\""));
    sandbox
}

fn with_step(step: &str) -> String {
    format!("pipeline: {{stages: [{{steps: [{step}]}}]}}")
}

/// Wraps `core` in `open` and `close`, `depth` times.
fn nested(depth: usize, open: &str, core: &str, close: &str) -> String {
    [open.repeat(depth), core.to_owned(), close.repeat(depth)].concat()
}

#[test]
fn what_validate_refuses_beyond_a_limit_it_takes_within() {
    let names = |letter: &str, count: usize| {
        (0..count).map(|number| format!("{{name: {letter}{number}, variables: {{A: a}}}},")).collect::<String>()
    };
    let stages = |count: usize| {
        let services = names("s", 10);
        let places = names("i", 100);
        let stages = "{steps: [x]},".repeat(count);
        format!(
            "pipeline: {{service: [{services}], environment: {{name: e, infrastructures: [{places}]}}, stages: [{stages}]}}"
        )
    };
    let long_comment = |size: usize| format!("service:\n  name: a\n#{}", "x".repeat(size));
    let nested_lists = |depth: usize| format!("service:\n  name: a\nx-deep: {}", nested(depth, "[", "", "]"));
    // Each level is a list of ten aliases of the level before.
    let aliases = |levels: usize| {
        let mut anchors = String::new();
        for level in 1..levels {
            let items = format!("*a{},", level - 1).repeat(10);
            anchors += &format!("x-{level}: &a{level} [{items}]\n");
        }
        format!("x-0: &a0 a\n{anchors}service:\n  name: a")
    };
    let for_loop = |count: usize| with_step(&format!("{{run: x, strategy: {{for: {{iterations: {count}}}}}}}"));
    let matrix = |side: usize| {
        let values: String = (0..side).map(|value| format!("{value},")).collect();
        with_step(&format!("{{run: x, strategy: {{matrix: {{a: [{0}], b: [{0}], c: [{0}], d: [{0}]}}}}}}", values))
    };
    let nested_groups = |depth: usize| with_step(&nested(depth, "{group: {steps: [", "x", "]}}"));
    let long_expression = |size: usize| with_step(&format!("\"${{{{ '{}' }}}}\"", "a".repeat(size)));
    let nested_expression = |depth: usize| with_step(&format!("\"${{{{ {} }}}}\"", nested(depth, "(", "1", ")")));
    let limits = [
        Limit { complaint: "2 MiB", within: (2 << 20) - 30, beyond: 2 << 20, file: &long_comment },
        Limit { complaint: "64 deep", within: 62, beyond: 65, file: &nested_lists },
        Limit { complaint: "too many values", within: 6, beyond: 12, file: &aliases },
        Limit { complaint: "200000 stages", within: super::length(2, 200), beyond: 201, file: &stages },
        Limit { complaint: "iterations", within: 10_000, beyond: 10_001, file: &for_loop },
        Limit { complaint: "iterations", within: 10, beyond: 1000, file: &matrix },
        Limit { complaint: "deep", within: 19, beyond: 21, file: &nested_groups },
        Limit { complaint: "4096", within: 4000, beyond: 4097, file: &long_expression },
        Limit { complaint: "32", within: 30, beyond: 1000, file: &nested_expression },
    ];

    let sandbox = capped();
    for Limit { complaint, within, beyond, file } in limits {
        sandbox.write(&format!("#- f.yaml\n{}", file(within)));
        sandbox.belay(&["validate"]).ok();
        sandbox.write(&format!("#- f.yaml\n{}", file(beyond)));
        let said = sandbox.belay(&["validate"]).failed();
        assert_has_all(&said, &[complaint, "f.yaml:"]);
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
        if !within.is_empty() {
            run(&within).ok();
        }
        assert_has(&run(&beyond).failed(), complaint);
    }

    let encrypt = |size: usize| {
        Output::of(sandbox.command("sh").args(["-c", &format!("yes | head -c {size} | belay secret encrypt a")]))
    };
    encrypt(64 << 10).ok();
    assert_has(&encrypt(1 << 30).failed(), "64 KiB");

    // Prepares a webhook call whose payload has a list of `count` items.
    let call = |item: &str, count: usize| {
        let request = client()
            .post(format!("{}/hooks/pipelines/hook", sandbox.read("state/url")))
            .bearer_auth(sandbox.read("state/token").trim());
        request.body(format!("{{\"first\": 1, \"rest\": [{}0]}}", item.repeat(count)))
    };
    let mebibyte = format!("\"{}\",", "{,".repeat(1 << 19));
    let status = |item: &str, count: usize| {
        let (status, _) = answer(call(item, count));
        status
    };
    assert_eq!(status("{\"a\":0},", 90_000), 202);
    assert_eq!(status(&mebibyte, 24), 202);
    assert_eq!(status("{\"a\":0},", 3 << 20), 413);
    assert_eq!(status("[[[[]]]],", 30_000), 413);
    // The daemon may close the connection before the client has sent it all.
    if let Ok(response) = call(&mebibyte, 26).send() {
        assert_eq!(response.status(), 413);
    }
    assert_eq!(sandbox.verdicts().iter().filter(|verdict| *verdict == "accepted").count(), 2);
    sandbox.settle();
}
