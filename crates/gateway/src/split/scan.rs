//! SCAN with TYPE, to which a server would give a split key as the stream that its stub is.

use cotenant_commands::glob;
use cotenant_resp::{Encode, Frame, Request};

use super::links::Links;
use crate::client::ClientId;
use crate::request::{Answer, Stop, encoded, single};
use crate::worker::Worker;

impl Worker {
    /// Takes the stubs out of each page, and adds the split keys of that type to the last.
    pub fn with_split_keys_by_type(
        &self,
        id: ClientId,
        request: Request,
        page: Answer,
    ) -> Result<Answer, Stop> {
        let option = |name| {
            (2..request.len())
                .step_by(2)
                .rfind(|at| request.is(*at, name))
                .and_then(|at| request.get(at + 1))
        };
        let scope = self.scope(id)?;
        let (Some(keys), Some(wanted)) = (scope.tenant.splits.current(), option("type")) else {
            return Ok(page);
        };
        let (wanted, pattern) =
            (wanted.to_ascii_lowercase(), option("match").unwrap_or(b"*").to_vec());
        Answer::later(async move {
            let page = page.reply().await;
            let (cursor, found) =
                single(&page)?.pairs().next().ok_or(crate::backend::Failure::MayHaveRun)?;
            let mut names: Vec<_> =
                found.items().filter_map(Frame::string).map(Vec::from).collect();
            let mut links = Links::new(scope.tenant.clone(), Some(id));
            for key in keys.routed() {
                let Some(name) = scope.prefix().show(key.split.stored_key()) else { continue };
                let is_due = cursor.string() == Some(b"0") && glob::matches(&pattern, &name);
                if is_due || names.contains(&name) {
                    let kind = key.ask(&mut links, "type").await;
                    names.retain(|other| *other != name);
                    names.extend((single(&kind)?.string() == Some(&wanted)).then_some(name));
                }
            }
            encoded(|out| {
                out.array(2);
                out.raw(cursor.raw());
                out.bulks(&names);
            })
        })
    }
}
