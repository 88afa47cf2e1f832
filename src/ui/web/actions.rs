//! Turns the pages' forms into the same actions that the API takes.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::Path;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Redirect, Response};
use serde_json::json;

use super::csrf;
use super::form::{Form, invalid_field};
use super::layout::ErrorPage;
use super::text::{join, sentence, statement_sentence};
use super::urls::{local_path, run_page};
use super::visitor::{Visitor, is_from_script};
use crate::base::snapshot::ObjectId;
use crate::daemon::queries::Visible;
use crate::daemon::writer::{
    Acted, Action, CancelRequest, Handle, InputRequest, InterveneRequest, PauseRequest, RetryRequest, RollbackRequest,
    RunRequest, VoteRequest,
};
use crate::engine::RunId;
use crate::model::catalog::TargetFilter;
use crate::model::plan::InputValues;
use crate::system::access::Principal;
use crate::system::rejection::{Rejection, RejectionCode};
use crate::ui::api::auth::authorize;

const MOST_NOTES: usize = 8;

/// Handles `POST /do/ACTION`. The page's script gets JSON, and a browser without it gets a redirect or an error page.
pub async fn submit(visitor: Visitor, Path(name): Path<String>, headers: HeaderMap, body: Bytes) -> Response {
    let form = Form::parse(&body);
    let result = check_and_carry_out(&visitor, &name, &headers, &form, &body).await;
    if is_from_script(&headers) {
        return json_answer(result, &form);
    }
    match result {
        Ok(acted) => Redirect::to(&next_page(&acted, &form)).into_response(),
        Err(rejection) => ErrorPage(rejection).into_response(),
    }
}

async fn check_and_carry_out(
    visitor: &Visitor,
    name: &str,
    headers: &HeaderMap,
    form: &Form,
    body: &[u8],
) -> Result<Arc<Acted>, Rejection> {
    csrf::check(headers, Some(&visitor.login_secret), form)?;
    let action = parse_action(name, form)?;
    authorize(&visitor.who, action.permission())?;
    let work = carry_out(visitor.site.handle.clone(), action, visitor.who.clone());
    if form.get("page_id").is_none() {
        return work.await.map(Arc::new);
    }
    // The body has the page's id, and a proof that is tied to the login. So only a repeat has the same hash.
    let submission = ObjectId::sha256(&[name.as_bytes(), b"?", body].concat());
    visitor.site.submissions.once(submission, work).await
}

/// tests/e2e/visibility/walk.rs finds the actions' names in this `match`.
fn parse_action(name: &str, form: &Form) -> Result<Action, Rejection> {
    Ok(match name {
        "approve" => Action::Approve(run_id(form)?, vote_request(form)),
        "reject" => Action::Reject(run_id(form)?, VoteRequest { plan: None, ..vote_request(form) }),
        "retry" => Action::Retry(run_id(form)?, RetryRequest { override_freeze: None }),
        "cancel" => Action::Cancel(run_id(form)?, CancelRequest::default()),
        "intervene" => Action::Intervene(run_id(form)?, intervene_request(form)?),
        "input" => Action::Input(run_id(form)?, InputRequest { inputs: form.inputs() }),
        "rollback" => Action::Rollback(RollbackRequest { targets: form.targets()?, to: form.number("to")? }),
        "pause" => Action::Pause(PauseRequest { targets: form.targets()?, reason: form.text("reason") }),
        "resume" => Action::Resume(form.targets()?),
        "run" => Action::Run(run_request(form)?),
        _ => return Err(RejectionCode::NotFound.because("there is no such action", "load the page again")),
    })
}

fn run_id(form: &Form) -> Result<RunId, Rejection> {
    form.number("run")?.ok_or_else(|| invalid_field("run"))
}

fn vote_request(form: &Form) -> VoteRequest {
    VoteRequest {
        environment: form.text("environment"),
        comment: form.text("comment"),
        plan: form.text("plan"),
        approvals: form.all("approval"),
        override_freeze: None,
    }
}

fn intervene_request(form: &Form) -> Result<InterveneRequest, Rejection> {
    Ok(InterveneRequest { action: form.required("choice")?, step: form.text("step"), filter: TargetFilter::default() })
}

fn run_request(form: &Form) -> Result<RunRequest, Rejection> {
    Ok(RunRequest {
        pipeline: form.required("pipeline")?,
        inputs: form.inputs(),
        input_sets: form.all("input_set"),
        stages: Vec::new(),
        filter: TargetFilter {
            services: form.all("service"),
            environments: form.all("environment"),
            infrastructures: Vec::new(),
        },
        override_freeze: None,
        skip_soak: None,
    })
}

async fn carry_out(handle: Handle, action: Action, who: Principal) -> Result<Acted, Rejection> {
    if let Action::Input(id, request) = &action {
        let id = *id;
        let given = request.inputs.clone();
        let who = who.clone();
        handle.read(move |daemon| check_required_inputs(&daemon.seen_by(&who), id, &given)).await?;
    }
    handle.act(action, who).await
}

/// The API takes a waiting run's inputs a few at a time. The form asks for all, so an empty field there is a mistake.
fn check_required_inputs(visible: &Visible, id: RunId, given: &InputValues) -> Result<(), Rejection> {
    let run = visible.daemon.run(id)?;
    for (job, is_seen) in run.jobs.iter().zip(visible.jobs_seen(&run)) {
        for (name, input) in job.work.spec.declared_inputs() {
            let is_awaited = job.awaited_inputs().any(|awaited| awaited == name);
            if is_seen && is_awaited && input.needs_value() && !given.contains_key(name) {
                return Err(RejectionCode::Invalid
                    .because(format!("the input `{name}` is required, and is empty"), "fill it in, and go on"));
            }
        }
    }
    Ok(())
}

fn json_answer(result: Result<Arc<Acted>, Rejection>, form: &Form) -> Response {
    match result {
        Ok(acted) => Json(json!({"message": summary(&acted), "next": next_page(&acted, form)})).into_response(),
        Err(rejection) => {
            let message = format!("{} {}", statement_sentence(&rejection.to_statement()), sentence(&rejection.hint));
            (rejection.code.status(), Json(json!({"message": message}))).into_response()
        }
    }
}

fn summary(acted: &Acted) -> String {
    // Details, such as each difference of a rollback, would crowd out the notes on what it leaves undone.
    let main_notes = acted.notes.iter().filter(|note| !note.is_detail());
    join(main_notes.take(MOST_NOTES).map(|note| statement_sentence(&note.text)), " ")
}

/// An action that concerns a run leads to that run's page. Any other leads back to the page that had the form.
fn next_page(acted: &Acted, form: &Form) -> String {
    match acted.runs.first() {
        Some(run) => run_page(*run),
        None => local_path(form.get("next")).to_owned(),
    }
}
