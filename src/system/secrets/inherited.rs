//! Recognises credentials among the variables that scripts, helm and kustomize inherit from belay.

use std::path::Path;

/// A name holds a credential if one of its words is among these, as in `AWS_SECRET_ACCESS_KEY`.
const WORDS: &str =
    "AUTH AUTHORIZATION BEARER COOKIE CREDS DSN JWT KEY KEYS PASS PAT PW PWD SECRETS SSHPASS TOKENS WEBHOOK";
/// These count at the end of a word too, as in `PGPASSWORD`.
const ENDINGS: &str = "ACCESSKEY APIKEY CREDENTIAL CREDENTIALS PASSPHRASE PASSWD PASSWORD PRIVATEKEY SECRET \
    SECRETKEY TOKEN";
/// A name that ends in one of these only describes a credential, as `SSH_AUTH_SOCK` and `TOKEN_TTL` do.
const DESCRIPTIONS: &str = "ADDR ALGORITHM DIR DOMAIN ENABLED ENDPOINT EXPIRATION EXPIRY FILE HELPER HOST LENGTH \
    METHOD MODE NAME NAMESPACE PATH PORT PROTO PROVIDER REGION SIZE SOCK STORE TIMEOUT TTL TYPE USER USERNAME VERSION";
/// The values of a switch, such as `USE_TOKEN`.
const SWITCHES: &str = "0 1 FALSE NO NONE OFF ON TRUE YES";

/// Lists what to hide of one variable.
pub(super) fn credentials_in(name: &str, value: &str) -> Vec<String> {
    let mut credentials = Vec::new();
    if let Some(password) = password_in_url(value) {
        credentials.push(password.to_owned());
    }
    let names_a_file = value.starts_with('/') && Path::new(value).exists();
    if is_named_like_a_credential(name) && !is_among(SWITCHES, &value.to_uppercase()) && !names_a_file {
        credentials.push(value.to_owned());
    }
    credentials
}

fn is_among(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

fn is_named_like_a_credential(name: &str) -> bool {
    // This is the working folder, although `MYSQL_PWD` is a password.
    if name == "PWD" {
        return false;
    }
    let name = name.to_uppercase();
    // Keys come in numbered pairs, such as `API_KEY1` and `API_KEY_2`.
    let words: Vec<&str> = name.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty()).collect();
    if words.last().is_some_and(|last| is_among(DESCRIPTIONS, last)) {
        return false;
    }
    let has_ending = |word: &str| ENDINGS.split_whitespace().any(|ending| word.ends_with(ending));
    words.iter().any(|word| is_among(WORDS, word) || has_ending(word)) || words.concat().contains("CONNECTIONSTRING")
}

/// Finds the password in an address such as `DATABASE_URL` or `HTTPS_PROXY` holds.
fn password_in_url(value: &str) -> Option<&str> {
    let (_, rest) = value.split_once("://")?;
    let authority = rest.split(['/', '?', '#', ' ']).next()?;
    let (login, _) = authority.rsplit_once('@')?;
    let (_, password) = login.split_once(':')?;
    Some(password)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_told_by_their_names() {
        let names = "AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN GITHUB_TOKEN PGPASSWORD MYSQL_PWD SSHPASS DB_PASS \
            ARM_CLIENT_SECRET TF_TOKEN_app_terraform_io TF_VAR_db_password npm_config__authToken API_KEY2 \
            GOOGLE_CREDENTIALS DOCKER_AUTH_CONFIG SENTRY_DSN SLACK_WEBHOOK_URL STORAGE_CONNECTION_STRING";
        for name in names.split_whitespace() {
            assert_eq!(credentials_in(name, "abc"), ["abc"], "{name}");
        }
        assert_eq!(credentials_in("DATABASE_URL", "postgres://shop:p@ss@db:5432/a@b"), ["p@ss"]);
    }

    #[test]
    fn settings_about_credentials_stay_readable() {
        let variables = [
            ("PWD", "/gone"),
            ("SSH_AUTH_SOCK", "/gone/agent"),
            ("GOOGLE_APPLICATION_CREDENTIALS", "/"),
            ("AUTH_SERVICE_PORT_80_TCP_PORT", "80"),
            ("PASSWORD_MIN_LENGTH", "8"),
            ("USE_TOKEN", "True"),
            ("KEYBOARD", "us"),
            ("COMPASS", "north"),
            ("HTTPS_PROXY", "http://proxy.example:3128/a@b"),
        ];
        for (name, value) in variables {
            assert_eq!(credentials_in(name, value), [""; 0], "{name}");
        }
    }
}
