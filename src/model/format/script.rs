//! The stored form of scripts and their containers.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::base::expr::Template;
use crate::base::stored::stored_as;
use crate::model::entities::{Container, Limits, Parameter, Parameters, Pull, Script, Shell};

#[derive(Serialize, Deserialize)]
#[serde(remote = "Script")]
struct ScriptFormat {
    #[serde(rename = "script")]
    script: Template,
    #[serde(rename = "shell")]
    shell: Shell,
    #[serde(rename = "outputs")]
    outputs: BTreeMap<String, String>,
    #[serde(rename = "masked")]
    masked: BTreeSet<String>,
    #[serde(rename = "alias")]
    alias: Option<String>,
    #[serde(rename = "container")]
    container: Option<Box<Container>>,
    #[serde(rename = "with")]
    with: Option<Parameters>,
}
stored_as!(Script, ScriptFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Shell")]
enum ShellFormat {
    #[serde(rename = "sh")]
    Sh,
    #[serde(rename = "bash")]
    Bash,
    #[serde(rename = "python")]
    Python,
    #[serde(rename = "pwsh")]
    Pwsh,
}
stored_as!(Shell, ShellFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Parameter")]
enum ParameterFormat {
    #[serde(rename = "text")]
    Text(Template),
    #[serde(rename = "plain")]
    Plain(String),
    #[serde(rename = "list")]
    List(Vec<Parameter>),
    #[serde(rename = "map")]
    Map(BTreeMap<String, Parameter>),
}
stored_as!(Parameter, ParameterFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Container")]
struct ContainerFormat {
    #[serde(rename = "image")]
    image: Template,
    #[serde(rename = "connector")]
    connector: Option<Template>,
    #[serde(rename = "pull")]
    pull: Option<Pull>,
    #[serde(rename = "entrypoint")]
    entrypoint: Vec<Template>,
    #[serde(rename = "args")]
    args: Vec<Template>,
    #[serde(rename = "user")]
    user: Option<(u32, Option<u32>)>,
    #[serde(rename = "privileged")]
    privileged: bool,
    #[serde(rename = "network")]
    network: Option<String>,
    #[serde(rename = "limits")]
    limits: Limits,
}
stored_as!(Container, ContainerFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Pull")]
enum PullFormat {
    #[serde(rename = "always")]
    Always,
    #[serde(rename = "never")]
    Never,
    #[serde(rename = "if-missing")]
    IfMissing,
}
stored_as!(Pull, PullFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Limits")]
struct LimitsFormat {
    #[serde(rename = "millicores")]
    millicores: Option<u64>,
    #[serde(rename = "bytes")]
    bytes: Option<u64>,
}
stored_as!(Limits, LimitsFormat);
