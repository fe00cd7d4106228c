//! Reading the members of a hash, a set or a sorted set a page at a time, for an export.

use super::members::{EXPIRY, Member};
use crate::backend::first;
use crate::buckets::Question;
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
        let question = walk.position.next_page(self.kind, view.page);
        let (bucket, replies) = (walk.position.bucket, self.ask(layout, &[question]).await?);
        let mut members = self.scanned(&mut walk.position, &replies[0])?;
        let has_expiry = walk.has_field_expiry && self.kind == Kind::Hash;
        for part in members.chunks_mut(2 * view.page).filter(|_| has_expiry) {
            let head = [b"FIELDS".to_vec(), digits(part.len())];
            let words = head.into_iter().chain(part.iter().map(|it| it.name.clone()));
            let replies = self.ask(layout, &[(bucket, Question::command(EXPIRY, words))]).await?;
            let times = first(&replies[0])?.items();
            part.iter_mut().zip(times).try_for_each(|(member, time)| member.take_expiry(time))?;
        }
        Ok(Some(members))
    }
}
