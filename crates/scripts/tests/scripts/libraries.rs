//! Wrapped function libraries.

use cotenant_scripts::{Called, FunctionNames, Library, passed_trial, source_of_library};
use cotenant_testkit::Value;

use crate::fixture::Fixture;

fn names() -> FunctionNames {
    FunctionNames::new(&"acme".parse().unwrap())
}

fn load(fixture: &Fixture, source: &str) -> Value {
    let error = |text: &[u8]| Value::Error(String::from_utf8_lossy(text).into());
    let library = match Library::wrap(source.as_bytes(), &names(), &fixture.table) {
        Ok(library) => library,
        Err(rejected) => return error(&rejected.0),
    };
    let load = |text: &[u8]| fixture.shared.client().call(&[b"FUNCTION", &b"LOAD"[..], text]);
    let mut reply = load(&library.trial);
    if passed_trial(reply.error().as_bytes()) {
        assert_eq!(source_of_library(&library.stored).unwrap(), source.as_bytes());
        reply = load(&library.stored);
    }
    match reply {
        Value::Error(text) => error(&names().show_error(text.as_bytes())),
        name => Value::bulk(names().show(name.bytes()).unwrap()),
    }
}

fn call(fixture: &mut Fixture, name: &str) -> Value {
    let (names, input) = (names(), (&["k"][..], &["v"][..]));
    fixture.invoke([b"FCALL", &names.store(name.as_bytes())], input, Called::Function(&names))
}

#[test]
fn loading_succeeds_and_fails_as_on_a_private_server() {
    let bodies = [
        "redis.register_function('f', function() end)",
        "redis.register_function('F', function() end)",
        "local r = redis r.register_function(('g'):rep(2), function() end)",
        "redis.register_function{function_name='h', callback=function() end, flags={'no-writes'}}",
        "redis.register_function{function_name='i', callback=function() end, flags={'nosuch'}}",
        "redis.register_function{function_name='i', callback=function() end, nosuch=1}",
        "redis.register_function{function_name='i', callback='x'}",
        "redis.register_function('', function() end)",
        "redis.register_function('i', 1)",
        "redis.register_function('i')",
        "server.register_function('j', function() end)",
        "\nredis.call('ping')",
        "local t = type",
        "x = 1",
        "x x",
        "return 1",
    ];
    let sources = bodies.iter().enumerate().map(|(at, body)| format!("#!lua name=l{at}\n{body}"));
    let metadata = [
        "x",
        "#!lua",
        "#!lua\n",
        "#!js name=a\n",
        "#!lua name=a name=b\n",
        "#!lua x\n",
        "#!lua name=a-b\n",
        "#!lua name='a\n",
        "#!lua name=l0\n",
        "#!LUA NAME=\"quoted\"\nredis.register_function('q', function() end)",
    ];
    let sources: Vec<String> = sources.chain(metadata.map(String::from)).collect();
    for mut fixture in Fixture::each() {
        for source in &sources {
            let expected = fixture.private.call(&["FUNCTION", "LOAD", source]);
            assert_eq!(load(&fixture, source), expected, "{source}");
        }
    }
}

#[test]
fn functions_run_as_on_a_private_server() {
    let source = "#!lua name=library
        local calls, saved = 0
        local function set(keys, args)
            calls, saved = calls + 1, saved or redis.call
            saved('set', keys[1], args[1])
            return {calls, keys, args, redis.call('keys', '*'), redis.pcall('incr', keys[1])}
        end
        redis.register_function('set', set)
        redis.register_function('away', function() redis.call('select', 2) return saved('dbsize') end)
        redis.register_function('fail', function(keys)
            return redis.call('incr', keys[1])
        end)
        redis.register_function('late', function() redis.register_function('x', set) end)
        redis.register_function{function_name='read', callback=set, flags={'no-writes'}}";
    for mut fixture in Fixture::each() {
        assert_eq!(load(&fixture, source), fixture.private.call(&["FUNCTION", "LOAD", source]));
        for name in ["set", "away", "SET", "fail", "read", "late", "nosuch"] {
            let expected = fixture.private.call(&["FCALL", name, "1", "k", "v"]);
            assert_eq!(call(&mut fixture, name), expected, "{name}");
        }
    }
}

#[test]
fn each_call_has_a_budget_of_its_own() {
    let source = "#!lua name=library
        redis.log(redis.LOG_WARNING, 'bare, this crashes Valkey 9.1')
        redis.register_function('spin', function() while true do end end)
        redis.register_function('ping', function() return redis.call('ping') end)";
    for mut fixture in Fixture::each() {
        load(&fixture, source);
        fixture.budget = std::time::Duration::from_millis(10);
        assert!(call(&mut fixture, "spin").error().contains("over its budget"));
        assert_eq!(call(&mut fixture, "ping").text(), "PONG");
    }
}
