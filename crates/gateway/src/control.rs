//! The thread that runs everything but the request path.

use std::thread::{self, JoinHandle};

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

/// Dropping it ends every task on its runtime.
pub struct Control {
    pub handle: Handle,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Control {
    pub fn start() -> std::io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        let thread = thread::Builder::new().name("control".into()).spawn(move || {
            let _ = runtime.block_on(stopped);
            // A lookup of a name may hang.
            runtime.shutdown_background();
        })?;
        Ok(Self { handle, running: Some((stop, thread)) })
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
