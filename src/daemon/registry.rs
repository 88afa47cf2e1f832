//! Lists the tags of an image in an OCI registry, and picks the new one.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::{StatusCode, Url, header};

use crate::base::snapshot::ObjectId;
use crate::base::text::version_order;
use crate::model::entities::{ArtifactWatch, version_range, whole_match};
use crate::system::secrets::SecretStore;

const DOCKER_HUB: &str = "registry-1.docker.io";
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

/// Reads a tag as a version. The patch may be left out, and numbers may start with zeros, as in `2026.02.0`.
fn version(tag: &str) -> Option<semver::Version> {
    let tag = tag.strip_prefix(['v', 'V']).unwrap_or(tag);
    let (numbers, suffix) = tag.split_at(tag.find(['-', '+']).unwrap_or(tag.len()));
    let numbers = numbers.split('.').map(|number| number.parse().ok()).collect::<Option<Vec<u64>>>()?;
    match numbers[..] {
        [major, minor] => format!("{major}.{minor}.0{suffix}").parse().ok(),
        [major, minor, patch] => format!("{major}.{minor}.{patch}{suffix}").parse().ok(),
        _ => None,
    }
}

/// Tells whether belay 0.1 could read a tag as a version.
pub fn is_strict(tag: &str) -> bool {
    let tag = tag.strip_prefix('v').unwrap_or(tag);
    semver::Version::parse(tag).is_ok() || semver::Version::parse(&format!("{tag}.0")).is_ok()
}

pub fn is_higher(tag: &str, other: &str) -> bool {
    match (version(tag), version(other)) {
        (Some(tag), Some(other)) => tag > other,
        _ => version_order(tag) > version_order(other),
    }
}

/// Tells `2026.02.0.1` and `v7` from the names and hashes that most images are tagged with too.
fn looks_like_a_version(tag: &str) -> bool {
    let tag = tag.strip_prefix(['v', 'V']).unwrap_or(tag);
    let first = tag.split(['.', '-', '_']).next().unwrap_or_default();
    !first.is_empty() && first.bytes().all(|byte| byte.is_ascii_digit())
}

/// Returns the tags that fit the trigger, and those that only its `semver` keeps out although they look like versions.
pub fn sort_out(spec: &ArtifactWatch, tags: Vec<String>) -> (BTreeSet<String>, BTreeSet<String>) {
    let range = spec.semver.as_deref().and_then(version_range);
    let pattern = spec.pattern.as_deref().and_then(|pattern| whole_match(pattern).ok());
    let is_in_range = |tag: &String| {
        let Some(range) = &range else { return true };
        version(tag).is_some_and(|version| range.iter().any(|part| part.matches(&version)))
    };
    let wanted = tags.into_iter().filter(|tag| pattern.as_ref().is_none_or(|pattern| pattern.is_match(tag)));
    let (fit, mut unfit): (BTreeSet<_>, BTreeSet<_>) = wanted.partition(is_in_range);
    unfit.retain(|tag| looks_like_a_version(tag));
    (fit, unfit)
}

pub fn why_unfit(spec: &ArtifactWatch, tag: &str) -> String {
    let range = spec.semver.as_deref().unwrap_or_default();
    match version(tag) {
        None => "`semver` takes two or three numbers, as in 1.2.3; use `pattern` for other tags".to_owned(),
        Some(version) if !version.pre.is_empty() => format!("it is a pre-release that the range `{range}` leaves out"),
        Some(_) => format!("it is outside the range `{range}`"),
    }
}

/// Splits a tag into the text before its first digit and the numbers that follow: `main-` and 12 for `main-12-3f2a9c1`.
fn numbering(tag: &str) -> (&str, Vec<u64>) {
    let (prefix, rest) = tag.split_at(tag.find(|c: char| c.is_ascii_digit()).unwrap_or(tag.len()));
    (prefix, rest.split(['.', '-', '_']).map_while(|word| word.parse().ok()).collect())
}

