//! Works out a person's name, groups and roles from what the provider says about them.

use serde_json::Value;

use super::Oidc;
use crate::base::text::printable;
use crate::system::access::{self, Principal};
use crate::system::rejection::{Rejection, RejectionCode};

pub const GROUP_OVERAGE: &str = "the provider sent no groups, as there are too many (a group overage)";
pub const GROUP_OVERAGE_HINT: &str = "an admin can have it send only the groups that are assigned to this \
                                      application, or use app roles with `--oidc-groups-claim roles`";

/// The claims of an ID token that has been verified.
pub struct Claims {
    json: Value,
}

impl Claims {
    pub fn new(json: Value) -> Self {
        Self { json }
    }

    pub fn lack_name_or_groups(&self, settings: &Oidc) -> bool {
        self.get(&settings.groups_claim).is_null() || self.get(&settings.name_claim).is_null()
    }

    /// Adds the claims that only the UserInfo endpoint gave, provided that it speaks of the same person.
    pub fn add_missing(&mut self, user_info: &Value) {
        if user_info["sub"] != self.json["sub"] {
            return;
        }
        let Some(claims) = self.json.as_object_mut() else { return };
        let Some(user_info) = user_info.as_object() else { return };
        for (name, value) in user_info {
            claims.entry(name).or_insert_with(|| value.clone());
        }
    }

    /// Returns the person, or says why they may not log in.
    pub fn principal(&self, settings: &Oidc) -> Result<Principal, Rejection> {
        let name = self.name(settings)?;
        let groups = self.groups(settings);
        let roles = settings.roles_of(&groups);
        if !roles.is_empty() {
            return Ok(Principal { name, roles, groups, environments: Vec::new(), tags: Vec::new() });
        }
        if self.are_groups_withheld(settings) {
            let message = format!("{name} cannot be given a role, because {GROUP_OVERAGE}");
            return Err(RejectionCode::Forbidden.because(message, GROUP_OVERAGE_HINT));
        }
        let groups = if groups.is_empty() { "no group".to_owned() } else { groups.join(", ") };
        Err(RejectionCode::Forbidden.because(
            format!("{name} has no role here, being in {groups}"),
            "an admin can give a group one with `--oidc-role`",
        ))
    }

    /// For someone in more than 200 groups, Microsoft Entra ID sends a pointer to its Graph API in place of the claim.
    pub fn are_groups_withheld(&self, settings: &Oidc) -> bool {
        let points_elsewhere = !self.json["_claim_names"][&settings.groups_claim].is_null();
        let is_flagged = settings.groups_claim == "groups" && !self.json["hasgroups"].is_null();
        self.get(&settings.groups_claim).is_null() && (points_elsewhere || is_flagged)
    }

    /// Votes are counted by name, so nobody may pick a name that is someone else's.
    fn name(&self, settings: &Oidc) -> Result<String, Rejection> {
        let email_verified = &self.json["email_verified"];
        let is_unverified = email_verified.as_bool() == Some(false) || email_verified.as_str() == Some("false");
        if settings.name_claim == "email" && is_unverified {
            return Err(
                RejectionCode::Forbidden.because("your e-mail address is not verified", "verify it with the provider")
            );
        }
        let name = printable(self.get(&settings.name_claim).as_str().unwrap_or_default());
        if name.is_empty() || access::is_reserved(&name) {
            return Err(RejectionCode::Forbidden.because(
                format!("the provider's claim `{}` is no name that belay can use", settings.name_claim),
                "an admin can choose another with `--oidc-name-claim`",
            ));
        }
        Ok(name)
    }

    fn groups(&self, settings: &Oidc) -> Vec<String> {
        match self.get(&settings.groups_claim) {
            Value::Array(groups) => groups.iter().filter_map(Value::as_str).map(str::to_owned).collect(),
            Value::String(only_group) => vec![only_group.clone()],
            _ => Vec::new(),
        }
    }

    /// Looks a claim up by its whole name, which may be a URL with dots, and then as a path such as `realm.roles`.
    fn get(&self, name: &str) -> &Value {
        if let Some(claim) = self.json.get(name) {
            return claim;
        }
        name.split('.').fold(&self.json, |parent, key| &parent[key])
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::system::access::Role;

    /// Returns the roles that the claims earn, or the message that refuses them.
    fn roles(claims: Value) -> Result<Vec<Role>, String> {
        let settings = Oidc {
            issuer: String::new(),
            client_id: String::new(),
            grants: vec![("ops".to_owned(), Role::Deployer), ("leads".to_owned(), Role::Approver)],
            groups_claim: "realm.roles".to_owned(),
            name_claim: "email".to_owned(),
            scopes: Vec::new(),
        };
        Claims::new(claims).principal(&settings).map(|who| who.roles).map_err(|rejection| rejection.message)
    }

    #[test]
    fn groups_give_roles() {
        let nested = json!({"email": "a@b.example", "realm": {"roles": ["leads", "ops"]}});
        assert_eq!(roles(nested), Ok(vec![Role::Deployer, Role::Approver]));

        let single = json!({"email": "a@b.example", "realm.roles": "ops"});
        assert_eq!(roles(single), Ok(vec![Role::Deployer]));

        let other_case = json!({"email": "a@b.example", "realm.roles": ["Ops"]});
        assert_eq!(roles(other_case).unwrap_err(), "a@b.example has no role here, being in Ops");
    }

    #[test]
    fn a_name_must_be_ones_own() {
        let unverified = json!({"email": "a@b.example", "email_verified": false, "realm.roles": "ops"});
        assert!(roles(unverified).unwrap_err().contains("not verified"));

        let reserved = json!({"email": "Admin", "realm.roles": "ops"});
        assert!(roles(reserved).unwrap_err().contains("no name"));
    }
}
