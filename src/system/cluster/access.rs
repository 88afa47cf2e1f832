//! Finds a cluster's address and credentials.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::config::Kubeconfig;
use serde_json::{Value, json};

use crate::base::diagnostic::Hint;
use crate::model::manifest::{array, merge, put, text};
use crate::system::progress::Fault;

/// Names the cluster that belay's own pod is in, unless a kubeconfig has a context of this name.
const IN_CLUSTER: &str = "in-cluster";
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// The fields of a kubeconfig's user that hold a credential itself.
const CREDENTIAL_FIELDS: [&str; 3] = ["token", "password", "client-key-data"];

/// Why no context can be picked. `origin` says which kubeconfig was read.
#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error("the kubeconfig {path} is not a file")]
    NotAFile { path: String },
    #[error("cannot read {origin}: {first_line}")]
    Unreadable { origin: String, first_line: String },
    #[error(
        "there is no cluster to use: belay is not in a pod, and there is no current context in {origin}; \
         set KUBECONFIG, or give the infrastructure a `context`"
    )]
    NoCurrentContext { origin: String },
    #[error("there is no context `{name}` in {origin}; {}", context_hint(.name, .known))]
    UnknownContext { name: String, origin: String, known: Vec<String> },
    #[error("the context `{context}` names the {field} `{name}`, which is not in {origin}")]
    BrokenReference { context: String, field: &'static str, name: String, origin: String },
}

fn context_hint(name: &str, known: &[String]) -> String {
    if known.is_empty() {
        return "give belay a KUBECONFIG that has it".to_owned();
    }
    Hint::choose_from(name, known.iter().map(String::as_str)).to_string()
}

impl From<AccessError> for Fault {
    fn from(error: AccessError) -> Self {
        Self::Other(error.to_string())
    }
}

/// A kubeconfig with one context.
#[derive(Clone)]
pub struct Access {
    pub context: String,
    config: Value,
}

impl Access {
    /// Picks a context from a kubeconfig: `context`, or else the current one, or else the pod's own cluster.
    ///
    /// `given` is a kubeconfig, or its path, to read in place of belay's own.
    pub fn find(context: Option<&str>, given: Option<&str>) -> Result<Self, AccessError> {
        let loaded = LoadedKubeconfig::load(given)?;
        let chosen = context.or(loaded.current_context());
        let name = chosen.unwrap_or(IN_CLUSTER);
        if let Some(context) = loaded.item("contexts", name) {
            let clusters = loaded.referenced_by(context, "clusters", "cluster")?;
            let users = loaded.referenced_by(context, "users", "user")?;
            return Ok(Self::new(name, json!({"contexts": [context], "clusters": clusters, "users": users})));
        }
        if name == IN_CLUSTER
            && let Some(access) = Self::in_cluster()
        {
            return Ok(access);
        }
        Err(loaded.missing_context(chosen))
    }

    fn new(context: &str, mut config: Value) -> Self {
        merge(&mut config, json!({"apiVersion": "v1", "kind": "Config", "current-context": context}));
        for user in config["users"].as_array_mut().into_iter().flatten() {
            if user["user"]["exec"].is_object() {
                // Nobody is there to answer a plugin's questions.
                put(user, &["user", "exec", "interactiveMode"], "Never".into());
            }
        }
        Self { context: context.to_owned(), config }
    }

    /// Logs in with the service account of belay's own pod. Returns `None` outside a pod.
    fn in_cluster() -> Option<Self> {
        let host = std::env::var("KUBERNETES_SERVICE_HOST").ok()?;
        let port = std::env::var("KUBERNETES_SERVICE_PORT").ok()?;
        let is_ipv6 = host.contains(':');
        let server = if is_ipv6 { format!("https://[{host}]:{port}") } else { format!("https://{host}:{port}") };
        let file = |name: &str| format!("{SERVICE_ACCOUNT}/{name}");
        let namespace = std::fs::read_to_string(file("namespace")).ok()?;
        let context = json!({"cluster": IN_CLUSTER, "user": IN_CLUSTER, "namespace": namespace.trim()});
        let config = json!({
            "contexts": [{"name": IN_CLUSTER, "context": context}],
            "clusters": [{"name": IN_CLUSTER, "cluster": {"server": server, "certificate-authority": file("ca.crt")}}],
            "users": [{"name": IN_CLUSTER, "user": {"tokenFile": file("token")}}],
        });
        Some(Self::new(IN_CLUSTER, config))
    }

    /// Returns the context's default namespace.
    pub fn namespace(&self) -> &str {
        match text(&self.config["contexts"][0]["context"]["namespace"]) {
            "" => "default",
            namespace => namespace,
        }
    }

    /// Writes the kubeconfig for a script or for helm.
    pub fn kubeconfig(&self, namespace: Option<&str>) -> String {
        let mut config = self.config.clone();
        put(&mut config["contexts"][0], &["context", "namespace"], namespace.unwrap_or(self.namespace()).into());
        config.to_string()
    }

