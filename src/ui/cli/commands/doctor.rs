//! `belay doctor`: checks what a daemon with the same flags would need.

use std::io;

use serde_json::json;

use super::serve::Serve;
use crate::base::text::{printable, word};
use crate::daemon::doctor::{self, Check, Grade};
use crate::ui::cli::args::FormatArgs;
use crate::ui::cli::error::{CommandError, CommandResult};
use crate::ui::cli::output::{self, BAD, GOOD, WARNING, paint, say};

#[derive(clap::Args)]
pub struct Doctor {
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    serve: Serve,
}

impl Doctor {
    pub fn run(self) -> CommandResult {
        let setup = self.serve.setup()?;
        let checks = doctor::examine(&setup.config)?;
        if self.format.json {
            output::json(&json!({ "checks": checks }))?;
        } else {
            for check in &checks {
                print_check(check)?;
            }
        }
        if checks.iter().any(|check| check.result == Grade::Failed) {
            return Err(CommandError::AlreadyReported);
        }
        Ok(())
    }
}

fn print_check(check: &Check) -> io::Result<()> {
    let style = match check.result {
        Grade::Ok => GOOD,
        Grade::Warning => WARNING,
        Grade::Failed => BAD,
    };
    let result = paint(&format!("{:7}", word(&check.result)), style);
    say!("{result}  {:10}  {}: {}", check.area, printable(&check.subject), printable(&check.detail))
}
