//! The flags that say how people log in to the dashboard.

use std::time::Duration;

use clap::ValueEnum;

use super::parsers::{self, FlagError};
use crate::base::time::parse_duration;
use crate::system::access::Role;
use crate::ui::web::{Oidc, Settings};

#[derive(clap::Args)]
#[command(next_help_heading = "Logging in to the dashboard")]
pub struct LoginArgs {
    /// How long a login lasts
    #[arg(long, env = "BELAY_LOGIN_LIFETIME", value_name = "DURATION", default_value = "12h", value_parser = lifetime)]
    login_lifetime: Duration,
    /// The OpenID Connect provider's issuer URL; the client's secret is the secret `oidc-client-secret`
    #[arg(long, env = "BELAY_OIDC_ISSUER", value_name = "URL", requires_all = ["oidc_client_id", "oidc_role", "public_url"])]
    oidc_issuer: Option<reqwest::Url>,
    /// The client's id at that provider
    #[arg(long, env = "BELAY_OIDC_CLIENT_ID", value_name = "ID", requires = "oidc_issuer")]
    oidc_client_id: Option<String>,
    /// Gives a group's members a role (repeatable); `*` is everyone who can log in there
    #[arg(long, env = "BELAY_OIDC_ROLE", value_name = "GROUP=ROLE", value_delimiter = ',', value_parser = grant, requires = "oidc_issuer")]
    oidc_role: Vec<(String, Role)>,
    /// The claim that lists a person's groups; dots lead into nested ones
    #[arg(long, env = "BELAY_OIDC_GROUPS_CLAIM", value_name = "CLAIM", default_value = "groups")]
    oidc_groups_claim: String,
    /// The claim that names a person in votes and in the audit trail
    #[arg(long, env = "BELAY_OIDC_NAME_CLAIM", value_name = "CLAIM", default_value = "email")]
    oidc_name_claim: String,
    /// The scopes to ask for beside `openid` [default: email, profile, and groups if the provider has it]
    #[arg(long, env = "BELAY_OIDC_SCOPES", value_name = "SCOPE", value_delimiter = ',')]
    oidc_scopes: Vec<String>,
}

impl From<LoginArgs> for Settings {
    fn from(args: LoginArgs) -> Self {
        let oidc = match (args.oidc_issuer, args.oidc_client_id) {
            (Some(issuer), Some(client_id)) => Some(Oidc {
                issuer: issuer.into(),
                client_id,
                grants: args.oidc_role,
                groups_claim: args.oidc_groups_claim,
                name_claim: args.oidc_name_claim,
                scopes: args.oidc_scopes,
            }),
            _ => None,
        };
        Self { lifetime: args.login_lifetime, oidc }
    }
}

fn lifetime(text: &str) -> Result<Duration, FlagError> {
    parsers::at_least(Duration::from_secs(1), parse_duration(text)?)
}

/// Reads `GROUP=ROLE`. The group may itself contain `=`, as an LDAP name does.
fn grant(text: &str) -> Result<(String, Role), FlagError> {
    let (group, role) = match text.trim().rsplit_once('=') {
        Some((group, role)) if !group.is_empty() => (group, role),
        _ => return Err(FlagError::NotGroupAndRole),
    };
    let ignore_case = true;
    match Role::from_str(role, ignore_case) {
        Ok(Role::Delegate) | Err(_) => Err(FlagError::UnknownRole),
        Ok(role) => Ok((group.to_owned(), role)),
    }
}
