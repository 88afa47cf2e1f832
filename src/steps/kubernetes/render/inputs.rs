//! Evaluates a built-in step's inputs, and the infrastructure's fields that they default to.

use std::time::Duration;

use serde_json::{Value, json};

use super::Renderer;
use crate::base::diagnostic::Location;
use crate::base::expr::{Embedded, Evaluated, Spelling, Template, Trace, text_of};
use crate::base::snapshot::path_text;
use crate::base::time::parse_duration;
use crate::model::manifest::Dialect;
use crate::model::manifest::routes::Route;
use crate::system::cluster::is_label;
use crate::system::progress::Fallible;

impl Renderer<'_> {
    pub(super) fn may_stand(&self, template: &Template) -> bool {
        let mut trace = Trace::default();
        self.scope.trace(template, false, &mut trace);
        let mut names = template.expressions().flat_map(|expression| &expression.references);
        let lacks_a_value = |name: &String| self.scope.get(&["inputs", name]).is_err();
        let is_of_a_run = |path: &[String]| {
            matches!(path[0].as_str(), "steps" | "stages" | "trigger") || path.iter().any(|part| part == "steps")
        };
        self.previews && (trace.inputs.iter().any(lacks_a_value) || names.any(|name| is_of_a_run(&name.path)))
    }

    pub(super) fn evaluate(&self, template: &Template) -> Fallible<Evaluated> {
        let evaluated = match self.scope.value(template) {
            Err(_) if self.may_stand(template) => Evaluated { value: "unknown".into(), outside: false, secret: false },
            evaluated => evaluated.map_err(|error| error.explain())?,
        };
        if evaluated.secret {
            self.tools.observer.hide(&text_of(&evaluated.value));
        }
        Ok(evaluated)
    }

    pub(super) fn optional(&self, template: Option<&Template>) -> Fallible<Option<String>> {
        let text = template.map(|template| self.evaluate(template)).transpose()?.map(|found| text_of(&found.value));
        Ok(text.filter(|text| !text.is_empty()))
    }

    /// An input that is empty counts as absent.
    pub fn text(&self, name: &str) -> Fallible<Option<String>> {
        self.optional(self.step.input(name).first())
    }

    pub fn word(&self, name: &str) -> Fallible<Option<String>> {
        Ok(self.text(name)?.map(|word| word.to_lowercase().replace(['-', '_', ' '], "")))
    }

    /// Items may also have commas between them.
    pub fn list(&self, name: &str) -> Fallible<Vec<String>> {
        let mut all = Vec::new();
        for template in self.step.input(name) {
            let text = match self.evaluate(template)?.value {
                Value::Array(items) => Vec::from_iter(items.iter().map(text_of)).join(","),
                value => text_of(&value),
            };
            all.extend(text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned));
        }
        Ok(all)
    }

    fn parsed<T>(&self, name: &str, wanted: &str, parse: impl Fn(&str) -> Option<T>) -> Fallible<Option<T>> {
        let parse =
            |text: String| parse(&text).ok_or_else(|| format!("`{name}` must be {wanted}, and is `{text}`").into());
        self.text(name)?.map(parse).transpose()
    }

    pub fn choice(&self, name: &str) -> Fallible<Option<bool>> {
        self.parsed(name, "true or false", |text| text.to_lowercase().parse().ok())
    }

    pub fn flag(&self, name: &str) -> Fallible<bool> {
        Ok(self.choice(name)?.unwrap_or(false))
    }

    pub fn number(&self, name: &str) -> Fallible<Option<u64>> {
        self.parsed(name, "a whole number", |text| text.trim_end_matches('%').parse::<u32>().ok().map(u64::from))
    }

    pub fn period(&self, name: &str) -> Fallible<Option<Duration>> {
        self.parsed(name, "a duration such as 5m", |text| parse_duration(text).ok())
    }

    /// Reads `instances` and `unit`. A percentage of `whole` is rounded up.
    pub fn instances(&self, whole: u64) -> Fallible<u64> {
        let is_percentage = self.word("unit")?.is_some_and(|unit| unit.starts_with("percent"))
            || self.text("instances")?.is_some_and(|text| text.ends_with('%'));
        let number = self.number("instances")?.unwrap_or(1);
        Ok(if is_percentage { whole.saturating_mul(number).div_ceil(100) } else { number })
    }

    /// Splits the input into arguments, which must be the repository's own.
    pub fn arguments(&self, name: &str) -> Fallible<Vec<String>> {
        self.split(name, self.step.input(name).iter())
    }

    /// Lists the flags for `helm upgrade`: the chart's, then the step's.
    pub fn upgrade_flags(&self) -> Fallible<Vec<String>> {
        self.split(
            "flags",
            self.spec.layer.manifests.iter().flat_map(|manifest| &manifest.flags).chain(self.step.input("flags")),
        )
    }

    fn split<'t>(&self, name: &str, templates: impl Iterator<Item = &'t Template>) -> Fallible<Vec<String>> {
        let mut arguments = Vec::new();
        for template in templates {
            let Evaluated { value, outside: false, .. } = self.evaluate(template)? else {
                return Err(
                    format!("`{name}` cannot hold an input, output or secret; put that in a values file").into()
                );
            };
            arguments.extend(text_of(&value).split_whitespace().map(str::to_owned));
        }
        let is_foreign = |flag: &&String| {
            let name = flag.split('=').next().unwrap_or_default();
            matches!(name, "--values" | "--set-file" | "--namespace" | "--dry-run")
                || name.starts_with("--kube")
                || ["-f", "-n"].iter().any(|short| name.starts_with(short))
        };
        match arguments.iter().find(is_foreign) {
            Some(flag) => Err(format!(
                "`{name}` cannot hold `{flag}`; use the step's `values`, `namespace`, `kubeconfig` or `only_dry_run`"
            )
            .into()),
            None => Ok(arguments),
        }
    }

    pub fn document(&self, name: &str) -> Fallible<Option<Value>> {
        let Some(text) = self.step.documents.get(name) else { return Ok(None) };
        // A variable may hold the whole document. Outside text may not.
        let whole = self.step.input(name).first().filter(|template| template.source() == text.trim());
        let text = match whole.map(|template| self.evaluate(template)).transpose()? {
            Some(Evaluated { outside: true, .. }) => {
                return Err(format!(
                    "`{name}` cannot be an input or output; write it out, with expressions for values"
                )
                .into());
            }
            Some(trusted) => text_of(&trusted.value),
            None => text.clone(),
        };
        let embedded = Embedded::new(&text, &Location::start_of(name), Spelling::Both);
        self.with_reader(None, |reader| match reader.documents(&embedded, name, Dialect::Written) {
            Ok(mut documents) => Ok(documents.pop().map(|(document, _)| document)),
            Err(problem) => Err(format!(
                "`{name}`, line {}: {}; {}",
                problem.at.line,
                problem.message,
                problem.hint.unwrap_or_default()
            )
            .into()),
        })
    }

    pub fn routes(&self) -> Fallible<Vec<Route>> {
        let short = self.document("destinations")?.map(|destinations| json!({"destinations": destinations}));
        let routes = match self.document("routes")?.or(short) {
            _ if self.choice("traffic_shift")? == Some(false) => Vec::new(),
            None if self.flag("traffic_shift")? => {
                return Err("`traffic_shift` needs `routes` or `destinations`".into());
            }
            Some(Value::Array(routes)) => routes,
            one => one.into_iter().collect(),
        };
        let name = self.text("route")?;
        routes
            .iter()
            .map(|route| Ok(Route::read(route).map(|route| Route { name: route.name.or(name.clone()), ..route })?))
            .collect()
    }

    /// Evaluates the inputs that have a form of their own, to find mistakes before a run does.
    pub(super) fn check_inputs(&self) -> Fallible<()> {
        self.routes()?;
        self.upgrade_flags()?;
        if self.document("content")?.is_some_and(|patch| !patch.is_object() && !patch.is_array()) {
            return Err("`content` must be a map, or for a JSON patch a list; check its brackets".into());
        } else if self.step.uses.is_canary()
            && self.step.input("instances").first().and_then(Template::as_literal) == Some("0")
        {
            return Err("a canary of no pods proves nothing; raise `instances`".into());
        }
        let named = ["workload", "resources"]
            .into_iter()
            .flat_map(|name| self.step.input(name))
            .filter_map(Template::as_literal);
        match named.flat_map(|list| list.split(',')).find(|name| !matches!(name.split('/').count(), 2 | 3)) {
            Some(name) => Err(format!("`{name}` names no object; write `Kind/name` or `namespace/Kind/name`").into()),
            None => Ok(()),
        }
    }

    /// Reads every document in the files that the input names.
    pub fn documents_in(&self, name: &str) -> Fallible<Vec<Value>> {
        let mut all = Vec::new();
        for path in self.step.input(name) {
            for (path, file) in self.files(path)? {
                let embedded = self.embedded(&path, file, Spelling::Both)?;
                let read = self.with_reader(None, |reader| {
                    let read = || Ok(reader.documents(&embedded, &path_text(&path), Dialect::Written)?);
                    self.confined(&self.confinement_of([&*path]), &embedded, read)
                });
                all.extend(read?.into_iter().map(|(document, _)| document));
            }
        }
        Ok(all)
    }

    /// A field that is written and turns out empty must not fall back to some default.
    pub(super) fn of_infrastructure(&self, name: &str, written: Option<&Template>) -> Fallible<Option<String>> {
        let empty = || format!("the infrastructure's `{name}` is empty; give it a value, or remove the key").into();
        written.map(|_| self.optional(written)?.ok_or_else(empty)).transpose()
    }

    pub fn namespace(&self) -> Fallible<Option<String>> {
        let written = self.spec.infrastructure.as_ref().and_then(|place| place.namespace.as_ref());
        match self
            .text("namespace")?
            .map_or_else(|| self.of_infrastructure("namespace", written), |name| Ok(Some(name)))?
        {
            Some(name) if !is_label(&name, 63) => {
                Err(format!("`{name}` cannot name a namespace; use up to 63 lower-case letters, digits and `-`").into())
            }
            name => Ok(name),
        }
    }
}
