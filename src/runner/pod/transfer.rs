//! Copies a step's files into its pod and back. The workspace stays the runner's, so any node can run any step.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::Given;
use super::manifests::{KEEPER, LOADER};
use super::watch::Watch;
use crate::runner::bundle::{self, Digest, Root};
use crate::runner::local::supervisor::{CAPTURED, MASKED, OUTPUTS};
use crate::runner::script::STEP;
use crate::runner::script::image::WORKSPACE;
use crate::system::cluster;
use crate::system::files::{read_json, write_durably};
use crate::system::progress::Fallible;

/// Holds what was sent, so that only what the step has changed comes back.
const SENT: &str = "sent";

/// Tells whether the step may have another user than the loader. A user that is named, or that the cluster assigns, is every container's.
const MAY_DIFFER: &str = r#"[ -z "$NAMED_USER" ] && [ "$(id -u)" = 0 ]"#;

fn relative(path: &Path) -> PathBuf {
    path.strip_prefix("/").unwrap_or(path).into()
}

fn roots(given: &Given) -> Vec<Root> {
    given.folders.iter().map(|(there, here)| (relative(there), here.clone())).collect()
}

impl Watch<'_> {
    pub fn load(&self) -> Fallible<()> {
        let (folder, mut roots) = (&self.attempt.folder, roots(self.given));
        let mut archive = tempfile::tempfile_in(folder)?;
        // A volume is not the loader's to change, so only what is in the workspace is sent.
        let (volume, workspace) = roots.remove(0);
        roots.extend(fs::read_dir(workspace)?.flatten().map(|entry| (volume.join(entry.file_name()), entry.path())));
        let sent = bundle::pack(&roots, io::BufWriter::new(&archive))?;
        write_durably(&folder.join(SENT), &serde_json::json!(sent).to_string())?;
        let length = archive.stream_position().and_then(|length| archive.rewind().map(|()| length))?;
        let open = format!("find {WORKSPACE} /belay -mindepth 1 ! -type l ! -path {STEP} -exec chmod a+rwX {{}} +");
        cluster::exec(
            self.api,
            &self.pod,
            LOADER,
            &format!("cd /; head -c {length} | tar xopf -; if {MAY_DIFFER}; then {open}; fi"),
            archive,
            io::sink(),
        )?;
        // These are secrets, so they touch no disk.
        let mut builder = tar::Builder::new(Vec::new());
        for (path, text) in &self.files {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o600);
            builder.append_data(&mut header, path.strip_prefix(STEP).unwrap_or(path), text.as_bytes())?;
        }
        let secrets = builder.into_inner()?;
        cluster::exec(
            self.api,
            &self.pod,
            LOADER,
            // ssh refuses a key that others may read only if it is the caller's own.
            &format!(
                "cd {STEP}; head -c {} | tar xof -; if {MAY_DIFFER}; then find . -mindepth 1 -exec chmod a+rX {{}} + -exec chown 65533 {{}} +; fi",
                secrets.len()
            ),
            &secrets[..],
            io::sink(),
        )
    }

    /// Leaves the step's outputs in its private folder.
    pub fn unload(&self) -> Fallible<()> {
        let (folder, private) = (&self.attempt.folder, &self.given.private);
        let changeable = Vec::from_iter(roots(self.given).into_iter().take(2));
        let names = Vec::from_iter(changeable.iter().map(|(name, _)| name.to_string_lossy())).join(" ");
        let mut archive: File = tempfile::tempfile_in(folder)?;
        // A process that is cut off must not look like one that deleted files, so nothing is merged until all is here.
        cluster::exec(self.api, &self.pod, KEEPER, &format!("cd /; tar cf - {names}"), io::empty(), &archive)?;
        archive.rewind()?;
        bundle::merge(
            io::BufReader::new(archive),
            &changeable,
            &read_json::<Digest>(&folder.join(SENT)).unwrap_or_default(),
            false,
        )?;
        self.attempt.keep_secrets_in(private)?;
        fs::DirBuilder::new().mode(0o700).create(private)?;
        let (mut outputs, all) = (Vec::new(), [OUTPUTS, CAPTURED, MASKED]);
        let script = format!(
            "cd {STEP}; mkdir -p .out; for name in {}; do [ ! -f $name ] || head -c 2000000 $name > .out/$name; done; tar cf - .out",
            all.join(" ")
        );
        cluster::exec(self.api, &self.pod, KEEPER, &script, io::empty(), &mut outputs)?;
        let roots = all.map(|name| (Path::new(".out").join(name), private.join(name)));
        Ok(bundle::merge(&outputs[..], &roots, &Digest::new(), false).map(drop)?)
    }
}
