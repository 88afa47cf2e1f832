//! Who is logged in to the dashboard.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Rejection, World};
use crate::base::snapshot::ObjectId;
use crate::base::time::Time;

/// It has no roles, because a login's roles follow its token or the daemon's current flags.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct LoginView {
    pub name: String,
    pub method: LoginMethod,
    pub groups: Vec<String>,
    pub expires_at: Time,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum LoginMethod {
    Token,
    Oidc,
}

impl World {
    /// Lists the logins that have not expired or been ended, by name. `is_valid` judges the token that one was made with.
    pub fn logins(&self, is_valid: impl Fn(ObjectId) -> bool) -> Result<Vec<LoginView>, Rejection> {
        let (_, logins) = self.store.keys()?;
        let mut views = Vec::new();
        for login in logins {
            if login.expires_at <= self.now || login.token.is_some_and(|token| !is_valid(token)) {
                continue;
            }
            views.push(LoginView {
                name: login.principal.name,
                method: if login.token.is_some() { LoginMethod::Token } else { LoginMethod::Oidc },
                groups: login.principal.groups,
                expires_at: login.expires_at,
            });
        }
        views.sort_by(|a, b| (&a.name, a.expires_at).cmp(&(&b.name, b.expires_at)));
        Ok(views)
    }
}
