//! Decides which redirects a request follows.

use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{Method, StatusCode, Url};

use crate::model::entities::Http;

const MAX_REDIRECTS: usize = 10;

pub(super) struct RedirectRules {
    first_url: Url,
    is_post: bool,
    /// Any header or body may hold a secret, which is meant for one host.
    may_carry_secrets: bool,
}

impl RedirectRules {
    pub fn new(http: &Http, method: &Method, url: &Url) -> Self {
        let may_carry_secrets = http.headers.is_some() || http.body.is_some() || http.options.contains_key("body_file");
        Self { first_url: url.clone(), is_post: method == Method::POST, may_carry_secrets }
    }

    pub fn into_policy(self) -> Policy {
        Policy::custom(move |redirect| self.decide(redirect))
    }

    fn decide(&self, redirect: Attempt) -> Action {
        let count = redirect.previous().len();
        if count > MAX_REDIRECTS {
            return redirect.error("there are more than 10 redirects");
        }
        if self.may_carry_secrets && !self.is_same_site(redirect.url()) {
            return redirect.error("belay takes no headers or body to another host; ask that host itself");
        }
        // The POST would become a GET that succeeds, and nothing would have been done.
        if count == 1 && self.is_post && has_moved(redirect.status(), &self.first_url, redirect.url()) {
            return redirect
                .error("this address has moved, and did not take the POST; give the one that it redirects to");
        }
        redirect.follow()
    }

    /// An upgrade to HTTPS on the same host counts as the same site.
    fn is_same_site(&self, url: &Url) -> bool {
        let is_upgrade = url.host() == self.first_url.host() && url.scheme() == "https" && url.port().is_none();
        is_upgrade || url.origin() == self.first_url.origin()
    }
}

/// Tells a redirect that corrects an address from a redirect that points to the result of a POST.
fn has_moved(status: StatusCode, from: &Url, to: &Url) -> bool {
    let is_same_path = from.path().trim_end_matches('/') == to.path().trim_end_matches('/');
    let is_spelled_differently = from.origin() != to.origin() || from.path() != to.path();
    match status {
        StatusCode::MOVED_PERMANENTLY => true,
        StatusCode::FOUND => is_same_path && is_spelled_differently,
        _ => false,
    }
}
