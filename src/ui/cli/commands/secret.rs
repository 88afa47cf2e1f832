//! `belay secret`.

use std::io::{self, IsTerminal, Write};

use crate::system::secrets;
use crate::ui::cli::client::Connection;
use crate::ui::cli::output::say;
use crate::ui::cli::{Failure, Outcome};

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
        connection: Connection,
    },
    /// Print the daemon's public key
    Recipient(Connection),
}

impl Secret {
    pub fn run(self) -> Outcome {
        match self {
            Self::Recipient(connection) => Ok(say!("{}", connection.open()?.recipient()?)?),
            Self::Encrypt { name, recipient, connection } => {
                encrypt(&name, &recipient.map_or_else(|| connection.open()?.recipient(), Ok)?)
            }
        }
    }
}

fn encrypt(name: &str, recipient: &str) -> Outcome {
    if !secrets::is_valid_id(name) {
        return Err(Failure::new(format!("`{name}` cannot name a secret"), "use letters, digits, `_`, `-` and `.`"));
    }
    if io::stdin().is_terminal() {
        writeln!(io::stderr(), "Type the value, then Ctrl-D on a line of its own.")?;
    }
    let value = secrets::read_value(io::stdin()).map_err(|error| {
        Failure::new(
            format!("cannot read the value: {error}"),
            "a secret is text of up to 64 KiB; encode anything else in base64",
        )
    })?;
    if value.is_empty() {
        return Err(Failure::new("the value is empty", format!("pipe it in: `belay secret encrypt {name} < file`")));
    }
    let armored = secrets::encrypt(recipient.trim(), &value)
        .map_err(|why| Failure::new(why, "`belay secret recipient` prints the daemon's"))?;
    Ok(say!("secret:\n  name: {name}\n  age: |\n    {}", armored.trim_end().replace('\n', "\n    "))?)
}
