//! Works out the request that an HTTP step makes.

use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, Identity, Method, Proxy, RequestBuilder, Url};

use super::escape::{FillError, Syntax, fill};
use super::redirects::RedirectRules;
use crate::base::expr::{Scope, Template, Value, text_of};
use crate::base::text::{causes, redact};
use crate::model::entities::{Http, Shaped};
use crate::runner::ReadFileError;
use crate::system::progress::{Fault, Observer};

const TIME_TO_CONNECT: Duration = Duration::from_secs(30);

/// Why a request cannot be put together. A message may quote a secret, which the log has been told to hide.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error(transparent)]
    Fill(#[from] FillError),
    #[error("`{url}` is not a URL; write one that starts with https:// or http://")]
    InvalidUrl { url: String },
    #[error("`{name}` is not a method")]
    InvalidMethod { name: String },
    #[error("`{name}` must be true or false")]
    InvalidFlag { name: &'static str },
    #[error("`headers` must be a map")]
    HeadersNotAMap,
    #[error("`{name}` must be a header's name, with one line of text")]
    InvalidHeader { name: String },
    #[error("it has both `body` and `body_file`; keep one")]
    TwoBodies,
    #[error(transparent)]
    ReadFile(#[from] ReadFileError),
    #[error("a notification takes a certificate's text, and no file")]
    FileInNotification,
    #[error("cannot use `{name}`: {}", causes(.cause))]
    UseOption { name: &'static str, cause: reqwest::Error },
    #[error("cannot set up TLS: {}; install CA certificates, or give `ca_cert`", causes(.0))]
    SetUpTls(reqwest::Error),
}

impl From<RequestError> for Fault {
    fn from(error: RequestError) -> Self {
        Self::Other(error.to_string())
    }
}

/// A request as it is written, with what it takes to evaluate its expressions.
pub struct HttpCall<'a> {
    pub http: &'a Http,
    pub scope: &'a Scope,
    /// Is told of every secret that goes into the request.
    pub log: &'a dyn Observer,
    /// Reads a file of the stage's workspace.
    pub read: &'a dyn Fn(&str) -> Result<Vec<u8>, RequestError>,
}

pub struct PreparedRequest {
    pub builder: RequestBuilder,
    /// The method and the URL, for the log.
    pub summary: String,
}

impl HttpCall<'_> {
    pub fn request(&self) -> Result<PreparedRequest, RequestError> {
        self.request_under(&[])
    }

    /// Adds these segments to the URL's path.
    pub fn request_under(&self, path: &[&str]) -> Result<PreparedRequest, RequestError> {
        let written_url = self.text(&self.http.url, Syntax::Url)?;
        let mut url = parse_url(&written_url)?;
        if !path.is_empty()
            && let Ok(mut segments) = url.path_segments_mut()
        {
            segments.pop_if_empty().extend(path);
        }
        let method = self.method()?;
        let mut headers = self.headers()?;
        let body = self.body(&headers)?;
        if body.as_deref().is_some_and(is_json_document) {
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        }

        let summary = format!("{method} {}", redact(written_url.trim()));
        let mut builder = self.client(&method, &url)?.request(method, url).headers(headers);
        if let Some(body) = body {
            builder = builder.body(body);
        }
        Ok(PreparedRequest { builder, summary })
    }

    /// Evaluates a text, escapes its values for `syntax`, and hides its secrets from the log.
    pub fn text(&self, template: &Template, syntax: Syntax) -> Result<String, FillError> {
        fill(template, self.scope, syntax, &|secret| self.log.hide(secret))
    }

    fn method(&self) -> Result<Method, RequestError> {
        let Some(template) = &self.http.method else { return Ok(Method::GET) };
        let name = self.text(template, Syntax::Plain)?;
        name.to_uppercase().parse().map_err(|_| RequestError::InvalidMethod { name })
    }

    /// An option that is empty counts as missing.
    fn option(&self, name: &str) -> Result<Option<String>, RequestError> {
        let Some(template) = self.http.options.get(name) else { return Ok(None) };
        let text = self.text(template, Syntax::Plain)?;
        Ok(if text.is_empty() { None } else { Some(text) })
    }

    fn flag(&self, name: &'static str) -> Result<bool, RequestError> {
        let Some(text) = self.option(name)? else { return Ok(false) };
        text.to_lowercase().parse().map_err(|_| RequestError::InvalidFlag { name })
    }

    fn value(&self, shaped: &Shaped) -> Result<Value, RequestError> {
        // Each text is evaluated by itself first, only so that its secrets are hidden.
        for template in shaped.templates() {
            self.text(template, Syntax::Plain)?;
        }
        let evaluated = shaped.value(self.scope).map_err(FillError::Evaluate)?;
        Ok(evaluated.value)
    }

    fn headers(&self) -> Result<HeaderMap, RequestError> {
        let mut headers = HeaderMap::new();
        let given: Value = match &self.http.headers {
            None => return Ok(headers),
            Some(Shaped::Text(text)) if text.source().is_empty() => return Ok(headers),
            Some(Shaped::Text(text)) => self.text(text, Syntax::Json)?.parse().unwrap_or_default(),
            Some(shaped) => self.value(shaped)?,
        };
        for (name, value) in given.as_object().ok_or(RequestError::HeadersNotAMap)? {
            match (HeaderName::try_from(name), HeaderValue::from_bytes(text_of(value).as_bytes())) {
                (Ok(name), Ok(value)) => headers.append(name, value),
                _ => return Err(RequestError::InvalidHeader { name: name.clone() }),
            };
        }
        Ok(headers)
    }

    fn body(&self, headers: &HeaderMap) -> Result<Option<Vec<u8>>, RequestError> {
        let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let body = match (&self.http.body, self.option("body_file")?) {
            (Some(Shaped::Text(text)), None) => self.text(text, Syntax::of_body(content_type, text))?.into_bytes(),
            (Some(shaped), None) => self.value(shaped)?.to_string().into_bytes(),
            (None, Some(path)) => (self.read)(&path)?,
            (Some(_), Some(_)) => return Err(RequestError::TwoBodies),
            (None, None) => return Ok(None),
        };
        Ok(Some(body))
    }

    /// Reads an option that is PEM text, or the path of a file that holds such text.
    fn pem(&self, name: &str) -> Result<Option<Vec<u8>>, RequestError> {
        match self.option(name)? {
            Some(text) if text.contains("-----BEGIN") => Ok(Some(text.into_bytes())),
            Some(path) => (self.read)(&path).map(Some),
            None => Ok(None),
        }
    }

    fn client(&self, method: &Method, url: &Url) -> Result<Client, RequestError> {
        let redirects = if self.flag("disable_redirect")? {
            Policy::none()
        } else {
            RedirectRules::new(self.http, method, url).into_policy()
        };
        let mut client = Client::builder()
            .user_agent(concat!("belay/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(TIME_TO_CONNECT)
            .referer(false)
            .redirect(redirects)
            .tls_danger_accept_invalid_certs(self.flag("skip_verify")?);
        if let Some(address) = self.option("proxy")? {
            let proxy = Proxy::all(address).map_err(|cause| RequestError::UseOption { name: "proxy", cause })?;
            client = client.proxy(proxy);
        }
        if let Some(pem) = self.pem("ca_cert")? {
            let authorities = Certificate::from_pem_bundle(&pem)
                .map_err(|cause| RequestError::UseOption { name: "ca_cert", cause })?;
            client = client.tls_certs_only(authorities);
        }
        if let Some(certificate) = self.pem("client_cert")? {
            let key = self.pem("client_key")?.unwrap_or_default();
            let pem = [certificate, key].join(&b'\n');
            let identity =
                Identity::from_pem(&pem).map_err(|cause| RequestError::UseOption { name: "client_cert", cause })?;
            client = client.identity(identity);
        }
        client.build().map_err(RequestError::SetUpTls)
    }
}

fn parse_url(written: &str) -> Result<Url, RequestError> {
    match Url::parse(written.trim()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err(RequestError::InvalidUrl { url: written.to_owned() }),
    }
}

fn is_json_document(body: &[u8]) -> bool {
    serde_json::from_slice::<Value>(body).is_ok_and(|json| json.is_object() || json.is_array())
}
