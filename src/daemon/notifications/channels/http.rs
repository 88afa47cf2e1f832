//! Posts a message to a chat, a pager, a Git host or a webhook.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::{Courier, TIME_TO_ANSWER, Unsent};
use crate::base::expr::{Template, text_of};
use crate::base::text::word;
use crate::daemon::notifications::content;
use crate::model::entities::{Channel, Http};
use crate::steps::http::Maker;

const PAGERDUTY: &str = "https://events.pagerduty.com";

#[derive(Default)]
struct Post {
    /// `None` for the route's own address.
    server: Option<String>,
    path: Vec<String>,
    headers: Vec<(&'static str, String)>,
    body: Value,
}

impl Courier<'_> {
    pub fn post(&self) -> Result<(), Unsent> {
        let (rule, Post { server, path, headers, body }) = (&self.parcel.route.rule, self.compose()?);
        let literal = |text: &str| {
            Template::parse(&text.replace("${{", "$${{"), rule.at.clone()).map_err(|error| error.explain())
        };
        let url = server
            .as_deref()
            .map(literal)
            .or(rule.to.first().cloned().map(Ok))
            .ok_or_else(|| "it has no address".to_owned())??;
        let mut http = Http {
            method: Some(literal("POST")?),
            headers: rule.headers.clone(),
            options: rule.options.clone(),
            ..Http::get(url)
        };
        // A redirect would turn the request into a GET that succeeds, or take a token to another host.
        http.options.insert("disable_redirect".to_owned(), literal("true")?);
        let read = |_: &str| Err("a notification takes a certificate's text, and no file".to_owned());
        let maker = Maker { http: &http, scope: &self.scope, log: self, read: &read };
        let request = maker.request_under(&Vec::from_iter(path.iter().map(String::as_str)))?.0.timeout(TIME_TO_ANSWER);
        let request =
            headers.into_iter().fold(request.json(&body), |request, (name, value)| request.header(name, value));
        judge(rule.uses, &maker.exchange(request).map_err(|fault| fault.to_string())?.0, SystemTime::now())
    }

    fn compose(&self) -> Result<Post, String> {
        let (parcel, link) = (self.parcel, self.link.as_deref());
        let (uses, notice) = (parcel.route.rule.uses, &parcel.message.notice);
        let setting = |name: &str| self.text(parcel.route.rule.with.get(name));
        Ok(match uses {
            Channel::Slack => Post { body: content::slack(notice, link), ..Post::default() },
            Channel::Teams => Post { body: content::teams(notice, link), ..Post::default() },
            Channel::Pagerduty => {
                let (path, body) = content::pagerduty(
                    &parcel.message,
                    &setting("key")?.unwrap_or_default(),
                    &crate::base::text::redact(&parcel.repository),
                    link,
                );
                let server =
                    setting("url")?.map_or(PAGERDUTY.to_owned(), |url| url.trim_end_matches("/v2/enqueue").to_owned());
                Post {
                    server: Some(server),
                    path: path.iter().map(|part| (*part).to_owned()).collect(),
                    headers: Vec::new(),
                    body,
                }
            }
            Channel::Github | Channel::Gitlab | Channel::Gitea => {
                let commit = notice.commit.as_ref().or(parcel.tip.as_ref()).ok_or("there is no commit yet")?;
                let (url, repo, token) = (setting("url")?, setting("repo")?, setting("token")?.unwrap_or_default());
                let remote = crate::daemon::git::remote_of(&parcel.repository);
                let (server, path) =
                    content::status_url(uses, (url.as_deref(), repo.as_deref()), remote.as_deref(), commit)?;
                let headers = match uses {
                    Channel::Gitlab => vec![("private-token", token)],
                    Channel::Gitea => vec![("authorization", format!("token {token}"))],
                    _ => vec![
                        ("authorization", format!("Bearer {token}")),
                        ("accept", "application/vnd.github+json".to_owned()),
                    ],
                };
                let prefix = setting("context")?.unwrap_or_else(|| "belay".to_owned());
                Post {
                    server: Some(server),
                    path,
                    headers,
                    body: content::commit_status(uses, &parcel.message, &prefix, link),
                }
            }
            Channel::Webhook | Channel::Email => {
                let body =
                    json!(content::Posted { id: parcel.id.clone(), url: self.link.clone(), notice: notice.clone() });
                let mut headers = vec![("x-belay-event", word(&notice.event)), ("idempotency-key", parcel.id.clone())];
                let signature =
                    setting("secret")?.map(|secret| crate::system::secrets::sign(&secret, body.to_string().as_bytes()));
                headers.extend(signature.map(|hex| ("x-hub-signature-256", format!("sha256={hex}"))));
                Post { headers, body, ..Post::default() }
            }
        })
    }
}

fn judge(uses: Channel, response: &Value, now: SystemTime) -> Result<(), Unsent> {
    let (code, body) = (response["code"].as_u64().unwrap_or_default(), text_of(&response["body"]));
    let header = |name: &str| response["headers"][name].as_str().map(str::trim);
    let until = |time: SystemTime| time.duration_since(now).unwrap_or_default();
    let asked = header("retry-after").and_then(|text| {
        text.parse().map(Duration::from_secs).ok().or_else(|| httpdate::parse_http_date(text).map(until).ok())
    });
    let reset = header("x-ratelimit-reset").filter(|_| header("x-ratelimit-remaining") == Some("0"));
    let reset = reset.and_then(|seconds| UNIX_EPOCH.checked_add(Duration::from_secs(seconds.parse().ok()?))).map(until);
    let (why, wait) = (format!("got status {code} {}", body.trim()).trim_end().to_owned(), asked.or(reset));
    match code {
        // The older Teams connectors put their refusals in the body of a success.
        200 if uses == Channel::Teams && body.contains("returned HTTP error") => Err(Unsent::Later(why, wait)),
        200..300 => Ok(()),
        // GitLab says this of a status that it has already.
        400 if uses == Channel::Gitlab && body.contains("Cannot transition status") => Ok(()),
        403 if wait.is_some() || body.contains("rate limit") => {
            Err(Unsent::Later(why, wait.or(Some(Duration::from_secs(60)))))
        }
        409 if uses == Channel::Gitlab => Err(Unsent::Later(why, wait)),
        408 | 425 | 429 | 500.. => Err(Unsent::Later(why, wait)),
        300..400 => {
            Err(Unsent::Never(format!("got status {code}, and belay follows no redirect; give the final address")))
        }
        _ => Err(Unsent::Never(why)),
    }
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
                Err(Unsent::Never(_)) => "never".to_owned(),
                Err(Unsent::Later(_, wait)) => {
                    wait.map_or("later".to_owned(), |wait| format!("later {}", wait.as_secs()))
                }
            };
            assert_eq!(found, expected, "{uses:?} {code} {body}");
        }
    }
}
