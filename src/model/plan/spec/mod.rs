//! The deployment spec: all that one job needs to run.
//!
//! Its methods are grouped by the question that they answer: what the job does ([`deployment_spec`]), what its target
//! is ([`definition`]), what it evaluates ([`expressions`]), and where its steps run ([`placement`]).

pub mod definition;
pub mod deployment_spec;
mod expressions;
pub mod observe_script;
pub mod placement;
