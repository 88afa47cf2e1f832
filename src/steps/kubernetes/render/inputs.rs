//! Evaluates a Kubernetes step's inputs, each as the type that it should have.

use std::time::Duration;

use serde_json::{Value, json};

use super::evaluator::Evaluator;
use super::repository::Repository;
use crate::base::diagnostic::Location;
use crate::base::expr::{Embedded, Spelling, Template, text_of};
use crate::base::snapshot::{ObjectId, path_text};
use crate::base::time::parse_duration;
use crate::model::entities::Manifest;
use crate::model::manifest::YamlOrigin;
use crate::model::manifest::routes::Route;
use crate::steps::kubernetes::kind::KubernetesStep;
use crate::system::progress::{Fallible, Fault};

/// What a step has under `with`. An input is evaluated each time that it is asked for.
#[derive(Clone, Copy)]
pub(super) struct StepInputs<'a> {
    step: &'a KubernetesStep,
    /// The service's manifests, whose `flags` come before the step's.
    manifests: &'a [Manifest],
    evaluator: &'a Evaluator<'a>,
}

impl<'a> StepInputs<'a> {
    pub fn new(step: &'a KubernetesStep, manifests: &'a [Manifest], evaluator: &'a Evaluator<'a>) -> Self {
        Self { step, manifests, evaluator }
    }

