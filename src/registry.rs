//! Lists the tags of an image in an OCI registry, and picks the new one.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::{StatusCode, Url, header};

use crate::secrets::Vault;
use crate::snapshot::ObjectId;
use crate::spec::{ArtifactWatch, version_range, whole_match};
use crate::text::version_order;

const MOST_PAGES: usize = 1000;
const LARGEST_ANSWER: u64 = 16 << 20;

#[derive(Clone, Debug)]
pub struct Watch {
    pub pipeline: String,
    pub spec: ArtifactWatch,
    /// The repository's value for the trigger's secret.
    pub ciphertext: Option<String>,
    /// Tells apart a pipeline's triggers that look for the same tags.
    pub ordinal: usize,
}

impl Watch {
    /// A trigger that looks for other tags is another watch, and starts afresh.
    pub fn key(&self) -> String {
        let what =
            serde_json::json!([self.pipeline, self.spec.image, self.spec.semver, self.spec.pattern, self.ordinal]);
        format!("tags {}", ObjectId::sha256(what.to_string().as_bytes()))
    }
}

fn version(tag: &str) -> Option<semver::Version> {
    let tag = tag.strip_prefix('v').unwrap_or(tag);
    tag.parse().or_else(|_| format!("{tag}.0").parse()).ok()
}

pub fn matching(spec: &ArtifactWatch, tags: Vec<String>) -> BTreeSet<String> {
    let (range, pattern) = (
        spec.semver.as_deref().and_then(version_range),
        spec.pattern.as_deref().and_then(|pattern| whole_match(pattern).ok()),
    );
    let in_range = |tag: &str| {
        range
            .as_ref()
            .is_none_or(|range| version(tag).is_some_and(|version| range.iter().any(|part| part.matches(&version))))
    };
    tags.into_iter()
        .filter(|tag| in_range(tag) && pattern.as_ref().is_none_or(|pattern| pattern.is_match(tag)))
        .collect()
}

/// Picks the highest tag that has not been seen. With a range, a patch to an older version is not news.
pub fn newest<'a>(spec: &ArtifactWatch, tags: &'a BTreeSet<String>, seen: &BTreeSet<String>) -> Option<&'a String> {
    let unseen = tags.iter().filter(|tag| !seen.contains(*tag));
    if spec.semver.is_none() {
        return unseen.max_by_key(|tag| version_order(tag));
    }
    let highest_known = tags.intersection(seen).filter_map(|tag| version(tag)).max();
    unseen.max_by_key(|tag| version(tag)).filter(|tag| version(tag) > highest_known)
}

/// Starts a thread that polls the watches last sent to it, and hands each answer to `deliver`.
pub fn poll(
    vault: Vault,
    deliver: impl Fn(Watch, Result<Vec<String>, String>) + Send + 'static,
) -> std::io::Result<Sender<Vec<Watch>>> {
    let (sender, updates) = mpsc::channel::<Vec<Watch>>();
    std::thread::Builder::new().name("registries".into()).spawn(move || {
        let (mut watches, mut polled) = (Vec::new(), HashMap::new());
        loop {
            let wait = |watch: &Watch| {
                polled
                    .get(&watch.key())
                    .map_or(Duration::ZERO, |last: &Instant| watch.spec.interval.0.saturating_sub(last.elapsed()))
            };
            let next = watches.iter().min_by_key(|watch| wait(watch)).cloned();
            match (updates.recv_timeout(next.as_ref().map_or(Duration::MAX, wait)), next) {
                (Ok(update), _) => watches = update,
                (Err(RecvTimeoutError::Timeout), Some(watch)) => {
                    let password =
                        watch.spec.secret.as_ref().map(|id| vault.get(id, watch.ciphertext.as_deref())).transpose();
                    let tags = password.and_then(|password| {
                        list_tags(&watch.spec, password).map_err(|error| crate::text::causes(&*error))
                    });
                    polled.insert(watch.key(), Instant::now());
                    deliver(watch, tags);
                }
                _ => return,
            }
        }
    })?;
    Ok(sender)
}

type Failure = Box<dyn std::error::Error>;

/// Reads a name as Docker does: without a host it is on Docker Hub.
fn tags_url(spec: &ArtifactWatch) -> Result<Url, Failure> {
    let hosted = spec.image.split_once('/').filter(|(host, _)| host.contains(['.', ':']) || *host == "localhost");
    let (host, name) = hosted.unwrap_or(("docker.io", &spec.image));
    let (host, folder) = if host == "docker.io" {
        ("registry-1.docker.io", if name.contains('/') { "" } else { "library/" })
    } else {
        (host, "")
    };
    Ok(Url::parse(&format!(
        "{}://{host}/v2/{folder}{name}/tags/list?n=100",
        if spec.insecure { "http" } else { "https" }
    ))?)
}

