//! The delegate itself: keeps what it holds in step with what its daemon says.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use super::Link;
use super::attachments::{pack, roots};
use super::link::Cut;
use super::protocol::{Answer, Bytes, Call, Progress, VERSION, Work};
use super::snapshots::Cache;
use super::starter::Taker;
use crate::base::sync::lock;
use crate::engine::{AttemptId, Command, Report, Stall, WorkspaceId};
use crate::runner::bundle::Digest;
use crate::runner::{AttemptUpdate, Runner, Settings};
use crate::system::files::{entries, write_durably};
use crate::system::rejection::{Rejection, RejectionCode};
use crate::system::secrets::SecretStore;
use crate::system::state_folder::StateFolder;

const CALL_EVERY: Duration = Duration::from_millis(250);
/// The daemon holds an idle delegate's call for up to 20 seconds.
const TIME_TO_ANSWER: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(30)];
const MOST_LOG_A_CALL: u64 = 2 << 20;

pub struct Config {
    pub link: Link,
    pub state: PathBuf,
    pub tags: Vec<String>,
    pub max_parallel: usize,
    pub grace: Duration,
    pub secrets_dir: Option<PathBuf>,
    pub age_key: Option<PathBuf>,
    pub settings: Settings,
}

struct Held {
    /// As the daemon last had it.
    work: Work,
    stall: Option<Stall>,
    report: Option<Report>,
    /// What the daemon is known to have of the files that go back.
    agreed: Option<Digest>,
    /// Closed to end the thread that has taken it.
    _held: Sender<()>,
    taking: std::thread::JoinHandle<()>,
}

pub struct Worker {
    taker: Taker,
    tags: Vec<String>,
    max_parallel: usize,
    grace: Duration,
    words: Receiver<(AttemptId, AttemptUpdate)>,
    held: BTreeMap<AttemptId, Held>,
    /// `None` until the daemon has first answered.
    answer: Option<Answer>,
    is_busy: Arc<AtomicBool>,
    is_stopping: Arc<AtomicBool>,
    _lock: File,
}

fn workspaces(answer: &Answer) -> BTreeSet<WorkspaceId> {
    answer.work.iter().map(|work| work.attempt.workspace).chain(answer.workspaces.iter().copied()).collect()
}

impl Worker {
    pub fn open(config: Config) -> io::Result<Self> {
        let folder = StateFolder::create(&config.state)?;
        let _lock = folder.try_lock()?.filter(|_| !folder.database().exists());
        let _lock = _lock.ok_or_else(|| io::Error::other("it is a daemon's, or another delegate is using it"))?;
        let name = folder.path().join("instance");
        if !name.exists() {
            write_durably(&name, &format!("{:.16}", crate::system::access::new_secret()?))?;
        }
        let (cache, (sender, words)) = (Cache::new(folder.path().join("objects"))?, mpsc::channel());
        let (secret_store, own) =
            (SecretStore::new(config.secrets_dir, config.age_key.unwrap_or_else(|| folder.age_key())), sender.clone());
        let deliver = move |id, word| drop(own.send((id, word)));
        let runner = Runner::new(folder.clone(), Box::new(cache.clone()), config.settings, secret_store, deliver)?;
        let (instance, returned) = (fs::read_to_string(name)?, Arc::default());
        let taker = Taker { link: config.link, instance, folder, cache, runner, words: sender, returned };
        let (held, answer, is_busy, is_stopping) = Default::default();
        let Config { tags, max_parallel, grace, .. } = config;
        Ok(Self { taker, tags, max_parallel, grace, words, held, answer, is_busy, is_stopping, _lock })
    }

    /// Returns only if the daemon refuses it.
    pub fn run(mut self) -> Rejection {
        if let Err(error) = self.exit_on_signal() {
            return RejectionCode::Unavailable.because(format!("cannot start: {error}"), "check the limits on threads");
        }
        let (url, mut problem) = (self.taker.link.url.clone(), Some(String::new()));
        loop {
            let (call, agreed, has_more) = self.call();
            let pause = match self.taker.link.post("sync", &call, TIME_TO_ANSWER[usize::from(call.known.is_some())]) {
                Ok(answer) => {
                    problem.take().inspect(|_| tracing::info!("connected to {url}"));
                    agreed
                        .into_iter()
                        .for_each(|(id, digest)| _ = self.held.entry(id).and_modify(|held| held.agreed = Some(digest)));
                    self.follow(answer);
                    if has_more || !self.is_busy.load(Ordering::Relaxed) { Duration::ZERO } else { CALL_EVERY }
                }
                Err(Cut::Refused(refusal)) => return refusal,
                Err(cut) => {
                    let why = if let Cut::Passing(why) = cut { why } else { String::new() };
                    if problem.replace(why.clone()).as_ref() != Some(&why) {
                        let hint = super::tls_hint(&why).unwrap_or("steps go on, and belay keeps trying");
                        tracing::warn!("cannot reach {url}: {why}; {hint}");
                    }
                    Duration::from_secs(1)
                }
            };
            for (id, word) in self.words.recv_timeout(pause).into_iter().chain(self.words.try_iter()) {
                match (self.held.get_mut(&id), word) {
                    (Some(held), AttemptUpdate::Report(report)) => (held.report, held.agreed) = (Some(report), None),
                    (Some(held), AttemptUpdate::Stall(stall)) => held.stall = stall,
                    (None, _) => {}
                }
            }
        }
    }

