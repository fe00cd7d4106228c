//! A cluster's nodes, among them those that have no slots and so are in no layout.

use cotenant_resp::Frame;
use cotenant_tenancy::config::Endpoint;

use crate::redirect::announced;

#[derive(Debug, PartialEq, Eq)]
pub struct Member {
    pub endpoint: Endpoint,
    /// A primary with no slots. It takes writes as soon as one begins to move there.
    pub is_empty_primary: bool,
}

impl Member {
    /// Those that have not failed, from the reply of `asked` to CLUSTER SHARDS.
    pub fn all_in(shards: Frame, asked: &Endpoint, is_tls: bool) -> Vec<Self> {
        let mut members = Vec::new();
        for shard in shards.items() {
            let is_empty = shard.field("slots").is_some_and(|slots| slots.item(0).is_none());
            let member = |node: Frame| {
                let text = |name| node.field(name).and_then(Frame::text).unwrap_or_default();
                let port = node.field("tls-port").filter(|_| is_tls).or(node.field("port"))?;
                let (host, port) =
                    (announced(text("endpoint"), asked), port.int()?.try_into().ok()?);
                (!text("health").starts_with("fail")).then_some(Self {
                    endpoint: Endpoint { host, port },
                    is_empty_primary: is_empty && text("role") == "master",
                })
            };
            members
                .extend(shard.field("nodes").into_iter().flat_map(Frame::items).filter_map(member));
        }
        members
    }
}