fn list_tags(spec: &ArtifactWatch, password: Option<String>) -> Result<Vec<String>, Failure> {
    let client =
        Client::builder().timeout(Duration::from_secs(20)).user_agent(concat!("belay/", env!("CARGO_PKG_VERSION")));
    let client = if spec.insecure { client.tls_certs_only([]) } else { client }.build()?;
    let with_login = |request: RequestBuilder| match &password {
        Some(password) => request.basic_auth(spec.user.as_deref().unwrap_or("token"), Some(password)),
        None => request,
    };
    let (mut url, mut tags, mut token) = (tags_url(spec)?, Vec::new(), None);
    for _ in 0..MOST_PAGES {
        let get =
            |token: &Option<String>| token.iter().fold(client.get(url.clone()), RequestBuilder::bearer_auth).send();
        let mut response = get(&token)?;
        if response.status() == StatusCode::UNAUTHORIZED {
            response = match token_url(&response, spec.insecure) {
                Some(realm) => {
                    let answer = json(with_login(client.get(realm)).send()?)?;
                    token = answer["token"].as_str().or(answer["access_token"].as_str()).map(str::to_owned);
                    get(&token)?
                }
                None => with_login(client.get(url.clone())).send()?,
            };
        }
        // An image that has never been pushed has no tags, and its first one is news.
        if response.status() == StatusCode::NOT_FOUND
            && tags.is_empty()
            && response
                .headers()
                .get(header::CONTENT_TYPE)
                .is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"))
        {
            return Ok(tags);
        }
        let link = response.headers().get(header::LINK).and_then(|link| {
            link.to_str().ok()?.split(',').find(|part| part.contains("next"))?.split(['<', '>']).nth(1)
        });
        let next = link.map(|link| url.join(link)).transpose()?;
        tags.extend(
            json(response)?["tags"].as_array().into_iter().flatten().filter_map(|tag| tag.as_str().map(str::to_owned)),
        );
        match next {
            Some(next) if next.origin() == url.origin() => url = next,
            Some(_) => return Err("the next page of tags is on another host".into()),
            None => return Ok(tags),
        }
    }
    Err(format!("it has more than {MOST_PAGES} pages of tags").into())
}

/// Reads `Bearer realm="...",service="...",scope="..."`.
fn token_url(response: &Response, insecure: bool) -> Option<Url> {
    let (scheme, parameters) = response.headers().get(header::WWW_AUTHENTICATE)?.to_str().ok()?.split_once(' ')?;
    let value = |name: &str| parameters.split_once(&format!("{name}=\""))?.1.split('"').next();
    let query = ["service", "scope"].into_iter().filter_map(|name| Some((name, value(name)?)));
    Url::parse_with_params(value("realm")?, query)
        .ok()
        .filter(|url| scheme.eq_ignore_ascii_case("bearer") && (insecure || url.scheme() == "https"))
}

fn json(response: Response) -> Result<serde_json::Value, Failure> {
    Ok(serde_json::from_reader(std::io::BufReader::new(response.error_for_status()?.take(LARGEST_ANSWER)))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pick(semver: Option<&str>, pattern: Option<&str>, seen: &str, new: &str) -> Option<String> {
        let (semver, pattern) = (semver.map(str::to_owned), pattern.map(str::to_owned));
        let interval = crate::time::Period(Duration::ZERO);
        let spec = ArtifactWatch {
            image: String::new(),
            semver,
            pattern,
            interval,
            user: None,
            secret: None,
            connector: None,
            insecure: false,
            rule: Default::default(),
        };
        let tags = |text: &str| matching(&spec, text.split(' ').map(str::to_owned).collect());
        newest(&spec, &tags(&format!("{seen} {new}")), &tags(seen)).cloned()
    }

    #[test]
    fn the_highest_new_tag_in_range_is_picked() {
        assert_eq!(
            pick(Some(">= 1.2 <2"), None, "1.2.0", "latest 1.9.0 v1.10 2.0.0 1.11.0-rc1").as_deref(),
            Some("v1.10")
        );
        assert_eq!(pick(Some("^1 || ^3"), None, "1.0.0", "2.0.0 3.1.0").as_deref(), Some("3.1.0"));
        assert_eq!(pick(Some("1.2"), None, "1.2.0", "1.3.0 1.2.1").as_deref(), Some("1.2.1"));
        assert_eq!(pick(Some("*"), None, "2.0.0", "1.9.1"), None);
        assert_eq!(pick(None, Some(r"main-\d+"), "main-11", "main-9 main-10 main-x").as_deref(), Some("main-10"));
    }
}
