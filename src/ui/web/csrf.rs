//! Checks that a form was sent from one of the dashboard's own pages, and not by cross-site request forgery.

use axum::http::HeaderMap;
use subtle::ConstantTimeEq;

use super::form::Form;
use crate::system::rejection::{Rejection, RejectionCode};
use crate::system::secrets::sign;

/// Returns what a form must carry to show that its page was made for the holder of a cookie.
pub fn proof(cookie_secret: &str) -> String {
    sign(cookie_secret, b"form")
}

/// Checks the form's proof and `Sec-Fetch-Site`, since `SameSite` does not tell ports or sibling hosts apart.
pub fn check(headers: &HeaderMap, cookie_secret: Option<&str>, form: &Form) -> Result<(), Rejection> {
    let is_same_origin = headers.get("sec-fetch-site").is_none_or(|site| site == "same-origin");
    let has_valid_proof = match (cookie_secret, form.get("proof")) {
        (Some(secret), Some(given)) => proof(secret).as_bytes().ct_eq(given.as_bytes()).into(),
        _ => false,
    };
    if is_same_origin && has_valid_proof {
        return Ok(());
    }
    Err(RejectionCode::Forbidden
        .because("this form is out of date, or came from another site", "load the page again, and send it from there"))
}
