//! Verdicts on made-up series and logs.

use super::*;
use crate::model::entities::Direction;

fn window(rounds: usize, sensitivity: Sensitivity, sources: Vec<Evidence>) -> Verification {
    Verification {
        step: String::new(),
        began: Time(0),
        interval: Period(Default::default()),
        rounds,
        done: 0,
        sensitivity,
        finding: Finding::default(),
        sources,
    }
}

/// Shows a series to the judge a round at a time, until there is a verdict. A canary's baseline comes that way too.
pub(super) fn watch(whole: &Series, sensitivity: Sensitivity, is_canary: bool) -> Verification {
    let evidence = Evidence {
        series: vec![whole.clone()],
        needs_baseline: is_canary,
        against: if is_canary { Against::Stable } else { Against::Previous },
        ..Evidence::default()
    };
    let mut window = window(whole.samples.len(), sensitivity, vec![evidence]);
    while window.finding.verdict.is_none() {
        window.done += 1;
        let series = &mut window.sources[0].series[0];
        series.samples = whole.samples[..window.done].to_vec();
        series.baseline = whole.baseline.clone();
        if is_canary {
            series.baseline.truncate(window.done);
        }
        window.judge();
    }
    window
}

/// Each run is a level, which wavers a little, and a number of rounds. NaN is a missing sample.
fn runs(runs: &[(f64, usize)]) -> Vec<Option<f64>> {
    let mut random = fastrand::Rng::with_seed(7);
    let mut samples = Vec::new();
    for &(level, rounds) in runs {
        for _ in 0..rounds {
            let sample = level * (1.0 + random.f64() / 50.0);
            samples.push(if sample.is_nan() { None } else { Some(sample) });
        }
    }
    samples
}

/// Returns the verdict, and the round in which it came.
fn outcome(samples: &[(f64, usize)], baseline: &[(f64, usize)], rule: &Rule) -> (Verdict, usize) {
    let series = Series { samples: runs(samples), baseline: runs(baseline), rule: rule.clone(), ..Series::default() };
    let ended = watch(&series, Sensitivity::Medium, false);
    (ended.finding.verdict.unwrap(), ended.done)
}

const NONE: f64 = f64::NAN;

#[test]
fn limits_forgive_a_few_samples_and_fail_as_soon_as_there_are_more() {
    let rule = Rule { max: Some(5.0), min: Some(0.5), ..Rule::default() };
    assert_eq!(outcome(&[(9.0, 6), (1.0, 54)], &[], &rule), (Verdict::Passed, 60));
    assert_eq!(outcome(&[(9.0, 4), (0.1, 3), (1.0, 53)], &[], &rule), (Verdict::Failed, 7));
    assert_eq!(outcome(&[(9.0, 6), (NONE, 20), (1.0, 34)], &[], &rule).0, Verdict::Failed);
    assert_eq!(outcome(&[(1.0, 9), (9.0, 51)], &[], &Rule { tolerance: Some(0), ..rule }), (Verdict::Failed, 10));
}

#[test]
fn a_change_must_be_large_and_for_the_worse_and_a_clear_one_fails_early() {
    let usual = [(100.0, 60)];
    let rule = Rule::default();
    assert_eq!(outcome(&[(120.0, 60)], &usual, &rule), (Verdict::Passed, 60));
    assert_eq!(outcome(&[(150.0, 60)], &usual, &rule).0, Verdict::Failed);
    assert_eq!(outcome(&[(500.0, 60)], &usual, &rule), (Verdict::Failed, 12));
    assert_eq!(outcome(&[(100.0, 45), (200.0, 15)], &usual, &rule), (Verdict::Failed, 60));
    assert_eq!(outcome(&[(10.0, 60)], &usual, &rule), (Verdict::Passed, 60));
    for worse in [Direction::Lower, Direction::Both] {
        assert_eq!(outcome(&[(10.0, 60)], &usual, &Rule { worse, ..Rule::default() }).0, Verdict::Failed);
    }
}

#[test]
fn against_zeros_one_event_is_no_regression_and_a_rise_that_lasts_or_is_known_to_be_large_is() {
    let zeros = [(0.0, 60)];
    let plain = Rule::default();
    let limited = Rule { max: Some(0.05), ..Rule::default() };
    for rule in [&plain, &limited] {
        assert_eq!(outcome(&[(0.0, 20), (0.00002, 24), (0.0, 16)], &zeros, rule).0, Verdict::Passed);
        assert_eq!(outcome(&[(0.0, 45), (0.00002, 15)], &zeros, rule).0, Verdict::Inconclusive);
    }
    assert_eq!(outcome(&[(0.01, 60)], &zeros, &plain), (Verdict::Failed, 48));
    assert_eq!(outcome(&[(0.01, 60)], &zeros, &limited), (Verdict::Failed, 12));
    assert_eq!(outcome(&[[(0.01, 1), (0.0, 1)]; 30].concat(), &zeros, &plain).0, Verdict::Failed);
    assert_eq!(outcome(&[(0.01, 60)], &zeros, &Rule { min_change: 0.1, ..plain }).0, Verdict::Passed);
}

