//! A version goes out, is rolled back by hand, and then has a chance to return. Single moves seldom add up to that.

use std::time::Duration;

use super::oracle::Checked;
use super::repository::{Place, SERVICES};
use super::world::Campaign;
use crate::daemon::queries::Targets;
use crate::daemon::simulation::operator::only;
use crate::daemon::writer::{Action, RollbackRequest};

impl Campaign {
    pub fn incident(&mut self) -> Checked {
        let mut places = Place::all();
        if self.shape.promotes_on.is_some() {
            places.retain(Place::is_production);
        }
        let place = self.random.choice(places).unwrap();
        let mut repository = self.tip().clone();
        let service = SERVICES.iter().position(|service| *service == place.service()).unwrap();
        repository.versions[service] = format!("v{}", self.random.u32(1..1_000_000));
        repository.is_broken = false;
        self.unfreeze()?;
        self.commit_to_main(&format!("{} is {}", place.service(), repository.versions[service]), repository)?;
        self.let_work_go_on()?;

        let targets = Targets { infrastructure: None, ..only(&self.tip().target(&place)) };
        let _ = self.ask("ann", Action::Rollback(RollbackRequest { targets, to: None }))?;
        self.finish_all()?;
        self.resume_all()?;
        self.check_status()?;

        if self.random.bool() {
            self.commit_unrelated()?;
        } else {
            self.rename()?;
        }
        self.let_work_go_on()
    }

    /// Gives a commit the votes and the time that it needs to reach production, unless something holds it up.
    fn let_work_go_on(&mut self) -> Checked {
        for _ in 0..3 {
            self.finish_all()?;
            self.vote()?;
            for (run, id) in self.simulation.awaited_approvals() {
                self.approve(run, &id)?;
            }
            self.finish_all()?;
            self.wait(Duration::from_mins(3))?;
        }
        self.finish_all()
    }
}
