//! A `run` step's script, shell and outputs.

use super::{container, plugin};
use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::Template;
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;
use crate::model::entities::{Container, Parameter, Parameters, Variables};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, PartialEq)]
pub struct Script {
    /// Empty where a container runs its own command.
    pub script: Template,
    pub shell: Shell,
    /// The script's variable behind each output that it publishes on exit.
    pub outputs: BTreeMap<String, String>,
    /// The outputs that are secrets.
    pub masked: BTreeSet<String>,
    /// Where `exportedVariables` has its outputs, as `SCOPE.KEY`.
    pub alias: Option<String>,
    pub container: Option<Box<Container>>,
    /// `None` if it is no plugin.
    pub with: Option<Parameters>,
}

impl Script {
    pub fn templates(&self) -> Vec<&Template> {
        let settings = self.with.iter().flat_map(Parameters::values).flat_map(Parameter::templates);
        [&self.script]
            .into_iter()
            .chain(self.container.iter().flat_map(|container| container.templates()))
            .chain(settings)
            .collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shell {
    Sh,
    Bash,
    Python,
    Pwsh,
}

const SHELLS: [(&str, Shell); 6] = [
    ("sh", Shell::Sh),
    ("bash", Shell::Bash),
    ("python", Shell::Python),
    ("pwsh", Shell::Pwsh),
    ("python3", Shell::Python),
    ("powershell", Shell::Pwsh),
];

/// Keys that may stand inside `run` or beside it.
#[derive(Default)]
pub struct Options {
    pub shell: Option<Shell>,
    pub env: Variables,
    outputs: Vec<Output>,
    alias: Option<String>,
    container: Option<Container>,
    with: Option<Parameters>,
}

struct Output {
    name: String,
    variable: String,
    is_masked: bool,
}

impl Options {
    pub fn read(&mut self, fields: &mut Fields) {
        self.container = fields.get("container").and_then(container::read).or(self.container.take());
        fields.without_effect(&["report", "reports"]);
        self.shell = fields.get("shell").and_then(|shell| shell.choice("shell", &SHELLS)).or(self.shell);
        self.env.extend(fields.or_default("env", Item::variables));
        self.outputs.extend(fields.any(&["output", "outputs"]).map(|list| list.each(output)).unwrap_or_default());
        let alias = fields.get("output-alias").and_then(|item| {
            item.fields("`output-alias`", |fields| {
                let scopes = ["pipeline", "stage", "stepGroup"].map(|scope| (scope, scope));
                let scope = fields.get("scope").and_then(|scope| scope.choice("scope", &scopes)).unwrap_or("pipeline");
                Some(format!("{scope}.{}", fields.require("key")?.name()?.text))
            })
        });
        self.alias = alias.or(self.alias.take());
    }

    pub fn script(&self, item: Item) -> Option<Script> {
        let (script, shell) = text_and_shell(item, self.shell)?;
        if self
            .container
            .as_ref()
            .is_some_and(|container| !container.entrypoint.is_empty() || !container.args.is_empty())
        {
            let warning = Diagnostic::warning(
                Code::InvalidValue,
                item.at(),
                "a script takes the place of `entrypoint` and `args`",
            );
            item.report(warning.hint("remove those, or the script"));
        }
        Some(self.with_text(script, shell))
    }

    /// A container's own command has no variables that belay could read, and publishes to `DRONE_OUTPUT`.
    fn own_command(&self, item: Item) -> Option<Script> {
        Some(Script { outputs: BTreeMap::new(), ..self.with_text(item.template_of("")?, Shell::Sh) })
    }

    fn with_text(&self, script: Template, shell: Shell) -> Script {
        Script {
            script,
            shell,
            outputs: self.outputs.iter().map(|output| (output.name.clone(), output.variable.clone())).collect(),
            masked: self.outputs.iter().filter(|output| output.is_masked).map(|output| output.name.clone()).collect(),
            alias: self.alias.clone(),
            container: self.container.clone().map(Box::new),
            with: self.with.clone(),
        }
    }
}

/// Reads a script, its lines, or `{script, ...}`.
pub fn read(item: Item, options: &mut Options) -> Option<Script> {
    if !item.is_map() {
        return options.script(item);
    }
    item.fields("`run`", |fields| {
        options.read(fields);
        options.with = fields.present("with").map(plugin::read);
        match fields.get("script") {
            // A container that could not be read has been reported.
            None if item.peek("container").is_some() || options.container.is_some() => options.own_command(item),
            script => options.script(script.or_else(|| fields.require("script"))?),
        }
    })
}

/// Reads an image, `{image, with}` or `{program, with}`.
pub fn read_plugin(item: Item, options: &mut Options) -> Option<Script> {
    options.with = Some(Parameters::new());
    if !item.is_map() {
        options.container = Some(container::read(item)?);
        return options.own_command(item);
    }
    item.fields("a plugin", |fields| {
        options.read(fields);
        options.with = Some(fields.any(&["with", "settings"]).map(plugin::read).unwrap_or_default());
        if let Some(program) = fields.get("program") {
            return options.script(program);
        } else if options.container.is_none() {
            options.container = Some(container::read_fields(fields)?);
        }
        options.own_command(item)
    })
}

fn output(item: Item) -> Option<Output> {
    let variable = |item: Item| {
        let name = item.text()?;
        let valid = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && name.starts_with(|c: char| !c.is_ascii_digit());
        if valid {
            Some(name.to_owned())
        } else {
            item.invalid(format!("`{name}` is not a shell variable"), "use letters, digits and underscores")
        }
    };
    if !item.is_map() {
        return variable(item).map(|name| Output { name: name.clone(), variable: name, is_masked: false });
    }
    item.fields("an output", |fields| {
        fields.ignore(&["scope"]);
        let is_masked = fields.get("mask").and_then(Item::boolean) == Some(true);
        let alias = fields.get("alias").and_then(Item::name);
        let variable = variable(fields.require("name")?)?;
        Some(Output { name: alias.map_or_else(|| variable.clone(), |alias| alias.text), variable, is_masked })
    })
}

fn text_and_shell(item: Item, shell: Option<Shell>) -> Option<(Template, Shell)> {
    let script = if item.is_list() {
        let lines: Option<Vec<Template>> = item.items().into_iter().map(Item::template).collect();
        let source = lines?.iter().map(Template::source).collect::<Vec<_>>().join("\n");
        Template::parse(&source, item.at().clone()).map_err(|error| item.report(error.diagnostic(item.at()))).ok()?
    } else {
        item.template()?
    };
    let shell = match (shell, script.source().lines().next().and_then(|line| line.strip_prefix("#!"))) {
        (Some(shell), _) => shell,
        (None, None) => Shell::Sh,
        (None, Some(interpreter)) => {
            let known = interpreter.split([' ', '/']).find_map(|word| SHELLS.iter().find(|(name, _)| *name == word));
            let hint = "use sh, bash, python or pwsh; or keep the script in a file and run that";
            known
                .map(|(_, shell)| *shell)
                .or_else(|| item.unsupported(&format!("the interpreter `{interpreter}`"), hint))?
        }
    };
    Some((script, shell))
}
