//! Who a client is by its certificate.
//!
//! A connection whose certificate names a tenant is that tenant or nobody, whatever it sends.

use std::sync::Arc;

use crate::client::{Client, ClientId};
use crate::directory::Directory;
use crate::tenant::Tenant;
use crate::worker::Worker;

pub enum Certified {
    /// It has shown no certificate, or one that no tenant lists.
    Unknown,
    As(Arc<Tenant>),
    /// Its certificate has the names of several tenants, or is no longer good.
    Nobody,
}

impl Directory {
    pub fn certified(&self, client: &Client) -> Certified {
        let Some(certificate) = &client.certificate else { return Certified::Unknown };
        let mut named = certificate.names.iter().filter_map(|name| self.by_client_name.get(name));
        match named.next() {
            _ if certificate.is_revoked() => Certified::Nobody,
            None => Certified::Unknown,
            Some(first) if named.all(|other| other == first) => {
                self.tenants.get(first).cloned().map_or(Certified::Nobody, Certified::As)
            }
            Some(_) => Certified::Nobody,
        }
    }

    /// Whether what the client logged in with is still good for that tenant.
    pub fn admits(&self, client: &Client, tenant: &Tenant) -> bool {
        let settings = tenant.settings();
        match self.certified(client) {
            _ if settings.access.bar.is_some() => false,
            Certified::As(named) => named.id == tenant.id,
            Certified::Nobody => false,
            Certified::Unknown => match client.session.credential {
                None => client.came_by_open_port(tenant),
                Some(given) => settings.rights_of(given) == Some(client.session.rights),
            },
        }
    }
}

impl Worker {
    /// The tenant that the client is without any password: by its certificate, or by coming
    /// through the loopback port of a tenant that asks for nothing.
    pub(super) fn given_tenant(&self, id: ClientId) -> Option<Arc<Tenant>> {
        let client = &self.clients[id];
        let own_port = client.session.port_tenant.as_ref();
        match self.directory.certified(client) {
            Certified::As(tenant) => {
                Some(tenant).filter(|t| own_port.is_none_or(|own| *own == t.id))
            }
            Certified::Nobody => None,
            Certified::Unknown => self
                .directory
                .tenants
                .get(own_port?)
                .cloned()
                .filter(|tenant| client.came_by_open_port(tenant)),
        }
    }
}

impl Client {
    fn came_by_open_port(&self, tenant: &Tenant) -> bool {
        tenant.settings().is_open()
            && self.session.port_tenant.as_ref() == Some(&tenant.id)
            && self.local_address().is_some_and(|address| address.ip().is_loopback())
    }
}