/// Tells whether a tag's number is below that of one seen before. Only tags that are all numbered in the same way
/// have an order: a few commit hashes are all digits by chance, but their neighbours are not.
fn is_outdated(tag: &str, tags: &BTreeSet<String>, seen: &BTreeSet<String>) -> bool {
    let (prefix, numbers) = numbering(tag);
    let mut shared = numbers.len();
    for (other_prefix, other_numbers) in tags.iter().map(|other| numbering(other)) {
        if other_prefix != prefix {
            return false;
        }
        shared = shared.min(other_numbers.len());
    }
    tags.intersection(seen).any(|known| numbering(known).1[..shared] > numbers[..shared])
}

/// Picks the highest tag that has not been seen. A patch to an older version, or a build that ends late, is not news.
pub fn newest<'a>(spec: &ArtifactWatch, tags: &'a BTreeSet<String>, seen: &BTreeSet<String>) -> Option<&'a String> {
    let unseen = tags.iter().filter(|tag| !seen.contains(*tag));
    if spec.semver.is_none() {
        return unseen.max_by_key(|tag| version_order(tag)).filter(|tag| !is_outdated(tag, tags, seen));
    }
    let highest_known = tags.intersection(seen).filter_map(|tag| version(tag)).max();
    unseen.max_by_key(|tag| version(tag)).filter(|tag| version(tag) > highest_known)
}

