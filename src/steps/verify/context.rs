//! What the health sources of one `verify` step can reach: its expressions, its log, its cluster and its workspace.

use crate::base::expr::Scope;
use crate::engine::Launch;
use crate::runner::{Attempt, AttemptSecrets, Log};
use crate::steps::http::RequestError;
use crate::steps::kubernetes::Host;

pub(super) struct VerifyContext<'a> {
    pub attempt: &'a Attempt<'a>,
    pub launch: &'a Launch,
    /// The step's scope, with its secrets revealed.
    pub scope: &'a Scope,
    pub secrets: &'a AttemptSecrets,
    pub host: &'a Host<'a>,
    pub log: &'a Log,
}

impl VerifyContext<'_> {
    /// Reads a secret file, or a file of the stage's workspace, for a request.
    pub fn read_file(&self, path: &str) -> Result<Vec<u8>, RequestError> {
        Ok(self.attempt.read_file(self.launch, self.secrets, path)?)
    }
}
