//! `belay secret`: encrypts secrets for the repository.

use std::io::{self, IsTerminal, Write};

use crate::system::secrets;
use crate::ui::cli::args::ConnectionArgs;
use crate::ui::cli::error::{CommandError, CommandResult};
use crate::ui::cli::output::say;

#[derive(clap::Subcommand)]
pub enum Secret {
    /// Read a value on standard input, and print a `secret` entity to commit
    Encrypt {
        /// The secret's id
        name: String,
        /// The age public key to encrypt for [default: the daemon's]
        #[arg(long, env = "BELAY_RECIPIENT")]
        recipient: Option<String>,
        #[command(flatten)]
        connection: ConnectionArgs,
    },
    /// Print the daemon's public key
    Recipient(ConnectionArgs),
}

impl Secret {
    pub fn run(self) -> CommandResult {
        match self {
            Self::Encrypt { name, recipient, connection } => {
                let recipient = match recipient {
                    Some(recipient) => recipient,
                    None => connection.open()?.recipient()?,
                };
                encrypt(&name, &recipient)
            }
            Self::Recipient(connection) => {
                let recipient = connection.open()?.recipient()?;
                Ok(say!("{recipient}")?)
            }
        }
    }
}

fn encrypt(name: &str, recipient: &str) -> CommandResult {
    if !secrets::is_valid_id(name) {
        return Err(CommandError::new(
            format!("`{name}` cannot name a secret"),
            "use letters, digits, `_`, `-` and `.`",
        ));
    }
    if io::stdin().is_terminal() {
        writeln!(io::stderr(), "Type the value, then Ctrl-D on a line of its own.")?;
    }
    let value = secrets::read_value(io::stdin()).map_err(|error| {
        CommandError::new(
            format!("cannot read the value: {error}"),
            "a secret is text of up to 64 KiB; encode anything else in base64",
        )
    })?;
    if value.is_empty() {
        return Err(CommandError::new(
            "the value is empty",
            format!("pipe it in: `belay secret encrypt {name} < file`"),
        ));
    }
    let armored = secrets::encrypt(recipient.trim(), &value)
        .map_err(|error| CommandError::new(error.to_string(), "`belay secret recipient` prints the daemon's"))?;
    let indented = armored.trim_end().replace('\n', "\n    ");
    Ok(say!("secret:\n  name: {name}\n  age: |\n    {indented}")?)
}
