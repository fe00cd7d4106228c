//! The commands that run a gateway, or talk to one.

mod access;
mod demo;
pub mod logging;
mod restart;
mod serve;
mod state;
mod story;
mod usage;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Subcommand};
use cotenant_tenancy::config::Config;

pub use serve::{StopSignals, runtime};

#[derive(Subcommand)]
pub enum Command {
    /// Start a local server, a gateway and three tenants, of which one turns noisy
    Demo(demo::Flags),
    /// Run the gateway. SIGHUP reloads its file, SIGUSR2 hands over to a new process, and SIGTERM drains it
    Serve {
        #[command(flatten)]
        file: ConfigFlag,
        #[command(flatten)]
        logging: logging::Flags,
    },
    /// Validate a configuration file, and compare its quotas with its servers' memory
    ///
    /// It sees only the file's tenants. `reload` also checks the file against those added by API.
    Check {
        #[command(flatten)]
        file: ConfigFlag,
        /// Do not connect to the servers
        #[arg(long)]
        offline: bool,
    },
    /// Have a running gateway reload its file, and say whether it could
    Reload(crate::admin_client::AdminFlags),
    /// Make, list and revoke tokens of the admin API
    Token(access::Tokens),
    /// Print who has changed what
    Audit(access::Audit),
    /// Back up, restore or correct what gateways share. No gateway needs to be running
    #[command(subcommand)]
    State(state::Command),
    /// Print what each tenant has used in a period, and its cost
    Usage(usage::Flags),
}

#[derive(Args)]
pub struct ConfigFlag {
    /// The configuration file
    #[arg(long, short, value_name = "FILE", env = "COTENANT_CONFIG")]
    config: PathBuf,
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Usage(flags) => return usage::run(flags),
        Command::Demo(flags) => demo::run(flags)?,
        Command::Serve { file, logging } => {
            logging.install();
            serve::run(&file.config)?;
        }
        Command::Reload(admin) => access::reload(&admin)?,
        Command::Token(flags) => flags.run()?,
        Command::Audit(flags) => flags.run()?,
        Command::State(command) => serve::runtime()?.block_on(state::run(command))?,
        Command::Check { file, offline } => {
            let config = Config::load(&file.config)?;
            cotenant_gateway::check_names(&config)?;
            if config.listen.is_none() && config.kafka.is_none() && config.tenants.is_empty() {
                return Err(cotenant_gateway::Error::NothingToServe.into());
            }
            cotenant_tls::check(&config)?;
            config.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
            if !offline {
                check_memory(&config)?;
                if config.admin.is_some()
                    && config.state.dir.as_ref().is_some_and(|dir| dir.exists())
                {
                    println!(
                        "what was added or set by API was not counted: `cotenant reload` checks the file against it"
                    );
                }
            }
            let (pools, tenants) = (config.pools.len(), config.tenants.len());
            println!("{} is valid (pools: {pools}, tenants: {tenants})", file.config.display());
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn check_memory(config: &Config) -> anyhow::Result<()> {
    let runtime = runtime()?;
    let findings = runtime.block_on(cotenant_quotas::check(config));
    // A name may still be being looked up.
    runtime.shutdown_background();
    findings.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    for (pool, why) in findings.unchecked {
        println!("the memory of pool `{pool}` was not checked: {why}");
    }
    Ok(())
}
