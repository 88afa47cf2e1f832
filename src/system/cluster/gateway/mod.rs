//! A proxy between helm and a cluster, which enforces the rules that helm has no flag for.
//!
//! It listens on the loopback address for as long as one helm command runs. Its paths start with a random word,
//! which only that command's private kubeconfig has, because helm sends no login over plain HTTP.

mod rules;

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::{Method, StatusCode, header};
use serde_json::{Value, json};

pub use self::rules::{ComingKind, Confined, GatewayRules};
use super::Api;
use crate::base::text::causes;
use crate::system::progress::Fallible;

/// Several times what an API server takes.
const LARGEST_BODY: usize = 32 << 20;

/// The kubeconfig by which helm reaches a cluster. Dropping it stops the proxy, if there is one.
pub struct Gateway {
    pub kubeconfig: String,
    server: Option<tokio::task::AbortHandle>,
}

impl Drop for Gateway {
    fn drop(&mut self) {
        if let Some(server) = &self.server {
            server.abort();
        }
    }
}

impl Gateway {
    /// With no rule to keep, helm talks to the cluster directly, and so outlives a daemon that is restarted.
    pub fn open(api: &Api, namespace: &str, rules: &GatewayRules) -> Fallible<Self> {
        if *rules == GatewayRules::default() {
            return Ok(Self { kubeconfig: api.access.kubeconfig(Some(namespace)), server: None });
        }
        let mut autoscaled = Vec::new();
        for address in &rules.autoscaled {
            autoscaled.extend(api.url(address)?);
        }
        let connection = api.connection();
        let prefix = format!("/{}", crate::system::access::new_secret()?);
        let listener = connection.runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
        let url = format!("http://{}{prefix}", listener.local_addr()?);
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "belay",
            "contexts": [{"name": "belay", "context": {"cluster": "belay", "namespace": namespace}}],
            "clusters": [{"name": "belay", "cluster": {"server": url}}],
        });
        let relay = Arc::new(Relay { client: connection.client.clone(), prefix, rules: rules.clone(), autoscaled });
        let router = axum::Router::new().fallback(async move |request: Request| relay.answer(request).await);
        let server = connection.runtime.spawn(axum::serve(listener, router).into_future());
        Ok(Self { kubeconfig: kubeconfig.to_string(), server: Some(server.abort_handle()) })
    }
}

/// Answers helm's requests, with belay's login.
struct Relay {
    client: kube::Client,
    prefix: String,
    rules: GatewayRules,
    /// The paths of the autoscaled workloads.
    autoscaled: Vec<String>,
}

type Relayed<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

impl Relay {
    async fn answer(&self, request: Request) -> Response {
        let requested = request.uri().path_and_query().map_or("", |requested| requested.as_str());
        let Some(target) = requested.strip_prefix(&self.prefix).map(str::to_owned) else {
            return StatusCode::NOT_FOUND.into_response();
        };
        let path = target.split('?').next().unwrap_or_default();
        if let Some(why) = self.rules.refusal(request.method(), path) {
            return failure(StatusCode::FORBIDDEN, &why);
        }
        let answer = if self.rules.adds_kinds_to(path) {
            self.discover(path).await
        } else {
            self.forward(request, &target, path).await
        };
        answer.unwrap_or_else(|error| {
            failure(StatusCode::BAD_GATEWAY, &format!("cluster unreachable: {}", causes(&*error)))
        })
    }

    async fn forward(&self, request: Request, target: &str, path: &str) -> Relayed<Response> {
        let (parts, body) = request.into_parts();
        let mut body = axum::body::to_bytes(body, LARGEST_BODY).await?;
        if [Method::PATCH, Method::PUT].contains(&parts.method) && self.autoscaled.iter().any(|known| known == path) {
            body = self.with_live_replicas(path, body).await?;
        }
        let mut onward = http::Request::builder().method(parts.method).uri(target);
        for name in [header::ACCEPT, header::CONTENT_TYPE, header::USER_AGENT] {
            if let Some(value) = parts.headers.get(&name) {
                onward = onward.header(name, value);
            }
        }
        Ok(self.client.send(onward.body(body.into())?).await?.map(Body::new))
    }

    /// Makes a change to a workload ask for as many replicas as it has. A JSON patch, which is a list, is left alone.
    async fn with_live_replicas(&self, path: &str, body: Bytes) -> Relayed<Bytes> {
        let Ok(mut change @ Value::Object(_)) = serde_json::from_slice(&body) else { return Ok(body) };
        let live = self.read(path).await?;
        if live["spec"]["replicas"].is_u64() && change["spec"].is_object() {
            change["spec"]["replicas"] = live["spec"]["replicas"].clone();
        }
        Ok(change.to_string().into())
    }

    /// Answers in the plain form of discovery, whichever was asked for. Every client understands that.
    async fn discover(&self, path: &str) -> Relayed<Response> {
        let served = self.read(path).await?;
        Ok(axum::Json(self.rules.with_coming_kinds(path, served)).into_response())
    }

    /// Returns null for what is not there.
    async fn read(&self, path: &str) -> Relayed<Value> {
        match self.client.request(http::Request::get(path).body(Vec::new())?).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(Value::Null),
            answer => Ok(answer?),
        }
    }
}

/// Refuses as an API server does, so that helm prints the message.
fn failure(code: StatusCode, message: &str) -> Response {
    let status =
        json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code.as_u16(), "message": message});
    (code, axum::Json(status)).into_response()
}
