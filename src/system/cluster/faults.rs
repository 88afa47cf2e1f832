//! Lets the errors of manifests end a step. They are defined in `model`, which cannot name [`Fault`].

use crate::model::manifest::hooks::AnnotationError;
use crate::model::manifest::routes::RouteError;
use crate::model::manifest::variants::StrategyError;
use crate::system::progress::Fault;

impl From<AnnotationError> for Fault {
    fn from(error: AnnotationError) -> Self {
        Self::mistake(error.to_string(), error.hint())
    }
}

impl From<RouteError> for Fault {
    fn from(error: RouteError) -> Self {
        match error.hint() {
            Some(hint) => Self::mistake(error.to_string(), hint),
            None => Self::Other(error.to_string()),
        }
    }
}

impl From<StrategyError> for Fault {
    fn from(error: StrategyError) -> Self {
        Self::mistake(error.to_string(), error.hint())
    }
}
