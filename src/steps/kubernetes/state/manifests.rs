//! Renders a step's manifests against its cluster, once.

use super::inventory::Inventory;
use super::outputs::Outputs;
use crate::base::text::count;
use crate::base::yaml;
use crate::model::manifest::{Object, diff};
use crate::model::plan::pinned_versions_output;
use crate::steps::kubernetes::context::StepContext;
use crate::steps::kubernetes::helm::history;
use crate::steps::kubernetes::render::{InstallHistory, Installer, Rendered};
use crate::system::progress::Fallible;

/// What the step has rendered. Until it renders, every list is empty.
#[derive(Default)]
pub struct Manifests(Option<Rendered>);

impl Manifests {
    pub fn render_once(&mut self, step: &StepContext, inventory: &Inventory, outputs: &mut Outputs) -> Fallible<()> {
        if self.0.is_some() {
            return Ok(());
        }
        let inputs = step.inputs();
        let rendered = inputs.render_against(
            step.api(),
            step.namespace(),
            inputs.installer(),
            &install_history(step, inventory)?,
        )?;
        let pinned = inputs.pinned.borrow().clone();
        if !pinned.is_empty() {
            let (name, versions) = pinned_versions_output(&pinned);
            outputs.publish(&name, versions);
        }
        step.say(&format!("rendered {}", count(rendered.objects.len() + rendered.hooks.len(), "object")));
        if inputs.flag("print_manifests")? {
            for object in rendered.objects.iter().chain(&rendered.hooks) {
                step.say(&format!("---\n{}", yaml::emit(&diff::shown(object)).trim_end()));
            }
        }
        self.0 = Some(rendered);
        Ok(())
    }

    /// Has them rendered again, as they must be once the cluster has new kinds.
    pub fn discard(&mut self) {
        self.0 = None;
    }

    pub fn is_rendered(&self) -> bool {
        self.0.is_some()
    }

    /// The objects that are kept up.
    pub fn objects(&self) -> &[Object] {
        self.0.as_ref().map_or(&[], |rendered| &rendered.objects)
    }

    pub fn hooks(&self) -> &[Object] {
        self.0.as_ref().map_or(&[], |rendered| &rendered.hooks)
    }

    /// The CRDs in a chart's `crds/`.
    pub fn definitions(&self) -> &[Object] {
        self.0.as_ref().map_or(&[], |rendered| &rendered.definitions)
    }
}

/// Gathers what tells a chart whether this is an upgrade or an installation.
fn install_history(step: &StepContext, inventory: &Inventory) -> Fallible<InstallHistory> {
    let mut install_history = InstallHistory::default();
    if step.inputs().installer() == Installer::Helm {
        let revisions = history::list(step.api(), &step.helm_release()?)?;
        install_history.has_revisions = Some(!revisions.is_empty());
    }
    for item in inventory.items().iter().filter(|item| !item.was_adopted && !item.is_older_than_state(step.release())) {
        let has_been_live = step.launch().live.as_ref().is_some_and(|live| item.first <= live.id);
        if item.is_inherited || has_been_live {
            install_history.settled.insert(item.key().clone());
        } else {
            install_history.unfinished.insert(item.key().clone());
        }
    }
    Ok(install_history)
}
