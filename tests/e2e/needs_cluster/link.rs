//! A link to the API server that a test can cut.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use super::Cluster;

/// Holds the open connections, or `None` while it is cut.
#[derive(Clone)]
pub struct Link(Arc<Mutex<Option<Vec<TcpStream>>>>);

impl Link {
    /// Makes belay's kubeconfig go through it.
    pub fn new(cluster: &Cluster) -> Self {
        let server =
            cluster.admin("kubectl config view -o 'jsonpath={.clusters[0].cluster.server}'").replace("https://", "");
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        cluster.shell(&format!("kubectl config set-cluster test --server https://{}", listener.local_addr().unwrap()));
        let link = Self(Arc::new(Mutex::new(Some(Vec::new()))));
        let shared = link.clone();
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Some(open) = &mut *shared.0.lock().unwrap() else { continue };
                let far = TcpStream::connect(&server).unwrap();
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    std::thread::spawn(move || std::io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Both)));
                }
                open.extend([near, far]);
            }
        });
        link
    }

    pub fn cut(&self) {
        self.0.lock().unwrap().take().into_iter().flatten().for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }

    pub fn mend(&self) {
        *self.0.lock().unwrap() = Some(Vec::new());
    }
}
