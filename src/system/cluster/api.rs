//! The client of a cluster's API server. It repeats a request while the cluster is out of reach.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::connection::{Connection, LoginError};
use super::{Access, Address};
use crate::base::text::causes;
use crate::base::time::format_duration;
use crate::model::manifest::{Object, text};
use crate::system::progress::{ApiRefusal, Fallible, Fault, Observer};

/// An admission webhook may take 30 seconds.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(35);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(3);

pub(super) const JSON: &str = "application/json";
pub(super) const ONLY_METADATA: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// One step's client of one cluster. The connection under it is shared with other steps.
pub struct Api<'a> {
    pub access: Access,
    connection: RefCell<Arc<Connection>>,
    pub observer: &'a dyn Observer,
    /// How long the cluster may be out of reach.
    patience: Duration,
}

/// The format of a patch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patch {
    /// Server-side apply, which takes conflicting fields by force.
    Apply,
    Merge,
    Strategic,
    Json,
}

impl Patch {
    fn content_type(self) -> &'static str {
        match self {
            Self::Apply => "application/apply-patch+yaml",
            Self::Merge => "application/merge-patch+json",
            Self::Strategic => "application/strategic-merge-patch+json",
            Self::Json => "application/json-patch+json",
        }
    }
}

/// Whether the server stores a write, or only answers with what it would store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WriteMode {
    Persist,
    DryRun,
}

impl WriteMode {
    fn query(self) -> &'static str {
        match self {
            Self::Persist => "",
            Self::DryRun => "&dryRun=All",
        }
    }
}

/// A request that can be sent more than once.
struct Request<'a> {
    method: &'static str,
    url: &'a str,
    /// The type of the body, or for a request without one, the type that is accepted in the answer.
    media_type: &'a str,
    body: Option<&'a Value>,
}

impl<'a> Request<'a> {
    fn get(url: &'a str, accept: &'a str) -> Self {
        Self { method: "GET", url, media_type: accept, body: None }
    }

    fn with_json(method: &'static str, url: &'a str, body: &'a Value) -> Self {
        Self { method, url, media_type: JSON, body: Some(body) }
    }

    fn to_http(&self) -> Result<http::Request<Vec<u8>>, http::Error> {
        let builder = http::Request::builder().method(self.method).uri(self.url);
        match self.body {
            Some(body) => builder.header("content-type", self.media_type).body(body.to_string().into_bytes()),
            None => builder.header("accept", self.media_type).body(Vec::new()),
        }
    }
}

/// How one try of a request has ended, unless the server has refused it for good.
enum Attempt {
    Answered(String),
    /// The answer was not UTF-8, which a log need not be.
    AnsweredLossily(String),
    Unauthorized,
    /// Another try may succeed. The text says what went wrong.
    TransientFailure(String),
    /// A certificate is not accepted, which no other try would change.
    CertificateFailure(String),
}

impl Attempt {
    /// Sorts a failure by what the TLS library, the server or a login plugin has said of it.
    fn failed(reason: String) -> Self {
        if reason.contains("certificate") { Self::CertificateFailure(reason) } else { Self::TransientFailure(reason) }
    }
}

impl<'a> Api<'a> {
    pub fn connect(access: Access, observer: &'a dyn Observer, patience: Duration) -> Fallible<Self> {
        for secret in access.secrets() {
            observer.hide(&secret);
        }
        let connection = RefCell::new(Connection::shared(&access)?);
        Ok(Self { access, connection, observer, patience })
    }

    pub(super) fn connection(&self) -> Arc<Connection> {
        self.connection.borrow().clone()
    }

    pub(super) fn patience(&self) -> Duration {
        self.patience
    }

    /// Returns the URL of the API server.
    pub fn server(&self) -> String {
        self.connection().server.trim_end_matches('/').to_owned()
    }

    /// Waits until the cluster answers, for as long as it may be out of reach.
    pub fn await_answer(&self) -> Fallible<()> {
        self.read("/version", JSON)?;
        Ok(())
    }

    /// Reads an object. Returns `None` if the object, or its kind, does not exist.
    pub fn get(&self, address: &Address) -> Fallible<Option<Value>> {
        let Some(url) = self.url(address)? else { return Ok(None) };
        match self.send_for_json(&Request::get(&url, JSON)) {
            Ok(live) => Ok(Some(live)),
            Err(Fault::Api(refusal)) if refusal.code == 404 => {
                if !refusal.lacks_only_object(&address.key.name) {
                    self.forget_kinds(&address.api_version);
                }
                Ok(None)
            }
            Err(fault) => Err(fault),
        }
    }

    /// Reads an object that must exist.
    pub fn require(&self, address: &Address) -> Fallible<Value> {
        let key = &address.key;
        self.get(address)?.ok_or_else(|| format!("there is no {key} in the namespace `{}`", key.namespace).into())
    }

