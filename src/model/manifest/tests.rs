//! Reading, templates and routes, on cases that a cluster cannot be made to produce at will.

use std::cell::{Cell, RefCell};

use serde_json::{Value, json};

use super::routes::{Provider, Root, Route};
use super::{GoTemplates, Reader, YamlOrigin};
use crate::base::diagnostic::Location;
use crate::base::expr::{Datum, Embedded, Scope, Spelling};
use crate::base::yaml;

const HOSTILE: &str = "x\"'\nprivileged: true # ${{ trusted }}";

fn read(text: &[u8], dialect: YamlOrigin) -> Result<Vec<Value>, String> {
    let mut scope = Scope::default();
    scope.set("trusted", Datum::text("3"));
    scope.set("artifact", Datum::map([("tag", Datum::text("87"))]));
    scope.set("outside", Datum::Outside(HOSTILE.into()));
    scope.set("object", Datum::Outside(json!({"privileged": true})));
    let reader = Reader {
        scope: &scope,
        may_stand: &|_| false,
        disguise: None,
        met_secret_value: Cell::default(),
        met_stand_in: Cell::default(),
        met_unsafe_text: Cell::default(),
        sensitive: &RefCell::default(),
        warnings: RefCell::default(),
    };
    let source = Embedded::new(&yaml::decode(text).text, &Location::start_of("f"), Spelling::Cel);
    let documents = reader.documents(&source, "f", dialect).map_err(|problem| problem.to_string())?;
    Ok(documents.into_iter().map(|(value, _)| value).collect())
}

fn manifest(text: &str) -> Value {
    read(text.as_bytes(), YamlOrigin::Written).unwrap().remove(0)
}

#[test]
fn fuzzed_manifests_and_templates_are_read_or_refused() {
    let manifests = [
        "a: &x {b: [0755, on, '${{ trusted }}', ${{ outside }}]}\nc:\n  <<: *x\n  d: |\n    x ${{ artifact.tag }}\n---\n- ${{ object }}: 1e3",
    ];
    crate::base::fuzz::bytes(2000, &manifests, |bytes| {
        let values = read(bytes, YamlOrigin::Written);
        for value in values.iter().flatten() {
            yaml::emit(value);
        }
        values.is_ok()
    });
    let templates = [
        "{{ .a | default 3 | quote }} {{ range $i, $v := .list }}{{ add $i 1 }}{{ $v | upper | trunc 2 }}{{ end }}",
        "{{ define \"x\" }}{{ toYaml . | nindent 2 }}{{ end }}{{ include \"x\" .list | indent 4 }}{{ if eq (len .list) 2 }}{{ printf \"%s-%d\" .a 1 }}{{ end }}",
    ];
    crate::base::fuzz::text(1000, &templates, |text| {
        GoTemplates(Vec::new()).render("f", text, &json!({"a": "é", "list": ["éa", "b"]})).is_ok()
    });
}

#[test]
fn a_file_is_read_as_kubectl_reads_it() {
    let file = "\u{feff}# first\r\n--- # note\r\nmodes: [0755, 0400, '0400']\r\nflags: [on, \"on\", \"NO\", y]\r\n---\r\n# empty\r\n---\r\nscript: |\r\n  a\r\n  ---\r\n";
    let expected =
        [json!({"modes": [493, 256, "0400"], "flags": [true, "on", "NO", true]}), json!({"script": "a\n---\n"})];
    assert_eq!(read(file.as_bytes(), YamlOrigin::Written).unwrap(), expected);
    assert_eq!(read(b"a: 1\na: 2", YamlOrigin::Chart).unwrap(), [json!({"a": 2})]);
    assert_eq!(read(b"a: 1\na: 2", YamlOrigin::Written).unwrap_err(), "f:2:1: `a` is already set on line 1");
}

#[test]
fn a_repeated_key_is_an_error_except_in_what_a_chart_has_made() {
    assert_eq!(read(b"a: 1\na: 2\n", YamlOrigin::Chart), Ok(vec![json!({"a": 2})]));
    assert!(read(b"a: 1\na: 2\n", YamlOrigin::Written).unwrap_err().starts_with("f:2:1"));
}

