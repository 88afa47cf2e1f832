//! Reads the `WWW-Authenticate` header with which a registry asks for a token.

use std::collections::HashMap;

use reqwest::Url;

/// Returns where to ask for a token, if the header has a `Bearer` challenge.
///
/// The password goes to that address, so it must use https unless the registry is `insecure`.
pub(super) fn token_url(header: &str, repository: &str, insecure: bool) -> Option<Url> {
    let mut parameters = bearer_parameters(header);
    parameters.retain(|_, value| !value.is_empty());
    let realm = parameters.remove("realm")?;

    let mut query = Vec::new();
    if let Some(service) = parameters.remove("service") {
        query.push(("service", service));
    }
    // A token that is asked for without a scope may be good for nothing.
    let scope = parameters.remove("scope").unwrap_or_else(|| format!("repository:{repository}:pull"));
    query.push(("scope", scope));

    let url = Url::parse_with_params(&realm, query).ok()?;
    (insecure || url.scheme() == "https").then_some(url)
}

/// Returns the parameters of the `Bearer` challenge, by their names in lower case.
///
/// A header may hold several challenges, such as `Basic realm="a", Bearer realm=b, service="c"`. A label of two words
/// starts a challenge, and a label of one word continues it.
fn bearer_parameters(header: &str) -> HashMap<String, String> {
    let mut parameters = HashMap::new();
    let mut is_bearer = false;
    for item in unquoted_items(header) {
        let (label, value) = item.split_once('=').unwrap_or((&item, ""));
        let label = label.to_lowercase();
        let words: Vec<&str> = label.split_whitespace().collect();
        let name = match words[..] {
            [scheme, name] => {
                is_bearer = scheme == "bearer";
                name
            }
            [name] => name,
            _ => continue,
        };
        if is_bearer {
            parameters.insert(name.to_owned(), value.trim().to_owned());
        }
    }
    parameters
}

/// Splits a header at the commas outside quotes, and takes the quotes away.
fn unquoted_items(header: &str) -> Vec<String> {
    let mut items = Vec::new();
    let mut item = String::new();
    let mut is_quoted = false;
    let mut characters = header.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => is_quoted = !is_quoted,
            '\\' if is_quoted => item.extend(characters.next()),
            ',' if !is_quoted => items.push(std::mem::take(&mut item)),
            other => item.push(other),
        }
    }
    items.push(item);
    items
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_is_read_with_or_without_quotes_and_a_scope() {
        let asked = |challenge| token_url(challenge, "shop/api", false).map(String::from);
        let usual = "https://auth.example/t?service=hub&scope=repository%3Ashop%2Fapi%3Apull";
        for challenge in [
            r#"Bearer realm="https://auth.example/t",service="hub",scope="repository:shop/api:pull""#,
            r#"Bearer realm="https://auth.example/t",service="hub",scope="""#,
            "bearer Realm=https://auth.example/t, service = hub",
            r#"Basic realm="a, Bearer b", Bearer service="h\ub",realm="https://auth.example/t", Other service=x"#,
        ] {
            assert_eq!(asked(challenge).as_deref(), Some(usual), "{challenge}");
        }
        let wider = asked(r#"Bearer realm="https://auth.example/t",scope="repository:a:pull,push""#);
        assert_eq!(wider.unwrap(), "https://auth.example/t?scope=repository%3Aa%3Apull%2Cpush");
        assert_eq!(asked(r#"Basic realm="https://auth.example/t""#), None);
        assert_eq!(asked("Bearer realm=http://auth.example/t"), None);
    }
}
