//! The `email` step, and addresses.

use crate::base::expr::Template;
use crate::model::entities::Action;
use crate::model::entities::read::item::Item;

#[derive(Clone, Debug, PartialEq)]
pub struct Email {
    pub to: Vec<Template>,
    pub cc: Vec<Template>,
    pub subject: Template,
    pub body: Option<Template>,
}

impl Email {
    pub fn templates(&self) -> Vec<&Template> {
        self.to.iter().chain(&self.cc).chain([&self.subject]).chain(&self.body).collect()
    }
}

/// Splits text that may hold several addresses.
pub fn addresses(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', ';']).map(str::trim).filter(|address| !address.is_empty())
}

pub(crate) fn recipients(item: Item) -> Option<Template> {
    let template = item.template()?;
    let unfit = addresses(template.as_literal().unwrap_or_default())
        .find(|text| text.parse::<lettre::message::Mailbox>().is_err());
    match unfit {
        Some(text) => item.invalid(format!("`{text}` is not an e-mail address"), "write one such as ops@example.com"),
        None => Some(template),
    }
}

pub(crate) fn read(item: Item) -> Option<Action> {
    item.fields("an `email` step", |fields| {
        fields.without_effect(&["to_user_groups", "cc_user_groups"]);
        let cc = fields.any(&["cc", "cc_email_ids"]).map(|list| list.each(recipients)).unwrap_or_default();
        let body = fields.get("body").and_then(Item::template);
        let (to, subject) =
            (fields.any(&["to", "email_ids"]).or_else(|| fields.require("to")), fields.require("subject"));
        Some(Action::Email(Email { to: to?.each(recipients), cc, subject: subject?.template()?, body }.into()))
    })
}
