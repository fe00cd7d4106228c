//! The commands that go around a tenant's scripts on a link.
//!
//! ```text
//! AUTH <tenant's user>    must be +OK
//! EVALSHA, FCALL, or a whole transaction; one or more
//! AUTH <pool's user>      must be +OK
//! PING <nonce>            must come back here, or replies may be out of step
//! ```
//!
//! If any of these is not as it must be, the link is closed and delivers nothing more. After a
//! failed AUTH the script arrives with the pool's rights, which its wrapper notices and refuses.
//!
//! A bracket is closed at once, so that nothing else can get into it. The tenant's next script
//! takes the closing back, if that has not left and is still the last that the link was given.

use std::rc::Rc;

use cotenant_resp::{Encode, Frames};

use super::Pass;
use super::user::{Logins, State};
use crate::backend::{Failure, Handler, LinkId, NodeId, Pending};
use crate::tenant::LocalTenant;
use crate::worker::Worker;

/// Where a link's latest bracket was closed. A flush forgets it.
pub struct Closing {
    tenant: Rc<LocalTenant>,
    logins: Option<Rc<Logins>>,
    /// In the link's `out`.
    bytes: std::ops::Range<usize>,
}

impl Worker {
    /// Switches the link to the tenant's user.
    pub fn enter_scripts(&mut self, link: LinkId, pass: Option<&Pass>) {
        if let Some(pass) = pass
            && !self.reopen_bracket(link, pass)
            && let Some(logins) = &pass.logins
        {
            self.switch_user(link, &logins.enter, pass.tenant.clone());
        }
    }

    fn reopen_bracket(&mut self, id: LinkId, pass: &Pass) -> bool {
        // TIME is to be put where the link's output ends now.
        let is_timed = self.is_starting_timed_work();
        let link = &mut self.links[id];
        let Some(Closing { tenant, logins, bytes }) = link.closing.take() else {
            return false;
        };
        let reopens = !is_timed
            && bytes.end == link.out.bytes.len()
            && Rc::ptr_eq(&tenant, &pass.tenant)
            && logins.as_ref().map(Rc::as_ptr) == pass.logins.as_ref().map(Rc::as_ptr);
        if reopens {
            link.out.bytes.truncate(bytes.start);
            link.pending.truncate(link.pending.len() - 1 - usize::from(logins.is_some()));
        }
        reopens
    }

    /// Switches the link back, and checks that its replies are still in step.
    pub fn leave_scripts(&mut self, id: LinkId, pass: Option<Pass>) {
        let Some(Pass { tenant, logins, trial, .. }) = pass else { return };
        let (start, node) = (self.links[id].out.bytes.len(), self.links[id].node);
        if let Some(logins) = &logins {
            self.switch_user(id, &logins.leave, tenant.clone());
        }
        let mut nonce = [0; 16];
        hex::encode_to_slice(rand::random::<[u8; 8]>(), &mut nonce).expect("8 bytes are 16 digits");
        let link = &mut self.links[id];
        link.out.bytes.bulks(&[&b"PING"[..], &nonce]);
        // A trial ends with this very PING.
        link.closing = trial.is_none().then(|| Closing {
            tenant: tenant.clone(),
            logins,
            bytes: start..link.out.bytes.len(),
        });
        self.expect_then(id, move |worker, reply| {
            match reply.map(|reply| Frames::new(reply).next()?.string()) {
                Ok(Some(echo)) if echo == nonce => trial.into_iter().for_each(|it| it.finish()),
                Ok(_) => worker.fail_link(id, "replies after a script are out of step"),
                // A login that failed unheard of shows only as some later reply being wrong.
                Err(_) => forget_user(&tenant, node),
            }
        });
    }

    fn switch_user(&mut self, id: LinkId, login: &[u8], tenant: Rc<LocalTenant>) {
        let node = self.links[id].node;
        self.links[id].out.bytes.raw(login);
        self.expect_then(id, move |worker, reply| {
            if reply.is_ok_and(|reply| reply != b"+OK\r\n") {
                forget_user(&tenant, node);
                worker.fail_link(id, "a login around a script failed");
            }
        });
    }

    fn expect_then(
        &mut self,
        link: LinkId,
        then: impl FnOnce(&mut Worker, Result<&[u8], Failure>) + 'static,
    ) {
        self.expect(link, Pending::internal(1, Handler::Then(Box::new(then))));
    }
}

fn forget_user(tenant: &LocalTenant, node: NodeId) {
    let mut users = tenant.local_scripts.users.borrow_mut();
    if matches!(users.get(&node), Some(State::Checked(_))) {
        users.remove(&node);
    }
}
