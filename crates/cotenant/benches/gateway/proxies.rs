//! Each proxy with one worker, in front of the same server.

use std::fs;
use std::process::{Command, Stdio};

use cotenant_testkit::{Client, Cluster, Pool, Process, Server, eventually, free_port, tools_dir};

pub struct Proxy {
    pub name: &'static str,
    pub process: Process,
    pub port: u16,
    pub is_tls: bool,
    pub login: Option<(&'static str, &'static str)>,
}

impl Proxy {
    pub fn cotenant(server: &Server, name: &'static str, tenants: usize) -> Self {
        Self::cotenant_with(server, name, tenants, "")
    }

    /// Each tenant has the `settings`.
    pub fn cotenant_with(
        pool: &impl Pool,
        name: &'static str,
        tenants: usize,
        settings: &str,
    ) -> Self {
        let tenant = |n| format!("[tenants.tenant{n}]\npassword = 'secret'\n{settings}\n");
        let (tenants, server) = ((0..tenants).map(tenant).collect::<String>(), &pool.servers()[0]);
        Self::cotenant_of(server, name, &format!("[pools.main]\n{}\n{tenants}", pool.settings()))
    }

    /// The `sections` declare at least `tenant0`.
    pub fn cotenant_of(server: &Server, name: &'static str, sections: &str) -> Self {
        Self::cotenant_by_default(server, name, &format!("workers = 1\n{sections}"))
    }

    /// With a worker for each core, unless the `settings` say otherwise.
    pub fn cotenant_by_default(server: &Server, name: &'static str, settings: &str) -> Self {
        let config = format!("listen = '127.0.0.1:PORT'\n{settings}");
        let mut command = Command::new(env!("CARGO_BIN_EXE_cotenant"));
        let proxy = Self::start(name, server, command.args(["serve", "--config"]), &config);
        Self { login: Some(("tenant0", "secret")), ..proxy }
    }

    pub fn twemproxy(server: &Server) -> Self {
        let config = format!(
            "main:\n  listen: 127.0.0.1:PORT\n  redis: true\n  servers:\n   - 127.0.0.1:{}:1\n",
            server.port()
        );
        let mut command = Command::new("nutcracker");
        command.args([
            "--stats-addr",
            "127.0.0.1",
            "--stats-port",
            &free_port().to_string(),
            "--conf-file",
        ]);
        Self::start("twemproxy", server, &mut command, &config)
    }

    pub fn haproxy(server: &Server) -> Self {
        let config = format!(
            "global\n nbthread 1\n maxconn 2000\nlisten redis\n mode tcp\n bind 127.0.0.1:PORT\n \
             timeout connect 5s\n timeout client 10m\n timeout server 10m\n server main 127.0.0.1:{}\n",
            server.port()
        );
        Self::start("HAProxy (TCP)", server, Command::new("haproxy").args(["-db", "-f"]), &config)
    }

    pub fn envoy(server: &Server) -> Self {
        Self::envoy_with(server, "")
    }

    pub fn envoy_on_cluster(cluster: &Cluster) -> Self {
        let mode = "    lb_policy: CLUSTER_PROVIDED
    cluster_type:
      name: envoy.clusters.redis
      typed_config: {'@type': type.googleapis.com/google.protobuf.Struct, value: {}}
";
        let envoy = Self::envoy_with(&cluster.nodes[0], mode);
        eventually("Envoy knows the slots", || envoy.client().run("GET absent").is_null());
        envoy
    }

    fn envoy_with(server: &Server, mode: &str) -> Self {
        let config = format!(
            "static_resources:
  listeners:
  - address: {{socket_address: {{address: 127.0.0.1, port_value: PORT}}}}
    filter_chains:
    - filters:
      - name: envoy.filters.network.redis_proxy
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.filters.network.redis_proxy.v3.RedisProxy
          stat_prefix: redis
          settings: {{op_timeout: 30s}}
          prefix_routes: {{catch_all_route: {{cluster: main}}}}
  clusters:
  - name: main
{mode}    load_assignment:
      cluster_name: main
      endpoints:
      - lb_endpoints:
        - endpoint: {{address: {{socket_address: {{address: 127.0.0.1, port_value: {}}}}}}}
",
            server.port()
        );
        let mut command = Command::new(tools_dir().join("envoy/bin/envoy"));
        command.args(["--concurrency", "1", "--disable-hot-restart", "--config-path"]);
        Self::start("Envoy", server, &mut command, &config)
    }

    /// `command` takes the path of its configuration last; `PORT` in that stands for its port.
    fn start(name: &'static str, server: &Server, command: &mut Command, config: &str) -> Self {
        let port = free_port();
        let path = server.dir().join(format!("{port}.yaml"));
        fs::write(&path, config.replace("PORT", &port.to_string())).expect("write a configuration");
        let mut process =
            Process::spawn(command.arg(path).stdout(Stdio::null()).stderr(Stdio::null()));
        assert!(process.wait_for_port(port), "{name} exited at start");
        Self { name, process, port, is_tls: false, login: None }
    }

    pub fn client(&self) -> Client {
        let mut client = Client::connect(self.port);
        if let Some((user, password)) = self.login {
            client.ok(&format!("AUTH {user} {password}"));
        }
        client
    }
}
