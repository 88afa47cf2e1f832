//! E-mail, through a real SMTP server that insists on TLS and a login.

use serde_json::Value;

use crate::http::*;
use crate::support::*;

#[test]
#[ignore = "needs Mailpit and openssl"]
fn notifications_and_email_steps_wait_for_the_server_and_arrive_as_text() {
    for (scheme, flag) in [("smtp", "--smtp-require-starttls"), ("smtps", "--smtp-require-tls")] {
        let (sandbox, smtp, api) = (Sandbox::new(), free_port(), format!("127.0.0.1:{}", free_port()));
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
        let _daemon =
            sandbox.serve(&["--secrets-dir", &sandbox.text("secrets"), "--public-url", "https://belay.example"]);
        sandbox.settle();
        sandbox.belay(&["run", "tell", "--wait", "--input", "note=<b>\r\nBcc: d@example.com\r\n.\r\nend"]).ok();
        sandbox.wait_for_problem("cannot send it yet");

        let flags = "--disable-version-check --smtp-disable-rdns --quiet --smtp-allowed-recipients @example.com$ --database mail.db --smtp-auth-file logins --smtp-tls-cert mail.pem --smtp-tls-key mail.key";
        let mut server = sandbox.command("mailpit");
        let _server = sandbox.spawn(server.current_dir(sandbox.path("")).args(flags.split(' ')).args([
            flag,
            "--listen",
            &api,
            "--smtp",
            &format!("127.0.0.1:{smtp}"),
        ]));
        assert_eq!(column(&sandbox.drain(), "state"), ["sent", "sent"]);
        wait_until_served(&format!("http://{api}/livez"));
        let get = |path: &str| answer(client().get(format!("http://{api}/api/v1/{path}"))).1.parse::<Value>().unwrap();
        let mut all = Vec::from_iter(
            list(&get("messages")["messages"])
                .iter()
                .map(|brief| get(&format!("message/{}", brief["ID"].as_str().unwrap()))),
        );
        all.sort_by_key(|message| message["Subject"].to_string());
        let [step, notice] = &all[..] else { panic!("{all:?}") };
        assert_eq!(step["Subject"], "Né <b>  Bcc: d@example.com  .  end");
        assert_eq!(["To", "Cc", "Bcc"].map(|kind| list(&step[kind]).len()), [2, 1, 0]);
        assert_eq!(
            (step["Text"].as_str().unwrap().trim_end(), step["HTML"].as_str()),
            ("<b>\r\nBcc: d@example.com\r\n.\r\nend", Some(""))
        );
        assert_eq!(
            [&notice["Subject"], &notice["From"]["Address"], &notice["Username"]],
            ["[belay] Run 1 of tell succeeded", "cd@example.com", "belay"]
        );
        assert_has(notice["Text"].as_str().unwrap(), "https://belay.example/runs/1");

        sandbox.deploy("#- more.yaml\npipeline: {on: push, stages: [{steps: [{email: {to: [gone@example.org, e@example.com], subject: Half}}]}]}");
        assert_has(
            sandbox.wait_for_problem("gave up")["message"].as_str().unwrap(),
            "the others have it, but gone@example.org was refused",
        );
        assert_eq!(list(&get("search?query=subject:Half")["messages"]).len(), 1);
    }
}
