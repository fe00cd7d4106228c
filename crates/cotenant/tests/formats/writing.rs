//! How the fixtures are made.

use std::path::{Path, PathBuf};
use std::{env, fs};

use cotenant_testkit::{Flavor, Value, eventually};

use crate::site::{Site, copy_folder, cotenant, printed};
use crate::{files, long_text};

const LIBRARY: &str =
    "#!lua name=kept\nredis.register_function('answer', function() return 42 end)";

#[test]
fn the_fixtures_can_be_written() {
    let scratch = tempfile::TempDir::new().unwrap();
    let folder = env::var_os("WRITE_FORMATS").map_or(scratch.path().join("new"), PathBuf::from);
    fs::create_dir(&folder).expect("a folder that does not exist yet");
    write_pool_and_state(&folder);
    files::write_kafka(&folder);
    crate::monitor::write(&folder);
    printed(cotenant("scan pool.rdb --save report.json").current_dir(&folder).output().unwrap());

    let names = |folder: &Path| {
        let mut names =
            Vec::from_iter(fs::read_dir(folder).unwrap().map(|it| it.unwrap().file_name()));
        names.sort();
        names
    };
    assert_eq!(names(&folder), names(&crate::fixture("")));
}

fn write_pool_and_state(folder: &Path) {
    // Every later server loads its snapshot.
    let mut site = Site::new(Flavor::Redis70);
    site.serve();
    for tenant in ["acme", "zip"] {
        let (mut client, stored) = (site.login(tenant), format!("STRLEN tenant:{tenant}:text"));
        eventually("it compresses", || {
            client.call(&["SET", "text", &long_text()]) == Value::ok()
                && site.main.client().run(&stored).int() < 200
        });
    }
    let mut client = site.login("acme");
    for template in ["HSET hash m# #", "SADD set m#", "ZADD zset # m#", "RPUSH list #"] {
        let line = |n: usize| {
            Vec::from_iter(template.replace('#', &n.to_string()).split(' ').map(String::from))
        };
        client.pipeline((0..300).map(line));
    }
    client.run("SADD waiting m");
    client.call(&["FUNCTION", "LOAD", LIBRARY]);
    site.login("zip").ok("SWAPDB 0 3");
    site.login("mover").ok("SET k moved");
    fs::write(site.path("password"), "the-same-password").unwrap();
    std::thread::scope(|scope| {
        let splits = ["hash", "set", "zset", "list"]
            .map(|key| format!("key split acme {key} --watch 1ms --pace 100"));
        let others = [
            "migrate mover --to main --pace 100 --max-pause 10s --grace 1ms",
            "tenant add added pool=main max_ops=777 --password-file password",
            "token create reader --role read-only",
        ];
        for line in splits.into_iter().chain(others.map(String::from)) {
            let site = &site;
            scope.spawn(move || printed(site.output(&line)));
        }
    });
    let job = site.rows("key split acme waiting --watch 1h --detach").remove(0);
    site.rows(&format!("job pause {}", job["id"].as_str().unwrap()));
    eventually("the audit log is in the pool", || {
        let entries = site.main.client().run("ZRANGE cotenant:{state}:audit:1 0 -1");
        entries.items().iter().any(|entry| entry.text().contains("pause"))
    });

    let mut gateway = site.gateway.take().unwrap();
    drop(client);
    gateway.terminate();
    assert!(gateway.wait().success());
    fs::write(folder.join("export.json"), printed(site.output("state export"))).unwrap();
    copy_folder(&site.path("state"), &folder.join("state"));
    site.main.client().ok("SAVE");
    fs::copy(site.path("dump.rdb"), folder.join("pool.rdb")).unwrap();
}
