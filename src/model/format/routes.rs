//! The stored form of the routes that notifications take.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::stored::stored_as;
use crate::model::entities::{Connector, Kind, Notification, PipelineFacts, Variables};
use crate::model::plan::{Route, Routes};

#[derive(Serialize, Deserialize)]
#[serde(remote = "Routes")]
struct RoutesFormat {
    #[serde(rename = "all")]
    all: BTreeMap<String, Route>,
    #[serde(rename = "server")]
    server: Option<Arc<Connector>>,
    #[serde(rename = "shared")]
    shared: Variables,
    #[serde(rename = "secrets")]
    secrets: BTreeMap<String, String>,
    #[serde(skip)]
    broken: BTreeSet<(Kind, String)>,
}
stored_as!(Routes, RoutesFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Route")]
struct RouteFormat {
    #[serde(rename = "rule")]
    rule: Notification,
    #[serde(rename = "pipeline")]
    pipeline: Option<Arc<PipelineFacts>>,
}
stored_as!(Route, RouteFormat);
