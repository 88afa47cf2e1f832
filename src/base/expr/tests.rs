//! Expressions from source text to value, in both spellings.

use serde_json::json;

use super::*;
use crate::base::diagnostic::Location;

fn template(source: &str) -> Result<Template, ExprError> {
    Template::parse(source, Location::default())
}

fn scope() -> Scope {
    let input = |name: &'static str, value| (name, Datum::Input(name.to_owned(), Some(Datum::Outside(value).into())));
    let variable = |name: &'static str, source| (name, Datum::Template(template(source).unwrap()));
    let mut scope = Scope::default();
    scope.set("service", Datum::map([("name", Datum::text("api")), ("größe", Datum::text("L"))]));
    scope.set("infra", Datum::map([("namespace", Datum::text("shop"))]));
    scope.set(
        "inputs",
        Datum::map([
            input("target", json!("prod")),
            input("prod_ns", json!("live")),
            input("test-ns", json!("test")),
            input("n", json!(2)),
            input("list", json!(["a", "b"])),
            input("sly", json!("${{ service.name }}' + '<+service.name>")),
            ("unset", Datum::Input("unset".to_owned(), None)),
        ]),
    );
    scope.set(
        "vars",
        Datum::map([
            variable("WORKERS", "8"),
            variable("DEBUG", "true"),
            variable("URL", "http://${{ service.name }}/${{ inputs.target }}"),
            variable("LOOP", "${{ vars.LOOP }}${{ vars.LOOP + 'x' }}"),
        ]),
    );
    scope
}

fn render(source: &str) -> Result<String, ExprError> {
    scope().render(&template(source)?)
}

