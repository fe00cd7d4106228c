//! The parser's rules for expressions.

use super::{Global, Kind, Parsed, Parser, Shape};

const BINARY: [&str; 15] =
    ["+", "-", "*", "/", "%", "^", "..", "==", "~=", "<", "<=", ">", ">=", "and", "or"];

impl<'a> Parser<'a> {
    pub(super) fn expressions(&mut self) -> Parsed<Shape<'a>> {
        let mut shape = self.expression()?;
        while self.accept(",")? {
            self.expression()?;
            shape = Shape::Other;
        }
        Ok(shape)
    }

    /// Precedence changes nothing that is noted, so operators are read as a flat list.
    pub(super) fn expression(&mut self) -> Parsed<Shape<'a>> {
        self.nested(|parser| {
            let mut operators = 0;
            loop {
                while parser.accept("not")? || parser.accept("-")? || parser.accept("#")? {
                    operators += 1;
                }
                let shape = parser.operand()?;
                if !BINARY.iter().any(|operator| parser.token.is(operator)) {
                    return Ok(if operators == 0 { shape } else { Shape::Other });
                }
                parser.advance()?;
                operators += 1;
            }
        })
    }

    fn operand(&mut self) -> Parsed<Shape<'a>> {
        match (self.token.kind, self.token.text) {
            (Kind::Number | Kind::String, _) | (_, b"nil" | b"true" | b"false" | b"...") => {
                self.outline.is_vararg |= self.advance()?.is("...") && self.functions == 0;
            }
            (_, b"{") => self.table()?,
            (_, b"function") => self.advance().and_then(|_| self.function(false))?,
            _ => return self.suffixed(),
        }
        Ok(Shape::Other)
    }

    fn table(&mut self) -> Parsed {
        self.expect("{")?;
        while !self.token.is("}") {
            if self.accept("[")? {
                self.expression()?;
                self.expect("]")?;
                self.expect("=")?;
            } else if self.token.kind == Kind::Name && self.lexer.clone().token()?.is("=") {
                self.advance()?;
                self.advance()?;
            }
            self.expression()?;
            if !self.accept(",")? && !self.accept(";")? {
                break;
            }
        }
        self.expect("}")
    }

    /// A variable or a bracketed expression, with its fields, indexes and calls.
    pub(super) fn suffixed(&mut self) -> Parsed<Shape<'a>> {
        let first = self.token;
        let mut shape = self.primary()?;
        let mut last = first.text;
        loop {
            let (before, suffix) = (self.passed, self.token);
            let global = if let Shape::Place(global) = shape { global } else { None };
            shape = if self.accept(".")? {
                let field = self.name()?;
                last = field.text;
                let bare = global.filter(|index| self.outline.globals[*index].field.is_none());
                bare.inspect(|index| self.outline.globals[*index].field = Some([suffix, field]));
                Shape::Place(bare)
            } else if self.accept("[")? {
                self.expression()?;
                self.expect("]")?;
                Shape::Place(None)
            } else if self.accept(":")? {
                last = self.name()?.text;
                self.outline.repeated.extend((last == b"rep").then_some(first.start..before));
                self.arguments(None)?;
                Shape::Call([first.text, last])
            } else if suffix.is("(") || suffix.is("{") || suffix.kind == Kind::String {
                self.arguments(global)?;
                Shape::Call([first.text, last])
            } else {
                return Ok(shape);
            };
        }
    }

    fn primary(&mut self) -> Parsed<Shape<'a>> {
        if self.accept("(")? {
            self.expression()?;
            return self.expect(")").map(|()| Shape::Other);
        }
        let name = self.variable()?;
        if self.in_scope.get(name.text).is_some_and(|count| *count > 0) {
            return Ok(Shape::Place(None));
        }
        self.outline.globals.push(Global { name, field: None, first_argument: None });
        Ok(Shape::Place(Some(self.outline.globals.len() - 1)))
    }

    fn arguments(&mut self, global: Option<usize>) -> Parsed {
        if self.token.kind == Kind::String {
            return self.advance().map(drop);
        }
        if !self.accept("(")? {
            return self.table();
        }
        if let (Some(index), Some(text)) = (global, self.token.plain_string()) {
            let next = self.lexer.clone().token()?;
            self.outline.globals[index].first_argument =
                (next.is(",") || next.is(")")).then_some(text);
        }
        if !self.token.is(")") {
            self.expressions()?;
        }
        self.expect(")")
    }
}
