//! The crate as a library, with a handler written in Rust.

use std::sync::{Arc, Mutex};

use cotenant_kafka::sinks::{Call, Dispatch, Handler, HandlerError, Handling};
use cotenant_kafka::{Pipeline, Reader, Tenants};

use crate::support::*;

struct Collect(Arc<Mutex<Received>>);

impl Handler for Collect {
    async fn handle(&self, call: Call<'_>) -> Result<(), HandlerError> {
        let is_first = self.0.lock().unwrap().count(call.tenant.as_str()) == 0;
        assert!(!(is_first && call.attempt == 1), "a panic is a failure like any other");
        self.0.lock().unwrap().add_all(call.tenant.as_str(), call.records);
        Ok(())
    }
}

#[test]
fn a_rust_handler_gets_every_record_even_after_it_panics() {
    let kafka = Kafka::shared();
    let mut load = Load::new(&kafka, "library", 3, "");
    load.send(&kafka, &["a", "b"], 5000);
    let received = Arc::new(Mutex::new(Received::default()));
    let mut reader = Reader::new("library", "library", "header:tenant".parse().unwrap());
    reader.until_idle = true;
    let tenants = Tenants::any(Handling::new(Collect(received.clone())));
    let pipeline = Pipeline::new(&kafka.cluster, reader, Dispatch::default(), tenants).unwrap();

    let spawned = pipeline.clone();
    kafka.wait(async { tokio::spawn(async move { spawned.run().await }).await }).unwrap().unwrap();
    assert!(received.lock().unwrap().has_all(&load, ""));
    assert!(pipeline.status().tenants.iter().all(|t| t.delivered == 2500 && t.failed_batches >= 1));
}