    /// Lists the credentials that are written out in the kubeconfig.
    pub fn secrets(&self) -> Vec<String> {
        let user = &self.config["users"][0]["user"];
        CREDENTIAL_FIELDS.iter().filter_map(|field| user[field].as_str()).map(str::to_owned).collect()
    }
}

/// A whole kubeconfig, which may have been merged from several files.
struct LoadedKubeconfig {
    config: Value,
    /// Where it came from, for messages.
    origin: String,
}

impl LoadedKubeconfig {
    fn load(given: Option<&str>) -> Result<Self, AccessError> {
        match given {
            Some(content) if content.contains(['\n', '{']) => Self::parse(content),
            Some(path) if Path::new(path).is_file() => Self::merge_files(&[path.into()]),
            Some(path) => Err(AccessError::NotAFile { path: path.to_owned() }),
            None => Self::merge_files(&default_files()),
        }
    }

    fn parse(content: &str) -> Result<Self, AccessError> {
        let origin = "the step's `kubeconfig`";
        let config = Kubeconfig::from_yaml(content).map_err(|error| unreadable(origin, &error))?;
        Ok(Self { config: json!(config), origin: origin.to_owned() })
    }

    fn merge_files(files: &[PathBuf]) -> Result<Self, AccessError> {
        let mut merged = Kubeconfig::default();
        for file in files.iter().filter(|file| file.is_file()) {
            let path = std::path::absolute(file).unwrap_or_else(|_| file.clone());
            let with_next = Kubeconfig::read_from(path).and_then(|next| merged.merge(next));
            merged = with_next.map_err(|error| unreadable(&file.to_string_lossy(), &error))?;
        }
        let names: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
        let origin = if names.is_empty() { "any kubeconfig".to_owned() } else { names.join(":") };
        Ok(Self { config: json!(merged), origin })
    }

    fn current_context(&self) -> Option<&str> {
        self.config["current-context"].as_str().filter(|name| !name.is_empty())
    }

    fn item(&self, list: &str, name: &str) -> Option<&Value> {
        array(&self.config[list]).iter().find(|item| item["name"] == name)
    }

    /// Returns `list` with only the cluster or the user that a context names in `field`.
    fn referenced_by(&self, context: &Value, list: &str, field: &'static str) -> Result<Vec<&Value>, AccessError> {
        let wanted = text(&context["context"][field]);
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let Some(item) = self.item(list, wanted) else {
            return Err(AccessError::BrokenReference {
                context: text(&context["name"]).to_owned(),
                field,
                name: wanted.to_owned(),
                origin: self.origin.clone(),
            });
        };
        Ok(vec![item])
    }

    fn missing_context(&self, chosen: Option<&str>) -> AccessError {
        let origin = self.origin.clone();
        let Some(name) = chosen else { return AccessError::NoCurrentContext { origin } };
        let known = array(&self.config["contexts"]).iter().map(|item| text(&item["name"]).to_owned()).collect();
        AccessError::UnknownContext { name: name.to_owned(), origin, known }
    }
}

/// Lists the files that kubectl would read.
fn default_files() -> Vec<PathBuf> {
    if let Some(list) = std::env::var_os("KUBECONFIG")
        && !list.is_empty()
    {
        return std::env::split_paths(&list).collect();
    }
    match std::env::home_dir() {
        Some(home) => vec![home.join(".kube/config")],
        None => Vec::new(),
    }
}

/// Keeps only the first line of a parser's message. The rest may quote the file, which holds credentials.
fn unreadable(origin: &str, error: &dyn std::error::Error) -> AccessError {
    let first_line = error.to_string().lines().next().unwrap_or_default().to_owned();
    AccessError::Unreadable { origin: origin.to_owned(), first_line }
}

/// Puts the files that a kubeconfig names into it, for a container. Also returns the credentials among them.
pub fn self_contained(kubeconfig: &str) -> (String, Vec<String>) {
    let mut config = kubeconfig.parse::<Value>().unwrap_or_default();
    let mut credentials = Vec::new();
    let files = [
        ("/clusters/0/cluster", "certificate-authority", "certificate-authority-data"),
        ("/users/0/user", "client-certificate", "client-certificate-data"),
        ("/users/0/user", "client-key", "client-key-data"),
        ("/users/0/user", "tokenFile", "token"),
    ];
    for (section, path_field, content_field) in files {
        let Some(Value::Object(fields)) = config.pointer_mut(section) else { continue };
        let Some(Value::String(path)) = fields.remove(path_field) else { continue };
        let Ok(bytes) = std::fs::read(path) else { continue };
        let content = match content_field {
            "token" => String::from_utf8_lossy(&bytes).trim().to_owned(),
            _ => BASE64_STANDARD.encode(bytes),
        };
        if CREDENTIAL_FIELDS.contains(&content_field) {
            credentials.push(content.clone());
        }
        fields.insert(content_field.to_owned(), content.into());
    }
    (config.to_string(), credentials)
}
