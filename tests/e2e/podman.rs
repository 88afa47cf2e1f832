//! A podman with storage of its own, and belay's images.

use std::process::Command;

use crate::support::*;

/// Podman's settings and storage for one test. Dropping it removes the test's containers.
pub struct Podman {
    /// This is outside the sandbox, because podman needs a short path.
    storage: tempfile::TempDir,
}

impl Podman {
    /// Puts a `podman` without any images on the sandbox's `PATH`.
    pub fn given_to(sandbox: &Sandbox) -> Self {
        let storage = tempfile::tempdir().unwrap();
        // These limits and this runtime work inside a container too, where overlay may not.
        let script = r#"
            driver=overlay; [ "$(stat -fc %T $own)" != overlayfs ] || driver=vfs
            printf '[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]\n[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "none"\ntmp_dir = "%s/tmp"\n' $own > $own/conf
            printf '[storage]\ndriver = "%s"\ngraphroot = "%s/root"\nrunroot = "%s/run"\n[storage.options.overlay]\nskip_mount_home = "true"\n' $driver $own $own > $own/storage
            printf '#!/bin/sh\nCONTAINERS_CONF=%s/conf CONTAINERS_STORAGE_CONF=%s/storage exec %s "$@"\n' $own $own "$(command -v podman)" > $own/podman
            install $own/podman bin"#;
        sandbox.shell_in("", &format!("own={}{script}", storage.path().display()));
        Self { storage }
    }

    /// Like [`Self::given_to`], with the image `localhost/debian`.
    pub fn with_debian(sandbox: &Sandbox) -> Self {
        let podman = Self::given_to(sandbox);
        let image = Output::of(&mut Command::new(format!("{CHECKOUT}/tests/debian-image"))).ok();
        Output::of(sandbox.command("podman").args(["import", "-q", image.trim(), "localhost/debian"])).ok();
        podman
    }

    /// Like [`Self::with_debian`], and also builds `localhost/belay:minimal` and `localhost/belay:standard`.
    /// They hold the belay under test, and the helm, kubectl and kustomize of the sandbox's `bin`.
    pub fn with_belay_images(sandbox: &Sandbox) -> Self {
        let podman = Self::with_debian(sandbox);
        let script = format!(
            r#"mkdir -p parts/usr/local/bin context; strip -o parts/usr/local/bin/belay '{BELAY}'; cp -L bin/helm bin/kubectl bin/kustomize parts/usr/local/bin
               tar cC parts . | podman import -q - localhost/parts; rm -r parts
               for target in minimal standard; do
                   podman build -q --network host --pull-never -f '{CHECKOUT}/packaging/Containerfile' --target $target -t localhost/belay:$target \
                       --build-arg BASE_IMAGE=localhost/debian --build-arg BELAY_IMAGE=localhost/parts --build-arg TOOLS_IMAGE=localhost/parts context
               done"#
        );
        sandbox.shell_in("", &script);
        podman
    }
}

impl Drop for Podman {
    fn drop(&mut self) {
        Output::of(
            Command::new("sh").arg(self.storage.path().join("podman")).args(["rm", "--all", "--force", "--time=0"]),
        );
    }
}
