//! Lists the API tokens and the dashboard's logins, without their hashes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::snapshot::ObjectId;
use crate::base::time::Time;
use crate::daemon::store::Store;
use crate::system::access::{Principal, Role, Token};
use crate::system::rejection::Rejection;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TokenView {
    pub name: String,
    pub roles: Vec<Role>,
    pub groups: Vec<String>,
    pub environments: Vec<String>,
    pub tags: Vec<String>,
    pub created_at: Time,
    pub revoked_at: Option<Time>,
}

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

impl From<Token> for TokenView {
    fn from(token: Token) -> Self {
        let Principal { name, roles, groups, environments, tags } = token.principal;
        Self { name, roles, groups, environments, tags, created_at: token.created_at, revoked_at: token.revoked_at }
    }
}

pub(super) fn tokens(store: &Store) -> Result<Vec<TokenView>, Rejection> {
    Ok(store.credentials().tokens()?.into_iter().map(TokenView::from).collect())
}

/// Lists the logins that have not expired or been ended, by name.
///
/// A login that was made with a token is listed only if `is_valid_token` holds for that token's hash.
pub fn logins(
    store: &Store,
    now: Time,
    is_valid_token: impl Fn(ObjectId) -> bool,
) -> Result<Vec<LoginView>, Rejection> {
    let mut views = Vec::new();
    for login in store.credentials().logins()? {
        if login.expires_at <= now {
            continue;
        }
        let method = match login.token {
            Some(token) if is_valid_token(token) => LoginMethod::Token,
            Some(_) => continue,
            None => LoginMethod::Oidc,
        };
        views.push(LoginView {
            name: login.principal.name,
            method,
            groups: login.principal.groups,
            expires_at: login.expires_at,
        });
    }
    views.sort_by(|a, b| (&a.name, a.expires_at).cmp(&(&b.name, b.expires_at)));
    Ok(views)
}