    /// Returns an input as it is written, if the step has it.
    pub fn written(&self, name: &str) -> Option<&'a Template> {
        self.step.input(name).first()
    }

    /// An input that is empty counts as absent.
    pub fn text(&self, name: &str) -> Fallible<Option<String>> {
        self.evaluator.optional_text(self.written(name))
    }

    /// Reads a keyword however it is spelled: `Release_Name` and `release-name` both give `releasename`.
    pub fn word(&self, name: &str) -> Fallible<Option<String>> {
        Ok(self.text(name)?.map(|word| word.to_lowercase().replace(['-', '_', ' '], "")))
    }

    /// Reads a list, which may also be written as text with commas between the items.
    pub fn list(&self, name: &str) -> Fallible<Vec<String>> {
        let mut all = Vec::new();
        for template in self.step.input(name) {
            let text = match self.evaluator.evaluate(template)?.value {
                Value::Array(items) => items.iter().map(text_of).collect::<Vec<_>>().join(","),
                value => text_of(&value),
            };
            let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
            all.extend(items.map(str::to_owned));
        }
        Ok(all)
    }

    pub fn boolean(&self, name: &str) -> Fallible<Option<bool>> {
        self.parsed(name, "true or false", |text| text.to_lowercase().parse().ok())
    }

    /// Reads a boolean that is false when it is absent.
    pub fn flag(&self, name: &str) -> Fallible<bool> {
        Ok(self.boolean(name)?.unwrap_or(false))
    }

    /// Reads a whole number, and ignores a `%` after it.
    pub fn number(&self, name: &str) -> Fallible<Option<u64>> {
        self.parsed(name, "a whole number", |text| text.trim_end_matches('%').parse::<u32>().ok().map(u64::from))
    }

    pub fn duration(&self, name: &str) -> Fallible<Option<Duration>> {
        self.parsed(name, "a duration such as 5m", |text| parse_duration(text).ok())
    }

    fn parsed<T>(&self, name: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Fallible<Option<T>> {
        let Some(text) = self.text(name)? else { return Ok(None) };
        match parse(&text) {
            Some(value) => Ok(Some(value)),
            None => Err(format!("`{name}` must be {expected}, and is `{text}`").into()),
        }
    }

    /// Reads `instances` and `unit`. A percentage of `whole` is rounded up.
    pub fn instances(&self, whole: u64) -> Fallible<u64> {
        let is_percentage = self.word("unit")?.is_some_and(|unit| unit.starts_with("percent"))
            || self.text("instances")?.is_some_and(|text| text.ends_with('%'));
        let number = self.number("instances")?.unwrap_or(1);
        Ok(if is_percentage { whole.saturating_mul(number).div_ceil(100) } else { number })
    }

    /// Splits an input into a program's arguments. Their text must come from the repository, not from outside.
    pub fn arguments(&self, name: &str) -> Fallible<Vec<String>> {
        self.split_arguments(name, self.step.input(name).iter())
    }

    /// Lists the flags for `helm upgrade`: the chart's, then the step's.
    pub fn upgrade_flags(&self) -> Fallible<Vec<String>> {
        let chart_flags = self.manifests.iter().flat_map(|manifest| &manifest.flags);
        self.split_arguments("flags", chart_flags.chain(self.step.input("flags")))
    }

    fn split_arguments<'t>(&self, name: &str, templates: impl Iterator<Item = &'t Template>) -> Fallible<Vec<String>> {
        let mut arguments = Vec::new();
        for template in templates {
            let evaluated = self.evaluator.evaluate(template)?;
            if evaluated.outside {
                let hint = "put that in a values file";
                return Err(Fault::mistake(format!("`{name}` cannot hold an input, output or secret"), hint));
            }
            arguments.extend(text_of(&evaluated.value).split_whitespace().map(str::to_owned));
        }
        if let Some(flag) = arguments.iter().find(|argument| is_reserved_flag(argument)) {
            let hint = "use the step's `values`, `namespace`, `kubeconfig` or `only_dry_run`";
            return Err(Fault::mistake(format!("`{name}` cannot hold `{flag}`"), hint));
        }
        Ok(arguments)
    }

    /// Reads an input that is a YAML document, and evaluates the expressions in it.
    pub fn document(&self, name: &str) -> Fallible<Option<Value>> {
        let Some(text) = self.document_text(name)? else { return Ok(None) };
        let embedded = Embedded::new(&text, &Location::start_of(name), Spelling::Both);
        self.evaluator.with_reader(None, |reader| match reader.documents(&embedded, name, YamlOrigin::Written) {
            Ok(mut documents) => Ok(documents.pop().map(|(document, _)| document)),
            Err(problem) => {
                let hint = problem.hint.unwrap_or_default().to_string();
                Err(Fault::mistake(format!("`{name}`, line {}: {}", problem.at.line, problem.message), hint))
            }
        })
    }

    /// A variable may hold the whole document. Outside text may not.
    fn document_text(&self, name: &str) -> Fallible<Option<String>> {
        let Some(text) = self.step.documents.get(name) else { return Ok(None) };
        let Some(whole) = self.written(name).filter(|template| template.source() == text.trim()) else {
            return Ok(Some(text.clone()));
        };
        let evaluated = self.evaluator.evaluate(whole)?;
        if evaluated.outside {
            let hint = "write it out, with expressions for values";
            return Err(Fault::mistake(format!("`{name}` cannot be an input or output"), hint));
        }
        Ok(Some(text_of(&evaluated.value)))
    }

    /// Reads every document in the files that an input names.
    pub fn documents_in(&self, name: &str, repository: Repository) -> Fallible<Vec<Value>> {
        let mut all = Vec::new();
        for pattern in self.step.input(name) {
            for (path, file) in repository.files(pattern)? {
                let embedded = repository.embedded(&path, file, Spelling::Both)?;
                let confinement = repository.confinement_of(&path);
                let documents = self.evaluator.with_reader(None, |reader| {
                    let read = || Ok(reader.documents(&embedded, &path_text(&path), YamlOrigin::Written)?);
                    self.evaluator.confined(&confinement, &embedded, read)
                })?;
                all.extend(documents.into_iter().map(|(document, _)| document));
            }
        }
        Ok(all)
    }

    /// Reads the traffic routes. The input `route` names those that have no name of their own.
    pub fn routes(&self) -> Fallible<Vec<Route>> {
        let documents = self.route_documents()?;
        let default_name = self.text("route")?;
        let mut routes = Vec::new();
        for document in &documents {
            let mut route = Route::read(document)?;
            if route.name.is_none() {
                route.name.clone_from(&default_name);
            }
            routes.push(route);
        }
        Ok(routes)
    }

    fn route_documents(&self) -> Fallible<Vec<Value>> {
        // `destinations` is short for `routes` with a single route.
        let shorthand = self.document("destinations")?.map(|destinations| json!({"destinations": destinations}));
        let written = self.document("routes")?.or(shorthand);
        if self.boolean("traffic_shift")? == Some(false) {
            return Ok(Vec::new());
        }
        match written {
            Some(Value::Array(routes)) => Ok(routes),
            Some(route) => Ok(vec![route]),
            None if self.flag("traffic_shift")? => Err("`traffic_shift` needs `routes` or `destinations`".into()),
            None => Ok(Vec::new()),
        }
    }

    /// Returns an id that is the same for all steps that take the same manifests to the same place.
    pub fn source_id(&self) -> String {
        let inputs = ["manifests", "release", "namespace"].map(|name| self.list(name).unwrap_or_default());
        let hash = ObjectId::sha256(json!(inputs).to_string().as_bytes());
        hash.to_string()[..16].to_owned()
    }

    /// Evaluates the inputs that have a form of their own, to find mistakes before a run does.
    pub fn check(&self) -> Fallible<()> {
        self.routes()?;
        self.upgrade_flags()?;
        if self.document("content")?.is_some_and(|patch| !patch.is_object() && !patch.is_array()) {
            return Err(Fault::mistake("`content` must be a map, or for a JSON patch a list", "check its brackets"));
        }
        if self.step.uses.is_canary() && self.written("instances").and_then(Template::as_literal) == Some("0") {
            return Err(Fault::mistake("a canary of no pods proves nothing", "raise `instances`"));
        }
        self.check_object_names("workload")?;
        self.check_object_names("resources")
    }

    /// Checks the names that are written out. Those with an expression are left for the run.
    fn check_object_names(&self, input: &str) -> Fallible<()> {
        for list in self.step.input(input).iter().filter_map(Template::as_literal) {
            for name in list.split(',') {
                if !matches!(name.split('/').count(), 2 | 3) {
                    return Err(Fault::mistake(
                        format!("`{name}` names no object"),
                        "write `Kind/name` or `namespace/Kind/name`",
                    ));
                }
            }
        }
        Ok(())
    }
}

/// Tells whether a flag sets what belay must decide itself: the values, the namespace, the cluster or a dry run.
fn is_reserved_flag(argument: &str) -> bool {
    let name = argument.split('=').next().unwrap_or_default();
    matches!(name, "--values" | "--set-file" | "--namespace" | "--dry-run")
        || ["--kube", "-f", "-n"].iter().any(|start| name.starts_with(start))
}