/// Starts a thread that polls the watches last sent to it, and hands each answer to `deliver`.
pub fn poll(
    secret_store: SecretStore,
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
                    let password = watch
                        .spec
                        .secret
                        .as_ref()
                        .map(|id| secret_store.get(id, watch.ciphertext.as_deref()))
                        .transpose();
                    let tags = password.and_then(|password| {
                        list_tags(&watch.spec, password).map_err(|error| crate::base::text::causes(&*error))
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
fn host_and_repository(spec: &ArtifactWatch) -> (&str, String) {
    let hosted = spec.image.split_once('/').filter(|(host, _)| host.contains(['.', ':']) || *host == "localhost");
    let (host, name) = hosted.unwrap_or(("docker.io", &spec.image));
    match host {
        "docker.io" if name.contains('/') => (DOCKER_HUB, name.to_owned()),
        "docker.io" => (DOCKER_HUB, format!("library/{name}")),
        _ => (host, name.to_owned()),
    }
}

fn list_tags(spec: &ArtifactWatch, password: Option<String>) -> Result<Vec<String>, Failure> {
    let client =
        Client::builder().timeout(Duration::from_secs(20)).user_agent(concat!("belay/", env!("CARGO_PKG_VERSION")));
    let client = if spec.insecure { client.tls_certs_only([]) } else { client }.build()?;
    let with_login = |request: RequestBuilder| match &password {
        Some(password) => request.basic_auth(spec.user.as_deref().unwrap_or("token"), Some(password)),
        None => request,
    };
    let (host, repository) = host_and_repository(spec);
    let scheme = if spec.insecure { "http" } else { "https" };
    let mut url = Url::parse(&format!("{scheme}://{host}/v2/{repository}/tags/list?n=100"))?;
    let mut tags = Vec::new();
    let mut token = None;
    for _ in 0..MOST_PAGES {
        let get =
            |token: &Option<String>| token.iter().fold(client.get(url.clone()), RequestBuilder::bearer_auth).send();
        let mut response = get(&token)?;
        if response.status() == StatusCode::UNAUTHORIZED {
            let challenges = response.headers().get_all(header::WWW_AUTHENTICATE).iter();
            let mut challenges = challenges.filter_map(|challenge| challenge.to_str().ok());
            response = match challenges.find_map(|challenge| token_url(challenge, &repository, spec.insecure)) {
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

/// Returns where to ask for a token, if a `WWW-Authenticate` header has a `Bearer` challenge.
fn token_url(challenges: &str, repository: &str, insecure: bool) -> Option<Url> {
    let mut parameters = bearer_parameters(challenges);
    parameters.retain(|_, value| !value.is_empty());
    // A token that is asked for without a scope may do nothing.
    parameters.entry("scope".to_owned()).or_insert_with(|| format!("repository:{repository}:pull"));
    let query = ["service", "scope"].into_iter().filter_map(|name| Some((name, parameters.get(name)?)));
    let url = Url::parse_with_params(parameters.get("realm")?, query).ok()?;
    (insecure || url.scheme() == "https").then_some(url)
}

/// A header may hold several challenges, such as `Basic realm="a", Bearer realm=b, service="c"`.
fn bearer_parameters(challenges: &str) -> HashMap<String, String> {
    let mut parameters = HashMap::new();
    let mut is_bearer = false;
    for item in unquoted_items(challenges) {
        let (words, value) = item.split_once('=').unwrap_or((&item, ""));
        let words = words.to_lowercase();
        let name = match Vec::from_iter(words.split_whitespace())[..] {
            [scheme, name] => {
                is_bearer = scheme == "bearer";
                name
            }
            [name] => name,
            _ => continue,
        };
        if is_bearer {
            parameters.insert(name.to_owned(), value.trim().to_owned());
        }
    }
    parameters
}

/// Splits a header at the commas outside quotes, and takes the quotes away.
fn unquoted_items(header: &str) -> Vec<String> {
    let mut items = Vec::new();
    let mut item = String::new();
    let mut is_quoted = false;
    let mut characters = header.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => is_quoted = !is_quoted,
            '\\' if is_quoted => item.extend(characters.next()),
            ',' if !is_quoted => items.push(std::mem::take(&mut item)),
            other => item.push(other),
        }
    }
    items.push(item);
    items
}

fn json(response: Response) -> Result<serde_json::Value, Failure> {
    Ok(serde_json::from_reader(std::io::BufReader::new(response.error_for_status()?.take(LARGEST_ANSWER)))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pick(semver: Option<&str>, pattern: Option<&str>, seen: &str, new: &str) -> Option<String> {
        let (semver, pattern) = (semver.map(str::to_owned), pattern.map(str::to_owned));
        let interval = crate::base::time::Period(Duration::ZERO);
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
        let tags = |text: &str| sort_out(&spec, text.split(' ').map(str::to_owned).collect()).0;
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
        assert_eq!(pick(None, Some(r"main-\d+"), "main-8", "main-9 main-10 main-x").as_deref(), Some("main-10"));
        assert_eq!(pick(Some("*"), None, "2025.11.1", "2026.02.0 2026.1.9").as_deref(), Some("2026.02.0"));
        assert_eq!(pick(Some("^24"), None, "24.04", "V24.10 24.4.1.1 20260201").as_deref(), Some("V24.10"));
    }

    #[test]
    fn under_a_pattern_a_lower_number_is_old_news_and_hashes_have_no_order() {
        let picked = |seen, new| pick(None, Some(".*"), seen, new);
        assert_eq!(picked("main-11", "main-10"), None);
        assert_eq!(picked("1.3.0-alpine", "1.2.9-alpine"), None);
        assert_eq!(picked("main-9-1234567 main-11-3f2a9c1", "main-10-ffe01b2"), None);
        assert!(picked("main-9-3f2a9c1 main-11-9234567", "main-11-1234567").is_some());
        assert!(picked("sha-9234567 sha-3f2a9c1", "sha-1234567").is_some());
        assert!(picked("ffe01b2", "abc1234").is_some());
    }

    #[test]
    fn a_challenge_is_read_with_or_without_quotes_and_a_scope() {
        let asked = |challenge| token_url(challenge, "shop/api", false).map(String::from);
        let usual = "https://auth.example/t?service=hub&scope=repository%3Ashop%2Fapi%3Apull";
        for challenge in [
            r#"Bearer realm="https://auth.example/t",service="hub",scope="repository:shop/api:pull""#,
            r#"Bearer realm="https://auth.example/t",service="hub",scope="""#,
            "bearer Realm=https://auth.example/t, service = hub",
            r#"Basic realm="a, Bearer b", Bearer service="h\ub",realm="https://auth.example/t", Other service=x"#,
        ] {
            assert_eq!(asked(challenge).as_deref(), Some(usual), "{challenge}");
        }
        let wider = asked(r#"Bearer realm="https://auth.example/t",scope="repository:a:pull,push""#);
        assert_eq!(wider.unwrap(), "https://auth.example/t?scope=repository%3Aa%3Apull%2Cpush");
        assert_eq!(asked(r#"Basic realm="https://auth.example/t""#), None);
        assert_eq!(asked("Bearer realm=http://auth.example/t"), None);
    }
}
