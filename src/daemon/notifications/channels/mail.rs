//! Sends a message over SMTP.

use lettre::address::Envelope;
use lettre::message::Mailbox;
use lettre::message::header::ContentType;
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Certificate, CertificateStore, Tls, TlsParameters};
use lettre::{SmtpTransport, Transport};

use super::error::ComposeError;
use super::{Renderer, SendError, SendRequest, TIME_TO_ANSWER};
use crate::base::text::{causes, printable};
use crate::daemon::notifications::content::email_text;
use crate::engine::Mail;
use crate::model::entities::{Connector, addresses};

const SMTPS_PORT: u16 = 465;
const SUBMISSION_PORT: u16 = 587;

/// Sends one message through the first branch's `smtp` connector.
pub(super) fn send(request: &SendRequest, renderer: &Renderer) -> Result<(), SendError> {
    let Some(server) = &request.routes.server else {
        return Err(ComposeError::NoMailServer.into());
    };
    let mail = match &request.message.mail {
        Some(of_step) => of_step.clone(),
        None => mail_for_event(request, renderer)?,
    };
    let email = build_email(mail, server, &request.id)?;
    let transport = transport(server, renderer)?;
    let text = email.formatted();
    let send_to = |envelope: &Envelope| match transport.send_raw(envelope, &text) {
        Ok(_) => Ok(()),
        Err(error) => Err(classify(server, &error)),
    };
    let envelope = email.envelope();
    match send_to(envelope) {
        // One address that the server refuses must not keep the message from the others.
        Err(SendError::Permanent(_)) if envelope.to().len() > 1 => send_to_each(envelope, send_to),
        result => result,
    }
}

/// Sends a message to each recipient separately, and fails for good if the server refuses any of them.
///
/// A temporary failure stops the loop. The whole message is then tried again, so earlier recipients may get it twice.
fn send_to_each(envelope: &Envelope, send_to: impl Fn(&Envelope) -> Result<(), SendError>) -> Result<(), SendError> {
    let mut refusals = Vec::new();
    for address in envelope.to() {
        let alone =
            Envelope::new(envelope.from().cloned(), vec![address.clone()]).map_err(ComposeError::BuildEnvelope)?;
        match send_to(&alone) {
            Ok(()) => {}
            Err(SendError::Permanent(why)) => refusals.push(format!("{address} was refused: {why}")),
            Err(temporary) => return Err(temporary),
        }
    }
    if refusals.is_empty() {
        return Ok(());
    }
    let others = if refusals.len() < envelope.to().len() { "the others have it, but " } else { "" };
    Err(SendError::Permanent(format!("{others}{}", refusals.join("; "))))
}

/// Writes the mail of a notification. An `email` step brings its own.
fn mail_for_event(request: &SendRequest, renderer: &Renderer) -> Result<Mail, ComposeError> {
    let summary = &request.message.summary;
    let to = request.route.rule.to.iter().map(|address| renderer.render(address)).collect::<Result<_, _>>()?;
    Ok(Mail {
        to,
        cc: Vec::new(),
        subject: format!("[belay] {}", summary.title),
        body: email_text(summary, request.link().as_deref()),
    })
}

fn build_email(mail: Mail, server: &Connector, id: &str) -> Result<lettre::Message, SendError> {
    let from = mailbox(server.from.as_deref().unwrap_or_default())?;
    let message_id = format!("<{id}@{}>", from.email.domain());
    let mut builder = lettre::Message::builder()
        .from(from)
        .message_id(Some(message_id))
        .subject(printable(&mail.subject))
        .header(ContentType::TEXT_PLAIN);
    for address in mail.to.iter().flat_map(|text| addresses(text)) {
        builder = builder.to(mailbox(address)?);
    }
    for address in mail.cc.iter().flat_map(|text| addresses(text)) {
        builder = builder.cc(mailbox(address)?);
    }
    builder.body(mail.body).map_err(|error| SendError::Permanent(error.to_string()))
}

fn mailbox(text: &str) -> Result<Mailbox, SendError> {
    text.parse().map_err(|_| SendError::Permanent(format!("`{text}` is not an e-mail address")))
}

/// Sets up the connection to the mail server.
///
/// Unless the connector is `insecure`, `smtp://` insists on STARTTLS, so that nobody on the way can ask for the
/// password in the clear.
fn transport(server: &Connector, renderer: &Renderer) -> Result<SmtpTransport, ComposeError> {
    let url = reqwest::Url::parse(server.url.as_deref().unwrap_or_default()).map_err(ComposeError::ParseMailServer)?;
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_smtps = url.scheme() == "smtps";
    let setting = |name: &str| renderer.render_optional(server.login.get(name));
    let tls = if is_smtps {
        Tls::Wrapper(tls_parameters(host, setting("ca_cert")?)?)
    } else if server.insecure {
        Tls::None
    } else {
        Tls::Required(tls_parameters(host, setting("ca_cert")?)?)
    };
    let port = url.port().unwrap_or(if is_smtps { SMTPS_PORT } else { SUBMISSION_PORT });
    let mut builder = SmtpTransport::builder_dangerous(host).port(port).tls(tls).timeout(Some(TIME_TO_ANSWER));
    if let Some(user) = setting("user")? {
        builder = builder.credentials(Credentials::new(user, setting("password")?.unwrap_or_default()));
    }
    Ok(builder.build())
}

/// With a `ca_cert`, only that certificate is trusted.
fn tls_parameters(host: &str, ca_cert: Option<String>) -> Result<TlsParameters, ComposeError> {
    let mut builder = TlsParameters::builder(host.to_owned());
    if let Some(pem) = ca_cert {
        let certificate = Certificate::from_pem(pem.as_bytes()).map_err(ComposeError::ReadCertificate)?;
        builder = builder.certificate_store(CertificateStore::None).add_root_certificate(certificate);
    }
    builder.build_rustls().map_err(ComposeError::SetUpTls)
}

/// Decides whether an SMTP error is worth another try.
///
/// The server calls a refused login (a code 53x) permanent. It is tried again all the same, as a new secret may mend
/// it.
fn classify(server: &Connector, error: &lettre::transport::smtp::Error) -> SendError {
    let is_refused_login = error.status().is_some_and(|code| code.to_string().starts_with("53"));
    let mut reason = causes(error);
    if error.is_client() && !server.insecure {
        reason.push_str("; for a server without TLS, write `insecure: true`");
    }
    if error.is_permanent() && !is_refused_login {
        SendError::Permanent(reason)
    } else {
        SendError::Temporary { reason, retry_after: None }
    }
}
