//! Stands between Weir and a real service, to cut it off or to lose a reply.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::thread;

use parking_lot::Mutex;
use reqwest::Url;

use crate::harness::{Weir, until};

/// Bytes of a reply, each with what takes their place.
type Swaps = Vec<[Vec<u8>; 2]>;

pub struct Proxy {
    pub address: String,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    is_down: AtomicBool,
    /// The reply to the next request that has these words is withheld.
    trigger: Mutex<Option<String>>,
    is_withholding: AtomicBool,
    sockets: Mutex<Vec<Weak<TcpStream>>>,
}

impl Proxy {
    pub fn before(real: &str) -> Self {
        Self::before_all(&[real]).remove(0)
    }

    /// Stands before the URL in a setting, from the next start.
    pub fn in_setting(weir: &mut Weir, setting: &str) -> Self {
        let url = weir.settings[&format!("WEIR_{setting}")].clone();
        let real = Url::parse(&url)
            .map(|it| format!("{}:{}", it.host().unwrap(), it.port().unwrap()))
            .unwrap();
        let proxy = Self::before(&real);
        weir.set(setting, &url.replace(&real, &proxy.address));
        proxy
    }

    /// A Kafka broker tells its clients where all brokers are, and they must not go there directly.
    pub fn before_all(reals: &[&str]) -> Vec<Self> {
        let listeners =
            Vec::from_iter(reals.iter().map(|_| TcpListener::bind("127.0.0.1:0").unwrap()));
        let swap = |(real, listener): (&&str, &TcpListener)| {
            let ports = [
                real.rsplit(':').next().unwrap().parse().unwrap(),
                listener.local_addr().unwrap().port(),
            ];
            ports.map(|port| [&b"127.0.0.1"[..], &u32::from(port).to_be_bytes()].concat())
        };
        let swaps = Vec::from_iter(reals.iter().zip(&listeners).map(swap));
        reals
            .iter()
            .zip(listeners)
            .map(|(real, listener)| Self::on(listener, real, swaps.clone()))
            .collect()
    }

    fn on(listener: TcpListener, real: &str, swaps: Swaps) -> Self {
        let (address, state) =
            (listener.local_addr().unwrap().to_string(), Arc::<State>::default());
        let (shared, real) = (state.clone(), real.to_owned());
        thread::spawn(move || {
            for client in listener.incoming().flatten().filter(|_| !shared.is_down.load(SeqCst)) {
                if let Ok(server) = TcpStream::connect(&real) {
                    connect(&shared, client, server, swaps.clone());
                }
            }
        });
        Self { address, state }
    }

    pub fn set_down(&self, is_down: bool) {
        self.state.is_down.store(is_down, SeqCst);
        if is_down {
            self.cut();
        }
    }

    /// Calls `cause`, and returns once the destination has answered a request with these words, and
    /// Weir has not heard. The reply waits for [`Self::release`] or [`Self::cut`].
    pub fn withhold_reply_to(&self, words: &str, cause: impl FnOnce()) {
        *self.state.trigger.lock() = Some(words.into());
        cause();
        until("a reply is withheld", || self.state.is_withholding.load(SeqCst).then_some(()));
    }

    pub fn release(&self) {
        self.state.is_withholding.store(false, SeqCst);
    }

    /// Ends all connections.
    pub fn cut(&self) {
        let open = Vec::from_iter(self.state.sockets.lock().iter().filter_map(Weak::upgrade));
        open.iter().for_each(|it| drop(it.shutdown(Shutdown::Both)));
        self.release();
    }
}

fn connect(state: &Arc<State>, client: TcpStream, server: TcpStream, swaps: Swaps) {
    let (client, server) = (Arc::new(client), Arc::new(server));
    let mut sockets = state.sockets.lock();
    // It may have gone down, and cut the others, since this client was accepted.
    if state.is_down.load(SeqCst) {
        return;
    }
    sockets.retain(|it| it.strong_count() > 0);
    sockets.extend([&client, &server].map(Arc::downgrade));
    let is_muted = Arc::new(AtomicBool::new(false));
    let (shared, mute) = (state.clone(), is_muted.clone());
    relay(&client, &server, move |request| {
        if shared.trigger.lock().take_if(|it| find(request, it.as_bytes()).is_some()).is_some() {
            mute.store(true, SeqCst);
        }
    });
    let shared = state.clone();
    relay(&server, &client, move |reply| {
        for [theirs, ours] in &swaps {
            while let Some(at) = find(reply, theirs) {
                reply[at..][..ours.len()].copy_from_slice(ours);
            }
        }
        if is_muted.swap(false, SeqCst) {
            shared.is_withholding.store(true, SeqCst);
            until("the reply is released", || (!shared.is_withholding.load(SeqCst)).then_some(()));
        }
    });
}

fn find(bytes: &[u8], part: &[u8]) -> Option<usize> {
    memchr::memmem::find(bytes, part)
}

/// Passes on bytes once `inspect` has had them, until either side has left.
fn relay(
    from: &Arc<TcpStream>,
    to: &Arc<TcpStream>,
    mut inspect: impl FnMut(&mut [u8]) + Send + 'static,
) {
    let (from, to) = (from.clone(), to.clone());
    thread::spawn(move || -> io::Result<()> {
        let (mut from, mut to) = (&*from, &*to);
        to.set_nodelay(true)?;
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            inspect(&mut buffer[..length]);
            if to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        to.shutdown(Shutdown::Both)
    });
}
