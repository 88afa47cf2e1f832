//! Deliveries, tokens, the audit trail, and how long each fingerprint lasted.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Json, Result, Store, column, signed};
use crate::base::snapshot::{Commit, ObjectId};
use crate::base::time::Time;
use crate::engine::{ReleaseId, RunId};
use crate::model::catalog::TargetId;
use crate::model::plan::Fingerprint;
use crate::system::access::Login;
use crate::system::access::Token;
use schemars::JsonSchema;

/// How many deliveries without a key are kept. Anyone can cause one.
const KEPT_DELIVERIES: i64 = 1000;
const LOGINS_EACH: i64 = 100;
const SERVICES_NAMED: usize = 5;

/// One firing of a schedule, call of a webhook, or new artifact, and what came of it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Delivery {
    pub at: Time,
    /// `schedule`, `webhook`, `artifact` or `git`.
    pub kind: String,
    pub pipeline: Option<String>,
    /// The scheduled instant, the delivery's id or the tag.
    pub event: Option<String>,
    pub verdict: DeliveryOutcome,
    pub detail: String,
    pub runs: Vec<RunId>,
    /// The hash of a webhook's body.
    pub digest: Option<ObjectId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DeliveryOutcome {
    Accepted,
    /// The trigger's own `if` or `select` passed it over.
    Ignored,
    /// Every target was frozen, held, paused or up to date.
    Skipped,
    Missed,
    Duplicate,
    Rejected,
}

impl Delivery {
    pub fn new(
        at: Time,
        kind: &str,
        pipeline: Option<&str>,
        verdict: DeliveryOutcome,
        detail: impl Into<String>,
    ) -> Self {
        let (kind, pipeline) = (kind.to_owned(), pipeline.map(str::to_owned));
        Self { at, kind, pipeline, event: None, verdict, detail: detail.into(), runs: Vec::new(), digest: None }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    pub id: u64,
    pub at: Time,
    pub actor: String,
    pub action: String,
    pub run: Option<RunId>,
    pub target: Option<TargetId>,
    pub release: Option<ReleaseId>,
    /// For an entry without a target, the services that it concerns, each with the versions that were to be deployed.
    #[serde(default)]
    pub services: BTreeMap<String, BTreeSet<String>>,
    pub detail: String,
}

impl AuditEntry {
    /// Names its target, or else its services with their versions, as in `api 1.4, web`.
    pub fn concerns(&self) -> String {
        if let Some(target) = &self.target {
            return target.to_string();
        }
        let mut names = Vec::new();
        for (service, versions) in self.services.iter().take(SERVICES_NAMED) {
            let versions = Vec::from_iter(versions.iter().map(String::as_str)).join("/");
            names.push(format!("{service} {versions}").trim_end().to_owned());
        }
        if self.services.len() > SERVICES_NAMED {
            names.push(format!("and {} more", self.services.len() - SERVICES_NAMED));
        }
        names.join(", ")
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct AuditQuery {
    pub actor: Option<String>,
    pub service: Option<String>,
    pub run: Option<RunId>,
    /// Lists only entries older than this one.
    pub before: Option<u64>,
    pub limit: Option<usize>,
}

impl Store {
    pub fn add_delivery(&self, key: Option<&str>, delivery: &Delivery) -> Result<()> {
        self.write(
            "INSERT INTO deliveries (pipeline, key, data) VALUES (?, ?, ?)",
            (&delivery.pipeline, key, Json(delivery)),
        )?;
        let newest = self.connection.last_insert_rowid();
        self.write("DELETE FROM deliveries WHERE id = ? AND key IS NULL", [newest - KEPT_DELIVERIES])
    }

    pub fn delivery(&self, pipeline: &str, key: &str) -> Result<Option<Delivery>> {
        self.json("SELECT data FROM deliveries WHERE pipeline = ? AND key = ?", [pipeline, key])
    }

    /// Lists deliveries, newest first.
    pub fn deliveries(&self, pipeline: Option<&str>, limit: usize) -> Result<Vec<Delivery>> {
        let sql = "SELECT data FROM deliveries WHERE ?1 IS NULL OR +pipeline = ?1 ORDER BY id DESC LIMIT ?2";
        self.rows(sql, (pipeline, signed(limit)), |row| column(row, 0))
    }

    pub fn save_token(&self, token: &Token) -> Result<()> {
        self.write(
            "INSERT INTO tokens (hash, data) VALUES (?, ?) ON CONFLICT DO UPDATE SET data = excluded.data",
            (token.hash.to_string(), Json(token)),
        )
    }

    pub fn tokens(&self) -> Result<Vec<Token>> {
        self.rows("SELECT data FROM tokens ORDER BY id", [], |row| column(row, 0))
    }

    /// Returns the tokens and the logins.
    pub fn keys(&self) -> Result<(Vec<Token>, Vec<Login>)> {
        Ok((self.tokens()?, self.rows("SELECT data FROM logins", [], |row| column(row, 0))?))
    }

    /// Also forgets those that have expired, and each person's oldest.
    pub fn add_login(&self, login: &Login, now: Time) -> Result<()> {
        let row = (login.hash.to_string(), &login.principal.name, login.expires_at.0, Json(login));
        self.write("INSERT INTO logins VALUES (?, ?, ?, ?)", row)?;
        let sql = "DELETE FROM logins WHERE expires <= ? OR rowid IN (SELECT rowid FROM logins WHERE name = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)";
        self.write(sql, (now.0, &login.principal.name, LOGINS_EACH))
    }

    pub fn remove_login(&self, hash: ObjectId) -> Result<()> {
        self.write("DELETE FROM logins WHERE hash = ?", [hash.to_string()])
    }

    pub fn add_audit(&self, entry: &AuditEntry) -> Result<()> {
        self.write("INSERT INTO audit (data) VALUES (?)", [Json(entry)])
    }

    /// Lists entries, newest first.
    pub fn audit(&self, query: &AuditQuery) -> Result<Vec<AuditEntry>> {
        // Entries from before `services` was stored are found through their runs.
        let sql = "SELECT id, data FROM audit WHERE id < ?1 AND (?2 IS NULL OR data ->> 'actor' = ?2)
                   AND (?3 IS NULL OR data ->> '$.target.service' = ?3
                        OR ?3 IN (SELECT key FROM json_each(audit.data, '$.services'))
                        OR data -> 'services' IS NULL AND data ->> 'target' IS NULL
                           AND data ->> 'run' IN (SELECT run FROM jobs WHERE service = ?3))
                   AND (?4 IS NULL OR data ->> 'run' = ?4) ORDER BY id DESC LIMIT ?5";
        let parameters = (
            signed(query.before.unwrap_or(u64::MAX)),
            &query.actor,
            &query.service,
            query.run.map(signed),
            signed(query.limit.unwrap_or(100)),
        );
        self.rows(sql, parameters, |row| Ok(AuditEntry { id: row.get::<_, i64>(0)? as u64, ..column(row, 1)? }))
    }

    pub fn set_last_commit(&self, key: (&str, &TargetId, Fingerprint), commit: &Commit) -> Result<()> {
        self.write("INSERT OR REPLACE INTO fingerprints (key, data) VALUES (?, ?)", (Json(key), Json(commit)))
    }

    /// Returns the last commit that had a fingerprint, with a number that is larger for later ones.
    pub fn last_commit(&self, key: (&str, &TargetId, Fingerprint)) -> Result<Option<(i64, Commit)>> {
        Ok(self
            .rows("SELECT id, data FROM fingerprints WHERE key = ?", [Json(key)], |row| {
                Ok((row.get(0)?, column(row, 1)?))
            })?
            .pop())
    }
}
