//! Prints a run's steps and their logs, either once or until the run ends.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::time::{Duration, Instant};

use super::args::ConnectionArgs;
use super::client::Client;
use super::error::CommandResult;
use super::output::{self, FAINT, STRONG, paint, say};
use crate::base::text::printable;
use crate::daemon::queries::{JobView, RunDetail, StepView};
use crate::engine::{Role, RunId, RunStatus, StepStatus};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long to wait for a daemon that is being restarted.
const RESTART_TIMEOUT: Duration = Duration::from_secs(60);

/// Watches one run, and remembers what it has printed so that nothing is printed twice.
pub struct Follower {
    run: RunId,
    /// Whether to print nothing, and only wait.
    quiet: bool,
    /// The logs whose heading has been printed, by attempt.
    logs: HashMap<String, LogCursor>,
    /// The indexes of the jobs whose end has been printed.
    ended_jobs: HashSet<usize>,
    /// What each job, by its index, has been shown to wait for.
    shown_waits: HashSet<(usize, String)>,
}

impl Follower {
    pub fn printing(run: RunId) -> Self {
        Self { run, quiet: false, logs: HashMap::new(), ended_jobs: HashSet::new(), shown_waits: HashSet::new() }
    }

    pub fn quiet(run: RunId) -> Self {
        Self { quiet: true, ..Self::printing(run) }
    }

    /// Follows the run to its end, across restarts of the daemon.
    pub fn follow(mut self, connection: &ConnectionArgs, mut client: Client) -> CommandResult {
        let mut last_answer: Option<Instant> = None;
        loop {
            match self.poll(&client) {
                Ok(status) if status.is_over() => {
                    if !self.quiet {
                        say!("run {} {}", self.run, output::status(&status))?;
                    }
                    return Ok(());
                }
                Ok(_) => last_answer = Some(Instant::now()),
                Err(error) => {
                    let may_be_restarting = last_answer.is_some_and(|time| time.elapsed() < RESTART_TIMEOUT);
                    if error.is_silent() || !may_be_restarting {
                        return Err(error);
                    }
                    if let Ok(reopened) = connection.open() {
                        client = reopened;
                    }
                }
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Catches up, and fails if the run has not ended and no daemon is there to end it.
    fn poll(&mut self, client: &Client) -> CommandResult<RunStatus> {
        let status = self.catch_up(client)?;
        if !status.is_over() {
            client.expect_daemon()?;
        }
        Ok(status)
    }

    /// Prints what has happened since the last call.
    pub fn catch_up(&mut self, client: &Client) -> CommandResult<RunStatus> {
        let RunDetail { run, jobs, .. } = client.run_detail(self.run)?;
        if self.quiet {
            return Ok(run.status);
        }
        let steps = started_steps(&jobs);
        let mut last_position_of_job = HashMap::new();
        for (position, started) in steps.iter().enumerate() {
            last_position_of_job.insert(started.job_index, position);
        }
        for (position, started) in steps.iter().enumerate() {
            let job = &jobs[started.job_index];
            let prefix = if jobs.len() > 1 { format!("[{}] ", printable(&job.label)) } else { String::new() };
            self.print_step(client, &prefix, started)?;
            if last_position_of_job[&started.job_index] == position {
                self.print_job_state(started.job_index, job)?;
            }
        }
        // A job can wait, or end, without having started a step.
        for (index, job) in jobs.iter().enumerate() {
            self.print_job_state(index, job)?;
        }
        Ok(run.status)
    }

    fn print_step(&mut self, client: &Client, prefix: &str, started: &StartedStep) -> CommandResult {
        let step = started.step;
        let heading = format!("{prefix}--- {}{}", output::role_prefix(started.role), step.name);
        if !self.logs.contains_key(started.attempt) {
            say!("{}", paint(&heading, STRONG))?;
        }
        let log = self.logs.entry(started.attempt.to_owned()).or_default();
        if log.is_complete {
            return Ok(());
        }
        loop {
            let chunk = client.log_chunk(self.run, started.attempt, log.offset)?;
            if chunk.is_empty() {
                break;
            }
            log.print_whole_lines(prefix, &chunk)?;
        }
        if matches!(step.status, StepStatus::Running | StepStatus::Waiting) {
            return Ok(());
        }
        log.finish(prefix)?;
        if step.status != StepStatus::Succeeded {
            let message = printable(step.message.as_deref().unwrap_or_default());
            say!("{} {}: {message}", paint(&heading, FAINT), output::status(&step.status))?;
        }
        Ok(())
    }

    /// Prints what the job waits for, and how it ended, unless that has been printed before.
    fn print_job_state(&mut self, index: usize, job: &JobView) -> io::Result<()> {
        if let Some(wait) = &job.waiting_for
            && self.shown_waits.insert((index, wait.clone()))
        {
            say!("{} waits for {}", paint(&job.label, STRONG), printable(wait))?;
        }
        if job.status.is_over() && self.ended_jobs.insert(index) {
            let note = output::prefixed(": ", job.note.as_deref().map(printable));
            say!("{} {}{note}", paint(&job.label, STRONG), output::status(&job.status))?;
        }
        Ok(())
    }
}

/// A step that has an attempt, and therefore a log.
struct StartedStep<'a> {
    job_index: usize,
    role: Role,
    step: &'a StepView,
    attempt: &'a str,
}

/// Lists the steps of all jobs in the order in which they started.
fn started_steps(jobs: &[JobView]) -> Vec<StartedStep<'_>> {
    let mut steps = Vec::new();
    for (job_index, job) in jobs.iter().enumerate() {
        for stage in &job.stages {
            for step in &stage.steps {
                if let Some(attempt) = &step.attempt {
                    steps.push(StartedStep { job_index, role: stage.role, step, attempt });
                }
            }
        }
    }
    steps.sort_by_key(|started| started.step.started_at);
    steps
}

/// How far one attempt's log has been read.
#[derive(Default)]
struct LogCursor {
    offset: u64,
    /// The start of a line whose end has not come yet.
    partial_line: Vec<u8>,
    is_complete: bool,
}

impl LogCursor {
    /// Takes the next chunk of the log, and prints the lines that it completes.
    fn print_whole_lines(&mut self, prefix: &str, chunk: &[u8]) -> io::Result<()> {
        self.offset += chunk.len() as u64;
        self.partial_line.extend(chunk);
        let Some(last_newline) = self.partial_line.iter().rposition(|byte| *byte == b'\n') else { return Ok(()) };
        print_lines(prefix, self.partial_line.drain(..=last_newline).as_slice())
    }

    /// Prints a last line that has no newline.
    fn finish(&mut self, prefix: &str) -> io::Result<()> {
        self.is_complete = true;
        print_lines(prefix, &std::mem::take(&mut self.partial_line))
    }
}

/// Prints a log byte for byte, as its script wrote it, with `prefix` before each line.
fn print_lines(prefix: &str, text: &[u8]) -> io::Result<()> {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    for line in text.split_inclusive(|byte| *byte == b'\n') {
        stdout.write_all(prefix.as_bytes())?;
        stdout.write_all(line)?;
        if !line.ends_with(b"\n") {
            stdout.write_all(b"\n")?;
        }
    }
    stdout.flush()
}
