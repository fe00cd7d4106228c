//! Many records of one tenant as the value of one record: see docs/kafka-formats.md.

use cotenant_tenancy::TenantId;

use super::varint::take_array;
use super::{Malformed, Records};

const MAGIC: &[u8] = b"CTB";
const VERSION: u8 = 1;

/// What `batch` writes, and what a spill topic holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Envelope {
    /// `None` only in a spill topic, for records on their way to quarantine.
    pub tenant: Option<TenantId>,
    pub records: Records,
}

impl Envelope {
    pub fn encode(&self) -> Vec<u8> {
        let tenant = self.tenant.as_ref().map_or("", TenantId::as_str).as_bytes();
        let count = (self.records.len() as u32).to_be_bytes();
        [MAGIC, &[VERSION, tenant.len() as u8], tenant, &count, self.records.as_bytes()].concat()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        const SHORT: Malformed = Malformed("the envelope is cut short");
        let mut rest = bytes.strip_prefix(MAGIC).ok_or(Malformed("this is not an envelope"))?;
        let [version, tenant_length] = take_array(&mut rest).ok_or(SHORT)?;
        if version != VERSION {
            return Err(Malformed("the envelope has a format version that this build cannot read"));
        }
        let tenant = match rest.split_off(..tenant_length.into()).ok_or(SHORT)? {
            [] => None,
            id => Some(
                TenantId::from_bytes(id).map_err(|_| Malformed("the tenant id is not valid"))?,
            ),
        };
        let count = u32::from_be_bytes(take_array(&mut rest).ok_or(SHORT)?);
        let records = Records::from_bytes(rest)?;
        if records.len() != count as usize {
            return Err(Malformed("the envelope holds another number of records than it says"));
        }
        Ok(Self { tenant, records })
    }
}
