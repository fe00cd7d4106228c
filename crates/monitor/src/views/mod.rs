//! What the dashboard and `cotenant top` show. Rates are those of the last 20 seconds, over all
//! gateways.

mod advice;
mod overview;
mod ranking;
mod series;
mod tenant;

pub use advice::{Action, Fix};
pub use overview::{GatewayRow, Overview, PoolRow, Suspect};
pub use ranking::{Order, Ranking, Selection, TenantRow};
pub use series::Series;
pub use tenant::TenantPage;
