//! Who is asking, and what they may do.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::snapshot::ObjectId;
use crate::base::time::Time;

/// The name of the admin token that the daemon keeps in its state folder.
pub const ADMIN: &str = "admin";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// Reads
    Viewer,
    /// Starts, cancels, pauses, rolls back and freezes
    Deployer,
    /// Approves and rejects
    Approver,
    /// Does everything
    Admin,
    /// Runs steps as `belay delegate`, and nothing else
    Delegate,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Principal {
    pub name: String,
    pub roles: Vec<Role>,
    #[serde(default)]
    pub groups: Vec<String>,
    /// Empty for every environment.
    #[serde(default)]
    pub environments: Vec<String>,
    /// The tags that a delegate may have; empty for any.
    #[serde(default)]
    pub tags: Vec<String>,
}

/// An API token as it is stored, without its secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Token {
    pub principal: Principal,
    /// Tokens are long and random, so a plain hash is enough.
    pub hash: ObjectId,
    pub created_at: Time,
    pub revoked_at: Option<Time>,
}

/// A browser's login. The browser's cookie holds a secret, and `hash` is that secret's hash.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Login {
    pub hash: ObjectId,
    pub principal: Principal,
    /// The hash of the token that the person logged in with. `None` for an OIDC login.
    pub token: Option<ObjectId>,
    pub expires_at: Time,
    /// The OIDC provider that vouched for the person. Release 0.1 did not record that.
    #[serde(default)]
    pub issuer: Option<String>,
    /// Whether the provider left the person's groups out, because there were too many.
    #[serde(default)]
    pub are_groups_withheld: bool,
}

/// Tells whether the audit trail uses a name for something other than a person.
pub fn is_reserved(name: &str) -> bool {
    [ADMIN, "belay", "webhook"].iter().any(|reserved| name.eq_ignore_ascii_case(reserved))
}

impl Principal {
    pub fn new(name: &str, role: Role) -> Self {
        Self {
            name: name.to_owned(),
            roles: vec![role],
            groups: Vec::new(),
            environments: Vec::new(),
            tags: Vec::new(),
        }
    }

    pub fn is_delegate(&self) -> bool {
        self.roles.contains(&Role::Delegate)
    }

    /// Everyone is a viewer, and an admin has every role.
    pub fn has(&self, role: Role) -> bool {
        role == Role::Viewer || self.roles.contains(&role) || self.roles.contains(&Role::Admin)
    }

    /// Tells whether this principal may see and act on an environment.
    ///
    /// `None` stands for what is in no one environment, such as the audit trail. A limited token cannot reach that.
    pub fn reaches(&self, environment: Option<&str>) -> bool {
        if self.environments.is_empty() {
            return true;
        }
        let Some(environment) = environment else { return false };
        self.environments.iter().any(|allowed| allowed == environment)
    }
}

/// Makes the secret of a new API token.
pub fn new_token() -> std::io::Result<String> {
    Ok(format!("belay_{}", new_secret()?))
}

/// Returns 32 random bytes in hexadecimal.
pub fn new_secret() -> std::io::Result<String> {
    let mut random = [0; 32];
    getrandom::fill(&mut random).map_err(|error| std::io::Error::other(error.to_string()))?;
    Ok(ObjectId::from_bytes(&random).to_string())
}

/// Hashes the secret of a token or a login, for storing it or looking it up.
pub fn hash(token: &str) -> ObjectId {
    ObjectId::sha256(token.as_bytes())
}
