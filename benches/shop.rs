//! A repository of many services, each of three files, that one script deploys.

use std::fs::File;
use std::io::{BufRead, BufReader};

use crate::measure;
use crate::support::Sandbox;

pub struct Shop {
    pub sandbox: Sandbox,
    /// The script's first line writes to this pipe.
    pipe: BufReader<File>,
}

impl Shop {
    pub fn of(services: usize) -> Self {
        let sandbox = measure::sandbox();
        sandbox.shell_in("", "mkfifo pipe");
        // Opened for writing too, so that it never reads as ended.
        let pipe = BufReader::new(File::options().read(true).write(true).open(sandbox.path("pipe")).unwrap());
        let shop = Self { sandbox, pipe };
        for number in 0..services {
            shop.sandbox.write(&format!(
                "#- services/s{number}/app.toml\nport = {number}\n#- services/s{number}/start.sh\nexec s{number}"
            ));
            shop.set_tag(number, 0);
        }
        shop.sandbox.commit(
            "#- deploy.sh\n#!/bin/sh\necho > \"$SANDBOX/pipe\"
#- ship.yaml\npipeline: {on: push, service: all, stages: [{steps: ['./deploy.sh ${{ artifacts.primary.image }}']}]}",
        );
        shop
    }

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

    pub fn wait_for_scripts(&mut self, count: usize) {
        (0..count).for_each(|_| _ = self.pipe.read_line(&mut String::new()).unwrap());
    }
}
