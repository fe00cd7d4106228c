//! Commands that the gateway answers itself, as the tenant's own server would.

mod all_clients;
mod certified;
mod clients;
mod config;
mod databases;
mod info;
mod login;
mod throttle;

use cotenant_commands::{Action, Command, Local, Refusal};
use cotenant_resp::{Encode, Request};

use crate::client::{ClientId, Reason};
use crate::request::{Answer, Stop, refuse};
use crate::worker::Worker;
pub use all_clients::serve_client_orders;
pub use databases::follow_swap;
pub use throttle::LoginThrottle;

impl Worker {
    pub fn answer_locally(
        &mut self,
        id: ClientId,
        command: Command,
        request: Request,
    ) -> Result<Answer, Stop> {
        match command.action {
            Action::Local(Local::Auth) => self.auth(id, request),
            Action::Local(Local::Hello) => self.hello(id, request),
            Action::Local(Local::Reset) => self.reset(id),
            Action::Local(Local::Quit) => {
                self.end_after_replies(id, Reason::Quit);
                Answer::ok()
            }
            Action::Local(Local::Select) => self.select(id, request),
            Action::Local(Local::SwapDb) => self.swap_databases(id, request),
            Action::Local(Local::Info) => self.info(id, request),
            Action::Local(Local::SlowLog) => self.slowlog(id, command, request),
            Action::Local(Local::Role) => self.role(id),
            Action::Local(Local::ConfigGet) => self.config_get(id, request),
            Action::Local(Local::ConfigSet) => self.config_set(id, command, request),
            Action::Local(Local::Monitor) => self.monitor(id),
            Action::Local(Local::PubSub) => self.inspect_pubsub(id, command, request),
            Action::Local(Local::Tracking) => self.tracking_command(id, command, request),
            Action::Subscribe(kind) => self.subscribe(id, kind, true, request),
            Action::Unsubscribe(kind) => self.subscribe(id, kind, false, request),
            Action::Local(Local::WhoAmI) => {
                let tenant = self.tenant(id)?;
                Answer::now(|out| out.bulk(tenant.id.as_str()))
            }
            Action::Local(Local::OwnClient) => self.own_client(id, command, request),
            Action::Local(Local::OtherClients) => self.other_clients(id, command, request),
            _ => Err(refuse(&*self.tenant(id)?, command, Refusal::Administration)),
        }
    }
}
