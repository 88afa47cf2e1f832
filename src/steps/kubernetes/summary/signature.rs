//! Tells the summaries that belay has written from those that someone else has written or edited.
//!
//! The signature covers all of a summary's content, which names the target, and its cluster and namespace. So it is
//! worth nothing anywhere else. It cannot show that belay has not written a later summary in the same place.

use serde_json::{Value, json};

use crate::model::manifest::text;
use crate::steps::kubernetes::Host;
use crate::system::progress::Fallible;
use crate::system::secrets::LastingKey;

const SIGNATURE: &str = "signature";
const SIGNED_KEYS: [&str; 6] = ["format", "target", "current", "written", "release", "inventory"];

/// Returns the daemon's `--age-key`, if that outlasts the state folder. A delegate is never given it.
pub fn find_key(host: &Host) -> Fallible<Option<LastingKey>> {
    let key_file = &host.secret_store.key_file;
    // The default key is made only when a secret needs it.
    if host.secret_store.delegated.is_some() || *key_file == host.folder.age_key() {
        return Ok(None);
    }
    Ok(LastingKey::find(Some(key_file), host.folder.path())?)
}

/// `server` is the URL of the cluster's API server.
pub fn sign(config_map: &mut Value, server: &str, key: &LastingKey) {
    config_map["data"][SIGNATURE] = key.sign(&signed_text(config_map, server)).into();
}

pub fn is_signed(config_map: &Value, server: &str, key: Option<&LastingKey>) -> bool {
    let claimed = text(&config_map["data"][SIGNATURE]);
    key.is_some_and(|key| key.has_signed(&signed_text(config_map, server), claimed))
}

/// The first word keeps it apart from all else that the key signs.
fn signed_text(config_map: &Value, server: &str) -> Vec<u8> {
    let content = SIGNED_KEYS.map(|key| &config_map["data"][key]);
    json!(["summary", server, config_map["metadata"]["namespace"], content]).to_string().into_bytes()
}
