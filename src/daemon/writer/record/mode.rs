//! Which messages a daemon may act on, as its record stands.

use std::collections::VecDeque;

use crate::daemon::writer::message::{Message, Request};
use crate::system::rejection::RejectionCode;

/// What the record lets the daemon do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Nothing, as the record may yet replace the state.
    Starting,
    Working,
    /// It may only see its steps end.
    Fenced,
}

impl Mode {
    /// Returns the messages to act on. The requests among the others are refused.
    pub fn admit(self, messages: VecDeque<Message>) -> VecDeque<Message> {
        let reason = match self {
            Self::Working => return messages,
            Self::Starting => "belay has not read its record yet",
            Self::Fenced => "another daemon has taken over the record, so this one starts nothing more",
        };
        let mut admitted = VecDeque::new();
        for message in messages {
            if matches!(message, Message::Stop) || self == Self::Fenced && !may_start_work(&message) {
                admitted.push_back(message);
            } else if let Message::Request(_, reply) = message {
                let _ = reply.send(Err(RejectionCode::Unavailable.because(reason, "`belay status` says why")));
            }
        }
        admitted
    }
}

fn may_start_work(message: &Message) -> bool {
    match message {
        Message::Request(request, _) => matches!(**request, Request::Action(..) | Request::Hook(_)),
        Message::Finished(..) | Message::Stalled(..) | Message::Sent(..) => false,
        _ => true,
    }
}
