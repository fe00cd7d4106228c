//! Writes that wait for credit get it, whatever the request path is stuck on.

use cotenant_testkit::{Flavor, Server, eventually};

use crate::{Links, with_tenant};

#[test]
fn a_link_that_never_answers_does_not_end_credit() {
    let server = Server::start(Flavor::Redis8);
    with_tenant(&server, "max_memory = '20mb'", Links::Stuck, |tenant| {
        // Each takes more than all credit.
        (0..2).for_each(|_| eventually("there is credit", || tenant.is_set_admitted(2 << 20)));
        assert!(!tenant.quotas.is_blind_to("p"));
    });
}
