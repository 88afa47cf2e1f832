//! The person who is logged in, and how a page is made for them.

use axum::extract::{FromRequestParts, OriginalUri};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use maud::Markup;

use super::cookies::Cookie;
use super::layout::{self, ErrorPage, Frame, Page, Section};
use super::urls::link;
use super::viewer::Viewer;
use super::{Site, csrf};
use crate::daemon::queries::Visible;
use crate::daemon::store::StoreError;
use crate::system::access::{self, Login, Principal};
use crate::system::rejection::Rejection;

/// Someone who is logged in. As an extractor, it sends anyone else to the login page.
pub struct Visitor {
    pub site: Site,
    pub who: Principal,
    /// What the login cookie holds.
    pub login_secret: String,
    are_groups_withheld: bool,
}

impl Visitor {
    /// Makes a whole page in two steps.
    ///
    /// `gather` runs on the writer's thread, so it should only copy what the page needs. `render` runs on this one.
    pub async fn page<T: Send + 'static>(
        self,
        section: Section,
        gather: impl FnOnce(&Visible) -> Result<T, Rejection> + Send + 'static,
        render: impl FnOnce(&Viewer, T) -> Page,
    ) -> Result<Markup, ErrorPage> {
        let handle = &self.site.handle;
        let who = self.who.clone();
        // The generation is read before the data, so a change in between makes the script refresh the page.
        let generation = *handle.generation.borrow();
        let (data, now, problem_count) = handle
            .read(move |daemon| {
                let visible = daemon.seen_by(&who);
                Ok((gather(&visible)?, daemon.now, count_problems(&visible)?))
            })
            .await?;

        let page_id = access::new_secret().map_err(StoreError::from).map_err(Rejection::from)?;
        let csrf_proof = csrf::proof(&self.login_secret);
        let viewer = Viewer { who: &self.who, csrf_proof, page_id, now, folder: &handle.folder };
        let frame = Frame { section, generation, problem_count, are_groups_withheld: self.are_groups_withheld };
        Ok(layout::with_navigation(&viewer, &frame, &render(&viewer, data)))
    }
}

impl FromRequestParts<Site> for Visitor {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, site: &Site) -> Result<Self, Response> {
        let secret = site.cookies.get(&parts.headers, Cookie::Login).unwrap_or_default();
        if let Some(login) = find_login(site, secret) {
            return Ok(Self {
                site: site.clone(),
                who: login.principal,
                login_secret: secret.to_owned(),
                are_groups_withheld: login.are_groups_withheld,
            });
        }
        if is_from_script(&parts.headers) {
            return Err(StatusCode::UNAUTHORIZED.into_response());
        }
        Err(Redirect::to(&link("/login", [("next", page_to_return_to(parts))])).into_response())
    }
}

/// Finds the login that a cookie's secret stands for.
///
/// A login through OIDC has the roles that `--oidc-role` gives its groups now, and ends if there are none.
pub fn find_login(site: &Site, secret: &str) -> Option<Login> {
    let mut login = site.handle.keys.logged_in(secret)?;
    if login.token.is_some() {
        return Some(login);
    }
    let oidc = site.settings.oidc.as_ref()?;
    let is_from_another_provider = login.issuer.as_deref().is_some_and(|issuer| issuer != oidc.normalized_issuer());
    if is_from_another_provider {
        return None;
    }
    login.principal.roles = oidc.roles_of(&login.principal.groups);
    if login.principal.roles.is_empty() { None } else { Some(login) }
}

/// Tells whether the page's script is asking, and not the browser itself.
pub fn is_from_script(headers: &HeaderMap) -> bool {
    headers.contains_key("x-belay-script")
}

/// Returns where to go after logging in, unless that is the front page or cannot be reached by a redirect.
fn page_to_return_to(parts: &Parts) -> Option<&str> {
    let uri = match parts.extensions.get::<OriginalUri>() {
        Some(OriginalUri(uri)) => uri,
        None => &parts.uri,
    };
    let path = uri.path_and_query()?.as_str();
    (parts.method == Method::GET && path != "/").then_some(path)
}

/// Counts the errors that the "Problems" page would show.
fn count_problems(visible: &Visible) -> Result<usize, Rejection> {
    let daemon = visible.daemon;
    let mut count = daemon.problems.len();
    if let Some((_, tip)) = daemon.first_tip() {
        count += tip.diagnostics.iter().filter(|diagnostic| diagnostic.is_error()).count();
    }
    if count == 0 || !visible.is_limited() {
        return Ok(count);
    }
    // Working out which of them a limited token may see is slower, so it is done only when it matters.
    Ok(visible.status()?.diagnostics.iter().filter(|diagnostic| diagnostic.is_error()).count())
}