#[test]
fn an_expression_is_a_number_only_where_it_may_be_one() {
    let text = "{replicas: ${{ trusted }}, quoted: '${{ trusted }}', tag: ${{ artifact.tag }}, env: [{value: ${{ trusted }}}],
        labels: {a: ${{ trusted }}}, chosen: ${{ true ? 1 : 2 }}, escaped: \"${{ \\\"a\\\" }} $${{ b }}\"} # ${{ unknown }}";
    let expected = json!({
        "replicas": 3, "quoted": "3", "tag": "87", "env": [{"value": "3"}], "labels": {"a": "3"}, "chosen": 1, "escaped": "a ${{ b }}",
    });
    assert_eq!(manifest(text), expected);
    let values =
        read(b"{tag: 1.10, imageTag: 87654321, appVersion: 0123, mode: 0644, n: ${{ trusted }}}", YamlOrigin::Values);
    assert_eq!(
        values.unwrap(),
        [json!({"tag": "1.10", "imageTag": "87654321", "appVersion": "0123", "mode": 420, "n": 3})]
    );
    let text =
        b"{apiVersion: 1, pgVersion: 9.6, vlanTag: 7, tag: 16, dbVersion: !!int 20240101, version: ${{ trusted }}}";
    let typed =
        json!({"apiVersion": 1, "pgVersion": 9.6, "vlanTag": 7, "tag": "16", "dbVersion": 20240101, "version": 3});
    assert_eq!(read(text, YamlOrigin::Values).unwrap(), [typed]);
}

#[test]
fn outside_text_stays_one_value_whatever_surrounds_it() {
    let text =
        "a: ${{ outside }}\nb: \"${{ outside }}\"\nc: ['${{ outside }}']\nd: |-\n  ${{ outside }}\ne: ${{ object }}";
    assert_eq!(
        manifest(text),
        json!({"a": HOSTILE, "b": HOSTILE, "c": [HOSTILE], "d": HOSTILE, "e": "{\"privileged\":true}"})
    );
    assert!(read(b"${{ outside }}: 1", YamlOrigin::Written).unwrap_err().contains("a key cannot be made of"));
    assert!(read(b"a: ${{ outside }}", YamlOrigin::Values).unwrap_err().contains("which a template could run"));
}

#[test]
fn what_is_written_reads_back_the_same() {
    let pieces = [
        "a", " ", "\n", ":", "#", "-", "'", "\"", "no", "0", "1.", "e3", "\t", "\u{85}", "é", "|", "{", "~", "null",
        "---", "\\", "<<",
    ];
    let mut random = fastrand::Rng::with_seed(4);
    let mut random_text = || -> String { (0..random.usize(..5)).filter_map(|_| random.choice(pieces)).collect() };
    for _ in 0..3000 {
        let key = random_text();
        let text = random_text();
        let value = json!({key: [text, {"inner": text}], "z": text});
        assert_eq!(manifest(&yaml::emit(&value)), value, "{}", yaml::emit(&value));
    }
}

