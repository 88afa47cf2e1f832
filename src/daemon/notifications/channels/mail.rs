//! Sends a message over SMTP.

use lettre::address::Envelope;
use lettre::message::header::ContentType;
use lettre::message::{Mailbox, MessageBuilder};
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Certificate, CertificateStore, Tls, TlsParameters};
use lettre::{SmtpTransport, Transport};

use super::{Courier, TIME_TO_ANSWER, Unsent};
use crate::base::text::{causes, printable};
use crate::daemon::notifications::content::email_text;
use crate::engine::Mail;
use crate::model::entities::{Connector, addresses};

impl Courier<'_> {
    pub fn mail(&self) -> Result<(), Unsent> {
        let server =
            self.parcel.routes.server.as_ref().ok_or_else(|| "the first branch has no `smtp` connector".to_owned())?;
        let Mail { to, cc, subject, body } = self.parcel.message.mail.clone().map_or_else(|| self.of_notice(), Ok)?;
        let mailbox = |text: &str| {
            text.parse::<Mailbox>().map_err(|_| Unsent::Never(format!("`{text}` is not an e-mail address")))
        };
        let add = |builder, texts: &[String], add: fn(MessageBuilder, Mailbox) -> MessageBuilder| {
            texts
                .iter()
                .flat_map(|text| addresses(text))
                .try_fold(builder, |builder, text| mailbox(text).map(|found| add(builder, found)))
        };
        let from = mailbox(server.from.as_deref().unwrap_or_default())?;
        let id = format!("<{}@{}>", self.parcel.id, from.email.domain());
        let builder = lettre::Message::builder()
            .from(from)
            .message_id(Some(id))
            .subject(printable(&subject))
            .header(ContentType::TEXT_PLAIN);
        let builder = add(add(builder, &to, MessageBuilder::to)?, &cc, MessageBuilder::cc)?;
        let message = builder.body(body).map_err(|error| Unsent::Never(error.to_string()))?;
        let (transport, text, whole) = (self.transport(server)?, message.formatted(), message.envelope());
        let send =
            |envelope: &Envelope| transport.send_raw(envelope, &text).map(drop).map_err(|error| judge(server, &error));
        match send(whole) {
            Err(Unsent::Never(_)) if whole.to().len() > 1 => {}
            sent => return sent,
        }
        // One address that the server refuses must not keep the message from the others.
        let mut refusals = Vec::new();
        for address in whole.to() {
            let alone =
                Envelope::new(whole.from().cloned(), vec![address.clone()]).map_err(|error| error.to_string())?;
            match send(&alone) {
                Err(Unsent::Never(why)) => refusals.push(format!("{address} was refused: {why}")),
                sent => sent?,
            }
        }
        let others = if refusals.len() < whole.to().len() { "the others have it, but " } else { "" };
        if refusals.is_empty() { Ok(()) } else { Err(Unsent::Never(format!("{others}{}", refusals.join("; ")))) }
    }

    fn of_notice(&self) -> Result<Mail, String> {
        let notice = &self.parcel.message.notice;
        let to = self
            .parcel
            .route
            .rule
            .to
            .iter()
            .filter_map(|address| self.text(Some(address)).transpose())
            .collect::<Result<_, _>>()?;
        Ok(Mail {
            to,
            cc: Vec::new(),
            subject: format!("[belay] {}", notice.title),
            body: email_text(notice, self.link.as_deref()),
        })
    }

    /// `smtp://` insists on STARTTLS, so that nobody on the way can ask for the password in the clear.
    fn transport(&self, server: &Connector) -> Result<SmtpTransport, String> {
        let url = reqwest::Url::parse(server.url.as_deref().unwrap_or_default()).map_err(|error| error.to_string())?;
        let (host, is_wrapped) = (url.host_str().unwrap_or_default().trim_matches(['[', ']']), url.scheme() == "smtps");
        let setting = |name: &str| self.text(server.login.get(name));
        let parameters = || {
            let mut builder = TlsParameters::builder(host.to_owned());
            if let Some(pem) = setting("ca_cert")? {
                let certificate =
                    Certificate::from_pem(pem.as_bytes()).map_err(|error| format!("cannot use `ca_cert`: {error}"))?;
                builder = builder.certificate_store(CertificateStore::None).add_root_certificate(certificate);
            }
            builder.build_rustls().map_err(|error| causes(&error))
        };
        let tls = match (is_wrapped, server.insecure) {
            (true, _) => Tls::Wrapper(parameters()?),
            (false, false) => Tls::Required(parameters()?),
            (false, true) => Tls::None,
        };
        let port = url.port().unwrap_or(if is_wrapped { 465 } else { 587 });
        let mut builder = SmtpTransport::builder_dangerous(host).port(port).tls(tls).timeout(Some(TIME_TO_ANSWER));
        if let Some(user) = setting("user")? {
            builder = builder.credentials(Credentials::new(user, setting("password")?.unwrap_or_default()));
        }
        Ok(builder.build())
    }
}

fn judge(server: &Connector, error: &lettre::transport::smtp::Error) -> Unsent {
    let is_login = error.status().is_some_and(|code| code.to_string().starts_with("53"));
    let hint =
        if error.is_client() && !server.insecure { "; for a server without TLS, write `insecure: true`" } else { "" };
    let why = format!("{}{hint}", causes(error));
    if error.is_permanent() && !is_login { Unsent::Never(why) } else { Unsent::Later(why, None) }
}
