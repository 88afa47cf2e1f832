//! Reads flags for helm, which both a service's manifests and a step may give.

use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::Template;
use crate::model::entities::read::item::Item;

pub fn upgrade_flags(list: Item) -> Vec<Template> {
    list.each(|item| helm_flag(item, &["upgrade", "install"]))
}

/// Reads `--flag`, `{command: upgrade, flag: --flag}` or `{upgrade: --flag}`.
///
/// A flag for any command but `commands` is ignored, with a warning. The first of `commands` is the default.
pub fn helm_flag(item: Item, commands: &[&str]) -> Option<Template> {
    if !item.is_map() {
        return item.template();
    }
    let (command, flag) = command_and_flag(item, commands[0])?;
    if !commands.iter().any(|known| command.eq_ignore_ascii_case(known)) {
        let message = format!("flags go only to `helm {}`, so those for `{command}` are ignored", commands[0]);
        item.report(Diagnostic::warning(Code::Unsupported, item.at(), message).hint("remove this item"));
        return None;
    }
    flag.template()
}

fn command_and_flag<'a>(item: Item<'a>, default_command: &str) -> Option<(String, Item<'a>)> {
    if item.peek("flag").is_none() {
        let (command, flag) = item.entries().pop()?;
        return Some((command.text, flag));
    }
    item.fields("a flag", |fields| {
        let command = fields.any(&["command", "commandType"]).and_then(Item::literal);
        let flag = fields.require("flag")?;
        Some((command.unwrap_or_else(|| default_command.to_owned()), flag))
    })
}
