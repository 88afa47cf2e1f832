//! `belay token`.

use std::io::Write;

use super::act::Sending;
use crate::base::calendar::Zone;
use crate::base::expr::{Value, text_of};
use crate::base::text::word;
use crate::daemon::queries::{LoginView, Query};
use crate::daemon::writer::Action;
use crate::system::access::{Principal, Role};
use crate::ui::cli::Outcome;
use crate::ui::cli::output::{self, cell, say};

#[derive(clap::Subcommand)]
pub enum Token {
    /// Make a token, and print it this once
    Create(Create),
    /// List tokens
    List(List),
    /// List who is logged in to the dashboard
    Logins(List),
    /// Make a token stop working, or end a person's single sign-on logins
    Revoke(Revoke),
}

#[derive(clap::Args)]
pub struct Create {
    /// Who or what it is for; approvals and the audit trail use this name
    name: String,
    /// What it may do (repeatable)
    #[arg(long = "role", value_name = "ROLE", required = true, value_delimiter = ',')]
    roles: Vec<Role>,
    /// A group that it is in, for approvals (repeatable)
    #[arg(long = "group", value_name = "GROUP", value_delimiter = ',')]
    groups: Vec<String>,
    /// Limit it to this environment (repeatable)
    #[arg(long = "env", value_name = "ENV", value_delimiter = ',')]
    environments: Vec<String>,
    /// For a delegate, a tag that it may have (repeatable) [default: any]
    #[arg(long = "tag", value_name = "TAG", value_delimiter = ',')]
    tags: Vec<String>,
    #[command(flatten)]
    sending: Sending,
}

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    sending: Sending,
}

#[derive(clap::Args)]
pub struct Revoke {
    /// The token's name, or the person's as `belay token logins` has it
    name: String,
    #[command(flatten)]
    sending: Sending,
}

impl Token {
    pub fn run(self) -> Outcome {
        match self {
            Self::Create(Create { name, roles, groups, environments, tags, sending }) => {
                let acted = sending.connection.open()?.act(&Action::CreateToken(Principal {
                    name,
                    roles,
                    groups,
                    environments,
                    tags,
                }))?;
                // The token is alone on standard output, so that `$(belay token create ...)` works.
                writeln!(std::io::stderr(), "{}", acted.notes.join("\n"))?;
                Ok(if sending.format.json {
                    output::json(&acted)
                } else {
                    say!("{}", acted.token.unwrap_or_default())
                }?)
            }
            Self::Revoke(Revoke { name, sending }) => sending.send(&Action::RevokeToken(name)),
            Self::Logins(List { sending }) => list_logins(sending),
            Self::List(List { sending }) => {
                sending.connection.open()?.show(&Query::Tokens, sending.format.json, |tokens: Vec<Value>| {
                    let text = |value: &Value| {
                        cell(&value.as_array().map_or_else(
                            || text_of(value),
                            |items| items.iter().map(text_of).collect::<Vec<_>>().join(", "),
                        ))
                    };
                    let rows = tokens.iter().map(|token| {
                        ["name", "roles", "groups", "environments", "tags", "created_at", "revoked_at"]
                            .map(|field| text(&token[field]))
                    });
                    if tokens.is_empty() {
                        say!("there is only the admin token in the state folder")
                    } else {
                        output::table(["NAME", "ROLES", "GROUPS", "ENVIRONMENTS", "TAGS", "CREATED", "REVOKED"], rows)
                    }
                })
            }
        }
    }
}

fn list_logins(sending: Sending) -> Outcome {
    let answer = sending.connection.open()?.call(reqwest::Method::GET, "logins")?;
    if sending.format.json {
        return Ok(output::json(&answer)?);
    }
    let logins: Vec<LoginView> = serde_json::from_value(answer).map_err(std::io::Error::from)?;
    if logins.is_empty() {
        return Ok(say!("nobody is logged in to the dashboard")?);
    }
    let rows = logins.iter().map(|login| {
        [cell(&login.name), word(&login.method), cell(&login.groups.join(", ")), Zone::default().show(login.expires_at)]
    });
    Ok(output::table(["NAME", "METHOD", "GROUPS", "EXPIRES"], rows)?)
}