    /// Outside a container, scripts outlive it, and the next start picks them up.
    fn exit_on_signal(&self) -> io::Result<()> {
        let mut signals =
            signal_hook::iterator::Signals::new([signal_hook::consts::SIGTERM, signal_hook::consts::SIGINT])?;
        let (is_busy, is_stopping, grace) = (self.is_busy.clone(), self.is_stopping.clone(), self.grace);
        let wait = move || {
            signals.forever().next();
            is_stopping.store(true, Ordering::Relaxed);
            let start = Instant::now();
            while is_busy.load(Ordering::Relaxed) && start.elapsed() < grace && signals.pending().next().is_none() {
                std::thread::sleep(Duration::from_millis(50));
            }
            tracing::info!("stopped");
            std::process::exit(0);
        };
        std::thread::Builder::new().name("signals".into()).spawn(wait).map(drop)
    }

    /// Also returns the digests of the files that it holds, and whether a log has more.
    fn call(&mut self) -> (Call, Vec<(AttemptId, Digest)>, bool) {
        let (folder, mut room, mut agreed, mut progress) =
            (&self.taker.folder, MOST_LOG_A_CALL, Vec::new(), Vec::new());
        let (returned, mut has_more, mut carried) = (lock(&self.taker.returned).clone(), false, 0);
        for (id, held) in self.held.iter_mut().filter(|(_, held)| !held.work.is_reported) {
            let (offset, paths, mut log) = (held.work.log_length, returned.get(id), Vec::new());
            // Until it has started, a log of this name is another attempt's.
            let _ = paths.map(|_| {
                File::open(folder.log(*id)).and_then(|mut file| {
                    file.seek(SeekFrom::Start(offset)).and_then(|_| file.take(room).read_to_end(&mut log))
                })
            });
            room -= log.len() as u64;
            let is_last = room > 0 && carried < MOST_LOG_A_CALL as usize;
            has_more |= !is_last;
            let due = paths.filter(|paths| is_last && (held.report.is_some() || !paths.is_of_script));
            let files = match due.map(|due| pack(&roots(folder, &due.paths), 1)) {
                Some(Ok((files, digest))) if held.agreed.as_ref() != Some(&digest) => {
                    carried += files.0.len();
                    agreed.push((*id, digest));
                    Some(files)
                }
                Some(Err(error)) if let Some(report @ Report::Succeeded(_)) = &mut held.report => {
                    *report = Report::Failed(
                        format!("ended, but its release's files cannot be sent: {error}"),
                        BTreeMap::new(),
                    );
                    None
                }
                _ => None,
            };
            let (lease, stall, report) =
                (held.work.lease.clone(), held.stall.clone(), held.report.clone().filter(|_| is_last));
            progress.push(Progress { attempt: *id, lease, offset, log: Bytes(log), files, stall, report });
        }
        let call = Call {
            instance: self.taker.instance.clone(),
            version: VERSION.to_owned(),
            tags: self.tags.clone(),
            max_parallel: if self.is_stopping.load(Ordering::Relaxed) { 0 } else { self.max_parallel },
            known: self.answer.clone().filter(|_| progress.is_empty()),
            held: progress,
        };
        (call, agreed, has_more)
    }

    fn follow(&mut self, answer: Answer) {
        let (runner, open) = (self.taker.runner.clone(), workspaces(&answer));
        let listed = BTreeMap::from_iter(answer.work.iter().map(|work| (work.attempt, work)));
        let is_over = |id: &AttemptId, held: &mut Held| listed.get(id).is_none_or(|work| work.lease != held.work.lease);
        for (id, Held { taking, _held, report, .. }) in Vec::from_iter(self.held.extract_if(.., is_over)) {
            drop(_held);
            report.is_none().then(|| runner.execute(Command::Stop(id)));
            let _ = taking.join();
            self.forget(id);
        }
        match self.answer.replace(answer.clone()) {
            Some(last) => workspaces(&last).difference(&open).for_each(|id| runner.execute(Command::Release(*id))),
            None => {
                let left = entries(self.taker.folder.attempts());
                let left = left.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
                left.filter(|id| !listed.contains_key(id)).for_each(|id| self.forget(id));
                runner.sweep(open.into_iter());
            }
        }
        for work in listed.into_values() {
            work.is_stopped.then(|| runner.execute(Command::Stop(work.attempt)));
            if !work.is_reported {
                runner.execute(Command::GiveWay(work.attempt, work.is_asked_to_give_way));
            }
            match self.held.get_mut(&work.attempt) {
                Some(held) => held.work = work.clone(),
                None if work.is_reported => {}
                None => self.hold(work),
            }
        }
        self.is_busy.store(self.held.values().any(|held| !held.work.is_reported), Ordering::Relaxed);
        self.held.is_empty().then(|| self.taker.cache.trim());
    }

    fn hold(&mut self, work: &Work) {
        let ((_held, held), taker, own) = (mpsc::channel(), self.taker.clone(), work.clone());
        // Without a thread it is offered again.
        if let Ok(taking) = std::thread::Builder::new().spawn(move || taker.run(&own, &held)) {
            self.held.insert(
                work.attempt,
                Held { work: work.clone(), stall: None, report: None, agreed: None, _held, taking },
            );
        }
    }

    fn forget(&self, id: AttemptId) {
        let (folder, _) = (&self.taker.folder, self.taker.runner.discard(id));
        lock(&self.taker.returned).remove(&id);
        [folder.log(id), folder.verification(id)].iter().for_each(|path| drop(fs::remove_file(path)));
        folder.log(id).parent().map(fs::remove_dir);
    }
}
