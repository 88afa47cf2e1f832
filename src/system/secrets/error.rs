//! Why a secret cannot be had.

use std::io;

use super::DecryptError;
use super::sources::Environment;

/// No message shows a secret's value.
#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    #[error("a secret's id is made of letters, digits, `_`, `-` and `.`")]
    InvalidId,
    #[error(
        "the secret `{id}` is not set: give the daemon {variable}, or a file `{id}` in `--secrets-dir`, or commit the \
         output of `belay secret encrypt {id}`",
        variable = Environment::variable_for(.id)
    )]
    NotSet { id: String },
    #[error("the secret `{id}` is empty")]
    Empty { id: String },
    #[error("cannot read the secret `{id}`: {cause}")]
    ReadFile { id: String, cause: io::Error },
    #[error("cannot decrypt the secret `{id}`: {cause}; encrypt it for this daemon with `belay secret encrypt {id}`")]
    Decrypt { id: String, cause: DecryptError },
    #[error("cannot decrypt a masked output: {0}; restore the age key")]
    DecryptOutput(DecryptError),
    #[error("this takes a secret's value, and no file")]
    FileNotAllowed,
}
