//! Reads flags for helm, which both a service's manifests and a step may give.

use crate::base::diagnostic::{Code, Diagnostic};
use crate::base::expr::Template;
use crate::model::entities::read::item::Item;

pub fn upgrade_flags(list: Item) -> Vec<Template> {
    list.each(|item| helm_flag(item, &["upgrade", "install"]))
}

/// Reads `--flag`, `{command: upgrade, flag: --flag}` or `{upgrade: --flag}`.
pub fn helm_flag(item: Item, commands: &[&str]) -> Option<Template> {
    let (command, flag) = match item.peek("flag") {
        _ if !item.is_map() => return item.template(),
        Some(_) => item.fields("a flag", |fields| {
            let command = fields.any(&["command", "commandType"]).and_then(Item::literal);
            Some((command.unwrap_or_else(|| commands[0].to_owned()), fields.require("flag")?))
        })?,
        None => item.entries().pop().map(|(command, flag)| (command.text, flag))?,
    };
    if !commands.iter().any(|known| command.eq_ignore_ascii_case(known)) {
        let message = format!("flags go only to `helm {}`, so those for `{command}` are ignored", commands[0]);
        item.report(Diagnostic::warning(Code::Unsupported, item.at(), message).hint("remove this item"));
        return None;
    }
    flag.template()
}
