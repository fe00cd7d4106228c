//! A list while its key is closed, and the moving of elements between its ends and its chunks.

use std::collections::HashSet;
use std::ops::Range;

use cotenant_resp::{Frame, Frames};

use super::End;
use crate::backend::{first, int_of, item, strings_of};
use crate::manifest::{Changes, Opening, View};
use crate::names::Names;
use crate::{Backend, Batch, Bytes, Error, Result, Session, Shape, digits};

/// The most chunks that are written or emptied while the key stays closed.
pub(super) const CHUNKS_AT_ONCE: usize = 2;

/// The numbers and turns of a list's chunks, at one version of its manifest.
pub struct Listed {
    version: u64,
    chunks: HashSet<(u64, u64)>,
}

impl Listed {
    /// Whether a part of the list is a chunk that no manifest names, or ever will.
    pub fn is_stray(&self, part: &[u8]) -> bool {
        let mut words = part.rsplit(|byte| *byte == b':');
        let mut number = || str::from_utf8(words.next()?).ok()?.parse::<u64>().ok();
        let (Some(turn), Some(version)) = (number(), number()) else { return false };
        words.next() == Some(&b"chunk"[..])
            && version < self.version
            && !self.chunks.contains(&(version, turn))
    }
}

#[derive(Clone)]
pub(super) struct Segment {
    pub key: Bytes,
    pub length: usize,
    /// The number and turn of a chunk. An end has none.
    chunk: Option<(u64, u64)>,
}

/// The list as it will be once it is released.
pub(super) struct Held {
    pub view: View,
    /// The front, the chunks and the back.
    pub segments: Vec<Segment>,
    turn: u64,
    changes: Option<Changes>,
    written: Vec<Bytes>,
    retired: Vec<Bytes>,
}

impl Held {
    pub fn length(&self) -> usize {
        self.segments.iter().map(|segment| segment.length).sum()
    }

    pub fn is_end(&self, at: usize) -> bool {
        self.segments[at].chunk.is_none()
    }

    pub fn end(&self, end: End) -> usize {
        if end == End::Front { 0 } else { self.segments.len() - 1 }
    }

    /// Indexes as LRANGE takes them.
    pub fn span(&self, start: i64, stop: i64) -> Range<usize> {
        let length = self.length() as i64;
        let absolute = |index: i64| if index < 0 { index + length } else { index };
        let end = absolute(stop).saturating_add(1).clamp(0, length);
        absolute(start).clamp(0, end) as usize..end as usize
    }

    /// For each segment, the part of it that lies in the span.
    pub fn parts_in(&self, span: Range<usize>) -> Vec<Range<usize>> {
        let mut offset = 0;
        Vec::from_iter(self.segments.iter().map(|segment| {
            let local = |index: usize| index.saturating_sub(offset).min(segment.length);
            let part = local(span.start)..local(span.end);
            offset += segment.length;
            part
        }))
    }

    /// Has a command run on an end, which leaves it this long.
    pub fn change<T: AsRef<[u8]>>(&mut self, at: usize, verb: &str, rest: &[T], length: usize) {
        let changes = self.changes.take().unwrap_or_default();
        self.changes = Some(changes.and(verb, &self.segments[at].key, rest));
        self.segments[at].length = length;
    }

    pub fn trim(&mut self, at: usize, kept: Range<usize>) {
        match kept.is_empty() {
            true => self.change::<&str>(at, "UNLINK", &[], 0),
            false => self.change(at, "LTRIM", &[kept.start, kept.end - 1].map(digits), kept.len()),
        }
    }

    /// Adds elements, which are in the list's order, to the inner side of an end.
    pub fn extend(&mut self, end: End, mut elements: Vec<Bytes>) {
        let (at, verb) = (self.end(end), if end == End::Front { "RPUSH" } else { "LPUSH" });
        if end == End::Back {
            elements.reverse();
        }
        for part in elements.chunks(4096) {
            self.change(at, verb, part, self.segments[at].length + part.len());
        }
    }

    pub fn retire(&mut self, at: usize) {
        self.retired.push(self.segments.remove(at).key);
        self.changes.get_or_insert_default();
    }
}

