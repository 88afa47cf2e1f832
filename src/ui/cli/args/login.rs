//! How people log in to the dashboard: the flags of `serve`, and `belay dashboard`.

use std::time::Duration;

use clap::ValueEnum;

use crate::base::time::parse_duration;
use crate::system::access::Role;
use crate::ui::cli::client::Connection;
use crate::ui::cli::output::say;
use crate::ui::cli::{Failure, Outcome};
use crate::ui::web::{Oidc, Settings};

#[derive(clap::Args)]
#[command(next_help_heading = "Logging in to the dashboard")]
pub struct Logins {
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

fn lifetime(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?).filter(|length| length.as_secs() > 0).ok_or_else(|| "it must be at least 1s".to_owned())
}

fn grant(text: &str) -> Result<(String, Role), String> {
    let (group, role) = text
        .trim()
        .rsplit_once('=')
        .filter(|(group, _)| !group.is_empty())
        .ok_or("write it as GROUP=ROLE, such as ops=deployer")?;
    Ok((
        group.to_owned(),
        Role::from_str(role, true)
            .ok()
            .filter(|role| *role != Role::Delegate)
            .ok_or("the roles are viewer, deployer, approver and admin")?,
    ))
}

impl From<Logins> for Settings {
    fn from(flags: Logins) -> Self {
        let oidc = flags.oidc_issuer.zip(flags.oidc_client_id).map(|(issuer, client_id)| Oidc {
            issuer: issuer.into(),
            client_id,
            grants: flags.oidc_role,
            groups_claim: flags.oidc_groups_claim,
            name_claim: flags.oidc_name_claim,
            scopes: flags.oidc_scopes,
        });
        Self { lifetime: flags.login_lifetime, oidc }
    }
}

#[derive(clap::Args)]
pub struct Dashboard {
    #[command(flatten)]
    connection: Connection,
}

impl Dashboard {
    pub fn run(self) -> Outcome {
        say!("{}", self.connection.open()?.login_link()?).map_err(Failure::from)
    }
}
