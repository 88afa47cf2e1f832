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
    /// Returns `None` for a path, and for the URL of a single file.
    pub fn parse(written: &str) -> Option<Self> {
        let (location, query) = written.split_once('?').unwrap_or((written, ""));
        let address = strip_prefix_in_any_case(location, "git::").unwrap_or(location);
        let (host, path) = split_host(address)?;
        let is_on_the_web = host.starts_with("http") && address.contains("://");
        if is_on_the_web && [".yaml", ".yml", ".json"].iter().any(|extension| location.ends_with(extension)) {
            return None;
        }
        let on_host = repository_path(&host, path)?;
        let repository = format!("{host}{on_host}");
        let folder = path[on_host.len()..].trim_start_matches('/').to_owned();
        let mut options = Vec::new();
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            if !matches!(parameter.split('=').next(), Some("ref" | "version")) {
                options.push(parameter.to_owned());
            }
        }
        let revision = first_value(query, "ref").or_else(|| first_value(query, "version"));
        Some(Self { location: location.to_owned(), options, repository, folder, revision })
    }

    /// Names the repository and the revision, in logs and among a release's pins. A login is left out.
    pub fn name(&self) -> String {
        let without_login = self.repository.rsplit('@').next().unwrap_or_default();
        format!("{without_login} {}", self.revision.as_deref().unwrap_or("HEAD"))
    }

    pub fn is_on_this_machine(&self) -> bool {
        // Git takes an address for a path unless it has a colon before its first slash.
        let before_slash = self.repository.split('/').next().unwrap_or_default();
        self.repository.starts_with("file://") || !before_slash.contains(':')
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

/// Returns the first value that a query gives a parameter, unless that is empty.
fn first_value(query: &str, wanted: &str) -> Option<String> {
    let (_, value) = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == wanted)?;
    (!value.is_empty()).then(|| value.into_owned())
}

/// Splits an address after the separator that follows its host.
fn split_host(address: &str) -> Option<(String, &str)> {
    if let Some(path) = strip_prefix_in_any_case(address, "file://") {
        return Some(("file://".to_owned(), path));
    }
    for scheme in ["https://", "http://", "ssh://"] {
        let Some(rest) = strip_prefix_in_any_case(address, scheme) else { continue };
        let (host, path) = rest.split_once('/')?;
        // GitHub's owner may follow a colon, as in `ssh://git@github.com:team/app`.
        let has_owner = host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err());
        if has_owner && let Some(on_github) = split_github(rest) {
            return Some(on_github);
        }
        return Some((format!("{scheme}{host}/"), path));
    }
    if let Some(on_github) = split_github(address) {
        return Some(on_github);
    }
    // What is left is the form of scp, such as `git@git.test:team/app.git`. Kustomize allows a slash for the colon.
    split_user(address)?;
    let (host, path) = address.split_at(address.find([':', '/'])? + 1);
    Some((host.to_owned(), path))
}

/// Kustomize reaches GitHub by SSH if the address has a user, and otherwise by HTTPS, whatever follows the host.
fn split_github(address: &str) -> Option<(String, &str)> {
    let (host, rest) = match split_user(address) {
        Some((user, rest)) => (format!("{user}@github.com:"), rest),
        None => ("https://github.com/".to_owned(), address),
    };
    let path = strip_prefix_in_any_case(rest, "github.com")?.strip_prefix([':', '/'])?;
    Some((host, path))
}

/// Splits an address at the `@` after a name that Kustomize takes for a user's.
fn split_user(address: &str) -> Option<(&str, &str)> {
    let (user, rest) = address.split_once('@')?;
    let is_name = user.starts_with(|first: char| first.is_ascii_alphabetic())
        && user.chars().all(|character| character.is_ascii_alphanumeric() || character == '-');
    is_name.then_some((user, rest))
}

fn strip_prefix_in_any_case<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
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
            ("git@github.com/team/app?ref=main", "git@github.com:team/app main"),
            ("ssh://git@github.com:team/app/eu", "git@github.com:team/app HEAD"),
            ("git@git.test/team/app", "git@git.test/team/app HEAD"),
            ("GIT::git@git.test:team/app", "git@git.test:team/app HEAD"),
            ("GitHub.com/team/app", "https://github.com/team/app HEAD"),
            ("FILE:///srv/app", "file:///srv/app HEAD"),
            ("git@git.test:team/app//eu.yaml", "git@git.test:team/app HEAD"),
            ("git@git.test:team/app?ref=a&version=b&ref=c", "git@git.test:team/app a"),
            ("git@git.test:team/app?ref=", "git@git.test:team/app HEAD"),
            ("app@v1/base", "none"),
            ("../app@v1/overlays/eu", "none"),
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
