//! Requests, repeated while the cluster is out of reach.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Access;
use super::connection::{Connection, explain_login};
use crate::base::text::causes;
use crate::base::time::format_duration;
use crate::model::manifest::{Key, Object, array, text};
use crate::system::progress::{ApiRefusal, Fallible, Fault, Observer};

/// An admission webhook may take 30 seconds.
const ANSWER_TIME: Duration = Duration::from_secs(35);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
pub(super) const ONLY_METADATA: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

pub struct Api<'a> {
    pub access: Access,
    connection: RefCell<Arc<Connection>>,
    pub observer: &'a dyn Observer,
    /// How long the cluster may be out of reach.
    patience: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Address {
    pub api_version: String,
    #[serde(flatten)]
    pub key: Key,
}

impl Address {
    pub fn of(object: &Object) -> Self {
        Self { api_version: object.api_version().to_owned(), key: object.key() }
    }

    pub fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        let body = json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}});
        Self::of(&Object::new(body, ""))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patch {
    Apply,
    Merge,
    Strategic,
    Json,
}

impl<'a> Api<'a> {
    pub fn connect(access: Access, observer: &'a dyn Observer, patience: Duration) -> Fallible<Self> {
        access.secrets().iter().for_each(|secret| observer.hide(secret));
        Ok(Self { connection: Connection::shared(&access)?.into(), access, observer, patience })
    }

    pub(super) fn connection(&self) -> Arc<Connection> {
        self.connection.borrow().clone()
    }

    pub fn server(&self) -> String {
        self.connection().server.trim_end_matches('/').to_owned()
    }

    /// A request is never dropped half way, so nothing lands after its step has been stopped.
    pub(super) fn send(&self, method: &str, url: &str, header: (&str, &str), body: Option<&Value>) -> Fallible<String> {
        let (start, mut pause, mut has_logged_in_again) = (Instant::now(), Duration::from_millis(250), false);
        let mut failures = 0;
        loop {
            let request = http::Request::builder().method(method).uri(url).header(header.0, header.1);
            let request = request.body(body.map(Value::to_string).unwrap_or_default().into_bytes());
            let (request, connection) = (request.map_err(|error| error.to_string())?, self.connection());
            let turn = connection.turn(|| self.observer.is_stopped()).ok_or(Fault::Stopped)?;
            let answer = connection
                .runtime
                .block_on(async { tokio::time::timeout(ANSWER_TIME, connection.client.request_text(request)).await });
            drop(turn);
            let problem = match answer {
                // A log need not be UTF-8.
                Ok(Err(kube::Error::FromUtf8(error))) => {
                    return Ok(String::from_utf8_lossy(error.as_bytes()).into_owned());
                }
                Ok(Ok(text)) => {
                    (failures > 0).then(|| self.observer.say("the cluster answers again"));
                    return Ok(text);
                }
                Ok(Err(kube::Error::Api(status))) if status.code == 401 && !has_logged_in_again => {
                    Connection::forget(&self.access);
                    self.connection.replace(Connection::shared(&self.access)?);
                    has_logged_in_again = true;
                    continue;
                }
                Ok(Err(kube::Error::Api(status))) if status.code == 401 => {
                    return Err(format!(
                        "the cluster refuses the login of the context `{}`; renew its credentials",
                        self.access.context
                    )
                    .into());
                }
                Ok(Err(kube::Error::Api(status))) if !is_passing(status.code, &status.message) => {
                    let causes = status.details.iter().flat_map(|details| &details.causes);
                    let fields = causes.map(|cause| cause.field.clone()).filter(|field| !field.is_empty()).collect();
                    return Err(Fault::Api(ApiRefusal { code: status.code, message: status.message.clone(), fields }));
                }
                Ok(Err(kube::Error::Api(status))) => status.message.clone(),
                Ok(Err(error @ kube::Error::Auth(_))) => explain_login(error),
                Ok(Err(error)) => causes(&error)
                    .rsplit(": ")
                    .take(2)
                    .collect::<Vec<_>>()
                    .into_iter()
                    .rev()
                    .collect::<Vec<_>>()
                    .join(": "),
                Err(_) => format!("no answer within {}", format_duration(ANSWER_TIME, 1)),
            };
            let problem = format!("cannot reach the cluster `{}` at {}: {problem}", self.access.context, self.server());
            // A connection that was idle may have been closed, so even the impatient try twice.
            if failures > 0 && start.elapsed() >= self.patience || problem.contains("certificate") {
                return Err(Fault::Unreachable(problem));
            } else if failures == 0 {
                self.observer.say(&format!("{problem}; trying again for up to {}", format_duration(self.patience, 2)));
            }
            self.observer.pause(pause)?;
            (failures, pause) = (failures + 1, (pause * 2).min(LONGEST_PAUSE));
        }
    }

    fn json(&self, method: &str, url: &str, header: (&str, &str), body: Option<&Value>) -> Fallible<Value> {
        let not_json = |_| {
            format!(
                "{} answered with something that is not JSON; check that it is a Kubernetes API server",
                self.server()
            )
        };
        Ok(self.send(method, url, header, body)?.parse().map_err(not_json)?)
    }

    /// Returns `None` for what is not there.
    pub(super) fn read(&self, url: &str, accept: &str) -> Fallible<Option<Value>> {
        match self.json("GET", url, ("accept", accept), None) {
            Err(fault) if fault.code() == Some(404) => Ok(None),
            answer => answer.map(Some),
        }
    }

