//! Renders a step's manifests against its cluster, once.

use crate::base::text::count;
use crate::base::yaml;
use crate::model::manifest::{Object, diff};
use crate::model::plan::pinned_versions_output;
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::render::{Installer, Past};
use crate::system::progress::Fallible;

impl Session<'_> {
    /// Returns the objects that are kept up. The hooks are beside them in `self.rendered`.
    pub fn rendered(&mut self) -> Fallible<Vec<Object>> {
        if let Some(rendered) = &self.rendered {
            return Ok(rendered.objects.clone());
        }
        let rendered = self.step.against(&self.api, &self.namespace, self.step.installer(), &past(self)?)?;
        let pinned = self.step.pinned.borrow().clone();
        if !pinned.is_empty() {
            self.outputs.extend([pinned_versions_output(&pinned)]);
        }
        self.say(&format!("rendered {}", count(rendered.objects.len() + rendered.hooks.len(), "object")));
        if self.step.flag("print_manifests")? {
            for object in rendered.objects.iter().chain(&rendered.hooks) {
                self.say(&format!("---\n{}", yaml::emit(&diff::shown(object)).trim_end()));
            }
        }
        Ok(self.rendered.insert(rendered).objects.clone())
    }
}

fn past(session: &Session) -> Fallible<Past> {
    let mut past = Past::default();
    if session.step.installer() == Installer::Helm {
        past.has_revisions = Some(!session.history(&session.named_release()?)?.is_empty());
    }
    for item in session.inventory.items.iter().filter(|item| !item.was_adopted) {
        let is_settled = item.is_inherited || session.launch.live.as_ref().is_some_and(|live| item.first <= live.id);
        if is_settled { &mut past.settled } else { &mut past.unfinished }.insert(item.address.key.clone());
    }
    Ok(past)
}
