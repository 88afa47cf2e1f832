//! A repository of many services, each of three files, that one script deploys.

use std::fs::File;
use std::io::{BufRead, BufReader};

use crate::measure;
use crate::support::Sandbox;

pub struct Shop {
    pub sandbox: Sandbox,
    /// Each run of the script writes a line to this pipe, as the first thing that it does.
    pipe: BufReader<File>,
}

const DEPLOY: &str = "steps: ['./deploy.sh ${{ artifacts.primary.image }}']";

impl Shop {
    /// Commits the services `s0`, `s1` and so on, each at the tag 0.
    pub fn of(services: usize) -> Self {
        Self::with_pipeline(services, &format!("pipeline: {{on: push, service: all, stages: [{{{DEPLOY}}}]}}"))
    }

    /// Does the same with two environments. Production gets what has soaked in staging for an hour.
    pub fn with_promotion(services: usize) -> Self {
        let pipeline = format!(
            "environment: {{name: staging}}
---
environment: {{name: production}}
---
pipeline:
  on: push
  service: all
  stages:
    - {{environment: staging, {DEPLOY}}}
    - {{environment: production, promote: {{from: staging, soak: 1h}}, {DEPLOY}}}"
        );
        Self::with_pipeline(services, &pipeline)
    }

    fn with_pipeline(services: usize, pipeline: &str) -> Self {
        let sandbox = measure::sandbox();
        sandbox.shell_in("", "mkfifo pipe");
        // Opened for writing too, so that it never reads as ended.
        let pipe = File::options().read(true).write(true).open(sandbox.path("pipe")).unwrap();
        let shop = Self { sandbox, pipe: BufReader::new(pipe) };

        for number in 0..services {
            shop.add_service(number);
        }
        shop.sandbox.commit(&format!("#- deploy.sh\n#!/bin/sh\necho > \"$SANDBOX/pipe\"\n#- ship.yaml\n{pipeline}"));
        shop
    }

    /// Writes the files of the service with this number, and does not commit.
    pub fn add_service(&self, number: usize) {
        self.sandbox.write(&format!(
            "#- services/s{number}/app.toml\nport = {number}\n#- services/s{number}/start.sh\nexec s{number}"
        ));
        self.set_tag(number, 0);
    }

    /// Edits the service with this number, and does not commit.
    pub fn set_tag(&self, number: usize, tag: usize) {
        self.sandbox.write(&format!(
            "#- services/s{number}/service.yaml
service:
  name: s{number}
  artifacts:
    primary: {{type: docker, spec: {{image: shop/s{number}, tag: {tag}}}}}
  variables: {{WORKERS: 2}}
  config_files: [services/s{number}/app.toml]
  paths: [services/s{number}/start.sh]"
        ));
    }

    /// Waits until the script has started this many more times.
    pub fn wait_for_scripts(&mut self, count: usize) {
        for _ in 0..count {
            self.pipe.read_line(&mut String::new()).unwrap();
        }
    }
}
