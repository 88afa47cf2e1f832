//! Methods that only forward to the functions of this module.

use std::io::{Read, Write};

use serde_json::Value;

use super::{Address, Api, Autoscalers, Patch, Pod, Waiting};
use crate::model::manifest::Object;
use crate::model::manifest::diff::Difference;
use crate::model::manifest::fields::Reach;
use crate::system::progress::Fallible;

macro_rules! forward {
    ($($old:ident => $new:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        $(pub fn $old(&self, $($argument: $type),*) -> $result { super::$new(self, $($argument),*) })*
    };
}

impl Api<'_> {
    forward! {
        apply => apply(object: &Object, manager: &str) -> Fallible<Value>;
        apply_over => apply_over(object: &Object, live: &Value, manager: &str) -> Fallible<Value>;
        dry_run => dry_run(object: &Object, manager: &str) -> Fallible<Value>;
        dry_run_over => dry_run_over(object: &Object, live: &Value, manager: &str, reach: Reach) -> Fallible<Value>;
        take_over => take_over(object: &Object, live: &Value, manager: &str, reach: Reach) -> Fallible<()>;
        undo_overwrites => undo_overwrites(object: &Object, before: &Value) -> Fallible<()>;
        compare => compare(objects: &[(Object, &str)], knows_secrets: bool) -> Fallible<Vec<Difference>>;
        drift => drift(objects: &[(Object, &str)]) -> Fallible<Vec<Difference>>;
        await_health => await_health(addresses: &[Address], waiting: Waiting) -> Fallible<()>;
        describe_unready => describe_unready(addresses: &[Address], waiting: Waiting) -> Option<String>;
        await_deletion => await_deletion(address: &Address, live: &Value) -> Fallible<()>;
        await_pods_told => await_pods_terminating(workload: &Value) -> Fallible<()>;
        revisions => revisions(workload: &Value) -> Fallible<Vec<(u64, Value)>>;
        exec => exec(pod: &Address, container: &str, script: &str, input: impl Read, output: impl Write) -> Fallible<()>;
        running_pods => running_pods(workload: &Address) -> Fallible<Vec<Pod>>;
        selected_pods => selected_pods(namespace: &str, selector: &str) -> Fallible<Vec<Pod>>;
        whole_log_since => whole_log_since(pod: &Address, container: &str, time: &str) -> Fallible<String>;
        log_since => log_since(pod: &Pod, container: &str, time: &str) -> Fallible<String>;
    }

    pub fn patch(&self, address: &Address, form: Patch, body: &Value, manager: &str, is_dry: bool) -> Fallible<Value> {
        if is_dry {
            self.dry_run_patch(address, form, body, manager)
        } else {
            self.real_patch(address, form, body, manager)
        }
    }
}

impl Autoscalers {
    pub fn govern(&mut self, api: &Api, live: &Value) -> Fallible<bool> {
        self.is_autoscaled(api, live)
    }
}
