//! `belay token`: makes, lists and revokes API tokens, and lists the dashboard's logins.

use std::io::{self, Write};

use crate::base::calendar::Zone;
use crate::base::expr::{Value, text_of};
use crate::base::text::word;
use crate::daemon::queries::{LoginView, Query};
use crate::daemon::writer::Action;
use crate::system::access::{Principal, Role};
use crate::ui::cli::args::RequestArgs;
use crate::ui::cli::error::CommandResult;
use crate::ui::cli::output::{self, cell, say};

#[derive(clap::Subcommand)]
pub enum Token {
    /// Make a token, and print it this once
    Create(Create),
    /// List tokens
    List(RequestArgs),
    /// List who is logged in to the dashboard
    Logins(RequestArgs),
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
    request: RequestArgs,
}

#[derive(clap::Args)]
pub struct Revoke {
    /// The token's name, or the person's as `belay token logins` has it
    name: String,
    #[command(flatten)]
    request: RequestArgs,
}

impl Token {
    pub fn run(self) -> CommandResult {
        match self {
            Self::Create(args) => create(args),
            Self::List(request) => request.query(&Query::Tokens, print_tokens),
            Self::Logins(request) => list_logins(&request),
            Self::Revoke(args) => args.request.send(&Action::RevokeToken(args.name)),
        }
    }
}

fn create(args: Create) -> CommandResult {
    let Create { name, roles, groups, environments, tags, request } = args;
    let principal = Principal { name, roles, groups, environments, tags };
    let acted = request.connection.open()?.act(&Action::CreateToken(principal))?;
    // The token is alone on standard output, so that `$(belay token create ...)` works.
    writeln!(io::stderr(), "{}", acted.lines().join("\n"))?;
    if request.format.json {
        output::json(&acted)?;
    } else {
        say!("{}", acted.token.unwrap_or_default())?;
    }
    Ok(())
}

fn print_tokens(tokens: Vec<Value>) -> io::Result<()> {
    if tokens.is_empty() {
        return say!("there is only the admin token in the state folder");
    }
    let headings = ["NAME", "ROLES", "GROUPS", "ENVIRONMENTS", "TAGS", "CREATED", "REVOKED"];
    output::table(headings, tokens.iter().map(token_row))
}

fn token_row(token: &Value) -> [String; 7] {
    let fields = ["name", "roles", "groups", "environments", "tags", "created_at", "revoked_at"];
    fields.map(|field| match &token[field] {
        Value::Array(items) => cell(&items.iter().map(text_of).collect::<Vec<_>>().join(", ")),
        single => cell(&text_of(single)),
    })
}

fn list_logins(request: &RequestArgs) -> CommandResult {
    let answer = request.connection.open()?.call(reqwest::Method::GET, "logins")?;
    if request.format.json {
        return Ok(output::json(&answer)?);
    }
    let logins: Vec<LoginView> = serde_json::from_value(answer).map_err(io::Error::from)?;
    if logins.is_empty() {
        say!("nobody is logged in to the dashboard")?;
    } else {
        output::table(["NAME", "METHOD", "GROUPS", "EXPIRES"], logins.iter().map(login_row))?;
    }
    Ok(())
}

fn login_row(login: &LoginView) -> [String; 4] {
    [cell(&login.name), word(&login.method), cell(&login.groups.join(", ")), Zone::default().show(login.expires_at)]
}
