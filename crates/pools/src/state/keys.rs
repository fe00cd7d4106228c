//! Names in the state pool. They share one slot, so a transaction can span them on a cluster.

use cotenant_tenancy::slots::slot_of_hashed;

pub fn key(name: &str) -> String {
    format!("cotenant:{{state}}:{name}")
}

pub fn slot() -> u16 {
    slot_of_hashed(b"state")
}
