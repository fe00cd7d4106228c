//! Our reading of Lua against the server's.

use cotenant_commands::Table;
use cotenant_scripts::{LONGEST_SOURCE, wrap_script};
use cotenant_tenancy::Naming;
use cotenant_testkit::Flavor;
use rand::prelude::*;

use crate::fixture::Fixture;

/// Between them, every kind of statement, expression and token.
const SEEDS: [&str; 5] = [
    "local a , b = 1 , 0x1f ; local function f ( x , ... ) return x , ... end return f ( a .. b , - 1e+1 )",
    "local t = { 1 , x = 2 ; [ 3 ] = 'a\\'b' , } function t . f ( ) end function t : g ( ) return self . x end return t : g { }",
    "local n = 0 for i = 1 , 3 do if i == 1 then n = n + 1 elseif not n then break else n = n * .5 end end return n",
    "local s = [==[ ]] ]==] --[[ c ]] for k , v in ipairs { \"q\" } do s = s .. v end -- c \n return # s , ( s ) : rep ( 2 )",
    "local n = 0 repeat local m = n n = n + 1 until true do while n < 0 do end end return redis\t.\tcall ( 'echo' , n )",
];

#[test]
fn mutated_scripts_compile_and_run_as_they_do_bare() {
    let mut fixture = Fixture::start(Flavor::Redis8, Naming::Transparent);
    let words: Vec<&str> = SEEDS.iter().flat_map(|seed| seed.split(' ')).collect();
    // Nothing that could make a loop endless.
    let spare = words.iter().filter(|word| !["while", "until", "repeat"].contains(word));
    let spare: Vec<&str> = spare.copied().chain(["\r", "\n", "\\", "'", "[[", "é", "~"]).collect();
    let (mut random, mut ran) = (StdRng::seed_from_u64(5), 0);
    for round in 0..4000 {
        let seed = SEEDS[round % SEEDS.len()];
        let mut words: Vec<&str> = seed.split(' ').collect();
        let loops = |words: &[&str]| words.iter().position(|word| *word == "until");
        for _ in 0..random.random_range(0..3) {
            let at = random.random_range(0..words.len());
            if loops(&words).is_some_and(|first| (first..first + 9).contains(&at)) {
                continue;
            }
            match random.random_range(0..3) {
                0 => drop(words.remove(at)),
                1 => words.insert(at, spare.choose(&mut random).unwrap()),
                _ => words[at] = spare.choose(&mut random).unwrap(),
            }
        }
        let glue =
            |word: &&str| format!("{word}{}", if random.random_bool(0.97) { " " } else { "" });
        let script: String = words.iter().map(glue).collect();
        // A mutation may still loop, so the budget goes first.
        fixture.budget = std::time::Duration::from_secs(2);
        if !format!("{:?}", fixture.eval(&script)).contains("Script stopped") {
            ran += usize::from(!format!("{:?}", fixture.agree(&script)).contains("compiling"));
        }
    }
    assert!((1000..3000).contains(&ran), "{ran} scripts compiled");
}

#[test]
fn arbitrary_bytes_never_panic() {
    let (table, mut random) = (Table::known(), StdRng::seed_from_u64(6));
    for _ in 0..5000 {
        let alphabet = b"-[]='\"\\\r\n.1e+x \0\xff(){}#!";
        let length = random.random_range(0..16);
        let text: Vec<u8> = (0..length).map(|_| *alphabet.choose(&mut random).unwrap()).collect();
        assert!(wrap_script(&text, &table).is_ok() || text.starts_with(b"#!"));
    }
}

#[test]
fn depth_and_size_are_limited() {
    let mut fixture = Fixture::start(Flavor::Redis70, Naming::Transparent);
    for nesting in ["(", "{", "function() return ", "a["] {
        let reply = fixture.agree(&format!("return {}", nesting.repeat(50_000)));
        assert!(reply.error().contains("too many syntax levels"));
    }
    fixture.agree(&format!("return {}1{}", "(".repeat(150), ")".repeat(150)));
    assert!(fixture.eval(&" ".repeat(LONGEST_SOURCE + 1)).error().contains("at most 1 MiB"));
}
