//! The command cases and the workloads in the folder that SHARED_DIR names.

mod commands;
#[path = "../clients/pair.rs"]
mod pair;
#[path = "../clients/tenants.rs"]
#[expect(dead_code, reason = "the project's own tests use the rest")]
mod tenants;
mod workloads;

fn shared(path: &str) -> std::path::PathBuf {
    std::path::Path::new(&std::env::var("SHARED_DIR").expect("SHARED_DIR is set")).join(path)
}
