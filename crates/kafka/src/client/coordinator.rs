//! The broker that looks after a group or a transactional id.

use kafka_protocol::messages::FindCoordinatorRequest;
use kafka_protocol::protocol::{Request, StrBytes};
use parking_lot::Mutex;

use super::metadata::address_of;
use super::{Address, Cluster, text};
use crate::Result;
use crate::error::check;

#[derive(Clone, Copy)]
pub(super) enum Role {
    Group,
    Transaction,
}

pub(super) struct Coordinator {
    pub cluster: Cluster,
    pub key: StrBytes,
    role: Role,
    address: Mutex<Option<Address>>,
}

impl Coordinator {
    pub fn new(cluster: &Cluster, role: Role, key: &str) -> Self {
        Self { cluster: cluster.clone(), key: text(key), role, address: Mutex::default() }
    }

    /// Sends `request` until the code that `code_of` finds in the response is not transient.
    pub async fn call<R: Request>(
        &self,
        action: &str,
        request: &R,
        code_of: impl Fn(&R::Response) -> i16,
    ) -> Result<R::Response> {
        let attempt = || async {
            let response = self.cluster.call(&self.find(action).await?, request).await?;
            check(code_of(&response), None, || self.describe(action)).map(|()| response)
        };
        let forget = |_: &_| *self.address.lock() = None;
        self.cluster.persist(|| async { attempt().await.inspect_err(forget) }).await
    }

    async fn find(&self, action: &str) -> Result<Address> {
        if let Some(address) = self.address.lock().clone() {
            return Ok(address);
        }
        let request = FindCoordinatorRequest::default()
            .with_key(self.key.clone())
            .with_key_type(self.role as i8);
        let found = self.cluster.call_any(&request).await?;
        check(found.error_code, None, || self.describe(action))?;
        Ok(self.address.lock().insert(address_of(&found.host, found.port)).clone())
    }

    fn describe(&self, action: &str) -> String {
        format!("{action} {:?}", self.key)
    }
}

/// The first code that is not 0.
pub(super) fn first_error(codes: impl IntoIterator<Item = i16>) -> i16 {
    codes.into_iter().find(|&code| code != 0).unwrap_or(0)
}
