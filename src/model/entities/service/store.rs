//! Where files are kept: in this repository, or in the one that a connector names.

use super::layer::in_spec;
use crate::base::diagnostic::{Code, Diagnostic, Location};
use crate::base::expr::Template;
use crate::model::entities::read::fields::Fields;
use crate::model::entities::read::item::Item;
use crate::model::entities::{Name, unscoped};

/// A place in the repository that a connector names.
#[derive(Clone, Debug)]
pub struct GitStore {
    pub connector: Name,
    pub repository: Option<String>,
    pub branch: Option<String>,
    pub commit: Option<String>,
    /// Where the repository, branch or commit is an expression, and so was ignored. That is harmless only if the store
    /// turns out to be the watched repository.
    pub unsettled: Option<Location>,
}

/// Stores are equal if they lead to the same files, wherever they are written.
impl PartialEq for GitStore {
    fn eq(&self, other: &Self) -> bool {
        self.folder() == other.folder()
    }
}

impl GitStore {
    /// Where a snapshot has the other repositories.
    pub const PARENT: &str = ".belay-repositories";

    /// Returns the store's folder in a snapshot, such as `.belay-repositories/github-charts@main`.
    pub fn folder(&self) -> String {
        let mut name = unscoped(&self.connector.text).to_owned();
        for (separator, part) in [('-', &self.repository), ('@', &self.branch), ('@', &self.commit)] {
            if let Some(part) = part {
                name.push(separator);
                name.push_str(part);
            }
        }
        let mut folder = format!("{}/", Self::PARENT);
        for character in name.chars() {
            if character.is_ascii_alphanumeric() || "-_@".contains(character) {
                folder.push(character);
            } else {
                folder.push_str(&format!("%{:x}", character as u32));
            }
        }
        folder
    }
}

/// Paths, and the repository that they are in.
#[derive(Default)]
pub struct StoredPaths {
    pub paths: Vec<Template>,
    /// `None` for this repository.
    pub store: Option<GitStore>,
}

const GIT_STORE_TYPES: [&str; 9] =
    ["git", "github", "gitlab", "bitbucket", "gitea", "azure-repo", "harness-code", "harness", "InheritFromManifest"];

/// Reads `paths`, or a `store` that has them.
pub fn read(fields: &mut Fields) -> StoredPaths {
    match fields.get("store") {
        Some(store) => store.fields("a store", read_store).unwrap_or_default(),
        None => StoredPaths { paths: read_paths(fields), store: None },
    }
}

fn read_store(fields: &mut Fields) -> Option<StoredPaths> {
    if let Some(kind) = fields.any(&["type", "uses"])
        && !GIT_STORE_TYPES.iter().any(|known| kind.is(known))
    {
        // The other keys of an unsupported store are no mistakes.
        fields.rest();
        return kind.unsupported(&format!("`{}` stores", kind.text()?), "keep the files in Git, and write `type: git`");
    }
    in_spec(fields, |fields| {
        fields.ignore(&["gitFetchType"]);
        fields.unsupported(&["secretFiles"], "read the secret in a script, with `secrets.file()`");
        let store = read_git_store(fields);
        StoredPaths { paths: read_paths(fields), store }
    })
}

fn read_git_store(fields: &mut Fields) -> Option<GitStore> {
    let connector = fields.any(&["connector", "connectorRef"]).and_then(Item::name);
    let mut unsettled = None;
    let mut read_literal = |spellings: &[&'static str]| {
        let item = fields.any(spellings)?;
        if let Some(text) = item.template()?.as_literal()
            && connector.is_some()
        {
            return Some(text.to_owned());
        }
        unsettled = Some(item.at().clone());
        let message = format!("belay does not support `{}` here, and ignores it", spellings[0]);
        let hint = "write it out, beside a `connector` that has the repository's `url`";
        item.report(Diagnostic::warning(Code::Unsupported, item.at(), message).hint(hint));
        None
    };
    let repository = read_literal(&["repo", "repoName"]);
    let branch = read_literal(&["branch"]);
    let commit = read_literal(&["commit", "commitId"]);
    Some(GitStore { connector: connector?, repository, branch, commit, unsettled })
}

fn read_paths(fields: &mut Fields) -> Vec<Template> {
    match fields.require_any(&["paths", "path", "files", "folderPath"]) {
        Some(list) => list.each(Item::template),
        None => Vec::new(),
    }
}
