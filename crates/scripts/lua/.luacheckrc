std = "lua51"
max_line_length = 100
-- Shared with the tenant's instrumented code.
globals = {
  "cotenant_call", "cotenant_check", "cotenant_guard", "cotenant_keep", "cotenant_pcall",
  "cotenant_ticks",
}
read_globals = {
  "cjson", "cotenant_body", "gcinfo", "redis",
  -- Filled in by src/runtime.rs.
  "COMMANDS", "CONTAINERS", "CORE", "GLOB", "IS_ANY_KEYS", "IS_FREE_GLOBAL", "IS_TRIAL", "IS_ONE_KEY",
  "IS_TWO_KEYS", "NAME_PREFIX", "SANDBOX", "SCOPED", "SORT", "SPECS", "USES_GUARD", "USES_METATABLES",
  "USES_PCALL", "POLICY", "TTL", "GROWING", "CREEPING", "WRITING", "ADDING", "CHECK", "COMPRESSED", "GROWTH",
  "ON_STRINGS", "ARGV", "FLAWED", "MEND",
}
