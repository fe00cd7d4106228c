// The replies of the admin API, as far as the dashboard reads them.

type Maybe<T> = T | null;
type Child = Node | string | number | null | undefined | false | Child[];

interface Caller { name: string; role: 'admin' | 'read-only' | 'tenant'; tenant: Maybe<string> }

interface Rates {
  requests_per_second: number; errors_per_second: number; bytes_per_second: number;
  refusals_per_second: number; server_time: number; throttled: number;
  p50_us: Maybe<number>; p99_us: Maybe<number>;
}

type Column = 'server_time' | 'requests_per_second' | 'errors_per_second' | 'throttled' | 'p50_us' | 'p99_us' | 'memory_bytes';
type Series = { span_ms: number; at_ms: number[] } & Record<Column, Maybe<number>[]>;

interface Key { tenant: string; db: number; key: string; key_hex: Maybe<string> }
interface HotKey extends Key { requests_per_second: number; bytes_per_second: number }
interface BigKey extends Key { type: Maybe<string>; elements: Maybe<number>; bytes: number; seen_ms: number }

type Action = { kind: 'limit'; max_ops: number } | { kind: 'quota' | 'move' } | { kind: 'split' | 'purge'; key: Key };
interface Fix { title: string; why: string; action: Maybe<Action> }

interface Alert {
  id: string; kind: string; pool: Maybe<string>; tenant: Maybe<string>; summary: string;
  since_ms: number; resolved_ms: Maybe<number>;
}
interface AlertList {
  firing: Alert[]; resolved: Alert[]; has_webhook: boolean; webhook_problem: Maybe<string>;
  unsent: number; dropped: number;
}

interface TenantRow extends Rates {
  id: string; pool: string; tier: Maybe<string>; state: string; memory_bytes: Maybe<number>;
  max_memory_bytes: Maybe<number>; keys: Maybe<number>; is_full: boolean; trend: Maybe<number>[];
}
interface Ranking { total: number; tenants: TenantRow[] }
interface SlowRequest { at_ms: number; duration_us: number; arguments: string[]; client: string; client_name: string }
interface TenantPage extends TenantRow {
  notice: Maybe<string>; clients: number; limits_met: Record<string, number>;
  limits: {
    max_keys: Maybe<number>; max_ops: Maybe<number>; max_bandwidth_bytes: Maybe<number>;
    max_clients: Maybe<number>; weight: number; evicts: boolean;
  };
  key: Maybe<Key>; evidence: Maybe<string>; fixes: Fix[]; hot_keys: HotKey[]; big_keys: BigKey[];
  slowlog: SlowRequest[]; alerts: Alert[]; kafka: TenantLag[]; history: Series; silent_gateways: number;
}

interface NodeLoad {
  address: string; is_primary: boolean; problem: Maybe<string>; memory_bytes: Maybe<number>;
  max_memory_bytes: Maybe<number>; clients: Maybe<number>; ops_per_second: Maybe<number>; cpu: Maybe<number>;
}
interface Skew { node: string; times_others: number }
interface PoolRow {
  name: string; topology: string; is_exclusive: boolean; problem: Maybe<string>; nodes: NodeLoad[];
  memory_skew: Maybe<Skew>; load_skew: Maybe<Skew>; last_failover: Maybe<[number, string]>;
  tenants: number; server_time: number; requests_per_second: number; busiest: Maybe<[string, number]>;
}
interface GatewayRow {
  name: string; is_this_one: boolean; leads: boolean; started_ms: number; clients: number; requests_per_second: number;
}
interface Suspect {
  tenant: string; pool: string; share: number; server_time: number; usual_server_time: Maybe<number>;
  key: Maybe<Key>; evidence: Maybe<string>; fixes: Fix[];
}
interface Overview extends Rates {
  measured_seconds: number; tenants: number; clients: number; memory_bytes: number;
  suspect: Maybe<Suspect>; alerts: Alert[]; gateways: GatewayRow[]; pools: PoolRow[];
  leaders: TenantRow[]; leader_histories: Series[]; history: Series; hot_keys: HotKey[]; big_keys: BigKey[];
}

interface Finding {
  severity: 'severe' | 'warning' | 'notice'; check: string; nodes: string[]; summary: string;
  evidence: string[]; fix: string; commands: string[];
}
interface Growth { tenant: string; key: Maybe<Key>; since_ms: number; old_bytes: number; new_bytes: number }
interface PoolScan {
  pool: string; is_running: boolean; due_ms: Maybe<number>; problem: Maybe<string>; scanned_ms: Maybe<number>;
  keys: number; is_whole: boolean; findings: Finding[]; unchecked: string[]; big_keys: BigKey[]; growth: Growth[];
}

interface Job {
  id: string; kind: string; tenant: string; db: Maybe<number>; key_hex: Maybe<string>; state: string; phase: string;
  done: number; total: Maybe<number>; unit: string; started: string; error: Maybe<string>; orders: string[];
}

interface TenantLag {
  topic: string; group: string; tenant: Maybe<string>; backlog: number; state: string; parked: boolean;
  age_seconds: Maybe<number>; retention_left_seconds: Maybe<number>;
}
interface KafkaLag {
  is_configured: boolean; measured_ms: Maybe<number>; problem: Maybe<string>; tenants: TenantLag[]; omitted: number;
}

interface BillLine {
  requests: number; in_bytes: number; out_bytes: number; gib_hours: string; memory_cost: string;
  requests_cost: string; traffic_cost: string; cost: string; currency: Maybe<string>; tier: Maybe<string>;
}
interface Bill { usage: BillLine[]; gaps: string[] }

/** What a page shows. */
interface View { title: string; beside?: Child; tools?: Child; body: Child }
type Page = (query: URLSearchParams, subject: string) => Promise<View>;
