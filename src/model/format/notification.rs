//! The stored form of notifications.

use serde::{Deserialize, Serialize};

use crate::base::diagnostic::Location;
use crate::base::expr::Template;
use crate::base::stored::stored_as;
use crate::model::entities::{Channel, Identity, Name, Notification, Occasion, Shaped, Subscription, Variables};

#[derive(Serialize, Deserialize)]
#[serde(remote = "Notification")]
struct NotificationFormat {
    #[serde(flatten)]
    identity: Identity,
    #[serde(skip)]
    at: Location,
    #[serde(rename = "on")]
    on: Vec<Subscription>,
    #[serde(rename = "services")]
    services: Vec<Name>,
    #[serde(rename = "environments")]
    environments: Vec<Name>,
    #[serde(rename = "pipelines")]
    pipelines: Vec<Name>,
    #[serde(rename = "uses")]
    uses: Channel,
    #[serde(rename = "to")]
    to: Vec<Template>,
    #[serde(rename = "with")]
    with: Variables,
    #[serde(rename = "headers")]
    headers: Option<Shaped>,
    #[serde(rename = "options")]
    options: Variables,
}
stored_as!(Notification, NotificationFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Channel")]
enum ChannelFormat {
    #[serde(rename = "slack")]
    Slack,
    #[serde(rename = "teams")]
    Teams,
    #[serde(rename = "pagerduty")]
    Pagerduty,
    #[serde(rename = "webhook")]
    Webhook,
    #[serde(rename = "email")]
    Email,
    #[serde(rename = "github")]
    Github,
    #[serde(rename = "gitlab")]
    Gitlab,
    #[serde(rename = "gitea")]
    Gitea,
}
stored_as!(Channel, ChannelFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Subscription")]
struct SubscriptionFormat {
    #[serde(rename = "occasion")]
    occasion: Occasion,
    #[serde(rename = "stages")]
    stages: Vec<String>,
}
stored_as!(Subscription, SubscriptionFormat);