#[test]
fn harness_functions_and_java_methods_work_in_both_syntaxes() {
    for (expression, expected) in [
        ("service.name =~ 'a.*' && service.name !~ 'p'", "true"),
        ("inputs.target =~ ['dev', 'prod'] and inputs.target =^ 'pr' and inputs.target !$ 'x'", "true"),
        ("service.name.toUpperCase().concat('!').length()", "4"),
        ("service.name.equalsIgnoreCase('API') && !service.name.isEmpty() && service.name.equals('api')", "true"),
        ("'a1b22'.replaceAll('([0-9]+)', '($1)')", "a(1)b(22)"),
        ("'a.a'.replaceFirst('a', 'b').substring(0, 2)", "b."),
        ("contains(inputs.list, 'a') && contains(service.name, 'p') && startsWith(service.name, 'a')", "true"),
        ("upper(replace(lower('A-B'), '-', '_'))", "A_B"),
        ("join(inputs.list, '+') + text(length(inputs.list))", "a+b2"),
        ("fromJSON('[1, 7]')[1]", "7"),
        ("service.name + '_' + inputs.n", "api_2"),
        ("vars.WORKERS * 2 - 1", "15"),
        ("!vars.DEBUG || vars.DEBUG && true", "true"),
        ("fromJSON('{}').a == null ? 'none' : 'some'", "none"),
        ("service.name != null && null == fromJSON('{}').a", "true"),
        ("regex.extract('[0-9]+', 'v12-b')", "12"),
        ("json.format(inputs.list)", r#"["a","b"]"#),
        ("json.select('[0]', toJSON(inputs.list))", "a"),
    ] {
        for source in [format!("${{{{ {expression} }}}}"), format!("<+{expression}>")] {
            assert_eq!(render(&source).as_deref().map_err(|error| error.explain()), Ok(expected), "{source}");
        }
    }
    assert_eq!(
        render("<+'1.2.3'.split('.')[1]> <+service.name.matches('p')> ${{ service.name.matches('p') }}").unwrap(),
        "2 false true"
    );
    assert!(render("${{ service.nmae != null }}").is_err());
}

#[test]
fn both_syntaxes_give_the_same_values() {
    for (expression, expected) in [
        ("service.name", "api"),
        ("service.größe", "L"),
        ("inputs.test-ns", "test"),
        ("inputs.n-1", "1"),
        ("inputs.n + 1", "3"),
        ("inputs.n > 1", "true"),
        ("inputs.n >= 3 ? 'many' : 'few'", "few"),
        ("inputs.n gt 1 and not (service.name eq 'web')", "true"),
        ("infra.namespace + '-' + service.name.upperAscii()", "shop-API"),
        ("inputs.list", r#"["a","b"]"#),
        ("inputs.list.map(x, x + '!').join(' ')", "a! b!"),
        ("inputs.list.filter(x, x != 'a').exists(x, x == 'b')", "true"),
        ("service.name.replace('a', 'A')", "Api"),
        ("vars.WORKERS > 4 && vars.DEBUG == true", "true"),
        ("vars.WORKERS > string(inputs.n * 5) || vars.WORKERS == inputs.n || 'True' != true", "false"),
        ("service.name.toUpperCase().length() == 3.0", "true"),
        ("vars.URL", "http://api/prod"),
        ("has(vars.NOPE) ? vars.NOPE : 'none'", "none"),
        ("vars.?NOPE.orValue('none') + vars.?WORKERS.orValue('0')", "none8"),
        ("has(inputs.unset) || has(inputs.test-ns) == false", "false"),
        ("true ? 'a > }} b' : inputs.unset", "a > }} b"),
        ("{'a': {'b': 1}}.a.b", "1"),
    ] {
        for source in [format!("${{{{ {expression} }}}}"), format!("<+({expression})>"), format!("<+{expression}>")] {
            if !source.starts_with("<+{") {
                assert_eq!(render(&source).as_deref(), Ok(expected), "{source}");
            }
        }
    }
}

#[test]
fn expressions_nest() {
    for (source, expected) in [
        ("${{ ${{inputs.target == 'prod'}} ? ${{inputs.prod_ns}} : ${{inputs.test-ns}} }}", "live"),
        ("${{ ${{inputs.n}} > 1 }}", "true"),
        ("<+<+inputs.n> > 1>", "true"),
        ("<+ <+inputs.n> > 5 >", "false"),
        ("${{ <+service.name> == 'api' }}", "true"),
        ("<+\"<+service.name>-<+inputs.n>\".size()>", "5"),
        ("<+inputs.<+service.name == 'api' ? 'n' : 'list'>>", "2"),
    ] {
        assert_eq!(render(source).as_deref(), Ok(expected), "{source}");
    }
}

#[test]
fn text_around_expressions_is_left_alone() {
    for (source, expected) in [
        ("echo <+service.name> > out", "echo api > out"),
        ("echo <+ service.name > > out", "echo api > out"),
        ("<+ service.name > <+ inputs.n >\n> x", "api 2\n> x"),
        ("<+service.name>=1", "api=1"),
        ("$${{ service.name }} $HOME ${x} a<b <+", "${{ service.name }} $HOME ${x} a<b <+"),
        ("${{ '<' + '+' }}", "<+"),
    ] {
        assert_eq!(render(source).as_deref(), Ok(expected), "{source}");
    }
}

#[test]
fn a_value_is_never_evaluated_again() {
    for source in ["${{ inputs.sly }}", "${{ ${{ inputs.sly }} }}", "${{ '${{ inputs.sly }}' }}", "<+<+inputs.sly>>"] {
        assert_eq!(render(source).unwrap(), "${{ service.name }}' + '<+service.name>", "{source}");
    }
}

#[test]
fn outside_text_is_tracked_through_variables() {
    let outside = |source| scope().evaluate(template(source).unwrap().expressions().next().unwrap()).unwrap().outside;
    assert!(outside("${{ vars.URL.trim() }}"));
    assert!(!outside("${{ vars.WORKERS + service.name }}"));
}

#[test]
fn conditions_need_no_braces() {
    let holds = |source| scope().holds(&Condition::parse(source, Location::default()).unwrap());
    for source in
        ["inputs.n > 1", "${{ service.name }} == \"api\"", "<+vars.DEBUG>", "true", "'<+service.name>' == 'api'"]
    {
        assert_eq!(holds(source), Ok(true), "{source}");
    }
    assert_eq!(holds("service.name").unwrap_err().message, "a condition must be true or false");
}

#[test]
fn mistakes_say_what_to_do() {
    let mistakes = [
        "${{ service.nmae }}",
        "${{ servce.name + 'x' }}",
        "${{ service.name.first }}",
        "${{ service.name.trimm() }}",
        "${{ inputs.unset }}",
        "${{ vars.LOOP }}",
        "${{ vars.WORKERS + 1 }}",
        "${{ 1 + }}",
        "${{ }}",
        "a ${{ service.name } b",
        "<+service.name",
    ];
    let explanations = mistakes.map(|source| render(source).unwrap_err().explain());
    expect_test::expect![[r#"
        cannot evaluate `${{ service.nmae }}`: unknown name `service.nmae`; did you mean `name`?
        cannot evaluate `${{ servce.name + 'x' }}`: unknown name `servce`; did you mean `service`?
        cannot evaluate `${{ service.name.first }}`: unknown name `service.name.first`; `service.name` holds no names here
        cannot evaluate `${{ service.name.trimm() }}`: unknown function `trimm`; did you mean `trim`?
        cannot evaluate `${{ inputs.unset }}`: the input `unset` has no value; give it a default, or pass `--input unset=VALUE` to `belay run PIPELINE`
        cannot evaluate `${{ vars.LOOP }}`: variables refer to each other in a circle, or too many times; give one of them a plain value
        cannot evaluate `${{ vars.WORKERS + 1 }}`: Unsupported binary operator 'add': String("8"), Int(1); convert with int(), double() or string(); variables and outputs are text
        cannot evaluate `${{ 1 + }}`: this is not a valid expression: mismatched input '<EOF>'; check its operators and brackets; text needs quotes, as in `env.name == 'staging'`
        cannot evaluate `${{ }}`: this expression is empty; write a name such as `service.name`
        cannot evaluate `${{ service.name } b`: this expression is never closed with `}}`; close it and its brackets, or write `$${{` for a literal `${{`
        cannot evaluate `<+service.name`: this expression is never closed with `>`; close it and its brackets, or write `${{ '<' + '+' }}` for a literal `<+`"#]].assert_eq(&explanations.join("\n"));
}

#[test]
fn a_version_is_not_compared_as_a_number() {
    assert!(render("${{ '1.10' == 1.1 }}").unwrap_err().message.contains("compare it with text in quotes"));
    assert!(render("echo <+service.name > out").unwrap_err().message.contains("unclear"));
}

#[test]
fn numbers_in_json_keep_their_text() {
    let parsed = parse_json(r#"{"a\"1.10": [1.10, 1.5, 0123456, 12345e6, -7, "2.0\\"]}"#).unwrap();
    assert_eq!(parsed, json!({ "a\"1.10": ["1.10", 1.5, "0123456", "12345e6", -7, "2.0\\"] }));
}

#[test]
fn costly_expressions_are_refused() {
    let ten = "[0,1,2,3,4,5,6,7,8,9]";
    let mut loops = "true".to_owned();
    for depth in 0..9 {
        loops = format!("{ten}.all(x{depth}, {loops})");
    }
    let doubling = format!("['ab']{}", ".map(x, x + x)".repeat(60));
    let growing = format!("'aaaaaaaaaa'{}", ".replace('a', 'aaaaaaaaaaaaaaaaaaaa')".repeat(20));
    for source in [loops, doubling, growing] {
        assert_eq!(render(&format!("${{{{ {source} }}}}")).unwrap_err().message, "this expression is too costly");
    }
    for source in
        ["[".repeat(500), "${{".repeat(500), "1+".repeat(3000), "!".repeat(3000) + "-", "1+".repeat(2000) + "x"]
    {
        assert!(render(&format!("${{{{ {source} }}}}")).is_err());
    }
}

#[test]
fn fuzzed_expressions_give_a_value_or_an_error() {
    let samples = [
        "a ${{ service.name }}-${{ inputs.n * 2 + 1 }} $${{ b }}",
        "${{ inputs.list.map(x, x + 'y').join(',').size() > 1 ? vars.URL : fromJSON('{\"a\": [1]}').a[0] }}",
        "${{ inputs.target.substring(1, 3).replace('r', 'é').split('o')[0].toUpperCase() }}",
        "${{ format('{0}-{1}', inputs.n / 2, inputs.n % 2) + toJSON(inputs.list) + string(int('7') - 9) }}",
        "${{ inputs[?'unset'].orValue('x').matches('^x+$') && contains(inputs.list, 'a') }}",
        "<+service.name>/<+<+inputs.target>.toUpperCase()>",
        "<+<+inputs.target> == \"prod\" ? <+inputs.prod_ns> : <+inputs.test-ns>>",
        "<+inputs.target =~ [\"prod\", 'qa'] and not (inputs.n gt 3) || inputs.unset == null>",
        "<+service.name.substring(0, service.name.indexOf('i')).replaceAll(\"(a)\", \"$1$1\").concat(\"<+inputs.n>\").length()>",
        "<+json.select(\"a.b[0]\", '{\"a\": {\"b\": [1]}}')> <+regex.extract(\"[a-z]+\", service.größe)> <+inputs.target.charAt(2)>",
    ];
    crate::base::fuzz::text(2000, &samples, |source| {
        let rendered = render(source);
        assert!(!rendered.as_ref().is_err_and(|error| error.message.contains("interpreter failed")));
        rendered.is_ok()
    });
}
