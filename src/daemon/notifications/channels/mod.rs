//! Makes one try at sending one message. The outbox decides when, and how often.

mod error;
mod http;
mod mail;

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

pub use self::error::SendError;
use crate::base::expr::{Scope, Template};
use crate::base::text::printable;
use crate::daemon::notifications::content::Message;
use crate::model::entities::Channel;
use crate::model::plan::{Route, Routes};
use crate::steps::http::{FillError, Syntax, fill};
use crate::system::progress::Observer;
use crate::system::secrets::{Masker, SecretStore};

const TIME_TO_ANSWER: Duration = Duration::from_secs(30);
const LONGEST_REASON: usize = 300;

/// A message, with all that a thread needs to send it.
pub struct SendRequest {
    /// The same on every try, so that a receiver can drop a repeat.
    pub id: String,
    pub message: Message,
    pub route: Route,
    /// Supplies what all routes share: the mail server, the variables and the repository's secrets.
    pub routes: Arc<Routes>,
    pub secret_store: SecretStore,
    /// The dashboard's address, as people reach it.
    pub public_url: Option<String>,
    /// The watched repository's address.
    pub repository: String,
    /// The commit at the tip of the first branch.
    pub tip: Option<String>,
}

impl SendRequest {
    /// Makes one try. The reason for a failure has no secret in it.
    pub fn send(&self) -> Result<(), SendError> {
        let mut scope = self.routes.scope(&self.route, &self.message.inputs);
        scope.set_secrets(Arc::new(self.secret_store.with(self.routes.secrets.clone())));
        let renderer = Renderer { scope, secrets: RefCell::default() };
        let mut result = if self.route.rule.uses == Channel::Email {
            mail::send(self, &renderer)
        } else {
            http::send(self, &renderer)
        };
        if let Err(SendError::Temporary { reason, .. } | SendError::Permanent(reason)) = &mut result {
            *reason = printable(&renderer.mask(reason)).chars().take(LONGEST_REASON).collect();
        }
        result
    }

    /// Returns the message's page in the dashboard, if the dashboard's address is known.
    fn link(&self) -> Option<String> {
        self.public_url.as_ref().map(|base| self.message.summary.link(base))
    }
}

/// Renders a route's settings, and remembers the secrets in them so that an error can be masked.
struct Renderer {
    scope: Scope,
    /// The values of the secrets that have been rendered so far.
    secrets: RefCell<Vec<String>>,
}

impl Renderer {
    fn render(&self, template: &Template) -> Result<String, FillError> {
        fill(template, &self.scope, Syntax::Plain, &|secret| self.hide(secret))
    }

    fn render_optional(&self, template: Option<&Template>) -> Result<Option<String>, FillError> {
        template.map(|template| self.render(template)).transpose()
    }

    fn mask(&self, text: &str) -> String {
        Masker::hide_in(&self.secrets.borrow(), text)
    }
}

/// A notification has no log and cannot be cancelled. This only gathers the secrets to mask in its errors.
impl Observer for Renderer {
    fn say(&self, _: &str) {}

    fn hide(&self, secret: &str) {
        self.secrets.borrow_mut().push(secret.to_owned());
    }

    fn is_stopped(&self) -> bool {
        false
    }
}
