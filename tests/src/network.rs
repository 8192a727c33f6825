//! Small servers on loopback, for gates and for injecting faults.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::thread::{sleep, spawn};
use std::time::Duration;

fn listen(serve: impl Fn(TcpStream) + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    spawn(move || listener.incoming().flatten().for_each(serve));
    port
}

/// Answers 200 or 503, as `healthy` says for the path. Returns its port.
pub fn http_server(healthy: impl Fn(&str) -> bool + Send + 'static) -> u16 {
    listen(move |mut stream| {
        let mut request = [0; 4096];
        let length = stream.read(&mut request).unwrap_or(0);
        let request = String::from_utf8_lossy(&request[..length]);
        let status = if healthy(request.split(' ').nth(1).unwrap_or_default()) { 200 } else { 503 };
        drop(write!(
            stream,
            "HTTP/1.1 {status} -\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
        ));
    })
}

/// Keeps the JSON that is posted to it.
pub struct Webhook {
    pub port: u16,
    bodies: Arc<Mutex<Vec<serde_json::Value>>>,
    refuses: Switch,
}

impl Webhook {
    pub fn start() -> Webhook {
        let (bodies, refuses) = (Arc::<Mutex<Vec<_>>>::default(), Switch::default());
        let (kept, is_refusing) = (bodies.clone(), refuses.clone());
        let port = listen(move |mut stream| {
            let mut reader = BufReader::new(&stream);
            let head = (&mut reader).lines().map_while(Result::ok).take_while(|it| !it.is_empty());
            let head = head.collect::<Vec<_>>().join(" ").to_lowercase();
            assert!(head.starts_with("post ") && head.contains("content-type: application/json"));
            let length = crate::process::word_after(&head, "content-length: ").unwrap();
            let body = serde_json::from_reader(reader.take(length.parse().unwrap())).unwrap();
            let status = if is_refusing.0.swap(false, SeqCst) { 503 } else { 200 };
            kept.lock().unwrap().extend((status == 200).then_some(body));
            drop(write!(
                stream,
                "HTTP/1.1 {status} -\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
            ));
        });
        Webhook { port, bodies, refuses }
    }

    pub fn bodies(&self) -> Vec<serde_json::Value> {
        self.bodies.lock().unwrap().clone()
    }

    pub fn refuse_next(&self) {
        self.refuses.set(true);
    }
}

/// Passes bytes through, and can hold back what the server sends unasked: the events of open watches.
pub struct Proxy {
    pub port: u16,
    /// Odd while watches are held.
    epoch: Arc<AtomicU64>,
    /// Ends every connection that has something to say.
    pub outage: Switch,
}

impl Proxy {
    pub fn to(server: &'static str) -> Proxy {
        let (epoch, outage) = (Arc::new(AtomicU64::new(0)), Switch::default());
        let (shared, shared_outage) = (epoch.clone(), outage.clone());
        let port = listen(move |client| {
            let Ok(server) = TcpStream::connect(server) else { return };
            let asked_in = Arc::new(AtomicU64::new(0));
            let (epoch, asked, outage) = (shared.clone(), asked_in.clone(), shared_outage.clone());
            pipe(client.try_clone().unwrap(), server.try_clone().unwrap(), move || {
                asked.store(epoch.load(SeqCst), SeqCst);
                !outage.is_on()
            });
            let (epoch, outage) = (shared.clone(), shared_outage.clone());
            pipe(server, client, move || {
                while epoch.load(SeqCst) % 2 == 1 && asked_in.load(SeqCst) != epoch.load(SeqCst) {
                    sleep(Duration::from_millis(10));
                }
                !outage.is_on()
            });
        });
        Proxy { port, epoch, outage }
    }

    /// Holds the watches, or lets them go on.
    pub fn toggle_watches(&self) {
        self.epoch.fetch_add(1, SeqCst);
    }
}

fn pipe(mut from: TcpStream, mut to: TcpStream, may_pass: impl Fn() -> bool + Send + 'static) {
    spawn(move || {
        let mut buffer = [0; 16384];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if !may_pass() || to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        drop(to.shutdown(Shutdown::Both));
    });
}

/// A switch that a test flips and a server reads.
#[derive(Clone, Default)]
pub struct Switch(Arc<AtomicBool>);

impl Switch {
    pub fn set(&self, on: bool) {
        self.0.store(on, SeqCst);
    }

    pub fn is_on(&self) -> bool {
        self.0.load(SeqCst)
    }
}
