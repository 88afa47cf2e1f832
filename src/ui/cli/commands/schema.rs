//! `belay schema`: prints the JSON Schema of entity files.

use crate::model::entities;
use crate::ui::cli::error::CommandResult;
use crate::ui::cli::output;

pub fn run() -> CommandResult {
    Ok(output::json(&entities::schema())?)
}
