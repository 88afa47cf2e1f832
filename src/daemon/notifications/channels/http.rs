//! Posts a message to a chat, a pager, a Git host or a webhook.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::error::ComposeError;
use super::{Renderer, SendError, SendRequest, TIME_TO_ANSWER};
use crate::base::expr::{Template, text_of};
use crate::base::text::{redact, word};
use crate::daemon::notifications::content::{self, StatusSettings};
use crate::model::entities::{Channel, Http};
use crate::steps::http::{self, FillError, HttpCall, RequestError};
use crate::system::secrets::sign;

const PAGERDUTY: &str = "https://events.pagerduty.com";

/// How long to wait after a rate limit that does not say.
const RATE_LIMIT_PAUSE: Duration = Duration::from_secs(60);

/// The request that a service wants for one message.
#[derive(Default)]
struct Post {
    /// The address to post to, or `None` to use the address in the route's `to`.
    server: Option<String>,
    /// The segments that are added to the address's path.
    path: Vec<String>,
    headers: Vec<(&'static str, String)>,
    body: Value,
}

/// Posts one message, with the same client as an `http` step, so that a route's `headers` and options work alike.
pub(super) fn send(request: &SendRequest, renderer: &Renderer) -> Result<(), SendError> {
    let rule = &request.route.rule;
    let post = Composer { request, renderer, link: request.link() }.compose()?;
    // The client takes templates. Text that is final already is escaped, so that no expression in it is evaluated.
    let literal =
        |text: &str| Template::parse(&text.replace("${{", "$${{"), rule.at.clone()).map_err(ComposeError::ParseSetting);
    let url = match (&post.server, rule.to.first()) {
        (Some(server), _) => literal(server)?,
        (None, Some(address)) => address.clone(),
        (None, None) => return Err(ComposeError::NoAddress.into()),
    };
    let mut http = Http {
        method: Some(literal("POST")?),
        headers: rule.headers.clone(),
        options: rule.options.clone(),
        ..Http::get(url)
    };
    // A redirect would turn the request into a GET that succeeds, or take a token to another host.
    http.options.insert("disable_redirect".to_owned(), literal("true")?);

    let read = |_: &str| Err(RequestError::FileInNotification);
    let call = HttpCall { http: &http, scope: &renderer.scope, log: renderer, read: &read };
    let path: Vec<&str> = post.path.iter().map(String::as_str).collect();
    let prepared = call.request_under(&path).map_err(ComposeError::BuildRequest)?;
    let mut builder = prepared.builder.timeout(TIME_TO_ANSWER).json(&post.body);
    for (name, value) in post.headers {
        builder = builder.header(name, value);
    }
    let response = http::send(builder, renderer)?.response;
    judge(rule.uses, &response, SystemTime::now())
}

/// Puts a message into the form that its route's service wants.
struct Composer<'a> {
    request: &'a SendRequest,
    renderer: &'a Renderer,
    link: Option<String>,
}

impl Composer<'_> {
    fn compose(&self) -> Result<Post, ComposeError> {
        let summary = &self.request.message.summary;
        let link = self.link.as_deref();
        match self.request.route.rule.uses {
            Channel::Slack => Ok(Post { body: content::slack(summary, link), ..Post::default() }),
            Channel::Teams => Ok(Post { body: content::teams(summary, link), ..Post::default() }),
            Channel::Pagerduty => self.pagerduty(),
            host @ (Channel::Github | Channel::Gitlab | Channel::Gitea) => self.commit_status(host),
            Channel::Webhook | Channel::Email => self.webhook(),
        }
    }

    /// Renders one of the settings under the route's `with`.
    fn setting(&self, name: &str) -> Result<Option<String>, FillError> {
        self.renderer.render_optional(self.request.route.rule.with.get(name))
    }

    fn pagerduty(&self) -> Result<Post, ComposeError> {
        let key = self.setting("key")?.unwrap_or_default();
        let source = redact(&self.request.repository);
        let event = content::pagerduty(&self.request.message, &key, &source, self.link.as_deref());
        let server = match self.setting("url")? {
            Some(url) => url.trim_end_matches("/v2/enqueue").to_owned(),
            None => PAGERDUTY.to_owned(),
        };
        let path = event.path.iter().map(|part| (*part).to_owned()).collect();
        Ok(Post { server: Some(server), path, headers: Vec::new(), body: event.body })
    }

    /// Composes a status for the event's commit. An event without a commit, such as a test, uses the first branch's
    /// tip.
    fn commit_status(&self, host: Channel) -> Result<Post, ComposeError> {
        let message = &self.request.message;
        let commit = message.summary.commit.as_ref().or(self.request.tip.as_ref()).ok_or(ComposeError::NoCommit)?;
        let url = self.setting("url")?;
        let repo = self.setting("repo")?;
        let token = self.setting("token")?.unwrap_or_default();
        let remote = crate::daemon::git::remote_of(&self.request.repository);
        let settings = StatusSettings { url: url.as_deref(), repo: repo.as_deref() };
        let url = content::status_url(host, settings, remote.as_deref(), commit)?;
        let headers = match host {
            Channel::Gitlab => vec![("private-token", token)],
            Channel::Gitea => vec![("authorization", format!("token {token}"))],
            _ => {
                vec![("authorization", format!("Bearer {token}")), ("accept", "application/vnd.github+json".to_owned())]
            }
        };
        let prefix = self.setting("context")?.unwrap_or_else(|| "belay".to_owned());
        let body = content::commit_status(host, message, &prefix, self.link.as_deref());
        Ok(Post { server: Some(url.api), path: url.path, headers, body })
    }

    /// Composes belay's own JSON. If the route has a `secret`, the body is signed in the way that GitHub signs its
    /// hooks.
    fn webhook(&self) -> Result<Post, ComposeError> {
        let id = &self.request.id;
        let summary = &self.request.message.summary;
        let body = json!(content::Posted { id: id.clone(), url: self.link.clone(), summary: summary.clone() });
        let mut headers = vec![("x-belay-event", word(&summary.event)), ("idempotency-key", id.clone())];
        if let Some(secret) = self.setting("secret")? {
            let signature = sign(&secret, body.to_string().as_bytes());
            headers.push(("x-hub-signature-256", format!("sha256={signature}")));
        }
        Ok(Post { headers, body, ..Post::default() })
    }
}

