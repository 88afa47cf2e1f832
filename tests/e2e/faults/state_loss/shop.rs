//! The campaign's repository and its record.
//!
//! Git has the version of `web`. That of `api` comes from webhooks and inputs, and is promoted to production by hand or
//! by a schedule. Production needs an approval.

use std::fmt;
use std::fs;

use crate::support::*;

/// Each new version is higher than all before it, of either service. An odd one fails to deploy.
pub type Version = u64;

pub fn is_good(version: Version) -> bool {
    version.is_multiple_of(2)
}

/// `deploy.sh` changes its target by one write to the journal, so that no kill can part the change from its note.
const FILES: &str = r#"#- deploy.sh
#!/bin/sh
if $BELAY_ROLLBACK; then verb=restore; else verb=deploy; fi
details="$DAEMON $BELAY_RUN $BELAY_SERVICE $BELAY_ENVIRONMENT $1"
echo "$verb $details" >> "$SANDBOX/journal"
sleep "0.0$(($$ % 9))"
case $1 in *[13579]) echo "failed $details" >> "$SANDBOX/journal"; exit 1 ;; esac
echo "succeeded $details" >> "$SANDBOX/journal"
#- api.yaml
service: {name: api, artifacts: {primary: {image: api, tag: '${{ inputs.version }}'}}}
#- production.yaml
environment: {name: production, type: production}
#- ship.yaml
pipeline:
  on: push
  service: web
  environment: {sequential: true, items: [staging, production]}
  stages: [{steps: ['./deploy.sh ${{ artifacts.primary.tag }}']}]
#- release.yaml
pipeline:
  on: {push: {}, webhook: {inputs: {version: '${{ trigger.payload.tag }}'}}}
  inputs: {version: {default: '0'}}
  stages: [{service: api, environment: staging, steps: ['./deploy.sh ${{ artifacts.primary.tag }}']}]
#- promote.yaml
pipeline:
  on: {schedule: ['* * * * *']}
  stages:
    - {service: api, environment: production, promote: {from: staging}, steps: ['./deploy.sh ${{ artifacts.primary.tag }}']}
#- report.yaml
pipeline:
  on: {schedule: ['* * * * *']}
  stages: [{steps: ['echo "fired $DAEMON $BELAY_RUN ${{ trigger.scheduled_at }}" >> "$SANDBOX/journal"']}]
"#;

/// The record's `pre-receive` hook. It takes a moment, as a network would, and keeps a file meanwhile.
const RECEIVE_HOOK: &str = "if [ -e ../refusing ]; then exit 1; fi; : > ../receiving; sleep 0.02; rm -f ../receiving";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub service: &'static str,
    pub environment: &'static str,
}

pub const API_STAGING: Target = Target { service: "api", environment: "staging" };
pub const API_PRODUCTION: Target = Target { service: "api", environment: "production" };
pub const TARGETS: [Target; 4] = [
    API_STAGING,
    API_PRODUCTION,
    Target { service: "web", environment: "staging" },
    Target { service: "web", environment: "production" },
];

impl Target {
    pub fn named(service: &str, environment: &str) -> Self {
        TARGETS.into_iter().find(|target| target.service == service && target.environment == environment).unwrap()
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} in {}", self.service, self.environment)
    }
}

pub struct Shop {
    pub sandbox: Sandbox,
}

impl Shop {
    pub fn new() -> Self {
        let sandbox = Sandbox::with(&format!("{FILES}{}{}", web(0), staging(0)));
        sandbox.add_program("pre-receive", RECEIVE_HOOK);
        sandbox.shell_in(
            "",
            "git init -q --bare record.git; mkdir -p record.git/hooks; mv bin/pre-receive record.git/hooks
             git -C record.git config receive.autogc false",
        );
        let shop = Self { sandbox };
        shop.set_minute(0);
        shop
    }

    pub fn commit_web(&self, version: Version) {
        self.sandbox.commit(&web(version));
    }

    /// Changes a variable of staging, so that both services are deployed there again.
    pub fn commit_workers(&self, workers: u64) {
        self.sandbox.commit(&staging(workers));
    }

    pub fn set_minute(&self, minute: u64) {
        self.sandbox.write_time(&format!("{:02} {:02}:{:02}", 1 + minute / 1440, minute / 60 % 24, minute % 60));
    }

    pub fn is_receiving_push(&self) -> bool {
        self.sandbox.path("receiving").exists()
    }

    pub fn refuse_pushes(&self) {
        fs::write(self.sandbox.path("refusing"), "").unwrap();
    }

    pub fn accept_pushes(&self) {
        let _ = fs::remove_file(self.sandbox.path("refusing"));
    }
}

fn web(version: Version) -> String {
    format!("#- web.yaml\nservice: {{name: web, artifacts: {{primary: {{image: web, tag: {version}}}}}}}\n")
}

fn staging(workers: u64) -> String {
    format!("#- staging.yaml\nenvironment: {{name: staging, variables: {{WORKERS: {workers}}}}}\n")
}
