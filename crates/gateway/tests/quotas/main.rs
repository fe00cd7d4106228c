//! Limits on memory and keys, against what real servers say that they hold.

mod eviction;
mod floods;
mod full;
mod outages;
mod pool;
mod site;
