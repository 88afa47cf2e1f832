//! Waits for objects to become healthy, and gives up as soon as one cannot.

mod awaited;
mod definitions;
mod deletion;
mod events;
mod evidence;
mod progress_filter;
mod streaks;

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use serde_json::Value;

pub use self::awaited::is_claim_without_a_pod;
use self::awaited::{Activity, Awaited, Others};
pub use self::deletion::{await_deletion, await_pods_terminating};
use super::watch::{self, Watch};
use super::{Address, Api};
use crate::base::time::{Time, format_duration};
use crate::model::manifest::health::HealthChecks;
use crate::model::manifest::{Key, pods, text};
use crate::system::progress::{Fallible, Fault};

/// How long a wait without a limit of its own may go without progress.
const PROGRESS_DEADLINE: Duration = Duration::from_secs(300);
/// Grace periods run out, and a watch may be down, so objects are read at least this often.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// While a busy controller works through a thousand objects, each is read only once in this many intervals, unless
/// there is an event.
const POLLS_TO_SKIP: usize = 20;
/// Events come in bursts.
const DEBOUNCE: Duration = Duration::from_millis(100);

/// The options of a wait for health.
#[derive(Clone, Default)]
pub struct WaitOptions {
    /// `None` waits for as long as there is progress every five minutes.
    pub limit: Option<Duration>,
    pub fail_fast: FailFast,
    pub checks: HealthChecks,
    /// Whether restarts from before the wait are the fault of the release that is being undone.
    pub forgives_restarts: bool,
    /// When the change began. The earlier restarts of a pod that is older are not its doing either.
    pub began: Time,
    /// Whether the wait may delete a StatefulSet's stuck pod.
    pub intervenes: bool,
    /// Whether the wait ends early when newer work is ready to replace the release.
    pub may_give_way: bool,
}

/// Whether a trouble that might yet pass fails the step before its timeout.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailFast {
    Off,
    /// A container may restart this many times while what it needs comes up. Its next stop is a crash loop.
    On {
        restarts: u64,
    },
}

impl Default for FailFast {
    fn default() -> Self {
        Self::On { restarts: 2 }
    }
}

impl WaitOptions {
    /// Tells whether a timestamp of the server's is more than `by` before the change. Those have whole seconds only.
    fn is_before(&self, timestamp: &Value, by: Duration) -> bool {
        let margin = (by + Duration::from_secs(2)).as_millis() as i64;
        text(timestamp).parse::<jiff::Timestamp>().is_ok_and(|time| time.as_millisecond() + margin < self.began.0)
    }

    /// Tells whether an object is of a kind that is waited for.
    fn awaits(&self, key: &Key) -> bool {
        pods::has_health(key)
            || key.is("PersistentVolumeClaim")
            || key.is("CustomResourceDefinition")
            || self.checks.applies_to(key)
    }
}

/// Waits until all the objects are healthy. Fails as soon as one has failed, or the time is up.
pub fn await_health(api: &Api, addresses: &[Address], options: WaitOptions) -> Fallible<()> {
    warn_of_misspelt_checks(api, addresses, &options.checks);
    let mut unready: Vec<Awaited> =
        addresses.iter().filter(|address| options.awaits(&address.key)).map(Awaited::new).collect();
    let start = Instant::now();
    let mut last_progress = start;
    let mut changes = Changes::new();
    loop {
        let count_before = unready.len();
        unready = read_round(api, unready, &options)?;
        let Some(worst) = likeliest_cause(&unready) else { return Ok(()) };

        // A Job, or a pod that runs as a hook, is work under way, and not a matter of health.
        let has_work = unready.iter().any(|object| object.address.key.is("Job") || object.address.key.is("Pod"));
        if options.may_give_way && !has_work && api.observer.is_asked_to_give_way() {
            return Err(Fault::GaveWay(format!("{} is not ready: {}", worst.address.key, worst.state)));
        }

        if unready.len() < count_before || unready.iter().any(|object| object.has_progressed) {
            last_progress = Instant::now();
        }
        let has_timed_out = match options.limit {
            Some(limit) => start.elapsed() > limit,
            None => last_progress.elapsed() > PROGRESS_DEADLINE,
        };
        if has_timed_out {
            let waited = format_duration(options.limit.unwrap_or(start.elapsed()), 2);
            let description = describe_worst(api, &unready, &format!(" after {waited}"));
            return Err(Fault::NotReady(description.unwrap_or_default()));
        }

        changes.subscribe(api, &unready)?;
        changes.wait(|| {
            unready.iter().all(Awaited::is_unseen)
                && options.limit.is_none_or(|limit| start.elapsed() < limit)
                && !api.observer.is_stopped()
        });
    }
}

