//! Every command that a message names is accepted, as it is printed.

mod runs;
mod setup;
mod source;
mod targets;

use crate::support::*;

/// What a person would put in place of each word in capitals.
const PLACEHOLDERS: [(&str, &str); 16] = [
    ("ACTION", "ignore"),
    ("COMMIT", "0000000"),
    ("DIR", "new"),
    ("ENV", "default"),
    ("FILE", "../backup.tar"),
    ("FROM", "HEAD"),
    ("NAME=VALUE", "version=7"),
    ("NAME", "spare"),
    ("PIPELINE", "ship"),
    ("REPO", "."),
    ("ROLE", "viewer"),
    ("RUN", "1"),
    ("SERVICE", "api"),
    ("TO", "HEAD"),
    ("URL", "https://belay.example.com"),
    ("VERSION", "7"),
];

/// Lists the commands that a text has in backquotes.
fn commands(text: &str) -> Vec<&str> {
    text.split('`').filter(|quoted| quoted.starts_with("belay ")).collect()
}

/// Puts a value in place of each placeholder in a command.
fn fill_in(command: &str) -> String {
    let mut words = Vec::new();
    for word in command.split(' ') {
        let placeholder = PLACEHOLDERS.iter().find(|(name, _)| *name == word);
        words.push(placeholder.map_or(word, |(_, value)| value).replace("=VALUE", "=7"));
    }
    words.join(" ")
}

/// Returns the first command in `text` that starts with `belay` and then `start`, ready to be run.
#[track_caller]
fn command_in(text: &str, start: &str) -> String {
    let prefix = format!("belay {start}");
    let Some(command) = commands(text).into_iter().find(|command| command.starts_with(&prefix)) else {
        panic!("expected `{prefix}` in:\n{text}");
    };
    fill_in(command)
}

impl Sandbox {
    /// Gives a line to a shell, as someone who pastes it would.
    fn paste(&self, line: &str) -> Output {
        Output::of(self.command("sh").args(["-c", line]))
    }

    /// Runs the command in `text` that starts so, which must succeed. Returns what it prints.
    #[track_caller]
    fn follow(&self, text: &str, start: &str) -> String {
        let command = command_in(text, start);
        let output = self.paste(&command);
        assert_eq!(output.code, Some(0), "{text}\nbut `{command}` says:\n{}{}", output.stdout, output.stderr);
        output.stdout
    }

    /// Follows the hint of a command that is refused.
    #[track_caller]
    fn follow_refusal(&self, refused: &str, start: &str) -> String {
        self.follow(&self.paste(refused).failed(), start)
    }
}

/// Returns a daemon that has been through these versions of [`app`].
fn daemon_after(tags: &[&str]) -> (Sandbox, Daemon) {
    let sandbox = Sandbox::new();
    let daemon = sandbox.serve(&[]);
    for tag in tags {
        sandbox.deploy(&app(tag));
    }
    (sandbox, daemon)
}
