//! Checks that a text is one whole Lua chunk, and notes the places that the wrapper changes.
//!
//! No tree is built. A chunk that passes cannot close the function that it is put in.

mod expressions;

use std::collections::HashMap;
use std::ops::Range;

use super::NotLua;
use super::lexer::{Kind, Lexer, Token};

/// The server's own limit, LUAI_MAXCCALLS.
const DEEPEST: usize = 200;

/// A read of a global variable.
pub(crate) struct Global<'a> {
    pub name: Token<'a>,
    /// The dot and the name in `global.field`.
    pub field: Option<[Token<'a>; 2]>,
    /// In `global.field('text', ...)`.
    pub first_argument: Option<&'a [u8]>,
}

#[derive(Default)]
pub(crate) struct Outline<'a> {
    pub globals: Vec<Global<'a>>,
    /// Where the body of each loop and function starts.
    pub bodies: Vec<usize>,
    /// Each declaration or use of a variable.
    pub variables: Vec<Token<'a>>,
    /// The `f(x)` of each `return f(x)`, with the first and the last name in `f`.
    pub tail_calls: Vec<(Range<usize>, [&'a [u8]; 2])>,
    /// The `x` of each `x:rep(n)`.
    pub repeated: Vec<Range<usize>>,
    pub strings: Vec<&'a [u8]>,
    /// Whether the chunk itself uses `...`.
    pub is_vararg: bool,
}

pub(crate) fn outline(text: &[u8]) -> Result<Outline<'_>, NotLua> {
    let mut lexer = Lexer::new(text);
    let mut parser = Parser {
        token: lexer.token()?,
        lexer,
        passed: 0,
        depth: 0,
        functions: 0,
        declared: Vec::new(),
        in_scope: HashMap::new(),
        outline: Outline::default(),
    };
    parser.block()?;
    if parser.token.kind == Kind::End { Ok(parser.outline) } else { Err(NotLua) }
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    token: Token<'a>,
    /// Where the previous token ended.
    passed: usize,
    depth: usize,
    functions: usize,
    declared: Vec<&'a [u8]>,
    in_scope: HashMap<&'a [u8], usize>,
    outline: Outline<'a>,
}