/// Says how the objects stand, for a wait that has been cut short. Returns `None` if all are ready.
pub fn describe_unready(api: &Api, addresses: &[Address], options: WaitOptions) -> Option<Fault> {
    let options = WaitOptions { intervenes: false, ..options };
    let mut unready = Vec::new();
    for address in addresses.iter().filter(|address| options.awaits(&address.key)) {
        let mut object = Awaited::new(address);
        match object.read(api, &options) {
            Ok(true) => continue,
            Ok(false) => {}
            Err(fault) => return Some(fault),
        }
        if let Err(fault) = object.enforce_limits(api, &options, &Others::default()) {
            return Some(fault);
        }
        // The step's time is up, so the rest are not read once there is something to tell.
        let is_worth_telling = object.activity >= Activity::Progressing;
        unready.push(object);
        if is_worth_telling {
            break;
        }
    }
    describe_worst(api, &unready, "").map(Fault::NotReady)
}

fn warn_of_misspelt_checks(api: &Api, addresses: &[Address], checks: &HealthChecks) {
    for Address { key, .. } in addresses {
        if let Some(check) = checks.near_miss(key) {
            let kind = format!("{}.{}", key.kind, key.group);
            api.observer.say(&format!("warning: the health check for `{check}` does not judge a {kind}"));
        }
    }
}

/// Reads each object once, and returns those that are still waited for.
fn read_round<'a>(api: &Api, awaited: Vec<Awaited<'a>>, options: &WaitOptions) -> Fallible<Vec<Awaited<'a>>> {
    let mut unready = Vec::new();
    for mut object in awaited {
        if !object.read(api, options)? {
            unready.push(object);
        }
    }
    // A troubled object excuses no other, or two crash loops would wait for each other.
    let others = Others {
        progressing: first_with_activity(&unready, &[Activity::Progressing, Activity::Settling]),
        silent: first_with_activity(&unready, &[Activity::Silent]),
    };
    for object in &mut unready {
        object.enforce_limits(api, options, &others)?;
    }
    Ok(unready)
}

fn first_with_activity<'a>(objects: &[Awaited<'a>], activities: &[Activity]) -> Option<&'a Key> {
    let object = objects.iter().find(|object| activities.contains(&object.activity))?;
    Some(&object.address.key)
}

/// Picks the object that is most likely to be what the others wait for. Of equals, it takes the first.
fn likeliest_cause<'a, 'b>(unready: &'a [Awaited<'b>]) -> Option<&'a Awaited<'b>> {
    unready.iter().rev().max_by_key(|object| (object.activity, object.suspect.is_some()))
}

fn describe_worst(api: &Api, unready: &[Awaited], when: &str) -> Option<String> {
    let worst = likeliest_cause(unready)?;
    let mut message = format!("{} is not ready{when}: {}", worst.address.key, worst.state);
    if let Some(pod) = &worst.suspect {
        message.push_str(&evidence::report(api, pod));
    }
    if worst.activity == Activity::Silent {
        message.push_str("; start its operator, or give its kind a `health_check` with `healthy: true`");
    } else if worst.activity == Activity::Troubled
        && let Some(other) = unready.iter().find(|object| object.activity == Activity::Progressing)
    {
        message.push_str(&format!("; nor is {}: {}", other.address.key, other.state));
    }
    Some(message)
}

/// Wakes a wait when one of its objects, or one of their pods, changes.
struct Changes {
    watches: Vec<Arc<Watch>>,
    sender: SyncSender<()>,
    receiver: Receiver<()>,
}

impl Changes {
    fn new() -> Self {
        let (sender, receiver) = mpsc::sync_channel(1);
        Self { watches: Vec::new(), sender, receiver }
    }

    /// Starts to watch the objects, unless that has been done.
    fn subscribe(&mut self, api: &Api, objects: &[Awaited]) -> Fallible<()> {
        if !self.watches.is_empty() {
            return Ok(());
        }
        for object in objects {
            let key = &object.address.key;
            // A pod's name starts with its workload's, cut short if that is long.
            let prefix: String = key.name.chars().take(40).collect();
            if pods::is_workload(key) {
                self.watch(api, &Address::new("v1", "Pod", &key.namespace, ""), &prefix)?;
            }
            self.watch(api, object.address, &prefix)?;
        }
        Ok(())
    }

    fn watch(&mut self, api: &Api, kind: &Address, prefix: &str) -> Fallible<()> {
        if let Some(url) = api.collection_url(kind)? {
            self.watches.push(watch::listen(&api.connection(), url, prefix, self.sender.clone()));
        }
        Ok(())
    }

    /// Sleeps until there is an event or a poll is due. Polls are skipped while the watches work and `is_idle` holds.
    fn wait(&self, is_idle: impl Fn() -> bool) {
        std::thread::sleep(DEBOUNCE);
        for _ in 0..POLLS_TO_SKIP {
            let has_event = self.receiver.recv_timeout(POLL_INTERVAL).is_ok();
            if has_event || !self.are_watches_open() || !is_idle() {
                return;
            }
        }
    }

    fn are_watches_open(&self) -> bool {
        !self.watches.is_empty() && self.watches.iter().all(|watch| watch.is_open())
    }
}
