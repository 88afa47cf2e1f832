//! The stored form of what binds the stages of a run's graph to each other.

use serde::{Deserialize, Serialize};

use crate::base::stored::stored_as;
use crate::base::time::Period;
use crate::model::entities::Pace;
use crate::model::plan::{Pool, StageConstraints};

#[derive(Serialize, Deserialize)]
#[serde(remote = "StageConstraints")]
struct StageConstraintsFormat {
    #[serde(rename = "pools")]
    pools: Vec<Pool>,
    #[serde(rename = "barriers")]
    barriers: Vec<(Vec<usize>, usize)>,
}
stored_as!(StageConstraints, StageConstraintsFormat);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Pool")]
struct PoolFormat {
    #[serde(rename = "id")]
    id: usize,
    #[serde(rename = "member")]
    member: usize,
    #[serde(rename = "pace")]
    pace: Pace,
    #[serde(rename = "timeout")]
    timeout: Option<Period>,
}
stored_as!(Pool, PoolFormat);
