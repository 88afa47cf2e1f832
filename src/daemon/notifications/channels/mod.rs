//! Makes one try at sending one message. The daemon's outbox decides when, and how often.

mod http;
mod mail;

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use crate::base::expr::{Scope, Template};
use crate::daemon::notifications::content::Message;
use crate::model::entities::Channel;
use crate::model::plan::{Route, Routes};
use crate::steps::http::{Syntax, fill};
use crate::system::progress::Observer;
use crate::system::secrets::{Masker, SecretStore};

const TIME_TO_ANSWER: Duration = Duration::from_secs(30);

pub struct Parcel {
    /// The same on every try, so that a receiver can drop a repeat.
    pub id: String,
    pub message: Message,
    pub route: Route,
    pub routes: Arc<Routes>,
    pub secret_store: SecretStore,
    /// The dashboard's address, as people reach it.
    pub public_url: Option<String>,
    /// The watched repository, and the tip of its first branch.
    pub repository: String,
    pub tip: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Unsent {
    /// With how long the service has asked belay to wait.
    Later(String, Option<Duration>),
    Never(String),
}

/// What cannot be put together may be mended by a commit or a secret, so it is tried again.
impl From<String> for Unsent {
    fn from(why: String) -> Self {
        Self::Later(why, None)
    }
}

struct Courier<'a> {
    parcel: &'a Parcel,
    scope: Scope,
    link: Option<String>,
    secrets: RefCell<Vec<String>>,
}

impl Parcel {
    pub fn send(&self) -> Result<(), Unsent> {
        let mut scope = self.routes.scope(&self.route, &self.message.inputs);
        scope.reveal(Arc::new(self.secret_store.with(self.routes.secrets.clone())));
        let link = self.public_url.as_ref().map(|base| self.message.notice.link(base));
        let courier = Courier { parcel: self, scope, link, secrets: RefCell::default() };
        let sent = if self.route.rule.uses == Channel::Email { courier.mail() } else { courier.post() };
        let shown = |why: String| {
            crate::base::text::printable(&Masker::hide_in(&courier.secrets.borrow(), &why)).chars().take(300).collect()
        };
        sent.map_err(|unsent| match unsent {
            Unsent::Later(why, wait) => Unsent::Later(shown(why), wait),
            Unsent::Never(why) => Unsent::Never(shown(why)),
        })
    }
}

impl Courier<'_> {
    fn text(&self, template: Option<&Template>) -> Result<Option<String>, String> {
        template.map(|template| fill(template, &self.scope, Syntax::Plain, &|secret| self.hide(secret))).transpose()
    }
}

impl Observer for Courier<'_> {
    fn say(&self, _: &str) {}

    fn hide(&self, secret: &str) {
        self.secrets.borrow_mut().push(secret.to_owned());
    }

    fn is_stopped(&self) -> bool {
        false
    }
}