/// Tells from a service's response whether the message has arrived, and if not, whether to try again.
fn judge(channel: Channel, response: &Value, now: SystemTime) -> Result<(), SendError> {
    let code = response["code"].as_u64().unwrap_or_default();
    let body = text_of(&response["body"]);
    let reason = format!("got status {code} {}", body.trim()).trim_end().to_owned();
    let retry_after = retry_after(response, now).or_else(|| rate_limit_reset(response, now));
    match code {
        // The older Teams connectors put their refusals in the body of a success.
        200 if channel == Channel::Teams && body.contains("returned HTTP error") => {
            Err(SendError::Temporary { reason, retry_after })
        }
        200..300 => Ok(()),
        // GitLab says this of a status that it has already.
        400 if channel == Channel::Gitlab && body.contains("Cannot transition status") => Ok(()),
        403 if retry_after.is_some() || body.contains("rate limit") => {
            Err(SendError::Temporary { reason, retry_after: retry_after.or(Some(RATE_LIMIT_PAUSE)) })
        }
        409 if channel == Channel::Gitlab => Err(SendError::Temporary { reason, retry_after }),
        408 | 425 | 429 | 500.. => Err(SendError::Temporary { reason, retry_after }),
        300..400 => Err(SendError::Permanent(format!(
            "got status {code}, and belay follows no redirect; give the final address"
        ))),
        _ => Err(SendError::Permanent(reason)),
    }
}

/// Reads `Retry-After`, which is a number of seconds or a date.
fn retry_after(response: &Value, now: SystemTime) -> Option<Duration> {
    let text = header(response, "retry-after")?;
    if let Ok(seconds) = text.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = httpdate::parse_http_date(text).ok()?;
    Some(date.duration_since(now).unwrap_or_default())
}

/// Returns how long it is until a spent rate limit, such as GitHub's, is reset.
fn rate_limit_reset(response: &Value, now: SystemTime) -> Option<Duration> {
    if header(response, "x-ratelimit-remaining") != Some("0") {
        return None;
    }
    let seconds = header(response, "x-ratelimit-reset")?.parse().ok()?;
    let reset = UNIX_EPOCH.checked_add(Duration::from_secs(seconds))?;
    Some(reset.duration_since(now).unwrap_or_default())
}

fn header<'a>(response: &'a Value, name: &str) -> Option<&'a str> {
    response["headers"][name].as_str().map(str::trim)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_are_read_as_each_service_documents_them() {
        let now = httpdate::parse_http_date("Mon, 01 Jan 2035 00:00:00 GMT").unwrap();
        let spent = json!({"x-ratelimit-remaining": "0", "x-ratelimit-reset": "2051222500"});
        let cases = [
            (Channel::Slack, 429, json!({"retry-after": "30"}), "", "later 30"),
            (Channel::Slack, 404, json!({}), "no_service", "never"),
            (Channel::Webhook, 503, json!({"retry-after": "Mon, 01 Jan 2035 00:02:00 GMT"}), "", "later 120"),
            (Channel::Webhook, 500, json!({"retry-after": "soon"}), "", "later"),
            (Channel::Webhook, 301, json!({}), "", "never"),
            (Channel::Teams, 202, json!({}), "", "sent"),
            (Channel::Teams, 200, json!({}), "Microsoft Teams endpoint returned HTTP error 429", "later"),
            (Channel::Github, 403, spent, "", "later 100"),
            (Channel::Github, 403, json!({}), "You have exceeded a secondary rate limit", "later 60"),
            (Channel::Github, 403, json!({}), "Resource not accessible", "never"),
            (Channel::Gitlab, 400, json!({}), "Cannot transition status via :run from :running", "sent"),
            (Channel::Gitlab, 409, json!({}), "", "later"),
        ];
        for (uses, code, headers, body, expected) in cases {
            let found = match judge(uses, &json!({"code": code, "headers": headers, "body": body}), now) {
                Ok(()) => "sent".to_owned(),
                Err(SendError::Permanent(_)) => "never".to_owned(),
                Err(SendError::Temporary { retry_after: None, .. }) => "later".to_owned(),
                Err(SendError::Temporary { retry_after: Some(wait), .. }) => format!("later {}", wait.as_secs()),
            };
            assert_eq!(found, expected, "{uses:?} {code} {body}");
        }
    }
}
