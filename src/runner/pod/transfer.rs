//! Copies a step's files into its pod and back. The workspace stays the runner's, so any node can run any step.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::manifests::{KEEPER, LOADER};
use super::record::PodRecord;
use crate::runner::attempt::Attempt;
use crate::runner::attempt_folder::OUTPUT_FILES;
use crate::runner::bundle::{self, Digest, Durability, Root};
use crate::runner::script::{STEP_FOLDER, WORKSPACE, WRITABLE_MOUNTS};
use crate::system::cluster::{self, Address, Api};
use crate::system::files::{read_json, write_durably};
use crate::system::progress::Fallible;

/// In the attempt's folder, the digest of what was sent, so that only what the step has changed comes back.
const SENT_FILE: &str = "sent";
/// In the step's folder, the copies of its outputs. It exists once belay has come for the step's results.
pub(super) const COLLECTED: &str = ".out";

/// A shell test of whether the step may have another user than the loader. A user that is named, or that the cluster
/// assigns, is every container's.
const USERS_MAY_DIFFER: &str = r#"[ -z "$NAMED_USER" ] && [ "$(id -u)" = 0 ]"#;

pub(super) struct FileTransfer<'a> {
    pub attempt: &'a Attempt<'a>,
    pub api: &'a Api<'a>,
    pub pod: &'a Address,
    pub record: &'a PodRecord,
    /// The script and its secret files. This is empty if the script had started before this daemon did.
    pub secret_files: BTreeMap<PathBuf, String>,
}

impl FileTransfer<'_> {
    pub fn upload(&self) -> Fallible<()> {
        self.upload_folders()?;
        self.upload_secret_files()
    }

    /// Brings back what the step has changed, and leaves its outputs in the record's secret folder.
    pub fn download(&self) -> Fallible<()> {
        self.download_folders()?;
        self.download_outputs()
    }

    fn upload_folders(&self) -> Fallible<()> {
        let mut roots = self.roots();
        let mut archive = tempfile::tempfile_in(&self.attempt.folder)?;
        // The workspace is a volume, which is not the loader's to change. So only what is in the workspace is sent.
        let (volume, workspace) = roots.remove(0);
        for entry in fs::read_dir(workspace)?.flatten() {
            roots.push((volume.join(entry.file_name()), entry.path()));
        }
        let sent = bundle::pack(&roots, io::BufWriter::new(&archive))?;
        write_durably(&self.attempt.folder.join(SENT_FILE), &serde_json::json!(sent).to_string())?;
        let length = archive.stream_position()?;
        archive.rewind()?;

        let open_up =
            format!("find {WORKSPACE} /belay -mindepth 1 ! -type l ! -path {STEP_FOLDER} -exec chmod a+rwX {{}} +");
        let script = format!("cd /; head -c {length} | tar xopf -; if {USERS_MAY_DIFFER}; then {open_up}; fi");
        self.send(&script, archive)
    }

    /// The archive is built in memory, so that the secrets touch no disk.
    fn upload_secret_files(&self) -> Fallible<()> {
        let mut builder = tar::Builder::new(Vec::new());
        for (path, content) in &self.secret_files {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            header.set_mode(0o600);
            builder.append_data(&mut header, path.strip_prefix(STEP_FOLDER).unwrap_or(path), content.as_bytes())?;
        }
        let archive = builder.into_inner()?;

        // The files go to another owner, as ssh refuses a key that others may read only if the key is the caller's own.
        let open_up = "find . -mindepth 1 -exec chmod a+rX {} + -exec chown 65533 {} +";
        let length = archive.len();
        let script =
            format!("cd {STEP_FOLDER}; head -c {length} | tar xof -; if {USERS_MAY_DIFFER}; then {open_up}; fi");
        self.send(&script, &archive[..])
    }

    fn download_folders(&self) -> Fallible<()> {
        let mut roots = self.roots();
        roots.truncate(WRITABLE_MOUNTS);
        let names: Vec<_> = roots.iter().map(|(name, _)| name.to_string_lossy()).collect();
        let mut archive = tempfile::tempfile_in(&self.attempt.folder)?;
        // A copy that is cut off must not look like a step that deleted files, so nothing is merged until all is here.
        self.receive(&format!("cd /; tar cf - {}", names.join(" ")), &archive)?;
        archive.rewind()?;
        let sent: Digest = read_json(&self.attempt.folder.join(SENT_FILE)).unwrap_or_default();
        bundle::merge(io::BufReader::new(archive), &roots, &sent, Durability::Cached)?;
        Ok(())
    }

    fn download_outputs(&self) -> Fallible<()> {
        let secret_folder = &self.record.secret_folder;
        self.attempt.keep_secrets_in(secret_folder)?;
        fs::DirBuilder::new().mode(0o700).create(secret_folder)?;

        let names = OUTPUT_FILES.join(" ");
        let copy_each =
            format!("for name in {names}; do [ ! -f $name ] || head -c 2000000 $name > {COLLECTED}/$name; done");
        let mut archive = Vec::new();
        self.receive(
            &format!("cd {STEP_FOLDER}; mkdir -p {COLLECTED}; {copy_each}; tar cf - {COLLECTED}"),
            &mut archive,
        )?;
        let roots = OUTPUT_FILES.map(|name| (Path::new(COLLECTED).join(name), secret_folder.join(name)));
        bundle::merge(&archive[..], &roots, &Digest::new(), Durability::Cached)?;
        Ok(())
    }

    /// Names each mount as an archive does, relative to the pod's root. The workspace comes first.
    fn roots(&self) -> Vec<Root> {
        let mut roots = Vec::new();
        for (in_pod, on_host) in &self.record.mounts {
            let name = in_pod.strip_prefix("/").unwrap_or(in_pod);
            roots.push((name.to_owned(), on_host.clone()));
        }
        roots
    }

    fn send(&self, script: &str, input: impl Read) -> Fallible<()> {
        cluster::exec(self.api, self.pod, LOADER, script, input, io::sink())
    }

    fn receive(&self, script: &str, output: impl Write) -> Fallible<()> {
        cluster::exec(self.api, self.pod, KEEPER, script, io::empty(), output)
    }
}
