//! A link to the API server that a test can cut.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use super::Cluster;

/// A TCP proxy between belay and the API server.
#[derive(Clone)]
pub struct Link {
    /// Both ends of each connection, or `None` while the link is cut.
    streams: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Link {
    /// Makes belay's kubeconfig go through it.
    pub fn new(cluster: &Cluster) -> Self {
        let server_url = cluster.admin("kubectl config view -o 'jsonpath={.clusters[0].cluster.server}'");
        let server_address = server_url.replace("https://", "");
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        cluster.shell(&format!("kubectl config set-cluster test --server https://{}", listener.local_addr().unwrap()));

        let link = Self { streams: Arc::new(Mutex::new(Some(Vec::new()))) };
        let shared = link.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                shared.connect(client, &server_address);
            }
        });
        link
    }

    /// Joins a client to the server, or hangs up on it while the link is cut.
    fn connect(&self, client: TcpStream, server_address: &str) {
        let mut streams = self.streams.lock().unwrap();
        let Some(streams) = streams.as_mut() else { return };
        let server = TcpStream::connect(server_address).unwrap();
        forward(&client, &server);
        forward(&server, &client);
        streams.extend([client, server]);
    }

    pub fn cut(&self) {
        let streams = self.streams.lock().unwrap().take();
        for stream in streams.unwrap_or_default() {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    pub fn mend(&self) {
        *self.streams.lock().unwrap() = Some(Vec::new());
    }
}

/// Copies in the background until either end is closed, and then closes `to`.
fn forward(from: &TcpStream, to: &TcpStream) {
    let mut from = from.try_clone().unwrap();
    let mut to = to.try_clone().unwrap();
    std::thread::spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Both);
    });
}
