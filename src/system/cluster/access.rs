//! Finds a cluster's address and credentials.

use std::path::{Path, PathBuf};

use kube::config::Kubeconfig;
use serde_json::{Value, json};

use crate::base::diagnostic::suggest;
use crate::model::manifest::{array, put, text};

/// Names the cluster that belay's own pod is in, unless a kubeconfig has a context of this name.
const IN_CLUSTER: &str = "in-cluster";
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// A kubeconfig with one context.
#[derive(Clone)]
pub struct Access {
    pub context: String,
    config: Value,
}

impl Access {
    /// Without a `context`, it takes the current one, or else the pod's own cluster. `given` is a
    /// kubeconfig, or its path, to read in place of belay's own.
    pub fn find(context: Option<&str>, given: Option<&str>) -> Result<Self, String> {
        let (all, origin) = read(given)?;
        let current = all["current-context"].as_str().filter(|name| !name.is_empty());
        let item = |list: &str, name: &str| array(&all[list]).iter().find(|item| item["name"] == name);
        let name = context.or(current).unwrap_or(IN_CLUSTER);
        let Some(found) = item("contexts", name) else {
            let names = Vec::from_iter(array(&all["contexts"]).iter().map(|item| text(&item["name"])));
            return (name == IN_CLUSTER).then(in_cluster).flatten().ok_or_else(|| match context.or(current) {
                None => format!("there is no cluster to use: belay is not in a pod, and there is no current context in {origin}; set KUBECONFIG, or give the infrastructure a `context`"),
                Some(_) if names.is_empty() => format!("there is no context `{name}` in {origin}; give belay a KUBECONFIG that has it"),
                Some(_) => format!("there is no context `{name}` in {origin}; {}", suggest(name, names)),
            });
        };
        let part = |list: &str, field: &str| match text(&found["context"][field]) {
            "" => Ok(Vec::new()),
            wanted => item(list, wanted)
                .map(|item| vec![item])
                .ok_or_else(|| format!("the context `{name}` names the {field} `{wanted}`, which is not in {origin}")),
        };
        let (clusters, users) = (part("clusters", "cluster")?, part("users", "user")?);
        Ok(Self::new(name, json!({"contexts": [found], "clusters": clusters, "users": users})))
    }

    fn new(context: &str, mut config: Value) -> Self {
        crate::model::manifest::merge(
            &mut config,
            json!({"apiVersion": "v1", "kind": "Config", "current-context": context}),
        );
        for user in config["users"].as_array_mut().into_iter().flatten().filter(|user| user["user"]["exec"].is_object())
        {
            // Nobody is there to answer a plugin's questions.
            put(user, &["user", "exec", "interactiveMode"], "Never".into());
        }
        Self { context: context.to_owned(), config }
    }

    pub fn namespace(&self) -> &str {
        self.config["contexts"][0]["context"]["namespace"].as_str().filter(|name| !name.is_empty()).unwrap_or("default")
    }

    /// Writes the kubeconfig for a script or for helm.
    pub fn kubeconfig(&self, namespace: Option<&str>) -> String {
        let mut config = self.config.clone();
        put(&mut config["contexts"][0], &["context", "namespace"], namespace.unwrap_or(self.namespace()).into());
        config.to_string()
    }

    /// Lists the credentials that are written out in it.
    pub fn secrets(&self) -> Vec<String> {
        let user = &self.config["users"][0]["user"];
        ["token", "password", "client-key-data"]
            .iter()
            .filter_map(|field| Some(user[field].as_str()?.to_owned()))
            .collect()
    }
}

/// Returns the merged kubeconfig, and says where it came from.
fn read(given: Option<&str>) -> Result<(Value, String), String> {
    // A parser's message may go on to quote the file, which holds credentials.
    let unreadable = |name: &str, error: &dyn std::error::Error| {
        format!("cannot read {name}: {}", error.to_string().lines().next().unwrap_or_default())
    };
    let from_home = || Vec::from_iter(std::env::home_dir().map(|home| home.join(".kube/config")));
    let files: Vec<PathBuf> = match (given, std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty())) {
        (Some(content), _) if content.contains(['\n', '{']) => {
            let origin = "the step's `kubeconfig`";
            let config = Kubeconfig::from_yaml(content).map_err(|error| unreadable(origin, &error))?;
            return Ok((json!(config), origin.to_owned()));
        }
        (Some(path), _) if !Path::new(path).is_file() => return Err(format!("the kubeconfig {path} is not a file")),
        (Some(path), _) => vec![path.into()],
        (None, Some(list)) => std::env::split_paths(&list).collect(),
        (None, None) => from_home(),
    };
    let mut merged = Kubeconfig::default();
    for file in files.iter().filter(|file| file.is_file()) {
        let read = Kubeconfig::read_from(std::path::absolute(file).unwrap_or_else(|_| file.clone()));
        merged =
            read.and_then(|next| merged.merge(next)).map_err(|error| unreadable(&file.to_string_lossy(), &error))?;
    }
    let names = Vec::from_iter(files.iter().map(|file| file.to_string_lossy()));
    Ok((json!(merged), if names.is_empty() { "any kubeconfig".to_owned() } else { names.join(":") }))
}

fn in_cluster() -> Option<Access> {
    let (host, port) = (std::env::var("KUBERNETES_SERVICE_HOST").ok()?, std::env::var("KUBERNETES_SERVICE_PORT").ok()?);
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    let file = |name: &str| format!("{SERVICE_ACCOUNT}/{name}");
    let namespace = std::fs::read_to_string(file("namespace")).ok()?;
    let config = json!({
        "contexts": [{"name": IN_CLUSTER, "context": {"cluster": IN_CLUSTER, "user": IN_CLUSTER, "namespace": namespace.trim()}}],
        "clusters": [{"name": IN_CLUSTER, "cluster": {"server": format!("https://{host}:{port}"), "certificate-authority": file("ca.crt")}}],
        "users": [{"name": IN_CLUSTER, "user": {"tokenFile": file("token")}}],
    });
    Some(Access::new(IN_CLUSTER, config))
}

/// Puts the files that a kubeconfig names into it, for a container. Also returns the credentials among them.
pub fn self_contained(kubeconfig: &str) -> (String, Vec<String>) {
    let (mut config, mut credentials) = (kubeconfig.parse::<Value>().unwrap_or_default(), Vec::new());
    let files = [
        ("/clusters/0/cluster", "certificate-authority", "certificate-authority-data"),
        ("/users/0/user", "client-certificate", "client-certificate-data"),
        ("/users/0/user", "client-key", "client-key-data"),
        ("/users/0/user", "tokenFile", "token"),
    ];
    for (owner, file, data) in files {
        let Some(fields) = config.pointer_mut(owner).and_then(Value::as_object_mut) else { continue };
        let Some(bytes) = fields.remove(file).and_then(|path| std::fs::read(path.as_str()?).ok()) else { continue };
        let content = match data {
            "token" => String::from_utf8_lossy(&bytes).trim().to_owned(),
            _ => base64::Engine::encode(&base64::prelude::BASE64_STANDARD, bytes),
        };
        credentials.extend(["token", "client-key-data"].contains(&data).then(|| content.clone()));
        fields.insert(data.to_owned(), content.into());
    }
    (config.to_string(), credentials)
}
