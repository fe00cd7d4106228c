//! One connection to one broker, with one request at a time.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, RequestHeader, ResponseHeader, SaslAuthenticateRequest,
    SaslHandshakeRequest,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::sasl::{Login, Mechanism, random_text};
use super::{Settings, text};
use crate::error::check;
use crate::{Error, Result};

const MAX_RESPONSE_BYTES: usize = 128 << 20;
/// Brokers close a connection that has been idle for ten minutes, and load balancers sooner.
const MAX_IDLE: Duration = Duration::from_secs(120);

/// The version to speak: the last in which topics go by name, and transactions by the protocol
/// that Kafka 2.8 to 4 all have.
fn version_of(key: ApiKey) -> i16 {
    use ApiKey::*;
    match key {
        Fetch => 12,
        Metadata => 10,
        Produce => 9,
        OffsetCommit => 8,
        JoinGroup | OffsetFetch => 7,
        ListOffsets => 6,
        CreateTopics | DeleteTopics => 5,
        SyncGroup | Heartbeat | LeaveGroup | InitProducerId | DescribeConfigs => 4,
        FindCoordinator | AddPartitionsToTxn | AddOffsetsToTxn | TxnOffsetCommit | EndTxn => 3,
        CreatePartitions | DeleteRecords | DescribeAcls | CreateAcls | DeleteAcls => 2,
        SaslHandshake | SaslAuthenticate | IncrementalAlterConfigs => 1,
        DescribeClientQuotas | AlterClientQuotas => 1,
        _ => 0,
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(super) struct Connection {
    stream: Box<dyn Stream>,
    address: String,
    client_id: StrBytes,
    versions: HashMap<i16, RangeInclusive<i16>>,
    /// Reused once the last response has been dropped, which saves faulting in fresh pages.
    buffer: BytesMut,
    correlation_id: i32,
    last_used: Instant,
    login_expires: Option<Instant>,
}

impl Connection {
    pub async fn open(address: &str, settings: &Settings) -> Result<Self> {
        let socket = TcpStream::connect(address).await.map_err(|error| broken(address, error))?;
        socket.set_nodelay(true).map_err(|error| broken(address, error))?;
        let mut connection = Self {
            stream: match &settings.tls {
                Some(tls) => Box::new(tls.connect(address, socket).await?),
                None => Box::new(socket),
            },
            address: address.into(),
            client_id: text(&settings.client_id),
            versions: HashMap::from([(ApiKey::ApiVersions as i16, 0..=0)]),
            buffer: BytesMut::new(),
            correlation_id: 0,
            last_used: Instant::now(),
            login_expires: None,
        };
        let apis = connection.call(&ApiVersionsRequest::default()).await?.api_keys;
        connection.versions =
            apis.iter().map(|api| (api.api_key, api.min_version..=api.max_version)).collect();
        if let Some(login) = &settings.login {
            connection.log_in(login).await?;
        }
        Ok(connection)
    }

    pub fn is_fresh(&self) -> bool {
        self.last_used.elapsed() < MAX_IDLE
            && self.login_expires.is_none_or(|at| Instant::now() < at)
    }

    /// After an error, or if the future is dropped, the connection must be dropped too.
    pub async fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        let key = ApiKey::try_from(R::KEY).expect("every request has a key");
        let version = version_of(key);
        if !self.versions.get(&R::KEY).is_some_and(|known| known.contains(&version)) {
            return Err(Error::Settings(format!(
                "the broker at {} lacks version {version} of {key:?}: Kafka 2.8 or later is needed",
                self.address
            )));
        }
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation_id)
            .with_client_id(Some(self.client_id.clone()));

        let size = header
            .compute_size(R::header_version(version))
            .and_then(|size| Ok(size + request.compute_size(version)?));
        self.make_room(4 + size.unwrap_or(0));
        self.buffer.extend_from_slice(&[0; 4]);
        (header.encode(&mut self.buffer, R::header_version(version)))
            .and_then(|()| request.encode(&mut self.buffer, version))
            .map_err(|error| Error::Settings(format!("cannot encode {key:?}: {error}")))?;

        let mut body = self.exchange().await.map_err(|error| broken(&self.address, error))?;
        self.last_used = Instant::now();
        ResponseHeader::decode(&mut body, R::Response::header_version(version))
            .and_then(|_| R::Response::decode(&mut body, version))
            .map_err(|error| broken(&self.address, format!("its answer is malformed: {error}")))
    }

    /// A buffer that grew by doubling would keep twice the largest message.
    fn make_room(&mut self, bytes: usize) {
        if !self.buffer.try_reclaim(bytes) {
            self.buffer = BytesMut::with_capacity(bytes + bytes / 8);
        }
    }

    async fn exchange(&mut self) -> std::io::Result<Bytes> {
        let length = (self.buffer.len() - 4) as u32;
        self.buffer[..4].copy_from_slice(&length.to_be_bytes());
        self.stream.write_all(&self.buffer).await?;
        self.buffer.clear();

        let closed = || std::io::Error::other("it hung up (is security.protocol right?)");
        let mut start = [0; 8];
        self.stream.read_exact(&mut start).await.map_err(|error| match error.kind() {
            std::io::ErrorKind::UnexpectedEof | std::io::ErrorKind::ConnectionReset => closed(),
            _ => error,
        })?;
        let length = u32::from_be_bytes([start[0], start[1], start[2], start[3]]) as usize;
        if length > MAX_RESPONSE_BYTES || start[4..] != self.correlation_id.to_be_bytes() {
            return Err(std::io::Error::other(
                "it does not speak Kafka (is security.protocol right?)",
            ));
        }
        self.make_room(length);
        self.buffer.extend_from_slice(&start[4..]);
        while self.buffer.len() < length {
            if self.stream.read_buf(&mut self.buffer).await? == 0 {
                return Err(closed());
            }
        }
        Ok(self.buffer.split().freeze())
    }

    async fn log_in(&mut self, login: &Login) -> Result<()> {
        let name = login.mechanism.name();
        let offer = self.call(&SaslHandshakeRequest::default().with_mechanism(text(name))).await?;
        if offer.error_code != 0 {
            return Err(
                self.denied(format!("it offers the mechanisms {:?}, not {name}", offer.mechanisms))
            );
        }
        let nonce = random_text();
        let challenge = self.authenticate(login.first_message(&nonce)).await?;
        if login.mechanism != Mechanism::Plain {
            let (answer, expected) = (login.answer(&nonce, &challenge))
                .ok_or_else(|| self.denied("its SCRAM challenge is not valid".into()))?;
            if self.authenticate(answer).await?.split(',').next() != Some(&expected) {
                return Err(self.denied("it cannot prove that it knows this user".into()));
            }
        }
        Ok(())
    }

    async fn authenticate(&mut self, message: String) -> Result<String> {
        let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
        let response = self.call(&request).await?;
        check(response.error_code, response.error_message.as_ref(), || "authenticate".into())
            .map_err(|error| self.denied(error.to_string()))?;
        if let Ok(lifetime @ 1..) = u64::try_from(response.session_lifetime_ms) {
            self.login_expires =
                Instant::now().checked_add(Duration::from_millis(lifetime / 10 * 8));
        }
        Ok(String::from_utf8_lossy(&response.auth_bytes).into_owned())
    }

    fn denied(&self, reason: String) -> Error {
        Error::Login { address: self.address.clone(), reason }
    }
}

pub(super) fn broken(address: &str, reason: impl ToString) -> Error {
    Error::Connection { address: address.into(), reason: reason.to_string() }
}
