//! Prints a run's steps and their logs, as they stand or as they come.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::time::{Duration, Instant};

use super::Failure;
use super::client::{Client, Connection, decode};
use super::output::{self, FAINT, STRONG, paint, say};
use crate::base::text::printable;
use crate::daemon::queries::{JobView, Query, RunDetail, StepView};
use crate::engine::{Role, RunId, RunStatus, StepStatus};

const POLL: Duration = Duration::from_millis(100);
/// How long to wait for a daemon that is being restarted.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Follower {
    /// Whether to print steps and logs, or only to wait.
    pub quiet: bool,
    logs: HashMap<String, Log>,
    ended_jobs: HashSet<usize>,
    /// What each job has been shown to wait for.
    waits: HashSet<(usize, String)>,
}

#[derive(Default)]
struct Log {
    offset: u64,
    /// The start of a line whose end has not come yet.
    partial: Vec<u8>,
    closed: bool,
}

impl Follower {
    pub fn new(quiet: bool) -> Self {
        Self { quiet, ..Self::default() }
    }

    /// Follows a run to its end, across restarts of the daemon.
    pub fn follow(mut self, connection: &Connection, mut client: Client, id: RunId) -> Result<RunStatus, Failure> {
        let mut last_seen: Option<Instant> = None;
        loop {
            let looked = self
                .catch_up(&client, id)
                .and_then(|status| if status.is_over() { Ok(status) } else { client.expect_daemon().map(|()| status) });
            match looked {
                Ok(status) if status.is_over() => {
                    if !self.quiet {
                        say!("run {id} {}", output::status(&status))?;
                    }
                    return Ok(status);
                }
                Ok(_) => last_seen = Some(Instant::now()),
                Err(Failure::Error { .. }) if last_seen.is_some_and(|seen| seen.elapsed() < PATIENCE) => {
                    client = connection.open().unwrap_or(client)
                }
                Err(failure) => return Err(failure),
            }
            std::thread::sleep(POLL);
        }
    }

    /// Prints what has happened since the last call.
    pub fn catch_up(&mut self, client: &Client, id: RunId) -> Result<RunStatus, Failure> {
        let RunDetail { run, jobs, .. } = decode(client.ask(&Query::Run(id))?)?;
        if self.quiet {
            return Ok(run.status);
        }
        let mut steps = Vec::new();
        for (index, job) in jobs.iter().enumerate() {
            let own = job.stages.iter().flat_map(|stage| stage.steps.iter().map(move |step| (index, stage.role, step)));
            steps.extend(own.filter(|(.., step)| step.attempt.is_some()));
        }
        steps.sort_by_key(|(.., step)| step.started_at);
        let last_steps: HashMap<usize, usize> =
            steps.iter().enumerate().map(|(position, (job, ..))| (*job, position)).collect();
        for (position, (index, role, step)) in steps.into_iter().enumerate() {
            let prefix = if jobs.len() > 1 { format!("[{}] ", printable(&jobs[index].label)) } else { String::new() };
            self.print_step(client, id, &prefix, role, step)?;
            if last_steps[&index] == position {
                self.print_end(index, &jobs[index])?;
            }
        }
        jobs.iter().enumerate().try_for_each(|(index, job)| self.print_end(index, job))?;
        Ok(run.status)
    }

    fn print_step(
        &mut self,
        client: &Client,
        run: RunId,
        prefix: &str,
        role: Role,
        step: &StepView,
    ) -> Result<(), Failure> {
        let Some(attempt) = &step.attempt else { return Ok(()) };
        let heading = format!("{prefix}--- {}{}", output::role(role), step.name);
        if !self.logs.contains_key(attempt) {
            say!("{}", paint(&heading, STRONG))?;
        }
        let log = self.logs.entry(attempt.clone()).or_default();
        while !log.closed {
            let chunk = client.log(run, attempt, log.offset)?;
            log.offset += chunk.len() as u64;
            log.partial.extend(&chunk);
            log.closed = chunk.is_empty() && !matches!(step.status, StepStatus::Running | StepStatus::Waiting);
            let whole = if log.closed {
                log.partial.len()
            } else {
                log.partial.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1)
            };
            print_lines(prefix, log.partial.drain(..whole).as_slice())?;
            if log.closed && step.status != StepStatus::Succeeded {
                say!(
                    "{} {}: {}",
                    paint(&heading, FAINT),
                    output::status(&step.status),
                    printable(step.message.as_deref().unwrap_or_default())
                )?;
            } else if chunk.is_empty() {
                break;
            }
        }
        Ok(())
    }

    fn print_end(&mut self, index: usize, job: &JobView) -> io::Result<()> {
        if let Some(wait) = job.waiting_for.as_ref().filter(|wait| self.waits.insert((index, (*wait).clone()))) {
            say!("{} waits for {}", paint(&job.label, STRONG), printable(wait))?;
        }
        if job.status.is_over() && self.ended_jobs.insert(index) {
            let note = job.note.as_ref().map(|note| format!(": {}", printable(note))).unwrap_or_default();
            say!("{} {}{note}", paint(&job.label, STRONG), output::status(&job.status))?;
        }
        Ok(())
    }
}

/// A log is printed byte for byte, as its script wrote it.
fn print_lines(prefix: &str, text: &[u8]) -> io::Result<()> {
    let mut output = io::BufWriter::new(io::stdout().lock());
    for line in text.split_inclusive(|byte| *byte == b'\n') {
        output.write_all(&[prefix.as_bytes(), line, if line.ends_with(b"\n") { b"" } else { b"\n" }].concat())?;
    }
    output.flush()
}
