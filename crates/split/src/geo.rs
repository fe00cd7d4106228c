//! The GEO commands that concern more than one member. A search runs in every bucket.

use cotenant_resp::{Encode, Frame};

use crate::backend::{bytes_of, first, int_of, item};
use crate::buckets::{Effect, Op, Question};
use crate::point::write_position;
use crate::{Backend, Bytes, Call, Error, Result, Session, encoded};

/// As a server has it.
const EARTH_RADIUS_METRES: f64 = 6_372_797.560_856;
const METRES_IN: [(&str, f64); 4] = [("m", 1.0), ("km", 1000.0), ("ft", 0.3048), ("mi", 1609.34)];
/// The replies of so many buckets are held at once.
const SEARCHED_TOGETHER: usize = 16;

/// A longitude and a latitude, as they were written.
type Position = [Bytes; 2];

fn number(text: &[u8]) -> f64 {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).unwrap_or(0.0)
}

fn position_in(pair: Frame) -> Result<Position> {
    Ok([bytes_of(item(pair, 0)?)?, bytes_of(item(pair, 1)?)?])
}

fn metres_between(from: &Position, to: &Position) -> f64 {
    let [[lon1, lat1], [lon2, lat2]] =
        [from, to].map(|position| position.each_ref().map(|it| number(it).to_radians()));
    let (u, v) = (((lat2 - lat1) / 2.0).sin(), ((lon2 - lon1) / 2.0).sin());
    2.0 * EARTH_RADIUS_METRES * (u * u + lat1.cos() * lat2.cos() * v * v).sqrt().min(1.0).asin()
}

/// The options of a search, if the server accepts its arguments.
#[derive(Default)]
struct Search {
    /// Where the request has the member at its centre.
    member_at: Option<usize>,
    centre: Option<Position>,
    count: Option<usize>,
    takes_any: bool,
    is_descending: Option<bool>,
    /// The distance, the hash and the position.
    shown: [bool; 3],
}

impl Search {
    const SHOWN: [&str; 3] = ["withdist", "withhash", "withcoord"];

    fn of(call: &Call) -> Self {
        let (request, mut search) = (call.args(), Self::default());
        let position = |at| Some([request.get(at)?.to_vec(), request.get(at + 1)?.to_vec()]);
        let mut at = 2;
        if call.name.starts_with("georadiusbymember") {
            (search.member_at, at) = (Some(2), 3);
        } else if call.name != "geosearch" {
            search.centre = position(2);
        }
        while at < request.len() {
            let is = |option| request.is(at, option);
            if is("frommember") {
                at += 1;
                search.member_at = Some(at);
            } else if is("fromlonlat") {
                search.centre = position(at + 1);
            } else if is("count") {
                search.count = call.int(at + 1).ok().map(|count| count as usize);
            } else if is("asc") || is("desc") {
                search.is_descending = Some(is("desc"));
            } else if let Some(which) = Self::SHOWN.into_iter().position(is) {
                search.shown[which] = true;
            } else {
                search.takes_any |= is("any");
            }
            at += 1;
        }
        search
    }

    /// The same search from the centre's position, with all that can be shown of a member.
    fn question(&self, call: &Call) -> Question {
        let mut words = Vec::from_iter(call.args().args_from(2).map(Vec::from));
        if let (Some(at), Some(centre)) = (self.member_at, &self.centre) {
            words.splice(at - 2..at - 1, centre.clone());
            if call.name == "geosearch" {
                words[at - 3] = b"FROMLONLAT".into();
            }
        }
        words.extend(Self::SHOWN.map(Vec::from));
        Question::command(
            if call.name == "geosearch" { "GEOSEARCH" } else { "GEORADIUS_RO" },
            words,
        )
    }

    /// Puts them in order, and drops those beyond the count.
    fn rank(&self, found: &mut Vec<Found>) {
        found.sort_by(|a, b| {
            let by_distance =
                a.nearness.partial_cmp(&b.nearness).unwrap_or(std::cmp::Ordering::Equal);
            let by_distance =
                if self.is_descending == Some(true) { by_distance.reverse() } else { by_distance };
            by_distance.then_with(|| (a.hash, &a.member).cmp(&(b.hash, &b.member)))
        });
        found.truncate(self.count.unwrap_or(usize::MAX));
    }