    pub fn get(&self, address: &Address) -> Fallible<Option<Value>> {
        let Some(url) = self.url(address)? else { return Ok(None) };
        match self.json("GET", &url, ("accept", "application/json"), None) {
            Err(Fault::Api(refusal)) if refusal.code == 404 => {
                // Only a server that has the kind in this version says which object it lacks.
                if !refusal.message.contains(&format!("\"{}\" not found", address.key.name)) {
                    self.forget_kinds(&address.api_version);
                }
                Ok(None)
            }
            answer => answer.map(Some),
        }
    }

    pub fn require(&self, address: &Address) -> Fallible<Value> {
        let Key { namespace, .. } = &address.key;
        self.get(address)?.ok_or_else(|| format!("there is no {} in the namespace `{namespace}`", address.key).into())
    }

    /// Lists the objects of a kind in a namespace. The address's name does not matter.
    pub fn list(&self, kind: &Address, query: &[(&str, &str)]) -> Fallible<Vec<Value>> {
        self.list_as(kind, query, "application/json")
    }

    pub fn list_metadata(&self, kind: &Address, query: &[(&str, &str)]) -> Fallible<Vec<Value>> {
        self.list_as(kind, query, ONLY_METADATA)
    }

    fn list_as(&self, kind: &Address, query: &[(&str, &str)], accept: &str) -> Fallible<Vec<Value>> {
        let Some(url) = self.collection(kind)? else { return Ok(Vec::new()) };
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let items =
            self.read(&format!("{url}?{query}"), accept)?.and_then(|mut list| Some(list.get_mut("items")?.take()));
        Ok(if let Some(Value::Array(items)) = items { items } else { Vec::new() })
    }

    pub fn patch(&self, address: &Address, form: Patch, body: &Value, manager: &str, is_dry: bool) -> Fallible<Value> {
        let url = self.url(address)?.ok_or_else(|| unknown_kind(address))?;
        let (content_type, force) = match form {
            Patch::Apply => ("application/apply-patch+yaml", "&force=true"),
            Patch::Merge => ("application/merge-patch+json", ""),
            Patch::Strategic => ("application/strategic-merge-patch+json", ""),
            Patch::Json => ("application/json-patch+json", ""),
        };
        let dry = if is_dry { "&dryRun=All" } else { "" };
        let url = format!("{url}?fieldManager={manager}&fieldValidation=Strict{force}{dry}");
        self.json("PATCH", &url, ("content-type", content_type), Some(body))
    }

    pub(super) fn create(&self, object: &Object, manager: &str, is_dry: bool) -> Fallible<Value> {
        let address = Address::of(object);
        let url = self.collection(&address)?.ok_or_else(|| unknown_kind(&address))?;
        let dry = if is_dry { "&dryRun=All" } else { "" };
        let url = format!("{url}?fieldManager={manager}&fieldValidation=Strict{dry}");
        self.json("POST", &url, ("content-type", "application/json"), Some(&object.body))
    }

    /// Deletes the very object that was read, and not one that has taken its name since.
    pub fn delete(&self, address: &Address, live: &Value) -> Fallible<()> {
        let Some(url) = self.url(address)? else { return Ok(()) };
        let options =
            json!({"propagationPolicy": "Background", "preconditions": {"uid": text(&live["metadata"]["uid"])}});
        match self.send("DELETE", &url, ("content-type", "application/json"), Some(&options)) {
            Err(fault) if !matches!(fault.code(), Some(404 | 409)) => Err(fault),
            _ => Ok(()),
        }
    }

    /// Waits for finalizers.
    pub fn await_deletion(&self, address: &Address, live: &Value) -> Fallible<()> {
        let start = Instant::now();
        let mut has_said = false;
        while let Some(now) = self.get(address)?.filter(|now| now["metadata"]["uid"] == live["metadata"]["uid"]) {
            let finalizers = array(&now["metadata"]["finalizers"]).iter().chain(array(&now["spec"]["finalizers"]));
            let finalizers = Vec::from_iter(finalizers.map(text)).join(", ");
            let holder =
                if finalizers.is_empty() { String::new() } else { format!(", held by the finalizer {finalizers}") };
            if start.elapsed() > self.patience {
                return Err(format!("{} is still being deleted{holder}; try again once it is gone", address.key).into());
            }
            if !std::mem::replace(&mut has_said, true) {
                self.observer.say(&format!("waiting for {} to be deleted{holder}", address.key));
            }
            self.observer.pause(Duration::from_millis(250))?;
        }
        Ok(())
    }
}

fn unknown_kind(address: &Address) -> Fault {
    let message = format!("the cluster has no kind `{}` in `{}`", address.key.kind, address.api_version);
    Fault::Api(ApiRefusal { code: 404, message, fields: vec!["kind".to_owned()] })
}

/// The server answers 500 to a manifest that does not fit its schema, too.
fn is_passing(code: u16, message: &str) -> bool {
    let signs = ["etcd", "timeout", "timed out", "deadline exceeded", "failed calling webhook", "try again"];
    matches!(code, 429 | 502..=504)
        || code == 500 && !message.contains("typed patch") && signs.iter().any(|sign| message.contains(sign))
}
