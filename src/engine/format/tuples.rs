//! The structs that are stored as JSON arrays, with their fields in the order given here.

use serde::{Deserialize, Serialize};

use crate::engine::LaunchRelease;
use crate::engine::gates::policies::PolicyQuery;
use crate::engine::jobs::job::{DisplacedRelease, PendingOutcome};
use crate::engine::ledger::hold::Culprit;
use crate::engine::scheduler::tickets::QueueStep;

macro_rules! stored_as_tuple {
    ($working:ident { $($field:ident),+ }) => {
        impl Serialize for $working {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                ($(&self.$field),+).serialize(serializer)
            }
        }

        impl<'de> Deserialize<'de> for $working {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let ($($field),+) = Deserialize::deserialize(deserializer)?;
                Ok(Self { $($field),+ })
            }
        }
    };
}

stored_as_tuple!(PolicyQuery { policies, inputs, outputs });
stored_as_tuple!(DisplacedRelease { release, awaited_successor });
stored_as_tuple!(PendingOutcome { outcome, hold });
stored_as_tuple!(QueueStep { job, stage, index });
stored_as_tuple!(Culprit { target, fingerprint });
stored_as_tuple!(LaunchRelease { id, is_own });
