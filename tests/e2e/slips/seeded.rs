//! One seeded slip of each kind, in each kind of entity, as a new file and as an edit.
//!
//! `SEED=N` chooses other slips.

use super::diagnostics;
use super::shop::{FILES, FREEZE, Slip};
use crate::support::*;

/// What production's script notes when every entity has its effect.
const WHOLE: &str = "live 8 east large registry.belay.invalid/shop/api:1.4 shop.invalid current";

struct Shop {
    sandbox: Sandbox,
    commits: usize,
}

impl Shop {
    /// Commits a file, or its removal, beside a change that is due in production. Returns what was deployed.
    fn push(&mut self, name: &str, text: Option<&str>) -> Vec<String> {
        self.commits += 1;
        match text {
            Some(text) => self.sandbox.write(&format!("#- {name}\n{text}")),
            None => {
                self.sandbox.shell(&format!("rm -f {name}"));
            }
        }
        self.sandbox.push(&format!("#- stamp\n{}", self.commits));

        // Each note starts with the stamp of the commit that it deployed.
        let stamp = format!("{} ", self.commits);
        self.sandbox.take_journal().iter().filter_map(|note| note.strip_prefix(&stamp)).map(str::to_owned).collect()
    }
}

#[test]
fn production_is_never_deployed_with_an_entity_silently_dropped() {
    let seed = std::env::var("SEED").map_or(13, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let sandbox = Sandbox::with("#- README.md\nshop");
    let _daemon = sandbox.serve(&[]);
    let secret = sandbox.shell("printf current | belay secret encrypt phrase");
    let files = FILES.map(|(name, text)| (name, if name == "phrase.yaml" { secret.as_str() } else { text }));
    for (name, text) in files {
        sandbox.write(&format!("#- {name}\n{text}"));
    }
    let mut shop = Shop { sandbox, commits: 0 };
    assert_eq!(shop.push("README.md", None), [WHOLE]);

    let (freeze_file, _) = FREEZE;
    let mut faults = Vec::new();
    for (name, text) in files.into_iter().chain([FREEZE]) {
        let meant = if name == freeze_file { vec![] } else { vec![WHOLE] };
        for slip in Slip::ALL {
            for before in [None, Some(text)] {
                let slipped = random.choice(slip.variants(text)).unwrap();
                shop.push(name, before);
                let deployed = shop.push(name, Some(&slipped));
                let has_error = || diagnostics(&shop.sandbox).iter().any(|line| line.starts_with("error "));
                // A slip either changes nothing, or stops the deployment with an error.
                let is_safe = deployed == meant || (deployed.is_empty() && has_error());
                if !is_safe {
                    faults.push(format!("new: {}, deployed: {deployed:?}\n{slipped}\n", before.is_none()));
                }
            }
        }
        assert_eq!(shop.push(name, Some(text)), meant, "once {name} is mended");
    }
    assert!(faults.is_empty(), "seed {seed}:\n{}", faults.join("\n"));
}
