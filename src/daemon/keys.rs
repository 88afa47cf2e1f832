//! The tokens and logins that are valid. They are kept here so that checking one never waits for the writer.
//!
//! Hashes are what is compared, so the time that a check takes says nothing about any secret.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use super::clock::Clock;
use crate::base::snapshot::ObjectId;
use crate::base::sync::lock;
use crate::base::time::Time;
use crate::system::access::{self, ADMIN, Login, Principal, Role, Token};

const LINK_LIFETIME: Duration = Duration::from_secs(3600);
const MOST_LINKS: usize = 1000;

/// A copy of the stored tokens and logins, which the writer replaces after each change to them.
pub struct Keys {
    admin: ObjectId,
    pub clock: Clock,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    tokens: HashMap<ObjectId, Principal>,
    logins: HashMap<ObjectId, Login>,
    /// By the hash of their code. A restart forgets them.
    links: HashMap<ObjectId, LoginLink>,
}

/// A link that logs in once.
struct LoginLink {
    token: ObjectId,
    expires_at: Time,
}

impl Keys {
    pub(super) fn new(admin_token: &str, clock: Clock) -> Self {
        Self { admin: access::hash(admin_token), clock, known: Mutex::default() }
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        lock(&self.known)
    }

    /// Replaces the tokens and logins. Revoked tokens are dropped.
    pub(super) fn set(&self, tokens: Vec<Token>, logins: Vec<Login>) {
        let mut known = self.known();
        known.tokens = tokens
            .into_iter()
            .filter(|token| token.revoked_at.is_none())
            .map(|token| (token.hash, token.principal))
            .collect();
        known.logins = logins.into_iter().map(|login| (login.hash, login)).collect();
    }

    /// Returns the person or program whose token has this hash. A delegate's token has no holder here.
    pub fn holder(&self, token: ObjectId) -> Option<Principal> {
        if token == self.admin {
            return Some(Principal::new(ADMIN, Role::Admin));
        }
        self.known().tokens.get(&token).filter(|holder| !holder.is_delegate()).cloned()
    }

    /// Returns the delegate that has this token. A delegate's token opens nothing else, and no other token is a
    /// delegate's.
    pub fn delegate(&self, token: &str) -> Option<Principal> {
        self.known().tokens.get(&access::hash(token)).filter(|holder| holder.is_delegate()).cloned()
    }

    /// Returns the login that has this secret, unless it has expired. A login that was made with a token ends when that
    /// is revoked.
    pub fn logged_in(&self, secret: &str) -> Option<Login> {
        let mut login = self.known().logins.get(&access::hash(secret))?.clone();
        if login.expires_at <= self.clock.now() {
            return None;
        }
        if let Some(token) = login.token {
            login.principal = self.holder(token)?;
        }
        Some(login)
    }

    /// Returns the path of a link that logs in as a token, once.
    pub fn login_link(&self, token: &str) -> std::io::Result<String> {
        let token = access::hash(token);
        let code = access::new_secret()?;
        let now = self.clock.now();
        let mut known = self.known();
        known.links.retain(|_, link| link.expires_at > now);
        // At the limit, a token pushes out only its own links.
        if known.links.len() >= MOST_LINKS {
            known.links.retain(|_, link| link.token != token);
        }
        known.links.insert(access::hash(&code), LoginLink { token, expires_at: now.plus(LINK_LIFETIME) });
        Ok(format!("/login/once?code={code}"))
    }

    /// Uses up a link, and returns the hash of the token that it logs in as.
    pub fn spend_link(&self, code: &str) -> Option<ObjectId> {
        let link = self.known().links.remove(&access::hash(code))?;
        (link.expires_at > self.clock.now()).then_some(link.token)
    }
}