/// What an expression turned out to be.
enum Shape<'a> {
    Call([&'a [u8]; 2]),
    /// Can be assigned to. If it is `global` or `global.field`, which of the globals that is.
    Place(Option<usize>),
    Other,
}

type Parsed<T = ()> = Result<T, NotLua>;

impl<'a> Parser<'a> {
    fn advance(&mut self) -> Parsed<Token<'a>> {
        self.passed = self.token.span().end;
        self.outline.strings.extend(self.token.plain_string());
        Ok(std::mem::replace(&mut self.token, self.lexer.token()?))
    }

    fn accept(&mut self, symbol: &str) -> Parsed<bool> {
        Ok(self.token.is(symbol) && self.advance().map(|_| true)?)
    }

    fn expect(&mut self, symbol: &str) -> Parsed {
        if self.accept(symbol)? { Ok(()) } else { Err(NotLua) }
    }

    fn name(&mut self) -> Parsed<Token<'a>> {
        if self.token.kind == Kind::Name { self.advance() } else { Err(NotLua) }
    }

    fn variable(&mut self) -> Parsed<Token<'a>> {
        let name = self.name()?;
        self.outline.variables.push(name);
        Ok(name)
    }

    fn variables(&mut self) -> Parsed<Vec<&'a [u8]>> {
        let mut names = vec![self.variable()?.text];
        while self.accept(",")? {
            names.push(self.variable()?.text);
        }
        Ok(names)
    }

    fn declare(&mut self, names: impl IntoIterator<Item = &'a [u8]>) {
        for name in names {
            self.declared.push(name);
            *self.in_scope.entry(name).or_default() += 1;
        }
    }

    /// One level deeper, forgetting afterwards what was declared there.
    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == DEEPEST {
            return Err(NotLua);
        }
        let outer = self.declared.len();
        self.depth += 1;
        let parsed = parse(self)?;
        self.depth -= 1;
        for name in self.declared.drain(outer..) {
            self.in_scope.entry(name).and_modify(|count| *count -= 1);
        }
        Ok(parsed)
    }

    fn block(&mut self) -> Parsed {
        self.nested(Self::statements)
    }

    /// The body of a loop or a function, up to its `end`.
    fn body(&mut self, names: Vec<&'a [u8]>) -> Parsed {
        self.outline.bodies.push(self.passed);
        self.nested(|parser| {
            parser.declare(names);
            parser.statements()
        })?;
        self.expect("end")
    }

    fn ends_block(&self) -> bool {
        self.token.kind == Kind::End
            || ["end", "else", "elseif", "until"].iter().any(|word| self.token.is(word))
    }

    fn statements(&mut self) -> Parsed {
        while !self.ends_block() {
            let is_last = self.token.is("return") || self.token.is("break");
            self.statement()?;
            self.accept(";")?;
            if is_last {
                break;
            }
        }
        Ok(())
    }

    fn statement(&mut self) -> Parsed {
        if self.token.kind == Kind::Name || self.token.is("(") {
            return self.call_or_assignment();
        }
        match self.advance()?.text {
            b"break" => Ok(()),
            b"return" => self.returned(),
            b"do" => self.block().and_then(|()| self.expect("end")),
            b"if" => self.branches(),
            b"while" => {
                self.expression()?;
                self.expect("do")?;
                self.body(Vec::new())
            }
            b"for" => {
                let names = self.variables()?;
                if !self.accept("=")? {
                    self.expect("in")?;
                }
                self.expressions()?;
                self.expect("do")?;
                self.body(names)
            }
            b"repeat" => self.nested(|parser| {
                parser.outline.bodies.push(parser.passed);
                parser.statements()?;
                parser.expect("until")?;
                parser.expression().map(drop)
            }),
            b"function" => {
                self.variable()?;
                while self.accept(".")? {
                    self.name()?;
                }
                let is_method = self.accept(":")? && self.name().map(|_| true)?;
                self.function(is_method)
            }
            b"local" if self.accept("function")? => {
                let name = self.variable()?;
                self.declare([name.text]);
                self.function(false)
            }
            b"local" => {
                let names = self.variables()?;
                if self.accept("=")? {
                    self.expressions()?;
                }
                self.declare(names);
                Ok(())
            }
            _ => Err(NotLua),
        }
    }

    fn branches(&mut self) -> Parsed {
        loop {
            self.expression()?;
            self.expect("then")?;
            self.block()?;
            if !self.accept("elseif")? {
                break;
            }
        }
        if self.accept("else")? {
            self.block()?;
        }
        self.expect("end")
    }

    fn returned(&mut self) -> Parsed {
        if self.ends_block() || self.token.is(";") {
            return Ok(());
        }
        let start = self.token.start;
        if let Shape::Call(callee) = self.expressions()? {
            self.outline.tail_calls.push((start..self.passed, callee));
        }
        Ok(())
    }

    fn call_or_assignment(&mut self) -> Parsed {
        let mut shape = self.suffixed()?;
        if let Shape::Call(_) = shape {
            return Ok(());
        }
        loop {
            let Shape::Place(global) = shape else { return Err(NotLua) };
            // The server refuses a write to a global or a library, so that is left as it is.
            if let Some(index) = global {
                self.outline.globals.truncate(index);
            }
            if !self.accept(",")? {
                break;
            }
            shape = self.suffixed()?;
        }
        self.expect("=")?;
        self.expressions().map(drop)
    }

    fn function(&mut self, is_method: bool) -> Parsed {
        let mut names = Vec::from_iter(is_method.then_some(&b"self"[..]));
        self.expect("(")?;
        let mut more = !self.token.is(")");
        while more {
            if self.accept("...")? {
                // Lua 5.1 also offers the extra arguments as a table.
                names.push(b"arg");
                break;
            }
            names.push(self.variable()?.text);
            more = self.accept(",")?;
        }
        self.expect(")")?;
        self.functions += 1;
        self.body(names)?;
        self.functions -= 1;
        Ok(())
    }
}
