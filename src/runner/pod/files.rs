//! Copies a step's files into its pod and back. The workspace stays the runner's, so any node can run any step.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::spec::{KEEPER, LOADER};
use super::watch::Watch;
use crate::progress::Fallible;
use crate::runner::bundle::{self, Digest, Root};
use crate::runner::script::{Ready, STEP};
use crate::runner::supervisor::{CAPTURED, MASKED, OUTPUTS};
use crate::steps::image::WORKSPACE;
use crate::store::{read_json, write_durably};

/// Holds what was sent, so that only what the step has changed comes back.
const SENT: &str = "sent";

fn relative(path: &Path) -> PathBuf {
    path.strip_prefix("/").unwrap_or(path).into()
}

fn roots(ready: &Ready) -> Vec<Root> {
    ready.folders().into_iter().map(|(there, here)| (relative(&there), here)).collect()
}

impl Watch<'_> {
    pub fn load(&self) -> Fallible<()> {
        let (folder, mut roots) = (&self.attempt.folder, roots(self.ready));
        let mut archive = tempfile::tempfile_in(folder)?;
        // A volume is not the loader's to change, so only what is in the workspace is sent.
        let (volume, workspace) = roots.remove(0);
        roots.extend(fs::read_dir(workspace)?.flatten().map(|entry| (volume.join(entry.file_name()), entry.path())));
        let sent = bundle::pack(&roots, io::BufWriter::new(&archive))?;
        write_durably(&folder.join(SENT), &serde_json::json!(sent).to_string())?;
        let length = archive.stream_position().and_then(|length| archive.rewind().map(|()| length))?;
        // The step's image may have any user.
        let open = format!("find {WORKSPACE} /belay -mindepth 1 ! -type l ! -path {STEP} -exec chmod a+rwX {{}} +");
        self.api.exec(
            &self.pod,
            LOADER,
            &format!("cd /; head -c {length} | tar xof -; {open}"),
            archive,
            io::sink(),
        )?;
        // These are secrets, so they touch no disk.
        let mut builder = tar::Builder::new(Vec::new());
        for (path, text) in &self.ready.files {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o644);
            builder.append_data(&mut header, path.strip_prefix(STEP).unwrap_or(path), text.as_bytes())?;
        }
        let secrets = builder.into_inner()?;
        self.api.exec(
            &self.pod,
            LOADER,
            &format!("cd {STEP}; head -c {} | tar xof -", secrets.len()),
            &secrets[..],
            io::sink(),
        )
    }

    /// Leaves the step's outputs in its private folder.
    pub fn unload(&self) -> Fallible<()> {
        let (folder, private) = (&self.attempt.folder, &self.ready.private);
        let changeable = Vec::from_iter(roots(self.ready).into_iter().take(2));
        let names = Vec::from_iter(changeable.iter().map(|(name, _)| name.to_string_lossy())).join(" ");
        let mut archive: File = tempfile::tempfile_in(folder)?;
        // A process that is cut off must not look like one that deleted files, so nothing is merged until all is here.
        self.api.exec(&self.pod, KEEPER, &format!("cd /; tar cf - {names}"), io::empty(), &archive)?;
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
        self.api.exec(&self.pod, KEEPER, &script, io::empty(), &mut outputs)?;
        let roots = all.map(|name| (Path::new(".out").join(name), private.join(name)));
        Ok(bundle::merge(&outputs[..], &roots, &Digest::new(), false).map(drop)?)
    }
}
