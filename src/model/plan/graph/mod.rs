//! Expands a pipeline into a graph, with one node for each stage and target.
//!
//! [`selection`] finds the entities that the pipeline names, [`layout`] loops over them, and [`edges`] joins the
//! nodes. [`jobs`] then gathers each target's nodes, and [`barriers`] ties together those that must meet.

pub mod barriers;
mod edges;
pub mod jobs;
pub mod layout;
pub mod selection;

use selection::{SelectedEnvironment, SelectedService};

use super::Pool;
use crate::model::catalog::{Found, is_called};
use crate::model::entities::Infrastructure;

/// One stage on one target, or a meeting point.
pub struct Node<'a> {
    /// The indexes of the nodes that this one waits for.
    pub after: Vec<usize>,
    /// The index of the stage; `None` at a meeting point.
    pub stage: Option<usize>,
    pub target: PartialTarget<'a>,
    pub pools: Vec<Pool>,
}

/// Where a stage runs. The layout fills in the parts as it enters their loops.
#[derive(Clone, Copy, Default)]
pub struct PartialTarget<'a> {
    pub service: Option<&'a SelectedService>,
    pub environment: Option<&'a SelectedEnvironment>,
    pub infrastructure: Option<&'a Found<Infrastructure>>,
}

/// A target's id, borrowed so that thousands of nodes can be compared without copying.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct TargetKey<'a> {
    service: &'a str,
    environment: &'a str,
    infrastructure: &'a str,
}

impl<'a> PartialTarget<'a> {
    fn service_id(self) -> Option<&'a str> {
        Some(&self.service?.id)
    }

    /// Returns `None` unless all three parts are there.
    fn key(self) -> Option<TargetKey<'a>> {
        let (infrastructure, _) = self.infrastructure?;
        Some(TargetKey { service: self.service_id()?, environment: &self.environment?.id, infrastructure })
    }

    /// Tells whether the infrastructure takes the service. An infrastructure may be for some services only.
    fn is_in_scope(self) -> bool {
        let Some(SelectedService { service: Ok(service), .. }) = self.service else { return true };
        let Some((_, Ok(infrastructure))) = self.infrastructure else { return true };
        let allowed = &infrastructure.services;
        allowed.is_empty() || allowed.iter().any(|name| is_called(&service.identity, &name.text))
    }
}
