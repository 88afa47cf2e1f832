//! Reads what a script has published, and encrypts what is to be masked.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};

use super::supervisor::{CAPTURED, MASKED, OUTPUTS, Order};
use crate::secrets::Vault;

const MOST_OUTPUT: u64 = 1 << 20;

pub(super) fn read(order: &Order) -> io::Result<BTreeMap<String, String>> {
    let (vault, mut outputs) = (Vault { folder: None, key_file: order.key_file.clone() }, BTreeMap::new());
    for (name, separator) in [(OUTPUTS, '\n'), (CAPTURED, '\0'), (MASKED, '\n')] {
        let (path, mut bytes) = (order.folder.join(name), Vec::new());
        if path.is_file() && File::open(path)?.take(MOST_OUTPUT + 1).read_to_end(&mut bytes)? as u64 > MOST_OUTPUT {
            return Err(io::Error::other("they are larger than 1 MiB; keep large data in a file of the workspace"));
        }
        for entry in String::from_utf8_lossy(&bytes).split(separator).filter(|entry| !entry.trim().is_empty()) {
            let (key, value) = entry.split_once('=').filter(|_| !entry.contains('\0')).ok_or_else(|| {
                io::Error::other("each line must be KEY=value; list a variable under `output` to publish several lines")
            })?;
            let (key, value) = (key.trim(), value.strip_suffix('\r').unwrap_or(value));
            let is_masked = name == MASKED || order.masked.contains(key);
            outputs.insert(key.to_owned(), if is_masked { vault.seal_output(value)? } else { value.to_owned() });
        }
    }
    Ok(outputs)
}
