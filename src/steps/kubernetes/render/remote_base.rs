//! Parses the address of a remote base in a kustomization.

/// A folder of another Git repository, in any of the forms that Kustomize takes.
#[derive(Debug)]
pub(super) struct RemoteBase {
    /// The address as it is written, up to the `?`.
    location: String,
    /// The parameters other than the revision, such as `timeout=90`.
    options: Vec<String>,
    /// The address that Git is given.
    pub repository: String,
    /// The kustomization's folder in the repository.
    pub folder: String,
    /// A branch, a tag or a commit. `None` means the default branch.
    pub revision: Option<String>,
}

impl RemoteBase {
    /// Returns `None` for a path, and for the address of a single file.
    pub fn parse(written: &str) -> Option<Self> {
        let (location, query) = written.split_once('?').unwrap_or((written, ""));
        if [".yaml", ".yml", ".json"].iter().any(|extension| location.ends_with(extension)) {
            return None;
        }
        let (host, path) = split_host(location.trim_start_matches("git::"))?;
        let on_host = repository_path(&host, path)?;
        let repository = format!("{host}{on_host}");
        let folder = path[on_host.len()..].trim_start_matches('/').to_owned();
        let mut options = Vec::new();
        let mut revision = None;
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            match form_urlencoded::parse(parameter.as_bytes()).next() {
                Some((name, value)) if name == "ref" || name == "version" => revision = Some(value.into_owned()),
                _ => options.push(parameter.to_owned()),
            }
        }
        Some(Self { location: location.to_owned(), options, repository, folder, revision })
    }

    /// Names the repository and the revision, in logs and among a release's pins. A login is left out.
    pub fn name(&self) -> String {
        let without_login = self.repository.rsplit('@').next().unwrap_or_default();
        format!("{without_login} {}", self.revision.as_deref().unwrap_or("HEAD"))
    }

    pub fn is_on_this_machine(&self) -> bool {
        self.repository.starts_with("file://")
    }

    pub fn has_submodules(&self) -> bool {
        let mut values = self.options.iter().filter_map(|option| option.strip_prefix("submodules="));
        !values.any(|value| ["false", "f", "0"].contains(&value.to_lowercase().as_str()))
    }

    /// Writes the address with `commit` as its revision.
    pub fn at_commit(&self, commit: &str) -> String {
        let mut parameters = vec![format!("ref={commit}")];
        parameters.extend(self.options.iter().cloned());
        format!("{}?{}", self.location, parameters.join("&"))
    }
}

/// Splits an address after the separator that follows its host.
fn split_host(address: &str) -> Option<(String, &str)> {
    if let Some(path) = address.strip_prefix("file://") {
        return Some(("file://".to_owned(), path));
    }
    if let Some(path) = address.strip_prefix("github.com/").or(address.strip_prefix("github.com:")) {
        return Some(("https://github.com/".to_owned(), path));
    }
    if let Some((scheme, rest)) = address.split_once("://") {
        let (host, path) = rest.split_once('/')?;
        if !matches!(scheme, "https" | "http" | "ssh") {
            return None;
        }
        return Some((format!("{scheme}://{host}/"), path));
    }
    // What is left is the form of scp, such as `git@git.test:team/app.git`.
    let (login, path) = address.split_once(':')?;
    if !login.contains('@') || login.contains('/') {
        return None;
    }
    Some((format!("{login}:"), path))
}

/// Cuts the folder off a path such as `team/app.git/overlays/eu`.
fn repository_path<'a>(host: &str, path: &'a str) -> Option<&'a str> {
    // Azure DevOps has the repository's name after this marker.
    if let Some((project, rest)) = path.split_once("_git/") {
        let name = rest.split('/').next()?;
        return Some(&path[..project.len() + "_git/".len() + name.len()]);
    }
    if let Some((repository, _)) = path.split_once("//") {
        return Some(repository);
    }
    if let Some(start) = path.find(".git") {
        return Some(&path[..start + ".git".len()]);
    }
    if host.starts_with("file://") {
        return Some(path);
    }
    // With no marker, the repository is the first two parts, as in `team/app`.
    let (owner, rest) = path.split_once('/')?;
    let name = rest.split('/').next()?;
    Some(&path[..owner.len() + 1 + name.len()])
}

#[cfg(test)]
mod tests {
    use super::RemoteBase;

    #[test]
    fn a_remote_base_is_split_as_kustomize_splits_it() {
        let cases = [
            ("https://git.test/team/app/eu?ref=main", "https://git.test/team/app main"),
            ("https://git.test/group/team/app//eu?version=next", "https://git.test/group/team/app next"),
            ("git::https://git.test/group/team/app.git/eu", "https://git.test/group/team/app.git HEAD"),
            ("github.com/team/app/eu?ref=fix%2Fone", "https://github.com/team/app fix/one"),
            ("git@git.test:team/app.git//eu?ref=main", "git@git.test:team/app.git main"),
            ("ssh://git@git.test:2222/team/app/eu", "ssh://git@git.test:2222/team/app HEAD"),
            ("https://git.test/org/project/_git/app/eu", "https://git.test/org/project/_git/app HEAD"),
            ("file:///srv/app//eu?ref=main", "file:///srv/app main"),
            ("https://git.test/team/app/raw/main/all.yaml", "none"),
            ("../base", "none"),
        ];
        for (written, expected) in cases {
            let described = match RemoteBase::parse(written) {
                Some(base) => format!("{} {}", base.repository, base.revision.as_deref().unwrap_or("HEAD")),
                None => "none".to_owned(),
            };
            assert_eq!(described, expected, "{written}");
        }
    }

    #[test]
    fn a_pinned_base_keeps_its_folder_and_options() {
        let base = RemoteBase::parse("https://git.test/team/app//eu?timeout=90&ref=main").unwrap();
        assert_eq!(base.folder, "eu");
        assert_eq!(base.at_commit("abc"), "https://git.test/team/app//eu?ref=abc&timeout=90");
    }
}
