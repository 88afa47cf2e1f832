//! Finds out who holds a request's token, and refuses callers who lack a role.

use axum::extract::{Request, State};
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::Response;

use crate::base::text::word;
use crate::daemon::writer::{Action, Handle};
use crate::system::access::Principal;
use crate::system::rejection::{Rejection, RejectionCode};
use crate::system::roles::Permission;

/// Middleware that gives handlers the caller, as an `Extension<Principal>`.
pub(super) async fn authenticate(
    State(handle): State<Handle>,
    mut request: Request,
    next: Next,
) -> Result<Response, Rejection> {
    let principal = identify(&handle, request.headers())?;
    request.extensions_mut().insert(principal);
    Ok(next.run(request).await)
}

pub(super) fn identify(handle: &Handle, headers: &HeaderMap) -> Result<Principal, Rejection> {
    let hint = "send `Authorization: Bearer TOKEN`, or set BELAY_TOKEN; the admin token is the file `token` in the state folder";
    bearer_token(headers)
        .and_then(|token| handle.identify(token))
        .ok_or_else(|| RejectionCode::Unauthorized.because("the token is missing or wrong", hint))
}

pub(super) fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let authorization = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = authorization.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// Refuses a caller who lacks the role that `permission` needs.
pub fn authorize(who: &Principal, permission: Permission) -> Result<(), Rejection> {
    if permission.is_granted_to(who) {
        return Ok(());
    }
    let role = permission.required_role();
    Err(RejectionCode::Forbidden.because(
        format!("this needs the role `{}`, which `{}` lacks", word(&role), who.name),
        format!("an admin can make a token that has it, with `belay token create NAME --role {}`", word(&role)),
    ))
}

impl Action {
    /// Returns what a caller must be permitted in order to take this action.
    pub fn permission(&self) -> Permission {
        match self {
            Self::Run(_) => Permission::Run,
            Self::Promote(_) => Permission::Promote,
            Self::Retry(..) => Permission::Retry,
            Self::Cancel(..) => Permission::Cancel,
            Self::Approve(..) => Permission::Approve,
            Self::Reject(..) => Permission::Reject,
            Self::Intervene(..) => Permission::Intervene,
            Self::Input(..) => Permission::Input,
            Self::Rollback(_) => Permission::Rollback,
            Self::Adopt(_) => Permission::Adopt,
            Self::Pause(_) => Permission::Pause,
            Self::Resume(_) => Permission::Resume,
            Self::Remove(_) => Permission::Remove,
            Self::Freeze(_) => Permission::Freeze,
            Self::Unfreeze(_) => Permission::Unfreeze,
            Self::CreateToken(_) => Permission::CreateToken,
            Self::RevokeToken(_) => Permission::RevokeToken,
            Self::TestNotification(_) => Permission::TestNotification,
        }
    }
}
