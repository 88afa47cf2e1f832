//! What can still be told of a broken entity, so that belay stops everything it might have affected, and no more.

use super::sections::Section;
use super::sketch::{Entry, without_comment};
use crate::model::entities::{Entity, FreezeScope, Kind, Tags};

/// Clues to what a broken entity was for.
///
/// Names are as they were written, and may be misspelt. A clue that is absent could have been anything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Clues {
    pub id: Option<String>,
    pub name: Option<String>,
    /// What its `environment` may have been.
    pub environments: Vec<String>,
    pub service: Option<String>,
    pub infrastructure: Option<String>,
    pub pipeline: Option<String>,
    /// Every key and value in the entity, as any of them may be a tag that is out of place.
    pub tags: Tags,
    /// The document in lower case, and without comments.
    pub(in crate::model) text: String,
}

impl Clues {
    /// `text` is the whole document.
    pub(crate) fn read(section: Option<&Section>, text: &str) -> Self {
        let lines: Vec<&str> = text.lines().map(without_comment).collect();
        let text = lines.join("\n").to_lowercase();
        let Some(section) = section else { return Self { text, ..Self::default() } };
        Self {
            id: own_name(section, &["id", "identifier"]),
            name: own_name(section, &["name", "nmae", "naem"]),
            environments: closest_values(section, &["environment", "environmentRef"]),
            service: single(own_values(section, &["service", "serviceRef"])),
            infrastructure: single(own_values(section, &["infrastructure", "infraIdentifier"])),
            pipeline: single(closest_values(section, &["pipeline", "pipelineIdentifier"])),
            tags: section.all.iter().map(|entry| (entry.key.clone(), entry.value.clone())).collect(),
            text,
        }
    }

    /// Notes what a valid entity applies to, for when its file breaks.
    ///
    /// Returns `None` for a kind that applies only where it is named.
    pub fn of(entity: &Entity) -> Option<Self> {
        let mut clues = Self::default();
        match entity {
            Entity::Overrides(overrides) => {
                clues.environments = vec![overrides.environment.text.clone()];
                clues.service = overrides.service.as_ref().map(|name| name.text.clone());
                clues.infrastructure = overrides.infrastructure.as_ref().map(|name| name.text.clone());
            }
            Entity::Freeze(freeze) => match &freeze.environments {
                FreezeScope::Production => {}
                FreezeScope::All => clues.text = "all".to_owned(),
                FreezeScope::Listed(names) => {
                    let names: Vec<&str> = names.iter().map(|name| name.text.as_str()).collect();
                    clues.text = names.join("\n").to_lowercase();
                }
            },
            Entity::Trigger(trigger) => {
                clues.pipeline = Some(trigger.pipeline.text.clone());
                clues.text = trigger.events().join("\n").to_lowercase();
            }
            Entity::HealthCheck(check) => return Some(Self::of_health_check(&check.identity.id)),
            _ => return None,
        }
        Some(clues)
    }

    /// `id` is a health check's, such as `database.example.com`.
    pub fn of_health_check(id: &str) -> Self {
        let (kind, group) = id.split_once('.').unwrap_or((id, ""));
        let tags = Tags::from([("kind".to_owned(), kind.to_owned()), ("group".to_owned(), group.to_owned())]);
        Self { tags, ..Self::default() }
    }

    /// Tells whether the entity has this word or name anywhere in it, in any case.
    pub fn mentions(&self, word: &str) -> bool {
        let word = word.to_lowercase();
        let is_part_of_name = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
        self.text.match_indices(&word).any(|(start, _)| {
            let before = &self.text[..start];
            let after = &self.text[start + word.len()..];
            // A list's dash may have lost the space after it.
            let starts_name = before.ends_with(" -") || !before.ends_with(is_part_of_name);
            starts_name && !after.starts_with(is_part_of_name)
        })
    }
}

/// Finds the entity's id or name.
fn own_name(section: &Section, keys: &[&str]) -> Option<String> {
    // In the other kinds, a deeper key may be the name of something else, such as a stage.
    let is_flat = matches!(section.kind, Kind::Connector | Kind::Secret | Kind::Variable | Kind::Freeze);
    let values = if is_flat { closest_values(section, keys) } else { own_values(section, keys) };
    values.into_iter().next()
}

fn own_values(section: &Section, keys: &[&str]) -> Vec<String> {
    plain_values(section.own(keys))
}

/// Lists the values of the entity's own keys, or else of such keys at any depth.
fn closest_values(section: &Section, keys: &[&str]) -> Vec<String> {
    let own = own_values(section, keys);
    if own.is_empty() { plain_values(section.anywhere(keys)) } else { own }
}

/// Several values are no clue, as any of them may be the right one.
fn single(mut values: Vec<String>) -> Option<String> {
    if values.len() == 1 { values.pop() } else { None }
}

/// Leaves out aliases, expressions, block text and ciphertext, which could stand for anything.
fn plain_values(entries: Vec<&Entry>) -> Vec<String> {
    let values = entries.into_iter().map(|entry| &entry.value);
    values
        .filter(|value| value.starts_with(char::is_alphanumeric) && !value.contains(['[', '{', '<']))
        .cloned()
        .collect()
}
