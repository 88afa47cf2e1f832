//! Runs a command in a pod, to copy files in and out.

use std::io::{Read, Write};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::{Address, Api};
use crate::base::text::causes;
use crate::system::progress::{Fallible, Fault};

const LONGEST_SILENCE: Duration = Duration::from_secs(120);

impl Api<'_> {
    /// Older clusters cannot say that the input has ended, so the script must know its length.
    pub fn exec(
        &self,
        pod: &Address,
        container: &str,
        script: &str,
        mut input: impl Read,
        mut output: impl Write,
    ) -> Fallible<()> {
        let connection = self.connection();
        let pods = kube::Api::<Pod>::namespaced(connection.client.clone(), &pod.key.namespace);
        let streams = AttachParams::default()
            .container(container)
            .stdin(true)
            .max_stdin_buf_size(64 << 10)
            .max_stdout_buf_size(64 << 10);
        let talk = async {
            let mut process =
                timeout(LONGEST_SILENCE, pods.exec(&pod.key.name, ["sh", "-ec", script], &streams)).await??;
            let ((mut stdin, mut stdout), (mut stderr, status)) = process
                .stdin()
                .zip(process.stdout())
                .zip(process.stderr().zip(process.take_status()))
                .ok_or("it has no streams")?;
            let (mut errors, mut buffer) = (Vec::new(), vec![0; 64 << 10]);
            let copy = async {
                while let count @ 1.. = input.read(&mut buffer)? {
                    // If the script has ended early, its status says why.
                    if timeout(LONGEST_SILENCE, stdin.write_all(&buffer[..count])).await?.is_err() {
                        break;
                    }
                }
                while let count @ 1.. = timeout(LONGEST_SILENCE, stdout.read(&mut buffer)).await?? {
                    output.write_all(&buffer[..count])?;
                }
                Ok::<_, std::io::Error>(())
            };
            tokio::try_join!(copy, stderr.read_to_end(&mut errors))?;
            let status = timeout(LONGEST_SILENCE, status).await?.ok_or("the connection was lost")?;
            let said = String::from_utf8_lossy(&errors).lines().next().map(str::to_owned);
            match status.status.as_deref() {
                Some("Success") => Ok::<_, Box<dyn std::error::Error>>(()),
                _ => Err(said.or(status.message).unwrap_or_default().into()),
            }
        };
        connection.runtime.block_on(talk).map_err(|error| Fault::Other(causes(&*error)))
    }
}