    fn write(&self, call: &Call, found: &Found, out: &mut Bytes) {
        let [distance, hash, position] = self.shown;
        let extras = self.shown.iter().filter(|it| **it).count();
        if extras > 0 {
            out.array(1 + extras);
        }
        out.bulk(&found.member);
        if distance {
            out.bulk(&found.distance);
        }
        if hash {
            out.int(found.hash);
        }
        if position {
            write_position(call, found.position.each_ref().map(Vec::as_slice), out);
        }
    }
}

struct Found {
    member: Bytes,
    distance: Bytes,
    hash: i64,
    position: Position,
    /// The server's distance, which it has rounded, and then one that is not.
    nearness: (f64, f64),
}

impl Found {
    fn new(entry: Frame, centre: Option<&Position>) -> Result<Self> {
        let (distance, position) = (bytes_of(item(entry, 1)?)?, position_in(item(entry, 3)?)?);
        let nearness = (number(&distance), centre.map_or(0.0, |it| metres_between(it, &position)));
        let (member, hash) = (bytes_of(item(entry, 0)?)?, int_of(item(entry, 2)?)?);
        Ok(Self { member, distance, hash, position, nearness })
    }
}

impl<B: Backend> Session<'_, B> {
    pub(crate) async fn on_places(&mut self, call: &Call) -> Result<Bytes> {
        if call.name != "geodist" {
            return self.search(call).await;
        }
        self.validate(call).await?;
        let request = call.args();
        let (from, to) = (self.place(request.arg(2)).await?, self.place(request.arg(3)).await?);
        let unit = METRES_IN.iter().find(|(unit, _)| request.is(4, unit)).map_or(1.0, |it| it.1);
        let distance = from.zip(to).map(|(a, b)| format!("{:.4}", metres_between(&a, &b) / unit));
        Ok(encoded(|out| out.bulk_or_null(call.protocol, distance.as_ref().map(String::as_bytes))))
    }

    async fn place(&mut self, member: &[u8]) -> Result<Option<Position>> {
        if member == self.names.sentinel {
            return Err(Error::reserved_member());
        }
        let op = Op { verb: "GEOPOS", args: vec![member.into()], member: 0, effect: Effect::Read };
        let reply = self.run(&[op]).await.remove(0)?;
        let pair = item(first(&reply)?, 0)?;
        (!pair.is_null()).then(|| position_in(pair)).transpose()
    }

    async fn search(&mut self, call: &Call) -> Result<Bytes> {
        let (mut search, layout) = (Search::of(call), self.view().await?.layout);
        if let Some(member) = search.member_at.and_then(|at| call.args().get(at)) {
            search.centre = self.place(member).await?;
            if search.centre.is_none() {
                // Its bucket has the right error. With none, the member has just been added.
                let question =
                    Question::command(call.name, call.args().args_from(2).map(Vec::from));
                self.ask(layout, &[(self.names.bucket_of(layout, member), question)]).await?;
                return Err(Error::Changed);
            }
        }
        self.validate(call).await?;
        let (question, mut found) = (search.question(call), Vec::new());
        for start in (0..layout.buckets).step_by(SEARCHED_TOGETHER) {
            let buckets = start..layout.buckets.min(start + SEARCHED_TOGETHER);
            let questions = Vec::from_iter(buckets.map(|bucket| (bucket, question.clone())));
            for reply in self.ask(layout, &questions).await? {
                for entry in first(&reply)?.items() {
                    found.push(Found::new(entry, search.centre.as_ref())?);
                }
            }
            search.rank(&mut found);
            if search.takes_any && Some(found.len()) == search.count {
                break;
            }
            let held = found.iter().map(|it| 2 * (it.member.len() + size_of::<Found>())).sum();
            self.backend.keep_going(held).await?;
        }
        Ok(encoded(|out| {
            out.array(found.len());
            found.iter().for_each(|found| search.write(call, found, out));
        }))
    }
}
