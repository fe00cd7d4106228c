//! Each finding is provoked, its printed fix is run by a shell, and it must go.
//!
//! Where a real server cannot be made to show a fault, as with swap, the facts that were read
//! from a real one are edited instead.

mod capacity;
mod clinic;
mod cluster;
mod health;
mod load;
mod machine;
mod replication;
mod security;
mod settings;
