//! A relay between one gateway and a server, which stops at a chosen request, so that a fault
//! strikes at the same step however busy the machine is.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use cotenant_testkit::free_port;

/// The texts to look for in turn, and where to report each.
type Armed = Arc<Mutex<VecDeque<(String, Sender<Trip>)>>>;

pub struct Tripwire {
    /// One for each gateway.
    pub ports: [u16; 2],
    armed: Armed,
    /// For each gateway: its connections, or `None` while it is cut off.
    connections: [Arc<Mutex<Option<Vec<TcpStream>>>>; 2],
}

/// The server gets the request, but until this is dropped the gateway gets no reply.
pub struct Trip {
    pub gateway: usize,
    _resume: Sender<()>,
}

impl Tripwire {
    pub fn before(server: u16) -> Self {
        let (ports, armed) = ([free_port(), free_port()], Armed::default());
        let connections = [(); 2].map(|()| Arc::new(Mutex::new(Some(Vec::new()))));
        for (gateway, port) in ports.into_iter().enumerate() {
            let open = connections[gateway].clone();
            let (listener, armed) =
                (TcpListener::bind(("127.0.0.1", port)).unwrap(), armed.clone());
            thread::spawn(move || {
                for near in listener.incoming().flatten() {
                    if let Some(open) = &mut *open.lock().unwrap()
                        && let Ok(far) = TcpStream::connect(("127.0.0.1", server))
                    {
                        open.push(near.try_clone().unwrap());
                        relay(near, far, gateway, armed.clone());
                    }
                }
            });
        }
        Self { ports, armed, connections }
    }

    /// Until the result is called, this gateway cannot reach the server.
    #[allow(dead_code, reason = "other suites share this file")]
    pub fn cut(&self, gateway: usize) -> impl FnOnce() {
        let open = self.connections[gateway].lock().unwrap().take();
        open.into_iter().flatten().for_each(|stream| _ = stream.shutdown(Shutdown::Both));
        move || *self.connections[gateway].lock().unwrap() = Some(Vec::new())
    }

    #[allow(dead_code, reason = "other suites share this file")]
    pub fn arm(&self, text: &str) -> impl FnOnce() -> Trip + use<> {
        self.armed.lock().unwrap().clear();
        self.arm_next(text)
    }

    /// From the moment that the one before it trips. So a gateway that tires of waiting for its
    /// reply, before a slow test has struck, does not pass this one unseen.
    pub fn arm_next(&self, text: &str) -> impl FnOnce() -> Trip + use<> {
        let (sender, trips): (_, Receiver<Trip>) = channel();
        self.armed.lock().unwrap().push_back((text.into(), sender));
        let text = text.to_owned();
        move || trips.recv_timeout(Duration::from_secs(120)).unwrap_or_else(|_| panic!("no {text}"))
    }
}

fn relay(near: TcpStream, far: TcpStream, gateway: usize, armed: Armed) {
    let (replies, stopped) =
        (Arc::new(Mutex::new(())), [&near, &far].map(|it| it.try_clone().unwrap()));
    let held_back = replies.clone();
    thread::spawn(move || {
        let [near, far] = stopped;
        pump(&far, &near, |bytes, mut to| {
            held_back.lock().map(|_| to.write_all(bytes).is_ok()).unwrap()
        });
    });
    thread::spawn(move || {
        pump(&near, &far, |bytes, mut to| {
            let is_there = |text: &str| String::from_utf8_lossy(bytes).contains(text);
            let tripped = armed.lock().unwrap().pop_front_if(|(text, _)| is_there(text));
            let _no_replies = tripped.as_ref().map(|_| replies.lock());
            let is_sent = to.write_all(bytes).is_ok();
            if let Some((_, trips)) = tripped {
                let (resume, resumed) = channel();
                let _ = trips.send(Trip { gateway, _resume: resume });
                let _ = resumed.recv();
            }
            is_sent
        });
    });
}

fn pump(mut from: &TcpStream, to: &TcpStream, pass: impl Fn(&[u8], &TcpStream) -> bool) {
    let (mut buffer, _) = (vec![0; 1 << 20], to.set_nodelay(true));
    while let Ok(length @ 1..) = from.read(&mut buffer)
        && pass(&buffer[..length], to)
    {}
    let _ = to.shutdown(Shutdown::Both);
}
