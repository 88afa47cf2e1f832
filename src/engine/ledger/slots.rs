//! Limits how many scripts run at once.

/// Counts the attempts that weigh on the daemon's machine.
#[derive(Debug, Default)]
pub struct Slots {
    occupied: usize,
    capacity: usize,
}

/// Whether work queues for a slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    Deployment,
    /// A rollback, or belay's other work on a target, does not queue behind deployments.
    Recovery,
}

impl Slots {
    pub fn occupied(&self) -> usize {
        self.occupied
    }

    pub fn set_capacity(&mut self, capacity: usize) {
        self.capacity = capacity;
    }

    /// Tells whether nothing at all may start, as while the daemon starts or stops.
    pub fn is_closed(&self) -> bool {
        self.capacity == 0
    }

    /// Tells whether a script may start now. Recovery may go beyond the capacity.
    pub fn has_room_for(&self, priority: Priority) -> bool {
        match priority {
            Priority::Deployment => self.occupied < self.capacity,
            Priority::Recovery => !self.is_closed(),
        }
    }

    pub fn occupy(&mut self) {
        self.occupied += 1;
    }

    pub fn vacate(&mut self) {
        self.occupied -= 1;
    }

    pub fn vacate_all(&mut self) {
        self.occupied = 0;
    }
}
