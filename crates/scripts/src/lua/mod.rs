//! Reading Lua 5.1, as far as the wrapper needs to.

mod lexer;
mod parser;

pub(crate) use lexer::{Kind, Lexer};
pub(crate) use parser::{Global, Outline, outline};

/// The text is not Lua. The server is left to say why.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct NotLua;
