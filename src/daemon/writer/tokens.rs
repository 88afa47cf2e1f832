//! Making and revoking API tokens and logins.

use std::collections::BTreeSet;

use super::core::Core;
use super::requests::Acted;
use crate::base::snapshot::ObjectId;
use crate::base::text::count;
use crate::daemon::queries::within_reach;
use crate::daemon::queries::{Rejection, RejectionCode};
use crate::daemon::store::StoreError;
use crate::engine::{Event, Run};
use crate::model::catalog::TargetFilter;
use crate::system::access::Login;
use crate::system::access::{self, ADMIN, Principal, Token};

impl Core {
    pub fn create_token(&mut self, mut principal: Principal, who: &Principal) -> Result<Acted, Rejection> {
        within_reach(who, [None])?;
        principal.environments = self
            .known_scope(TargetFilter { environments: principal.environments, ..TargetFilter::default() })?
            .environments;
        let name = principal.name.clone();
        if !name.starts_with(char::is_alphanumeric)
            || name.len() > 128
            || !name.chars().all(|c| c.is_alphanumeric() || "_-.@+".contains(c))
            || principal.roles.is_empty()
        {
            return Err(RejectionCode::Invalid.because(
                "a token needs a role, and a name of letters, digits and `_-.@+`",
                "try `belay token create ci --role deployer`",
            ));
        }
        if principal.is_delegate() && principal.roles.len() > 1
            || !principal.is_delegate() && !principal.tags.is_empty()
        {
            let hint = "try `belay token create edge --role delegate --tag eu`";
            return Err(
                RejectionCode::Invalid.because("a delegate's token has no other role, and only it has tags", hint)
            );
        }
        // Votes are counted by name, so each name is one person or program.
        let is_taken = |token: &Token| token.revoked_at.is_none() && token.principal.name.eq_ignore_ascii_case(&name);
        if access::is_reserved(&name) || self.world.store.tokens()?.iter().any(is_taken) {
            return Err(RejectionCode::Conflict
                .because(format!("the name `{name}` is taken"), "choose another, or revoke that token first"));
        }
        let secret = access::new_token().map_err(crate::daemon::store::StoreError::from)?;
        self.audit(&who.name, "create-token", serde_json::json!(principal).to_string());
        self.world.store.save_token(&Token {
            principal,
            hash: access::hash(&secret),
            created_at: self.world.now,
            revoked_at: None,
        })?;
        self.batch.tokens_changed = true;
        Ok(Acted {
            token: Some(secret),
            ..Acted::new([], [format!("created the token `{name}`; it is not shown again")])
        })
    }

    pub fn log_in(&mut self, login: &Login) -> Result<(), StoreError> {
        let means = if login.token.is_some() {
            "with a token".to_owned()
        } else {
            format!("through OIDC: {}", serde_json::json!(login.principal))
        };
        self.audit(&login.principal.name, "login", means);
        self.batch.tokens_changed = true;
        self.world.store.add_login(login, self.world.now)
    }

    pub fn log_out(&mut self, hash: ObjectId) -> Result<(), StoreError> {
        self.batch.tokens_changed = true;
        self.world.store.remove_login(hash)
    }

    /// Revokes the token of that name, and ends the OIDC logins of the person of that name.
    pub fn revoke_token(&mut self, name: &str, who: &Principal) -> Result<Acted, Rejection> {
        within_reach(who, [None])?;
        let (tokens, mut logins) = self.world.store.keys()?;
        let token = tokens.into_iter().find(|token| token.revoked_at.is_none() && token.principal.name == name);
        logins.retain(|login| {
            login.token.is_none()
                && login.expires_at > self.world.now
                && login.principal.name.eq_ignore_ascii_case(name)
        });
        if token.is_none() && logins.is_empty() {
            let hint = if name == ADMIN {
                "delete the file `token` in the state folder, and restart"
            } else {
                "`belay token list` shows the tokens, and `belay token logins` who is logged in"
            };
            return Err(
                RejectionCode::NotFound.because(format!("there is no token `{name}` to revoke, and no login"), hint)
            );
        }
        let mut notes = Vec::new();
        let mut voters = BTreeSet::from([name.to_owned()]);
        if let Some(token) = token {
            self.world.store.save_token(&Token { revoked_at: Some(self.world.now), ..token })?;
            self.audit(&who.name, "revoke-token", name);
            notes.push(format!("revoked the token `{name}`"));
        }
        if !logins.is_empty() {
            self.audit(&who.name, "end-login", name);
            notes.push(format!("ended {} of `{name}`", count(logins.len(), "login")));
        }
        for login in logins {
            self.world.store.remove_login(login.hash)?;
            voters.insert(login.principal.name);
        }
        let is_ahead = |run: &&Run| {
            !run.progress.approvals.is_empty()
                && run.jobs.iter().any(|job| job.outcome().is_none() && job.release.is_none())
        };
        for id in Vec::from_iter(self.world.state.runs.values().filter(is_ahead).map(|run| run.id)) {
            for voter in &voters {
                self.decide(Event::Unvote(id, voter.clone()));
            }
        }
        self.batch.tokens_changed = true;
        Ok(Acted::new([], notes))
    }
}
