//! Files whose committed bytes only stand for their content.

use crate::base::diagnostic::{Code, Diagnostic, Location};

/// How every pointer starts, and how large it may be, by Git LFS's specification.
const LFS_POINTER_START: &[u8] = b"version https://git-lfs.github.com/spec/";
const LARGEST_LFS_POINTER: usize = 1024;
const SOPS_VALUE_START: &str = "ENC[AES256_GCM,data:";

/// A file that must not be deployed as it was committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placeholder {
    LfsPointer,
    /// A file encrypted with SOPS. `line` is that of the first encrypted value.
    Sops {
        line: usize,
    },
}

impl Placeholder {
    /// Returns `None` for a file that holds its own content.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        if Self::is_lfs_pointer(bytes) {
            return Some(Self::LfsPointer);
        }
        let text = str::from_utf8(bytes).ok()?;
        if !text.contains(SOPS_VALUE_START) {
            return None;
        }
        let mut first_line = 1;
        for document in text.split_inclusive("\n---") {
            if let Some(index) = document.lines().position(has_encrypted_value)
                && !is_decrypted_in_the_cluster(document)
            {
                return Some(Self::Sops { line: first_line + index });
            }
            first_line += document.matches('\n').count();
        }
        None
    }

    pub fn is_lfs_pointer(bytes: &[u8]) -> bool {
        bytes.len() <= LARGEST_LFS_POINTER && bytes.starts_with(LFS_POINTER_START)
    }

    pub fn error(self, path: &str) -> Diagnostic {
        let start = Location::start_of(path);
        match self {
            Self::LfsPointer => {
                Diagnostic::error(Code::Path, &start, format!("`{path}` is a Git LFS pointer, not its content"))
                    .hint("commit the file without LFS, or serve a git-sync link; belay does not fetch LFS files")
            }
            Self::Sops { line } => {
                let message = format!("`{path}` is encrypted with SOPS, which belay does not decrypt");
                Diagnostic::error(Code::Unsupported, &Location { line, ..start }, message)
                    .hint("make each value a belay secret, or list the file under `paths` and run `sops` in a script")
            }
        }
    }
}

fn has_encrypted_value(line: &str) -> bool {
    line.contains(SOPS_VALUE_START) && !line.trim_start().starts_with('#')
}

/// An operator's `SopsSecret` is applied as it is, and so is an object that holds a whole encrypted file as text.
fn is_decrypted_in_the_cluster(document: &str) -> bool {
    let has_top_level = |wanted: &str| document.lines().any(|line| line.trim_end() == wanted);
    let embeds_encrypted_file = !has_top_level("sops:") && document.lines().any(|line| line.trim() == "sops:");
    has_top_level("kind: SopsSecret") || embeds_encrypted_file
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ciphertext_counts_unless_something_else_is_to_decrypt_it() {
        let of = |text: &str| Placeholder::of(text.replace("ENC", "ENC[AES256_GCM,data:YQ==,type:str]").as_bytes());
        assert_eq!(of("a: 1\n---\nb: 2\nc: ENC\nsops:\n  mac: ENC\n"), Some(Placeholder::Sops { line: 4 }));
        assert_eq!(of("{\"a\": \"ENC\", \"sops\": {}}"), Some(Placeholder::Sops { line: 1 }));
        assert_eq!(of("A=ENC\nsops_mac=ENC"), Some(Placeholder::Sops { line: 1 }));
        assert_eq!(of("# Such as ENC\na: 1"), None);
        assert_eq!(of("kind: SopsSecret\nspec: ENC\nsops:\n  mac: ENC\n"), None);
        assert_eq!(of("kind: ConfigMap\ndata:\n  f: |\n    a: ENC\n    sops:\n      mac: ENC\n"), None);
    }
}
