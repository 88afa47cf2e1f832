//! E-mail, through a real SMTP server that insists on TLS and a login.

use serde_json::Value;

use crate::http::*;
use crate::support::*;

#[test]
#[ignore = "needs Mailpit and openssl"]
fn notifications_and_email_steps_wait_for_the_server_and_arrive_as_text() {
    for (scheme, flag) in [("smtp", "--smtp-require-starttls"), ("smtps", "--smtp-require-tls")] {
        let sandbox = Sandbox::new();
        let smtp = free_port();
        let api = format!("127.0.0.1:{}", free_port());
        sandbox.shell_in(
            "",
            "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
             $new -subj /CN=authority -keyout ca.key -out ca.pem; echo belay:hunter22 > logins
             $new -subj /CN=mail -keyout mail.key -out mail.pem -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
             mkdir secrets; cp ca.pem secrets/ca; echo hunter22 > secrets/password",
        );
        sandbox.commit(&format!(
            "#- mail.yaml
connector: {{name: mail, type: smtp, url: '{scheme}://127.0.0.1:{smtp}', from: 'belay <cd@example.com>', user: belay, password: '${{{{ secrets.password }}}}', ca_cert: '${{{{ secrets.ca }}}}'}}
---
notification: {{name: ops, uses: email, on: success, with: {{recipients: [ops@example.com]}}}}
#- tell.yaml
pipeline:
  inputs: {{note: {{type: string}}}}
  stages: [{{steps: [{{uses: email, with: {{email_ids: 'a@example.com, b@example.com', cc_email_ids: c@example.com, subject: 'Né ${{{{ inputs.note }}}}', body: '${{{{ inputs.note }}}}'}}}}]}}]"
        ));

        // The mail server is not up yet, so both messages wait.
        let _daemon =
            sandbox.serve(&["--secrets-dir", &sandbox.text("secrets"), "--public-url", "https://belay.example"]);
        sandbox.settle();
        sandbox.belay(&["run", "tell", "--wait", "--input", "note=<b>\r\nBcc: d@example.com\r\n.\r\nend"]).ok();
        sandbox.wait_for_problem("cannot send it yet");

        let flags = "--disable-version-check --smtp-disable-rdns --quiet --smtp-allowed-recipients @example.com$ --database mail.db --smtp-auth-file logins --smtp-tls-cert mail.pem --smtp-tls-key mail.key";
        let mut server = sandbox.command("mailpit");
        server.current_dir(sandbox.path("")).args(flags.split(' '));
        server.args([flag, "--listen", &api, "--smtp", &format!("127.0.0.1:{smtp}")]);
        let _server = sandbox.spawn(&mut server);
        assert_eq!(column(&sandbox.drain(), "state"), ["sent", "sent"]);
        wait_until_served(&format!("http://{api}/livez"));
        let get = |path: &str| {
            let (_, body) = answer(client().get(format!("http://{api}/api/v1/{path}")));
            body.parse::<Value>().unwrap()
        };
        let mut messages = Vec::new();
        for summary in list(&get("messages")["messages"]) {
            messages.push(get(&format!("message/{}", summary["ID"].as_str().unwrap())));
        }
        messages.sort_by_key(|message| message["Subject"].to_string());
        let [step, notification] = &messages[..] else { panic!("{messages:?}") };

        // The input's line breaks add no header, and its lone dot does not end the message.
        assert_eq!(step["Subject"], "Né <b>  Bcc: d@example.com  .  end");
        assert_eq!(["To", "Cc", "Bcc"].map(|kind| list(&step[kind]).len()), [2, 1, 0]);
        assert_eq!(step["Text"].as_str().unwrap().trim_end(), "<b>\r\nBcc: d@example.com\r\n.\r\nend");
        assert_eq!(step["HTML"].as_str(), Some(""));
        assert_eq!(notification["Subject"], "[belay] Run 1 of tell succeeded");
        assert_eq!(notification["From"]["Address"], "cd@example.com");
        assert_eq!(notification["Username"], "belay");
        assert_has(notification["Text"].as_str().unwrap(), "https://belay.example/runs/1");

        // The server refuses one of two recipients. The other gets the message once.
        sandbox.deploy("#- more.yaml\npipeline: {on: push, stages: [{steps: [{email: {to: [gone@example.org, e@example.com], subject: Half}}]}]}");
        assert_has(
            sandbox.wait_for_problem("gave up")["message"].as_str().unwrap(),
            "the others have it, but gone@example.org was refused",
        );
        assert_eq!(list(&get("search?query=subject:Half")["messages"]).len(), 1);
    }
}
