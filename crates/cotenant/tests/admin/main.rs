//! The admin API, the tenant life cycle and upgrades, with gateways as processes.

mod background;
mod credentials;
mod life_cycle;
mod removal;
mod revival;
mod routes;
mod scale;
mod shortage;
mod site;
mod upgrade;
