//! A delegate in a network namespace of its own, behind a firewall that lets nothing in, over TLS.

use super::*;

/// Two namespaces, for the daemon and for the delegate, and a link between them. Neither leads anywhere else.
struct Network<'a> {
    sandbox: &'a Sandbox,
    name: String,
}

impl Network<'_> {
    /// Runs a script in which `$home` names the daemon's namespace, and `$away` the delegate's.
    fn run(&self, script: &str) -> String {
        self.sandbox.shell_in("", &format!("home={0}-home away={0}-away\n{script}", self.name))
    }

    /// Prepares `belay` in the namespace `home` or `away`.
    fn belay(&self, side: &str) -> std::process::Command {
        let mut command = self.sandbox.command("ip");
        command.args(["netns", "exec", &format!("{}-{side}", self.name), BELAY]);
        command
    }
}

impl Drop for Network<'_> {
    fn drop(&mut self) {
        self.run("ip netns delete $home; ip netns delete $away");
    }
}

#[test]
#[ignore = "needs root, iproute2, nftables and openssl"]
fn a_delegate_that_accepts_no_connection_deploys_across_a_cut_link() {
    let sandbox = Sandbox::with(
        &remote_app("slow").replace("esac\n            case", "esac; echo after; note ended\n            case"),
    );
    let network = Network { sandbox: &sandbox, name: format!("belay-{:08x}", fastrand::u32(..)) };
    network.run(
        "ip netns add $home; ip netns add $away; ip -n $home link add wire type veth peer name wire netns $away
         ip -n $home address add 192.0.2.1/30 dev wire; ip -n $away address add 192.0.2.2/30 dev wire
         for side in $home $away; do ip -n $side link set wire up; ip -n $side link set lo up; done
         echo 'table ip wall { chain in { type filter hook input priority 0; policy accept; tcp flags & (syn | ack) == syn drop; }; }' | ip netns exec $away nft -f -
         new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
         for name in ca next; do
             $new -subj /CN=$name -keyout $name.key -out $name.pem
             $new -subj /CN=belay -keyout by-$name.key -out by-$name.pem -CA $name.pem -CAkey $name.key -addext subjectAltName=IP:192.0.2.1 -addext basicConstraints=CA:FALSE
         done",
    );

    let flags =
        "serve --repo . --listen 192.0.2.1:7717 --tls-cert ../by-ca.pem --tls-key ../by-ca.key --delegate-lease 3s";
    let _daemon = sandbox.spawn(network.belay("home").args(flags.split(' ')));
    let ask = |words: &str| Output::of(network.belay("home").args(words.split(' '))).stdout;
    let token = wait_for("the daemon", || {
        let token = ask("token create edge --role delegate --tag eu");
        if token.is_empty() { None } else { Some(token) }
    });
    let delegate = |server: &str| {
        let mut command = network.belay("away");
        command.envs([("SITE", "edge"), ("BELAY_TOKEN", &token), ("BELAY_STATE", "../edge")]);
        command.args(["delegate", "--ca-cert", "../ca.pem", "--server", server]);
        command
    };
    assert_has(&Output::of(&mut delegate("http://192.0.2.1:7717")).failed(), "in the clear");
    let _edge = sandbox.spawn(&mut delegate("https://192.0.2.1:7717"));
    wait_until("the live log", || ask("logs 1").contains("at slow"));
    assert_eq!(network.run("ip netns exec $away ss -Hlntu"), "");

    // The script ends while the link is down, and its result arrives once the link is back.
    network.run("ip -n $away link set wire down");
    sandbox.open("slow");
    wait_until("the silence to show", || ask("status").contains("needs-attention"));
    assert_eq!(sandbox.journal(), ["slow edge", "ended"]);
    network.run("ip -n $away link set wire up");
    wait_until("the result", || ask("runs").contains("succeeded"));
    assert_has(&ask("logs 1"), "at slow\nafter\n");
    assert_eq!(targets(&ask("status --json").parse().unwrap()), ["api default live slow"]);
    assert_eq!(sandbox.journal().len(), 2);

    // A renewed certificate is served without a restart.
    let status = |authority: &str| {
        let settings = [("BELAY_URL", "https://192.0.2.1:7717"), ("BELAY_TOKEN", &sandbox.read("state/token"))];
        Output::of(network.belay("away").envs(settings).args(["status", "--ca-cert", authority]))
    };
    assert_has(&status("../next.pem").failed(), "certificate");
    network.run("mv by-next.pem by-ca.pem; mv by-next.key by-ca.key");
    assert_has(&status("../next.pem").ok(), "live");
}
