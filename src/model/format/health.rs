//! The stored form of health sources and health checks.

use serde::{Deserialize, Serialize};

use crate::base::diagnostic::Location;
use crate::base::expr::{Condition, Template};
use crate::base::stored::stored_as;
use crate::base::time::Period;
use crate::model::entities::{Direction, HealthRule, HealthSource, Http, PodLogs, Probe, Script, Variables};

#[derive(Serialize, Deserialize)]
#[serde(remote = "HealthSource")]
struct HealthSourceFormat {
    #[serde(rename = "name")]
    name: String,
    #[serde(rename = "@")]
    at: Location,
    #[serde(flatten)]
    probe: Probe,
    #[serde(rename = "baseline")]
    baseline: Option<Template>,
    #[serde(rename = "min")]
    min: Variables,
    #[serde(rename = "max")]
    max: Variables,
    #[serde(rename = "tolerance")]
    tolerance: Option<usize>,
    #[serde(rename = "worse")]
    worse: Direction,
    #[serde(rename = "min_change")]
    min_change: Option<String>,
    #[serde(rename = "timeout")]
    timeout: Option<Period>,
}
stored_as!(HealthSource, HealthSourceFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Probe")]
enum ProbeFormat {
    #[serde(rename = "prometheus")]
    Prometheus {
        #[serde(rename = "server")]
        server: Box<Http>,
        #[serde(rename = "query")]
        query: Template,
        #[serde(rename = "login")]
        login: Variables,
    },
    #[serde(rename = "http")]
    Http(Box<Http>),
    #[serde(rename = "logs")]
    Logs(PodLogs),
    #[serde(rename = "script")]
    Script {
        #[serde(rename = "script")]
        script: Script,
        #[serde(rename = "env")]
        env: Variables,
    },
}
stored_as!(Probe, ProbeFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "PodLogs")]
struct PodLogsFormat {
    #[serde(rename = "selector")]
    selector: Option<Template>,
    #[serde(rename = "container")]
    container: Option<String>,
    #[serde(rename = "errors")]
    errors: Vec<String>,
    #[serde(rename = "ignore")]
    ignore: Vec<String>,
}
stored_as!(PodLogs, PodLogsFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "HealthRule")]
struct HealthRuleFormat {
    #[serde(rename = "healthy")]
    healthy: Option<Condition>,
    #[serde(rename = "failed")]
    failed: Option<Condition>,
}
stored_as!(HealthRule, HealthRuleFormat);
