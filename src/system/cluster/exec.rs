//! Runs a command in a pod, to copy files in and out.

use std::error::Error;
use std::io::{self, Read, Write};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{AttachParams, AttachedProcess};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::{Address, Api};
use crate::base::text::causes;
use crate::system::progress::{Fallible, Fault};

const LONGEST_SILENCE: Duration = Duration::from_secs(120);
const BUFFER_SIZE: usize = 64 << 10;

/// Runs a shell script in a container. It writes all of `input` to the script, and then reads the script's output.
///
/// Older clusters cannot signal that the input has ended, so the script must know the input's length.
pub fn exec(
    api: &Api,
    pod: &Address,
    container: &str,
    script: &str,
    input: impl Read,
    output: impl Write,
) -> Fallible<()> {
    let connection = api.connection();
    let pods = kube::Api::<Pod>::namespaced(connection.client.clone(), &pod.key.namespace);
    let streams = AttachParams::default()
        .container(container)
        .stdin(true)
        .max_stdin_buf_size(BUFFER_SIZE)
        .max_stdout_buf_size(BUFFER_SIZE);
    let run = async {
        let process = timeout(LONGEST_SILENCE, pods.exec(&pod.key.name, ["sh", "-ec", script], &streams)).await??;
        communicate(process, input, output).await
    };
    connection.runtime.block_on(run).map_err(|error| Fault::Other(causes(&*error)))
}

/// Feeds a process and reads from it until it ends. If it fails, the error is the first line of its stderr.
async fn communicate(mut process: AttachedProcess, input: impl Read, output: impl Write) -> Result<(), Box<dyn Error>> {
    const NO_STREAMS: &str = "it has no streams";
    // Dropping stdin may close the connection, so all the streams are kept until the status has come.
    let mut stdin = process.stdin().ok_or(NO_STREAMS)?;
    let mut stdout = process.stdout().ok_or(NO_STREAMS)?;
    let mut stderr = process.stderr().ok_or(NO_STREAMS)?;
    let status = process.take_status().ok_or(NO_STREAMS)?;

    let copy = async {
        copy_in(input, &mut stdin).await?;
        copy_out(&mut stdout, output).await
    };
    let mut errors = Vec::new();
    tokio::try_join!(copy, stderr.read_to_end(&mut errors))?;

    let status = timeout(LONGEST_SILENCE, status).await?.ok_or("the connection was lost")?;
    if status.status.as_deref() == Some("Success") {
        return Ok(());
    }
    let first_error = String::from_utf8_lossy(&errors).lines().next().map(str::to_owned);
    Err(first_error.or(status.message).unwrap_or_default().into())
}

async fn copy_in(mut input: impl Read, stdin: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_SIZE];
    loop {
        let count = input.read(&mut buffer)?;
        if count == 0 {
            return Ok(());
        }
        let written = timeout(LONGEST_SILENCE, stdin.write_all(&buffer[..count])).await?;
        if written.is_err() {
            // The script has ended early, and its status says why.
            return Ok(());
        }
    }
}

async fn copy_out(stdout: &mut (impl AsyncRead + Unpin), mut output: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_SIZE];
    loop {
        let count = timeout(LONGEST_SILENCE, stdout.read(&mut buffer)).await??;
        if count == 0 {
            return Ok(());
        }
        output.write_all(&buffer[..count])?;
    }
}
