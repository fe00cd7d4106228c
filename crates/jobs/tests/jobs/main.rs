//! Jobs against real servers, with a stand-in for the gateways.

mod churn;
mod direct;
mod directions;
mod erasing;
mod faults;
mod host;
mod preflight;
mod transfer;