    /// Lists the objects of a kind in a namespace. The address's name does not matter.
    pub fn list(&self, kind: &Address, query: &[(&str, &str)]) -> Fallible<Vec<Value>> {
        self.list_as(kind, query, JSON)
    }

    /// As [`Self::list`], but asks for only the metadata of each object.
    pub fn list_metadata(&self, kind: &Address, query: &[(&str, &str)]) -> Fallible<Vec<Value>> {
        self.list_as(kind, query, ONLY_METADATA)
    }

    fn list_as(&self, kind: &Address, query: &[(&str, &str)], accept: &str) -> Fallible<Vec<Value>> {
        let Some(url) = self.collection_url(kind)? else { return Ok(Vec::new()) };
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let mut list = self.read(&format!("{url}?{query}"), accept)?.unwrap_or_default();
        match list.get_mut("items") {
            Some(Value::Array(items)) => Ok(std::mem::take(items)),
            _ => Ok(Vec::new()),
        }
    }

    /// Patches an object under the name of a field manager, and returns the result.
    pub fn patch(&self, address: &Address, format: Patch, body: &Value, manager: &str) -> Fallible<Value> {
        self.send_patch(address, format, body, manager, WriteMode::Persist)
    }

    /// Returns the object as [`Self::patch`] would leave it.
    pub fn dry_run_patch(&self, address: &Address, format: Patch, body: &Value, manager: &str) -> Fallible<Value> {
        self.send_patch(address, format, body, manager, WriteMode::DryRun)
    }

    pub(super) fn send_patch(
        &self,
        address: &Address,
        format: Patch,
        body: &Value,
        manager: &str,
        mode: WriteMode,
    ) -> Fallible<Value> {
        let url = self.url(address)?.ok_or_else(|| unknown_kind(address))?;
        let force = if format == Patch::Apply { "&force=true" } else { "" };
        let url = format!("{url}?fieldManager={manager}&fieldValidation=Strict{force}{}", mode.query());
        self.send_for_json(&Request { method: "PATCH", url: &url, media_type: format.content_type(), body: Some(body) })
    }

    pub(super) fn create(&self, object: &Object, manager: &str, mode: WriteMode) -> Fallible<Value> {
        let address = Address::of(object);
        let url = self.collection_url(&address)?.ok_or_else(|| unknown_kind(&address))?;
        let url = format!("{url}?fieldManager={manager}&fieldValidation=Strict{}", mode.query());
        self.send_for_json(&Request::with_json("POST", &url, &object.body))
    }

    /// Deletes the very object that was read, and not one that has taken its name since.
    pub fn delete(&self, address: &Address, live: &Value) -> Fallible<()> {
        let Some(url) = self.url(address)? else { return Ok(()) };
        let uid = text(&live["metadata"]["uid"]);
        let options = json!({"propagationPolicy": "Background", "preconditions": {"uid": uid}});
        match self.send(&Request::with_json("DELETE", &url, &options)) {
            Ok(_) => Ok(()),
            // The object is gone already, or another has its name.
            Err(fault) if matches!(fault.code(), Some(404 | 409)) => Ok(()),
            Err(fault) => Err(fault),
        }
    }

    /// Asks whether the login may do something to a resource, such as `create` to `pods/exec`.
    pub fn is_allowed(&self, verb: &str, group: &str, resource: &str, namespace: &str) -> Fallible<bool> {
        const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let attributes = json!({
            "verb": verb,
            "group": group,
            "resource": resource,
            "subresource": subresource,
            "namespace": namespace,
        });
        let review = json!({"spec": {"resourceAttributes": attributes}});
        let answer = self.send(&Request::with_json("POST", REVIEWS, &review))?;
        Ok(answer.parse::<Value>().is_ok_and(|review| review["status"]["allowed"] == true))
    }

    /// Reads the JSON at a URL. Returns `None` if nothing is there.
    pub(super) fn read(&self, url: &str, accept: &str) -> Fallible<Option<Value>> {
        match self.send_for_json(&Request::get(url, accept)) {
            Ok(value) => Ok(Some(value)),
            Err(fault) if fault.code() == Some(404) => Ok(None),
            Err(fault) => Err(fault),
        }
    }

    /// Reads the text at a URL, such as a log.
    pub(super) fn read_text(&self, url: &str) -> Fallible<String> {
        self.send(&Request::get(url, "*/*"))
    }

    fn send_for_json(&self, request: &Request) -> Fallible<Value> {
        let Ok(value) = self.send(request)?.parse() else {
            let server = self.server();
            let message =
                format!("{server} answered with something that is not JSON; check that it is a Kubernetes API server");
            return Err(message.into());
        };
        Ok(value)
    }