impl<B: Backend> Session<'_, B> {
    /// The caller must `release` it.
    pub(super) async fn hold(&mut self) -> Result<Held> {
        let view = self.close().await?;
        let read = if view.is_plain() { Err(Error::Changed) } else { self.segments().await };
        if read.is_err() {
            self.open_unchanged(&view).await;
        }
        let (segments, turn) = read?;
        Ok(Held { view, segments, turn, changes: None, written: Vec::new(), retired: Vec::new() })
    }

    async fn segments(&mut self) -> Result<(Vec<Segment>, u64)> {
        let ends = [End::Front, End::Back].map(|end| self.end(end));
        let mut batch = Batch::one("HMGET", &self.manifest(), &["length", "turn"]);
        ends.iter().for_each(|end| batch.add_bare("LLEN", end));
        let replies = self.backend.send(&batch).await?;
        let mut segments = Vec::new();
        for (key, length) in ends.into_iter().zip(Frames::new(&replies).skip(1)) {
            segments.push(Segment { key, length: int_of(length)? as usize, chunk: None });
        }
        let chunks = self.chunks().await?;
        segments.splice(1..1, chunks);
        let (length, turn) = (item(first(&replies)?, 0)?, item(first(&replies)?, 1)?);
        match int_of(length)? as usize == segments.iter().map(|it| it.length).sum::<usize>() {
            true => Ok((segments, int_of(turn).unwrap_or(0) as u64)),
            false => Err(Error::Lost),
        }
    }

    async fn chunks(&mut self) -> Result<Vec<Segment>> {
        let reply = self.backend.send(&Batch::one("HGET", &self.manifest(), &["chunks"])).await?;
        let decode = |text: &str| {
            let mut numbers = text.split(':').map(|number| number.parse::<u64>().ok());
            let (number, turn, length) = (numbers.next()??, numbers.next()??, numbers.next()??);
            let key = self.names.chunk(number, turn);
            Some(Segment { key, length: length as usize, chunk: Some((number, turn)) })
        };
        let listed = first(&reply)?.text().unwrap_or_default().split_terminator(',');
        listed.map(decode).collect::<Option<_>>().ok_or_else(Error::malformed)
    }

    pub(crate) async fn list_parts(&mut self) -> Result<Vec<Bytes>> {
        let chunks = self.chunks().await?.into_iter().map(|chunk| chunk.key);
        Ok(chunks.chain([End::Front, End::Back].map(|end| self.end(end))).collect())
    }

    pub async fn listed_chunks(&mut self) -> Result<Listed> {
        let held = self.hold().await?;
        let chunks = held.segments.iter().filter_map(|segment| segment.chunk).collect();
        let listed = Listed { version: held.view.version, chunks };
        let listed = self.release(held, Ok(listed)).await?;
        self.is_replicated(&self.manifest()).await.then_some(listed).ok_or(Error::Busy)
    }

    /// Makes the changes if the work has succeeded, and opens the key.
    pub(super) async fn release<T>(&mut self, mut held: Held, work: Result<T>) -> Result<T> {
        let Some(mut changes) = held.changes.take().filter(|_| work.is_ok()) else {
            // What was read is a snapshot only if the key has stayed closed.
            let opened = self.open(&held.view, Opening::Commit, Changes::default()).await;
            _ = self.unlink(&held.written).await;
            return opened.and(work);
        };
        let (mut chunks, mut middle) = (String::new(), 0);
        for Segment { length, chunk, .. } in &held.segments {
            if let Some((number, turn)) = chunk {
                chunks += &format!("{number}:{turn}:{length},");
                middle += length;
            }
        }
        let [length, middle, turn] =
            [held.length(), middle, held.turn as usize].map(|it| it.to_string());
        let fields = ["chunks", &chunks, "length", &length, "middle", &middle, "turn", &turn];
        changes = changes.and("HSET", &self.manifest(), &fields);
        if held.length() == 0 {
            changes = changes.and::<&str>("UNLINK", &self.names.key, &[]);
        }
        let opened = self.open(&held.view, Opening::Commit, changes).await;
        match opened {
            Ok(()) => self.discard(held.retired).await,
            Err(Error::Busy | Error::Changed) => _ = self.unlink(&held.written).await,
            // The changes may have been made.
            Err(_) => {}
        }
        opened.and(work)
    }

    pub(super) async fn read_part(
        &mut self,
        held: &Held,
        at: usize,
        part: Range<usize>,
    ) -> Result<Vec<Bytes>> {
        let mut elements = Vec::new();
        for start in part.clone().step_by(2 * held.view.page) {
            let bounds = [start, part.end.min(start + 2 * held.view.page) - 1].map(digits);
            self.stay_closed(&held.view).await?;
            let reply =
                self.backend.send(&Batch::one("LRANGE", &held.segments[at].key, &bounds)).await?;
            elements.extend(strings_of(first(&reply)?)?);
        }
        if elements.len() == part.len() { Ok(elements) } else { Err(Error::Lost) }
    }

    pub(super) async fn read_span(
        &mut self,
        held: &Held,
        span: Range<usize>,
    ) -> Result<Vec<Bytes>> {
        let (mut all, mut bytes) = (Vec::new(), 0);
        for (at, part) in held.parts_in(span).into_iter().enumerate().filter(|it| !it.1.is_empty())
        {
            let elements = self.read_part(held, at, part).await?;
            bytes += elements.iter().map(|it| 2 * it.len() + size_of::<Bytes>()).sum::<usize>();
            all.extend(elements);
            self.backend.keep_going(bytes).await?;
        }
        Ok(all)
    }

    /// Stores the elements as new chunks, which it reads back, before the segment at this place.
    pub(super) async fn insert_chunks(
        &mut self,
        held: &mut Held,
        at: usize,
        elements: &[Bytes],
    ) -> Result<()> {
        let size =
            if elements.len() > 2 * held.view.page { held.view.page } else { elements.len() };
        for elements in elements.chunks(size.max(1)).rev() {
            let key = self.write_chunk(held, elements).await?;
            let reply = self.backend.send(&Batch::one("LRANGE", &key, &["0", "-1"])).await?;
            let stored = first(&reply)?.items().map(Frame::string);
            if !stored.eq(elements.iter().map(|element| Some(&element[..]))) {
                return Err(Error::Busy);
            }
            held.written.push(key.clone());
            let chunk = Some((held.view.version, held.turn));
            held.segments.insert(at, Segment { key, length: elements.len(), chunk });
        }
        held.changes.get_or_insert_default();
        Ok(())
    }

    /// While a replica lags, chunks go beside the manifest, and share its fate.
    async fn write_chunk(&mut self, held: &mut Held, elements: &[Bytes]) -> Result<Bytes> {
        let mut stays_home = self.split.lag.is_recent();
        loop {
            held.turn = if stays_home { Names::turn_at_home(held.turn + 1) } else { held.turn + 1 };
            let key = self.names.chunk(held.view.version, held.turn);
            first(&self.backend.send(&Batch::one("RPUSH", &key, elements)).await?)?;
            if stays_home || self.is_replicated(&key).await {
                return Ok(key);
            }
            _ = self.unlink(&[key]).await;
            stays_home = true;
        }
    }

    /// Makes chunks of the inner part of an end that is longer than `limit`. Returns the number of
    /// elements at that end, and in all.
    pub(crate) async fn spill(&mut self, end: End, limit: usize) -> Result<(usize, usize)> {
        let mut held = self.hold().await?;
        let work = async {
            let (at, page) = (held.end(end), held.view.page);
            let length = held.segments[at].length;
            let count = (length.saturating_sub(limit).div_ceil(page).min(CHUNKS_AT_ONCE) * page)
                .min(length);
            let (moved, kept) = match end {
                End::Front => (length - count..length, 0..length - count),
                End::Back => (0..count, count..length),
            };
            if count > 0 {
                let elements = self.read_part(&held, at, moved).await?;
                if let Some(page) = Shape::raised_page(page, held.length(), &elements) {
                    let fields = [b"page".to_vec(), digits(page)];
                    held.changes = Some(Changes::default().and("HSET", &self.manifest(), &fields));
                }
                held.trim(at, kept);
                for elements in elements.chunks(page).rev() {
                    self.insert_chunks(&mut held, at.max(1), elements).await?;
                }
            }
            Ok((length - count, held.length()))
        }
        .await;
        self.release(held, work).await
    }

    /// Moves the nearest chunk to an end that has fewer than `wanted` elements. Returns the number
    /// of elements at that end, and in all.
    pub(crate) async fn refill(&mut self, end: End, wanted: usize) -> Result<(usize, usize)> {
        let mut held = self.hold().await?;
        let work = async {
            if held.segments.len() > 2 && held.segments[held.end(end)].length < wanted {
                let at = if end == End::Front { 1 } else { held.segments.len() - 2 };
                let elements = self.read_part(&held, at, 0..held.segments[at].length).await?;
                held.retire(at);
                held.extend(end, elements);
            }
            Ok((held.segments[held.end(end)].length, held.length()))
        }
        .await;
        self.release(held, work).await
    }

    /// A step of a merge. Returns the number of elements in the front and in all, or `None` once
    /// the front has become the key, which only the job may make it. For others, `None` says that
    /// the merge has been called off.
    pub(crate) async fn gather(&mut self, is_job: bool) -> Result<Option<(usize, usize)>> {
        let mut held = self.hold().await?;
        if !is_job && held.view.target.is_none() {
            return self.release(held, Ok(None)).await;
        }
        let length = held.segments[1].length;
        let count = if held.is_end(1) { length.min(4 * held.view.page) } else { length };
        let elements = match self.read_part(&held, 1, 0..count).await {
            Ok(elements) => elements,
            Err(error) => return self.release(held, Err(error)).await,
        };
        held.extend(End::Front, elements);
        match held.is_end(1) {
            true => held.trim(1, count..length),
            false => held.retire(1),
        }
        let counts = (held.segments[0].length, held.length());
        if counts.0 < counts.1 || !held.retired.is_empty() || !is_job {
            return self.release(held, Ok(Some(counts))).await;
        }
        let changes = held.changes.unwrap_or_default();
        let changes = changes.and("RENAME", &held.segments[0].key, &[&self.names.key]);
        self.open(&held.view, Opening::Restore, changes).await.map(|()| None)
    }
}
