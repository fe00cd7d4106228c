//! Random commands whose replies depend on nothing but the commands before them.

use rand::prelude::*;

/// In a template, `K` is any key; `S L H T Z X G P A V` are keys usually of one type; `v` is a
/// value, `n` a small number, `i` an index, `d` a database and `p` a pattern. `a|b` is a choice.
/// Redis 6.2 rounds a timeout of 0.001 down to none.
const TEMPLATES: &str = "
set S v|n; set K v nx|xx|get|keepttl; get S|K; getset S v; getdel K; getex S persist; append S v
strlen S; setnx S v; setex S 9000 v; psetex S 9000000 v; setrange S n v; getrange|substr S i i
incr|decr S; incrby|decrby S n; incrbyfloat S 1.5; mset|msetnx S v S v; mset S v K; mget S K S
msetex 2 S v S v ex 9000; lcs S S; digest S; delex S ifeq v; delifeq S v; increx S
setbit S n 1; getbit S n; bitcount S; bitpos S 1; bitop and|or|xor S S K; bitop not S S
bitfield S incrby u4 n 3; bitfield_ro S get u4 n
del|unlink|exists|touch K K; type K; rename|renamenx K K; copy K K; copy K K db d replace; move K d
expire|pexpire K 90000000; expireat K 4102444800; pexpireat K 4102444800000; persist K
object encoding|refcount K; object nothing K; memory usage absent; dump absent; restore K 0 v
lpush|rpush L v v n; lpushx|rpushx L v; lpop|rpop L; lpop L n; llen L; lrange L i i; lindex L i
lset L i v; lrem L i v; ltrim L 0 n; linsert L before v v; lpos L v; rpoplpush L L
lmove L L left|right left|right; lmpop 2 L L left count n; lmpop n L L right
blpop|brpop L L 0.0011; blmove L L left right 0.0011; brpoplpush L L 0.0011; blmpop 0.0011 2 L L left
sort|sort_ro L alpha; sort L alpha limit 0 n desc store L; sort L by nosort get # get p
sort L by p alpha get p->f get nostar; sort_ro L by nosort get p; sort L by nosort get p store L
hset|hmset H f|v v; hsetnx H v v; hget|hdel|hexists|hstrlen H v; hmget H v f; hlen H
hgetall|hkeys|hvals H; hincrby H f n; hincrbyfloat H f 0.5; hscan H 0; hrandfield absent
hexpire|hpexpire H 90000000 fields 1 v; hpersist|hgetdel H fields 1 v; hgetex H persist fields 1 v
hsetex H fields 1 v v; hexpireat H 4102444800 fields 1 f; hpexpireat H 4102444800000 fields 1 f
httl|hpttl|hexpiretime|hpexpiretime absent fields 1 f; ttl|pttl|expiretime|pexpiretime absent
sadd T n n n; srem|sismember T n; smismember T n n; scard T; smembers T; smove T T n; sscan T 0
sinter|sunion|sdiff T K; sinterstore|sunionstore|sdiffstore T T T; sintercard 2 T T limit n
spop|srandmember absent
zadd Z n v n v; zincrby Z n v; zrem|zscore|zrank|zrevrank Z v; zmscore Z v v; zcard Z; zcount Z 0 n
zrange|zrevrange Z i i withscores; zrangebyscore Z 0 n; zrevrangebyscore Z n 0; zlexcount Z - +
zrangebylex Z - +; zrevrangebylex Z + -; zremrangebyrank|zremrangebyscore Z n n; zscan Z 0
zremrangebylex Z [x [y; zpopmin|zpopmax Z; zrangestore Z Z 0 n; zrandmember absent
zunion|zinter|zdiff 2 Z Z withscores; zunionstore|zinterstore Z 2 Z T weights 1 2; zdiffstore Z n Z Z
zintercard 2 Z Z; zmpop 2 Z Z min count n; bzmpop 0.0011 2 Z Z max; bzpopmin|bzpopmax Z Z 0.0011
xadd X id v v; xadd X id f v; xlen X; xrange X - +; xrevrange X + - count n; xtrim X maxlen 5
xdel|xdelex X 1-1; xsetid X id; xread count n streams X X 0 0; xread block 1 streams X $
xgroup create X g|streams 0 mkstream; xgroup setid X g|v 0; xgroup destroy X streams
xgroup createconsumer|delconsumer X g|v c; xinfo consumers X nogroup; xinfo stream absent
xreadgroup group g|streams streams|c streams X X > 0; xreadgroup group g c block 1 streams X >
xack X g 1-1; xpending X g|v; xclaim X g|v c 9000000 1-1; xautoclaim X g|v c 9000000 0
xinfo groups absent; xackdel X g|v ids 1 1-1; xnack X g|v fail ids 1 1-1; xcfgset absent idmp-duration 9
xidmprecord absent p i 1-1
geoadd G n n v; geodist G v v; geohash|geopos G v; georadius|georadius_ro G 0 0 900 km asc
georadius G 0 0 900 km store|storedist Z; georadius G 0 0 900 km store Z store G
georadiusbymember|georadiusbymember_ro G v 900 km asc; georadiusbymember G v 900 km store G
geosearch G fromlonlat 0 0 byradius 900 km asc; geosearchstore G G fromlonlat 0 0 byradius 900 km
pfadd P v n; pfcount P P; pfmerge P P P
arset|armset A n v; arget|armget|ardel|arseek|arlastitems A n; arlen|arcount|arnext|arinfo A
arinsert A v; argetrange|arscan|ardelrange A 0 n; arring A 4 v; arop A 0 n sum; argrep A 0 n exact v
vadd V values 2 n 1 v; vcard|vdim V; vrem|vismember|vemb|vgetattr V v; vsetattr V v {}; vrange V - +
vinfo|vrandmember absent; vlinks absent v; vsim absent ele v
keys p; keys *; dbsize; select d; select 0; swapdb d d; flushdb nonsense; scan nonsense; scan 0 count 0
multi; multi; exec; exec; exec; exec; discard; watch K K; unwatch; ping; echo v; publish K v
client getname; client setname c|d; get; nothing K v; wait 0 1; command getkeys set K v
";

const NAMES: [&[u8]; 10] = [
    b"",
    b"k",
    b"*",
    b"k?[a-z]\\",
    b"\0\xff\r\n",
    b"tenant:a:k",
    b"1:k",
    b"@1:k",
    b"{k}",
    b"streams",
];
const VALUES: [&[u8]; 7] =
    [b"k", b"x", b"", b"tenant:a:k", b"tenant:a1:", b"+OK\r\n", b"$-1\r\n\0"];
const PATTERNS: [&[u8]; 8] = [b"*", b"**", b"S*", b"H*", b"?k*", b"[LS]\\*", b"*:*", b"[^S]?"];

pub struct Workload {
    rng: StdRng,
    templates: Vec<&'static str>,
    next_id: u64,
}

impl Workload {
    pub fn new(seed: u64) -> Self {
        let templates = TEMPLATES.split([';', '\n']).map(str::trim).filter(|t| !t.is_empty());
        Self { rng: StdRng::seed_from_u64(seed), templates: templates.collect(), next_id: 0 }
    }

    /// Whether some template has this command, such as `get` or `object|encoding`.
    pub fn covers(name: &str) -> bool {
        Self::new(0).templates.iter().any(|template| {
            let mut words = template.split(' ');
            name.split('|')
                .all(|part| words.next().is_some_and(|word| word.split('|').any(|w| w == part)))
        })
    }

    pub fn batch(&mut self) -> Vec<Vec<Vec<u8>>> {
        (0..self.rng.random_range(1..60)).map(|_| self.command()).collect()
    }

    fn command(&mut self) -> Vec<Vec<u8>> {
        let template = match self.rng.random_range(0..2000) {
            0 => "flushall",
            1..4 => "flushdb",
            _ => self.templates.choose(&mut self.rng).unwrap(),
        };
        let mut args: Vec<_> = template.split(' ').map(|word| self.word(word)).collect();
        if self.rng.random_bool(0.3) {
            args[0].make_ascii_uppercase();
        }
        args
    }

    fn word(&mut self, word: &str) -> Vec<u8> {
        let rng = &mut self.rng;
        let mut pick = |choices: &[&[u8]]| choices.choose(rng).unwrap().to_vec();
        let choices: Vec<&[u8]> = word.split('|').map(str::as_bytes).collect();
        match &pick(&choices)[..] {
            b"K" => [pick(&[b"", b"S", b"L", b"H", b"T", b"Z", b"X"]), pick(&NAMES)].concat(),
            kind @ [b'A'..=b'Z'] => [kind.to_vec(), pick(&NAMES[..5])].concat(),
            b"v" => pick(&VALUES),
            b"n" => pick(&[b"0", b"1", b"2", b"3", b"7"]),
            b"i" => pick(&[b"0", b"1", b"-1", b"-2"]),
            b"d" => pick(&[b"0", b"0", b"1", b"15", b"16"]),
            b"p" => pick(&PATTERNS),
            b"p->f" => b"H*->f".to_vec(),
            b"id" => {
                self.next_id += 1;
                format!("{}-1", self.next_id).into_bytes()
            }
            literal => literal.to_vec(),
        }
    }
}