#[test]
fn templates_have_the_usual_helpers() {
    let data = json!({"map": {"b": "no", "a": [1, 2]}, "text": "say \"hi\"\nthere", "three": "3", "zero": 0});
    let helpers = [(
        "_h".to_owned(),
        "{{ define \"loop\" }}{{ include \"loop\" . }}{{ end }}{{ define \"n\" }}{{ . }}!{{ end }}".to_owned(),
    )];
    let render = |text: &str| {
        GoTemplates(helpers.to_vec())
            .render("f", &format!("{{{{ {text} }}}}"), &data)
            .unwrap_or_else(|problem| problem.message)
    };
    let cases = [
        (".text | quote", r#""say \"hi\"\nthere""#),
        ("toYaml .map | nindent 2", "\n  a:\n  - 1\n  - 2\n  b: \"no\""),
        (".absent.deeper | default 5", "5"),
        (".zero | default 5 | add .three 1", "9"),
        ("include \"n\" \"x\" | upper | repeat 2", "X!X!"),
        ("tpl \"{{ .three }}\" . | b64enc | b64dec", "3"),
        ("\"a-b-c-\" | trunc 4 | trimSuffix \"-\" | splitList \"-\" | join \"+\" | title", "A+B"),
        ("merge (dict \"b\" 1) .map | toJson", r#"{"a":[1,2],"b":1}"#),
        ("ternary \"y\" \"n\" (and (hasKey .map \"a\") (semverCompare \">=1.2\" \"v1.3.0\"))", "y"),
        ("list (semverCompare \"1.2.3\" \"1.9\") (semverCompare \">=1.19-0\" \"v1.30.1-eks\")", "[false true]"),
        ("merge (dict \"b\" \"\") .map | toJson", r#"{"a":[1,2],"b":"no"}"#),
        ("range $key, $_ := .map }}{{ $key }}{{ end", "ab"),
    ];
    for (text, expected) in cases {
        assert_eq!(render(text), expected, "{text}");
    }
    let failures = [
        ("required \"set it\" .absent", "set it"),
        ("div 1 0", "by zero"),
        ("include \"loop\" .", "nested more than"),
        ("repeat 9999999999 \"ab\"", "1 MiB"),
        ("upper", "cannot take 0"),
    ];
    for (text, expected) in failures {
        assert!(render(text).contains(expected), "{text}: {}", render(text));
    }
}

fn root(name: &str) -> Root {
    Root { name: name.into(), namespace: "shop".into(), port: Some(80), route_namespace: "shop".into() }
}

#[test]
fn a_canary_takes_its_share_of_its_own_backends_alone() {
    let canary = |port: Value| {
        let to = |host: &str, weight: u32| json!({"host": host, "weight": weight, "port": port});
        let mut destinations = [to("api-stable", 90), to("api-canary", 10)];
        for destination in &mut destinations {
            destination.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        }
        [Route::read(&json!({"destinations": destinations})).unwrap()]
    };
    let to = |name: &str, port: u16, weight: u32| json!({"name": name, "port": port, "weight": weight});
    let usual = json!([
        {"backendRefs": [{"name": "api", "namespace": "elsewhere", "port": 80}]},
        {"backendRefs": [{"name": "api", "port": 9090}]},
        {"backendRefs": [to("api", 80, 1), to("legacy", 80, 3)]},
    ]);
    let (rules, edits) = Provider::Gateway.reroute(&usual, &canary(Value::Null), &root("api")).unwrap();
    let shared =
        json!({"backendRefs": [to("api-stable", 80, 2250), to("api-canary", 80, 250), to("legacy", 80, 7500)]});
    let own = json!({"backendRefs": [to("api-stable", 9090, 90), to("api-canary", 9090, 10)]});
    assert_eq!(rules, json!([usual[0], own, shared]));
    assert_eq!(Provider::Gateway.undo(&rules, &edits), usual);
    let (rules, _) = Provider::Gateway.reroute(&usual, &canary(80.into()), &root("api")).unwrap();
    assert_eq!(rules, json!([usual[0], usual[1], shared]));

    let rule = |host: &str| json!({"route": [{"destination": {"host": host, "subset": "v1"}}]});
    let usual = json!([rule("api.example.com"), rule("api.other"), rule("api.shop.svc.cluster.local")]);
    let (rules, _) = Provider::Istio.reroute(&usual, &canary(Value::Null), &root("api")).unwrap();
    assert_eq!(rules[0], usual[0]);
    assert_eq!(rules[1], usual[1]);
    assert_eq!(
        rules[2]["route"][1],
        json!({"destination": {"host": "api-canary.shop.svc.cluster.local"}, "weight": 10})
    );
}

#[test]
fn two_services_reroute_one_route_and_each_undoes_only_its_own() {
    let rule = |host: &str| json!({"backendRefs": [{"name": host, "port": 80}]});
    let route = |host: &str, matches: Value| {
        Route::read(&json!({"matches": matches, "destinations": [{"host": host, "port": 80}]})).unwrap()
    };
    let usual = json!([rule("api"), rule("web")]);
    let gateway = Provider::Gateway;
    let by_header = route("api-canary", json!([{"headers": [{"name": "beta"}]}]));
    let (rules, of_api) = gateway.reroute(&usual, &[by_header, route("api-stable", json!([]))], &root("api")).unwrap();
    let (mut rules, of_web) = gateway.reroute(&rules, &[route("web-canary", json!([]))], &root("web")).unwrap();
    rules[0]["matches"][0]["path"] = json!({"value": "/", "type": "a default that the server adds"});

    let rules = gateway.undo(&rules, &of_api);
    assert_eq!(rules[0], usual[0]);
    assert_eq!(rules[1]["backendRefs"][0]["name"], "web-canary");
    assert_eq!(gateway.undo(&gateway.undo(&rules, &of_web), &of_api), usual);
}
