//! Lists an image's tags through the OCI distribution API.

use std::io::{BufReader, Read};
use std::str::FromStr;
use std::time::Duration;

use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::{StatusCode, Url, header};

use super::challenge::token_url;
use crate::model::entities::ArtifactWatch;

const DOCKER_HUB: &str = "registry-1.docker.io";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const MOST_PAGES: usize = 1000;
const LARGEST_ANSWER: u64 = 16 << 20;

type UrlError = <Url as FromStr>::Err;

#[derive(Debug, thiserror::Error)]
pub enum ListTagsError {
    #[error(transparent)]
    Request(#[from] reqwest::Error),
    #[error(transparent)]
    InvalidUrl(UrlError),
    #[error(transparent)]
    InvalidAnswer(#[from] serde_json::Error),
    #[error("the next page of tags is on another host")]
    NextPageOnAnotherHost,
    #[error("it has more than {MOST_PAGES} pages of tags")]
    TooManyPages,
}

/// Lists all of an image's tags, page by page.
pub(super) fn list_tags(spec: &ArtifactWatch, password: Option<String>) -> Result<Vec<String>, ListTagsError> {
    let (host, repository) = split_image_name(&spec.image);
    let mut session = Session { client: build_client(spec)?, spec, repository: &repository, password, token: None };
    let scheme = if spec.insecure { "http" } else { "https" };
    let first_page = format!("{scheme}://{host}/v2/{repository}/tags/list?n=100");
    let mut url = Url::parse(&first_page).map_err(ListTagsError::InvalidUrl)?;

    let mut tags = Vec::new();
    for _ in 0..MOST_PAGES {
        let response = session.get(&url)?;
        // An image that has never been pushed has no tags, so its first tag is new.
        if tags.is_empty() && is_unknown_image(&response) {
            return Ok(tags);
        }
        let next_page = match next_page_link(&response) {
            Some(link) => Some(url.join(link).map_err(ListTagsError::InvalidUrl)?),
            None => None,
        };
        if let Some(page) = read_json(response)?["tags"].as_array() {
            tags.extend(page.iter().filter_map(|tag| tag.as_str()).map(str::to_owned));
        }
        let Some(next_page) = next_page else { return Ok(tags) };
        // The next request would take the token or the password there.
        if next_page.origin() != url.origin() {
            return Err(ListTagsError::NextPageOnAnotherHost);
        }
        url = next_page;
    }
    Err(ListTagsError::TooManyPages)
}

/// Splits a name into its host and repository, as Docker does: without a host, the image is on Docker Hub.
fn split_image_name(image: &str) -> (&str, String) {
    let (host, name) = match image.split_once('/') {
        Some((host, name)) if host.contains(['.', ':']) || host == "localhost" => (host, name),
        _ => ("docker.io", image),
    };
    match host {
        "docker.io" if name.contains('/') => (DOCKER_HUB, name.to_owned()),
        "docker.io" => (DOCKER_HUB, format!("library/{name}")),
        _ => (host, name.to_owned()),
    }
}

fn build_client(spec: &ArtifactWatch) -> reqwest::Result<Client> {
    let builder =
        || Client::builder().timeout(REQUEST_TIMEOUT).user_agent(concat!("belay/", env!("CARGO_PKG_VERSION")));
    // Even an insecure registry may send belay to an https address, for a token or by a redirect.
    match builder().build() {
        // A machine with no certificates cannot build that client, and can still speak plain http.
        Err(_) if spec.insecure => builder().tls_certs_only([]).build(),
        result => result,
    }
}

/// The requests of one listing, which share a bearer token.
struct Session<'a> {
    client: Client,
    spec: &'a ArtifactWatch,
    repository: &'a str,
    password: Option<String>,
    token: Option<String>,
}

impl Session<'_> {
    /// Gets a page. If the registry refuses, this logs in as its challenge asks, and tries once more.
    fn get(&mut self, url: &Url) -> Result<Response, ListTagsError> {
        let response = self.request_with_token(url).send()?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        let Some(token_url) = self.find_token_url(&response) else {
            return Ok(self.request_with_password(url).send()?);
        };
        let answer = read_json(self.request_with_password(&token_url).send()?)?;
        self.token = answer["token"].as_str().or(answer["access_token"].as_str()).map(str::to_owned);
        Ok(self.request_with_token(url).send()?)
    }

    fn find_token_url(&self, refusal: &Response) -> Option<Url> {
        let headers = refusal.headers().get_all(header::WWW_AUTHENTICATE);
        let mut challenges = headers.iter().filter_map(|value| value.to_str().ok());
        challenges.find_map(|challenge| token_url(challenge, self.repository, self.spec.insecure))
    }

    fn request_with_token(&self, url: &Url) -> RequestBuilder {
        let request = self.client.get(url.clone());
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    fn request_with_password(&self, url: &Url) -> RequestBuilder {
        let request = self.client.get(url.clone());
        match &self.password {
            Some(password) => request.basic_auth(self.spec.user.as_deref().unwrap_or("token"), Some(password)),
            None => request,
        }
    }
}

/// Tells whether the registry has answered that it has no such image.
///
/// A registry's own 404 is JSON. Any other 404 comes from a server that is no registry.
fn is_unknown_image(response: &Response) -> bool {
    let content_type = response.headers().get(header::CONTENT_TYPE);
    let is_json = content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/json"));
    response.status() == StatusCode::NOT_FOUND && is_json
}

/// Reads the address out of a header such as `Link: </v2/a/tags/list?last=b>; rel="next"`.
fn next_page_link(response: &Response) -> Option<&str> {
    let links = response.headers().get(header::LINK)?.to_str().ok()?;
    let next = links.split(',').find(|link| link.contains("next"))?;
    next.split(['<', '>']).nth(1)
}

fn read_json(response: Response) -> Result<serde_json::Value, ListTagsError> {
    let body = response.error_for_status()?.take(LARGEST_ANSWER);
    Ok(serde_json::from_reader(BufReader::new(body))?)
}
