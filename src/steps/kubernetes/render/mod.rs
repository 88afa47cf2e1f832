//! Turns a service's manifests, templates, kustomizations and charts into objects.
//!
//! [`Renderer`] is the way in. `sources` works out what a step names. `plain_files`, `kustomize` or `chart` renders
//! each source, and `source_renderer` checks the result. `rendered` then sorts all the objects by their role.
//! Throughout, `confinement` limits what the files of a less trusted repository can reach.

mod chart;
mod chart_metadata;
mod completion;
mod confinement;
mod copies;
mod dependencies;
mod evaluator;
mod fetch;
mod helm;
mod inputs;
pub mod kept_files;
mod kustomization_fields;
mod kustomize;
mod named_secrets;
mod pinning;
mod placement;
mod plain_files;
mod preview;
mod release;
mod remote_base;
mod remote_file;
mod rendered;
mod renderer;
mod repository;
mod secret_fields;
mod source_renderer;
mod sources;
mod upgrade;
mod values;

pub use chart_metadata::ChartVersion;
pub use helm::{is_cluster_outage, lacks_kept_object};
pub use preview::{CachedPreview, KubernetesPreview};
pub use release::HelmRelease;
pub use rendered::{Installer, Rendered};
pub use renderer::Renderer;
pub use sources::Applier;
pub use upgrade::InstallHistory;
