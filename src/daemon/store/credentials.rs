//! API tokens and dashboard logins. Only their hashes are stored.

use super::Result;
use super::sql::{Json, Sql};
use crate::base::snapshot::ObjectId;
use crate::base::time::Time;
use crate::system::access::{Login, Token};

const LOGINS_PER_PERSON: i64 = 100;

pub struct CredentialTables<'a> {
    pub(super) sql: &'a Sql,
}

impl CredentialTables<'_> {
    /// Lists every token, revoked or not, oldest first.
    pub fn tokens(&self) -> Result<Vec<Token>> {
        self.sql.json_rows("SELECT data FROM tokens ORDER BY id", [])
    }

    pub fn logins(&self) -> Result<Vec<Login>> {
        self.sql.json_rows("SELECT data FROM logins", [])
    }

    pub fn tokens_and_logins(&self) -> Result<(Vec<Token>, Vec<Login>)> {
        Ok((self.tokens()?, self.logins()?))
    }

    /// Adds a token, or replaces the one that has the same hash.
    pub fn save_token(&self, token: &Token) -> Result<()> {
        let statement = "INSERT INTO tokens (hash, data) VALUES (?, ?) ON CONFLICT DO UPDATE SET data = excluded.data";
        self.sql.execute(statement, (token.hash.to_string(), Json(token)))
    }

    /// Adds a login. Also deletes all expired logins, and this person's oldest if they have too many.
    pub fn add_login(&self, login: &Login, now: Time) -> Result<()> {
        let name = &login.principal.name;
        let row = (login.hash.to_string(), name, login.expires_at.0, Json(login));
        self.sql.execute("INSERT INTO logins VALUES (?, ?, ?, ?)", row)?;

        let statement = "DELETE FROM logins WHERE expires <= ?
                         OR rowid IN (SELECT rowid FROM logins WHERE name = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)";
        self.sql.execute(statement, (now.0, name, LOGINS_PER_PERSON))
    }

    pub fn remove_login(&self, hash: ObjectId) -> Result<()> {
        self.sql.execute("DELETE FROM logins WHERE hash = ?", [hash.to_string()])
    }
}
