//! Many tenants on a shared Kafka topic, and none can hold up the rest.
//!
//! A [`Pipeline`] reads the topic with a cursor per tenant and gives each tenant's records to a
//! [`Sink`], of which [`sinks`] has four. [`lag`] measures backlogs, and [`provision`] manages
//! tenants' topics, users, ACLs and quotas.
//!
//! ```no_run
//! use cotenant_kafka::client::{Cluster, Properties};
//! use cotenant_kafka::sinks::{Call, Dispatch, Handler, HandlerError, Handling};
//! use cotenant_kafka::{Pipeline, Reader, Tenants};
//!
//! struct Count;
//!
//! impl Handler for Count {
//!     async fn handle(&self, call: Call<'_>) -> Result<(), HandlerError> {
//!         println!("{} records of {}", call.records.len(), call.tenant);
//!         Ok(())
//!     }
//! }
//!
//! # async fn run() -> cotenant_kafka::Result<()> {
//! let mut properties = Properties::default();
//! properties.set("bootstrap.servers", "127.0.0.1:9092");
//! let cluster = Cluster::connect(properties).await?;
//! let reader = Reader::new("orders", "counter", "header:tenant".parse()?);
//! let tenants = Tenants::any(Handling::new(Count));
//! Pipeline::new(&cluster, reader, Dispatch::default(), tenants)?.run().await
//! # }
//! ```

pub mod checkpoint;
pub mod client;
pub mod engine;
mod error;
pub mod lag;
mod names;
mod pipeline;
pub mod provision;
pub mod record;
mod retention;
pub mod sinks;
mod source;
mod store;

pub use cotenant_tenancy::TenantId;
pub use error::{Error, Result};
pub use lag::Lag;
pub use names::{SideTopics, Template};
pub use pipeline::{
    Delivery, Failure, NO_TENANT, Output, Pace, Pipeline, Reader, Replay, Sink, Status,
    TenantProgress, Tenants,
};
pub use retention::Retention;
pub use source::{NoTenant, TenantSource};