    /// Sends a request until the server answers it, or patience runs out.
    fn send(&self, request: &Request) -> Fallible<String> {
        let context = &self.access.context;
        let start = Instant::now();
        let mut backoff = FIRST_BACKOFF;
        let mut has_failed = false;
        let mut has_logged_in_again = false;
        loop {
            let reason = match self.send_once(request)? {
                Attempt::Answered(answer) => {
                    if has_failed {
                        self.observer.say("the cluster answers again");
                    }
                    return Ok(answer);
                }
                Attempt::AnsweredLossily(answer) => return Ok(answer),
                Attempt::Unauthorized if has_logged_in_again => {
                    let message =
                        format!("the cluster refuses the login of the context `{context}`; renew its credentials");
                    return Err(message.into());
                }
                Attempt::Unauthorized => {
                    self.log_in_again()?;
                    has_logged_in_again = true;
                    continue;
                }
                Attempt::CertificateFailure(reason) => return Err(Fault::Unreachable(self.cannot_reach(&reason))),
                Attempt::TransientFailure(reason) => reason,
            };

            let problem = self.cannot_reach(&reason);
            // An idle connection may have been closed, so even a caller without patience gets a second try.
            let is_out_of_patience = has_failed && start.elapsed() >= self.patience;
            if is_out_of_patience {
                return Err(Fault::Unreachable(problem));
            }
            if !has_failed {
                self.observer.say(&format!("{problem}; trying again for up to {}", format_duration(self.patience, 2)));
            }
            self.observer.pause(backoff)?;
            has_failed = true;
            backoff = LONGEST_BACKOFF.min(backoff * 2);
        }
    }

    fn cannot_reach(&self, reason: &str) -> String {
        format!("cannot reach the cluster `{}` at {}: {reason}", self.access.context, self.server())
    }

    /// A request is never dropped half way, so nothing lands after its step has been stopped.
    fn send_once(&self, request: &Request) -> Fallible<Attempt> {
        let request = request.to_http().map_err(|error| format!("cannot make a request to the cluster: {error}"))?;
        let connection = self.connection();
        let permit = connection.acquire_permit(|| self.observer.is_stopped()).ok_or(Fault::Stopped)?;
        let exchange = async { tokio::time::timeout(REQUEST_TIMEOUT, connection.client.request_text(request)).await };
        let answer = connection.runtime.block_on(exchange);
        drop(permit);

        match answer {
            Ok(Ok(text)) => Ok(Attempt::Answered(text)),
            Ok(Err(error)) => classify(error),
            Err(_) => {
                Ok(Attempt::TransientFailure(format!("no answer within {}", format_duration(REQUEST_TIMEOUT, 1))))
            }
        }
    }

    fn log_in_again(&self) -> Fallible<()> {
        Connection::forget(&self.access);
        self.connection.replace(Connection::shared(&self.access)?);
        Ok(())
    }
}

/// Sorts an error of the client. A refusal that another try would not change is returned as a fault.
fn classify(error: kube::Error) -> Fallible<Attempt> {
    match error {
        kube::Error::FromUtf8(error) => {
            Ok(Attempt::AnsweredLossily(String::from_utf8_lossy(error.as_bytes()).into_owned()))
        }
        kube::Error::Api(status) if status.code == 401 => Ok(Attempt::Unauthorized),
        kube::Error::Api(status) if is_transient(status.code, &status.message) => {
            Ok(Attempt::failed(status.message.clone()))
        }
        kube::Error::Api(status) => {
            let causes = status.details.iter().flat_map(|details| &details.causes);
            let fields = causes.map(|cause| cause.field.clone()).filter(|field| !field.is_empty()).collect();
            Err(Fault::Api(ApiRefusal { code: status.code, message: status.message.clone(), fields }))
        }
        kube::Error::Auth(_) => Ok(Attempt::failed(LoginError::from(error).to_string())),
        _ => Ok(Attempt::failed(innermost_causes(&error))),
    }
}

/// Returns the last two causes of an error. Those before them only name the client's layers.
fn innermost_causes(error: &kube::Error) -> String {
    let chain = causes(error);
    let parts: Vec<&str> = chain.split(": ").collect();
    parts[parts.len().saturating_sub(2)..].join(": ")
}

fn is_transient(code: u16, message: &str) -> bool {
    const SIGNS: [&str; 6] =
        ["etcd", "timeout", "timed out", "deadline exceeded", "failed calling webhook", "try again"];
    match code {
        429 | 502..=504 => true,
        // The server answers 500 to a manifest that does not fit its schema, too.
        500 => !message.contains("typed patch") && SIGNS.iter().any(|sign| message.contains(sign)),
        _ => false,
    }
}

fn unknown_kind(address: &Address) -> Fault {
    let message = format!("the cluster has no kind `{}` in `{}`", address.key.kind, address.api_version);
    Fault::Api(ApiRefusal { code: 404, message, fields: vec!["kind".to_owned()] })
}
