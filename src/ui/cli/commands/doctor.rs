//! `belay doctor`.

use super::serve::Serve;
use crate::base::text::{printable, word};
use crate::daemon::doctor::{self, Grade};
use crate::ui::cli::output::{self, BAD, GOOD, WARY, paint, say};
use crate::ui::cli::{Failure, Outcome};

#[derive(clap::Args)]
pub struct Doctor {
    #[command(flatten)]
    format: super::Format,
    #[command(flatten)]
    serve: Serve,
}

impl Doctor {
    pub fn run(self) -> Outcome {
        let checks = doctor::examine(&self.serve.setup()?.config)?;
        if self.format.json {
            output::json(&serde_json::json!({"checks": checks}))?;
        }
        for check in checks.iter().filter(|_| !self.format.json) {
            let style = match check.result {
                Grade::Ok => GOOD,
                Grade::Warning => WARY,
                Grade::Failed => BAD,
            };
            let result = paint(&format!("{:7}", word(&check.result)), style);
            say!("{result}  {:10}  {}: {}", check.area, printable(&check.subject), printable(&check.detail))?;
        }
        Failure::unless(checks.iter().all(|check| check.result != Grade::Failed))
    }
}
