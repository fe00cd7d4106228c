//! Reading the members of a hash, a set or a sorted set a page at a time, for an export.

use super::members::{Member, Side};
use crate::names::Layout;
use crate::whole::Position;
use crate::{Backend, Error, Kind, Result, Session, digits};

/// It gives every member that is there from start to end, and may give one twice.
pub struct Walk {
    layout: Option<Layout>,
    position: Position,
    has_field_expiry: bool,
}

impl Walk {
    /// `has_field_expiry` says whether the servers know of such a thing.
    pub fn new(has_field_expiry: bool) -> Self {
        Self { layout: None, position: Position::default(), has_field_expiry }
    }
}

impl<B: Backend> Session<'_, B> {
    /// `None` at the end. It fails with `Changed` once the key has other buckets, or none.
    pub async fn next_members(&mut self, walk: &mut Walk) -> Result<Option<Vec<Member>>> {
        let view = self.view().await?;
        let layout = *walk.layout.get_or_insert(view.layout);
        if view.is_plain() {
            return Err(Error::Changed);
        } else if walk.position.bucket == layout.buckets {
            return Ok(None);
        }
        let question = walk.position.question(self.kind, &[b"COUNT".into(), digits(view.page)]);
        let replies = self.ask(layout, &[question]).await?;
        let page = self.members_in(walk.position.advance(&replies[0])?, self.kind != Kind::Set)?;
        let present = |(name, value)| Member { value: Some(value), ..Member::named(name) };
        let mut members = Vec::from_iter(page.into_iter().map(present));
        if walk.has_field_expiry && self.kind == Kind::Hash {
            self.read_expiry((Side::Source(layout), view.page), &mut members).await?;
        }
        Ok(Some(members))
    }
}
