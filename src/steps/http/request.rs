//! Works out the request that an HTTP step makes.

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, Client, Identity, Method, Proxy, RequestBuilder, StatusCode, Url, redirect};

use super::escape::{Syntax, fill};
use crate::base::expr::{Scope, Template, Value, text_of};
use crate::base::text::causes;
use crate::model::entities::{Http, Shaped};
use crate::system::progress::Observer;

pub struct Maker<'a> {
    pub http: &'a Http,
    pub scope: &'a Scope,
    pub log: &'a dyn Observer,
    /// Reads a file of the stage's workspace.
    pub read: &'a dyn Fn(&str) -> Result<Vec<u8>, String>,
}

impl Maker<'_> {
    /// Also returns the request's first line, for the log.
    pub fn request(&self) -> Result<(RequestBuilder, String), String> {
        self.request_under(&[])
    }

    /// Adds to the URL's path.
    pub fn request_under(&self, path: &[&str]) -> Result<(RequestBuilder, String), String> {
        let written = self.text(&self.http.url, Syntax::Url)?;
        let url = Url::parse(written.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url =
            url.ok_or_else(|| format!("`{written}` is not a URL; write one that starts with https:// or http://"))?;
        url.path_segments_mut()
            .iter_mut()
            .filter(|_| !path.is_empty())
            .for_each(|parts| _ = parts.pop_if_empty().extend(path));
        let method = self.http.method.as_ref().map_or(Ok("GET".to_owned()), |name| self.text(name, Syntax::Plain))?;
        let method: Method = method.to_uppercase().parse().map_err(|_| format!("`{method}` is not a method"))?;
        let mut headers = self.headers()?;
        let body = self.body(&mut headers)?;
        let line = format!("{method} {}", crate::base::text::redact(written.trim()));
        let request = self.client(&method, &url)?.request(method, url).headers(headers);
        Ok((body.into_iter().fold(request, RequestBuilder::body), line))
    }

    pub fn text(&self, template: &Template, syntax: Syntax) -> Result<String, String> {
        fill(template, self.scope, syntax, &|secret| self.log.hide(secret))
    }

    fn option(&self, name: &str) -> Result<Option<String>, String> {
        let text = self.http.options.get(name).map(|template| self.text(template, Syntax::Plain)).transpose()?;
        Ok(text.filter(|text| !text.is_empty()))
    }

    fn flag(&self, name: &str) -> Result<bool, String> {
        let text = self.option(name)?.unwrap_or_else(|| "false".to_owned());
        text.to_lowercase().parse().map_err(|_| format!("`{name}` must be true or false"))
    }

    fn value(&self, shaped: &Shaped) -> Result<Value, String> {
        shaped.templates().into_iter().try_for_each(|template| self.text(template, Syntax::Plain).map(drop))?;
        shaped.value(self.scope).map(|evaluated| evaluated.value).map_err(|error| error.explain())
    }

    fn headers(&self) -> Result<HeaderMap, String> {
        let given = match &self.http.headers {
            None => return Ok(HeaderMap::new()),
            Some(Shaped::Text(text)) if text.source().is_empty() => return Ok(HeaderMap::new()),
            Some(Shaped::Text(text)) => self.text(text, Syntax::Json)?.parse().unwrap_or_default(),
            Some(shaped) => self.value(shaped)?,
        };
        let header = |(name, value): (&String, &Value)| {
            let value = HeaderValue::from_bytes(text_of(value).as_bytes()).ok();
            HeaderName::try_from(name)
                .ok()
                .zip(value)
                .ok_or_else(|| format!("`{name}` must be a header's name, with one line of text"))
        };
        given.as_object().ok_or("`headers` must be a map")?.iter().map(header).collect()
    }

    fn body(&self, headers: &mut HeaderMap) -> Result<Option<Vec<u8>>, String> {
        let content_type = headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let body = match (&self.http.body, self.option("body_file")?) {
            (Some(Shaped::Text(text)), None) => self.text(text, Syntax::of_body(content_type, text))?.into_bytes(),
            (Some(shaped), None) => self.value(shaped)?.to_string().into_bytes(),
            (None, Some(path)) => (self.read)(&path)?,
            (Some(_), Some(_)) => return Err("it has both `body` and `body_file`; keep one".to_owned()),
            (None, None) => return Ok(None),
        };
        if serde_json::from_slice::<Value>(&body).is_ok_and(|json| json.is_object() || json.is_array()) {
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        }
        Ok(Some(body))
    }

    /// Takes PEM text, or the path of a file that holds it.
    fn pem(&self, name: &str) -> Result<Option<Vec<u8>>, String> {
        let read = |text: String| if text.contains("-----BEGIN") { Ok(text.into_bytes()) } else { (self.read)(&text) };
        self.option(name)?.map(read).transpose()
    }

    fn client(&self, method: &Method, url: &Url) -> Result<Client, String> {
        let unfit =
            |name: &'static str| move |error: reqwest::Error| format!("cannot use `{name}`: {}", causes(&error));
        let (follows, first) = (!self.flag("disable_redirect")?, url.clone());
        let carries_secrets =
            self.http.headers.is_some() || self.http.body.is_some() || self.http.options.contains_key("body_file");
        let is_post = method == Method::POST;
        // Any header or body may hold a secret, which is meant for one host.
        let redirects = redirect::Policy::custom(move |hop| {
            let is_upgrade =
                hop.url().host() == first.host() && hop.url().scheme() == "https" && hop.url().port().is_none();
            match hop.previous().len() {
                _ if !follows => hop.stop(),
                11.. => hop.error("there are more than 10 redirects"),
                _ if carries_secrets && hop.url().origin() != first.origin() && !is_upgrade => {
                    hop.error("belay takes no headers or body to another host; ask that host itself")
                }
                // The POST would become a GET that succeeds, and nothing would have been done.
                1 if is_post && has_moved(hop.status(), &first, hop.url()) => {
                    hop.error("this address has moved, and did not take the POST; give the one that it redirects to")
                }
                _ => hop.follow(),
            }
        });
        let mut client = Client::builder()
            .user_agent(concat!("belay/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(super::TIME_TO_CONNECT)
            .referer(false)
            .redirect(redirects)
            .tls_danger_accept_invalid_certs(self.flag("skip_verify")?);
        if let Some(proxy) = self.option("proxy")? {
            client = client.proxy(Proxy::all(proxy).map_err(unfit("proxy"))?);
        }
        if let Some(pem) = self.pem("ca_cert")? {
            client = client.tls_certs_only(Certificate::from_pem_bundle(&pem).map_err(unfit("ca_cert"))?);
        }
        if let Some(certificate) = self.pem("client_cert")? {
            let both = [certificate, self.pem("client_key")?.unwrap_or_default()].join(&b'\n');
            client = client.identity(Identity::from_pem(&both).map_err(unfit("client_cert"))?);
        }
        client.build().map_err(|error| {
            format!("cannot set up TLS: {}; install CA certificates, or give `ca_cert`", causes(&error))
        })
    }
}

/// Tells a redirect that corrects an address from one that points to the result of a POST.
fn has_moved(status: StatusCode, from: &Url, to: &Url) -> bool {
    let is_respelt = from.path().trim_end_matches('/') == to.path().trim_end_matches('/')
        && (from.origin() != to.origin() || from.path() != to.path());
    status == StatusCode::MOVED_PERMANENTLY || status == StatusCode::FOUND && is_respelt
}
