//! Which role each request needs. The API's routes, and the dashboard's forms and buttons, all take it from here.

use super::access::{Principal, Role};

/// Something that a caller may ask for, apart from its arguments.
///
/// The API checks it before reading a request's body, and a page checks it to decide whether to show a button.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    /// Any reading that has no permission of its own.
    View,
    Run,
    Promote,
    Retry,
    Cancel,
    Intervene,
    Input,
    Rollback,
    Adopt,
    Pause,
    Resume,
    Remove,
    Freeze,
    Unfreeze,
    TestNotification,
    Approve,
    Reject,
    ViewAudit,
    ViewTokens,
    ViewLogins,
    CreateToken,
    RevokeToken,
    Prune,
}

impl Permission {
    pub fn required_role(self) -> Role {
        match self {
            Self::View => Role::Viewer,
            Self::Run
            | Self::Promote
            | Self::Retry
            | Self::Cancel
            | Self::Intervene
            | Self::Input
            | Self::Rollback
            | Self::Adopt
            | Self::Pause
            | Self::Resume
            | Self::Remove
            | Self::Freeze
            | Self::Unfreeze
            | Self::TestNotification => Role::Deployer,
            Self::Approve | Self::Reject => Role::Approver,
            Self::ViewAudit
            | Self::ViewTokens
            | Self::ViewLogins
            | Self::CreateToken
            | Self::RevokeToken
            | Self::Prune => Role::Admin,
        }
    }

    pub fn is_granted_to(self, who: &Principal) -> bool {
        who.has(self.required_role())
    }
}
