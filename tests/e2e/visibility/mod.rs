//! What each token and login may see and do.

mod connections;
mod forms;
mod limited;
mod logins;
mod past_errors;
mod reports;
mod walk;