#[test]
fn missing_data_never_passes() {
    let usual = [(1.0, 60)];
    let limited = Rule { max: Some(5.0), ..Rule::default() };
    assert_eq!(outcome(&[(NONE, 60)], &usual, &limited), (Verdict::Inconclusive, 31));
    assert_eq!(outcome(&[(1.0, 57), (NONE, 3)], &usual, &limited), (Verdict::Inconclusive, 60));
    assert_eq!(outcome(&[(NONE, 20), (1.0, 40)], &usual, &limited), (Verdict::Passed, 60));
    assert_eq!(outcome(&usual, &[], &Rule::default()), (Verdict::Inconclusive, 60));
    assert_eq!(outcome(&usual, &[(1.0, 7)], &Rule::default()), (Verdict::Inconclusive, 60));
    let lone =
        Series { samples: runs(&usual), baseline: runs(&[(1.0, 20), (NONE, 40)]), rule: limited, ..Series::default() };
    assert_eq!(watch(&lone, Sensitivity::Medium, true).finding.verdict, Some(Verdict::Inconclusive));
}

#[test]
fn a_silent_source_waits_for_the_others_and_a_failure_outweighs_it() {
    let series =
        Series { samples: runs(&[(1.0, 9)]), rule: Rule { max: Some(5.0), ..Rule::default() }, ..Series::default() };
    let mut window = window(
        10,
        Sensitivity::High,
        vec![Evidence::default(), Evidence { series: vec![series], ..Evidence::default() }],
    );
    for (done, last, verdict) in
        [(9, None, None), (10, Some(1.0), Some(Verdict::Inconclusive)), (10, Some(6.0), Some(Verdict::Failed))]
    {
        window.done = done;
        window.sources[1].series[0].samples.truncate(9);
        window.sources[1].series[0].samples.extend(last.map(Some));
        window.judge();
        assert_eq!(window.finding.verdict, verdict);
    }
}

#[test]
fn error_lines_are_told_from_others() {
    let errors = [
        "2030-01-01 ERROR no such table",
        r#"{"level":"error","msg":"x"}"#,
        r#"{"level":50,"msg":"x"}"#,
        "E0102 15:04:05.1 1 a.go:1] lost",
        "java.lang.NullPointerException: a",
        "thread 'main' panicked at a.rs",
        r#"10.0.0.1 - - "GET / HTTP/1.1" 503 12"#,
        "level=info status=500",
    ];
    let others = [r#"{"level":"info","error":null}"#, "INFO no error found", "0 errors", r#""GET / HTTP/1.1" 200 512"#];
    assert_eq!(errors.map(is_error), [true; 8]);
    assert_eq!(others.map(is_error), [false; 4]);
}

/// Each side has one pod, and writes the lines that its function gives for a round.
fn logs(new: impl Fn(usize) -> Vec<String>, old: impl Fn(usize) -> Vec<String>) -> Verification {
    let mut window =
        window(40, Sensitivity::Medium, vec![Evidence { logs: Some(Logs::default()), ..Evidence::default() }]);
    while window.finding.verdict.is_none() {
        let round = window.done;
        let logs = window.sources[0].logs.as_mut().unwrap();
        for line in new(round) {
            logs.add_error(round, &line, false);
        }
        for line in old(round) {
            logs.add_error(round, &line, true);
        }
        logs.pods.push(1);
        logs.baseline_pods.push(1);
        logs.lines += 1;
        window.done += 1;
        window.judge();
    }
    window
}

#[test]
fn log_patterns_fail_when_they_are_new_or_much_more_frequent() {
    let usual = |round: usize| {
        let user = ["ann", "bo", "cy"][round % 3];
        vec![format!("12:00:{round} ERROR cache miss for user {user} took {}ms id=a{round}f", round * 7); 1 + round % 2]
    };
    let same = logs(|round| usual(round + 1), usual);
    assert_eq!(same.finding, Finding::new(Verdict::Passed, "40 lines, 1 error pattern"));
    assert_eq!(same.sources[0].logs.as_ref().unwrap().patterns[0].text, "* ERROR cache miss for user * took * id *");

    let new = logs(|round| [usual(round), vec![format!("ERROR no column price_{round}")]].concat(), usual);
    assert_eq!(new.finding, Finding::new(Verdict::Failed, "a new error, 9 times: ERROR no column price_0"));
    let more = logs(|round| [usual(round), usual(round), usual(round), usual(round)].concat(), usual);
    assert!(more.finding.detail.starts_with("an error is more frequent") && more.done < 40, "{:?}", more.finding);
    let once = logs(|round| vec!["ERROR lost the leader".to_owned(); if round == 3 { 50 } else { 0 }], usual);
    assert_eq!(
        once.finding,
        Finding::new(Verdict::Passed, "40 lines, 1 error pattern, of which 1 new and too rare to count")
    );
}

#[test]
fn restarts_fail_a_release_unless_its_baseline_has_them_too() {
    let verdict = |restarts, baseline_restarts| {
        let logs = Logs {
            pods: vec![1; 10],
            baseline_pods: vec![1; 10],
            lines: 1,
            restarts,
            baseline_restarts,
            ..Logs::default()
        };
        let mut window = Verification {
            done: 10,
            ..window(10, Sensitivity::Medium, vec![Evidence { logs: Some(logs), ..Evidence::default() }])
        };
        window.judge();
        window.finding.verdict.unwrap()
    };
    assert_eq!(
        [verdict(1, 0), verdict(2, 0), verdict(3, 1), verdict(4, 1)],
        [Verdict::Passed, Verdict::Failed, Verdict::Passed, Verdict::Failed]
    );
}

#[test]
fn lines_that_are_all_different_make_a_bounded_number_of_patterns() {
    let mut logs = Logs::default();
    for seed in 0..1000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let word: String = (0..9).map(|_| random.lowercase()).collect();
        logs.add_error(0, &format!("ERROR {word}"), false);
    }
    assert_eq!(logs.patterns.len(), 101);
}
