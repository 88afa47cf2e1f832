//! Makes and revokes API tokens and logins.

use std::collections::BTreeSet;

use super::permissions::known_scope;
use crate::base::snapshot::ObjectId;
use crate::base::text::count;
use crate::daemon::queries::within_reach;
use crate::daemon::store::{Store, StoreError};
use crate::daemon::writer::Acted;
use crate::daemon::writer::transaction::Transaction;
use crate::engine::{Event, Run, RunId};
use crate::model::catalog::TargetFilter;
use crate::system::access::{self, ADMIN, Login, Principal, Token};
use crate::system::rejection::{Rejection, RejectionCode};

const LONGEST_NAME: usize = 128;

/// Makes a token for `holder`, and returns its secret in the answer. Only an unlimited token may make one.
pub(super) fn create(
    transaction: &mut Transaction,
    mut holder: Principal,
    who: &Principal,
) -> Result<Acted, Rejection> {
    within_reach(who, [None])?;
    let scope = TargetFilter { environments: holder.environments, ..TargetFilter::default() };
    holder.environments = known_scope(transaction.daemon, scope)?.environments;
    check_holder(&transaction.daemon.store, &holder)?;

    let secret = access::new_token().map_err(StoreError::from)?;
    let note = format!("created the token `{}`; it is not shown again", holder.name);
    transaction.audit(&who.name, "create-token", serde_json::json!(holder).to_string());
    let token =
        Token { principal: holder, hash: access::hash(&secret), created_at: transaction.daemon.now, revoked_at: None };
    transaction.daemon.store.credentials().save_token(&token)?;
    transaction.note_changed_keys();
    Ok(Acted { token: Some(secret), ..Acted::new([], [note]) })
}

/// Checks the name, roles and tags of a new token.
fn check_holder(store: &Store, holder: &Principal) -> Result<(), Rejection> {
    let name = &holder.name;
    let is_valid_name = name.starts_with(char::is_alphanumeric)
        && name.len() <= LONGEST_NAME
        && name.chars().all(|c| c.is_alphanumeric() || "_-.@+".contains(c));
    if !is_valid_name || holder.roles.is_empty() {
        return Err(RejectionCode::Invalid.because(
            "a token needs a role, and a name of letters, digits and `_-.@+`",
            "try `belay token create ci --role deployer`",
        ));
    }
    let mixes_roles = if holder.is_delegate() { holder.roles.len() > 1 } else { !holder.tags.is_empty() };
    if mixes_roles {
        let hint = "try `belay token create edge --role delegate --tag eu`";
        return Err(RejectionCode::Invalid.because("a delegate's token has no other role, and only it has tags", hint));
    }
    // Votes are counted by name, so each name is one person or program.
    let has_same_name = |token: &Token| token.revoked_at.is_none() && token.principal.name.eq_ignore_ascii_case(name);
    if access::is_reserved(name) || store.credentials().tokens()?.iter().any(has_same_name) {
        return Err(RejectionCode::Conflict
            .because(format!("the name `{name}` is taken"), "choose another, or revoke that token first"));
    }
    Ok(())
}

/// Revokes the token of that name, and ends the OIDC logins of the person of that name.
///
/// Their votes are taken back too. Logins that were made with the token are not deleted: they stop working with it.
pub(super) fn revoke(transaction: &mut Transaction, name: &str, who: &Principal) -> Result<Acted, Rejection> {
    within_reach(who, [None])?;
    let now = transaction.daemon.now;
    let (tokens, mut logins) = transaction.daemon.store.credentials().tokens_and_logins()?;
    let token = tokens.into_iter().find(|token| token.revoked_at.is_none() && token.principal.name == name);
    logins.retain(|login| {
        login.token.is_none() && login.expires_at > now && login.principal.name.eq_ignore_ascii_case(name)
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
    if let Some(token) = token {
        transaction.daemon.store.credentials().save_token(&Token { revoked_at: Some(now), ..token })?;
        transaction.audit(&who.name, "revoke-token", name);
        notes.push(format!("revoked the token `{name}`"));
    }
    if !logins.is_empty() {
        transaction.audit(&who.name, "end-login", name);
        notes.push(format!("ended {} of `{name}`", count(logins.len(), "login")));
    }
    let mut voters = BTreeSet::from([name.to_owned()]);
    for login in logins {
        transaction.daemon.store.credentials().remove_login(login.hash)?;
        voters.insert(login.principal.name);
    }
    withdraw_votes(transaction, &voters);
    transaction.note_changed_keys();
    Ok(Acted::new([], notes))
}

/// Takes back these people's votes in each run that still has a deployment to begin.
fn withdraw_votes(transaction: &mut Transaction, voters: &BTreeSet<String>) {
    let has_work_ahead = |run: &Run| run.jobs.iter().any(|job| job.outcome().is_none() && job.release.is_none());
    let with_approvals = transaction.daemon.state.runs.values().filter(|run| !run.progress.approvals.is_empty());
    let runs: Vec<RunId> = with_approvals.filter(|run| has_work_ahead(run)).map(|run| run.id).collect();
    for id in runs {
        for voter in voters {
            transaction.decide(Event::Unvote(id, voter.clone()));
        }
    }
}

pub fn log_in(transaction: &mut Transaction, login: &Login) -> Result<(), StoreError> {
    let means = match login.token {
        Some(_) => "with a token".to_owned(),
        None => format!("through OIDC: {}", serde_json::json!(login.principal)),
    };
    transaction.audit(&login.principal.name, "login", means);
    transaction.note_changed_keys();
    transaction.daemon.store.credentials().add_login(login, transaction.daemon.now)
}

pub fn log_out(transaction: &mut Transaction, hash: ObjectId) -> Result<(), StoreError> {
    transaction.note_changed_keys();
    transaction.daemon.store.credentials().remove_login(hash)
}
