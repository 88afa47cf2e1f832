//! Renders a step's manifests against its cluster, once.

use super::session::Session;
use crate::manifest::{Object, diff};
use crate::plan::charts_output;
use crate::progress::Fallible;
use crate::render::Installer;
use crate::text::count;
use crate::yaml;

const INSTALLS: &str = "installs";

impl Session<'_> {
    /// Returns the objects that are kept up. The hooks are beside them in `self.rendered`.
    pub fn rendered(&mut self) -> Fallible<Vec<Object>> {
        if let Some(rendered) = &self.rendered {
            return Ok(rendered.objects.clone());
        }
        let rendered = self.step.against(&self.api, &self.namespace, self.step.installer(), is_upgrade(self)?)?;
        // Its own first objects must not make a repeated try an upgrade.
        if !rendered.is_upgrade {
            self.journal.note(INSTALLS, &true)?;
        }
        let pinned = self.step.pinned.borrow().clone();
        if !pinned.is_empty() {
            self.outputs.extend([charts_output(&pinned)]);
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

/// Returns `None` if only the cluster can tell.
fn is_upgrade(session: &Session) -> Fallible<Option<bool>> {
    if session.step.installer() == Installer::Helm {
        return Ok(Some(!session.history(&session.named_release()?)?.is_empty()));
    }
    if session.journal.recall::<bool>(INSTALLS).is_some() {
        return Ok(Some(false));
    }
    let items = &session.inventory.items;
    Ok(match &session.launch.live {
        _ if items.is_empty() => None,
        Some(_) => Some(true),
        // An installation that has failed may not have got as far as its last hooks.
        None => Some(items.iter().any(|item| item.is_inherited || item.was_adopted && !item.address.key.holds_data())),
    })
}
