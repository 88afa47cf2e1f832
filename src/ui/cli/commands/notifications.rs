//! `belay notifications`: lists the outbox, or sends a test message.

use crate::base::text::{printable, word};
use crate::daemon::queries::{OutboxMessageView, OutboxQuery, Query};
use crate::daemon::writer::{Action, TestRequest};
use crate::ui::cli::args::ListArgs;
use crate::ui::cli::error::CommandResult;
use crate::ui::cli::output::{self, cell};

const HEADINGS: [&str; 7] = ["WHEN", "NOTIFICATION", "EVENT", "STATE", "TRIES", "TITLE", "PROBLEM"];

#[derive(clap::Args)]
pub struct Notifications {
    /// Send a test through this notification; one of a pipeline is PIPELINE/NAME
    #[arg(long, value_name = "NAME")]
    test: Option<String>,
    #[command(flatten)]
    list: ListArgs,
}

impl Notifications {
    pub fn run(self) -> CommandResult {
        if let Some(name) = self.test {
            return self.list.request.send(&Action::TestNotification(TestRequest { name }));
        }
        let query = OutboxQuery { limit: self.list.limit_or_default() };
        self.list.print_table(&Query::Notifications(query), HEADINGS, row)
    }
}

fn row(message: OutboxMessageView) -> [String; 7] {
    [
        output::ago(message.at),
        cell(&message.notification),
        word(&message.event),
        output::status(&message.state),
        message.tries.to_string(),
        cell(&message.title),
        printable(message.problem.as_deref().unwrap_or_default()),
    ]
}
