//! Turns the pages' forms into the same actions that the API takes.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::Path;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Redirect, Response};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::layout::{Refusal, sentence};
use super::visitor::{Visitor, check_form, is_scripted, local_path};
use crate::base::snapshot::ObjectId;
use crate::daemon::queries::{Rejection, RejectionCode, Targets, Visible};
use crate::daemon::writer::{
    Acted, Action, CancelRequest, Handle, InputRequest, InterveneRequest, PauseRequest, RetryRequest, RollbackRequest,
    RunRequest, VoteRequest,
};
use crate::engine::RunId;
use crate::model::catalog::TargetFilter;
use crate::model::plan::Values;
use crate::system::access::{Principal, Role};

const MOST_NOTES: usize = 8;

/// A form's fields, or a query's. One that is left empty counts as absent.
pub struct Form(Vec<(String, String)>);

impl Form {
    pub fn of(encoded: &[u8]) -> Self {
        let fields = form_urlencoded::parse(encoded).filter(|(_, value)| !value.is_empty());
        Self(fields.map(|(name, value)| (name.into_owned(), value.replace("\r\n", "\n"))).collect())
    }

    pub fn of_query(query: Option<String>) -> Self {
        Self::of(query.unwrap_or_default().as_bytes())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.get(name).map(str::to_owned)
    }

    fn all(&self, name: &str) -> Vec<String> {
        self.0.iter().filter(|(own, _)| own == name).map(|(_, value)| value.clone()).collect()
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>, Rejection> {
        self.get(name).map(|text| text.parse().map_err(|_| invalid(name))).transpose()
    }

    fn word<T: DeserializeOwned>(&self, name: &str) -> Result<T, Rejection> {
        serde_json::from_value(json!(self.get(name))).map_err(|_| invalid(name))
    }

    pub fn targets(&self) -> Result<Targets, Rejection> {
        Ok(Targets {
            service: self.word("service")?,
            environment: self.text("environment"),
            infrastructure: self.text("infrastructure"),
        })
    }

    fn inputs(&self) -> Values {
        self.0
            .iter()
            .filter_map(|(name, value)| Some((name.strip_prefix("input:")?.to_owned(), value.as_str().into())))
            .collect()
    }

    fn action(&self, name: &str) -> Result<(Role, Action), Rejection> {
        let run = || self.number("run")?.ok_or_else(|| invalid("run"));
        let vote = || VoteRequest {
            environment: self.text("environment"),
            comment: self.text("comment"),
            plan: self.text("plan"),
            approvals: self.all("approval"),
            override_freeze: None,
        };
        let action = match name {
            "approve" => return Ok((Role::Approver, Action::Approve(run()?, vote()))),
            "reject" => return Ok((Role::Approver, Action::Reject(run()?, VoteRequest { plan: None, ..vote() }))),
            "retry" => Action::Retry(run()?, RetryRequest { override_freeze: None }),
            "cancel" => Action::Cancel(run()?, CancelRequest::default()),
            "intervene" => Action::Intervene(
                run()?,
                InterveneRequest {
                    action: self.word("choice")?,
                    step: self.text("step"),
                    filter: TargetFilter::default(),
                },
            ),
            "input" => Action::Input(run()?, InputRequest { inputs: self.inputs() }),
            "rollback" => Action::Rollback(RollbackRequest { targets: self.targets()?, to: self.number("to")? }),
            "pause" => Action::Pause(PauseRequest { targets: self.targets()?, reason: self.text("reason") }),
            "resume" => Action::Resume(self.targets()?),
            "run" => Action::Run(RunRequest {
                pipeline: self.word("pipeline")?,
                inputs: self.inputs(),
                input_sets: self.all("input_set"),
                stages: Vec::new(),
                filter: TargetFilter {
                    services: self.all("service"),
                    environments: self.all("environment"),
                    infrastructures: Vec::new(),
                },
                override_freeze: None,
                skip_soak: None,
            }),
            _ => return Err(RejectionCode::NotFound.because("there is no such action", "load the page again")),
        };
        Ok((Role::Deployer, action))
    }
}

pub fn invalid(name: &str) -> Rejection {
    RejectionCode::Invalid.because(format!("`{name}` is missing, or is not valid"), "start again from the overview")
}

async fn carry_out(handle: Handle, action: Action, who: Principal) -> Result<Acted, Rejection> {
    if let Action::Input(id, request) = &action {
        let id = *id;
        let given = request.inputs.clone();
        let who = who.clone();
        handle.read(move |world| check_required_inputs(&world.seen_by(&who), id, &given)).await?;
    }
    handle.act(action, who).await
}

/// The API takes a waiting run's inputs a few at a time. The form asks for all, so an empty field there is a mistake.
fn check_required_inputs(visible: &Visible, id: RunId, given: &Values) -> Result<(), Rejection> {
    let run = visible.world.run(id)?;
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

/// An action that concerns a run leads to that run's page, and any other back to where it was asked for.
pub async fn submit(visitor: Visitor, Path(name): Path<String>, headers: HeaderMap, body: Bytes) -> Response {
    let form = Form::of(&body);
    let acted = async {
        check_form(&headers, Some(&visitor.secret), form.get("proof"))?;
        let (role, action) = form.action(&name)?;
        let act = carry_out(visitor.site.handle.clone(), action, crate::ui::api::allow(visitor.who.clone(), role)?);
        if form.get("page_id").is_none() {
            return act.await.map(Arc::new);
        }
        // The body has the page's id, and a proof that is tied to the login.
        visitor.site.submissions.once(ObjectId::sha256(&[name.as_bytes(), b"?", &body].concat()), act).await
    };
    let next = |acted: &Acted| {
        acted.runs.first().map_or_else(|| local_path(form.get("next")).to_owned(), |run| format!("/runs/{run}"))
    };
    match (acted.await, is_scripted(&headers)) {
        (Ok(acted), true) => {
            // Indented notes list details, such as each difference of a rollback. They would crowd out what it leaves undone.
            let notes = acted.notes.iter().filter(|note| !note.starts_with(' '));
            let notes = Vec::from_iter(notes.take(MOST_NOTES).map(|note| sentence(note)));
            Json(json!({"message": notes.join(" "), "next": next(&acted)})).into_response()
        }
        (Ok(acted), false) => Redirect::to(&next(&acted)).into_response(),
        (Err(Rejection { code, message, hint }), true) => {
            (code.status(), Json(json!({"message": format!("{} {}", sentence(&message), sentence(&hint))})))
                .into_response()
        }
        (Err(rejection), false) => Refusal(rejection).into_response(),
    }
}
