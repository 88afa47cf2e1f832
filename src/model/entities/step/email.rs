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

/// Reads text that holds addresses. Text with an expression is checked only when the message is sent.
pub(crate) fn recipients(item: Item) -> Option<Template> {
    let template = item.template()?;
    for address in addresses(template.as_literal().unwrap_or_default()) {
        if address.parse::<lettre::message::Mailbox>().is_err() {
            return item.invalid(format!("`{address}` is not an e-mail address"), "write one such as ops@example.com");
        }
    }
    Some(template)
}

pub(crate) fn read(item: Item) -> Option<Action> {
    item.fields("an `email` step", |fields| {
        fields.without_effect(&["to_user_groups", "cc_user_groups"]);
        let cc = fields.list(&["cc", "cc_email_ids"], recipients);
        let body = fields.get("body").and_then(Item::template);
        let to = fields.require_any(&["to", "email_ids"]);
        let subject = fields.require("subject");
        let email = Email { to: to?.each(recipients), cc, subject: subject?.template()?, body };
        Some(Action::Email(Box::new(email)))
    })
}
