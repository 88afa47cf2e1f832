//! Checks that a daemon with some settings could do its work, and changes nothing.
//!
//! Each area that is checked has a file of its own. What steps reach, such as clusters, is checked by their kinds.

mod delegates;
mod record;
mod repository;
mod secrets;
mod state;
mod steps;
mod tools;

use std::io;

use self::repository::FirstBranch;
use self::steps::PlannedSteps;
use crate::base::text::redact;
use crate::daemon::config::Config;
use crate::runner::runners;
pub use crate::runner::{Check, Grade};
use crate::system::secrets::SecretStore;
use crate::system::state_folder::StateFolder;

/// Runs every check. If the repository cannot be read, the checks that depend on it are left out.
pub fn examine(config: &Config) -> io::Result<Vec<Check>> {
    let folder = StateFolder::at(&config.state);
    let mirrors = tempfile::tempdir()?;
    let mut checks = vec![state::check(&folder)];
    checks.extend(secrets::check_folders(config));

    let location = redact(&config.source.location);
    let branch = match FirstBranch::read(config, mirrors.path()) {
        Ok(branch) => branch,
        Err(error) => {
            checks.push(Check::failed("repository", location, format!("{}; {}", error.message, error.hint)));
            return Ok(checks);
        }
    };
    checks.push(branch.check(location));
    checks.extend(record::check(config, &folder, mirrors.path()));

    let age_key = config.age_key.clone().unwrap_or_else(|| folder.age_key());
    let secret_store = SecretStore::new(config.secrets_dir.clone(), age_key);
    let steps = PlannedSteps::new(config, &branch, &secret_store);
    let areas = [
        tools::check(config, &branch, &steps),
        secrets::check(&branch.tip, &steps, &secret_store),
        check_with_each_kind(&steps),
        delegates::check(&steps),
    ];
    for mut area in areas {
        area.sort();
        area.dedup();
        checks.append(&mut area);
    }
    Ok(checks)
}

fn check_with_each_kind(steps: &PlannedSteps) -> Vec<Check> {
    let examined = steps.examined();
    runners().flat_map(|runner| runner.examine(&examined)).collect()
}
