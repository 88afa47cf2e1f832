//! The README's walk-through and the manual's examples, exactly as they are printed.

use crate::support::*;

/// Lists the fenced blocks of one language.
pub fn blocks<'a>(markdown: &'a str, language: &str) -> Vec<&'a str> {
    // Every second piece lies between an opening fence and a closing one.
    let fenced = markdown.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[test]
fn the_walk_through_deploys_one_edit_and_rolls_back_another() {
    let readme = include_str!("../../README.md");
    let walk_through = readme.split("\n## ").find(|section| section.starts_with("Try it")).unwrap();
    let [look, deploy, break_it, promote, history] = blocks(walk_through, "sh")[..] else {
        panic!("the walk-through has changed its shape")
    };

    let sandbox = Sandbox::empty();
    std::fs::create_dir_all(sandbox.path("target/debug")).unwrap();
    let as_newcomer = |program| {
        let mut command = sandbox.command(program);
        command
            .env_remove("BELAY_STATE")
            .env_remove("GIT_AUTHOR_NAME")
            .env_remove("GIT_AUTHOR_EMAIL")
            .env_remove("GIT_COMMITTER_NAME")
            .env_remove("GIT_COMMITTER_EMAIL");
        command
    };
    let run = |folder, script| Output::of(as_newcomer("sh").args(["-ec", script]).current_dir(sandbox.path(folder)));
    // Waits until there are this many runs and the newest has ended. Returns its status.
    let wait_for_run = |count: usize| {
        wait_for("the demo", || {
            let runs: serde_json::Value = serde_json::from_str(&run("", "belay runs --json").stdout).ok()?;
            let has_ended = runs.as_array()?.len() == count && runs[0]["ended_at"].is_string();
            has_ended.then(|| runs[0]["status"].clone())
        })
    };
    let price = |environment| sandbox.shell_in("belay-demo", &format!("shop/{environment}/api/api price tea"));

    // By the real clock, the example's own freeze might be on.
    sandbox.write_time("01 12:00");
    let demo = sandbox.spawn(as_newcomer(BELAY).args(["demo", "--clock-file", "clock"]));
    assert_eq!(wait_for_run(1), "succeeded");
    assert_has(&run("", look).ok(), "tea costs 2.50 EUR (api 1.9)");
    assert_has(&sandbox.read("belay-demo/shop/staging/web/index.html"), "The corner shop (staging)");

    assert_has(&run("belay-demo", deploy).ok(), "api: tag 1.9 -> 1.10");
    assert_eq!(wait_for_run(2), "succeeded");
    assert_eq!(price("production"), "tea costs 2.50 EUR (api 1.10)");

    run("belay-demo", break_it).ok();
    assert_eq!(wait_for_run(3), "rolled-back");
    assert_eq!(price("staging"), "tea costs 1.00 EUR (api 1.10)");
    assert_eq!(price("production"), "tea costs 2.50 EUR (api 1.10)");
    assert_has(&run("", "belay why api staging").ok(), "rolled back to release");

    sandbox.write_time("01 12:01");
    assert_has(&run("belay-demo", promote).ok(), "tag set to 1.10");
    assert_eq!(price("wholesale"), "tea costs 1.00 EUR (api 1.10)");

    wait_until("the record", || {
        run("belay-demo", history).ok().contains("deploy api in wholesale: release 8 (1.10) [admin]")
    });

    let token = format!("Bearer {}", run("", "belay token create ci --role deployer --env preview").ok().trim());
    let url = format!("{}/hooks/pipelines/preview", sandbox.read("belay-demo/.belay/url"));
    let call = crate::http::client().post(url).header("authorization", token).body(r#"{"tag": "1.9"}"#);
    let (status, _) = crate::http::answer(call);
    assert_eq!(status, 202);
    assert_eq!(wait_for_run(5), "succeeded");
    assert_eq!(price("preview"), "tea costs 1.00 EUR (api 1.9)");

    demo.stop();
    assert_has(&run("belay-demo", "git show belay/record:README.md").ok(), "1.10");
    run("", "belay demo --once").ok();
    assert_has(&run("", "belay demo bin").failed(), "is not empty");
}

#[test]
fn every_yaml_block_in_the_manual_is_valid() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = std::fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.chain([root.join("README.md")]);
    let sandbox = Sandbox::empty();
    let mut checked = 0;
    for page in pages.filter(|page| page.is_file()) {
        for block in blocks(&std::fs::read_to_string(&page).unwrap(), "yaml") {
            let name = if block.starts_with("# belay.yaml") { "belay.yaml" } else { "block.yaml" };
            sandbox.write(&format!("#- {checked}/{name}\n{block}"));
            let report = sandbox.json(&["validate", "--syntax-only", &format!("{checked}/{name}")]);
            assert!(
                report["diagnostics"][0].is_null() || name == "belay.yaml",
                "{}:\n{block}\n{report}",
                page.display()
            );
            checked += 1;
        }
    }
    assert!(checked > 5);
}
