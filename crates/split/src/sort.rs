//! SORT with no pattern that names a key. It holds no more elements than its LIMIT reaches.

use std::collections::BTreeSet;

use cotenant_resp::Encode;

use crate::backend::first;
use crate::call::SYNTAX_ERROR;
use crate::point::parse_score;
use crate::whole::Pages;
use crate::{Backend, Batch, Bytes, Call, Error, Kind, Result, Session};

/// The elements that come first, of those that it has been given.
#[derive(Default)]
pub(crate) struct Sorter {
    is_descending: bool,
    is_alphabetic: bool,
    is_unsorted: bool,
    skipped: usize,
    /// With those skipped.
    reach: usize,
    /// For each GET, whether it is of the element itself. Any other is of nothing.
    shown: Vec<bool>,
    /// Each element between its number, as an integer in the same order, and a serial number.
    kept: BTreeSet<(i64, Bytes, usize)>,
    given: usize,
    pub held_bytes: usize,
}

impl Sorter {
    fn of(call: &Call) -> Result<Self> {
        let (request, mut at) = (call.args(), 2);
        let mut sorter = Self { reach: usize::MAX, ..Self::default() };
        while at < request.len() {
            let is = |option, arguments| request.is(at, option) && at + arguments < request.len();
            if is("asc", 0) || is("desc", 0) {
                sorter.is_descending = is("desc", 0);
            } else if is("alpha", 0) {
                sorter.is_alphabetic = true;
            } else if is("limit", 2) {
                sorter.skipped = call.int(at + 1)?.max(0) as usize;
                let count = call.int(at + 2)?.try_into().unwrap_or(usize::MAX);
                (sorter.reach, at) = (sorter.skipped.saturating_add(count), at + 2);
            } else if is("by", 1) {
                (sorter.is_unsorted, at) = (true, at + 1);
            } else if is("get", 1) {
                at += 1;
                sorter.shown.push(request.arg(at) == b"#");
            } else {
                return Err(Error::reply(SYNTAX_ERROR));
            }
            at += 1;
        }
        if sorter.shown.is_empty() {
            sorter.shown.push(true);
        }
        Ok(sorter)
    }

    pub fn add(&mut self, element: Bytes) -> Result<()> {
        let size = |element: &Bytes| 2 * (element.len() + size_of::<(i64, Bytes, usize)>());
        let is_numeric = !(self.is_alphabetic || self.is_unsorted || element.is_empty());
        let number = if is_numeric { parse_score(&element) } else { Some(0.0) };
        let number = number
            .ok_or_else(|| Error::reply("ERR One or more scores can't be converted into double"))?;
        let magnitude = number.abs().to_bits() as i64;
        (self.given, self.held_bytes) = (self.given + 1, self.held_bytes + size(&element));
        self.kept.insert((if number < 0.0 { -magnitude } else { magnitude }, element, self.given));
        if self.kept.len() > self.reach {
            let last =
                if self.is_descending { self.kept.pop_first() } else { self.kept.pop_last() };
            self.held_bytes -= last.map_or(0, |(_, element, _)| size(&element));
        }
        Ok(())
    }

    fn take_sorted(&mut self) -> Vec<Bytes> {
        let mut all = Vec::from_iter(std::mem::take(&mut self.kept).into_iter().map(|it| it.1));
        if self.is_descending {
            all.reverse();
        }
        all.split_off(self.skipped.min(all.len()))
    }
}

impl<B: Backend> Session<'_, B> {
    pub(crate) async fn sort(&mut self, call: &Call) -> Result<Bytes> {
        let mut sorter = Sorter::of(call)?;
        if sorter.is_alphabetic && !sorter.is_unsorted {
            self.require_byte_order().await?;
        }
        let elements = match self.kind {
            Kind::List | Kind::Zset if sorter.is_unsorted => self.in_own_order(&sorter).await?,
            Kind::List => self.sort_list(&mut sorter).await.map(|()| sorter.take_sorted())?,
            _ => {
                let mut pages = Pages::new(self.view().await?);
                while let Some(page) = self.next_page(&mut pages).await? {
                    page.into_iter().try_for_each(|(member, _)| sorter.add(member))?;
                    self.backend.keep_going(sorter.held_bytes + pages.held_bytes()).await?;
                }
                sorter.take_sorted()
            }
        };
        let (copies, mut out) = (sorter.shown.len(), Vec::new());
        if copies > 1 {
            let bytes = elements.iter().map(|element| element.len() + 16).sum::<usize>();
            self.backend.keep_going(bytes.saturating_mul(copies)).await?;
        }
        out.array(elements.len() * copies);
        for element in &elements {
            for is_shown in &sorter.shown {
                out.bulk_or_null(call.protocol, is_shown.then_some(element));
            }
        }
        Ok(out)
    }

    async fn in_own_order(&mut self, sorter: &Sorter) -> Result<Vec<Bytes>> {
        if sorter.reach == sorter.skipped {
            return Ok(Vec::new());
        }
        let (start, stop) =
            (sorter.skipped as i64, (sorter.reach - 1).min(i64::MAX as usize - 1) as i64);
        match (self.kind, sorter.is_descending) {
            (Kind::List, false) => self.range(start, stop).await,
            (Kind::List, true) => Ok(self.range(!stop, !start).await?.into_iter().rev().collect()),
            (_, is_down) => self.members_by_rank(start, stop, is_down).await,
        }
    }

    /// ALPHA follows the server's locale, as Lua's comparison does.
    async fn require_byte_order(&mut self) -> Result<()> {
        let mut batch = Batch::default();
        batch.add_script("return 'B' < 'a' and 1 or 0", &[self.manifest()], &[]);
        match first(&self.backend.send(&batch).await?)?.int() {
            Some(1) => Ok(()),
            _ => Err(Error::Unsupported("SORT ALPHA in a server's locale other than C".into())),
        }
    }
}
