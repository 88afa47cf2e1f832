//! A repository with every kind of entity, each of which matters to production, and the slips that a typist makes.
//!
//! The planner's tests try every slip. The end-to-end test tries a seeded choice of them on a daemon.

use std::collections::BTreeSet;

/// Each file as its name and text. Production's deployment shows the effect of each but the notification.
pub const FILES: [(&str, &str); 13] = [
    (
        "api.yaml",
        "service:
  name: api
  artifacts:
    primary:
      connector: registry
      image: shop/api
      tag: 1.4
  variables:
    DB: development
    WORKERS: 1
    REGION: none",
    ),
    (
        "production.yaml",
        "environment:
  name: production
  type: production
  approvals: none
  overrides:
    variables:
      WORKERS: 8",
    ),
    ("east.yaml", "infrastructure:\n  name: east\n  environment: production\n  variables:\n    REGION: east"),
    ("database.yaml", "overrides:\n  environment: production\n  service: api\n  variables:\n    DB: live"),
    ("customers.yaml", "environment_group:\n  name: customers\n  environments:\n    - production"),
    ("domain.yaml", "variable:\n  name: domain\n  value: shop.invalid"),
    ("registry.yaml", "connector:\n  name: registry\n  type: docker\n  url: https://registry.belay.invalid"),
    ("large.yaml", "input_set:\n  name: large\n  pipeline: ship\n  inputs:\n    size: large"),
    ("push.yaml", "trigger:\n  name: on-push\n  pipeline: ship\n  on:\n    push:\n      input_sets: [large]"),
    (
        "deploy.yaml",
        "template:
  name: deploy
  step:
    run: note $(cat stamp) $DB $WORKERS $REGION $SIZE ${{ artifacts.primary.image }} ${{ variable.domain }} ${{ secrets.phrase }}",
    ),
    (
        "ship.yaml",
        "pipeline:
  name: ship
  inputs:
    size: {default: small}
  env:
    SIZE: ${{ inputs.size }}
  service: api
  environment:
    group: customers
  stages:
    - steps:
        - template: {uses: deploy}",
    ),
    (
        "chat.yaml",
        "notification:\n  name: chat\n  uses: slack\n  with:\n    webhook: ${{ secrets.chat }}\n  on: [drift]",
    ),
    (
        "phrase.yaml",
        "secret:\n  name: phrase\n  age: |\n    -----BEGIN AGE ENCRYPTED FILE-----\n    YWdl\n    -----END AGE ENCRYPTED FILE-----",
    ),
];

/// While this is in the repository, whole or not, production is not deployed.
pub const FREEZE: (&str, &str) = (
    "holidays.yaml",
    "freeze:\n  name: holidays\n  windows:\n    - from: 2020-01-01 00:00\n      to: 2090-01-01 00:00",
);

#[derive(Clone, Copy, Debug)]
pub enum Slip {
    Indent,
    Tab,
    Case,
    MissingColon,
}

impl Slip {
    pub const ALL: [Self; 4] = [Self::Indent, Self::Tab, Self::Case, Self::MissingColon];

    /// Lists each text that one slip of this kind makes of a file.
    pub fn variants(self, text: &str) -> Vec<String> {
        let lines: Vec<&str> = text.lines().collect();
        let mut variants = Vec::new();
        for (index, line) in lines.iter().enumerate() {
            for slipped in self.of_line(line) {
                if slipped != *line {
                    let mut edited = lines.clone();
                    edited[index] = &slipped;
                    variants.push(edited.join("\n"));
                }
            }
        }
        variants
    }

    fn of_line(self, line: &str) -> Vec<String> {
        let content = line.trim_start();
        let indent = &line[..line.len() - content.len()];
        match self {
            Self::Indent => {
                let own = indent.len();
                let widths = BTreeSet::from([0, own.saturating_sub(2), own.saturating_sub(1), own + 1, own + 2]);
                widths.into_iter().map(|width| " ".repeat(width) + content).collect()
            }
            Self::Tab => vec![format!("\t{content}"), line.replacen("  ", "\t", 1), line.replacen(": ", ":\t", 1)],
            Self::Case => {
                let Some((key, value)) = line.split_once(':') else { return Vec::new() };
                let mut variants =
                    vec![format!("{}:{value}", capitalised(key)), format!("{}:{value}", key.to_uppercase())];
                // Other values are data, which may be in any case.
                if ["environment", "service", "pipeline", "connector", "group"].contains(&key.trim()) {
                    variants.push(format!("{key}:{}", capitalised(value)));
                }
                variants
            }
            Self::MissingColon => vec![line.replacen(':', "", 1), line.replacen(": ", ":", 1)],
        }
    }
}

fn capitalised(text: &str) -> String {
    let Some(first) = text.chars().find(char::is_ascii_alphabetic) else { return text.to_owned() };
    text.replacen(first, &first.to_ascii_uppercase().to_string(), 1)
}
