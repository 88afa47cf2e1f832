//! What a notification's `on` may name.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::item::Item;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Occasion {
    Start,
    Success,
    /// Of one target, or of a stage without one, as soon as that is over.
    Failure,
    Rollback,
    Approval,
    Drift,
    BrokenCommit,
    End,
    RunFailed,
    StageStart,
    StageSuccess,
    StageFailed,
    StepFailed,
    TriggerFailed,
    /// The rest cannot be asked for. A commit has been read.
    Commit,
    /// What an alert was about is over.
    Recovery,
    Test,
    EmailStep,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subscription {
    pub occasion: Occasion,
    /// The only stages that it is about; empty for all.
    pub stages: Vec<String>,
}

impl From<Occasion> for Subscription {
    fn from(occasion: Occasion) -> Self {
        Self { occasion, stages: Vec::new() }
    }
}

type Words = [(&'static str, &'static [Occasion])];

use Occasion::*;

const OWN: &Words = &[
    ("start", &[Start]),
    ("success", &[Success]),
    ("failure", &[Failure]),
    ("rollback", &[Rollback]),
    ("approval", &[Approval]),
    ("drift", &[Drift]),
    ("broken-commit", &[BrokenCommit]),
    ("end", &[End]),
    ("all", &[Start, End, Failure, Rollback, Approval, Drift, BrokenCommit, TriggerFailed]),
];
/// Harness's, by what they are about. v0 writes the two words as one.
const OF_HARNESS: [(&str, &Words); 4] = [
    (
        "pipeline",
        &[
            ("start", &[Start]),
            ("success", &[Success]),
            ("failed", &[RunFailed]),
            ("end", &[End]),
            ("all", &[Start, End]),
            ("paused", &[Approval]),
            ("resumed", &[]),
        ],
    ),
    (
        "stage",
        &[
            ("start", &[StageStart]),
            ("success", &[StageSuccess]),
            ("failed", &[StageFailed]),
            ("all", &[StageStart, StageSuccess, StageFailed]),
        ],
    ),
    ("step", &[("failed", &[StepFailed]), ("all", &[StepFailed])]),
    ("trigger", &[("failed", &[TriggerFailed]), ("all", &[TriggerFailed])]),
];
const OF_V0: &Words = &[
    ("AllEvents", &[Start, End, StageStart, StageSuccess, StageFailed, StepFailed, TriggerFailed, Approval]),
    ("WaitingForUserAction", &[Approval]),
];

pub(super) fn read(list: Item) -> Vec<Subscription> {
    if list.is_empty() {
        list.invalid::<()>("this names no events", "list some, such as `[failure, rollback]`, or remove `on`");
    }
    list.each(one).concat()
}

fn one(item: Item) -> Option<Vec<Subscription>> {
    if !item.is_map() {
        return Some(within(word(item)?, None));
    } else if item.peek("type").is_some() {
        return item.fields("an event", |fields| {
            let stages = fields.get("forStages");
            Some(within(word(fields.require("type")?)?, stages))
        });
    }
    item.fields("an event", |fields| {
        let mut all = Vec::new();
        for (subject, words) in OF_HARNESS {
            for entry in fields.get(subject).map(Item::items).unwrap_or_default() {
                if !entry.is_map() {
                    all.extend(within(entry.choice("event", words)?, None));
                    continue;
                }
                entry.fields("a stage's event", |fields| {
                    all.extend(
                        words
                            .iter()
                            .filter_map(|(word, found)| Some(within(found, Some(fields.present(word)?))))
                            .flatten(),
                    );
                    Some(())
                });
            }
        }
        Some(all)
    })
}

fn word(item: Item) -> Option<&'static [Occasion]> {
    let joined = OF_HARNESS
        .iter()
        .flat_map(|(subject, words)| words.iter().map(move |(word, found)| (format!("{subject}{word}"), *found)));
    let mut others = joined.chain(OF_V0.iter().map(|(word, found)| ((*word).to_owned(), *found)));
    others.find(|(word, _)| item.is(word)).map(|(_, found)| found).or_else(|| item.choice("event", OWN))
}

fn within(occasions: &[Occasion], stages: Option<Item>) -> Vec<Subscription> {
    let stages = stages.filter(|list| !list.items().iter().any(|stage| stage.is("AllStages") || stage.is("all")));
    let stages = stages.map(|list| list.each(Item::literal)).unwrap_or_default();
    occasions.iter().map(|occasion| Subscription { occasion: *occasion, stages: stages.clone() }).collect()
}
