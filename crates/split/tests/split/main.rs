//! Split keys on real servers, with no gateway. The oracle is an ordinary key.

mod differential;
mod faults;
mod fixture;
