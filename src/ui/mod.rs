//! The thin edges that people and programs use: the command line, the HTTP API and the dashboard.

pub mod api;
pub mod cli;
pub mod web;
