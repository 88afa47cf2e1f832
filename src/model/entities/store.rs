//! Where files are kept: in this repository, or in the one that a connector names.

use super::fields::Fields;
use super::item::Item;
use super::layer::in_spec;
use super::{Name, unscoped};
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::Template;

#[derive(Clone, Debug)]
pub struct GitStore {
    pub connector: Name,
    pub repository: Option<String>,
    pub branch: Option<String>,
    pub commit: Option<String>,
    /// Where one of those is an expression, which only the watched repository can do without.
    pub unsettled: Option<Location>,
}

/// Where it is written is no part of what it means, and the paths that it leads to are.
impl PartialEq for GitStore {
    fn eq(&self, other: &Self) -> bool {
        self.folder() == other.folder()
    }
}

impl GitStore {
    /// Where a snapshot has the other repositories.
    pub const PARENT: &str = ".belay-repositories";

    pub fn folder(&self) -> String {
        let parts = [("-", &self.repository), ("@", &self.branch), ("@", &self.commit)];
        let parts = parts.into_iter().filter_map(|(lead, part)| Some(format!("{lead}{}", part.as_ref()?)));
        let name: String = [unscoped(&self.connector.text).to_owned()].into_iter().chain(parts).collect();
        let safe = |c: char| {
            if c.is_ascii_alphanumeric() || "-_@".contains(c) { c.to_string() } else { format!("%{:x}", c as u32) }
        };
        format!("{}/{}", Self::PARENT, name.chars().map(safe).collect::<String>())
    }
}

const HOSTS: [&str; 9] =
    ["git", "github", "gitlab", "bitbucket", "gitea", "azure-repo", "harness-code", "harness", "InheritFromManifest"];

pub fn read(fields: &mut Fields) -> (Vec<Template>, Option<GitStore>) {
    let Some(store) = fields.get("store") else { return (paths(fields), None) };
    let read = store.fields("a store", |fields| {
        if let Some(kind) = fields.any(&["type", "uses"])
            && !HOSTS.iter().any(|host| kind.is(host))
        {
            fields.rest();
            return kind
                .unsupported(&format!("`{}` stores", kind.text()?), "keep the files in Git, and write `type: git`");
        }
        in_spec(fields, |fields| {
            fields.ignore(&["gitFetchType"]);
            fields.unsupported(&["secretFiles"], "read the secret in a script, with `secrets.file()`");
            let connector = fields.any(&["connector", "connectorRef"]).and_then(Item::name);
            let mut unsettled = None;
            let mut fixed = |keys| {
                let item = fields.any(keys)?;
                let text = item.template()?.as_literal().map(str::to_owned).filter(|_| connector.is_some());
                if text.is_none() {
                    unsettled = Some(item.at().clone());
                    let message = format!("belay does not support `{}` here, and ignores it", keys[0]);
                    let hint = "write it out, beside a `connector` that has the repository's `url`";
                    item.report(Diagnostic::warning(Code::Unsupported, item.at(), message).hint(hint));
                }
                text
            };
            let (repository, branch, commit) =
                (fixed(&["repo", "repoName"]), fixed(&["branch"]), fixed(&["commit", "commitId"]));
            (paths(fields), connector.map(|connector| GitStore { connector, repository, branch, commit, unsettled }))
        })
    });
    read.unwrap_or_default()
}

fn paths(fields: &mut Fields) -> Vec<Template> {
    let list = fields.any(&["paths", "path", "files", "folderPath"]).or_else(|| fields.require("paths"));
    list.map(|list| list.each(Item::template)).unwrap_or_default()
}
