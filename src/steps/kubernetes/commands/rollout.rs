//! What `kubectl rollout` does.

use crate::model::manifest::{array, merge, pods, text};
use crate::steps::kubernetes::context::Session;
use crate::steps::kubernetes::strategies::blue_green::POD_HASH;
use crate::system::cluster::{self, Address, Patch};
use crate::system::progress::Fallible;
use serde_json::json;

impl Session<'_> {
    pub fn rollout(&mut self) -> Fallible<()> {
        let command = self.step.word("command")?.unwrap_or_default();
        let mut addresses = self.named_or_own()?;
        addresses.retain(|address| pods::rolls(&address.key));
        if addresses.is_empty() {
            return Err("it has no Deployment, StatefulSet or DaemonSet; name one under `resources`".into());
        }
        for address in &addresses {
            match command.as_str() {
                "status" => {}
                "history" => self.list_revisions(address)?,
                "restart" => self.restart(address)?,
                "undo" => self.undo_rollout(address)?,
                "pause" | "resume" => {
                    let patch = json!({"spec": {"paused": (command == "pause").then_some(true)}});
                    self.patch_object(address, &self.editable(address)?, Patch::Merge, &patch)?;
                    self.say(&format!("{} {command}d", address.key));
                }
                other => {
                    return Err(format!(
                        "`command` must be restart, status, undo, pause, resume or history, and is `{other}`"
                    )
                    .into());
                }
            }
        }
        if matches!(command.as_str(), "history" | "pause") { Ok(()) } else { self.await_health(&addresses) }
    }

    fn list_revisions(&self, address: &Address) -> Fallible<()> {
        for (number, revision) in cluster::revisions(&self.api, &self.api.require(address)?)? {
            let template = revision.get("data").unwrap_or(&revision)["spec"]["template"].clone();
            let images = Vec::from_iter(
                array(&template["spec"]["containers"]).iter().map(|container| text(&container["image"])),
            );
            self.say(&format!("{} revision {number}: {}", address.key, images.join(", ")));
        }
        Ok(())
    }

    /// Under a manager of its own, the mark outlasts later deployments, which then restart nothing again.
    fn restart(&mut self, address: &Address) -> Fallible<()> {
        self.editable(address)?;
        let time: String = self.journal.decide("time", || Ok(jiff::Timestamp::now().to_string()))?;
        let patch =
            json!({"spec": {"template": {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": time}}}}});
        self.journal.begin_changes()?;
        self.api.patch(address, Patch::Merge, &patch, "belay-restart")?;
        self.say(&format!("{} restarted", address.key));
        Ok(())
    }

    fn undo_rollout(&mut self, address: &Address) -> Fallible<()> {
        let live = self.editable(address)?;
        let revisions = cluster::revisions(&self.api, &live)?;
        let before_last = revisions.iter().rev().nth(1).map(|(_, revision)| revision["metadata"]["name"].clone());
        let name = self.journal.decide(&address.key.to_string(), || {
            Ok(before_last.ok_or_else(|| format!("{} has no earlier revision", address.key))?)
        })?;
        let (_, revision) = revisions
            .iter()
            .find(|(_, revision)| revision["metadata"]["name"] == name)
            .ok_or("that revision is gone")?;
        let mut template = revision.get("data").unwrap_or(revision)["spec"]["template"].clone();
        template["metadata"]["labels"].as_object_mut().map(|labels| labels.remove(POD_HASH));
        merge(&mut template, json!({"$patch": "replace"}));
        self.patch_object(address, &live, Patch::Strategic, &json!({"spec": {"template": template}}))?;
        self.say(&format!("{} is back at the template of {}", address.key, text(&name)));
        Ok(())
    }
}
