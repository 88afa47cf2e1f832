//! Builds the addresses of the dashboard's pages.

use crate::engine::RunId;
use crate::model::catalog::TargetId;

const TOO_LONG_FOR_A_PATH: usize = 2000;

/// Adds a query string to a path, leaving out the fields that have no value.
pub fn link<'a>(path: &str, fields: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    for (name, value) in fields {
        if let Some(value) = value {
            query.append_pair(name, value);
        }
    }
    let query = query.finish();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}

pub fn run_page(run: RunId) -> String {
    format!("/runs/{run}")
}

pub fn target_page(target: &TargetId) -> String {
    format!("/target?{}", target.query())
}

/// Returns `next` if it is a path on this site, and otherwise `/`. That keeps a redirect from leading to another site.
pub fn local_path(next: Option<&str>) -> &str {
    match next {
        Some(path) if is_local(path) && path.len() < TOO_LONG_FOR_A_PATH => path,
        _ => "/",
    }
}

fn is_local(path: &str) -> bool {
    // Browsers read `\` as `/` and drop tabs, so either could disguise `//other.example`.
    let has_plain_characters = path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    path.starts_with('/') && !path.starts_with("//") && has_plain_characters
}

#[cfg(test)]
mod tests {
    use super::local_path;

    #[test]
    fn a_login_leads_only_to_a_page_of_this_site() {
        assert_eq!(local_path(Some("/runs/3?page=2")), "/runs/3?page=2");
        for other in ["https://other.example", "//other.example", "/\\other.example", "/\t/other.example", "", "/é"] {
            assert_eq!(local_path(Some(other)), "/");
        }
    }
}
